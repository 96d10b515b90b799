"""What other trainers put into LoRA files, against the weight change that ComfyUI makes of it."""

import math
import re
from pathlib import Path

import pytest
import torch
from PIL import Image
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from comparing import TOLERANCE, assert_sample_matches, assert_small, replay_of
from files import lora
from gpu import on_cuda
from harness import events, full, graft, notices, refusal
from lora_files import (
    RESULT,
    SAMPLING,
    assert_preview_matches,
    continuing,
    options_for,
    random_lora,
)
from memory_settings import SPARING
from reference import patches
from reference.replay_families import error, samples
from tiny_data import MEDIUM, SHORT, dataset
from traced import joined, sample, traced_step
from weight_changes import assert_same_changes, changes_of, loaded_changes

FIRST = Path("run/checkpoints/step-000001.safetensors")
# Graft never runs the first two, and refuses a change to umT5's table of tokens.
UNTOUCHED = r"lm_head|visual|\.shared\.|\.encoder\.embed_tokens"


def patched(folder, *files, strength=1):
    replay = replay_of(folder)
    for file in files:
        patches.patch(replay.pipeline, load_file(file), strength)
    return replay


def weights_of(folder):
    """The denoiser's and the text encoders' tensors, by ComfyUI's own names."""
    pipeline, weights = patched(folder).pipeline, {}
    for part in ("text_encoder", "text_encoder_2", "unet", "transformer"):
        if getattr(pipeline, part, None) is not None:
            values = torch.nn.utils.parameters_to_vector(getattr(pipeline, part).parameters())
            for name, place in patches.places(pipeline, part).items():
                if re.match(r"diffusion_model\.|text_encoders\.", name):
                    weights[name] = values[place].detach()
    return weights


def low_rank(weight):
    down = torch.randn(3, *weight.shape[1:]) * weight.std()
    up = torch.randn(len(weight), 3, *[1] * (weight.dim() - 2)) / 4
    return {"lora_down.weight": down, "lora_up.weight": up, "alpha": torch.tensor(2.0)}


def lokr(weight):
    """With 4 parts, one of which straddles q and k, and one k and v."""
    rows, columns = math.gcd(len(weight), 4), math.gcd(weight.shape[1], 4)
    large = torch.randn(len(weight) // rows, weight.shape[1] // columns, *weight.shape[2:])
    return {"lokr_w1": torch.randn(rows, columns) / 4, "lokr_w2": large * weight.std()}


def factored_lokr(weight):
    """Its 3 parts also straddle the halves of a modulation."""
    rows, columns = math.gcd(len(weight), 2 if len(weight) % 9 == 0 else 3), 2
    pieces = low_rank(weight[: len(weight) // rows, : weight.shape[1] // columns].flatten(1))
    factors = {"lokr_w2_a": pieces["lora_up.weight"], "lokr_w2_b": pieces["lora_down.weight"]}
    return factors | {"lokr_w1": torch.randn(rows, columns), "alpha": torch.tensor(2.0)}


def with_lengths(kind, axis):
    def make(weight):
        lengths = weight.square().sum([i for i in range(weight.dim()) if i != axis], keepdim=True)
        tensors = kind(weight)
        tensors["dora_scale"] = lengths.sqrt() * (0.8 + 0.4 * torch.rand_like(lengths))
        return tensors

    return make


KINDS = {
    "lora": low_rank,
    "differences": low_rank,
    "input-dora": with_lengths(low_rank, 1),
    "output-dora": with_lengths(low_rank, 0),
    "lokr": lokr,
    "factored-lokr": factored_lokr,
    "input-dora-lokr": with_lengths(lokr, 1),
}


def make_file(folder, kind, path="theirs.safetensors", pattern=""):
    """Adapts every layer. With differences, every third layer and every other tensor has one."""
    torch.manual_seed(len(path))
    tensors = {}
    for index, (name, weight) in enumerate(weights_of(folder).items()):
        stem = re.sub(r"\.(weight|bias)$", "", name)
        is_layer = name.endswith(".weight") and weight.dim() in (2, 4)
        is_layer &= not re.search(r"embed_tokens|n_embedding|attention_bias", name)
        if not re.search(pattern, name) or re.search(UNTOUCHED, name):
            continue
        if is_layer and (kind != "differences" or index % 3):
            tensors |= {f"{stem}.{key}": value for key, value in KINDS[kind](weight).items()}
        elif kind == "differences":
            ending = "diff_b" if name.endswith(".bias") else "diff"
            tensors[f"{stem}.{ending}"] = torch.randn_like(weight) * weight.std() / 5
    # Only with this mark does Graft read magnitudes for rows as ComfyUI does.
    save_file(tensors, path, {"graft.magnitudes": "over-base"} if kind == "output-dora" else None)
    return path


def sample_loss(replay, caption, batch):
    residual = replay.residual(batch, replay.encode_text(caption))
    return batch["loss_weights"] * residual.square().mean()


def loss_of(replay, step, folder="trace"):
    """The reference's loss on the batch of a step, and Graft's."""
    trace = traced_step(step, folder)
    ((caption, batch),) = samples(trace)
    return sample_loss(replay, caption, batch), trace["loss"]


def assert_loss_matches(replay, step, folder="trace"):
    expected, actual = loss_of(replay, step, folder)
    assert_small({"loss": error(actual, expected)})


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("sdxl", "differences"),
        ("sdxl", "input-dora"),
        ("klein", "input-dora"),
        ("klein", "lokr"),
        ("klein", "factored-lokr"),
        ("z-image", "differences"),
        full("sdxl", "input-dora-lokr"),
        full("klein", "differences"),
        full("z-image", "input-dora-lokr"),
        full("qwen-image", "differences"),
    ],
)
def test_a_sample_has_the_change_at_any_strength(tiny, name, kind):
    folder = tiny(name)
    file = make_file(folder, kind)
    trace = sample(folder, lora=file, lora_strength=0.7)
    assert_sample_matches(patched(folder, file, strength=0.7), trace)


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("klein", "lora"),
        ("klein", "input-dora"),
        ("klein", "output-dora"),
        ("klein", "lokr"),
        ("klein", "differences"),
        ("wan", "differences"),
        full("klein", "factored-lokr"),
        full("sdxl", "differences"),
        full("sdxl", "input-dora"),
        full("z-image", "lora"),
        full("z-image", "input-dora-lokr"),
        full("qwen-image", "differences"),
    ],
)
def test_training_starts_from_the_change_and_exports_all_of_it(tiny, name, kind):
    folder = tiny(name)
    file = make_file(folder, kind)
    graft("train", **continuing(folder, file, checkpoint_every=1, learning_rate=0.01))
    start = patched(folder, file)
    assert_loss_matches(start, 1)
    assert error(*loss_of(start, 2)) > 10 * TOLERANCE
    assert_loss_matches(patched(folder, FIRST), 2)


