"""Tokens against transformers, on awkward and on generated text."""

import gzip
import json
import random
import shutil
import subprocess
import sys
import time
import unicodedata
from pathlib import Path

import pytest
from diffusers.pipelines.wan.pipeline_wan import prompt_clean
from tokenizers import Tokenizer, models, pre_tokenizers, trainers
from transformers import AutoTokenizer, CLIPTokenizer, Qwen2Tokenizer, TokenizersBackend
from transformers.integrations.mistral.tokenizer import MistralConverter

from files import edit_json, read_json
from harness import PROBE, execute, full, mostly_full
from reference import vocabularies
from reference.vocabularies import TEKKEN_SPECIAL, TEKKEN_SPLIT, splitter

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
PIECES = [*"abcXYZ09 ,.!'-_\n<|>éÑß\u0301Σя猫ア한🙂\u200d", "'s", "'LL", "the", "ing "]
PIECES += ["<|endoftext|>"]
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
    [*TEKKEN_SPECIAL, "<SPECIAL_99>", "<SPECIAL_999>", "[INST", "<S>"],
]
# Captions of 64 KiB, each of which is slow for some naive method.
LONG = ["a", "AB", " ", " \n", "1", "a ", "猫", "e\u0301", "\u0301\u0323", "<"]
LONG += ["supercalifragilistic"]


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


def run_probe(kind, folder, texts, status=1):
    Path("texts.json").write_text(json.dumps({"texts": texts}))
    return execute([PROBE, "tokenize", kind, folder, "texts.json"], status, timeout=120)


def tokenize(kind, folder, texts):
    result = run_probe(kind, folder, texts, status=0)
    assert result.stderr == ""
    return [[int(word) for word in line.split()] for line in result.stdout.splitlines()]


def assert_same_ids(texts, lines, expected):
    for text, line, ids in zip(texts, lines, expected, strict=True):
        assert line == ids, ascii(text[:200])


def assert_same_clip_tokens(folder):
    tokenizer = CLIPTokenizer.from_pretrained(folder)
    marks, *lines = tokenize("clip-words", folder, TEXTS)
    assert marks == [tokenizer.bos_token_id, tokenizer.eos_token_id, tokenizer.pad_token_id]
    assert_same_ids(TEXTS, lines, tokenizer(TEXTS, add_special_tokens=False).input_ids)

    texts = TEXTS[:500]
    padded = tokenizer(texts, padding="max_length", max_length=77, truncation=True).input_ids
    assert_same_ids(texts, tokenize("clip", folder, texts), padded)


def assert_same_byte_tokens(folder, texts=TEXTS):
    tokenizer = AutoTokenizer.from_pretrained(folder)
    marks, *lines = tokenize("bytes", folder, texts)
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


@pytest.mark.parametrize("model", ["sd1", "sd2"])
def test_small_vocabulary(tiny, model):
    assert_same_clip_tokens(tiny(model) / "tokenizer")


@pytest.mark.parametrize("source", ["sd15/tokenizer", "sd21/tokenizer", "sdxl/tokenizer_2"])
@pytest.mark.parametrize("saved_again", [False, full(True)])
def test_published_vocabulary(shared, source, saved_again, tmp_path):
    folder = gather(shared, tmp_path, "tokenizers/clip", source)
    if saved_again:
        CLIPTokenizer.from_pretrained(folder).save_pretrained(tmp_path / "again")
    assert_same_clip_tokens(tmp_path / "again" if saved_again else folder)


@pytest.mark.parametrize(
    "layout", ["tokenizer.json", full("vocab.json"), full("added_tokens.json")]
)
def test_published_qwen(shared, layout, tmp_path):
    if layout == "tokenizer.json":
        folder = gather(shared, tmp_path, "tokenizers/qwen3")
    else:
        folder = gather(shared, tmp_path, "tokenizers/qwen", "flux2-klein/4B/tokenizer")
    if layout == "added_tokens.json":
        edit_json(folder / "tokenizer_config.json", lambda file: file.pop("added_tokens_decoder"))
    assert_same_byte_tokens(folder)


@pytest.mark.full
def test_published_tekken(tmp_path):
    """Mistral's package has the vocabulary. What the package needs clashes with our pins."""
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile"]
    subprocess.run([*install, "--target", "mistral", "mistral-common==1.13.1"], check=True)
    source = tmp_path / "mistral" / "mistral_common" / "data" / "tekken_240911.json"
    # This file leaves the names of its special tokens to Mistral's library.
    names = [{"rank": rank, "token_str": name} for rank, name in enumerate(TEKKEN_SPECIAL)]
    shutil.copyfile(source, tmp_path / "tekken.json")
    edit_json(tmp_path / "tekken.json", lambda tekken: tekken.update(special_tokens=names))
    converter = MistralConverter(str(tmp_path / "tekken.json"))
    assert converter.pattern == TEKKEN_SPLIT
    save_as_mistral(converter.converted(), tmp_path / "tokenizer")
    assert_same_byte_tokens(tmp_path / "tokenizer")


