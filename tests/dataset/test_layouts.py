"""Folders as other trainers lay them out, with their captions, masks and references."""

import csv
import io
import json
import os
import subprocess
import unicodedata
from pathlib import Path

import pytest
from PIL import Image

from files import write
from harness import report
from scanning import SCAN, encoded, scan
from tiny_data import SQUARE, save_image


def png(width=8, height=6):
    return encoded(Image.new("RGB", (width, height), (200, 100, 0)))


def create(*names):
    write(dict.fromkeys(names, png()))


def lines(*rows, **options):
    return "".join(json.dumps(row, **options) + "\n" for row in rows)


def test_kohya_folders():
    folders = {
        "10_sks dog": (10, "sks dog"),
        "10_sks dog/close": (10, "sks dog"),
        "10_sks dog/3_sks_paw": (3, "sks_paw"),
        "sets/200_1girl": (200, "1girl"),
        "100_OHWX": (100, "OHWX"),
        "5_": (5, None),
        "2_猫": (2, "猫"),
    }
    plain = "2024_holiday 20240501_rome 12_25_2024 5_2024 01_first 0_none 7-up _x"
    plain += " 100_FUJI 101_PANA 100___05 102_0712 100_Canon 101_nikon"
    folders |= dict.fromkeys(["100_FUJI (1)", "100_FUJI copy", "100_PANA - Copy (2)"], (1, None))
    folders |= {"100_fuji mountain": (100, "fuji mountain"), "10_canon": (10, "canon")}
    folders |= dict.fromkeys([*plain.split(), "9" * 30 + "_x"], (1, None))
    create(*(f"p/{folder}/a.png" for folder in folders))
    found = scan("p").images
    assert {n[:-6]: (p["repeats"], p["folder_caption"]) for n, p in found.items()} == folders

    for chosen in ("p/10_sks dog", "p/10_sks dog//", "p/10_sks dog/."):
        assert scan(chosen).each("repeats") == {
            "3_sks_paw/a.png": 3,
            "a.png": 10,
            "close/a.png": 10,
        }
    assert scan("p/10_sks dog/close").each("repeats") == {"a.png": 1}


def test_caption_files():
    create(*(f"p/{stem}.png" for stem in "abcdef"), "p/c.jpg", "p/d.jpg")
    write({"p/a.caption": "old", "p/b.caption": "loses", "p/b.txt": "wins", "p/c.txt": "both"})
    write({"p/d.txt": "general", "p/d.jpg.txt": "own", "p/e.txt": " \r\n", "p/z.caption": "stray"})
    write({"p/f.txt": "word " * 9000})
    found = scan("p")
    expected = {"a.png": "old", "b.png": "wins", "c.jpg": "both", "c.png": "both"}
    assert found.each("caption") == expected | {"d.jpg": "own", "d.png": "general", "e.png": ""}
    assert "another caption file" in found.skipped["b.caption"][0]["reason"]
    assert "No image" in found.skipped["z.caption"][0]["reason"]
    assert "f.txt” is over the limit" in found.damaged()["f.png"]


@pytest.mark.parametrize("named", ["cp1252", "utf-16le", "utf-16be"])
def test_captions_in_any_script_and_encoding(named):
    western, others = "A “Café” – 5 €\nGrüße", "猫が好き 🐈\nقطة\nкошка"
    cases = [(western, named)]
    cases += [(others, encoding) for encoding in ("utf-8", "utf-8-sig", "utf-16")]
    expected = {}
    for number, (text, encoding) in enumerate(cases):
        for ending in ("\n", "\r\n", "\r"):
            stem = f"{number}{ending.encode().hex()}"
            create(f"p/{stem}.png")
            write({f"p/{stem}.txt": f"{text}\n".replace("\n", ending).encode(encoding)})
            expected[f"{stem}.png"] = text
    assert scan("p", "--encoding", named).each("caption") == expected


