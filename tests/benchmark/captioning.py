"""Times graft-cli caption and transformers on SmolVLM's published weights, from file to text."""

import itertools
import os
import statistics
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

import torch
from PIL import Image

from reference import captioners

MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
PROMPT = "Write a short caption for this image.", "A picture of"
ROUNDS = 2

Clocks = tuple[float, float]  # the time that has passed, and the CPU time of a process


def read_clocks(pid: int) -> Clocks:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return time.perf_counter(), (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def time_graft(cli: Path, folder: Path, precision: str) -> Iterator[tuple[Clocks, str]]:
    line = [str(cli), "caption", f"--images={folder}", f"--captioner={MODEL}", "--overwrite"]
    line += ["--device=cpu", f"--precision={precision}"]
    with subprocess.Popen(line, stdout=subprocess.PIPE, text=True) as process:
        for text in process.stdout or []:
            if ".jpg: " in text:
                yield read_clocks(process.pid), text.partition(".jpg: ")[2].strip()


def time_transformers(answerer: captioners.Answerer, folder: Path) -> Iterator[tuple[Clocks, str]]:
    """It is spared its processor's detour through 2048 px, and stops where Graft does."""
    for path in sorted(folder.glob("*.jpg")):
        _, text = answerer.answer([Image.open(path)], *PROMPT, 96, ".", size={"longest_edge": 512})
        yield read_clocks(os.getpid()), text.strip(" .")


def compare(cli: Path, folder: Path, precision: str, dtype: torch.dtype, count: int) -> None:
    """The first image of each round is a warm-up."""
    for index in range(count + 1):
        captioners.drawing().resize((1024, 1024)).save(folder / f"{index}.jpg", quality=95)
    answerer = captioners.Answerer(MODEL, dtype)
    rounds = [
        (list(time_graft(cli, folder, precision)), list(time_transformers(answerer, folder)))
        for _ in range(ROUNDS)
    ]
    print(f"\nCaptions: “{rounds[0][0][0][1]}” by Graft, “{rounds[0][1][0][1]}” by transformers")
    for clock, title in enumerate(["Seconds", "CPU seconds"]):
        ours, theirs = (
            statistics.median(
                after[clock] - before[clock]
                for run in runs
                for (before, _), (after, _) in itertools.pairwise(run)
            )
            for runs in zip(*rounds, strict=True)
        )
        print(f"{title} an image: Graft {ours:.2f}, PyTorch {theirs:.2f}, {theirs / ours:.2f}x")
