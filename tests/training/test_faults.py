"""Full disks, kills and lost cards cost at most the steps since the last checkpoint."""

import json
import os
import random
import shutil
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from PIL import Image
from safetensors import safe_open

from gpu import on_gpu
from harness import BUILD, command, events, full, graft, lora, metrics, notices, refusal

SHORT = {"steps": 4, "resolution": 16, "threads": 1, "checkpoint_every": 2, "validate_every": 2}
SHORT |= {"sample_prompt": "a", "sample_every": 4, "sample_steps": 1}
SHORT |= {"class_prompt": "a thing", "class_count": 1}


def disk(output, **faults):
    settings = {f"FAULT_{key.upper()}": str(value) for key, value in faults.items()}
    settings |= {"LD_PRELOAD": str(BUILD / "tests/libfaulty-disk.so"), "FAULT_FOLDER": str(output)}
    return os.environ | settings


def results(folder):
    """All that a run leaves, but for what holds times or its own folder's name."""
    folder = Path(folder)
    files = {str(p.relative_to(folder)): p for p in folder.rglob("*") if p.is_file()}
    left_out = ("metrics.csv", "preset.graft", "samples/prompts.jsonl")
    found = {name: path.read_bytes() for name, path in files.items() if name not in left_out}
    return found | {"metrics": [row | {"seconds": None} for row in metrics(folder)]}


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
    subprocess.run(command("train", **run), env=disk(run["output"], log="log"), check=True)
    expected, writes = results(run["output"]), Path("log").read_text().splitlines()
    assert len(writes) > 50

    def attempt(index):
        options = run | {"output": tmp_path / f"{kind}{index}"}
        environment = disk(options["output"], at=index, kind=kind)
        result = subprocess.run(
            command("train", **options),
            env=environment,
            capture_output=True,
            text=True,
            timeout=200,
        )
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
            with subprocess.Popen(
                line, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
            ) as job:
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

    line = command("train", **run, json=True)
    with subprocess.Popen(
        line, env=disk(run["output"], **{"while": plug}), stdout=subprocess.PIPE
    ) as job:
        for text in job.stdout:
            stream.append(json.loads(text))
            if stream[-1]["event"] == "checkpoint" and stream[-1]["step"] == 2:
                plug.touch()
            if "keeps trying" in stream[-1].get("message", ""):
                plug.unlink()
    assert job.returncode == 0
    for words in ("will try again", "pictures could not be made", "keeps trying"):
        assert words in notices(stream)
    assert results(run["output"])["metrics"] == results("plain")["metrics"]
    assert lora(run["output"]) == lora("plain")
    assert (run["output"] / "checkpoints/step-000100.state").exists()


def test_two_runs_cannot_share_a_folder(run):
    line = command("train", **run | {"steps": 10**6}, json=True)
    with subprocess.Popen(line, stdout=subprocess.PIPE) as job:
        next(text for text in job.stdout if json.loads(text)["event"] == "step")
        message = refusal("train", **run, resume=True)
        job.terminate()
        job.stdout.read()
    assert "Another run is using" in message


def test_resuming_names_the_pictures_that_differ(run, tmp_path):
    images = Path(shutil.copytree(run["images"], tmp_path / "images"))
    graft("train", **run | {"images": images}, stop_after=1)
    moved = images.rename(tmp_path / "moved")
    assert "since the" not in notices(events(**run | {"images": moved}, resume=True, stop_after=2))

    (moved / "0.png").unlink()
    (moved / "1.txt").write_text("another caption")
    (moved / "3.png").write_bytes((moved / "3.png").read_bytes() + b"\0")
    (moved / "new.png").write_bytes((moved / "4.png").read_bytes() + b"\0")
    told = notices(events(output=run["output"], resume=True, flip=True))
    for what, name in [
        ("Pictures removed", "0"),
        ("Captions changed", "1"),
        ("Pictures changed", "3"),
        ("Pictures added", "new"),
    ]:
        assert f"{what} since the checkpoint: 1 (“{moved}/{name}.png”)" in told
    assert "“flip” has changed from “off” to “on”" in told