CAPTIONS = {"1.png": 'a "red" café, at night', "b, c.png": "one\ntwo; three", "sub/é.png": "007"}


def table(header=("file_name", "text"), index=False, **options):
    file = io.StringIO()
    rows = [header, *CAPTIONS.items()]
    if index:
        rows = [(number - 1 if number else "", *row) for number, row in enumerate(rows)]
    csv.writer(file, **options).writerows(rows)
    return file.getvalue()


def records(name="file_name", caption="text", spell=str, **options):
    rows = ({name: spell(n), caption: c, "width": 8} for n, c in CAPTIONS.items())
    return lines(*rows, **options)


TABLES = {
    "pandas.csv": table(index=True, lineterminator="\n"),
    "excel-utf8.csv": table().encode("utf-8-sig"),
    "excel-german.csv": table(delimiter=";").encode("cp1252"),
    "excel-unicode.csv": table(delimiter="\t").encode("utf-16"),
    "excel-hint.csv": "sep=;\r\n" + table(delimiter=";"),
    "quoted.csv": table(("File Name", " Caption"), quoting=csv.QUOTE_ALL),
    "titled.csv": "My set,,\n\n" + table(lineterminator=",,\n") + ",,\n\n",
    "typed.csv": 'image, prompt\n1.png, a "red" café, at night\n'
    '"b, c.png", "one\ntwo; three" \n./sub/é.png ,007',
    "diffusers.jsonl": records(),
    "windows.jsonl": records(spell=lambda name: name.replace("/", "\\"), ensure_ascii=False)
    .replace("\n", "\r\n\r\n")
    .encode("utf-16"),
    "macos.jsonl": records(spell=lambda name: unicodedata.normalize("NFD", name)),
    "tabs.TSV": table(delimiter="\t"),
    "lines.json": records(),
    "list.json": json.dumps([{"image": n, "caption": c} for n, c in CAPTIONS.items()], indent=2),
    "list.jsonl": json.dumps([{"image": n, "caption": c} for n, c in CAPTIONS.items()], indent=2),
    "wrapped.json": json.dumps(
        {"v": 1, "data": [{"file": n, "text": c} for n, c in CAPTIONS.items()]}
    ),
    "by-name.json": json.dumps(CAPTIONS),
    "by-stem.json": json.dumps({n[:-4]: {"caption": c} for n, c in CAPTIONS.items()}),
    "capitals.jsonl": records(spell=str.upper),
    "converted.jsonl": records(spell=lambda name: name.replace(".png", ".jpg")),
    "no-folders.jsonl": records(spell=lambda name: Path(name).name),
    "blank-column.jsonl": lines(
        *({"file_name": n, "text": "", "caption": c} for n, c in CAPTIONS.items())
    ),
    "musubi-moved.jsonl": records("image_path", "caption", "/gone/set/{}".format),
    "musubi-windows.jsonl": records("image_path", "caption", "D:\\set\\{}".format),
    "musubi-relative.jsonl": records("image_path", "caption", "sets/p/{}".format),
    "lists.jsonl": lines(*({"file_name": n, "text": c.split("\n")} for n, c in CAPTIONS.items())),
    "repeated.jsonl": lines(
        *({"file_name": n, "text": line} for n, c in CAPTIONS.items() for line in c.split("\n"))
    ),
}


@pytest.mark.parametrize("name", TABLES)
def test_metadata_as_programs_and_people_write_it(name):
    create(*(f"p/{image}" for image in CAPTIONS))
    write({f"p/metadata{Path(name).suffix}": TABLES[name]})
    found = scan("p", *["--encoding", "cp1252"] * ("german" in name))
    assert found.each("caption") == CAPTIONS and not found.skipped


