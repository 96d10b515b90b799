"""Does again, in diffusers and peft, the work that a trace of Graft describes."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from diffusers import DDPMScheduler, StableDiffusionPipeline
from peft import LoraConfig
from safetensors import safe_open


@dataclass
class Trace:
    tensors: dict[str, torch.Tensor]
    metadata: dict[str, str]

    def __getitem__(self, name: str) -> torch.Tensor:
        return self.tensors[name]

    def modules(self) -> list[str]:
        return [name[5:-2] for name in self.tensors if name[:5] == "lora." and name[-2:] == ".A"]


def read_trace(path: Path) -> Trace:
    with safe_open(path, "pt") as file:
        names = file.keys()
        return Trace({name: file.get_tensor(name) for name in names}, file.metadata())


def relative_error(actual: torch.Tensor, reference: torch.Tensor) -> float:
    """The norm of the difference over the norm of the reference."""
    assert actual.numel() == reference.numel() and reference.norm() > 0
    difference = actual.flatten().double() - reference.flatten().double()
    return float(difference.norm() / reference.double().norm())


def attach_adapter(pipeline: Any, trace: Trace) -> dict[str, torch.Tensor]:
    """Gives each network the trace's LoRA, and returns peft's parameters by the trace's names."""
    parameters = {}
    for component in dict.fromkeys(name.split(".")[0] for name in trace.modules()):
        network = getattr(pipeline, component)
        known = [name for name, _ in network.named_modules()]
        own = [name for name in trace.modules() if name.startswith(f"{component}.")]
        paths = {name: name.split(".", 1)[1] for name in own}
        paths = {name: p if p in known else f"text_model.{p}" for name, p in paths.items()}
        rank = trace[f"lora.{own[0]}.A"].shape[0]
        alpha = float(trace.metadata["scale"]) * rank
        network.add_adapter(LoraConfig(r=rank, lora_alpha=alpha, target_modules=[*paths.values()]))
        for name, path in paths.items():
            for factor in "AB":
                weight = network.get_parameter(f"{path}.lora_{factor}.default.weight")
                weight.data.copy_(trace[f"lora.{name}.{factor}"].view_as(weight))
                parameters[f"{name}.{factor}"] = weight.requires_grad_(True)
    return parameters


def training_loss(pipeline: StableDiffusionPipeline, trace: Trace) -> torch.Tensor:
    scheduler = DDPMScheduler.from_config(pipeline.scheduler.config)
    latents, noise, timesteps = trace["latents"], trace["noise"], trace["timesteps"].long()
    text, _ = pipeline.encode_prompt(json.loads(trace.metadata["captions"]), "cpu", 1, False)
    prediction = pipeline.unet(
        scheduler.add_noise(latents, noise, timesteps), timesteps, text
    ).sample
    velocity = scheduler.config.prediction_type == "v_prediction"
    target = scheduler.get_velocity(latents, noise, timesteps) if velocity else noise
    return (trace["loss_weights"] * (prediction - target).square().mean((1, 2, 3))).mean()
