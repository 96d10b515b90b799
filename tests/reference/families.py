"""Tiny random models of the families after Stable Diffusion, saved in either spelling."""

import json
import re
import shutil
from pathlib import Path
from typing import Any

import diffusers
import torch
import transformers
from safetensors.torch import save_file

from reference import models, vocabularies

VARIANTS = ["klein", "klein-distilled", "flux2-dev", "z-image", "z-image-turbo", "qwen-image"]
VARIANTS += ["sdxl", "sdxl-v"]
PUBLISHED = {"klein", "flux2-dev", "z-image-turbo", "qwen-image", "sdxl"}

TEXT_WIDTH = 24
VAE: dict[str, Any] = {
    "block_out_channels": (8, 12, 20, 20),
    "down_block_types": ("DownEncoderBlock2D",) * 4,
    "up_block_types": ("UpDecoderBlock2D",) * 4,
    "norm_num_groups": 4,
    "sample_size": 1024,
}


SINUSOID_READERS: tuple[str, ...] = (
    "timestep_embedder.linear_1.weight",
    "guidance_embedder.linear_1.weight",
)
SINUSOID_READERS += ("t_embedder.mlp.0.weight", "time_embedding.linear_1.weight")


def damp_fast_sinusoids(weight: torch.Tensor) -> None:
    """Otherwise the last bit of a timestep near 1000 moves gradients by more than 1e-4."""
    half = weight.shape[1] // 2
    frequencies = 10000 ** (-torch.arange(half) / half)
    weight *= (0.02 / frequencies).clamp(max=1).repeat(2)


def randomise(model: Any) -> Any:
    """Covers the tensors that Stable Diffusion lacks, too."""
    models.randomise(model)
    for name, tensor in model.state_dict().items():
        if name.endswith(("embed_tokens.weight", "pad_token", "running_mean")):
            tensor.normal_(0, 1)
        elif name.endswith("gamma"):
            tensor.normal_(1, 0.2)
        elif name.endswith("running_var"):
            tensor.uniform_(0.3, 3)
        elif name.endswith(SINUSOID_READERS):
            damp_fast_sinusoids(tensor)
    return model


def decoder_settings(tokenizer: Any, layers: int, theta: float, **others: Any) -> dict[str, Any]:
    return {
        "vocab_size": len(tokenizer) + 5,
        "hidden_size": TEXT_WIDTH,
        "intermediate_size": 44,
        "num_hidden_layers": layers,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "rms_norm_eps": 1e-6,
        "rope_parameters": {"rope_type": "default", "rope_theta": theta},
        "bos_token_id": tokenizer.bos_token_id,
        "eos_token_id": tokenizer.eos_token_id,
    } | others


def qwen3_config(tokenizer: Any, layers: int) -> Any:
    return transformers.Qwen3Config(**decoder_settings(tokenizer, layers, 1e6, head_dim=8))


def mistral_encoder(tokenizer: Any) -> Any:
    text = decoder_settings(tokenizer, 31, 1e9, head_dim=8, rms_norm_eps=1e-5, sliding_window=None)
    vision = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "head_dim": 8}
    config = transformers.Mistral3Config(
        text_config=text | {"model_type": "mistral"},
        vision_config=vision | {"model_type": "pixtral", "num_attention_heads": 1},
        tie_word_embeddings=False,
    )
    return transformers.Mistral3ForConditionalGeneration(config)


def flux2(name: str) -> Any:
    dev = name == "flux2-dev"
    tokenizer = vocabularies.tekken_tokenizer() if dev else vocabularies.qwen_tokenizer()
    encoder = (
        mistral_encoder(tokenizer)
        if dev
        else transformers.Qwen3ForCausalLM(qwen3_config(tokenizer, 28))
    )
    transformer = diffusers.Flux2Transformer2DModel(
        num_layers=2,
        num_single_layers=2,
        attention_head_dim=24,
        num_attention_heads=2,
        joint_attention_dim=3 * TEXT_WIDTH,
        axes_dims_rope=(4, 6, 10, 4),
        guidance_embeds=dev,
    )
    scheduler = diffusers.FlowMatchEulerDiscreteScheduler(shift=3.0, use_dynamic_shifting=True)
    vae = diffusers.AutoencoderKLFlux2(**VAE)
    parts = scheduler, randomise(vae), randomise(encoder), tokenizer, randomise(transformer)
    if dev:
        return diffusers.Flux2Pipeline(*parts)
    return diffusers.Flux2KleinPipeline(*parts, is_distilled=name == "klein-distilled")


