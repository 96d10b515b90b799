"""Times in PyTorch what gpu-check has timed in Graft. Without a card it uses the processor."""

from __future__ import annotations

import argparse
import importlib.util
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import torch
from torch.nn import functional

ON_CARD = torch.cuda.is_available()
DEVICE = "cuda" if ON_CARD else "cpu"
DTYPE = torch.float16 if ON_CARD and torch.cuda.get_device_capability()[0] < 8 else torch.bfloat16
REPEATS = 20
RANK = 16


def normals(*shape: int) -> torch.Tensor:
    tensor = torch.randn(shape, device=DEVICE, dtype=DTYPE)
    return tensor.contiguous(memory_format=torch.channels_last) if len(shape) == 4 else tensor


def operation(kind: str, n: list[int]) -> tuple[Callable, list[torch.Tensor]]:
    """A function and its inputs. core/plan/trial.h gives the meaning of the sizes."""
    if kind == "attention":

        def attend(*inputs: torch.Tensor) -> torch.Tensor:
            heads = [x.unflatten(2, (n[2], n[3])).transpose(1, 2) for x in inputs]
            return functional.scaled_dot_product_attention(*heads)

        return attend, [normals(n[5], tokens, n[2] * n[3]) for tokens in (n[0], n[1], n[1])]
    if kind == "conv":
        taps = normals(n[3], n[2], 3, 3)
        return lambda x: functional.conv2d(x, taps, None, n[4], n[5]), [normals(2, n[2], *n[:2])]
    if kind in ("linear", "int8"):  # the latter too is held against 16 bits
        weight, shift = normals(n[2], n[1]), normals(n[2])
        return lambda x: functional.linear(x, weight, shift), [normals(2, n[0], n[1])]

    gain, bias = normals(n[1]), normals(n[1])
    if kind == "layer-norm":
        return lambda x: functional.layer_norm(x, n[1:2], gain, bias), [normals(2, n[0], n[1])]
    planar = normals(2, n[1], n[0])
    return lambda x: functional.silu(functional.group_norm(x, n[2], gain, bias)), [planar]


def time_round(work: Callable) -> float:
    if not ON_CARD:
        started = time.perf_counter()
        work()
        return 1e6 * (time.perf_counter() - started)

    # The card is kept busy while Python queues the work, so that launching costs nothing.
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


def compare_kernels(table: Path) -> None:
    print(f"{'microseconds':24}{'Graft':>10}{'PyTorch':>10}{'speed':>7}   and the same backward")
    for line in table.read_text().splitlines():
        if line.startswith("#"):
            continue
        name, sizes, *ours = line.split()
        theirs = time_operation(name.split("/")[0], [int(n) for n in sizes.split(",")])
        cells = [(float(ours[i]), theirs[i]) for i in range(2)]
        print(f"{name:24}" + "".join(f"{a:10.1f}{b:10.1f}{b / max(a, 0.1):7.2f}" for a, b in cells))


def time_steps(model: Path, batch: int, steps: int) -> None:
    """As diffusers' own LoRA script trains, with cached latents and text."""
    from diffusers import UNet2DConditionModel
    from peft import LoraConfig

    unet = UNet2DConditionModel.from_pretrained(model / "unet", torch_dtype=DTYPE)
    unet.to(DEVICE).requires_grad_(False)
    targets = ["to_q", "to_k", "to_v", "to_out.0"]
    unet.add_adapter(LoraConfig(r=RANK, lora_alpha=RANK, target_modules=targets))
    trained = [parameter for parameter in unet.parameters() if parameter.requires_grad]
    for parameter in trained:
        parameter.data = parameter.data.float()
    optimiser = torch.optim.AdamW(trained, lr=1e-4, fused=True)
    side, seconds = unet.config.sample_size, []
    latents = normals(batch, 4, side, side).contiguous()
    text = normals(batch, 77, unet.config.cross_attention_dim)

    for _ in range(steps):
        started = time.perf_counter()
        noise, times = torch.randn_like(latents), torch.randint(1000, (batch,), device=DEVICE)
        with torch.autocast(DEVICE, DTYPE):
            prediction = unet(0.8 * latents + 0.6 * noise, times, text).sample
        loss = functional.mse_loss(prediction.float(), noise.float())
        loss.backward()
        torch.nn.utils.clip_grad_norm_(trained, 1.0)
        optimiser.step()
        optimiser.zero_grad()
        loss.item()  # waits for the card
        seconds.append(time.perf_counter() - started)
    peak = f", {torch.cuda.max_memory_allocated() >> 20} MiB" if ON_CARD else ""
    print(f"diffusers + peft, batch {batch}: {1e3 * statistics.median(seconds):.1f} ms{peak}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kernels", type=Path, help="what time-kernels printed")
    parser.add_argument("--model", type=Path, help="a diffusers folder, to time training steps")
    parser.add_argument("--steps", type=int, default=15)
    arguments = parser.parse_args()

    torch.backends.cudnn.benchmark = True
    print(f"PyTorch {torch.__version__} on {DEVICE}, in {DTYPE}")
    if arguments.kernels:
        compare_kernels(arguments.kernels)
    if arguments.model and not all(map(importlib.util.find_spec, ("diffusers", "peft"))):
        print("Without diffusers and peft, no steps are timed in PyTorch.")
    elif arguments.model:
        for batch in (1, 4):
            time_steps(arguments.model, batch, arguments.steps)


if __name__ == "__main__":
    main()
