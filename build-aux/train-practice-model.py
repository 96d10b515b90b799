"""Trains the practice model in data/practice: Stable Diffusion's architecture at 64 px.

It learns drawn figures on plain backgrounds, with captions such as "a yellow star on blue". Two
in five figures are random and carry a nonsense name: without them, a word that the model has never
seen gives noise, and the example's LoRA has nothing to start from.

Usage: python train-practice-model.py FOLDER   (about 45 minutes on two cores)
"""

import argparse
import copy
import json
import math
import random
import string
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from diffusers import AutoencoderKL, DDPMScheduler, UNet2DConditionModel
from PIL import Image, ImageDraw
from torch.nn import functional
from transformers import CLIPTextConfig, CLIPTextModel, CLIPTokenizer

SIDE = 64
OVERSAMPLE = 4
POSITIONS = 20
TEXT_WIDTH = 64
START, END = "<|startoftext|>", "<|endoftext|>"

Colour = tuple[int, int, int]
Outline = list[tuple[float, float]]

COLOURS: dict[str, Colour] = {
    "red": (220, 50, 47),
    "orange": (245, 145, 40),
    "yellow": (245, 215, 60),
    "green": (70, 165, 85),
    "blue": (60, 115, 215),
    "purple": (140, 80, 185),
    "pink": (245, 160, 195),
    "white": (242, 240, 232),
    "grey": (135, 138, 145),
    "black": (30, 30, 36),
}


def polar(radii: list[float]) -> Outline:
    """An outline with these radii at even angles, the first pointing up."""
    turn = 2 * math.pi / len(radii)
    return [(r * math.sin(i * turn), -r * math.cos(i * turn)) for i, r in enumerate(radii)]


def mirrored(half: Outline) -> Outline:
    return half + [(-x, y) for x, y in reversed(half)]


SHAPES: dict[str, Outline] = {
    "circle": polar([0.9] * 48),
    "square": mirrored([(0.8, -0.8), (0.8, 0.8)]),
    "triangle": mirrored([(0, -0.9), (1, 0.8)]),
    "diamond": mirrored([(0, -1), (0.75, 0), (0, 1)]),
    "star": polar([1.05, 0.45] * 5),
    "cross": mirrored([(0.3, -1), (0.3, -0.3), (1, -0.3), (1, 0.3), (0.3, 0.3), (0.3, 1)]),
}


def random_figure(rng: random.Random, colours: list[str]) -> list[tuple[Outline, str]]:
    """Two to four symmetric parts, larger ones first."""
    parts: list[tuple[Outline, str]] = []
    for index in range(rng.randint(2, 4)):
        if rng.random() < 0.3:
            half = [(rng.uniform(0.2, 1), y) for y in np.linspace(-1, 1, rng.randint(2, 5))]
            outline = mirrored(half)
        else:
            outline = SHAPES[rng.choice(["circle", "circle", "square", "triangle", "diamond"])]
        small = index >= 2 and rng.random() < 0.7
        width = rng.uniform(0.14, 0.28) if small else rng.uniform(0.3, 1.05)
        height = width if small else rng.uniform(0.3, 0.9)
        down = rng.uniform(-1, 1) * (1 - height) * (0.7 if small else 1)
        aside = rng.uniform(0.25, 0.6) if small and rng.random() < 0.7 else 0
        colour = rng.choice(colours)
        for side in sorted({-aside, aside}):
            parts.append(([(side + x * width, down + y * height) for x, y in outline], colour))
    return parts


def draw(rng: random.Random) -> tuple[torch.Tensor, str]:
    """One picture as [3, SIDE, SIDE] in -1..1, and its caption."""
    background, *colours = rng.sample(list(COLOURS), len(COLOURS))
    if rng.random() < 0.4:
        parts = random_figure(rng, colours)
        name = "".join(rng.choices(string.ascii_lowercase, k=rng.randint(3, 9)))
    else:
        shape = rng.choice(list(SHAPES))
        parts = [(SHAPES[shape], colours[0])]
        name = f"{colours[0]} {shape}" if rng.random() < 0.9 else shape
    caption = f"a {name} on {background}" if rng.random() < 0.9 else f"a {name}"

    canvas = SIDE * OVERSAMPLE
    size = rng.uniform(0.27, 0.41) * canvas
    left, top = (canvas * rng.uniform(0.43, 0.57) for _ in range(2))
    picture = Image.new("RGB", (canvas, canvas), COLOURS[background])
    pen = ImageDraw.Draw(picture)
    for outline, colour in parts:
        pen.polygon([(left + x * size, top + y * size) for x, y in outline], COLOURS[colour])
    pixels = torch.from_numpy(np.array(picture.reduce(OVERSAMPLE)))
    return pixels.permute(2, 0, 1) / 127.5 - 1, caption


