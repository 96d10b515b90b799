"""Bad input gets exit status 2 and one message that names it, and nothing is written."""

import pickle
import re
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

from files import contents, edit_json
from harness import ROOT, graft, refusal, report

UNET = "unet/diffusion_pytorch_model.safetensors"


@pytest.fixture
def model(run, tmp_path):
    run["model"] = Path(shutil.copytree(run["model"], tmp_path / "model"))
    return run["model"]


def assert_refused(run, *expected):
    message = refusal("train", **run)
    assert all(str(part) in message for part in expected), message
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"images": "/no/such/folder"}, "/no/such/folder"),
        ({"images": ""}, "--images"),
        ({"model": "nowhere"}, "nowhere"),
        ({"model": ""}, "--model"),
        ({"output": ""}, "--output"),
        ({"output": "/proc/graft/run"}, "/proc/graft/run"),
        ({"output": "/dev/null"}, "/dev/null"),
        ({"trace": "/proc/trace"}, "/proc/trace"),
        ({"lerning_rate": 1}, "Did you mean “learning-rate”?"),
        ({"network_dim": 8}, "use “rank”"),
        ({"gradient_checkpointing": True}, "use “recompute”"),
        ({"rank": "many"}, "--rank"),
        ({"steps": True}, "--steps needs a value"),
        ({"recompute": "maybe"}, "auto | on | off"),
        ({"layers": "nothing"}, "--layers"),
        ({"layers": "(["}, "--layers"),
        ({"lora": "x"}, "--lora"),
        ({"hold_out": 6}, "--hold-out"),
        ({"resume": True}, "no run to resume"),
        ({"accumulate": 2, "trace": "trace"}, "--accumulate"),
    ],
)
def test_options(run, change, expected):
    assert_refused(run | change, expected)


def test_calls():
    assert "--help" in refusal()
    assert "trian" in refusal("trian")
    assert "absent.graft" in refusal("train", "absent.graft")
    assert "DIR" in refusal("example")
    assert "x.jpg" in refusal("sample", model="practice", output="x.jpg")
    assert re.search(r"--rank +Network dim \(rank\)", graft("train", "--help").stdout)
    assert "not an option of “import”" in refusal("import", "a.json", rank=8)
    assert "absent.json" in refusal("import", "absent.json", "-o", "a.graft")


def test_no_images(run, tmp_path):
    folder = tmp_path / "empty"
    folder.mkdir()
    assert_refused(run | {"images": folder}, folder, "no images")
    (folder / "bad.jpg").write_text("not an image")
    assert_refused(run | {"images": folder}, folder / "bad.jpg")


@pytest.mark.parametrize("keep", [0, 5, 200, -1])
def test_truncated_weights(run, model, keep):
    (model / UNET).write_bytes((model / UNET).read_bytes()[:keep])
    assert_refused(run, model / UNET, "cut short")


def test_wrong_weights(run, model):
    tensors = {name: tensor.clone() for name, tensor in load_file(model / UNET).items()}
    for change, expected in [
        ({"conv_in.bias": torch.zeros(3)}, "“conv_in.bias” is [3] instead of [24]"),
        ({"conv_in.bias": torch.zeros(24, dtype=torch.int8)}, "I8"),
        ({"extra": torch.zeros(1)}, "unknown tensor “extra”"),
    ]:
        save_file(tensors | change, model / UNET)
        assert_refused(run, model / UNET, expected)
    shutil.copy(model / "vae/diffusion_pytorch_model.safetensors", model / UNET)
    assert_refused(run, model / UNET, "lacks the tensor")
    assert_refused(run | {"model": model / UNET}, "single file")
    (model / UNET).write_text("version https://git-lfs.github.com/spec/v1\n")
    assert_refused(run, model / UNET, "git lfs pull")


@pytest.mark.parametrize(
    ("file", "change", "expected"),
    [
        ("model_index.json", {"_class_name": "KandinskyPipeline"}, "KandinskyPipeline"),
        ("unet/config.json", {"in_channels": 9}, "in_channels"),
        ("unet/config.json", {"block_out_channels": [24, -1, 40]}, "block_out_channels"),
        ("unet/config.json", {"resnet_time_scale_shift": "scale_shift"}, "scale_shift"),
        ("unet/config.json", {"attention_head_dim": 7}, "do not fit"),
        ("vae/config.json", {"norm_num_groups": 0}, "norm_num_groups"),
        ("text_encoder/config.json", {"vocab_size": 100}, "tokenizer"),
        ("scheduler/scheduler_config.json", {"prediction_type": "sample"}, "prediction_type"),
    ],
)
def test_unsupported_configs(run, model, file, change, expected):
    edit_json(model / file, **change)
    assert_refused(run, expected)


class Trap:
    def __reduce__(self):
        return open, ("sprung", "w")


def test_pickle_is_never_executed(run, model):
    torch.save({"state_dict": Trap()}, "zipped.ckpt")
    Path("plain.safetensors").write_bytes(pickle.dumps(Trap()))
    for name in ("zipped.ckpt", "plain.safetensors"):
        assert_refused(run | {"model": name}, name, "pickle")
        assert "pickle" in refusal("sample", model=model, lora=name, output="x.png")

    (model / UNET).unlink()
    shutil.copy("zipped.ckpt", model / "unet/diffusion_pytorch_model.bin")
    assert_refused(run, "diffusion_pytorch_model.bin", "pickle")
    assert not Path("sprung").exists()


def test_a_folder_that_holds_another_run(run):
    graft("train", **run)
    before = contents(run["output"])
    assert "--resume" in refusal("train", **run, name="other")
    assert contents(run["output"]) == before


def test_what_cannot_fit_is_refused_but_still_forecast(run):
    huge = {"model": run["model"], "resolution": 4096, "batch_size": 1024}
    assert report("plan", **huge)["fits"] is False
    assert "It would fit with --batch-size" in graft("plan", **huge).stdout
    run |= {"steps": 10**8, "checkpoint_every": 1, "rank": 1024}
    assert_refused(run, "--checkpoint-every")


def test_the_reference_page_is_current():
    assert graft("--help-markdown").stdout == (ROOT / "docs/options.md").read_text()
