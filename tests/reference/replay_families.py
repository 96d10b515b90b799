"""Replays traces of the families after Stable Diffusion, as their inference pipelines compute.

The training scripts of diffusers are no reference: several encode text differently from the
pipelines that later load their LoRAs. Every sample of a batch is computed alone, so a result that
depends on its neighbours, through padding or masks, shows as an error.
"""

import json
import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any
from unittest import mock

import diffusers
import torch
from torch import Tensor

from reference.replay import Trace, attach_adapter, relative_error


@dataclass
class Text:
    rows: Tensor  # [1, tokens, width]
    pooled: Tensor | None = None  # [1, width]
    length: int = 0  # if the rows after so many are padding that the denoiser sees


@dataclass
class Replay(ABC):
    """Tensors are laid out as in traces, with a batch of one."""

    pipeline: Any

    component = "transformer"
    cfg_argument = "guidance_scale"
    latent_scale = 8

    @property
    def denoiser(self) -> Any:
        return getattr(self.pipeline, self.component)

    @abstractmethod
    def encode_text(self, caption: str) -> Text: ...

    @abstractmethod
    def encode_image(self, pixels: Tensor) -> Tensor:
        """The posterior's mean, normalised."""

    @abstractmethod
    def residual(self, step: Trace, text: Text) -> Tensor:
        """The prediction less its target."""

    def encode_caption(self, caption: str, step: Trace) -> Text:
        """For a text encoder that reads the references too."""
        return self.encode_text(caption)

    def sample_arguments(self, trace: Trace, prompt: str, negative: str) -> dict[str, Any]:
        return {"prompt": prompt, "negative_prompt": negative}

    def unpack(self, latents: Tensor, like: Tensor) -> Tensor:
        """From the layout that the pipeline's loop uses."""
        return latents

    def sample(self, trace: Trace, prompt: str, negative: str = "") -> tuple[Tensor, Any]:
        """The final latents and the image."""
        scheduler = getattr(diffusers, trace.metadata["scheduler_class"])
        own = self.pipeline.scheduler
        if not isinstance(own, diffusers.FlowMatchEulerDiscreteScheduler):
            config = json.loads(trace.metadata["scheduler_config"])
            self.pipeline.scheduler = scheduler.from_config(config)
        latents, output = self.generate(trace, prompt, negative)
        self.pipeline.scheduler = own
        return self.unpack(latents, trace["noise"]), output.images[0]

    def generate(self, trace: Trace, prompt: str, negative: str) -> tuple[Tensor, Any]:
        """The latents after the pipeline's last step, and its output."""
        history = []

        def record(_pipeline: Any, _step: int, _time: Tensor, state: Any) -> Any:
            history.append(state["latents"])
            return state

        height, width = (side * self.latent_scale for side in trace["noise"].shape[-2:])
        arguments = {"height": height, "width": width, "latents": trace["noise"]}
        arguments["num_inference_steps"] = int(trace.metadata["steps"])
        arguments[self.cfg_argument] = float(trace.metadata["guidance_scale"])
        arguments |= self.sample_arguments(trace, prompt, negative)
        output = self.pipeline(**arguments, callback_on_step_end=record)
        return history[-1], output


def references(trace: Trace, kind: str) -> list[Tensor]:
    count = sum(name.startswith(f"reference_{kind}.") for name in trace.tensors)
    return [trace[f"reference_{kind}.{index}"] for index in range(count)]


class Flow(Replay):
    """Samples with the model's own scheduler, so Graft's reading of its config is checked too."""

    @abstractmethod
    def velocity(self, noisy: Tensor, step: Trace, text: Text) -> Tensor: ...

    def residual(self, step: Trace, text: Text) -> Tensor:
        sigma = step["timesteps"] / 1000
        noisy = (1 - sigma) * step["latents"] + sigma * step["noise"]
        return self.velocity(noisy, step, text) - (step["noise"] - step["latents"])


class Modular(Flow):
    """A modular pipeline has no callback, and its CFG scale is in a component."""

    def guide(self, trace: Trace) -> None:
        scale = float(trace.metadata["guidance_scale"])
        self.pipeline.update_components(guider=diffusers.ClassifierFreeGuidance(scale))

    def sample(self, trace: Trace, prompt: str, negative: str = "") -> tuple[Tensor, Any]:
        history, scheduler = [], self.pipeline.scheduler

        def step(*arguments: Any, **more: Any) -> Any:
            history.append(type(scheduler).step(scheduler, *arguments, **more))
            return history[-1]

        self.guide(trace)
        height, width = (side * self.latent_scale for side in trace["noise"].shape[-2:])
        arguments = {"height": height, "width": width, "latents": trace["noise"]}
        arguments["num_inference_steps"] = int(trace.metadata["steps"])
        arguments |= self.sample_arguments(trace, prompt, negative)
        with mock.patch.object(scheduler, "step", step):
            images = self.pipeline(**arguments, output="images")
        return self.unpack(history[-1][0], trace["noise"]), images[0]


