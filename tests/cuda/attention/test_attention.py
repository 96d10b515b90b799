"""Attention's kernels on the simulated GPU: what they execute, and values that could upset them."""

import contextlib
import json
import math
import os
import re
import shutil
import struct
import subprocess
from pathlib import Path

import numpy as np
import peft
import pytest
import torch
import transformers

from cuda.test_int8 import PROSE, assert_aligned, through_graft
from files import lora, metrics, read_json
from gpu import SELF_TESTS, forget_self_tests, needs_kernels, on_cuda, simulate
from harness import BUILD, ROOT, execute, full, graft, notices_of
from memory_settings import SPARING
from published import download_smollm
from reference.replay import relative_error

TWO_PASSES, ATOMIC, INT8 = "flash-attention", "atomic-attention", "int8-attention"
TYPES = {"fp16": torch.float16, "bf16": torch.bfloat16}
ROUNDING = {"fp16": 2**-10, "bf16": 2**-7}  # as graft_op_check_tolerance()
INEXACTNESS = 0.03  # of 8 bits, as graft_cuda_attention_checks() states it
PROGRAMS = BUILD / "tests/cuda/attention"
HAS_CUDNN = (PROGRAMS / "api-matches-cudnn.o").exists()
CUDNN_CASES = [PROGRAMS / "test-attention", "-p", "/attention/cudnn"]
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}

pytestmark = needs_kernels
needs_cudnn = pytest.mark.skipif(not HAS_CUDNN, reason="the stand-in needs cuDNN's header")


@contextlib.contextmanager
def attention(path, precision, *gpu):
    """Gives a function from q, k, v and any dy, each [batch, tokens, heads, size], to y and any dq,
    dk and dv. The simulator's counts are in counts.json afterwards."""
    line = [ROOT / "build-aux/simulated-gpu", "--report", "counts.json", *gpu, PROGRAMS / "attend"]
    dtype = TYPES[precision]

    def read(like):
        answer = bytearray(server.stdout.read(2 * like.numel()))
        return torch.frombuffer(answer, dtype=dtype).view(like.shape)

    def attend(q, k, v, dy=None, causal=False, mask=None):
        batch, queries, heads, size = q.shape
        flags = causal, mask is not None, dy is not None
        server.stdin.write(
            struct.pack("8i", batch, queries, k.shape[1], heads, heads * size, *flags)
        )
        for each in (each for each in (q, k, v, dy) if each is not None):
            server.stdin.write(each.detach().to(dtype).view(torch.int16).numpy().tobytes())
        server.stdin.write(b"" if mask is None else mask.int().numpy().tobytes())
        server.stdin.flush()
        return [read(like) for like in ([q] if dy is None else [q, q, k, v])]

    with subprocess.Popen([*line, precision, path], **PIPES) as server:
        yield attend
    assert server.returncode == 0


def operands(queries, keys, size, heads=1):
    torch.manual_seed(0)
    return [torch.randn(1, tokens, heads, size) for tokens in (queries, keys, keys, queries)]


def errors(path, precision, q, k, v, dy, mask=None):
    """Of y, dq, dk and dv, against double precision on the same rounded operands."""
    with attention(path, precision) as attend:
        actual = attend(q, k, v, dy, mask=mask)
    q, k, v, dy = (x.to(TYPES[precision]).double().requires_grad_() for x in (q, k, v, dy))
    y = torch.nn.functional.scaled_dot_product_attention(
        *(x.transpose(1, 2) for x in (q, k, v)), attn_mask=mask
    ).transpose(1, 2)
    expected = [y, *torch.autograd.grad(y, (q, k, v), dy)]
    found = [relative_error(a.double(), b.detach()) for a, b in zip(actual, expected, strict=True)]
    print(path, precision, *(f"{error:.1e}" for error in found))
    return np.array(found)


def kernels_run():
    kernels = read_json("counts.json")["kernels"]
    return {name: each for name, each in kernels.items() if each["launches"] > 0}


@pytest.mark.parametrize("arch", ["sm_75", "sm_86"])
def test_every_kernel_matches_the_cpu_without_a_bank_conflict(arch):
    simulate(f"--card {arch}", [PROGRAMS / "test-attention"])
    fatbin = (BUILD / "core/cuda/attention.fatbin").read_bytes()
    names = {name.decode() for name in re.findall(rb"\.entry ((?:flash|attention)_\w+)", fatbin)}
    names = {name for name in names if arch != "sm_75" or "bf16" not in name}
    names -= {"attention_place_keys", "attention_compact"}  # which serve cuDNN
    kernels = kernels_run()
    assert len(names) > 30 and names <= kernels.keys()
    assert [name for name in names if kernels[name]["bank_conflicts"] > 0] == []


