"""What Graft says of a run's result is what its measurements support."""

import shutil
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import load_file, save_file

from files import contents, lora, metrics, read_json
from harness import events, graft, notices, of_kind, refusal


@pytest.fixture
def example():
    graft("example", "example")
    options = {"model": "practice", "resolution": 32, "threads": 1}
    return options | {"images": "example/pictures", "output": "run"}


@pytest.mark.parametrize(("asked", "held_out"), [({}, 0), ({"hold_out": "auto"}, 2)])
def test_images_are_held_out_only_when_asked(example, asked, held_out):
    for path in list(Path(example["images"]).glob("*.png")):
        path.with_stem(path.stem + "-b").write_bytes(path.read_bytes() + b"\0")
    (started,) = of_kind(events(**example | asked, steps=1), "started")
    assert (started["images"], started["held_out"]) == (24 - held_out, held_out)
    assert Path("run/pictures.json").read_text().count('"held_out":true') == held_out


def test_training_images_show_neither_the_best_nor_overtraining(example):
    example |= {"steps": 40, "validate_every": 2}
    said = graft("train", **example, learning_rate=0.003, stop_after=20).stdout
    assert "fits the training images" in said and "the best" not in said

    stream = events(output="run", resume=True, learning_rate=0.15, stop_after=30)
    lowest = min(float(row["validation_loss"] or 9) for row in metrics("run"))
    assert all(event["validation_loss"] > 1.1 * lowest for event in of_kind(stream, "validation"))
    assert "overtraining" not in notices(stream)


@pytest.mark.parametrize("cause", ["another caption", "lost metrics", "an earlier checkpoint"])
def test_a_best_lora_is_never_replaced_by_a_worse_one(example, cause):
    example |= {"steps": 20, "validate_every": 5, "checkpoint_every": 10, "keep_checkpoints": 1}
    graft("train", **example, learning_rate=0.003)
    best = Path("run/checkpoints/best.safetensors").read_bytes()
    if cause == "another caption":
        Path("example/pictures/mushroom-01.txt").write_text("another")
    elif cause == "lost metrics":
        Path("run/metrics.csv").unlink()
    else:
        for name in ("lora.safetensors", "checkpoints/step-000020.state"):
            Path("run", name).unlink()

    assert of_kind(events(output="run", resume=True, steps=30, learning_rate=1e-4), "best")
    assert Path("run/checkpoints/best-step-000020.safetensors").read_bytes() == best


@pytest.mark.parametrize("schedule", ["cosine", "linear", "polynomial"])
def test_training_further_raises_the_rate_gradually(example, schedule):
    graft("train", **example, steps=20, schedule=schedule, learning_rate=0.001, validate_every=0)
    shutil.copytree("run", "paused")
    assert notices(events(output="run", resume=True, steps=120)) == ""
    rates = [float(row["learning_rate"]) for row in metrics("run")]
    assert max(after - before for before, after in pairwise(rates)) < 0.0001

    graft("train", **example | {"output": "long"}, steps=120, schedule=schedule, learning_rate=1e-3)
    assert rates[29:] == [float(row["learning_rate"]) for row in metrics("long")[30:]]

    graft("train", output="paused", resume=True, steps=120, stop_after=24)
    graft("train", output="paused", resume=True)
    assert lora("paused") == lora("run")


@pytest.mark.parametrize("hold_out", [0, 2])
def test_a_ruined_lora_is_a_failure(example, hold_out):
    example |= {"learning_rate": 1, "steps": 40, "validate_every": 10, "hold_out": hold_out}
    stream = events(**example, status=1)
    assert "ruined" in stream[-1]["message"] and "far above" in notices(stream)
    assert not of_kind(stream, "best") and "overtraining" not in notices(stream)
    assert not Path("run/lora.safetensors").exists()
    assert "ruined" in refusal("train", output="run", resume=True, status=1)


def test_a_ruin_does_not_push_out_sound_checkpoints(example):
    example |= {"validate_every": 5, "checkpoint_every": 5, "keep_checkpoints": 1}
    graft("train", **example, steps=10)
    sound = contents(Path("run/checkpoints"))
    stream = events(output="run", resume=True, steps=40, learning_rate=1, status=1)
    assert "ruined" in stream[-1]["message"] and "can be resumed" not in notices(stream)
    assert sound.items() <= contents(Path("run/checkpoints")).items()


def test_a_single_step_of_warm_up_is_named_as_the_cause(example):
    assert "warm-up starts" in events(**example, steps=1, warmup=10, status=1)[-1]["message"]


def test_learning_by_heart_is_overtraining_and_no_failure(example):
    example |= {"trigger": "mushroom", "caption_dropout": 0.05}
    stream = events(**example, hold_out=11, learning_rate=0.01, steps=80, validate_every=4)
    losses = [event["validation_loss"] for event in of_kind(stream, "validation")]
    assert losses[-1] > 1.25 * losses[0] and "overtraining" in notices(stream)


