"""LoRA files in every layout, and the LoRAs and models that a run uses besides its own."""

import functools
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from peft import LoraConfig, get_peft_model
from peft.utils import get_peft_model_state_dict
from PIL import Image
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from comparing import TOLERANCE, assert_sample_matches, assert_small, replay_of
from files import metrics
from gpu import ask, on_cuda
from harness import events, graft, notices, refusal, report
from hub_server import ID
from lora_files import (
    RESULT,
    SAMPLING,
    assert_preview_matches,
    continuing,
    options_for,
    random_lora,
)
from reference.models import load_pipeline
from reference.replay_families import error, step_errors
from tiny_data import SHORT
from traced import sample, traced_step
from weight_changes import assert_same_changes, changes_of, load_lora, loaded_changes, peft_changes


def merged(folder, *all_changes):
    replay = replay_of(folder)
    for changes in all_changes:
        for name, change in changes.items():
            part, path = name.split(".", 1)
            weight = getattr(replay.pipeline, part).get_parameter(f"{path}.weight")
            weight.data += change.view_as(weight)
    return replay


# Exports. Each name here is one that the loader of ComfyUI 0.19.3 maps to a weight, with # for a
# number. It lacks those of a UNet's attention in diffusers' layout.
BLOCK = "(proj_in|proj_out|transformer_blocks_#_(attn#_to_(q|k|v|out_0)|ff_net_(0_proj|2)))"
Z_BLOCK = "(layers|noise_refiner|context_refiner).#.(feed_forward.w#|adaLN_modulation.0|attention."
QWEN = (
    "transformer_blocks.#.(attn.(to_[qkv]|to_out.0|add_[qkv]_proj|to_add_out)"
    "|(img|txt)_(mod.1|mlp.net.(0.proj|2)))"
)
COMFY = {
    ("sd1", "auto"): (
        f"lora_unet_((down|up)_blocks_#|mid_block)_(attentions_#_{BLOCK}|(down|up)samplers_0_conv"
        "|resnets_#_(conv#|conv_shortcut|time_emb_proj))"
    ),
    ("sdxl", "auto"): (
        f"lora_unet_((in|out)put_blocks_#|middle_block)_#_({BLOCK}|op|conv|in_layers_2"
        "|out_layers_3|emb_layers_1|skip_connection)"
    ),
    ("klein", "auto"): (
        "transformer.(single_transformer_blocks.#.attn.to_(qkv_mlp_proj|out)|transformer_blocks.#."
        "(attn.(to_[qkv]|to_out.0|add_[qkv]_proj|to_add_out)|ff(_context)?.linear_(in|out)))"
    ),
    ("klein", "kohya"): (
        "lora_unet_(single_blocks_#_linear#|double_blocks_#_(img|txt)_(attn_(qkv|proj)|mlp_[02]))"
    ),
    ("z-image", "auto"): f"transformer.{Z_BLOCK}to_(q|k|v|out.0))",
    ("z-image", "kohya"): f"lora_unet_{Z_BLOCK}(qkv|out))".replace(".", "_"),
    ("qwen-image", "auto"): f"transformer.{QWEN}",
    ("qwen-image", "kohya"): f"lora_unet_{QWEN}".replace(".", "_"),
}
IDENTIFIERS = {
    "sd1": ("stable-diffusion-v1/lora", "sd_v1"),
    "sdxl": ("stable-diffusion-xl-v1-base/lora", "sdxl_base_v1-0"),
    "klein": ("Flux.2-klein-4b/lora", "flux_2_klein_4b"),
    "z-image": ("Z-Image/lora", "z_image"),
    "qwen-image": ("Qwen-Image/lora", "qwen_image"),
}