@pytest.mark.parametrize("size", [64, 128])
@pytest.mark.parametrize(("path", "matmuls"), [(TWO_PASSES, 9), (ATOMIC, 7), (INT8, 6)])
def test_attention_executes_seven_matmuls_in_place_of_nine(path, matmuls, size):
    """In int8 an mma is twice as deep, so the two matmuls for the scores count as one."""
    with attention(path, "bf16") as attend:
        attend(*operands(128, 256, size))
    executed = sum(each["mma"] for each in kernels_run().values())
    assert executed == matmuls * 128 * 256 * size / (16 * 8 * 16)


@pytest.mark.parametrize("path", [ATOMIC, INT8])
def test_nan_and_infinity_reach_dq(path):
    """Otherwise the loss scale would not notice an overflow. The other head stays finite."""
    with attention(path, "fp16") as attend:
        for operand in range(4):
            for bad in (math.nan, math.inf, -math.inf):
                tensors = operands(20, 40, 64, heads=2)
                tensors[operand][0, 17, 1, 5] = bad
                dq = attend(*tensors)[1]
                assert not dq[0, 17, 1].isfinite().all(), (operand, bad)
                assert dq[:, :, 0].isfinite().all(), (operand, bad)


def test_an_overflow_within_the_pass_reaches_dq():
    """Every operand is finite, and so is the true dq, but the scores' gradients exceed fp16."""
    q, k, v, dy = operands(20, 8, 64)
    dy[0, 3] *= 5000
    with attention(ATOMIC, "fp16") as attend:
        dq = attend(q, k / 100, 100 * v, dy)[1]
    assert [index for index, row in enumerate(dq[0]) if not row.isfinite().all()] == [3]


@pytest.mark.parametrize(
    ("precision", "key", "value"), [("bf16", 1e8, 1), ("bf16", 300, 1e7), ("fp16", 6e4, 1e4)]
)
def test_a_huge_key_or_value_leaves_dq_precise(precision, key, value):
    """No query attends to it, so it raises the bound of dq, and not dq."""
    q, k, v, dy = operands(40, 300, 64)
    q[..., 0] = 2 + q[..., 0].abs()
    k[0, 200, 0, 0] = -key
    v[0, 200] *= value
    assert all(errors(ATOMIC, precision, q, k, v, dy) < ROUNDING[precision])


def test_each_query_has_its_own_precision():
    q, k, v, dy = operands(40, 300, 64)
    sizes = 10.0 ** torch.linspace(-12, 12, 40).view(1, -1, 1, 1)
    found = []
    for path in (ATOMIC, TWO_PASSES):
        with attention(path, "bf16") as attend:
            found.append(attend(q, k, v, dy * sizes)[1].double() / sizes)
    assert relative_error(*found) < ROUNDING["bf16"]


@pytest.mark.parametrize("size", [1e-9, 1, 1e9])
def test_sums_in_fp16_never_overflow(size):
    """The worst case: all queries agree, share their weight between two keys whose values are
    opposite, and have every number just below a power of two."""
    q, dy = (torch.full((1, 256, 1, 128), 0.99) for _ in range(2))
    k, v = (torch.zeros(1, 64, 1, 128) for _ in range(2))
    k[0, 0, 0, 0::2], k[0, 1, 0, 1::2] = 1.98, 1.98
    v[0, 0], v[0, 1] = 0.99, -0.99
    v[0, 1, 0, 0] = 0.99  # so that y is not zero
    assert all(errors(INT8, "bf16", q, k, size * v, size * dy) < INEXACTNESS)


def test_8_bits_bear_offset_keys_large_channels_and_hidden_rubbish():
    """With centring and rotation, the error depends only on the lengths of q and the centred k."""
    q, k, v, dy = operands(70, 200, 128)
    mask = (torch.arange(200) % 7 > 0)[None]
    plain = errors(INT8, "fp16", q, k, v, dy, mask)
    lengths = q.norm(dim=-1, keepdim=True)
    q[..., 3] *= 30
    q *= lengths / q.norm(dim=-1, keepdim=True)
    k[..., 9:20] += 100
    k[~mask], v[~mask] = 3e4, 3e4
    assert all(plain < INEXACTNESS) and all(errors(INT8, "fp16", q, k, v, dy, mask) < 1.2 * plain)


