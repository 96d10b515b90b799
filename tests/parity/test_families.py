"""The image models after Stable Diffusion against diffusers and peft, on tiny random models."""

import json
import math
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from comparing import TOLERANCE, assert_sample_matches, assert_small, assert_step_matches, replay_of
from files import edit_json
from gpu import on_cuda
from harness import ROOT, full, mostly_full, refusal, report
from reference.families import FAMILIES, QUICK_VARIANTS, VARIANTS
from reference.replay import relative_error
from reference.replay_families import error, references
from tiny_data import ENDLESS, LONG, MEDIUM, SHORT, TALL, WIDE, dataset, save_image
from traced import assert_loss_falls, sample, traced_step, train, training
from weight_changes import assert_loads_as_trained, lora_layers


def assert_layers_are(choice, replay):
    """Every q, k, v and out is adapted; beyond `attention`, every feed-forward layer is too."""
    pattern = r"\.to_(q|k|v|out|out\.0|qkv_mlp_proj)$|\.proj\.[qkvo]$"
    if choice != "attention":
        pattern += (
            r"|\.(add_[qkv]_proj|to_add_out)$|\.(ff|ff_context|feed_forward|..._mlp)\.|\.ffn_"
        )
    for path, layer in replay.denoiser.named_modules():
        is_idle = re.search(r"image_cond" + r"|text_fusion" * (choice == "attention"), path)
        if isinstance(layer, torch.nn.Linear) and re.search(pattern, path) and not is_idle:
            assert re.search(r"\.(base_layer|lora_[AB]\.default)$", path)
    if choice == "attention":
        assert all(
            re.search(r"\.(attn\d?|attention)\.|\.proj\.[qkvo]$", n)
            for n in lora_layers(replay.pipeline)
        )


def test_every_family_has_a_row_or_a_file():
    folders = {path.parent.name for path in ROOT.glob("core/models/*/family.c")}
    files = {path.stem[5:].replace("_", "-") for path in Path(__file__).parent.glob("test_*.py")}
    assert FAMILIES.keys() < folders <= FAMILIES.keys() | files


@pytest.mark.parametrize("variant", mostly_full(VARIANTS, *QUICK_VARIANTS))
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
    """Z-Image joins tokens at a seam only if the image needs no filling."""
    images = dataset([SHORT, LONG, MEDIUM], (128, 128))
    trace = train(tiny(variant), images, resolution=128, batch_size=3, layers="all")[-1]
    assert_step_matches(tiny(variant), trace)


@pytest.mark.parametrize("variant", ["z-image", "qwen-image", full("klein"), full("flux2-dev")])
def test_captions_of_nearly_the_same_length(tiny, variant):
    trace = train(tiny(variant), dataset([SHORT, MEDIUM]), batch_size=2, layers="all")[-1]
    assert_step_matches(tiny(variant), trace)


# Qwen-Image 2.1's pipeline has no limit.
TRUNCATING = [*(variant for variant in QUICK_VARIANTS if variant != "qwen-2.1"), "flux2-dev"]


@pytest.mark.parametrize(
    "variant",
    mostly_full(TRUNCATING, "klein", "z-image", "qwen-image", "sdxl", "krea2"),
)
def test_a_caption_beyond_the_limit_is_cut(tiny, variant):
    trace = train(tiny(variant), dataset([ENDLESS, SHORT]), batch_size=2)[-1]
    assert trace["text_lengths"].max() == {"sdxl": 3 * 77, "flux3": 560}.get(variant, 512)
    assert_step_matches(tiny(variant), trace)


@pytest.mark.parametrize("variant", [full("flux2-dev"), "qwen-image"])
def test_encoders_as_the_pinned_libraries_save_them(tiny, variant):
    folder = tiny(variant, published=False)
    assert_step_matches(folder, train(folder, dataset([MEDIUM]))[-1])


@pytest.mark.full
@pytest.mark.parametrize("stated", [True, False])
def test_a_tokenizer_that_pads_on_the_left(tiny, stated):
    """FLUX.2 dev does, in diffusers and ComfyUI, whether or not its tokenizer's config says so."""
    folder = shutil.copytree(tiny("flux2-dev"), Path("model"))
    path = folder / "tokenizer" / "tokenizer_config.json"
    edit_json(path, lambda config: config.pop("padding_side"))
    if stated:
        edit_json(path, padding_side="left")
    trace = train(folder, dataset([MEDIUM]))[-1]
    edit_json(path, padding_side="left")
    assert assert_step_matches(folder, trace).pipeline.tokenizer.padding_side == "left"


