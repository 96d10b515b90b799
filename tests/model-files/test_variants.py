"""A file is never taken for another model: its variant, its depth, and what merging left in it."""

import math
from pathlib import Path

import pytest
import torch

from gpu import ask, on_gpu
from harness import events, full, graft, metrics, notices, refusal, report
from reference import native
from test_families import MEDIUM, dataset, training
from test_full_size import assemble
from test_single_files import (  # noqa: F401
    assert_same,
    converted,
    folder,
    hollow_parts,
    no_hub,
    outcome,
    write,
    write_checkpoint,
)
from test_wan import model, single_files  # noqa: F401


def checkpoint(variant, name, extras=None, **metadata):
    return write(name, native.checkpoint(converted(variant)) | (extras or {}), variant, **metadata)


@pytest.mark.parametrize(
    ("variant", "name", "metadata", "title", "reason"),
    [
        ("klein", "flux-2-klein-4b-fp8", {}, "FLUX.2 Klein 4B distilled", "name has “klein”"),
        ("klein", "FLUX-2-Klein-Base-4B", {}, "FLUX.2 Klein 4B", "name has “Base”"),
        ("klein", "mine", {}, "FLUX.2 Klein 4B", "neither its name nor its metadata"),
        ("z-image", "z_image_turbo_bf16", {}, "Z-Image Turbo", "name has “turbo”"),
        ("z-image", "z_image_de_turbo_v1", {}, "Z-Image", "name has “de_turbo”"),
        ("z-image", "mine", {"modelspec.title": "My Turbo"}, "Z-Image Turbo", "modelspec.title"),
        ("z-image", "arcadeTurbo_v10", {}, "Z-Image Turbo", "name has “Turbo”"),
        ("z-image", "zImage_jade_turbo", {}, "Z-Image Turbo", "name has “turbo”"),
        ("z-image", "zimageDeTurbo", {}, "Z-Image", "name has “DeTurbo”"),
        ("klein", "klein_distilled_based_mix", {}, "FLUX.2 Klein 4B distilled", "“distill”"),
        ("klein", "my_database_klein", {}, "FLUX.2 Klein 4B distilled", "name has “klein”"),
        ("klein", "kleinbase4b", {"modelspec.title": "Klein"}, "FLUX.2 Klein 4B", "“kleinbase”"),
        ("qwen-image", "qwen_special_edition", {}, "Qwen-Image", "neither"),
        ("qwen-image", "qwen_mediterranean", {}, "Qwen-Image", "neither"),
    ],
)
def test_a_plan_says_which_variant_and_why(variant, name, metadata, title, reason):
    lines = graft("plan", model=checkpoint(variant, name, **metadata)).stdout.splitlines()
    assert lines[0].startswith(f"{title} on ") and reason in lines[1] and "--variant" in lines[1]


def test_the_option_decides(folder):  # noqa: F811
    turbo = checkpoint("z-image", "z_image_turbo")
    assert report("plan", model=turbo, variant="auto")["variant"] == "z-image-turbo"
    plan = report("plan", model=turbo, variant="z-image")
    assert (plan["family"], plan["variant"], plan["variant_reason"]) == ("z-image", "z-image", None)
    assert report("plan", model=turbo, distilled="off")["variant_reason"] is None
    assert report("plan", model=folder("z-image"))["variant"] is None
    assert "distilled on" in graft("plan", model=folder("klein"), variant="klein-distilled").stdout

    assert "z-image, z-image-turbo" in refusal("plan", model=turbo, variant="klein-base")
    assert "contradicts" in refusal("plan", model=turbo, variant="z-image", distilled="on")
    assert "no variants" in refusal("plan", model=folder("flux2-dev"), variant="klein-base")

    options = {"tokenizer": folder("z-image"), "steps": 1, "resolution": 32, "output": "guessed"}
    assert "taken for Z-Image Turbo" in notices(
        events(**training(turbo, dataset([MEDIUM]), **options))
    )
    found = outcome("chosen", turbo, variant="z-image", tokenizer=folder("z-image"))
    assert_same(found, outcome("folder", folder("z-image")))


def test_qwen_image_edit_is_not_trained_as_qwen_image():
    edit = checkpoint("qwen-image", "qwen_image_edit_2509_fp8_e4m3fn")
    assert "taken for Qwen-Image-Edit" in refusal("plan", model=edit)
    assert report("plan", model=edit, variant="qwen-image")["family"] == "qwen-image"
    marked = checkpoint("qwen-image", "mine", {"__index_timestep_zero__": torch.zeros(0)})
    assert "__index_timestep_zero__" in refusal("plan", model=marked)


def test_wan_2_2_is_not_trained_as_2_1(model):  # noqa: F811
    files = single_files("wan", model("wan"))

    def named(name):
        files["model"] = files["model"].rename(Path(f"{name}.safetensors").absolute())
        return files

    for name in ("Wan2_2-T2V-A14B-LOW_fp8_e4m3fn_scaled_KJ", "smoothWan22", "t2vHighV20", "A14B"):
        assert "taken for Wan 2.2" in refusal("plan", **named(name))
    assert report("plan", **files, variant="wan-2.1")["family"] == "wan"
    assert "cannot train Wan 2.2" in refusal("plan", **files, variant="wan-2.2")
    for name in ("wan2.1_t2v_14B_fp16", "Wan2_1-T2V-14B_low", "wan_low_vram", "flowers"):
        assert report("plan", **named(name))["variant"] == "wan-2.1"


