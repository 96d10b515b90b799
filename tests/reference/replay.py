"""Does again, in diffusers and peft, the work that a trace of Graft describes."""

import json
from dataclasses import dataclass
from pathlib import Path

import diffusers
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


def attach_adapter(pipeline: StableDiffusionPipeline, trace: Trace) -> dict[str, torch.Tensor]:
    """Gives the UNet the trace's LoRA, and returns peft's parameters by their names in a trace."""
    modules = [name.removeprefix("unet.") for name in trace.modules()]
    rank = trace[f"lora.unet.{modules[0]}.A"].shape[0]
    alpha = float(trace.metadata["scale"]) * rank
    pipeline.unet.add_adapter(LoraConfig(r=rank, lora_alpha=alpha, target_modules=modules))

    parameters = {}
    for module in modules:
        for factor in "AB":
            name = f"unet.{module}.{factor}"
            weight = pipeline.unet.get_parameter(f"{module}.lora_{factor}.default.weight")
            weight.data.copy_(trace[f"lora.{name}"].view_as(weight))
            parameters[name] = weight.requires_grad_(True)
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


def step_errors(pipeline: StableDiffusionPipeline, trace: Trace) -> dict[str, float]:
    """How far the latents, the loss and every gradient of one step are from the reference."""
    parameters = attach_adapter(pipeline, trace)
    mean = (
        pipeline.vae.encode(trace["pixels"]).latent_dist.mean * pipeline.vae.config.scaling_factor
    )
    loss = training_loss(pipeline, trace)
    loss.backward()

    errors = {
        "latent_mean": relative_error(trace["latent_mean"], mean),
        "loss": relative_error(trace["loss"], loss.detach()),
    }
    for name, parameter in parameters.items():
        assert parameter.grad is not None
        errors[f"grad.{name}"] = relative_error(trace[f"grad.{name}"], parameter.grad)
    return errors


def sampled_latents(
    pipeline: StableDiffusionPipeline, trace: Trace, prompt: str, negative_prompt: str = ""
) -> torch.Tensor:
    scheduler = getattr(diffusers, trace.metadata["scheduler_class"])
    pipeline.scheduler = scheduler.from_config(json.loads(trace.metadata["scheduler_config"]))
    side = trace["noise"].shape[-1] * pipeline.vae_scale_factor
    return pipeline(
        prompt,
        negative_prompt=negative_prompt,
        width=side,
        height=side,
        latents=trace["noise"],
        num_inference_steps=int(trace.metadata["steps"]),
        guidance_scale=float(trace.metadata["guidance_scale"]),
        output_type="latent",
    ).images