@pytest.mark.parametrize(
    ("variant", "count", "batch"),
    [
        ("klein", 1, 1),
        ("klein", 2, 2),
        full("flux2-dev", 1, 2),
        full("flux2-dev", 2, 1),
        ("flux1-kontext", 1, 2),
        full("flux1-kontext", 2, 1),
        ("flux3", 2, 2),
        ("qwen-2.1", 2, 2),
        full("qwen-2.1", 1, 1),
        ("qwen-edit-2511", 2, 2),
        full("qwen-edit-2511", 1, 1),
        full("qwen-edit-2509", 1, 2),
        full("flux3", 1, 1),
        full("flux3-distilled", 1, 2),
    ],
)
def test_image_to_image(tiny, variant, count, batch):
    images = dataset([SHORT, LONG][:batch])
    for index in range(batch):
        for place in range(count):
            suffix = f"_{place}" if count > 1 else ""
            save_image(f"sources/image{index}{suffix}.png", WIDE, 10 + 2 * index + place)
    options = {"reference_images": "sources", "batch_size": batch, "layers": "linear"}
    trace = train(tiny(variant), images, **options)[-1]

    assert len(references(trace, "pixels")) == len(references(trace, "latents")) == count
    assert all(error(pixels, trace["pixels"]) > 0.5 for pixels in references(trace, "pixels"))
    assert_step_matches(tiny(variant), trace)


@pytest.mark.parametrize("variant", ["qwen-2.1", full("qwen-edit-2511")])
def test_edits_with_one_caption_share_no_cached_text(tiny, variant):
    """The second run finds the first one's entries, and one of its sources has changed."""
    images = dataset([SHORT, SHORT])
    for index in range(2):
        save_image(f"sources/image{index}.png", WIDE, 10 + index)
    options = {"reference_images": "sources", "batch_size": 2, "hold_out": 0}
    first = train(tiny(variant), images, **options)[-1]
    assert error(first["text"][0], first["text"][1]) > 0.01

    save_image("sources/image1.png", WIDE, 12)
    second = train(tiny(variant), images, **options, output="again")[-1]
    assert_step_matches(tiny(variant), second)


def test_transparency_is_learned_and_sampled(tiny):
    path = Path(dataset([SHORT])) / "image0.png"
    image = Image.open(path).convert("RGBA")
    image.putalpha(Image.linear_gradient("L").resize(image.size))
    image.save(path)
    trace = train(tiny("qwen-2.1"), path.parent)[-1]

    alpha = trace["pixels"][0, 3]
    assert alpha[0].max() < -0.8 and alpha[-1].min() > 0.8
    assert_step_matches(tiny("qwen-2.1"), trace)
    sample(tiny("qwen-2.1"), resolution=64)
    assert Image.open("out.png").mode == "RGBA"


@pytest.mark.parametrize("variant", mostly_full(QUICK_VARIANTS, "qwen-2.1", "anima"))
def test_an_empty_caption(tiny, variant):
    trace = train(tiny(variant), dataset([SHORT]), caption_dropout=1)[-1]
    assert json.loads(trace.metadata["captions"]) == [""]
    assert_step_matches(tiny(variant), trace)


def test_references_are_cropped_and_flipped_with_their_target(tiny):
    """The first reference is a copy of the target, and the second its negative."""
    images = dataset([SHORT], (150, 100))
    image = np.asarray(Image.open("images/image0.png"))
    Path("sources").mkdir()
    for place, pixels in enumerate((image, 255 - image)):
        Image.fromarray(pixels).save(f"sources/image0_{place}.png")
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


def test_sdxl_is_told_the_size_of_the_image(tiny):
    trace = train(tiny("sdxl"), dataset([SHORT]), steps=1)[-1]
    original, _, target = trace["time_ids"].view(3, 2).tolist()
    assert original == [WIDE[1], WIDE[0]] and target == list(trace["pixels"].shape[2:])


def test_sdxl_clip_skip(tiny):
    trace = train(tiny("sdxl"), dataset([SHORT, LONG]), batch_size=2, clip_skip=3)[-1]
    assert_step_matches(tiny("sdxl"), trace, clip_skip=3)


def test_options_override_the_scheduler(tiny):
    options = {"prediction": "velocity", "zero_snr": "on"}
    overrides = {"prediction_type": "v_prediction", "rescale_betas_zero_snr": True}
    trace = train(tiny("sdxl"), dataset([SHORT, MEDIUM]), batch_size=2, **options)[-1]
    assert_step_matches(tiny("sdxl"), trace, scheduler_overrides=overrides)

    replay = replay_of(tiny("sdxl"), scheduler_overrides=overrides)
    assert_sample_matches(replay, sample(tiny("sdxl"), **options))


