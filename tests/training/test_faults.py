"""Full disks, kills and lost GPUs cost at most the steps since the last checkpoint."""

import json
import os
import random
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from PIL import Image
from safetensors import safe_open

from files import lora, without_times
from gpu import on_gpu
from harness import command, events, execute, full, graft, notices
from processes import faulty_disk, memory_of, start

SHORT = {"steps": 4, "resolution": 16, "threads": 1, "checkpoint_every": 2, "validate_every": 2}
SHORT |= {"sample_prompt": "a", "sample_every": 4, "sample_steps": 1}
SHORT |= {"class_prompt": "a thing", "class_count": 1}


def results(folder):
    """All that a run leaves, but for what holds times or its own folder's name."""
    folder = Path(folder)
    files = {str(p.relative_to(folder)): p for p in folder.rglob("*") if p.is_file()}
    left_out = ("metrics.csv", "preset.graft", "samples/prompts.jsonl")
    found = {name: path.read_bytes() for name, path in files.items() if name not in left_out}
    return found | {"metrics": without_times(folder)}


def finish(options):
    """As a person would: a run that never began is started again."""
    begun = (options["output"] / "preset.graft").exists()
    return events(**options | ({"resume": True} if begun else {}))


def assert_whole(folder):
    for path in [*folder.rglob("*.safetensors"), *folder.rglob("*.state")]:
        with safe_open(path, "np") as file:
            assert file.keys()


@pytest.mark.parametrize(
    ("kind", "stride"),
    [("once", 9), ("kill", 10), *(full(k, 1) for k in ("once", "kill", "always"))],
)
def test_each_write_fails_in_turn(run, tmp_path, kind, stride):
    run |= SHORT
    subprocess.run(command("train", **run), env=faulty_disk(run["output"], log="log"), check=True)
    expected, writes = results(run["output"]), Path("log").read_text().splitlines()
    assert len(writes) > 50

    def attempt(index):
        options = run | {"output": tmp_path / f"{kind}{index}"}
        environment = faulty_disk(options["output"], at=index, kind=kind)
        result = execute(command("train", **options), status=None, timeout=200, env=environment)
        where = f"{writes[index - 1]}: {result.stderr}"
        assert result.returncode in ((-signal.SIGKILL,) if kind == "kill" else (0, 1)), where
        assert result.returncode != 1 or "No space left" in result.stderr, where
        assert_whole(options["output"])
        if kind == "once" and any("checkpoints/step" in line for line in writes[:index]):
            assert result.returncode == 0, where
        if result.returncode != 0:
            finish(options)
        assert lora(options["output"]) == lora(run["output"]), where
        if kind == "kill":
            assert results(options["output"]) == expected, where

    # With a disk that stays full, each run mostly waits.
    with ThreadPoolExecutor(8 if kind == "always" else 1) as pool:
        list(pool.map(attempt, range(1, len(writes) + 1, stride)))


@pytest.mark.parametrize("kills", [4, full(100)])
def test_kills_at_random_moments(run, tmp_path, kills):
    run |= SHORT | {"steps": 12, "checkpoint_every": 3, "shuffle_tags": True, "flip": True}
    began = time.monotonic()
    graft("train", **run)
    duration, rng, runs = time.monotonic() - began, random.Random(8), 0

    while kills > 0:
        options = run | {"output": tmp_path / f"run{(runs := runs + 1)}"}
        for _ in range(min(kills, 3)):
            begun = (options["output"] / "preset.graft").exists()
            line = command("train", **options | ({"resume": True} if begun else {}))
            quiet = dict.fromkeys(("stdout", "stderr"), subprocess.DEVNULL)
            with subprocess.Popen(line, **quiet) as job:
                try:
                    assert job.wait(rng.uniform(0, duration * 0.7)) == 0
                    duration *= 0.9
                    break
                except subprocess.TimeoutExpired:
                    job.kill()
                    kills -= 1
        finish(options)
        assert results(options["output"]) == results(run["output"])


