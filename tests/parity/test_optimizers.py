"""Optimizers, schedules and the EMA, against the implementations that people know.

Each reference takes Graft's traced gradients, which test_sd.py compares with PyTorch.
"""

import functools
import json
import shutil

import pytest
import torch
from diffusers.optimization import get_scheduler
from diffusers.training_utils import EMAModel
from prodigyopt import Prodigy
from safetensors.torch import load_file
from transformers.optimization import Adafactor

from comparing import TOLERANCE
from files import lora, metrics
from harness import events, full, graft, named, notices, refusal, report
from memory_settings import SPARING, UNCACHED
from reference.replay import relative_error
from traced import state, traced_step

STEPS = 6
CLIP = 1e-4


@pytest.fixture
def run(run):
    """Linear layers and convolutions, above and below the least size of 8-bit moments."""
    layers = r"mid_block\.(resnets\.0|attentions\.0\.proj_in|.*attn2\.to_v)"
    small = {"model": "practice", "resolution": 16, "validate_every": 0, "threads": 1}
    return run | small | {"layers": layers, "rank": 16, "steps": STEPS, "clip_norm": CLIP}


def follow(run, make_optimizer, schedule="constant", after_step=None, undecided=None, **scheduling):
    """Repeats the traced run, and checks how far every tensor has moved."""
    saved, first = state("run", STEPS).tensors, traced_step(1)
    masters = {name[7:]: tensor for name, tensor in saved.items() if name.startswith("master.")}
    start = {name: first[f"lora.{name}"].view_as(tensor) for name, tensor in masters.items()}
    parameters = {name: torch.nn.Parameter(tensor.clone()) for name, tensor in start.items()}
    optimizer = make_optimizer(parameters)
    rates = get_scheduler(schedule, optimizer, num_training_steps=STEPS, **scheduling)

    for row in metrics(run["output"])[-STEPS:]:
        trace = traced_step(row["step"])
        for name, parameter in parameters.items():
            parameter.grad = trace[f"grad.{name}"].view_as(parameter).clone()
        assert torch.nn.utils.clip_grad_norm_(parameters.values(), CLIP) > CLIP
        optimizer.step()
        group = optimizer.param_groups[-1]
        expected = group["lr"] * group.get("d", 1)
        assert float(row["learning_rate"]) == pytest.approx(expected, rel=TOLERANCE)
        rates.step()
        if after_step:
            after_step(parameters)

    for name, parameter in parameters.items():
        moved = parameter.detach() - start[name]
        slack = 1e-7 * STEPS * parameter.detach().norm() / moved.norm()  # the masters' rounding
        assert slack < 0.02
        kept = ~undecided(optimizer.state[parameter]) if undecided else ...
        error = relative_error((masters[name] - start[name])[kept], moved[kept])
        assert error < TOLERANCE + slack, name
    return optimizer


def grouped(parameters, text_rate, text_decay):
    text = [value for name, value in parameters.items() if name.startswith("text_encoder")]
    rest = [value for name, value in parameters.items() if name.startswith("unet")]
    assert text and rest
    return [{"params": text, "lr": text_rate, "weight_decay": text_decay}, {"params": rest}]


TEXT = {"train_text_encoder": True, "text_encoder_rate": 0.003, "text_encoder_decay": 0.7}


@pytest.mark.parametrize(
    ("ours", "theirs", "more"),
    [
        ("cosine-restarts", "cosine_with_restarts", {"num_cycles": 3}),
        ("polynomial", "polynomial", {"power": 2.5}),
    ],
)
def test_adamw_with_schedules_and_a_text_encoder(run, ours, theirs, more):
    options = {key.removeprefix("num_"): value for key, value in more.items()}
    graft("train", **run | TEXT | options, schedule=ours, warmup=1, weight_decay=0.3, trace="trace")

    def make(parameters):
        return torch.optim.AdamW(grouped(parameters, 0.003, 0.7), lr=0.01, weight_decay=0.3)

    follow(run, make, theirs, num_warmup_steps=1, **more)


def test_adafactor(run):
    options = {"optimizer": "adafactor", "adapter": "dora", "weight_decay": 0.3}
    graft("train", **run | TEXT | options, trace="trace")
    fixed = {"relative_step": False, "scale_parameter": False, "warmup_init": False}
    follow(run, lambda p: Adafactor(grouped(p, 0.003, 0.7), lr=0.01, weight_decay=0.3, **fixed))


