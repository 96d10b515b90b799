"""graft-cli lora export: the layout for each program, the metadata, the cover and the card."""

import base64
import io
import json
from pathlib import Path

import pytest
import torch
import yaml
from PIL import Image, PngImagePlugin
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from harness import graft, refusal, report
from lora_files import RESULT, options_for

A, OUT = "a.safetensors", "out/my cat.safetensors"
FLUX = "transformer.transformer_blocks.0.attn.to_out.0"
SD = "unet.down_blocks.0.attentions.0.transformer_blocks.0.attn1.to_q"


def write(*layers, scale=1, **metadata):
    torch.manual_seed(0)
    shapes = {"A": (2, 8), "B": (8, 2)}
    tensors = {
        f"{layer}.lora_{k}.weight": torch.randn(shape) * scale
        for layer in layers
        for k, shape in shapes.items()
    }
    save_file(tensors, A, metadata)


def export(source=A, **options):
    return report("lora", "export", source, **{"output": OUT, "overwrite": True} | options)


def metadata_of(path):
    with safe_open(path, "pt") as file:
        return file.metadata()


@pytest.mark.parametrize(
    ("layer", "family", "layouts"),
    [
        (FLUX, "flux1", ["diffusers", "diffusers", "kohya", "diffusers"]),
        (
            "transformer.distilled_guidance_layer.in_proj",
            "chroma",
            ["kohya", "diffusers", "kohya", "diffusers"],
        ),
        (SD, "sd_v1", ["kohya", "diffusers", "kohya", "kohya"]),
        (
            "transformer.double_stream_modulation_img.linear",
            "flux_2_klein_4b",
            ["kohya", "diffusers", "kohya", "diffusers"],
        ),
    ],
)
def test_each_program_gets_keys_that_it_reads(layer, family, layouts):
    write(layer, ss_base_model_version=family)
    found = [export(program=name)["layout"] for name in ("comfyui", "diffusers", "webui")]
    found.append(export(OUT, program="diffusers", output="back.safetensors")["layout"])
    assert found == layouts


def test_a_dora_is_exported_as_training_would_have_written_it(sd1):
    options = options_for(sd1, adapter="dora", learning_rate=0.02)
    graft("train", **options)
    graft("train", **options | {"output": "peft", "layout": "diffusers"})
    assert export(RESULT, program="comfyui")["type"] == "dora"
    assert "--model" in refusal("lora", "export", RESULT, program="diffusers", dry_run=True)
    for source, program, twin in [
        (RESULT, "diffusers", "peft/lora.safetensors"),
        ("peft/lora.safetensors", "comfyui", RESULT),
    ]:
        export(source, program=program, model=sd1)
        found, expected = load_file(OUT), load_file(twin)
        assert found.keys() == expected.keys()
        for key in [key for key in found if "magnitude" in key or "dora_scale" in key]:
            torch.testing.assert_close(found[key], expected[key], rtol=1e-5, atol=0)


def test_the_dry_run_shows_what_the_file_carries(sd1):
    graft("train", **options_for(sd1, trigger="sks"))
    details = {"title": "Cat", "author": "Zoë", "licence": "MIT", "trigger": "sks, tabby"}
    options = details | {"save_precision": "fp16", "description": "A cat."}
    shown = export(RESULT, **options, dry_run=True)
    assert shown["files"] == [] and not Path("out").exists()
    export(RESULT, **options)
    assert shown["metadata"] == metadata_of(OUT)
    assert metadata_of(OUT) == metadata_of(RESULT) | {
        "modelspec.title": "Cat",
        "ss_output_name": "Cat",
        "modelspec.author": "Zoë",
        "modelspec.license": "MIT",
        "modelspec.description": "A cat.",
        "modelspec.trigger_phrase": "sks, tabby",
    }
    assert all(torch.equal(x.half(), load_file(OUT)[k]) for k, x in load_file(RESULT).items())