def reference_images(replay: Replay, trace: Trace) -> list[Any]:
    postprocess = replay.pipeline.image_processor.postprocess
    return [postprocess(pixels)[0] for pixels in references(trace, "pixels")]


class Flux2(Flow):
    latent_scale = 16

    def encode_text(self, caption: str) -> Text:
        return Text(self.pipeline.encode_prompt(caption)[0])

    def encode_image(self, pixels: Tensor) -> Tensor:
        return self.pipeline._encode_vae_image(pixels, None)

    def unpack(self, latents: Tensor, like: Tensor) -> Tensor:
        return latents.transpose(1, 2).reshape(like.shape)

    def velocity(self, noisy: Tensor, step: Trace, text: Text) -> Tensor:
        pipeline, clean = self.pipeline, references(step, "latents")
        positions = [pipeline._prepare_latent_ids(noisy)]
        positions += [pipeline._prepare_image_ids(clean)] if clean else []
        guided = self.denoiser.config.guidance_embeds
        tokens = self.denoiser(
            hidden_states=torch.cat([pipeline._pack_latents(x) for x in (noisy, *clean)], 1),
            timestep=step["timesteps"] / 1000,
            guidance=torch.tensor([float(step.metadata["guidance"])]) if guided else None,
            encoder_hidden_states=text.rows,
            txt_ids=pipeline._prepare_text_ids(text.rows),
            img_ids=torch.cat(positions, 1),
        ).sample
        return self.unpack(tokens[:, : noisy[0, 0].numel()], noisy)

    def sample_arguments(self, trace: Trace, prompt: str, negative: str) -> dict[str, Any]:
        arguments: dict[str, Any] = {"prompt": prompt}
        if images := reference_images(self, trace):
            arguments["image"] = images
        if negative:
            arguments["negative_prompt_embeds"] = self.encode_text(negative).rows
        return arguments


class ZImage(Flow):
    def encode_text(self, caption: str) -> Text:
        return Text(self.pipeline._encode_prompt(caption)[0][None])

    def encode_image(self, pixels: Tensor) -> Tensor:
        vae = self.pipeline.vae
        mean = vae.encode(pixels).latent_dist.mean
        return (mean - vae.config.shift_factor) * vae.config.scaling_factor

    def velocity(self, noisy: Tensor, step: Trace, text: Text) -> Tensor:
        time = (1000 - step["timesteps"]) / 1000
        return -self.denoiser([noisy[0, :, None]], time, [text.rows[0]]).sample[0][None, :, 0]


