"""Wan 2.2 against diffusers and peft: A14B's two experts in one run, and TI2V-5B."""

import csv
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageSequence
from safetensors.torch import load_file, save_file

from comparing import TOLERANCE, assert_small, assert_step_matches, replay_of
from gpu import on_cuda, on_gpu
from harness import GIB, events, full, graft, refusal, report
from hub_server import ID, Hub
from memory_settings import PAIRWISE, assert_all_identical
from published import wan_configs
from reference import wan
from reference.replay_families import error
from tiny_data import LONG, MEDIUM, SHORT, SMALL_CLIPS, clips, dataset, save_image
from traced import sample, traced_step, train, training
from weight_changes import changes_of, peft_changes

pytestmark = pytest.mark.usefixtures("no_hub")

HIGH, LOW = {"min_timestep": 900}, {"max_timestep": 875}
EXPERTS = {"high_noise": "transformer", "low_noise": "transformer_2"}


@pytest.mark.parametrize(
    ("variant", "captions", "timesteps", "network"),
    [
        ("wan-a14b", [SHORT, LONG], LOW, "transformer_2"),
        full("wan-a14b", [MEDIUM], HIGH, "transformer"),
        ("wan-a14b-i2v", [MEDIUM], HIGH, "transformer"),
        full("wan-a14b-i2v", [SHORT, LONG], LOW, "transformer_2"),
        ("wan-5b", [MEDIUM], {}, "transformer"),
        full("wan-5b", [SHORT, LONG], {}, "transformer"),
        ("wan-5b-i2v", [SHORT, LONG], {}, "transformer"),
        full("wan-5b-i2v", [MEDIUM], {}, "transformer"),
    ],
)
def test_text_latents_loss_and_gradients(tiny, variant, captions, timesteps, network):
    options = {"batch_size": len(captions), "frames": 9, "layers": "linear", "resolution": 64}
    trace = train(tiny(variant), clips(captions, 11), **options, **timesteps)[-1]

    assert trace["pixels"].shape[3] < trace["pixels"].shape[4]
    assert {name.split(".")[0] for name in trace.modules()} == {network}
    assert_step_matches(tiny(variant), trace)


def test_every_step_trains_both_experts(tiny):
    """A trace has the step's last batch, so the expert that took that one is compared."""
    traces = train(tiny("wan-a14b"), clips([SHORT]), steps=4, **SMALL_CLIPS)[2:]
    with open("run/picture-losses.csv") as file:
        rows = list(csv.DictReader(file))
    noisy = [float(row["timestep"]) >= 875 for row in rows]
    assert noisy == [True, False, False, True] * 2

    for trace, network in zip(traces, ["transformer_2", "transformer"], strict=True):
        assert all(trace[f"grad.{name}.A"].any() for name in trace.modules())
        for name, tensor in list(trace.tensors.items()):
            if name.startswith(("lora.", "grad.")) and name.split(".")[1] != network:
                del trace.tensors[name]
            elif name.startswith("grad."):
                tensor *= 2  # each batch is half of the step
        trace.tensors["loss"][:] = float(rows[5 if network == "transformer_2" else 7]["loss"])
        assert_step_matches(tiny("wan-a14b"), trace, in_fp64=True)


def test_a_run_gives_two_files_that_sample_as_in_diffusers(tiny):
    folder = tiny("wan-a14b")
    options = {"learning_rate": 0.01, "checkpoint_every": 2, "layers": "linear"} | SMALL_CLIPS
    trained = train(folder, clips([SHORT]), **options)[-1]
    graft("export", "run/checkpoints/step-000002.safetensors", output="out")
    paths = {name: Path(f"out/step-000002_{name}.safetensors") for name in EXPERTS}
    assert sorted(Path("out").iterdir()) == list(paths.values())
    assert "--overwrite" in refusal(
        "export", "run/checkpoints/step-000002.safetensors", output="out"
    )

    reference = replay_of(folder)
    for name, path in paths.items():
        assert all(key.startswith("diffusion_model.blocks.") for key in load_file(path))
        assert load_file(f"run/lora_{name}.safetensors").keys() == load_file(path).keys()
        reference.pipeline.load_lora_weights(
            path, adapter_name="graft", load_into_transformer_2=name == "low_noise"
        )
    loaded, changes = peft_changes(reference.pipeline, "graft"), changes_of(trained)
    assert loaded.keys() == changes.keys()
    assert_small({name: error(loaded[name], changes[name]) for name in loaded})

    for lora in (paths["low_noise"], "run/checkpoints/step-000002.safetensors"):
        options = {"resolution": 48, "frames": 5, "sample_steps": 5}
        trace = sample(folder, f"{Path(lora).stem}.webp", lora=lora, **options)
        assert error(trace["latents"], reference.sample(trace, MEDIUM)[0]) < TOLERANCE