def test_a_continued_flux2_lora_with_its_modulations_loads_in_diffusers_too(tiny, caplog):
    folder = tiny("klein")
    pattern = r"^transformer\..*(to_[qv]$|stream_modulation|timestep_embedder)"
    changes = random_lora(folder, "start.safetensors", pattern)
    options = continuing(folder, "start.safetensors", checkpoint_every=1)
    assert "ComfyUI" not in notices(events(**options))
    assert_same_changes(loaded_changes(folder, FIRST, caplog), changes | changes_of(traced_step(2)))
    assert_loss_matches(patched(folder, FIRST), 2)

    options |= {"output": "other", "layout": "diffusers"}
    assert "ComfyUI would leave out" in notices(events(**options))


def test_diffusers_layout_for_a_unet_is_said_not_to_suit_comfyui(sd1):
    said = notices(events(**options_for(sd1, layout="diffusers", steps=1)))
    assert "ComfyUI would leave out all its attention layers" in said


def test_the_gradients_of_gains_and_of_a_lokr_that_three_layers_share(tiny):
    folder, stem = tiny("z-image"), "diffusion_model.layers.0.attention.qkv"
    file = make_file(folder, "input-dora-lokr", pattern=stem)
    graft("train", **continuing(folder, file, steps=1))
    replay, trace = patched(folder, file), traced_step(1)
    attention = replay.denoiser.layers[0].attention
    weights = [getattr(attention, f"to_{x}").weight.requires_grad_() for x in "qkv"]
    gradient = torch.cat(torch.autograd.grad(loss_of(replay, 1)[0], weights))

    name = "transformer.layers.0.attention.to_q"
    own = {x: trace[f"lora.{name}.{x}"].requires_grad_() for x in "KAG"}
    adapted = weights_of(folder)[f"{stem}.weight"] + torch.kron(own["K"], own["A"])
    (adapted * own["G"].flatten()).backward(gradient)
    assert_small({x: error(trace[f"grad.{name}.{x}"], own[x].grad) for x in own})