def draw_batch(rng: random.Random, count: int) -> tuple[torch.Tensor, list[str]]:
    drawn = [draw(rng) for _ in range(count)]
    return torch.stack([pixels for pixels, _ in drawn]), [caption for _, caption in drawn]


def write_tokenizer(folder: Path) -> CLIPTokenizer:
    """CLIP's byte alphabet, and merges that make one token of each word in the captions."""
    visible = [*range(33, 127), *range(161, 173), *range(174, 256)]
    alphabet = [chr(code) for code in visible + list(range(256, 512 - len(visible)))]
    merges: list[tuple[str, str]] = []
    for word in ["on", *COLOURS, *SHAPES]:
        pieces = [*word[:-1], word[-1] + "</w>"]
        while len(pieces) > 1:
            pairs = list(zip(pieces, pieces[1:], strict=False))
            known = [pair for pair in merges if pair in pairs]
            if not known:
                merges.append(pairs[-1])
            at = pairs.index(known[0] if known else pairs[-1])
            pieces[at : at + 2] = [pieces[at] + pieces[at + 1]]

    tokens = alphabet + [letter + "</w>" for letter in alphabet]
    tokens += [*dict.fromkeys(left + right for left, right in merges), START, END]
    config = {"tokenizer_class": "CLIPTokenizer", "model_max_length": POSITIONS, "pad_token": END}
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "vocab.json").write_text(json.dumps({token: i for i, token in enumerate(tokens)}))
    (folder / "merges.txt").write_text("#version: 0.2\n" + "".join(f"{a} {b}\n" for a, b in merges))
    (folder / "tokenizer_config.json").write_text(json.dumps(config, indent=2) + "\n")
    return CLIPTokenizer.from_pretrained(folder)


def orthogonalised(update: torch.Tensor) -> torch.Tensor:
    """Pushes a matrix's singular values towards 1, by Newton-Schulz iteration."""
    if update.shape[0] > update.shape[1]:
        return orthogonalised(update.T).T
    x = update / (update.norm() + 1e-12)
    for _ in range(5):
        gram = x @ x.T
        x = 3.4445 * x + (2.0315 * gram @ gram - 4.775 * gram) @ x
    return x


def fit(model: torch.nn.Module, steps: int, rate: float, loss: Callable[[], torch.Tensor]) -> None:
    """Muon for the hidden matrices and Adam for the rest, ending on an average of the weights."""
    matrices = [
        weight
        for name, weight in model.named_parameters()
        if weight.dim() > 1 and min(weight.shape[:2]) > 8 and "embeddings" not in name
    ]
    others = [weight for weight in model.parameters() if all(weight is not m for m in matrices)]
    adam = torch.optim.Adam(others, betas=(0.9, 0.99), fused=True)
    momenta = [torch.zeros_like(weight) for weight in matrices]
    average = copy.deepcopy(model)
    started, smoothed = time.time(), 0.0

    for step in range(1, steps + 1):
        now = rate * min(step / 100, 1, 0.02 + 1.6 * (1 - step / steps))
        model.zero_grad()
        value = loss()
        value.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        adam.param_groups[0]["lr"] = now
        adam.step()
        with torch.no_grad():
            for weight, momentum in zip(matrices, momenta, strict=True):
                assert weight.grad is not None
                momentum.lerp_(weight.grad, 0.05)
                update = orthogonalised(weight.grad.lerp(momentum, 0.95).flatten(1))
                weight.mul_(1 - 0.05 * now)
                weight.sub_(
                    update.reshape(weight.shape), alpha=0.2 * now * max(update.shape) ** 0.5
                )
            if step % 10 == 0:
                for mean, weight in zip(average.parameters(), model.parameters(), strict=True):
                    mean.lerp_(weight, 0.1)
        smoothed += value.item() / 100
        if step % 100 == 0:
            print(f"{step}/{steps}: loss {smoothed:.4f}, {time.time() - started:.0f} s", flush=True)
            smoothed = 0.0
    model.load_state_dict(average.state_dict())


