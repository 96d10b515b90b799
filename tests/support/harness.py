"""Running the programs under test."""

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
MIB, GIB = 2**20, 2**30


def command(*words, **options):
    """Keyword arguments become flags: batch_size=2 is --batch-size 2, and True is a bare flag."""
    line = [CLI, *words]
    for key, value in options.items():
        for item in value if isinstance(value, list) else [value]:
            line += ["--" + key.replace("_", "-")] + ([] if item is True else [item])
    return [str(word) for word in line]


def execute(line, status=0, timeout=3000, **how):
    """Any exit status will do if @status is None."""
    result = subprocess.run(line, capture_output=True, text=True, timeout=timeout, **how)
    assert status in (None, result.returncode), f"{result.stderr}\n{result.stdout[-2000:]}"
    return result


def graft(*words, status=0, **options):
    return execute(command(*words, **options), status)


def report(*words, **options):
    return json.loads(graft(*words, json=True, **options).stdout)


def events_of(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def events(*words, **options):
    return events_of(graft("train", *words, json=True, **options))


def of_kind(stream, kind):
    return [event for event in stream if event["event"] == kind]


def notices(stream):
    return " ".join(event["message"] for event in stream if event["event"] == "notice")


def notices_of(result):
    return notices(events_of(result))


def error_message(result):
    """The one message of a call that has failed."""
    lines = result.stderr.splitlines()
    assert lines and [line for line in lines if line.startswith("graft-cli: ")] == lines[-1:]
    return lines[-1]


def refusal(*words, status=2, **options):
    return error_message(graft(*words, status=status, **options))


def full(*values):
    """Parameters that only `build-aux/test --full` tries."""
    return pytest.param(*values, marks=pytest.mark.full)


def mostly_full(values, *quick):
    """The values, of which only `build-aux/test --full` tries those that are not among @quick."""
    assert all(value in values for value in quick)
    return [value if value in quick else full(value) for value in values]


def named(options):
    """The id of a case that is a set of options."""
    return " ".join(map(str, options.values()))
