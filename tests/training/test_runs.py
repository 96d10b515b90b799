"""What a run writes, and that nothing but its recipe changes the LoRA."""

import json
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from files import contents, lora, metrics, read_json, without_times
from harness import ROOT, command, events, full, graft, notices, of_kind, refusal, report


def test_the_seed_changes_the_lora(run):
    graft("train", **run)
    graft("train", **run | {"output": "reseeded"}, seed=1)
    assert load_file("reseeded/lora.safetensors").keys() == load_file("run/lora.safetensors").keys()
    assert lora("reseeded")[-4096:] != lora("run")[-4096:]


def test_the_run_folder(run, tmp_path):
    before = contents(run["images"])
    prompts = ["a [trigger]; b", 'c, "d"']
    options = {"name": "my lora", "trigger": "sks", "sample_prompt": prompts, "sample_steps": 2}
    stream = events(**run, **options, sample_every=4, validate_every=5, checkpoint_every=2)
    folder = run["output"]

    assert sorted(str(path.relative_to(folder)) for path in contents(folder)) == sorted(
        ["metrics.csv", "my lora.safetensors", "preset.graft", "samples/prompts.jsonl"]
        + ["pictures.json", "picture-losses.csv", "checkpoints/best.safetensors"]
        + [f"checkpoints/step-00000{step}.safetensors" for step in (2, 4, 6)]
        + [f"checkpoints/step-00000{step}.state" for step in (4, 6)]
        + [f"samples/step-00000{step}-{index}.png" for step in (0, 4, 6) for index in (1, 2)]
    )
    rows = metrics(folder)
    assert [row["step"] for row in rows] == list("0123456")
    assert [row["step"] for row in rows if row["validation_loss"]] == list("056")
    assert all(float(row["loss"]) > 0 and float(row["seconds"]) > 0 for row in rows[1:])
    lora_file = folder / "my lora.safetensors"
    assert stream[-1] == {"event": "finished", "step": 6, "path": str(lora_file)}
    assert {event["prompt"] for event in of_kind(stream, "sample")} == {"a sks; b", 'c, "d"'}
    # What the model's files, the machine or another option decide stays on auto.
    left = re.findall(r"(.*)=auto\n", (folder / "preset.graft").read_text())
    of_the_model = {"clip-skip", "prediction", "zero-snr", "timesteps", "dynamic-shift", "shift"}
    of_the_model |= {"frames", "frame-rate", "relative-actions", "rollouts"}  # which it lacks
    following = {"class-count", "masked-loss", "conv-rank", "conv-alpha", "lokr-factor"}
    following |= {"text-encoder-rate", "text-encoder-decay", "prodigy-beta3"}
    of_the_file = {"layout", "save-precision"}
    of_the_machine = {"vram", "ram", "likeness"}  # the last follows whether its model is there
    assert set(left) == of_the_model | following | of_the_file | of_the_machine | {"distilled"}
    assert contents(run["images"]) == before

    with safe_open(folder / "my lora.safetensors", "pt") as file:
        assert file.metadata()["modelspec.trigger_phrase"] == "sks"
        assert str(tmp_path.parent) not in json.dumps(file.metadata())

    graft("train", folder / "preset.graft", output="repeat")
    assert lora_file.read_bytes() == Path("repeat", lora_file.name).read_bytes()

    # The first sample image is what `sample` generates with the exported file.
    options = {"model": run["model"], "lora": lora_file, "sample_steps": 2}
    graft("sample", **options, prompt="a sks; b", output="x.png")
    assert Path("x.png").read_bytes() == (folder / "samples/step-000006-1.png").read_bytes()


