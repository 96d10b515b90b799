"""Graft deletes only what it made, and a run outlives whatever happens around it."""

import json
import os
import resource
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from files import contents, edit_json, lora, metrics, write
from harness import command, events, graft, notices, of_kind, refusal, report
from processes import start

PRACTICE = {"model": "practice", "resolution": 32, "threads": 1, "validate_every": 0}


@pytest.fixture
def project():
    graft("example", "project")
    return PRACTICE | {"images": "project/pictures", "output": "project/run", "steps": 60}


def disturbed(options, action, status=0):
    """The events of a run that stands still after an early step, while @action is taken."""
    stream = []
    with start(options) as job:
        for event in map(json.loads, job.stdout):
            stream.append(event)
            if event["event"] == "step" and event["step"] == 3:
                job.send_signal(signal.SIGSTOP)
                os.waitid(os.P_PID, job.pid, os.WSTOPPED)
                action(job)
                job.send_signal(signal.SIGCONT)
    assert job.returncode == status, stream[-1]
    return stream


def undisturbed(options):
    graft("train", **options | {"output": "plain"})
    return lora("plain")


def saved(folder, key):
    lines = Path(folder, "preset.graft").read_text().splitlines()
    return next(line.split("=", 1)[1] for line in lines if line.startswith(key + "="))


def test_caches_leave_other_files_alone(project):
    disk = Path("disk").absolute()
    for name in ["photo.png", "partial", "abcdef", "ab/notes.txt", "models/a.int8", ".hidden"]:
        write({disk / name: "mine"})
        os.utime(disk / name, (0, 0))
    before = contents(disk)
    Path("cache/graft").mkdir(parents=True)
    for name in ("encoded-1", "weights", "leases"):
        Path("cache/graft", name).symlink_to(disk)

    graft("train", **project | {"steps": 1})
    assert report("cache")["entries"] == len(contents(disk)) - len(before) > 0
    assert report("cache", limit=0)["encoded_bytes"] == report("cache")["weights_bytes"] == 0
    graft("cache", clear=True)
    assert contents(disk) == before | {disk / "lock": b""}


@pytest.mark.parametrize("name", ["pictures.json", "picture-losses.csv", "policy/config.json"])
def test_an_output_folder_keeps_what_it_holds(project, name):
    mine = Path(project["output"], name)
    write({mine: "mine"})
    assert "that Graft did not write" in refusal("train", **project)
    assert mine.read_text() == "mine"


def test_another_name_does_not_replace_a_file(project):
    graft("train", **project, stop_after=1)
    mine = Path("project/run/mine.safetensors")
    mine.write_text("mine")
    assert "--name" in refusal("train", output="project/run", resume=True, name="mine")
    assert mine.read_text() == "mine"


def trash(path):
    Path("Trash/files").mkdir(parents=True)
    Path(path).rename("Trash/files/run")


@pytest.mark.parametrize(
    ("remove", "path"),
    [(shutil.rmtree, "checkpoints"), (shutil.rmtree, ""), (trash, ""), (os.unlink, "metrics.csv")],
)
def test_what_is_removed_is_made_again(project, remove, path):
    project |= {"checkpoint_every": 2, "sample_prompt": "a", "sample_every": 50, "sample_steps": 1}
    run = Path(project["output"])
    disturbed(project | {"stop_after": 55}, lambda job: remove(run / path))
    assert (run / "samples/step-000050-1.png").exists()
    graft("train", output=run, resume=True)
    assert lora(run) == undisturbed(project)
    assert [int(row["step"]) for row in metrics(run)] == list(range(1, 61))


def test_a_folder_that_another_run_has_taken_is_left_to_it(project):
    def replace(job):
        shutil.rmtree("project/run")
        graft("train", **project | {"steps": 1})

    stream = disturbed(project, replace)
    assert Path(stream[-1]["path"]) == Path("project/run-2/lora.safetensors").absolute()
    assert len(metrics(Path("project/run"))) == 1 and lora("project/run-2") == undisturbed(project)


