"""Running commands on the simulated GPU."""

import json
import subprocess
from pathlib import Path

from harness import ROOT, command


def simulate(gpu, line, status=0):
    """@gpu holds the options of build-aux/simulated-gpu. The result has its counts too."""
    counts = Path("counts.json")
    counts.unlink(missing_ok=True)
    line = [ROOT / "build-aux/simulated-gpu", "--report", counts, *gpu.split(), *line]
    result = subprocess.run(line, capture_output=True, text=True, timeout=900)
    assert result.returncode in ((0, 1, 2) if status is None else (status,)), result
    assert "simulated-gpu" not in result.stderr and "CRITICAL" not in result.stderr, result.stderr
    result.counts = json.loads(counts.read_text())
    return result


def on_gpu(gpu, *words, status=0, **options):
    return simulate(gpu, command(*words, **options), status)


def ask(gpu, *words, **options):
    return json.loads(on_gpu(gpu, *words, json=True, **options).stdout)
