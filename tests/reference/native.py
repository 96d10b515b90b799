"""Networks under the names that their makers, ComfyUI and the web UIs have for them.

Each converter goes from diffusers to the native names, and `back` goes the other way with the
converters of diffusers, so that a mistake here cannot cancel one in Graft.
"""

import itertools
import re
from typing import Any

import torch
from diffusers.loaders import single_file_utils as theirs

Tensors = dict[str, torch.Tensor]
UNET = "model.diffusion_model."


def renamed(tensors: Tensors, *rules: tuple[str, Any]) -> Tensors:
    for old, new in rules:
        tensors = {re.sub(old, new, name): value for name, value in tensors.items()}
    return tensors


def prefixed(prefix: str, tensors: Tensors) -> Tensors:
    return {prefix + name: value for name, value in tensors.items()}


def fused(tensors: Tensors, each: str, whole: str) -> Tensors:
    """Stacks the tensors whose names have `each`, with q, k and v in place of its {}."""
    tensors = dict(tensors)
    for name in [name for name in tensors if each.format("q") in name]:
        parts = [tensors.pop(name.replace(each.format("q"), each.format(x))) for x in "qkv"]
        tensors[name.replace(each.format("q"), whole)] = torch.cat(parts)
    return tensors


def unet(model: Any) -> Tensors:
    """Lays the modules out in the order in which they run, as the latent diffusion code does."""

    def stages(block: Any) -> list[list[Any]]:
        pairs = itertools.zip_longest(block.resnets, getattr(block, "attentions", []))
        return [[module for module in pair if module is not None] for pair in pairs]

    nn = torch.nn
    down, up = [[model.conv_in]], []
    for block in model.down_blocks:
        down += stages(block)
        down += [[nn.ModuleDict({"op": sampler.conv})] for sampler in block.downsamplers or []]
    for block in model.up_blocks:
        up += stages(block)
        up[-1] += block.upsamplers or []
    layout = {
        "time_embed": nn.Sequential(*model.time_embedding.children()),
        "input_blocks": nn.ModuleList(map(nn.ModuleList, down)),
        "middle_block": nn.ModuleList(itertools.chain(*stages(model.mid_block))),
        "output_blocks": nn.ModuleList(map(nn.ModuleList, up)),
        "out": nn.Sequential(model.conv_norm_out, model.conv_act, model.conv_out),
    }
    if hasattr(model, "add_embedding"):
        layout["label_emb"] = nn.Sequential(nn.Sequential(*model.add_embedding.children()))
    inner = {"norm1": "in_layers.0", "conv1": "in_layers.2", "time_emb_proj": "emb_layers.1"}
    inner |= {"norm2": "out_layers.0", "conv2": "out_layers.3", "conv_shortcut": "skip_connection"}
    return renamed(
        nn.ModuleDict(layout).state_dict(),
        (rf"^(\w+[.\d]+)({'|'.join(inner)})", lambda match: match[1] + inner[match[2]]),
    )


def vae(model: Any) -> Tensors:
    last = len(model.decoder.up_blocks) - 1
    tensors = renamed(
        model.state_dict(),
        (r"up_blocks\.(\d)", lambda match: f"up.{last - int(match[1])}"),
        (r"mid_block\.resnets\.(\d)", lambda match: f"mid.block_{int(match[1]) + 1}"),
        (r"mid_block\.attentions\.0", "mid.attn_1"),
        (r"(down|up)samplers\.0", r"\1sample"),
        (r"to_([qkv])", r"\1"),
        ("down_blocks", "down"),
        ("resnets", "block"),
        ("conv_shortcut", "nin_shortcut"),
        ("group_norm", "norm"),
        ("to_out.0", "proj_out"),
        ("conv_norm_out", "norm_out"),
    )
    return {name: x[..., None, None] if x.dim() == 2 else x for name, x in tensors.items()}


