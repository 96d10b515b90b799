"""Published models: folders of their configs, hollow weights, and downloads from the hub."""

import json
import shutil
from pathlib import Path

import diffusers
import pytest
import torch
import transformers
from huggingface_hub import snapshot_download, try_to_load_from_cache

from files import read_json
from harness import graft
from reference import dreamzero_files, moss, native, wan
from reference.hollow import write_hollow

PARTS = ["unet", "transformer", "vae", "text_encoder", "text_encoder_2", "text_conditioner"]
# The folder of each model's configs, its pipeline, and the folders that have what the first lacks.
MODELS = {
    "sd15": ("sd15", "StableDiffusionPipeline", []),
    "sd21": ("sd21", "StableDiffusionPipeline", []),
    "sdxl": ("sdxl", "StableDiffusionXLPipeline", []),
    "klein-4b": ("flux2-klein/4B", "Flux2KleinPipeline", []),
    "klein-9b": ("flux2-klein/9B", "Flux2KleinPipeline", []),
    "flux2-dev": ("flux2-dev", "Flux2Pipeline", ["flux2-klein/9B/vae", "flux2-klein/9B/scheduler"]),
    "z-image-turbo": ("z-image/turbo", "ZImagePipeline", []),
    "z-image": (
        "z-image/base",
        "ZImagePipeline",
        [f"z-image/turbo/{part}" for part in ("text_encoder", "vae", "scheduler")],
    ),
    "qwen-image": ("qwen-image", "QwenImagePipeline", []),
    "qwen-edit-2511": (
        "qwen-image/edit-2511",
        "QwenImageEditPlusPipeline",
        [f"qwen-image/{part}" for part in ("text_encoder", "vae", "scheduler")],
    ),
    "qwen-2.1": ("qwen-image-2.1", "QwenImage21Pipeline", []),
    "krea2": ("krea2/raw", "Krea2Pipeline", ["qwen-image/vae"]),
    "flux1-dev": ("flux1/dev", "FluxPipeline", []),
    "flux1-schnell": ("flux1/schnell", "FluxPipeline", []),
    "chroma": (
        "chroma",
        "ChromaPipeline",
        [f"flux1/schnell/{part}" for part in ("text_encoder_2", "vae", "scheduler")],
    ),
    "flux3": (
        "flux3-klein/base",
        "Flux3ModularPipeline",
        ["krea2/raw/text_encoder", "flux2-klein/4B/vae"],
    ),
    "anima": ("anima", "AnimaModularPipeline", ["qwen-image/vae"]),
    "moss": (
        "moss-image/base",
        "MOSSImagePipeline",
        ["moss-image/sft/text_encoder", "flux2-klein/4B/vae"],
    ),
}


def architecture_of(config):
    return "T5EncoderModel" if config["model_type"] == "t5" else config["architectures"][0]


def assemble(shared, name):
    """A diffusers folder with configs alone."""
    source, pipeline, borrowed = MODELS[name]
    configs, folder = shared / "model-configs", Path("model")
    shutil.copytree(configs / source, folder, ignore=shutil.ignore_patterns("shapes", "edit-*"))
    for part in borrowed:
        shutil.copytree(configs / part, folder / Path(part).name)
    if name == "flux2-dev":
        # The defaults of diffusers are this model's.
        with torch.device("meta"):
            diffusers.Flux2Transformer2DModel().save_config(folder / "transformer")
    elif name == "chroma":
        (folder / "text_encoder_2").rename(folder / "text_encoder")
    elif name == "anima":  # Qwen3 0.6B
        sizes = {"hidden_size": 1024, "intermediate_size": 3072, "num_hidden_layers": 28}
        sizes |= {"num_attention_heads": 16, "num_key_value_heads": 8, "rope_theta": 1e6}
        config = transformers.Qwen3Config(**sizes, architectures=["Qwen3Model"])
        config.save_pretrained(folder / "text_encoder")

    if not (folder / "model_index.json").exists():
        index = {"_class_name": pipeline}
        for path in folder.glob("*/*config.json"):
            config = json.loads(path.read_text())
            library = "diffusers" if "_class_name" in config else "transformers"
            kind = config.get("_class_name") or architecture_of(config)
            index[path.parent.name] = [library, kind]
        (folder / "model_index.json").write_text(json.dumps(index))
    return folder


def skeleton(folder, **changes):
    """The network of a config of diffusers or transformers, with shapes but no values."""
    with torch.device("meta"):
        if folder.name.startswith("text_encoder"):
            config = transformers.AutoConfig.from_pretrained(folder)
            return getattr(transformers, architecture_of(config.to_dict()))(config)
        config = read_json(folder / "config.json") | changes
        library = moss if config["_class_name"].startswith("MOSS") else diffusers
        return getattr(library, config["_class_name"]).from_config(config)


