"""Running the programs under test."""

import csv
import json
import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
BUILD = Path(os.environ.get("GRAFT_BUILD", ROOT / "build-test" / "release"))
CLI = BUILD / "app" / "graft-cli"
PROBE = BUILD / "tests" / "probe"
SHARED = ROOT.parent / "shared" / "data"


def command(*words, **options):
    """Keyword arguments become flags: batch_size=2 is --batch-size 2, and True is a bare flag."""
    line = [CLI, *words]
    for key, value in options.items():
        for item in value if isinstance(value, list) else [value]:
            line += ["--" + key.replace("_", "-")] + ([] if item is True else [item])
    return [str(word) for word in line]


def graft(*words, status=0, **options):
    result = subprocess.run(
        command(*words, **options), capture_output=True, text=True, timeout=3000
    )
    assert result.returncode == status, result.stderr
    return result


def report(*words, **options):
    return json.loads(graft(*words, json=True, **options).stdout)


def events(*words, **options):
    lines = graft("train", *words, json=True, **options).stdout.splitlines()
    return [json.loads(line) for line in lines]


def notices(stream):
    return " ".join(event["message"] for event in stream if event["event"] == "notice")


def refusal(*words, status=2, **options):
    """The one message of a call that fails."""
    lines = graft(*words, status=status, **options).stderr.splitlines()
    assert [line for line in lines if line.startswith("graft-cli: ")] == lines[-1:]
    return lines[-1]


def metrics(run):
    with open(run / "metrics.csv") as file:
        return list(csv.DictReader(file))


def lora(folder):
    return (Path(folder) / "lora.safetensors").read_bytes()


def full(*values):
    """Parameters that only `build-aux/test --full` tries."""
    return pytest.param(*values, marks=pytest.mark.full)


def mostly_full(values, *quick):
    """The values, of which only `build-aux/test --full` tries those that are not among @quick."""
    assert all(value in values for value in quick)
    return [value if value in quick else full(value) for value in values]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
