"""The shipped graft-cli on the simulated GPU, against the CPU and against diffusers."""

import json
import math
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file

from comparing import TOLERANCE, assert_small
from files import lora, metrics, read_json
from gpu import (
    SELF_TESTS,
    ask,
    forget_self_tests,
    launches,
    needs_kernels,
    on_cuda,
    on_gpu,
    simulate,
)
from harness import (
    BUILD,
    ROOT,
    error_message,
    events_of,
    full,
    graft,
    named,
    notices_of,
    of_kind,
    refusal,
    report,
)
from memory_settings import SPARING
from reference import models
from reference.hollow import write_sd15
from reference.models import load_pipeline
from reference.replay import attach_adapter, read_trace, relative_error, training_loss
from single_files import converted, write_checkpoint
from tiny_data import MEDIUM, dataset
from traced import joined, state, traced_step, training

# Two runs that round at the same places, but add in another order, stray about equally far from
# fp32. So in 16 bits the GPU may stray this many times as far as the CPU does.
LEEWAY = 2

SAMPLES = {"sample_prompt": "a star", "sample_steps": 1}
API = (ROOT / "core/cuda/api.h").read_text()
CALLS = [name.removesuffix("_v2") for name in re.findall(r"X\((cu\w+),", API)]

# Their failure costs speed at most, or comes when all is done.
DISPENSABLE = re.compile("Capture|GraphInstantiate|GraphUpload|Destroy|Free|Release|Unload|Error")


pytestmark = needs_kernels


@pytest.fixture
def run(run, tiny):
    """With a large epsilon, the update is smooth in the gradient, so that runs can be compared."""
    small = {"model": tiny("sd2"), "resolution": 40, "steps": 2, "batch_size": 2, "epsilon": 0.01}
    return run | small | {"validate_every": 0}


@pytest.fixture
def brief(run, least):
    return run | least | {"layers": "mid_block.*to_v"}


def train(gpu, options, **changes):
    result = on_cuda("train", gpu=gpu, **{"json": True} | options | changes)
    result.notices = notices_of(result)
    return result


def trained(folder):
    """The run's traces but the first, where B and so A's gradient are zero, and what it learnt."""
    tensors = {"exported": joined(load_file(f"{folder}/lora.safetensors"), "lora_(up|B)")}
    for path in sorted(Path(folder).glob("trace/step-*"))[1:]:
        tensors |= {f"{name} {path.stem}": each for name, each in load_file(path).items()}
    return tensors


def outcome(run, name, gpu=None, sample=True, **options):
    """What a run, and a sample with its LoRA, come to. Without @gpu, on the CPU."""
    training = run | options | {"output": name, "trace": f"{name}/trace"}
    sampling = {key: training[key] for key in ("model", "resolution", "trace")} | options
    sampling |= {"lora": f"{name}/lora.safetensors", "prompt": "a star", "sample_steps": 2}
    for words, settings in [("train", training), ("sample", sampling | {"output": f"{name}.png"})]:
        if words == "sample" and not sample:
            continue
        if gpu is None:
            graft(words, **settings, device="cpu")
        else:
            assert on_gpu(gpu, words, **settings, device="cuda").counts["gemms"] > 0

    tensors = trained(name)
    if sample:
        tensors["sampled"] = read_trace(f"{name}/trace/sample.safetensors")["latents"]
        tensors["image"] = torch.tensor(np.array(Image.open(f"{name}.png"))).float()
    return tensors


def assert_within_rounding(actual, rounded, exact):
    """By kind of tensor, over all steps: the error of one small tensor is a matter of luck."""
    for kind in ("^latents", r"^grad.*\.A", r"^grad.*\.B", "exported", "sampled", "image"):
        if any(re.search(kind, name) for name in exact):
            wanted = joined(exact, kind)
            ours, allowed = (relative_error(joined(x, kind), wanted) for x in (actual, rounded))
            print(f"{kind}: {ours:.1e} on the GPU, {allowed:.1e} on the CPU")
            assert ours <= max(LEEWAY * allowed, TOLERANCE) < 0.3, kind


