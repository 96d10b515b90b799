"""Tokens against transformers, on awkward and on generated text."""

import gzip
import json
import random
import shutil
import subprocess
import sys
import time
import unicodedata

import pytest
from tokenizers import Regex, Tokenizer, models, pre_tokenizers, trainers
from transformers import AutoTokenizer, CLIPTokenizer, Qwen2Tokenizer, TokenizersBackend
from transformers.integrations.mistral.tokenizer import MistralConverter

from harness import PROBE, full, mostly_full

AWKWARD = [
    "",
    "   ",
    "A photo of SKS dog, 4K!!! (masterpiece:1.2)",
    "it's they're I'D we'll 'tis o'clock don’t",
    "naïve cafe\u0301 Straße ΟΔΟΣ İstanbul ǅ ſ K Ⅷ Ⓐ ﬁ",
    "猫と犬 고양이 قطة แมว बिल्ली",
    "👩‍👩‍👧‍👦 🇩🇪 ❤️ ½ ² ٣ 1234567890",
    "tab\tline\nfeed\r\x0b\x0c\x1c\x85\xa0\u180e\u200b\u2028\u3000\ufeffend",
    '&amp; <b>html</b> a_b-c \\n "quoted" </w>',
    "a<|endoftext|>b <|startoftext|> <|ENDOFTEXT|> !<|EndOfText|>!",
    "supercalifragilistic" * 30,
    "word " * 100,
]
PIECES = [
    *"abcXYZ09 ,.!'-_\n<|>éÑß\u0301Σя猫ア한🙂\u200d",
    "'s",
    "'LL",
    "the",
    "ing ",
    "<|endoftext|>",
]
TEKKEN_PATTERN = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+|"
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*|"
    r"\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
TEKKEN_SPECIALS = [
    *("<unk>", "<s>", "</s>", "[INST]", "[/INST]", "[AVAILABLE_TOOLS]", "[/AVAILABLE_TOOLS]"),
    *("[TOOL_RESULTS]", "[/TOOL_RESULTS]", "[TOOL_CALLS]", "[IMG]", "<pad>", "[IMG_BREAK]"),
    *("[IMG_END]", "[PREFIX]", "[MIDDLE]", "[SUFFIX]", "[SYSTEM_PROMPT]", "[/SYSTEM_PROMPT]"),
]
SPACES = [chr(code) for code in range(1, 0x3001) if chr(code).isspace()] + [*"\u180e\u200b\ufeff"]
KINDS = [
    PIECES,
    [*SPACES, "\r\n", "  ", "\n\n", "/", "a", "!"],
    ["'s", "'S", "'ſ", "'t", "'RE", "'ve", "'m", "'Ll", "'d", "’s", "it", " We", "HTTPServer"],
    [*"0123456789½²٣Ⅷ.,", "2024", " 1"],
    [*"aeoAEUαωиşǅʰÅΩ\u0300\u0301\u0308\u0323\u0327\u0338\u0344\u0345\u0958\u093c\u09c7\u09be"],
    [*"猫と犬がか\u3099のｶ，。고양\u1100\u1161\u11a7\u11a8가\uf900𠮷قطةแมว", "写真"],
    [*"👩👧🇩🇪❤\ufe0f\u200d🏽🙂#\u20e3"],
    ["<|im_start|>", "<|im_end|>", "<think>", "</think>", "<|im_", "<tool_call>", "user\n"],
    [*TEKKEN_SPECIALS, "<SPECIAL_99>", "<SPECIAL_999>", "[INST", "<S>"],
]
# Captions of 64 KiB, each of which is slow for some naive method.
LONG = [
    "a",
    "AB",
    " ",
    " \n",
    "1",
    "a ",
    "猫",
    "e\u0301",
    "\u0301\u0323",
    "<",
    "supercalifragilistic",
]


def generate_texts():
    rng = random.Random(1)
    texts = AWKWARD + ["".join(rng.choices(PIECES, k=rng.randint(1, 40))) for _ in range(3000)]
    texts += ["".join(chr(rng.randint(1, 0x52F)) for _ in range(12)) for _ in range(1000)]
    for _ in range(3000):
        pieces = [piece for kind in rng.sample(KINDS, rng.randint(1, 3)) for piece in kind]
        texts.append("".join(rng.choices(pieces, k=rng.randint(1, 24))))
    for kind in [*KINDS, [*"<|>!a", "<|ENDOFTEXT|>"]] * 20:
        texts.append("".join(rng.choices([*kind[:25], " "], k=400)))
    # Libraries differ over recent characters, so these come from an old version of Unicode.
    old = [c for c in map(chr, range(1, 0x3400)) if unicodedata.ucd_3_2_0.category(c) != "Cn"]
    return texts + ["".join(rng.choices(old, k=12)) for _ in range(1000)]


