"""Writes the benchmark's models, with denoisers that end after their headers."""

import sys
from pathlib import Path

from benchmark.workloads import WORKLOADS
from reference.hollow import write_hollow


def write_workload(name: str, folder: Path) -> None:
    """The denoiser is hollow, and the encoders are tiny."""
    workload = WORKLOADS[name]
    workload.write(folder, shallow=False, dtype=None)
    path = folder / workload.part / "diffusion_pytorch_model.safetensors"
    write_hollow(workload.skeleton(shallow=False).state_dict(), path, sparse=False, dtype="BF16")


if __name__ == "__main__":
    for name in sys.argv[2:]:
        write_workload(name, Path(sys.argv[1], name))