@pytest.mark.parametrize(
    ("arch", "precision"),
    [
        ("sm_75", "fp16"),
        ("sm_86", "bf16"),
        full("sm_120", "fp32"),
        full("sm_75", "fp32"),
        full("sm_86", "fp32"),
        full("sm_86", "fp16"),
        full("sm_120", "bf16"),
        full("sm_120", "fp16"),
        full("sm_90", "bf16"),
        full("sm_130", "bf16"),
    ],
)
def test_training_and_sampling_match_the_cpu(run, arch, precision):
    run |= {"layers": "all", "steps": 4}
    exact = outcome(run, "exact")
    actual = outcome(run, "gpu", f"--card {arch}", precision=precision)
    assert actual.keys() == exact.keys()
    if precision != "fp32":
        assert_within_rounding(actual, outcome(run, "rounded", precision=precision), exact)
        return

    assert (actual.pop("image") - exact.pop("image")).abs().max() <= 1
    assert_small({name: relative_error(actual[name], exact[name]) for name in exact})


@pytest.mark.parametrize("precision", ["bf16", full("fp32")])
@pytest.mark.parametrize("variant", ["klein", full("qwen-image")])
def test_a_batch_of_joined_tokens_matches_the_cpu(run, tiny, variant, precision):
    run |= {"model": tiny(variant), "resolution": 32, "layers": "all"}
    exact = outcome(run, "exact", sample=False)
    rounded = outcome(run, "rounded", sample=False, precision=precision)
    actual = outcome(run, "gpu", "--card sm_86", sample=False, precision=precision)
    assert_within_rounding(actual, rounded, exact)


@pytest.mark.parametrize("variant", ["klein", full("sdxl"), full("z-image"), full("qwen-image")])
def test_a_fused_lora_matches_the_cpu(run, tiny, variant):
    run |= {"model": tiny(variant), "resolution": 32, "layers": "linear", "rank": 8}
    exact = outcome(run, "exact", sample=False)
    rounded = outcome(run, "rounded", sample=False, precision="bf16")
    actual = outcome(run, "gpu", "--card sm_86", sample=False, precision="bf16")
    assert launches(read_json(Path("counts.json")), "lora_") > 0
    assert_within_rounding(actual, rounded, exact)


@pytest.mark.parametrize("clip", [0.1, full(1000)])
def test_fp16_is_unscaled_and_clipped_as_in_pytorch(run, tiny, clip):
    """Epsilon is large, so a wrong scale of the gradients would show in the update."""
    run |= {"precision": "fp16", "clip_norm": clip, "weight_decay": 0.3, "steps": 3}
    train("--card sm_75", run, output="gpu", trace="gpu/trace")
    graft("train", **run | {"output": "cpu"}, trace="cpu/trace")

    def errors(folder):
        traces = [read_trace(f"{folder}/trace/step-{step}.safetensors") for step in (1, 2, 3)]
        pipeline = load_pipeline(tiny("sd2"))
        parameters = attach_adapter(pipeline, traces[0])
        optimizer = torch.optim.AdamW(parameters.values(), lr=0.01, eps=0.01, weight_decay=0.3)
        for trace, row in zip(traces, metrics(folder)[-3:], strict=True):
            optimizer.zero_grad()
            training_loss(pipeline, trace).backward()
            gradients = joined({name: each.grad for name, each in parameters.items()}, "")
            norm = torch.nn.utils.clip_grad_norm_(parameters.values(), clip).item()
            optimizer.step()
            traced = joined(trace.tensors, "^grad")
            assert float(row["gradient_norm"]) == pytest.approx(traced.norm().item(), TOLERANCE)
            assert (norm > clip) == (clip < 1)
        learnt = joined(state(folder, 3).tensors, r"^(?!moment).*\.B")
        expected = joined(parameters, r"\.B").detach()
        return np.array([relative_error(traced, gradients), relative_error(learnt, expected)])

    ours, allowed = errors("gpu"), LEEWAY * errors("cpu")
    print(ours, allowed)
    assert all(ours <= allowed) and all(allowed < 0.05)


def amplified(model, component, factors):
    """A copy of @model in which some tensors of one component are multiplied."""
    folder = Path(shutil.copytree(model, "amplified"))
    for path in (folder / component).glob("*.safetensors"):
        tensors = {name: value * factors.get(name, 1) for name, value in load_file(path).items()}
        save_file(tensors, path, metadata={"format": "pt"})
    return folder


