"""FLUX.3 Klein: a tiny model, and how its pipeline computes."""

from typing import Any

import diffusers
import torch
import transformers
from diffusers.modular_pipelines.flux3 import before_denoise, encoders
from torch import Tensor

from reference import vocabularies
from reference.replay import Trace
from reference.replay_families import Modular, Text, reference_images, references
from reference.tiny_parts import TEXT_WIDTH, VAE, qwen3_vl_config, qwen3_vl_processor, randomise

MAX_TOKENS = 560


def build(name: str) -> Any:
    tokenizer, distilled = vocabularies.qwen_tokenizer(), name == "flux3-distilled"
    transformer = diffusers.Flux3Transformer2DModel(
        num_layers=1 if distilled else 2,
        num_single_layers=2,
        attention_head_dim=24,
        num_attention_heads=2,
        joint_attention_dim=8 * TEXT_WIDTH,
        axes_dims_rope=(4, 6, 10, 4),
        flow_map=distilled,
    )
    encoder = transformers.Qwen3VLForConditionalGeneration(qwen3_vl_config(tokenizer, 33))
    blocks = diffusers.Flux3DistilledAutoBlocks if distilled else diffusers.Flux3AutoBlocks
    kind = diffusers.Flux3DistilledModularPipeline if distilled else diffusers.Flux3ModularPipeline
    pipeline = kind(blocks())
    pipeline.update_components(
        vae=randomise(diffusers.AutoencoderKLFlux2(**VAE)),
        text_encoder=randomise(encoder),
        tokenizer=qwen3_vl_processor(tokenizer),
        transformer=randomise(transformer),
    )
    return pipeline


class Flux3(Modular):
    latent_scale = 16

    def encode_text(self, caption: str) -> Text:
        encode = encoders.Flux3TextEncoderStep._get_qwen3_vl_prompt_embeds
        pipeline = self.pipeline
        return Text(encode(pipeline.text_encoder, pipeline.tokenizer, caption, None, MAX_TOKENS))

    def encode_image(self, pixels: Tensor) -> Tensor:
        vae = self.pipeline.vae
        latents = torch.nn.functional.pixel_unshuffle(vae.encode(pixels).latent_dist.mean, 2)
        spread = (vae.bn.running_var + vae.config.batch_norm_eps).sqrt()
        return (latents - vae.bn.running_mean[:, None, None]) / spread[:, None, None]

    def unpack(self, latents: Tensor, like: Tensor) -> Tensor:
        return latents.transpose(1, 2).reshape(like.shape)

    def velocity(self, noisy: Tensor, step: Trace, text: Text) -> Tensor:
        images, time = [noisy, *references(step, "latents")], step["timesteps"] / 1000
        tokens = [x.flatten(2).transpose(1, 2) for x in images]
        ids = [
            before_denoise._prepare_image_ids(*x.shape[2:], 0.5, -n) for n, x in enumerate(images)
        ]
        text_ids = torch.nn.functional.pad(torch.arange(text.rows.shape[1])[:, None], (3, 0))
        given = (torch.cat(tokens[1:], 1), torch.cat(ids[1:])) if len(images) > 1 else ()
        target = time if self.denoiser.config.flow_map else None
        result = self.denoiser(
            tokens[0], text.rows, time, ids[0], text_ids, *given, target_timestep=target
        )
        return self.unpack(result.sample, noisy)

    def guide(self, trace: Trace) -> None:
        if not self.denoiser.config.flow_map:
            super().guide(trace)

    def sample_arguments(self, trace: Trace, prompt: str, negative: str) -> dict[str, Any]:
        self.pipeline._blocks.sub_blocks.pop("prompt_upsampler", None)  # it rewrites the prompt
        arguments: dict[str, Any] = {
            "prompt": prompt,
            "image": reference_images(self, trace) or None,
        }
        return arguments | ({"negative_prompt": negative} if negative else {})