@pytest.mark.parametrize(
    ("training", "preview"), [("input-dora", "differences"), full("differences", "input-dora")]
)
def test_a_training_adapter_and_a_preview_lora(tiny, training, preview):
    folder = tiny("sdxl")
    helper, quick = (make_file(folder, kind, f"{kind}.safetensors") for kind in (training, preview))
    options = options_for(folder, **SAMPLING, sample_steps=3, checkpoint_every=1)
    graft("train", **options, training_adapter=helper, preview_lora=quick)
    assert_loss_matches(patched(folder, helper, FIRST), 2)
    assert_preview_matches(patched(folder, quick, RESULT), folder)


def test_the_layers_of_a_dora_that_are_only_kept_go_into_either_layout(tiny):
    """Without Graft's mark, magnitudes are over the adapted rows, which ComfyUI does not know."""
    folder = tiny("klein")
    tensors = load_file(make_file(folder, "output-dora", pattern="^diffusion_model"))
    save_file(tensors, "unmarked.safetensors")
    graft("train", **continuing(folder, "unmarked.safetensors", checkpoint_every=1))
    assert_loss_matches(patched(folder, FIRST), 2)

    options = {"output": "other", "trace": "other-trace", "layout": "diffusers", "steps": 1}
    graft("train", **continuing(folder, FIRST, **options))
    assert_loss_matches(patched(folder, FIRST), 1, "other-trace")


@pytest.mark.parametrize("kind", ["input-dora", full("lokr"), full("differences")])
def test_memory_settings_and_resuming_change_nothing(tiny, kind):
    folder = tiny("klein")
    file = Path(make_file(folder, kind)).resolve()
    options = continuing(folder, file, steps=3, dropout=0.1, optimizer="adafactor")
    graft("train", **options | {"output": "whole"})
    graft("train", **options, stop_after=1, recompute="on")
    file.unlink()
    graft("train", output="run", resume=True)
    assert lora("run") == lora("whole")


@pytest.mark.parametrize("kind", ["differences", "input-dora-lokr"])
@pytest.mark.parametrize("device", ["bf16", full("simulated")])
def test_other_precisions_and_devices(tiny, kind, device, monkeypatch):
    folder = tiny("z-image")
    options = continuing(folder, make_file(folder, kind), steps=1, resolution=32)
    graft("train", **options)
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("other-cache").absolute()))
    options |= {"output": "other", "trace": "other-trace"}
    if device == "simulated":
        on_cuda("train", **options, precision="fp32")
    else:
        graft("train", **options, precision=device)

    cpu, other = (traced_step(1, name) for name in ("trace", "other-trace"))
    everything = [joined(trace.tensors, "^(grad|loss)") for trace in (other, cpu)]
    assert error(*everything) < (TOLERANCE if device == "simulated" else 0.05)


@pytest.mark.full
@pytest.mark.parametrize("kind", ["differences", "input-dora-lokr"])
def test_offloading_changes_nothing(tiny, kind):
    folder = tiny("z-image")
    options = continuing(folder, make_file(folder, kind), steps=1, resolution=32)
    for state in ("off", "on"):
        settings = dict.fromkeys(SPARING, state)
        on_cuda("train", **options | settings | {"output": state}, precision="fp32")
    assert lora("on") == lora("off")


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("z-image", "diffusion_model.", "transformer._orig_mod."),
        ("z-image", "diffusion_model.", "module.base_model.model.model.diffusion_model."),
        ("z-image", "diffusion_model.", "pipe.dit."),
        ("z-image", "diffusion_model.", "lora_unet__"),
        ("z-image", ".attention.", "._checkpoint_wrapped_module.attention."),
        ("z-image", "text_encoders.", "text_encoders.qwen3_4b."),
        ("z-image", "text_encoders.transformer.", "lora_te_"),
        ("sdxl", "text_encoders.clip_l.transformer.", "lora_te_"),
        ("sdxl", "text_encoders.clip_g.transformer.", "text_encoder_2."),
    ],
)
def test_the_prefixes_of_wrappers(tiny, name, old, new):
    folder = tiny(name)
    tensors = load_file(make_file(folder, "lora", pattern=r"\.layers\.0\."))
    assert any(old in key for key in tensors)
    save_file({key.replace(old, new): x for key, x in tensors.items()}, "wrapped.safetensors")
    trace = sample(folder, lora="wrapped.safetensors")
    assert_sample_matches(patched(folder, "theirs.safetensors"), trace)


