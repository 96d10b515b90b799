"""ComfyUI's quantised files, against the decoding of comfy-kitchen, which ComfyUI calls."""

import functools
import itertools
import json
import shutil
import subprocess
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

from comparing import assert_small
from harness import PROBE, graft, refusal, report
from hub_server import ID, Hub
from quantising import E4M3, E5M2, WEIGHTS, cached, described, rounded, rounded_blocks, simulated
from reference import families, native, tiny_parts
from reference.replay_families import error
from single_files import converted, write_model
from tiny_data import MEDIUM, dataset
from traced import training

pytestmark = pytest.mark.usefixtures("no_hub")
METADATA = {"config": json.dumps({"transformer": {"axes_dims_rope": [8, 8, 8, 8]}})}
FORMATS = ["e4m3-rows", "e5m2-rows", "mxfp8", "nvfp4", "int8", "int8-rows"]
FORMATS += [f"convrot-{group}" for group in (4, 16, 64, 256)]


@functools.cache
def kitchen():
    """It takes seconds to import."""
    from comfy_kitchen.backends.eager import quantization

    return quantization


def quantise(matrix, kind):
    """The tensors of a layer by their last names, its description, and the values."""
    theirs = kitchen()
    if kind in ("e4m3-rows", "e5m2-rows"):
        dtype = E4M3 if kind == "e4m3-rows" else E5M2
        scale = matrix.abs().amax(1, keepdim=True) / torch.finfo(dtype).max
        codes = (matrix / scale).to(dtype)
        values = theirs.dequantize_per_tensor_fp8(codes, scale, torch.float32)
        stored = {"weight": codes, "weight_scale": scale if dtype == E4M3 else scale[:, 0]}
        return stored, {"format": str(dtype).removeprefix("torch.")}, values
    if kind == "mxfp8":
        codes, scales = theirs.quantize_mxfp8(matrix)
        values = theirs.dequantize_mxfp8(codes, scales, torch.float32)
        return {"weight": codes, "weight_scale": scales.view(torch.uint8)}, {"format": kind}, values
    if kind == "nvfp4":
        overall = matrix.abs().max() / (448 * 6)
        codes, scales = theirs.quantize_nvfp4(matrix, overall)
        values = theirs.dequantize_nvfp4(codes, overall, scales, torch.float32)
        stored = {"weight": codes, "weight_scale": scales, "weight_scale_2": overall}
        return stored, {"format": kind}, values

    description = {"format": "int8_tensorwise"}
    if kind.startswith("convrot"):
        group = int(kind.partition("-")[2])
        codes, scale = theirs.quantize_int8_convrot_weight(matrix, group)
        values = theirs.dequantize_int8_convrot_weight(codes, scale, group)
        description |= {"convrot": True, "convrot_groupsize": group}
    else:
        by = theirs.quantize_int8_tensorwise if kind == "int8" else theirs.quantize_int8_rowwise
        codes, scale = by(matrix)
        values = theirs.dequantize_int8_simple(codes, scale)
    return {"weight": codes, "weight_scale": scale}, description, values


def unit(kind):
    """What the columns must be a multiple of."""
    return int(kind.partition("-")[2]) if "convrot" in kind else 32 if kind == "mxfp8" else 16


def matrix(rows, columns):
    """Rows and columns of very different sizes, so that a misplaced scale shows."""
    generator = torch.Generator().manual_seed(rows * columns)
    sizes = [torch.randn(shape, generator=generator).exp() for shape in ((rows, 1), (1, columns))]
    return torch.randn(rows, columns, generator=generator) * sizes[0] * sizes[1]


def read(stored, description=None, status=0, **metadata):
    if description is not None:
        stored = stored | {"comfy_quant": described(**description)}
    tensors = {f"model.layer.{name}": x.contiguous() for name, x in stored.items()}
    save_file(tensors, "layer.safetensors", metadata)
    line = [PROBE, "weight", "layer.safetensors", "model.layer.weight"]
    result = subprocess.run(line, capture_output=True, timeout=60)
    assert result.returncode == status, result.stderr
    values = torch.frombuffer(bytearray(result.stdout or bytes(4)), dtype=torch.float32)
    return values, result.stderr.decode()


@pytest.mark.parametrize("kind", FORMATS)
def test_values_are_those_of_comfy_kitchen(kind):
    """Shapes that fill whole blocks stay in about as many bits, and others are widened."""
    for rows, columns, is_packed in [(160, 768, True), (288, 320, True), (32, 48, False)]:
        if columns % unit(kind) == 0:
            stored, description, expected = quantise(matrix(rows, columns), kind)
            values, held_as = read(stored, description)
            assert (held_as != "fp32") == is_packed
            if "convrot" in kind:  # their sums are rounded, and ours are not
                assert error(values, expected.flatten()) < 1e-6
            else:
                assert torch.equal(values, expected.flatten())


