"""Exclusions, crops and trims, and concepts that are switched off or hold regularisation images."""

import json
import shutil
from pathlib import Path

import numpy as np
from PIL import Image
from safetensors.torch import load_file

from files import write
from harness import ROOT, events, graft, notices, refusal, report
from scanning import encoded
from tiny_data import save_image
from traced import captions_of, traced_step
from videos import encode, numbered, numbers, window

RUN = {"model": "practice", "validate_every": 0, "rank": 1, "batch_size": 1}


def curate(folder, entries, **options):
    """Writes the folder's file, from each image's name and its settings."""
    file = Path(folder, "graft-dataset.json")
    file.unlink(missing_ok=True)
    ids = {name_of(x): x["id"] for x in report("dataset", images=folder, **options)["images"]}
    images = [{"id": ids[name], "name": name} | entry for name, entry in entries.items()]
    file.write_text(json.dumps({"version": 1, "images": images}))


def name_of(item):
    return Path(item["path"]).name


def crops(folder):
    return {name_of(item): item["crop"] for item in report("dataset", images=folder)["images"]}


def levels(trace, name="pixels"):
    return (trace[name][0].permute(1, 2, 0).numpy() + 1) * 127.5


def test_a_file_of_version_1_survives_moves_and_renames():
    shutil.copytree(ROOT / "tests/fixtures/curation-v1", "set")
    assert crops("set") == {"cropped.png": [2, 1, 8, 6], "plain.png": None}
    [skipped] = report("dataset", images="set")["skipped"]
    assert (name_of(skipped), skipped["reason"]) == ("excluded.png", "It is excluded")

    Path("set").rename("moved")
    Path("moved/excluded.png").rename("moved/x.png")
    Path("moved/plain.png").rename("moved/excluded.png")
    Path("moved/inner").mkdir()
    Path("moved/cropped.png").rename("moved/inner/y.png")
    assert crops("moved") == {"y.png": [2, 1, 8, 6], "excluded.png": None}
    assert crops("moved/inner") == {"y.png": [2, 1, 8, 6]}

    Path("moved/img").mkdir()
    Path("moved/inner").rename("moved/img/10_sks dog")
    assert crops("moved/img/10_sks dog") == {"y.png": [2, 1, 8, 6]}


def test_the_users_file_of_version_1_comes_before_the_folders():
    shutil.copytree(ROOT / "tests/fixtures/curation-v1", "set")
    users = Path("data/graft/datasets", *Path("set").resolve().parts[1:])
    users.mkdir(parents=True)
    shutil.copy("set/graft-dataset.json", users)
    Path("link").symlink_to("set")
    listed = json.loads(Path("set/graft-dataset.json").read_text())
    for entry in listed["images"]:
        entry |= {"excluded": False, "crop": [0, 0, 4, 4]}
    Path("set/graft-dataset.json").write_text(json.dumps(listed))
    assert crops("set") == crops("link") == {"cropped.png": [2, 1, 8, 6], "plain.png": None}


def test_images_that_move_to_another_concept_keep_their_entries():
    shutil.copytree(ROOT / "tests/fixtures/curation-v1", "one")
    Path("two").mkdir()
    for name in "cropped.png", "excluded.png":
        Path("one", name).rename(Path("two", name))
    for concept in "one", "one | enabled=off":
        found = report("dataset", images="two", concept=concept)["images"]
        moved = {name_of(x): x["crop"] for x in found if name_of(x) != "plain.png"}
        assert moved == {"cropped.png": [2, 1, 8, 6]}
    Path("one/graft-dataset.json").write_text("damaged")
    assert len(report("dataset", images="two", concept="one | enabled=off")["images"]) == 2


def test_a_run_names_an_excluded_image_that_was_saved_again():
    Path("set").mkdir()
    for seed, name in enumerate(["set/a.png", "set/b.png"]):
        save_image(Path(name), (64, 64), seed)
    curate("set", {"a.png": {"excluded": True}})
    Path("set/a.png").rename("set/c.png")
    save_image(Path("set/a.png"), (64, 64), 2)
    assert "were excluded" not in notices(events(**RUN, images="set", output="one", steps=1))

    Path("set/c.png").unlink()
    said = notices(events(**RUN, images="set", output="two", steps=1))
    assert "were excluded" in said and f"(1): “{Path('set/a.png').absolute()}”" in said


def test_a_file_that_cannot_be_honoured_stops_the_run():
    write({"set/a.png": encoded(Image.new("RGB", (40, 30)))})
    for entry, message in [
        ({"excluded": True}, "All images in"),
        ({"crop": [30, 0, 11, 30]}, "does not lie within"),
        ({"exclude": True}, "Entry 1 of"),
    ]:
        curate("set", {"a.png": entry})
        assert message in refusal("train", **RUN, images="set", output="run")


def test_a_crop_is_trained_like_a_cropped_file_and_is_not_taken_from_the_cache():
    Path("set").mkdir()
    save_image(Path("set/a.png"), (200, 150), 1)
    run = RUN | {"images": "set", "steps": 1, "resolution": 64, "cache_latents": "on"}
    means = []
    for index, (left, top, side) in enumerate([(8, 10, 128), (60, 20, 128)]):
        curate("set", {"a.png": {"crop": [left, top, side, side]}})
        graft("train", **run, output=f"run{index}", trace="trace")
        box = (left, top, left + side, top + side)
        expected = Image.open("set/a.png").resize((64, 64), Image.Resampling.LANCZOS, box)
        assert np.abs(levels(traced_step(1)) - np.asarray(expected)).mean() < 0.5
        means.append(traced_step(1)["latent_mean"])
    assert not means[0].equal(means[1])


