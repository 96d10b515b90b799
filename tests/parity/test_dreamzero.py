"""DreamZero against upstream's numbers, its files, and runs on episodes."""

import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from PIL import Image
from safetensors.numpy import load_file, save_file

from comparing import TOLERANCE
from files import column, lora, metrics, read_json
from gpu import on_gpu, simulate
from harness import BUILD, GIB, ROOT, events, full, graft, named, notices, of_kind, refusal, report
from hub_server import ID, Hub
from memory_settings import SPARING
from published import dreamzero_config
from reference import dreamzero, dreamzero_files, vocabularies, wan
from reference.replay import read_trace, relative_error

EXPECTED = load_file(ROOT / "tests/reference/dreamzero-expected.safetensors")
EPISODES = ROOT / "tests/fixtures/lerobot-v3"
ONE_CHUNK = ROOT / "tests/fixtures/lerobot-v3-pictures"  # which needs no FFmpeg, and so is quick


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return dreamzero_files.save_model(tmp_path_factory.mktemp("dreamzero"))


@pytest.fixture(scope="module")
def adapter(tmp_path_factory):
    """As upstream saves one, with its alpha in config.json."""
    return dreamzero_files.save_adapter(tmp_path_factory.mktemp("adapter"))


def probe(model, adapter, *windows, gpu=None, **options):
    for name in set(windows) & dreamzero.WINDOWS.keys():
        save_file(dreamzero.window(name), name)
    options = {"model": model, "sample_steps": 0, "precision": "fp32"} | options
    line = [BUILD / "tests/probe-policy", "out", adapter / "model.safetensors", *windows, "--"]
    line += [f"{key.replace('_', '-')}={value}" for key, value in options.items()]
    if gpu is None:
        subprocess.run(line, check=True, timeout=300)
    else:
        simulate(gpu, [*line, "device=cuda"])
    return load_file("out")


def error(found, wanted):
    """By the norms or by the largest elements, whichever is worse."""
    assert np.isfinite(found).all()
    by_norm = relative_error(torch.tensor(found), torch.tensor(wanted))
    return max(by_norm, np.abs(found - wanted).max() / np.abs(wanted).max())


def loss_error(out, *windows):
    parts = np.stack([out["evaluated"] - out["action_losses"], out["action_losses"]], 1)
    return np.abs(parts / [EXPECTED[f"losses.{name}"] for name in windows] - 1).max()


def gradient_error(out):
    """The worst tensor's. The probe writes them as an adapter, so B's have the scale."""
    errors, wanted = [], EXPECTED["gradients"]
    for name, values in sorted(dreamzero.adapter().items()):
        scale = dreamzero.ALPHA / dreamzero.RANK if "lora_B" in name else 1
        errors.append(error(out[name] / scale, wanted[: values.size].reshape(values.shape)))
        wanted = wanted[values.size :]
    assert wanted.size == 0
    return max(errors)


def rollout_error(out):
    actions = error(out["actions"][0], EXPECTED["rollout.actions"])
    return max(actions, error(out["latents"][0, 1:].ravel()[::7], EXPECTED["rollout.latents"]))


def test_a_batch_of_two_matches_upstream_at_batch_one(model, adapter):
    """Upstream's own loss cannot take two, and it cuts both texts to the shorter."""
    out = probe(model, adapter, "first", "second")
    assert loss_error(out, "first", "second") < TOLERANCE
    assert gradient_error(out) < TOLERANCE


def test_a_short_window_matches_upstream(model, adapter):
    assert loss_error(probe(model, adapter, "short"), "short") < TOLERANCE


def test_a_cached_rollout_matches_upstream(model, adapter):
    assert rollout_error(probe(model, adapter, "first", sample_steps="auto")) < TOLERANCE


@pytest.mark.parametrize("windows", [["first"], ["first", "second"]], ids=len)
def test_the_loss_is_one_with_or_without_gradient_checkpointing_and_gradients(
    model, adapter, windows
):
    kept, repeated = (probe(model, adapter, *windows, recompute=way) for way in ["off", "on"])
    assert kept["trained"].tobytes() == kept["evaluated"].tobytes()
    assert all(kept[name].tobytes() == repeated[name].tobytes() for name in kept)


def test_the_simulated_gpu_matches_upstream(model, adapter):
    assert loss_error(probe(model, adapter, "short", gpu=""), "short") < TOLERANCE