def test_descriptions_as_programs_write_them():
    stored, description, values = quantise(matrix(8, 256), "convrot-64")
    expected = read(stored, description)[0]
    settings = {key: value for key, value in description.items() if key != "format"}
    assert torch.equal(read(stored, {"format": "int8_tensorwise", "params": settings})[0], expected)
    assert torch.equal(read(stored, description | {"convrot": 1})[0], expected)
    for name in ("model.layer", "layer"):
        listing = json.dumps({"format_version": "1.0", "layers": {name: description}})
        assert torch.equal(read(stored, _quantization_metadata=listing)[0], expected)

    stored, description, values = quantise(matrix(8, 256), "convrot-256")
    del description["convrot_groupsize"]
    assert error(read(stored, description)[0], values.flatten()) < 1e-6


def test_changed_scales_are_repacked_again():
    stored, description, values = quantise(matrix(8, 64), "e4m3-rows")
    read(stored, description)
    doubled = stored | {"weight_scale": 2 * stored["weight_scale"]}
    assert torch.equal(read(doubled, description)[0], 2 * values.flatten())


@pytest.mark.parametrize(
    ("kind", "change", "expected"),
    [
        ("convrot-64", {"description": None}, "does not say how"),
        ("nvfp4", {"description": None}, "does not say how"),
        ("convrot-64", {"convrot_groupsize": 1024}, "ConvRot/1024"),
        ("convrot-64", {"convrot_groupsize": 256}, "damaged"),
        ("convrot-64", {"convrot": "no"}, "ConvRot"),
        ("convrot-64", {"format": "convrot_w4a4"}, "convrot_w4a4"),
        ("e4m3-rows", {"format": "nvfp4"}, "damaged"),
        ("e4m3-rows", {"weight_scale": torch.ones(32, 2)}, "block-fp8"),
        ("int8-rows", {"weight_scale": torch.ones(1, 32)}, "block-fp8"),
        ("int8-rows", {"weight_scale": torch.full((32, 1), float("inf"))}, "damaged"),
        ("nvfp4", {"weight_scale": torch.ones(32, 8).to(E4M3)}, "damaged"),
        ("mxfp8", {"weight_scale": torch.ones(32, 4, dtype=torch.uint8)}, "damaged"),
    ],
)
def test_what_is_unclear_or_damaged_is_refused(kind, change, expected):
    stored, description, _ = quantise(matrix(32, 128), kind)
    stored |= {name: x for name, x in change.items() if name in stored}
    description |= {name: x for name, x in change.items() if name not in stored}
    message = read(stored, change.get("description", description), status=1)[1]
    assert "layer.safetensors" in message and expected in message


def mixture(tensors):
    """Every matrix in the next format that suits it, as stored and as plain values."""
    stored, exact, kinds = dict(tensors), dict(tensors), itertools.cycle(FORMATS)
    for name, x in tensors.items():
        if x.dim() == 2 and name.endswith(".weight") and x.shape[1] % 16 == len(x) % 32 == 0:
            kind = next(kind for kind in kinds if x.shape[1] % unit(kind) == 0)
            layer, description, exact[name] = quantise(x, kind)
            layer["comfy_quant"] = described(**description)
            stored |= native.prefixed(name.removesuffix("weight"), layer)
    return stored, exact


@pytest.fixture
def klein(tiny):
    """The options for a Klein that is wide enough for every format: quantised, and plain."""
    torch.manual_seed(0)
    transformer = families.flux2_transformer(1, axes=(8, 8, 8, 8), guided=False)
    denoisers = mixture(native.convert(tiny_parts.randomise(transformer)))
    encoders = mixture(converted("klein")["text_encoder"])
    options = []
    for name, denoiser, encoder in zip(("mixed", "plain"), denoisers, encoders, strict=True):
        model = Path(f"{name}-base.safetensors").absolute()
        save_file({key: x.contiguous() for key, x in denoiser.items()}, model, METADATA)
        encoder = write_model(f"{name}-text", encoder, "klein")
        options.append({"model": model, "text_encoder": encoder})
    return [one | {"vae": tiny("klein"), "tokenizer": tiny("klein")} for one in options]


def step(name, model, **options):
    run = training(model, dataset([MEDIUM]), steps=1, resolution=32, layers="all", **options)
    graft("train", **run | {"output": name, "trace": f"{name}-trace"})
    return load_file(f"{name}-trace/step-1.safetensors")


def assert_close(found, expected):
    assert found.keys() == expected.keys() and found["loss"].isfinite()
    assert_small({name: error(found[name], x) for name, x in expected.items() if x.any()})


def test_a_mixture_trains_as_its_values_do(klein):
    mixed, plain = klein
    sizes = [report("plan", **one, resolution=32)["disk_bytes"] for one in klein]
    assert sizes[0] > sizes[1] and not WEIGHTS.exists()
    assert_close(step("mixed", **mixed), step("plain", **plain))
    stored = sum(mixed[part].stat().st_size for part in ("model", "text_encoder"))
    assert 0 < sum(map(len, cached().values())) < 1.1 * stored


