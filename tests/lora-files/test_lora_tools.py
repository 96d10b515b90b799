"""graft-cli lora and --save-precision, against NumPy and diffusers."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
import torch
from diffusers import FluxPipeline
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from comparing import TOLERANCE
from harness import events, graft, mostly_full, notices, refusal, report
from lora_files import RESULT, options_for, random_lora
from weight_changes import assert_same_changes, loaded_changes

A, B, OUT = "a.safetensors", "b.safetensors", "out.safetensors"
FAMILIES = {"klein": "flux2", "sd1": "sd", "flux1-dev": "flux1", "qwen-2.1": "qwen-image-2.1"}
FAMILIES |= {"moss": "moss-image", "wan-i2v": "wan"}
FAMILIES |= {n: n for n in ["z-image", "qwen-image", "sdxl", "krea2", "chroma", "flux3", "anima"]}
# diffusers reads kohya's layout for these, at least within the blocks. For FLUX.1 it does so only
# at the published width, which has a test of its own.
KOHYA_IN_DIFFUSERS = {"klein", "sd1", "sdxl", "z-image", "qwen-image"}
BLOCK = "transformer.transformer_blocks"


def lora(command, *files, **options):
    return report("lora", command, *files, **{"output": OUT, "overwrite": True} | options)


def changes_in(path):
    """What a plain LoRA adds to each weight, in fp64, under the file's own names."""
    tensors = {key: value.double().numpy() for key, value in load_file(path).items()}
    changes = {}
    for down, up in [
        (".lora_A.weight", ".lora_B.weight"),
        (".lora_down.weight", ".lora_up.weight"),
    ]:
        for name in [key.removesuffix(down) for key in tensors if key.endswith(down)]:
            a, b = (x.reshape(len(x), -1) for x in (tensors[name + down], tensors[name + up]))
            changes[name] = tensors.get(f"{name}.alpha", len(a)) / len(a) * b @ a
    return changes


def assert_changes(path, expected, tolerance=TOLERANCE):
    found = changes_in(path)
    assert found.keys() == expected.keys()
    for name, change in expected.items():
        assert np.linalg.norm(found[name] - change) <= tolerance * np.linalg.norm(change), name


def nearest(change, rank):
    u, values, v = np.linalg.svd(np.asarray(change, np.float64), full_matrices=False)
    return u[:, :rank] * values[:rank] @ v[:rank]


def norm(changes):
    return float(np.sqrt(sum(np.square(np.asarray(x)).sum() for x in changes)))


def write(path, shapes, seed=0, rank=4, scales=(1, 1), dtype=torch.float32, metadata=None):
    generator = torch.Generator().manual_seed(seed)
    tensors = {}
    for name, (rows, columns) in shapes.items():
        a, b = (torch.randn(s, generator=generator) for s in [(rank, columns), (rows, rank)])
        tensors[f"{name}.lora_A.weight"] = (a * scales[0]).to(dtype)
        tensors[f"{name}.lora_B.weight"] = (b * scales[1]).to(dtype)
    save_file(tensors, path, metadata)
    return changes_in(path)


def one_layer(path=A, **how):
    return write(path, {"net.layers.0.linear": (24, 40)}, **how)


def types_in(path):
    return {tensor.dtype for tensor in load_file(path).values()}


