"""What a LoRA file does to a pipeline's weights in ComfyUI, from its formulas and its names.

A key that ComfyUI would not load is an error here.
"""

import copy
import re
from collections import defaultdict
from typing import Any

import torch
from torch import Tensor

from reference import native, wan
from reference.native import Tensors

PIECE = re.compile(
    r"(.+?)\.(lora_(?:A|B|down|up)\.weight|alpha|dora_scale|lokr_w[12](?:_[ab])?|diff|diff_b)"
)
NATIVE_ONLY = re.compile("time_guidance_embed|stream_modulation")
CLIPS = {"text_encoder": ("clip_l", "lora_te1"), "text_encoder_2": ("clip_g", "lora_te2")}


def numbered(network: Any) -> Any:
    """A copy in which each value is its own place among all the network's parameters."""
    twin = copy.deepcopy(network).double()
    count = sum(parameter.numel() for parameter in twin.parameters())
    torch.nn.utils.vector_to_parameters(torch.arange(count).double(), twin.parameters())
    return twin


def underscored(prefix: str, tensors: Tensors) -> Tensors:
    """The last dot stays, since that of `weight` or `bias` is no part of a layer's name."""
    return {f"{prefix}_{re.sub(r'[.](?=.*[.])', '_', name)}": x for name, x in tensors.items()}


def places(pipeline: Any, part: str) -> Tensors:
    """Where the values of each tensor lie in `part`, by all the names that ComfyUI has for it."""
    twin = numbered(getattr(pipeline, part))
    kind = type(twin).__name__
    if kind.startswith("CLIP"):
        own = {k: v for k, v in native.clip(twin).items() if not k.endswith("position_ids")}
        names = native.prefixed(f"text_encoders.{CLIPS[part][0]}.transformer.", own)
        names |= underscored(CLIPS[part][1], own)
    elif part == "text_encoder":
        own = twin.state_dict() if kind.startswith("UMT5") else native.decoder(twin)
        names = native.prefixed("text_encoders.transformer.", own)
    else:
        own = wan.native_transformer(twin) if kind.startswith("Wan") else native.convert(twin)
        own = native.renamed(own, (r"_norm\.scale$", "_norm.weight"))
        names = native.prefixed("diffusion_model.", own) | underscored("lora_unet", own)
        if part == "transformer" and not kind.startswith("Wan"):
            known = {k: v for k, v in twin.state_dict().items() if not NATIVE_ONLY.search(k)}
            names |= native.prefixed("transformer.", known) | underscored("lycoris", known)
    return {name: place.long() for name, place in names.items()}


def difference(own: Tensors) -> Tensor:
    """A LoRA's or a LoKr's, as a matrix."""
    down = own.get("lora_down.weight", own.get("lora_A.weight", own.get("lokr_w2_b")))
    if down is None:
        large = own["lokr_w2"].flatten(1)
    else:
        up = next(own[k] for k in ("lora_up.weight", "lora_B.weight", "lokr_w2_a") if k in own)
        large = up.flatten(1) @ down.flatten(1) * own.get("alpha", len(down)) / len(down)
    return torch.kron(own["lokr_w1"], large) if "lokr_w1" in own else large


def changed(weight: Tensor, own: Tensors) -> Tensor:
    if "diff" in own:
        assert own["diff"].shape == weight.shape
        return weight + own["diff"]
    adapted = weight + difference(own).view_as(weight)
    if "dora_scale" not in own:
        return adapted
    by_row = len(own["dora_scale"]) == len(weight)
    axes = [axis for axis in range(weight.dim()) if axis != (0 if by_row else 1)]
    lengths = (weight if by_row else adapted).square().sum(axes, keepdim=True).sqrt()
    assert own["dora_scale"].shape == lengths.shape
    return adapted * own["dora_scale"] / lengths


def patch(pipeline: Any, tensors: Tensors, strength: float = 1) -> None:
    modules: dict[str, Tensors] = defaultdict(dict)
    for key, value in tensors.items():
        match = PIECE.fullmatch(key)
        assert match, key
        if match[2] == "diff_b":
            modules[f"{match[1]}.bias"]["diff"] = value
        else:
            modules[match[1]][match[2]] = value

    for part in ("text_encoder", "text_encoder_2", "unet", "transformer"):
        if getattr(pipeline, part, None) is None:
            continue
        parameters, known = list(getattr(pipeline, part).parameters()), places(pipeline, part)
        values = torch.nn.utils.parameters_to_vector(parameters).detach()
        for name in list(modules):
            place = known.get(f"{name}.weight", known.get(name))
            if place is not None:
                weight = values[place]
                values[place] = weight + strength * (changed(weight, modules.pop(name)) - weight)
        torch.nn.utils.vector_to_parameters(values, parameters)
    assert not modules, list(modules)
