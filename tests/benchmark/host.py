"""Times the host's work around the steps, on large inputs. The simulated GPU computes nothing, so
what remains is what a real one would wait for."""

import io
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from benchmark.events import Run
from benchmark.workloads import PROMPT, WORKLOADS

ROOT = Path(__file__).parents[2]
GPU = [str(ROOT / "build-aux/simulated-gpu"), "--vram", "24"]
PHOTOS, MANY, PROMPTS = 40, 10_000, 4


def write_copies(folder: Path, count: int, sizes: list[tuple[int, int]]) -> None:
    """JPEG files with as much detail as a camera's. A byte after the end tells copies apart."""
    contents, random = [], np.random.default_rng(0)
    for size in sizes:
        coarse = Image.fromarray(random.integers(0, 240, (48, 64, 3), np.uint8)).resize(size)
        grain = random.integers(0, 16, (size[1], size[0], 1), np.uint8)
        Image.fromarray(np.asarray(coarse) + grain).save(
            content := io.BytesIO(), "JPEG", quality=92
        )
        contents.append(content.getvalue())
    folder.mkdir()
    for index in range(count):
        (folder / f"{index}.jpg").write_bytes(contents[index % len(sizes)] + b"%d" % index)


def phase_seconds(run: Run, phase: str) -> float:
    """An event lasts until the next. A phase ends with another phase or with its result."""
    total, current = 0.0, None
    for event, following in zip(run.events, run.events[1:], strict=False):
        current = event.get("phase", current if event["event"] == "notice" else None)
        total += following["at"] - event["at"] if current == phase else 0
    return total


def time_writing(scratch: Path, like: Path) -> float:
    began = time.perf_counter()
    with (scratch / "bytes").open("wb") as file:
        for _ in range(sum(path.stat().st_size for path in like.iterdir()) >> 20):
            file.write(bytes(1 << 20))
        os.fsync(file)
    return time.perf_counter() - began


def show(what: str, seconds: float) -> None:
    print(f"{what:40}{seconds:8.3f} s", flush=True)


def measure(cli: Path, folder: Path) -> None:
    model = folder / "klein-4b-bfloat16"
    if not model.exists():
        WORKLOADS["klein-4b"].write(model, False, torch.bfloat16)

    with tempfile.TemporaryDirectory(dir=folder) as name:
        scratch = Path(name)
        os.environ["XDG_CACHE_HOME"] = str(scratch / "cache")
        # The self-test needs results, and is remembered.
        subprocess.run([*GPU, str(cli), "doctor"], check=True, stdout=subprocess.DEVNULL)
        write_copies(scratch / "photos", PHOTOS, [(6000, 4000), (4000, 6000)])
        write_copies(scratch / "many", MANY, [(200 + 8 * i, 440 - 8 * i) for i in range(30)])
        common = [f"--model={model}", f"--prompt={PROMPT}", "--device=cuda", "--resolution=1024"]
        common += ["--layers=linear", "--crop=center", "--json"]

        def train(output: str, *more: str) -> Run:
            line = [
                *GPU,
                "--count",
                str(cli),
                "train",
                *common,
                f"--output={scratch / output}",
                "--steps=2",
            ]
            return Run.of([*line, f"--images={scratch / 'photos'}", *more]) or sys.exit(1)

        samples = [f"--sample-prompt={PROMPT} {index}" for index in range(PROMPTS)]
        run = train("first", "--rank=128", "--hold-out=8", "--sample-steps=28", *samples)
        for phase, count, what in [
            ("scanning", PHOTOS, "Scanning a photo of 24 megapixels"),
            ("caching", run.all("caching")[0]["total"], "Caching it"),
            ("validating", len(run.all("validation")), "Validating on 8 images"),
            ("sampling", len(run.all("sample")), "A sample of 28 steps"),
            ("saving", len(run.all("checkpoint")), f"Saving {run.trained() / 1e6:.0f}M parameters"),
        ]:
            show(what, phase_seconds(run, phase) / count)
        show("Only writing as many bytes", time_writing(scratch, scratch / "first/checkpoints"))

        for flag in ("--int8-products", "--weights=nf4"):
            run = train(flag.lstrip("-"), "--validate-every=0", flag)
            show(f"Converting for {flag}", phase_seconds(run, "loading"))
        show("Scanning a photo again", phase_seconds(run, "scanning") / PHOTOS)

        began = time.perf_counter()
        line = [*GPU, str(cli), "plan", *common, f"--images={scratch / 'many'}"]
        subprocess.run(line, check=True, stdout=subprocess.DEVNULL)
        show(f"The forecast for {MANY:,} small images", time.perf_counter() - began)
