"""graft-cli caption: which files it writes, which it leaves, and what it says."""

import shutil
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file

import videos
from files import contents, edit_json, write
from gpu import on_gpu
from harness import command, error_message, graft, refusal, report
from hub_server import Hub
from published import download_smolvlm
from reference import captioners


@pytest.fixture
def tagger(tiny):
    return tiny("wd-tagger")


def save_images(*names):
    for seed, name in enumerate(names):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.random.default_rng(seed).integers(0, 256, (40, 56, 3), np.uint8)).save(
            name
        )


def names(entries):
    return sorted(Path(each if isinstance(each, str) else each["path"]).name for each in entries)


@pytest.mark.parametrize("name", ["smolvlm", "qwen3-vl", "wd-tagger"])
def test_every_image_and_video_gets_one_line(tiny, name):
    save_images("set/a.png", "set/more/b 猫.jpg", "set/a-masklabel.png")
    videos.encode(Path("set/clip.mp4"), videos.numbered(9))
    before = contents(Path("set"))
    result = report("caption", images="set", captioner=tiny(name))

    assert names(result["captions"]) == ["a.png", "b 猫.jpg", "clip.mp4"]
    texts = {Path(each["path"]).with_suffix(".txt"): each["caption"] for each in result["captions"]}
    assert all(text and "\n" not in text for text in texts.values())
    written = {path.relative_to(Path.cwd()): f"{text}\n".encode() for path, text in texts.items()}
    assert contents(Path("set")) == before | written


def test_it_says_that_captions_take_the_place_of_a_folder_name(tagger):
    save_images("set/10_sks dog/a.png")
    assert "“sks dog”" in graft("caption", images="set", captioner=tagger).stderr
    assert (
        "“sks dog”" not in graft("caption", images="set", captioner=tagger, overwrite=True).stderr
    )


def test_a_caption_does_not_depend_on_the_images_before_it(tiny):
    save_images("set/a.png", "set/c.png")
    videos.encode(Path("set/b.mp4"), videos.numbered(9))
    options = {"captioner": tiny("qwen3-vl"), "instruction": "a red star", "overwrite": True}
    first, _, last = report("caption", images="set", **options)["captions"]
    assert report("caption", "set/c.png", **options)["captions"] == [last]
    assert first["caption"] != last["caption"]


def test_captions_of_every_kind_are_kept_unless_overwriting(tagger):
    kept = ["folder.png", "json.png", "other.png", "table.png", "text.png", "upper.png"]
    save_images(*(f"set/{name}" for name in [*kept, "empty.png", "none.png"]))
    write({"set/text.txt": "mine", "set/other.caption": "mine", "set/UPPER.TXT": "mine"})
    write({"set/json.json": '{"caption": "mine"}', "set/captions/folder.txt": "mine"})
    write({"set/metadata.csv": "file_name,text\ntable.png,mine\n", "set/empty.txt": "\n"})
    before = contents(Path("set"))

    result = report("caption", images="set", captioner=tagger)
    assert names(result["kept"]) == kept and names(result["captions"]) == ["empty.png", "none.png"]
    changed = {path for path, data in contents(Path("set")).items() if before.get(path) != data}
    assert changed == {Path("set/empty.txt"), Path("set/none.txt")}
    assert names(report("caption", "set/table.png", captioner=tagger)["kept"]) == ["table.png"]

    result = report("caption", images="set", captioner=tagger, overwrite=True)
    assert len(result["captions"]) == 8 and result["kept"] == []
    assert "mine" not in graft("dataset", images="set", model="practice").stdout
    assert Path("set/metadata.csv").read_bytes() == before[Path("set/metadata.csv")]


def test_captions_that_cannot_be_read_stop_it(tagger):
    save_images("set/a.png", "set/b.png")
    write({"set/a.txt": "Boxkämpfer".encode("latin-1")})
    assert "--text-encoding" in refusal("caption", images="set", captioner=tagger)
    result = report("caption", images="set", captioner=tagger, text_encoding="latin1")
    assert names(result["kept"]) == ["a.png"] and names(result["captions"]) == ["b.png"]


def test_damaged_files_are_named_and_passed_over(tagger):
    save_images("set/a.png", "set/c.jpg", "set/c.png")
    write({"set/b.png": Path("set/a.png").read_bytes()[:99], "set/d.mp4": "no video"})
    result = graft("caption", images="set", captioner=tagger)
    assert sorted(path.name for path in Path("set").glob("*.txt")) == ["a.txt", "c.txt"]
    assert all(f"set/{name}: " in result.stderr for name in ("b.png", "c.png", "d.mp4"))
    assert "written: 2" in result.stdout and "skipped: 3" in result.stdout
    assert "Every file was skipped" in refusal("caption", "set/b.png", captioner=tagger)


def test_an_interruption_keeps_what_is_finished(tiny):
    save_images(*(f"set/{index:03}.png" for index in range(200)))
    line = command("caption", images="set", captioner=tiny("qwen3-vl"))
    with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as job:
        first = job.stdout.readline()
        job.send_signal(signal.SIGINT)
        _, errors = job.communicate(timeout=60)
    assert job.returncode == 1 and "Interrupted" in errors
    assert first.endswith(": " + Path("set/000.txt").read_text())
    assert len(list(Path("set").glob("*.txt"))) < 200