@pytest.mark.parametrize("path", [TWO_PASSES, ATOMIC])
def test_a_text_of_few_keys_splits_the_queries(path):
    with attention(path, "bf16") as attend:
        attend(*operands(256, 77, 64))
    assert kernels_run()["attention_add_parts"]["launches"] == 1


@pytest.mark.parametrize(("heads", "keys"), [(20, 64), (32, 128)])
def test_a_layer_with_few_blocks_takes_smaller_tiles(heads, keys):
    """SDXL's deepest layers have 20 heads and 1,024 tokens."""
    with attention(ATOMIC, "bf16", "--count") as attend:
        attend(*operands(1024, 1024, 64, heads))
    assert [name for name in kernels_run() if "atomic" in name] == [f"flash_bf16_64_atomic_{keys}"]


@needs_cudnn
def test_cudnn_matches_the_cpu():
    simulate("--card sm_90", CUDNN_CASES)
    assert {"cudnn", "attention_place_keys", "attention_compact"} <= kernels_run().keys()


@needs_cudnn
@pytest.mark.parametrize("fault", ["--sabotage cudnn-plans", full("--fail cudnnCreate")])
def test_our_kernels_take_what_cudnn_declines(fault):
    simulate(f"--card sm_90 {fault}", CUDNN_CASES)
    assert "cudnn" not in kernels_run() and "flash_fp16_128_atomic_128" in kernels_run()


def test_the_real_cudnn_makes_deterministic_plans_within_the_scratch():
    """PyTorch brings the library, and the compiler that it needs."""
    cudnn = Path(torch.__file__).parents[1] / "nvidia/cudnn/lib"
    if not cudnn.is_dir():
        pytest.skip("this PyTorch has no cuDNN")
    environment = os.environ | {"LD_LIBRARY_PATH": f"{PROGRAMS}:{cudnn}"}
    result = execute([PROGRAMS / "test-cudnn-plans"], env=environment)
    assert "ok 5" in result.stdout and "SKIP" not in result.stdout


@pytest.fixture
def brief(run, least):
    return run | least | {"steps": 2, "validate_every": 0, "json": True}


@needs_cudnn
@pytest.mark.parametrize(
    "fault",
    [
        "--sabotage cudnn-order",
        full("--sabotage cudnn-values"),
        full("--sabotage cudnn-plans"),
        full("--fail cudnnCreate"),
        full("--fail cudnnBackendExecute"),
    ],
)
def test_the_self_test_switches_off_a_faulty_cudnn(brief, fault):
    forget_self_tests()
    result = on_cuda("train", gpu=f"--card sm_90 {fault}", **brief | {"steps": 1})
    assert re.findall(r"(\S+) failed its self-test", notices_of(result)) == ["cudnn-attention"]


@needs_cudnn
@pytest.mark.full
def test_a_run_keeps_the_attention_that_it_was_timed_to(brief):
    """At 128 px the practice model has 1,024 tokens, which is the least that cuDNN is given."""

    def train(gpu, **options):
        result = on_cuda("train", gpu=f"--card sm_90 {gpu}", **options)
        return "cudnn" in kernels_run(), notices_of(result)

    forget_self_tests()
    assert train("", **brief | {"output": "self-test"})[1].count("self-test") == 0
    brief["resolution"] = 128
    train("", **brief | {"output": "whole"}, recompute="off")
    train("", **brief | SPARING | {"output": "parts"}, stop_after=1)
    shutil.copytree("parts", "without")
    for choices in SELF_TESTS.glob("*.json"):
        choices.unlink()

    used, notices = train("--slow cudnn", output="parts", resume=True, json=True)
    assert used and "rounding may differ" not in notices and lora("parts") == lora("whole")
    used, notices = train("--cudnn none", output="without", resume=True, json=True)
    assert not used and "rounding may differ" in notices and lora("without") != lora("whole")

    for name in ("timed", "later"):
        used, _ = train("--slow cudnn --count", **brief | {"output": name})
        assert used == (name == "timed")


def test_8_bits_are_used_on_a_gpu_and_declined_aloud_elsewhere(brief):
    brief |= {"int8_attention": True, "steps": 1}
    on_cuda("train", **brief | {"output": "self-test"})
    assert "int8-attention" not in notices_of(on_cuda("train", **brief | {"output": "gpu"}))
    assert {"flash_int8_64_forward", "flash_int8_64_atomic_64"} <= kernels_run().keys()

    result = graft("train", **brief | {"output": "cpu"}, device="cpu")
    assert "--int8-attention has no effect" in notices_of(result)
    for precision in ("fp32", "bf16"):
        plan = json.loads(on_cuda("plan", **brief, precision=precision).stdout)
        assert plan["int8_attention"] == (precision == "bf16")