@pytest.mark.parametrize("name", mostly_full(list(FAMILIES), "klein", "sd1", "flux1-dev"))
def test_each_family_converts_merges_and_resizes(tiny, caplog, name):
    folder = tiny(name)
    # Without a model, only a UNet with the published blocks is renamed.
    given = {"model": folder} if name == "sdxl" else {}
    everything = random_lora(folder, "all.safetensors", r"^(transformer|unet)\.")
    info = report("lora", "info", "all.safetensors")
    assert (info["family"], info["rank"], info["layers"]) == (FAMILIES[name], 3, len(everything))
    assert info["norm"] == pytest.approx(norm(everything.values()), rel=TOLERANCE)

    if given:
        assert "--model" in refusal(
            "lora", "convert", "all.safetensors", layout="kohya", output=OUT
        )

    # The keys are those that the real model gives, and the way back loses nothing.
    lora("convert", "all.safetensors", layout="kohya", output="real.safetensors", model=folder)
    lora("convert", "all.safetensors", layout="kohya", output="kohya.safetensors", **given)
    assert_changes("kohya.safetensors", changes_in("real.safetensors"))
    lora("convert", "kohya.safetensors", layout="diffusers", **given)
    if name == "flux3":  # diffusers knows its native names only within the blocks
        lora("merge", "all.safetensors", OUT, layout="kohya", output="twice.safetensors")
        twice = {key: 2 * change for key, change in changes_in("real.safetensors").items()}
        assert_changes("twice.safetensors", twice)
    else:
        assert_same_changes(loaded_changes(folder, OUT, caplog), everything)

    given = given or {"family": FAMILIES[name]}
    inside = r"^(transformer|unet)\..*(blocks|layers)\..*"
    first = random_lora(folder, A, inside + r"(to_[qv]|proj\.[qv]|ff|mlp|feed_forward)", seed=1)
    second = random_lora(folder, B, inside, seed=2, rank=5)
    lora("convert", B, layout="kohya", output="kohya.safetensors", **given)
    if name in KOHYA_IN_DIFFUSERS:
        assert_same_changes(loaded_changes(folder, "kohya.safetensors", caplog), second)
    merged = {key: 1.5 * first.get(key, 0) - 0.5 * change for key, change in second.items()}
    lora("merge", A, "kohya.safetensors", strengths="1.5,-0.5", output="sum.safetensors", **given)
    assert_same_changes(loaded_changes(folder, "sum.safetensors", caplog), merged)

    lora("export", "kohya.safetensors", program="diffusers", **given)
    assert_same_changes(loaded_changes(folder, OUT, caplog), second)

    resized = lora("resize", "sum.safetensors", rank=2)
    expected = {key: torch.tensor(nearest(change, 2)).float() for key, change in merged.items()}
    assert_same_changes(loaded_changes(folder, OUT, caplog), expected)
    lost = norm(merged[key] - expected[key] for key in merged) / norm(merged.values())
    assert (resized["rank"], resized["error"]) == (2, pytest.approx(lost, rel=TOLERANCE))


def test_a_trained_file_keeps_its_layout_convolutions_and_text_encoder(sd1):
    options = {"layers": "all", "train_text_encoder": True, "trigger": "sks"}
    graft("train", **options_for(sd1, **options))
    before = changes_in(RESULT)
    assert lora("resize", RESULT, rank=2)["layout"] == "kohya"
    assert_changes(OUT, {name: nearest(change, 2) for name, change in before.items()})
    with safe_open(OUT, "pt") as file:
        assert file.metadata()["ss_network_dim"] == file.metadata()["ss_network_alpha"] == "2"
        assert file.metadata()["modelspec.trigger_phrase"] == "sks"

    graft("train", **options_for(sd1, **options, layout="diffusers", output="other"))
    lora("convert", RESULT, layout="diffusers")
    assert_changes(OUT, changes_in("other/lora.safetensors"))
    assert "text_encoder" in [block["name"] for block in report("lora", "info", OUT)["blocks"]]


def test_published_sdxl_needs_no_model():
    """The names are those of kohya's files for the published model."""
    names = {
        "down_blocks.1.attentions.0.proj_in": "input_blocks_4_1_proj_in",
        "down_blocks.2.attentions.1.transformer_blocks.9.attn2.to_k": (
            "input_blocks_8_1_transformer_blocks_9_attn2_to_k"
        ),
        "up_blocks.1.attentions.2.proj_out": "output_blocks_5_1_proj_out",
        "up_blocks.2.resnets.2.time_emb_proj": "output_blocks_8_0_emb_layers_1",
    }
    widths = [640, 1280, 640, 320]
    changes = write(A, {f"unet.{name}": (n, 8) for name, n in zip(names, widths, strict=True)})
    assert lora("convert", A, layout="kohya")["family"] == "sdxl"
    assert_changes(OUT, {f"lora_unet_{names[n[5:]]}": change for n, change in changes.items()})


