"""Anima: a tiny model, and how its pipeline computes."""

from typing import Any

import diffusers
import torch
from diffusers.modular_pipelines.anima.encoders import AnimaTextEncoderStep
from torch import Tensor

from reference import vocabularies
from reference.replay import Trace
from reference.replay_families import Modular, QwenImage, Text
from reference.tiny_parts import TEXT_WIDTH, qwen3, qwen_image_vae, randomise


def build(_name: str) -> Any:
    tokenizer, t5_tokenizer = vocabularies.qwen_tokenizer(), vocabularies.t5_tokenizer()
    conditioner = diffusers.AnimaTextConditioner(
        TEXT_WIDTH, 32, 32, num_layers=2, num_attention_heads=2, target_vocab_size=len(t5_tokenizer)
    )
    transformer = diffusers.CosmosTransformer3DModel(
        num_attention_heads=2,
        attention_head_dim=20,
        num_layers=2,
        text_embed_dim=32,
        adaln_lora_dim=12,
        rope_scale=(1.0, 4.0, 4.0),
        extra_pos_embed_type=None,
    )
    randomise(conditioner).embed.weight.normal_(0, 1)
    pipeline = diffusers.AnimaAutoBlocks().init_pipeline()
    pipeline.update_components(
        scheduler=diffusers.FlowMatchEulerDiscreteScheduler(shift=3.0),
        vae=randomise(qwen_image_vae()),
        text_encoder=randomise(qwen3(tokenizer, 2, head=False)),
        tokenizer=tokenizer,
        t5_tokenizer=t5_tokenizer,
        text_conditioner=conditioner,
        transformer=randomise(transformer),
    )
    return pipeline


class Anima(Modular):
    encode_image = QwenImage.encode_image

    def encode_text(self, caption: str) -> Text:
        parts = AnimaTextEncoderStep.encode_prompt(self.pipeline, caption, None, False)
        states, ids = parts["qwen_prompt_embeds"], parts["t5_input_ids"]
        masks = parts["t5_attention_mask"], parts["qwen_attention_mask"]
        rows = self.pipeline.text_conditioner(states, ids, *masks)
        return Text(rows, length=max(states.shape[1], ids.shape[1]))

    def unpack(self, latents: Tensor, like: Tensor) -> Tensor:
        return latents[:, :, 0]

    def velocity(self, noisy: Tensor, step: Trace, text: Text) -> Tensor:
        inputs = noisy[:, :, None], step["timesteps"] / 1000, text.rows
        return self.denoiser(*inputs, padding_mask=torch.zeros(1, 1, 8, 8)).sample[:, :, 0]

    def sample_arguments(self, trace: Trace, prompt: str, negative: str) -> dict[str, Any]:
        arguments = super().sample_arguments(trace, prompt, negative)
        return arguments | {"latents": trace["noise"][:, :, None]}
