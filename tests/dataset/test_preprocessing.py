"""What training sees of a folder, against Pillow."""

import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

from files import write
from harness import events, graft, notices, report
from scanning import encoded, turned
from tiny_data import SQUARE, save_image
from traced import captions_of, traced_step


def seen(steps, **options):
    """The pixels, as 0…255 with channels last, and the caption of each step."""
    fixed = {"model": "practice", "output": "run", "validate_every": 0, "rank": 1, "hold_out": 0}
    graft("train", **fixed, steps=steps, trace="trace", **options)
    for step in range(1, steps + 1):
        trace = traced_step(step)
        pixels = (trace["pixels"][0].permute(1, 2, 0).numpy() + 1) * 127.5
        yield pixels, captions_of([trace])[0]


def held_out(images, count):
    return [item["held_out"] for item in report("dataset", images=images, hold_out=count)["images"]]


def scaled_like(image, pixels):
    height, width, _ = pixels.shape
    scale = max(width / image.width, height / image.height)
    size = round(image.width * scale), round(image.height * scale)
    return np.asarray(image.resize(size, Image.Resampling.LANCZOS), dtype=float)


def centre_error(image, pixels):
    whole, (height, width, _) = scaled_like(image, pixels), pixels.shape
    top, left = (whole.shape[0] - height) // 2, (whole.shape[1] - width) // 2
    return np.abs(whole[top : top + height, left : left + width] - pixels).mean()


def test_scaling_matches_pillow_and_no_image_is_dropped(image_dir):
    images = [Image.open(path) for path in sorted(image_dir.glob("*.png"))]
    matches = []
    for pixels, _ in seen(6, images=image_dir, crop="center"):
        errors = [centre_error(image, pixels) for image in images]
        assert min(errors) < 0.5
        matches.append(np.argmin(errors))
    assert sorted(matches) == list(range(6))


def test_crops_flips_and_caption_dropout(image_dir):
    image = Image.open(image_dir / "0.png").resize((640, 80))
    write({"one/wide.png": encoded(image)})
    options = {"images": "one", "prompt": "a thing", "trigger": "sks", "caption_dropout": 0.25}
    variants, captions = set(), []
    for pixels, caption in seen(60, **options, flip=True, variants=4):
        whole, width = scaled_like(image, pixels), pixels.shape[1]
        errors = {
            (left, way): np.abs(whole[:, left : left + width][:, ::way] - pixels).mean()
            for left in range(whole.shape[1] - width + 1)
            for way in (1, -1)
        }
        assert min(errors.values()) < 0.5
        variants.add(min(errors, key=errors.get))
        captions.append(caption)
    assert sorted(way for _, way in variants) == [-1, -1, 1, 1]
    assert set(captions) == {"sks, a thing", ""} and 6 < captions.count("") < 25


def test_training_sees_images_upright(image_dir):
    for n in range(1, 9):
        image = encoded(Image.open(image_dir / "4.png"), "jpeg", exif=turned(n), quality=95)
        write({f"turned/{n}.jpg": image, f"turned/{n}.txt": str(n)})

    listed = report("dataset", images="turned")["images"]
    assert [(item["width"], item["height"]) for item in listed] == [(130, 95)] * 4 + [(95, 130)] * 4
    for pixels, caption in seen(8, images="turned", crop="center"):
        upright = ImageOps.exif_transpose(Image.open(f"turned/{caption}.jpg"))
        assert centre_error(upright, pixels) < 1


def test_hidden_pixels_have_no_effect():
    write({"clear/a.png": encoded(Image.new("RGBA", (64, 64), (200, 0, 0, 0)))})
    assert next(seen(1, images="clear"))[0].min() > 254.9


def test_a_folder_as_people_have_it(image_dir, tmp_path):
    folder = tmp_path / "mixed"
    jpeg = encoded(Image.open(image_dir / "0.png"), "jpeg")
    png = (image_dir / "0.png").read_bytes()
    files = {
        "A.JPG": jpeg + b"trailer",
        "A.TXT": "Grüße\r\n".encode("utf-16"),
        "more/b 1.5.jpg": png,
        "more/b 1.5.txt": "\ufeffcafé \n".encode(),
        os.fsdecode(b"\xff.png"): png,
        "cut.jpg": jpeg[:-200],
        "cut.png": png[:-200],
        "empty.png": b"",
        "._A.JPG": b"fork",
        "notes.pdf": b"%PDF",
        "a.txt": b"meant for A.JPG",
    }
    write({folder / name: data for name, data in files.items()})
    (folder / "more/loop").symlink_to(folder)
    os.mkfifo(folder / "pipe.png")

    listing = report("dataset", images=folder, prompt="else")
    assert [item["caption"] for item in listing["images"]] == ["Grüße", "café", "else"]
    skipped = {Path(item["path"]).name: item["reason"] for item in listing["skipped"]}
    assert skipped.keys() == {"pipe.png", "loop", "a.txt", *list(files)[5:]}

    options = {"steps": 3, "sample_prompt": "a", "sample_steps": 1}
    said = notices(events(model="practice", images=folder, output=folder / "run", **options))
    assert "cut.jpg" in said and "notes.pdf" not in said and "without a caption: 1" in said
    assert report("dataset", images=folder, prompt="else")["images"] == listing["images"]


def test_held_out_images_are_never_trained_on(image_dir):
    options = {"images": image_dir, "hold_out": 2, "prompt": "none"}
    listed = report("dataset", **options)["images"]
    graft("train", **options, model="practice", output="run", steps=12, trace="trace")
    trained = set(captions_of(map(traced_step, range(1, 13))))
    assert len(trained) == 4
    assert trained == {item["caption"] for item in listed if not item["held_out"]}


def test_renaming_images_does_not_change_which_are_held_out(image_dir):
    for path in image_dir.iterdir():
        write({f"renamed/{9 - int(path.stem)}{path.suffix}": path.read_bytes()})
    assert held_out(image_dir, 3) == held_out("renamed", 3)[::-1]


def test_tiny_and_narrow_images_train():
    sizes = [(1, 1), (3, 2), (1, 100000), (100000, 1), (5, 3000)]
    for number, size in enumerate(sizes):
        image = encoded(Image.new("RGB", size, (40 * number, 90, 200)))
        write({f"odd/{number}.png": image, f"odd/{number}.txt": str(number)})
    pixels_of = {int(caption): pixels for pixels, caption in seen(len(sizes), images="odd")}
    for number in range(len(sizes)):
        assert np.abs(pixels_of[number] - (40 * number, 90, 200)).max() < 0.01


@pytest.mark.full
def test_an_image_of_200_megapixels_trains():
    write({"huge/a.jpg": encoded(Image.new("RGB", (16320, 12240), (128, 128, 128)), "jpeg")})
    assert np.abs(next(seen(1, images="huge"))[0] - 128).max() < 0.01


def test_copies_of_an_image_are_held_out_together():
    for index in range(8):
        save_image(f"d/{index}.png", SQUARE, index // 2)
    held = held_out("d", 2)
    assert held[::2] == held[1::2] and sum(held) == 4