@pytest.mark.parametrize(
    "shapes",
    [
        {"unet.down_blocks.1.attentions.1.proj_in": (64, 8)},  # other widths
        {"unet.down_blocks.1.attentions.0.proj_in": (640, 8)},  # perhaps one layer a level
        {"unet.up_blocks.1.attentions.1.proj_in": (640, 8)},
    ],
)
def test_another_unet_of_sdxls_family_is_not_renamed_by_guess(shapes):
    changes = write(A, shapes, metadata={"ss_base_model_version": "sdxl_base_v1-0"})
    assert "--model" in refusal("lora", "convert", A, layout="kohya", output=OUT)
    lora("merge", A, A, layout="diffusers")
    assert_changes(OUT, {name: 2 * change for name, change in changes.items()})


def test_diffusers_splits_a_fused_layer_of_flux1_again():
    rows = {"attn.to_q": 3072, "attn.to_k": 3072, "attn.to_v": 3072, "proj_mlp": 12288}
    block = "transformer.single_transformer_blocks.37"
    changes = write(A, {f"{block}.{name}": (count, 8) for name, count in rows.items()})
    assert lora("convert", A, layout="kohya")["layers"] == 1
    save_file({key: x.clone() for key, x in FluxPipeline.lora_state_dict(OUT).items()}, B)
    assert_changes(B, changes)


def test_layers_that_are_trained_in_full_are_kept_but_never_added():
    prefix, metadata = "action_head.model.base_model.model", {"modelspec.architecture": "dreamzero"}
    changes = write(A, {f"{prefix}.blocks.0.self_attn.q": (8, 8)})
    whole = {f"{prefix}.action_encoder.W1.W": torch.rand(1, 4, 4)}
    save_file(load_file(A) | whole, A, metadata)
    assert lora("resize", A, rank=2)["family"] == "dreamzero"
    assert_changes(OUT, {name: nearest(change, 2) for name, change in changes.items()})
    assert all(torch.equal(load_file(OUT)[key], tensor) for key, tensor in whole.items())
    assert "not part of a plain" in refusal("lora", "merge", A, A, output=B)
    assert "one layout" in refusal("lora", "convert", A, layout="kohya", output=B)


def test_a_fused_layer_is_merged_and_resized_whole():
    qkv, metadata = (
        "diffusion_model.double_blocks.0.img_attn.qkv",
        {"ss_base_model_version": "flux1"},
    )
    fused = write(A, {qkv: (48, 16)}, metadata=metadata)[qkv]
    part = write(B, {f"{BLOCK}.0.attn.to_k": (16, 16)}, seed=1, rank=3)[f"{BLOCK}.0.attn.to_k"]
    total = fused + np.pad(part, [(16, 16), (0, 0)])
    assert lora("merge", A, B)["rank"] == 7
    assert_changes(OUT, {qkv: total})
    assert lora("merge", A, B, rank=5)["rank"] == 5
    assert_changes(OUT, {qkv: nearest(total, 5)})


@pytest.mark.parametrize(("adapter", "layout"), [("dora", "kohya"), ("lokr", "diffusers")])
def test_a_dora_or_lokr_changes_the_weights_as_peft_says(tiny, adapter, layout):
    folder, other = tiny("klein"), {"kohya": "diffusers", "diffusers": "kohya"}[layout]
    options = {"adapter": adapter, "layers": "to_[qv]$", "learning_rate": 0.02}
    graft("train", **options_for(folder, **options, layout=layout))
    graft("train", **options_for(folder, **options, layout=other, output="other"))
    given = {"model": folder} if adapter == "dora" else {}
    if given:
        assert "--model" in refusal("lora", "resize", RESULT, rank=2, output=OUT)
        assert report("lora", "info", RESULT)["norm"] is None

    assert lora("convert", RESULT, layout=other, **given)["type"] == adapter
    converted, trained = load_file(OUT), load_file("other/lora.safetensors")
    assert {key for key in converted if "alpha" not in key} == {
        key for key in trained if "alpha" not in key
    }

    tensors = {k: x.double().numpy() for k, x in (trained if given else load_file(RESULT)).items()}
    weights = load_file(next((folder / "transformer").glob("*.safetensors")))
    expected = {}
    for name in {key.rsplit(".lo", 1)[0] for key in tensors}:
        if given:
            weight = weights[name.removeprefix("transformer.") + ".weight"].double().numpy()
            adapted = weight + tensors[f"{name}.lora_B.weight"] @ tensors[f"{name}.lora_A.weight"]
            gain = tensors[f"{name}.lora_magnitude_vector"] / np.linalg.norm(adapted, axis=1)
            expected[name] = gain[:, None] * adapted - weight
        else:
            large = tensors.get(f"{name}.lokr_w2")
            if large is None:
                large = tensors[f"{name}.lokr_w2_a"] @ tensors[f"{name}.lokr_w2_b"]
            expected[name] = np.kron(tensors[f"{name}.lokr_w1"], large)
    options = {"layout": "diffusers", "output": "plain.safetensors", **given}
    assert lora("merge", RESULT, OUT, strengths="1,0.5", **options)["type"] == "lora"
    assert_changes("plain.safetensors", {name: 1.5 * x for name, x in expected.items()})


