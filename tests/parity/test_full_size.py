"""The published sizes: their configs, blocks of their width, and what weights can be had."""

import json
import shutil
from pathlib import Path

import pytest
import torch
import transformers
from PIL import Image

from comparing import TOLERANCE, assert_step_matches, replay_of
from files import read_json
from harness import GIB, report
from published import assemble, download_smollm, download_vae, skeleton
from reference import tiny_parts, wan
from reference.models import load_pipeline
from reference.replay_families import Sdxl, error
from tiny_data import LONG, MEDIUM, clips, dataset, save_image
from traced import sample, train


def text_parameters(folder, layers):
    """Of the text model alone, without the layers after the last one that is read."""
    config = transformers.AutoConfig.from_pretrained(folder)
    projected = config.architectures == ["CLIPTextModelWithProjection"]
    with torch.device("meta"):
        if projected:
            model = transformers.CLIPTextModelWithProjection(config)
        elif config.model_type == "qwen2_5_vl":
            model = transformers.Qwen2_5_VLTextModel(config.text_config)
        else:
            model = transformers.AutoModel.from_config(config.get_text_config())
    return sum(
        tensor.numel()
        for name, tensor in model.named_parameters()
        if "layers." not in name or int(name.split("layers.")[1].split(".")[0]) < layers
    )


@pytest.mark.parametrize(
    ("name", "billions", "text_layers"),
    [
        ("sd15", 0.860, [12]),
        ("sd21", 0.866, [23]),
        ("sdxl", 2.567, [11, 32]),
        ("klein-4b", 3.876, [27]),
        ("klein-9b", 9.079, [27]),
        ("flux2-dev", 32.223, [30]),
        ("z-image-turbo", 6.155, [35]),
        ("z-image", 6.155, [35]),
        ("qwen-image", 20.430, [28]),
    ],
)
def test_plan_counts_the_published_parameters(shared, name, billions, text_layers):
    folder = assemble(shared, name)
    plan = report("plan", model=folder)
    counts = plan["parameters"]

    denoiser = skeleton(folder / ("unet" if name.startswith("sd") else "transformer"))
    assert counts["denoiser"] == denoiser.num_parameters()
    assert round(counts["denoiser"] / 1e9, 3) == billions
    assert plan["flops_per_step"] > counts["denoiser"]

    # The margin is for a final norm that is never applied, and for batch-norm statistics.
    encoders = zip(sorted(folder.glob("text_encoder*")), text_layers, strict=True)
    text = sum(text_parameters(encoder, layers) for encoder, layers in encoders)
    assert counts["text_encoder"] == pytest.approx(text, rel=1e-5)
    assert counts["vae"] == pytest.approx(still_parameters(skeleton(folder / "vae")), rel=1e-5)


@pytest.mark.parametrize(
    ("name", "billions", "gib"),
    [
        ("anima", 2.0, 3),
        ("flux3", 5.5, 5),
        ("moss", 5.1, 5),
        ("qwen-2.1", 7.1, 5),
        ("chroma", 8.9, 5),
        ("flux1-dev", 11.9, 5),
        ("flux1-schnell", 11.9, 5),
        ("krea2", 12.8, 5),
        ("qwen-edit-2511", 20.4, 8),
    ],
)
def test_a_newer_model_has_its_parameters_and_fits_a_small_gpu(shared, name, billions, gib):
    folder = assemble(shared, name)
    options = {"resolution": 1024, "layers": "attention-mlp", "sample_prompt": "a cat"}
    if "edit" in name:
        options["images"] = dataset([MEDIUM], (1024, 1024))
        options["reference_images"] = save_image("sources/image0.png", (1024, 1024), 1).parent
        options["reference"] = "sources/image0.png"
    plan = report("plan", model=folder, device="cuda", vram=gib, ram=64, **options)

    assert plan["parameters"]["denoiser"] == skeleton(folder / "transformer").num_parameters()
    assert round(plan["parameters"]["denoiser"] / 1e9, 1) == billions
    assert plan["fits"] and plan["vram_bytes"] + plan["driver_bytes"] <= gib * GIB


def still_parameters(vae):
    """On one frame, a video VAE uses one slice of each 3D kernel, and never resamples time."""
    used = [tensor for name, tensor in vae.named_parameters() if "time_conv" not in name]
    return sum((tensor[:, :, -1] if tensor.dim() == 5 else tensor).numel() for tensor in used)


def with_denoiser(base, part, denoiser, randomise=tiny_parts.randomise):
    """A copy of a tiny model around another denoiser, which gets random weights in bf16."""
    folder = shutil.copytree(base, Path("changed"), ignore=shutil.ignore_patterns(part))
    torch.manual_seed(0)
    randomise(denoiser.to_empty(device="cpu")).bfloat16().save_pretrained(folder / part)
    return folder


ONE_BLOCK = {
    "klein": ("flux2-klein/4B/transformer", {"num_layers": 1, "num_single_layers": 1}),
    "z-image-turbo": ("z-image/turbo/transformer", {"n_layers": 1, "n_refiner_layers": 1}),
    "qwen-image": ("qwen-image/transformer", {"num_layers": 1}),
    "qwen-edit-2511": ("qwen-image/edit-2511/transformer", {"num_layers": 1}),
    "qwen-2.1": (
        "qwen-image-2.1/transformer",
        {"num_layers": 1, "in_channels": 8, "out_channels": 8},
    ),
    "krea2": (
        "krea2/raw/transformer",
        {"num_layers": 1, "text_num_attention_heads": 3, "text_num_key_value_heads": 3},
    ),
    "flux1-dev": ("flux1/dev/transformer", {"num_layers": 1, "num_single_layers": 1}),
    "chroma": ("chroma/transformer", {"num_layers": 1, "num_single_layers": 1}),
    "flux3": ("flux3-klein/base/transformer", {"num_layers": 1, "num_single_layers": 1}),
    "anima": ("anima/transformer", {"num_layers": 1}),
    "moss": ("moss-image/base/transformer", {"num_layers": 1}),
    "sdxl": (
        "sdxl/unet",
        {
            "layers_per_block": 1,
            "transformer_layers_per_block": 1,
            "projection_class_embeddings_input_dim": 20 + 6 * 256,
        },
    ),
}
TEXT_WIDTHS = {"joint_attention_dim", "cap_feat_dim", "cross_attention_dim", "context_in_dim"}
TEXT_WIDTHS |= {"text_hidden_dim", "pooled_projection_dim", "text_embed_dim", "text_dim"}


