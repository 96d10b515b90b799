"""Tiny models written as single files, under their native names."""

import functools
import json
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

from harness import graft
from published import PARTS
from reference import families, models, native
from tiny_data import MEDIUM, dataset
from traced import training

# Where the tiny models differ from the published ones in ways that no shape shows.
UNSEEN = {
    "unet": ["norm_num_groups", "attention_head_dim", "sample_size", "addition_time_embed_dim"],
    "transformer": ["axes_dims_rope", "axes_dims"],
    "vae": ["norm_num_groups", "latents_mean", "latents_std"],
    "text_encoder": ["num_attention_heads"],
    "text_encoder_2": ["num_attention_heads"],
    "text_conditioner": [],
}
UNSEEN_VISION = ["num_heads", "fullatt_block_indexes", "deepstack_visual_indexes"]
NAMES = {"klein": "flux-2-klein-base-4b", "klein-distilled": "flux-2-klein-4b"}
NAMES |= {"krea2": "krea2_raw", "qwen-edit-2509": "qwen_image_edit_2509"}
NAMES |= {"qwen-edit-2511": "qwen_image_edit_2511"}


@functools.cache
def networks(variant):
    stable = variant in ("sd1", "sd2")
    pipeline = models.tiny_pipeline(int(variant[2])) if stable else families.tiny_pipeline(variant)
    return {part: getattr(pipeline, part) for part in PARTS if hasattr(pipeline, part)}


def converted(variant):
    return {part: native.convert(network) for part, network in networks(variant).items()}


def write_model(name, tensors, variant=None, **metadata):
    config = {}
    for part, network in networks(variant).items() if variant else []:
        own = network.config.get_text_config().to_dict() if "encoder" in part else network.config
        config[part] = {key: own[key] for key in UNSEEN[part] if own.get(key) is not None}
        if hasattr(network.config, "vision_config"):
            vision = network.config.vision_config.to_dict()
            config["vision_tower"] = {key: vision[key] for key in UNSEEN_VISION if key in vision}
            config[part]["rope_parameters"] = own["rope_parameters"]
    if variant == "sd2":
        config["text_encoder"]["num_hidden_layers"] = 2
    if variant in ("z-image", "z-image-turbo"):
        layers = networks(variant)["text_encoder"].config.num_hidden_layers
        config["text_encoder"]["num_hidden_layers"] = layers
    path = Path(f"{name}.safetensors").absolute()
    tensors = {name: tensor.contiguous().clone() for name, tensor in tensors.items()}
    save_file(tensors, path, metadata | {"config": json.dumps(config)})
    return path


def write_checkpoint(variant, parts=None, extras=None):
    marks = {"sd2": ["v_pred"], "sdxl-v": ["v_pred", "ztsnr"]}.get(variant, [])
    tensors = native.checkpoint(parts or converted(variant)) | dict.fromkeys(marks, torch.zeros(0))
    return write_model(NAMES.get(variant, variant), tensors | (extras or {}), variant)


def write_apart(variant, parts, prefix=""):
    denoiser = native.prefixed(prefix, parts["transformer"])
    return {
        "model": write_model(NAMES.get(variant, variant), denoiser, variant),
        "text_encoder": write_model("encoder", parts["text_encoder"], variant),
        "vae": write_model("vae", parts["vae"], variant),
    }


def step_bytes(name):
    """The bytes of every tensor of the first step of the run @name."""
    tensors = load_file(f"{name}-trace/step-1.safetensors")
    assert tensors["loss"].isfinite()
    return {key: value.numpy().tobytes() for key, value in tensors.items()}


def outcome(name, model, **options):
    """The bytes of every tensor of a training step, and of an image."""
    options |= {"resolution": 32}
    steps = {"output": name, "trace": f"{name}-trace", "steps": 1, "layers": "all"}
    graft("train", **training(model, dataset([MEDIUM]), **steps | options))
    graft("sample", model=model, output=f"{name}.png", prompt=MEDIUM, sample_steps=2, **options)
    return step_bytes(name) | {"image": Path(f"{name}.png").read_bytes().partition(b"IDAT")[2]}
