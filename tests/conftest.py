import functools
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from files import write
from harness import SHARED
from hub_server import ID, Hub
from reference import captioners, families, models, wan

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


@pytest.fixture
def no_hub(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
    monkeypatch.delenv("HF_HUB_CACHE", raising=False)


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """tiny(name) is the folder of a tiny random model. Tests share it: change only a copy."""

    @functools.cache
    def save(name, published=None):
        folder = tmp_path_factory.mktemp("tiny")
        if name in captioners.VARIANTS:
            return captioners.save_tiny(name, folder)
        if name in families.VARIANTS:
            return families.save_tiny(name, folder, published)
        return (wan if name in wan.VARIANTS else models).save_tiny(name, folder)

    return save


@pytest.fixture(scope="session")
def sd1(tiny):
    return tiny("sd1")


@pytest.fixture(scope="session")
def image_dir(tmp_path_factory):
    folder = tmp_path_factory.mktemp("images")
    rng = np.random.default_rng(1)
    for index, (size, caption) in enumerate(zip(SIZES, CAPTIONS, strict=True)):
        coarse = Image.fromarray(rng.integers(30, 226, (7, 7, 3), dtype=np.uint8))
        coarse.resize(size, Image.Resampling.BILINEAR).save(folder / f"{index}.png")
        if caption:
            (folder / f"{index}.txt").write_text(caption)
    return folder


@pytest.fixture
def run(sd1, image_dir, tmp_path):
    """The options of a short run."""
    paths = {"model": sd1, "images": image_dir, "output": tmp_path / "run"}
    return paths | {"prompt": "a picture", "steps": 6, "rank": 3, "learning_rate": 0.01}


@pytest.fixture
def hub(sd1, run, tmp_path, monkeypatch):
    hub = Hub(Path(shutil.copytree(sd1, tmp_path / "served")))
    for twin in ("diffusion_pytorch_model.bin", "diffusion_pytorch_model.fp16.safetensors"):
        (hub.folder / "unet" / twin).write_text("unwanted")
    run |= {"model": ID, "steps": 1}
    with hub.serving(monkeypatch):
        yield hub


@pytest.fixture
def least(image_dir):
    """The options of the least run that there is, on the model that computes least."""
    write({"one/0.png": (image_dir / "0.png").read_bytes()})
    return {"model": "practice", "images": "one", "resolution": 16, "steps": 1, "batch_size": 1}