@pytest.mark.parametrize(
    ("name", "layout", "layers"),
    [(*case, "all") for case in (*COMFY, ("sd1", "diffusers"), ("sdxl", "diffusers"))]
    + [("sdxl", "auto", "attention"), ("klein", "kohya", "to_[qv]$")],
)
def test_an_export_loads_in_diffusers_and_trains_further(tiny, caplog, name, layout, layers):
    folder, path = tiny(name), Path("run/checkpoints/step-000001.safetensors")
    options = {"layout": layout, "layers": layers, "trigger": "sks", "checkpoint_every": 1}
    graft("train", **options_for(folder, **options))
    trained = changes_of(traced_step(2))
    assert_same_changes(loaded_changes(folder, path, caplog), trained)

    with safe_open(path, "pt") as file:
        metadata, keys = file.metadata(), file.keys()
    if layout != "diffusers":
        known = COMFY[name, layout].replace(".", r"\.").replace("#", r"\d+")
        ending = r"\.(lora_(down|up)\.weight|alpha)" if "lora_" in known else r"\.lora_[AB]\.weight"
        assert not [key for key in keys if not re.fullmatch(known + ending, key)]
    stated = metadata["modelspec.architecture"], metadata["ss_base_model_version"]
    assert stated == IDENTIFIERS[name]
    assert metadata["modelspec.trigger_phrase"] == "sks"
    assert name == "sd1" or json.loads(metadata["ss_tag_frequency"]) == {"pictures": {"sks": 1}}

    graft("train", **continuing(folder, path, output="further", steps=1))
    assert_same_changes(changes_of(traced_step(1)), trained)
    assert "\nrank=7\n" in Path("further/preset.graft").read_text()


# Files from elsewhere.
def fused_flux2(prefix, separator, down, up, alpha):
    shapes = {"double_blocks.0.img_attn.qkv": (144, 48), "double_blocks.0.txt_attn.qkv": (144, 48)}
    shapes |= {"double_blocks.0.txt_mlp.2": (48, 144), "single_blocks.1.linear1": (432, 48)}
    torch.manual_seed(0)
    tensors = {}
    for rank, (name, (rows, columns)) in enumerate(shapes.items(), 2):
        key = prefix + name.replace(".", separator)
        tensors[f"{key}.{down}.weight"] = (torch.randn(rank, columns) / 8).bfloat16().float()
        tensors[f"{key}.{up}.weight"] = torch.randn(rows, rank) / 8
        tensors |= {f"{key}.alpha": torch.tensor(alpha)} if alpha else {}
    return tensors


@pytest.mark.parametrize(
    "spelling",
    [
        ("diffusion_model.", ".", "lora_A", "lora_B", None),
        ("lora_unet_", "_", "lora_down", "lora_up", 1.5),
    ],
)
def test_fused_layers_in_native_names(tiny, caplog, spelling):
    folder = tiny("klein")
    save_file(fused_flux2(*spelling), "other.safetensors")
    replay = replay_of(folder)
    load_lora(replay, "other.safetensors", caplog)
    assert_sample_matches(replay, sample(folder, lora="other.safetensors"))

    stream = events(**continuing(folder, "other.safetensors", steps=1))
    assert_same_changes(changes_of(traced_step(1)), peft_changes(replay.pipeline, "graft"))
    assert "at rank 5. Layers taken from it: 8. Layers that grow to that rank: 7" in notices(stream)


def test_the_halves_of_the_last_modulation_are_swapped_in_native_names(tiny):
    folder = tiny("klein")
    changes = random_lora(folder, "plain.safetensors", r"norm_out\.linear|\.0\.attn\.to_q")
    graft("train", **continuing(folder, "plain.safetensors", layout="kohya", learning_rate=0))
    exported, key = load_file(RESULT), "lora_unet_final_layer_adaLN_modulation_1"
    change = exported[f"{key}.lora_up.weight"] @ exported[f"{key}.lora_down.weight"]
    assert error(change.roll(48, 0), changes["transformer.norm_out.linear"]) < TOLERANCE
    assert_sample_matches(merged(folder, changes), sample(folder, lora=RESULT))


@pytest.mark.parametrize("saver", ["pipeline", "network", "peft"])
def test_the_settings_of_peft_give_the_scale(tiny, saver):
    folder = tiny("qwen-image")
    pipeline = load_pipeline(folder)
    config = LoraConfig(
        r=4,
        lora_alpha=6,
        target_modules=["to_q", "to_v", "img_mlp.net.2"],
        rank_pattern={"to_v": 2},
        alpha_pattern={r"^transformer_blocks\.1\.attn\.to_q": 1, "net.2": 9},
        use_rslora=saver != "network",
        init_lora_weights=False,
    )
    network = pipeline.transformer
    if saver == "peft":
        get_peft_model(network, config).save_pretrained("saved")
    else:
        network.add_adapter(config)
    if saver == "network":
        network.save_lora_adapter("saved")
    if saver == "pipeline":
        metadata = {"transformer_lora_adapter_metadata": config.to_dict()}
        pipeline.save_lora_weights("saved", get_peft_model_state_dict(network), **metadata)
    graft("train", **continuing(folder, "saved", steps=1))
    assert_same_changes(changes_of(traced_step(1)), peft_changes(pipeline, "default"))


