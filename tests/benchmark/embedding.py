"""Times Graft and transformers on DINOv2's published weights, from pixels to class token."""

import statistics
import subprocess
import time
from pathlib import Path

import torch
import transformers
from PIL import Image

MODEL = "facebook/dinov2-small"
COUNT = 16


def compare(probe: Path, folder: Path) -> None:
    """transformers gets the better of one image at a time and all in one batch."""
    images = [Image.effect_noise((768, 512), 64).convert("RGB") for _ in range(COUNT)]
    paths = [str(folder / f"{index}.png") for index in range(COUNT)]
    for image, path in zip(images, paths, strict=True):
        image.save(path)
    line = [str(probe), "embed", str(folder / "floats"), "cpu", MODEL, *paths]
    ours = statistics.median(map(float, subprocess.check_output(line).split()))

    model = transformers.AutoModel.from_pretrained(MODEL)
    processor = transformers.BitImageProcessorPil.from_pretrained(MODEL)
    seconds = []
    for batch in (1, 1, COUNT):
        started = time.perf_counter()
        for first in range(0, COUNT, batch):
            with torch.inference_mode():
                model(**processor(images[first : first + batch], return_tensors="pt"))
        seconds.append((time.perf_counter() - started) / COUNT)
    theirs = min(seconds)
    print(
        f"Embedding an image: Graft {ours:.3f} s, transformers {theirs:.3f} s, {theirs / ours:.2f}x"
    )
