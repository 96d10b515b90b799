"""Stable Diffusion 1 and 2 against diffusers, transformers and peft, on tiny random models."""

import json

import pytest
import torch
from diffusers.optimization import get_scheduler
from peft import LoraConfig
from peft.utils import get_peft_model_state_dict
from safetensors.torch import load_file, save_file

from comparing import TOLERANCE, assert_same_image, assert_small
from files import metrics
from harness import full, graft, refusal
from reference import models
from reference.models import load_pipeline
from reference.replay import attach_adapter, read_trace, relative_error, training_loss
from reference.replay_families import Sd, clip_pieces, error, step_errors
from tiny_data import MEDIUM, dataset
from traced import traced_step, train


def assert_step_matches(pipeline, step):
    trace = traced_step(step)
    assert all(trace[f"lora.{module}.B"].abs().mean() > 1e-3 for module in trace.modules())
    assert_small(step_errors(Sd(pipeline), trace))
    return trace


@pytest.mark.parametrize(
    ("model", "layers", "batch", "resolution", "modules"),
    [
        full("sd1", "attention", 1, 64, 88),
        ("sd1", "all", 2, 104, None),
        full("sd2", "linear", 2, 128, 70),
        full("sd2", r"attn1\.to_[qv]$|proj_in", 3, 72, 21),
    ],
)
def test_latents_loss_and_gradients(tiny, run, model, layers, batch, resolution, modules):
    folder = tiny(model)
    run |= {"model": folder, "layers": layers, "batch_size": batch, "resolution": resolution}
    graft("train", **run, alpha=5, flip=True, trace="trace")
    for step in (5, 6):
        trace = assert_step_matches(load_pipeline(folder), step)
        assert modules in (None, len(trace.modules()))


@pytest.mark.parametrize(("dtype", "variant"), [(torch.float16, "fp16"), (torch.bfloat16, None)])
@pytest.mark.parametrize("shard", ["100KB", "1GB"])
def test_weights_in_their_stored_type(run, tmp_path, dtype, variant, shard):
    folder = tmp_path / "model"
    models.tiny_pipeline(1).to(dtype).save_pretrained(folder, variant=variant, max_shard_size=shard)
    graft("train", **run | {"model": folder}, trace="trace")
    assert_step_matches(load_pipeline(folder, variant=variant), 6)


@pytest.mark.parametrize("schedule", ["constant_with_warmup", "linear", "cosine"])
def test_ten_optimizer_steps(run, tiny, schedule):
    run |= {
        "model": tiny("sd2"),
        "steps": 10,
        "learning_rate": 1e-3,
        "schedule": schedule.split("_")[0],
    }
    graft("train", **run, warmup=3, weight_decay=0.3, clip_norm=0.1, batch_size=2, trace="trace")

    pipeline = load_pipeline(tiny("sd2"))
    parameters = attach_adapter(pipeline, traced_step(1))
    optimizer = torch.optim.AdamW(parameters.values(), lr=1e-3, weight_decay=0.3)
    rates = get_scheduler(schedule, optimizer, num_warmup_steps=3, num_training_steps=10)
    for row in metrics(run["output"])[1:]:
        loss = training_loss(pipeline, traced_step(row["step"]))
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(parameters.values(), 0.1)
        assert float(row["loss"]) == pytest.approx(loss.item(), rel=TOLERANCE)
        assert float(row["gradient_norm"]) == pytest.approx(norm.item(), rel=TOLERANCE)
        assert float(row["learning_rate"]) == pytest.approx(rates.get_last_lr()[0])
        assert norm > 0.1
        optimizer.step()
        rates.step()
        optimizer.zero_grad()

    exported = load_file(run["output"] / "lora.safetensors")
    for name, parameter in parameters.items():
        key = "lora_" + name[:-2].replace(".", "_")
        factor = exported[f"{key}.lora_{'down' if name[-1] == 'A' else 'up'}.weight"]
        assert relative_error(factor, parameter.detach()) < TOLERANCE, name


def test_accumulation_averages_batches(run):
    """At rate 0 the LoRA stands still, so two steps show the batches of one accumulated step."""
    run |= {"learning_rate": 0, "clip_norm": 0, "beta1": 0}
    graft("train", **run | {"steps": 2, "output": "apart"}, trace="trace")
    graft("train", **run | {"steps": 2}, accumulate=2, stop_after=1)

    first, second = (traced_step(step) for step in (1, 2))
    state = load_file(run["output"] / "checkpoints" / "step-000001.state")
    for name in (f"{module}.B" for module in first.modules()):
        mean = (first[f"grad.{name}"] + second[f"grad.{name}"]) / 2
        assert relative_error(state[f"moment1.{name}"], mean) < 1e-6
    mean_loss = (first["loss"] + second["loss"]).item() / 2
    assert float(metrics(run["output"])[-1]["loss"]) == pytest.approx(mean_loss)


