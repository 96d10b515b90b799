"""The reference for MOSS-Image against what its makers' code gave, in `pipeline_moss_image.py`."""

import pytest
import torch

from comparing import TOLERANCE
from reference import moss, tiny_parts
from reference.replay import relative_error

# The prediction for small_case(), and the same without the second block.
PREDICTIONS = {
    -1: [
        -1.106646, -0.857627, -0.782189, 0.39569, -1.562025, -0.62316,
        0.195798, -0.541421, 0.499717, -0.179528, 0.118804, -1.387933,
    ],
    1: [
        -0.781187, 0.105243, -0.461928, 0.844155, -2.287498, 0.780067,
        0.339297, 0.109745, 0.301076, -0.634331, 0.449873, -0.596683,
    ],
}  # fmt: skip
TIMESTEPS = {
    1: [1000],
    3: [1000, 835, 24],
    12: [1000, 980, 958, 931, 898, 858, 808, 743, 656, 533, 345, 24],
}


def small_case():
    torch.manual_seed(0)
    model = tiny_parts.randomise(moss.MOSSImageTransformer(32, 24, 2, 3, 12, latent_channels=2))
    for name, tensor in model.state_dict().items():
        tensor *= 8 if "ffn_up" in name or "ffn_gate" in name else 1  # into the activations' caps
    return model, (torch.randn(1, 2, 2, 3), torch.tensor([637.0]), torch.randn(1, 5, 12))


@pytest.mark.parametrize("skip", PREDICTIONS)
def test_the_denoiser(skip):
    model, inputs = small_case()
    found = model(*inputs, skip).detach()
    assert relative_error(found, torch.tensor(PREDICTIONS[skip])) < TOLERANCE / 10


@pytest.mark.parametrize("steps", TIMESTEPS)
def test_the_schedule(steps):
    assert [round(1000 * sigma) for sigma in moss.sampling_sigmas(steps, 5)] == [
        *TIMESTEPS[steps],
        0,
    ]