def test_a_file_for_one_expert_changes_only_that(tiny):
    options = {"model": tiny("wan-a14b"), "images": clips([SHORT]), "steps": 1} | SMALL_CLIPS
    last = events(**options, **HIGH, rank=4, output="low poly", name="low poly")[-1]
    (path,) = last["experts"]
    assert path.endswith("low poly_high_noise.safetensors")

    more = {"output": "low poly", "resume": True, "steps": 2, "min_timestep": 0}
    assert "--min-timestep" in refusal("train", **more)

    def started(lora, output):
        more = {"init_lora": lora, "output": output, "trace": f"{output}-trace", "steps": 1}
        more |= {"layers": "auto"}
        (trace,) = train(tiny("wan-a14b"), "clips", **more, **SMALL_CLIPS)
        assert {name.split(".")[0] for name in trace.modules()} == set(EXPERTS.values())
        return {name.split(".")[0] for name in trace.modules() if trace[f"lora.{name}.B"].any()}

    assert started(path, "one") == {"transformer"}
    assert started(Path(path).rename("any.safetensors"), "both") == set(EXPERTS.values())


def write_few_step_lora(path, seed):
    """With lightx2v's keys, and an alpha below the rank."""
    generator, tensors = torch.Generator().manual_seed(seed), {}
    for name, x in wan.native_transformer(wan.tiny_pipeline("wan-a14b").transformer).items():
        if re.fullmatch(r"blocks\.\d+\.(\w+_attn\.[qkvo]|ffn\.\d)\.weight", name):
            key = "diffusion_model." + name.removesuffix(".weight")
            tensors[f"{key}.lora_down.weight"] = torch.randn(4, x.shape[1], generator=generator) / 4
            tensors[f"{key}.lora_up.weight"] = torch.randn(len(x), 4, generator=generator) / 4
            tensors[f"{key}.alpha"] = torch.tensor(2)
    path.parent.mkdir(parents=True, exist_ok=True)
    save_file(tensors, path)


@pytest.mark.filterwarnings("ignore:Already found a `peft_config`")
@pytest.mark.parametrize(
    ("variant", "stem", "named"),
    [
        ("wan-a14b", "t2v_lightx2v_4steps_lora_v1.1", "high_noise"),
        full("wan-a14b-i2v", "i2v_lightx2v_4steps_lora_v1", "low_noise"),
    ],
)
def test_a_published_few_step_lora_brings_both_files(tiny, monkeypatch, variant, stem, named):
    folder, repository = tiny(variant), "Comfy-Org/Wan_2.2_ComfyUI_Repackaged"
    files = {name: f"split_files/loras/wan2.2_{stem}_{name}.safetensors" for name in EXPERTS}
    options = {"reference": save_image("first.png", (32, 32), 4)} if "i2v" in variant else {}
    options |= SMALL_CLIPS
    for seed, file in enumerate(files.values()):
        write_few_step_lora(Path("served", file), seed)
    with Hub(Path("served").absolute(), repository).serving(monkeypatch) as hub:
        more = {"sample_prompt": MEDIUM, "sample_every": 2, "steps": 2, "learning_rate": 0.01}
        source = f"{repository}/{files[named]}"
        data = clips([SHORT]) if "i2v" in variant else dataset([SHORT], (32, 32))
        train(folder, data, preview_lora=source, **options, **more)
        assert hub.fetched() == set(files.values())

        shutil.rmtree("hf")
        trace = sample(folder, "out.webp", lora=source, sample_steps=4, guidance=1, **options)
        hub.log.clear()
        report("plan", model=folder, preview_lora=source, sample_prompt=MEDIUM)
        assert not hub.log
    assert "\nsample-steps=4\nguidance=1\n" in Path("run/preset.graft").read_text()

    reference = replay_of(folder)

    def load(adapter, paths):
        for name, network in EXPERTS.items():
            second = {"load_into_transformer_2": name == "low_noise"}
            reference.pipeline.load_lora_weights(paths[name], adapter_name=adapter, **second)
            own = getattr(reference.pipeline, network)
            own.set_adapters(list(own.peft_config))

    load("quick", {name: Path("served", file) for name, file in files.items()})
    assert error(trace["latents"], reference.sample(trace, MEDIUM)[0]) < TOLERANCE
    load("graft", {name: f"run/lora_{name}.safetensors" for name in EXPERTS})
    frames = reference.sample(trace, MEDIUM)[1]
    with Image.open("run/samples/step-000002-1.webp") as preview:
        ours = np.stack([frame.convert("RGB") for frame in ImageSequence.Iterator(preview)])
    assert abs(ours / 255 - frames).max() < 0.6 / 255


