"""FLUX.2, Z-Image, Qwen-Image and SDXL against diffusers and peft, on tiny random models."""

import json
import logging
import math
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from diffusers.training_utils import (
    compute_density_for_timestep_sampling,
    compute_loss_weighting_for_sd3,
)
from peft.tuners.lora import LoraLayer
from PIL import Image

from harness import ROOT, command, full, graft, metrics, mostly_full, report
from reference import models
from reference.families import VARIANTS, load_pipeline
from reference.replay import read_trace, relative_error
from reference.replay_families import (
    clip_pieces,
    error,
    references,
    replay_for,
    samples,
    step_errors,
)

TOLERANCE = 1e-4
WIDE, TALL = (140, 100), (100, 140)

# With any of the templates, the first two stay below 64 tokens and the third goes beyond.
SHORT, MEDIUM = "a red star", "A red Star, on blue!"
LONG = "zwölf Boxkämpfer 🥊 jagen 2048 猫,\n  it's over the dyke; " * 2 + "cafe\u0301 [IMG] one"
ENDLESS = "a red star on blue, " * 90 + "one"


def draw(path, size, seed):
    path.parent.mkdir(exist_ok=True)
    coarse = np.random.default_rng(seed).integers(30, 226, (7, 7, 3), dtype=np.uint8)
    Image.fromarray(coarse).resize(size, Image.Resampling.BILINEAR).save(path)
    return path


def dataset(captions, size=WIDE):
    """Pictures of one size, so that they share a batch."""
    for index, caption in enumerate(captions):
        path = draw(Path(f"images/picture{index}.png"), size, index)
        path.with_suffix(".txt").write_text(caption)
    return "images"


def training(model, images, **options):
    defaults = {"model": model, "images": images, "output": "run", "trace": "trace", "steps": 3}
    defaults |= {"resolution": 96, "batch_size": 1, "rank": 7, "alpha": 5, "learning_rate": 0.002}
    defaults |= {"schedule": "constant", "warmup": 0, "validate_every": 0, "sample_every": 0}
    return defaults | options


def train(model, images, **options):
    """The trace of every step."""
    options = training(model, images, **options)
    graft("train", **options)
    steps = range(1, options["steps"] + 1)
    return [read_trace(f"{options['trace']}/step-{step}.safetensors") for step in steps]


def assert_small(errors):
    worst = max(errors, key=errors.get)
    print(f"worst of {len(errors)}: {worst}, {errors[worst]:.1e}")
    beyond = {name: f"{value:.1e}" for name, value in errors.items() if not value < TOLERANCE}
    assert not beyond, list(beyond.items())[:8]


def assert_step_matches(folder, trace, **settings):
    """While B is zero, so is the gradient of A. Only a layer that feeds nothing may stay so."""
    live = [name for name in trace.modules() if trace[f"grad.{name}.B"].any()]
    assert live and all(trace[f"lora.{name}.B"].abs().mean() > 1e-4 for name in live)
    replay = replay_for(load_pipeline(folder), **settings)
    assert_small(step_errors(replay, trace))
    return replay


def adapted_layers(replay):
    return {
        f"{replay.component}.{path}": layer
        for path, layer in replay.denoiser.named_modules()
        if isinstance(layer, LoraLayer)
    }


def assert_layers_are(choice, replay):
    """Every q, k, v and out is adapted; beyond `attention`, every feed-forward layer is too."""
    pattern = r"\.to_(q|k|v|out|out\.0|qkv_mlp_proj)$"
    if choice != "attention":
        pattern += r"|\.(add_[qkv]_proj|to_add_out)$|\.(ff|ff_context|feed_forward|..._mlp)\."
    missed = [
        path
        for path, layer in replay.denoiser.named_modules()
        if isinstance(layer, torch.nn.Linear)
        and re.search(pattern, path)
        and not re.search(r"\.(base_layer|lora_[AB]\.default)$", path)
    ]
    assert not missed
    assert choice != "attention" or all(
        re.search(r"\.(attn\d?|attention)\.", name) for name in adapted_layers(replay)
    )


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("batch", [full(1), 2])
def test_text_latents_loss_and_gradients(tiny, variant, batch):
    layers = ["attention", "linear", "all"][(VARIANTS.index(variant) + batch) % 3]
    captions, size = ([MEDIUM], TALL) if batch == 1 else ([SHORT, LONG], WIDE)
    trace = train(tiny(variant), dataset(captions, size), batch_size=batch, layers=layers)[-1]

    assert len(set(json.loads(trace.metadata["captions"]))) == batch
    height, width = trace["pixels"].shape[2:]
    assert height > width if batch == 1 else height < width
    assert_layers_are(layers, assert_step_matches(tiny(variant), trace))


