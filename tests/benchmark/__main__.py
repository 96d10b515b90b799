"""Times Graft and diffusers + peft, in turn, on the same work, as docs/performance.md describes."""

import argparse
import os
import sys
import tempfile
import timeit
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from PIL import Image

from benchmark import captioning, embedding, host, traffic
from benchmark.events import Run
from benchmark.workloads import DTYPES, PROMPT, RANK, WORKLOADS, Workload, choose_dtype

GIB = 2**30


def best_seconds(matmul: Callable[[], object]) -> float:
    return min(timeit.repeat(matmul, number=1, repeat=40))


def peak_flops(device: str, precision: str) -> float:
    """FLOP/s in the fastest of some large matmuls."""
    side, dtype = 2048 if device == "cpu" else 8192, choose_dtype(device, precision)
    matrix = torch.randn(side, side, device=device, dtype=dtype)
    seconds = best_seconds(lambda: (matrix @ matrix)[0, 0].item())
    if device == "cpu" and dtype == torch.float32 and torch.backends.mkldnn.is_available():
        # PyTorch multiplies fp32 with MKL, which reaches under half of oneDNN's rate on some CPUs.
        blocked = matrix.to_mkldnn()
        seconds = min(seconds, best_seconds(lambda: torch.nn.functional.linear(blocked, blocked)))
    return 2 * side**3 / seconds


@dataclass
class Comparison:
    arguments: argparse.Namespace
    name: str
    model: Path
    scratch: Path

    @property
    def resolution(self) -> int:
        usual = WORKLOADS[self.name].side if self.arguments.device != "cpu" else 512
        return int(self.arguments.resolution or usual)

    def graft(self, images: str, *more: str) -> Run:
        output = tempfile.mkdtemp(dir=self.scratch)
        line = [str(self.arguments.cli), "train", "--json", f"--model={self.model}"]
        line += [f"--images={self.scratch / images}", f"--prompt={PROMPT}", f"--output={output}"]
        line += [f"--rank={RANK}", f"--resolution={self.resolution}"]
        line += [f"--device={self.arguments.device}", f"--precision={self.arguments.precision}"]
        line += ["--recompute=off", "--crop=center", "--validate-every=0", "--checkpoint-every=0"]
        return Run.of([*line, *more]) or sys.exit(f"Graft failed on {self.name}.")

    def pytorch(self, mode: str, *more: str) -> Run | None:
        line = [sys.executable, "-m", "benchmark.peer", self.name, str(self.model), mode]
        line += [f"--device={self.arguments.device}", f"--side={self.resolution}"]
        line += [f"--precision={self.arguments.precision}"]
        return Run.of([*line, *more])

    def compare_training(self, limit: float) -> None:
        steps = f"--steps={self.arguments.steps + 1}"
        self.graft("one", "--steps=2", "--stop-after=1")  # so that the caches are warm
        ours = self.graft("one", "--steps=1000", f"--stop-after={self.arguments.steps + 1}")
        flops = ours.all("started")[0]["flops_per_step"]
        modes = ["eager"] + ["channels-last"] * (WORKLOADS[self.name].part == "unet")
        runs: dict[str, Run | None] = {"Graft": ours}
        for mode in modes + ["compiled"] * self.arguments.compile:
            runs[f"PyTorch, {mode}"] = self.pytorch(mode, steps)

        print(f"\n{self.name} at {self.resolution} px, {flops / 1e12:.2f} TFLOP a step")
        print(f"{'':24} s/step  of limit  Graft is   RAM GiB  VRAM GiB  launch s")
        for title, run in runs.items():
            if run is None:
                print(f"{title:24} failed")
                continue
            if run.trained() != ours.trained():
                sys.exit(f"{title} trains {run.trained()} parameters, and Graft {ours.trained()}.")
            print(
                f"{title:24}{run.step():7.2f}{flops / run.step() / limit:10.0%}"
                f"{run.step() / ours.step():9.2f}x{run.peak_bytes / GIB:10.2f}"
                f"{run.vram() / GIB:10.2f}{run.launch():10.1f}",
                flush=True,
            )

    def compare_encoding_and_sampling(self) -> None:
        """A sampling step is one pass at batch 2, for the prompt and its negative."""
        count = self.arguments.steps
        os.environ["XDG_CACHE_HOME"] = str(self.scratch / "cold")
        sampling = f"--sample-steps={count}", f"--sample-prompt={PROMPT}"
        ours = self.graft("several", f"--steps={count}", *sampling)
        more = (f"--images={count}", f"--sample-steps={count}")
        theirs = [run for mode in ("eager", "channels-last") if (run := self.pytorch(mode, *more))]
        if not theirs:
            sys.exit("PyTorch failed to encode and sample.")
        for title, a, b in [
            ("Encoding an image", ours.encoding(count), min(run.encoding(count) for run in theirs)),
            ("A sampling step", ours.sampling(), min(run.sampling() for run in theirs)),
        ]:
            print(f"{title}: Graft {a:.2f} s, PyTorch {b:.2f} s, {b / a:.2f}x")


