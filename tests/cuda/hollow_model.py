"""Writes the models of build-aux/gpu-check, with files that end after their headers."""

import sys
from pathlib import Path

from safetensors.torch import load_file

from benchmark.workloads import WORKLOADS
from reference import families, wan
from reference.hollow import write_hollow

TINY = [*families.QUICK_VARIANTS, "wan"]


def write_workload(name: str, folder: Path) -> None:
    """The denoiser is hollow, and the encoders are tiny."""
    workload = WORKLOADS[name]
    workload.write(folder, shallow=False, dtype=None)
    path = folder / workload.part / "diffusion_pytorch_model.safetensors"
    write_hollow(workload.skeleton(shallow=False).state_dict(), path, sparse=False, dtype="BF16")


def write_tiny(name: str, folder: Path) -> None:
    (wan if name in wan.VARIANTS else families).save_tiny(name, folder)
    for path in folder.rglob("*.safetensors"):
        tensors = {key: tensor.to("meta") for key, tensor in load_file(path).items()}
        write_hollow(tensors, path, sparse=False, dtype="BF16")


if __name__ == "__main__":
    for name in sys.argv[2:]:
        write_workload(name, Path(sys.argv[1], name))
    for name in TINY:
        write_tiny(name, Path(sys.argv[1], "tiny", name))