def test_a_renamed_project_is_followed(project):
    expected = undisturbed(project)
    stream = disturbed(project, lambda job: Path("project").rename("renamed"))
    run = Path("renamed/run").absolute()
    assert [event["path"] for event in of_kind(stream, "moved")] == [str(run)]
    assert stream[-1]["path"] == str(run / "lora.safetensors") and lora(run) == expected
    assert saved(run, "images") == str(run.parent / "pictures") and not Path("project").exists()
    assert len(metrics(run)) == 60


def test_images_without_a_cache_are_followed_too(project):
    project |= {"cache_latents": "off", "accumulate": 2}
    expected = undisturbed(project)
    disturbed(project, lambda job: Path("project").rename("renamed"))
    assert lora("renamed/run") == expected


def test_a_moved_or_copied_project_resumes_on_its_own_images(project):
    project |= {"steps": 4, "concept": "project/pictures | repeats=2"}
    del project["images"]
    graft("train", **project, stop_after=2)
    expected = undisturbed(project)

    shutil.copytree("project", "copy")
    Path("copy/pictures/mushroom-01.txt").write_text("a corrected caption")
    graft("train", output="copy/run", resume=True)
    assert "a corrected caption" in Path("copy/run/pictures.json").read_text()

    Path("project").rename("moved")
    assert "since the" not in notices(events(output="moved/run", resume=True))
    assert lora("moved/run") == expected


def test_a_run_that_moves_alone_keeps_its_images(project, image_dir):
    graft("train", **project | {"steps": 4}, stop_after=2)
    shutil.copytree(image_dir, "other/pictures")
    Path("project/run").rename("other/run")
    graft("train", output="other/run", resume=True)
    assert saved("other/run", "images") == str(Path("project/pictures").absolute())


def test_dots_after_a_link_lead_where_the_system_takes_them(project, monkeypatch):
    write({"project/work/a.graft": "images=../pictures\n"})
    Path("pictures").mkdir()
    Path("link").symlink_to("project/work")
    assert len(report("dataset", "link/a.graft")["images"]) == 12

    monkeypatch.setenv("PWD", str(Path("link").absolute()))
    monkeypatch.chdir("link")
    graft("train", **project | {"images": "../pictures", "output": "../out", "steps": 1})
    assert Path("../out/lora.safetensors").exists()


