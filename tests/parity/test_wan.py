"""Wan against diffusers and peft, on tiny random models, and planned at its published sizes."""

import functools
import json
import shutil
import subprocess
from pathlib import Path

import diffusers
import gguf
import numpy as np
import pytest
import torch
import transformers
from diffusers.pipelines.wan.pipeline_wan import prompt_clean
from PIL import Image, ImageSequence
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer

from gpu import on_gpu
from harness import full, graft, lora, metrics, refusal, report
from reference import native, wan
from reference.families import load_pipeline
from reference.replay import read_trace, relative_error
from reference.replay_families import error, step_errors
from test_families import (
    ENDLESS,
    LONG,
    MEDIUM,
    SHORT,
    TOLERANCE,
    adapted_layers,
    assert_small,
    draw,
    load_lora,
    train,
    training,
)
from test_offloading import BLIND, PAIRWISE, WATCHED, column, switches
from test_quantised import rounded, save_gguf
from test_single_files import assert_same
from test_tokenizer import AWKWARD, TEXTS, assert_same_ids, run_probe, tokenize

GIB = 2**30
WIDE = (96, 48)
SMALL = {"resolution": 32, "frames": 5}


@pytest.fixture(autouse=True)
def no_hub(monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    return functools.cache(lambda name: wan.save_tiny(name, tmp_path_factory.mktemp(name)))


def replay(folder):
    """transformers would put rules of its own in place of those in tokenizer.json."""
    tokenizer = transformers.TokenizersBackend.from_pretrained(folder / "tokenizer")
    return wan.Wan(load_pipeline(folder, tokenizer=tokenizer))


def clips(captions, frames=9):
    Path("clips").mkdir(exist_ok=True)
    for index, caption in enumerate(captions):
        coarse = np.random.default_rng(index).integers(30, 226, (frames, 6, 6, 3), dtype=np.uint8)
        line = f"ffmpeg -v error -y -f rawvideo -pix_fmt rgb24 -s 6x6 -r 16 -i - -s {WIDE[0]}x"
        line += f"{WIDE[1]} -c:v ffv1 -bitexact clips/{index}.mkv"
        subprocess.run(line.split(), input=coarse.tobytes(), check=True, timeout=60)
        Path(f"clips/{index}.txt").write_text(caption)
    return "clips"


def assert_step_matches(folder, trace):
    assert all(trace[f"lora.{name}.B"].abs().mean() > 1e-4 for name in trace.modules())
    reference = replay(folder)
    assert_small(step_errors(reference, trace))
    return reference


@pytest.mark.parametrize(
    ("variant", "captions", "frames", "layers"),
    [
        full("wan", [SHORT, LONG], 13, "linear"),
        ("wan-i2v", [MEDIUM, LONG], 9, "linear"),
        ("wan", [ENDLESS * 2], 5, "attention"),
        full("wan-i2v", [""], 17, "attention"),
    ],
)
def test_text_latents_loss_and_gradients(model, variant, captions, frames, layers):
    options = {"batch_size": len(captions), "frames": frames, "layers": layers, "resolution": 48}
    trace = train(model(variant), clips(captions, frames + 2), **options)[-1]

    batch, _, length, height, width = trace["pixels"].shape
    assert (batch, length) == (len(captions), frames) and height < width
    assert trace["latents"].shape == (batch, 16, (frames + 3) // 4, height // 8, width // 8)
    assert (trace["text_lengths"].max() == 512) == (captions == [ENDLESS * 2])
    assert_step_matches(model(variant), trace)
    each = {"attention": 8, "linear": 12 if variant == "wan-i2v" else 10}
    assert len(trace.modules()) == 2 * each[layers]


@pytest.mark.parametrize("variant", ["wan", full("wan-i2v")])
def test_stills_train_beside_clips(model, variant):
    draw(Path(clips([LONG])) / "still.png", (40, 70), 1)
    traces = train(model(variant), "clips", steps=4, prompt=LONG, **SMALL)[2:]
    assert {trace["pixels"].shape[2] for trace in traces} == {1, 5}
    for trace in traces:
        assert_step_matches(model(variant), trace)


def test_a_mask_weighs_every_frame(model):
    mask = Image.new("L", WIDE)
    mask.paste(255, (0, 0, WIDE[0], WIDE[1] // 2))
    mask.save(Path(clips([SHORT])) / "0-masklabel.png")
    (trace,) = train(model("wan"), "clips", steps=1, unmasked_weight=0, resolution=64, frames=9)

    reference = replay(model("wan"))
    squares = reference.residual(trace, reference.encode_text(SHORT)).square()
    squares[:, :, :, squares.shape[3] // 2 :] = 0
    assert trace["loss"].item() == pytest.approx(squares.mean().item(), rel=0.02)


def sample(folder, output="out.webp", **options):
    defaults = {"prompt": MEDIUM, "resolution": 48, "sample_steps": 3, "frames": 5}
    graft("sample", model=folder, output=output, trace="trace", **defaults | options)
    return read_trace("trace/sample.safetensors")


def read_animation(path):
    with Image.open(path) as file:
        return np.stack([np.asarray(one.convert("RGB")) for one in ImageSequence.Iterator(file)])


def assert_sample_matches(reference, trace, negative="", path="out.webp"):
    """An animation is compressed with loss, so its frames are compared in coarse brightness."""
    latents, frames = reference.sample(trace, MEDIUM, negative)
    assert error(trace["latents"], latents) < TOLERANCE
    difference = read_animation(path) - 255 * frames
    if path.endswith(".png"):
        assert np.abs(difference).max() < 0.6
    assert np.abs(difference @ [0.299, 0.587, 0.114]).mean((1, 2)).max() < 5
    return latents


@pytest.mark.parametrize(
    ("variant", "layers", "layout"),
    [
        ("wan-i2v", "linear", "auto"),
        full("wan-i2v", "all", "kohya"),
        full("wan", "attention", "auto"),
    ],
)
def test_sample_with_the_exported_file(model, caplog, variant, layers, layout):
    """The file of step 2 holds the adapter that the trace of step 3 starts from."""
    folder, path = model(variant), Path("run/checkpoints/step-000002.safetensors")
    options = {"layers": layers, "layout": layout, "learning_rate": 0.01, "checkpoint_every": 2}
    trained = train(folder, clips([SHORT]), **options, **SMALL)[-1]
    options = {"reference": draw(Path("first.png"), (50, 90), 4)} if variant == "wan-i2v" else {}
    trace = sample(folder, lora=path, negative_prompt="blue", **options)

    # ComfyUI knows a layer by its own name for the weight, in one of two spellings.
    reference = replay(folder)
    own = [name.removesuffix(".weight") for name in wan.native_transformer(reference.denoiser)]
    known = {f"diffusion_model.{name}" for name in own}
    known |= {"lora_unet_" + name.replace(".", "_") for name in own}
    assert {key.split(".lora_")[0].removesuffix(".alpha") for key in load_file(path)} <= known

    plain, _ = reference.sample(trace, MEDIUM, "blue")
    load_lora(reference, path, caplog)
    loaded, scale = adapted_layers(reference), float(trained.metadata["scale"])
    assert set(loaded) == set(trained.modules())
    (resumed,) = train(folder, "clips", init_lora=path, output="next", steps=1, **SMALL)
    for name, layer in loaded.items():
        change = scale * trained[f"lora.{name}.B"] @ trained[f"lora.{name}.A"]
        assert error(layer.get_delta_weight("graft"), change) < TOLERANCE, name
        again = resumed[f"lora.{name}.B"] @ resumed[f"lora.{name}.A"]
        assert error(json.loads(resumed.metadata["scales"])[name] * again, change) < TOLERANCE
    adapted = assert_sample_matches(reference, trace, "blue")
    assert relative_error(plain, adapted) > 100 * TOLERANCE


@pytest.mark.parametrize("steps", [full(1), full(2), 4, full(20)])
def test_every_order_of_the_sampler(model, steps):
    options = {"sample_steps": steps, "guidance": 1, "frames": 1, "resolution": 32}
    trace = sample(model("wan"), "out.png", **options)
    assert_sample_matches(replay(model("wan")), trace, path="out.png")


def test_every_frame_is_decoded_exactly(model):
    trace = sample(model("wan"), sample_steps=1, frames=13, resolution=32)
    _, frames = replay(model("wan")).sample(trace, MEDIUM)
    assert trace["pixels"].shape == (1, 3, 13, 32, 32)
    ours = trace["pixels"][0].permute(1, 2, 3, 0).numpy() / 2 + 0.5
    assert np.abs(ours - frames).max() < 0.6 / 255


def least_run(model):
    options = {"model": model("wan-i2v"), "images": clips([SHORT, MEDIUM], 7), "steps": 3}
    options |= {"flip": True, "caption_dropout": 0.3, "layers": "all", "checkpoint_every": 0}
    return options | SMALL | {"rank": 3, "learning_rate": 0.01, "hold_out": 0}


def assert_all_identical(cases, options, run=graft):
    run("train", **options, output="plain", **BLIND, **switches([False] * 6))
    seen = set()
    for *states, watched, resumed in cases:
        shutil.rmtree("case", ignore_errors=True)
        case = options | {"output": "case"} | switches(states) | (WATCHED if watched else BLIND)
        if resumed:
            run("train", **case, stop_after=1)
        run("train", **case | ({"resume": True} if resumed else {}))

        assert lora("case") == lora("plain"), case
        if watched:
            paths = sorted(Path("case").glob("samples/*.webp"))
            assert len(paths) > 1 and len(read_animation(paths[0])) == 5
            seen.add((*map(Path.read_bytes, paths), *column("case", "validation_loss")))
    assert len(seen) <= 1


@pytest.mark.parametrize("cases", [[(True,) * 8], full(PAIRWISE)], ids=["all", "pairwise"])
def test_memory_settings_and_resuming_change_no_bit(model, cases):
    assert_all_identical(cases, least_run(model))


@pytest.mark.full
def test_nor_do_they_on_the_simulated_gpu(model, remembered):
    options = least_run(model) | {"device": "cuda", "precision": "bf16", "steps": 2}
    cases = [(True,) * 6 + (False, True), (False, False, True, True, False, True, False, False)]
    assert_all_identical(cases, options, functools.partial(on_gpu, "--card sm_86"))


@pytest.mark.parametrize(("precision", "leeway"), [("fp32", TOLERANCE), full("bf16", 0.1)])
def test_a_step_on_the_simulated_gpu_matches_the_cpu(model, remembered, precision, leeway):
    options = {"steps": 1, "layers": "all"} | SMALL
    (cpu,) = train(model("wan-i2v"), clips([MEDIUM]), device="cpu", **options)
    options |= {"output": "gpu", "trace": "gpu-trace", "device": "cuda", "precision": precision}
    on_gpu("--card sm_86", "train", **training(model("wan-i2v"), "clips", **options))

    gpu = read_trace("gpu-trace/step-1.safetensors")
    assert gpu.tensors.keys() == cpu.tensors.keys() >= {"opening_latents", "opening_rows"}
    assert max(error(gpu[name], cpu[name]) for name in cpu.tensors) < leeway


def test_training_on_one_clip_lowers_its_loss(model):
    options = training(model("wan"), clips([SHORT], 5), steps=30, validate_every=30, **SMALL)
    del options["trace"]
    graft("train", **options | {"layers": "linear", "learning_rate": 0.01})
    rows = metrics(Path("run"))
    assert float(rows[-1]["validation_loss"]) < 0.95 * float(rows[0]["validation_loss"])


def outcome(name, **options):
    """The bytes of every tensor of a training step."""
    options = {"output": name, "trace": f"{name}-trace", "steps": 1, "layers": "all"} | options
    (trace,) = train(images=clips([MEDIUM]), **options, **SMALL)
    assert trace["loss"].isfinite()
    return {key: value.numpy().tobytes() for key, value in trace.tensors.items()}


# What no shape shows, and the published models have otherwise.
UNSEEN = {"transformer": {"attention_head_dim": wan.HEAD_SIZE}}
UNSEEN |= {"image_encoder": {"num_attention_heads": 2}}


def write(name, tensors):
    path = Path(f"{name}.safetensors").absolute()
    tensors = {key: x.contiguous().clone() for key, x in tensors.items()}
    save_file(tensors, path, {"config": json.dumps(UNSEEN)})
    return path


def single_files(variant, folder, makers=False):
    """As ComfyUI has them, or with the encoders under their makers' names."""
    pipeline = wan.tiny_pipeline(variant)
    text = wan.native_umt5 if makers else torch.nn.Module.state_dict
    denoiser = wan.native_transformer(pipeline.transformer)
    files = {
        "model": write(variant, native.prefixed("" if makers else native.UNET, denoiser)),
        "text_encoder": write("umt5", text(pipeline.text_encoder)),
        "vae": write("vae", native.wan_vae(pipeline.vae)),
        "tokenizer": folder,
    }
    if variant == "wan-i2v":
        files["image_encoder"] = write(
            "clip",
            wan.native_vision(pipeline.image_encoder)
            if makers
            else load_file(folder / "image_encoder/model.safetensors"),
        )
    return files


@pytest.mark.parametrize(
    ("variant", "makers"), [("wan", False), ("wan-i2v", True), full("wan-i2v", False)]
)
def test_single_files_give_what_the_folder_gives(model, variant, makers):
    files = single_files(variant, model(variant), makers)
    assert_same(outcome("files", **files), outcome("folder", model=model(variant)))


def write_gguf(name, architecture, tensors, rename=str):
    """Matrices in Q8_0, and without leading sides of 1. Gives the path and the exact values."""
    path, exact = Path(f"{name}.gguf").absolute(), {}
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_string("config", json.dumps(UNSEEN))
    for key, x in tensors.items():
        packs = x.dim() == 2 and x.shape[1] % 32 == 0
        kind = gguf.GGMLQuantizationType.Q8_0 if packs else gguf.GGMLQuantizationType.F32
        data = gguf.quantize(x.squeeze(0).numpy(), kind)
        writer.add_tensor(rename(key), data, raw_dtype=kind)
        exact[key] = torch.tensor(gguf.dequantize(data, kind)).reshape(x.shape)
    save_gguf(writer)
    return path, exact


def test_gguf_gives_what_its_values_give(model):
    files, names = single_files("wan", model("wan")), gguf.get_tensor_name_map
    rename = functools.partial(
        names(gguf.MODEL_ARCH.T5ENCODER, 2).get_name, try_suffixes=[".weight"]
    )
    text = load_file(files["text_encoder"])
    del text["encoder.embed_tokens.weight"]
    encoder, text = write_gguf("umt5", "t5encoder", text, rename)
    denoiser, values = write_gguf("wan", "wan", load_file(files["model"]))

    found = outcome("gguf", **files | {"model": denoiser, "text_encoder": encoder})
    exact = {"model": write("exact", values), "text_encoder": write("exact-umt5", text)}
    assert_same(found, outcome("plain", **files | exact))


def test_fp8_files_give_what_their_values_give(model):
    """ComfyUI's denoisers are cast as they are, and its umT5 has a scale for each matrix."""
    files = single_files("wan", model("wan"))
    denoiser = {key: x.to(torch.float8_e4m3fn) for key, x in load_file(files["model"]).items()}
    text = load_file(files["text_encoder"])
    scaled = text | {"scaled_fp8": torch.zeros(0, dtype=torch.float8_e4m3fn)}
    for key in [key for key in text if "DenseReluDense" in key]:
        scaled[key] = (text[key] * 64).to(torch.float8_e4m3fn)
        scaled[key.removesuffix("weight") + "scale_weight"] = torch.tensor(1 / 64)
        text[key] = scaled[key].float() / 64

    packed = {"model": write("fp8", denoiser), "text_encoder": write("fp8-umt5", scaled)}
    exact = {"model": write("exact", {key: x.float() for key, x in denoiser.items()})}
    exact["text_encoder"] = write("exact-umt5", text)
    assert_same(outcome("fp8", **files | packed), outcome("plain", **files | exact))


def test_converted_weights_give_what_their_values_give(model):
    copy = shutil.copytree(model("wan-i2v"), Path("rounded").absolute())
    for path in copy.glob("[ti]*/*.safetensors"):
        tensors = {name: x.clone() for name, x in load_file(path).items()}
        for name, x in tensors.items():
            if x.dim() == 2 and x.numel() >= 1024 and ("block" in name or "layers" in name):
                tensors[name] = rounded(x, "nf4")
        save_file(tensors, path)
    found = outcome("packed", model=model("wan-i2v"), weights="nf4")
    assert_same(found, outcome("plain", model=copy))


def test_what_does_not_fit_is_refused(model):
    drawing = {"prompt": "a", "output": "out.webp", **SMALL}
    assert "--reference" in refusal("sample", model=model("wan-i2v"), **drawing)
    picture = draw(Path("first.png"), WIDE, 0)
    assert "--reference" in refusal("sample", model=model("wan"), reference=picture, **drawing)
    assert ".webp" in refusal("sample", model=model("wan"), **drawing | {"output": "out.png"})

    files = single_files("wan-i2v", model("wan-i2v"))
    assert "--image-encoder" in refusal("plan", **files | {"image_encoder": files["vae"]})
    assert "--image-encoder" in refusal("plan", **files | {"image_encoder": []})
    expert = files["model"].rename("wan2.2_i2v_high_noise.safetensors")
    assert "Wan 2.2" in refusal("plan", **files | {"model": expert})


@pytest.mark.parametrize("byte_fallback", [False, True])
def test_unigram_tokens(tmp_path, byte_fallback):
    tokenizer = wan.unigram_tokenizer(byte_fallback)
    tokenizer.save("tokenizer.json")
    texts = [*TEXTS[:6000:3], "a</s>b <extra_id_0> ▁a <unk><s>", "<0x41>", "redred" * 10000]
    expected = [one.ids for one in tokenizer.encode_batch(texts, add_special_tokens=False)]
    assert_same_ids(texts, tokenize("unigram", tmp_path, texts, tmp_path), expected)


def test_the_tokens_of_t5(shared, tmp_path):
    """Its normalizer is the compiled table of SentencePiece."""
    folder = shared / "model-configs/tokenizers/t5"
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.no_truncation()
    expected = [one.ids for one in tokenizer.encode_batch(TEXTS, add_special_tokens=False)]
    assert_same_ids(TEXTS, tokenize("unigram", folder, TEXTS, tmp_path), expected)


def test_captions_are_tidied_as_the_pipeline_does(tmp_path):
    tokenizer = wan.unigram_tokenizer(byte_fallback=True)
    tokenizer.save("tokenizer.json")
    texts = [text.replace("\x85", "") for text in AWKWARD]
    texts += [
        "色调艳丽\uff0c过曝\uff1b\uff08ＪＰＥＧ\uff09\u3000ｶﾞ",
        " “a” \u2018b\u2019 ﬄ ĳ ŉ\x7f ",
    ]  # noqa: RUF001
    texts += ["R&amp;amp;D &lt;3 &#233;&#x732B; &hellip; a & b &c; &#; &nbsp;."]
    expected = [tokenizer.encode(prompt_clean(text)).ids[:-1] for text in texts]
    assert_same_ids(texts, tokenize("tidy-unigram", tmp_path, texts, tmp_path), expected)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("normalizer", {"type": "Lowercase"}),
        ("normalizer", {"type": "Precompiled", "precompiled_charsmap": "/////wAA"}),
        ("pre_tokenizer", {"type": "ByteLevel"}),
        ("model", {"type": "BPE", "vocab": {"a": 0}, "merges": []}),
    ],
)
def test_other_tokenizers_are_refused(tmp_path, key, value):
    settings = json.loads(wan.unigram_tokenizer().to_str()) | {key: value}
    Path("tokenizer.json").write_text(json.dumps(settings))
    result = run_probe("unigram", tmp_path, ["a"], tmp_path)
    assert result.returncode == 1 and f"sets “{key}”" in result.stderr


def published(name):
    """A diffusers folder with the configs of a published model. Gives its networks too."""
    opens = name == "wan-i2v-14b"
    sizes = {"num_attention_heads": 12, "ffn_dim": 8960, "num_layers": 30} if "1.3" in name else {}
    sizes |= {"in_channels": 36, "image_dim": 1280, "added_kv_proj_dim": 5120} if opens else {}
    text = {"vocab_size": 256384, "d_model": 4096, "d_ff": 10240, "num_layers": 24, "num_heads": 64}
    vision = {"hidden_size": 1280, "intermediate_size": 5120, "num_hidden_layers": 32}
    vision |= {"num_attention_heads": 16, "patch_size": 14, "hidden_act": "gelu"}
    folder = Path(name)

    with torch.device("meta"):
        parts = {"transformer": diffusers.WanTransformer3DModel(**sizes)}
        parts["vae"] = diffusers.AutoencoderKLWan()
        for part, network in parts.items():
            network.save_config(folder / part)
        parts["text_encoder"] = transformers.UMT5EncoderModel(transformers.UMT5Config(**text))
    parts["text_encoder"].config.save_pretrained(folder / "text_encoder")
    transformers.CLIPVisionConfig(**vision).save_pretrained(folder / "image_encoder")
    diffusers.UniPCMultistepScheduler(flow_shift=3.0).save_config(folder / "scheduler")
    index = {"_class_name": "WanImageToVideoPipeline" if opens else "WanPipeline"}
    (folder / "model_index.json").write_text(json.dumps(index))
    return folder, parts


@pytest.mark.parametrize(
    ("name", "billions"), [full("wan-1.3b", 1.42), ("wan-14b", 14.29), ("wan-i2v-14b", 16.39)]
)
def test_480p_and_33_frames_fit_in_12_gib(name, billions):
    folder, parts = published(name)
    options = {"device": "cuda", "vram": 12, "ram": 64, "layers": "linear", "rank": 32}
    plan = report("plan", model=folder, resolution=640, frames=33, **options)

    assert plan["fits"] and plan["vram_bytes"] <= 12 * GIB
    names = {"denoiser": "transformer", "text_encoder": "text_encoder", "vae": "vae"}
    for key, part in names.items():
        assert plan["parameters"][key] == parts[part].num_parameters()
    assert round(plan["parameters"]["denoiser"] / 1e9, 2) == billions

    # Forward and backward, the blocks' layers that see the video, and its attention to itself.
    config, tokens = parts["transformer"].config, 9 * 40 * 40
    width = config.num_attention_heads * config.attention_head_dim
    each = 4 * tokens * width * (6 * width + 2 * config.ffn_dim) + 12 * tokens**2 * width
    assert 1 < plan["flops_per_step"] / (config.num_layers * each) < 1.6