@pytest.mark.parametrize("variant", ["z-image", full("qwen-image"), full("klein")])
def test_three_samples_of_whole_runs_of_tokens(tiny, variant):
    """Z-Image joins tokens at a seam only if the picture needs no filling."""
    images = dataset([SHORT, LONG, MEDIUM], (128, 128))
    trace = train(tiny(variant), images, resolution=128, batch_size=3, layers="all")[-1]
    assert_step_matches(tiny(variant), trace)


@pytest.mark.parametrize("variant", ["z-image", "qwen-image", full("klein"), full("flux2-dev")])
def test_captions_of_nearly_the_same_length(tiny, variant):
    trace = train(tiny(variant), dataset([SHORT, MEDIUM]), batch_size=2, layers="all")[-1]
    assert_step_matches(tiny(variant), trace)


@pytest.mark.parametrize("variant", ["klein", full("flux2-dev"), "z-image", "qwen-image", "sdxl"])
def test_a_caption_beyond_the_limit_is_cut(tiny, variant):
    trace = train(tiny(variant), dataset([ENDLESS, SHORT]), batch_size=2)[-1]
    assert trace["text_lengths"].max() == (3 * 77 if variant == "sdxl" else 512)
    assert_step_matches(tiny(variant), trace)


@pytest.mark.parametrize("variant", ["flux2-dev", "qwen-image"])
def test_encoders_as_the_pinned_libraries_save_them(tiny, variant):
    folder = tiny(variant, published=False)
    assert_step_matches(folder, train(folder, dataset([MEDIUM]))[-1])


@pytest.mark.parametrize("stated", [True, False])
def test_a_tokenizer_that_pads_on_the_left(tiny, stated):
    """FLUX.2 dev does, in diffusers and ComfyUI, whether or not its tokenizer's config says so."""
    folder = shutil.copytree(tiny("flux2-dev"), Path("model"))
    path = folder / "tokenizer" / "tokenizer_config.json"
    config = json.loads(path.read_text())
    del config["padding_side"]
    left = config | {"padding_side": "left"}
    path.write_text(json.dumps(left if stated else config))
    trace = train(folder, dataset([MEDIUM]))[-1]
    path.write_text(json.dumps(left))
    assert assert_step_matches(folder, trace).pipeline.tokenizer.padding_side == "left"


@pytest.mark.parametrize(
    ("variant", "count", "batch"),
    [("klein", 1, 1), ("klein", 2, 2), ("flux2-dev", 1, 2), ("flux2-dev", 2, 1)],
)
def test_image_to_image(tiny, variant, count, batch):
    images = dataset([SHORT, LONG][:batch])
    for index in range(batch):
        for place in range(count):
            suffix = f"_{place}" if count > 1 else ""
            draw(Path(f"sources/picture{index}{suffix}.png"), WIDE, 10 + 2 * index + place)
    options = {"reference_images": "sources", "batch_size": batch, "layers": "linear"}
    trace = train(tiny(variant), images, **options)[-1]

    assert len(references(trace, "pixels")) == len(references(trace, "latents")) == count
    assert all(error(pixels, trace["pixels"]) > 0.5 for pixels in references(trace, "pixels"))
    assert_step_matches(tiny(variant), trace)


def test_references_are_cropped_and_flipped_with_their_target(tiny):
    """The first reference is a copy of the target, and the second its negative."""
    images = dataset([SHORT], (150, 100))
    picture = np.asarray(Image.open("images/picture0.png"))
    Path("sources").mkdir()
    for place, pixels in enumerate((picture, 255 - picture)):
        Image.fromarray(pixels).save(f"sources/picture0_{place}.png")
    traces = train(tiny("klein"), images, reference_images="sources", flip=True, steps=8)

    assert any(not torch.equal(trace["pixels"], traces[0]["pixels"]) for trace in traces)
    for trace in traces:
        assert torch.equal(trace["reference_pixels.0"], trace["pixels"])
        assert (trace["reference_pixels.1"] + trace["pixels"]).abs().max() < 2.1 / 127.5


