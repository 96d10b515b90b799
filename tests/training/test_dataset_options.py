"""Concepts, captions, masks, regularisation images and the text encoder, against diffusers."""

import os
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from torch.nn.functional import adaptive_avg_pool2d

from comparing import assert_small, replay_of
from files import metrics
from gpu import on_cuda
from harness import events, full, graft, notices, refusal, report
from memory_settings import PAIRWISE, assert_all_identical
from reference.replay import attach_adapter, read_trace, relative_error
from reference.replay_families import error, samples
from tiny_data import LONG, MEDIUM, SHORT, SQUARE, dataset, save_image
from traced import captions_of, joined, train, training


def pixels_of(path):
    return np.asarray(Image.open(path)) / 127.5 - 1


def loss_of(replay, trace, weigh=lambda caption, step: 1):
    """The weights are the test's own, and not those that the trace states."""
    losses = [
        (weigh(caption, step) * replay.residual(step, replay.encode_text(caption)).square()).mean()
        for caption, step in samples(trace)
    ]
    return torch.stack(losses).mean()


def assert_gradients(parameters, trace, loss, number=3):
    loss.backward()
    assert float(metrics("run")[number - 1]["loss"]) == pytest.approx(loss.item(), rel=1e-4)
    assert_small({name: error(trace[f"grad.{name}"], p.grad) for name, p in parameters.items()})


@pytest.mark.parametrize(("family", "layers"), [("sd1", "attention"), ("sdxl", "linear")])
def test_text_encoders_are_trained(tiny, family, layers):
    folder, replay = tiny(family), replay_of(tiny(family))
    images = dataset([SHORT, "one, " * 50 + MEDIUM])
    trace = train(folder, images, train_text_encoder=True, layers=layers, batch_size=2)[-1]

    text = [name for name in trace.modules() if name.startswith("text_encoder")]
    encoders = {"text_encoder", "text_encoder_2"} & set(replay.pipeline.components)
    assert {name.split(".")[0] for name in text} == encoders
    assert any(".mlp." in name for name in text) == (layers == "linear")
    assert all(trace[f"lora.{name}.B"].abs().mean() > 1e-4 for name in text)
    assert_gradients(attach_adapter(replay.pipeline, trace), trace, loss_of(replay, trace))
    exported = load_file("run/lora.safetensors")
    assert sum(k.startswith("lora_te") and k.endswith(".alpha") for k in exported) == len(text)


def test_samples_use_the_trained_text_encoder(run):
    sampling = {"resolution": 32, "sample_steps": 2}
    graft("train", **run, **sampling, train_text_encoder=True, sample_prompt="a b", sample_every=3)
    sampling |= {"model": run["model"], "lora": "run/lora.safetensors"}
    graft("sample", **sampling, prompt="a b", output="x.png")
    images = [np.asarray(Image.open(p), int) for p in ("x.png", "run/samples/step-000006-1.png")]
    assert np.abs(images[0] - images[1]).max() <= 1


@pytest.mark.parametrize("family", ["sd1", "klein"])
def test_masks_weights_and_regularisation_images(tiny, family):
    folder, replay = tiny(family), replay_of(tiny(family))
    images = dataset([SHORT, MEDIUM], SQUARE)
    save_image("other/x.png", SQUARE, 5)
    ramp = np.add.outer(np.arange(64), 3 * np.arange(64)).astype(np.uint8)
    Image.fromarray(ramp).save("images/image0-masklabel.png")
    options = {"concept": "other | weight=0.25 | prompt=another", "unmasked_weight": 0.2}
    options |= {"class_prompt": "a star", "class_count": 2, "prior_weight": 0.6}
    traces = train(folder, images, resolution=64, batch_size=3, flip=True, steps=8, **options)
    mirrored = torch.tensor(pixels_of("images/image0.png")).flip(1)[..., 0]
    number, trace = next(
        (number, trace)
        for number, trace in list(enumerate(traces, 1))[2:]
        if any(torch.allclose(x[0].double(), mirrored, atol=1e-3) for x in trace["pixels"])
    )
    prior = read_trace(f"trace/class/step-{number}.safetensors")

    def weigh(caption, step):
        if caption != SHORT:
            return 0.25 if caption == "another" else 1
        mask = torch.tensor(ramp / 255.0).float()[None, None]

        return adaptive_avg_pool2d(mask.flip(-1), step["noise"].shape[-2:]).clamp(0.2)

    assert captions_of([prior]) == ["a star"] * 2
    parameters = attach_adapter(replay.pipeline, trace)
    loss = loss_of(replay, trace, weigh) + 0.6 * loss_of(replay, prior)
    assert_gradients(parameters, trace, loss, number)

    generated = [pixels_of(path) for path in Path("run").glob("class-images/*")]
    shown = [pixels.permute(1, 2, 0).numpy() for pixels in prior["pixels"]]
    assert len(generated) == 2 and not np.allclose(*generated, atol=0.01)
    for image in generated:
        assert any(np.allclose(x, y, atol=1e-3) for x in (image, image[:, ::-1]) for y in shown)


