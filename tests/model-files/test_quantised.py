"""--weights and GGUF files: a run on packed weights equals one on the values they stand for."""

import fcntl
import functools
import itertools
import os
import re
import shutil
import signal
import struct
import subprocess
from pathlib import Path

import gguf
import numpy as np
import pytest
import torch
from gguf import GGMLQuantizationType as Type
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from comparing import assert_same_bytes
from gpu import needs_kernels
from harness import command, events, graft, notices, refusal, report
from quantising import WEIGHTS, cached, rounded_copy, save_gguf, simulated
from reference import native
from single_files import converted, networks, outcome, write_apart, write_model
from tiny_data import MEDIUM, dataset
from traced import training

# Where the scales in fp16 are in a block. Any other bytes are valid.
SCALES = {Type.Q8_0: [0], Type.Q4_0: [0], Type.Q4_1: [0, 2], Type.Q5_0: [0], Type.Q5_1: [0, 2]}
SCALES |= {Type.Q2_K: [80, 82], Type.Q3_K: [108], Type.Q4_K: [0, 2], Type.Q5_K: [0, 2]}
SCALES |= {Type.Q6_K: [208]}


pytestmark = pytest.mark.usefixtures("no_hub")


@pytest.mark.parametrize(
    ("variant", "storage", "precision"),
    [
        ("klein", "int8", "fp32"),
        ("z-image", "fp8", "fp32"),
        ("qwen-image", "nf4", "fp32"),
        ("sdxl", "int8", "bf16"),
    ],
)
def test_converted_weights_give_what_their_values_give(tiny, variant, storage, precision):
    found = outcome("packed", tiny(variant), weights=storage, precision=precision)
    assert cached()
    plain = rounded_copy(tiny(variant), storage)
    assert_same_bytes(found, outcome("plain", plain, precision=precision))


def test_nf4_is_streamed_to_the_simulated_gpu(tiny):
    options = {"arch": "sm_86", "precision": "bf16"}
    found = simulated("packed", tiny("klein"), weights="nf4", offload_weights="on", **options)
    assert_same_bytes(found, simulated("plain", rounded_copy(tiny("klein"), "nf4"), **options))


@needs_kernels
def test_plans_know_the_sizes_and_convert_nothing(tiny):
    halved = shutil.copytree(tiny("klein"), Path("halved").absolute())
    for path in halved.glob("t*/*.safetensors"):
        save_file({name: x.bfloat16() for name, x in load_file(path).items()}, path)
    ignore = shutil.ignore_patterns("*.safetensors")
    bare = shutil.copytree(halved, Path("bare").absolute(), ignore=ignore)

    def weights(model, storage):
        options = {"device": "cuda", "vram": 8, "resolution": 32, "weights": storage}
        return report("plan", model=model, **options)["vram"]["weights_bytes"]

    sizes = [weights(halved, storage) for storage in ("nf4", "fp8", "int8", "as-stored")]
    assert sizes == sorted(set(sizes))
    assert sizes[:3] == [weights(bare, storage) for storage in ("nf4", "fp8", "int8")]
    assert not WEIGHTS.exists()


def sampling(model, **options):
    defaults = {"resolution": 32, "sample_steps": 1, "output": "x.png", "weights": "int8"}
    return {"model": model} | defaults | options


def test_the_cache_is_reused_and_rebuilt_when_damaged(tiny):
    graft("sample", **sampling(tiny("qwen-image")))
    sound = cached()
    inodes = {path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in sound}
    graft("sample", **sampling(tiny("qwen-image")))
    assert inodes == {path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in sound}

    flipped, short = sound
    flipped.write_bytes(sound[flipped][:-9] + bytes([sound[flipped][-9] ^ 1]) + sound[flipped][-8:])
    short.write_bytes(sound[short][:20])
    (WEIGHTS / ".graft-partial").write_text("of a run that was killed")
    graft("sample", **sampling(tiny("qwen-image")))
    assert cached() == sound


def test_the_cache_follows_content_not_names(tiny):
    graft("sample", **sampling(tiny("qwen-image")))
    before = {path: path.read_bytes()[32:] for path in cached()}
    held = [os.open(path, os.O_RDONLY) for path in before]
    copy = shutil.copytree(tiny("qwen-image"), Path("copy").absolute())
    graft("sample", **sampling(copy))
    assert [os.fstat(file).st_nlink for file in held] == [1, 1]
    for file in held:
        os.close(file)

    path = next(copy.glob("transformer/*.safetensors"))
    tensors = {name: x.clone() for name, x in load_file(path).items()}
    tensors["transformer_blocks.0.attn.to_q.weight"][-1, -1] += 1
    save_file(tensors, path)
    graft("sample", **sampling(copy))
    assert sorted(before[path] == data[32:] for path, data in cached().items()) == [False, True]

    tensors["transformer_blocks.0.attn.to_q.weight"][-1, -1] = float("nan")
    save_file(tensors, path)
    assert "damaged at the tensor “transformer_blocks.0" in refusal("sample", **sampling(copy))
    assert len(cached()) == 1