@pytest.mark.parametrize("prefix", ["", "diffusion_model.", "base_model.model.", "lycoris_"])
def test_prefixes(tiny, prefix):
    def key(name):
        name = name.removeprefix("transformer.")
        return prefix + (name.replace(".", "_") if prefix.endswith("_") else name)

    changes = random_lora(tiny("z-image"), "other.safetensors", r"\.attention\.", key=key)
    graft("train", **continuing(tiny("z-image"), "other.safetensors", steps=1))
    assert_same_changes(changes_of(traced_step(1)), changes)


def test_options_may_add_ranks_and_layers_but_take_none_away(tiny):
    folder = tiny("klein")
    changes = random_lora(folder, "start.safetensors", r"\.to_q$|\.ff\.linear_in")
    options = continuing(folder, "start.safetensors", layers=r"\.to_[qk]$", alpha=2)
    assert "has rank 3" in refusal("train", **options | {"rank": 2})

    said = notices(events(**options | {"rank": 5}))
    assert "does not name them: 2" in said and "start afresh: 2" in said
    assert_same_changes(changes_of(traced_step(1)), changes)
    second = traced_step(2)
    assert len(second.modules()) == 6 and float(second.metadata["scale"]) == pytest.approx(0.4)
    assert all(second[f"lora.{name}.B"].any(0).all() for name in second.modules())
    assert_small(step_errors(replay_of(folder), second))


@pytest.mark.parametrize("layout", ["kohya", "diffusers"])
def test_layers_that_cannot_be_trained_apply_and_are_kept(tiny, caplog, layout):
    folder = tiny("sdxl")
    graft("train", **options_for(folder, output="fills-the-cache", steps=1))
    pattern = r"^text_encoder.*\.layers\.|mid_block.*to_q"
    key = functools.partial(re.sub, r"\.(text_model\.)?encoder\.", ".text_model.encoder.")
    changes = random_lora(folder, "start.safetensors", pattern, key=key)
    said = notices(events(**continuing(folder, "start.safetensors", layout=layout)))
    assert "kept as they are" in said and "stops before them: 6" in said

    frozen = {name: change for name, change in changes.items() if name.startswith("text")}
    assert_small(step_errors(merged(folder, frozen), traced_step(2)))
    last = max(name for name in frozen if name.startswith("text_encoder.")).split(".self_attn")[0]
    frozen = {name: change for name, change in frozen.items() if not name.startswith(last)}
    exported = loaded_changes(folder, RESULT, caplog)
    assert_same_changes({k: x for k, x in exported.items() if k.startswith("text")}, frozen)


def test_resuming_with_every_kind_of_adapter(tiny):
    folder = tiny("klein")
    random_lora(folder, "start.safetensors", r"\.to_q$|x_embedder")
    random_lora(folder, "helper.safetensors", r"\.to_[qk]$", seed=1)
    options = continuing(folder, "start.safetensors", steps=4)
    options["training_adapter"] = "helper.safetensors"
    graft("train", **options | {"output": "whole"})
    graft("train", **options, stop_after=1)
    assert not notices(events(output="run", resume=True, stop_after=2))

    random_lora(folder, "fewer.safetensors", r"\.0\.attn\.to_q$")
    message = refusal("train", output="run", resume=True, init_lora="fewer.safetensors")
    assert "--init-lora" in message
    Path("start.safetensors").unlink()
    assert not notices(events(output="run", resume=True))
    assert RESULT.read_bytes() == Path("whole/lora.safetensors").read_bytes()


def test_a_lora_from_the_hub(hub, sd1):
    changes = random_lora(sd1, hub.folder / "first.safetensors", "mid_block.*to_q")
    other = random_lora(sd1, hub.folder / "second.safetensors", "mid_block.*to_k")
    assert f"{ID}/" in refusal("train", **continuing(sd1, ID))
    (hub.folder / "second.safetensors").rename(hub.folder / "unet/second.safetensors")
    graft("train", **continuing(sd1, ID, steps=1))
    assert_same_changes(changes_of(traced_step(1)), changes)

    graft("train", **continuing(sd1, f"{ID}/unet/second.safetensors", steps=1, output="second"))
    assert_same_changes(changes_of(traced_step(1)), other)
    assert hub.fetched() == {"first.safetensors", "unet/second.safetensors"}
    hub.log.clear()
    graft("plan", model=sd1, init_lora=ID)
    assert not hub.log