def test_latents_are_sampled_from_the_posterior(run, sd1):
    graft("train", **run | {"steps": 1}, resolution=256, trace="trace")
    trace, vae = traced_step(1), load_pipeline(sd1).vae
    deviation = vae.encode(trace["pixels"]).latent_dist.std * vae.config.scaling_factor
    unit = (trace["latents"] - trace["latent_mean"]) / deviation
    assert abs(unit.mean()) < 0.06 and abs(unit.std() - 1) < 0.05
    assert abs((unit * trace["noise"]).mean()) < 0.06


@pytest.mark.parametrize(
    ("model", "layers", "steps", "guidance", "strength"),
    [("sd1", "attention", 5, 7.5, 1), full("sd1", "all", 18, 1, 0.6), full("sd2", "all", 20, 3, 1)],
)
def test_sample_with_the_exported_file(tiny, run, model, layers, steps, guidance, strength):
    folder = tiny(model)
    graft("train", **run | {"model": folder}, layers=layers, alpha=1.5)
    lora = run["output"] / "lora.safetensors"
    options = {"model": folder, "lora": lora, "lora_strength": strength, "resolution": 72}
    options |= {"prompt": "a red star!", "negative_prompt": "blue", "guidance": guidance}
    graft("sample", **options, sample_steps=steps, output="out.png", trace="trace")

    trace, pipeline = read_trace("trace/sample.safetensors"), load_pipeline(folder)
    plain = Sd(pipeline).sample(trace, "a red star!", "blue")[0]
    pipeline.load_lora_weights(lora, adapter_name="graft")
    pipeline.set_adapters("graft", strength)
    loaded = get_peft_model_state_dict(pipeline.unet, adapter_name="graft")
    assert 3 * len(loaded) == 2 * len(load_file(lora))
    adapted = Sd(pipeline).sample(trace, "a red star!", "blue")[0]
    assert relative_error(trace["latents"], adapted) < TOLERANCE
    assert relative_error(plain, adapted) > 100 * TOLERANCE

    decoded = pipeline.vae.decode(trace["latents"] / pipeline.vae.config.scaling_factor).sample
    assert_same_image("out.png", pipeline.image_processor.postprocess(decoded)[0], mean=0.01)


def test_sample_with_a_kohya_file_from_elsewhere(sd1):
    """In fp16, with a LoRA on the text encoder too, and each layer's own rank."""
    pipeline, tensors = load_pipeline(sd1), {}
    layers = [("text_encoder", "encoder.layers.1.mlp.fc1", 2)]
    layers += [("unet", "mid_block.attentions.0.proj_in", 4)]
    for part, path, rank in layers:
        weight = getattr(pipeline, part).get_parameter(f"{path}.weight")
        down = torch.randn(rank, *weight.shape[1:]).half() / 4
        up = torch.randn(weight.shape[0], rank, *weight.shape[2:]).half() / 4
        key = ("lora_unet_" if part == "unet" else "lora_te_text_model_") + path.replace(".", "_")
        tensors |= {f"{key}.lora_down.weight": down, f"{key}.lora_up.weight": up}
        tensors[f"{key}.alpha"] = torch.tensor(3)
        weight += (3 / rank * up.flatten(1).float() @ down.flatten(1).float()).view_as(weight)
    save_file(tensors, "other.safetensors")

    options = {"model": sd1, "lora": "other.safetensors", "prompt": "a star", "output": "out.png"}
    graft("sample", **options, sample_steps=3, trace="trace")
    trace = read_trace("trace/sample.safetensors")
    assert relative_error(trace["latents"], Sd(pipeline).sample(trace, "a star")[0]) < TOLERANCE

    save_file(tensors | {"lora_unet_nowhere.alpha": torch.tensor(1.0)}, "other.safetensors")
    assert "lora_unet_nowhere" in refusal("sample", **options)


def test_attention_means_the_layers_that_peft_would_choose(run, sd1):
    graft("train", **run | {"steps": 1}, trace="trace")
    unet = load_pipeline(sd1).unet
    unet.add_adapter(LoraConfig(target_modules=["to_q", "to_k", "to_v", "to_out.0"]))
    chosen = {"unet." + name.split(".lora_")[0] for name in get_peft_model_state_dict(unet)}
    trace = traced_step(1)
    assert set(trace.modules()) == chosen
    assert json.loads(trace.metadata["captions"])[0]


def test_stable_diffusion_clip_skip(sd1):
    trace = train(sd1, dataset([MEDIUM]), steps=1, clip_skip=2)[-1]
    pipeline = load_pipeline(sd1)
    encoder = pipeline.text_encoder

    # The pipeline's own clip_skip does this, but fails with the pinned transformers.
    states = encoder(clip_pieces(pipeline.tokenizer, MEDIUM), output_hidden_states=True)
    expected = encoder.final_layer_norm(states.hidden_states[-2])
    assert error(trace["text"], expected) < TOLERANCE