@pytest.mark.parametrize(("arch", "precision"), [full("sm_86", "bf16"), full("sm_75", "fp16")])
def test_memory_settings_change_no_byte_in_8_bits(brief, arch, precision):
    run = brief | {"precision": precision, "resolution": 32}
    run |= {"int8_attention": True, "gpu": f"--card {arch}"}
    resident = on_cuda("train", **run | {"output": "resident"}, recompute="off").counts
    on_cuda("train", **run | SPARING | {"output": "sparing"}, stop_after=1)
    on_cuda("train", gpu=run["gpu"], output="sparing", resume=True)
    assert lora("sparing") == lora("resident")
    assert resident["kernels"]["flash_int8_64_forward"]["launches"] > 0


@pytest.mark.full
def test_the_example_learns_in_8_bits_as_it_does_in_bf16():
    graft("example", "example")
    short = {"steps": 60, "validate_every": 30, "sample_every": 0, "checkpoint_every": 0}
    short |= {"precision": "bf16", "batch_size": 1}
    graft("train", "example/example.graft", output="bf16", device="cpu", **short)
    short |= {"int8_products": True, "int8_attention": True}
    kernels = on_cuda("train", "example/example.graft", output="int8", **short).counts["kernels"]
    assert kernels["flash_int8_64_forward"]["launches"] > 0

    wide, narrow = (
        np.array([float(row["validation_loss"]) for row in metrics(name) if row["validation_loss"]])
        for name in ("bf16", "int8")
    )
    print(wide, narrow)
    gain = wide[0] - wide[-1]
    assert gain > 0.05 * wide[0] and 0 < np.abs(narrow - wide).max() < 0.05 * gain


def as_causal_attention(attend):
    """What transformers calls for a layer's attention. Heads come before tokens there."""

    class Attention(torch.autograd.Function):
        @staticmethod
        def forward(context, *operands):
            context.operands = operands
            return attend(*operands, causal=True)[0]

        @staticmethod
        def backward(context, dy):
            return tuple(attend(*context.operands, dy, causal=True)[1:])

    def forward(module, q, k, v, *_, **__):
        k, v = (x.repeat_interleave(module.num_key_value_groups, dim=1) for x in (k, v))
        return Attention.apply(*(x.transpose(1, 2) for x in (q, k, v))), None

    return forward


@pytest.mark.full
def test_gradients_in_8_bits_on_published_weights():
    """PyTorch runs a language model with a LoRA in bf16. Graft takes its frozen layers' matmuls in
    int8 and its attention in 8 bits, and the gradients are compared with those of fp32."""
    source = download_smollm(["config.json", "model.safetensors", "tokenizer*.json"])
    ids = transformers.AutoTokenizer.from_pretrained(source)(PROSE, return_tensors="pt").input_ids

    def derive(dtype, attention_name, matmul=None):
        model = transformers.AutoModelForCausalLM.from_pretrained(
            source, dtype=dtype, attn_implementation=attention_name
        )
        for layer in model.model.layers.modules():
            if matmul is not None and isinstance(layer, torch.nn.Linear):
                layer.forward = lambda x, weight=layer.weight: matmul(x, weight)
        model = peft.get_peft_model(model, peft.LoraConfig(r=8, target_modules="all-linear"))
        trained = {name: each for name, each in model.named_parameters() if each.requires_grad}
        torch.manual_seed(0)
        for name, each in trained.items():
            torch.nn.init.normal_(each, std=0.002 if "lora_B" in name else 0.02)
        head = model.get_output_embeddings()  # bf16 is slow on many CPUs
        head.forward = lambda x: x.float() @ head.weight.float().T
        return torch.autograd.grad(model(ids, labels=ids).loss, list(trained.values()))

    exact = derive(torch.float32, "eager")
    with (
        attention(INT8, "bf16") as attend,
        subprocess.Popen([BUILD / "tests/multiply"], **PIPES) as server,
    ):
        transformers.AttentionInterface.register("graft", as_causal_attention(attend))
        narrow = derive(torch.bfloat16, "graft", through_graft(server))
    assert kernels_run()["flash_int8_64_atomic_128"]["launches"] == 30
    assert_aligned(exact, narrow)
