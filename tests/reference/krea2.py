"""Krea 2: a tiny model, and how its pipeline computes."""

from typing import Any

import diffusers
import transformers
from torch import Tensor

from reference import vocabularies
from reference.replay import Trace
from reference.replay_families import QwenImage, Text
from reference.tiny_parts import TEXT_WIDTH, qwen3_vl_config, qwen_image_vae, randomise

SUFFIX = "<|im_end|>\n<|im_start|>assistant\n"


def build(name: str) -> Any:
    tokenizer = vocabularies.qwen_tokenizer()
    assert len(tokenizer(SUFFIX).input_ids) == 5
    transformer = diffusers.Krea2Transformer2DModel(
        num_layers=2,
        attention_head_dim=16,
        num_attention_heads=4,
        num_key_value_heads=2,
        intermediate_size=72,
        text_hidden_dim=TEXT_WIDTH,
        text_num_attention_heads=3,
        text_num_key_value_heads=3,
        text_intermediate_size=40,
        num_layerwise_text_blocks=2 if name == "krea2" else 1,
        num_refiner_text_blocks=1,
        axes_dims_rope=(4, 6, 6),
    )
    for key, tensor in randomise(transformer).state_dict().items():
        if "norm" in key:  # their gain is 1 + weight
            tensor -= 1
    return diffusers.Krea2Pipeline(
        diffusers.FlowMatchEulerDiscreteScheduler(
            use_dynamic_shifting=True, max_image_seq_len=6400
        ),
        randomise(qwen_image_vae()),
        randomise(transformers.Qwen3VLModel(qwen3_vl_config(tokenizer, 36))),
        tokenizer,
        transformer,
        is_distilled=name == "krea2-turbo",
    )


class Krea2(QwenImage):
    cfg_argument = "guidance_scale"

    def encode_text(self, caption: str) -> Text:
        """Without the padding, which lies before the template's end and is masked everywhere."""
        rows, mask = self.pipeline.encode_prompt(caption)
        return Text(rows[mask][None].flatten(2))

    def unpack(self, latents: Tensor, like: Tensor) -> Tensor:
        height, width = like.shape[-2:]
        return self.pipeline._unpack_latents(latents, 8 * height, 8 * width)[:, :, 0]

    def velocity(self, noisy: Tensor, step: Trace, text: Text) -> Tensor:
        grid = noisy.shape[2] // 2, noisy.shape[3] // 2
        tokens = self.denoiser(
            hidden_states=self.pipeline._pack_latents(noisy, *noisy.shape),
            encoder_hidden_states=text.rows.unflatten(
                2, (self.denoiser.config.num_text_layers, -1)
            ),
            timestep=step["timesteps"] / 1000,
            position_ids=self.pipeline.prepare_position_ids(text.rows.shape[1], *grid, "cpu"),
        ).sample
        return self.unpack(tokens, noisy)
