"""Checkpoints and adapters of the tiny DreamZero, laid out as upstream saves them."""

import json
from pathlib import Path
from typing import Any

import diffusers
import torch
import transformers
from safetensors.numpy import save_file

from reference import dreamzero, native, vocabularies, wan

TEXT_LAYERS = 2


def config(denoiser: dict[str, Any], **settings: Any) -> dict[str, Any]:
    head = {"diffusion_model_cfg": denoiser, **settings}
    return {"model_type": "vla", "action_head_cfg": {"config": head}}


def encoders() -> dict[str, Any]:
    """The same at every call. The image encoder has upstream's depth, heads and 257 rows."""
    torch.manual_seed(300)
    text = transformers.UMT5Config(
        vocab_size=vocabularies.unigram_tokenizer().get_vocab_size(),
        d_model=dreamzero.TEXT,
        d_kv=8,
        d_ff=24,
        num_layers=TEXT_LAYERS,
        num_heads=2,
    )
    return {
        "text": wan.randomise(transformers.UMT5EncoderModel(text)).eval(),
        "vae": wan.randomise(diffusers.AutoencoderKLWan(base_dim=4)).eval(),
        "image": wan.image_encoder(dreamzero.IMAGE, 8, layers=32, heads=16, side=32, patch=2),
    }


def save_shards(tensors: dreamzero.Tensors, folder: Path) -> None:
    names = sorted(tensors)
    index: dict[str, str] = {}
    for shard in range(3):
        file = f"model-{shard + 1:05}-of-00003.safetensors"
        own = names[shard * len(names) // 3 : (shard + 1) * len(names) // 3]
        save_file({name: tensors[name] for name in own}, folder / file)
        index |= dict.fromkeys(own, file)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": index}))


def save_model(folder: Path) -> Path:
    parts = encoders()
    tensors = (
        native.prefixed("action_head.text_encoder.", wan.native_umt5(parts["text"]))
        | native.prefixed("action_head.vae.model.", native.wan_vae(parts["vae"]))
        | native.prefixed("action_head.image_encoder.model.", wan.native_vision(parts["image"]))
    )
    arrays = {name: tensor.contiguous().numpy() for name, tensor in tensors.items()}
    save_shards(arrays | dreamzero.denoiser(), folder)
    settings = config(
        dreamzero.DENOISER,
        target_video_width=dreamzero.CANVAS[0],
        target_video_height=dreamzero.CANVAS[1],
        text_encoder_cfg={"num_layers": TEXT_LAYERS},
    )
    (folder / "config.json").write_text(json.dumps(settings))
    vocabularies.t5_tokenizer().save_pretrained(folder / "tokenizer")
    return folder


def save_adapter(folder: Path) -> Path:
    save_file(dreamzero.adapter(), folder / "model.safetensors")
    settings = config(dreamzero.DENOISER, lora_rank=dreamzero.RANK, lora_alpha=dreamzero.ALPHA)
    (folder / "config.json").write_text(json.dumps(settings))
    return folder
