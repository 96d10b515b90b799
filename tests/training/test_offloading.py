"""The six memory toggles and the budget change where things lie, and never a bit of the LoRA."""

import itertools
import os
import re
import shutil
from pathlib import Path

import pytest

from gpu import ask, on_gpu
from harness import full, graft, lora, metrics, mostly_full, refusal, report
from test_families import MEDIUM, SHORT, WIDE, dataset, draw

TOGGLES = ["cache_latents", "cache_text", "recompute"]
TOGGLES += ["offload_encoders", "offload_weights", "offload_activations"]
VARIED = {"flip": True, "caption_dropout": 0.3, "layers": "all", "checkpoint_every": 0}
BLIND = {"validate_every": 0, "sample_every": 0}
WATCHED = {"validate_every": 2, "sample_prompt": "a", "sample_every": 2, "sample_steps": 1}
FAMILIES = ["sd", "klein", "image-to-image", "flux2-dev", "z-image", "qwen-image", "sdxl"]

# A case is the six toggles, whether it validates, and whether it stops and resumes.
EVERY_CASE = list(itertools.product([False, True], repeat=8))
COLUMNS = list(itertools.combinations(range(1, 6), 3))[:8]
PAIRWISE = [tuple(row in column for column in COLUMNS) for row in range(6)]


def test_the_pairwise_cases_hold_every_pair():
    for a, b in itertools.combinations(range(8), 2):
        assert len({(case[a], case[b]) for case in PAIRWISE}) == 4


def switches(states):
    return {key: "on" if on else "off" for key, on in zip(TOGGLES, states, strict=True)}


def column(folder, name):
    return [row[name] for row in metrics(Path(folder)) if row[name]]


def assert_all_identical(cases, options, train=graft):
    options = options | {"output": "plain"}
    train("train", **options, **BLIND, **switches([False] * 6))
    seen = set()

    for *states, watched, resumed in cases:
        shutil.rmtree("case", ignore_errors=True)
        case = options | {"output": "case"} | switches(states) | (WATCHED if watched else BLIND)
        if resumed:
            train("train", **case, stop_after=1)
            assert lora("case") != lora("plain")
        train("train", **case | ({"resume": True} if resumed else {}))

        assert lora("case") == lora("plain"), case
        assert column("case", "loss") == column("plain", "loss"), case
        if watched:
            pictures = [path.read_bytes() for path in sorted(Path("case").glob("samples/*.png"))]
            assert len(pictures) > 1
            seen.add((*pictures, *column("case", "validation_loss")))
    assert len(seen) <= 1


def least_run(family, tiny, sd2):
    options = {"images": dataset([SHORT, MEDIUM]), "resolution": 48, "steps": 3, "rank": 3}
    if family == "image-to-image":
        for index in range(2):
            draw(Path(f"sources/picture{index}.png"), WIDE, 9 + index)
        options["reference_images"] = "sources"
    model = sd2 if family == "sd" else tiny("klein" if family == "image-to-image" else family)
    return options | VARIED | {"model": model, "learning_rate": 0.01, "hold_out": 0}


@pytest.mark.parametrize("cases", [PAIRWISE, full(EVERY_CASE)], ids=["pairwise", "all"])
def test_toggles_validation_and_resuming_leave_the_lora_identical(run, cases):
    options = {"batch_size": 2, "accumulate": 2, "steps": 3, "resolution": 32}
    assert_all_identical(cases, run | VARIED | options)


@pytest.mark.parametrize("family", mostly_full(FAMILIES[1:], "z-image", "qwen-image", "sdxl"))
def test_every_family_pairwise(family, tiny, sd2):
    assert_all_identical(PAIRWISE, least_run(family, tiny, sd2))


def on_the_card(*words, **options):
    result = on_gpu("", *words, device="cuda", **options)
    assert result.counts["leaked_bytes"] == 0
    return result


@pytest.mark.full
@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.usefixtures("remembered")
def test_pairwise_on_the_simulated_gpu(family, tiny, sd2):
    options = least_run(family, tiny, sd2) | {"resolution": 32, "steps": 2}
    assert_all_identical(PAIRWISE, options, on_the_card)


@pytest.mark.usefixtures("remembered")
def test_the_vae_is_there_when_offloading_meets_cached_latents(tiny, sd2):
    options = least_run("qwen-image", tiny, sd2) | {"resolution": 16, "steps": 2}
    assert_all_identical(
        [(True, True, False, True, True, False, True, False)], options, on_the_card
    )


@pytest.mark.usefixtures("remembered")
def test_pixels_and_references_reach_an_offloaded_vae_without_caches(tiny, sd2):
    options = least_run("image-to-image", tiny, sd2) | {"resolution": 16, "steps": 1}
    assert_all_identical(
        [(False, False, False, True, True, True, False, False)], options, on_the_card
    )


@pytest.mark.usefixtures("remembered")
def test_each_kind_of_offloading_moves_bytes_and_frees_memory(tiny, sd2):
    options = least_run("klein", tiny, sd2) | {"resolution": 512, "device": "cuda"}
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
    kept, offloaded = (
        ask("", "plan", **options, offload_activations=state)["vram"] for state in ("off", "on")
    )
    assert offloaded["arena_bytes"] < kept["arena_bytes"]


@pytest.mark.usefixtures("remembered")
def test_a_run_goes_on_when_pinning_fails(tiny, sd2):
    options = least_run("qwen-image", tiny, sd2) | {"resolution": 32, "steps": 2} | BLIND
    options |= switches([True] * 6) | {"device": "cuda"}
    on_gpu("", "train", **options, output="pinned")

    # The card's own staging buffers are pinned first, and it cannot do without those.
    for call in itertools.count(1):
        result = on_gpu(
            f"--fail cuMemHostAlloc:{call}", "train", status=None, **options, output=f"run{call}"
        )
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
        changes = {
            key.replace("-", "_"): value for key, value in re.findall(r"--(\S+) (\S+)", flags)
        }
        assert report("plan", **run | changes)["fits"]
        run["recompute"] = "auto"
