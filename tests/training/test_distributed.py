"""Several replicas train as one process does with their batches joined."""

import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from files import column, lora, metrics, write
from gpu import HAS_NCCL, ask, on_gpu, simulate
from harness import events, execute, full, graft, notices, of_kind, refusal, report
from processes import LAUNCHERS, faulty_disk, launch, mpirun


@pytest.fixture
def brief(image_dir):
    """The images fall in buckets of several sizes, so some batches are short."""
    options = {"model": "practice", "images": image_dir, "prompt": "a", "resolution": 32}
    options |= {"steps": 4, "rank": 2, "learning_rate": 0.01, "epsilon": 1e-4, "threads": 1}
    return options | {"validate_every": 0, "output": "run"}


def children(pid):
    tasks = Path(f"/proc/{pid}/task").iterdir()
    return [int(child) for task in tasks for child in (task / "children").read_text().split()]


def table(path):
    return [line.split(",") for line in Path(path).read_text().splitlines()[1:]]


def assert_alike(first, second):
    for name in ("loss", "gradient_norm"):
        a, b = column(first, name), column(second, name)
        assert len(a) > 1
        np.testing.assert_allclose(a, b, rtol=1e-4)

    a, b = (table(f"{folder}/picture-losses.csv") for folder in (first, second))
    assert [row[:3] for row in a] == [row[:3] for row in b]
    np.testing.assert_allclose(*([float(row[3]) for row in each] for each in (a, b)), rtol=1e-4)

    a, b = (load_file(f"{folder}/lora.safetensors") for folder in (first, second))
    names = [name for name in a if "lora_up" in name or "lora_B" in name]
    a, b = (np.concatenate([each[name].ravel() for name in names]) for each in (a, b))
    assert np.linalg.norm(a - b) < 1e-4 * np.linalg.norm(a)


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_two_ranks_match_one_process_and_resume_exactly(brief, launcher):
    brief |= {"accumulate": 2, "flip": True, "noise_offset": 0.1, "validate_every": 2}
    two = brief | {"batch_size": 2}
    stream = launch(two, two | {"output": "unused"}, launcher=launcher)
    assert not Path("unused").exists()
    assert [e["step"] for e in of_kind(stream, "step")] == [1, 2, 3, 4]
    assert [e["replicas"] for e in of_kind(stream, "started")] == [2]
    graft("train", **brief | {"output": "one"}, batch_size=4)
    assert_alike("run", "one")
    assert 8 < len(table("run/picture-losses.csv")) < 32

    launch(*[two | {"output": "parts", "stop_after": 1}] * 2, launcher=launcher)
    launch(*[{"output": "parts", "resume": True}] * 2, launcher=launcher)
    assert lora("parts") == lora("run")


def test_threads_with_regularisation_images_and_epochs(brief):
    del brief["steps"]
    brief |= {"epochs": 1, "class_prompt": "a thing", "class_count": 2, "resolution": 16}
    graft("train", **brief, replicas=3)
    graft("train", **brief | {"output": "one"}, batch_size=3)
    assert_alike("run", "one")


@pytest.mark.parametrize("family", ["qwen-image", *map(full, ["sdxl", "klein", "z-image"])])
def test_other_families(brief, tiny, family):
    brief |= {"model": tiny(family), "steps": 3, "resolution": 64}
    graft("train", **brief, replicas=2)
    graft("train", **brief | {"output": "one"}, batch_size=2)
    assert_alike("run", "one")


def test_ranks_share_the_filling_of_the_caches(brief):
    def count(**options):
        stream = events(**brief | options, flip=True)
        return max(e["total"] for e in stream if e.get("phase") == "caching")

    alone = count(batch_size=3)
    shutil.rmtree("cache")
    assert 0 < count(replicas=3, output="shared") < alone


def test_resuming_with_another_number_of_ranks(brief):
    graft("train", **brief | {"output": "whole"}, replicas=2)
    graft("train", **brief, replicas=2, stop_after=2)
    shutil.copytree("run", "halved")
    assert "--replicas equal 2" in notices(events(output="halved", resume=True, replicas=1))
    assert "--replicas equal" not in notices(
        events(output="run", resume=True, replicas=1, batch_size=2)
    )
    assert_alike("run", "whole")


