"""`graft-cli grid`, and prompts with their own settings. A cell must be what `sample` generates."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from harness import graft, refusal, report

GAP = 6  # between the cells of a sheet


def pixels(path):
    return np.asarray(Image.open(path).convert("RGB"), dtype=int)


def cells(path, made):
    """They fill the sheet's lower right, and 32 pixels are enlarged to 128."""
    sheet, pitch = pixels(path), 128 + GAP
    sheet = sheet[-pitch * len(made["rows"]) :, -pitch * len(made["columns"]) :]
    return [
        [sheet[y : y + 128 : 4, x : x + 128 : 4] for x in range(0, sheet.shape[1], pitch)]
        for y in range(0, sheet.shape[0], pitch)
    ]


def sample(**options):
    usual = {"model": "practice", "resolution": 32, "sample_steps": 2, "prompt": "a star"}
    graft("sample", output="one.png", **usual | options)
    return pixels("one.png")


def assert_close(cell, expected):
    """A strength is applied to other numbers than in `sample`, which may round the other way."""
    assert np.abs(cell - expected).max() <= 1


@pytest.fixture
def train(least):
    def train(output, **options):
        usual = {"steps": 2, "checkpoint_every": 1, "resolution": 32, "learning_rate": 0.03}
        usual |= {"sample_steps": 2, "validate_every": 0, "rank": 4, "prompt": "a star"}
        graft("train", output=output, **least | usual | options)

    return train


@pytest.mark.parametrize("adapter", ["lora", "dora", "lokr"])
def test_checkpoints_by_strengths(train, adapter):
    train("run", adapter=adapter)
    made = report("grid", "run", rows="strength", strengths="0.7,-1", output="grid.png")
    assert made["columns"] == ["Base model", "Step 1", "Step 2"]
    assert made["rows"] == ["Strength 0.7", "Strength -1"]
    assert made["models_loaded"] == 1 and (made["times_planned"] == 1 or adapter == "dora")
    grid = cells("grid.png", made)
    assert np.abs(grid[0][2] - grid[0][0]).max() > 8
    assert_close(grid[1][0], sample())
    assert_close(grid[0][2], sample(lora="run/lora.safetensors", lora_strength=0.7))
    first = "run/checkpoints/step-000001.safetensors"
    assert_close(grid[1][1], sample(lora=first, lora_strength=-1))
    assert (pixels("grid.png")[:104] < 128).any(), "the titles are missing"


def test_runs_of_other_ranks_share_their_plans_and_show_their_stars(train):
    train("low", rank=2, alpha=1)
    train("high", rank=8)
    stars = {"version": 1, "checkpoints": [1], "images": []}
    Path("low/stars.json").write_text(json.dumps(stars))
    made = report("grid", "low", "high", columns="seed", rows="run", seeds="3,4", output="grid.png")
    assert made["rows"] == ["Base model", "low, step 1", "high, step 2"]
    assert made["times_planned"] == 1
    grid = cells("grid.png", made)
    assert_close(grid[1][1], sample(lora="low/checkpoints/step-000001.safetensors", seed=4))
    assert_close(grid[2][0], sample(lora="high/lora.safetensors", seed=3))


def test_prompts_have_their_own_settings(train):
    own = "a star --d 9 --s 3 --l 4 --n red"
    train("run", sample_prompt=["a moon --w 48 --h 16 --l 1", own])
    settings = {"seed": 9, "sample_steps": 3, "guidance": 4, "negative_prompt": "red"}
    expected = sample(lora="run/lora.safetensors", **settings)
    assert pixels("run/samples/step-000002-1.png").shape == (16, 48, 3)
    assert_close(pixels("run/samples/step-000002-2.png"), expected)
    made = report("grid", "run", output="grid.png")
    assert_close(cells("grid.png", made)[1][2], expected)


def test_a_preview_model_generates_the_cells_as_it_does_the_samples(train):
    train("run", sample_prompt=["a star"], preview_model="practice")
    made = report("grid", "run", checkpoints=2, output="grid.png")
    assert_close(cells("grid.png", made)[0][1], pixels("run/samples/step-000002-1.png"))


def test_bad_calls_are_refused(train, least):
    train("run")
    Path("taken.png").write_text("mine")
    for options, part in [
        ({"output": "taken.png"}, "--overwrite"),
        ({"output": "grid.jpg"}, ".png"),
        ({"rows": "checkpoint"}, "the same thing"),
        ({"seeds": "1,2"}, "“seed”"),
        ({"strengths": "strong"}, "“strong”"),
        ({"checkpoints": 7}, "step 7"),
        ({"sample_prompt": ["a --w 33"]}, "multiples of"),
        ({"rows": "seed", "seeds": ",".join(map(str, range(400)))}, "at most 1000"),
    ]:
        assert part in refusal("grid", "run", **{"output": "grid.png"} | options)
    assert "“absent”" in refusal("grid", "absent", output="grid.png")
    assert "“wide”" in refusal("plan", sample_prompt=["a --w wide"], prompt="a", **least)
    assert Path("taken.png").read_text() == "mine" and not Path("grid.png").exists()
