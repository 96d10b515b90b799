"""Small byte-level BPE tokenizers that split, mark and template text as the published ones do."""

import random
from typing import Any

import transformers
from tokenizers import (
    AddedToken,
    Regex,
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
)
from transformers import PreTrainedTokenizerFast, Qwen2Tokenizer

QWEN_SPLIT = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
TEKKEN_SPLIT = (
    rf"[^\r\n\p{{L}}\p{{N}}]?{UPPER}*{LOWER}+|[^\r\n\p{{L}}\p{{N}}]?{UPPER}+{LOWER}*"
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)

# Each of these words becomes one token, as in the published vocabularies.
WORDS = (
    "system\nuser\nassistant\n\nDescribe the image by detailing the color, shape, size, texture, "
    "quantity, text, spatial relationships of the objects and background: You are an AI that "
    "reasons about image descriptions. You give structured responses focusing on object "
    "relationships, object\nattribution and actions without speculation. a red star on blue one"
)

QWEN_SPECIAL = ["<|endoftext|>", "<|im_start|>", "<|im_end|>", "<|vision_start|>"]
QWEN_SPECIAL += ["<|vision_end|>", "<|image_pad|>", "<|video_pad|>"]
QWEN_CHAT = (
    "{% for message in messages %}"
    "{{ '<|im_start|>' + message.role + '\\n' + message.content + '<|im_end|>\\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}"
    "{% if enable_thinking is false %}{{ '<think>\\n\\n</think>\\n\\n' }}{% endif %}{% endif %}"
)

TEKKEN_SPECIAL = ["<unk>", "<s>", "</s>", "[INST]", "[/INST]", "[AVAILABLE_TOOLS]"]
TEKKEN_SPECIAL += ["[/AVAILABLE_TOOLS]", "[TOOL_RESULTS]", "[/TOOL_RESULTS]", "[TOOL_CALLS]"]
TEKKEN_SPECIAL += ["[IMG]", "<pad>", "[IMG_BREAK]", "[IMG_END]", "[PREFIX]", "[MIDDLE]"]
TEKKEN_SPECIAL += ["[SUFFIX]", "[SYSTEM_PROMPT]", "[/SYSTEM_PROMPT]"]
TEKKEN_CHAT = (
    "{{ bos_token }}{% for message in messages %}"
    "{% set tag = 'SYSTEM_PROMPT' if message.role == 'system' else 'INST' %}"
    "{{ '[' + tag + ']' + message.content[0].text + '[/' + tag + ']' }}{% endfor %}"
)


def splitter(pattern: str) -> Any:
    return pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(pattern), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )


def learn(pattern: str, first: list[str]) -> tuple[dict[str, int], list[tuple[str, str]]]:
    """A vocabulary of `first`, the bytes, and what it takes to make each of WORDS whole."""
    tokens = first + sorted(pre_tokenizers.ByteLevel.alphabet())
    vocabulary = {token: index for index, token in enumerate(tokens)}
    merges: list[tuple[str, str]] = []
    for word, _ in splitter(pattern).pre_tokenize_str(WORDS):
        while len(pieces := models.BPE(vocabulary, merges).tokenize(word)) > 1:
            merges.append((pieces[0].value, pieces[1].value))
            vocabulary.setdefault("".join(merges[-1]), len(vocabulary))
    return vocabulary, merges


def qwen_tokenizer() -> Any:
    vocabulary, merges = learn(QWEN_SPLIT, [])
    tokenizer = Qwen2Tokenizer(
        vocab=vocabulary, merges=merges, unk_token=None, chat_template=QWEN_CHAT
    )
    tokenizer.add_tokens(QWEN_SPECIAL, special_tokens=True)
    tokenizer.add_tokens([AddedToken(tag, normalized=False) for tag in ("<think>", "</think>")])
    tokenizer.eos_token = "<|im_end|>"
    return tokenizer


def tekken_tokenizer() -> Any:
    core = Tokenizer(models.BPE(*learn(TEKKEN_SPLIT, TEKKEN_SPECIAL), ignore_merges=True))
    core.pre_tokenizer = splitter(TEKKEN_SPLIT)
    core.decoder = decoders.ByteLevel()
    core.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    core.add_special_tokens(TEKKEN_SPECIAL)
    names = {"bos_token": "<s>", "eos_token": "</s>", "pad_token": "<pad>", "unk_token": "<unk>"}
    return PreTrainedTokenizerFast(
        tokenizer_object=core, chat_template=TEKKEN_CHAT, padding_side="right", **names
    )


def unigram_tokenizer(byte_fallback: bool = False) -> Tokenizer:
    """Built as umT5's is. Scores are whole numbers, so that many splits are equally likely."""
    rng = random.Random(3)
    marks = ["<pad>", "</s>", "<s>", "<unk>"]
    words = "a red star on blue one the it's over dyke 猫と犬 zwölf café"
    pieces = {*"▁abcdefghijklmnopqrstuvwxyzAS,.!'\"0123456789éß"}
    for word in words.split():
        marked = "▁" + word
        pieces |= {marked[start:end] for end in range(len(marked) + 1) for start in range(end)}
    vocabulary = [(piece, 0.0) for piece in marks + [f"<0x{byte:02X}>" for byte in range(256)]]
    vocabulary += [(piece, -float(rng.randint(3, 9))) for piece in sorted(pieces)]

    tokenizer = Tokenizer(models.Unigram(vocabulary, unk_id=3, byte_fallback=byte_fallback))
    tokenizer.normalizer = normalizers.Sequence([normalizers.Replace(Regex(" {2,}"), " ")])
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    tokenizer.post_processor = processors.TemplateProcessing("$A </s>", None, [("</s>", 1)])
    added = [*marks, "<extra_id_0>"]
    tokenizer.add_special_tokens([AddedToken(mark, normalized=False) for mark in added])
    return tokenizer


def t5_tokenizer() -> Any:
    marks = {"pad_token": "<pad>", "eos_token": "</s>"}
    return transformers.TokenizersBackend(tokenizer_object=unigram_tokenizer(), **marks)