@pytest.mark.full
def test_the_simulated_gpu_matches_in_gradients_and_rollouts(model, adapter):
    out = probe(model, adapter, "first", "second", gpu="")
    assert max(loss_error(out, "first", "second"), gradient_error(out)) < TOLERANCE
    gpu, cpu = (probe(model, adapter, "first", sample_steps=2, gpu=way) for way in ["", None])
    assert error(gpu["actions"], cpu["actions"]) < TOLERANCE


def test_the_simulated_gpu_in_bf16_is_near_the_cpu_in_bf16(model, adapter):
    """bf16 has 8 bits, and the two sum in different orders."""
    options = {"precision": "bf16", "sample_steps": 1}
    gpu, cpu = (probe(model, adapter, "short", gpu=way, **options) for way in ["", None])
    assert gpu["trained"].tobytes() == gpu["evaluated"].tobytes()
    for name in gpu:
        assert np.linalg.norm(gpu[name] - cpu[name]) < 0.1 * np.linalg.norm(cpu[name])


def altered(model, change):
    """A copy of @model with what @change makes of its tensors."""
    folder = Path(shutil.copytree(model, "altered"))
    tensors = {}
    for path in folder.glob("*.safetensors"):
        tensors |= load_file(path)
    dreamzero_files.save_shards(change(tensors), folder)
    return folder


@pytest.mark.parametrize(
    "start",
    [
        "model.action_decoder.layer2.b",
        "model.state_encoder.",
        "model.blocks.1.",
        "text_encoder.blocks.1.",
        "image_encoder.model.visual.transformer.30.",
        "vae.model.encoder.conv1.bias",
    ],
)
def test_no_tensor_of_a_checkpoint_is_silently_missing(model, start):
    name = "action_head." + start
    folder = altered(model, lambda own: {k: x for k, x in own.items() if not k.startswith(name)})
    assert f"lacks the tensor “{name}" in refusal("plan", model=folder)


def test_an_unknown_tensor_of_the_denoiser_is_refused(model):
    name = dreamzero.BASE + "blocks.2.modulation"
    folder = altered(model, lambda own: own | {name: np.zeros(1, np.float32)})
    assert f"unknown tensor “{name}”" in refusal("plan", model=folder)


def test_a_native_checkpoint_on_the_hub_is_checked_from_its_headers(model, monkeypatch):
    """A run first plans from the config, which implies the published encoders."""
    options = {"model": ID, "tokenizer": model, "prompt": "a", "output": "a.webp"}
    name = dreamzero.BASE + "blocks.2.modulation"
    folder = altered(model, lambda own: own | {name: np.zeros(1, np.float32)})
    with Hub(Path(folder)).serving(monkeypatch) as hub:
        assert f"unknown tensor “{name}”" in refusal("sample", **options)
        assert hub.gave_only_headers()
        hub.folder, hub.commit = Path(model), "b" * 40
        assert "--rollouts" in refusal("sample", **options)
        assert list(Path("hf").rglob("*.safetensors"))


@pytest.mark.parametrize(
    "key, value",
    [("max_chunk_size", -1), ("frame_seqlen", 50), ("model_type", "ti2v"), ("num_heads", 7)],
)
def test_settings_that_graft_lacks_are_named(key, value):
    assert key in refusal("plan", model=dreamzero_config(**{key: value}))


def test_an_adapter_is_not_taken_for_a_model(adapter):
    assert "holds an adapter, not a model" in refusal("plan", model=adapter)


def test_no_head_of_an_adapter_is_silently_missing(model):
    tensors, name = dreamzero.adapter(), dreamzero.ADAPTED + "action_encoder.W2.b"
    del tensors[name]
    save_file(tensors, "lora.safetensors")
    message = refusal("plan", model=model, init_lora="lora.safetensors")
    assert f"lacks the tensor “{name}”" in message


def test_the_published_size_fits_in_16_gib_and_takes_weeks():
    options = {"model": dreamzero_config(), "device": "cuda", "vram": 16, "ram": 64}
    plan = report("plan", ROOT / "data/presets/dreamzero.graft", **options)
    assert plan["vram_bytes"] + plan["driver_bytes"] <= 16 * GIB and plan["ram_bytes"] <= 64 * GIB
    assert plan["disk_read_bytes_per_step"] == 0
    assert round(plan["parameters"]["denoiser"] / 1e8) == 165
    assert round(plan["trained_parameters"] / 1e6) == round(32 * 4.792 + 89.4)
    assert 28 < plan["phases"]["training"]["estimated_seconds"] / (24 * 3600) < 100


@pytest.fixture
def run(model):
    options = {"model": model, "images": ONE_CHUNK, "output": Path("run"), "steps": 4, "rank": 2}
    return options | {"learning_rate": 0.01, "validate_every": 0, "rollouts": 0}