@pytest.mark.parametrize("tokens", [75, 76, 151])
def test_sdxl_captions_at_the_edges_of_a_piece(tiny, tokens):
    trace = train(tiny("sdxl"), dataset([" ".join("a" * tokens)]))[-1]
    assert trace["text_lengths"].item() == 77 * math.ceil(tokens / 75)
    assert_step_matches(tiny("sdxl"), trace)


def test_sdxl_is_told_the_size_of_the_picture(tiny):
    trace = train(tiny("sdxl"), dataset([SHORT]), steps=1)[-1]
    original, _, target = trace["time_ids"].view(3, 2).tolist()
    assert original == [WIDE[1], WIDE[0]] and target == list(trace["pixels"].shape[2:])


def test_sdxl_clip_skip(tiny):
    trace = train(tiny("sdxl"), dataset([SHORT, LONG]), batch_size=2, clip_skip=3)[-1]
    assert_step_matches(tiny("sdxl"), trace, clip_skip=3)


def test_stable_diffusion_clip_skip(sd1):
    trace = train(sd1, dataset([MEDIUM]), steps=1, clip_skip=2)[-1]
    pipeline = models.load_pipeline(sd1)
    encoder = pipeline.text_encoder

    # The pipeline's own clip_skip does this, but fails with the pinned transformers.
    states = encoder(clip_pieces(pipeline.tokenizer, MEDIUM), output_hidden_states=True)
    expected = encoder.final_layer_norm(states.hidden_states[-2])
    assert error(trace["text"], expected) < TOLERANCE


def sample(folder, **options):
    defaults = {"prompt": MEDIUM, "resolution": 80, "sample_steps": 3}
    graft("sample", model=folder, output="out.png", trace="trace", **defaults | options)
    return read_trace("trace/sample.safetensors")


def assert_sample_matches(replay, trace, prompt=MEDIUM, negative=""):
    latents, picture = replay.sample(trace, prompt, negative)
    assert error(trace["latents"], latents) < TOLERANCE
    difference = np.abs(np.asarray(Image.open("out.png")) - np.asarray(picture, dtype=int))
    assert difference.max() <= 1 and difference.mean() < 0.02
    return latents


def test_options_override_the_scheduler(tiny):
    options = {"prediction": "velocity", "zero_snr": "on"}
    overrides = {"prediction_type": "v_prediction", "rescale_betas_zero_snr": True}
    trace = train(tiny("sdxl"), dataset([SHORT, MEDIUM]), batch_size=2, **options)[-1]
    assert_step_matches(tiny("sdxl"), trace, scheduler_overrides=overrides)

    replay = replay_for(load_pipeline(tiny("sdxl")), scheduler_overrides=overrides)
    assert_sample_matches(replay, sample(tiny("sdxl"), **options))


def load_lora(replay, path, caplog):
    """diffusers only logs the keys that match nothing, and to a logger of its own."""
    logger = logging.getLogger("diffusers")
    logger.addHandler(caplog.handler)
    try:
        replay.pipeline.load_lora_weights(path, adapter_name="graft")
    finally:
        logger.removeHandler(caplog.handler)
    assert not re.search("(unexpected|missing|unsupported) keys", caplog.text, re.IGNORECASE)