def hollow(shared, tiny, name):
    """A published model whose weights are zeros in bf16 that take no room on the disk."""
    folder = assemble(shared, name)
    for path in (folder, *folder.rglob("*")):
        path.chmod(0o755)
    for part in tiny(name.removesuffix("-4b").removesuffix("-9b")).glob("tokenizer*"):
        shutil.rmtree(folder / part.name, ignore_errors=True)
        shutil.copytree(part, folder / part.name)
    for part in (path.parent for path in folder.glob("*/config.json")):
        stem = "model" if part.name.startswith("text_encoder") else "diffusion_pytorch_model"
        write_hollow(skeleton(part).state_dict(), part / f"{stem}.safetensors", True, "BF16")
    return folder


def wan_configs(name):
    """A diffusers folder with the configs of a published model. Gives its networks too."""
    is_i2v, is_5b = "i2v" in name, name == "wan-5b"
    sizes = {"num_attention_heads": 12, "ffn_dim": 8960, "num_layers": 30} if "1.3" in name else {}
    sizes |= {"in_channels": 36} if is_i2v else {}
    sizes |= {"image_dim": 1280, "added_kv_proj_dim": 5120} if name == "wan-i2v-14b" else {}
    if is_5b:
        sizes = {"num_attention_heads": 24, "ffn_dim": 14336, "num_layers": 30}
        sizes |= {"in_channels": 48, "out_channels": 48}
    text = {"vocab_size": 256384, "d_model": 4096, "d_ff": 10240, "num_layers": 24, "num_heads": 64}
    vision = {"hidden_size": 1280, "intermediate_size": 5120, "num_hidden_layers": 32}
    vision |= {"num_attention_heads": 16, "patch_size": 14, "hidden_act": "gelu"}
    folder = Path(name)

    with torch.device("meta"):
        parts = {"transformer": diffusers.WanTransformer3DModel(**sizes)}
        parts |= {"transformer_2": parts["transformer"]} if "a14b" in name else {}
        parts["vae"] = wan.vae_5b(160, 256) if is_5b else diffusers.AutoencoderKLWan()
        for part, network in parts.items():
            network.save_config(folder / part)
        parts["text_encoder"] = transformers.UMT5EncoderModel(transformers.UMT5Config(**text))
    parts["text_encoder"].config.save_pretrained(folder / "text_encoder")
    transformers.CLIPVisionConfig(**vision).save_pretrained(folder / "image_encoder")
    diffusers.UniPCMultistepScheduler(flow_shift=3.0).save_config(folder / "scheduler")
    index = {"_class_name": "WanImageToVideoPipeline" if is_i2v else "WanPipeline"}
    index |= {"boundary_ratio": 0.9 if is_i2v else 0.875} if "a14b" in name else {}
    index |= {"expand_timesteps": is_5b}
    (folder / "model_index.json").write_text(json.dumps(index))
    return folder, parts


DREAMZERO = {
    "model_type": "i2v",
    "frame_seqlen": 880,
    "dim": 5120,
    "in_dim": 36,
    "ffn_dim": 13824,
    "out_dim": 16,
    "num_heads": 40,
    "num_layers": 40,
    "max_chunk_size": 4,
    "num_frame_per_block": 2,
    "num_action_per_block": 24,
    "num_state_per_block": 1,
}


def dreamzero_config(**changes):
    """A folder with the config alone."""
    Path("model").mkdir()
    Path("model/config.json").write_text(json.dumps(dreamzero_files.config(DREAMZERO | changes)))
    return Path("model")


def download(repository, names):
    try:
        return Path(snapshot_download(repository, allow_patterns=names))
    except OSError as failure:
        pytest.skip(f"the hub does not give {repository}: {failure}")


def download_smollm(names):
    """A published language model. Its states hold outliers that random ones lack."""
    return download("HuggingFaceTB/SmolLM2-135M-Instruct", names)


def download_dinov2():
    return download("facebook/dinov2-small", ["*.json", "*.safetensors"])


def download_smolvlm():
    return download("HuggingFaceTB/SmolVLM-256M-Instruct", ["*.json", "*.safetensors"])


def download_vae(cache, monkeypatch, **options):
    """Graft itself downloads the VAE that the options of a sample name, unless @cache has it."""
    monkeypatch.setenv("HF_HUB_CACHE", str(cache))
    result = graft("sample", **options, output="x.png", status=None)
    if any(words in result.stderr for words in ("Cannot download", "refuses access", "OFFLINE")):
        pytest.skip(result.stderr.splitlines()[-1])
    assert result.returncode == 0, result.stderr
    config = try_to_load_from_cache(options["vae"], "config.json", cache)
    return diffusers.AutoencoderKL.from_pretrained(Path(config).parent)


def hollow_parts(folder):
    paths = filter(Path.exists, (folder / part for part in PARTS))
    return {path.name: native.convert(skeleton(path)) for path in paths}
