"""What a run is taught, beyond one folder of pictures: concepts, captions, masks, class pictures,
noise and the text encoder. Losses and gradients are checked against diffusers and peft."""

import json
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from diffusers import DDPMScheduler
from diffusers.training_utils import compute_snr
from peft import LoraConfig
from PIL import Image
from safetensors.torch import load_file

from harness import events, full, graft, lora, metrics, notices, refusal, report
from reference import models
from reference.families import load_pipeline
from reference.replay import read_trace, relative_error
from reference.replay_families import Sdxl, Text, error, replay_for, samples
from test_families import LONG, MEDIUM, SHORT, assert_small, dataset, draw, train, training
from test_offloading import PAIRWISE, assert_all_identical, on_the_card

SQUARE = (64, 64)


class Sd(Sdxl):
    def encode_text(self, caption):
        return Text(self.pipeline.encode_prompt(caption, "cpu", 1, False)[0])

    def residual(self, step, text):
        drawn = step["latents"], step["noise"], step["timesteps"].long()
        noisy = self.training_scheduler().add_noise(*drawn)
        return self.denoiser(noisy, drawn[2], text.rows).sample - step["noise"]


def open_model(name, tiny, sd1):
    if name == "sd":
        return sd1, Sd(models.load_pipeline(sd1))
    return tiny(name), replay_for(load_pipeline(tiny(name)))


def attach(replay, trace):
    """peft's parameters by the trace's names, for every component that the trace adapts."""
    parameters = {}
    for component in {name.split(".")[0] for name in trace.modules()}:
        network = getattr(replay.pipeline, component)
        known = [name for name, _ in network.named_modules()]
        own = [name for name in trace.modules() if name.startswith(f"{component}.")]
        paths = {name: name.split(".", 1)[1] for name in own}
        paths = {name: p if p in known else f"text_model.{p}" for name, p in paths.items()}
        rank = trace[f"lora.{own[0]}.A"].shape[0]
        alpha = float(trace.metadata["scale"]) * rank
        network.add_adapter(LoraConfig(r=rank, lora_alpha=alpha, target_modules=[*paths.values()]))
        for name, path in paths.items():
            for factor in "AB":
                weight = network.get_parameter(f"{path}.lora_{factor}.default.weight")
                weight.data.copy_(trace[f"lora.{name}.{factor}"].view_as(weight))
                parameters[f"{name}.{factor}"] = weight.requires_grad_(True)
    return parameters


def loss_of(replay, trace, weigh=lambda caption, step: 1):
    """The weights are the test's own, and not those that the trace states."""
    losses = [
        (weigh(caption, step) * replay.residual(step, replay.encode_text(caption)).square()).mean()
        for caption, step in samples(trace)
    ]
    return torch.stack(losses).mean()


def assert_gradients(parameters, trace, loss, number=3):
    loss.backward()
    assert float(metrics(Path("run"))[number - 1]["loss"]) == pytest.approx(loss.item(), rel=1e-4)
    assert_small({name: error(trace[f"grad.{name}"], p.grad) for name, p in parameters.items()})


def captions_of(traces):
    return [caption for trace in traces for caption in json.loads(trace.metadata["captions"])]


@pytest.mark.parametrize(("family", "layers"), [("sd", "attention"), ("sdxl", "linear")])
def test_text_encoders_are_trained(tiny, sd1, family, layers):
    folder, replay = open_model(family, tiny, sd1)
    images = dataset([SHORT, "one, " * 50 + MEDIUM])
    trace = train(folder, images, train_text_encoder=True, layers=layers, batch_size=2)[-1]

    text = [name for name in trace.modules() if name.startswith("text_encoder")]
    assert {name.split(".")[0] for name in text} == {"text_encoder", "text_encoder_2"} & set(
        replay.pipeline.components
    )
    assert any(".mlp." in name for name in text) == (layers == "linear")
    assert all(trace[f"lora.{name}.B"].abs().mean() > 1e-4 for name in text)
    assert_gradients(attach(replay, trace), trace, loss_of(replay, trace))
    exported = load_file("run/lora.safetensors")
    assert sum(key.startswith("lora_te") and key.endswith(".alpha") for key in exported) == len(
        text
    )


