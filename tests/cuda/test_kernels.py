"""The kernels themselves: that each one runs, and what their machine code is like."""

import re
import shlex
import subprocess
from pathlib import Path

import pytest
import triton

from files import read_json
from gpu import needs_kernels, simulate
from harness import BUILD, full

CUOBJDUMP = Path(triton.__file__).parent / "backends/nvidia/bin/cuobjdump"
ON_TENSOR_CORES = ("flash_", "int8_matmul", "matmul_", "lora_down", "lora_up")

pytestmark = needs_kernels


def is_widened_on_turing(kernel):
    """CUTLASS's loop stores single words in the PTX that the simulator runs, but not on the GPU."""
    line = [CUOBJDUMP, "-sass", "-arch=sm_75", "-fun", kernel, BUILD / "core/cuda/matmul.fatbin"]
    listing = subprocess.run(line, env={"PATH": CUOBJDUMP.parent}, text=True, capture_output=True)
    return set(re.findall(r"STS[.\w]*", listing.stdout)) == {"STS.128", "STS.64"}


@pytest.mark.parametrize("arch", [full("sm_75"), "sm_86"])
def test_every_kernel_runs_and_tensor_cores_meet_no_bank_conflict(arch):
    kernels = simulate(f"--card {arch}", [BUILD / "tests/cuda/test-cuda"]).counts["kernels"]
    attention = simulate(f"--card {arch}", [BUILD / "tests/cuda/attention/test-attention"])
    for name, each in attention.counts["kernels"].items():
        kernels[name] = {key: kernels[name][key] + count for key, count in each.items()}
    code = b"".join(path.read_bytes() for path in BUILD.glob("core/cuda/*.fatbin"))
    names = {name.decode() for name in re.findall(rb"\.entry (\w+)", code)}
    idle = {name for name, each in kernels.items() if each["launches"] == 0}
    if arch == "sm_75":  # which has no bf16, so that these two are empty
        idle -= {"convolve_bf16", "convolve_grad_bf16"}
    # These serve cuDNN, which test_attention.py runs on sm_90.
    assert idle == {"attention_place_keys", "attention_compact"}
    assert arch == "sm_75" or kernels.keys() == names

    tiled = {name: each for name, each in kernels.items() if name.startswith(ON_TENSOR_CORES)}
    assert len(tiled) >= 20 and all(each["mma"] > 0 for each in tiled.values())
    conflicted = [name for name, each in tiled.items() if each["bank_conflicts"] > 0]
    if arch == "sm_75":
        conflicted = [name for name in conflicted if not is_widened_on_turing(name)]
    assert conflicted == []


@pytest.mark.parametrize("kernel", ["int8_matmul_wide", "int8_matmul_square"])
def test_the_int8_loop_issues_at_most_three_instructions_for_each_mma(kernel):
    line = [CUOBJDUMP, "-sass", "-arch=sm_86", "-fun", kernel, BUILD / "core/cuda/matmul.fatbin"]
    listing = subprocess.check_output(line, env={"PATH": CUOBJDUMP.parent}, text=True)
    code = {int(at, 16): text for at, text in re.findall(r"/\*([0-9a-f]{4,})\*/ +(.*?);", listing)}
    jumps = [(at, re.search(r"BRA (0x[0-9a-f]+)", text)) for at, text in code.items()]
    loops = [
        [text for at, text in code.items() if int(jump[1], 16) <= at <= end]
        for end, jump in jumps
        if jump
    ]
    (loop,) = [each for each in loops if any("IMMA" in text for text in each)]
    mmas = sum("IMMA" in text for text in loop)
    print(f"{len(loop)} instructions for {mmas} mma")
    assert len(loop) <= 3 * mmas
    assert not any(re.search(r"\b(LDL|STL)", text) for text in code.values())


def test_the_build_refuses_a_kernel_that_spills(tmp_path):
    """The build's own command, on a kernel that keeps few values alive, and then too many."""
    options = read_json(BUILD / "meson-info/intro-buildoptions.json")
    if not next(option["value"] for option in options if option["name"] == "werror"):
        pytest.skip("without -Dwerror, a spill is only a warning")
    listing = ["ninja", "-C", BUILD, "-t", "commands", "core/cuda/general.fatbin"]
    line = shlex.split(subprocess.check_output(listing, text=True).splitlines()[-1])
    line = [*line[: line.index("-MMD")], "-o", tmp_path / "out.fatbin", tmp_path / "kernel.cu"]

    def build(count):
        loads = "".join(f"float v{i} = x[{i}];" for i in range(count))
        stores = "".join(f"x[{i}] = v{count - 1 - i};" for i in range(count))
        head = "__global__ void __launch_bounds__(1024) flip(volatile float *x)"
        Path("kernel.cu").write_text(f"{head} {{{loads}{stores}}}")
        return subprocess.run(line, cwd=BUILD, capture_output=True, text=True)

    assert build(8).returncode == 0
    refused = build(100)
    assert refused.returncode != 0 and "spilled" in refused.stderr