def test_an_overflow_skips_the_update_and_halves_the_scale(brief):
    model = amplified(models.PRACTICE, "unet", {"conv_out.weight": 64})
    brief |= {"model": model, "precision": "fp16", "steps": 12, "weight_decay": 0.3}
    train("--card sm_75", brief, output="whole")
    skipped = [row["gradient_norm"] == "" for row in metrics("whole")[-12:]]
    assert skipped[:2] == [True, True] and not skipped[-1]
    assert int(state("whole", 12).metadata["scale_exponent"]) == 16 - sum(skipped)

    train("--card sm_75", brief, output="parts", stop_after=2, trace="trace")
    stopped, first = state("parts", 2), traced_step(1)
    assert stopped.metadata["scale_exponent"] == "14"
    assert not joined(stopped.tensors, "^moment").any()
    assert torch.equal(joined(stopped.tensors, "^(?!moment)"), joined(first.tensors, "^lora"))

    train("--card sm_75", {"output": "parts", "resume": True})
    assert lora("parts") == lora("whole")
    assert state("parts", 12).metadata == state("whole", 12).metadata
    assert torch.equal(*(joined(state(each, 12).tensors, "") for each in ("parts", "whole")))


def test_an_addend_that_is_overwritten_changes_no_bit_on_hopper(brief):
    """Gradient checkpointing frees residuals, and cuBLASLt would then add to them in place."""
    brief |= {"precision": "bf16", "steps": 2, "layers": "attention", "validate_every": 0}
    for recompute in ("off", "on"):
        train("--card sm_90", brief, output=recompute, recompute=recompute)
    assert lora("off") == lora("on")


@pytest.mark.full
def test_validation_and_gradient_checkpointing_leave_fp16_training_identical(brief):
    brief |= {"precision": "fp16", "steps": 3, "layers": "all", "resolution": 32}
    train("--card sm_75", brief | SAMPLES, output="watched", validate_every=1, sample_every=1)
    plain = train("--card sm_75", brief, output="plain", recompute="off")
    recomputed = train("--card sm_75", brief, output="recomputed", recompute="on")

    assert lora("plain") == lora("watched") == lora("recomputed")
    assert recomputed.counts["gemm_flops"] > plain.counts["gemm_flops"]
    rows = metrics("watched")
    assert len({row["validation_loss"] for row in rows}) == 4
    assert len(list(Path("watched/samples").glob("*.png"))) == 4
    masters = joined(state("watched", 3).tensors, r"^(?!moment).*\.B")
    assert masters.dtype == torch.float32 and (masters.half() != masters).float().mean() > 0.9


def assert_steps_are_lean(gpu, options, update="adamw"):
    """Counting computes nothing, so the self-test must have been taken before."""
    options = options | {"checkpoint_every": 0, "cache_latents": "on", "cache_text": "on"}
    train(f"{gpu} --count", options, output="cached", steps=1)
    few, many = (train(f"{gpu} --count", options, output=f"{n}", steps=n).counts for n in (2, 6))
    each = {key: (many[key] - few[key]) / 4 for key in few if key != "kernels"}
    print(each)

    assert (each["graph_launches"], each["synchronisations"]) == (1, 1)
    assert each["allocations"] == many["allocations_after_first_graph_launch"] == 0
    assert many["kernels"][update]["launches"] == 6
    assert ask(gpu, "plan", **options, device="cuda")["vram_bytes"] == many["peak_bytes"]
    return many


# A linear layer with a bias and a residual, and convolutions of both sizes.
SOME_LAYERS = r"mid_block.(resnets.0.conv1|.*proj_in|.*attn1.to_out)"
KINDS = [
    {"adapter": "dora", "optimizer": "adamw-8bit", "rank": 8, "ema": 0.5, "weights": "int8"},
    {"adapter": "lokr", "optimizer": "prodigy", "learning_rate": 1, "dropout": 0.3},
    {"adapter": "dora", "optimizer": "adafactor", "dropout": 0.3, "train_text_encoder": True},
    {"adapter": "lokr", "lokr_factor": 8, "rank": 8},
]


