"""Qwen's text encoders and vision towers in llama.cpp's GGUF files, against their folders."""

import json
import re
import shutil
from pathlib import Path

import gguf
import pytest
import torch
from gguf import MODEL_ARCH, MODEL_TENSOR

from comparing import assert_small
from harness import full, refusal, report
from quantising import save_gguf
from reference.replay_families import error
from single_files import converted, networks, write_apart
from tiny_data import MEDIUM, dataset, save_image
from traced import train

pytestmark = pytest.mark.usefixtures("no_hub")

ARCHITECTURES = {"moss": MODEL_ARCH.QWEN35, "qwen-edit-2511": MODEL_ARCH.QWEN2VL}
ARCHITECTURES |= {"krea2": MODEL_ARCH.QWEN3VL, "qwen-2.1": MODEL_ARCH.QWEN3VL}
ENCODER, MMPROJ = "Qwen-VL-8B-UD-Q4_K_M.gguf", "mmproj-qwenVL_8b-F16.gguf"


def save(writer, tensors):
    for name, x in tensors.items():
        writer.add_tensor(name, x.contiguous().numpy())
    save_gguf(writer)


def as_qwen35(key, x, config):
    """The values of one of Qwen3.5's tensors in GGUF."""
    if ".linear_attn." not in key:
        return x + 1 if key.endswith("norm.weight") else x
    if ".norm." in key:
        return x

    # The value heads are tiled. They are the last rows of most tensors.
    heads = torch.arange(config.linear_num_value_heads).reshape(config.linear_num_key_heads, -1)
    size = 1 if re.search("_[ab].weight|A_log|dt_bias", key) else config.linear_value_head_dim
    order = (size * heads.T.reshape(-1, 1) + torch.arange(size)).flatten()
    if "out_proj" in key:
        return x[:, order]
    x = torch.cat([x[: -len(order)], x[-len(order) :][order]]).squeeze()
    return -x.exp() if key.endswith("A_log") else x


def write_encoder(variant):
    config = networks(variant)["text_encoder"].config.get_text_config()
    architecture, layers = ARCHITECTURES[variant], config.num_hidden_layers
    names, tensors = gguf.get_tensor_name_map(architecture, layers), {}
    writer = gguf.GGUFWriter(ENCODER, gguf.MODEL_ARCH_NAMES[architecture])
    unseen = {key: getattr(config, key) for key in ("num_attention_heads", "rope_parameters")}
    writer.add_string("config", json.dumps({"text_encoder": unseen}))

    for key, x in converted(variant)["text_encoder"].items():
        if "visual." not in key:
            known = key.replace("language_model", "model").replace("dt_bias", "dt_proj.bias")
            name = names.get_name(known, (".weight", ".bias"))
            tensors[name] = as_qwen35(key, x, config) if variant == "moss" else x
    if variant == "moss":  # with a layer that predicts a further token
        writer.add_block_count(layers + 1)
        writer.add_nextn_predict_layers(1)
        tensors[f"blk.{layers}.attn_norm.weight"] = torch.ones(config.hidden_size)
    save(writer, tensors)


def write_mmproj(variant, path, without=None):
    config = networks(variant)["text_encoder"].config.vision_config
    is_qwen3 = ARCHITECTURES[variant] == MODEL_ARCH.QWEN3VL
    names, tensors = gguf.get_tensor_name_map(MODEL_ARCH.MMPROJ, max(config.depth, 3)), {}
    writer = gguf.GGUFWriter(path, gguf.MODEL_ARCH_NAMES[MODEL_ARCH.MMPROJ])
    types = gguf.VisionProjectorType
    writer.add_clip_projector_type(types.QWEN3VL if is_qwen3 else types.QWEN25VL)
    unseen = {"num_heads": config.num_heads}
    unseen |= {} if is_qwen3 else {"fullatt_block_indexes": list(config.fullatt_block_indexes)}
    writer.add_string("config", json.dumps({"vision_tower": unseen}))

    def named(key):
        if match := re.match(r"visual\.deepstack_merger_list\.(\d)(.*)", key):
            block = config.deepstack_visual_indexes[int(match[1])]
            key = f"model.visual.deepstack_merger_list.{block}{match[2]}"
        elif match := re.match(r"visual\.merger\.linear_fc(\d)(.*)", key):
            return (
                gguf.TENSOR_NAMES[MODEL_TENSOR.V_MMPROJ].format(bid=2 * int(match[1]) - 2)
                + match[2]
            )
        return names.get_name(key.replace("merger.norm", "merger.ln_q"), (".weight", ".bias"))

    for key, x in converted(variant)["text_encoder"].items():
        if key.endswith("patch_embed.proj.weight"):
            tensors[named(key)], tensors[named(key) + ".1"] = x.unbind(2)
        elif ".qkv." in key and not is_qwen3:
            parts = zip("qkv", x.chunk(3), strict=True)
            tensors |= {named(key.replace("qkv", letter)): part for letter, part in parts}
        elif key.startswith("visual."):
            tensors[named(key)] = x
    save(writer, {name: x for name, x in tensors.items() if name != without})


def in_files(tiny, variant):
    write_encoder(variant)
    files = write_apart(variant, converted(variant))
    return files | {"text_encoder": ENCODER, "tokenizer": tiny(variant)}


@pytest.mark.parametrize("variant", ["moss", "qwen-2.1", "qwen-edit-2511", full("krea2")])
def test_the_files_give_what_the_folder_gives(tiny, variant, monkeypatch):
    options = {"images": dataset([MEDIUM]), "steps": 1, "resolution": 64}
    if variant == "qwen-2.1":  # so that a merger's number is not that of its block
        vision = networks(variant)["text_encoder"].config.vision_config
        monkeypatch.setattr(vision, "deepstack_visual_indexes", [1, 2])
    folder = Path(shutil.copytree(tiny(variant), "folder"))
    if "qwen" in variant:
        networks(variant)["text_encoder"].config.save_pretrained(folder / "text_encoder")
        write_mmproj(variant, MMPROJ)
        options["reference_images"] = save_image("sources/image0.png", (64, 96), 1).parent

    (found,) = train(**in_files(tiny, variant), **options)
    (expected,) = train(folder, output="plain", trace="plain-trace", **options)
    assert_small({name: error(found[name], expected[name]) for name in ("text", "loss")})


def test_which_mmproj_is_taken(tiny):
    files = in_files(tiny, "qwen-2.1")
    write_mmproj("qwen-2.1", "mmproj-other.gguf")
    assert "--text-encoder-2" in refusal("plan", **files)
    assert report("plan", **files, text_encoder_2="mmproj-other.gguf")["fits"]

    shutil.copy("mmproj-other.gguf", "mmproj-qwenVL_8b-Abliterated-F16.gguf")
    write_mmproj("qwen-2.1", MMPROJ, without="v.blk.1.ffn_up.bias")
    message = refusal("plan", **files)
    assert MMPROJ in message and "blocks.1.mlp.linear_fc1.bias" in message