@pytest.mark.parametrize(
    "number", [signal.SIGINT, full(signal.SIGTERM), full(signal.SIGHUP), signal.SIGKILL]
)
def test_a_signal_costs_at_most_the_steps_since_a_checkpoint(run, number):
    run |= {"steps": 150, "checkpoint_every": 4}
    graft("train", **run | {"output": "straight"})
    heeding = ["env", "--default-signal", *command("train", **run, json=True)]  # even under nohup
    with subprocess.Popen(heeding, stdout=subprocess.PIPE) as process:
        while json.loads(process.stdout.readline()).get("step") != 7:
            pass
        process.send_signal(signal.SIGSTOP)
        assert "right now" in refusal("train", output=run["output"], resume=True)
        process.send_signal(number)
        process.send_signal(signal.SIGCONT)
        process.stdout.read()
    assert process.returncode == (-number if number == signal.SIGKILL else 1)

    graft("train", output=run["output"], resume=True)
    assert lora(run["output"]) == lora("straight")
    assert without_times(run["output"]) == without_times("straight")


def test_resuming_passes_over_a_damaged_checkpoint_and_names_changes(run):
    graft("train", **run | {"output": "straight"})
    graft("train", **run, checkpoint_every=2, stop_after=4)
    moved = run["output"].rename("moved")
    newest = moved / "checkpoints" / "step-000004.state"
    newest.write_bytes(newest.read_bytes()[:-4] + bytes(4))

    before = contents(moved)
    assert "--rank 3" in refusal("train", output=moved, resume=True, rank=4)
    assert contents(moved) == before
    assert "step-000004.state" in notices(events(output=moved, resume=True))
    assert lora(moved) == lora("straight")

    said = notices(events(output=moved, resume=True, steps=8, threads=7))
    assert "“steps”" not in said and "rounding may differ" in said
    assert "already at step 8" in refusal("train", output=moved, resume=True, steps=7)


def test_resuming_never_replaces_results(run):
    folder = run["output"]
    graft("train", **run, checkpoint_every=0, stop_after=2)
    graft("train", output=folder, resume=True)
    before = contents(folder)
    assert "already finished" in notices(events(output=folder, resume=True, seed=7))
    assert "reached step 6" in refusal("train", output=folder, resume=True, steps=4)
    assert contents(folder) == before

    (folder / "checkpoints/step-000002.state").unlink()
    (folder / "lora.safetensors").unlink()
    assert "no usable checkpoint" in refusal("train", output=folder, resume=True)


def test_resuming_decides_automatic_device_options_afresh(run):
    graft("train", **run, stop_after=2, cache_text="off")
    preset = run["output"] / "preset.graft"
    preset.write_text(preset.read_text().replace("recompute=off", "recompute=on"))
    graft("train", output=run["output"], resume=True)
    assert {"recompute=off", "cache-text=off"} <= set(preset.read_text().splitlines())


def test_a_loss_that_is_not_finite_is_never_exported(run, tmp_path):
    model = Path(shutil.copytree(run["model"], tmp_path / "broken"))
    path = model / "unet" / "diffusion_pytorch_model.safetensors"
    save_file(load_file(path) | {"conv_in.bias": torch.full([24], torch.nan)}, tmp_path / "new")
    (tmp_path / "new").replace(path)
    assert "not finite" in refusal("train", **run | {"model": model}, status=1)
    assert not (run["output"] / "lora.safetensors").exists()


def test_format_version_1_resumes(tmp_path):
    """A run folder as version 1 of each format wrote it, stopped after two of four steps."""
    graft("example", tmp_path)
    folder = Path(shutil.copytree(ROOT / "tests/fixtures/run-v1", tmp_path / "run"))
    first_rows = metrics(folder)
    stream = events(output=folder, resume=True)
    assert [event["step"] for event in of_kind(stream, "step")] == [3, 4]
    assert "changed" not in notices(stream) and "damaged" not in notices(stream)
    assert metrics(folder)[:3] == first_rows

    graft("train", ROOT / "tests/fixtures/run-v1/preset.graft", images="pictures", output="anew")
    resumed, anew = (load_file(path / "lora.safetensors") for path in (folder, tmp_path / "anew"))
    for name, tensor in anew.items():
        assert (resumed[name] - tensor).norm() <= 1e-3 * tensor.norm(), name


