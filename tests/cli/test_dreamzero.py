"""DreamZero against upstream's numbers, its files, and runs on episodes."""

import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from card import simulate
from harness import BUILD, ROOT, refusal, report
from reference import dreamzero, dreamzero_files

EXPECTED = load_file(ROOT / "tests/reference/dreamzero-expected.safetensors")
TOLERANCE = 1e-4
GIB = 2**30

PUBLISHED = {
    "model_type": "i2v",
    "frame_seqlen": 880,
    "dim": 5120,
    "in_dim": 36,
    "ffn_dim": 13824,
    "out_dim": 16,
    "num_heads": 40,
    "num_layers": 40,
    "max_chunk_size": 4,
    "num_frame_per_block": 2,
    "num_action_per_block": 24,
    "num_state_per_block": 1,
}


def published(**changes):
    """A folder with the config alone."""
    Path("model").mkdir()
    Path("model/config.json").write_text(json.dumps(dreamzero_files.config(PUBLISHED | changes)))
    return Path("model")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return dreamzero_files.save_model(tmp_path_factory.mktemp("dreamzero"))


@pytest.fixture(scope="module")
def adapter(tmp_path_factory):
    """As upstream saves one, with its alpha in config.json."""
    return dreamzero_files.save_adapter(tmp_path_factory.mktemp("adapter"))


def probe(model, adapter, *windows, gpu=None, **options):
    for name in windows:
        save_file(dreamzero.window(name), name)
    options = {"model": model, "sample_steps": 0, "precision": "fp32"} | options
    line = [BUILD / "tests/probe-policy", "out", adapter / "model.safetensors", *windows, "--"]
    line += [f"{key.replace('_', '-')}={value}" for key, value in options.items()]
    if gpu is None:
        subprocess.run(line, check=True, timeout=300)
    else:
        simulate(gpu, [*line, "device=cuda"])
    return load_file("out")


def error(found, wanted):
    return np.abs(found - wanted).max() / np.abs(wanted).max()


def loss_error(out, *windows):
    parts = np.stack([out["evaluated"] - out["action_losses"], out["action_losses"]], 1)
    return np.abs(parts / [EXPECTED[f"losses.{name}"] for name in windows] - 1).max()


def gradient_error(out):
    """The worst tensor's. The probe writes them as an adapter, so B's have the scale."""
    errors, wanted = [], EXPECTED["gradients"]
    for name, values in sorted(dreamzero.adapter().items()):
        scale = dreamzero.ALPHA / dreamzero.RANK if "lora_B" in name else 1
        errors.append(error(out[name] / scale, wanted[: values.size].reshape(values.shape)))
        wanted = wanted[values.size :]
    assert wanted.size == 0
    return max(errors)


def rollout_error(out):
    return max(
        error(out["actions"][0], EXPECTED["rollout.actions"]),
        error(out["latents"][0, 1:].ravel()[::7], EXPECTED["rollout.latents"]),
    )


def test_a_batch_of_two_matches_upstream_at_batch_one(model, adapter):
    """Upstream's own loss cannot take two, and it cuts both texts to the shorter."""
    out = probe(model, adapter, "first", "second")
    assert loss_error(out, "first", "second") < TOLERANCE
    assert gradient_error(out) < TOLERANCE


def test_a_short_window_matches_upstream(model, adapter):
    assert loss_error(probe(model, adapter, "short"), "short") < TOLERANCE


def test_a_cached_rollout_matches_upstream(model, adapter):
    assert rollout_error(probe(model, adapter, "first", sample_steps="auto")) < TOLERANCE


@pytest.mark.parametrize("windows", [["first"], ["first", "second"]], ids=len)
def test_the_loss_is_one_with_or_without_recomputation_and_gradients(model, adapter, windows):
    kept, repeated = (probe(model, adapter, *windows, recompute=way) for way in ["off", "on"])
    assert kept["trained"].tobytes() == kept["evaluated"].tobytes()
    assert all(kept[name].tobytes() == repeated[name].tobytes() for name in kept)