@pytest.mark.full
def test_a_run_outlasts_a_full_disk(run, tmp_path):
    run |= SHORT | {"steps": 100}
    graft("train", **run | {"output": "plain"})
    plug, stream = tmp_path / "full", []

    with start(run, env=faulty_disk(run["output"], **{"while": plug})) as job:
        for text in job.stdout:
            stream.append(json.loads(text))
            if stream[-1]["event"] == "checkpoint" and stream[-1]["step"] == 2:
                plug.touch()
            if "keeps trying" in stream[-1].get("message", ""):
                plug.unlink()
    assert job.returncode == 0
    for words in ("will try again", "samples could not be generated", "keeps trying"):
        assert words in notices(stream)
    assert results(run["output"])["metrics"] == results("plain")["metrics"]
    assert lora(run["output"]) == lora("plain")
    assert (run["output"] / "checkpoints/step-000100.state").exists()


def test_a_lost_gpu_ends_the_run_resumably(run):
    run |= {"device": "cuda", "steps": 3, "resolution": 16, "checkpoint_every": 1}
    run |= {"validate_every": 0, "hold_out": 0}
    on_gpu("", "train", **run | {"output": "plain"})
    lost = on_gpu("--fail cuGraphLaunch:3", "train", **run, status=1)
    assert "resumed from its checkpoint at step 2" in lost.stderr
    on_gpu("", "train", **run, resume=True)
    assert lora(run["output"]) == lora("plain")


@pytest.mark.full
def test_memory_is_flat_over_ten_thousand_steps(run):
    run |= SHORT | {"steps": 10000, "checkpoint_every": 100, "validate_every": 50}
    run |= {"sample_every": 50}
    resident = {}
    with start(run) as job:
        for event in map(json.loads, job.stdout):
            if event["event"] == "step" and event["step"] % 1000 == 510:
                resident[event["step"]] = memory_of(job.pid, "VmRSS")
    print({step: round(size / 2**20, 1) for step, size in resident.items()})
    assert job.returncode == 0
    assert max(resident.values()) - resident[1510] < 2**20


@pytest.mark.full
def test_an_epoch_grows_linearly_with_the_images(tmp_path):
    """From scanning, through caching and every step, to the ranking."""
    costs = {}
    for count in (10, 1000, 10000):
        (folder := tmp_path / str(count)).mkdir()
        for index in range(count):
            colour = (index % 256, index // 256, 7)
            Image.new("RGB", (16, 16 + index % 3 * 8), colour).save(folder / f"{index}.png")
            (folder / f"{index}.txt").write_text(f"a picture, {index}")
        options = {"model": "practice", "images": folder, "output": f"run{count}", "epochs": 1}
        options |= {"resolution": 16, "batch_size": 16, "threads": 1, "shuffle_tags": True}
        before, peak = sum(os.times()[2:4]), 0
        with start(options) as job:
            for _ in job.stdout:
                peak = max(peak, memory_of(job.pid, "VmHWM"))
        assert job.returncode == 0
        costs[count] = sum(os.times()[2:4]) - before, peak
    print(costs)
    assert costs[10000][0] < 15 * costs[1000][0]
    assert costs[10000][1] - costs[10][1] < 10000 * 4096


@pytest.mark.parametrize("steps", [5, 6, 20])
def test_a_ruined_lora_is_neither_exported_nor_kept(image_dir, steps):
    run = {"model": "practice", "images": image_dir, "output": "run", "steps": steps, "prompt": "a"}
    run |= {"layers": "all", "precision": "fp16", "resolution": 32, "validate_every": 0}
    graft("train", **run, checkpoint_every=1, stop_after=4)
    sound = lora("run")

    failed = graft("train", output="run", resume=True, learning_rate=10, clip_norm=0, status=1)
    assert "resumed from its checkpoint at step 4" in failed.stderr and lora("run") == sound
    assert max(Path("run").glob("checkpoints/*")).name == "step-000004.state"
    assert events(output="run", resume=True, learning_rate=1e-4)[-1]["event"] == "finished"
