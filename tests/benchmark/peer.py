"""The PyTorch side: does what `graft-cli train --json` does, and prints the same events."""

import argparse
import json
import time
from pathlib import Path
from typing import Any

import diffusers
import torch

from benchmark.workloads import DTYPES, WORKLOADS, add_lora, choose_dtype


def emit(event: str, **fields: Any) -> None:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    print(json.dumps({"event": event} | fields), flush=True)


def encode(arguments: argparse.Namespace, dtype: torch.dtype, layout: torch.memory_format) -> None:
    vae = diffusers.AutoencoderKL.from_pretrained(arguments.model / "vae", torch_dtype=dtype)
    vae.to(arguments.device, memory_format=layout)
    pixels = torch.randn(1, 3, arguments.side, arguments.side).to(arguments.device, dtype)
    with torch.no_grad():
        for index in range(arguments.images):
            emit("progress", phase="caching", done=index)
            vae.encode(pixels.to(memory_format=layout))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("model", type=Path)
    parser.add_argument("mode", choices=["eager", "channels-last", "compiled", "compiled-blocks"])
    parser.add_argument("--device")
    parser.add_argument("--precision", choices=["auto", *DTYPES], default="auto")
    for name in ("side", "steps", "images", "sample-steps"):
        parser.add_argument(f"--{name}", type=int, default=0)
    arguments = parser.parse_args()

    workload, on_gpu = WORKLOADS[arguments.workload], arguments.device != "cpu"
    torch.backends.cudnn.benchmark = True
    dtype = choose_dtype(arguments.device, arguments.precision)
    is_plain = arguments.mode == "eager" or workload.part != "unet"
    layout = torch.contiguous_format if is_plain else torch.channels_last
    if arguments.images:
        encode(arguments, dtype, layout)
    emit("progress", phase="loading", done=0)

    kind = getattr(diffusers, workload.kind)
    denoiser = kind.from_pretrained(arguments.model / workload.part, torch_dtype=dtype)
    denoiser.to(arguments.device, memory_format=layout)
    trained = add_lora(denoiser)
    optimizer = torch.optim.AdamW(trained, lr=1e-4, fused=True)
    emit("started", trained_parameters=sum(parameter.numel() for parameter in trained))
    if arguments.mode == "compiled":
        denoiser.compile()
    elif arguments.mode == "compiled-blocks":  # as OneTrainer does, and far quicker to compile
        denoiser.compile_repeated_blocks()

    forward = workload.forward(denoiser, arguments.side, 1)
    for _ in range(arguments.steps):
        started = time.perf_counter()
        with torch.autocast(arguments.device, dtype, enabled=dtype != torch.float32):
            prediction = forward().float()
        loss = torch.nn.functional.mse_loss(prediction, torch.randn_like(prediction))
        loss.backward()
        torch.nn.utils.clip_grad_norm_(trained, 1.0)
        optimizer.step()
        optimizer.zero_grad()
        emit("step", loss=loss.item(), seconds=time.perf_counter() - started)

    guided = workload.forward(denoiser, arguments.side, 2)
    with torch.no_grad(), torch.autocast(arguments.device, dtype, enabled=dtype != torch.float32):
        for index in range(arguments.sample_steps):
            emit("progress", phase="sampling", done=index)
            guided()
    emit("progress", phase="sampling", done=arguments.sample_steps)
    emit("finished", vram_bytes=torch.cuda.max_memory_reserved() if on_gpu else 0)


if __name__ == "__main__":
    main()
