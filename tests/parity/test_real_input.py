"""Real photos, the real tokenizer, the published VAE, and Stable Diffusion at full size."""

import os
import shutil
import subprocess

import numpy as np
import pytest
import torch
from diffusers import AutoencoderKL, UNet2DConditionModel
from PIL import Image
from transformers import CLIPTextConfig, CLIPTextModel

from files import metrics
from harness import PROBE, graft
from published import download_vae
from reference import models
from reference.models import load_pipeline
from reference.replay import relative_error
from reference.replay_families import Sd, step_errors
from traced import traced_step

VAE = "stabilityai/sd-vae-ft-mse"


@pytest.fixture
def vae(sd1, tmp_path_factory, monkeypatch):
    cache = tmp_path_factory.getbasetemp() / "hub"
    return download_vae(cache, monkeypatch, model=sd1, vae=VAE, sample_steps=1, resolution=16)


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
    trace = traced_step(1)
    with torch.no_grad():
        expected = vae.encode(trace["pixels"]).latent_dist.mean * 0.18215
    assert relative_error(trace["latent_mean"], expected) < 1e-4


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

    trace = traced_step(5)
    assert trace["pixels"].shape == (1, 3, 512, 512)
    errors = step_errors(Sd(load_pipeline(folder, vae=vae)), trace)
    shutil.rmtree(folder)
    print({name: errors[name] for name in ("latent_mean[0]", "loss", max(errors, key=errors.get))})
    assert len(errors) == 3 + 256 and max(errors.values()) < 1e-3
