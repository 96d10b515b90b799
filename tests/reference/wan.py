"""Tiny random Wan models, their native names, and their traces replayed in diffusers."""

import functools
import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

import diffusers
import torch
import transformers
from diffusers.loaders.single_file_utils import convert_wan_transformer_to_diffusers
from PIL import Image
from safetensors.torch import load_file, save_file
from torch import Tensor

from reference import native, tiny_parts, vocabularies
from reference.replay import Trace
from reference.replay_families import Flow, Text

VARIANTS = ["wan", "wan-i2v", "wan-a14b", "wan-a14b-i2v", "wan-5b", "wan-5b-i2v"]
TEXT_WIDTH, IMAGE_WIDTH, HEAD_SIZE = 32, 32, 16


def randomise(model: Any) -> Any:
    tiny_parts.randomise(model)
    for name, tensor in model.state_dict().items():
        if name.endswith(("shared.weight", "relative_attention_bias.weight")):
            tensor.normal_(0, 1)
        elif name.endswith("scale_shift_table"):
            tensor.normal_(0, 0.3)
        elif name.endswith("time_embedder.linear_1.weight"):
            tiny_parts.damp_fast_sinusoids(tensor)
        elif name.endswith("SelfAttention.q.weight"):  # T5 does not scale its scores
            tensor /= 3
        elif name.endswith("attn2.norm_q.weight"):
            # Otherwise 500 equal rows of padding take nearly all attention, and PyTorch's own
            # gradients are 2e-4 from those that it finds in fp64.
            tensor *= 2
    return model


def image_encoder(width: int, hidden: int, layers: int, heads: int, side: int, patch: int) -> Any:
    sizes = {"hidden_size": width, "intermediate_size": hidden, "num_hidden_layers": layers}
    sizes |= {"num_attention_heads": heads, "image_size": side, "patch_size": patch}
    config = transformers.CLIPVisionConfig(**sizes, hidden_act="gelu")
    return randomise(transformers.CLIPVisionModel(config))


def vae_5b(width: int = 4, decoder_width: int = 6) -> Any:
    sizes = {"base_dim": width, "decoder_base_dim": decoder_width, "z_dim": 48, "patch_size": 2}
    sizes |= {"in_channels": 12, "out_channels": 12, "scale_factor_spatial": 16}
    mean, deviation = torch.randn(48, device="cpu") / 4, torch.rand(48, device="cpu") + 0.5
    statistics = {"latents_mean": mean.tolist(), "latents_std": deviation.tolist()}
    return diffusers.AutoencoderKLWan(**sizes, **statistics, is_residual=True)


def tiny_pipeline(name: str) -> Any:
    """One of VARIANTS, the same at every call."""
    torch.manual_seed(200 + VARIANTS.index(name))
    is_i2v, embeds, is_5b = name.endswith("i2v"), name == "wan-i2v", "5b" in name
    tokenizer = vocabularies.t5_tokenizer()
    sizes = {"d_model": TEXT_WIDTH, "d_kv": 8, "d_ff": 64, "num_layers": 2, "num_heads": 3}
    encoder = transformers.UMT5EncoderModel(
        transformers.UMT5Config(vocab_size=len(tokenizer) + 5, **sizes)
    )
    transformer = functools.partial(
        diffusers.WanTransformer3DModel,
        num_attention_heads=2,
        attention_head_dim=HEAD_SIZE,
        in_channels=48 if is_5b else 36 if is_i2v else 16,
        out_channels=48 if is_5b else 16,
        text_dim=TEXT_WIDTH,
        ffn_dim=72,
        num_layers=2,
        image_dim=IMAGE_WIDTH if embeds else None,
        added_kv_proj_dim=2 * HEAD_SIZE if embeds else None,
    )
    first = transformer()
    parts = {
        "tokenizer": tokenizer,
        "text_encoder": randomise(encoder),
        "vae": randomise(vae_5b() if is_5b else diffusers.AutoencoderKLWan(base_dim=6)),
        "transformer": randomise(first),
        "scheduler": diffusers.UniPCMultistepScheduler(
            prediction_type="flow_prediction", use_flow_sigmas=True, flow_shift=3.0
        ),
    }
    if "a14b" in name:
        parts |= {"transformer_2": randomise(transformer())}
        parts |= {"boundary_ratio": 0.9 if is_i2v else 0.875}
    if is_5b:
        parts |= {"expand_timesteps": True}
    if not embeds:
        return (diffusers.WanImageToVideoPipeline if is_i2v else diffusers.WanPipeline)(**parts)

    parts["image_encoder"] = image_encoder(IMAGE_WIDTH, 40, layers=3, heads=2, side=42, patch=14)
    resizing = {"size": {"height": 42, "width": 42}, "do_center_crop": False}
    parts["image_processor"] = transformers.CLIPImageProcessorPil(**resizing)
    return diffusers.WanImageToVideoPipeline(**parts)


