"""Quantised weights, and the values that they stand for."""

import json
import re
import shutil
from pathlib import Path

import gguf
import torch
from gguf import GGMLQuantizationType as Type
from safetensors.torch import load_file, save_file

from files import contents
from gpu import on_cuda
from single_files import step_bytes
from tiny_data import MEDIUM, dataset
from traced import training

E4M3, E5M2 = torch.float8_e4m3fn, torch.float8_e5m2
WEIGHTS = Path("cache/graft/weights")
# As bitsandbytes has them.
NF4 = torch.tensor(
    [
        *(-1.0, -0.6961928009986877, -0.5250730514526367, -0.39491748809814453),
        *(-0.28444138169288635, -0.18477343022823334, -0.09105003625154495, 0.0),
        *(0.07958029955625534, 0.16093020141124725, 0.24611230194568634, 0.33791524171829224),
        *(0.44070982933044434, 0.5626170039176941, 0.7229568362236023, 1.0),
    ]
)


def rounded(matrix, storage):
    if storage == "int8":
        blocks = gguf.quantize(matrix.reshape(-1, 32).numpy(), Type.Q8_0)
        return torch.from_numpy(gguf.dequantize(blocks, Type.Q8_0)).reshape(matrix.shape)
    if storage == "fp8":
        scale = matrix.abs().max() / 448
        return (matrix / scale).to(torch.float8_e4m3fn).float() * scale
    blocks = matrix.reshape(-1, 64)
    largest = blocks.abs().amax(1, keepdim=True)
    codes = torch.bucketize(blocks * (1 / largest), (NF4[1:] + NF4[:-1]) / 2)
    return (NF4[codes] * largest).reshape(matrix.shape)


def rounded_copy(folder, storage):
    """A copy of a model, with the values that --weights gives its large matrices."""
    copy = shutil.copytree(folder, Path("rounded").absolute())
    for path in copy.glob("[itu]*/*.safetensors"):
        tensors = {name: x.clone() for name, x in load_file(path).items()}
        save_file(rounded_blocks(tensors, storage), path)
    return copy


def rounded_blocks(tensors, storage):
    for name, x in tensors.items():
        large = x.dim() == 2 and x.numel() >= 1024 and x.numel() % 64 == 0
        if large and re.search(r"(blocks|layers|refiner|encoder\.block)\.", name):
            tensors[name] = rounded(x.float(), storage)
    return tensors


def simulated(name, model, arch, **options):
    """The bytes of every tensor of a training step on the simulated GPU."""
    options |= {"output": name, "trace": f"{name}-trace", "steps": 1, "resolution": 32}
    on_cuda("train", gpu=f"--card {arch}", **training(model, dataset([MEDIUM]), **options))
    return step_bytes(name)


def cached():
    return {path: data for path, data in contents(WEIGHTS).items() if path.name != "lock"}


def save_gguf(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def described(**description):
    return torch.tensor(list(json.dumps(description).encode()), dtype=torch.uint8)


def write_gguf(name, architecture, tensors, config, rename=str):
    """Matrices in Q8_0, and without leading sides of 1. Gives the path and the exact values."""
    path, exact = Path(f"{name}.gguf").absolute(), {}
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_string("config", json.dumps(config))
    for key, x in tensors.items():
        packs = x.dim() == 2 and x.shape[1] % 32 == 0
        kind = gguf.GGMLQuantizationType.Q8_0 if packs else gguf.GGMLQuantizationType.F32
        data = gguf.quantize(x.squeeze(0).numpy(), kind)
        writer.add_tensor(rename(key), data, raw_dtype=kind)
        exact[key] = torch.tensor(gguf.dequantize(data, kind)).reshape(x.shape)
    save_gguf(writer)
    return path, exact