class QwenImage(Flow):
    cfg_argument = "true_cfg_scale"

    def encode_text(self, caption: str) -> Text:
        return Text(self.pipeline.encode_prompt(caption, max_sequence_length=512)[0])

    def encode_image(self, pixels: Tensor) -> Tensor:
        vae = self.pipeline.vae
        mean = vae.encode(pixels[:, :, None]).latent_dist.mean[:, :, 0]
        centre, spread = torch.tensor([vae.config.latents_mean, vae.config.latents_std])
        return (mean - centre[:, None, None]) / spread[:, None, None]

    def unpack(self, latents: Tensor, like: Tensor) -> Tensor:
        height, width = like.shape[-2:]
        return self.pipeline._unpack_latents(latents, 8 * height, 8 * width, 8)[:, :, 0]

    def velocity(self, noisy: Tensor, step: Trace, text: Text) -> Tensor:
        tokens = self.denoiser(
            hidden_states=self.pipeline._pack_latents(noisy, *noisy.shape),
            timestep=step["timesteps"] / 1000,
            encoder_hidden_states=text.rows,
            img_shapes=[[(1, noisy.shape[2] // 2, noisy.shape[3] // 2)]],
        ).sample
        return self.unpack(tokens, noisy)

    def sample_arguments(self, trace: Trace, prompt: str, negative: str) -> dict[str, Any]:
        packed = self.pipeline._pack_latents(trace["noise"], *trace["noise"].shape)
        return super().sample_arguments(trace, prompt, negative) | {"latents": packed}


def clip_pieces(tokenizer: Any, caption: str) -> Tensor:
    """[pieces, 77]: up to three runs of 75 tokens, each with its own start, end and padding."""
    ids = tokenizer(caption, add_special_tokens=False, verbose=False).input_ids[:225]
    pieces = [ids[start : start + 75] for start in range(0, max(len(ids), 1), 75)]
    start, end, pad = tokenizer.bos_token_id, tokenizer.eos_token_id, tokenizer.pad_token_id
    return torch.tensor([[start, *piece, end] + [pad] * (75 - len(piece)) for piece in pieces])


@dataclass
class Sdxl(Replay):
    clip_skip: int = 2
    scheduler_overrides: dict[str, Any] = field(default_factory=dict)

    component = "unet"

    def encode_text(self, caption: str) -> Text:
        pipeline = self.pipeline
        pieces = [clip_pieces(t, caption) for t in (pipeline.tokenizer, pipeline.tokenizer_2)]
        if len(pieces[0]) == 1:
            rows, _, pooled, _ = pipeline.encode_prompt(
                caption, do_classifier_free_guidance=False, clip_skip=self.clip_skip - 2
            )
            return Text(rows, pooled)

        first = pipeline.text_encoder(pieces[0], output_hidden_states=True)
        second = pipeline.text_encoder_2(pieces[1], output_hidden_states=True)
        rows = torch.cat([output.hidden_states[-self.clip_skip] for output in (first, second)], 2)
        return Text(rows.flatten(0, 1)[None], second.text_embeds[:1])

    def encode_image(self, pixels: Tensor) -> Tensor:
        vae = self.pipeline.vae
        return vae.encode(pixels).latent_dist.mean * vae.config.scaling_factor

    def training_scheduler(self) -> Any:
        config = dict(self.pipeline.scheduler.config) | self.scheduler_overrides
        config.pop("_use_default_values", None)
        return diffusers.DDPMScheduler.from_config(config)

    def residual(self, step: Trace, text: Text) -> Tensor:
        scheduler = self.training_scheduler()
        inputs = step["latents"], step["noise"], step["timesteps"].long()
        added = {"text_embeds": text.pooled, "time_ids": step.tensors.get("time_ids")}
        prediction = self.denoiser(
            scheduler.add_noise(*inputs), inputs[2], text.rows, added_cond_kwargs=added
        ).sample
        velocity = scheduler.config.prediction_type == "v_prediction"
        return prediction - (scheduler.get_velocity(*inputs) if velocity else step["noise"])

    def sample_arguments(self, trace: Trace, prompt: str, negative: str) -> dict[str, Any]:
        """Without a negative prompt the pipeline makes zeros, of the prompt's shape."""
        for key in ("prediction_type", "rescale_betas_zero_snr", "beta_start", "beta_end"):
            assert self.pipeline.scheduler.config[key] == self.training_scheduler().config[key], key
        arguments: dict[str, Any] = {}
        for prefix, caption in (("", prompt), ("negative_", negative)):
            if caption or not prefix:
                text = self.encode_text(caption)
                arguments[f"{prefix}prompt_embeds"] = text.rows
                arguments[f"{prefix}pooled_prompt_embeds"] = text.pooled
        return arguments


class Sd(Sdxl):
    sample_arguments = Replay.sample_arguments

    def encode_text(self, caption: str) -> Text:
        return Text(self.pipeline.encode_prompt(caption, "cpu", 1, False)[0])


def samples(trace: Trace) -> list[tuple[str, Trace]]:
    """Each caption of a step, with its own part of the tensors."""
    batched = [name for name in trace.tensors if name.split(".")[0] not in ("lora", "grad", "loss")]
    return [
        (caption, Trace({name: trace[name][index, None] for name in batched}, trace.metadata))
        for index, caption in enumerate(json.loads(trace.metadata["captions"]))
    ]


def error(actual: Tensor, reference: Tensor | None) -> float:
    """Relative, and never NaN. What the loss does not depend on must be exactly zero."""
    if reference is None or not reference.any():
        return math.inf if actual.any() else 0.0
    if not actual.isfinite().all():
        return math.inf
    return relative_error(actual.detach(), reference.detach())


def input_errors(replay: Replay, step: Trace, text: Text) -> dict[str, float]:
    length = text.rows.shape[1]
    assert step["text_lengths"].item() == (text.length or length), (step["text_lengths"], length)
    errors = {
        "text": error(step["text"][:, :length], text.rows),
        "latent_mean": error(step["latent_mean"], replay.encode_image(step["pixels"])),
    }
    if text.pooled is not None:
        errors["pooled_text"] = error(step["pooled_text"], text.pooled)
    for index, pixels in enumerate(references(step, "pixels")):
        name = f"reference_latents.{index}"
        errors[name] = error(step[name], replay.encode_image(pixels))
    return errors


def step_errors(replay: Replay, trace: Trace) -> dict[str, float]:
    """How far the text, the latents, the loss and every gradient are from the reference."""
    parameters = attach_adapter(replay.pipeline, trace)
    errors: dict[str, float] = {}
    losses = []
    for index, (caption, step) in enumerate(samples(trace)):
        text = replay.encode_caption(caption, step)
        errors |= {f"{k}[{index}]": v for k, v in input_errors(replay, step, text).items()}
        losses.append(step["loss_weights"] * replay.residual(step, text).square().mean())
    loss = torch.cat(losses).mean()
    loss.backward()

    errors["loss"] = error(trace["loss"], loss)
    for name, parameter in parameters.items():
        errors[f"grad.{name}"] = error(trace[f"grad.{name}"], parameter.grad)
    return errors
