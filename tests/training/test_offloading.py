"""The six memory toggles and the budget change where tensors lie, and never a bit of the LoRA."""

import itertools
import os
import re

import pytest

from files import lora
from gpu import ask, on_cuda, on_gpu
from harness import full, graft, mostly_full, refusal, report
from memory_settings import BLIND, EVERY_CASE, PAIRWISE, TOGGLES, assert_all_identical, switches
from tiny_data import MEDIUM, SHORT, WIDE, dataset, save_image

VARIED = {"flip": True, "caption_dropout": 0.3, "layers": "all", "checkpoint_every": 0}
VARIANTS = ["sd2", "klein", "image-to-image", "flux2-dev", "z-image", "qwen-image", "sdxl"]


def test_the_pairwise_cases_hold_every_pair():
    for a, b in itertools.combinations(range(8), 2):
        assert len({(case[a], case[b]) for case in PAIRWISE}) == 4


def least_run(family, tiny):
    options = {"images": dataset([SHORT, MEDIUM]), "resolution": 48, "steps": 3, "rank": 3}
    if family == "image-to-image":
        for index in range(2):
            save_image(f"sources/image{index}.png", WIDE, 9 + index)
        options["reference_images"] = "sources"
    model = tiny("klein" if family == "image-to-image" else family)
    return options | VARIED | {"model": model, "learning_rate": 0.01, "hold_out": 0}


@pytest.mark.parametrize("cases", [PAIRWISE, full(EVERY_CASE)], ids=["pairwise", "all"])
def test_toggles_validation_and_resuming_leave_the_lora_identical(run, cases):
    options = {"batch_size": 2, "accumulate": 2, "steps": 3, "resolution": 32}
    assert_all_identical(cases, run | VARIED | options)


@pytest.mark.parametrize("family", mostly_full(VARIANTS[1:], "z-image", "qwen-image", "sdxl"))
def test_every_family_pairwise(family, tiny):
    assert_all_identical(PAIRWISE, least_run(family, tiny))


@pytest.mark.full
@pytest.mark.parametrize("family", VARIANTS)
def test_pairwise_on_the_simulated_gpu(family, tiny):
    options = least_run(family, tiny) | {"resolution": 32, "steps": 2}
    assert_all_identical(PAIRWISE, options, on_cuda)


def test_the_vae_is_there_when_offloading_meets_cached_latents(tiny):
    options = least_run("qwen-image", tiny) | {"resolution": 16, "steps": 2}
    assert_all_identical([(True, True, False, True, True, False, True, False)], options, on_cuda)


def test_pixels_and_references_reach_an_offloaded_vae_without_caches(tiny):
    options = least_run("image-to-image", tiny) | {"resolution": 16, "steps": 1}
    assert_all_identical([(False, False, False, True, True, True, False, False)], options, on_cuda)


def test_each_kind_of_offloading_moves_bytes_and_frees_memory(tiny):
    options = least_run("klein", tiny) | {"resolution": 512, "device": "cuda"}
    on_gpu("", "train", **options | {"output": "self-test", "resolution": 16, "steps": 1}, **BLIND)

    def counts(name, steps=3):
        toggles = switches([True, True] + [key == name for key in TOGGLES[2:]]) | BLIND
        changes = {"output": f"{name}{steps}", "steps": steps}
        counted = on_gpu("--count", "train", **options | toggles | changes).counts
        assert ask("", "plan", **options, **toggles)["vram_bytes"] == counted["peak_bytes"]
        return counted

    counts("fills-the-caches", 6)
    plain, weights, activations = map(counts, ["none", "offload_weights", "offload_activations"])
    assert weights["uploaded_bytes"] > plain["uploaded_bytes"]
    assert weights["downloaded_bytes"] == plain["downloaded_bytes"]
    assert weights["allocations"] == counts("offload_weights", 6)["allocations"]
    assert activations["downloaded_bytes"] > plain["downloaded_bytes"]
    # A tiny model's peak is its VAE's, so the denoiser's share shows only in the plan.
    options |= {"offload_encoders": "on", "recompute": "off"}
    kept, offloaded = (ask("", "plan", **options, offload_activations=x) for x in ("off", "on"))
    assert offloaded["vram"]["arena_bytes"] < kept["vram"]["arena_bytes"]


def test_a_run_goes_on_when_pinning_fails(tiny):
    options = least_run("qwen-image", tiny) | {"resolution": 32, "steps": 2} | BLIND
    options |= switches([True] * 6) | {"device": "cuda"}
    on_gpu("", "train", **options, output="pinned")

    # The GPU's own staging buffers are pinned first, and it cannot do without those.
    for call in itertools.count(1):
        gpu = f"--fail cuMemHostAlloc:{call}"
        result = on_gpu(gpu, "train", status=None, **options, output=f"run{call}")
        if result.returncode == 0:
            break
    assert "could not be pinned" in result.stderr
    on_gpu(f"--fail cuMemHostAlloc:{call + 1}", "train", **options, output="next")
    assert lora(f"run{call}") == lora("next") == lora("pinned")


def test_a_tighter_budget_recomputes_more_and_changes_nothing(run):
    options = run | {"resolution": 256, "steps": 1, "batch_size": 4, "layers": "all"} | BLIND
    options |= {"images": dataset([SHORT] * 4, (256, 256)), "hold_out": 0}
    del options["output"]
    most, least = (report("plan", **options, recompute=state)["ram"] for state in ("off", "on"))
    assert least["arena_bytes"] < most["arena_bytes"]

    roomy = report("plan", **options)
    assert not any(roomy[key] for key in TOGGLES[2:])
    budget = (roomy["ram_bytes"] - (most["arena_bytes"] - least["arena_bytes"]) / 4) / 2**30
    tight = report("plan", **options, ram=f"{budget:.6f}")
    assert tight["fits"] and 0 < tight["recomputed_blocks"] < tight["blocks"]

    graft("train", **options, output="roomy")
    graft("train", **options, output="tight", ram=f"{budget:.6f}")
    assert lora("roomy") == lora("tight")


def test_what_cannot_fit_is_refused_with_a_change_that_fits(run):
    run |= {"resolution": 1024, "batch_size": 4, "recompute": "off"}
    run |= {"images": dataset([SHORT] * 4, (1024, 1024)), "hold_out": 0}
    on = report("plan", **run | {"recompute": "on"})["ram_bytes"] / 2**30

    for share, expected in ((1.05, "--recompute auto"), (0.8, "--batch-size")):
        run["ram"] = f"{share * on:.3f}"
        (flags,) = re.findall(r"It would fit with (.*)\.$", refusal("train", **run))
        assert flags.startswith(expected) and not os.path.exists(run["output"])
        assert not report("plan", **run)["fits"]
        changes = {key.replace("-", "_"): x for key, x in re.findall(r"--(\S+) (\S+)", flags)}
        assert report("plan", **run | changes)["fits"]
        run["recompute"] = "auto"