def test_a_lora_that_never_helps_held_out_images_is_no_best(example):
    """Without captions, the three that are trained on begin with a higher loss than the fourth."""
    Path("few").mkdir()
    for path in sorted(Path(example["images"]).glob("*.png"))[:4]:
        shutil.copy(path, "few")
    example |= {"images": "few", "hold_out": 1, "steps": 60, "validate_every": 5}
    stream = events(**example, learning_rate=0.008)
    assert not of_kind(stream, "best") and "overtraining" in notices(stream)


@pytest.mark.parametrize(("steps", "last"), [(5, 5), (10000, 100)])
def test_an_empty_lora_is_a_failure(example, steps, last):
    stream = events(**example, learning_rate=0, steps=steps, status=1)
    assert f"learned nothing by step {last}," in stream[-1]["message"]
    assert not of_kind(stream, "best") and not Path("run/lora.safetensors").exists()


def test_black_masks_give_no_lora(example):
    for path in list(Path(example["images"]).glob("*.png")):
        Image.new("RGB", (64, 64)).save(path.with_stem(path.stem + "-masklabel"))
    assert "mask" in graft("train", **example, steps=5, status=1).stderr.splitlines()[-1]
    assert not Path("run/lora.safetensors").exists()


def test_a_sample_that_is_not_finite_is_a_failure(run):
    model = Path(shutil.copytree(run["model"], "model"))
    (path,) = model.glob("vae/*.safetensors")
    tensors = load_file(path)
    tensors["decoder.conv_in.bias"] = tensors["decoder.conv_in.bias"] * float("nan")
    save_file(tensors, path)

    sampling = {"model": model, "resolution": 32, "sample_steps": 1}
    assert "VAE" in refusal("sample", **sampling, prompt="a", output="a.png", status=1)
    assert "VAE" in notices(events(**run | sampling, sample_prompt="a"))
    assert not Path("a.png").exists() and not list(run["output"].glob("samples/*.png"))


def test_sample_says_that_it_cuts_a_prompt():
    sampling = {"model": "practice", "sample_steps": 1, "output": "a.png"}
    assert "cut off" in graft("sample", **sampling, prompt="a red star " * 40).stderr
    assert "cut off" not in graft("sample", **sampling, prompt="a red star").stderr


def test_validation_measures_what_the_first_release_did(example):
    """The digest is from Graft 0.1. With another, its runs would lose their best on resuming."""
    Path("p").mkdir()
    Image.new("RGB", (32, 32), "red").save("p/a.png", compress_level=0)
    graft("train", **example | {"images": "p"}, prompt="a", steps=1)
    assert read_json("run/pictures.json")["validation"] == "e3e6cfaaef46a1d0"


def test_the_best_lora_and_overtraining():
    """One image first teaches something of the others, and is then learned by heart."""
    graft("example", "example")
    options = {"model": "practice", "images": "example/pictures", "output": "run", "hold_out": 11}
    options |= {"validate_every": 5, "checkpoint_every": 5, "learning_rate": 0.01, "resolution": 32}
    options |= {"steps": 60}
    stream = events(**options, stop_after=30) + events(**options, resume=True)

    rows = [row for row in metrics("run")[1:] if row["validation_loss"]]
    best = int(min(rows, key=lambda row: float(row["validation_loss"]))["step"])
    assert of_kind(stream, "best")[-1]["step"] == best < 45
    kept = Path("run/checkpoints")
    chosen = (kept / "best.safetensors").read_bytes()
    assert chosen == (kept / f"step-{best:06}.safetensors").read_bytes() != lora("run")
    assert f"rising since step {best}" in notices(stream)


def test_an_image_of_noise_is_pointed_out():
    graft("example", "example")
    images = next(Path("example").rglob("*.png")).parent
    noise = 255 * np.random.default_rng(0).integers(0, 2, (8, 8, 3), dtype=np.uint8)
    Image.fromarray(noise.repeat(4, 0).repeat(4, 1)).save(images / "noise.png")
    options = {"model": "practice", "images": images, "output": "run", "prompt": "a", "hold_out": 0}
    told = notices(events(**options, epochs=12, batch_size=4, validate_every=0))

    ranked = read_json("run/pictures.json")["pictures"]
    assert [Path(entry["path"]).name for entry in ranked if entry["stands_out"]] == ["noise.png"]
    assert {entry["seen"] for entry in ranked} == {12} and "noise.png" in told


def test_old_checkpoints_are_deleted_but_the_best_is_not(run):
    graft("train", **run, checkpoint_every=1, keep_checkpoints=2, validate_every=1)
    kept = sorted(path.stem for path in run["output"].glob("checkpoints/*.safetensors"))
    assert kept == ["best", "step-000005", "step-000006"]