def test_all_ranks_follow_the_loss_scale(brief):
    """One concept's weight makes only its images overflow."""
    write({"heavy/0.png": (brief["images"] / "0.png").read_bytes()})
    brief |= {"concept": "heavy | weight=100", "precision": "fp16", "steps": 8, "resolution": 16}
    graft("train", **brief, replicas=2)
    graft("train", **brief | {"output": "one"}, batch_size=2)
    two, one = ([row["gradient_norm"] for row in metrics(f)] for f in ("run", "one"))
    assert "" in two and [norm == "" for norm in two] == [norm == "" for norm in one]
    np.testing.assert_allclose(*([float(n) for n in each if n] for each in (two, one)), rtol=0.02)


@pytest.mark.parametrize("odd", ["seed", "images", full("model"), full("threads"), full("output")])
def test_ranks_that_differ_are_refused(brief, odd):
    other = Path(shutil.copytree(brief["images"], "other"))
    (other / "0.txt").write_text("another caption")
    change, words = {
        "seed": ({"seed": 5}, "another --seed"),
        "images": ({"images": other}, "other images"),
        "model": ({"weights": "int8"}, "another model"),
        "threads": ({"threads": 2}, "same kind of device"),
        "output": ({"output": "elsewhere", "resume": True}, "another --resume"),
    }[odd]
    if odd == "output":
        graft("train", **brief | {"output": "elsewhere"}, stop_after=1)
    assert words in launch(brief, brief | change, status=2)[-1]["message"]
    assert not Path("run").exists()


@pytest.mark.parametrize("fault", ["kill", "stop", "file"])
def test_what_befalls_one_rank_ends_the_run_resumably(brief, fault):
    brief |= {"steps": 10000, "resolution": 16, "checkpoint_every": 2, "cache_latents": "off"}
    own = Path(shutil.copytree(brief["images"], "own"))
    line = mpirun(brief, brief | {"images": own})
    stream = []
    with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as job:
        for text in job.stdout:
            stream.append(json.loads(text))
            if stream[-1]["event"] == "checkpoint" and stream[-1]["step"] == 2 and own.exists():
                ranks = {Path(f"/proc/{p}/cmdline").read_bytes(): p for p in children(job.pid)}
                (second,) = [pid for words, pid in ranks.items() if b"\0own\0" in words]
                if fault == "file":
                    shutil.rmtree(own)
                else:
                    os.kill(second, signal.SIGKILL if fault == "kill" else signal.SIGTERM)
                own = Path("gone")

    last = max(e["step"] for e in of_kind(stream, "step"))
    assert job.returncode == {"kill": 128 + signal.SIGKILL, "stop": 0, "file": 2}[fault]
    if fault == "stop":
        assert (stream[-1]["event"], stream[-1]["step"]) == ("stopped", last)
    if fault == "file":
        assert stream[-1]["message"].startswith("Rank 1: ") and "own/" in stream[-1]["message"]
        assert f"checkpoint at step {last}" in notices(stream)

    # Two terms have only one sum, so threads give the very bits that MPI does.
    graft("train", output="run", resume=True, replicas=2, stop_after=last + 3)
    graft("train", **brief | {"output": "whole"}, replicas=2, stop_after=last + 3)
    assert lora("run") == lora("whole")


@pytest.mark.full
def test_a_disk_that_stays_full_ends_all_ranks_resumably(brief, tmp_path):
    brief |= {"steps": 20, "resolution": 16, "checkpoint_every": 2}
    environment = faulty_disk(tmp_path / "run", at=40, kind="always")
    result = execute(mpirun(brief, brief), status=1, timeout=100, env=environment)
    assert result.stderr.count("No space left") == 1
    launch(*[{"output": "run", "resume": True}] * 2)
    graft("train", **brief | {"output": "whole"}, replicas=2)
    assert lora("run") == lora("whole")


