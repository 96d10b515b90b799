"""Running commands on the simulated GPU."""

import json
from pathlib import Path

import pytest

from files import read_json
from harness import BUILD, ROOT, command, execute

SELF_TESTS = Path("cache/graft/self-tests")
HAS_KERNELS = "GRAFT_CUDA_VERSION 0" not in (BUILD / "build-config.h").read_text()
HAS_NCCL = (BUILD / "tests/cuda/nccl-matches-header.o").exists()
needs_kernels = pytest.mark.skipif(not HAS_KERNELS, reason="this build has no CUDA kernels")


def forget_self_tests():
    """Tests share the self-test's results, except those that call this."""
    SELF_TESTS.unlink(missing_ok=True)
    SELF_TESTS.mkdir(parents=True)


def simulate(gpu, line, status=0):
    """@gpu holds the options of build-aux/simulated-gpu. The result has its counts too."""
    if not HAS_KERNELS:
        pytest.skip("this build has no CUDA kernels")
    if not SELF_TESTS.exists():
        for folder in (shared := Path.cwd().parent / "self-tests", SELF_TESTS.parent):
            folder.mkdir(parents=True, exist_ok=True)
        SELF_TESTS.symlink_to(shared)
    counts = Path("counts.json")
    counts.unlink(missing_ok=True)
    line = [ROOT / "build-aux/simulated-gpu", "--report", counts, *gpu.split(), *line]
    result = execute(line, status, timeout=1200)
    assert status is not None or result.returncode in (0, 1, 2), result
    assert "simulated-gpu" not in result.stderr and "CRITICAL" not in result.stderr, result.stderr
    result.counts = read_json(counts)
    return result


def on_gpu(gpu, *words, status=0, **options):
    return simulate(gpu, command(*words, **options), status)


def ask(gpu, *words, **options):
    return json.loads(on_gpu(gpu, *words, json=True, **options).stdout)


def on_cuda(*words, gpu="", **options):
    """As graft(), but with --device cuda, and no VRAM may leak."""
    result = on_gpu(gpu, *words, **{"device": "cuda"} | options)
    assert result.counts["leaked_bytes"] == 0
    return result


def launches(counts, prefix):
    """Of all kernels whose names start so."""
    kernels = counts["kernels"]
    return sum(each["launches"] for name, each in kernels.items() if name.startswith(prefix))