def test_only_a_model_with_experts_downloads_a_second_file(tiny, monkeypatch):
    for seed, name in enumerate(("high", "low", "lone/high")):
        write_few_step_lora(Path(f"served/{name}.safetensors"), seed)
    with Hub(Path("served").absolute()).serving(monkeypatch) as hub:
        graft("plan", model=tiny("wan"), init_lora=f"{ID}/high.safetensors")
        told = graft("plan", model=tiny("wan-a14b"), init_lora=f"{ID}/lone/high.safetensors")
        assert hub.fetched() == {"high.safetensors", "lone/high.safetensors"}
        assert "only the expert" in told.stdout + told.stderr

        hub.commit = "b" * 40  # so the cache has one file from an older commit
        told = graft("plan", model=tiny("wan-a14b"), init_lora=f"{ID}/high.safetensors")
        assert "only the expert" not in told.stdout + told.stderr


@pytest.mark.parametrize("variant", [full("wan-5b"), "wan-5b-i2v", full("wan-a14b-i2v")])
def test_a_sample_matches_the_pipeline(tiny, variant):
    options = {"reference": save_image("first.png", (64, 96), 4)} if "i2v" in variant else {}
    trace = sample(tiny(variant), "out.webp", resolution=64, frames=9, sample_steps=5, **options)
    latents, frames = replay_of(tiny(variant)).sample(trace, MEDIUM)

    assert error(trace["latents"], latents) < TOLERANCE
    ours = trace["pixels"][0].permute(1, 2, 3, 0).numpy() / 2 + 0.5
    assert abs(ours - frames).max() < 0.6 / 255


def test_the_5b_folder_trains_from_a_first_frame_as_a_variant(tiny):
    assert report("plan", model=tiny("wan-5b"))["family"] == "wan-2.2-5b"
    plan = report("plan", model=tiny("wan-5b"), variant="wan-2.2-5b-i2v")
    assert plan["family"] == "wan-2.2-5b-i2v"


def least_run(tiny, variant):
    options = {"model": tiny(variant), "images": clips([SHORT, MEDIUM], 7), "steps": 3}
    options |= {"layers": "all", "checkpoint_every": 0, "rank": 3, "learning_rate": 0.01}
    return options | SMALL_CLIPS | {"hold_out": 0}


@pytest.mark.parametrize("variant", ["wan-a14b", full("wan-5b-i2v")])
@pytest.mark.parametrize("cases", [[(True,) * 8], full(PAIRWISE)], ids=["all", "pairwise"])
def test_memory_settings_and_resuming_change_no_bit(tiny, variant, cases):
    assert_all_identical(cases, least_run(tiny, variant), frames=5)


@pytest.mark.full
def test_nor_do_they_on_the_simulated_gpu(tiny):
    options = least_run(tiny, "wan-a14b") | {"device": "cuda", "precision": "bf16", "steps": 2}
    assert_all_identical([(True,) * 6 + (False, True)], options, on_cuda, frames=5)


@pytest.mark.parametrize(("variant", "steps"), [("wan-a14b", 2), full("wan-5b-i2v", 1)])
def test_steps_on_the_simulated_gpu_match_the_cpu(tiny, variant, steps):
    """Two experts take two steps to change places both ways. Otherwise one step is compared, since
    Adam's first update magnifies the rounding of any gradient near zero."""
    options = {"steps": steps, "layers": "all", "precision": "fp32"} | SMALL_CLIPS
    cpu = train(tiny(variant), clips([MEDIUM]), device="cpu", **options)[-1]
    options |= {"output": "gpu", "trace": "gpu-trace", "device": "cuda"}
    on_gpu("--card sm_86", "train", **training(tiny(variant), "clips", **options))

    gpu = traced_step(steps, "gpu-trace")
    assert max(error(gpu[name], cpu[name]) for name in cpu.tensors) < TOLERANCE


@pytest.mark.parametrize(
    ("name", "billions"), [("wan-a14b", 28.58), full("wan-a14b-i2v", 28.58), ("wan-5b", 5.0)]
)
def test_33_frames_fit_in_12_gib(name, billions):
    folder, parts = wan_configs(name)
    options = {"device": "cuda", "ram": 128, "layers": "linear", "rank": 32, "frames": 33}
    plan = report("plan", model=folder, resolution=640, vram=12, sample_prompt="a cat", **options)

    assert plan["fits"] and plan["vram_bytes"] <= 12 * GIB
    assert plan["parameters"]["vae"] == parts["vae"].num_parameters()
    assert round(plan["parameters"]["denoiser"] / 1e9, 2) == billions


def test_only_one_expert_is_on_the_gpu():
    folder, parts = wan_configs("wan-a14b")
    plan = report("plan", model=folder, device="cuda", vram=400, ram=400, frames=1)
    each = 2 * parts["transformer"].num_parameters()

    assert plan["upload_bytes_per_step"] == pytest.approx(each, rel=0.01)
    assert plan["vram"]["weights_bytes"] < 1.5 * each and plan["samples_per_step"] == 2