def test_8_bit_adamw(run, monkeypatch):
    """On a GPU, bitsandbytes takes the nearest level. On the CPU it would use a shortcut."""
    from bitsandbytes.backends.cpu import ops
    from bitsandbytes.optim import AdamW8bit

    ties = {}

    def nearest(values, levels, largest, codes, size):
        blocks = torch.nn.functional.pad(values.flatten(), (0, -values.numel() % size))
        largest.copy_(blocks.view(-1, size).abs().amax(1))
        units = (blocks.view(-1, size) / largest[:, None]).nan_to_num().flatten()
        units, borders = units[: values.numel()], (levels[1:] + levels[:-1]) / 2
        codes.copy_(torch.bucketize(units, borders).view_as(codes))
        above, below = (torch.bucketize(units * nudge, borders) for nudge in (1 + 1e-6, 1 - 1e-6))
        ties[codes.data_ptr()] = ties.get(codes.data_ptr(), False) | (above != below)

    def undecided(state):
        """Halfway between two levels, the last bit chooses, and either choice is right."""
        moments = state["state1"], state["state2"]
        tied = torch.zeros(moments[0].numel(), dtype=torch.bool)
        for moment in moments:
            tied |= ties.get(moment.data_ptr(), False)
        assert tied.float().mean() < 0.005
        return tied.view_as(moments[0])

    monkeypatch.setattr(ops, "_quant_blockwise_fp32_direct", nearest)
    graft("train", **run | TEXT, optimizer="adamw-8bit", weight_decay=0.3, trace="trace")
    make = functools.partial(AdamW8bit, lr=0.01, weight_decay=0.3)
    optimizer = follow(run, lambda p: make(grouped(p, 0.003, 0.7)), undecided=undecided)
    print("tied:", sum(int(x.sum()) for x in ties.values()), "of", sum(map(len, ties.values())))
    kinds = {each["state1"].dtype for each in optimizer.state.values()}
    assert kinds == {torch.uint8, torch.float32}


@pytest.mark.parametrize(
    ("switch", "beta1", "warmup", "coefficient"), [("on", 0.5, 1, 1000), ("off", 0, 0, 400)]
)
def test_prodigy(run, switch, beta1, warmup, coefficient):
    """The coefficient lets the estimate rise a hundredfold within a few steps."""
    graft("train", **run | {"output": "start", "steps": 2})
    run |= {"init_lora": "start/lora.safetensors"}
    switches = {f"prodigy_{name}": switch for name in ("decouple", "bias_correction", "safeguard")}
    run |= {"learning_rate": 0.9, "beta1": beta1, "beta2": 0.6, "warmup": warmup}
    run |= {"weight_decay": 0.5 if switch == "on" else 0.001}
    run |= {"optimizer": "prodigy", "prodigy_coefficient": coefficient}
    graft("train", **run | switches, trace="trace")
    on = dict.fromkeys(("decouple", "use_bias_correction", "safeguard_warmup"), switch == "on")
    settings = {"betas": (beta1, 0.6), "weight_decay": run["weight_decay"], "d_coef": coefficient}

    def make(parameters):
        return Prodigy(parameters.values(), lr=0.9, **settings | on)

    optimizer = follow(run, make, "constant_with_warmup", num_warmup_steps=warmup)
    assert optimizer.param_groups[0]["d"] > 1e-4


def test_prodigy_says_what_would_hold_it_back(run):
    run |= {"optimizer": "prodigy", "steps": 1}
    said = notices(events(**run | TEXT))
    assert "--learning-rate 1" in said and "--text-encoder-rate" in said
    assert "Prodigy" not in notices(events(**run | {"learning_rate": "auto", "output": "auto"}))
    assert float(metrics("auto")[-1]["learning_rate"]) == pytest.approx(1e-6)


def test_the_ema_is_what_is_saved_and_validated(run):
    run |= {"validate_every": STEPS, "weight_decay": 0}
    graft("train", **run, ema=0.3, trace="trace")
    averages = []

    def make(parameters):
        averages.append(EMAModel(parameters.values(), decay=0.3))
        return torch.optim.AdamW(parameters.values(), lr=0.01, weight_decay=0)

    def average(parameters):
        averages[0].step(parameters.values())

    follow(run, make, after_step=average)
    saved, exported = state("run", STEPS).tensors, load_file(run["output"] / "lora.safetensors")
    names = [name[7:] for name in saved if name.startswith("master.")]
    for name, expected in zip(names, averages[0].shadow_params, strict=True):
        key = "lora_" + name[:-2].replace(".", "_")
        factor = exported[f"{key}.lora_{'down' if name[-1] == 'A' else 'up'}.weight"]
        assert relative_error(factor, expected) < TOLERANCE
        assert relative_error(factor, saved[f"master.{name}"]) > 10 * TOLERANCE

    result = run["output"] / "lora.safetensors"
    graft("train", **run | {"output": "again", "steps": 1}, init_lora=result)
    losses = [row["validation_loss"] for row in metrics(run["output"])]
    assert metrics("again")[0]["validation_loss"] == losses[-1] != losses[0]


