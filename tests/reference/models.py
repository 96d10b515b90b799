"""Stable Diffusion models with random weights, built by diffusers and saved in either spelling."""

import json
import shutil
from pathlib import Path
from typing import Any

import diffusers
import torch
from safetensors.torch import load_file, save_file
from transformers import CLIPTextConfig, CLIPTextModel, CLIPTokenizer, TokenizersBackend

PRACTICE = Path(__file__).parents[2] / "data" / "practice"
OLD_VAE_NAMES = {"to_q": "query", "to_k": "key", "to_v": "value", "to_out.0": "proj_attn"}

# Stable Diffusion 1.5's UNet, where it differs from the defaults of diffusers.
SD15_UNET: dict[str, Any] = {"sample_size": 64, "cross_attention_dim": 768}
VAE: dict[str, Any] = {
    "block_out_channels": (8, 12, 20, 20),
    "down_block_types": ("DownEncoderBlock2D",) * 4,
    "up_block_types": ("UpDecoderBlock2D",) * 4,
    "norm_num_groups": 4,
}
BETAS = {"beta_start": 0.00085, "beta_end": 0.012, "beta_schedule": "scaled_linear"}
SD15_VAE = VAE | {"block_out_channels": (128, 256, 512, 512), "layers_per_block": 2}
SD15_VAE["norm_num_groups"] = 32


def randomise(model: torch.nn.Module) -> torch.nn.Module:
    """Gives every tensor values that matter: fresh norms are ones and zeros, and hide mistakes."""
    with torch.no_grad():
        for name, tensor in model.named_parameters():
            if tensor.dim() > 1:
                tensor.normal_(0, 1 if "embeddings" in name else tensor[0].numel() ** -0.5)
            else:
                tensor.normal_(1 if name.endswith("weight") else 0, 0.2)
    return model.eval().requires_grad_(False)


def clip_tokenizer(pad: str) -> Any:
    return CLIPTokenizer.from_pretrained(PRACTICE / "tokenizer", model_max_length=77, pad_token=pad)


def clip_config(tokenizer: Any, width: int, layers: int, heads: int, **others: Any) -> Any:
    sizes = {"hidden_size": width, "num_hidden_layers": layers, "num_attention_heads": heads}
    tokens = {"vocab_size": len(tokenizer), "bos_token_id": 0, "eos_token_id": 2}
    return CLIPTextConfig(**sizes, **tokens, intermediate_size=52, **others)


def tiny_pipeline(generation: int) -> diffusers.StableDiffusionPipeline:
    """Widths that are no multiple of a vector, and in 2 the ways in which SD 2 differs."""
    torch.manual_seed(generation)
    second = generation == 2
    tokenizer = clip_tokenizer("!" if second else "<|endoftext|>")
    text_config = clip_config(tokenizer, 36, 2, 3, hidden_act="gelu" if second else "quick_gelu")
    unet = diffusers.UNet2DConditionModel(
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
    vae = diffusers.AutoencoderKL(**VAE)
    scheduler = diffusers.PNDMScheduler(
        **BETAS,
        prediction_type="v_prediction" if second else "epsilon",
        skip_prk_steps=True,
        steps_offset=1,
    )
    parts = randomise(vae), randomise(CLIPTextModel(text_config)), tokenizer, randomise(unet)
    return diffusers.StableDiffusionPipeline(
        *parts, scheduler, None, None, requires_safety_checker=False
    )


def respell_text_encoder(path: Path) -> None:
    tensors = {f"text_model.{name}": value for name, value in load_file(path).items()}
    tensors["text_model.embeddings.position_ids"] = torch.arange(77)[None]
    save_file(tensors, path, metadata={"format": "pt"})


def respell_clip_tokenizer(folder: Path) -> None:
    (folder / "tokenizer.json").unlink()
    for name in ("vocab.json", "merges.txt"):
        shutil.copy(PRACTICE / "tokenizer" / name, folder)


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

    respell_clip_tokenizer(folder / "tokenizer")


def save_tiny(name: str, folder: Path) -> Path:
    """In fp32: "sd1" is spelled as published models are, and "sd2" is in today's shards."""
    if name == "sd1":
        tiny_pipeline(1).save_pretrained(folder)
        respell_as_published(folder)
    else:
        assert name == "sd2"
        tiny_pipeline(2).save_pretrained(folder, max_shard_size="200KB")
        assert list(folder.glob("unet/*.index.json"))
    return folder


def load_pipeline(folder: Path, **components: Any) -> Any:
    """A pipeline of any family, frozen and in fp32."""
    index = next(folder.glob("*model_index.json"))
    if "StableDiffusionPipeline" in index.read_text():
        components |= {"safety_checker": None, "feature_extractor": None}
    for path in folder.glob("*/tokenizer.json"):
        # For T5, transformers would put rules of its own in place of those in the file.
        if '"Unigram"' in path.read_text():
            components.setdefault(path.parent.name, TokenizersBackend.from_pretrained(path.parent))
    if index.name.startswith("modular"):
        pipeline = diffusers.ModularPipeline.from_pretrained(str(folder))
        pipeline.load_components(dtype=torch.float32, pretrained_model_name_or_path=str(folder))
        pipeline.update_components(**components)
    else:
        pipeline = diffusers.DiffusionPipeline.from_pretrained(
            folder, dtype=torch.float32, **components
        )
    pipeline.set_progress_bar_config(disable=True)
    for part in pipeline.components.values():
        if isinstance(part, torch.nn.Module):
            part.float().requires_grad_(False)
    return pipeline
