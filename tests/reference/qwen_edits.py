"""Qwen-Image-Edit and Qwen-Image 2.1, whose text encoders see the references."""

from dataclasses import dataclass
from typing import Any
from unittest import mock

import diffusers
import torch
import transformers
from diffusers.pipelines.qwenimage import pipeline_qwenimage_edit_plus as edit_plus
from diffusers.pipelines.qwenimage21 import pipeline_qwenimage21 as version_21
from torch import Tensor

from reference import vocabularies
from reference.replay import Trace
from reference.replay_families import QwenImage, Text, reference_images, references
from reference.tiny_parts import (
    TEXT_WIDTH,
    decoder_settings,
    qwen3_vl_config,
    qwen3_vl_processor,
    qwen_image_scheduler,
    qwen_image_vae,
    randomise,
    vision_tokens,
)


def build_edit(name: str) -> Any:
    tokenizer = vocabularies.qwen_tokenizer()
    text = decoder_settings(tokenizer, 3, 1e6, hidden_size=48, num_attention_heads=4)
    text["rope_parameters"]["mrope_section"] = [2, 1, 3]
    vision = {"depth": 2, "hidden_size": 16, "intermediate_size": 20, "num_heads": 2}
    config = transformers.Qwen2_5_VLConfig(
        text_config=text,
        vision_config=vision | {"out_hidden_size": 48, "fullatt_block_indexes": [1]},
        **vision_tokens(tokenizer),
    )
    transformer = diffusers.QwenImageTransformer2DModel(
        num_layers=2,
        attention_head_dim=24,
        num_attention_heads=2,
        joint_attention_dim=48,
        axes_dims_rope=(6, 8, 10),
        zero_cond_t=name == "qwen-edit-2511",
    )
    processor = transformers.Qwen2VLProcessor(
        transformers.Qwen2VLImageProcessorPil(), tokenizer, transformers.Qwen2VLVideoProcessor()
    )
    encoder = randomise(transformers.Qwen2_5_VLForConditionalGeneration(config))
    parts = randomise(qwen_image_vae()), encoder, tokenizer, processor, randomise(transformer)
    return diffusers.QwenImageEditPlusPipeline(qwen_image_scheduler(), *parts)


def build_21(_name: str) -> Any:
    tokenizer = vocabularies.qwen_tokenizer()
    tokenizer.chat_template = tokenizer.chat_template.replace(
        "message.content", "message.content[0].text"
    )
    transformer = diffusers.QwenImage21Transformer2DModel(
        in_channels=8,
        out_channels=8,
        num_layers=2,
        attention_head_dim=24,
        num_attention_heads=2,
        context_in_dim=TEXT_WIDTH,
        axes_dims_rope=(6, 8, 10),
    )
    randomise(transformer).txt_in.text_norm.weight.sub_(1)
    vae = diffusers.AutoencoderKLQwenImage21(
        base_dim=4,
        decoder_base_dim=6,
        z_dim=8,
        num_res_blocks=1,
        latents_mean=torch.randn(8).tolist(),
        latents_std=(0.5 + 2 * torch.rand(8)).tolist(),
    )
    encoder = randomise(transformers.Qwen3VLForConditionalGeneration(qwen3_vl_config(tokenizer, 3)))
    encoder.model.visual.pos_embed.weight.normal_(0, 1)
    parts = randomise(vae), encoder, qwen3_vl_processor(tokenizer), transformer
    return diffusers.QwenImage21Pipeline(qwen_image_scheduler(), *parts)


def use_pillow(processor: Any) -> None:
    """torchvision, which transformers prefers, rounds a level otherwise here and there."""
    settings = processor.image_processor.to_dict()
    processor.image_processor = transformers.Qwen2VLImageProcessorPil.from_dict(settings)