@pytest.mark.parametrize(
    ("options", "dropped"),
    [
        ({}, []),
        ({"threshold": 0.9}, ["holding backpack", "one, two"]),
        ({"goal": "character"}, ["blue hair", "long hair", "hatsune miku"]),
        ({"goal": "style"}, ["watercolor (medium)"]),
        ({"goal": "product", "class_word": "backpack"}, ["red backpack"]),
        (
            {"goal": "subject", "class_word": "backpack"},
            ["blue hair", "long hair", "hatsune miku", "red backpack"],
        ),
    ],
    ids=str,
)
def test_goals_leave_out_what_the_trigger_is_to_learn(tagger, options, dropped):
    folder = Path(shutil.copytree(tagger, "tagger"))
    tensors = load_file(folder / "model.safetensors")
    tensors["head.weight"] *= 0
    tensors["head.bias"] = torch.tensor([9.0, 8, 7, 6, 5, 4, 3, 2, 1, 10])
    save_file(tensors, folder / "model.safetensors")
    save_images("a.png")

    tags = ["hatsune miku", "1girl", "blue hair", "long hair", "^_^", "watercolor (medium)"]
    tags += ["red backpack", "holding backpack", "one, two"]
    expected = [options.get("class_word"), *(tag for tag in tags if tag not in dropped)]
    graft("caption", "a.png", captioner=folder, **options)
    assert Path("a.txt").read_text() == ", ".join(filter(None, expected)) + "\n"


def test_bad_calls_say_what_to_do(tiny, tagger):
    save_images("set/a.png")
    assert "--images" in refusal("caption")
    assert "nowhere.png" in refusal("caption", "nowhere.png")
    assert "smolvlm" in refusal("caption", images="set", captioner="blip")
    assert "smolvlm" in refusal("caption", images="set", captioner=tiny("sd1") / "vae")
    assert "--instruction" in refusal("caption", images="set", captioner=tagger, instruction="Hi")
    assert "Shorten" in refusal("caption", images="set", captioner=tagger, class_word="a" * 101)

    folder = Path(shutil.copytree(tagger, "tagger"))
    write({folder / "selected_tags.csv": "name,category\nsolo,0\n"})
    assert f"{len(captioners.TAGS)} classes" in refusal("caption", images="set", captioner=folder)
    edit_json(folder / "config.json", architecture="swinv2_base_window8_256")
    assert "swinv2" in refusal("caption", images="set", captioner=folder)

    folder = Path(shutil.copytree(tiny("qwen3-vl"), "qwen"))
    for path in folder.glob("tokenizer*.json"):
        path.write_text(path.read_text().replace("vision_end", "other"))
    assert "another model" in refusal("caption", images="set", captioner=folder)
    assert list(Path("set").iterdir()) == [Path("set/a.png")]


def test_size_and_licence_come_before_the_first_download(tagger, monkeypatch):
    save_images("a.png")
    with Hub(tagger, "SmilingWolf/wd-vit-tagger-v3").serving(monkeypatch):
        first = graft("caption", "a.png", captioner="wd-tagger").stderr
    assert "MiB, Apache 2.0" in first.partition("Downloading")[2].splitlines()[0]
    again = graft("caption", "a.png", captioner="wd-tagger", overwrite=True)
    assert "Downloading" not in again.stderr and "written: 1" in again.stdout


@pytest.mark.parametrize(
    ("gpu", "title"),
    [
        (None, "SmolVLM"),
        ("--vram 4", "SmolVLM"),
        ("--vram 8", "Qwen3-VL 2B"),
        ("--vram 12", "Qwen3-VL 4B"),
    ],
)
def test_offline_it_says_which_default_is_missing(no_hub, gpu, title):
    save_images("a.png")
    call = {"threads": 2, "status": 2}
    result = on_gpu(gpu, "caption", "a.png", **call) if gpu else graft("caption", "a.png", **call)
    assert title in error_message(result) and "not on this computer" in error_message(result)


def test_nothing_is_downloaded_when_every_image_has_a_caption(no_hub):
    save_images("a.png")
    write({"a.txt": "mine"})
    assert "--overwrite" in graft("caption", "a.png").stdout


@pytest.mark.full
def test_published_smolvlm_leaves_out_what_a_character_looks_like(shared):
    shutil.copytree(shared / "photos/dog", "set")
    options = {"images": "set", "captioner": download_smolvlm(), "overwrite": True}
    general = [each["caption"] for each in report("caption", **options)["captions"]]
    result = report("caption", **options, goal="character", class_word="dog")
    assert len(general) == 5 and any("corgi" in caption for caption in general)
    for caption in (each["caption"] for each in result["captions"]):
        assert caption.startswith(("a dog ", "a dog's "))  # the second is for a close-up
        assert not any(word in caption for word in ("corgi", "fur", "coat"))