@pytest.mark.usefixtures("remembered")
def test_the_simulated_gpu_matches_upstream(model, adapter):
    assert loss_error(probe(model, adapter, "short", gpu=""), "short") < TOLERANCE


@pytest.mark.full
@pytest.mark.usefixtures("remembered")
def test_the_simulated_gpu_matches_in_gradients_and_rollouts(model, adapter):
    out = probe(model, adapter, "first", "second", gpu="")
    assert max(loss_error(out, "first", "second"), gradient_error(out)) < TOLERANCE
    rolled, plain = (
        probe(model, adapter, "first", sample_steps=2, gpu=gpu)["actions"] for gpu in ["", None]
    )
    assert error(rolled, plain) < TOLERANCE


@pytest.mark.usefixtures("remembered")
def test_the_simulated_gpu_in_bf16_is_near_the_processor_in_bf16(model, adapter):
    """bf16 has 8 bits, and the two sum in different orders."""
    card, processor = (
        probe(model, adapter, "short", precision="bf16", sample_steps=1, gpu=gpu)
        for gpu in ["", None]
    )
    assert card["trained"].tobytes() == card["evaluated"].tobytes()
    for name in card:
        assert np.linalg.norm(card[name] - processor[name]) < 0.1 * np.linalg.norm(processor[name])


def altered(model, change):
    """A copy of @model with what @change makes of its tensors."""
    folder = Path(shutil.copytree(model, "altered"))
    tensors = {}
    for path in folder.glob("*.safetensors"):
        tensors |= load_file(path)
    dreamzero_files.save_shards(change(tensors), folder)
    return folder


@pytest.mark.parametrize(
    "start",
    [
        "model.action_decoder.layer2.b",
        "model.state_encoder.",
        "model.blocks.1.",
        "text_encoder.blocks.1.",
        "image_encoder.model.visual.transformer.30.",
        "vae.model.encoder.conv1.bias",
    ],
)
def test_no_tensor_of_a_checkpoint_is_silently_missing(model, start):
    name = "action_head." + start
    folder = altered(model, lambda own: {k: x for k, x in own.items() if not k.startswith(name)})
    assert f"lacks the tensor “{name}" in refusal("plan", model=folder)


def test_an_unknown_tensor_of_the_denoiser_is_refused(model):
    name = dreamzero.BASE + "blocks.2.modulation"
    folder = altered(model, lambda own: own | {name: np.zeros(1, np.float32)})
    assert f"unknown tensor “{name}”" in refusal("plan", model=folder)


@pytest.mark.parametrize(
    "key, value",
    [("max_chunk_size", -1), ("frame_seqlen", 50), ("model_type", "ti2v"), ("num_heads", 7)],
)
def test_settings_that_graft_lacks_are_named(key, value):
    assert key in refusal("plan", model=published(**{key: value}))


def test_an_adapter_is_not_taken_for_a_model(adapter):
    assert "holds an adapter, not a model" in refusal("plan", model=adapter)


def test_no_head_of_an_adapter_is_silently_missing(model):
    tensors, name = dreamzero.adapter(), dreamzero.ADAPTED + "action_encoder.W2.b"
    del tensors[name]
    save_file(tensors, "lora.safetensors")
    assert f"lacks the tensor “{name}”" in refusal(
        "plan", model=model, init_lora="lora.safetensors"
    )


def test_the_published_size_fits_in_16_gib_and_takes_weeks():
    plan = report(
        "plan",
        ROOT / "data/presets/dreamzero.graft",
        model=published(),
        device="cuda",
        vram=16,
        ram=64,
    )
    assert plan["vram_bytes"] + plan["driver_bytes"] <= 16 * GIB and plan["ram_bytes"] <= 64 * GIB
    assert plan["disk_read_bytes_per_step"] == 0
    assert round(plan["parameters"]["denoiser"] / 1e8) == 165
    assert round(plan["trained_parameters"] / 1e6) == round(32 * 4.792 + 89.4)
    assert 28 < plan["phases"]["training"]["estimated_seconds"] / (24 * 3600) < 100