def assert_encoders_match(step, slot):
    """As upstream calls them: the first frame is scaled by torch's own bicubic."""
    parts, pixels = dreamzero_files.encoders(), step["pixels"][slot : slot + 1]
    first_frame = torch.cat([pixels[:, :, :1], torch.zeros_like(pixels[:, :, 1:])], 2)
    for name, clip in [("latents", pixels), ("opening_latents", first_frame)]:
        latents = wan.encode(parts["vae"], clip)
        assert relative_error(step[name][slot], latents) < TOLERANCE

    view = torch.nn.functional.interpolate(pixels[:, :, 0], (32, 32), mode="bicubic") / 2 + 0.5
    view -= torch.tensor([0.48145466, 0.4578275, 0.40821073]).view(3, 1, 1)
    view /= torch.tensor([0.26862954, 0.26130258, 0.27577711]).view(3, 1, 1)
    rows = parts["image"](view, output_hidden_states=True).hidden_states[-2]
    assert relative_error(step["opening_rows"][slot], rows) < TOLERANCE

    ids = vocabularies.unigram_tokenizer().encode(json.loads(step.metadata["captions"])[slot]).ids
    rows = parts["text"](torch.tensor([ids])).last_hidden_state
    assert relative_error(step["text"][slot, : len(ids)], rows) < TOLERANCE
    assert not step["text"][slot, len(ids) :].any()


def save_window(step, slot, name):
    videos = {"latents": "latents", "noise": "noise", "opening": "opening_latents"}
    window = {key: step[own][slot].permute(1, 2, 3, 0) for key, own in videos.items()}
    window |= {key: step[key][slot] for key in ["text", "states", "actions", "action_noise"]}
    sigma = step["chunk_timesteps"][slot].double() / 1000
    window |= {"image": step["opening_rows"][slot], "joints": torch.tensor([3])}
    window["levels"] = 1000 * (1 - sigma / (5 - 4 * sigma))
    save_file({key: x.float().contiguous().numpy() for key, x in window.items()}, name)
    return name


@torch.no_grad()
def test_a_step_on_episodes_is_the_step_that_matches_upstream(run, model, adapter):
    """Windows of one and of two chunks never share a batch, and each text keeps its length."""
    run |= {"images": EPISODES, "cameras": "top", "steps": 2, "batch_size": 3, "hold_out": 0}
    graft("train", **run | {"learning_rate": 1e-12}, init_lora=adapter, trace="trace")
    steps = [read_trace(Path(f"trace/step-{n}.safetensors")) for n in [1, 2]]
    assert {tuple(step["actions"].shape[:2]) for step in steps} == {(3, 24), (1, 48)}
    assert max(len(step["text_lengths"].unique()) for step in steps) == 2
    for step in steps:
        slots = range(len(step["actions"]))
        assert step["chunk_timesteps"].unique().numel() == step["chunk_timesteps"].numel()
        out = probe(model, adapter, *(save_window(step, i, f"window-{i}") for i in slots))
        assert error(step["loss"].numpy(), out["trained"].mean()) < TOLERANCE
        for slot in slots:
            assert_encoders_match(step, slot)


