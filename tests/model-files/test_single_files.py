"""Models in single files: under their native names, in fp8, and with parts from elsewhere."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
import torch
from safetensors import safe_open

from comparing import assert_same_bytes, assert_small
from files import read_json
from gpu import on_cuda
from harness import PROBE, graft, mostly_full, refusal, report
from hub_server import Hub
from published import MODELS, assemble, hollow_parts
from quantising import E4M3, E5M2, described, write_gguf
from reference import families, native
from reference.hollow import write_hollow
from reference.replay import read_trace
from reference.replay_families import error
from single_files import (
    NAMES,
    converted,
    networks,
    outcome,
    write_apart,
    write_checkpoint,
    write_model,
)
from tiny_data import MEDIUM, dataset
from traced import training

VARIANTS = ["sd1", "sd2", *families.VARIANTS]


pytestmark = pytest.mark.usefixtures("no_hub")


@pytest.mark.parametrize("variant", ["sd1", "sd2", "flux3-distilled", *families.QUICK_VARIANTS])
def test_diffusers_undoes_the_converters(variant):
    for part, network in networks(variant).items():
        restored = native.back(network, native.convert(network))
        if restored is not None:
            restored = native.renamed(restored, (r"^text_model\.", ""))
            own = native.renamed(network.state_dict(), (r"^text_model\.", ""))
            assert all(torch.equal(restored[name], own[name]) for name in own), part


@pytest.mark.parametrize(
    "variant", mostly_full(VARIANTS, "sd1", "qwen-edit-2511", *families.QUICK_VARIANTS)
)
def test_a_checkpoint_gives_what_its_folder_gives(tiny, variant):
    extras = ["alphas_cumprod", "model_ema.decay", "model_ema.diffusion_modelout2bias"]
    model = write_checkpoint(variant, extras=dict.fromkeys(extras, torch.ones(3)))
    found = outcome("file", model, tokenizer=tiny(variant))
    assert_same_bytes(found, outcome("folder", tiny(variant)))


@pytest.mark.parametrize("variant", ["klein", "flux2-dev", "z-image-turbo", "qwen-image"])
def test_separate_files_give_what_their_folder_gives(tiny, variant):
    parts = converted(variant)
    if variant == "klein":  # all in the names of diffusers
        parts = {part: network.state_dict() for part, network in networks(variant).items()}
    elif variant == "flux2-dev":  # as ComfyUI saves it, with an encoder cut after 30 layers
        parts["transformer"] = native.renamed(parts["transformer"], (r"\.scale$", ".weight"))
        parts["vae"] = native.renamed(parts["vae"], ("^quant", "encoder.quant"))
        parts["vae"] = native.renamed(parts["vae"], ("^post_quant", "decoder.post_quant"))
        encoder = parts["text_encoder"].items()
        parts["text_encoder"] = {name: x for name, x in encoder if ".layers.30." not in name}
    elif variant == "z-image-turbo":
        parts["transformer"]["norm_final.weight"] = torch.ones(5)
    files = write_apart(variant, parts, native.UNET if variant == "qwen-image" else "")
    found = outcome("files", **files, tokenizer=tiny(variant) / "tokenizer")
    assert_same_bytes(found, outcome("folder", tiny(variant)))


@pytest.mark.parametrize("variant", ["sdxl", "qwen-image"])
def test_files_replace_the_parts_of_a_folder(tiny, variant):
    """What the files do not say is as in the folder, whose own weights are not needed."""
    bare = shutil.copytree(tiny(variant), Path("bare").absolute())
    files = {part: write_model(part, converted(variant)[part]) for part in ("vae", "text_encoder")}
    for part in files:
        next((bare / part).glob("*.safetensors")).unlink()
    assert_same_bytes(outcome("files", bare, **files), outcome("folder", tiny(variant)))


def test_a_conditioner_in_the_file_beats_that_of_a_whole_model(tiny):
    parts = converted("anima")
    tuned = {name: 2 * x for name, x in parts["text_conditioner"].items()}
    tensors = parts["transformer"] | native.prefixed("llm_adapter.", tuned)
    model, whole = write_model("tuned", tensors, "anima"), tiny("anima")
    others = {"vae": whole, "tokenizer": whole}

    found = outcome("whole", model, text_encoder=whole, **others)
    assert_same_bytes(found, outcome("own", model, text_encoder=whole / "text_encoder", **others))
    assert found["text"] != outcome("base", whole)["text"]


NEWER = ["krea2", "flux1-dev", "chroma", "flux3", "anima", "moss", "qwen-2.1", "qwen-edit-2511"]


@pytest.mark.parametrize("variant", mostly_full(NEWER, "flux1-dev"))
def test_a_denoiser_in_gguf_gives_what_its_values_give(tiny, variant):
    """With each encoder in a file of its own, as ComfyUI keeps them."""
    parts = converted(variant)
    adapter = native.prefixed("llm_adapter.", parts.get("text_conditioner", {}))
    files = write_apart(variant, parts) | {"tokenizer": tiny(variant)}
    if "text_encoder_2" in parts:
        files["text_encoder_2"] = write_model("t5", parts["text_encoder_2"], variant)
    with safe_open(files["model"], "pt") as file:
        config = json.loads(file.metadata()["config"])
    name = NAMES.get(variant, variant)
    packed, values = write_gguf(name, "flux", parts["transformer"] | adapter, config)

    found = outcome("gguf", **files | {"model": packed})
    write_model(name, values, variant)
    assert_same_bytes(found, outcome("plain", **files))


def in_fp8(tensors, dtype, style):
    """The tensors in fp8, and in fp32 with just the same values."""
    stored, exact = dict(tensors), dict(tensors)
    for name, tensor in tensors.items():
        layer = name.removesuffix("weight")
        if not tensor.is_floating_point() or (style and (layer == name or tensor.dim() < 2)):
            continue
        scale = tensor.abs().max() / torch.finfo(dtype).max if style else torch.tensor(1.0)
        stored[name] = (tensor / scale).to(dtype)
        exact[name] = stored[name].float() * scale
        if style == "scale_weight":
            stored |= {layer + style: scale, layer + "scale_input": torch.tensor(3.0)}
            stored["scaled_fp8"] = torch.zeros(0, dtype=dtype)
        elif style == "weight_scale":
            stored |= {layer + style: scale[None], layer + "input_scale": torch.tensor(3.0)}
            stored[layer + "comfy_quant"] = described(format=str(dtype).removeprefix("torch."))
    return stored, exact


def fp8_parts(variant, dtype, style):
    pairs = {part: in_fp8(tensors, dtype, style) for part, tensors in converted(variant).items()}
    return ({part: pair[index] for part, pair in pairs.items()} for index in (0, 1))


@pytest.mark.parametrize(
    ("variant", "dtype", "style", "precision"),
    [
        ("sdxl", E4M3, None, "fp32"),
        ("z-image", E5M2, None, "fp32"),
        ("qwen-image", E4M3, "scale_weight", "fp32"),
        ("klein", E4M3, "weight_scale", "bf16"),
        ("z-image", E5M2, "weight_scale", "fp32"),
    ],
)
def test_fp8_gives_what_its_values_give(tiny, variant, dtype, style, precision):
    options = {"tokenizer": tiny(variant), "precision": precision}
    stored, exact = fp8_parts(variant, dtype, style)
    found = outcome("fp8", write_checkpoint(variant, stored), **options)
    assert_same_bytes(found, outcome("fp32", write_checkpoint(variant, exact), **options))


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_fp8_on_the_simulated_gpu(tiny, precision):
    options = {"steps": 1, "resolution": 32, "precision": precision, "tokenizer": tiny("z-image")}
    traces = []
    for index, parts in enumerate(fp8_parts("z-image", E4M3, "weight_scale")):
        options |= {"output": f"run{index}", "trace": f"trace{index}", "device": "cuda"}
        run = training(write_checkpoint("z-image", parts), dataset([MEDIUM]), **options)
        on_cuda("train", **run)
        traces.append(read_trace(f"trace{index}/step-1.safetensors"))
    assert_small({name: error(traces[0][name], traces[1][name]) for name in traces[1].tensors})


def test_parts_that_are_not_given_come_from_the_hub_once(tiny, monkeypatch):
    parts = converted("z-image")
    options = {"resolution": 32, "sample_steps": 1, "output": "x.png"}
    model = write_model("z", parts["transformer"], "z-image")
    assert "--text-encoder" in refusal("sample", model=model, **options)
    assert "--tokenizer" in refusal("sample", model=write_checkpoint("z-image"), **options)

    with Hub(tiny("z-image"), "Tongyi-MAI/Z-Image").serving(monkeypatch) as hub:
        wrong = write_model("wrong", parts["transformer"] | {"extra": torch.ones(1)}, "z-image")
        assert "“extra”" in refusal("sample", model=wrong, **options)
        assert not [name for name in hub.fetched() if name.endswith(".safetensors")]

        graft("sample", model=model, **options)
        folders = {Path(name).parts[0] for name in hub.fetched()}
        assert folders == {"text_encoder", "tokenizer", "vae"}
        hub.log.clear()
        graft("sample", model=model, **options | {"output": "y.png"})
        assert not hub.log


QKV = native.UNET + "double_blocks.1.img_attn.qkv."
QUERY = "text_encoders.llm.transformer.model.layers.3.self_attn.q_proj.weight"


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({QKV + "weight": None}, f"lacks the tensor “{QKV}weight”"),
        ({QUERY: None}, f"lacks the tensor “{QUERY}”"),
        ({native.UNET + "img_in.weight": None}, f"lacks the tensor “{native.UNET}img_in.weight”"),
        ({"vae.decoder.up.2.upsample.conv.bias": None}, "“vae.decoder.up.2.upsample.conv.bias”"),
        ({QKV + "weight": torch.ones(48, 48)}, f"“{QKV}weight” is [48, 48] instead of [144, 48]"),
        ({QKV + "bias": torch.ones(144)}, f"unknown tensor “{QKV}bias”"),
        ({QKV + "weight": torch.ones(144, 48, dtype=torch.int8)}, f"“{QKV}weight” as I8"),
        ({QKV + "comfy_quant": described(format="asym_w4a8_int8")}, "quantised as asym_w4a8_int8"),
        ({QKV + "weight.quant_state.bitsandbytes__nf4": torch.ones(1)}, "quantised as NF4"),
        ({QKV + "weight_scale": torch.ones(144, 1)}, f"“{QKV}weight_scale”"),
        ({QKV + "weight_scale": torch.tensor(float("nan"))}, "damaged"),
    ],
)
def test_a_wrong_tensor_is_named_as_the_file_spells_it(change, expected):
    tensors = native.checkpoint(converted("klein")) | change
    model = write_model("model", {name: x for name, x in tensors.items() if x is not None}, "klein")
    message = refusal("plan", model=model)
    assert str(model) in message and expected in message


def test_other_files_are_told_apart(sd1):
    parts, one = converted("sd1"), torch.ones(2, 2)
    inpainting = parts["unet"] | {"input_blocks.0.0.weight": torch.ones(24, 9, 3, 3)}
    flux1 = ["double_blocks.0.img_mod.lin.weight", "img_in.weight", "x_embedder.weight"]
    for tensors, expected in [
        ({"lora_unet_mid_block.lora_down.weight": one}, "is a LoRA"),
        ({"diffusion_model.layers.0.attention.to_q.lora_A.weight": one}, "is a LoRA"),
        (native.prefixed("control_model.", parts["unet"]), "is a ControlNet"),
        (parts["vae"], "as --vae"),
        (parts["text_encoder"], "as --text-encoder"),
        (dict.fromkeys(flux1, one), "not a model of a family"),
        (native.checkpoint(converted("sdxl")) | {"edm_mean": one}, "not a model of a family"),
        (native.checkpoint(parts | {"unet": inpainting}), "in_channels to 9"),
        ({}, "not a model of a family"),
    ]:
        assert expected in refusal("plan", model=write_model("other", tensors, "sd1"))

    torch.save(parts["vae"], "model.ckpt")
    assert "pickle" in refusal("plan", model="model.ckpt")
    assert "no file" in refusal("plan", model="absent.safetensors")
    clip = write_model("clip", parts["text_encoder"])
    assert "holds no VAE" in refusal("plan", model=sd1, vae=clip)
    other = write_model("vae", converted("z-image")["vae"])
    assert "16 latent channels" in refusal("plan", model=sd1, vae=other)
    shard = write_model("model-00001-of-00002", parts["text_encoder"])
    assert "Give its folder" in refusal("plan", model=sd1, text_encoder=shard)


def inferred_configs(path):
    return json.loads(subprocess.check_output([PROBE, "configs", path], timeout=60))


def spread(path, name, deviation):
    with path.open("r+b") as file:
        length = int.from_bytes(file.read(8), "little")
        first, end = json.loads(file.read(length))[name]["data_offsets"]
        file.seek(first, 1)
        values = torch.tensor([deviation, -deviation]).repeat((end - first) // 4)
        file.write(values.half().numpy().tobytes())


# Keys that may differ: the published value means the same, or nothing reads it.
UNREAD = {"text_encoder": {"model_type", "projection_dim"}}


# Lists of the names and shapes in published files, and the part that each is of.
PUBLISHED = {
    "klein-9b": ("transformer", "flux2-klein/shapes/9B-transformer-bfl-names.json"),
    "z-image-turbo": ("transformer", "z-image/shapes/transformer-comfyui-names.json"),
    "qwen-image": ("text_encoder", "qwen-image/shapes/text-encoder-comfyui-names.json"),
}


@pytest.mark.parametrize("name", [name for name in MODELS if name != "z-image"])
@pytest.mark.full
def test_files_of_full_size_plan_as_their_folders_do(shared, name):
    """Nothing is in their metadata, so this checks the published constants."""
    source = assemble(shared, name)
    parts = hollow_parts(source)
    if name in PUBLISHED:
        part, listing = PUBLISHED[name]
        listed = read_json(shared / "model-configs" / listing)
        unused = ("scale_input", "scale_weight", "scaled_fp8", "norm_final.weight")
        for key, shape in listed.items():
            assert key.endswith(unused) or list(parts[part][key].shape) == shape

    path = Path(f"{name}.safetensors")
    write_hollow(native.checkpoint(parts), path)
    if name == "sd21":
        assert inferred_configs(path)["scheduler"]["prediction_type"] == "epsilon"
        spread(path, native.UNET + "output_blocks.11.1.transformer_blocks.0.norm1.bias", 0.1)
    found, configs = report("plan", model=path), inferred_configs(path)
    path.unlink()
    expected = report("plan", model=source)
    for key in ("family", "resolution", "parameters", "flops_per_step"):
        assert found[key] == expected[key]

    for part, config in configs.items():
        if part == "scheduler" and name in ("chroma", "flux3"):
            continue  # their own is not among the configs
        is_tower = part == "vision_tower"
        folder = source / ("text_encoder" if is_tower else part)
        published = json.loads(next(folder.glob("*config.json")).read_text())
        published = published.get("vision_config" if is_tower else "text_config", published)
        for key in config.keys() & published.keys() - UNREAD.get(part, set()):
            value = published[key]
            if value is None:  # it stands for a default
                continue
            if isinstance(value, list) and not isinstance(config[key], list):
                value = value[0] if len(set(value)) == 1 else value
            elif isinstance(config[key], list) and not isinstance(value, list):
                value = [value] * len(config[key])
            assert config[key] == value, (part, key)