def test_validation_pictures_use_the_trained_text_encoder(run):
    drawing = {"resolution": 32, "sample_steps": 2}
    graft("train", **run, **drawing, train_text_encoder=True, sample_prompt="a b", sample_every=3)
    graft(
        "sample",
        **drawing,
        model=run["model"],
        prompt="a b",
        lora="run/lora.safetensors",
        output="x.png",
    )
    pictures = [np.asarray(Image.open(p), int) for p in ("x.png", "run/samples/step-000006-1.png")]
    assert np.abs(pictures[0] - pictures[1]).max() <= 1


@pytest.mark.parametrize("family", ["sd", "klein"])
def test_masks_weights_and_class_pictures(tiny, sd1, family):
    folder, replay = open_model(family, tiny, sd1)
    images = dataset([SHORT, MEDIUM], SQUARE)
    draw(Path("other/x.png"), SQUARE, 5)
    ramp = np.add.outer(np.arange(64), 3 * np.arange(64)).astype(np.uint8)
    Image.fromarray(ramp).save("images/picture0-masklabel.png")
    options = {"concept": "other | weight=0.25 | prompt=another", "unmasked_weight": 0.2}
    options |= {"class_prompt": "a star", "class_count": 2, "prior_weight": 0.6}
    traces = train(folder, images, resolution=64, batch_size=3, flip=True, steps=8, **options)
    mirrored = torch.tensor(np.asarray(Image.open("images/picture0.png")) / 127.5 - 1).flip(1)[
        ..., 0
    ]
    number, trace = next(
        (number, trace)
        for number, trace in list(enumerate(traces, 1))[2:]
        if any(
            torch.allclose(pixels[0].double(), mirrored, atol=1e-3) for pixels in trace["pixels"]
        )
    )
    prior = read_trace(f"trace/class/step-{number}.safetensors")

    def weigh(caption, step):
        if caption != SHORT:
            return 0.25 if caption == "another" else 1
        mask = torch.tensor(ramp / 255.0).float()[None, None]

        return torch.nn.functional.adaptive_avg_pool2d(
            mask.flip(-1), step["noise"].shape[-2:]
        ).clamp(0.2)

    assert captions_of([prior]) == ["a star"] * 2
    parameters = attach(replay, trace)
    assert_gradients(
        parameters, trace, loss_of(replay, trace, weigh) + 0.6 * loss_of(replay, prior), number
    )

    drawn = [
        np.asarray(Image.open(path)) / 127.5 - 1 for path in Path("run").glob("class-images/*")
    ]
    shown = [pixels.permute(1, 2, 0).numpy() for pixels in prior["pixels"]]
    assert len(drawn) == 2 and not np.allclose(*drawn, atol=0.01)
    assert all(
        any(np.allclose(a, b, atol=1e-3) or np.allclose(a[:, ::-1], b, atol=1e-3) for b in shown)
        for a in drawn
    )


def test_class_pictures_are_the_untrained_models(run):
    run |= {"resolution": 32, "class_prompt": "a star", "class_count": 2}
    graft("train", **run, stop_after=3)
    first, second = sorted(Path("run").glob("class-images/*"))
    before = second.read_bytes()
    second.write_bytes(before[:50])
    graft("train", **run, resume=True)
    assert second.read_bytes() == before

    Path("given").mkdir()
    shutil.copy(first, "given")
    graft("train", **run | {"output": "topped-up"}, class_images="given")
    assert (
        len(list(Path("topped-up").glob("class-images/*")))
        == len(list(Path("given").iterdir()))
        == 1
    )
    assert "--class-prompt" in refusal("dataset", images=run["images"], class_images="nowhere")


def test_alpha_as_the_mask(sd1):
    replay = Sd(models.load_pipeline(sd1))
    images = dataset([SHORT], SQUARE)
    picture, alpha = Image.open("images/picture0.png"), np.zeros(SQUARE, np.uint8)
    alpha[10:40, 5:] = 255
    picture.putalpha(Image.fromarray(alpha))
    picture.save("images/picture0.png")
    trace = train(sd1, images, resolution=64, masked_loss="alpha")[-1]
    mask = torch.nn.functional.adaptive_avg_pool2d(
        torch.tensor(alpha[None] / 255.0).float(), trace["noise"].shape[-2:]
    )
    assert_gradients(attach(replay, trace), trace, loss_of(replay, trace, lambda *_: mask))
    assert "no picture has a mask" in refusal("dataset", images=images, masked_loss="on")