@pytest.mark.parametrize(
    ("variant", "layers", "guidance", "negative"),
    [
        ("klein", "all", 4, ""),
        full("klein-distilled", "attention", 1, ""),
        full("flux2-dev", "linear", 2.5, ""),
        ("z-image", "all", 3, "blue"),
        full("z-image-turbo", "attention", 0, ""),
        ("qwen-image", "all", 4, ""),
        ("sdxl", "all", 5, ""),
        full("sdxl-v", "attention", 3, "blue"),
        ("krea2", "all", 4.5, ""),
        full("krea2-turbo", "attention-mlp", 0, ""),
        ("flux1-dev", "all", 3.5, ""),
        full("flux1-schnell", "attention", 1, ""),
        full("flux1-kontext", "attention-mlp", 2.5, ""),
        ("chroma", "all", 5, ""),
        ("flux3", "all", 3.5, "blue"),
        ("flux3-distilled", "attention", 1, ""),
        ("anima", "all", 4, ""),
        ("moss", "all", 3, "blue"),
        full("moss", "attention", 1, ""),
        ("qwen-2.1", "all", 3, ""),
        full("qwen-2.1", "attention-mlp", 1, ""),
        full("klein", "attention", 3, "blue"),
        full("z-image", "linear", 0.5, ""),
        full("qwen-image", "attention", 3, LONG),
        full("qwen-image", "linear", 1, ""),
    ],
)
def test_sample_with_the_exported_file(tiny, caplog, variant, layers, guidance, negative):
    """The file of step 2 holds the LoRA that the trace of step 3 starts from."""
    folder, lora = tiny(variant), Path("run/checkpoints/step-000002.safetensors")
    options = {"layers": layers, "learning_rate": 0.01, "checkpoint_every": 2}
    trained = train(folder, dataset([SHORT]), **options)[-1]
    options = {"negative_prompt": negative} if negative else {}
    options |= {"resolution": 96} if variant == "qwen-2.1" else {}  # a multiple of 32
    trace = sample(folder, lora=lora, guidance=guidance, **options)
    assert float(trace.metadata["guidance_scale"]) == guidance

    replay = replay_of(folder)
    plain, _ = replay.sample(trace, MEDIUM, negative)
    assert_loads_as_trained(replay, lora, trained, caplog)
    adapted = assert_sample_matches(replay, trace, negative=negative)
    assert relative_error(plain, adapted) > 100 * TOLERANCE


@pytest.mark.parametrize(
    ("variant", "sizes"),
    [
        ("klein", [(96, 64)]),
        full("flux2-dev", [(64, 96), (64, 96)]),
        full("flux1-kontext", [(96, 64)]),
        full("flux3", [(64, 96), (96, 64)]),
        full("qwen-2.1", [(96, 64), (64, 96)]),
        full("qwen-edit-2511", [(96, 64)]),
        full("qwen-edit-2509", [(96, 64)]),
    ],
)
def test_sample_with_references(tiny, variant, sizes):
    paths = [save_image(f"sources/{index}.png", size, index) for index, size in enumerate(sizes)]
    trace = sample(tiny(variant), reference=paths, resolution=96 if "qwen" in variant else 80)

    height, width = trace["noise"].shape[2:]
    assert (width > height) == (sizes[0][0] > sizes[0][1]) and width != height
    assert len(references(trace, "pixels")) == len(sizes)
    assert_sample_matches(replay_of(tiny(variant)), trace)


def test_flux3_takes_its_distilled_twin_for_samples(tiny):
    """That has one more embedder, and this one fewer blocks too."""
    twin = shutil.copytree(tiny("flux3-distilled"), Path("twin"))
    options = {"model": tiny("flux3"), "preview_model": twin, "sample_prompt": SHORT}
    assert "--preview-model" in refusal("plan", **options)
    shutil.rmtree(twin / "transformer")
    deeper = replay_of(tiny("flux3")).denoiser
    type(deeper).from_config(deeper.config, flow_map=True).save_pretrained(twin / "transformer")
    assert "preview" in report("plan", **options)["phase_bytes"]


def test_sample_sdxl_with_a_long_prompt(tiny):
    trace = sample(tiny("sdxl"), prompt=LONG)
    assert_sample_matches(replay_of(tiny("sdxl")), trace, LONG)


def one_image(tiny, variant, caption):
    """The model, dataset and options of a run. "image-to-image" is Klein with a reference."""
    options = {"images": dataset([caption]), "resolution": 64 if variant == "qwen-2.1" else 48}
    if variant == "image-to-image":
        options["reference_images"] = save_image("sources/image0.png", WIDE, 9).parent
    return tiny(variant.replace("image-to-image", "klein")), options


@pytest.mark.parametrize(
    "variant", mostly_full([*VARIANTS, "image-to-image"], "image-to-image", "qwen-image", "sdxl")
)
def test_a_step_on_the_simulated_gpu_matches_the_cpu(tiny, variant, monkeypatch):
    folder, options = one_image(tiny, variant, MEDIUM)
    options |= {"steps": 1, "layers": "all", "precision": "fp32"}
    on_cuda("train", **training(folder, **options, output="gpu", trace="gpu-trace"))
    # With the GPU's cache, the encoders would not run.
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("cpu-cache").absolute()))
    (cpu,), gpu = train(folder, **options, device="cpu"), traced_step(1, "gpu-trace")
    assert gpu.tensors.keys() == cpu.tensors.keys()
    for trace in (cpu, gpu):
        trace.tensors["text"] = trace["text"][:, : int(trace["text_lengths"])]
    assert_small({name: error(gpu[name], cpu[name]) for name in cpu.tensors})


@pytest.mark.parametrize("variant", mostly_full([*VARIANTS, "image-to-image"], *QUICK_VARIANTS))
def test_training_on_one_image_lowers_its_loss(tiny, variant):
    folder, options = one_image(tiny, variant, SHORT)
    assert_loss_falls(folder, **options)