class QwenImageEdit(QwenImage):
    """The pinned pipeline leaves out the token types, without which transformers 5 numbers an
    image's tokens as if they were text. The model was trained with rows and columns."""

    def __init__(self, pipeline: Any) -> None:
        super().__init__(pipeline)
        use_pillow(pipeline.processor)
        image_id = pipeline.text_encoder.config.image_token_id

        def add_types(_module: Any, _arguments: Any, named: dict[str, Any]) -> None:
            named["mm_token_type_ids"] = (named["input_ids"] == image_id).int()

        pipeline.text_encoder.register_forward_pre_hook(add_types, with_kwargs=True)

    def encode_caption(self, caption: str, step: Trace) -> Text:
        images = []
        for image in reference_images(self, step):
            size = edit_plus.calculate_dimensions(384 * 384, image.width / image.height)
            images.append(self.pipeline.image_processor.resize(image, *size[::-1]))
        return Text(self.pipeline.encode_prompt(caption, images or None)[0])

    def velocity(self, noisy: Tensor, step: Trace, text: Text) -> Tensor:
        images = [noisy, *references(step, "latents")]
        tokens = self.denoiser(
            hidden_states=torch.cat([self.pipeline._pack_latents(x, *x.shape) for x in images], 1),
            timestep=step["timesteps"] / 1000,
            encoder_hidden_states=text.rows,
            img_shapes=[[(1, x.shape[2] // 2, x.shape[3] // 2) for x in images]],
        ).sample
        return self.unpack(tokens[:, : noisy[0, 0].numel() // 4], noisy)

    def sample_arguments(self, trace: Trace, prompt: str, negative: str) -> dict[str, Any]:
        arguments = super().sample_arguments(trace, prompt, negative)
        return arguments | {"image": reference_images(self, trace)}

    def generate(self, trace: Trace, prompt: str, negative: str) -> tuple[Tensor, Any]:
        """The pipeline would scale the references to a million pixels."""
        sizes = {x.width / x.height: x.size for x in reference_images(self, trace)}
        usual = edit_plus.calculate_dimensions

        def calculate(area: int, ratio: float) -> Any:
            return sizes[ratio] if area == edit_plus.VAE_IMAGE_SIZE else usual(area, ratio)

        with mock.patch.object(edit_plus, "calculate_dimensions", calculate):
            return super().generate(trace, prompt, negative)


@dataclass
class TextWithSlots(Text):
    all_rows: Tensor | None = None  # with those of the references' tokens
    slots: Tensor | None = None


class QwenImage21(QwenImage):
    latent_scale = 16

    def encode_caption(self, caption: str, step: Trace) -> Text:
        use_pillow(self.pipeline.processor)
        images = reference_images(self, step) or None
        rows, _, slots = self.pipeline._get_qwen_prompt_embeds(caption, images)
        return TextWithSlots(rows[~slots][None], all_rows=rows, slots=slots)

    def unpack(self, latents: Tensor, like: Tensor) -> Tensor:
        return latents.transpose(1, 2).reshape(like.shape)

    def velocity(self, noisy: Tensor, step: Trace, text: Text) -> Tensor:
        assert isinstance(text, TextWithSlots) and text.slots is not None
        images, count = [*references(step, "latents"), noisy], noisy[0, 0].numel()
        tokens = self.denoiser(
            torch.cat([x.flatten(2).transpose(1, 2) for x in images], 1),
            text.all_rows,
            step["timesteps"] / 1000,
            [[(1, *x.shape[2:]) for x in images]],
            torch.cat([text.slots, text.slots.new_ones(1, count // 4)], 1),
        ).sample
        return self.unpack(tokens[:, -count:], noisy)

    def sample_arguments(self, trace: Trace, prompt: str, negative: str) -> dict[str, Any]:
        arguments = {"prompt": prompt, "negative_prompt": negative}
        images = reference_images(self, trace) or None
        return arguments | {"latents": trace["noise"].flatten(2).transpose(1, 2), "image": images}

    def generate(self, trace: Trace, prompt: str, negative: str) -> tuple[Tensor, Any]:
        """The references are in Graft's buckets, which the pipeline would scale again."""
        use_pillow(self.pipeline.processor)
        sizes = {x.width / x.height: (*x.size, None) for x in reference_images(self, trace)}
        with mock.patch.object(version_21, "calculate_dimensions", lambda _, ratio: sizes[ratio]):
            return super().generate(trace, prompt, negative)
