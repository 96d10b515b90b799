"""Models in single files: under their native names, in fp8, and with parts from elsewhere."""

import functools
import json
import shutil
import subprocess
from pathlib import Path

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

import test_hub
from harness import PROBE, ROOT, command, graft, mostly_full, refusal, report
from reference import families, models, native
from reference.replay import read_trace
from reference.replay_families import error
from test_families import MEDIUM, assert_small, dataset, training
from test_full_size import MODELS, assemble, skeleton

VARIANTS = ["sd1", "sd2", *families.VARIANTS]
PARTS = ["unet", "transformer", "vae", "text_encoder", "text_encoder_2"]
E4M3, E5M2 = torch.float8_e4m3fn, torch.float8_e5m2

# Where the tiny models differ from the published ones in ways that no shape shows.
UNSEEN = {
    "unet": ["norm_num_groups", "attention_head_dim", "sample_size", "addition_time_embed_dim"],
    "transformer": ["axes_dims_rope", "axes_dims"],
    "vae": ["norm_num_groups", "latents_mean", "latents_std"],
    "text_encoder": ["num_attention_heads"],
    "text_encoder_2": ["num_attention_heads"],
}
NAMES = {"klein": "flux-2-klein-base-4b", "klein-distilled": "flux-2-klein-4b"}


@pytest.fixture(autouse=True)
def no_hub(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
    monkeypatch.delenv("HF_HUB_CACHE", raising=False)


@pytest.fixture
def folder(tiny, sd1, sd2):
    return lambda variant: {"sd1": sd1, "sd2": sd2}.get(variant) or tiny(variant)


@functools.cache
def networks(variant):
    stable = variant in ("sd1", "sd2")
    pipeline = models.tiny_pipeline(int(variant[2])) if stable else families.tiny_pipeline(variant)
    return {part: getattr(pipeline, part) for part in PARTS if hasattr(pipeline, part)}


def converted(variant):
    return {part: native.convert(network) for part, network in networks(variant).items()}


def write(name, tensors, variant=None, **metadata):
    config = {}
    for part, network in networks(variant).items() if variant else []:
        own = network.config.get_text_config().to_dict() if "text" in part else network.config
        config[part] = {key: own[key] for key in UNSEEN[part] if own.get(key) is not None}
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
    return write(NAMES.get(variant, variant), tensors | (extras or {}), variant)


def write_apart(variant, parts, prefix=""):
    denoiser = native.prefixed(prefix, parts["transformer"])
    return {
        "model": write(NAMES.get(variant, variant), denoiser, variant),
        "text_encoder": write("encoder", parts["text_encoder"], variant),
        "vae": write("vae", parts["vae"], variant),
    }


def outcome(name, model, **options):
    """The bytes of every tensor of a training step, and of a picture."""
    options |= {"resolution": 32}
    steps = {"output": name, "trace": f"{name}-trace", "steps": 1, "layers": "all"}
    graft("train", **training(model, dataset([MEDIUM]), **steps | options))
    graft("sample", model=model, output=f"{name}.png", prompt=MEDIUM, sample_steps=2, **options)
    tensors = load_file(f"{name}-trace/step-1.safetensors")
    assert tensors["loss"].isfinite()
    return {key: value.numpy().tobytes() for key, value in tensors.items()} | {
        "picture": Path(f"{name}.png").read_bytes().partition(b"IDAT")[2]
    }


def assert_same(found, expected):
    assert found.keys() == expected.keys()
    assert not [name for name in found if found[name] != expected[name]]


@pytest.mark.parametrize("variant", ["sd1", "sd2", "sdxl", "flux2-dev", "z-image", "qwen-image"])
def test_diffusers_undoes_the_converters(variant):
    for part, network in networks(variant).items():
        restored = native.back(network, native.convert(network))
        if restored is not None:
            restored, own = (
                native.renamed(tensors, (r"^text_model\.", ""))
                for tensors in (restored, network.state_dict())
            )
            assert all(torch.equal(restored[name], own[name]) for name in own), part


@pytest.mark.parametrize(
    "variant", mostly_full(VARIANTS, "sd1", "sdxl", "klein", "z-image", "qwen-image")
)
def test_a_checkpoint_gives_what_its_folder_gives(folder, variant):
    extras = ["alphas_cumprod", "model_ema.decay", "model_ema.diffusion_modelout2bias"]
    model = write_checkpoint(variant, extras=dict.fromkeys(extras, torch.ones(3)))
    found = outcome("file", model, tokenizer=folder(variant))
    assert_same(found, outcome("folder", folder(variant)))


@pytest.mark.parametrize("variant", ["klein", "flux2-dev", "z-image-turbo", "qwen-image"])
def test_separate_files_give_what_their_folder_gives(folder, variant):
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
    found = outcome("files", **files, tokenizer=folder(variant) / "tokenizer")
    assert_same(found, outcome("folder", folder(variant)))


@pytest.mark.parametrize("variant", ["sdxl", "qwen-image"])
def test_files_replace_the_parts_of_a_folder(folder, variant):
    """What the files do not say is as in the folder, whose own weights are not needed."""
    bare = shutil.copytree(folder(variant), Path("bare").absolute())
    files = {part: write(part, converted(variant)[part]) for part in ("vae", "text_encoder")}
    for part in files:
        next((bare / part).glob("*.safetensors")).unlink()
    assert_same(outcome("files", bare, **files), outcome("folder", folder(variant)))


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


def described(**description):
    return torch.tensor(list(json.dumps(description).encode()), dtype=torch.uint8)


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
def test_fp8_gives_what_its_values_give(folder, variant, dtype, style, precision):
    options = {"tokenizer": folder(variant), "precision": precision}
    stored, exact = fp8_parts(variant, dtype, style)
    found = outcome("fp8", write_checkpoint(variant, stored), **options)
    assert_same(found, outcome("fp32", write_checkpoint(variant, exact), **options))


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_fp8_on_the_simulated_gpu(folder, precision):
    if report("doctor")["kernels"] is None:
        pytest.skip("this build has no CUDA kernels")
    options = {"steps": 1, "resolution": 32, "precision": precision, "tokenizer": folder("z-image")}
    traces = []
    for index, parts in enumerate(fp8_parts("z-image", E4M3, "weight_scale")):
        options |= {"output": f"run{index}", "trace": f"trace{index}", "device": "cuda"}
        run = training(write_checkpoint("z-image", parts), dataset([MEDIUM]), **options)
        line = [ROOT / "build-aux" / "simulated-gpu", *command("train", **run)]
        result = subprocess.run(line, capture_output=True, text=True, timeout=1200)
        assert result.returncode == 0, result.stderr
        traces.append(read_trace(f"trace{index}/step-1.safetensors"))
    assert_small({name: error(traces[0][name], traces[1][name]) for name in traces[1].tensors})


def test_parts_that_are_not_given_come_from_the_hub_once(folder, tmp_path, monkeypatch):
    parts = converted("z-image")
    options = {"resolution": 32, "sample_steps": 1, "output": "x.png"}
    model = write("z", parts["transformer"], "z-image")
    assert "--text-encoder" in refusal("sample", model=model, **options)
    assert "--tokenizer" in refusal("sample", model=write_checkpoint("z-image"), **options)

    hub = test_hub.Hub(folder("z-image"))
    try:
        monkeypatch.setattr(test_hub, "ID", "Tongyi-MAI/Z-Image")
        monkeypatch.delenv("HF_HUB_OFFLINE")
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{hub.front.server_port}/")
        wrong = write("wrong", parts["transformer"] | {"extra": torch.ones(1)}, "z-image")
        assert "“extra”" in refusal("sample", model=wrong, **options)
        assert not [name for name in hub.fetched() if name.endswith(".safetensors")]

        graft("sample", model=model, **options)
        assert {Path(name).parts[0] for name in hub.fetched()} == {
            "text_encoder",
            "tokenizer",
            "vae",
        }
        hub.log.clear()
        graft("sample", model=model, **options | {"output": "y.png"})
        assert not hub.log
    finally:
        for server in (hub.front, hub.storage):
            server.shutdown()
            server.server_close()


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
    model = write("model", {name: x for name, x in tensors.items() if x is not None}, "klein")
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
        (dict.fromkeys(flux1, one), "no model of a family"),
        (native.checkpoint(converted("sdxl")) | {"edm_mean": one}, "no model of a family"),
        (native.checkpoint(parts | {"unet": inpainting}), "in_channels to 9"),
        ({}, "no model of a family"),
    ]:
        assert expected in refusal("plan", model=write("other", tensors, "sd1"))

    torch.save(parts["vae"], "model.ckpt")
    assert "pickle" in refusal("plan", model="model.ckpt")
    assert "no file" in refusal("plan", model="absent.safetensors")
    assert "holds no VAE" in refusal("plan", model=sd1, vae=write("clip", parts["text_encoder"]))
    other = write("vae", converted("z-image")["vae"])
    assert "16 latent channels" in refusal("plan", model=sd1, vae=other)
    shard = write("model-00001-of-00002", parts["text_encoder"])
    assert "Give its folder" in refusal("plan", model=sd1, text_encoder=shard)