@pytest.mark.parametrize(
    ("name", "block"),
    [
        ("klein-4b", "single_blocks.19."),
        full("klein-9b", "double_blocks.7."),
        full("flux2-dev", "single_blocks.47."),
        full("z-image-turbo", "diffusion_model.layers.29."),
        full("qwen-image", "transformer_blocks.59."),
        full("qwen-image", "model.layers.27."),
        full("sdxl", "transformer_blocks.9."),
        full("sd15", "encoder.layers.11."),
    ],
)
def test_a_missing_last_block_is_an_error(shared, name, block):
    tensors = native.checkpoint(hollow_parts(assemble(shared, name)))
    kept = {key: x for key, x in tensors.items() if block not in key}
    message = refusal("plan", model=native.write_hollow(kept, Path("short.safetensors")))
    assert "lacks the tensor" in message and block in message


def leftovers(variant):
    """What merges of Stable Diffusion carry along, with other values than the model's own."""
    other = {part: {k: x + 1 for k, x in y.items()} for part, y in converted("sd1").items()}
    extras = native.prefixed("control_model.", other["unet"])
    extras["lora_te_text_model_encoder_layers_0_mlp_fc1.lora_up.weight"] = torch.ones(2, 2)
    extras["embedding_manager.embedder.weight"] = torch.ones(2)
    place = "conditioner.embedders.0." if variant == "sd1" else "cond_stage_model."
    return extras | native.prefixed(place + "transformer.", other["text_encoder"])


@pytest.mark.parametrize("variant", ["sd1", "sd2", "sdxl"])
def test_leftovers_change_nothing(folder, variant):  # noqa: F811
    merged = write_checkpoint(variant, extras=leftovers(variant))
    found = outcome("file", merged, tokenizer=folder(variant))
    assert_same(found, outcome("folder", folder(variant)))


def test_a_bare_denoiser_may_have_leftovers_too(folder):  # noqa: F811
    stray = {
        "lora_unet_layers_0.lora_up.weight": torch.ones(2, 2),
        "control_model.x": torch.ones(1),
    }
    stray |= {"diffusion_model.layers.0.attention.out.lora_A.weight": torch.ones(2, 2)}
    stray |= dict.fromkeys(("lycoris_layers_0.lokr_w1", "lycoris_layers_0.alpha"), torch.ones(1))
    bare = write("z", converted("z-image")["transformer"] | stray, "z-image")
    parts = dict.fromkeys(("text_encoder", "vae", "tokenizer"), folder("z-image"))
    assert report("plan", model=bare, **parts)["family"] == "z-image"


def test_fp64_and_mixed_spellings_change_nothing(folder):  # noqa: F811
    tensors = native.renamed(
        native.checkpoint(converted("sd1")),
        (r"text_model\.(embeddings|encoder\.layers\.1)\.", r"\1."),
        (r"attn_1\.([qkv])\.", r"attn_1.to_\1."),
        (r"attn_1\.proj_out\.", "attn_1.to_out.0."),
    )
    tensors = {name: x.double() if len(name) % 2 else x for name, x in tensors.items()}
    found = outcome("file", write("merge", tensors, "sd1"), tokenizer=folder("sd1"))
    assert_same(found, outcome("folder", folder("sd1")))


@pytest.mark.parametrize(
    ("variant", "precision"),
    [("sdxl", "fp16"), ("klein", "fp32"), ("z-image", "fp32"), ("qwen-image", "fp32")],
)
def test_auto_avoids_fp16_on_an_rtx_20_where_it_overflows(tiny, remembered, variant, precision):
    options = {"model": tiny(variant), "resolution": 32}
    assert ask("--card sm_75", "plan", **options)["precision"] == precision
    assert ask("--card sm_86", "plan", **options)["precision"] == "bf16"
    warns = "overflow in fp16" in graft("plan", **options, precision="fp16").stdout
    assert warns == (precision == "fp32")


def test_a_z_image_with_large_activations_trains_on_an_rtx_20(tiny, remembered):
    parts = converted("z-image")
    for name in ("w1", "w3"):
        key = f"layers.0.feed_forward.{name}.weight"
        parts["transformer"][key] = 1000 * parts["transformer"][key]
    options = {"tokenizer": tiny("z-image"), "steps": 1, "resolution": 32, "device": "auto"}
    run = training(write_checkpoint("z-image", parts), dataset([MEDIUM]), **options)
    on_gpu("--card sm_75", "train", **run | {"output": "auto"})
    assert math.isfinite(float(metrics(Path("auto"))[-1]["loss"]))
    assert "keep overflowing" in refusal(
        "train",
        **run | {"output": "fp16", "device": "cpu", "steps": 40},
        precision="fp16",
        status=1,
    )
