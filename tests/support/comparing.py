"""Comparing traces and samples with diffusers and peft."""

import numpy as np
from PIL import Image

from reference import anima, flux1, flux3, krea2, moss, qwen_edits, wan
from reference.models import load_pipeline
from reference.replay_families import Flux2, QwenImage, Sd, Sdxl, ZImage, error, step_errors
from tiny_data import MEDIUM

TOLERANCE = 1e-4
REPLAYS = {
    "Flux2KleinPipeline": Flux2,
    "Flux2Pipeline": Flux2,
    "ZImagePipeline": ZImage,
    "QwenImagePipeline": QwenImage,
    "StableDiffusionPipeline": Sd,
    "StableDiffusionXLPipeline": Sdxl,
    "QwenImageEditPlusPipeline": qwen_edits.QwenImageEdit,
    "QwenImage21Pipeline": qwen_edits.QwenImage21,
    "WanPipeline": wan.Wan,
    "WanImageToVideoPipeline": wan.Wan,
    "Krea2Pipeline": krea2.Krea2,
    "FluxPipeline": flux1.Flux1,
    "FluxKontextPipeline": flux1.Kontext,
    "ChromaPipeline": flux1.Chroma,
    "Flux3ModularPipeline": flux3.Flux3,
    "Flux3DistilledModularPipeline": flux3.Flux3,
    "AnimaModularPipeline": anima.Anima,
    "MOSSImagePipeline": moss.Moss,
}


def replay_of(folder, **settings):
    """The reference for a model of any family."""
    pipeline = load_pipeline(folder)
    return REPLAYS[type(pipeline).__name__](pipeline, **settings)


def assert_small(errors):
    worst = max(errors, key=errors.get)
    print(f"worst of {len(errors)}: {worst}, {errors[worst]:.1e}")
    beyond = {name: f"{value:.1e}" for name, value in errors.items() if not value < TOLERANCE}
    assert not beyond, list(beyond.items())[:8]


def assert_step_matches(folder, trace, **settings):
    """While B is zero, so is the gradient of A. Only a layer that feeds nothing may stay so."""
    live = [name for name in trace.modules() if trace[f"grad.{name}.B"].any()]
    live = trace.modules() if trace["pixels"].dim() == 5 else live  # Wan has no such layer
    assert live and all(trace[f"lora.{name}.B"].abs().mean() > 1e-4 for name in live)
    replay = replay_of(folder, **settings)
    assert_small(step_errors(replay, trace))
    return replay


def assert_same_image(path, expected, mean=0.02):
    """Within one level at each pixel, and within @mean of a level overall."""
    difference = np.abs(np.asarray(Image.open(path)) - np.asarray(expected, dtype=int))
    assert difference.max() <= 1 and difference.mean() < mean


def assert_sample_matches(replay, trace, prompt=MEDIUM, negative=""):
    latents, image = replay.sample(trace, prompt, negative)
    assert error(trace["latents"], latents) < TOLERANCE
    assert_same_image("out.png", image)
    return latents


def assert_same_bytes(found, expected):
    assert found.keys() == expected.keys()
    assert not [name for name in found if found[name] != expected[name]]