@pytest.mark.parametrize(
    ("environment", "words"),
    [
        ({"GRAFT_MPI_LIBRARY": "libm.so.6"}, "not an MPI library"),
        ({"GRAFT_MPI_LIBRARY": "libmpich.so.12", "UCX_TLS": "self,sm"}, "library sees 1"),
    ],
)
def test_ranks_that_cannot_meet_never_train(brief, monkeypatch, environment, words):
    for name, value in (environment | {"SLURM_PROCID": "1", "SLURM_STEP_NUM_TASKS": "2"}).items():
        monkeypatch.setenv(name, value)
    assert words in refusal("train", **brief)
    assert "--replicas is 3" in refusal("train", **brief, replicas=3)
    assert not Path("run").exists()


def test_one_process_does_without_mpi(brief, monkeypatch):
    monkeypatch.setenv("GRAFT_MPI_LIBRARY", "libm.so.6")
    for name, value in (("SLURM_PROCID", "0"), ("SLURM_NTASKS", "4")):  # as in a batch script
        monkeypatch.setenv(name, value)
    graft("train", **brief | {"steps": 1})
    assert "--trace" in refusal("train", **brief | {"output": "t"}, replicas=2, trace="trace")


def test_the_forecast_is_for_each_replica(brief):
    one, two = (report("plan", **brief, replicas=n) for n in (1, 2))
    assert (one["replicas"], two["replicas"]) == (1, 2)
    assert two["flops_per_step"] == one["flops_per_step"]
    assert two["ram_bytes"] >= one["ram_bytes"] + 4 * one["trained_parameters"]
    assert report("plan", **brief, ram=0.15, replicas=1)["fits"]
    assert not report("plan", **brief, ram=0.15, replicas=4)["fits"]
    assert two["estimated_step"]["device"]["seconds"] > one["estimated_step"]["device"]["seconds"]


@pytest.fixture
def gpus(brief):
    if not HAS_NCCL:
        pytest.skip("NCCL’s header is absent, and with it the stand-in")
    options = {"resolution": 16, "steps": 3, "layers": "mid_block", "precision": "fp32"}
    return brief | options | {"device": "all-cards"}


def test_gpus_sum_by_nccl_or_else_by_the_host(gpus, monkeypatch):
    graft("train", **gpus | {"output": "one", "device": "cpu"}, batch_size=2)
    with monkeypatch.context() as patch:
        patch.setenv("GRAFT_NCCL_LIBRARY", "libm.so.6")
        roundabout = on_gpu("--cards 2", "train", **gpus | {"output": "host"})
    assert "Install your system’s libnccl2" in roundabout.stderr
    assert_alike("host", "one")

    three = on_gpu("--cards 2", "train", **gpus)
    assert "NCCL" not in three.stderr and lora("run") == lora("host")
    one = on_gpu("--cards 2", "train", **gpus | {"output": "short", "steps": 1})
    assert three.counts["synchronisations"] - one.counts["synchronisations"] == 2 * 2


def test_each_rank_takes_its_own_gpu(gpus):
    """The stand-in for NCCL refuses two ranks on one GPU."""
    gpus |= {"device": "auto"}
    assert "NCCL" not in simulate("--cards 2", mpirun(gpus, gpus)).stdout
    assert len(metrics("run")) == 3
    crowded = on_gpu("--cards 2", "train", **gpus | {"output": "x"}, replicas=3, status=2)
    assert "only 2" in crowded.stderr
    assert ask("--cards 3", "plan", **gpus | {"device": "all-cards"})["replicas"] == 3


@pytest.mark.parametrize("fault", ["ncclAllReduce:6", full("cuGraphLaunch:4")])
def test_a_gpu_that_drops_out_of_a_sum_spoils_no_checkpoint(gpus, fault):
    gpus |= {"checkpoint_every": 1}
    on_gpu("--cards 2", "train", **gpus | {"output": "whole"})
    failed = on_gpu(f"--cards 2 --fail {fault}", "train", **gpus, status=1)
    assert fault.split(":")[0] in failed.stderr and "checkpoint at step 1" in failed.stderr
    on_gpu("--cards 2", "train", output="run", resume=True)
    assert lora("run") == lora("whole")


@pytest.mark.full
@pytest.mark.parametrize(
    "fault", ["--fail ncclGetUniqueId", "--fail ncclCommInitRank:2", "--sabotage nccl"]
)
def test_an_nccl_that_does_not_work_is_done_without(gpus, fault):
    assert "on the CPU instead" in on_gpu(f"--cards 2 {fault}", "train", **gpus).stderr
