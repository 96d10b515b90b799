"""FLUX.1, Kontext and Chroma: tiny models, and how their pipelines compute."""

from typing import Any

import diffusers
import torch
import transformers
from torch import Tensor

from reference import models, vocabularies
from reference.replay import Trace
from reference.replay_families import Text, ZImage, reference_images, references
from reference.tiny_parts import damp_fast_sinusoids, flux1_vae, randomise, t5_encoder

BLOCKS: dict[str, Any] = {"num_layers": 2, "num_single_layers": 2, "joint_attention_dim": 32}
BLOCKS |= {"attention_head_dim": 24, "num_attention_heads": 2, "axes_dims_rope": (6, 8, 10)}


def build(name: str) -> Any:
    is_dev = name != "flux1-schnell"
    first, second = models.clip_tokenizer("<|endoftext|>"), vocabularies.t5_tokenizer()
    clip = transformers.CLIPTextModel(models.clip_config(first, 24, 2, 3, hidden_act="quick_gelu"))
    transformer = diffusers.FluxTransformer2DModel(
        **BLOCKS, pooled_projection_dim=24, guidance_embeds=is_dev
    )
    scheduler = diffusers.FlowMatchEulerDiscreteScheduler(
        shift=3.0 if is_dev else 1.0, use_dynamic_shifting=is_dev
    )
    parts = randomise(flux1_vae()), randomise(clip), first, t5_encoder(second), second
    kind = diffusers.FluxKontextPipeline if name == "flux1-kontext" else diffusers.FluxPipeline
    return kind(scheduler, *parts, randomise(transformer))


def build_chroma(_name: str) -> Any:
    tokenizer = vocabularies.t5_tokenizer()
    transformer = randomise(
        diffusers.ChromaTransformer2DModel(
            **BLOCKS, approximator_hidden_dim=40, approximator_layers=2
        )
    )
    damp_fast_sinusoids(transformer.distilled_guidance_layer.in_proj.weight[:, :16])
    scheduler = diffusers.FlowMatchEulerDiscreteScheduler(shift=3.0)
    parts = randomise(flux1_vae()), t5_encoder(tokenizer), tokenizer, transformer
    return diffusers.ChromaPipeline(scheduler, *parts)


class Flux1(ZImage):
    def rows(self) -> int:
        """Schnell was distilled on 256."""
        return 512 if self.denoiser.config.guidance_embeds else 256

    def encode_text(self, caption: str) -> Text:
        rows, pooled, _ = self.pipeline.encode_prompt(
            caption, None, max_sequence_length=self.rows()
        )
        return Text(rows, pooled)

    def pack(self, latents: Tensor) -> Tensor:
        return self.pipeline._pack_latents(latents, *latents.shape)

    def unpack(self, latents: Tensor, like: Tensor) -> Tensor:
        height, width = like.shape[-2:]
        return self.pipeline._unpack_latents(latents, 8 * height, 8 * width, 8)

    def positions(self, latents: Tensor) -> Tensor:
        rows, columns = (side // 2 for side in latents.shape[2:])
        return self.pipeline._prepare_latent_image_ids(1, rows, columns, "cpu", torch.float32)

    def conditions(self, step: Trace, text: Text) -> dict[str, Any]:
        guided = self.denoiser.config.guidance_embeds
        guidance = torch.tensor([float(step.metadata["guidance"])]) if guided else None
        return {"pooled_projections": text.pooled, "guidance": guidance}

    def velocity(self, noisy: Tensor, step: Trace, text: Text) -> Tensor:
        images = [noisy, *references(step, "latents")]
        positions = [self.positions(x) + torch.tensor([n, 0, 0]) for n, x in enumerate(images)]
        tokens = self.denoiser(
            hidden_states=torch.cat([self.pack(x) for x in images], 1),
            encoder_hidden_states=text.rows,
            timestep=step["timesteps"] / 1000,
            img_ids=torch.cat(positions),
            txt_ids=torch.zeros(text.rows.shape[1], 3),
            **self.conditions(step, text),
        ).sample
        return self.unpack(tokens[:, : len(positions[0])], noisy)

    def sample_arguments(self, trace: Trace, prompt: str, negative: str) -> dict[str, Any]:
        return {
            "prompt": prompt,
            "latents": self.pack(trace["noise"]),
            "max_sequence_length": self.rows(),
        }


class Kontext(Flux1):
    def sample_arguments(self, trace: Trace, prompt: str, negative: str) -> dict[str, Any]:
        """Left alone, the pipeline scales everything to about a million pixels."""
        arguments = {"max_area": 64 * trace["noise"][0, 0].numel(), "_auto_resize": False}
        arguments["image"] = next(iter(reference_images(self, trace)), None)
        return super().sample_arguments(trace, prompt, negative) | arguments


class Chroma(Flux1):
    """The pipeline passes its mask as floats, which hides nothing. It is meant as booleans."""

    def encode_text(self, caption: str) -> Text:
        rows, mask = self.pipeline._get_t5_prompt_embeds(caption)
        return Text(rows[mask.bool()][None])

    def conditions(self, step: Trace, text: Text) -> dict[str, Any]:
        return {}

    def sample_arguments(self, trace: Trace, prompt: str, negative: str) -> dict[str, Any]:
        arguments = {"latents": self.pack(trace["noise"])}
        self.pipeline._prepare_attention_mask = lambda **_: None
        for prefix, caption in (("", prompt), ("negative_", negative)):
            rows = self.encode_text(caption).rows
            arguments[f"{prefix}prompt_embeds"] = rows
            arguments[f"{prefix}prompt_attention_mask"] = torch.ones(rows.shape[:2])
        return arguments
