"""Stable Diffusion models with random weights, built by diffusers and saved in either spelling."""

import json
import shutil
from pathlib import Path
from typing import Any

import torch
from diffusers import AutoencoderKL, PNDMScheduler, StableDiffusionPipeline, UNet2DConditionModel
from safetensors.torch import load_file, save_file
from transformers import CLIPTextConfig, CLIPTextModel, CLIPTokenizer

PRACTICE = Path(__file__).parents[2] / "data" / "practice"
OLD_VAE_NAMES = {"to_q": "query", "to_k": "key", "to_v": "value", "to_out.0": "proj_attn"}

# Stable Diffusion 1.5's UNet, where it differs from the defaults of diffusers.
SD15_UNET: dict[str, Any] = {"sample_size": 64, "cross_attention_dim": 768}


def randomise(model: torch.nn.Module) -> torch.nn.Module:
    """Gives every tensor values that matter: fresh norms are ones and zeros, and hide mistakes."""
    with torch.no_grad():
        for name, tensor in model.named_parameters():
            if tensor.dim() > 1:
                tensor.normal_(0, 1 if "embeddings" in name else tensor[0].numel() ** -0.5)
            else:
                tensor.normal_(1 if name.endswith("weight") else 0, 0.2)
    return model.eval().requires_grad_(False)


def tiny_pipeline(generation: int) -> StableDiffusionPipeline:
    """Widths that are no multiple of a vector, and in 2 the ways in which SD 2 differs."""
    torch.manual_seed(generation)
    second = generation == 2
    tokenizer = CLIPTokenizer.from_pretrained(
        PRACTICE / "tokenizer", model_max_length=77, pad_token="!" if second else "<|endoftext|>"
    )
    text_config = CLIPTextConfig(
        vocab_size=len(tokenizer),
        hidden_size=36,
        intermediate_size=52,
        num_hidden_layers=2,
        num_attention_heads=3,
        hidden_act="gelu" if second else "quick_gelu",
        bos_token_id=0,
        eos_token_id=2,
    )
    unet = UNet2DConditionModel(
        sample_size=8,
        block_out_channels=(24, 40, 40),
        down_block_types=("CrossAttnDownBlock2D", "CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "CrossAttnUpBlock2D", "CrossAttnUpBlock2D"),
        layers_per_block=1 if second else 2,
        norm_num_groups=4,
        attention_head_dim=(3, 5, 5) if second else 2,
        cross_attention_dim=36,
        use_linear_projection=second,
        upcast_attention=second,
    )
    vae = AutoencoderKL(
        block_out_channels=(8, 12, 20, 20),
        down_block_types=("DownEncoderBlock2D",) * 4,
        up_block_types=("UpDecoderBlock2D",) * 4,
        norm_num_groups=4,
    )
    scheduler = PNDMScheduler(
        beta_start=0.00085,
        beta_end=0.012,
        beta_schedule="scaled_linear",
        prediction_type="v_prediction" if second else "epsilon",
        skip_prk_steps=True,
        steps_offset=1,
    )
    parts = randomise(vae), randomise(CLIPTextModel(text_config)), tokenizer, randomise(unet)
    return StableDiffusionPipeline(*parts, scheduler, None, None, requires_safety_checker=False)


def respell_text_encoder(path: Path) -> None:
    tensors = {f"text_model.{name}": value for name, value in load_file(path).items()}
    tensors["text_model.embeddings.position_ids"] = torch.arange(77)[None]
    save_file(tensors, path, metadata={"format": "pt"})


def respell_as_published(folder: Path) -> None:
    """Rewrites a freshly saved model as published ones are: older names, and fewer config keys."""
    respell_text_encoder(folder / "text_encoder" / "model.safetensors")

    path = folder / "vae" / "diffusion_pytorch_model.safetensors"
    tensors = load_file(path)
    for new, old in OLD_VAE_NAMES.items():
        tensors = {name.replace(f".{new}.", f".{old}."): value for name, value in tensors.items()}
    save_file(tensors, path, metadata={"format": "pt"})

    early = {"_class_name", "block_out_channels", "down_block_types", "up_block_types"}
    early |= {"layers_per_block", "norm_num_groups", "attention_head_dim", "cross_attention_dim"}
    for part in ("vae", "unet"):
        path = folder / part / "config.json"
        config = json.loads(path.read_text())
        path.write_text(
            json.dumps({k: v for k, v in config.items() if k in early | {"sample_size"}})
        )

    (folder / "tokenizer" / "tokenizer.json").unlink()
    for name in ("vocab.json", "merges.txt"):
        shutil.copy(PRACTICE / "tokenizer" / name, folder / "tokenizer")


def load_pipeline(folder: Path, **components: Any) -> StableDiffusionPipeline:
    pipeline = StableDiffusionPipeline.from_pretrained(
        folder, safety_checker=None, feature_extractor=None, dtype=torch.float32, **components
    )
    pipeline.set_progress_bar_config(disable=True)
    for part in (pipeline.unet, pipeline.vae, pipeline.text_encoder):
        part.float().requires_grad_(False)
    return pipeline
