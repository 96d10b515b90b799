"""Tiny random captioners, and what transformers and timm's formula make of images."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image, ImageDraw
from safetensors.torch import load_file, save_file
from torch.nn import functional

from reference import tiny_parts, vocabularies

SMOL_SPECIAL = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
SMOL_ADDED = ["<global-img>", "<fake_token_around_image>", "<image>", "<end_of_utterance>"]
TAGGER_SIDE, TAGGER_WIDTH, TAGGER_HEADS, TAGGER_DEPTH = 48, 24, 3, 2
RATING, GENERAL, CHARACTER = 9, 0, 4
TAGS = {"general": RATING, "1girl": GENERAL, "blue_hair": GENERAL, "long_hair": GENERAL}
TAGS |= {"^_^": GENERAL, "watercolor_(medium)": GENERAL, "red_backpack": GENERAL}
TAGS |= {"holding_backpack": GENERAL, "one,_two": GENERAL, "hatsune_miku": CHARACTER}


def favour_text(model: Any, tokenizer: Any) -> Any:
    """Only the tokens of text can be the likeliest, so that answers go on."""
    rows = [*tokenizer.added_tokens_decoder, *range(len(tokenizer), len(model.lm_head.weight))]
    model.lm_head.weight[rows] *= 0.01
    return model


def save_smolvlm(folder: Path) -> None:
    vocabulary, merges = vocabularies.learn(vocabularies.QWEN_SPLIT, SMOL_SPECIAL)
    tokenizer = transformers.GPT2Tokenizer(vocab=vocabulary, merges=merges, pad_token="<|im_end|>")
    tokenizer.add_tokens(SMOL_SPECIAL + SMOL_ADDED, special_tokens=True)
    text = tiny_parts.decoder_settings(tokenizer, 3, 1e5, model_type="llama", head_dim=8)
    vision = {"hidden_size": 20, "intermediate_size": 36, "num_hidden_layers": 2}
    vision |= {"num_attention_heads": 2, "image_size": 64, "patch_size": 8}
    config = transformers.Idefics3Config(
        text_config=text | {"num_attention_heads": 6},
        vision_config=vision,
        scale_factor=4,
        image_token_id=tokenizer.vocab["<image>"],
        pad_token_id=tokenizer.pad_token_id,
    )
    model = tiny_parts.randomise(transformers.Idefics3ForConditionalGeneration(config))
    favour_text(model, tokenizer).save_pretrained(folder)
    images = transformers.Idefics3ImageProcessorPil(
        max_image_size={"longest_edge": 64}, image_mean=[0.5] * 3, image_std=[0.5] * 3
    )
    transformers.Idefics3Processor(images, tokenizer, image_seq_len=4).save_pretrained(folder)


def save_qwen3_vl(folder: Path, tied: bool) -> None:
    tokenizer = vocabularies.qwen_tokenizer()
    config = tiny_parts.qwen3_vl_config(tokenizer, 3)
    config.tie_word_embeddings = config.text_config.tie_word_embeddings = tied
    model = tiny_parts.randomise(transformers.Qwen3VLForConditionalGeneration(config))
    if tied:  # or else each token would mostly predict itself
        model.model.language_model.norm.weight.normal_(0, 1)
    favour_text(model, tokenizer).save_pretrained(folder, max_shard_size="200KB")
    tiny_parts.qwen3_vl_processor(tokenizer).save_pretrained(folder)


def save_tagger(folder: Path, fc_norm: bool) -> None:
    width, patches = TAGGER_WIDTH, (TAGGER_SIDE // 16) ** 2
    layers = {"patch_embed.proj": (width, 3, 16, 16), "head": (len(TAGS), width)}
    layers["fc_norm" if fc_norm else "norm"] = (width,)
    for block in range(TAGGER_DEPTH):
        shapes = {"norm1": (width,), "attn.qkv": (3 * width, width), "attn.proj": (width, width)}
        shapes |= {"norm2": (width,), "mlp.fc1": (4 * width, width), "mlp.fc2": (width, 4 * width)}
        layers |= {f"blocks.{block}.{name}": shape for name, shape in shapes.items()}
    tensors = {"pos_embed": torch.randn(1, patches, width)}
    for name, shape in layers.items():
        noise = torch.randn(shape)
        weight = noise / noise[0].numel() ** 0.5 if len(shape) > 1 else 1 + 0.2 * noise
        tensors |= {f"{name}.weight": weight, f"{name}.bias": 0.2 * torch.randn(shape[0])}
    save_file(tensors, folder / "model.safetensors")

    arguments = {"img_size": TAGGER_SIDE, "class_token": False, "global_pool": "avg"}
    arguments |= {"fc_norm": fc_norm, "act_layer": "gelu" if fc_norm else "gelu_tanh"}
    arguments |= {"embed_dim": width, "depth": TAGGER_DEPTH, "num_heads": TAGGER_HEADS}
    config = {"architecture": "vit_base_patch16_224", "num_classes": len(TAGS)}
    config |= {"model_args": arguments, "pretrained_cfg": {"mean": [0.5] * 3, "std": [0.5] * 3}}
    (folder / "config.json").write_text(json.dumps(config))
    rows = [f'{index},"{name}",{kind},7\n' for index, (name, kind) in enumerate(TAGS.items())]
    (folder / "selected_tags.csv").write_text("tag_id,name,category,count\n" + "".join(rows))


VARIANTS = {
    "smolvlm": save_smolvlm,
    "qwen3-vl": lambda folder: save_qwen3_vl(folder, tied=False),
    "qwen3-vl-tied": lambda folder: save_qwen3_vl(folder, tied=True),
    "wd-tagger": lambda folder: save_tagger(folder, fc_norm=False),
    "wd-tagger-fc-norm": lambda folder: save_tagger(folder, fc_norm=True),
}


def save_tiny(name: str, folder: Path) -> Path:
    torch.manual_seed(0)
    VARIANTS[name](folder)
    return folder


def drawing() -> Image.Image:
    """A house, which a published model can name."""
    image = Image.new("RGB", (512, 512), "skyblue")
    pen = ImageDraw.Draw(image)
    pen.rectangle((0, 380, 512, 512), "green")
    pen.rectangle((150, 230, 350, 400), "white")
    pen.polygon([(120, 230), (250, 110), (380, 230)], "red")
    pen.rectangle((225, 310, 275, 400), "brown")
    return image


def tagger_pixels(image: Image.Image) -> torch.Tensor:
    """On a white square, with blue first."""
    square = Image.new("RGB", (max(image.size),) * 2, "white")
    square.paste(image, ((square.width - image.width) // 2, (square.height - image.height) // 2))
    return torch.from_numpy(np.array(square)).permute(2, 0, 1).flip(0)[None] / 127.5 - 1


def tag(folder: Path, image: Image.Image) -> torch.Tensor:
    """The probabilities that timm's VisionTransformer gives."""
    tensors = load_file(folder / "model.safetensors")
    arguments = json.loads((folder / "config.json").read_text())["model_args"]

    def layer(name: str) -> tuple[torch.Tensor, torch.Tensor]:
        return tensors[f"{name}.weight"], tensors[f"{name}.bias"]

    def norm(name: str, x: torch.Tensor) -> torch.Tensor:
        return functional.layer_norm(x, x.shape[-1:], *layer(name), eps=1e-6)

    x = functional.conv2d(tagger_pixels(image), *layer("patch_embed.proj"), stride=16)
    x = x.flatten(2)[0].T + tensors["pos_embed"][0]
    for block in (f"blocks.{index}" for index in range(arguments["depth"])):
        qkv = functional.linear(norm(f"{block}.norm1", x), *layer(f"{block}.attn.qkv"))
        heads = qkv.unflatten(1, (3, arguments["num_heads"], -1)).permute(1, 2, 0, 3)
        h = functional.scaled_dot_product_attention(*heads).transpose(0, 1).flatten(1)
        x = x + functional.linear(h, *layer(f"{block}.attn.proj"))
        h = functional.linear(norm(f"{block}.norm2", x), *layer(f"{block}.mlp.fc1"))
        h = functional.gelu(h, approximate="none" if arguments["act_layer"] == "gelu" else "tanh")
        x = x + functional.linear(h, *layer(f"{block}.mlp.fc2"))
    x = norm("fc_norm", x.mean(0)) if arguments["fc_norm"] else norm("norm", x).mean(0)
    return functional.linear(x, *layer("head")).sigmoid()