def test_a_run_measures_and_rolls_out_an_episode_that_it_holds_out(run):
    run |= {"images": EPISODES, "cameras": "top", "hold_out": 1, "steps": 2, "sample_steps": 2}
    stream = events(**run | {"validate_every": 2, "rollouts": 1})
    said = of_kind(stream, "validation")
    rows = [row for row in metrics(run["output"]) if row["validation_loss"]]
    assert [event["step"] for event in said] == [int(row["step"]) for row in rows] == [0, 2]
    for event, row in zip(said, rows, strict=True):
        parts = [event[f"{part}_validation_loss"] for part in ["video", "action"]]
        assert min(parts) > 0 and sum(parts) == pytest.approx(event["validation_loss"])
        assert float(row["action_validation_loss"]) == pytest.approx(parts[1])

    manifest = read_json("run/pictures.json")["pictures"]
    held = next(item for item in manifest if item["held_out"])
    sample = of_kind(stream, "sample")[-1]
    assert held["seen"] == 0 and sample["prompt"].startswith(Path(held["path"]).name)
    before, after = (read_json(f"run/samples/step-00000{n}-1.actions.json") for n in [0, 2])
    assert before["recorded"] == after["recorded"] and before["predicted"] != after["predicted"]
    assert np.diff(after["recorded"], axis=0)[:, 2] == pytest.approx(1 / 60, rel=1e-3)
    with Image.open(sample["path"]) as video:
        assert (video.size, video.n_frames) == (dreamzero.CANVAS, 1 + len(after["recorded"]) // 3)


def test_the_validation_loss_depends_on_the_adapter_alone(run):
    graft("train", **run | {"validate_every": 1, "steps": 2, "learning_rate": 1e-12})
    for part in ["video", "action"]:
        losses = [float(row[f"{part}_validation_loss"]) for row in metrics(run["output"])]
        assert losses == pytest.approx([losses[0]] * 3, rel=1e-6)


@pytest.mark.parametrize(
    "options",
    [
        {"optimizer": "adamw", "ema": 0.5},
        {"optimizer": "adamw-8bit"},
        {"optimizer": "adafactor"},
        {"optimizer": "prodigy", "learning_rate": 1},
        full({"optimizer": "adamw", "precision": "bf16", "dropout": 0.2, "weights": "nf4"}),
    ],
    ids=named,
)
def test_the_heads_learn_and_resume_with_every_optimizer(run, options):
    run |= options | {"steps": 3}
    graft("train", **run, recompute="off")
    sparing = SPARING | {"output": "other", "rollouts": 1, "sample_steps": 1}
    graft("train", **run | sparing, stop_after=2)
    graft("train", **run | sparing, resume=True)
    assert lora("other") == lora("run")

    trained = load_file("run/lora.safetensors")
    for name, start in dreamzero.heads(dreamzero.BASE).items():
        moved = trained[name.replace(dreamzero.BASE, dreamzero.ADAPTED)] - start
        assert 0 < np.sqrt(np.mean(moved**2)) < 0.04, name  # three steps of about 0.01


def test_two_replicas_train_the_heads_as_one_does(run):
    run |= {"repeats": 2, "steps": 2, "learning_rate": 1e-4}
    graft("train", **run, batch_size=2)
    stream = events(**run | {"output": "pair"}, replicas=2)
    assert [event["samples_per_step"] for event in of_kind(stream, "started")] == [2]
    for one, two in zip(metrics("run"), metrics("pair"), strict=True):
        for key in ["loss", "gradient_norm"]:
            assert float(two[key]) == pytest.approx(float(one[key]), rel=TOLERANCE)


def test_the_export_is_upstreams_and_changes_the_weights_as_training_did(run, model, adapter):
    graft("train", **run | {"learning_rate": 1e-12, "steps": 1}, init_lora=adapter)
    policy = Path("run/policy")
    tensors = load_file(policy / "model.safetensors")
    shapes = {name: x.shape for name, x in dreamzero.adapter().items()}
    assert {name: x.shape for name, x in tensors.items()} == shapes
    assert loss_error(probe(model, policy, "short"), "short") < TOLERANCE

    config = read_json(policy / "config.json")
    settings = config["action_head_cfg"]["config"]
    assert config["base_model_name_or_path"] == model.name
    assert settings["lora_rank"] == settings["lora_alpha"] == dreamzero.RANK
    assert len(set(settings["lora_target_modules"].split(","))) == 10 * dreamzero.BLOCKS

    metadata = read_json(policy / "experiment_cfg/metadata.json")
    (robot,) = metadata.values()
    states, gripper = robot["statistics"]["state"]["state"], np.arange(26) / 60
    assert states["q99"][2] == pytest.approx(np.quantile(gripper, 0.99))
    assert states["std"][2] == pytest.approx(gripper.std())


def files_in(folder):
    return {path.relative_to(folder): path.read_bytes() for path in Path(folder).rglob("*.*")}


def test_any_checkpoint_exports_as_the_run_itself_did_at_that_step(run):
    stream = events(**run, stop_after=2)
    assert Path(stream[-1]["policy"]).samefile("run/policy")
    wanted = files_in("run/policy")
    graft("train", **run, resume=True)
    (checkpoint,) = Path("run/checkpoints").glob("*2.safetensors")
    graft("export", checkpoint, output="early")
    assert len(wanted) == 4 and files_in("early") == wanted != files_in("run/policy")

    assert "not empty" in refusal("export", "run/lora.safetensors", output="early")
    graft("export", "run/lora.safetensors", "--overwrite", output="early")
    assert files_in("early") == files_in("run/policy")


def test_an_export_stays_within_its_folder():
    for metadata, reason in [
        ({}, "used as it is"),
        ({"graft.policy": '{"../config.json": {}}'}, "is damaged"),
    ]:
        save_file({"a": np.zeros(1)}, "odd.safetensors", metadata)
        assert reason in refusal("export", "odd.safetensors", output="out")
    assert not Path("config.json").exists() and not Path("out").exists()


def test_a_run_keeps_its_statistics_when_an_episode_goes(run):
    arm = Path(shutil.copytree(ROOT / "tests/fixtures/lerobot-v2.1", "arm"))
    run |= {"images": arm, "cameras": "top", "frames": 9, "hold_out": 0, "steps": 3}
    statistics = Path("run/policy/experiment_cfg/metadata.json")
    graft("train", **run, stop_after=1)
    first = statistics.read_text()
    further = run | {"steps": 1, "init_lora": "run/policy"}
    assert "statistics" not in notices(events(**further | {"output": "same"}))

    (arm / "data/chunk-000/episode_000000.parquet").unlink()
    assert "keeps those" in notices(events(**run, resume=True, stop_after=2))
    assert statistics.read_text() == first
    assert "this dataset’s statistics" in notices(events(**further | {"output": "other"}))
    assert Path("other/policy/experiment_cfg/metadata.json").read_text() != first

    assert "scaled anew" in notices(events(**run, resume=True, relative_actions="off"))
    assert statistics.read_text() != first


def test_there_are_no_more_rollouts_than_windows(run):
    stream = events(**run | {"steps": 1, "rollouts": 8, "sample_steps": 1, "frame_rate": 24})
    assert [event["step"] for event in of_kind(stream, "sample")] == [0, 1]
    assert "--frame-rate has no effect" in notices(stream)


@pytest.mark.parametrize("cameras", ["top", "top, right_wrist"])
def test_the_servers_settings_name_what_the_statistics_do(run, cameras):
    """The server splits its keys at dots, and adds to an action the state of the same word."""
    run |= {"images": EPISODES, "cameras": cameras, "steps": 1, "frames": 9}
    run |= {"state_columns": "state[0:2], state[2]", "action_columns": "action[0:2], action"}
    graft("train", **run, relative_actions="on")
    settings = yaml.safe_load(Path("run/policy/experiment_cfg/conf.yaml").read_text())
    ((tag, robot),) = read_json("run/policy/experiment_cfg/metadata.json").items()
    assert tag == ("yam" if "," in cameras else "gr1_unified")

    words = {"video": cameras.split(", "), "state": ["state_0_2", "state_2_3"]}
    words["action"] = ["state_0_2", "action"]
    steps = settings["transforms"][tag]["transforms"]
    for modality, names in words.items():
        keys = [f"{modality}.{name}" for name in names]
        assert settings["modality_configs"][tag][modality]["modality_keys"] == keys
        assert steps[-2][f"{modality}_concat_order"] == keys
        assert list(robot["modalities"][modality]) == names
    assert settings["relative_action"] and settings["relative_action_keys"] == ["state_0_2"]
    gripper = robot["modalities"]["state"]["state_2_3"]
    assert [gripper[key] for key in ["original_key", "start", "end"]] == ["observation.state", 2, 3]
    views = {(step["width"], step["height"]) for step in steps if "width" in step}
    assert views == {tuple(side // len(words["video"]) for side in dreamzero.CANVAS)}


def test_a_concepts_weight_scales_the_gradients_of_its_episodes(run):
    graft("train", **run | {"steps": 1})
    run |= {"steps": 1, "images": "", "concept": f"{ONE_CHUNK} | weight=0.5"}
    graft("train", **run | {"output": "half"})
    (whole,), (half,) = column("run", "gradient_norm"), column("half", "gradient_norm")
    assert half == pytest.approx(whole / 2, rel=1e-5)


def test_an_adapter_goes_only_on_the_base_that_it_was_trained_on(run, model):
    graft("train", **run | {"steps": 1})
    name = dreamzero.BASE + "action_decoder.layer1.b"
    other = altered(model, lambda own: own | {name: own[name] + 0.1})
    assert "another checkpoint" in refusal("plan", model=other, init_lora="run/policy")
    assert report("plan", model=model, init_lora="run/policy")["fits"]


def test_what_upstream_could_not_load_or_run_is_refused(model):
    assert "only plain LoRAs" in refusal("plan", model=model, adapter="dora")
    assert "only plain LoRAs" in refusal("plan", model=model, layout="kohya")
    assert "holds all of its networks" in refusal("plan", model=model, vae=model)
    assert "--rollouts" in refusal("sample", model=model, prompt="a", output="a.webp")


@pytest.mark.full
def test_a_run_on_the_simulated_gpu_is_the_same_with_offloading(run):
    run |= {"steps": 1, "device": "cuda", "precision": "bf16"}
    on_gpu("", "train", **run)
    on_gpu("", "train", **run | SPARING | {"offload_encoders": "on", "output": "other"})
    assert lora("other") == lora("run")
