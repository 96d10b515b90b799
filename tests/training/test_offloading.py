"""The six memory toggles and the budget change where tensors lie, and never a bit of the LoRA."""

import functools
import itertools
import os
import re

import pytest

from files import lora
from gpu import ask, on_cuda, on_gpu
from harness import GIB, MIB, full, graft, mostly_full, refusal, report
from memory_settings import BLIND, EVERY_CASE, PAIRWISE, TOGGLES, assert_all_identical, switches
from tiny_data import MEDIUM, SHORT, WIDE, dataset, save_image

VARIED = {"flip": True, "caption_dropout": 0.3, "layers": "all", "checkpoint_every": 0}
EDITS = ["flux1-kontext", "qwen-2.1", "qwen-edit-2511"]
VARIANTS = ["sd2", "klein", "image-to-image", "flux2-dev", "z-image", "qwen-image", "sdxl"]
VARIANTS += ["krea2", "flux1-dev", "chroma", "flux3", "anima", "moss", *EDITS]
FAMILIES = ["klein", "z-image", "qwen-image", "sdxl"]
ARITHMETIC = {"fp32": {"precision": "fp32"}, "bf16": {"precision": "bf16"}}
ARITHMETIC["int8"] = ARITHMETIC["bf16"] | {"int8_products": True}


def test_the_pairwise_cases_hold_every_pair():
    for a, b in itertools.combinations(range(8), 2):
        assert len({(case[a], case[b]) for case in PAIRWISE}) == 4


def least_run(family, tiny):
    options = {"images": dataset([SHORT, MEDIUM]), "resolution": 48, "steps": 3, "rank": 3}
    options |= {"resolution": 64} if family == "qwen-2.1" else {}  # a multiple of 32
    if family in ("image-to-image", *EDITS):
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


def levels_of(plan):
    return plan["elementwise_blocks"] > 0, plan["recomputed_blocks"] > 0


def assert_budgets_change_nothing(options, memory, plan, train, reserved=0, very=0.85):
    """With @memory a little short, and very short, of what keeping everything takes."""
    most, least = (plan(**options, recompute=state)[f"{memory}_bytes"] for state in ("off", "on"))
    roomy = plan(**options)
    assert least < most and not any(roomy[key] for key in TOGGLES[2:])
    train("train", **options, output="roomy")

    for share, levels in ((0.1, (True, False)), (very, (True, True))):
        budget = {memory: f"{(reserved + most - share * (most - least)) / GIB:.9f}"}
        tight = plan(**options | budget)
        assert tight["fits"] and tight["recompute"] and levels_of(tight) == levels
        assert tight["elementwise_blocks"] + tight["recomputed_blocks"] <= tight["blocks"]
        train("train", **options | budget, output=f"tight{share}")
        assert lora(f"tight{share}") == lora("roomy")


def test_a_tighter_budget_recomputes_more_and_changes_nothing(run):
    options = run | {"resolution": 256, "steps": 1, "batch_size": 4, "layers": "all"} | BLIND
    options |= {"images": dataset([SHORT] * 4, (256, 256)), "hold_out": 0}
    del options["output"]
    assert_budgets_change_nothing(options, "ram", functools.partial(report, "plan"), graft)


def crowded_run(family, arithmetic, tiny, resolution):
    """A batch that needs more memory than the VAE does, at a rank that a GPU fuses."""
    options = {"model": tiny(family), "images": dataset([SHORT] * 8), "hold_out": 0, "steps": 2}
    options |= {"resolution": resolution, "batch_size": 8, "layers": "all", "rank": 8}
    return options | ARITHMETIC[arithmetic] | BLIND


def level_cases(families, arithmetics, *quick):
    cases = itertools.product(families, arithmetics)
    return [case if case in quick else full(*case) for case in cases]


@pytest.mark.parametrize(
    ("family", "arithmetic"), level_cases(FAMILIES, ARITHMETIC, ("klein", "fp32"))
)
def test_every_level_of_recomputation_in_a_family(family, arithmetic, tiny):
    options = crowded_run(family, arithmetic, tiny, 512 if family == "qwen-image" else 384)
    # In that case, repeating elementwise work alone saves nine tenths of what can be saved.
    very = 0.95 if (family, arithmetic) == ("qwen-image", "bf16") else 0.85
    plan = functools.partial(report, "plan")
    assert_budgets_change_nothing(options, "ram", plan, graft, very=very)


@pytest.mark.parametrize(
    ("family", "arithmetic"), level_cases(FAMILIES, ["bf16", "int8"], ("sdxl", "bf16"))
)
def test_every_level_of_recomputation_on_the_simulated_gpu(family, arithmetic, tiny):
    options = crowded_run(family, arithmetic, tiny, 32 if family == "klein" else 64)
    options |= {"device": "cuda", "steps": 1}
    options |= dict.fromkeys(("offload_weights", "offload_activations", "offload_encoders"), "off")

    # --vram takes no less than 1 GiB, so the card itself is that small.
    def plan(vram=8, **options):
        return ask(f"--vram {vram}", "plan", **options)

    def train(*words, vram=8, **options):
        kernels = on_cuda(*words, gpu=f"--vram {vram}", **options).counts["kernels"]
        launched = " ".join(name for name, kernel in kernels.items() if kernel["launches"])
        assert "lora_down" in launched and (arithmetic != "int8" or "and_quantise" in launched)

    train("train", **options | {"batch_size": 1}, output="measures-the-driver")
    assert_budgets_change_nothing(options, "vram", plan, train, plan(**options)["driver_bytes"])


def test_a_run_fits_in_any_ram_between_its_least_and_its_most(run):
    """The plans of many buckets take RAM themselves."""
    for index, height in enumerate(range(128, 512, 32)):
        save_image(f"shapes/{index}.png", (256, height), index)
    options = run | {"images": "shapes", "resolution": 512, "layers": "all"} | BLIND
    most, least = (report("plan", **options | {"recompute": x})["ram_bytes"] for x in ("off", "on"))
    for ram in range(least + 1024, most, (most - least) // 8):
        assert report("plan", **options, ram=f"{ram / GIB:.9f}")["fits"]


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


def test_images_are_decoded_ahead_of_a_gpu_only_in_ram_that_is_spare(run):
    run |= {"images": dataset([SHORT] * 5, (1500, 1000)), "resolution": 16, "steps": 5} | BLIND
    run |= {"device": "cuda", "hold_out": 0}
    on_cuda("train", **run | {"output": "uncached", "cache_latents": "off"})
    roomy = ask("", "plan", **run)["phases"]
    enough = f"{(roomy['saving']['ram_bytes'] + MIB) / GIB:.6f}"
    tight = ask("", "plan", **run, ram=enough)

    assert tight["fits"]
    assert roomy["caching"]["ram_bytes"] > tight["phases"]["caching"]["ram_bytes"] + 15 * MIB
    on_cuda("train", **run | {"output": "ahead"})
    assert lora("ahead") == lora("uncached")
