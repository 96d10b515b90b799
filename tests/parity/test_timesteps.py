"""Timestep sampling, shifts, loss weights and noise, against the scripts of diffusers."""

import math

import pytest
import torch
from diffusers import DDPMScheduler
from diffusers.training_utils import (
    compute_density_for_timestep_sampling,
    compute_loss_weighting_for_sd3,
    compute_snr,
)

from comparing import assert_step_matches
from harness import full
from reference.replay import relative_error
from reference.replay_families import samples
from tiny_data import MEDIUM, SHORT, dataset
from traced import train


def sigmas(traces):
    return torch.cat([trace["timesteps"] for trace in traces]).double() / 1000


def largest_gap(first, second):
    """The Kolmogorov-Smirnov distance between two samples."""
    both = torch.cat([first, second])
    shares = [torch.searchsorted(x.sort().values, both) / len(x) for x in (first, second)]
    return (shares[0] - shares[1]).abs().max()


UNSHIFTED = {"shift": 1, "dynamic_shift": "off"}


@pytest.mark.parametrize(
    ("scheme", "settings"),
    [
        ("logit-normal", {"logit_mean": 0.8, "logit_std": 0.5}),
        full("uniform", {}),
        full("mode", {"mode_scale": 1.29}),
        full("logit-normal", {"logit_mean": -1, "logit_std": 2}),
        full("mode", {"mode_scale": -0.8}),
    ],
)
def test_timesteps_follow_the_distributions_of_the_scripts(tiny, scheme, settings):
    options = {"batch_size": 32, "steps": 32, "resolution": 32, "timesteps": scheme} | UNSHIFTED
    options["hold_out"] = 0
    sampled = sigmas(train(tiny("z-image-turbo"), dataset(["a"] * 32), **options, **settings))
    assert len(sampled) == 1024 and sampled.min() >= 0.001 - 1e-9 and sampled.max() <= 1

    torch.manual_seed(0)
    place = compute_density_for_timestep_sampling(scheme.replace("-", "_"), 200_000, **settings)
    expected = torch.linspace(1, 0.001, 1000).double()[(1000 * place).long().clamp(0, 999)]
    # The right distribution is further away than this once in a thousand seeds.
    assert largest_gap(sampled, expected) < 1.95 / math.sqrt(len(sampled))


@pytest.mark.parametrize(
    ("variant", "shift", "line"),
    [
        ("qwen-image", 2.5, None),
        ("qwen-image", None, (0.9, 8192)),
        ("z-image", None, (1.15, 4096)),
        ("klein", None, (1.15, 4096)),
    ],
)
def test_shift_moves_the_same_timesteps(tiny, variant, shift, line):
    """A dynamic μ rises from 0.5 at 256 tokens to the end of `line`: its value and tokens there."""
    folder, images = tiny(variant), dataset([SHORT])
    options = {"steps": 4, "timesteps": "uniform"}
    plain = sigmas(train(folder, images, **options, **UNSHIFTED, output="plain"))
    options |= {"shift": shift, "dynamic_shift": "off"} if shift else {"dynamic_shift": "on"}
    traces = train(folder, images, **options)

    if line:
        tokens = traces[0]["pixels"][0, 0].numel() / 16**2
        shift = math.exp(0.5 + (line[0] - 0.5) * (tokens - 256) / (line[1] - 256))
    expected = shift * plain / (1 + (shift - 1) * plain)
    assert sigmas(traces).tolist() == pytest.approx(expected.tolist(), rel=1e-5)


@pytest.mark.parametrize(
    ("variant", "settings", "shift"),
    [
        ("z-image", {}, 2),
        ("z-image", {"dynamic_shift": "off"}, 6),
        ("klein", {}, 2),
        ("qwen-image", {}, 2.2),
    ],
)
def test_a_family_trains_at_its_own_shift(tiny, variant, settings, shift):
    folder, images = tiny(variant), dataset([SHORT])
    plain = sigmas(train(folder, images, steps=3, **UNSHIFTED, output="plain"))
    expected = shift * plain / (1 + (shift - 1) * plain)
    found = sigmas(train(folder, images, steps=3, **settings))
    assert found.tolist() == pytest.approx(expected.tolist(), rel=1e-5)


@pytest.mark.parametrize("weighting", ["none", "sigma-sqrt", "cosmap"])
def test_weightings_of_the_scripts(tiny, weighting):
    folder = tiny("z-image-turbo")
    traces = train(folder, dataset([SHORT, MEDIUM]), batch_size=2, weighting=weighting)
    for _, step in (part for trace in traces for part in samples(trace)):
        expected = compute_loss_weighting_for_sd3(weighting.replace("-", "_"), sigmas([step]))
        assert step["loss_weights"].item() == pytest.approx(expected.item(), rel=1e-5)
    assert_step_matches(folder, traces[-1])


@pytest.mark.parametrize("prediction", ["noise", "velocity"])
def test_min_snr(sd1, prediction):
    images = dataset([SHORT] * 8)
    traces = train(sd1, images, resolution=16, batch_size=8, min_snr=5, prediction=prediction)
    scheduler = DDPMScheduler.from_pretrained(sd1, subfolder="scheduler")
    snr = compute_snr(scheduler, torch.cat([trace["timesteps"] for trace in traces]).long())
    expected = snr.clamp(max=5) / (snr + (prediction == "velocity"))
    assert (snr > 5).any() and (snr < 5).any()
    assert relative_error(torch.cat([trace["loss_weights"] for trace in traces]), expected) < 1e-4


@pytest.mark.parametrize("family", ["sd1", full("klein")])
def test_noise_offset_and_timestep_range(tiny, family):
    folder, images = tiny(family), dataset([SHORT] * 16)
    options = {"resolution": 32, "batch_size": 16, "steps": 4}
    plain = train(folder, images, **options)
    options |= {"output": "other", "trace": "other-trace", "noise_offset": 0.1}
    changed = train(folder, images, **options, min_timestep=300, max_timestep=700)

    offsets = torch.cat([b["noise"] - a["noise"] for a, b in zip(plain, changed, strict=True)])
    if family == "klein":
        offsets = torch.nn.functional.pixel_shuffle(offsets, 2)
    assert offsets.std((2, 3)).max() < 1e-6
    assert offsets[..., 0, 0].std().item() == pytest.approx(0.1, rel=0.15)

    before, after = (torch.cat([trace["timesteps"] for trace in ts]) for ts in (plain, changed))
    assert 300 <= after.min() < 340 and 660 < after.max() < 700
    assert (after[before.argsort()].diff() >= -1).all() and len(after.unique()) > 50