@pytest.mark.parametrize("change", ["overwritten", "cut short"])
def test_a_model_that_changes_ends_the_run_resumably(run, change):
    model = Path(shutil.copytree(run["model"], "model"))
    run |= {"model": model, "steps": 60, "threads": 1, "resolution": 32, "validate_every": 0}
    (weights,) = model.glob("unet/*.safetensors")
    sound = weights.read_bytes()

    def spoil(job):
        with weights.open("r+b") as file:
            if change == "cut short":
                file.truncate(0)
            else:
                file.seek(len(sound) // 2)
                file.write(bytes(len(sound) // 4))

    stream = disturbed(run, spoil, status=1)
    assert stream[-1]["event"] == "failed" and weights.name in stream[-1]["message"]
    assert "can be resumed" in notices(stream)
    weights.write_bytes(sound)
    graft("train", output=run["output"], resume=True)
    assert lora(run["output"]) == undisturbed(run)


def test_a_model_that_was_replaced_is_not_resumed_on_unasked(run):
    model = Path(shutil.copytree(run["model"], "model"))
    graft("train", **run | {"model": model}, stop_after=1)
    (weights,) = model.glob("unet/*.safetensors")
    save_file({name: 2 * x for name, x in load_file(weights).items()}, weights)
    before = contents(Path(run["output"]) / "checkpoints")
    assert "Put the earlier file back" in refusal("train", output=run["output"], resume=True)
    assert contents(Path(run["output"]) / "checkpoints") == before

    stream = events(output=run["output"], resume=True, model=model.rename("newer"))
    assert "model’s files are not those" in notices(stream)


def test_a_sample_does_not_replace_its_reference(tiny, project):
    source = Path("project/pictures/mushroom-01.png")
    Path("link").symlink_to(source.parent)
    before = source.read_bytes()
    options = {"model": tiny("klein"), "prompt": "a", "reference": source}
    assert "its reference" in refusal("sample", **options, output=f"link/{source.name}")
    assert source.read_bytes() == before


def test_no_thread_that_computes_handles_a_signal(project):
    """A handler that interrupts oneDNN's sgemm corrupts the heap."""

    def read_masks(job):
        for task in Path(f"/proc/{job.pid}/task").iterdir():
            status = dict(line.split(":", 1) for line in (task / "status").read_text().splitlines())
            masks[status["Name"].strip()] = int(status["SigBlk"], 16)

    masks = {}
    disturbed(project | {"threads": 2}, read_masks)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGCHLD):
        assert masks["graft-job"] & masks["graft-cpu"] & 1 << number - 1
        assert not masks["graft-cli"] & 1 << number - 1


def test_masks_that_fit_no_image_stop_a_run(project):
    Path("masks").mkdir()
    shutil.copy("project/pictures/mushroom-01.png", "masks/other.png")
    assert "No mask in" in refusal("train", **project, masks="masks")


def test_resuming_notices_another_scheduler(run):
    model = Path(shutil.copytree(run["model"], "model"))
    graft("train", **run | {"model": model}, stop_after=1)
    edit_json(model / "scheduler/scheduler_config.json", beta_end=0.02)
    assert "model’s files are not those" in notices(events(output=run["output"], resume=True))


@pytest.mark.parametrize("number", [signal.SIGABRT, signal.SIGXCPU, signal.SIGUSR1])
def test_json_ends_with_an_event_even_when_a_signal_ends_the_program(project, number):
    def end(job):
        resource.prlimit(job.pid, resource.RLIMIT_CORE, (0, 0))
        job.send_signal(number)

    assert disturbed(project, end, status=-number)[-1]["event"] == "failed"


def test_more_replicas_than_threads_are_refused(project):
    def confine():
        resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
        resource.setrlimit(resource.RLIMIT_STACK, (8 << 20, 8 << 20))

    if subprocess.run(command("--version"), preexec_fn=confine, capture_output=True).returncode:
        pytest.skip("a sanitizer needs more address space")
    line = command("train", **project, replicas=1024, json=True)
    result = subprocess.run(line, preexec_fn=confine, capture_output=True, text=True)
    last = json.loads(result.stdout.splitlines()[-1])
    assert result.returncode == 2 and last["event"] == "failed" and "--replicas" in last["message"]


def test_comments_in_a_preset_are_no_part_of_a_value(project):
    Path("project/pictures").rename("project/set # 1")
    Path("project/a.graft").write_text(
        "version=1 # format\nimages=set # 1\ntrigger=sks # my word\nname=rex # second\n"
        "output=run # here\nprompt=a #tag in room\\s# 5 # the default\n"
    )
    graft("train", "project/a.graft", **PRACTICE, steps=2, stop_after=1)
    assert "has changed" not in notices(events(output="project/run", resume=True))
    assert Path("project/run/rex.safetensors").exists()

    Path("project/set # 1/mushroom-01.txt").unlink()
    first = report("dataset", "project/run/preset.graft")["images"][0]
    assert first["caption"] == "sks, a #tag in room # 5"


def test_the_first_release_wrote_no_comments(project):
    preset = Path(__file__).parents[1] / "fixtures/preset-v1.graft"
    first = report("dataset", preset, images="project/pictures")["images"][0]
    assert first["caption"].startswith("agent # 7, ")


def test_a_lora_gives_no_prompt_away_and_a_checkpoint_compares_them(project):
    project |= {"steps": 2, "prompt": "Ada Example", "class_prompt": "Bob Example"}
    graft("train", **project, class_count=1, trigger="sks", stop_after=1)
    for path in Path("project/run").rglob("*.safetensors"):
        with safe_open(path, "np") as file:
            assert "Example" not in str(file.metadata())
            assert "trigger=sks" in file.metadata()["graft.recipe"]
    told = notices(events(output="project/run", resume=True, prompt="another"))
    assert "“prompt” has changed from “Ada Example” to “another”" in told


def test_two_runs_cannot_share_a_folder(run):
    with start(run | {"steps": 10**6}) as job:
        next(text for text in job.stdout if json.loads(text)["event"] == "step")
        message = refusal("train", **run, resume=True)
        job.terminate()
        job.stdout.read()
    assert "Another run is using" in message


def test_another_trainers_folder_is_left_alone(run):
    write({run["output"] / "samples/a.png": ""})
    message = refusal("train", **run)
    assert "that Graft did not write" in message and "--resume" not in message