def train_vae(rng: random.Random, steps: int) -> AutoencoderKL:
    vae = AutoencoderKL(
        block_out_channels=(16, 32, 48),
        down_block_types=("DownEncoderBlock2D",) * 3,
        up_block_types=("UpDecoderBlock2D",) * 3,
        norm_num_groups=8,
        sample_size=SIDE,
    )

    def loss() -> torch.Tensor:
        pixels, _ = draw_batch(rng, 4)
        posterior = vae.encode(pixels).latent_dist
        error = vae.decode(posterior.sample()).sample - pixels
        return error.square().mean() + 0.3 * error.abs().mean() + 1e-6 * posterior.kl().mean()

    fit(vae, steps, 2e-3, loss)
    return vae.half().float().requires_grad_(False)


def train_denoiser(
    rng: random.Random, steps: int, vae: AutoencoderKL, tokenizer: CLIPTokenizer, folder: Path
) -> None:
    encoded, captions = [], []
    for _ in range(600):
        pixels, texts = draw_batch(rng, 32)
        encoded.append(vae.encode(pixels).latent_dist.sample())
        captions += texts
    latents = torch.cat(encoded)
    vae.register_to_config(scaling_factor=round(1 / latents.square().mean().sqrt().item(), 5))
    latents *= vae.config.scaling_factor

    scheduler = DDPMScheduler(
        beta_start=0.00085,
        beta_end=0.02,
        beta_schedule="scaled_linear",
        prediction_type="v_prediction",
        clip_sample=False,
        steps_offset=1,
    )
    text_encoder = CLIPTextModel(
        CLIPTextConfig(
            vocab_size=len(tokenizer),
            hidden_size=TEXT_WIDTH,
            intermediate_size=2 * TEXT_WIDTH,
            num_hidden_layers=2,
            num_attention_heads=4,
            max_position_embeddings=POSITIONS,
            bos_token_id=tokenizer.bos_token_id,
            eos_token_id=tokenizer.eos_token_id,
            pad_token_id=tokenizer.pad_token_id,
        )
    )
    unet = UNet2DConditionModel(
        sample_size=SIDE // 4,
        block_out_channels=(32, 64, 96),
        down_block_types=("CrossAttnDownBlock2D", "CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "CrossAttnUpBlock2D", "CrossAttnUpBlock2D"),
        layers_per_block=1,
        norm_num_groups=8,
        attention_head_dim=2,
        cross_attention_dim=TEXT_WIDTH,
    )

    def loss() -> torch.Tensor:
        chosen = rng.sample(range(len(captions)), 16)
        texts = ["" if rng.random() < 0.1 else captions[i] for i in chosen]
        ids = tokenizer(texts, padding="max_length", truncation=True, return_tensors="pt").input_ids
        clean = latents[chosen]
        noise = torch.randn_like(clean)
        timesteps = torch.randint(1000, (len(chosen),))
        noisy = scheduler.add_noise(clean, noise, timesteps)
        predicted = unet(noisy, timesteps, text_encoder(ids)[0]).sample
        return functional.mse_loss(predicted, scheduler.get_velocity(clean, noise, timesteps))

    fit(torch.nn.ModuleList([text_encoder, unet]), steps, 2e-3, loss)
    scheduler.save_pretrained(folder / "scheduler")
    text_encoder.half().save_pretrained(folder / "text_encoder")
    unet.half().save_pretrained(folder / "unet")
    vae.half().save_pretrained(folder / "vae")


def main() -> None:
    parser = argparse.ArgumentParser(description="Trains the practice model.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--vae-steps", type=int, default=2000)
    parser.add_argument("--steps", type=int, default=5500)
    arguments = parser.parse_args()

    torch.manual_seed(1)
    rng = random.Random(1)
    tokenizer = write_tokenizer(arguments.folder / "tokenizer")
    vae = train_vae(rng, arguments.vae_steps)
    train_denoiser(rng, arguments.steps, vae, tokenizer, arguments.folder)
    index = {
        "_class_name": "StableDiffusionPipeline",
        "feature_extractor": [None, None],
        "requires_safety_checker": False,
        "safety_checker": [None, None],
        "scheduler": ["diffusers", "DDPMScheduler"],
        "text_encoder": ["transformers", "CLIPTextModel"],
        "tokenizer": ["transformers", "CLIPTokenizer"],
        "unet": ["diffusers", "UNet2DConditionModel"],
        "vae": ["diffusers", "AutoencoderKL"],
    }
    (arguments.folder / "model_index.json").write_text(json.dumps(index, indent=2) + "\n")


if __name__ == "__main__":
    main()