@pytest.mark.parametrize("kind", [KINDS[0], *map(full, KINDS[1:])], ids=named)
def test_every_adapter_and_optimizer_matches_the_cpu(brief, kind):
    """The second run has the first one's result frozen beside its own adapter, all streamed."""
    brief |= {"layers": SOME_LAYERS, "steps": 2, "precision": "fp32", "epsilon": 1e-4} | kind
    graft("train", **brief | {"output": "first"}, device="cpu")
    brief |= {"training_adapter": "first/lora.safetensors", "seed": 1}
    graft("train", **brief | {"output": "cpu"}, device="cpu", trace="cpu/trace")
    train("", brief, output="gpu", trace="gpu/trace", offload_weights="on", recompute="on")

    ours, theirs = (load_file(f"{each}/trace/step-2.safetensors") for each in ("gpu", "cpu"))
    for name in (name for name in theirs if name.startswith(("grad.", "lora."))):
        assert relative_error(ours[name], theirs[name]) < TOLERANCE, name
    ours, theirs = (load_file(f"{each}/lora.safetensors") for each in ("gpu", "cpu"))
    assert max(relative_error(ours[name], theirs[name]) for name in theirs) < TOLERANCE


@pytest.mark.full
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize("kind", KINDS, ids=named)
def test_no_adapter_or_optimizer_depends_on_memory_settings(brief, kind, precision):
    brief |= {"layers": SOME_LAYERS, "steps": 3, "precision": precision} | kind
    train("", brief, output="resident", offload_encoders="off", validate_every=3)
    sparing = SPARING | {"offload_encoders": "on", "output": "sparing", "validate_every": 3}
    train("", brief | sparing, stop_after=1)
    train("", brief | sparing, resume=True)
    assert lora("sparing") == lora("resident")
    losses = [[row["validation_loss"] for row in metrics(n)] for n in ("sparing", "resident")]
    assert losses[0] == losses[1]


@pytest.mark.parametrize(
    ("optimizer", "update"),
    [("prodigy", "prodigy_move"), full("adafactor", "adafactor"), full("adamw-8bit", "adamw_8bit")],
)
def test_every_optimizer_keeps_a_step_lean(brief, optimizer, update):
    train("", brief)
    brief |= {"optimizer": optimizer, "adapter": "dora", "dropout": 0.1, "ema": 0.9}
    assert_steps_are_lean("", brief | {"layers": "all"}, update)


def test_a_step_allocates_nothing_waits_once_and_is_forecast_exactly(brief):
    train("", brief, output="self-test")
    assert_steps_are_lean("", brief | {"layers": "all"})


def test_a_step_from_packed_weights_in_8_bits_is_as_lean(brief):
    brief |= {"layers": "all", "weights": "int8", "int8_products": True}
    train("", brief, output="self-test")
    assert assert_steps_are_lean("", brief)["kernels"]["transpose_codes"]["launches"] > 0


@pytest.mark.full
def test_packed_weights_are_unpacked_beside_the_matmul_before(brief):
    brief |= {"layers": "mid_block.*attn1", "weights": "int8", "precision": "bf16"}
    train("", brief, output="self-test")
    captured = train("", brief, output="captured").counts
    serial = train("", brief, output="serial", offload_weights="on").counts
    # The capture fails after its first fork and join.
    declined = train("--fail cuStreamWaitEvent:3", brief, output="declined").counts

    assert lora("captured") == lora("serial") == lora("declined")
    assert captured["graph_launches"] > serial["graph_launches"] == declined["graph_launches"] == 0
    unpacked = captured["kernels"]["unpack"]["launches"]
    assert captured["overlapped_gemms"] == declined["overlapped_gemms"] > unpacked / 2
    assert assert_steps_are_lean("", brief)["overlapped_gemms"] > 0


def choices(folder, step):
    return json.loads(state(folder, step).metadata["autotune"])


def autotuning_progress(result):
    reports = of_kind(events_of(result), "progress")
    return [(each["done"], each["total"]) for each in reports if each["phase"] == "autotuning"]


def test_a_run_keeps_the_paths_that_it_was_autotuned_to(brief):
    """The GPU is timed otherwise after the first step, with every timing forgotten."""
    brief |= {"layers": "up_blocks.2.attentions.1.*to_v", "resolution": 64, "batch_size": 8}
    brief |= {"model": models.PRACTICE, "steps": 2}
    train("", brief, output="self-test", resolution=16, batch_size=1, steps=1)

    def forget_timings():
        for path in SELF_TESTS.glob("*.json"):
            path.unlink()

    sound = SELF_TESTS.resolve()
    SELF_TESTS.unlink()
    shutil.copytree(sound, SELF_TESTS)
    forget_timings()
    first = train("--count", brief, output="parts", stop_after=1)
    timed = autotuning_progress(first)
    assert timed[0][0] == 0 and timed[-1] == (len(choices("parts", 1)),) * 2
    assert "implicit-convolution" in choices("parts", 1).values()
    forget_timings()

    slow = "--count --slow convolve"
    resumed = train(slow, {"output": "parts", "resume": True})
    assert choices("parts", 2) == choices("parts", 1) and not list(SELF_TESTS.glob("*.json"))
    assert "rounding may differ" not in resumed.notices

    train(slow, brief, output="slow", stop_after=1)
    plain = train(slow, {"output": "slow", "resume": True})
    assert launches(resumed.counts, "unfold") < launches(plain.counts, "unfold")
    later = train("--count", brief, output="later", recompute="on")  # the timing is remembered
    assert autotuning_progress(later) == autotuning_progress(resumed) == []
    assert choices("later", 2) == choices("slow", 2)
    assert "implicit-convolution" not in choices("later", 2).values()


