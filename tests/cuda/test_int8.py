"""--int8-products: close to 16 bits, the same on the GPU, and blind to the memory settings."""

import shutil
import struct
import subprocess

import numpy as np
import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file

from files import lora, metrics
from gpu import SELF_TESTS, ask, forget_self_tests, launches, on_gpu, simulate
from harness import BUILD, ROOT, events, full, graft, notices, report
from memory_settings import SPARING
from published import assemble, download_smollm, hollow

LEAST_COSINE = 0.99

# On a text that the model knows by heart, the gradient is small and even bf16's is far from fp32's.
PROSE = (
    "A small red mushroom stands at the edge of a wet meadow, photographed from below on a grey "
    "morning. Behind it an old woman in a yellow raincoat is mending a fence, while her dog digs "
    "for something under the hedge. She has lived on this farm for forty years, and says that the "
    "autumns have grown longer and the river less patient. Her neighbour disagrees about the "
    "river, as he does about most things, but lends her his tractor every spring all the same."
)


@pytest.fixture
def brief(run, least):
    return run | least | {"steps": 2, "layers": "linear", "validate_every": 0, "precision": "bf16"}


def cosine(a, b):
    return torch.cosine_similarity(a.flatten().double(), b.flatten().double(), dim=0).item()


def assert_aligned(wide, narrow):
    """Some single tensors sum terms that nearly cancel, and miss the bound in bf16 too."""
    whole = cosine(*(torch.cat([each.flatten() for each in side]) for side in (wide, narrow)))
    each = sorted(map(cosine, wide, narrow))
    print(f"{whole:.4f}; by tensor {each[0]:.4f} to {each[-1]:.4f}, median {np.median(each):.4f}")
    assert min(whole, np.median(each)) > LEAST_COSINE
    return whole


def gradients(options, name, gpu=None, **changes):
    """Of a first step, from a LoRA whose B has left zero."""
    options = options | {"output": name, "trace": f"{name}/trace", "steps": 1} | changes
    options["init_lora"] = "start/lora.safetensors"
    if gpu is None:
        graft("train", **options, device="cpu")
    else:
        on_gpu(gpu, "train", **options, device="cuda")
    trace = load_file(f"{name}/trace/step-1.safetensors")
    return {key: value for key, value in trace.items() if key.startswith("grad.")}


def test_gradients_point_as_those_of_bf16_do(brief):
    brief |= {"resolution": 32, "batch_size": 2}
    graft("train", **brief | {"output": "start"}, device="cpu")
    wide, narrow = gradients(brief, "bf16"), gradients(brief, "int8", int8_products=True)
    assert assert_aligned(list(wide.values()), [narrow[name] for name in wide]) < 1 - 1e-6


@pytest.mark.parametrize(
    ("arch", "precision", "weights"),
    [
        ("sm_86", "bf16", "int8"),
        full("sm_75", "fp16", "nf4"),
        full("sm_86", "bf16", "fp8"),
        full("sm_86", "fp32", "as-stored"),
    ],
)
def test_memory_settings_change_no_byte_on_a_gpu(brief, arch, precision, weights):
    gpu = f"--card {arch}"
    brief |= {"int8_products": True, "weights": weights, "precision": precision, "device": "cuda"}
    brief["rank"] = 8  # the least whose LoRA is fused
    resident = on_gpu(gpu, "train", **brief | {"output": "resident"}, recompute="off").counts
    sparing = SPARING | {"offload_encoders": "on", "output": "sparing"}
    on_gpu(gpu, "train", **brief | sparing, stop_after=1)
    on_gpu(gpu, "train", output="sparing", resume=True)
    assert lora("sparing") == lora("resident")
    assert launches(resident, "int8_matmul") > 0


def test_the_gpu_agrees_with_the_cpu(brief):
    brief |= {"resolution": 32, "precision": "fp32", "weights": "nf4"}
    graft("train", **brief | {"output": "start"}, device="cpu")
    theirs = gradients(brief, "cpu", int8_products=True)
    ours = gradients(brief, "gpu", "", int8_products=True)
    assert_aligned(list(theirs.values()), [ours[name] for name in theirs])


