import functools

import numpy as np
import pytest
from PIL import Image

from harness import BUILD, SHARED
from reference import families, models

CAPTIONS = ["A red Star, on blue!", "zwölf Boxkämpfer 🥊", "", "one " * 90, "it's 42", "猫"]
SIZES = [(80, 80), (97, 71), (71, 97), (64, 64), (130, 95), (75, 70)]


@pytest.fixture(autouse=True)
def private_folders(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    monkeypatch.setenv("LC_ALL", "C.UTF-8")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.delenv("LANGUAGE", raising=False)
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip("the shared data is absent")
    return SHARED


@pytest.fixture(scope="session")
def verdicts(tmp_path_factory):
    if "GRAFT_CUDA_VERSION 0" in (BUILD / "build-config.h").read_text():
        pytest.skip("this build has no CUDA kernels")
    return tmp_path_factory.mktemp("verdicts")


@pytest.fixture
def remembered(verdicts, tmp_path):
    """Tests on the simulated GPU share the self-test's verdicts, except those that unlink this."""
    link = tmp_path / "cache/graft/self-tests"
    link.parent.mkdir(parents=True)
    link.symlink_to(verdicts)
    return link


@pytest.fixture(scope="session")
def sd1(tmp_path_factory):
    """In fp32, spelled as published models are."""
    folder = tmp_path_factory.mktemp("sd1")
    models.tiny_pipeline(1).save_pretrained(folder)
    models.respell_as_published(folder)
    return folder


@pytest.fixture(scope="session")
def sd2(tmp_path_factory):
    """In fp32 and in shards, spelled as diffusers saves it today."""
    folder = tmp_path_factory.mktemp("sd2")
    models.tiny_pipeline(2).save_pretrained(folder, max_shard_size="200KB")
    assert list(folder.glob("unet/*.index.json"))
    return folder


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """tiny(name) is the folder of one of families.VARIANTS. Tests share it: change only a copy."""

    @functools.cache
    def folder(name, published=None):
        return families.save_tiny(name, tmp_path_factory.mktemp("tiny"), published)

    return folder


@pytest.fixture(scope="session")
def pictures(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pictures")
    rng = np.random.default_rng(1)
    for index, (size, caption) in enumerate(zip(SIZES, CAPTIONS, strict=True)):
        coarse = Image.fromarray(rng.integers(30, 226, (7, 7, 3), dtype=np.uint8))
        coarse.resize(size, Image.Resampling.BILINEAR).save(folder / f"{index}.png")
        if caption:
            (folder / f"{index}.txt").write_text(caption)
    return folder


@pytest.fixture
def run(sd1, pictures, tmp_path):
    """The options of a short run."""
    return {
        "model": sd1,
        "images": pictures,
        "prompt": "a picture",
        "output": tmp_path / "run",
        "steps": 6,
        "rank": 3,
        "learning_rate": 0.01,
    }