def save_tiny(name: str, folder: Path) -> Path:
    """With the prefix and the unused norm that the published files for images have."""
    tiny_pipeline(name).save_pretrained(folder)
    if name == "wan-i2v":
        path = folder / "image_encoder" / "model.safetensors"
        tensors = native.renamed(load_file(path), (r"^(vision_model\.)?", "vision_model."))
        save_file(tensors, path, metadata={"format": "pt"})
        path = folder / "transformer" / "diffusion_pytorch_model.safetensors"
        unused = {f"blocks.{i}.attn2.norm_added_q.weight": torch.ones(HEAD_SIZE) for i in (0, 1)}
        save_file(load_file(path) | unused, path, metadata={"format": "pt"})
    return folder


def native_transformer(model: Any) -> native.Tensors:
    """Checked by the converter of diffusers, which goes the other way."""
    places = {"linear_1": 0, "linear_2": 2, "norm1": 0, "ff.net.0.proj": 1, "ff.net.2": 3}
    places["norm2"] = 4
    embedders = {"time": "time_embedding", "text": "text_embedding", "image": "img_emb.proj"}
    tensors = native.renamed(
        model.state_dict(),
        (
            r"condition_embedder\.(\w+)_embedder\.(.+)(?=\.)",
            lambda match: f"{embedders[match[1]]}.{places[match[2]]}",
        ),
        ("condition_embedder.time_proj", "time_projection.1"),
        ("^scale_shift_table", "head.modulation"),
        ("scale_shift_table", "modulation"),
        ("proj_out", "head.head"),
        ("attn1", "self_attn"),
        ("attn2", "cross_attn"),
        (r"to_(q|k|v|o)(ut\.0)?", r"\1"),
        (r"add_(k|v)_proj", r"\1_img"),
        ("norm_added_k", "norm_k_img"),
        ("norm2", "norm3"),
        (r"net\.(\d)(\.proj)?", r"\1"),
    )
    back = convert_wan_transformer_to_diffusers(dict(tensors))
    assert all(back[name].equal(value) for name, value in model.state_dict().items())
    return tensors


def native_umt5(model: Any) -> native.Tensors:
    tensors = {name: x for name, x in model.state_dict().items() if "embed_tokens" not in name}
    layers = {"wi_0": "gate.0", "wi_1": "fc1", "wo": "fc2"}
    return native.renamed(
        tensors,
        ("shared", "token_embedding"),
        ("encoder.final_layer_norm", "norm"),
        ("encoder.block", "blocks"),
        (r"layer\.(\d)\.layer_norm", lambda match: f"norm{int(match[1]) + 1}"),
        (r"layer\.0.*relative_attention_bias", "pos_embedding.embedding"),
        (r"layer\.0\.SelfAttention", "attn"),
        (r"layer\.1\.DenseReluDense\.(\w+)", lambda match: f"ffn.{layers[match[1]]}"),
    )


def native_vision(model: Any) -> native.Tensors:
    tensors = native.renamed(
        native.fused(model.state_dict(), "self_attn.{}_proj", "attn.to_qkv"),
        (r"^(vision_model\.)?(embeddings\.)?", ""),
        ("class_embedding", "cls_embedding"),
        ("position_embedding.weight", "pos_embedding"),
        ("pre_layrnorm", "pre_norm"),
        ("encoder.layers", "transformer"),
        ("layer_norm", "norm"),
        ("self_attn.out_proj", "attn.proj"),
        (r"fc(\d)", lambda match: str(2 * int(match[1]) - 2)),
    )
    tensors["cls_embedding"] = tensors["cls_embedding"][None, None]
    tensors["pos_embedding"] = tensors["pos_embedding"][None]
    return native.prefixed("visual.", tensors)