def test_the_nearest_caption_wins():
    create("p/a.png", "p/b.png", "p/c.png", "p/sub/d.png", "p/sub/e.png", "p/f.png")
    names = ("a.png", "b.png", Path("p/c.png").absolute(), "sub/d.png", "sub/e.png")
    write({"p/metadata.jsonl": lines(*({"file_name": str(n), "text": "outer"} for n in names))})
    write({"p/a.txt": "edited", "p/b.txt": "", "p/sub/metadata.csv": "file_name,text\nd.png,inner"})
    captions = ["edited", "", "outer", "", "inner", "outer"]
    assert list(scan("p").each("caption").values()) == captions
    assert list(scan("p/sub").each("caption").values()) == captions[-2:]


@pytest.mark.parametrize(
    ("name", "text", "culprit", "words"),
    [
        ("jsonl", '{"file_name": "gone.png", "text": "x"}', "gone.png", "Line 2 of “p/metadata"),
        ("jsonl", '{"file_name": "other/b.png", "text": "x"}', "other/b.png", "not among"),
        ("jsonl", "{'file_name': 'b.png'}", "metadata.jsonl", "Line 2 is left out"),
        ("jsonl", '{"name": "b.png"}', "metadata.jsonl", "no “file_name”"),
        ("jsonl", "[1]", "metadata.jsonl", "no “file_name”"),
        ("jsonl", lines({"file_name": "b.png", "text": "x" * 40000}), "b.png", "on line 2"),
        ("csv", "red, round,b.png", "metadata.csv", "Line 3 is left out"),
        ("csv", '"red,b.png\nblue,c.png', "metadata.csv", "Line 3 and the rest"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_row_is_named_and_the_others_count(name, text, culprit, words):
    first = {"jsonl": lines({"file_name": "a.png", "text": "ok"})}
    first["csv"] = "text,file_name\nok,a.png\n"
    create("p/a.png", "p/b.png")
    write({f"p/metadata.{name}": first[name] + text})
    found = scan("p")
    assert found.images["a.png"]["caption"] == "ok" and not found.each("caption").get("b.png")
    assert list(found.damaged()) == [culprit] and words in found.damaged()[culprit]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("a.png,a dog,a cat", "no column “file_name”"),
        ("a.png,3", "no column “file_name”"),
        ("file_name,label\na.png,3", "no column of captions"),
        ("file_name,text\n", "no rows"),
    ],
)
def test_a_table_that_cannot_be_used_is_named(text, words):
    write({"p/a.png": png(), "p/metadata.csv": text})
    assert words in scan("p").damaged()["metadata.csv"]


def test_a_table_under_another_name_is_named():
    write({"p/a.png": png(), "p/Captions.CSV": "", "p/train.jsonl": "", "p/prices.csv": ""})
    assert scan("p").damaged().keys() == {"Captions.CSV", "train.jsonl"}


def test_labels_beside_the_images():
    create("p/a.jpg", "p/a-masklabel.png", "p/a-condlabel.png", "p/b.png", "p/z-masklabel.png")
    found = scan("p")
    assert found.each("mask") == {"a.jpg": "p/a-masklabel.png", "b.png": None}
    assert found.skipped.keys() == {"a-condlabel.png", "z-masklabel.png"} and not found.damaged()
    assert scan("p", "--references", "p").each("references") == {"a.jpg": ["p/a-condlabel.png"]}

    write({"p/a-masklabel.png": b"damaged"})
    assert scan("p", "--ignore-masks").each("mask") == {"a.jpg": None, "b.png": None}


@pytest.mark.parametrize("masks", ["m", "p/m"])
def test_a_folder_of_masks(masks):
    names = {"5_x/a.jpg": "a.png", "5_x/b.jpg": "5_x/b.png", "c.jpg": "c_mask.png"}
    names |= {"d.jpg": "d-masklabel.png", "e.jpg": "e.jpg.png"}
    create(*(f"p/{name}" for name in names), *(f"{masks}/{name}" for name in names.values()))
    create("p/5_x/twin.jpg", "p/6_y/twin.jpg", f"{masks}/twin.png", "p/c-masklabel.png")
    expected = {name: f"{masks}/{mask}" for name, mask in names.items()}
    expected |= {"5_x/twin.jpg": None, "6_y/twin.jpg": None}
    found = scan("p", "--masks", masks)
    assert found.each("mask") == expected
    assert found.skipped.keys() == {"m/twin.png", "c-masklabel.png"}
    assert scan("p", "--masks", masks, "--ignore-masks").each("mask") == dict.fromkeys(expected)

    wrong = subprocess.run([SCAN, "p", "--masks", "typo"], capture_output=True, text=True)
    assert wrong.returncode == 2 and "“typo”. Set --masks" in wrong.stderr


def test_a_bad_mask_takes_its_image_with_it():
    masks = {"half": png(50, 34), "double": png(202, 134), "turned": png(67, 101)}
    masks |= {"cropped": png(101, 63), "cut": png(101, 67)[:-30]}
    for name, mask in masks.items():
        write({f"p/{name}.png": png(101, 67), f"m/{name}.png": mask})
    found = scan("p", "--masks", "m")
    assert found.images.keys() == {"half.png", "double.png"}
    reasons = found.damaged()
    assert "cut short" in reasons["m/cut.png"] and "67×101" in reasons["m/turned.png"]
    assert all("Its mask" in reasons[f"{name}.png"] for name in ("cut", "turned", "cropped"))


def test_masks_and_references_among_the_images_are_not_trained_on():
    for name in ("1", "2"):
        create(f"p/img/{name}.jpg", f"p/Masks/{name}.png", f"p/control/{name}_0.png")
    create("p/venice/masks/gold.png", "p/venice/masks/1.png", "p/venice/masks/red.png")
    found = scan("p")
    assert {str(Path(name).parent) for name in found.images} == {"img", "venice/masks"}
    assert "--masks" in found.damaged()["Masks"]
    assert "--reference-images" in found.damaged()["control"]


@pytest.mark.parametrize(("images", "references"), [("p", "s"), ("p", "p/s"), ("s/p", "s/")])
def test_a_folder_of_references(images, references):
    pairs = {"a.png": ["a.jpg"], "b.jpg": ["b.jpg"], "b.png": ["b.png"]}
    pairs |= {"c.png": ["c_0.png", "c_1.jpg"], "d.png": ["d_0000.png"], "x/e.png": ["x/e_1.png"]}
    pairs = {name: [str(Path(references, s)) for s in found] for name, found in pairs.items()}
    create(*(f"{images}/{name}" for name in pairs), *(s for found in pairs.values() for s in found))
    create(f"{images}/lone.png", f"{images}/hurt.png", f"{references}/hurt_0.png")
    write({f"{references}/hurt_1.png": png()[:-20], f"{references}/a.txt": b"\0\0\0"})
    found = scan(images, "--references", references)
    assert found.each("references") == pairs
    assert {Path(name).name for name in found.damaged()} == {"lone.png", "hurt.png", "hurt_1.png"}


def test_references_and_masks_from_metadata(tmp_path):
    create("p/a.png", "p/b.png", "p/in/1.png", "p/in/2.png", "p/cut-out.png")
    rows = lines(
        {"image_path": "a.png", "control_path": "in/2.png", "mask_path": "cut-out.png"},
        {"image_path": "b.png", "control_path_1": "/old/in/1.png", "control_path_0": "in/2.png"},
    )
    write({"p/metadata.jsonl": rows})
    one, two = (str(tmp_path / f"p/in/{n}.png") for n in (1, 2))
    for references in ("p", "p/in"):
        found = scan(tmp_path / "p", "--references", tmp_path / references)
        assert found.each("references") == {"a.png": [two], "b.png": [two, one]}
        assert not found.skipped
    found = scan("p")
    assert found.each("mask") == {"a.png": str(tmp_path / "p/cut-out.png"), "b.png": None}
    assert ["--reference-images" in reason for reason in found.damaged().values()] == [True]


def test_links():
    create("top/p/a.png", "top/neighbour/b.png", "elsewhere/c.png", "top/p/@eaDir/a.png/thumb.jpg")
    links = {"up": "..", "here": ".", "out": "../../elsewhere", "knot.png": "knot.png"}
    for name, target in (links | {"same.png": "a.png", "dead.png": "gone"}).items():
        Path("top/p", name).symlink_to(target)
    found = scan("top/p")
    assert list(found.images) == ["a.png", "out/c.png", "same.png"]
    assert found.damaged().keys() == {"knot.png", "dead.png"}
    assert found.skipped.keys() == {"knot.png", "dead.png", "up", "here", "@eaDir"}


def test_any_legal_path():
    stems = ['a"b\\c', "line\nbreak\t\x1b[0m", " -%s%n$(x)*? ", "🐈‍⬛ é", "x" * 251, "a.b.c", "~"]
    stems.append(os.fsdecode(b"caf\xe9"))
    folder, references = Path("it's [1] & 100%/3_" + stems[-1]), Path("s\n(x)")
    for number, stem in enumerate(stems):
        create(folder / f"{stem}.png", references / f"{stem}.jpg")
        write({folder / f"{stem}.txt": f"n{number}"})
    listing = report("dataset", images=folder, reference_images=references)
    found = {
        item["caption"]: (Path(item["path"]).stem, Path(*item["references"]).stem)
        for item in listing["images"]
    }
    readable = [os.fsencode(stem).decode(errors="replace") for stem in stems]
    assert found == {f"n{number}": (stem, stem) for number, stem in enumerate(readable)}
    assert not listing["skipped"]


def cost(layout, count):
    """Seconds of CPU time and kilobytes. Half of the "pairs" lack a sound reference."""
    root, image = Path(str(count)), png()
    files = {root / f"p/{n}.png": image for n in range(count)}
    caption = "a photo of number {}, in a long row of others".format
    if layout == "sidecars":
        files |= {root / f"p/{n}.txt": caption(n) for n in range(count)}
    elif layout == "metadata":
        rows = ({"file_name": f"{n}.png", "text": caption(n)} for n in range(count))
        files[root / "p/metadata.jsonl"] = lines(*rows)
    elif layout == "pairs":
        files |= {root / f"m/{n}.png": image for n in range(count)}
        files |= {root / f"s/{n}.png": image * (n % 4 > 1) for n in range(count) if n % 4}
    write(files)
    flags = ["--references", "s", "--masks", "m"] * (layout == "pairs")
    costs = []
    for _ in range(2):
        line = ["time", "--format=%U %S %M", SCAN, "p", *flags]
        result = subprocess.run(line, cwd=root, capture_output=True, check=True)
        assert result.stdout.count(b'"caption"') == count // (2 if flags else 1)
        user, system, memory = map(float, result.stderr.split())
        costs.append((user + system, memory))
    return min(costs)


@pytest.mark.full
@pytest.mark.parametrize("layout", ["bare", "sidecars", "metadata", "pairs"])
def test_scanning_grows_linearly(layout):
    (short, small), (long, large) = cost(layout, 1000), cost(layout, 10000)
    print(f"{layout}: {short:.2f} to {long:.2f} s, {small / 1024:.1f} to {large / 1024:.1f} MiB")
    assert long < 15 * (short + 0.01) and large - small < 9000 * 2


def test_folders_within_the_images_keep_their_own_purpose():
    for index, name in enumerate(["d/a", "d/close/b", "d/reg/c", "d/more/d", "d/_controls/a"]):
        save_image(f"{name}.png", SQUARE, index)
    found = report("dataset", images="d", concept="d/close | repeats=3", class_images="d/reg")
    listed = [(Path(entry["path"]).stem, entry["repeats"]) for entry in found["images"]]
    assert listed == [("a", 1), ("d", 1), ("b", 3)]
    assert [Path(entry["path"]).stem for entry in found["class_images"]] == ["c"]