@pytest.mark.parametrize("arch", ["sm_86", full("sm_75"), full("sm_90")])
def test_each_kind_of_operation_has_its_rate_measured(arch):
    line = [BUILD / "tests/cuda/test-cuda", "-p", "/cuda/rates"]
    printed = simulate(f"--card {arch} --count --tick 0.1", line).stdout
    rates = {name: float(rate) for name, rate in re.findall(r"rate of (\S+): (\d+)", printed)}
    assert len(rates) == 8 and min(rates.values()) > 0
    assert rates["matmul"] == pytest.approx(2 * 4096 * 3072**2 / 1e-4, rel=1e-3)


def test_the_forecast_follows_the_measured_rates(brief):
    forget_self_tests()
    train("", brief, steps=1)
    (result,) = [path for path in SELF_TESTS.iterdir() if path.suffix != ".json"]
    measured = result.read_text()

    def seconds(**rates):
        known = "".join(f"{name}={rate}\n" for name, rate in rates.items())
        result.write_text(measured + known)
        plan = ask("", "plan", model=brief["model"], device="cuda")
        return plan["estimated_step"]["device"]["seconds"]

    rated = seconds()
    for kind in ("matmul", "conv", "attention", "memory"):
        slow, slower = seconds(**{kind: 1000}), seconds(**{kind: 500})
        assert slow > 100 * rated and slower == pytest.approx(2 * slow, rel=0.01)


@pytest.mark.full
@pytest.mark.parametrize(
    ("sabotage", "path"),
    [
        ("convolve", "implicit-convolution"),
        ("int8_matmul_wide", "int8"),
        ("activate_and_quantise", "int8"),
        ("dequantise", "int8"),
        ("int8_matmul_square", "int8-square-tiles"),
        ("lora_", "fused-lora"),
        ("matmul_", "fused-matmul"),
    ],
)
def test_the_self_test_switches_off_a_wrong_matmul(brief, sabotage, path):
    forget_self_tests()
    brief["rank"] = 8
    spoilt = train(f"--sabotage {sabotage}", brief, output="spoilt", int8_products=True)
    assert re.findall(r"(\S+) failed its self-test", spoilt.notices) == [path]
    kernels = train("", brief, output="later", int8_products=True).counts["kernels"]
    assert not any(each["launches"] for name, each in kernels.items() if name.startswith(sabotage))
    assert lora("spoilt") == lora("later")


@pytest.mark.parametrize("more", [{}, full({"int8_products": True})], ids=["16-bit", "int8"])
def test_full_size_sd15_is_forecast_exactly(brief, tmp_path, more):
    train("", brief, output="self-test")
    write_sd15(tmp_path / "sd15")
    brief |= {"model": "sd15", "resolution": 512, "layers": "attention", "rank": 16}
    counts = assert_steps_are_lean("--vram 6", brief | more)
    assert counts["kernels"]["convolve_grad_bf16"]["launches"] > 0
    assert (launches(counts, "int8_matmul") > 0) == bool(more)
    assert counts["peak_bytes"] > 2 * 10**9
    assert launches(counts, "flash_bf16_48") > 0 < launches(counts, "lora_")


