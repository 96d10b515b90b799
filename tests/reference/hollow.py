"""Models at full size without their values."""

import json
import shutil
from pathlib import Path

import torch
from diffusers import AutoencoderKL, UNet2DConditionModel
from transformers import CLIPTextConfig, CLIPTextModel

from reference import models
from reference.native import Tensors


def write_hollow(tensors: Tensors, path: Path, sparse: bool = True, dtype: str = "F16") -> Path:
    """If sparse, the values are there, as zeros that take no room on the disk."""
    entries, end = {}, 0
    for name, tensor in tensors.items():
        first, end = end, end + 2 * tensor.numel()
        entries[name] = {"dtype": dtype, "shape": list(tensor.shape), "data_offsets": [first, end]}
    header = json.dumps(entries).encode()
    header += b" " * (-len(header) % 8)
    with path.open("wb") as file:
        file.write(len(header).to_bytes(8, "little") + header)
        file.truncate(file.tell() + (end if sparse else 0))
    return path


def write_sd15(folder: Path) -> None:
    shutil.copytree(models.PRACTICE, folder, ignore=shutil.ignore_patterns("*.safetensors"))
    path = folder / "tokenizer" / "tokenizer_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"model_max_length": 77}))

    with torch.device("meta"):
        unet = UNet2DConditionModel(**models.SD15_UNET)
        vae = AutoencoderKL(**models.SD15_VAE, sample_size=512)
        text = CLIPTextConfig(hidden_size=768, intermediate_size=3072, num_attention_heads=12)
        text.architectures = ["CLIPTextModel"]
        text_encoder = CLIPTextModel(text)

    text.save_pretrained(folder / "text_encoder")
    write_hollow(text_encoder.state_dict(), folder / "text_encoder" / "model.safetensors")
    for name, network in (("unet", unet), ("vae", vae)):
        network.save_config(folder / name)
        write_hollow(network.state_dict(), folder / name / "diffusion_pytorch_model.safetensors")