def test_packed_weights_are_not_unpacked_for_it_and_the_forecast_knows(brief):
    brief |= {"weights": "int8", "device": "cuda", "steps": 1}
    on_gpu("", "train", **brief | {"output": "self-test"})
    plain, narrow = (
        on_gpu("--count", "train", **brief | {"output": name}, **more).counts
        for name, more in (("plain", {}), ("narrow", {"int8_products": True}))
    )
    spared = launches(plain, "unpack") - launches(narrow, "unpack")
    assert spared > 0.8 * launches(narrow, "int8_matmul") > 0

    brief["resolution"] = 1024
    plans = [ask("--vram 80", "plan", **brief, **more) for more in ({}, {"int8_products": True})]
    assert [plan["int8_products"] for plan in plans] == [False, True]


def test_weights_are_quantised_once_and_take_half_the_vram(shared):
    options = {"model": assemble(shared, "klein-4b"), "device": "cuda", "vram": 80, "ram": 128}
    options |= {"offload_encoders": "on", "resolution": 1024}
    wide, narrow = (report("plan", **options, int8_products=on) for on in (False, True))
    codes = wide["parameters"]["denoiser"]
    assert narrow["disk_bytes"] - wide["disk_bytes"] == pytest.approx(codes, rel=0.1)
    assert wide["vram_bytes"] - narrow["vram_bytes"] == pytest.approx(codes, rel=0.15)


def test_it_is_a_remedy_before_a_lower_resolution(shared):
    options = {"model": assemble(shared, "flux2-dev"), "device": "cuda", "vram": 4.65, "ram": 80}
    assert "It would fit with --int8-products." in graft("plan", **options).stdout
    assert report("plan", **options, int8_products=True)["fits"]


def test_it_is_proposed_with_both_times_where_it_is_recommended(shared):
    options = {"model": assemble(shared, "klein-9b"), "device": "cuda", "vram": 24, "ram": 64}
    without, narrow = (
        report("plan", **options, int8_products=on)["estimated_step"]["device"]["seconds"]
        for on in (False, True)
    )
    said = graft("plan", **options).stdout
    assert f"{narrow:.2f} s with --int8-products, instead of {without:.1f} s" in said
    assert "--int8-products" not in graft("plan", **options, int8_products=True).stdout
    assert "--int8-products" not in graft("plan", **options | {"device": "cpu"}).stdout

    # On an H100 it would only save copies, and that depends on the limit.
    said = on_gpu("--card sm_90 --vram 80", "plan", **options | {"vram": 8}).stdout
    assert "It fits" in said and "--int8-products" not in said


def test_the_warning_that_it_is_slower_follows_the_step_and_names_its_source(brief, shared):
    gpu = "--card sm_90 --vram 80"
    options = {"model": assemble(shared, "klein-9b"), "device": "cuda", "ram": 64}

    def said(vram):
        return on_gpu(gpu, "plan", **options, vram=vram, int8_products=True).stdout

    forget_self_tests()
    assert "Leave out" not in said(8)
    assert "By estimate, a step on this GPU takes" in said(80) and "measured on" not in said(80)

    on_gpu(gpu, "train", **brief, device="cuda")
    (result,) = [path for path in SELF_TESTS.iterdir() if path.suffix != ".json"]
    tested = result.read_text()
    result.write_text(tested + "matmul=6e14\nint8-matmul=3e14\n")
    assert "At the rates measured on this GPU" in said(80)
    result.write_text(tested + "matmul=6e14\nint8-matmul=12e14\n")
    assert "Leave out" not in said(80)


def test_a_path_that_the_environment_turns_off_is_not_blamed_on_the_build(brief, monkeypatch):
    monkeypatch.setenv("GRAFT_CUDA_WITHOUT", "int8")
    said = on_gpu("", "plan", **brief, device="cuda", int8_products=True).stdout
    assert "GRAFT_CUDA_WITHOUT turns int8 matmul off" in said and "CUTLASS" not in said


@pytest.mark.parametrize(("arch", "journey"), [("sm_89", "advised"), ("sm_90", "not-advised")])
def test_no_memory_setting_changes_the_wizards_advice(shared, tiny, monkeypatch, arch, journey):
    program = BUILD / "tests/test-gpu"
    if not program.exists():
        pytest.skip("this build has no window")
    monkeypatch.setenv("GRAFT_LARGE_MODEL", str(hollow(shared, tiny, "klein-9b").resolve()))
    line = [ROOT / "build-aux/headless", program, "-p", f"/gpu/int8-{journey}"]
    printed = simulate(f"--card {arch} --vram 80 --count", line).stdout
    assert f"ok 1 /gpu/int8-{journey}" in printed and "SKIP" not in printed


