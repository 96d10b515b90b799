"""graft-cli mask and review, with the published DINOv2."""

import json
import shutil
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageFilter, ImageOps

from files import contents, write
from harness import command, graft, refusal, report
from published import download_dinov2
from scenes import background, house, overlap


@pytest.fixture
def scorer():
    return {"scorer": download_dinov2(), "device": "cpu"}


def save_houses(names):
    """Gives where each house is."""
    places = {}
    for seed, name in enumerate(names):
        Path("photos", name).parent.mkdir(parents=True, exist_ok=True)
        image, places[name] = house(seed, (480, 400) if seed % 2 else (360, 500))
        image.save(Path("photos", name))
    return places


def names(entries, key="path"):
    return [Path(entry[key]).name for entry in entries]


def test_masks_cover_the_subject_and_training_finds_them(scorer):
    places = save_houses(["a.jpg", "a.png", "b.v2.webp", "more/c.png"])
    write({"photos/broken.jpg": "no image"})
    before = contents(Path("photos"))
    result = report("mask", images="photos", output="masks", **scorer)
    assert names(result["masks"], "mask") == ["a.jpg.png", "a.png.png", "b.v2.png", "c.png"]
    assert names(result["skipped"]) == ["broken.jpg"] and contents(Path("photos")) == before

    found = report("dataset", images="photos", masks="masks", prompt="a house")["images"]
    for image, (name, where) in zip(found, places.items(), strict=True):
        mask = np.asarray(Image.open(image["mask"])) > 127
        assert image["path"].endswith(name) and mask.shape == where.shape
        assert overlap(mask, where) > 0.7 and mask[where].mean() > 0.95

    Path("masks/b.v2.png").write_bytes(b"edited")
    result = report("mask", images="photos", output="masks", scorer="nowhere")
    assert len(result["kept"]) == 4 and Path("masks/b.v2.png").read_bytes() == b"edited"


def test_an_interruption_keeps_the_finished_masks(scorer):
    """Copies add nothing to the sample, and the last file is not in it."""
    save_houses(["0.png", "z.png"])
    for index in range(1, 40):
        shutil.copy("photos/0.png", f"photos/{index}.png")
    write({"photos/masks/0.png": "old"})
    line = command("mask", images="photos", output="photos/masks", overwrite=True, **scorer)
    with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        assert b"Interrupted" in process.communicate()[1] and process.returncode == 1
    written = sorted(Path("photos/masks").iterdir())
    assert 1 <= len(written) < 41 and Image.open(written[0]).size == (360, 500)


def test_a_painted_mask_is_not_hidden_by_an_automatic_one():
    save_houses(["a.v2.png"])
    Image.new("L", (360, 500), 255).save("photos/a.v2-masklabel.png")
    assert len(report("mask", images="photos", output="masks", scorer="nowhere")["kept"]) == 1
    [image] = report("dataset", images="photos", masks="masks")["images"]
    assert image["mask"].endswith("a.v2-masklabel.png")


def test_masks_never_replace_the_images():
    save_houses(["a.png"])
    Path("link").symlink_to("photos")
    for output in ("photos", "link", "photos/."):
        assert "--output" in refusal("mask", images="photos", output=output, overwrite=True)
    assert "--output" in refusal("mask", images="photos")


def test_masks_never_replace_other_photos_of_the_same_names():
    save_houses(["more/a.png", "a.png"])
    before = contents(Path("photos"))
    result = graft("mask", images="photos", output="photos/more", overwrite=True, status=2)
    assert "colour image" in result.stderr and contents(Path("photos")) == before
    assert "--output" in refusal("mask", images="photos", output=".", overwrite=True)


def test_offline_the_missing_model_is_named(no_hub):
    save_houses(["a.png"])
    message = refusal("mask", images="photos", output="masks", device="cpu")
    assert "DINOv2 Small (84" in message and "Apache 2.0" in message and not Path("masks").exists()
    assert report("review", images="photos", scorer="none")["images"] == 1


def test_a_review_names_the_videos_that_it_passes_over():
    save_houses(["a.png"])
    write({"photos/clip.mp4": "never opened"})
    [skipped] = report("review", images="photos", scorer="none")["skipped"]
    assert (names([skipped]), skipped["reason"]) == (["clip.mp4"], "Videos are not reviewed")


def flags(**options):
    flagged = report("review", images="photos", **options)["flagged"]
    return {(Path(each["path"]).name, each["flag"]): each["reason"] for each in flagged}


def test_copies_and_blurs_are_found_without_a_model():
    save_houses([f"{index}.png" for index in range(6)])
    first, second = Image.open("photos/0.png"), Image.open("photos/1.png")
    first.resize((180, 250)).save("photos/0-small.jpg", quality=50)
    ImageOps.mirror(first).resize((270, 375)).save("photos/0-mirrored.png")
    second.filter(ImageFilter.GaussianBlur(3)).resize((960, 800)).save("photos/1-blurred.png")
    for level in (0, 128):
        Image.new("L", (64, 64), level).save(f"photos/flat-{level}.png")
    found = flags(scorer="none")
    copies = ["0.png", "0-small.jpg", "0-mirrored.png", "1.png", "1-blurred.png"]
    assert set(found) == {(name, "near-duplicate") for name in copies} | {(copies[4], "blurred")}
    assert "“0.png”" in found["0-small.jpg", "near-duplicate"]
    assert "“1.png”" in found["1-blurred.png", "near-duplicate"]
    assert flags(scorer="none") == found  # from the cache


def test_an_outlier_is_judged_within_its_concept(scorer):
    save_houses([f"1_house/{index}.png" for index in range(5)])
    grain = np.random.default_rng(0).integers(0, 256, (5, 300, 300, 3), np.uint8)
    Image.fromarray(grain[0]).save("photos/1_house/stray.png")
    Path("photos/1_grain").mkdir()
    for index in range(1, 5):
        Image.fromarray(grain[index]).save(f"photos/1_grain/grain-{index}.png")
    assert [name for name, flag in flags(**scorer) if flag == "outlier"] == ["stray.png"]


def test_real_photos_of_one_subject_are_not_flagged(scorer, shared):
    for subject in ("dog", "backpack"):
        assert report("review", images=shared / "photos" / subject, **scorer)["flagged"] == []


def test_a_wrong_scorer_is_refused():
    Path("photos").mkdir()
    background(0, (64, 64)).save("photos/a.png")
    write({"other/config.json": json.dumps({"model_type": "vit"})})
    assert "model_type" in refusal("review", images="photos", scorer="other", device="cpu")
    graft("review", images="photos", scorer="none")
