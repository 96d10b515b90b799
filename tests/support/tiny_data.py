"""Small datasets of images and video clips."""

import subprocess
from pathlib import Path

import numpy as np
from PIL import Image

WIDE, TALL, SQUARE, CLIP_SIZE = (140, 100), (100, 140), (64, 64), (96, 48)
SMALL_CLIPS = {"resolution": 32, "frames": 5}
# With any of the templates, the first two stay below 64 tokens and the third goes beyond.
SHORT, MEDIUM = "a red star", "A red Star, on blue!"
LONG = "zwölf Boxkämpfer 🥊 jagen 2048 猫,\n  it's over the dyke; " * 2 + "cafe\u0301 [IMG] one"
ENDLESS = "a red star on blue, " * 90 + "one"


def save_image(path, size, seed):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    coarse = np.random.default_rng(seed).integers(30, 226, (7, 7, 3), dtype=np.uint8)
    Image.fromarray(coarse).resize(size, Image.Resampling.BILINEAR).save(path)
    return path


def dataset(captions, size=WIDE):
    """Images of one size, so that they share a batch."""
    for index, caption in enumerate(captions):
        path = save_image(f"images/image{index}.png", size, index)
        path.with_suffix(".txt").write_text(caption)
    return "images"


def clips(captions, frames=9):
    Path("clips").mkdir(exist_ok=True)
    for index, caption in enumerate(captions):
        coarse = np.random.default_rng(index).integers(30, 226, (frames, 6, 6, 3), dtype=np.uint8)
        line = f"ffmpeg -v error -y -f rawvideo -pix_fmt rgb24 -s 6x6 -r 16 -i - -s {CLIP_SIZE[0]}x"
        line += f"{CLIP_SIZE[1]} -c:v ffv1 -bitexact clips/{index}.mkv"
        subprocess.run(line.split(), input=coarse.tobytes(), check=True, timeout=60)
        Path(f"clips/{index}.txt").write_text(caption)
    return "clips"