def test_the_forecast_follows_the_optimizer():
    """Masters and gradients are 8 bytes a parameter; the rest is the optimizer's."""
    asked = {"model": "practice", "device": "cuda", "precision": "fp32", "vram": 8}
    asked |= {"layers": r"ff\.net", "rank": 256}

    def state_bytes(**options):
        forecast = report("plan", **asked | options)
        return forecast["vram"]["adapter_bytes"] / forecast["trained_parameters"] - 8

    assert state_bytes() == 8 and state_bytes(ema=0.9) == 12
    assert state_bytes(optimizer="prodigy") == pytest.approx(16, abs=0.01)
    assert state_bytes(optimizer="adamw-8bit") == pytest.approx(2.03, abs=0.01)
    assert state_bytes(optimizer="adafactor") < 0.2


@pytest.mark.parametrize(
    "options",
    [
        {"optimizer": "adamw-8bit", "adapter": "lokr", "lokr_factor": 2, "dropout": 0.2},
        {"optimizer": "adafactor", "adapter": "dora", "ema": 0.9},
        {"optimizer": "prodigy", "learning_rate": 1, "prodigy_coefficient": 400, "dropout": 0.2},
        full({"adapter": "dora", "dropout": 0.2, "weights": "nf4", "train_text_encoder": True}),
        full({"adapter": "dora", "ema": 0.9, "precision": "fp16"}),
    ],
    ids=named,
)
def test_memory_settings_validation_and_resuming_change_nothing(run, options):
    run |= options | {"steps": 4}
    graft("train", **run, recompute="off")
    sparing = SPARING | UNCACHED | {"output": "other", "validate_every": 1}
    sparing |= {"sample_prompt": "a star", "sample_steps": 1}
    graft("train", **run | sparing, stop_after=2)
    graft("train", **run | sparing, resume=True)
    assert lora("other") == lora(run["output"])


@pytest.mark.parametrize("optimizer", ["adamw-8bit", "adafactor", "prodigy"])
def test_gradients_that_are_not_finite_change_nothing(run, optimizer):
    """In fp16, such heavy losses overflow until the loss scale has come down."""
    run |= {"optimizer": optimizer, "ema": 0.9, "precision": "fp16", "checkpoint_every": 1}
    run |= {"noise_offset": 1, "layers": r"conv_shortcut|proj_in", "stop_after": 2}
    graft("train", **run)
    path = run["output"] / "checkpoints" / "step-000002.state"
    before = {name: tensor.clone() for name, tensor in load_file(path).items()}
    reseal(path, scale_exponent="24")
    graft("train", **run | {"stop_after": 3}, resume=True)
    assert metrics(run["output"])[-1]["gradient_norm"] in ("", "inf", "nan")
    after = state("run", 3).tensors
    assert all(torch.equal(before[k].view(torch.int32), after[k].view(torch.int32)) for k in before)


def reseal(path, **changes):
    """Changes a state's metadata, and drops the seal that would show it."""
    data = path.read_bytes()
    end = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(data[8:end])
    header["__metadata__"] |= changes
    del header["__metadata__"]["seal"]
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + data[end:])


def test_what_resuming_may_change(run):
    run |= {"steps": 3}
    graft("train", **run, stop_after=1)
    assert "--optimizer adamw," in refusal("train", **run, resume=True, optimizer="prodigy")
    assert "--adapter lora," in refusal("train", **run, resume=True, adapter="dora")
    said = notices(events(**run, resume=True, dropout=0.1, ema=0.5, stop_after=2))
    assert "“dropout” has changed from “0” to “0.1”" in said and "“ema”" in said

    first, second = state("run", 1).tensors, state("run", 2).tensors
    for name in (name[7:] for name in first if name.startswith("master.")):
        expected = torch.lerp(first[f"master.{name}"], second[f"master.{name}"], 9 / 11)
        assert relative_error(second[f"average.{name}"], expected) < 1e-6
    graft("train", **run, resume=True, ema=0)


@pytest.mark.parametrize(
    ("sound", "damaged"),
    [(b'"updates":"2"', b'"updates":"7"'), (b"rank=16", b"ranq=16"), (b"moment1.", b"moment7.")],
)
def test_a_state_with_a_damaged_header_is_passed_over(run, sound, damaged):
    run |= {"steps": 2, "checkpoint_every": 1}
    graft("train", **run)
    shutil.move(run["output"] / "lora.safetensors", ".")
    path = run["output"] / "checkpoints" / "step-000002.state"
    assert sound in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(sound, damaged, 1))
    assert "is damaged" in notices(events(**run, resume=True))
    assert lora(run["output"]) == lora(".")
