"""Likeness: graft-cli score, and the scores of a run."""

import os
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from PIL import Image, ImageDraw, ImageOps

from files import contents, read_json, write
from harness import BUILD, MIB, ROOT, events, execute, graft, notices, of_kind, refusal, report
from hub_server import Hub
from published import download_dinov2
from reference.tiny_parts import randomise
from scenes import background, house


@pytest.fixture(scope="module")
def tiny_scorer(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scorer")
    sizes = {"hidden_size": 32, "num_attention_heads": 2, "num_hidden_layers": 1, "mlp_ratio": 2}
    config = transformers.Dinov2Config(**sizes, patch_size=14, image_size=56)
    randomise(transformers.Dinov2Model(config)).save_pretrained(folder)
    return folder


@pytest.fixture
def sampling(least):
    prompts = {"sample_prompt": ["a star", "a heart"], "sample_every": 2, "sample_steps": 2}
    return least | prompts | {"steps": 4, "checkpoint_every": 2, "prompt": "a", "output": "run"}


def save(folder, images):
    Path(folder).mkdir(exist_ok=True)
    for index, image in enumerate(images):
        image.save(f"{folder}/{index}.png")
    return images


def figures(result, key):
    return np.array([sample[key] for sample in result["samples"]])


def embed(images):
    folder = download_dinov2()
    pixels = transformers.BitImageProcessorPil.from_pretrained(folder)(images, return_tensors="pt")
    with torch.no_grad():
        tokens = transformers.Dinov2Model.from_pretrained(folder)(**pixels).pooler_output
    return torch.nn.functional.normalize(tokens).numpy()


def ball(seed, size):
    image = background(seed, size)
    box = [0.25 * size[0], 0.2 * size[1], 0.75 * size[0], 0.8 * size[1]]
    ImageDraw.Draw(image).ellipse(box, "orange", "black", 3)
    return image


def assert_agrees_with_transformers(result, dataset, images):
    own, theirs = np.split(embed(dataset + images), [len(dataset)])
    among = ((own @ own.T).sum(1) - 1) / (len(own) - 1)
    expected = [*(theirs @ own.T).mean(1), among.min(), among.max(), 1 - among.mean()]
    expected.append(1 - (theirs @ theirs.T)[np.triu_indices(len(theirs), 1)].mean())
    band = [result["dataset"][key] for key in ("low", "high", "variety")]
    difference = np.abs(
        [*figures(result, "likeness"), *band, result["variety"]] - np.array(expected)
    )
    print(expected, difference.max())
    assert difference.max() < 0.02


def test_likeness_is_that_of_transformers_and_copies_are_named():
    dataset = save("photos", [house(0, (900, 700))[0], house(1, (300, 420))[0], house(2)[0]])
    copy = ImageOps.mirror(dataset[2].crop((8, 4, 476, 396)))
    images = save("new", [house(5)[0], ball(1, (256, 256)), copy])
    write({"new/broken.png": "no image"})
    result = report("score", "new", images="photos", scorer=download_dinov2())

    assert_agrees_with_transformers(result, dataset, images)
    assert figures(result, "is_copy").tolist() == [False, False, True]
    assert result["samples"][2]["nearest"].endswith("photos/2.png")
    assert [Path(entry["path"]).name for entry in result["skipped"]] == ["broken.png"]
    said = graft("score", "new/2.png", images="photos", scorer=download_dinov2()).stdout
    assert "a copy of “2.png”" in said


@pytest.mark.full
def test_real_photos_score_as_in_transformers(shared):
    def load(folder):
        paths = sorted(folder.glob("*.jpg"))
        return [ImageOps.exif_transpose(Image.open(path)).convert("RGB") for path in paths]

    first, second, *_ = sorted(path for path in (shared / "photos").iterdir() if path.is_dir())
    result = report("score", second, images=first, scorer=download_dinov2())
    assert_agrees_with_transformers(result, load(first), load(second))


def test_with_masks_the_subject_counts_and_not_its_background():
    def on(seed, backdrop):
        image, where = house(seed, (320, 320))
        mask = Image.fromarray(where).convert("L")
        return Image.composite(image, backdrop, mask), mask

    squares = np.indices((320, 320)) // 20
    board = Image.fromarray((squares.sum(0) % 2 * 255).astype(np.uint8)).convert("RGB")
    images, masks = zip(*(on(seed, board) for seed in range(2)), strict=True)
    save("photos", images), save("masks", masks)
    save("new", [on(7, background(7, (320, 320)))[0], board])
    options = {"images": "photos", "scorer": download_dinov2()}
    whole = figures(report("score", "new", **options), "likeness")
    masked = report("score", "new", masks="masks", **options)
    subject = figures(masked, "likeness")

    print(whole, subject)
    assert masked["dataset"]["masked"] == 2
    assert subject[0] > whole[0] + 0.1 and subject[1] < whole[1] - 0.1


def test_an_image_is_judged_by_the_concept_that_it_is_most_like():
    Path("photos").mkdir()
    save("photos/1_house", [house(0)[0]]), save("photos/1_ball", [ball(0, (64, 64))])
    result = report("score", "photos", images="photos", scorer=download_dinov2())
    assert figures(result, "likeness") == pytest.approx([1, 1], abs=1e-4)
    assert result["dataset"]["low"] is None and result["variety"] > 0.1


def test_scoring_changes_no_byte_and_is_in_the_forecast(sampling, tiny_scorer):
    def learned(folder):
        paths = [*Path(folder).rglob("*.safetensors"), *Path(folder).glob("samples/*")]
        return {path.relative_to(folder): path.read_bytes() for path in paths}

    plain = events(**sampling | {"output": "plain"}, scorer=tiny_scorer, likeness="off")
    scored = events(**sampling, scorer=tiny_scorer)
    assert len(learned("run")) > 8 and learned("run") == learned("plain")
    assert [event["step"] for event in of_kind(scored, "likeness")] == [0, 2, 4]
    assert not of_kind(plain, "likeness") and not Path("plain/likeness.json").exists()
    assert [event["event"] for event in scored[-2:]] == ["recommendation", "finished"]

    (without,), (forecast,) = of_kind(plain, "started"), of_kind(scored, "started")
    assert "scoring" not in without["phases"]
    assert forecast["phases"]["scoring"]["estimated_seconds"] > 0
    assert forecast["ram_bytes"] > without["ram_bytes"] + 100 * MIB

    # Scoring afterwards gives the same.
    later = report("score", "plain")
    assert [step["samples"] for step in later["steps"]] == [
        event["samples"] for event in of_kind(scored, "likeness")
    ]
    assert later["recommendation"]["reason"] == scored[-2]["reason"]


def test_scores_follow_a_resumed_run_and_its_dataset(sampling, tiny_scorer):
    def likenesses():
        return [step["likeness"] for step in read_json(Path("run/likeness.json"))["steps"]]

    events(**sampling, scorer=tiny_scorer, stop_after=2)
    first = likenesses()
    write({"run/likeness.json": "{"})
    events(output="run", resume=True)
    assert len(likenesses()) == 3 and likenesses()[:2] == first

    ball(0, (64, 64)).save("one/ball.png")
    write({"run/samples/step-000002-1.png": "no image"})
    result = graft("score", "run")
    assert "step-000002-1.png” is not scored" in result.stderr and "Step 4: lik" in result.stdout
    assert likenesses()[0] != first[0]


def test_a_checkpoint_that_copies_is_passed_over(sampling):
    photos = save("photos", [house(seed)[0] for seed in range(3)])
    graft("train", **sampling | {"images": "photos"}, likeness="off")
    for step, images in {2: [house(8)[0], house(9)[0]], 4: [photos[1], photos[1]]}.items():
        for index, image in enumerate(images, 1):
            image.save(f"run/samples/step-{step:06}-{index}.png")
    said = graft("score", "run", scorer=download_dinov2()).stdout
    assert "Since step 4, samples copy training images, such as “1.png”." in said
    assert "Since step 4, different prompts give nearly the same image." in said
    assert f"Step 2 is recommended: {Path.cwd()}/run/checkpoints/step-000002.safetensors" in said


def test_offline_it_says_what_is_missing_and_training_goes_on(sampling, no_hub):
    stream = events(**sampling, likeness="on")
    assert stream[-1]["event"] == "finished" and not of_kind(stream, "likeness")
    assert notices(stream).count("DINOv2 Small (84") == 2  # that it is fetched, and that it is not
    assert "Training goes on" in notices(stream)
    assert "not on this computer" in graft("score", "run", status=None).stderr


def test_nothing_is_downloaded_unasked(sampling, tiny_scorer, monkeypatch):
    hub = Hub(tiny_scorer, "facebook/dinov2-small")
    with hub.serving(monkeypatch):
        assert "--likeness on" in graft("train", **sampling).stdout
        assert "scoring" in report("plan", **sampling, likeness="on")["phases"]
        assert hub.log == []
        assert of_kind(events(**sampling | {"output": "asked"}, likeness="on"), "likeness")
        hub.log.clear()
        assert of_kind(events(**sampling | {"output": "later"}), "likeness")
        assert hub.log == []


def test_wrong_calls_are_refused(least, tiny_scorer):
    options = {"images": "one", "scorer": tiny_scorer}
    write({"empty/a.txt": "a", "broken.png": "no image"})
    before = contents(Path("one"))
    assert "needs a run folder" in refusal("score", **options)
    assert "needs a run folder" in refusal("score", "one")
    assert "no file “gone.png”" in refusal("score", "gone.png", **options)
    assert "no images to score" in refusal("score", "empty", **options)
    assert "Every file was skipped" in refusal("score", "broken.png", **options)
    assert "needs DINOv2" in refusal("score", "one", images="one", scorer="none")
    graft("train", **least, prompt="a", output="run")
    assert "no samples" in refusal("score", "run")
    assert contents(Path("one")) == before


def test_the_window_charts_likeness_and_recommends():
    program = BUILD / "tests" / "test-scoring"
    if not program.exists():
        pytest.skip("this build has no window")
    settings = {
        "GRAFT_VISION_CACHE": str(download_dinov2().parents[2]),
        "G_DEBUG": "fatal-warnings",
    }
    settings |= {"G_TEST_SRCDIR": str(ROOT / "tests")}
    line = [ROOT / "build-aux" / "headless", program]
    result = execute(line, timeout=600, env=os.environ | settings)
    assert "ok 3 /scoring/" in result.stdout and "SKIP" not in result.stdout
