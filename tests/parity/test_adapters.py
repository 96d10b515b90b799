"""DoRA, LoKr, dropout and the ranks of convolutions, against peft."""

import json
from pathlib import Path

import pytest
import torch
from peft import LoKrConfig, get_peft_model
from safetensors.torch import load_file, save_file

from comparing import TOLERANCE
from files import lora, metrics
from harness import events, full, graft, named, notices, refusal
from reference.models import load_pipeline
from reference.replay import read_trace, relative_error, training_loss
from reference.replay_adapters import attach
from reference.replay_families import Sd
from tiny_data import SHORT, dataset
from traced import traced_step, training
from weight_changes import lora_layers

# Linear layers with and without bias and residual, and convolutions of each size and stride.
LAYERS = r"down_blocks\.0\.(downsamplers|resnets\.0|attentions\.0)|up_blocks\.0.*conv_shortcut"
SHAPED = {"layers": LAYERS, "rank": 3, "alpha": 5, "conv_rank": 2, "conv_alpha": 1}


@pytest.fixture
def run(run):
    small = {"resolution": 40, "steps": 4, "batch_size": 2, "validate_every": 0, "threads": 1}
    return run | small | SHAPED | {"learning_rate": 0.03}


def last_values(run):
    """A trace whose adapter is that of the finished run."""
    trace = traced_step(1)
    saved = load_file(Path(run["output"]) / "checkpoints" / f"step-{run['steps']:06}.state")
    trace.tensors |= {f"lora.{k[7:]}": v for k, v in saved.items() if k.startswith("master.")}
    return trace


def merged_changes(pipeline):
    """What peft adds to each weight."""
    changes = {}
    for name, layer in lora_layers(pipeline).items():
        plain = layer.get_base_layer().weight.detach().clone()
        layer.merge()
        changes[name] = (plain, layer.get_base_layer().weight.detach() - plain)
    return changes


@pytest.mark.parametrize(
    "options",
    [
        {"dropout": 0.3},
        {"adapter": "dora"},
        {"adapter": "dora", "dropout": 0.3},
        {"adapter": "lokr", "lokr_factor": 4},
        full({"adapter": "lokr", "layers": "all"}),
        full({"adapter": "dora", "layers": "all"}),
    ],
    ids=named,
)
def test_loss_and_gradients(run, sd1, options):
    run |= options
    graft("train", **run, trace="trace")
    trace, pipeline = traced_step(4), load_pipeline(sd1)
    parameters = attach(pipeline, trace, run)
    loss = training_loss(pipeline, trace)
    loss.backward()

    assert relative_error(trace["loss"], loss.detach()) < TOLERANCE
    for name, parameter in parameters.items():
        assert parameter.abs().mean() > 1e-3
        assert relative_error(trace[f"grad.{name}"], parameter.grad) < TOLERANCE, name
    for name, scale in json.loads(trace.metadata["scales"]).items():
        has_window = name.endswith(("conv1", "conv2", ".conv"))
        has_rank = f"{name}.B" in parameters
        assert scale == pytest.approx((0.5 if has_window else 5 / 3) if has_rank else 1)
    assert any(name.endswith("downsamplers.0.conv.A") for name in parameters)


def test_dropout_is_fresh_in_each_batch_and_absent_from_validation(run):
    run |= {"steps": 2, "validate_every": 2}
    graft("train", **run, dropout=0.5, trace="trace")
    keys = {traced_step(n).metadata["dropout_key"] for n in (1, 2)}
    graft("train", **run | {"output": "again"}, init_lora=run["output"] / "lora.safetensors")
    assert len(keys) == 2
    loss = metrics(run["output"])[-1]["validation_loss"]
    assert loss == metrics("again")[0]["validation_loss"]


def change_in_comfyui(tensors, name, plain):
    """Its DoRA divides by the lengths of the plain weight, where peft's takes the adapted one."""
    own = {key.partition(".")[2]: value for key, value in tensors.items() if key.startswith(name)}
    if "lokr_w1" in own:
        large = own.get("lokr_w2")
        if large is None:
            large = own["lokr_w2_a"] @ own["lokr_w2_b"] * own["alpha"] / len(own["lokr_w2_b"])
        return torch.kron(own["lokr_w1"], large.flatten(1)).view_as(plain)
    down, up = own["lora_down.weight"].flatten(1), own["lora_up.weight"].flatten(1)
    adapted = plain.flatten(1) + own["alpha"] / len(down) * up @ down
    assert own["dora_scale"].dim() == plain.dim() and len(own["dora_scale"]) == len(plain)
    gains = own["dora_scale"].flatten() / plain.flatten(1).norm(dim=1)
    return (gains[:, None] * adapted).view_as(plain) - plain