TEXTS = generate_texts()


def run_probe(kind, folder, texts, tmp_path):
    (tmp_path / "texts.json").write_text(json.dumps({"texts": texts}))
    command = [PROBE, "tokenize", kind, folder, tmp_path / "texts.json"]
    return subprocess.run(command, text=True, capture_output=True, timeout=120, check=False)


def tokenize(kind, folder, texts, tmp_path):
    result = run_probe(kind, folder, texts, tmp_path)
    assert (result.returncode, result.stderr) == (0, "")
    return [[int(word) for word in line.split()] for line in result.stdout.splitlines()]


def assert_same_ids(texts, lines, expected):
    for text, line, ids in zip(texts, lines, expected, strict=True):
        assert line == ids, ascii(text[:200])


def assert_same_clip_tokens(folder, tmp_path):
    tokenizer = CLIPTokenizer.from_pretrained(folder)
    marks, *lines = tokenize("clip-words", folder, TEXTS, tmp_path)
    assert marks == [tokenizer.bos_token_id, tokenizer.eos_token_id, tokenizer.pad_token_id]
    assert_same_ids(TEXTS, lines, tokenizer(TEXTS, add_special_tokens=False).input_ids)

    texts = TEXTS[:500]
    padded = tokenizer(texts, padding="max_length", max_length=77, truncation=True).input_ids
    assert_same_ids(texts, tokenize("clip", folder, texts, tmp_path), padded)


def assert_same_byte_tokens(folder, tmp_path, texts=TEXTS):
    tokenizer = AutoTokenizer.from_pretrained(folder)
    marks, *lines = tokenize("bytes", folder, texts, tmp_path)
    assert marks == [tokenizer.pad_token_id, max(tokenizer.get_vocab().values())]
    assert_same_ids(texts, lines, tokenizer(texts, add_special_tokens=False).input_ids)


def gather(shared, tmp_path, *sources):
    folder = tmp_path / "tokenizer"
    folder.mkdir()
    for source in sources:
        for path in (shared / "model-configs" / source).iterdir():
            if path.suffix == ".gz":
                (folder / path.stem).write_bytes(gzip.decompress(path.read_bytes()))
            else:
                shutil.copyfile(path, folder / path.name)
    return folder