def test_an_epoch_shows_each_picture_by_its_repeats_and_resolutions(sd1):
    for index, name in enumerate(["a/2_sks dog/x.png", "a/3_cat/x.png", "b/x.png"]):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        draw(Path(name), SQUARE, index)
    options = training(sd1, "a", resolutions="32, 16", epochs=2, trigger="zwx", batch_size=2)
    del options["steps"], options["resolution"]
    graft("train", **options, concept="b | repeats=4 | resolutions=24 | prompt=a bird | trigger=")

    traces = [read_trace(path) for path in Path("trace").iterdir()]
    shown = Counter((c, t["pixels"].shape[-1]) for t in traces for c in captions_of([t]))
    expected = {("zwx, sks dog", side): 4 for side in (16, 32)} | {("a bird", 24): 8}
    assert shown == expected | {("zwx, cat", side): 6 for side in (16, 32)}
    assert len(traces) == 2 * (3 + 3 + 2)
    assert "resolution=32\n" in Path("run/preset.graft").read_text()

    assert "already finished" in notices(events(output="run", resume=True))
    assert events(output="run", resume=True, epochs=3)[-1]["step"] == 24
    assert events(output="run", resume=True, steps=26)[-1]["step"] == 26


def test_caption_variants_and_shuffled_tags(sd1):
    images = dataset(["one, two, three, four, five\r\n\r\na, b ||| c, d, e, f ||| g\n"])
    options = {"caption_lines": "variants", "shuffle_tags": True, "keep_tags": 2, "variants": 3}
    seen = set(captions_of(train(sd1, images, steps=40, resolution=16, trigger="sks", **options)))
    words = [caption.split(", ") for caption in seen]
    first = [tags for tags in words if tags[:3] == ["sks", "one", "two"]]
    second = [tags for tags in words if tags[:3] == ["sks", "a", "b"] and tags[-1] == "g"]
    assert len(first) + len(second) == len(words) and 2 <= len(first) <= 3 and 2 <= len(second) <= 3
    assert {tuple(sorted(tags[3:])) for tags in words} == {
        ("five", "four", "three"),
        tuple("cdefg"),
    }
    assert len(report("dataset", images=images)["images"][0]["captions"]) == 1


@pytest.mark.parametrize("prediction", ["noise", "velocity"])
def test_min_snr(sd1, prediction):
    images = dataset([SHORT] * 8)
    traces = train(sd1, images, resolution=16, batch_size=8, min_snr=5, prediction=prediction)
    scheduler = DDPMScheduler.from_pretrained(sd1, subfolder="scheduler")
    snr = compute_snr(scheduler, torch.cat([trace["timesteps"] for trace in traces]).long())
    expected = snr.clamp(max=5) / (snr + (prediction == "velocity"))
    assert (snr > 5).any() and (snr < 5).any()
    assert relative_error(torch.cat([trace["loss_weights"] for trace in traces]), expected) < 1e-4


@pytest.mark.parametrize("family", ["sd", full("klein")])
def test_noise_offset_and_timestep_range(tiny, sd1, family):
    folder, images = sd1 if family == "sd" else tiny(family), dataset([SHORT] * 16)
    options = {"resolution": 32, "batch_size": 16, "steps": 4}
    plain = train(folder, images, **options)
    options |= {"output": "other", "trace": "other-trace", "noise_offset": 0.1}
    changed = train(folder, images, **options, min_timestep=300, max_timestep=700)

    offsets = torch.cat([b["noise"] - a["noise"] for a, b in zip(plain, changed, strict=True)])
    if family == "klein":
        offsets = torch.nn.functional.pixel_shuffle(offsets, 2)
    assert offsets.std((2, 3)).max() < 1e-6
    assert offsets[..., 0, 0].std().item() == pytest.approx(0.1, rel=0.15)

    before, after = (torch.cat([trace["timesteps"] for trace in ts]) for ts in (plain, changed))
    assert 300 <= after.min() < 340 and 660 < after.max() < 700
    assert (after[before.argsort()].diff() >= -1).all() and len(after.unique()) > 50


EVERYTHING = {"caption_lines": "variants", "shuffle_tags": True, "resolutions": "16, 32"}
EVERYTHING |= {"class_prompt": "a, star", "class_count": 1, "noise_offset": 0.1, "flip": True}
EVERYTHING |= {"steps": 3, "batch_size": 2, "rank": 3, "learning_rate": 0.01, "checkpoint_every": 0}