def test_a_mask_and_a_reference_follow_the_crop(tiny):
    ramp = np.broadcast_to(np.linspace(0, 255, 256, dtype=np.uint8), (128, 256))
    image = Image.fromarray(ramp).convert("RGB")
    half = encoded(image.resize((128, 64)))
    write({"set/a.png": encoded(image), "before/a.png": half})
    curate("set", {"a.png": {"crop": [160, 32, 64, 64]}})
    run = RUN | {"images": "set", "steps": 1, "resolution": 64, "trace": "trace"}
    graft("train", **run | {"model": tiny("klein")}, reference_images="before", output="edit")
    trace = traced_step(1)
    assert np.abs(levels(trace)[..., 0] - ramp[32:96, 160:224]).max() < 0.01
    assert np.abs(levels(trace, "reference_pixels.0") - levels(trace)).max() < 2

    # Black only outside the crop, so it changes nothing.
    graft("train", **run, output="bare")
    bare = traced_step(1)["loss"]
    write({"set/a-masklabel.png": encoded(Image.fromarray(np.uint8(ramp[::2, ::2] > 140) * 255))})
    assert "crop leaves out" not in notices(events(**run, output="masked"))
    assert traced_step(1)["loss"].equal(bare)
    curate("set", {"a.png": {"crop": [32, 32, 64, 64]}})
    assert "crop leaves out" in notices(events(**run, output="beside"))


def test_random_crops_keep_what_the_mask_covers():
    strip = np.zeros((32, 512, 3), np.uint8)
    strip[:, 400:440] = 255
    mask = encoded(Image.fromarray(strip))
    write({"set/a.png": mask, "set/a-masklabel.png": mask})
    run = RUN | {"images": "set", "steps": 8, "resolution": 64, "variants": 8, "trace": "trace"}

    def white_columns(output, **options):
        graft("train", **run, output=output, **options)
        return [np.flatnonzero(levels(traced_step(i))[0, :, 0] > 128) for i in range(1, 9)]

    found = white_columns("subject")
    assert {len(columns) for columns in found} == {40} and len({x[0] for x in found}) > 1
    assert any(len(columns) < 40 for columns in white_columns("random", crop="random"))


def test_clips_stay_within_their_trim():
    Path("set").mkdir()
    encode(Path("set/a.mp4"), numbered(60), rate=30)
    options = {"resolution": 80, "frames": 9, "variants": 4}
    curate("set", {"a.mp4": {"trim": [20, 18]}}, frames=9)
    for batch in range(4):
        shown = numbers(window("set", batch=batch, frame_rate=30, **options)["pixels"])
        assert len(shown) == 9 and shown[0] >= 20 and shown[-1] < 38
    assert numbers(window("set", frame_rate=15, **options)["pixels"]) == list(range(20, 38, 2))
    curate("set", {"a.mp4": {"trim": [21, 1]}}, frames=9)
    assert numbers(window("set", frame_rate=15, **options)["pixels"]) == [21]


def test_the_captioner_sees_only_what_is_trained_on(tiny):
    for folder in "set", "cut":
        Path(folder).mkdir()
    for seed, name in enumerate(["set/a.png", "set/b.png"]):
        save_image(Path(name), (200, 150), seed)
    Image.open("set/a.png").crop((120, 30, 160, 60)).save("cut/a.png")

    def captions(folder):
        result = report("caption", images=folder, captioner=tiny("smolvlm"), overwrite=True)
        return [each["caption"] for each in result["captions"]]

    whole = captions("set")[0]
    curate("set", {"a.png": {"crop": [120, 30, 40, 30]}, "b.png": {"excluded": True}})
    assert captions("set") == captions("cut") != [whole]


def test_resuming_tells_of_a_new_crop_and_exclusion(image_dir):
    first, second = sorted(path.name for path in image_dir.glob("*.png"))[:2]
    shutil.copytree(image_dir, "set")
    graft("train", **RUN, images="set", output="run", steps=2)
    curate("set", {first: {"excluded": True}, second: {"crop": [0, 0, 32, 32]}})
    said = notices(events(output="run", resume=True, steps=3))
    assert "Images removed since the checkpoint: 1" in said and "another crop" in said


def test_concepts_are_switched_off_or_hold_regularisation_images():
    for seed, name in enumerate(["set/a.png", "set/spare/b.png", "class/c.png", "class/d.png"]):
        Path(name).parent.mkdir(exist_ok=True)
        save_image(Path(name), (64, 64), seed)
    off = ["set/spare | enabled=off", "absent | enabled=off"]
    run = RUN | {"images": "set", "steps": 2, "trigger": "sks", "prompt": "a dog", "trace": "trace"}
    concept = "class | type=regularisation | prompt=a pet"
    graft("train", **run, output="one", concept=[*off, concept])
    assert captions_of([traced_step(1), traced_step(1, "trace/class")]) == ["sks, a dog", "a pet"]

    shutil.rmtree("set/spare")
    graft("train", **run, output="two", class_images="class", class_prompt="a pet")
    one, two = (load_file(f"{name}/lora.safetensors") for name in ("one", "two"))
    assert all(one[key].equal(two[key]) for key in one)
    assert "No dataset is chosen" in refusal("dataset", concept=[*off, concept])