LAYER = "transformer.transformer_blocks.0.attn.to_q"
FUSED = "diffusion_model.double_blocks.0.img_attn.qkv"


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({f"{LAYER}.dora_scale": [1, 47]}, "fits no layer"),
        ({f"{LAYER}.diff": [48, 48]}, "twice"),
        ({f"{LAYER}.diff_b": [48]}, "fits no layer"),
        ({"diffusion_model.img_in.diff": [128, 48]}, "fits no layer"),
        ({"text_encoders.clip_g.transformer.text_projection.diff": [48, 48]}, "fits no layer"),
        ({f"{LAYER}.lora_magnitude_vector.weight": [47]}, "fits no layer"),
        ({f"{LAYER}.lokr_w1": [4, 4]}, "fits no layer"),
        ({f"{LAYER}.lokr_w1": [1, 1], f"{LAYER}.dora_scale": [48, 1]}, "both"),
        ({f"{LAYER}.lokr_w1_a": [1, 1]}, "two matrices"),
        ({f"{LAYER}.lokr_t2": [2, 2]}, "Tucker"),
        ({f"{FUSED}.lokr_w1": [4, 4], f"{FUSED}.lokr_w2": [36, 12]}, "twice"),
        ({f"{LAYER}.hada_w1_a": [48, 2]}, "LoHa"),
        ({f"{LAYER}.lora_B.bias": [48]}, "lora_B.bias"),
        ({f"{LAYER}.lora_A.weight": [2, 64]}, "“Other/lora”"),
        ({f"{LAYER}.lora_B.weight": [48, 3]}, LAYER),
        ({f"{LAYER}.lora_A.weight": []}, LAYER),
        ({f"{LAYER}.lora_A.weight": [0, 48]}, LAYER),
        ({f"{LAYER}.lora_B.weight": None}, "two matrices"),
        ({f"{LAYER}.alpha": [2]}, "damaged"),
        ({"lora_unet_double_blocks_7_img_mlp_0.alpha": []}, "double_blocks_7"),
        ({f"{FUSED}.lora_A.weight": [2, 48], f"{FUSED}.lora_B.weight": [144, 2]}, "twice"),
    ],
)
def test_what_is_no_plain_lora_for_this_model_is_refused(tiny, change, expected):
    shapes = {f"{LAYER}.lora_A.weight": [2, 48], f"{LAYER}.lora_B.weight": [48, 2]} | change
    tensors = {key: torch.ones(shape) for key, shape in shapes.items() if shape is not None}
    save_file(tensors, "bad.safetensors", {"modelspec.architecture": "Other/lora"})
    message = refusal("train", **continuing(tiny("klein"), "bad.safetensors"))
    assert expected in message and "bad.safetensors" in message
    assert not Path("run").exists()


@pytest.mark.parametrize("name", ["z-image-turbo", "sdxl"])
def test_a_training_adapter_applies_to_the_loss_alone(tiny, caplog, name):
    folder = tiny(name)
    pattern = r"\.to_[qv]$|\.w1$|\.ff\.net\.2$|t_embedder|^text_encoder_2.*fc1"
    helper = random_lora(folder, "helper.safetensors", pattern)
    options = options_for(folder, **SAMPLING, sample_steps=3, validate_every=2, checkpoint_every=1)
    plain = notices(events(**options | {"output": "plain"}))
    assert ("distilled" in plain) == (name == "z-image-turbo")
    assert "distilled" not in notices(events(**options, training_adapter="helper.safetensors"))

    assert_small(step_errors(merged(folder, helper), traced_step(2)))
    first, second = (metrics(run)[0]["validation_loss"] for run in ("plain", "run"))
    assert abs(float(first) / float(second) - 1) > 10 * TOLERANCE
    exported = loaded_changes(folder, "run/checkpoints/step-000001.safetensors", caplog)
    assert_same_changes(exported, changes_of(traced_step(2)))

    assert_preview_matches(merged(folder, loaded_changes(folder, RESULT, caplog)), folder)


def test_a_published_few_step_lora_brings_its_steps(tiny, caplog):
    """Its keys have no prefix, as lightx2v's have none."""
    folder, file = tiny("qwen-image"), "Qwen-Image-Lightning-8steps-V2.0-bf16.safetensors"
    quick = random_lora(folder, file, r"\.to_[qv]$", key=lambda x: x.removeprefix("transformer."))
    graft("train", **options_for(folder, **SAMPLING, preview_lora=file))
    assert "\nsample-steps=8\nguidance=1\n" in Path("run/preset.graft").read_text()
    replay = merged(folder, quick, loaded_changes(folder, RESULT, caplog))
    assert_preview_matches(replay, folder, sample_steps=8, guidance=1)


