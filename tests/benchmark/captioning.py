"""Times graft-cli caption and transformers on SmolVLM's published weights, from file to text."""

import itertools
import statistics
import subprocess
import time
from pathlib import Path

import torch
from PIL import Image

from reference import captioners

MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
PROMPT = "Write a short caption for this image.", "A picture of"
ROUNDS = 2


def time_graft(cli: Path, folder: Path, precision: str) -> tuple[list[float], str]:
    """The first image is a warm-up."""
    line = [str(cli), "caption", f"--images={folder}", f"--captioner={MODEL}", "--overwrite"]
    line += ["--device=cpu", f"--precision={precision}"]
    with subprocess.Popen(line, stdout=subprocess.PIPE, text=True) as process:
        lines = [(time.perf_counter(), text) for text in process.stdout or [] if ".jpg: " in text]
    seconds = [after[0] - before[0] for before, after in itertools.pairwise(lines)]
    return seconds, lines[-1][1].partition(".jpg: ")[2].strip()


def time_transformers(answerer: captioners.Answerer, folder: Path) -> tuple[list[float], str]:
    """It is spared its processor's detour through 2048 px, and stops where Graft does."""
    seconds = []
    for path in sorted(folder.glob("*.jpg")):
        started = time.perf_counter()
        _, text = answerer.answer([Image.open(path)], *PROMPT, 96, ".", size={"longest_edge": 512})
        seconds.append(time.perf_counter() - started)
    return seconds[1:], text.strip(" .")


def compare(cli: Path, folder: Path, precision: str, dtype: torch.dtype, count: int) -> None:
    for index in range(count + 1):
        captioners.drawing().resize((1024, 1024)).save(folder / f"{index}.jpg", quality=95)
    answerer = captioners.Answerer(MODEL, dtype)
    ours, theirs = [], []
    for _ in range(ROUNDS):
        seconds, our_text = time_graft(cli, folder, precision)
        ours += seconds
        seconds, their_text = time_transformers(answerer, folder)
        theirs += seconds
    a, b = statistics.median(ours), statistics.median(theirs)
    print(f"\nCaptioning an image: Graft {a:.2f} s, transformers {b:.2f} s, {b / a:.2f}x")
    print(f"  Graft:        {our_text}\n  transformers: {their_text}")
