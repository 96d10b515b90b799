"""Wan against diffusers and peft, on tiny random models, and planned at its published sizes."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageSequence
from safetensors.torch import load_file

from comparing import TOLERANCE, assert_step_matches, replay_of
from gpu import on_cuda, on_gpu
from harness import GIB, full, report
from memory_settings import PAIRWISE, assert_all_identical
from published import wan_configs
from reference import wan
from reference.replay import relative_error
from reference.replay_families import error
from tiny_data import CLIP_SIZE, ENDLESS, LONG, MEDIUM, SHORT, SMALL_CLIPS, clips, save_image
from traced import assert_loss_falls, sample, traced_step, train, training
from weight_changes import assert_loads_as_trained

pytestmark = pytest.mark.usefixtures("no_hub")


@pytest.mark.parametrize(
    ("variant", "captions", "frames", "layers"),
    [
        full("wan", [SHORT, LONG], 13, "linear"),
        ("wan-i2v", [MEDIUM, LONG], 9, "linear"),
        full("wan", [ENDLESS * 2], 5, "attention"),
        full("wan-i2v", [""], 17, "attention"),
    ],
)
def test_text_latents_loss_and_gradients(tiny, variant, captions, frames, layers):
    options = {"batch_size": len(captions), "frames": frames, "layers": layers, "resolution": 48}
    trace = train(tiny(variant), clips(captions, frames + 2), **options)[-1]

    batch, _, length, height, width = trace["pixels"].shape
    assert (batch, length) == (len(captions), frames) and height < width
    assert trace["latents"].shape == (batch, 16, (frames + 3) // 4, height // 8, width // 8)
    assert (trace["text_lengths"].max() == 512) == (captions == [ENDLESS * 2])
    assert_step_matches(tiny(variant), trace)
    each = {"attention": 8, "linear": 12 if variant == "wan-i2v" else 10}
    assert len(trace.modules()) == 2 * each[layers]


@pytest.mark.parametrize("variant", ["wan", full("wan-i2v")])
def test_stills_train_beside_clips(tiny, variant):
    save_image(Path(clips([LONG])) / "still.png", (40, 70), 1)
    traces = train(tiny(variant), "clips", steps=4, prompt=LONG, **SMALL_CLIPS)[2:]
    assert {trace["pixels"].shape[2] for trace in traces} == {1, 5}
    for trace in traces:
        assert_step_matches(tiny(variant), trace)


def test_a_mask_weighs_every_frame(tiny):
    mask = Image.new("L", CLIP_SIZE)
    mask.paste(255, (0, 0, CLIP_SIZE[0], CLIP_SIZE[1] // 2))
    mask.save(Path(clips([SHORT])) / "0-masklabel.png")
    (trace,) = train(tiny("wan"), "clips", steps=1, unmasked_weight=0, resolution=64, frames=9)

    reference = replay_of(tiny("wan"))
    squares = reference.residual(trace, reference.encode_text(SHORT)).square()
    squares[:, :, :, squares.shape[3] // 2 :] = 0
    assert trace["loss"].item() == pytest.approx(squares.mean().item(), rel=0.02)


def sample_clip(folder, output="out.webp", **options):
    return sample(folder, output, **{"resolution": 48, "frames": 5} | options)


def assert_frames_match(reference, trace, negative="", path="out.webp"):
    """An animation is compressed with loss, so its frames are compared in coarse brightness."""
    latents, frames = reference.sample(trace, MEDIUM, negative)
    assert error(trace["latents"], latents) < TOLERANCE
    found = [np.asarray(one.convert("RGB")) for one in ImageSequence.Iterator(Image.open(path))]
    difference = np.stack(found) - 255 * frames
    if path.endswith(".png"):
        assert np.abs(difference).max() < 0.6
    assert np.abs(difference @ [0.299, 0.587, 0.114]).mean((1, 2)).max() < 5
    return latents


@pytest.mark.parametrize(
    ("variant", "layers", "layout"),
    [
        ("wan-i2v", "linear", "auto"),
        full("wan-i2v", "all", "kohya"),
        full("wan", "attention", "auto"),
    ],
)
def test_sample_with_the_exported_file(tiny, caplog, variant, layers, layout):
    """The file of step 2 holds the LoRA that the trace of step 3 starts from."""
    folder, path = tiny(variant), Path("run/checkpoints/step-000002.safetensors")
    options = {"layers": layers, "layout": layout, "learning_rate": 0.01, "checkpoint_every": 2}
    trained = train(folder, clips([SHORT]), **options, **SMALL_CLIPS)[-1]
    options = {"reference": save_image("first.png", (50, 90), 4)} if variant == "wan-i2v" else {}
    trace = sample_clip(folder, lora=path, negative_prompt="blue", **options)

    # ComfyUI knows a layer by its own name for the weight, in one of two spellings.
    reference = replay_of(folder)
    own = [name.removesuffix(".weight") for name in wan.native_transformer(reference.denoiser)]
    known = {f"diffusion_model.{name}" for name in own}
    known |= {"lora_unet_" + name.replace(".", "_") for name in own}
    assert {key.split(".lora_")[0].removesuffix(".alpha") for key in load_file(path)} <= known

    plain, _ = reference.sample(trace, MEDIUM, "blue")
    changes = assert_loads_as_trained(reference, path, trained, caplog)
    (resumed,) = train(folder, "clips", init_lora=path, output="next", steps=1, **SMALL_CLIPS)
    for name, change in changes.items():
        again = resumed[f"lora.{name}.B"] @ resumed[f"lora.{name}.A"]
        assert error(json.loads(resumed.metadata["scales"])[name] * again, change) < TOLERANCE
    adapted = assert_frames_match(reference, trace, "blue")
    assert relative_error(plain, adapted) > 100 * TOLERANCE


@pytest.mark.parametrize("steps", [full(1), full(2), 4, full(20)])
def test_every_order_of_the_sampler(tiny, steps):
    options = {"sample_steps": steps, "guidance": 1, "frames": 1, "resolution": 32}
    trace = sample_clip(tiny("wan"), "out.png", **options)
    assert_frames_match(replay_of(tiny("wan")), trace, path="out.png")


def test_every_frame_is_decoded_exactly(tiny):
    trace = sample_clip(tiny("wan"), sample_steps=1, frames=13, resolution=32)
    _, frames = replay_of(tiny("wan")).sample(trace, MEDIUM)
    assert trace["pixels"].shape == (1, 3, 13, 32, 32)
    ours = trace["pixels"][0].permute(1, 2, 3, 0).numpy() / 2 + 0.5
    assert np.abs(ours - frames).max() < 0.6 / 255


def least_run(tiny):
    options = {"model": tiny("wan-i2v"), "images": clips([SHORT, MEDIUM], 7), "steps": 3}
    options |= {"flip": True, "caption_dropout": 0.3, "layers": "all", "checkpoint_every": 0}
    return options | SMALL_CLIPS | {"rank": 3, "learning_rate": 0.01, "hold_out": 0}


@pytest.mark.parametrize("cases", [[(True,) * 8], full(PAIRWISE)], ids=["all", "pairwise"])
def test_memory_settings_and_resuming_change_no_bit(tiny, cases):
    assert_all_identical(cases, least_run(tiny), frames=5)


@pytest.mark.full
def test_nor_do_they_on_the_simulated_gpu(tiny):
    options = least_run(tiny) | {"device": "cuda", "precision": "bf16", "steps": 2}
    cases = [(True,) * 6 + (False, True), (False, False, True, True, False, True, False, False)]
    assert_all_identical(cases, options, on_cuda, frames=5)


@pytest.mark.parametrize(("precision", "leeway"), [("fp32", TOLERANCE), full("bf16", 0.1)])
def test_a_step_on_the_simulated_gpu_matches_the_cpu(tiny, precision, leeway):
    options = {"steps": 1, "layers": "all"} | SMALL_CLIPS
    (cpu,) = train(tiny("wan-i2v"), clips([MEDIUM]), device="cpu", **options)
    options |= {"output": "gpu", "trace": "gpu-trace", "device": "cuda", "precision": precision}
    on_gpu("--card sm_86", "train", **training(tiny("wan-i2v"), "clips", **options))

    gpu = traced_step(1, "gpu-trace")
    assert gpu.tensors.keys() == cpu.tensors.keys() >= {"opening_latents", "opening_rows"}
    assert max(error(gpu[name], cpu[name]) for name in cpu.tensors) < leeway


def test_training_on_one_clip_lowers_its_loss(tiny):
    assert_loss_falls(tiny("wan"), clips([SHORT], 5), **SMALL_CLIPS)


@pytest.mark.parametrize(
    ("name", "billions"), [full("wan-1.3b", 1.42), ("wan-14b", 14.29), ("wan-i2v-14b", 16.39)]
)
def test_480p_and_33_frames_fit_in_12_gib(name, billions):
    folder, parts = wan_configs(name)
    options = {"device": "cuda", "vram": 12, "ram": 64, "layers": "linear", "rank": 32}
    plan = report("plan", model=folder, resolution=640, frames=33, **options)

    assert plan["fits"] and plan["vram_bytes"] <= 12 * GIB
    names = {"denoiser": "transformer", "text_encoder": "text_encoder", "vae": "vae"}
    for key, part in names.items():
        assert plan["parameters"][key] == parts[part].num_parameters()
    assert round(plan["parameters"]["denoiser"] / 1e9, 2) == billions

    # Forward and backward, the blocks' layers that see the video, and its attention to itself.
    config, tokens = parts["transformer"].config, 9 * 40 * 40
    width = config.num_attention_heads * config.attention_head_dim
    each = 4 * tokens * width * (6 * width + 2 * config.ffn_dim) + 12 * tokens**2 * width
    assert 1 < plan["flops_per_step"] / (config.num_layers * each) < 1.6