@pytest.mark.full
@pytest.mark.parametrize("variant", ONE_BLOCK)
def test_blocks_of_full_width(shared, tiny, variant):
    source, changes = ONE_BLOCK[variant]
    part = Path(source).name
    small = json.loads((tiny(variant) / part / "config.json").read_text())
    changes = changes | {key: small[key] for key in small.keys() & TEXT_WIDTHS}
    denoiser = skeleton(shared / "model-configs" / source, **changes)
    folder = with_denoiser(tiny(variant), part, denoiser)
    try:
        options = {"steps": 2, "learning_rate": 1e-3, "layers": "linear", "precision": "fp32"}
        assert_step_matches(folder, train(folder, dataset([MEDIUM]), **options)[-1])
    finally:
        shutil.rmtree(folder)


@pytest.mark.full
@pytest.mark.parametrize(
    ("variant", "source", "part", "timesteps"),
    [
        ("wan-a14b", "t2v-A14B", "transformer_2", {"max_timestep": 875}),
        ("wan-5b-i2v", "ti2v-5B", "transformer", {}),
    ],
)
def test_wan_blocks_of_full_width(shared, tiny, variant, source, part, timesteps):
    sizes = read_json(shared / f"model-configs/wan2.2/native/{source}.json")
    changes = {"num_layers": 1, "num_attention_heads": sizes["num_heads"]}
    changes |= {
        "attention_head_dim": sizes["dim"] // sizes["num_heads"],
        "ffn_dim": sizes["ffn_dim"],
    }
    denoiser = skeleton(tiny(variant) / part, **changes)
    folder = with_denoiser(tiny(variant), part, denoiser, wan.randomise)
    try:
        options = {"steps": 2, "learning_rate": 1e-3, "layers": "linear", "precision": "fp32"}
        trace = train(folder, clips([MEDIUM]), **options, frames=5, resolution=64, **timesteps)[-1]
        assert {name.split(".")[0] for name in trace.modules()} == {part}
        assert_step_matches(folder, trace)
    finally:
        shutil.rmtree(folder)


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    """A published decoder without its tokenizer."""
    names = ["config.json", "model.safetensors"]
    source, folder = download_smollm(names), tmp_path_factory.mktemp("llama")
    for name in names:
        (folder / name).symlink_to(Path(source, name))
    return folder


@pytest.mark.full
@pytest.mark.parametrize(
    ("precision", "bound"), [("fp32", TOLERANCE), ("fp16", 1e-2), ("bf16", 5e-2)]
)
def test_the_decoder_on_published_weights(tiny, llama, precision, bound):
    encoder = transformers.AutoModelForCausalLM.from_pretrained(llama, dtype=torch.float32)
    width = 3 * encoder.config.hidden_size
    denoiser = skeleton(tiny("klein") / "transformer", joint_attention_dim=width)
    folder = with_denoiser(tiny("klein"), "transformer", denoiser)
    (trace,) = train(folder, dataset([LONG]), text_encoder=llama, precision=precision, steps=1)

    replay = replay_of(folder)
    replay.pipeline.text_encoder = encoder.requires_grad_(False)
    expected = replay.encode_text(LONG).rows
    assert expected.abs().max() > 1000

    # Row by row, or the outliers of the first would hide all the others.
    errors = torch.tensor(list(map(error, trace["text"][0], expected[0])))
    print(f"mean {errors.mean():.1e}, worst {errors.max():.1e}")
    assert len(errors) == 512 and errors.mean() < bound and trace["loss"].isfinite()


@pytest.mark.full
def test_the_published_sdxl_vae_in_fp16(tiny, tmp_path, monkeypatch):
    """Its activations overflow fp16, so Graft has to compute it in another type."""
    options = {"vae": "stabilityai/sdxl-vae", "precision": "fp16"}
    vae = download_vae(tmp_path / "hub", monkeypatch, model=tiny("sdxl"), resolution=32, **options)
    replay = Sdxl(load_pipeline(tiny("sdxl"), vae=vae))
    (trace,) = train(tiny("sdxl"), dataset([MEDIUM]), steps=1, **options)
    assert error(trace["latent_mean"], replay.encode_image(trace["pixels"])) < 2e-2

    latents = sample(tiny("sdxl"), **options)["latents"]
    expected = vae.decode(latents / vae.config.scaling_factor).sample.clamp(-1, 1)
    image = replay.pipeline.image_processor.preprocess(Image.open("out.png"))
    assert error(image, expected) < 5e-2


@pytest.mark.parametrize(("name", "family", "side"), [("sd15", "sd1", 512), ("sd21", "sd2", 768)])
def test_full_size_configs_plan_with_the_published_parameter_count(shared, name, family, side):
    folder = shared / "model-configs" / name
    plan = report("plan", model=folder)
    assert (plan["family"], plan["resolution"]) == (family, side)
    assert plan["ram"]["weights_bytes"] == 4 * skeleton(folder / "unet").num_parameters()
