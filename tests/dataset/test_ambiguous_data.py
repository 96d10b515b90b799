"""Training sees the images and captions that the user meant, or stops with the cause."""

import json
import shutil
import unicodedata
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from files import write
from harness import events, graft, notices, refusal, report
from scanning import encoded, scan
from traced import captions_of, traced_step

QUICK = {"model": "practice", "images": "p", "steps": 1, "resolution": 32, "threads": 1}
QUICK |= {"output": "run", "validate_every": 0, "sample_every": 0}

needs_ffmpeg = pytest.mark.skipif(not shutil.which("ffmpeg"), reason="FFmpeg is not installed")


def create(*names, size=(32, 32)):
    write({n: encoded(Image.new("RGB", size, (i, 100, 0))) for i, n in enumerate(names)})


def captions(**options):
    listing = report("dataset", **options)["images"]
    return {Path(item["path"]).name: item["caption"] for item in listing}


@pytest.mark.parametrize(
    ("image", "name", "text"),
    [
        ("a.png", "a.txt.txt", "a beach"),
        ("a.png", "a.Txt", "a beach"),
        ("IMG_1.PNG", "img_1.txt", "a beach"),
        ("ÉTÉ.png", "été.Caption", "a beach"),
        (unicodedata.normalize("NFD", "café.png"), "café.txt", "a beach"),
        ("a.png", "a.json", '{"width": 8, "Caption": "a beach"}'),
        ("a.png", "A.png.JSON", '"a beach"'),
        ("a.png", "captions/a.txt", "a beach"),
        ("images/a.png", "captions/a.txt", "a beach"),
        ("a.png", "metadata.json", '{"file_name": "a.png", "text": "a beach"}'),
        ("images/a.png", "Captions.csv", "image,caption\na.png,a beach"),
        ("a.png", "captions.csv", "a.png,a beach\n\n"),
        ("a.png", "captions.tsv", "a.png\ta beach"),
        ("a.png", "metadata.jsonl", '{"file_name": "a.png", "blip_caption": "a beach", "by": "x"}'),
        ("a.png", "a.json", '{"prompt": {"3": {}}, "tags": ["a beach"]}'),
    ],
)
def test_a_caption_is_found(image, name, text):
    create(f"p/{image}")
    write({f"p/{name}": text})
    found = scan("p")
    assert found.each("caption") == {image: "a beach"} and not found.skipped
    if "/" in image:
        assert scan("p/images").each("caption") == {"a.png": "a beach"}


def test_a_caption_never_goes_to_another_image():
    create("p/IMG.png", "p/img.png", "p/B.png", "p/b.png", "p/x/c.png", "p/y/c.png")
    write({"p/img.txt": "lower", "p/metadata.csv": "file_name,text\nb.png,row\nc.png,which"})
    found = scan("p")
    given = {name: caption for name, caption in found.each("caption").items() if caption}
    assert given == {"img.png": "lower", "b.png": "row"} and list(found.damaged()) == ["c.png"]


def test_unused_and_shared_caption_files_are_named_despite_a_trigger():
    create(*(f"p/{name}.png" for name in "abcdef"), "p/f.jpg")
    unused = {"a.caption": "x", "stray.txt": "x", "b.tags": "x", "train.csv": "x"}
    unused |= {"c.json": '{"description": "x"}', "d.json": '{"caption": "other"}'}
    others = {"a.txt": "a", "d.txt": "d", "e.txt": "e", "e.json": '{"caption": "e"}'}
    others |= {"f.txt": "f", "README.txt": "x", "captions/a.txt": "a"}
    unused |= {"captions/d.txt": "other"}
    write({f"p/{name}": text for name, text in (unused | others).items()})
    said = notices(events(**QUICK, trigger="sks"))
    assert {name for name in unused | others if f"/p/{name}”" in said} == unused.keys()
    assert "share one caption file (2)" in said and "f.jpg" in said


def test_a_concept_names_its_table():
    create("p/a.png", "p/b.png")
    rows = {"a": {"caption": "a tile", "tags": "flat, red"}, "/old/b.png": {"tags": ["x", "y"]}}
    write({"elsewhere/meta.json": json.dumps(rows)})
    expected = {"a.png": "a tile, flat, red", "b.png": "x, y"}
    assert captions(concept="p | captions=elsewhere/meta.json") == expected
    assert "no file" in refusal("dataset", concept="p | captions=gone.json")