def test_stripping_keeps_only_what_loaders_need():
    needed = {"ss_base_model_version": "flux1", "ss_network_dim": "2", "ss_clip_skip": "2"}
    private = {"ss_dataset_dirs": "/home/zoe", "ot_config": "{}", "graft.recipe": "[Graft]"}
    tags = json.dumps({"holiday": {"my street": 3}})
    write(FLUX, **needed, **private, ss_tag_frequency=tags)
    assert export(trigger="sks")["metadata"]["ss_tag_frequency"] == tags
    export(strip_settings=True, trigger="sks, cat")
    found = metadata_of(OUT)
    assert json.loads(found.pop("ss_tag_frequency")) == {"pictures": {"sks": 1, "cat": 1}}
    assert found == needed | {"modelspec.trigger_phrase": "sks, cat"}


def test_the_cover_and_the_card():
    write(FLUX, **{"graft.recipe": "[Graft]\nmodel=owner/base-1.0\n"})
    private = PngImagePlugin.PngInfo()
    private.add_text("parameters", "my secret prompt")
    Image.new("RGB", (2000, 1000), (200, 40, 40)).save("cover.png", pnginfo=private)
    trigger = 'a "b": \\c\u2028---\U0001f408'
    options = {"title": "<b>*Cat*", "trigger": trigger, "licence": "Mine", "strip_settings": True}
    files = export(cover="cover.png", model_card=True, **options)["files"]
    assert [Path(path).name for path in files] == ["my cat.safetensors", "my cat.png", "my cat.md"]

    assert Image.open(files[1]).size == (1024, 512) and b"secret" not in Path(files[1]).read_bytes()
    kind, text = metadata_of(OUT)["modelspec.thumbnail"].split(",")
    thumbnail = Image.open(io.BytesIO(base64.b64decode(text)))
    assert (kind, thumbnail.format, thumbnail.size) == (
        "data:image/jpeg;base64",
        "JPEG",
        (256, 128),
    )
    assert thumbnail.getpixel((9, 9)) == pytest.approx((200, 40, 40), abs=3)

    _, header, body = Path(files[2]).read_text().split("---\n", 2)
    assert yaml.safe_load(header) == {
        "tags": ["lora"],
        "base_model": "owner/base-1.0",
        "instance_prompt": trigger,
        "license": "other",
    }
    assert r"# \<b\>\*Cat\*" in body and "(my%20cat.png)" in body and "Licence: Mine" in body


def test_nothing_is_replaced_or_lost_unasked():
    write(FLUX)
    Path("b.md").write_text("mine")
    assert "b.md” exists" in refusal("lora", "export", A, output="b.safetensors", model_card=True)
    assert "is the input" in refusal("lora", "export", A, output=A, overwrite=True)
    assert "b.md” cannot be the cover" in refusal("lora", "export", A, output=OUT, cover="b.md")
    Image.new("RGB", (2000, 8)).save("c.png")
    before = Path("c.png").read_bytes()
    assert len(export(output="c.safetensors", cover="c.png")["files"]) == 1
    assert Path("c.png").read_bytes() == before

    write(FLUX, scale=1e6)
    options = {"output": OUT, "save_precision": "fp16", "model_card": True}
    assert "to bf16" in refusal("lora", "export", A, **options)
    assert not Path("out").exists() and not Path("b.safetensors").exists()


def test_each_expert_gets_a_file():
    layer = "diffusion_model.blocks.0.self_attn.q"
    write(f"high_noise.{layer}", f"low_noise.{layer}")
    files = export(program="comfyui", save_precision="fp16", author="Zoë")["files"]
    for path, expert in zip(files, ["high_noise", "low_noise"], strict=True):
        assert path.endswith(f"my cat_{expert}.safetensors")
        assert metadata_of(path)["modelspec.author"] == "Zoë"
        for key, tensor in load_file(path).items():
            assert torch.equal(tensor, load_file(A)[f"{expert}.{key}"].half())


def test_a_program_that_will_not_load_it_is_named():
    tensors = {f"{FLUX}.lokr_w1": torch.ones(2, 2), f"{FLUX}.lokr_w2": torch.ones(4, 4)}
    save_file(tensors, A, {"ss_base_model_version": "flux1"})
    assert "no LoKr" in graft("lora", "export", A, program="diffusers", output=OUT).stderr