@pytest.mark.parametrize(
    ("sabotage", "path"), [("flash_", "flash-attention"), full("graph", "graph-replay")]
)
def test_the_self_test_switches_off_a_wrong_fast_path(brief, sabotage, path):
    brief |= {"steps": 2, "precision": "bf16", "layers": "attention", "resolution": 32}
    forget_self_tests()
    gpu = f"--sabotage {sabotage}"
    first = train(gpu, brief, output="first")
    later = train(gpu, brief, output="later", trace="later/trace")
    for result in (first, later):
        assert re.findall(r"(\S+) failed its self-test", result.notices) == [path]
    assert lora("first") == lora("later")

    kernels = later.counts["kernels"]
    flash = sum(each["launches"] for name, each in kernels.items() if "flash" in name)
    assert (flash > 0) == (later.counts["graph_launches"] == 0) == (sabotage == "graph")
    actual = trained("later")
    rounded = outcome(brief, "rounded", sample=False)
    assert_within_rounding(actual, rounded, outcome(brief, "exact", sample=False, precision="fp32"))


def test_doctor_shows_what_passed_and_what_failed():
    forget_self_tests()
    text = on_gpu("--card sm_75 --sabotage convolve_grad", "doctor").stdout
    assert re.findall(r"(\S+) +(\S+) +FAILED", text) == [("fp16", "implicit-convolution")]
    assert re.search(r"fp16 +fused-matmul +passed", text) and re.search(r"fp32 +int8 +passed", text)
    assert "sm_75" in text and not re.search(r"^ +bf16 ", text, re.MULTILINE)


def test_the_self_test_replays_a_graph_with_a_branch():
    forget_self_tests()
    counts = on_gpu("--card sm_75", "doctor").counts
    assert counts["overlapped_gemms"] > 0 and counts["kernels"]["unpack"]["launches"] > 0


def left_out_of_self_test(brief, arch, precision):
    """The kernels for @precision that it never launches. It comes before the model is opened."""
    forget_self_tests()
    brief |= {"model": "absent", "device": "cuda", "precision": precision}
    kernels = on_gpu(f"--card {arch}", "train", status=2, **brief).counts["kernels"]
    other = {"bf16": "fp16", "fp16": "bf16", "fp32": "16$|16_"}[precision]
    idle = {name for name, each in kernels.items() if each["launches"] == 0}
    assert len(kernels) - len(idle) > 30
    return {name for name in idle if not re.search(other, name)}


@pytest.mark.parametrize(
    ("arch", "precision"),
    [
        ("sm_86", "bf16"),
        ("sm_75", "fp16"),
        ("sm_90", "bf16"),
        full("sm_80", "bf16"),
        full("sm_86", "fp16"),
        full("sm_89", "bf16"),
        full("sm_90", "fp16"),
        full("sm_120", "bf16"),
    ],
)
def test_the_self_test_launches_every_kernel(brief, arch, precision):
    has_cudnn = (arch, precision) == ("sm_90", "bf16")
    for_cudnn = set() if has_cudnn else {"attention_place_keys", "attention_compact"}
    assert left_out_of_self_test(brief, arch, precision) == for_cudnn


# Kernels that only fast paths launch, of those for 16 bits and of the rest.
FAST_IN_16_BITS = "flash_|convolve_|lora_|matmul_|unfold_packed|layer_norm.*16"
FAST_IN_16_BITS += "|attention_(add_parts|compact|place_keys|quantise|round_dq|survey)"
FOR_INT8 = "int8_matmul_|(de|activate_and_)?quantise|transpose_codes"


def test_the_self_test_launches_every_kernel_that_fp32_has(brief):
    left_out = left_out_of_self_test(brief, "sm_86", "fp32")
    assert [name for name in left_out if not re.match(FAST_IN_16_BITS, name)] == []


def test_no_kernel_of_a_plain_run_is_tested_with_a_fast_path_alone(brief, monkeypatch):
    """Its fault would turn that path off, and the run would go on using the kernel."""
    monkeypatch.setenv("GRAFT_CUDA_WITHOUT", "all")
    left_out = left_out_of_self_test(brief, "sm_86", "bf16")
    assert [name for name in left_out if not re.match(f"{FAST_IN_16_BITS}|{FOR_INT8}", name)] == []


def test_a_gpu_that_unpacks_wrongly_is_refused(brief):
    forget_self_tests()
    result = on_gpu("--sabotage unpack", "train", status=1, **brief, weights="nf4")
    assert "wrong results in bf16 (quantised weights)" in error_message(result)


def test_a_gpu_that_multiplies_wrongly_is_refused(brief):
    forget_self_tests()
    for words, options in (("train", brief), ("train", brief), ("doctor", {})):
        result = on_gpu("--sabotage gemm", words, status=1, **options)
        assert "wrong results" in error_message(result)
    assert not list(Path().rglob("*.safetensors"))


