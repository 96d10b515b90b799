"""Times in PyTorch what `doctor --benchmark --json` has timed. Without a GPU it uses the CPU."""

from __future__ import annotations

import contextlib
import functools
import json
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import torch
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

ON_GPU = torch.cuda.is_available()
DEVICE = "cuda" if ON_GPU else "cpu"
DTYPE = torch.float16 if ON_GPU and torch.cuda.get_device_capability()[0] < 8 else torch.bfloat16
REPEATS = 20
MASK = 4  # GRAFT_CHECK_MASK


def normals(*shape: int) -> torch.Tensor:
    tensor = torch.randn(shape, device=DEVICE, dtype=DTYPE)
    return tensor.contiguous(memory_format=torch.channels_last) if len(shape) == 4 else tensor


def operation(kind: str, n: list[int]) -> tuple[Callable, list[torch.Tensor]]:
    """A function and its inputs. core/plan/op-check-graph.c gives the meaning of the sizes."""
    if kind == "attention":
        mask = torch.rand(n[5], 1, 1, n[1], device=DEVICE) > 1 / 3 if n[4] & MASK else None

        def attend(*inputs: torch.Tensor) -> torch.Tensor:
            q, k, v = (x.unflatten(2, (n[2], n[3])).transpose(1, 2) for x in inputs)
            return functional.scaled_dot_product_attention(q, k, v, attn_mask=mask)

        return attend, [normals(n[5], tokens, n[2] * n[3]) for tokens in (n[0], n[1], n[1])]
    if kind == "conv":
        taps = normals(n[3], n[2], 3, 3)
        return lambda x: functional.conv2d(x, taps, None, n[4], n[5]), [normals(2, n[2], *n[:2])]
    if kind == "lora":
        frozen, factors = normals(n[2], n[1]), [normals(n[3], n[1]), normals(n[2], n[3])]
        return lambda x, a, b: x @ frozen.T + x @ a.T @ b.T, [normals(2, n[0], n[1]), *factors]
    if kind in ("linear", "int8"):
        weight, shift = normals(n[2], n[1]), normals(n[2])
        return lambda x: functional.linear(x, weight, shift), [normals(2, n[0], n[1])]

    gain, bias = normals(n[1]), normals(n[1])
    if kind == "layer-norm":
        return lambda x: functional.layer_norm(x, n[1:2], gain, bias), [normals(2, n[0], n[1])]
    planar = normals(2, n[1], n[0])
    return lambda x: functional.silu(functional.group_norm(x, n[2], gain, bias)), [planar]


def time_round(work: Callable) -> float:
    if not ON_GPU:
        started = time.perf_counter()
        work()
        return 1e6 * (time.perf_counter() - started)

    # The GPU is kept busy while Python queues the work, so that launching costs nothing.
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    torch.cuda._sleep(40_000_000)
    start.record()
    for _ in range(REPEATS):
        work()
    end.record()
    end.synchronize()
    return 1e3 * start.elapsed_time(end) / REPEATS


def time_operation(kind: str, sizes: list[int]) -> list[float]:
    """In microseconds, forward and backward."""
    function, inputs = operation(kind, sizes)
    output = function(*(x.requires_grad_() for x in inputs))
    gradient = torch.randn_like(output)
    passes = (
        lambda: function(*inputs),
        lambda: torch.autograd.grad(output, inputs, gradient, retain_graph=True),
    )
    return [min(time_round(work) for _ in range(5)) for work in passes]


def time_int8(tokens: int, columns: int, width: int) -> list[float]:
    """cuBLASLt's matmul alone, without the quantising that Graft's time includes."""

    def codes(*shape: int) -> torch.Tensor:
        return torch.randint(-127, 128, shape, device=DEVICE, dtype=torch.int8)

    def time_matmul(depth: int, outputs: int) -> float:
        x, weight = codes(2 * tokens, depth), codes(outputs, depth)
        return min(time_round(lambda: torch._int_mm(x, weight.T)) for _ in range(5))

    return [time_matmul(columns, width), time_matmul(width, columns)]


@contextlib.contextmanager
def attention_by(backend: SDPBackend, deterministic: bool) -> Iterator[None]:
    torch.use_deterministic_algorithms(deterministic)
    try:
        with sdpa_kernel(backend):
            yield
    finally:
        torch.use_deterministic_algorithms(False)


def rivals(kind: str, sizes: list[int]) -> Iterator[tuple[str, Callable[[], list[float]]]]:
    """Each way in which PyTorch does the operation."""
    yield "16 bits" if kind == "int8" else "default", lambda: time_operation(kind, sizes)
    if kind == "int8":
        yield "cuBLASLt int8", lambda: time_int8(*sizes[:3])
    backends = {"cuDNN": SDPBackend.CUDNN_ATTENTION, "flash": SDPBackend.FLASH_ATTENTION}
    for name, backend in backends.items() if kind == "attention" else []:
        for suffix in ("", ", deterministic"):
            timed = attention_by(backend, bool(suffix))(time_operation)
            yield name + suffix, functools.partial(timed, kind, sizes)


def main() -> None:
    torch.backends.cudnn.benchmark = True
    print(f"PyTorch {torch.__version__} on {DEVICE}, in {DTYPE}. Speed is Graft's over PyTorch's.")
    print(f"{'microseconds':46}{'Graft':>10}{'PyTorch':>10}{'speed':>7}   and the same backward")
    for row in json.loads(Path(sys.argv[1]).read_text())["benchmark"]:
        if row["problem"] is not None:
            continue
        ours = [1e6 * row[side]["seconds"] for side in ("forward", "backward")]
        for rival, measure in rivals(row["name"].split("/")[0], row["sizes"]):
            try:
                pairs = zip(ours, measure(), strict=True)
                cells = "".join(f"{a:10.1f}{b:10.1f}{b / a:7.2f}" for a, b in pairs)
            except RuntimeError as error:
                cells = f"  not available: {str(error).splitlines()[0][:60]}"
            print(f"{row['name']:24}{rival:22}{cells}")


if __name__ == "__main__":
    main()