@pytest.mark.parametrize(("variant", "dynamic"), [("klein", "on"), ("z-image", "off")])
def test_a_run_keeps_the_shift_that_it_began_with(run, tiny, variant, dynamic):
    """Version 0.1 trained at the sampler's shift, and left both options on auto in its preset."""
    run |= {"model": tiny(variant), "resolution": 32, "steps": 3, "validate_every": 0}
    old, new = run | {"output": "old"}, run | {"output": "new"}
    graft("train", **old | {"output": "old-whole"}, dynamic_shift=dynamic)
    graft("train", **new | {"output": "new-whole"})
    graft("train", **old, dynamic_shift=dynamic, stop_after=1)
    graft("train", **new, stop_after=1)
    preset = Path("old/preset.graft")
    preset.write_text(re.sub("dynamic-shift=.*", "dynamic-shift=auto", preset.read_text()))

    for options in (old, new):
        graft("train", output=options["output"], resume=True, stop_after=2)
        assert "changed" not in notices(events(**options, shift="auto", resume=True))
    tensors = {
        name: b"".join(x.numpy().tobytes() for x in load_file(f"{name}/lora.safetensors").values())
        for name in ("old", "old-whole", "new", "new-whole")
    }
    assert tensors["old"] == tensors["old-whole"] != tensors["new"] == tensors["new-whole"]


def test_a_profile_times_what_the_plan_counts(run):
    run |= {"resolution": 16, "steps": 2, "validate_every": 0}
    graft("train", **run | {"output": "plain"})
    stream = events(**run, profile=True)
    (timed,) = (event["profile"] for event in of_kind(stream, "profile"))
    plan = report("plan", **run, profile=True)

    assert lora("run") == lora("plain")
    assert 0 < sum(row["seconds"] for row in timed) < sum(e.get("seconds", 0) for e in stream)
    assert sum(row["flops"] for row in plan["profile"]) == plan["flops_per_step"]
    calls = {(row["operation"], row["backward"]): row["calls"] for row in timed}
    assert all(calls[r["operation"], r["backward"]] == 2 * r["calls"] for r in plan["profile"])
    assert calls["adamw", False] == 2


def test_validation_is_identified_as_in_version_1(tmp_path):
    """A run whose pictures.json holds another digest starts its search for the best again."""
    graft("example", tmp_path)
    preset = ROOT / "tests/fixtures/run-v1/preset.graft"
    graft("train", preset, images="pictures", output="run", validate_every=1, stop_after=2)
    assert read_json("run/pictures.json")["validation"] == "e11acb210307fe30"


def test_resuming_names_the_images_that_differ(run, tmp_path):
    images = Path(shutil.copytree(run["images"], tmp_path / "images"))
    graft("train", **run | {"images": images}, stop_after=1)
    moved = images.rename(tmp_path / "moved")
    assert "since the" not in notices(events(**run | {"images": moved}, resume=True, stop_after=2))

    (moved / "0.png").unlink()
    (moved / "1.txt").write_text("another caption")
    (moved / "3.png").write_bytes((moved / "3.png").read_bytes() + b"\0")
    (moved / "new.png").write_bytes((moved / "4.png").read_bytes() + b"\0")
    told = notices(events(output=run["output"], resume=True, flip=True))
    for what, name in [
        ("Images removed", "0"),
        ("Captions changed", "1"),
        ("Images changed", "3"),
        ("Images added", "new"),
    ]:
        assert f"{what} since the checkpoint: 1 (“{moved}/{name}.png”)" in told
    assert "“flip” has changed from “off” to “on”" in told


def test_resuming_names_changed_concepts_and_regularisation_images(run, tmp_path):
    images, given = run.pop("images"), tmp_path / "class"
    shutil.copytree(images, given)
    run |= {"resolution": 16, "class_images": given, "train_text_encoder": True}
    graft("train", **run, concept=f"{images} | trigger=sks", validate_every=1, stop_after=2)
    (given / "0.png").unlink()
    changes = {"concept": f"{images} | trigger=ohwx", "learning_rate": 1e-5}
    stream = events(output="run", resume=True, **changes)

    for words in ("trigger word", "regularisation images have changed", "best LoRA starts over"):
        assert words in notices(stream)
    assert next(event["step"] for event in of_kind(stream, "best")) == 3
    assert "text-encoder-rate=1e-05\n" in Path("run/preset.graft").read_text()
