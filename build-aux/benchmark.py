"""Times Graft and diffusers + peft, in turn, on the same training steps.

The work is Stable Diffusion 1.5's UNet with random weights: 512 px, batch 1, rank 16 on attention,
fp32, cached latents and text. Run it with build-aux/benchmark.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

import torch
from diffusers import UNet2DConditionModel
from peft import LoraConfig
from PIL import Image
from transformers import CLIPTextConfig, CLIPTextModel

from reference import models

RANK = 16
GIB = 2**30


@dataclass
class Measurements:
    seconds: list[float] = field(default_factory=list)
    peak_bytes: int = 0

    def take(self, command: list[str]) -> None:
        """Runs a program that prints a JSON line for each step. The first step is a warm-up."""
        with tempfile.NamedTemporaryFile("r") as peak:
            timed = ["time", "--format=%M", f"--output={peak.name}", *command]
            output = subprocess.run(timed, check=True, stdout=subprocess.PIPE, text=True).stdout
            self.peak_bytes = max(self.peak_bytes, int(peak.read()) * 1024)
        events = [json.loads(line) for line in output.splitlines()]
        self.seconds += [event["seconds"] for event in events if event["event"] == "step"][1:]

    def __str__(self) -> str:
        return (
            f"{statistics.median(self.seconds):6.2f} s a step "
            f"({min(self.seconds):.2f} to {max(self.seconds):.2f}), "
            f"{self.peak_bytes / GIB:.2f} GiB at the peak"
        )


def build_model(folder: Path) -> None:
    """The inputs are cached, so the encoders can be tiny."""
    pipeline = models.tiny_pipeline(1)
    text = CLIPTextConfig(
        vocab_size=len(pipeline.tokenizer),
        hidden_size=768,
        num_hidden_layers=1,
        bos_token_id=0,
        eos_token_id=2,
    )
    pipeline.text_encoder = models.randomise(CLIPTextModel(text))
    pipeline.unet = models.randomise(UNet2DConditionModel(**models.SD15_UNET))
    pipeline.save_pretrained(folder)


def train_in_pytorch(folder: Path, steps: int, channels_last: bool) -> None:
    layout = torch.channels_last if channels_last else torch.contiguous_format
    unet = UNet2DConditionModel.from_pretrained(folder / "unet").requires_grad_(False)
    targets = ["to_q", "to_k", "to_v", "to_out.0"]
    unet.add_adapter(LoraConfig(r=RANK, lora_alpha=RANK, target_modules=targets))
    unet.to(memory_format=layout)
    trained = [parameter for parameter in unet.parameters() if parameter.requires_grad]
    optimiser = torch.optim.AdamW(trained, lr=1e-4, fused=True)
    latents, text = torch.randn(1, 4, 64, 64), torch.randn(1, 77, 768)

    for _ in range(steps):
        started = time.perf_counter()
        noise = torch.randn_like(latents)
        noisy = (0.8 * latents + 0.6 * noise).to(memory_format=layout)
        prediction = unet(noisy, torch.randint(1000, (1,)), text).sample
        torch.nn.functional.mse_loss(prediction, noise).backward()
        torch.nn.utils.clip_grad_norm_(trained, 1.0)
        optimiser.step()
        optimiser.zero_grad()
        print(json.dumps({"event": "step", "seconds": time.perf_counter() - started}))


def compare(cli: str, model: Path, steps: int, rounds: int) -> None:
    results = {name: Measurements() for name in ("Graft", "PyTorch", "PyTorch, channels last")}
    pytorch = [sys.executable, __file__, cli, str(model), f"--steps={steps + 1}"]

    for _ in range(rounds):
        with tempfile.TemporaryDirectory() as scratch:
            Image.effect_noise((512, 512), 64).save(Path(scratch) / "noise.png")
            os.environ["XDG_CACHE_HOME"] = f"{scratch}/.cache"
            results["Graft"].take(
                [cli, "train", "--json", f"--model={model}", f"--images={scratch}", "--prompt=a"]
                + [f"--output={scratch}/run", f"--steps={steps + 1}", f"--rank={RANK}"]
                + ["--device=cpu", "--recompute=off", "--validate-every=0", "--checkpoint-every=0"]
            )
            results["PyTorch"].take([*pytorch, "--pytorch=contiguous"])
            results["PyTorch, channels last"].take([*pytorch, "--pytorch=channels-last"])

    for name, result in results.items():
        print(f"{name:24}{result}")
    ours = results.pop("Graft")
    fastest = min(statistics.median(result.seconds) for result in results.values())
    leanest = min(result.peak_bytes for result in results.values())
    speed = fastest / statistics.median(ours.seconds)
    print(f"Steps a second, against the faster PyTorch: {speed:.2f} times")
    print(f"Peak memory, against the leaner PyTorch: {ours.peak_bytes / leanest:.0%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cli", help="the graft-cli to time")
    parser.add_argument("model", type=Path, help="where the model is kept (3.5 GB)")
    parser.add_argument("--steps", type=int, default=3, help="timed steps in each round")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument(
        "--pytorch", choices=["contiguous", "channels-last"], help=argparse.SUPPRESS
    )
    arguments = parser.parse_args()

    if arguments.pytorch:
        train_in_pytorch(arguments.model, arguments.steps, arguments.pytorch == "channels-last")
        return
    if not (arguments.model / "model_index.json").exists():
        build_model(arguments.model)
    compare(arguments.cli, arguments.model, arguments.steps, arguments.rounds)


if __name__ == "__main__":
    main()
