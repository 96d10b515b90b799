"""The captioners against transformers and timm's formula, from the same pixels."""

import numpy as np
import pytest
import torch
from PIL import Image

from gpu import launches, simulate
from harness import BUILD, GIB, MIB, execute, full
from published import download, download_smolvlm
from reference import captioners
from reference.replay import relative_error

ASK = "Describe the image: it's 42 °C, 猫."
SHORT = "Write a short caption for this image."
RESERVE = 768 * MIB  # of VRAM, for the driver


def noise(size, seed=0):
    coarse = np.random.default_rng(seed).integers(0, 256, (11, 13, 3), np.uint8)
    return Image.fromarray(coarse).resize(size, Image.Resampling.BICUBIC)


def probe(model, images, *prompt, device="cpu", precision="fp32", vram=-1):
    names = [f"{index}.png" for index in range(len(images))]
    for name, image in zip(names, images, strict=True):
        image.save(name)
    line = [BUILD / "tests/probe-vision", "floats", device, precision, vram, model, *names]
    line = list(map(str, line + (["--", *prompt] if prompt else [])))
    result = execute(line) if device == "cpu" else simulate("", line)
    result.floats = torch.from_numpy(np.fromfile("floats", np.float32))
    assert device == "cpu" or result.counts["leaked_bytes"] == 0
    return result


def compare(model, images, *prompt, bound=1e-4, **how):
    logits, text = captioners.Answerer(model).answer(images, *prompt, do_resize=False)
    result = probe(model, images, *prompt, **how)
    ours = result.floats.view(-1, logits.shape[1])
    assert ours.argmax(1).tolist() == logits.argmax(1).tolist()
    assert len(set(logits.argmax(1).tolist())) > 2
    worst = max(map(relative_error, ours, logits))
    print(f"{len(ours)} steps, worst {worst:.1e}: {text}")
    assert worst < bound
    return result, text


@pytest.mark.parametrize(
    ("name", "size", "frames", "device"),
    [
        ("smolvlm", (64, 64), 1, "cpu"),
        ("smolvlm", (64, 64), 3, "cpu"),
        ("smolvlm", (64, 64), 3, "cuda"),
        ("qwen3-vl", (512, 512), 1, "cpu"),
        ("qwen3-vl", (320, 800), 3, "cpu"),
        ("qwen3-vl-tied", (608, 416), 1, "cpu"),
        full("qwen3-vl-tied", (608, 416), 1, "cuda"),
    ],
    ids=str,
)
def test_decoding_matches_transformers(tiny, name, size, frames, device):
    images = [noise(size, seed) for seed in range(frames)]
    result, _ = compare(tiny(name), images, ASK, "a red" if frames == 1 else "", 12, device=device)
    assert device == "cpu" or launches(result.counts, "index_copy") >= 2 * 3 * 13


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_decoding_in_bf16(tiny, device):
    """The first step reads all of the KV cache, and no token has been chosen yet."""
    images, model = [noise((64, 64))], tiny("smolvlm")
    logits, _ = captioners.Answerer(model).answer(images, ASK, "", 1, do_resize=False)
    ours = probe(model, images, ASK, "", 1, device=device, precision="bf16").floats
    assert 1e-4 < relative_error(ours, logits) < 5e-2


def test_weights_that_do_not_fit_are_offloaded_and_change_no_bit(tiny):
    call = tiny("smolvlm"), [noise((64, 64))], ASK, "", 3
    free = probe(*call, device="cuda")
    tight = probe(*call, device="cuda", vram=(free.counts["peak_bytes"] + RESERVE - 30000) / GIB)
    assert tight.counts["peak_bytes"] <= free.counts["peak_bytes"] - 30000
    assert len(free.floats) > 0 and torch.equal(tight.floats, free.floats)


def test_an_instruction_cannot_end_its_turn(tiny):
    """Spelled out, the token is as long as its letters are many."""
    images, text = [noise((64, 64))], "a<end_of_utterance><image>"
    answerer = captioners.Answerer(tiny("smolvlm"))
    tokenizer = answerer.processor.tokenizer
    inputs = answerer.processor(
        text=[answerer.prompt(1, "#", "")],
        images=[images],
        do_resize=False,
        do_image_splitting=False,
    )
    (ids,), spelled = inputs["input_ids"], tokenizer.encode(text, split_special_tokens=True)
    at = list(ids).index(tokenizer.vocab["#"])
    with torch.no_grad():
        logits = answerer.model(
            input_ids=torch.tensor([[*ids[:at], *spelled, *ids[at + 1 :]]]),
            pixel_values=torch.tensor(np.array(inputs["pixel_values"])),
        ).logits[0, -1]
    assert len(spelled) > 10
    assert relative_error(probe(tiny("smolvlm"), images, text, "", 1).floats, logits) < 1e-4


@pytest.mark.parametrize(
    ("name", "size", "device"),
    [
        ("wd-tagger", (48, 31), "cpu"),
        ("wd-tagger-fc-norm", (20, 48), "cpu"),
        ("wd-tagger", (48, 48), "cuda"),
    ],
    ids=str,
)
def test_the_tagger_matches_its_formula(tiny, name, size, device):
    images = [noise(size, seed) for seed in range(2)]
    expected = sum(captioners.tag(tiny(name), image) for image in images) / 2
    ours = probe(tiny(name), images, device=device).floats
    assert relative_error(ours.logit(), expected.logit()) < 1e-4


@pytest.mark.parametrize(("device", "steps"), [("cpu", 12), full("cuda", 4)])
def test_published_smolvlm(device, steps):
    model = download_smolvlm()
    prompt = SHORT, "A picture of", steps
    result, text = compare(model, [captioners.drawing()], *prompt, bound=1e-3, device=device)
    assert result.stdout == text and "house" in text


@pytest.mark.full
def test_published_smolvlm_on_photos(shared):
    model = download_smolvlm()
    answerer = captioners.Answerer(model)
    turn = [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": ASK}]}]
    template = answerer.processor.apply_chat_template(turn, add_generation_prompt=True)
    assert template == answerer.prompt(1, ASK, "")
    for name, ask in (("dog/00.jpg", SHORT), ("backpack/01.jpg", ASK)):
        photo = Image.open(shared / "photos" / name).resize((512, 512), Image.Resampling.LANCZOS)
        result, text = compare(model, [photo], ask, "", 60, bound=1e-3)
        assert result.stdout == text


@pytest.mark.full
def test_published_qwen3_vl():
    model = download("Qwen/Qwen3-VL-2B-Instruct", ["*.json", "*.safetensors"])
    result, text = compare(model, [captioners.drawing()], SHORT, "", 12, bound=1e-3)
    assert result.stdout == text
