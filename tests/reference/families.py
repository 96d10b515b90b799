"""Tiny random models of the families after Stable Diffusion, saved in either spelling."""

import json
from pathlib import Path
from typing import Any

import diffusers
import torch
import transformers
from safetensors.torch import save_file

from reference import anima, flux1, flux3, krea2, models, moss, native, qwen_edits, vocabularies
from reference.tiny_parts import (
    TEXT_WIDTH,
    VAE,
    decoder_settings,
    flux1_vae,
    qwen3,
    qwen_image_scheduler,
    qwen_image_vae,
    randomise,
    vision_tokens,
)

PUBLISHED = {"klein", "flux2-dev", "z-image-turbo", "qwen-image", "sdxl"}


def mistral_encoder(tokenizer: Any) -> Any:
    text = decoder_settings(tokenizer, 31, 1e9, head_dim=8, rms_norm_eps=1e-5, sliding_window=None)
    vision = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "head_dim": 8}
    config = transformers.Mistral3Config(
        text_config=text | {"model_type": "mistral"},
        vision_config=vision | {"model_type": "pixtral", "num_attention_heads": 1},
        tie_word_embeddings=False,
    )
    return transformers.Mistral3ForConditionalGeneration(config)


def flux2_transformer(layers: int, axes: tuple[int, ...], guided: bool) -> Any:
    sizes = {"num_layers": layers, "num_single_layers": 2, "joint_attention_dim": 3 * TEXT_WIDTH}
    heads = {"attention_head_dim": sum(axes), "num_attention_heads": 2, "axes_dims_rope": axes}
    return diffusers.Flux2Transformer2DModel(**sizes, **heads, guidance_embeds=guided)


def flux2(name: str) -> Any:
    dev = name == "flux2-dev"
    tokenizer = vocabularies.tekken_tokenizer() if dev else vocabularies.qwen_tokenizer()
    encoder = mistral_encoder(tokenizer) if dev else qwen3(tokenizer, 28, head=True)
    transformer = flux2_transformer(2, axes=(4, 6, 10, 4), guided=dev)
    scheduler = diffusers.FlowMatchEulerDiscreteScheduler(shift=3.0, use_dynamic_shifting=True)
    vae = diffusers.AutoencoderKLFlux2(**VAE)
    parts = scheduler, randomise(vae), randomise(encoder), tokenizer, randomise(transformer)
    if dev:
        return diffusers.Flux2Pipeline(*parts)
    return diffusers.Flux2KleinPipeline(*parts, is_distilled=name == "klein-distilled")


def z_image(name: str) -> Any:
    tokenizer = vocabularies.qwen_tokenizer()
    encoder = qwen3(tokenizer, 4, head=False)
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
    vae = flux1_vae()
    scheduler = diffusers.FlowMatchEulerDiscreteScheduler(shift=6.0 if name == "z-image" else 3.0)
    parts = randomise(vae), randomise(encoder), tokenizer, randomise(transformer)
    return diffusers.ZImagePipeline(scheduler, *parts)


def qwen_vl_encoder(tokenizer: Any) -> Any:
    """Its heads have no size of their own: they are always width/heads."""
    text = decoder_settings(tokenizer, 3, 1e6, hidden_size=48, num_attention_heads=6)
    text["rope_parameters"]["mrope_section"] = [1, 1, 2]
    vision = {"depth": 1, "hidden_size": 8, "intermediate_size": 8, "num_heads": 1}
    config = transformers.Qwen2_5_VLConfig(
        text_config=text,
        vision_config=vision | {"out_hidden_size": 48, "fullatt_block_indexes": [0]},
        **vision_tokens(tokenizer),
    )
    return transformers.Qwen2_5_VLForConditionalGeneration(config)


def qwen_image(_name: str) -> Any:
    tokenizer = vocabularies.qwen_tokenizer()
    transformer = diffusers.QwenImageTransformer2DModel(
        num_layers=2,
        attention_head_dim=24,
        num_attention_heads=2,
        joint_attention_dim=48,
        axes_dims_rope=(6, 8, 10),
    )
    vae = qwen_image_vae()
    scheduler = qwen_image_scheduler()
    parts = randomise(vae), randomise(qwen_vl_encoder(tokenizer)), tokenizer, randomise(transformer)
    pipeline = diffusers.QwenImagePipeline(scheduler, *parts)
    prefix = pipeline.prompt_template_encode.split("{}")[0]
    assert len(tokenizer(prefix).input_ids) == pipeline.prompt_template_encode_start_idx == 34
    return pipeline


def sdxl(name: str) -> Any:
    tokenizers = [models.clip_tokenizer(pad) for pad in ("<|endoftext|>", "!")]
    first = models.clip_config(tokenizers[0], 24, 4, 3, hidden_act="quick_gelu", projection_dim=20)
    second = models.clip_config(tokenizers[0], 32, 5, 4, hidden_act="gelu", projection_dim=20)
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
        **models.BETAS,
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


# By folder in core/models: what builds a tiny model, and its variants. CI compares the first with
# diffusers, and --full all of them. A variant's place seeds its weights, so add new ones last.
FAMILIES = {
    "flux2": (flux2, ["klein", "klein-distilled", "flux2-dev"]),
    "z-image": (z_image, ["z-image", "z-image-turbo"]),
    "qwen-image": (qwen_image, ["qwen-image"]),
    "sdxl": (sdxl, ["sdxl", "sdxl-v"]),
    "krea2": (krea2.build, ["krea2", "krea2-turbo"]),
    "flux1": (flux1.build, ["flux1-kontext", "flux1-dev", "flux1-schnell"]),
    "chroma": (flux1.build_chroma, ["chroma"]),
    "flux3": (flux3.build, ["flux3", "flux3-distilled"]),
    "anima": (anima.build, ["anima"]),
    "qwen-image-21": (qwen_edits.build_21, ["qwen-2.1"]),
    "moss": (moss.build, ["moss"]),
}
# These share a folder with a family above.
EDITS = {"qwen-image": (qwen_edits.build_edit, ["qwen-edit-2511", "qwen-edit-2509"])}
BUILDERS = {name: build for build, names in [*FAMILIES.values(), *EDITS.values()] for name in names}
VARIANTS = list(BUILDERS)
QUICK_VARIANTS = [names[0] for _, names in FAMILIES.values()]


def tiny_pipeline(name: str) -> Any:
    """One of VARIANTS, the same at every call."""
    torch.manual_seed(100 + VARIANTS.index(name))
    return BUILDERS[name](name)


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
    tensors = native.renamed(encoder.state_dict(), *renames[config["model_type"]])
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
            models.respell_clip_tokenizer(tokenizer)
        return

    respell_decoder(folder / "text_encoder", pipeline.text_encoder)
    if isinstance(pipeline, diffusers.QwenImagePipeline | diffusers.Flux2KleinPipeline):
        respell_qwen_tokenizer(folder / "tokenizer")


def save_tiny(name: str, folder: Path, published: bool | None = None) -> Path:
    """Saves a variant as published files are spelled, or as the pinned libraries write them."""
    pipeline = tiny_pipeline(name)
    pipeline.save_pretrained(str(folder))
    if name in PUBLISHED if published is None else published:
        respell_as_published(folder, pipeline)
    return folder
