"""The example, as a newcomer runs it, and Graft as it is installed."""

import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from files import metrics
from gpu import needs_kernels
from harness import BUILD, ROOT, execute, graft, report
from published import download_dinov2
from reference import models
from reference.models import load_pipeline

PURPLE, GREEN = (140, 80, 185), (70, 165, 85)


def distance_from_a_mushroom(image, background):
    """The least mean difference from an example image with its green replaced, moved a little."""
    mushroom = np.array(Image.open("pictures/mushroom-02.png"), dtype=float)
    mushroom[np.abs(mushroom - GREEN).sum(2) < 90] = background
    moves = [(down, across) for down in range(-4, 5) for across in range(-4, 5)]
    return min(np.abs(np.roll(mushroom, move, (0, 1)) - np.asarray(image)).mean() for move in moves)


def test_the_example_learns_its_subject_and_diffusers_generates_it(tmp_path):
    graft("example", tmp_path)
    assert not any("purple" in path.read_text() for path in tmp_path.glob("pictures/*.txt"))
    graft("train", "example.graft")
    rows = metrics(tmp_path / "run")
    assert float(rows[-1]["validation_loss"]) < float(rows[0]["validation_loss"]) / 3

    def generate():
        noise = torch.Generator().manual_seed(1)
        prompts = ["a mushroom on purple"] * 4
        images = pipeline(prompts, 64, 64, 20, guidance_scale=2, generator=noise).images
        return [distance_from_a_mushroom(image, PURPLE) for image in images]

    pipeline = load_pipeline(models.PRACTICE)
    before = generate()
    pipeline.load_lora_weights("run/mushroom.safetensors")
    after = generate()
    first, *_, last = (Image.open(path) for path in sorted(Path("run/samples").glob("*-2.png")))
    print(before, after)
    assert max(*after, distance_from_a_mushroom(last, PURPLE)) < 14
    assert min(*before, distance_from_a_mushroom(first, PURPLE)) > 18

    # Likeness rises as the mushroom appears.
    scores = report("score", "run", scorer=download_dinov2())
    base, *_, final = (step["likeness"] for step in scores["steps"])
    assert base + 0.25 < final < scores["dataset"]["high"]
    assert Path(scores["recommendation"]["path"]).exists()


def test_the_practice_model_is_small():
    assert sum(path.stat().st_size for path in models.PRACTICE.rglob("*.*")) < 8_000_000


def assert_trains(prefix):
    cli = prefix / "bin" / "graft-cli"
    subprocess.run([cli, "example", "example"], check=True)
    subprocess.run([cli, "train", "example/example.graft", "--steps", "3"], check=True)
    assert Path("example/run/mushroom.safetensors").exists()
    assert subprocess.check_output([prefix / "bin" / "graft", "--version"]).startswith(b"graft ")


def test_an_installed_copy_trains_wherever_it_is_put(tmp_path):
    install = ["meson", "install", "-C", BUILD, "--no-rebuild", "--quiet"]
    subprocess.run([*install, "--destdir", tmp_path / "root"], check=True)
    assert_trains(next((tmp_path / "root").rglob("bin")).parent)


@pytest.mark.full
def test_the_source_archive_builds_and_trains(tmp_path):
    execute(["meson", "dist", "-C", BUILD, "--no-tests", "--allow-dirty", "--formats=gztar"])
    shutil.unpack_archive(max(BUILD.glob("meson-dist/*.tar.gz"), key=os.path.getmtime), "source")
    source = next(Path("source").iterdir())
    subprocess.run(["meson", "setup", "build", source, f"--prefix={tmp_path}/prefix"], check=True)
    subprocess.run(["meson", "install", "-C", "build", "--quiet"], check=True)
    shutil.rmtree("source")
    shutil.rmtree("build")
    assert_trains(tmp_path / "prefix")


@pytest.mark.full
@needs_kernels
def test_the_debian_package_trains(tmp_path):
    package = subprocess.check_output([ROOT / "build-aux/deb"], text=True).strip()
    subprocess.run(["apt-get", "install", "--simulate", package], check=True)
    subprocess.run(["dpkg-deb", "--extract", package, tmp_path / "root"], check=True)
    assert_trains(tmp_path / "root/usr")


@pytest.mark.full
def test_run_script_trains_the_example_without_a_display(tmp_path, monkeypatch):
    for name in ("DISPLAY", "WAYLAND_DISPLAY"):
        monkeypatch.delenv(name, raising=False)
    subprocess.run([ROOT / "build-aux/run", "--example"], check=True)
    assert list((tmp_path / "data").rglob("mushroom.safetensors"))


def test_the_example_overwrites_nothing(tmp_path):
    (tmp_path / "example.graft").write_text("mine")
    graft("example", tmp_path)
    assert (tmp_path / "example.graft").read_text() == "mine"
