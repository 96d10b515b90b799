"""Random LoRA files, and runs that start from them."""

import re
from pathlib import Path

import torch
from safetensors.torch import save_file

from comparing import assert_same_image, replay_of
from tiny_data import MEDIUM, SHORT, dataset
from traced import sample, training

RESULT = Path("run/lora.safetensors")
SAMPLING = {"sample_prompt": MEDIUM, "sample_every": 100, "resolution": 80}


def options_for(folder, **options):
    return training(folder, dataset([SHORT]), **{"resolution": 48, "steps": 2} | options)


def continuing(folder, source, **options):
    """Leaves the rank and the alpha to the file."""
    return options_for(folder, **{"init_lora": source, "rank": "auto", "alpha": "auto"} | options)


def random_lora(folder, path, pattern, seed=0, rank=3, key=str):
    """Saves a LoRA for the linear layers that match, and returns its changes."""
    generator = torch.Generator().manual_seed(seed)
    tensors, changes = {}, {}
    for part, network in replay_of(folder).pipeline.components.items():
        if part == "vae" or not isinstance(network, torch.nn.Module):
            continue
        for name, layer in network.named_modules(prefix=part):
            if isinstance(layer, torch.nn.Linear) and re.search(pattern, name):
                a = torch.randn(rank, layer.in_features, generator=generator) / 8
                b = torch.randn(layer.out_features, rank, generator=generator) / 8
                tensors |= {f"{key(name)}.lora_A.weight": a, f"{key(name)}.lora_B.weight": b}
                changes[name] = b @ a
    save_file(tensors, path)
    return changes


# Adapters and models for training alone, or for images alone.
def assert_preview_matches(replay, folder, **options):
    """A sample with the same seed has the sample image's noise."""
    _, image = replay.sample(sample(folder, **options), MEDIUM)
    assert_same_image("run/samples/step-000002-1.png", image)