def z_image(name: str) -> Any:
    tokenizer = vocabularies.qwen_tokenizer()
    encoder = transformers.Qwen3Model(qwen3_config(tokenizer, 4))
    transformer = diffusers.ZImageTransformer2DModel(
        dim=48,
        n_layers=2,
        n_refiner_layers=2 if name == "z-image" else 1,
        n_heads=2,
        n_kv_heads=2,
        cap_feat_dim=TEXT_WIDTH,
        axes_dims=[6, 8, 10],
        axes_lens=[1536, 512, 512],
    )
    vae = diffusers.AutoencoderKL(
        **VAE,
        latent_channels=16,
        scaling_factor=0.3611,
        shift_factor=0.1159,
        use_quant_conv=False,
        use_post_quant_conv=False,
    )
    scheduler = diffusers.FlowMatchEulerDiscreteScheduler(shift=6.0 if name == "z-image" else 3.0)
    parts = randomise(vae), randomise(encoder), tokenizer, randomise(transformer)
    return diffusers.ZImagePipeline(scheduler, *parts)


def qwen_vl_encoder(tokenizer: Any) -> Any:
    """Its heads have no size of their own: they are always width/heads."""
    text = decoder_settings(tokenizer, 3, 1e6, hidden_size=48, num_attention_heads=6)
    text["rope_parameters"]["mrope_section"] = [1, 1, 2]
    vision = {"depth": 1, "hidden_size": 8, "intermediate_size": 8, "num_heads": 1}
    markers = {"image": "image_pad", "video": "video_pad"}
    markers |= {"vision_start": "vision_start", "vision_end": "vision_end"}
    config = transformers.Qwen2_5_VLConfig(
        text_config=text,
        vision_config=vision | {"out_hidden_size": 48, "fullatt_block_indexes": [0]},
        **{f"{key}_token_id": tokenizer.vocab[f"<|{mark}|>"] for key, mark in markers.items()},
    )
    return transformers.Qwen2_5_VLForConditionalGeneration(config)


def qwen_image() -> Any:
    tokenizer = vocabularies.qwen_tokenizer()
    transformer = diffusers.QwenImageTransformer2DModel(
        num_layers=2,
        attention_head_dim=24,
        num_attention_heads=2,
        joint_attention_dim=48,
        axes_dims_rope=(6, 8, 10),
    )
    vae = diffusers.AutoencoderKLQwenImage(
        base_dim=6,
        latents_mean=torch.randn(16).tolist(),
        latents_std=(0.5 + 2 * torch.rand(16)).tolist(),
    )
    scheduler = diffusers.FlowMatchEulerDiscreteScheduler(
        use_dynamic_shifting=True, max_shift=0.9, max_image_seq_len=8192, shift_terminal=0.02
    )
    parts = randomise(vae), randomise(qwen_vl_encoder(tokenizer)), tokenizer, randomise(transformer)
    pipeline = diffusers.QwenImagePipeline(scheduler, *parts)
    prefix = pipeline.prompt_template_encode.split("{}")[0]
    assert len(tokenizer(prefix).input_ids) == pipeline.prompt_template_encode_start_idx == 34
    return pipeline


def sdxl(name: str) -> Any:
    tokenizers = [
        transformers.CLIPTokenizer.from_pretrained(
            models.PRACTICE / "tokenizer", model_max_length=77, pad_token=pad
        )
        for pad in ("<|endoftext|>", "!")
    ]
    first, second = (
        transformers.CLIPTextConfig(
            vocab_size=len(tokenizers[0]),
            hidden_size=width,
            intermediate_size=52,
            num_hidden_layers=layers,
            num_attention_heads=width // 8,
            hidden_act=activation,
            projection_dim=20,
            bos_token_id=0,
            eos_token_id=2,
        )
        for width, layers, activation in ((24, 4, "quick_gelu"), (32, 5, "gelu"))
    )
    unet = diffusers.UNet2DConditionModel(
        sample_size=128,
        block_out_channels=(16, 24, 32),
        down_block_types=("DownBlock2D", "CrossAttnDownBlock2D", "CrossAttnDownBlock2D"),
        up_block_types=("CrossAttnUpBlock2D", "CrossAttnUpBlock2D", "UpBlock2D"),
        layers_per_block=1,
        transformer_layers_per_block=(1, 1, 2),
        norm_num_groups=4,
        attention_head_dim=(2, 3, 2),
        cross_attention_dim=24 + 32,
        use_linear_projection=True,
        addition_embed_type="text_time",
        addition_time_embed_dim=8,
        projection_class_embeddings_input_dim=20 + 6 * 8,
    )
    velocity = name == "sdxl-v"
    scheduler = diffusers.EulerDiscreteScheduler(
        beta_start=0.00085,
        beta_end=0.012,
        beta_schedule="scaled_linear",
        steps_offset=1,
        timestep_spacing="trailing" if velocity else "leading",
        prediction_type="v_prediction" if velocity else "epsilon",
        rescale_betas_zero_snr=velocity,
    )
    return diffusers.StableDiffusionXLPipeline(
        randomise(diffusers.AutoencoderKL(**VAE, scaling_factor=0.13025)),
        randomise(transformers.CLIPTextModel(first)),
        randomise(transformers.CLIPTextModelWithProjection(second)),
        *tokenizers,
        randomise(unet),
        scheduler,
        add_watermarker=False,
    )