def as_image(pixels: Tensor) -> Image.Image:
    """From [1, 3, rows, columns] in −1…1."""
    levels = ((pixels[0] + 1) * 127.5 + 0.5).floor().clamp(0, 255)
    return Image.fromarray(levels.permute(1, 2, 0).byte().numpy())


def encode(vae: Any, pixels: Tensor) -> Tensor:
    statistics = torch.tensor([vae.config.latents_mean, vae.config.latents_std])
    mean, deviation = statistics.view(2, -1, 1, 1, 1)
    return (vae.encode(pixels).latent_dist.mean - mean) / deviation


@dataclass
class Wan(Flow):
    in_fp64: bool = False  # over a short text's padding, fp32 gradients can be 1e-4 from these

    def __post_init__(self) -> None:
        self.latent_scale = self.pipeline.vae_scale_factor_spatial

    def expert(self, timesteps: Tensor) -> Any:
        boundary = self.pipeline.config.boundary_ratio or 0
        return self.denoiser if timesteps >= 1000 * boundary else self.pipeline.transformer_2

    @property
    def is_i2v(self) -> bool:
        return isinstance(self.pipeline, diffusers.WanImageToVideoPipeline)

    def encode_text(self, caption: str) -> Text:
        rows, _ = self.pipeline.encode_prompt(caption, None, False, max_sequence_length=512)
        return Text(rows[:, rows[0].any(1)])

    def encode_image(self, pixels: Tensor) -> Tensor:
        return encode(self.pipeline.vae, pixels)

    def velocity(self, noisy: Tensor, step: Trace, text: Text) -> Tensor:
        image, timesteps = None, step["timesteps"]
        rows = torch.nn.functional.pad(text.rows, (0, 0, 0, 512 - text.rows.shape[1]))
        if self.is_i2v:
            first, (frames, height, width) = step["pixels"][:, :, 0], step["pixels"].shape[2:]
            _, first_frame, *masks = self.pipeline.prepare_latents(
                first, 1, noisy.shape[1], height, width, frames, torch.float32, "cpu"
            )
            for mask in masks:  # TI2V is given its first frame, so that has no loss
                timesteps = (mask[0, 0, :, ::2, ::2] * timesteps).flatten()[None]
                found = self.denoiser(torch.lerp(first_frame, noisy, mask), timesteps, rows).sample
                return torch.lerp(step["noise"] - step["latents"], found, mask)
            noisy = torch.cat([noisy, first_frame], 1)
            if self.pipeline.image_encoder is not None:
                image = self.pipeline.encode_image(as_image(first))
        if self.in_fp64:
            inputs = noisy.double(), timesteps.double(), rows.double()
            with mock.patch.object(Tensor, "float", Tensor.double):
                return self.expert(timesteps).double()(*inputs).sample
        return self.expert(timesteps)(noisy, timesteps, rows, image).sample

    def sample_arguments(self, trace: Trace, prompt: str, negative: str) -> dict[str, Any]:
        arguments = super().sample_arguments(trace, prompt, negative)
        arguments["num_frames"] = 4 * trace["noise"].shape[2] - 3
        if self.is_i2v:
            arguments["image"] = as_image(trace["reference_pixels.0"])
        return arguments

    def sample(self, trace: Trace, prompt: str, negative: str = "") -> tuple[Tensor, Any]:
        """The final latents, and the frames in 0…1. The trace must name the model's scheduler."""
        own = self.pipeline.scheduler
        assert trace.metadata["scheduler_class"] == type(own).__name__
        stated = type(own).from_config(json.loads(trace.metadata["scheduler_config"])).config
        assert all(stated[key] == own.config[key] for key in stated if re.match("[a-z]", key))
        latents, output = self.generate(trace, prompt, negative)
        if self.is_i2v and self.pipeline.config.expand_timesteps:  # as the pipeline ends
            first = self.encode_image(trace["reference_pixels.0"][:, :, None])
            latents = torch.cat([first, latents[:, :, 1:]], 2)
        return latents, output.frames[0]
