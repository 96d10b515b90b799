"""Downloads, from a hub and a file server of the test's own on this computer."""

import json
import shutil
import signal
import subprocess
import time
from email.utils import formatdate
from pathlib import Path

import pytest
import torch
from huggingface_hub import try_to_load_from_cache
from PIL import Image
from safetensors.torch import load_file, save_file

from files import edit_json, write
from harness import command, events, full, graft, notices, refusal, report
from hub_server import ID, UNET, Hub


def cached(name):
    return Path(try_to_load_from_cache(ID, name, cache_dir="hf/hub"))


def test_only_needed_files_go_into_the_standard_cache(hub, run, sd1):
    assert any(event.get("phase") == "downloading" for event in events(**run))
    assert hub.fetched() == {str(path.relative_to(sd1)) for path in sd1.rglob("*.*")}
    assert all(cached(name).read_bytes() == (sd1 / name).read_bytes() for name in hub.fetched())

    hub.log.clear()
    graft("train", **run | {"output": "again"})
    assert not hub.log


def test_plan_takes_configs_only(hub):
    assert report("plan", model=ID)["family"] == "sd1"
    assert hub.fetched() and all(name.endswith(".json") for name in hub.fetched())


def test_the_token_goes_to_the_hub_alone(hub, run, monkeypatch):
    hub.token = "secret"
    assert "HF_TOKEN" in refusal("train", **run)
    monkeypatch.setenv("HF_TOKEN", "secret")
    graft("train", **run)
    elsewhere = [headers for front, _, headers in hub.log if not front]
    assert elsewhere and not any("secret" in str(headers) for headers in elsewhere)


@pytest.mark.parametrize("ranges", [True, False])
def test_a_broken_connection_resumes(hub, run, ranges):
    hub.cuts, hub.ranges = [1000, 3000], ranges
    graft("train", **run)
    assert hub.unet_ranges() == [None, "bytes=1000-", f"bytes={4000 if ranges else 3000}-"]
    assert cached(UNET).read_bytes() == (hub.folder / UNET).read_bytes()


@pytest.mark.parametrize("spoiled", [False, True])
def test_a_later_call_resumes(hub, run, spoiled, monkeypatch):
    monkeypatch.setenv("GRAFT_DOWNLOAD_PATIENCE", "0.5")
    hub.cuts = [1000] + [0] * 99
    assert "downloads resume" in refusal("train", **run, status=1)
    hub.cuts = []
    if spoiled:
        next(Path("hf").rglob("*.incomplete")).write_bytes(bytes(1000))
    hub.log.clear()
    graft("train", **run)
    assert hub.unet_ranges() == ["bytes=1000-"] + [None] * spoiled
    assert cached(UNET).read_bytes() == (hub.folder / UNET).read_bytes()


def fail_for(hub, seconds, part, trouble):
    """From the first request with @part in its path. Gives the times of all such requests."""
    times = []

    def answer(path, headers):
        if part in path:
            times.append(time.monotonic())
            return trouble if times[-1] < times[0] + seconds else None

    hub.trouble = answer
    return times


@pytest.mark.parametrize(
    ("part", "seconds", "trouble"),
    [
        ("tree/main/unet", 0.1, (503, {})),
        (f"{UNET}?signed", 1.7, (502, {})),
        (f"{UNET}?signed", 0.3, ()),
        (f"{UNET}?signed", 0.3, (200, {"Content_Type": "text/html", "body": b"Log in to Wi-Fi"})),
        ("tree/main/unet", 0.1, (200, {"Content_Type": "text/html", "body": b"Log in to Wi-Fi"})),
        (f"{UNET}?signed", 0.1, (403, {})),
        full(f"{UNET}?signed", 150, ()),
    ],
)
def test_an_outage_is_waited_out(hub, run, part, seconds, trouble):
    times = fail_for(hub, seconds, part, trouble)
    assert notices(events(**run)).count("is tried again") == 1
    assert 2 <= len(times) <= 15
    assert cached(UNET).read_bytes() == (hub.folder / UNET).read_bytes()


@pytest.mark.parametrize("header", ["seconds", "date", "limit"])
def test_the_servers_pause_is_kept(hub, header):
    def limit(path, headers):
        times.append(time.monotonic())
        asked = {
            "seconds": {"Retry_After": 1},
            "date": {"Retry_After": formatdate(time.time() + 2.1, usegmt=True)},
            "limit": {"RateLimit": '"api";r=0;t=1'},
        }
        return (429, asked[header]) if len(times) == 1 else None

    times, hub.trouble = [], limit
    report("plan", model=ID)
    assert times[1] - times[0] >= 1


