"""Real photos, the real tokenizer, the published VAE, and Stable Diffusion at full size."""

import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from diffusers import AutoencoderKL, UNet2DConditionModel
from huggingface_hub import try_to_load_from_cache
from PIL import Image
from transformers import CLIPTextConfig, CLIPTextModel

from harness import PROBE, command, graft, metrics, report
from reference import models
from reference.replay import read_trace, relative_error, step_errors

VAE = "stabilityai/sd-vae-ft-mse"


@pytest.fixture
def vae(sd1, tmp_path_factory, monkeypatch):
    """The published VAE, which Graft itself downloads for the first test that asks."""
    cache = tmp_path_factory.getbasetemp() / "hub"
    monkeypatch.setenv("HF_HUB_CACHE", str(cache))
    line = command("sample", model=sd1, vae=VAE, sample_steps=1, resolution=16, output="x.png")
    result = subprocess.run(line, capture_output=True, text=True)
    if any(words in result.stderr for words in ("Cannot download", "refuses access", "OFFLINE")):
        pytest.skip(result.stderr.splitlines()[-1])
    assert result.returncode == 0, result.stderr
    return AutoencoderKL.from_pretrained(
        Path(try_to_load_from_cache(VAE, "config.json", cache)).parent
    )


def decibels(a, b):
    return 10 * np.log10(255**2 / np.mean((np.asarray(a, float) - np.asarray(b, float)) ** 2))


def autoencode(source, vae, photo):
    """By Graft, which opens the VAE alone, and by diffusers."""
    photo.save("photo.png")
    subprocess.run([PROBE, "autoencode", source, "photo.png", "ours.png"], check=True)
    with torch.no_grad():
        pixels = torch.from_numpy(np.array(photo)).permute(2, 0, 1)[None] / 127.5 - 1
        decoded = vae.decode(vae.encode(pixels).latent_dist.mean).sample
    theirs = ((decoded[0].permute(1, 2, 0) + 1) * 127.5).clamp(0, 255).round().numpy()
    return Image.open("ours.png"), theirs


def test_a_network_runs_without_a_model(sd1):
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (32, 48, 3), np.uint8))
    ours, theirs = autoencode(sd1 / "vae", AutoencoderKL.from_pretrained(sd1 / "vae"), noise)
    assert theirs.std() > 10 and np.abs(np.asarray(ours) - theirs).max() <= 1


@pytest.mark.full
@pytest.mark.parametrize("side", [256, 512])
def test_a_photo_survives_the_published_vae(shared, vae, side):
    photo = Image.open(shared / "photos/dog/00.jpg").resize((side, side), Image.Resampling.LANCZOS)
    ours, theirs = autoencode(VAE, vae, photo)
    print(f"Graft {decibels(ours, photo):.3f} dB, diffusers {decibels(theirs, photo):.3f} dB")
    assert decibels(ours, photo) == pytest.approx(decibels(theirs, photo), abs=0.01)
    assert decibels(ours, photo) > 28 and np.abs(np.asarray(ours) - theirs).max() <= 1


def test_latents_of_the_published_vae(shared, run, vae):
    run |= {"images": shared / "photos/dog", "steps": 1, "resolution": 128, "validate_every": 0}
    graft("train", **run, vae=VAE, trace="trace")
    trace = read_trace("trace/step-1.safetensors")
    with torch.no_grad():
        expected = vae.encode(trace["pixels"]).latent_dist.mean * 0.18215
    assert relative_error(trace["latent_mean"], expected) < 1e-4


@pytest.mark.parametrize(("name", "family", "side"), [("sd15", "sd1", 512), ("sd21", "sd2", 768)])
def test_full_size_configs_plan_with_the_published_parameter_count(shared, name, family, side):
    folder = shared / "model-configs" / name
    plan = report("plan", model=folder)
    with torch.device("meta"):
        unet = UNet2DConditionModel.from_config(UNet2DConditionModel.load_config(folder / "unet"))
    assert (plan["family"], plan["resolution"]) == (family, side)
    assert plan["ram"]["weights_bytes"] == 4 * unet.num_parameters()


def build_sd15(shared, folder):
    """Random weights under the published names and configs."""
    configs = shared / "model-configs"
    torch.manual_seed(0)
    unet = UNet2DConditionModel.from_config(UNet2DConditionModel.load_config(configs / "sd15/unet"))
    models.randomise(unet).save_pretrained(folder / "unet")
    text_encoder = CLIPTextModel(CLIPTextConfig.from_pretrained(configs / "sd15/text_encoder"))
    models.randomise(text_encoder).save_pretrained(folder / "text_encoder")
    models.respell_text_encoder(folder / "text_encoder/model.safetensors")
    for source, target in (("sd15", folder), ("tokenizers/clip", folder / "tokenizer")):
        for path in (configs / source).rglob("*.*"):
            copy = target / path.relative_to(configs / source)
            os.makedirs(copy.parent, exist_ok=True)
            shutil.copyfile(path, copy)


@pytest.mark.full
def test_five_photos_on_full_size_sd15(shared, vae, tmp_path):
    folder = tmp_path / "sd15"
    build_sd15(shared, folder)
    options = {"model": folder, "vae": VAE, "images": shared / "photos/dog", "output": "run"}
    options |= {"prompt": "a photo of sks dog", "steps": 5, "learning_rate": 3e-4}
    graft("train", **options, trace="trace")

    rows = metrics(tmp_path / "run")
    print("fixed-noise loss", rows[0]["validation_loss"], "to", rows[-1]["validation_loss"])
    assert float(rows[-1]["validation_loss"]) < float(rows[0]["validation_loss"])

    trace = read_trace("trace/step-5.safetensors")
    assert trace["pixels"].shape == (1, 3, 512, 512)
    errors = step_errors(models.load_pipeline(folder, vae=vae), trace)
    shutil.rmtree(folder)
    print({name: errors[name] for name in ("latent_mean", "loss", max(errors, key=errors.get))})
    assert len(errors) == 2 + 256 and max(errors.values()) < 1e-3