def wan_vae(model: Any) -> Tensors:
    tensors = model.state_dict()
    rising = [
        f"up_blocks.{level}.{kind}.{index}."
        for level, block in enumerate(model.decoder.up_blocks)
        for kind in ("resnets", "upsamplers")
        for index in range(len(getattr(block, kind, None) or []))
    ]
    if model.config.get("is_residual"):  # each level has a list of its own, with its resampler last
        count = model.config.num_res_blocks
        tensors = renamed(
            tensors,
            (r"(down|up)_blocks\.(\d)\.resnets", r"\1samples.\2.\1samples"),
            (r"down_blocks\.(\d)\.downsampler", rf"downsamples.\1.downsamples.{count}"),
            (r"up_blocks\.(\d)\.upsampler", rf"upsamples.\1.upsamples.{count + 1}"),
        )
    order = {"norm1": 0, "conv1": 2, "norm2": 3, "conv2": 6}
    return renamed(
        tensors,
        (r"up_blocks\.\d\.\w+\.\d\.", lambda match: f"upsamples.{rising.index(match[0])}."),
        (r"(norm|conv)[12]", lambda match: f"residual.{order[match[0]]}"),
        (r"mid_block\.resnets\.(\d)", lambda match: f"middle.{2 * int(match[1])}"),
        (r"mid_block\.attentions\.0", "middle.1"),
        ("down_blocks", "downsamples"),
        ("conv_shortcut", "shortcut"),
        ("norm_out", "head.0"),
        ("conv_out", "head.2"),
        ("post_quant_conv", "conv2"),
        ("conv_in|quant_conv", "conv1"),
    )


def clip(model: Any) -> Tensors:
    tensors = renamed(model.state_dict(), (r"^(?!text_)", "text_model."))
    return tensors | {"text_model.embeddings.position_ids": torch.arange(77)[None]}


def open_clip(model: Any) -> Tensors:
    """Without a projection, it gets the last layer and the projection that SD 2 does not use."""
    tensors = renamed(
        fused(model.state_dict(), "self_attn.{}_proj.", "attn.in_proj_"),
        (r"^text_model\.|embeddings\.", ""),
        ("position_embedding.weight", "positional_embedding"),
        ("encoder.layers", "transformer.resblocks"),
        ("final_layer_norm", "ln_final"),
        ("layer_norm", "ln_"),
        ("self_attn", "attn"),
        ("fc1", "c_fc"),
        ("fc2", "c_proj"),
    )
    if "text_projection.weight" in tensors:
        tensors["text_projection"] = tensors.pop("text_projection.weight").T
    else:
        first = {name: x for name, x in tensors.items() if ".resblocks.0." in name}
        tensors |= renamed(first, (r"\.0\.", f".{model.config.num_hidden_layers}."))
        tensors["text_projection"] = torch.eye(model.config.hidden_size)
    return tensors | {"logit_scale": torch.tensor(4.6)}