def test_lycoris_norms_and_a_lora_on_wans_patch_embedding(tiny):
    folder = tiny("wan")
    tensors = load_file(make_file(folder, "differences", pattern=r"norm3"))
    weight = weights_of(folder)["diffusion_model.patch_embedding.weight"]
    tensors |= {f"diffusion_model.patch_embedding.{k}": x for k, x in low_rank(weight).items()}
    save_file(tensors, "plain.safetensors")
    respelled = {k.replace("diff_b", "b_norm"): x for k, x in tensors.items()}
    save_file({re.sub("diff$", "w_norm", k): x for k, x in respelled.items()}, "norms.safetensors")
    graft("train", **options_for(folder, training_adapter="norms.safetensors", steps=1))
    assert_loss_matches(patched(folder, "plain.safetensors"), 1)

    table = patched(folder).pipeline.text_encoder.shared.weight
    save_file({"text_encoders.transformer.shared.diff": table}, "table.safetensors")
    options = options_for(folder, training_adapter="table.safetensors", output="other")
    assert "shared" in refusal("train", **options)


@pytest.mark.parametrize("use", ["init_lora", "training_adapter"])
def test_a_bundled_embedding_is_left_out_and_named(tiny, use):
    folder = tiny("sdxl")
    file = make_file(folder, "lora", pattern="middle_block")
    bundle = {"bundle_emb.zork.clip_l": torch.ones(1, 8), "bundle_emb.zork.clip_g": torch.ones(8)}
    save_file(load_file(file) | bundle, "bundled.safetensors")
    said = notices(events(**options_for(folder, steps=1, **{use: "bundled.safetensors"})))
    assert "left out as in ComfyUI: 2, such as “bundle_emb.zork" in said
    assert_loss_matches(patched(folder, file), 1)
    assert not [key for key in load_file(RESULT) if "bundle" in key]


def test_what_cannot_be_continued_names_the_remedy(tiny):
    folder = tiny("sdxl")
    options = continuing(folder, make_file(folder, "lora", pattern="^text_encoders.*q_proj"))
    assert "--train-text-encoder on" in refusal("train", **options)
    graft("train", **options | {"steps": 1, "train_text_encoder": "on"})

    options = continuing(folder, make_file(folder, "input-dora"), output="other")
    assert "Set --layout to auto" in refusal("train", **options, layout="diffusers")


def test_an_export_has_no_caption_prompt_or_local_path(tiny, tmp_path):
    folder = tiny("klein")
    files = {
        use: tmp_path / make_file(folder, "lora", f"{use}.safetensors", r"single_blocks\.0")
        for use in ("init_lora", "training_adapter", "preview_lora")
    }
    options = options_for(folder, **SAMPLING, **files, sample_steps=1, prompt="default caption")
    graft("train", **options | {"images": tmp_path / "images", "negative_prompt": "unwanted"})
    with safe_open(RESULT, "pt") as file:
        text = "\n".join(file.metadata().values())
    private = ["red star", MEDIUM, "default caption", "unwanted", "image0"]
    assert not [word for word in [*private, str(tmp_path), str(folder.parent)] if word in text]


@pytest.mark.parametrize("kind", ["differences", "input-dora-lokr"])
def test_a_batch_of_two_and_weights_in_8_bits(tiny, kind):
    """In a batch, the two streams meet at a seam."""
    folder = tiny("klein")
    file = make_file(folder, kind)
    options = continuing(folder, file, batch_size=2, steps=1)
    dataset([SHORT, MEDIUM])
    graft("train", **options)
    trace, replay = traced_step(1), patched(folder, file)
    losses = [sample_loss(replay, caption, batch) for caption, batch in samples(trace)]
    assert_small({"loss": error(trace["loss"], torch.cat(losses).mean())})

    graft("train", **options | {"output": "small", "trace": "small-trace", "weights": "int8"})
    assert 0 < error(traced_step(1, "small-trace")["loss"], trace["loss"]) < 0.01


def test_diff_m_is_left_out_as_in_comfyui(tiny):
    folder, block = tiny("wan"), "diffusion_model.blocks.0"
    table = weights_of(folder)[f"{block}.modulation"]
    change = torch.randn(table.shape, generator=torch.Generator().manual_seed(0))
    options = {"model": folder, "prompt": "a", "resolution": 32, "frames": 1, "sample_steps": 2}
    graft("sample", **options, output="plain.png")
    known = {f"{block}.modulation.diff": change}
    save_file(known, "known.safetensors")
    save_file(known | {f"{block}.diff_m": -change}, "both.safetensors")
    graft("sample", **options, lora="known.safetensors", output="known.png")
    said = graft("sample", **options, lora="both.safetensors", output="both.png")
    assert f"left out as in ComfyUI: 1, such as “{block}.diff_m”" in said.stdout + said.stderr
    plain, one, both = (Image.open(f"{name}.png").tobytes() for name in ("plain", "known", "both"))
    assert plain != one == both