@pytest.mark.parametrize(
    ("variant", "layers", "guidance", "negative"),
    [
        ("klein", "all", 4, ""),
        full("klein-distilled", "attention", 1, ""),
        ("flux2-dev", "linear", 2.5, ""),
        ("z-image", "all", 3, "blue"),
        full("z-image-turbo", "attention", 0, ""),
        ("qwen-image", "all", 4, ""),
        ("sdxl", "all", 5, ""),
        full("sdxl-v", "attention", 3, "blue"),
        full("klein", "attention", 3, "blue"),
        full("z-image", "linear", 0.5, ""),
        full("qwen-image", "attention", 3, LONG),
        full("qwen-image", "linear", 1, ""),
    ],
)
def test_sample_with_the_exported_file(tiny, caplog, variant, layers, guidance, negative):
    """The file of step 2 holds the adapter that the trace of step 3 starts from."""
    folder, lora = tiny(variant), Path("run/checkpoints/step-000002.safetensors")
    options = {"layers": layers, "learning_rate": 0.01, "checkpoint_every": 2}
    trained = train(folder, dataset([SHORT]), **options)[-1]
    options = {"negative_prompt": negative} if negative else {}
    trace = sample(folder, lora=lora, guidance=guidance, **options)
    assert float(trace.metadata["guidance_scale"]) == guidance

    replay = replay_for(load_pipeline(folder))
    plain, _ = replay.sample(trace, MEDIUM, negative)
    load_lora(replay, lora, caplog)
    loaded, scale = adapted_layers(replay), float(trained.metadata["scale"])
    assert set(loaded) == set(trained.modules())
    for name, layer in loaded.items():
        change = scale * trained[f"lora.{name}.B"] @ trained[f"lora.{name}.A"]
        assert error(layer.get_delta_weight("graft"), change) < TOLERANCE, name

    adapted = assert_sample_matches(replay, trace, negative=negative)
    assert relative_error(plain, adapted) > 100 * TOLERANCE


@pytest.mark.parametrize(
    ("variant", "sizes"), [("klein", [(96, 64)]), ("flux2-dev", [(64, 96), (64, 96)])]
)
def test_sample_with_references(tiny, variant, sizes):
    paths = [draw(Path(f"sources/{index}.png"), size, index) for index, size in enumerate(sizes)]
    trace = sample(tiny(variant), reference=paths)

    height, width = trace["noise"].shape[2:]
    assert (width > height) == (sizes[0][0] > sizes[0][1]) and width != height
    assert len(references(trace, "pixels")) == len(sizes)
    assert_sample_matches(replay_for(load_pipeline(tiny(variant))), trace)


def test_sample_sdxl_with_a_long_prompt(tiny):
    trace = sample(tiny("sdxl"), prompt=LONG)
    assert_sample_matches(replay_for(load_pipeline(tiny("sdxl"))), trace, LONG)


@pytest.mark.parametrize(
    "variant", mostly_full([*VARIANTS, "image-to-image"], "image-to-image", "qwen-image", "sdxl")
)
def test_a_step_on_the_simulated_gpu_matches_the_cpu(tiny, variant, monkeypatch):
    if report("doctor")["kernels"] is None:
        pytest.skip("this build has no CUDA kernels")
    options = {"steps": 1, "resolution": 48, "layers": "all", "precision": "fp32"}
    if variant == "image-to-image":
        variant = "klein"
        options["reference_images"] = draw(Path("sources/picture0.png"), WIDE, 9).parent
    (cpu,) = train(tiny(variant), dataset([MEDIUM]), device="cpu", **options)

    # With the CPU's cache, the encoders would not run.
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("gpu-cache").absolute()))
    options = training(tiny(variant), "images", output="gpu", trace="gpu-trace", **options)
    line = [ROOT / "build-aux" / "simulated-gpu", *command("train", device="cuda", **options)]
    result = subprocess.run(line, capture_output=True, text=True, timeout=1200)
    assert result.returncode == 0, result.stderr

    gpu = read_trace("gpu-trace/step-1.safetensors")
    assert gpu.tensors.keys() == cpu.tensors.keys()
    for trace in (cpu, gpu):
        trace.tensors["text"] = trace["text"][:, : int(trace["text_lengths"])]
    assert_small({name: error(gpu[name], cpu[name]) for name in cpu.tensors})


@pytest.mark.parametrize("variant", [*VARIANTS, "image-to-image"])
def test_training_on_one_picture_lowers_its_loss(tiny, variant):
    options = {"steps": 30, "validate_every": 30, "resolution": 48, "layers": "linear"}
    if variant == "image-to-image":
        variant = "klein"
        options["reference_images"] = draw(Path("sources/picture0.png"), WIDE, 9).parent
    options = training(tiny(variant), dataset([SHORT]), learning_rate=0.01, **options)
    del options["trace"]
    graft("train", **options)

    rows = metrics(Path("run"))
    before, after = (float(row["validation_loss"]) for row in (rows[0], rows[-1]))
    print(f"from {before:.3f} to {after:.3f}")
    assert after < 0.95 * before