@pytest.mark.parametrize(
    ("name", "twin", "steps", "guidance"),
    [("klein", None, 3, 4), ("klein", "klein-distilled", 4, 1), ("sdxl", "sdxl-v", 3, 5)],
)
def test_previews_change_the_samples_alone(tiny, caplog, name, twin, steps, guidance):
    folder = generator = tiny(name)
    quick = random_lora(folder, "quick.safetensors", r"\.to_[qv]$|^text_encoder_2.*fc1")
    options = options_for(folder, **SAMPLING, preview_lora="quick.safetensors")
    options |= {"sample_steps": 3} if steps == 3 else {}
    if twin:
        # What it should generate with: the twin's denoiser and sampler, and the model's encoders.
        options["preview_model"] = shutil.copytree(tiny(twin), Path("twin"))
        (weights,) = Path("twin").glob("[tu][rn]*/diffusion*.safetensors")
        save_file({key: 0.9 * value for key, value in load_file(weights).items()}, "changed")
        Path("changed").replace(weights)
        generator = shutil.copytree("twin", Path("generator"))
        for part in [*folder.glob("text_encoder*"), folder / "vae"]:
            shutil.rmtree(generator / part.name)
            shutil.rmtree(Path("twin", part.name))
            shutil.copytree(part, generator / part.name)
    graft("train", **options)
    graft("train", **options_for(folder, resolution=80, output="plain"))
    assert RESULT.read_bytes() == Path("plain/lora.safetensors").read_bytes()

    replay = merged(generator, quick, loaded_changes(folder, RESULT, caplog))
    assert_preview_matches(replay, generator, sample_steps=steps, guidance=guidance)


@pytest.mark.parametrize(
    ("name", "other"), [("klein", "z-image"), ("klein", "flux2-dev"), ("z-image", "z-image-turbo")]
)
def test_a_preview_model_of_another_shape_is_refused(tiny, name, other):
    """The tiny Turbo has fewer refiners than its base."""
    options = options_for(tiny(name), **SAMPLING, preview_model=tiny(other))
    assert "--preview-model" in refusal("train", **options)


@pytest.mark.parametrize("memory", ["ram_bytes", "vram_bytes"])
def test_the_forecast_counts_them(tiny, memory):
    def forecast(**extra):
        options = {"model": tiny("klein"), "sample_steps": 1, "guidance": 1} | SAMPLING | extra
        if memory == "ram_bytes":
            return report("plan", **options)[memory]
        return ask("", "plan", **options, device="cuda", precision="fp32")[memory]

    def size(path):
        return sum(4 * tensor.numel() for tensor in load_file(path).values())

    random_lora(tiny("klein"), "large.safetensors", r"transformer_blocks\.", rank=64)
    twin, plain = tiny("klein-distilled"), forecast()
    for key in ("preview_lora", "training_adapter"):
        assert forecast(**{key: "large.safetensors"}) - plain >= size("large.safetensors")
    denoiser = size(next(twin.glob("transformer/*.safetensors")))
    more = forecast(preview_model=twin) - plain
    assert more >= denoiser
    # The encoders are shared. The computer's memory also holds the plans, which count at this size.
    assert memory == "ram_bytes" or more < 1.2 * denoiser


def test_all_of_them_on_the_simulated_gpu(tiny, monkeypatch):
    folder = tiny("z-image-turbo")
    options = continuing(folder, "0.safetensors", steps=1, resolution=32, sample_steps=1)
    options |= {"training_adapter": "1.safetensors", "preview_lora": "2.safetensors"}
    options |= {"preview_model": shutil.copytree(folder, Path("twin")), "sample_every": 1}
    for seed in range(3):
        random_lora(folder, f"{seed}.safetensors", r"\.to_[qv]$|cap_embedder", seed)
    gpu = options | {"output": "gpu", "trace": "gpu-trace"}
    on_cuda("train", **gpu, sample_prompt=SHORT, precision="fp32")
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("cpu-cache").absolute()))
    graft("train", **options, sample_prompt=SHORT)

    cpu, gpu = (traced_step(1, name) for name in ("trace", "gpu-trace"))
    assert_small({n: error(gpu[n], cpu[n]) for n in cpu.tensors if n.startswith(("grad", "lo"))})
    images = [Image.open(f"{run}/samples/step-000000-1.png") for run in ("run", "gpu")]
    assert np.abs(np.asarray(images[0], dtype=int) - np.asarray(images[1])).max() <= 1
