"""Counts the bytes that a step's operations read and write, apart from the large matmuls.

Convolutions and attention are such matmuls. A LoRA's thin ones only move memory, and count.
"""

import json
import subprocess
from pathlib import Path
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from benchmark.workloads import RANK, Workload, add_lora

# In Graft's names or in PyTorch's.
MATMULS = ("matmul", "mm", "conv", "attention")

# These only allocate memory or make a view of it.
FREE = ("empty", "new_empty", "_unsafe_view", "detach", "lift_fresh")


def stored_bytes(tensor: torch.Tensor) -> int:
    """What is broadcast is read once."""
    count = 1
    for size, stride in zip(tensor.shape, tensor.stride(), strict=True):
        count *= size if stride else 1
    return count * tensor.element_size()


class Counter(TorchDispatchMode):
    def __init__(self, with_lora: bool) -> None:
        super().__init__()
        self.with_lora = with_lora
        self.bytes = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        name = func.overloadpacket.__name__
        operands = [x for x in tree_leaves((args, kwargs, result)) if isinstance(x, torch.Tensor)]
        is_counted = self.with_lora and any(RANK in x.shape for x in operands)
        is_wide = name.endswith("mm") and not is_counted
        is_matmul = is_wide or "convolution" in name or "attention" in name
        if not (func.is_view or is_matmul or name.startswith(FREE)):
            self.bytes += sum(map(stored_bytes, operands))
        return result


def fused_attention(query: Any, key: Any, value: Any, *_: Any, **__: Any) -> Any:
    """On the meta device PyTorch would decompose attention, where on a GPU it does not."""
    return torch.ops.aten._scaled_dot_product_flash_attention(query, key, value)[0]


def count_pytorch(workload: Workload, with_lora: bool = True) -> int:
    """Eager, in bf16 with adapters in bf16 too, which moves least. The update is left out."""
    denoiser = workload.skeleton(shallow=False).bfloat16()
    add_lora(denoiser)
    denoiser.bfloat16()
    forward = workload.forward(denoiser, workload.side, 1)
    original = torch.nn.functional.scaled_dot_product_attention
    torch.nn.functional.scaled_dot_product_attention = fused_attention
    try:
        with Counter(with_lora) as counter:
            prediction = forward()
            torch.nn.functional.mse_loss(prediction, torch.empty_like(prediction)).backward()
    finally:
        torch.nn.functional.scaled_dot_product_attention = original
    return counter.bytes


def count_graft(cli: Path, model: Path, workload: Workload) -> int:
    line = [str(cli), "plan", "--json", "--profile", f"--model={model}", "--device=cuda"]
    line += ["--vram=4096", "--ram=4096", f"--resolution={workload.side}", "--recompute=off"]
    plan = json.loads(subprocess.run(line, check=True, capture_output=True).stdout)
    rows = [row for row in plan["profile"] if not row["operation"].startswith(MATMULS)]
    return sum(row["bytes"] for row in rows)