def test_a_resumed_run_keeps_it_and_notices_a_change(brief):
    brief |= {"device": "cpu", "int8_products": True, "steps": 3}
    graft("train", **brief | {"output": "whole"})
    graft("train", **brief | {"output": "parts"}, stop_after=1)
    shutil.copytree("parts", "changed")
    assert "rounding may differ" not in notices(events(output="parts", resume=True))
    assert lora("parts") == lora("whole")

    changed = events("--no-int8-products", output="changed", resume=True)
    assert "int8 products" in notices(changed) and lora("changed") != lora("whole")


@pytest.mark.full
def test_the_example_learns_as_it_does_in_bf16():
    graft("example", "example")
    short = {"steps": 200, "validate_every": 50, "sample_every": 0, "checkpoint_every": 0}
    curves = []
    for name, more in (("bf16", {}), ("int8", {"int8_products": True})):
        graft("train", "example/example.graft", output=name, precision="bf16", **short | more)
        rows = metrics(name)
        curves.append(np.array([float(r["validation_loss"]) for r in rows if r["validation_loss"]]))
    print(curves)
    gain = curves[0][0] - curves[0][-1]
    assert gain > 0.05 * curves[0][0] and 0 < np.abs(curves[1] - curves[0]).max() < 0.05 * gain


def through_graft(server):
    """A linear layer whose matmuls, forward and backward, are Graft's."""

    def multiply(x, weight, backward):
        rows = x.flatten(0, -2)
        server.stdin.write(struct.pack("4q", len(rows), *weight.shape[::-1], backward))
        server.stdin.writelines(each.float().numpy().tobytes() for each in (rows, weight))
        server.stdin.flush()
        answer = bytearray(server.stdout.read(4 * len(rows) * weight.shape[backward]))
        return torch.frombuffer(answer, dtype=torch.float32).view(*x.shape[:-1], -1).to(x.dtype)

    class Linear(torch.autograd.Function):
        @staticmethod
        def forward(context, x, weight):
            context.weight = weight
            return multiply(x.detach(), weight, 0)

        @staticmethod
        def backward(context, dy):
            return multiply(dy, context.weight, 1), None

    return Linear.apply


@pytest.mark.full
def test_gradients_on_published_weights_with_outliers():
    """PyTorch runs a language model with a LoRA, and Graft takes its frozen layers' matmuls."""
    source = download_smollm(["config.json", "model.safetensors", "tokenizer*.json"])
    ids = transformers.AutoTokenizer.from_pretrained(source)(PROSE, return_tensors="pt").input_ids
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_pretrained(source, dtype=torch.bfloat16)
    frozen = [each for each in model.model.layers.modules() if isinstance(each, torch.nn.Linear)]
    model = peft.get_peft_model(model, peft.LoraConfig(r=8, target_modules="all-linear"))
    trained = {name: each for name, each in model.named_parameters() if each.requires_grad}
    for name in filter(lambda name: "lora_B" in name, trained):
        torch.nn.init.normal_(trained[name], std=0.002)

    head = model.get_output_embeddings()  # bf16 is slow on many CPUs
    head.forward = lambda x: x.float() @ head.weight.float().T

    def derive(matmul):
        for layer in frozen:
            layer.forward = lambda x, weight=layer.weight: matmul(x, weight)
        return torch.autograd.grad(model(ids, labels=ids).loss, list(trained.values()))

    peaks = []

    def in_bf16(x, weight):
        peaks.append((x.abs().max() / x.abs().median()).item())
        return (x.float() @ weight.float().T).to(x.dtype)

    wide = derive(in_bf16)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([BUILD / "tests/multiply"], **pipes) as server:
        narrow = derive(through_graft(server))
    print(f"the largest input is {max(peaks):.0f} times its layer's median")
    assert max(peaks) > 1000 and assert_aligned(wide, narrow) < 1 - 1e-6