@pytest.mark.parametrize("is_listed", [False, True], ids=["in-tensors", "in-metadata"])
def test_a_mixture_on_the_hub_is_checked_from_its_header(tiny, monkeypatch, is_listed):
    """A header has the layers' descriptions only if its metadata lists them."""
    torch.manual_seed(0)
    folder = Path(shutil.copytree(tiny("klein"), "served")).absolute()
    transformer = families.flux2_transformer(1, axes=(8, 8, 8, 8), guided=False)
    tiny_parts.randomise(transformer).save_pretrained(folder / "transformer")
    path = folder / "transformer/diffusion_pytorch_model.safetensors"
    stored = mixture({name: x.clone() for name, x in load_file(path).items()})[0]
    notes = [name for name in stored if name.endswith(".comfy_quant")]
    layers = {name.rpartition(".")[0]: json.loads(bytes(stored[name].tolist())) for name in notes}
    metadata = {"_quantization_metadata": json.dumps({"layers": layers})} if is_listed else None
    stored = {name: x for name, x in stored.items() if not (is_listed and name in notes)}
    formats = {description["format"]: f"{name}.weight" for name, description in layers.items()}
    assert len(formats) == 5

    def serve(changes):
        tensors = {name: x.contiguous() for name, x in (stored | changes).items() if x is not None}
        save_file(tensors, path, metadata)

    with Hub(folder).serving(monkeypatch) as hub:

        def refused(name, tensor):
            serve({name: tensor})
            message = refusal("sample", model=ID, output="x.png")
            assert f"“{name}”" in message and hub.gave_only_headers()
            hub.log.clear()
            return message

        for name in formats.values():
            assert "lacks" in refused(name, None)
            refused(name, stored[name][..., None].expand(-1, -1, 2))
        name = formats["int8_tensorwise"]
        assert "Graft cannot read" in refused(name, stored[name].repeat(1, 2))
        serve({})
        found = step("hub", ID)
    assert all(torch.equal(found[name], x) for name, x in step("folder", folder).items())


def test_a_mixture_on_the_simulated_gpu(klein):
    options = {"arch": "sm_86", "precision": "fp32", "offload_weights": "on"}
    for name, one in zip(("mixed", "plain"), klein, strict=True):
        simulated(name, **one, **options)
    assert_close(*(load_file(f"{name}-trace/step-1.safetensors") for name in ("mixed", "plain")))


def test_a_mixture_can_be_rounded_further(klein):
    """NVFP4 is no larger than NF4, so it stays."""
    mixed, plain = klein
    stored, exact = load_file(mixed["model"]), load_file(plain["model"])
    for name, x in exact.items():
        is_nvfp4 = stored[name].dtype == torch.uint8 and x.shape[1] % 64 == 0
        if "blocks." in name and x.dim() == 2 and not is_nvfp4:
            exact[name] = rounded(x, "nf4")
    save_file({name: x.clone() for name, x in exact.items()}, "nf4.safetensors", METADATA)
    small = {"text_encoder": write_model("small", converted("klein")["text_encoder"], "klein")}
    encoder = rounded_blocks(converted("klein")["text_encoder"], "nf4")
    plain |= {"model": Path("nf4.safetensors").absolute()}
    plain |= {"text_encoder": write_model("rounded", encoder, "klein")}
    assert_close(step("mixed", **mixed | small, weights="nf4"), step("plain", **plain))


def test_int8_matmul_takes_the_codes_of_convrot_as_they_are(klein):
    """They reach only half of their range, so rounding them again would stretch them."""
    plain, layer = klein[1], "double_blocks.0.img_attn.proj."
    tensors = load_file(plain["model"])
    stored, description, _ = quantise(tensors[layer + "weight"], "convrot-64")
    codes, scale = stored["weight"] // 2, 2 * stored["weight_scale"]
    values = kitchen().dequantize_int8_convrot_weight(codes, scale, 64)
    rotated = {"weight": codes, "weight_scale": scale, "comfy_quant": described(**description)}
    steps = {}
    for name, change in (("plain", {"weight": values}), ("rotated", rotated)):
        model = Path(f"{name}-int8-base.safetensors").absolute()
        save_file(tensors | native.prefixed(layer, change), model, METADATA)
        steps[name] = step(name, **plain | {"model": model}, int8_products=True)
        kept = b"".join(data for data in cached().values())
        assert (codes[3].numpy().tobytes() in kept) == (name == "rotated")
    assert error(steps["rotated"]["loss"], steps["plain"]["loss"]) < 1e-2


def test_a_damaged_list_of_layers_is_refused():
    tensors = converted("z-image")["transformer"]
    model = write_model("z", tensors, "z-image", _quantization_metadata="{")
    assert "list of its quantised layers" in refusal("plan", model=model)