@pytest.mark.parametrize(
    ("encoding", "text"),
    [("gbk", "海滩"), ("shift_jis", "浜辺の犬"), ("cp1251", "пляж"), ("cp949", "해변")],
)
def test_no_encoding_is_guessed(encoding, text):
    create("p/a.png", "p/b.png", "p/c.png")
    write({"p/a.txt": text.encode(encoding), "p/b.txt": "Zoë"})
    write({"p/metadata.csv": f"file_name,text\nc.png,{text}".encode(encoding)})
    message = refusal("train", **QUICK)
    assert all(part in message for part in ("a.txt”", "metadata.csv”", "--text-encoding"))
    listing = json.loads(graft("dataset", images="p", json=True, status=2).stdout)
    assert [item["caption"] for item in listing["images"]] == ["Zoë", ""]
    assert "b.txt" not in message and not Path("run").exists()

    events(**QUICK, text_encoding=encoding)
    assert all(word in Path("run/pictures.json").read_text() for word in (text, "Zoë"))
    expected = {"a.png": text, "b.png": "Zoë", "c.png": text}
    assert captions(images="p", text_encoding=encoding) == expected
    assert "UTF-8 or ascii" in refusal("dataset", images="p", text_encoding="ascii")
    assert "no encoding “typo”" in refusal("dataset", images="p", text_encoding="typo")


@pytest.mark.parametrize("name", ["p/a.txt", "p/a.json", "metadata.csv", "class/a.txt"])
def test_what_is_not_text_stops_the_run(name):
    create("p/a.png", "class/a.png")
    write({name: b"PK\3\4\0\0"})
    assert f"/{name}”" in refusal("train", **QUICK, class_images="class")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.json", '{"caption": "x",}'),
        ("metadata.json", '{"a.png": "x",}'),
        ("metadata.jsonl", '{"file_name": "a.png", "text": "x",}'),
        ("metadata.csv", 'file_name,text\na.png,"x'),
        ("captions.csv", "a.png,a dog,a cat"),
        ("metadata.csv", "file_name,blip_caption,wd_tags\na.png,x,y"),
        ("metadata.csv", "file_name,legende\na.png,un chien"),
        ("metadata.jsonl", '{"name": "a.png", "text": "x"}'),
        ("metadata.jsonl", '{"file_name": "a.png", "text": {"subject": "x"}}'),
    ],
)
def test_a_mistake_of_syntax_costs_no_caption(name, text):
    create("p/a.png")
    write({f"p/{name}": text})
    assert f"{name}” is repaired" in refusal("train", **QUICK, trigger="sks")
    write({"p/a.txt": "x"})
    events(**QUICK)


def test_a_numbered_folder_beats_the_default_caption():
    create("p/3_sks backpack/a.png", "p/b.png")
    assert captions(images="p", prompt="other") == {"a.png": "sks backpack", "b.png": "other"}
    assert captions(concept="p | prompt=own") == {"a.png": "own", "b.png": "own"}


def test_a_default_caption_is_not_overruled_in_silence():
    create("p/1_front/a.png", "p/12_December/b.png", "p/12_December/c.png", "p/2_side/d.png")
    write({"p/2_side/d.txt": "own"})
    said = notices(events(**QUICK, prompt="ohwx dog"))
    assert "“ohwx dog”: 3, with" in said and "side" not in said
    assert "“front” (repeats: 1)" in said and "“December” (repeats: 12)" in said
    assert "numbered" not in notices(events(**QUICK | {"output": "other"}))


def test_only_texts_in_json_files_are_captions_and_those_are_shown():
    create(*(f"p/{name}.png" for name in "abcd"))
    graph = {"3": {"class_type": "KSampler"}}
    files = {"a": {"prompt": graph}, "b": {"prompt": json.dumps(graph)}, "c": {"tags": [graph]}}
    files["d"] = {"text": "RT lol", "tweet_id": 1}
    write({f"p/{name}.json": json.dumps(value) for name, value in files.items()})
    assert list(captions(images="p", prompt="x").values()) == ["x", "x", "x", "RT lol"]
    said = notices(events(**QUICK, prompt="x"))
    assert "JSON files: 1, such as “RT lol”" in said and "not used (3)" in said