def test_a_pause_that_is_too_long_is_named(hub):
    fail_for(hub, 99, "api", (429, {"Retry_After": 7200, "X_Error_Message": "Quota\x1b[2J used"}))
    message = refusal("plan", model=ID, status=1)
    assert "429, “Quota [2J used”" in message and "a pause of 2" in message and len(hub.log) == 1


def test_waiting_can_be_interrupted(hub, run):
    times = fail_for(hub, 99, UNET, (429, {"Retry_After": 600}))
    with subprocess.Popen(command("train", **run), stderr=subprocess.PIPE, text=True) as process:
        while not times and process.poll() is None:
            time.sleep(0.01)
        process.send_signal(signal.SIGINT)
        assert "Interrupted" in process.communicate(timeout=30)[1]


def test_listings_in_pages_are_read_whole_and_once(hub, run):
    hub.page = 1
    graft("train", **run)
    assert cached(UNET).read_bytes() == (hub.folder / UNET).read_bytes()
    assert sum(path.endswith("tree/main/tokenizer") for _, path, _ in hub.log) == 1


def test_a_stale_token_does_not_block_a_public_model(hub, run):
    write({"hf/token": "hf_old"})
    expired = 401, {"X_Error_Message": "OAuth token has expired"}
    hub.trouble = lambda path, headers: expired if "Authorization" in headers else None
    hub.token = "needed"
    message = refusal("train", **run)
    assert "OAuth token has expired" in message and "hf/token" in message
    hub.token = None
    graft("train", **run)


@pytest.mark.parametrize("lists_hashes", [True, False])
def test_a_refusal_comes_in_the_hubs_own_words(hub, run, monkeypatch, lists_hashes):
    monkeypatch.setenv("HF_TOKEN", "hf_fine")
    if not lists_hashes:
        tree = hub.tree
        hub.tree = lambda folder: [entry | {"oid": "*" * 40} for entry in tree(folder)]
    fail_for(hub, 99, "/resolve/", (403, {"X_Error_Message": "May not read gated repositories"}))
    message = refusal("train", **run)
    assert "“May not read gated repositories”" in message and "token in HF_TOKEN" in message


@pytest.mark.parametrize("name", [UNET, "vae/config.json"])
def test_a_wrong_hash_is_disgpued(hub, run, name):
    hub.spoil[name] = (hub.folder / name).read_bytes()[:-1] + b"?"
    assert name in refusal("train", **run, status=1)
    assert try_to_load_from_cache(ID, name, cache_dir="hf/hub") is None
    assert not list(Path("hf").rglob("*.incomplete"))


def test_a_damaged_file_in_the_cache_is_fetched_again(hub, run):
    graft("train", **run)
    cached(UNET).write_bytes(cached(UNET).read_bytes()[:-1])
    graft("train", **run | {"output": "again"})
    assert cached(UNET).read_bytes() == (hub.folder / UNET).read_bytes()


def test_mistakes_are_found_before_weights_are_fetched(hub, run):
    assert "--layers" in refusal("train", **run, layers="atention")
    assert "--hold-out" in refusal("train", **run, hold_out=99)
    assert "typo" in refusal("sample", model=ID, lora="typo.safetensors", output="x.png")
    assert not any(name.endswith(".safetensors") for name in hub.fetched())


def edit_tensors(path, **changes):
    tensors = {name: x.clone() for name, x in load_file(path).items()} | changes
    save_file({name: x for name, x in tensors.items() if x is not None}, path)


@pytest.mark.parametrize(
    ("file", "name", "tensor", "words"),
    [
        (UNET, "conv_out.bias", None, "lacks the tensor"),
        (UNET, "conv_out.weight", torch.ones(3, 5), "instead of"),
        (UNET, "unheard.weight", torch.ones(3), "unknown tensor"),
        ("vae/diffusion_pytorch_model.safetensors", "decoder.conv_in.bias", None, "lacks"),
    ],
)
def test_a_wrong_tensor_is_refused_from_the_headers(hub, run, file, name, tensor, words):
    edit_tensors(hub.folder / file, **{name: tensor})
    for message in (refusal("train", **run), refusal("sample", model=ID, output="x.png")):
        assert f"“{ID}/{file}”" in message and f"“{name}”" in message and words in message
    assert hub.gave_only_headers() and not list(Path("hf").rglob("*.safetensors"))


