"""What a step of each published model moves and launches, counted on the simulated GPU."""

import shutil
from pathlib import Path

import pytest

from benchmark import traffic
from benchmark.workloads import WORKLOADS
from gpu import ask, needs_kernels, on_gpu
from harness import events_of, graft, of_kind, report
from published import assemble, hollow
from reference.hollow import write_sd15
from tiny_data import SHORT, dataset

pytestmark = needs_kernels


# The most that a step may move, as a share of PyTorch's bytes, without the LoRA's matmuls on
# either side. For the others it is a third.
SHARES = {"sd15": 0.37}
UPDATE = ("adamw", "norm")


def outside_matmuls(profile):
    rows = [row for row in profile if not row["operation"].startswith(traffic.MATMULS)]
    return sum(row["bytes"] for row in rows if row["operation"] not in UPDATE)


@pytest.mark.full
@pytest.mark.parametrize("name", WORKLOADS)
def test_a_step_moves_far_less_than_in_pytorch(request, tiny, name):
    if name == "sd15":
        write_sd15(model := Path("model"))
    else:
        model = hollow(request.getfixturevalue("shared"), tiny, name)
    side = WORKLOADS[name].side
    options = {"images": dataset([SHORT], (side, side)), "steps": 1, "device": "cuda"}
    on_gpu("", "train", **options, model="practice", resolution=16, output="self-test")

    options |= {"model": model, "resolution": side, "rank": 16, "recompute": "off"}
    options |= {"distilled": "off", "validate_every": 0, "checkpoint_every": 0, "profile": True}
    options |= {"steps": 2, "stop_after": 1}
    run = on_gpu("--vram 96 --count", "train", **options, json=True, output="run")
    (profile,) = [event["profile"] for event in of_kind(events_of(run), "profile")]
    moved = outside_matmuls(profile)
    thin = sum(row["bytes"] for row in profile if row["operation"].startswith("lora"))
    theirs = traffic.count_pytorch(WORKLOADS[name], with_lora=False)
    assert thin > 0 and (moved - thin) / theirs <= SHARES.get(name, 1 / 3)
    planned = outside_matmuls(ask("--vram 96", "plan", **options)["profile"])
    assert moved == pytest.approx(planned, rel=0.01)


LINEAR = {"resolution": 1024, "layers": "linear", "rank": 16, "recompute": "off", "profile": True}
LIMITS = {"klein-4b": ("bytes", 100e9), "sdxl": ("calls", 4000)}


@pytest.mark.parametrize("name", LIMITS)
def test_a_step_with_a_lora_on_every_linear_layer_stays_small(shared, name):
    options = LINEAR | {"model": assemble(shared, name), "distilled": "off", "device": "cuda"}
    key, limit = LIMITS[name]
    total = sum(row[key] for row in report("plan", **options, vram=96, ram=96)["profile"])
    print(f"{total:.4g} {key}")
    assert limit / 2 < total <= limit


@pytest.mark.full
@pytest.mark.parametrize("name", LIMITS)
def test_the_simulated_gpu_takes_that_step(shared, tiny, name):
    options = {"images": dataset([SHORT], (1024, 1024)), "steps": 1, "device": "cuda"}
    on_gpu("", "train", **options, model="practice", resolution=16, output="self-test")
    options |= LINEAR | {"model": hollow(shared, tiny, name), "distilled": "off", "steps": 2}
    options |= {"stop_after": 1, "validate_every": 0, "checkpoint_every": 0}
    run = on_gpu("--vram 96 --count", "train", **options, json=True, output="run")
    (profile,) = [event["profile"] for event in of_kind(events_of(run), "profile")]
    key, limit = LIMITS[name]
    total = sum(row[key] for row in profile if row["operation"] not in UPDATE)
    print(f"{total:.4g} {key}")
    assert limit / 2 < total <= limit


@pytest.mark.parametrize("name", ["klein-4b", "z-image", "qwen-image"])
def test_joining_and_splitting_tokens_costs_no_more_in_a_batch(shared, name):
    options = {"model": assemble(shared, name), "resolution": 1024, "distilled": "off"}
    options |= {"device": "cuda", "vram": 4096, "ram": 4096, "recompute": "off", "profile": True}

    def count(**more):
        profile = report("plan", **options, **more)["profile"]
        copies = [row for row in profile if row["operation"].startswith(("concat", "slice"))]
        flops = sum(row["flops"] for row in profile)
        return outside_matmuls(copies), outside_matmuls(profile), flops

    (one, _, flops), (three, moved, more_flops) = count(batch_size=1), count(batch_size=3)
    assert three <= 3 * one and three < 0.005 * moved
    assert more_flops == pytest.approx(3 * flops, rel=1e-6)  # the same tokens are dropped

    copies, moved, _ = count(batch_size=3, adapter="lokr")
    assert copies < 0.015 * moved
    if name == "klein-4b":
        images = dataset([SHORT] * 3, (1024, 1024))
        sources = shutil.copytree(images, "sources")
        copies, moved, _ = count(batch_size=3, images=images, reference_images=sources)
        assert copies < 0.01 * moved


def test_a_frozen_dora_gives_no_weight_a_second_copy(tiny):
    options = {"model": tiny("z-image"), "images": dataset([SHORT]), "resolution": 32, "steps": 1}
    sizes = []
    for kind in ("lora", "dora"):
        graft("train", **options, adapter=kind, output=kind, validate_every=0)
        more = {"device": "cuda", "vram": 8, "sample_prompt": "x", "offload_encoders": "on"}
        plan = report("plan", **options, **more, preview_lora=f"{kind}/lora.safetensors")
        sizes.append(plan["vram"]["weights_bytes"])
    assert sizes[0] < sizes[1] < 1.03 * sizes[0]  # by its magnitudes