def prepare(arguments: argparse.Namespace, name: str, workload: Workload) -> Path:
    shallow = arguments.device == "cpu" and not arguments.traffic
    dtype = None if arguments.traffic else torch.float32 if shallow else torch.bfloat16
    folder: Path = arguments.folder / f"{name}-{str(dtype or 'configs').removeprefix('torch.')}"
    if not folder.exists():
        workload.write(folder, shallow, dtype)
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(prog="build-aux/benchmark", description=__doc__)
    parser.add_argument("--cli", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--folder", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument(
        "models",
        nargs="*",
        help=f"of {', '.join(WORKLOADS)}, captioning, embedding; all by default",
    )
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument(
        "--precision",
        choices=["auto", *DTYPES],
        default="auto",
        help="of both; auto is fp32 on the CPU",
    )
    parser.add_argument("--resolution", type=int, help="512 on the CPU, else the model's")
    parser.add_argument("--steps", type=int, default=3, help="timed steps, after one to warm up")
    parser.add_argument("--compile", action="store_true", help="also time torch.compile")
    parser.add_argument("--traffic", action="store_true", help="count bytes instead of timing")
    parser.add_argument("--host", action="store_true", help="time the work around a GPU's steps")
    arguments = parser.parse_args()
    if unknown := set(arguments.models) - {*WORKLOADS, "captioning", "embedding"}:
        parser.error(f"there is no model {unknown.pop()}")

    if arguments.host:
        host.measure(arguments.cli, arguments.folder)
        return

    by_default = not arguments.models and arguments.device == "cpu" and not arguments.traffic
    if by_default or "captioning" in arguments.models:
        dtype = choose_dtype("cpu", arguments.precision)
        with tempfile.TemporaryDirectory() as scratch:
            captioning.compare(
                arguments.cli, Path(scratch), arguments.precision, dtype, arguments.steps
            )
    if by_default or "embedding" in arguments.models:
        with tempfile.TemporaryDirectory() as scratch:
            embedding.compare(arguments.cli.parents[1] / "tests/probe-embedder", Path(scratch))
    if not (names := [name for name in arguments.models or WORKLOADS if name in WORKLOADS]):
        return

    limit = 0 if arguments.traffic else peak_flops(arguments.device, arguments.precision)
    if arguments.traffic:
        print("GiB moved outside the large matmuls")
    else:
        print(f"The peak rate is {limit / 1e9:.0f} GFLOP/s.")
    for name in names:
        model = prepare(arguments, name, WORKLOADS[name])
        if arguments.traffic:
            ours = traffic.count_graft(arguments.cli, model, WORKLOADS[name]) / GIB
            theirs = traffic.count_pytorch(WORKLOADS[name]) / GIB
            print(f"{name:12}Graft {ours:.1f}, PyTorch {theirs:.1f}: {ours / theirs:.0%}")
            continue
        with tempfile.TemporaryDirectory() as scratch:
            comparison = Comparison(arguments, name, model, Path(scratch))
            os.environ["XDG_CACHE_HOME"] = f"{scratch}/cache"
            for folder, count in (("one", 1), ("several", arguments.steps)):
                (images := Path(scratch, folder)).mkdir()
                for index in range(count):
                    noise = Image.effect_noise((comparison.resolution,) * 2, 64)
                    noise.save(images / f"{index}.png")
            comparison.compare_training(limit)
            if name == "sd15":
                comparison.compare_encoding_and_sampling()


if __name__ == "__main__":
    main()