def edit_json(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


@pytest.mark.parametrize("model", ["sd1", "sd2"])
def test_small_vocabulary(request, model, tmp_path):
    assert_same_clip_tokens(request.getfixturevalue(model) / "tokenizer", tmp_path)


@pytest.mark.parametrize("source", ["sd15/tokenizer", "sd21/tokenizer", "sdxl/tokenizer_2"])
@pytest.mark.parametrize("saved_again", [False, full(True)])
def test_published_vocabulary(shared, source, saved_again, tmp_path):
    folder = gather(shared, tmp_path, "tokenizers/clip", source)
    if saved_again:
        CLIPTokenizer.from_pretrained(folder).save_pretrained(tmp_path / "again")
    assert_same_clip_tokens(tmp_path / "again" if saved_again else folder, tmp_path)


@pytest.mark.parametrize(
    "layout", ["tokenizer.json", full("vocab.json"), full("added_tokens.json")]
)
def test_published_qwen(shared, layout, tmp_path):
    if layout == "tokenizer.json":
        folder = gather(shared, tmp_path, "tokenizers/qwen3")
    else:
        folder = gather(shared, tmp_path, "tokenizers/qwen", "flux2-klein/4B/tokenizer")
    if layout == "added_tokens.json":
        edit_json(
            folder / "tokenizer_config.json", lambda config: config.pop("added_tokens_decoder")
        )
    assert_same_byte_tokens(folder, tmp_path)


@pytest.mark.full
def test_published_tekken(tmp_path):
    """Mistral's package has the vocabulary. What the package needs clashes with our pins."""
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile"]
    subprocess.run([*install, "--target", "mistral", "mistral-common==1.13.1"], check=True)
    source = tmp_path / "mistral" / "mistral_common" / "data" / "tekken_240911.json"
    # This file leaves the names of its special tokens to Mistral's library.
    names = [{"rank": rank, "token_str": name} for rank, name in enumerate(TEKKEN_SPECIALS)]
    shutil.copyfile(source, tmp_path / "tekken.json")
    edit_json(tmp_path / "tekken.json", lambda tekken: tekken.update(special_tokens=names))
    converter = MistralConverter(str(tmp_path / "tekken.json"))
    assert converter.pattern == TEKKEN_PATTERN
    save_as_mistral(converter.converted(), tmp_path / "tokenizer")
    assert_same_byte_tokens(tmp_path / "tokenizer", tmp_path)


def save_as_mistral(tokenizer, folder):
    folder.mkdir(exist_ok=True)
    tokenizer.save(str(folder / "tokenizer.json"))
    config = {"tokenizer_class": "LlamaTokenizerFast", "bos_token": "<s>", "pad_token": "<pad>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    tokenizer = Tokenizer(models.BPE(ignore_merges=True))
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(TEKKEN_PATTERN), behavior="isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    trainer = trainers.BpeTrainer(
        vocab_size=3000,
        special_tokens=TEKKEN_SPECIALS,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(TEXTS + [piece * 8 for piece in LONG] * 20, trainer)
    folder = tmp_path_factory.mktemp("tekken")
    save_as_mistral(tokenizer, folder)
    # Tokens that no merge reaches are what ignore_merges is for.
    edit_json(
        folder / "tokenizer.json",
        lambda file: file["model"].update(merges=file["model"]["merges"][:2000]),
    )
    return folder


@pytest.fixture
def tekken(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "tokenizer")


def split_step(file):
    return file["pre_tokenizer"]["pretokenizers"][0]


VARIANTS = {
    "as trained": lambda file: None,
    "always merging": lambda file: file["model"].update(ignore_merges=False),
    "merges as strings": lambda file: file["model"].update(
        merges=[" ".join(pair) for pair in file["model"]["merges"]]
    ),
    "composing": lambda file: file.update(
        normalizer={"type": "Sequence", "normalizers": [{"type": "NFC"}]}
    ),
    "pattern with gaps": lambda file: split_step(file).update(pattern={"Regex": r"\p{L}+|\s"}),
}


@pytest.mark.parametrize("variant", mostly_full(VARIANTS, "composing"))
def test_small_tekken(tekken, variant, tmp_path):
    edit_json(tekken / "tokenizer.json", VARIANTS[variant])
    assert_same_byte_tokens(tekken, tmp_path)


def test_qwen_class_overrides_the_file(tekken, tmp_path):
    (tekken / "tokenizer_config.json").write_text('{"tokenizer_class": "Qwen2Tokenizer"}')
    assert_same_byte_tokens(tekken, tmp_path)


@pytest.mark.parametrize("kind", [Qwen2Tokenizer, TokenizersBackend])
def test_freshly_saved(tekken, kind, tmp_path):
    tokenizer = kind.from_pretrained(tekken)
    tokenizer.add_tokens(["<think>", "<|im_", "é"])
    tokenizer.add_special_tokens({"extra_special_tokens": ["<|im_start|>"]})
    tokenizer.save_pretrained(tmp_path / "again")
    assert_same_byte_tokens(tmp_path / "again", tmp_path)


def test_long_captions(tekken, tmp_path):
    edit_json(tekken / "tokenizer.json", VARIANTS["composing"])
    texts = [piece * (65536 // len(piece.encode())) for piece in LONG]
    assert_same_byte_tokens(tekken, tmp_path, texts)
    start = time.monotonic()
    tokenize("bytes", tekken, texts, tmp_path)
    assert time.monotonic() - start < 3


REFUSED = {
    "NFKC": lambda file: file.update(normalizer={"type": "NFKC"}),
    "Metaspace": lambda file: file.update(pre_tokenizer={"type": "Metaspace"}),
    "Unigram": lambda file: file["model"].update(type="Unigram", vocab=[["a", 0.0]], merges=[]),
    "byte_fallback": lambda file: file["model"].update(byte_fallback=True),
    "dropout": lambda file: file["model"].update(dropout=0.1),
    "lstrip": lambda file: file["added_tokens"][0].update(lstrip=True),
    "Removed": lambda file: split_step(file).update(behavior="Removed"),
    "pattern": lambda file: split_step(file).update(pattern={"Regex": "("}),
    "Merge 1 ": lambda file: file["model"].update(merges=["no such"]),
    "damaged": lambda file: file["model"]["vocab"].update(a=2**40),
    "no tokens": lambda file: file["model"].update(vocab={}, merges=[]),
}


@pytest.mark.parametrize("named", REFUSED)
def test_refusal_names_the_cause(tekken, named, tmp_path):
    edit_json(tekken / "tokenizer.json", REFUSED[named])
    result = run_probe("bytes", tekken, [], tmp_path)
    assert result.returncode == 1
    assert str(tekken) in result.stderr
    assert named in result.stderr.replace(str(tekken), "")


def test_file_cut_short(tekken, tmp_path):
    whole = (tekken / "tokenizer.json").read_bytes()
    for length in random.Random(1).sample(range(len(whole) - 1), 30):
        (tekken / "tokenizer.json").write_bytes(whole[:length])
        result = run_probe("bytes", tekken, [], tmp_path)
        assert result.returncode == 1
        assert "tokenizer.json" in result.stderr