def sigmas(traces):
    return torch.cat([trace["timesteps"] for trace in traces]).double() / 1000


def largest_gap(first, second):
    """The Kolmogorov-Smirnov distance between two samples."""
    both = torch.cat([first, second])
    shares = [torch.searchsorted(x.sort().values, both) / len(x) for x in (first, second)]
    return (shares[0] - shares[1]).abs().max()


UNSHIFTED = {"shift": 1, "dynamic_shift": "off"}


@pytest.mark.parametrize(
    ("scheme", "settings"),
    [
        ("logit-normal", {"logit_mean": 0.8, "logit_std": 0.5}),
        full("uniform", {}),
        full("mode", {"mode_scale": 1.29}),
        full("logit-normal", {"logit_mean": -1, "logit_std": 2}),
        full("mode", {"mode_scale": -0.8}),
    ],
)
def test_timesteps_follow_the_distributions_of_the_scripts(tiny, scheme, settings):
    options = {"batch_size": 32, "steps": 32, "resolution": 32, "timesteps": scheme} | UNSHIFTED
    options["hold_out"] = 0
    drawn = sigmas(train(tiny("z-image-turbo"), dataset(["a"] * 32), **options, **settings))
    assert len(drawn) == 1024 and drawn.min() >= 0.001 - 1e-9 and drawn.max() <= 1

    torch.manual_seed(0)
    place = compute_density_for_timestep_sampling(scheme.replace("-", "_"), 200_000, **settings)
    expected = torch.linspace(1, 0.001, 1000).double()[(1000 * place).long().clamp(0, 999)]
    # The right distribution is further away than this once in a thousand seeds.
    assert largest_gap(drawn, expected) < 1.95 / math.sqrt(len(drawn))


@pytest.mark.parametrize(
    ("variant", "shift", "line"),
    [
        ("qwen-image", 2.5, None),
        ("qwen-image", None, (0.9, 8192)),
        ("z-image", None, (1.15, 4096)),
        ("klein", None, (1.15, 4096)),
    ],
)
def test_shift_moves_the_same_draws(tiny, variant, shift, line):
    """A dynamic μ rises from 0.5 at 256 tokens to the end of `line`: its value and tokens there."""
    folder, images = tiny(variant), dataset([SHORT])
    options = {"steps": 4, "timesteps": "uniform"}
    plain = sigmas(train(folder, images, **options, **UNSHIFTED, output="plain"))
    options |= {"shift": shift, "dynamic_shift": "off"} if shift else {"dynamic_shift": "on"}
    traces = train(folder, images, **options)

    if line:
        tokens = traces[0]["pixels"][0, 0].numel() / 16**2
        shift = math.exp(0.5 + (line[0] - 0.5) * (tokens - 256) / (line[1] - 256))
    expected = shift * plain / (1 + (shift - 1) * plain)
    assert sigmas(traces).tolist() == pytest.approx(expected.tolist(), rel=1e-5)


@pytest.mark.parametrize("weighting", ["none", "sigma-sqrt", "cosmap"])
def test_weightings_of_the_scripts(tiny, weighting):
    folder = tiny("z-image-turbo")
    traces = train(folder, dataset([SHORT, MEDIUM]), batch_size=2, weighting=weighting)
    for _, step in (part for trace in traces for part in samples(trace)):
        expected = compute_loss_weighting_for_sd3(weighting.replace("-", "_"), sigmas([step]))
        assert step["loss_weights"].item() == pytest.approx(expected.item(), rel=1e-5)
    assert_step_matches(folder, traces[-1])


def test_norms_are_fused_and_dead_ends_are_dropped(tiny):
    def calls(**options):
        rows = report("plan", model=tiny("qwen-image"), profile=True, **options)["profile"]
        return {row["operation"]: row["calls"] for row in rows if not row["backward"]}

    # Two blocks of two streams have eight gates and four MLPs, but the last text feeds nothing.
    plain = calls()
    assert "rotate" not in plain and plain["modulate"] == 6 and plain["activate"] == 3
    assert calls(layers="linear")["modulate"] > 6