def test_a_table_that_names_the_images_is_named_with_the_remedy():
    create("p/a.png")
    write({"p/labels.csv": "image,caption\na.png,a beach", "p/prices.csv": "image,eur\na.png,3"})
    said = notices(events(**QUICK, prompt="x"))
    assert "labels.csv”" in said and "captions=FILE" in said and "prices" not in said
    assert captions(concept="p | captions=p/labels.csv") == {"a.png": "a beach"}

    shutil.copy("run/pictures.json", "p")
    skipped = report("dataset", images="p")["skipped"]
    advised = [Path(entry["path"]).name for entry in skipped if "captions=" in entry["reason"]]
    assert advised == ["labels.csv"]


def test_a_table_of_numbers_stops_nothing():
    create("p/a.png")
    write({"p/metadata.csv": "file_name,label\na.png,3"})
    assert "no column of captions" in notices(events(**QUICK, prompt="x"))


def test_a_copied_project_misses_its_own_images():
    create("old/p/a.png", "old/p/b.png", "old/p/sub/c.png")
    graft("train", **QUICK | {"images": "old/p", "output": "old/run", "steps": 2}, stop_after=1)
    shutil.copytree("old", "new", symlinks=True)
    shutil.rmtree("new/p/sub")
    said = notices(events(output="new/run", resume=True))
    assert f"removed since the checkpoint: 1 (“{Path.cwd()}/new/p/sub/c.png”)" in said


def test_brackets_lines_and_triggers():
    create("p/a.png")
    write({"p/a.txt": "[trigger] \\(cosplay\\)\nnotes"})
    assert "Set --trigger" in refusal("train", **QUICK)
    events(**QUICK, trigger="miku", caption_lines="first", trace="trace")
    assert captions_of([traced_step(1)]) == ["miku (cosplay)"]


def test_whatever_is_cut_is_named():
    create("p/a.png", "p/b.png", "p/c.png")
    create("p/strip.png", size=(800, 32))
    long = "a red star " * 30
    write({"p/a.txt": long, "p/b.txt": long})
    said = notices(events(**QUICK, prompt="x", sample_prompt=long))
    assert all(part in said for part in ("a.png”", "b.png”", "strip.png”", "sample prompt"))
    assert "c.png" not in said
    listing = report("dataset", images="p", model="practice")["images"]
    assert [item["caption_cut"] for item in listing] == [True, True, False, False]
    assert "cropped to 16%" in graft("dataset", images="p").stdout


def test_the_folders_of_other_trainers_are_not_images():
    kept = ["a.png", "img/1_x/b.png", "fabric/samples/c.png"]
    others = ["_controls/a.depth.jpg", "reg/1_x/r.png"]
    others += ["model/sample/x_e000001_00_20240101120000.png"]
    others += ["out/samples/1712345678901__000000250_0.jpg"]
    others += ["one/samples/0 - a dog/2024-01-01_12-00-00-training-sample-30-1-0.jpg"]
    others += ["tuner/validation_images/step_100_dog_0_512x512.png"]
    kept += ["own/samples/linen.png", "own/sample/IMG_20240101_120000.png"]
    write(dict.fromkeys(["p/own/x.safetensors", "p/own/backup/x", "p/one/backup/x"], ""))
    write({"p/tuner/checkpoint-100/x": "", "p/_latent_cache/a.safetensors": ""})
    create(*(f"p/{name}" for name in [*kept, *others, "__MACOSX/a.png"]))
    write({"p/model/x.safetensors": "", "p/out/config.yaml": ""})
    found = scan("p")
    assert found.images.keys() == set(kept) and list(found.damaged()) == ["reg"]
    assert not report("dataset", images="p/img", class_images="p/reg")["skipped"]
    said = notices(events(**QUICK, prompt="x"))
    assert "are left out (5)" in said and "out/samples”" in said and "_controls”" in said


