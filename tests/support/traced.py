"""Runs and samples that leave traces, and what those hold."""

import json
import re
from pathlib import Path

import torch

from files import column
from harness import graft
from reference.replay import read_trace
from tiny_data import MEDIUM


def traced_step(step, folder="trace"):
    return read_trace(f"{folder}/step-{step}.safetensors")


def training(model, images, **options):
    defaults = {"model": model, "images": images, "output": "run", "trace": "trace", "steps": 3}
    defaults |= {"resolution": 96, "batch_size": 1, "rank": 7, "alpha": 5, "learning_rate": 0.002}
    defaults |= {"schedule": "constant", "warmup": 0, "validate_every": 0, "sample_every": 0}
    return defaults | options


def train(model, images, **options):
    """The trace of every step."""
    options = training(model, images, **options)
    graft("train", **options)
    return [traced_step(step, options["trace"]) for step in range(1, options["steps"] + 1)]


def sample(folder, output="out.png", **options):
    defaults = {"prompt": MEDIUM, "resolution": 80, "sample_steps": 3}
    graft("sample", model=folder, output=output, trace="trace", **defaults | options)
    return read_trace("trace/sample.safetensors")


def assert_loss_falls(folder, images, **options):
    options |= {"steps": 30, "validate_every": 30, "layers": "linear", "learning_rate": 0.01}
    graft("train", **training(folder, images, **options, trace=[]))
    before, after = column("run", "validation_loss")
    assert after < 0.95 * before


def captions_of(traces):
    return [caption for trace in traces for caption in json.loads(trace.metadata["captions"])]


def state(folder, step):
    """What a run saved to resume from."""
    return read_trace(Path(folder) / f"checkpoints/step-{step:06}.state")


def joined(tensors, pattern):
    """The values of the tensors whose names match, as one vector."""
    names = sorted(name for name in tensors if re.search(pattern, name))
    return torch.cat([tensors[name].flatten() for name in names])