@pytest.mark.parametrize("third", [0, full(1), full(2)])
def test_every_call_may_fail(brief, third):
    brief |= {"cache_latents": "off", "cache_text": "off", "device": "cuda", "steps": 2}
    train("", brief, output="sound")
    again = ["cuMemAlloc:2", "cuLaunchKernel:150", "cuGraphLaunch:2", "cuMemGetInfo:2"]
    again += ["cuStreamSynchronize:4", "cuMemcpyDtoHAsync:3", "cuModuleGetFunction:40"]
    assert len(CALLS) > 40

    for call in (CALLS + again)[third::3]:
        result = on_gpu(f"--fail {call}", "train", status=None, **brief | {"output": call})
        print(call, result.returncode, result.stderr.splitlines()[-1:])
        if result.returncode == 0:
            assert call not in again and lora(call) == lora("sound"), call
        else:
            assert not DISPENSABLE.search(call), result.stderr
            message = error_message(result)
            assert re.search("driver|cuBLAS|graft-cli doctor|out of VRAM", message), call
            assert not Path(call, "lora.safetensors").exists(), call

    # A run's first matmuls fall in a capture, which is given up. Those of the self-test do not.
    for call in (
        "cublasGemmEx",
        "cublasGemmStridedBatchedEx",
        "cublasLtMatmul",
        "cuEventElapsedTime",
    ):
        assert call in error_message(on_gpu(f"--fail {call}", "doctor", status=1))


@pytest.mark.parametrize(
    ("gpu", "options", "status", "words"),
    [
        ("--driver 11080", {}, 1, "driver is too old"),
        ("--cublas none", {}, 1, "--cuda-libraries"),
        ("--card sm_61", {}, 1, "RTX 20 or newer"),
        ("--card sm_75", {"precision": "bf16"}, 2, "has no bf16"),
        ("--cards 2", {"device": "cuda:2"}, 2, "no cuda:2"),
        ("", {"cuda_libraries": "."}, 2, "holds no usable cuBLAS"),
        ("--vram 0.78", {}, 2, "of VRAM"),
        ("", {"vram": 1, "resolution": 2048}, 2, "of VRAM"),
    ],
)
def test_an_unusable_gpu_is_never_passed_over_in_silence(brief, gpu, options, status, words):
    assert words in error_message(on_gpu(gpu, "train", status=status, **brief | options))
    assert not list(Path().rglob("lora.safetensors"))


def test_choosing_the_gpu_and_the_libraries(brief):
    assert train("", brief, output="first", device="auto").counts["gemms"] > 0
    train("--cards 2", brief, output="second", device="cuda:1")

    library = json.loads(on_gpu("--card sm_61", "doctor", status=1, json=True).stdout)
    library = Path(library["cublas_path"])
    Path("libraries").mkdir()
    Path("libraries", library.name).symlink_to(library.resolve())
    train("--cublas none", brief, output="named", cuda_libraries="libraries")
    assert lora("first") == lora("second") == lora("named")


def test_planning_for_a_gpu_that_is_not_there(run):
    run["resolution"] = 2048
    real = ask("--vram 80", "plan", **run, device="cuda")
    roomy, tight = (report("plan", **run, device="cuda", vram=vram) for vram in (80, 1))
    assert roomy["vram_bytes"] == real["vram_bytes"] > 0
    assert roomy["fits"] and not tight["fits"]


def test_a_vae_that_overflows_fp16_still_generates(tiny):
    loud = {f"decoder.conv_in.{name}": 10**6 for name in ("weight", "bias")}
    options = {"model": amplified(tiny("sd2"), "vae", loud), "prompt": "a star", "resolution": 32}
    options |= {"sample_steps": 1, "precision": "fp16", "device": "cuda"}
    on_gpu("--card sm_75", "sample", **options, output="gpu.png", trace="trace")

    pipeline = load_pipeline(options["model"])
    latents = read_trace("trace/sample.safetensors")["latents"] / pipeline.vae.config.scaling_factor
    expected = pipeline.image_processor.postprocess(pipeline.vae.decode(latents).sample)[0]
    image = np.asarray(Image.open("gpu.png"), dtype=int)
    assert np.abs(image - np.asarray(expected)).max() <= 1 and image.std() > 10
    assert not pipeline.vae.half().decode(latents.half()).sample.isfinite().any()