def test_containers_are_named_for_what_they_are():
    write({"p/set.zip": "", "q/train-00000.parquet": ""})
    assert "Unpack" in refusal("train", **QUICK)
    assert "Unpack" in refusal("dataset", images="p/set.zip")
    assert "Unpack" in refusal("dataset", concept="p/set.zip")
    assert "Parquet" in refusal("dataset", images="q")
    create("p/a.png")
    assert "is a file" in refusal("dataset", images="p/a.png")
    assert "Unpack" in refusal("train", **QUICK, class_images="p/set.zip")
    assert "set.zip" in notices(events(**QUICK))


@pytest.mark.parametrize(
    "kind",
    ["webp", pytest.param("gif", marks=needs_ffmpeg), pytest.param("png", marks=needs_ffmpeg)],
)
def test_an_animation_is_a_clip(tiny, kind):
    """Frame n has the grey 20n, and a transparent corner."""
    frames = [Image.new("RGBA", (32, 32), (20 * n, 20 * n, 20 * n, 255)) for n in range(9)]
    for frame in frames:
        frame.paste((0, 0, 0, 0), (0, 0, 8, 8))
    animation = {"save_all": True, "append_images": frames[1:], "duration": 100, "lossless": True}
    write({f"p/a.{kind}": encoded(frames[0], kind, **animation)})
    assert "first frame of an animation" in graft("dataset", images="p").stdout

    options = {"model": tiny("wan"), "frames": 5, "frame_rate": 5, "clip_window": "start"}
    events(**QUICK | options, prompt="x", trace="trace")
    levels = (traced_step(1)["pixels"][0, 0].numpy() + 1) * 127.5
    assert np.abs(levels[:, 20, 20] - [0, 40, 80, 120, 160]).max() < 1.5
    assert levels[:, 2, 2].min() > 254


def test_references_keep_their_shapes(tiny):
    """The wide reference is red, green and blue from left to right."""
    stripes = np.repeat(np.eye(3, dtype=np.uint8)[None] * 255, 64, 1).repeat(48, 0)
    create("p/a.png", "p/b.png", "p/c.png", "second/a.png", "second/b.png", size=(64, 128))
    create("first/c.png", size=(32, 64))
    write(dict.fromkeys(["first/a.png", "first/b.png"], encoded(Image.fromarray(stripes))))
    concept = "p | reference-images=first | reference-images=second"
    options = {"model": tiny("klein"), "resolution": 96, "batch_size": 2, "steps": 2}
    options = {key: value for key, value in (QUICK | options).items() if key != "images"}
    events(**options, concept=concept, prompt="x", trace="trace")

    pair, single = sorted(map(traced_step, (1, 2)), key=lambda step: -len(step["pixels"]))
    assert single["reference_pixels.0"].shape == single["pixels"].shape
    assert pair["reference_pixels.1"].shape == pair["pixels"].shape
    wide = pair["reference_pixels.0"].numpy()
    assert wide.shape[3] > 2 * wide.shape[2] and (wide > 0).mean((2, 3)).min() > 0.25


def test_a_later_reference_never_takes_an_earlier_place():
    create("p/a.png", "p/b.png", *(f"{n}/a.png" for n in "123"), "1/b.png", "3/b.png")
    listing = report("dataset", concept="p" + "".join(f" | reference-images={n}" for n in "123"))
    (item,) = listing["images"]
    assert [Path(path).parent.name for path in item["references"]] == ["1", "2", "3"]
    assert any("earlier one" in entry["reason"] for entry in listing["skipped"])


def test_masks_in_alpha_and_black_masks():
    create("p/a.png", "p/b.png")
    painted = Image.new("RGBA", (32, 32), (0, 0, 0, 0))
    painted.paste((0, 0, 0, 255), (0, 0, 16, 32))
    write({"m/a.png": encoded(painted), "m/b.png": encoded(Image.new("RGB", (32, 32)))})
    weights = scan("p", "--masks", "m", pixels=True).images["a.png"]["weights"]
    assert weights[:, :16].min() == 255 and weights[:, 16:].max() == 0
    said = notices(events(**QUICK | {"steps": 2}, masks="m", prompt="x"))
    assert "black all over (1)" in said and "m/b.png" in said


def test_an_image_that_is_too_large_for_the_memory_is_named():
    create("p/a.png")
    write({"p/huge.png": encoded(Image.new("1", (7000, 7000)))})
    assert "huge.png”, which is 7000×7000" in refusal("train", **QUICK, prompt="x", ram=0.3)