def test_old_checkpoints_are_deleted_but_the_best_is_not(run):
    graft("train", **run, checkpoint_every=1, keep_checkpoints=2, validate_every=1)
    kept = sorted(path.stem for path in run["output"].glob("checkpoints/*.safetensors"))
    assert kept == ["best", "step-000005", "step-000006"]


@pytest.mark.usefixtures("remembered")
def test_a_lost_card_ends_the_run_resumably(run):
    run |= {"device": "cuda", "steps": 3, "resolution": 16, "checkpoint_every": 1}
    run |= {"validate_every": 0, "hold_out": 0}
    on_gpu("", "train", **run | {"output": "plain"})
    lost = on_gpu("--fail cuGraphLaunch:3", "train", **run, status=1)
    assert "resumed from its checkpoint at step 2" in lost.stderr
    on_gpu("", "train", **run, resume=True)
    assert lora(run["output"]) == lora("plain")


def memory_of(pid, kind):
    """A process that has ended has none."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next((int(line.split()[1]) for line in lines if line.startswith(kind)), 0) * 1024


@pytest.mark.full
def test_memory_is_flat_over_ten_thousand_steps(run):
    run |= SHORT | {"steps": 10000, "checkpoint_every": 100, "validate_every": 50}
    run |= {"sample_every": 50}
    resident = {}
    with subprocess.Popen(command("train", **run, json=True), stdout=subprocess.PIPE) as job:
        for event in map(json.loads, job.stdout):
            if event["event"] == "step" and event["step"] % 1000 == 510:
                resident[event["step"]] = memory_of(job.pid, "VmRSS")
    print({step: round(size / 2**20, 1) for step, size in resident.items()})
    assert job.returncode == 0
    assert max(resident.values()) - resident[1510] < 2**20


@pytest.mark.full
def test_an_epoch_grows_linearly_with_the_pictures(tmp_path):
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
        with subprocess.Popen(
            command("train", **options, json=True), stdout=subprocess.PIPE
        ) as job:
            for _ in job.stdout:
                peak = max(peak, memory_of(job.pid, "VmHWM"))
        assert job.returncode == 0
        costs[count] = sum(os.times()[2:4]) - before, peak
    print(costs)
    assert costs[10000][0] < 15 * costs[1000][0]
    assert costs[10000][1] - costs[10][1] < 10000 * 4096


@pytest.mark.parametrize("steps", [5, 6, 20])
def test_a_ruined_adapter_is_neither_exported_nor_kept(pictures, steps):
    run = {"model": "practice", "images": pictures, "output": "run", "steps": steps, "prompt": "a"}
    run |= {"layers": "all", "precision": "fp16", "resolution": 32, "validate_every": 0}
    graft("train", **run, checkpoint_every=1, stop_after=4)
    sound = lora("run")

    failed = graft("train", output="run", resume=True, learning_rate=10, clip_norm=0, status=1)
    assert "resumed from its checkpoint at step 4" in failed.stderr and lora("run") == sound
    assert max(Path("run").glob("checkpoints/*")).name == "step-000004.state"
    assert events(output="run", resume=True, learning_rate=1e-4)[-1]["event"] == "finished"


def test_resuming_names_changed_concepts_and_class_pictures(run, tmp_path):
    images, given = run.pop("images"), tmp_path / "class"
    shutil.copytree(images, given)
    run |= {
        "resolution": 16,
        "class_images": given,
        "train_text_encoder": True,
        "validate_every": 1,
    }
    graft("train", **run, concept=f"{images} | trigger=sks", stop_after=2)
    (given / "0.png").unlink()
    stream = events(
        output="run", resume=True, concept=f"{images} | trigger=ohwx", learning_rate=1e-5
    )

    for words in ("trigger word", "class pictures have changed", "best adapter starts over"):
        assert words in notices(stream)
    assert next(event["step"] for event in stream if event["event"] == "best") == 3
    assert "text-encoder-rate=1e-05\n" in Path("run/preset.graft").read_text()


def test_another_trainers_folder_is_left_alone(run):
    (run["output"] / "samples").mkdir(parents=True)
    (run["output"] / "samples/a.png").touch()
    message = refusal("train", **run)
    assert "not of a run of Graft’s" in message and "--resume" not in message
