"""Parts, pairs and options that do not belong together are never taken in silence."""

import json
import shutil
from pathlib import Path

import pytest

from files import lora, read_json
from harness import events, graft, notices, refusal, report
from tiny_data import SHORT, WIDE, dataset, save_image
from traced import training


def brief(model, **options):
    return training(model, dataset([SHORT]), steps=1, resolution=32, **options)


def vae_with(model, **changes):
    folder = shutil.copytree(model / "vae", Path("vae"), dirs_exist_ok=True)
    config = read_json(model / "vae/config.json") | changes
    (folder / "config.json").write_text(json.dumps({k: v for k, v in config.items() if v}))
    return folder


def test_a_replaced_vae_keeps_the_scale_of_the_latents(tiny):
    model = tiny("sdxl")
    assert "scaling_factor" in refusal("plan", model=model, vae=vae_with(model, scaling_factor=0.5))

    graft("train", **brief(model, output="own"))
    graft("train", **brief(model, output="unstated", vae=vae_with(model, scaling_factor=None)))
    assert lora("own")[-4096:] == lora("unstated")[-4096:]


def test_the_tokenizer_of_another_family_is_refused(tiny):
    said = refusal("train", **brief(tiny("flux2-dev"), tokenizer=tiny("klein")))
    assert "--tokenizer" in said and "[INST]" in said


def test_a_whole_model_gives_both_text_encoders(tiny):
    bare = shutil.copytree(tiny("sdxl"), "bare", ignore=shutil.ignore_patterns("text_encoder*"))
    graft("train", **brief(tiny("sdxl"), output="own"))
    graft("train", **brief(bare, output="lent", text_encoder=tiny("sdxl")))
    assert lora("own")[-4096:] == lora("lent")[-4096:]


def test_options_without_effect_are_named(tiny):
    said = notices(events(**brief(tiny("z-image"), clip_skip=2, shift=3, dynamic_shift="on")))
    assert "--clip-skip has no effect" in said and "--shift has no effect" in said
    assert "no effect" not in notices(events(**brief(tiny("sdxl"), output="xl", clip_skip=1)))


@pytest.mark.parametrize("variant", ["klein-distilled", "z-image-turbo"])
def test_a_wrong_guess_at_distillation_can_be_corrected(tiny, variant):
    assert "--distilled off" in graft("plan", model=tiny(variant)).stdout
    assert "distilled" not in graft("plan", model=tiny(variant), distilled="off").stdout


@pytest.mark.parametrize("variant", ["flux1-kontext", "qwen-edit-2511", "klein"])
def test_a_model_that_only_edits_asks_for_references(tiny, variant):
    options = brief(tiny(variant))
    assert ("learns no edit" in graft("plan", **options).stdout) == (variant != "klein")
    save_image("sources/image0.png", WIDE, 5)
    assert "learns no edit" not in graft("plan", **options, reference_images="sources").stdout


def test_a_published_training_adapter_is_named(tiny):
    assert "--training-adapter ShootTheSound/" in graft("plan", model=tiny("qwen-2.1")).stdout
    assert "--training-adapter" not in graft("plan", model=tiny("qwen-image")).stdout


def test_doubtful_pairs_are_named(tiny):
    options = brief(tiny("klein"), reference_images="sources")
    dataset([SHORT] * 2)
    for name, size in (("image0", (40, 400)), ("image1_0", WIDE), ("image1_2", WIDE)):
        save_image(f"sources/{name}.png", size, 5)

    assert len(report("dataset", images="images", reference_images="sources")["images"]) == 1
    said = graft("plan", **options).stdout
    assert "have a gap" in said and "two thirds of them (1)" in said and "are not used" in said

    Path("link").symlink_to("images")
    assert "not a separate folder" in refusal("train", **options | {"reference_images": "link"})