@pytest.mark.full
def test_gpu_check_runs_from_its_own_folder(tmp_path):
    packing = [ROOT / "build-aux/gpu-check", tmp_path / "packed"]
    at_hand = {"GRAFT_BUILD": str(BUILD), "GRAFT_TOOLS": str(Path(sys.prefix).parent)}
    subprocess.run(packing, check=True, env=os.environ | at_hand)
    line = ["packed/run", "--work", "work", "--patience", "10"]
    assert "FAILED" in simulate("--sabotage gemm", [*line, "doctor"], status=1).stdout
    # Counting cannot pass a self-test.
    for paths in ("", "graph-replay", "fused-lora"):
        simulate("--card sm_90", ["env", f"GRAFT_CUDA_WITHOUT={paths}", *line, "doctor"])
    checked = simulate("--card sm_90", [*line, "operations"]).stdout
    listed = simulate("", [BUILD / "tests/cuda/test-cuda", "-l"]).stdout
    listed += simulate("", [BUILD / "tests/cuda/attention/test-attention", "-l"]).stdout
    assert checked.count("\nok ") == listed.count("\n/") > 50
    for model in sorted(Path("work/models/tiny").iterdir())[1:]:  # one takes long enough here
        shutil.rmtree(model)
    assert simulate("--card sm_90", [*line, "families"]).stdout.count("is allowed") == 2
    simulate("--card sm_90 --vram 80 --count", [*line, "benchmark", "counters", "steps"])
    text = Path("gpu-check-report.txt").read_text()
    assert text.count("ms a step") == 11 and "Where the time of sdxl goes" in text
    assert "fused-matmul/klein/on" in text and "atomic-attention/sdxl/off" in text
    assert "attention/klein-masked" in text and "the bytes of an unbroken run" in text
    shutil.rmtree("work")


@pytest.mark.full
def test_pytorch_times_what_the_benchmark_has_timed():
    timed = {"forward": {"seconds": 1e-3}, "backward": {"seconds": 1e-3}, "problem": None}
    cases = {"attention": [32, 32, 2, 8, 4, 1], "conv": [4, 4, 8, 8, 1, 1], "lora": [8, 16, 16, 4]}
    cases |= {"int8": [32, 32, 32], "group-norm": [8, 8, 2], "layer-norm": [8, 8]}
    rows = [timed | {"name": f"{kind}/small", "sizes": sizes} for kind, sizes in cases.items()]
    Path("times.json").write_text(json.dumps({"benchmark": rows}))
    line = [sys.executable, ROOT / "tests/cuda/time_pytorch.py", "times.json"]
    table = subprocess.check_output(line, text=True)
    assert len(re.findall(r"(default|16 bits|cuBLASLt int8) +1000\.0 +\d", table)) == 7
    assert "cuDNN, deterministic" in table


@pytest.mark.parametrize(
    ("variant", "precision"),
    [("sdxl", "fp16"), ("klein", "fp32"), ("z-image", "fp32"), ("qwen-image", "fp32")],
)
@pytest.mark.usefixtures("no_hub")
def test_auto_avoids_fp16_on_an_rtx_20_where_it_overflows(tiny, variant, precision):
    options = {"model": tiny(variant), "resolution": 32}
    assert ask("--card sm_75", "plan", **options)["precision"] == precision
    assert ask("--card sm_86", "plan", **options)["precision"] == "bf16"
    warns = "overflow in fp16" in graft("plan", **options, precision="fp16").stdout
    assert warns == (precision == "fp32")


@pytest.mark.usefixtures("no_hub")
def test_a_z_image_with_large_activations_trains_on_an_rtx_20(tiny):
    parts = converted("z-image")
    for name in ("w1", "w3"):
        key = f"layers.0.feed_forward.{name}.weight"
        parts["transformer"][key] = 1000 * parts["transformer"][key]
    options = {"tokenizer": tiny("z-image"), "steps": 1, "resolution": 32, "device": "auto"}
    run = training(write_checkpoint("z-image", parts), dataset([MEDIUM]), **options)
    on_gpu("--card sm_75", "train", **run | {"output": "auto"})
    assert math.isfinite(float(metrics("auto")[-1]["loss"]))
    run |= {"output": "fp16", "device": "cpu", "steps": 40, "precision": "fp16"}
    assert "keep overflowing" in refusal("train", **run, status=1)