def test_runs_wait_for_each_other_and_can_be_stopped(tiny):
    WEIGHTS.mkdir(parents=True)
    with open(WEIGHTS / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        options = sampling(tiny("qwen-image"))
        lines = [command("sample", **options | {"output": f"{i}.png"}) for i in range(3)]
        runs = [subprocess.Popen(line, stderr=subprocess.DEVNULL) for line in lines]
        with pytest.raises(subprocess.TimeoutExpired):
            runs[2].wait(1.5)
        runs[2].send_signal(signal.SIGINT)
        assert runs[2].wait(60) > 0
        assert not cached()
    assert [run.wait(60) for run in runs[:2]] == [0, 0]
    assert Path("0.png").read_bytes() == Path("1.png").read_bytes()
    assert len(cached()) == 2


def test_the_storage_is_part_of_the_model(tiny):
    """Texts that were cached with other weights are not used, and a resumed run keeps its own."""
    run = training(tiny("qwen-image"), dataset([MEDIUM]), steps=2, resolution=32)
    graft("train", **run | {"output": "plain", "trace": "plain-trace"})
    graft("train", **run | {"output": "parts", "trace": "parts-trace"}, weights="nf4", stop_after=1)
    assert "model" not in notices(events(output="parts", resume=True))
    graft("train", **run | {"output": "whole"}, weights="nf4", cache_text="off")
    found, expected = (load_file(next(Path(x).glob("*.safetensors"))) for x in ("parts", "whole"))
    assert all(torch.equal(found[name], expected[name]) for name in expected)


def random_blocks(kind, count, rng):
    """Blocks with every bit in use, whose values are about as large as a weight's."""
    length, size = gguf.GGML_QUANT_SIZES[kind]
    blocks = rng.integers(0, 256, (count // length, size), dtype=np.uint8)
    scales = rng.uniform(-1, 1, (len(blocks), len(SCALES[kind]), 1))
    for factor in (1, None):
        factor = factor or 0.1 / gguf.dequantize(blocks, kind).std()
        for index, at in enumerate(SCALES[kind]):
            blocks[:, at : at + 2] = (factor * scales[:, index]).astype(np.float16).view(np.uint8)
    return blocks


@functools.cache
def stated_config(variant):
    with safe_open(write_model("config", {}, variant), "pt") as file:
        return file.metadata()["config"]


def write_denoiser(name, tensors, variant):
    """As ComfyUI-GGUF does, but in every type at once. Returns the path and the values."""
    path, rng, exact = Path(f"{name}.gguf").absolute(), np.random.default_rng(1), {}
    writer, kinds, used = gguf.GGUFWriter(path, "flux"), itertools.cycle(SCALES), set()
    writer.add_string("config", stated_config(variant))
    for index, (key, x) in enumerate(tensors.items()):
        if x.numel() % 256 == 0:
            kind = next(kinds)
            data = random_blocks(kind, x.numel(), rng)
            writer.add_array(f"comfy.gguf.orig_shape.{key}", list(x.shape))
        else:
            kind = [Type.F32, Type.F16, Type.BF16][index % 3 if x.dim() else 0]
            row = x[0] if x.dim() == 2 and len(x) == 1 else x
            data = gguf.quantize(row.contiguous().numpy(), kind)
        writer.add_tensor(key, data, raw_dtype=kind)
        exact[key] = torch.tensor(gguf.dequantize(data, kind)).reshape(x.shape)
        used.add(kind)
    save_gguf(writer)
    assert used >= SCALES.keys()
    return path, exact


def write_encoder(tensors, variant):
    """As llama.cpp does, in Q8_0."""
    config = networks(variant)["text_encoder"].config.get_text_config()
    family = gguf.MODEL_ARCH.LLAMA if variant == "flux2-dev" else gguf.MODEL_ARCH.QWEN3
    path, exact = Path("encoder.gguf").absolute(), dict(tensors)
    writer = gguf.GGUFWriter(path, gguf.MODEL_ARCH_NAMES[family])
    writer.add_string("config", stated_config(variant))
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_token_list([f"token {index}" for index in range(99)])
    names = gguf.get_tensor_name_map(family, config.num_hidden_layers)
    for key, x in tensors.items():
        name = names.get_name(key, try_suffixes=(".weight", ".bias"))
        if name is None:
            continue
        order = torch.arange(len(x))
        if family == gguf.MODEL_ARCH.LLAMA and re.search(r"attn_[qk]\.", name):
            order = order.reshape(-1, 2, config.head_dim // 2).transpose(1, 2).flatten()
        kind, values = Type.F32, x[order].numpy()
        if x.dim() == 2 and x.numel() % 32 == 0 and ".layers.1." not in key:
            kind, values = Type.Q8_0, values.reshape(-1, 32)  # its rows are too short for blocks
            writer.add_array(f"comfy.gguf.orig_shape.{name}", list(x.shape))
        data = gguf.quantize(values, kind)
        exact[key] = torch.tensor(gguf.dequantize(data, kind)).reshape(x.shape)[order.argsort()]
        writer.add_tensor(name, data, raw_dtype=kind)
    save_gguf(writer)
    return path, exact


@pytest.mark.parametrize("variant", ["flux2-dev", "z-image"])
def test_gguf_gives_what_its_values_give(tiny, variant):
    parts, options = converted(variant), {"tokenizer": tiny(variant)}
    model, parts["transformer"] = write_denoiser(variant, parts["transformer"], variant)
    encoder, parts["text_encoder"] = write_encoder(parts["text_encoder"], variant)
    files = write_apart(variant, parts)
    found = outcome("gguf", **files | {"model": model, "text_encoder": encoder}, **options)
    assert_same_bytes(found, outcome("plain", **files, **options))
    assert not WEIGHTS.exists()


def test_gguf_with_convolutions_on_the_simulated_gpu(tiny):
    model, exact = write_denoiser("sdxl", native.checkpoint(converted("sdxl")), "sdxl")
    options = {"arch": "sm_75", "precision": "fp16", "tokenizer": tiny("sdxl")}
    found = simulated("gguf", model, **options)
    assert_same_bytes(found, simulated("plain", write_model("sdxl", exact, "sdxl"), **options))


def text(words):
    return struct.pack("<Q", len(words)) + words


def tensor(name=b"a", dims=(32,), kind=8, offset=0):
    return text(name) + struct.pack(f"<I{len(dims)}QIQ", len(dims), *dims, kind, offset)


def file(keys=(), tensors=(), version=3, counts=None):
    header = struct.pack("<4sIQQ", b"GGUF", version, *counts or (len(tensors), len(keys)))
    return header + b"".join([*keys, *tensors]) + bytes(99)


BAD_FILES = {
    "sound": (file(tensors=[tensor()]), "not a model of a family"),
    "old": (file(version=1), "version 1 of GGUF"),
    "other type": (file(tensors=[tensor(kind=23)]), "“a” in GGUF type 23"),
    "split": (file([text(b"split.count") + struct.pack("<IH", 2, 3)]), "Merge the parts"),
    "short header": (file()[:15], "damaged"),
    "short data": (file(tensors=[tensor(dims=(320,))]), "damaged"),
    "many tensors": (file(counts=(2**63, 0)), "damaged"),
    "many keys": (file(counts=(0, 2**63)), "damaged"),
    "long key": (file([struct.pack("<Q", 2**64 - 1)]), "damaged"),
    "long list": (file([text(b"k") + struct.pack("<IIQ", 9, 0, 2**64 - 1)]), "damaged"),
    "nested list": (file([text(b"k") + struct.pack("<IIQ", 9, 9, 1)]), "damaged"),
    "unknown kind": (file([text(b"k") + struct.pack("<I", 13)]), "damaged"),
    "no alignment": (file([text(b"general.alignment") + struct.pack("<II", 4, 0)]), "damaged"),
    "high rank": (file(tensors=[tensor(dims=(1,) * 7)]), "damaged"),
    "huge sides": (file(tensors=[tensor(dims=(2**32, 2**32))]), "damaged"),
    "part of a block": (file(tensors=[tensor(dims=(33,))]), "damaged"),
    "far offset": (file(tensors=[tensor(offset=2**64 - 32)]), "damaged"),
    "same name": (file(tensors=[tensor(), tensor()]), "damaged"),
    "no text": (file(tensors=[tensor(b"\xff")]), "damaged"),
    "other shape": (
        file([text(b"comfy.gguf.orig_shape.a") + struct.pack("<IIQi", 9, 5, 1, 64)], [tensor()]),
        "damaged",
    ),
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_bad_gguf_files_are_refused(name):
    data, expected = BAD_FILES[name]
    Path("model.gguf").write_bytes(data)
    message = refusal("plan", model="model.gguf")
    assert "model.gguf" in message and expected in message