def save_as_mistral(tokenizer, folder):
    folder.mkdir(exist_ok=True)
    tokenizer.save(str(folder / "tokenizer.json"))
    config = {"tokenizer_class": "LlamaTokenizerFast", "bos_token": "<s>", "pad_token": "<pad>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    tokenizer = Tokenizer(models.BPE(ignore_merges=True))
    tokenizer.pre_tokenizer = splitter(TEKKEN_SPLIT)
    trainer = trainers.BpeTrainer(
        vocab_size=3000,
        special_tokens=TEKKEN_SPECIAL,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(TEXTS + [piece * 8 for piece in LONG] * 20, trainer)
    folder = tmp_path_factory.mktemp("tekken")
    save_as_mistral(tokenizer, folder)
    # Tokens that no merge reaches are what ignore_merges is for.
    merges = read_json(folder / "tokenizer.json")["model"]["merges"]
    edit_json(folder / "tokenizer.json", lambda file: file["model"].update(merges=merges[:2000]))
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
def test_small_tekken(tekken, variant):
    edit_json(tekken / "tokenizer.json", VARIANTS[variant])
    assert_same_byte_tokens(tekken)


def test_qwen_class_overrides_the_file(tekken):
    (tekken / "tokenizer_config.json").write_text('{"tokenizer_class": "Qwen2Tokenizer"}')
    assert_same_byte_tokens(tekken)


@pytest.mark.parametrize("kind", [Qwen2Tokenizer, TokenizersBackend])
def test_freshly_saved(tekken, kind, tmp_path):
    tokenizer = kind.from_pretrained(tekken)
    tokenizer.add_tokens(["<think>", "<|im_", "é"])
    tokenizer.add_special_tokens({"extra_special_tokens": ["<|im_start|>"]})
    tokenizer.save_pretrained(tmp_path / "again")
    assert_same_byte_tokens(tmp_path / "again")


def test_long_captions(tekken):
    edit_json(tekken / "tokenizer.json", VARIANTS["composing"])
    texts = [piece * (65536 // len(piece.encode())) for piece in LONG]
    assert_same_byte_tokens(tekken, texts)
    start = time.monotonic()
    tokenize("bytes", tekken, texts)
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
def test_refusal_names_the_cause(tekken, named):
    edit_json(tekken / "tokenizer.json", REFUSED[named])
    result = run_probe("bytes", tekken, [])
    assert str(tekken) in result.stderr
    assert named in result.stderr.replace(str(tekken), "")


def test_file_cut_short(tekken):
    whole = (tekken / "tokenizer.json").read_bytes()
    for length in random.Random(1).sample(range(len(whole) - 1), 30):
        (tekken / "tokenizer.json").write_bytes(whole[:length])
        assert "tokenizer.json" in run_probe("bytes", tekken, []).stderr


@pytest.mark.parametrize("byte_fallback", [False, True])
def test_unigram_tokens(tmp_path, byte_fallback):
    tokenizer = vocabularies.unigram_tokenizer(byte_fallback)
    tokenizer.save("tokenizer.json")
    texts = [*TEXTS[:6000:3], "a</s>b <extra_id_0> ▁a <unk><s>", "<0x41>", "redred" * 10000]
    expected = [one.ids for one in tokenizer.encode_batch(texts, add_special_tokens=False)]
    assert_same_ids(texts, tokenize("unigram", tmp_path, texts), expected)


def test_the_tokens_of_t5(shared):
    """Its normalizer is the compiled table of SentencePiece."""
    folder = shared / "model-configs/tokenizers/t5"
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.no_truncation()
    expected = [one.ids for one in tokenizer.encode_batch(TEXTS, add_special_tokens=False)]
    assert_same_ids(TEXTS, tokenize("unigram", folder, TEXTS), expected)


def test_captions_are_tidied_as_the_pipeline_does(tmp_path):
    tokenizer = vocabularies.unigram_tokenizer(byte_fallback=True)
    tokenizer.save("tokenizer.json")
    texts = [text.replace("\x85", "") for text in AWKWARD]
    texts += ["色调艳丽\uff0c过曝\uff1b\uff08ＪＰＥＧ\uff09\u3000ｶﾞ"]
    texts += [" “a” \u2018b\u2019 ﬄ ĳ ŉ\x7f "]
    texts += ["R&amp;amp;D &lt;3 &#233;&#x732B; &hellip; a & b &c; &#; &nbsp;."]
    expected = [tokenizer.encode(prompt_clean(text)).ids[:-1] for text in texts]
    assert_same_ids(texts, tokenize("tidy-unigram", tmp_path, texts), expected)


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
    settings = json.loads(vocabularies.unigram_tokenizer().to_str()) | {key: value}
    Path("tokenizer.json").write_text(json.dumps(settings))
    result = run_probe("unigram", tmp_path, ["a"])
    assert f"sets “{key}”" in result.stderr