def test_regularisation_images_are_the_untrained_models(run):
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
    assert len(os.listdir("given")) == len(list(Path("topped-up").glob("class-images/*"))) == 1
    assert "--class-prompt" in refusal("dataset", images=run["images"], class_images="nowhere")


def test_alpha_as_the_mask(sd1):
    replay = replay_of(sd1)
    images = dataset([SHORT], SQUARE)
    image, alpha = Image.open("images/image0.png"), np.zeros(SQUARE, np.uint8)
    alpha[10:40, 5:] = 255
    image.putalpha(Image.fromarray(alpha))
    image.save("images/image0.png")
    trace = train(sd1, images, resolution=64, masked_loss="alpha")[-1]
    mask = adaptive_avg_pool2d(torch.tensor(alpha[None] / 255.0).float(), trace["noise"].shape[-2:])
    parameters = attach_adapter(replay.pipeline, trace)
    assert_gradients(parameters, trace, loss_of(replay, trace, lambda *_: mask))
    assert "no image has a mask" in refusal("dataset", images=images, masked_loss="on")


def test_an_epoch_shows_each_image_by_its_repeats_and_resolutions(sd1):
    for index, name in enumerate(["a/2_sks dog/x.png", "a/3_cat/x.png", "b/x.png"]):
        save_image(name, SQUARE, index)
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
    assert {" ".join(sorted(tags[3:])) for tags in words} == {"five four three", "c d e f g"}
    assert len(report("dataset", images=images)["images"][0]["captions"]) == 1


EVERYTHING = {"caption_lines": "variants", "shuffle_tags": True, "resolutions": "16, 32"}
EVERYTHING |= {"class_prompt": "a, star", "class_count": 1, "noise_offset": 0.1, "flip": True}
EVERYTHING |= {"steps": 3, "batch_size": 2, "rank": 3, "learning_rate": 0.01, "checkpoint_every": 0}


@pytest.mark.parametrize(
    ("family", "simulated"),
    [("sdxl", False), ("qwen-image", False), full("sd1", False), full("sdxl", True)],
)
def test_all_of_it_keeps_the_lora_identical(tiny, family, simulated):
    images = dataset([f"{SHORT}, b, c\n{LONG}", MEDIUM])
    save_image("images/image1-masklabel.png", (70, 50), 3)
    save_image("other/x.png", SQUARE, 5)
    options = EVERYTHING | {"model": tiny(family), "images": images}
    options |= {"concept": "other | repeats=2 | weight=0.5 | prompt=x, y"}
    options |= {} if family == "qwen-image" else {"train_text_encoder": True}
    if simulated:
        options |= {"resolutions": "16", "steps": 2, "class_images": "other"}
    cases, command = (PAIRWISE[:3], on_cuda) if simulated else (PAIRWISE, graft)
    assert_all_identical(cases, options, command)


def test_a_masked_step_with_text_encoders_on_the_simulated_gpu(tiny):
    images = dataset([MEDIUM, SHORT])
    save_image("images/image1-masklabel.png", (70, 50), 3)
    options = {"steps": 1, "resolution": 16, "batch_size": 2, "train_text_encoder": True}
    (cpu,) = train(tiny("sdxl"), images, **options)
    for precision, bound in [("fp32", 1e-4), ("bf16", 0.2)]:
        places = {"output": precision, "trace": f"{precision}-trace", "precision": precision}
        on_cuda("train", **training(tiny("sdxl"), images, **options | places))
        gpu = read_trace(f"{precision}-trace/step-1.safetensors")
        gradients = [joined(trace.tensors, r"^grad\.text_encoder") for trace in (gpu, cpu)]
        assert relative_error(*gradients) < bound