@pytest.mark.parametrize(
    ("adapter", "layout"),
    [("dora", "auto"), ("lokr", "auto"), full("dora", "diffusers"), full("lokr", "diffusers")],
)
def test_files_hold_the_change_that_was_trained(run, sd1, adapter, layout):
    run |= {"adapter": adapter, "layout": layout, "validate_every": 4}
    run |= {"lokr_factor": 4} if adapter == "lokr" else {}
    said = notices(events(**run, trace="trace"))
    assert ("Graft and ComfyUI" in said) == (layout == "auto") and "Graft" in said
    result = run["output"] / "lora.safetensors"
    pipeline = load_pipeline(sd1)
    attach(pipeline, last_values(run), run)
    changes = merged_changes(pipeline)

    if layout == "auto":
        tensors = load_file(result)
        for name, (plain, change) in changes.items():
            found = change_in_comfyui(tensors, f"lora_{name.replace('.', '_')}.", plain)
            assert relative_error(found, change) < TOLERANCE, name
    elif adapter == "dora":
        loaded = load_pipeline(sd1)
        loaded.load_lora_weights(result)
        for name, (_, change) in merged_changes(loaded).items():
            assert relative_error(change, changes[name][1]) < TOLERANCE, name

    # A strength scales the whole change.
    sampling = {"model": sd1, "lora": result, "lora_strength": 0.6, "resolution": 40, "threads": 1}
    graft("sample", **sampling, prompt="a", sample_steps=1, guidance=1, output="a.png", trace="a")
    trace, pipeline = read_trace("a/sample.safetensors"), load_pipeline(sd1)
    for name, (_, change) in changes.items():
        pipeline.unet.get_parameter(name.removeprefix("unet.") + ".weight").data += 0.6 * change
    assert relative_error(trace["latents"], Sd(pipeline).sample(trace, "a")[0]) < TOLERANCE

    # Continued or frozen, the file has the loss that the run ended with.
    ended = [float(row["validation_loss"]) for row in metrics(run["output"])[::4]]
    assert ended[0] != pytest.approx(ended[1], rel=1e-3)
    for use in ("init_lora", "training_adapter"):
        graft("train", **run | {"output": use, "steps": 1, "adapter": "lora", use: result})
        assert float(metrics(use)[0]["validation_loss"]) == pytest.approx(ended[1], rel=1e-5)


def test_a_dora_starts_from_the_model_or_from_a_lora(run):
    run |= {"steps": 2, "validate_every": 2}
    graft("train", **run)
    result = run["output"] / "lora.safetensors"
    graft("train", **run | {"output": "fresh", "steps": 1}, adapter="dora")
    graft("train", **run | {"output": "on", "steps": 1}, adapter="dora", init_lora=result)
    ends = [float(row["validation_loss"]) for row in metrics(run["output"])[::2]]
    starts = [float(metrics(name)[0]["validation_loss"]) for name in ("fresh", "on")]
    assert starts == pytest.approx(ends, rel=1e-5)

    run |= {"output": "none", "init_lora": result}
    assert "Set --adapter lora" in refusal("train", **run, adapter="lokr")
    assert "--conv-rank 1" in refusal("train", **run | {"conv_rank": 1})


@pytest.mark.full
@pytest.mark.parametrize("adapter", ["dora", "lokr"])
def test_a_continued_adapter_resumes_without_the_file_that_it_started_from(run, adapter):
    run |= {"adapter": adapter, "steps": 2}
    graft("train", **run | {"output": "start"})
    run |= {"init_lora": Path("start/lora.safetensors").resolve(), "layout": "diffusers"}
    graft("train", **run | {"output": "whole"})
    graft("train", **run, stop_after=1)
    run["init_lora"].unlink()
    graft("train", **run, resume=True)
    assert lora(run["output"]) == lora("whole")


@pytest.mark.full
def test_a_lokr_that_peft_saved(sd1):
    """Both factors have a rank in some layers and neither in others, and alpha is in the config."""
    pipeline = load_pipeline(sd1)
    shapes = {"r": 2, "alpha": 7, "decompose_both": True, "init_weights": False}
    config = LoKrConfig(**shapes, target_modules=["to_q", "conv1", "net.0.proj", "conv_in"])
    get_peft_model(pipeline.unet, config).save_pretrained("saved")
    sampling = {"model": sd1, "lora": "saved", "resolution": 40, "sample_steps": 2}
    graft("sample", **sampling, prompt="a", output="a.png", trace="a")
    trace = read_trace("a/sample.safetensors")
    assert relative_error(trace["latents"], Sd(pipeline).sample(trace, "a")[0]) < TOLERANCE


@pytest.mark.parametrize(
    ("family", "adapter"),
    [
        ("klein", "lokr"),
        full("klein", "dora"),
        full("z-image", "lokr"),
        full("z-image", "dora"),
        full("qwen-image", "dora"),
        full("sdxl", "dora"),
    ],
)
def test_diffusers_loads_what_the_notice_says(tiny, family, adapter):
    folder = tiny(family)
    run = training(folder, dataset([SHORT]), resolution=48, steps=3, layers="linear", rank=2)
    run |= {"adapter": adapter, "layout": "diffusers", "trace": "trace", "checkpoint_every": 3}
    assert "diffusers" in notices(events(**run))
    expected, loaded = load_pipeline(folder), load_pipeline(folder)
    attach(expected, last_values(run), run)
    loaded.load_lora_weights("run/lora.safetensors")
    actual, changes = merged_changes(loaded), merged_changes(expected)
    assert actual.keys() == changes.keys()
    for name, (_, change) in changes.items():
        assert (actual[name][1] - change).norm() <= TOLERANCE * change.norm(), name


def test_a_lokr_on_a_fused_layer_is_taken_apart(tiny):
    small, large = torch.randn(6, 4), torch.randn(24, 12)
    name = "diffusion_model.double_blocks.0.img_attn.qkv"
    tensors = {"lokr_w1": small, "lokr_w2": large, "alpha": torch.tensor(1e10)}
    save_file({f"{name}.{key}": value for key, value in tensors.items()}, "fused.safetensors")
    run = training(tiny("klein"), dataset([SHORT]), resolution=48, steps=1, learning_rate=0)
    graft("train", **run, init_lora="fused.safetensors")

    result = load_file("run/lora.safetensors")
    for letter, expected in zip("qkv", torch.kron(small, large).chunk(3), strict=True):
        key = f"transformer.transformer_blocks.0.attn.to_{letter}"
        assert torch.equal(torch.kron(result[f"{key}.lokr_w1"], result[f"{key}.lokr_w2"]), expected)
