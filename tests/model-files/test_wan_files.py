"""Wan in single files, in GGUF and quantised, against its folder and its plain values."""

import functools
import json
from pathlib import Path

import gguf
import pytest
import torch
from safetensors.torch import load_file, save_file

from comparing import assert_same_bytes
from harness import events, full, graft, notices, refusal, report
from quantising import rounded_copy, write_gguf
from reference import native, wan
from single_files import step_bytes
from tiny_data import CLIP_SIZE, MEDIUM, SMALL_CLIPS, clips, save_image
from traced import train, training

pytestmark = pytest.mark.usefixtures("no_hub")


def outcome(name, **options):
    """The bytes of every tensor of a training step."""
    options = {"output": name, "trace": f"{name}-trace", "steps": 1, "layers": "all"} | options
    train(images=clips([MEDIUM]), **options, **SMALL_CLIPS)
    return step_bytes(name)


# What no shape shows, and the published models have otherwise.
UNSEEN = {"transformer": {"attention_head_dim": wan.HEAD_SIZE}}
UNSEEN |= {"image_encoder": {"num_attention_heads": 2}}


def write_part(name, tensors, **configs):
    path = Path(f"{name}.safetensors").absolute()
    tensors = {key: x.contiguous().clone() for key, x in tensors.items()}
    save_file(tensors, path, {"config": json.dumps(UNSEEN | configs)})
    return path


def single_files(variant, folder, makers=False):
    """As ComfyUI has them, or with the encoders under their makers' names."""
    pipeline = wan.tiny_pipeline(variant)
    text = wan.native_umt5 if makers else torch.nn.Module.state_dict
    denoiser = wan.native_transformer(pipeline.transformer)
    files = {
        "model": write_part(variant, native.prefixed("" if makers else native.UNET, denoiser)),
        "text_encoder": write_part("umt5", text(pipeline.text_encoder)),
        "vae": write_part("vae", native.wan_vae(pipeline.vae)),
        "tokenizer": folder,
    }
    if "5b" in variant:
        statistics = {key: pipeline.vae.config[key] for key in ("latents_mean", "latents_std")}
        files["vae"] = write_part("vae", native.wan_vae(pipeline.vae), vae=statistics)
    if variant == "wan-i2v":
        vision = load_file(folder / "image_encoder/model.safetensors")
        vision = wan.native_vision(pipeline.image_encoder) if makers else vision
        files["image_encoder"] = write_part("clip", vision)
    return files


@pytest.mark.parametrize(
    ("variant", "makers"),
    [("wan", False), ("wan-i2v", True), full("wan-i2v", False), ("wan-5b", False)],
)
def test_single_files_give_what_the_folder_gives(tiny, variant, makers):
    files = single_files(variant, tiny(variant), makers)
    assert_same_bytes(outcome("files", **files), outcome("folder", model=tiny(variant)))


@pytest.mark.parametrize(
    ("variant", "high", "low"),
    [
        ("wan-a14b", "wan2.2_t2v_high_noise_14B_fp16", "wan2.2_t2v_low_noise_14B_fp16"),
        full("wan-a14b", "HighNoise/Wan2.2-A14B-HighNoise-Q8", "LowNoise/Wan2.2-A14B-LowNoise-Q8"),
        full("wan-a14b", "low_poly_t2vHighNoiseV20", "low_poly_t2vLowNoiseV20"),
        ("wan-a14b-i2v", "Wan2_2-I2V-A14B-HIGH_bf16", "Wan2_2-I2V-A14B-LOW_bf16"),
    ],
)
def test_one_expert_finds_the_other(tiny, variant, high, low):
    files, paths = single_files(variant, tiny(variant)), []
    for name, part in ((high, "transformer"), (low, "transformer_2")):
        Path(name).parent.mkdir(exist_ok=True)
        expert = getattr(wan.tiny_pipeline(variant), part)
        paths.append(write_part(name, wan.native_transformer(expert)))
    expected = outcome("folder", model=tiny(variant))
    for index, path in enumerate(paths):
        assert_same_bytes(outcome(f"files{index}", **files | {"model": path}), expected)


@pytest.mark.parametrize(
    ("own", "other", "part", "own_range", "other_range"),
    [
        ("low", "high", "transformer_2", "max_timestep", "min_timestep"),
        full("high", "low", "transformer", "min_timestep", "max_timestep"),
    ],
)
def test_one_file_trains_its_expert_alone(tiny, own, other, part, own_range, other_range):
    expert = wan.native_transformer(getattr(wan.tiny_pipeline("wan-a14b"), part))
    files = single_files("wan-a14b", tiny("wan-a14b"))
    files["model"], missing = write_part(f"{own}_noise", expert), f"{other}_noise.safetensors"

    expected = outcome("folder", model=tiny("wan-a14b"), **{own_range: 875})
    assert_same_bytes(outcome("alone", **files), expected)
    assert [path.name for path in Path("alone").glob("*_noise*")] == [
        f"lora_{own}_noise.safetensors"
    ]
    assert missing in notices(
        events(**files, images="clips", output="told", steps=1, **SMALL_CLIPS)
    )
    count = sum(x.numel() for x in expert.values())
    assert report("plan", **files)["parameters"]["denoiser"] == count

    for message in (
        refusal("plan", **files, **{other_range: 875}),
        refusal("plan", **files, sample_prompt="a cat"),
        refusal("sample", **files, output="out.webp", **SMALL_CLIPS),
    ):
        assert missing in message
    assert report("plan", **files, sample_prompt="a cat", preview_model=tiny("wan-a14b"))["fits"]


def write_expert(own, part):
    expert = getattr(wan.tiny_pipeline("wan-a14b"), part)
    return write_part(f"{own}_noise", wan.native_transformer(expert))


