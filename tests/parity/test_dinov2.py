"""DINOv2 against transformers, with its own processor."""

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

from gpu import simulate
from harness import BUILD, execute, full
from published import download_dinov2
from reference.replay import relative_error
from reference.tiny_parts import randomise
from scenes import background, house, overlap


def probe(what, model, images, device="cpu"):
    for index, image in enumerate(images):
        image.save(f"{index}.png")
    line = [BUILD / "tests/probe-embedder", what, "floats", device, model]
    line = [*map(str, line), *(f"{index}.png" for index in range(len(images)))]
    execute(line) if device == "cpu" else simulate("", line)
    return torch.from_numpy(np.fromfile("floats", np.float32)).view(len(images), -1)


def tokens(model, image, **changes):
    settings = {"size": {"shortest_edge": 256}, "crop_size": 224, "resample": 3}
    settings |= {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
    kind = transformers.BitImageProcessorPil
    is_published = (model / "preprocessor_config.json").exists()
    processor = kind.from_pretrained(model) if is_published else kind(**settings)
    pixels = processor(image, return_tensors="pt", **changes)
    with torch.no_grad():
        return transformers.Dinov2Model.from_pretrained(model)(**pixels).last_hidden_state[0]


def compare(model, device, bound, sizes, patch=None):
    images = [house(seed, size)[0] for seed, size in enumerate(sizes)]
    for ours, image in zip(probe("embed", model, images, device), images, strict=True):
        assert relative_error(ours, tokens(model, image)[0]) < bound
    if patch:
        image = house(0, (32 * patch, 32 * patch))[0]
        theirs = tokens(model, image, do_resize=False, do_center_crop=False)
        ours = probe("patches", model, [image], device).view(theirs.shape)
        assert relative_error(ours, torch.nn.functional.normalize(theirs)) < bound


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_tiny_model(tmp_path, device):
    sizes = {"hidden_size": 32, "num_attention_heads": 2, "num_hidden_layers": 2, "mlp_ratio": 2}
    config = transformers.Dinov2Config(**sizes, patch_size=8, image_size=72)
    randomise(transformers.Dinov2Model(config)).save_pretrained(tmp_path / "tiny")
    compare(tmp_path / "tiny", device, 1e-4, [(97, 131)], patch=8 if device == "cpu" else None)


@pytest.mark.parametrize("device", ["cpu", full("cuda")])
def test_the_published_model(device):
    sizes = [(640, 427), (201, 333)] if device == "cpu" else [(640, 427)]
    compare(download_dinov2(), device, 1e-3, sizes, patch=14 if device == "cpu" else None)


def test_a_click_selects_what_is_under_it():
    image, where = house(3, (448, 448), centred=True)
    where = np.asarray(Image.fromarray(where).resize((64, 64)))
    selected, everything = probe("select", download_dinov2(), [image, background(1, (90, 70))]) > 0
    selected = selected.view(64, 64).numpy()
    assert selected[32, 32] and overlap(selected, where) > 0.5
    assert everything.view(64, 64)[32, 32]
