"""The published denoisers' shapes, and what one training step gives them."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import diffusers
import torch
from peft import LoraConfig
from torch import Tensor
from transformers import CLIPTextConfig, CLIPTextModel

from reference import families, models, tiny_parts

RANK = 16
PROMPT = "a red star"
TEXT_TOKENS = 32  # where a family takes a caption's own length; Graft rounds that up to 64
DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}

# Each takes the denoiser, the side of the image and the batch size, and gives a forward pass.
Forward = Callable[[], Tensor]


def choose_dtype(device: str, precision: str) -> torch.dtype:
    """As Graft's --precision does."""
    if precision != "auto":
        return DTYPES[precision]
    if device == "cpu":
        return torch.float32
    return torch.bfloat16 if torch.cuda.get_device_capability()[0] >= 8 else torch.float16


def randn(denoiser: Any, *shape: int) -> Tensor:
    return torch.randn(shape, device=denoiser.device, dtype=denoiser.dtype)


def unet_forward(unet: Any, side: int, batch: int) -> Forward:
    latents = randn(unet, batch, 4, side // 8, side // 8)
    if unet.conv_in.weight.is_contiguous(memory_format=torch.channels_last):
        latents = latents.to(memory_format=torch.channels_last)
    text, added = randn(unet, batch, 77, unet.config.cross_attention_dim), None
    if unet.config.addition_embed_type:
        pooled = unet.config.projection_class_embeddings_input_dim - 6 * 256
        added = {"text_embeds": randn(unet, batch, pooled), "time_ids": randn(unet, batch, 6)}
    time = torch.full((batch,), 500, device=unet.device)
    return lambda: unet(latents, time, text, added_cond_kwargs=added).sample


def flux2_forward(model: Any, side: int, batch: int) -> Forward:
    tokens = (side // 16) ** 2
    inputs = {
        "hidden_states": randn(model, batch, tokens, 128),
        "encoder_hidden_states": randn(model, batch, 512, model.config.joint_attention_dim),
        "timestep": randn(model, batch).sigmoid(),
        "img_ids": randn(model, batch, tokens, 4),
        "txt_ids": randn(model, batch, 512, 4),
    }
    return lambda: model(**inputs).sample


def z_image_forward(model: Any, side: int, batch: int) -> Forward:
    latents = [randn(model, 16, 1, side // 8, side // 8) for _ in range(batch)]
    text = [randn(model, TEXT_TOKENS, model.config.cap_feat_dim) for _ in range(batch)]
    time = randn(model, batch).sigmoid()
    return lambda: torch.stack(model(latents, time, text).sample)


def qwen_image_forward(model: Any, side: int, batch: int) -> Forward:
    text = randn(model, batch, TEXT_TOKENS, model.config.joint_attention_dim)
    inputs = {
        "hidden_states": randn(model, batch, (side // 16) ** 2, 64),
        "encoder_hidden_states": text,
        "timestep": randn(model, batch).sigmoid(),
        "img_shapes": [[(1, side // 16, side // 16)]] * batch,
    }
    return lambda: model(**inputs).sample


@dataclass
class Workload:
    variant: str  # the tiny pipeline whose encoders it uses
    kind: str  # diffusers' class
    config: dict[str, Any]  # where the published one differs from that class's defaults
    shallow: dict[str, Any]  # the same with few blocks
    forward: Callable[[Any, int, int], Forward]
    side: int = 1024

    @property
    def part(self) -> str:
        return "unet" if self.kind.startswith("UNet") else "transformer"

    def skeleton(self, shallow: bool) -> Any:
        """With shapes but no values. Its text is as wide as the tiny encoders give it."""
        with torch.device("meta"):
            config = self.config | (self.shallow if shallow else {})
            return getattr(diffusers, self.kind)(**config)

    def encoders(self) -> Any:
        if self.variant != "sd15":
            return families.tiny_pipeline(self.variant)
        pipeline = models.tiny_pipeline(1)
        text = {"hidden_size": 768, "num_hidden_layers": 1, "bos_token_id": 0, "eos_token_id": 2}
        config = CLIPTextConfig(vocab_size=len(pipeline.tokenizer), **text)
        pipeline.text_encoder = models.randomise(CLIPTextModel(config))
        pipeline.vae = models.randomise(diffusers.AutoencoderKL(**models.SD15_VAE))
        return pipeline

    def write(self, folder: Path, shallow: bool, dtype: torch.dtype | None) -> None:
        """Without a @dtype, the denoiser has only its config."""
        partial = folder.with_suffix(".partial")
        self.encoders().save_pretrained(partial)
        shutil.rmtree(partial / self.part)
        denoiser = self.skeleton(shallow)
        if dtype is None:
            denoiser.save_config(partial / self.part)
        else:
            filled = tiny_parts.randomise(denoiser.to(dtype).to_empty(device="cpu"))
            filled.save_pretrained(partial / self.part)
        partial.rename(folder)


def add_lora(denoiser: Any) -> list[Tensor]:
    """Adds the LoRA of `--layers attention`, and returns what is trained, in fp32."""
    targets = ["to_q", "to_k", "to_v", "to_out.0", "to_qkv_mlp_proj"]
    linear = [name for name, each in denoiser.named_modules() if isinstance(each, torch.nn.Linear)]
    targets += [name for name in linear if name.endswith("attn.to_out")]
    denoiser.requires_grad_(False)
    denoiser.add_adapter(LoraConfig(r=RANK, lora_alpha=RANK, target_modules=targets))
    trained = [parameter for parameter in denoiser.parameters() if parameter.requires_grad]
    for parameter in trained:
        parameter.data = parameter.data.float()
    return trained


SDXL = {
    "block_out_channels": (320, 640, 1280),
    "down_block_types": ("DownBlock2D", "CrossAttnDownBlock2D", "CrossAttnDownBlock2D"),
    "up_block_types": ("CrossAttnUpBlock2D", "CrossAttnUpBlock2D", "UpBlock2D"),
    "transformer_layers_per_block": (1, 2, 10),
    "attention_head_dim": (5, 10, 20),
    "use_linear_projection": True,
    "addition_embed_type": "text_time",
    "addition_time_embed_dim": 256,
    "sample_size": 128,
    "cross_attention_dim": 24 + 32,
    "projection_class_embeddings_input_dim": 20 + 6 * 256,
}
KLEIN = {"num_attention_heads": 24, "num_layers": 5, "num_single_layers": 20}
KLEIN |= {"guidance_embeds": False, "joint_attention_dim": 3 * families.TEXT_WIDTH}

WORKLOADS = {
    "sd15": Workload("sd15", "UNet2DConditionModel", models.SD15_UNET, {}, unet_forward, 512),
    "sdxl": Workload(
        "sdxl", "UNet2DConditionModel", SDXL, {"transformer_layers_per_block": 2}, unet_forward
    ),
    "klein-4b": Workload(
        "klein",
        "Flux2Transformer2DModel",
        KLEIN,
        {"num_layers": 1, "num_single_layers": 2},
        flux2_forward,
    ),
    "z-image": Workload(
        "z-image",
        "ZImageTransformer2DModel",
        {"cap_feat_dim": families.TEXT_WIDTH},
        {"n_layers": 2, "n_refiner_layers": 1},
        z_image_forward,
    ),
    "qwen-image": Workload(
        "qwen-image",
        "QwenImageTransformer2DModel",
        {"joint_attention_dim": 48},
        {"num_layers": 3},
        qwen_image_forward,
    ),
}
