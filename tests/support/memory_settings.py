"""Checks that caching, gradient checkpointing and offloading change no bit of the LoRA."""

import itertools
import shutil
from pathlib import Path

from PIL import Image

from files import column, lora
from harness import graft

TOGGLES = ["cache_latents", "cache_text", "recompute"]
TOGGLES += ["offload_encoders", "offload_weights", "offload_activations"]
SPARING = dict.fromkeys(("recompute", "offload_weights", "offload_activations"), "on")
UNCACHED = {"cache_latents": "off", "cache_text": "off"}
BLIND = {"validate_every": 0, "sample_every": 0}
WATCHED = {"validate_every": 2, "sample_prompt": "a", "sample_every": 2, "sample_steps": 1}
# A case is the six toggles, whether it validates, and whether it stops and resumes.
EVERY_CASE = list(itertools.product([False, True], repeat=8))
COLUMNS = list(itertools.combinations(range(1, 6), 3))[:8]
PAIRWISE = [tuple(row in column for column in COLUMNS) for row in range(6)]


def switches(states):
    return {key: "on" if on else "off" for key, on in zip(TOGGLES, states, strict=True)}


def assert_all_identical(cases, options, train=graft, frames=1):
    options = options | {"output": "plain"}
    train("train", **options, **BLIND, **switches([False] * 6))
    seen = set()

    for *states, watched, resumed in cases:
        shutil.rmtree("case", ignore_errors=True)
        case = options | {"output": "case"} | switches(states) | (WATCHED if watched else BLIND)
        if resumed:
            train("train", **case, stop_after=1)
            assert lora("case") != lora("plain")
        train("train", **case | ({"resume": True} if resumed else {}))

        assert lora("case") == lora("plain"), case
        assert column("case", "loss") == column("plain", "loss"), case
        if watched:
            paths = sorted(Path("case").glob("samples/*.png" if frames == 1 else "samples/*.webp"))
            assert len(paths) > 1 and Image.open(paths[0]).n_frames == frames
            seen.add((*map(Path.read_bytes, paths), *column("case", "validation_loss")))
    assert len(seen) <= 1
