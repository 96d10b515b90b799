"""Tokens against transformers, on awkward and on generated text."""

import json
import random
import shutil
import subprocess

import pytest
from transformers import CLIPTokenizer

from harness import PROBE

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


def assert_same_tokens(folder, tmp_path):
    rng = random.Random(1)
    texts = AWKWARD + ["".join(rng.choices(PIECES, k=rng.randint(1, 40))) for _ in range(3000)]
    texts += ["".join(chr(rng.randint(1, 0x52F)) for _ in range(12)) for _ in range(1000)]
    (tmp_path / "texts.json").write_text(json.dumps({"texts": texts}))
    output = subprocess.check_output(
        [PROBE, "tokenize", "clip", folder, tmp_path / "texts.json"], text=True
    )

    tokenizer = CLIPTokenizer.from_pretrained(folder)
    expected = tokenizer(texts, padding="max_length", max_length=77, truncation=True).input_ids
    for text, line, ids in zip(texts, output.splitlines(), expected, strict=True):
        assert [int(word) for word in line.split()] == ids, ascii(text)


@pytest.mark.parametrize("model", ["sd1", "sd2"])
def test_small_vocabulary(request, model, tmp_path):
    assert_same_tokens(request.getfixturevalue(model) / "tokenizer", tmp_path)


@pytest.mark.parametrize("model", ["sd15", "sd21"])
@pytest.mark.parametrize("saved_again", [False, True])
def test_published_vocabulary(shared, model, saved_again, tmp_path):
    folder = tmp_path / "tokenizer"
    folder.mkdir()
    for source in ("tokenizers/clip", f"{model}/tokenizer"):
        for path in (shared / "model-configs" / source).iterdir():
            shutil.copyfile(path, folder / path.name)
    if saved_again:
        CLIPTokenizer.from_pretrained(folder).save_pretrained(tmp_path / "again")
    assert_same_tokens(tmp_path / "again" if saved_again else folder, tmp_path)
