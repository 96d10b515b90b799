"""A file is never taken for another model: its variant, its depth, and what merging left in it."""

from pathlib import Path

import pytest
import torch

from comparing import assert_same_bytes
from harness import events, full, graft, notices, refusal, report
from published import assemble, hollow_parts
from reference import native
from reference.hollow import write_hollow
from single_files import converted, outcome, write_checkpoint, write_model
from tiny_data import MEDIUM, dataset
from traced import training

pytestmark = pytest.mark.usefixtures("no_hub")


def checkpoint(variant, name, extras=None, **metadata):
    tensors = native.checkpoint(converted(variant)) | (extras or {})
    return write_model(name, tensors, variant, **metadata)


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


def test_the_option_decides(tiny):
    turbo = checkpoint("z-image", "z_image_turbo")
    assert report("plan", model=turbo, variant="auto")["variant"] == "z-image-turbo"
    plan = report("plan", model=turbo, variant="z-image")
    assert (plan["family"], plan["variant"], plan["variant_reason"]) == ("z-image", "z-image", None)
    assert report("plan", model=turbo, distilled="off")["variant_reason"] is None
    assert report("plan", model=tiny("z-image"))["variant"] is None
    assert "distilled on" in graft("plan", model=tiny("klein"), variant="klein-distilled").stdout

    assert "z-image, z-image-turbo" in refusal("plan", model=turbo, variant="klein-base")
    assert "contradicts" in refusal("plan", model=turbo, variant="z-image", distilled="on")
    assert "no variants" in refusal("plan", model=tiny("flux2-dev"), variant="klein-base")

    options = {"tokenizer": tiny("z-image"), "steps": 1, "resolution": 32, "output": "guessed"}
    said = notices(events(**training(turbo, dataset([MEDIUM]), **options)))
    assert "taken for Z-Image Turbo" in said
    found = outcome("chosen", turbo, variant="z-image", tokenizer=tiny("z-image"))
    assert_same_bytes(found, outcome("folder", tiny("z-image")))


def test_qwen_image_edit_is_not_trained_as_qwen_image():
    first = checkpoint("qwen-image", "qwen_image_edit_fp8_e4m3fn")
    assert "taken for Qwen-Image-Edit" in refusal("plan", model=first)
    assert report("plan", model=first, variant="qwen-image")["family"] == "qwen-image"
    layered = checkpoint("qwen-image", "qwen_image_layered_bf16")
    assert "taken for Qwen-Image-Layered" in refusal("plan", model=layered)
    later = checkpoint("qwen-edit-2509", "qwen_image_edit_2509_fp8_e4m3fn")
    assert report("plan", model=later)["variant"] == "qwen-image-edit-2509"
    marked = checkpoint("qwen-edit-2511", "mine", {"__index_timestep_zero__": torch.zeros(0)})
    assert report("plan", model=marked)["variant"] == "qwen-image-edit-2511"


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
    message = refusal("plan", model=write_hollow(kept, Path("short.safetensors")))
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
def test_leftovers_change_nothing(tiny, variant):
    merged = write_checkpoint(variant, extras=leftovers(variant))
    found = outcome("file", merged, tokenizer=tiny(variant))
    assert_same_bytes(found, outcome("folder", tiny(variant)))


def test_a_bare_denoiser_may_have_leftovers_too(tiny):
    stray = {"lora_unet_layers_0.lora_up.weight": torch.ones(2, 2)}
    stray |= {"control_model.x": torch.ones(1)}
    stray |= {"diffusion_model.layers.0.attention.out.lora_A.weight": torch.ones(2, 2)}
    stray |= dict.fromkeys(("lycoris_layers_0.lokr_w1", "lycoris_layers_0.alpha"), torch.ones(1))
    bare = write_model("z", converted("z-image")["transformer"] | stray, "z-image")
    parts = dict.fromkeys(("text_encoder", "vae", "tokenizer"), tiny("z-image"))
    assert report("plan", model=bare, **parts)["family"] == "z-image"


def test_fp64_and_mixed_spellings_change_nothing(tiny):
    tensors = native.renamed(
        native.checkpoint(converted("sd1")),
        (r"text_model\.(embeddings|encoder\.layers\.1)\.", r"\1."),
        (r"attn_1\.([qkv])\.", r"attn_1.to_\1."),
        (r"attn_1\.proj_out\.", "attn_1.to_out.0."),
    )
    tensors = {name: x.double() if len(name) % 2 else x for name, x in tensors.items()}
    found = outcome("file", write_model("merge", tensors, "sd1"), tokenizer=tiny("sd1"))
    assert_same_bytes(found, outcome("folder", tiny("sd1")))