def test_a_large_dense_change_is_resized_nearly_as_well_as_by_an_svd():
    generator = torch.Generator().manual_seed(0)
    small, large = (torch.randn(s, generator=generator) for s in [(4, 4), (150, 160)])
    save_file({"x.lokr_w1": small, "x.lokr_w2": large * 0.9 ** torch.arange(160)}, A)
    change = np.kron(*(load_file(A)[f"x.lokr_w{i}"].double().numpy() for i in (1, 2)))
    shown = lora("resize", A, rank=8)["error"]
    found, best = (
        norm([change - x]) / norm([change]) for x in (changes_in(OUT)["x"], nearest(change, 8))
    )
    assert shown == pytest.approx(found, rel=TOLERANCE)
    assert found == pytest.approx(best, rel=TOLERANCE)


@pytest.mark.parametrize("seed", range(6))
def test_resizing_odd_factors(seed):
    """Ranks that repeat, are zero, differ in size by far, or outnumber a side."""
    random = np.random.default_rng(seed)
    tensors = {}
    for index in range(12):
        rows, columns, rank = random.integers(1, 40, 3)
        a, b = random.normal(size=(rank, columns)), random.normal(size=(rows, rank))
        a[random.integers(rank, size=rank // 2)] = a[0]
        b[:, random.integers(rank, size=rank // 4)] = 0
        sizes = 10.0 ** random.uniform(-12, 12, rank)
        tensors[f"x{index}.lora_A.weight"] = torch.tensor(a * sizes[:, None]).float()
        tensors[f"x{index}.lora_B.weight"] = torch.tensor(b / sizes).float()
    save_file(tensors, A)
    kept = 1 + 5 * seed
    assert lora("resize", A, rank=kept)["rank"] <= kept
    assert_changes(OUT, {name: nearest(x, kept) for name, x in changes_in(A).items()})


@pytest.mark.parametrize("decades", [0, 0.3, 1, 4])
def test_resizing_factors_that_are_ever_further_from_orthogonal(decades):
    """Up to a point they get one pass of Cholesky QR, and beyond it two."""
    random, rank = np.random.default_rng(0), 80
    turns = [np.linalg.qr(random.normal(size=(rank, rank)))[0] for _ in range(2)]
    mix = turns[0] * np.logspace(0, -decades, rank) @ turns[1]
    a, b = mix @ random.normal(size=(rank, 900)), random.normal(size=(700, rank)) @ mix
    save_file({f"x.lora_{k}.weight": torch.tensor(x).float() for k, x in [("A", a), ("B", b)]}, A)
    change = changes_in(A)["x"]
    shown = lora("resize", A, rank=20)["error"]
    assert_changes(OUT, {"x": nearest(change, 20)})
    assert shown == pytest.approx(norm([change - nearest(change, 20)]) / norm([change]), rel=1e-4)


def test_pefts_alpha_and_differences_are_kept():
    config = {"lora_adapter_metadata": json.dumps({"transformer.lora_alpha": 2, "r": 4})}
    name = f"{BLOCK}.0.attn.to_q"
    change = write(A, {name: (8, 8)}, metadata=config)[name]
    save_file(load_file(A) | {"diffusion_model.img_in.diff_b": torch.ones(8)}, A, config)
    lora("convert", A)
    assert_changes(OUT, {name: change / 2})
    lora("merge", A, A, strengths="1,2")
    assert_changes(OUT, {name: change * 1.5})
    assert load_file(OUT)["diffusion_model.img_in.diff_b"].tolist() == [3] * 8
    with safe_open(OUT, "pt") as file:
        assert not file.metadata()


def test_blocks_are_listed_scaled_and_dropped():
    names = [f"{BLOCK}.{index}.attn.to_q" for index in (1, 2, 10)] + ["transformer.proj_out"]
    changes = write(A, dict.fromkeys(names, (8, 8)), metadata={"ss_base_model_version": "flux1"})
    lora("convert", A, layout="kohya", output=B)
    for path in (A, B):
        blocks = report("lora", "info", path)["blocks"]
        assert [block["name"] for block in blocks] == ["other"] + [
            f"transformer_blocks.{index}" for index in (1, 2, 10)
        ]
        assert blocks[3]["norm"] == pytest.approx(norm([changes[names[2]]]), rel=TOLERANCE)
    lora("convert", A, blocks="*=2, transformer_blocks.2-10=0.5, other=0")
    assert_changes(OUT, {n: x * changes[n] for n, x in zip(names, [2, 0.5, 0.5], strict=False)})
    for text, words in [("single_*=0", "no block"), ("other", "NAME=0.5"), ("*=0", "no layer")]:
        assert words in refusal("lora", "convert", A, blocks=text, output="new.safetensors")


def test_families_are_told_apart():
    shapes = {f"{BLOCK}.0.attn.to_q": (8, 8)}
    write(A, shapes, metadata={"modelspec.architecture": "flux-1-dev/lora"})
    write(B, shapes, metadata={"ss_base_model_version": "qwen_image"})
    message = refusal("lora", "merge", A, B, output=OUT)
    assert "flux1" in message and "qwen-image" in message

    write(B, shapes, metadata={"ss_base_model_version": "sd_1.5"})  # which its keys contradict
    info = report("lora", "info", B)
    assert info["family"] is None and {"flux1", "qwen-image"} <= set(info["families"])
    assert "--family" in refusal("lora", "convert", B, layout="kohya", output=OUT)
    assert "not for sdxl" in refusal("lora", "convert", B, family="sdxl", output=OUT)
    assert "flux2, " in refusal("lora", "convert", B, family="flux", output=OUT)

    write(B, {f"{BLOCK}.0.attn.to_q": (8, 16)})
    assert "differs in size" in refusal("lora", "merge", A, B, output=OUT)
    one_layer(B)
    assert "--model" in refusal("lora", "convert", B, layout="kohya", output=OUT)
    write(B, {f"{BLOCK}.0.unknown": (8, 8)})
    assert "--model" in refusal("lora", "merge", A, B, output=OUT)
    assert not Path(OUT).exists()


def test_the_keys_of_two_experts_stay_apart():
    names = [f"{x}_noise.diffusion_model.blocks.0.self_attn.q" for x in ("high", "low")]
    changes = write(A, dict.fromkeys(names, (8, 8)))
    assert lora("convert", A, layout="kohya", save_precision="bf16")["family"] == "wan-2.2"
    graft("export", OUT, output="experts")
    path = "experts/out_low_noise.safetensors"
    assert_changes(path, {"lora_unet_blocks_0_self_attn_q": changes[names[1]]}, 2**-7)
    assert types_in(path) == {torch.bfloat16}


def test_no_file_is_written_over():
    one_layer()
    one_layer(B, seed=1)
    before = Path(A).read_bytes(), Path(B).read_bytes()
    Path("soft").symlink_to(A)
    Path("here").symlink_to(".")
    os.link(A, "hard")
    for path in [A, "soft", "hard", f"here/{A}"]:
        assert "is the input" in refusal("lora", "merge", B, A, output=path, overwrite=True)
    assert "--overwrite" in refusal("lora", "convert", A, output=B)
    assert before == (Path(A).read_bytes(), Path(B).read_bytes())


def test_wrong_calls():
    one_layer()
    for words, options, expected in [
        (["info"], {}, "missing"),
        (["info", A, A], {}, "too many"),
        (["shrink", A], {}, "“lora shrink”"),
        (["convert", A], {}, "--output"),
        (["resize", A], {"output": OUT}, "--rank"),
        (["merge", A, A], {"output": OUT, "strengths": "1"}, "--strengths"),
        (["merge", A, A], {"output": OUT, "strengths": "1,nan"}, "--strengths"),
        (["merge", A, A], {"output": OUT, "strengths": "1,1e300"}, "overflow"),
    ]:
        assert expected in refusal("lora", *words, **options)
    assert not Path(OUT).exists()


@pytest.mark.parametrize(
    ("tensors", "expected"),
    [
        ({"x.lora_B.weight": None}, "lacks one of its two"),
        ({"x.lora_B.weight": torch.ones(8, 2, dtype=torch.int32)}, "lacks one of its two"),
        ({"x.lora_B.weight": torch.ones(8, 3)}, "damaged"),
        ({"x.lora_B.weight": torch.full((8, 2), torch.nan)}, "damaged"),
        ({"x.lora_A.weight": torch.ones(2)}, "damaged"),
        ({"x.lora_A.weight": torch.ones(0, 8), "x.lora_B.weight": torch.ones(8, 0)}, "damaged"),
        (
            {"x.lora_A.weight": torch.ones(1, 10**5), "x.lora_B.weight": torch.ones(10**5, 1)},
            "damaged",
        ),
        ({"x.alpha": torch.ones(2)}, "damaged"),
        ({"x.dora_scale": torch.ones(5)}, "damaged"),
        ({"y.hada_w1_a": torch.ones(2)}, "LoHa"),
        ({"x.lora_A.weight": None, "x.lora_B.weight": None, "w": torch.ones(2)}, "not a LoRA"),
    ],
)
def test_odd_files_are_refused(tensors, expected):
    whole = {"x.lora_A.weight": torch.ones(2, 8), "x.lora_B.weight": torch.ones(8, 2)} | tensors
    save_file({key: tensor for key, tensor in whole.items() if tensor is not None}, A)
    for words in (["info", A], ["resize", A, "--rank=1", "-o", OUT], ["convert", A, "-o", OUT]):
        message = refusal("lora", *words)
        assert expected in message and A in message
    assert not Path(OUT).exists()


def test_metadata_cannot_steer_the_terminal():
    one_layer(metadata={"note": "a\x1b[2Jb\n" + "c" * 1000})
    text = graft("lora", "info", A).stdout
    assert "note: a [2Jb c" in text and "c" * 300 not in text and "unknown" in text


@pytest.mark.parametrize("scales", [(1, 1), (1e6, 1e-6), (0.02, 1e-6), (1e5, 0)])
def test_fp16_keeps_what_rebalancing_saves(scales):
    changes = one_layer(scales=scales)
    lora("convert", A, save_precision="fp16")
    assert types_in(OUT) == {torch.float16}
    assert_changes(OUT, changes, 2**-10)
    if scales == (1, 1):
        assert all(torch.equal(x.half(), load_file(OUT)[k]) for k, x in load_file(A).items())
    assert lora("resize", OUT, rank=2, output=B)["precision"] == "fp16"
    assert types_in(B) == {torch.float16}


@pytest.mark.parametrize("scales", [(1e6, 1e6), (1e-7, 1e-7)])
def test_fp16_refuses_what_it_cannot_hold(scales):
    changes = one_layer(scales=scales)
    assert "to bf16" in refusal("lora", "convert", A, save_precision="fp16", output=OUT)
    assert not Path(OUT).exists()
    lora("convert", A, save_precision="bf16")
    assert_changes(OUT, changes, 2**-7)


def test_save_precision_changes_only_the_runs_own_lora(sd1):
    options = options_for(sd1, steps=3, checkpoint_every=1)
    graft("train", **options | {"output": "plain"})
    graft("train", **options, save_precision="bf16", stop_after=2)
    assert types_in(RESULT) == {torch.bfloat16}
    graft("train", output="run", resume=True)
    for name in ["step-000002.safetensors", "step-000002.state"]:
        found, expected = (Path(run, "checkpoints", name).read_bytes() for run in ("run", "plain"))
        assert found == expected
    plain, saved = load_file("plain/lora.safetensors"), load_file(RESULT)
    assert all(torch.equal(saved[key], tensor.bfloat16()) for key, tensor in plain.items())


def test_a_run_that_fp16_cannot_hold_is_saved_in_fp32(sd1):
    stream = events(
        **options_for(sd1, learning_rate=1e-9, alpha=0.001, layout="diffusers"),
        save_precision="fp16",
    )
    assert "saved in fp32 instead" in notices(stream)
    assert types_in(RESULT) == {torch.float32}
