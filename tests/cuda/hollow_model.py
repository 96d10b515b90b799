"""Writes models at full size without their values: each file ends after its header."""

import json
import shutil
import sys
from pathlib import Path

import torch
from diffusers import AutoencoderKL, UNet2DConditionModel
from transformers import CLIPTextConfig, CLIPTextModel

from benchmark.workloads import WORKLOADS
from reference import models


def write_header(network: torch.nn.Module, path: Path, sparse: bool, dtype: str = "F16") -> None:
    tensors, end = {}, 0
    for name, tensor in network.state_dict().items():
        first, end = end, end + 2 * tensor.numel()
        tensors[name] = {"dtype": dtype, "shape": list(tensor.shape), "data_offsets": [first, end]}
    header = json.dumps(tensors).encode()
    header += b" " * (-len(header) % 8)
    with path.open("wb") as file:
        file.write(len(header).to_bytes(8, "little") + header)
        if sparse:
            file.truncate(file.tell() + end)


def write_sd15(folder: Path, sparse: bool = False) -> None:
    """If sparse, the values are there, as zeros that take no room on the disk."""
    shutil.copytree(models.PRACTICE, folder, ignore=shutil.ignore_patterns("*.safetensors"))
    path = folder / "tokenizer" / "tokenizer_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"model_max_length": 77}))

    with torch.device("meta"):
        unet = UNet2DConditionModel(**models.SD15_UNET)
        vae = AutoencoderKL(
            block_out_channels=(128, 256, 512, 512),
            down_block_types=("DownEncoderBlock2D",) * 4,
            up_block_types=("UpDecoderBlock2D",) * 4,
            layers_per_block=2,
            sample_size=512,
        )
        text = CLIPTextConfig(hidden_size=768, intermediate_size=3072, num_attention_heads=12)
        text.architectures = ["CLIPTextModel"]
        text_encoder = CLIPTextModel(text)

    text.save_pretrained(folder / "text_encoder")
    write_header(text_encoder, folder / "text_encoder" / "model.safetensors", sparse)
    for name, network in (("unet", unet), ("vae", vae)):
        network.save_config(folder / name)
        write_header(network, folder / name / "diffusion_pytorch_model.safetensors", sparse)


def write_workload(name: str, folder: Path) -> None:
    """The denoiser is hollow, and the encoders are tiny."""
    workload = WORKLOADS[name]
    workload.write(folder, shallow=False, dtype=None)
    path = folder / workload.part / "diffusion_pytorch_model.safetensors"
    write_header(workload.skeleton(shallow=False), path, sparse=False, dtype="BF16")


if __name__ == "__main__":
    for name in sys.argv[2:]:
        write_workload(name, Path(sys.argv[1], name))
