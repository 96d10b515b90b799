"""The caches of encoded images and captions, their limit, and `graft-cli cache`."""

import fcntl
import os
import shutil
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from files import contents, lora, write
from harness import GIB, command, events, graft, notices, refusal, report
from memory_settings import UNCACHED
from processes import start

HOME = Path("cache", "graft")


def entries():
    """Each entry's file, and a number that changes when it is written again."""
    return {path: path.stat().st_ino for path in HOME.glob("encoded-*/*/*")}


def size(paths):
    return sum(path.stat().st_size for path in paths)


def train(run, output, **changes):
    graft("train", **run | {"output": output} | changes)
    return lora(output)


@contextmanager
def frozen_after_a_step(run, output):
    """A run that is going on, held still. Afterwards it is let go."""
    with start(run | {"output": output}) as process:
        try:
            next(event for event in process.stdout if b'"gradient_norm"' in event)
            process.send_signal(signal.SIGSTOP)
            yield process
        finally:
            process.send_signal(signal.SIGCONT)
            process.stdout.read()


def test_entries_follow_content_and_are_added_one_by_one(run):
    run |= {"crop": "center"}
    train(run, "first")
    filled = entries()
    images = Path(shutil.copytree(run["images"], "moved"))
    model = shutil.copytree(run["model"], Path("same-model").absolute())
    run |= {"images": images, "model": model}
    for path in images.glob("0.*"):
        path.rename(path.with_stem("renamed"))
    train(run, "other-settings", rank=2, seed=5)
    assert entries() == filled

    (images / "1.txt").write_text("another caption")
    train(run, "one-more")
    assert entries().items() > filled.items() and len(entries()) == len(filled) + 1


def test_damaged_entries_are_rebuilt(run):
    expected, intact = train(run, "first"), contents(HOME)
    other = next(iter(intact.values()))
    damages = [
        lambda data: bytes([data[0] ^ 1]) + data[1:],
        lambda data: data[:-1],
        lambda data: data + b"\0",
        lambda data: b"",
        lambda data: other,
    ]
    for index, (path, data) in enumerate(intact.items()):
        path.write_bytes(damages[index % len(damages)](data))
    assert train(run, "mended") == expected
    assert contents(HOME) == intact


def test_flips_crops_and_dropout_are_the_same_when_cached(run):
    run |= {"steps": 12, "crop": "center"}
    changes = {"flip": True, "crop": "random", "caption_dropout": 0.4}
    results = {train(run, "plain")}
    for key, value in changes.items():
        run[key] = value
        results.add(cached := train(run, key))
    assert len(results) == 1 + len(changes)
    filled = entries()
    assert cached == train(run, "warm") == train(run, "uncached", **UNCACHED)
    assert entries() == filled


def test_runs_fill_one_cache_at_once(run):
    expected = train(run, "alone", **UNCACHED)
    outputs = ["a", "b", "c"]
    processes = [subprocess.Popen(command("train", **run | {"output": name})) for name in outputs]
    assert [process.wait(120) for process in processes] == [0, 0, 0]
    assert {lora(name) for name in outputs} == {expected}
    filled = entries()
    assert len(filled) == len(contents(HOME)) and not list(HOME.rglob(".*"))
    assert train(run, "after") == expected and entries() == filled


def test_the_limit_drops_what_was_used_longest_ago(run):
    run |= {"cache_text": "off"}
    train(run, "oldest")
    oldest = entries()
    train(run, "newer", resolution=48)
    newer = entries().keys() - oldest.keys()
    limit = size(entries())
    assert report("cache", limit=limit / GIB)["encoded_bytes"] == limit

    train(run, "oldest-again")
    train(run, "newest", resolution=32)
    assert oldest.items() < entries().items() and newer - entries().keys()
    assert limit - max(size([path]) for path in oldest) < size(entries()) <= limit
    assert "limit=" not in Path("newest", "preset.graft").read_text()


def test_a_run_keeps_its_entries_until_it_ends(run):
    run |= {"steps": 40}
    train(run, "stale", steps=6, resolution=32, cache_text="off")
    stale = entries()
    with frozen_after_a_step(run, "going") as process:
        used = entries().items() - stale.items()
        assert report("cache", limit=0)["entries"] == len(used) > 0
        assert "stays until" in graft("cache", clear=True).stdout
        train(run, "beside", steps=6)
        assert entries().items() == used
    assert process.returncode == 0 and not contents(HOME)


def test_a_run_survives_losing_the_cache_and_a_killed_one_holds_nothing(run):
    run |= {"steps": 20}
    with frozen_after_a_step(run, "robbed"):
        shutil.rmtree(HOME)
    assert lora("robbed") == train(run, "whole")

    with frozen_after_a_step(run, "killed") as process:
        process.kill()
    assert entries() and report("cache", clear=True)["entries"] == 0