def hollow_parts(folder):
    parts = {}
    for path in filter(Path.exists, (folder / part for part in PARTS)):
        if "text" not in path.name:
            network = skeleton(path)
        else:
            config = transformers.AutoConfig.from_pretrained(path)
            with torch.device("meta"):
                network = getattr(transformers, config.architectures[0])(config)
        parts[path.name] = native.convert(network)
    return parts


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
        listed = json.loads((shared / "model-configs" / listing).read_text())
        unused = ("scale_input", "scale_weight", "scaled_fp8", "norm_final.weight")
        for key, shape in listed.items():
            assert key.endswith(unused) or list(parts[part][key].shape) == shape

    path = Path(f"{name}.safetensors")
    native.write_hollow(native.checkpoint(parts), path)
    if name == "sd21":
        assert inferred_configs(path)["scheduler"]["prediction_type"] == "epsilon"
        spread(path, native.UNET + "output_blocks.11.1.transformer_blocks.0.norm1.bias", 0.1)
    found, configs = report("plan", model=path), inferred_configs(path)
    path.unlink()
    expected = report("plan", model=source)
    for key in ("family", "resolution", "parameters", "flops_per_step"):
        assert found[key] == expected[key]

    for part, config in configs.items():
        published = json.loads(next((source / part).glob("*config.json")).read_text())
        published = published.get("text_config", published)
        for key in config.keys() & published.keys() - UNREAD.get(part, set()):
            value = published[key]
            if isinstance(value, list) and not isinstance(config[key], list):
                value = value[0] if len(set(value)) == 1 else value
            elif isinstance(config[key], list) and not isinstance(value, list):
                value = [value] * len(config[key])
            assert config[key] == value, (part, key)
