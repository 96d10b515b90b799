"""Tiny random networks that several families have."""

from typing import Any

import diffusers
import torch
import transformers

from reference import models

TEXT_WIDTH = 24
VAE = models.VAE | {"sample_size": 1024}


SINUSOID_READERS = ["timestep_embedder.linear_1", "guidance_embedder.linear_1"]
SINUSOID_READERS += ["t_embedder.mlp.0", "time_embedding.linear_1", "time_embed.linear_1"]
SINUSOID_READERS += ["time_embedding.0"]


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
        elif name.endswith(tuple(f"{layer}.weight" for layer in SINUSOID_READERS)):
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


def qwen3(tokenizer: Any, layers: int, head: bool) -> Any:
    config = transformers.Qwen3Config(**decoder_settings(tokenizer, layers, 1e6, head_dim=8))
    return (transformers.Qwen3ForCausalLM if head else transformers.Qwen3Model)(config)


def flux1_vae() -> Any:
    return diffusers.AutoencoderKL(
        **VAE,
        latent_channels=16,
        scaling_factor=0.3611,
        shift_factor=0.1159,
        use_quant_conv=False,
        use_post_quant_conv=False,
    )


def qwen_image_vae() -> Any:
    return diffusers.AutoencoderKLQwenImage(
        base_dim=6,
        latents_mean=torch.randn(16).tolist(),
        latents_std=(0.5 + 2 * torch.rand(16)).tolist(),
    )


def qwen_image_scheduler() -> Any:
    return diffusers.FlowMatchEulerDiscreteScheduler(
        use_dynamic_shifting=True, max_shift=0.9, max_image_seq_len=8192, shift_terminal=0.02
    )


def vision_tokens(tokenizer: Any) -> dict[str, Any]:
    markers = {"image": "image_pad", "video": "video_pad"}
    markers |= {"vision_start": "vision_start", "vision_end": "vision_end"}
    return {f"{key}_token_id": tokenizer.vocab[f"<|{mark}|>"] for key, mark in markers.items()}


def qwen3_vl_config(tokenizer: Any, layers: int) -> Any:
    text = decoder_settings(tokenizer, layers, 5e6, head_dim=16)
    text["rope_parameters"] |= {"mrope_section": [4, 2, 2], "mrope_interleaved": True}
    vision = {"depth": 3, "hidden_size": 24, "intermediate_size": 20, "num_heads": 2}
    vision |= {"out_hidden_size": TEXT_WIDTH, "num_position_embeddings": 25}
    return transformers.Qwen3VLConfig(
        text_config=text,
        vision_config=vision | {"deepstack_visual_indexes": [0, 1]},
        **vision_tokens(tokenizer),
    )


def qwen3_vl_processor(tokenizer: Any) -> Any:
    sizes = {"patch_size": 16, "size": {"shortest_edge": 32 * 32, "longest_edge": 4096 * 4096}}
    sizes |= {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    return transformers.Qwen3VLProcessor(
        transformers.Qwen2VLImageProcessorPil(**sizes),
        tokenizer,
        transformers.Qwen3VLVideoProcessor(),
        chat_template=tokenizer.chat_template,
    )


def t5_encoder(tokenizer: Any) -> Any:
    sizes = {"d_model": 32, "d_kv": 8, "d_ff": 44, "num_layers": 2, "num_heads": 3}
    config = transformers.T5Config(
        vocab_size=len(tokenizer) + 3, **sizes, feed_forward_proj="gated-gelu"
    )
    encoder = randomise(transformers.T5EncoderModel(config))
    for name, tensor in encoder.state_dict().items():
        if name.endswith(("shared.weight", "relative_attention_bias.weight")):
            tensor.normal_(0, 1)
        elif name.endswith("SelfAttention.q.weight"):  # T5 does not scale its scores
            tensor /= 3
    return encoder