def test_clearing_covers_converted_weights_and_spares_the_rest(run, tiny):
    assert report("cache", clear=True)["limit_bytes"] == 20 * GIB and not HOME.exists()
    train(run, "run", model=tiny("klein"), weights="int8", resolution=32, steps=1)
    model = Path("cache", "huggingface", "hub", "model.safetensors")
    converted = list(HOME.glob("weights/*.int8"))
    shown = report("cache")
    assert (shown["entries"], shown["encoded_bytes"]) == (len(entries()), size(entries()))
    assert report("cache", limit=0)["weights_bytes"] == size(converted) > 0

    writing, abandoned = (HOME / f"encoded-1/00/.graft-{age}123" for age in ("new", "old"))
    write(dict.fromkeys((model, writing, abandoned), bytes(1000)))
    os.utime(abandoned, (0, 0))
    (HOME / "weights" / "link").symlink_to(model.parent.absolute())
    with open(HOME / "weights" / "lock") as lock:  # as a run that is converting holds it
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert report("cache", clear=True)["weights_bytes"] == size(converted)
    assert report("cache", clear=True)["weights_bytes"] == 0
    assert model.exists() and writing.exists() and (HOME / "weights" / "lock").exists()
    assert not abandoned.exists()


@pytest.mark.parametrize("words", ["--limit -1", "--limit much", "--limit", "--rank 4", "all"])
def test_wrong_calls_change_nothing(words):
    graft("cache", limit=1.5)
    assert "--limit" in refusal("cache", *words.split())
    assert report("cache")["limit_bytes"] == 1.5 * GIB


def test_broken_settings_are_named_and_stop_no_run(run):
    graft("cache", limit=0)
    Path("config", "graft", "settings.ini").write_text("[Cache]\nlimit=none\n")
    assert "settings.ini" in refusal("cache")
    train(run, "run")
    assert report("cache", limit=1)["entries"] > 0


def test_each_toggle_does_something(run, tmp_path):
    def files():
        return {path: path.stat().st_ino for path in contents(tmp_path / "cache")}

    graft("train", **run | {"output": "none"}, cache_latents="off", cache_text="off")
    assert not files()
    graft("train", **run | {"output": "text"}, cache_latents="off")
    assert len(files()) == 6
    graft("train", **run | {"output": "both"})
    filled = files()
    assert len(filled) >= 12
    graft("train", **run | {"output": "again"})
    assert files() == filled

    run["resolution"] = 512
    on, off = (report("plan", **run, recompute=state)["ram"] for state in ("on", "off"))
    assert on["arena_bytes"] < off["arena_bytes"]


def test_caches_follow_content_and_survive_damage(run, tmp_path, tiny):
    images = Path(shutil.copytree(run["images"], tmp_path / "images"))
    run["images"] = images
    graft("train", **run)
    for path in list(contents(tmp_path / "cache"))[::2]:
        path.write_bytes(path.read_bytes()[:-1] + b"?")
    graft("train", **run | {"output": "mended"})
    assert lora("mended") == lora(run["output"])

    shutil.copy(images / "3.png", images / "0.png")
    for index, change in enumerate(
        [{}, {"vae": tiny("sd2") / "vae"}, {"text_encoder": tiny("sd2")}]
    ):
        graft("train", **run | change | {"output": f"cached{index}"})
        graft("train", **run | change | UNCACHED | {"output": f"fresh{index}"})
        assert lora(f"cached{index}") == lora(f"fresh{index}") != lora(run["output"])


def test_an_unwritable_cache_does_not_end_the_run(run, tmp_path):
    (tmp_path / "cache").write_text("a file")
    assert "without that cache" in notices(events(**run))


def test_a_large_image_is_checked_once_by_its_content():
    def scan():
        found = report("dataset", images="photos", prompt="a")
        return [(each["width"], each["height"]) for each in found["images"]], len(found["skipped"])

    Path("photos").mkdir()
    grain = np.random.default_rng(0).integers(0, 256, (400, 640, 3), np.uint8)
    Image.fromarray(grain).save("photos/a.png")
    Image.fromarray(grain[:40, :64]).save("photos/small.png")
    assert scan() == ([(640, 400), (64, 40)], 0) and len(first := entries()) == 1

    Path("photos/a.png").rename("photos/b.png")
    assert scan() == ([(640, 400), (64, 40)], 0) and entries() == first
    Path("photos/b.png").write_bytes(Path("photos/b.png").read_bytes()[:-100_000])
    assert scan() == ([(64, 40)], 1)