def test_a_wrong_preview_model_is_refused_before_any_weights_are_downloaded(hub, run):
    shutil.copytree(hub.folder, "twin")
    edit_tensors(Path("twin") / UNET, **{"conv_out.bias": torch.ones(99)})
    message = refusal("train", **run, preview_model="twin", sample_prompt="a cat")
    assert "--preview-model" in message and "“conv_out.bias”" in message
    assert not list(Path("hf").rglob("*.safetensors"))


def test_the_last_shard_is_checked_before_the_first_is_downloaded(hub, run):
    tensors = {name: x.clone() for name, x in load_file(hub.folder / UNET).items()}
    shards = {name: f"{int('conv_out' in name)}.safetensors" for name in tensors}
    for shard in set(shards.values()):
        own = {name: x for name, x in tensors.items() if shards[name] == shard}
        save_file(own, hub.folder / "unet" / shard)
    (hub.folder / UNET).unlink()
    write({hub.folder / f"{UNET}.index.json": json.dumps({"weight_map": shards})})

    edit_tensors(hub.folder / "unet/1.safetensors", **{"conv_out.bias": torch.ones(99)})
    assert "“conv_out.bias”" in refusal("train", **run) and hub.gave_only_headers()
    edit_tensors(hub.folder / "unet/1.safetensors", **{"conv_out.bias": tensors["conv_out.bias"]})
    graft("train", **run)


@pytest.mark.parametrize("content", [b"", b"abc", b"\xff" * 99, b"\xff" + bytes(7) + b"{"])
def test_what_is_no_safetensors_file_is_refused(hub, run, content):
    (hub.folder / UNET).write_bytes(content)
    assert f"“{ID}/{UNET}” is" in refusal("train", **run) and not hub.unet_ranges()


@pytest.mark.parametrize("variant", ["klein", full("qwen-2.1"), full("anima"), full("wan-a14b")])
def test_values_are_read_once_they_are_downloaded(tiny, variant, monkeypatch):
    """Klein takes the statistics of its latents from tensors, which a header lacks."""
    options = {"prompt": "a cat", "resolution": 32, "sample_steps": 1, "frames": 1}
    with Hub(tiny(variant)).serving(monkeypatch):
        graft("sample", model=ID, output="hub.png", **options)
    graft("sample", model=tiny(variant), output="folder.png", **options)
    assert Image.open("hub.png").tobytes() == Image.open("folder.png").tobytes()


def test_scales_are_not_judged_from_a_header(hub, run):
    sound = (hub.folder / UNET).read_bytes()
    scaled = {"conv_out.scale_weight": torch.tensor(1.0)}
    edit_tensors(hub.folder / UNET, **scaled, **{"conv_out.bias": None})
    assert "“conv_out.bias”" in refusal("train", **run) and hub.gave_only_headers()

    (hub.folder / UNET).write_bytes(sound)
    edit_tensors(hub.folder / UNET, **scaled)
    graft("train", **run)


def test_scales_are_judged_once_they_are_downloaded(hub, run):
    edit_tensors(hub.folder / UNET, **{"conv_out.scale_weight": torch.tensor(2.0)})
    assert "“conv_out.scale_weight”" in refusal("train", **run)


def test_old_configs_do_not_refuse_a_new_commit(hub, run):
    config = hub.folder / "unet/config.json"
    right = config.read_text()
    edit_json(config, layers_per_block=3)
    report("plan", model=ID)
    hub.commit = "b" * 40
    config.write_text(right)
    graft("train", **run)


def test_a_component_from_a_whole_repository(hub, run, tiny):
    Path("owner").mkdir()
    graft("train", **run | {"model": tiny("sd2")}, vae=ID)
    assert {name.split("/")[0] for name in hub.fetched()} == {"model_index.json", "vae"}


def test_two_commits_are_never_mixed(hub, run):
    report("plan", model=ID)
    hub.commit = "b" * 40
    edit_json(hub.folder / "unet/config.json", sample_size=4)
    graft("train", **run)
    assert "resolution=32" in (run["output"] / "preset.graft").read_text()


def test_offline_unknown_and_hostile(hub, run, monkeypatch):
    assert "owner/other" in refusal("train", **run | {"model": "owner/other"})
    hub.commit = "../../escape"
    assert "no commit" in refusal("train", **run, status=1)
    hub.log.clear()
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert "HF_HUB_OFFLINE" in refusal("train", **run)
    assert not hub.log