def shift_first(tensors: Tensors) -> Tensors:
    """Black Forest Labs' last modulation has the shift before the scale."""
    last = {
        name: x.roll(len(x) // 2, 0) for name, x in tensors.items() if "norm_out.linear" in name
    }
    return renamed(dict(tensors) | last, ("^norm_out.linear", "final_layer.adaLN_modulation.1"))


def bfl_names(tensors: Tensors) -> Tensors:
    """FLUX.2's, most of which FLUX.1 has too."""
    tensors = fused(shift_first(tensors), "attn.to_{}.", "img_attn.qkv.")
    return renamed(
        fused(tensors, "attn.add_{}_proj.", "txt_attn.qkv."),
        (r"^single_transformer_blocks\.(\d+)\.attn", r"single_blocks.\1"),
        ("^transformer_blocks", "double_blocks"),
        (r"\.attn\.norm_added_", ".txt_attn.norm_"),
        (r"\.attn\.norm_", ".img_attn.norm_"),
        ("norm_q.weight", "norm.query_norm.scale"),
        ("norm_k.weight", "norm.key_norm.scale"),
        ("attn.to_out.0", "img_attn.proj"),
        ("attn.to_add_out", "txt_attn.proj"),
        ("to_qkv_mlp_proj", "linear1"),
        ("to_out", "linear2"),
        (r"\.ff\.", ".img_mlp."),
        ("ff_context", "txt_mlp"),
        ("linear_in", "0"),
        ("linear_out", "2"),
        (r"time_guidance_embed\.(time|guidance)\w+", r"\1_in"),
        ("linear_1", "in_layer"),
        ("linear_2", "out_layer"),
        (r"\.linear\.", ".lin."),
        ("^context_embedder", "txt_in"),
        ("^x_embedder", "img_in"),
        ("^proj_out", "final_layer.linear"),
    )


def flux1(model: Any) -> Tensors:
    """Chroma's too."""
    tensors = dict(model.state_dict())
    for name in [name for name in tensors if ".proj_mlp." in name]:
        shares = [name.replace("proj_mlp", f"attn.to_{x}") for x in "qkv"] + [name]
        tensors[name.replace("proj_mlp", "linear1")] = torch.cat([*map(tensors.pop, shares)])
    return bfl_names(
        renamed(
            tensors,
            (r"^(single.*)\.proj_out", r"\1.linear2"),
            (r"^(single.*)\.attn\.norm_", r"\1.norm_"),
            ("^single_transformer_blocks", "single_blocks"),
            (r"\.norm\.linear", ".modulation.linear"),
            ("norm1_context", "txt_mod"),
            ("norm1", "img_mod"),
            (r"net\.(\d)(\.proj)?", r"\1"),
            (r"time_text_embed\.text_embedder", "vector_in"),
            ("time_text_embed", "time_guidance_embed"),
            (r"(norms\.\d)\.weight", r"\1.scale"),
        )
    )


def flux3(model: Any) -> Tensors:
    return renamed(
        shift_first(model.state_dict()),
        ("^final_layer", "final_layer.image"),
        ("^proj_out", "final_layer.image.linear"),
        (r"(modulations\..*)\.linear\.", r"\1.lin."),
        (r"attn\.to_([qkv])", r"\1_proj"),
        ("attn.to_out.0", "attn_out"),
        ("attn.norm_q.weight", "norm.query_norm.scale"),
        ("attn.norm_k.weight", "norm.key_norm.scale"),
        ("ff.linear_", "mlp_"),
        ("^x_embedders", "emb_in"),
        ("^context_embedder", "txt_in"),
        ("^mode_blocks", "content_mode_blocks"),
        ("^single_transformer_blocks", "single_blocks"),
        ("^target_timestep_embedder", "ref_time_in"),
        ("^timestep_embedder", "time_in"),
        ("linear_1", "in_layer"),
        ("linear_2", "out_layer"),
    )


def krea2(model: Any) -> Tensors:
    tensors = renamed(
        model.state_dict(),
        ("^img_in", "first"),
        (r"^time_embed\.linear_(\d)", lambda match: f"tmlp.{2 * int(match[1]) - 2}"),
        ("^time_mod_proj", "tproj.1"),
        ("^txt_in.norm.weight", "txtmlp.0.scale"),
        (r"^txt_in\.linear_(\d)", lambda match: f"txtmlp.{2 * int(match[1]) - 1}"),
        ("^text_fusion", "txtfusion"),
        ("^transformer_blocks", "blocks"),
        ("^final_layer.scale_shift_table", "last.modulation.lin"),
        ("^final_layer.norm.weight", "last.norm.scale"),
        ("^final_layer", "last"),
        ("scale_shift_table", "mod.lin"),
        ("to_gate", "gate"),
        (r"to_(q|k|v|o)(ut\.0)?", r"w\1"),
        (r"norm_([qk])\.weight", r"qknorm.\1norm.scale"),
        ("norm1.weight", "prenorm.scale"),
        ("norm2.weight", "postnorm.scale"),
        (r"\.ff\.", ".mlp."),
    )
    return {name: x.flatten() if name.endswith(".mod.lin") else x for name, x in tensors.items()}


def cosmos(model: Any) -> Tensors:
    kinds = {"1": "self_attn", "2": "cross_attn", "3": "mlp"}
    return renamed(
        model.state_dict(),
        ("^patch_embed.proj", "x_embedder.proj.1"),
        ("^time_embed.t_embedder", "t_embedder.1"),
        ("^time_embed.norm", "t_embedding_norm"),
        ("^norm_out.linear_", "final_layer.adaln_modulation."),
        ("^proj_out", "final_layer.linear"),
        ("^transformer_blocks", "blocks"),
        (r"norm(\d)\.linear_", lambda match: f"adaln_modulation_{kinds[match[1]]}."),
        (r"attn(\d)", lambda match: kinds[match[1]]),
        ("to_out.0", "output_proj"),
        (r"to_([qkv])", r"\1_proj"),
        (r"norm_([qk])", r"\1_norm"),
        ("ff.net.0.proj", "mlp.layer1"),
        ("ff.net.2", "mlp.layer2"),
    )


def qwen_image_21(model: Any) -> Tensors:
    tensors = dict(model.state_dict())
    for name in [name for name in tensors if ".gate_layer." in name]:
        halves = [tensors.pop(name), tensors.pop(name.replace("gate_layer", "proj"))]
        tensors[name.replace("gate_layer", "gate_up")] = torch.cat(halves)
    return tensors


def z_image(model: Any) -> Tensors:
    return renamed(
        fused(model.state_dict(), "attention.to_{}.", "attention.qkv."),
        (r"^all_(\w+)\.2-1", r"\1"),
        (r"norm_([qk])", r"\1_norm"),
        ("to_out.0", "out"),
    )


def decoder(model: Any) -> Tensors:
    """ComfyUI keeps the language model under "model.", whatever wraps it."""
    return renamed(
        model.state_dict(),
        (r"^model\.(language_model\.)?", ""),
        (r"^(embed_tokens|layers|norm)\.", r"model.\1."),
    )


def convert(model: Any) -> Tensors:
    converters = {
        "UNet2DConditionModel": unet,
        "AutoencoderKL": vae,
        "AutoencoderKLFlux2": vae,
        "AutoencoderKLQwenImage": wan_vae,
        "AutoencoderKLQwenImage21": wan_vae,
        "Flux2Transformer2DModel": lambda model: bfl_names(model.state_dict()),
        "FluxTransformer2DModel": flux1,
        "ChromaTransformer2DModel": flux1,
        "Flux3Transformer2DModel": flux3,
        "Krea2Transformer2DModel": krea2,
        "CosmosTransformer3DModel": cosmos,
        "QwenImage21Transformer2DModel": qwen_image_21,
        "MOSSImageTransformer": lambda model: fused(model.state_dict(), "proj.{}.", "proj.qkv."),
        "AnimaTextConditioner": torch.nn.Module.state_dict,
        "T5EncoderModel": torch.nn.Module.state_dict,
        "ZImageTransformer2DModel": z_image,
        "QwenImageTransformer2DModel": torch.nn.Module.state_dict,
    }
    if type(model).__name__.startswith("CLIP"):
        return open_clip(model) if model.config.hidden_act == "gelu" else clip(model)
    return dict(converters.get(type(model).__name__, decoder)(model))


def back(model: Any, tensors: Tensors) -> Tensors | None:
    """None where diffusers has no converter, because the names are its own or transformers'."""
    kind, tensors = type(model).__name__, dict(tensors)
    if kind == "UNet2DConditionModel":
        return dict(theirs.convert_ldm_unet_checkpoint(prefixed(UNET, tensors), model.config))
    if kind in ("AutoencoderKL", "AutoencoderKLFlux2"):
        statistics = {name: x for name, x in tensors.items() if name.startswith("bn.")}
        return dict(theirs.convert_ldm_vae_checkpoint(tensors, model.config)) | statistics
    if kind == "CosmosTransformer3DModel":
        tensors = prefixed("net.", tensors)
        return dict(theirs.convert_cosmos_transformer_checkpoint_to_diffusers(tensors))
    if kind in ("FluxTransformer2DModel", "ChromaTransformer2DModel") and model.inner_dim == 3072:
        name = kind.removesuffix("Transformer2DModel").lower()  # these know only that width
        return dict(getattr(theirs, f"convert_{name}_transformer_checkpoint_to_diffusers")(tensors))
    if "positional_embedding" in tensors:
        return dict(theirs.convert_open_clip_checkpoint(model, prefixed("x.", tensors), "x."))
    converter: Any = {
        "AutoencoderKLQwenImage": theirs.convert_wan_vae_to_diffusers,
        "Flux2Transformer2DModel": theirs.convert_flux2_transformer_checkpoint_to_diffusers,
        "Flux3Transformer2DModel": theirs.convert_flux3_transformer_checkpoint_to_diffusers,
        "Krea2Transformer2DModel": theirs.convert_krea2_transformer_checkpoint_to_diffusers,
        "QwenImage21Transformer2DModel": (
            theirs.convert_qwen_image21_transformer_checkpoint_to_diffusers
        ),
        "ZImageTransformer2DModel": theirs.convert_z_image_transformer_checkpoint_to_diffusers,
    }.get(kind)
    return converter(tensors) if converter else None


def checkpoint(parts: dict[str, Tensors]) -> Tensors:
    """All the parts in one file, as the web UIs have it for a UNet and ComfyUI for the others."""
    prefixes = {"unet": UNET, "transformer": UNET, "vae": "first_stage_model."}
    if "transformer" in parts:
        prefixes |= {"vae": "vae.", "text_encoder": "text_encoders.llm.transformer."}
        prefixes["text_encoder_2"] = "text_encoders.t5xxl.transformer."
        prefixes["text_conditioner"] = UNET + "llm_adapter."
    elif "text_encoder_2" in parts:
        prefixes["text_encoder"] = "conditioner.embedders.0.transformer."
        prefixes["text_encoder_2"] = "conditioner.embedders.1.model."
    else:
        inner = "model" if "positional_embedding" in parts["text_encoder"] else "transformer"
        prefixes["text_encoder"] = f"cond_stage_model.{inner}."
    return {prefixes[part] + name: x for part in parts for name, x in parts[part].items()}
