"""What differs between the model families in other trainers' settings."""

import json

import pytest

from other_trainers import from_text, notes, options

PARTS = ("text-encoder", "text-encoder-2", "vae")
FILES = "--t5xxl /m/t5.safetensors --ae /m/ae.safetensors --network_dim 2 "
FLUX = f"flux_train_network.py --pretrained_model_name_or_path /m/flux1-dev.safetensors {FILES}"
CLIP, T5, AE = (f"/m/{name}.safetensors" for name in ("clip", "t5", "ae"))
T2V, I2V, TI2V = (f"Wan-AI/Wan2.2-{name}-Diffusers" for name in ("T2V-A14B", "I2V-A14B", "TI2V-5B"))


def job(**model):
    return json.dumps({"config": {"process": [{"model": model, "network": {"linear": 2}}]}})


def simpletuner(family, flavour):
    return json.dumps({"model_type": "lora", "model_family": family, "model_flavour": flavour})


def kohya(**fields):
    return json.dumps({"LoRA_type": "Standard", "network_dim": 2, "learning_rate": 1e-4} | fields)


def pipe(**model):
    lines = "".join(f"{key} = '{value}'\n" for key, value in model.items())
    return f"epochs = 1\n[model]\n{lines}[adapter]\nrank = 2\n[optimizer]\nlr = 1e-4"


@pytest.mark.parametrize(
    ("settings", "parts"),
    [
        (f"{FLUX}--clip_l {CLIP}", (CLIP, T5, AE)),
        (f"{FLUX}--model_type chroma", (T5, "", AE)),
        (f"clip_l = '{CLIP}'\nt5xxl = '{T5}'\nae = '{AE}'\nnetwork_dim = 2", (CLIP, T5, AE)),
        (
            f"flux_kontext_train_network.py --dit d.safetensors --vae {AE} "
            f"--text_encoder1 {T5} --text_encoder2 {CLIP}",
            (CLIP, T5, AE),
        ),
        (f"anima_train_network.py --qwen3 {T5} --vae {AE}", (T5, "", AE)),
        (kohya(flux1_checkbox=True, clip_l=CLIP, t5xxl=T5, ae=AE), (CLIP, T5, AE)),
        (f"moss_image_train_network.py --text_encoder {T5} --vae {AE}", (T5, "", AE)),
        (kohya(anima_checkbox=True, anima_qwen3=T5, anima_vae=AE, ae="x"), (T5, "", AE)),
        (kohya(sdxl=True, clip_l=CLIP, t5xxl=T5, ae=AE, anima_vae=AE), ("", "", "")),
        (pipe(type="flux", diffusers_path="a/b", transformer_path=T5), ("a/b", "a/b", "a/b")),
    ],
)
def test_each_file_becomes_its_part(settings, parts):
    result = from_text(settings)
    assert tuple(result["options"][key] for key in PARTS) == parts
    assert "cannot train" not in notes(result) and "safetensors." not in notes(result)


def test_the_defaults_are_each_scripts_own():
    keys = ("timesteps", "shift", "embedded-guidance", "layers")
    assert options(FLUX, *keys) == ("uniform", "3", "3.5", "linear")
    assert options(FLUX + "--guidance_scale 1", "embedded-guidance") == ("1",)
    anima = options("anima_train_network.py --network_dim 2", *keys)
    assert anima == ("logit-normal", "1", "1", "attention-mlp")
    fields = {"timestep_sampling": "shift", "discrete_flow_shift": 2.5, "guidance_scale": 1}
    assert options(kohya(flux1_checkbox=True, **fields), *keys[:3]) == ("logit-normal", "2.5", "1")


def test_a_text_encoder_that_stays_frozen_is_listed():
    assert "does not train the text encoders" in notes(from_text(FLUX))
    assert "text encoders" not in notes(from_text(FLUX + "--network_train_unet_only"))


@pytest.mark.parametrize(
    ("kind", "layers"),
    [
        ("ANIMA", "attn1|attn2|ff"),
        ("KREA_2", "attn|ff"),
        ("CHROMA_1", r"attn|ff\.net|proj_mlp"),
        ("FLUX_DEV_1", r"attn|ff\.net|proj_mlp"),
    ],
)
def test_onetrainers_layer_presets(kind, layers):
    settings = {"training_method": "LORA", "model_type": kind, "layer_filter_preset": "attn-mlp"}
    result = from_text(json.dumps(settings))
    assert result["options"]["layers"] == layers and "cannot train" not in notes(result)


@pytest.mark.parametrize(
    ("settings", "model", "mentioned"),
    [
        (
            "wan_train_network.py --task i2v-A14B --dit low.safetensors "
            "--dit_high_noise high.safetensors",
            I2V,
            "“low.safetensors” is one of two experts",
        ),
        (
            job(arch="wan22_14b:t2v", name_or_path=f"ai-toolkit/{T2V[7:]}-bf16"),
            T2V,
            "is taken to be",
        ),
        (job(arch="wan22_14b_i2v", name_or_path="/m/tuned"), "/m/tuned", ""),
        (job(arch="wan22_14b", model_kwargs={"train_low_noise": False}), T2V, "train_low_noise"),
        (job(arch="wan22_5b", name_or_path=TI2V), TI2V, ""),
        (simpletuner("wan", "i2v-14b-2.2-high"), I2V, "one of two experts"),
        (simpletuner("wan", "ti2v-5b-2.2"), TI2V, ""),
        (pipe(type="wan", ckpt_path="/m/Wan2.2-TI2V-5B"), TI2V, "is taken to be"),
        (
            pipe(type="wan", ckpt_path="/m/Wan2.2-T2V-A14B", transformer_path="/m/low_noise_model"),
            T2V,
            "one of two experts",
        ),
        (
            job(arch="qwen_image_2", name_or_path="Comfy-Org/Qwen-Image-2.1"),
            "Qwen/Qwen-Image-2.1",
            "",
        ),
        (simpletuner("qwen_image", "edit-v2"), "Qwen/Qwen-Image-Edit-2509", ""),
        (simpletuner("qwen_image", "v2.1"), "Qwen/Qwen-Image-2.1", ""),
        (simpletuner("flux3_image", "klein"), "black-forest-labs/flux-3-image-klein", ""),
        (simpletuner("moss_image", "base"), "OpenMOSS-Team/MOSS-Image-Base", ""),
        (simpletuner("anima", "release"), "circlestone-labs/Anima-Base-v1.0-Diffusers", ""),
        (pipe(type="wan", ckpt_path="/m/Wan2.1-T2V-14B/"), "Wan-AI/Wan2.1-T2V-14B-Diffusers", ""),
        (simpletuner("flux", "kontext"), "black-forest-labs/FLUX.1-Kontext-dev", ""),
    ],
)
def test_a_release_gets_its_model(settings, model, mentioned):
    result = from_text(settings)
    assert (result["options"]["model"], result["options"]["variant"]) == (model, "")
    assert mentioned in notes(result) and "cannot train" not in notes(result)


@pytest.mark.parametrize("arch", ["flux", "flux2", "qwen_image", "krea2"])
def test_ai_toolkits_shift_is_the_schedulers(arch):
    settings = json.loads(job(arch=arch))
    settings["config"]["process"][0]["train"] = {"timestep_type": "shift"}
    assert options(json.dumps(settings), "shift", "dynamic-shift") == ("auto", "on")