def tiny_pipeline(name: str) -> Any:
    """One of VARIANTS, the same at every call."""
    torch.manual_seed(100 + VARIANTS.index(name))
    if name.startswith("sdxl"):
        pipeline = sdxl(name)
    elif name.startswith("z-image"):
        pipeline = z_image(name)
    else:
        pipeline = qwen_image() if name == "qwen-image" else flux2(name)
    pipeline.set_progress_bar_config(disable=True)
    return pipeline


def respell_decoder(folder: Path, encoder: Any) -> None:
    """Gives a language model the tensor names and config keys of the published files."""
    config = json.loads((folder / "config.json").read_text())
    text = config.get("text_config", config)
    rope = text.pop("rope_parameters")
    text["rope_theta"] = rope.pop("rope_theta")
    text["rope_scaling"] = rope | {"type": "default"} if "mrope_section" in rope else None
    if config["model_type"] == "qwen2_5_vl":
        config = text | config
    (folder / "config.json").write_text(json.dumps(config))

    renames = {
        "qwen3": [(r"^(?!model\.|lm_head\.)", "model.")],
        "qwen2_5_vl": [(r"^model\.visual", "visual"), (r"^model\.language_model", "model")],
        "mistral3": [
            (r"^model\.", ""),
            (r"^language_model", "language_model.model"),
            (r"^lm_head", "language_model.lm_head"),
        ],
    }
    tensors = encoder.state_dict()
    for old, new in renames[config["model_type"]]:
        tensors = {re.sub(old, new, name): value for name, value in tensors.items()}
    save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})


def respell_qwen_tokenizer(folder: Path) -> None:
    """Leaves vocab.json and merges.txt, with the added tokens in the config."""
    whole = json.loads((folder / "tokenizer.json").read_text())
    (folder / "tokenizer.json").unlink()
    (folder / "vocab.json").write_text(json.dumps(whole["model"]["vocab"]))
    merges = "".join(f"{left} {right}\n" for left, right in whole["model"]["merges"])
    (folder / "merges.txt").write_text("#version: 0.2\n" + merges)

    added = {token.pop("id"): token for token in whole["added_tokens"]}
    ids = {token["content"]: index for index, token in added.items()}
    (folder / "added_tokens.json").write_text(json.dumps(ids))
    config = json.loads((folder / "tokenizer_config.json").read_text())
    config["added_tokens_decoder"] = added
    (folder / "tokenizer_config.json").write_text(json.dumps(config))


def respell_as_published(folder: Path, pipeline: Any) -> None:
    if isinstance(pipeline, diffusers.StableDiffusionXLPipeline):
        models.respell_text_encoder(folder / "text_encoder" / "model.safetensors")
        for tokenizer in (folder / "tokenizer", folder / "tokenizer_2"):
            (tokenizer / "tokenizer.json").unlink()
            for name in ("vocab.json", "merges.txt"):
                shutil.copy(models.PRACTICE / "tokenizer" / name, tokenizer)
        return

    respell_decoder(folder / "text_encoder", pipeline.text_encoder)
    if isinstance(pipeline, diffusers.QwenImagePipeline | diffusers.Flux2KleinPipeline):
        respell_qwen_tokenizer(folder / "tokenizer")


def save_tiny(name: str, folder: Path, published: bool | None = None) -> Path:
    """Saves a variant as published files are spelled, or as the pinned libraries write them."""
    pipeline = tiny_pipeline(name)
    pipeline.save_pretrained(folder)
    if name in PUBLISHED if published is None else published:
        respell_as_published(folder, pipeline)
    return folder


def load_pipeline(folder: Path, **components: Any) -> Any:
    """A pipeline of any family, frozen and in fp32."""
    pipeline = diffusers.DiffusionPipeline.from_pretrained(
        folder, dtype=torch.float32, **components
    )
    pipeline.set_progress_bar_config(disable=True)
    for part in pipeline.components.values():
        if isinstance(part, torch.nn.Module):
            part.requires_grad_(False)
    return pipeline