class Answerer:
    """A vision-language model in transformers. SmolVLM does not split its images."""

    def __init__(self, source: Path | str, dtype: torch.dtype = torch.float32) -> None:
        self.processor = transformers.AutoProcessor.from_pretrained(source)
        self.model = transformers.AutoModelForImageTextToText.from_pretrained(source, dtype=dtype)
        self.is_smol = self.model.config.model_type == "idefics3"

    def prompt(self, count: int, instruction: str, answer: str) -> str:
        if not self.is_smol:
            images = "<|vision_start|><|image_pad|><|vision_end|>" * count
            turn = f"<|im_start|>user\n{images}{instruction}<|im_end|>\n"
            return f"{turn}<|im_start|>assistant\n{answer}"
        turn = f"<|im_start|>User:{'<image>' * count}{instruction}<end_of_utterance>\nAssistant:"
        return f"{turn} {answer}".rstrip()

    def answer(
        self,
        images: list[Image.Image],
        instruction: str,
        answer: str,
        steps: int,
        stop: str = "",
        **how: Any,
    ) -> tuple[torch.Tensor, str]:
        """Each step's logits, and the text up to any @stop. @how is for the image processor."""
        tokenizer = self.processor.tokenizer
        how |= {"do_image_splitting": False} if self.is_smol else {}
        text = self.prompt(len(images), instruction, answer)
        inputs = self.processor(text=[text], images=[images], return_tensors="pt", **how)
        result = self.model.generate(
            **inputs.to(self.model.dtype),
            max_new_tokens=steps,
            do_sample=False,
            eos_token_id=[*tokenizer.added_tokens_decoder, *tokenizer.encode(stop)],
            output_logits=True,
            return_dict_in_generate=True,
        )
        ids = result.sequences[0, inputs["input_ids"].shape[1] :]
        return torch.cat(result.logits), tokenizer.decode(ids, skip_special_tokens=True)