def test_resuming_names_an_experts_file_that_has_gone(tiny):
    files = single_files("wan-a14b", tiny("wan-a14b"))
    files["model"] = write_expert("low", "transformer_2")
    other = write_expert("high", "transformer")
    outcome("run", **files)
    other.unlink()
    message = refusal("train", output="run", resume=True, steps=9)
    assert other.name in message and "trains both" in message


@pytest.mark.parametrize(
    ("own", "other"),
    [
        (("low", "transformer_2"), ("high", "transformer")),
        full(("high", "transformer"), ("low", "transformer_2")),
    ],
)
def test_a_run_keeps_to_its_expert_when_the_other_file_comes(tiny, own, other):
    files = single_files("wan-a14b", tiny("wan-a14b")) | {"model": write_expert(*own)}
    options = training(images=clips([MEDIUM]), **files, **SMALL_CLIPS, trace=[], weights="int8")
    graft("train", **options | {"output": "whole"})
    graft("train", **options, stop_after=1)

    write_expert(*other)
    assert "checkpoint" not in notices(events(output="run", resume=True, stop_after=1))
    message = refusal("train", output="run", resume=True, min_timestep=0, max_timestep=1000)
    assert "choose the experts" in message
    graft("train", **options | {"sample_every": 3}, resume=True, sample_prompt="a", sample_steps=2)
    found, expected = (load_file(f"{run}/lora.safetensors") for run in ("run", "whole"))
    assert found.keys() == expected.keys() and list(Path("run/samples").iterdir())
    assert all(torch.equal(found[name], x) for name, x in expected.items())

    write_expert(own[0], other[1])
    assert "other weights" in refusal("train", output="run", resume=True, steps=9)


def test_gguf_gives_what_its_values_give(tiny):
    files = single_files("wan", tiny("wan"))
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.T5ENCODER, 2)
    rename = functools.partial(names.get_name, try_suffixes=[".weight"])
    text = load_file(files["text_encoder"])
    del text["encoder.embed_tokens.weight"]
    encoder, text = write_gguf("umt5", "t5encoder", text, UNSEEN, rename)
    denoiser, values = write_gguf("wan", "wan", load_file(files["model"]), UNSEEN)

    found = outcome("gguf", **files | {"model": denoiser, "text_encoder": encoder})
    exact = {"model": write_part("exact", values), "text_encoder": write_part("exact-umt5", text)}
    assert_same_bytes(found, outcome("plain", **files | exact))


def test_fp8_files_give_what_their_values_give(tiny):
    """ComfyUI's denoisers are cast as they are, and its umT5 has a scale for each matrix."""
    files = single_files("wan", tiny("wan"))
    denoiser = {key: x.to(torch.float8_e4m3fn) for key, x in load_file(files["model"]).items()}
    text = load_file(files["text_encoder"])
    scaled = text | {"scaled_fp8": torch.zeros(0, dtype=torch.float8_e4m3fn)}
    for key in [key for key in text if "DenseReluDense" in key]:
        scaled[key] = (text[key] * 64).to(torch.float8_e4m3fn)
        scaled[key.removesuffix("weight") + "scale_weight"] = torch.tensor(1 / 64)
        text[key] = scaled[key].float() / 64

    packed = {"model": write_part("fp8", denoiser), "text_encoder": write_part("fp8-umt5", scaled)}
    exact = {"model": write_part("exact", {key: x.float() for key, x in denoiser.items()})}
    exact["text_encoder"] = write_part("exact-umt5", text)
    assert_same_bytes(outcome("fp8", **files | packed), outcome("plain", **files | exact))


def test_converted_weights_give_what_their_values_give(tiny):
    copy = rounded_copy(tiny("wan-i2v"), "nf4")
    found = outcome("packed", model=tiny("wan-i2v"), weights="nf4")
    assert_same_bytes(found, outcome("plain", model=copy))


def test_what_does_not_fit_is_refused(tiny):
    sampling = {"prompt": "a", "output": "out.webp", **SMALL_CLIPS}
    assert "--reference" in refusal("sample", model=tiny("wan-i2v"), **sampling)
    image = save_image("first.png", CLIP_SIZE, 0)
    assert "--reference" in refusal("sample", model=tiny("wan"), reference=image, **sampling)
    message = refusal("sample", model=tiny("wan-5b"), reference=image, **sampling)
    assert "--variant wan-2.2-5b-i2v" in message
    assert ".webp" in refusal("sample", model=tiny("wan"), **sampling | {"output": "out.png"})

    files = single_files("wan-i2v", tiny("wan-i2v"))
    assert "--image-encoder" in refusal("plan", **files | {"image_encoder": files["vae"]})
    assert "--image-encoder" in refusal("plan", **files | {"image_encoder": []})


def test_wan_2_2_is_not_trained_as_2_1(tiny):
    files = single_files("wan", tiny("wan"))

    def named(name):
        files["model"] = files["model"].rename(Path(f"{name}.safetensors").absolute())
        return files

    for name in ("Wan2_2-T2V-A14B-LOW_fp8_e4m3fn_scaled_KJ", "t2vHighV20"):
        told = graft("plan", **named(name)).stdout
        assert "one of two experts" in told and "--variant (wan-2.1, wan-2.2)" in told
    for name in ("smoothWan22", "A14B"):
        assert "--variant (wan-2.1, wan-2.2)" in refusal("plan", **named(name))
    assert report("plan", **files, variant="wan-2.1")["family"] == "wan"
    assert "does not say which" in refusal("plan", **files, variant="wan-2.2")
    for name in ("wan2.1_t2v_14B_fp16", "Wan2_1-T2V-14B_low", "wan_low_vram", "flowers"):
        assert report("plan", **named(name))["variant"] == "wan-2.1"