@pytest.mark.parametrize(
    ("family", "simulated"),
    [("sdxl", False), ("qwen-image", False), full("sd", False), full("sdxl", True)],
)
def test_all_of_it_keeps_the_lora_identical(request, tiny, sd1, family, simulated):
    images = dataset([f"{SHORT}, b, c\n{LONG}", MEDIUM])
    draw(Path("images/picture1-masklabel.png"), (70, 50), 3)
    draw(Path("other/x.png"), SQUARE, 5)
    options = EVERYTHING | {"model": sd1 if family == "sd" else tiny(family), "images": images}
    options |= {"concept": "other | repeats=2 | weight=0.5 | prompt=x, y"}
    options |= {} if family == "qwen-image" else {"train_text_encoder": True}
    if simulated:
        request.getfixturevalue("remembered")
        options |= {"resolutions": "16", "steps": 2, "class_images": "other"}
    assert_all_identical(
        PAIRWISE[:3] if simulated else PAIRWISE, options, on_the_card if simulated else graft
    )


@pytest.mark.usefixtures("remembered")
def test_a_masked_step_with_text_encoders_on_the_simulated_gpu(tiny):
    images = dataset([MEDIUM, SHORT])
    draw(Path("images/picture1-masklabel.png"), (70, 50), 3)
    options = {"steps": 1, "resolution": 16, "batch_size": 2, "train_text_encoder": True}
    (cpu,) = train(tiny("sdxl"), images, **options)
    for precision, bound in [("fp32", 1e-4), ("bf16", 0.2)]:
        places = {"output": precision, "trace": f"{precision}-trace", "precision": precision}
        on_the_card("train", **training(tiny("sdxl"), images, **options | places))
        gpu = read_trace(f"{precision}-trace/step-1.safetensors")
        names = [name for name in cpu.tensors if name.startswith("grad.text_encoder")]
        joined = [torch.cat([trace[name].flatten() for name in names]) for trace in (gpu, cpu)]
        assert relative_error(*joined) < bound


def test_the_best_adapter_and_overtraining():
    """One image first teaches something of the others, and is then learned by heart."""
    graft("example", "example")
    options = {"model": "practice", "images": "example/pictures", "output": "run", "hold_out": 11}
    options |= {"validate_every": 5, "checkpoint_every": 5, "learning_rate": 0.01, "resolution": 32}
    options |= {"steps": 60}
    stream = events(**options, stop_after=30) + events(**options, resume=True)

    rows = [row for row in metrics(Path("run"))[1:] if row["validation_loss"]]
    best = int(min(rows, key=lambda row: float(row["validation_loss"]))["step"])
    assert [event for event in stream if event["event"] == "best"][-1]["step"] == best < 45
    kept = Path("run/checkpoints")
    assert (
        (kept / "best.safetensors").read_bytes()
        == (kept / f"step-{best:06}.safetensors").read_bytes()
        != lora("run")
    )
    assert f"rising since step {best}" in notices(stream)


def test_a_picture_of_noise_is_pointed_out():
    graft("example", "example")
    images = next(Path("example").rglob("*.png")).parent
    noise = 255 * np.random.default_rng(0).integers(0, 2, (8, 8, 3), dtype=np.uint8)
    Image.fromarray(noise.repeat(4, 0).repeat(4, 1)).save(images / "noise.png")
    options = {"model": "practice", "images": images, "output": "run", "prompt": "a", "hold_out": 0}
    told = notices(events(**options, epochs=12, batch_size=4, validate_every=0))

    ranked = json.loads(Path("run/pictures.json").read_text())["pictures"]
    assert [Path(entry["path"]).name for entry in ranked if entry["stands_out"]] == ["noise.png"]
    assert {entry["seen"] for entry in ranked} == {12} and "noise.png" in told


def test_folders_within_the_pictures_keep_their_own_purpose():
    for index, name in enumerate(["d/a", "d/close/b", "d/reg/c", "d/more/d", "d/_controls/a"]):
        draw(Path(f"{name}.png"), SQUARE, index)
    found = report("dataset", images="d", concept="d/close | repeats=3", class_images="d/reg")
    listed = [(Path(entry["path"]).stem, entry["repeats"]) for entry in found["images"]]
    assert listed == [("a", 1), ("d", 1), ("b", 3)]
    assert [Path(entry["path"]).stem for entry in found["class_images"]] == ["c"]


def test_copies_of_a_picture_are_held_out_together():
    for index in range(8):
        draw(Path(f"d/{index}.png"), SQUARE, index // 2)
    held = [entry["held_out"] for entry in report("dataset", images="d", hold_out=2)["images"]]
    assert held[::2] == held[1::2] and sum(held) == 4
