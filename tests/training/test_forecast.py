"""What `plan` says of the published sizes, against the simulated GPU and against real runs."""

import functools
import json
import re
import shutil
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest

from files import metrics
from gpu import ask, on_gpu, simulate
from harness import GIB, MIB, ROOT, command, events, events_of, graft, of_kind, report
from processes import memory_of
from published import assemble, hollow
from reference.hollow import write_sd15
from tiny_data import SHORT, dataset, save_image

USUAL = {"resolution": 1024, "batch_size": 1, "rank": 16, "sample_prompt": "a cat"}
USUAL |= {"distilled": "off"}  # Z-Image's configs borrow the scheduler of Turbo

# The GiB of VRAM that each model must fit in.
FITS = {"qwen-image": 6, "flux2-dev": 8, "klein-9b": 5, "klein-4b": 4, "z-image": 4, "sdxl": 4}


def step_seconds(plan):
    return plan["estimated_step"]["device"]["seconds"]


@pytest.mark.parametrize("name", FITS)
def test_the_published_models_fit_small_gpus(shared, name):
    options = USUAL | {"model": assemble(shared, name), "device": "cuda", "ram": 16}
    plan = report("plan", **options, vram=FITS[name])

    assert plan["fits"] and plan["precision"] == "bf16"
    assert plan["vram_bytes"] <= (FITS[name] - 0.75) * GIB and plan["ram_bytes"] <= 16 * GIB
    assert max(plan["phase_bytes"].values()) == plan["vram_bytes"]

    roomy = report("plan", **options, vram=400)
    assert not roomy["offload_weights"] and not roomy["recompute"]
    assert step_seconds(roomy) < step_seconds(plan)


def test_more_memory_is_never_much_slower(shared):
    options = USUAL | {"model": assemble(shared, "klein-9b"), "device": "cuda", "ram": 64}
    plans = [report("plan", **options, vram=vram) for vram in (5, 8, 12, 16, 24, 32, 48, 80)]
    seconds = np.array([step_seconds(plan) for plan in plans])

    assert (seconds[1:] < 1.02 * seconds[:-1]).all()
    assert any(0 < plan["recomputed_blocks"] < plan["blocks"] for plan in plans)


@pytest.mark.parametrize("name", ["klein-9b", "z-image", "qwen-image"])
def test_elementwise_work_is_repeated_before_any_matmul(shared, name):
    options = USUAL | {"model": assemble(shared, name), "device": "cuda", "ram": 256}
    options |= {"layers": "linear", "offload_weights": "off", "offload_encoders": "on"}
    options |= {"profile": True}
    roomy = report("plan", **options, vram=400)
    vram = (roomy["vram_bytes"] + roomy["driver_bytes"] - roomy["vram"]["arena_bytes"] / 4) / GIB
    tight = report("plan", **options, vram=vram)

    assert tight["fits"] and tight["recompute"] and tight["recomputed_blocks"] == 0
    assert roomy["elementwise_blocks"] == 0 < tight["elementwise_blocks"] <= tight["blocks"]
    flops = [sum(row["flops"] for row in plan["profile"]) for plan in (roomy, tight)]
    assert flops[0] == flops[1] and step_seconds(tight) < 1.05 * step_seconds(roomy)
    said = graft("plan", **options, vram=vram).stdout
    assert f"elementwise work of {tight['elementwise_blocks']} of {tight['blocks']} blocks" in said


def many_shapes():
    for index in range(45):
        aspect = 4 ** ((index % 30 - 14.5) / 14.5)
        save_image(f"shapes/{index}.png", (int(64 * aspect**0.5), int(64 / aspect**0.5)), index)
    return {"images": "shapes", "batch_size": 2}


def peak_of(line):
    with subprocess.Popen(line, stdout=subprocess.DEVNULL) as process:
        peak = 0
        while process.poll() is None:
            peak = max(peak, memory_of(process.pid, "VmHWM"))
            time.sleep(0.01)
    assert process.returncode == 0
    return peak


def test_a_forecast_holds_few_of_its_plans(shared):
    options = {"model": assemble(shared, "sdxl"), "resolutions": "512, 768, 1024"} | many_shapes()
    assert report("plan", **options)["ram"]["other_bytes"] > 400 * MIB
    assert 0 < peak_of(command("plan", **options)) < 200 * MIB


@pytest.mark.parametrize("family", ["sdxl", "z-image"])
def test_the_plans_that_a_forecast_omits_change_nothing(tiny, family):
    options = {"model": tiny(family), "resolutions": "64, 128, 256", "device": "cuda", "steps": 1}
    options |= many_shapes()
    on_gpu("", "train", **options | {"resolutions": "16"}, validate_every=0, output="self-test")
    plan = ask("", "plan", **options)
    run = on_gpu("--count", "train", **options, json=True, output="run")
    (start,) = [event for event in events_of(run) if "phase_bytes" in event]

    assert plan["vram_bytes"] == start["vram_bytes"] == run.counts["peak_bytes"]
    assert plan["phase_bytes"] == start["phase_bytes"]
    assert plan["ram_bytes"] == pytest.approx(start["ram_bytes"], abs=MIB)


def test_int8_is_proposed_where_it_is_much_faster_and_hides_its_copies(shared):
    options = USUAL | {"model": assemble(shared, "qwen-image"), "device": "cuda", "ram": 32}
    assert "--weights int8" in graft("plan", **options | {"ram": 16}, vram=12).stdout
    assert "--weights" not in graft("plan", **options, vram=80).stdout

    plan = report("plan", **options, vram=12, weights="int8")
    step = plan["estimated_step"]["RTX 4090"]
    assert plan["fits"] and step["waiting_seconds"] < 0.1 * step["seconds"]
    assert plan["disk_bytes"] > 20 * GIB


def test_encoders_without_a_cache_count_in_the_step(shared):
    options = USUAL | {"model": assemble(shared, "flux2-dev"), "device": "cuda", "vram": 24}
    plan = functools.partial(report, "plan", **options, ram=128)
    cached, text, latents = plan(), plan(cache_text="off"), plan(cache_latents="off")
    assert text["upload_bytes_per_step"] > cached["upload_bytes_per_step"] + 30 * GIB
    assert latents["flops_per_step"] > cached["flops_per_step"]


def test_a_remedy_can_have_two_parts_and_keeps_the_samples_of_a_step(shared):
    options = {"model": assemble(shared, "klein-4b"), "device": "cuda", "vram": 6, "ram": 32}
    said = graft("plan", **options, offload_weights="off", batch_size=16).stdout
    assert "It would fit with --offload-weights auto --batch-size 4 --accumulate 4." in said


def test_modulation_without_an_adapter_is_not_sent_every_step(shared):
    options = USUAL | {"model": assemble(shared, "qwen-image"), "device": "cuda", "vram": 24}
    options |= {"offload_weights": "on", "offload_activations": "off", "recompute": "on"}
    without, adapted = (report("plan", **options, layers=x) for x in ("attention", "all"))
    modulation = 60 * 2 * 3072 * 6 * 3072 * 2
    more = adapted["upload_bytes_per_step"] - without["upload_bytes_per_step"]
    assert more == pytest.approx(modulation * 31 / 32, rel=0.02)


@pytest.mark.full
@pytest.mark.parametrize("name", FITS)
def test_vram_is_forecast_exactly(shared, tiny, name):
    options = {"images": dataset([SHORT], (1024, 1024)), "steps": 1, "device": "cuda"}
    on_gpu("", "train", **options, model="practice", resolution=16, output="self-test")

    gpu = f"--vram {FITS[name]}"
    options |= USUAL | {"model": hollow(shared, tiny, name), "sample_steps": 1, "ram": 6}
    options |= {"checkpoint_every": 0}
    plan = ask(gpu, "plan", **options)
    counts = on_gpu(f"{gpu} --count", "train", **options, output="run").counts
    assert plan["offload_weights"] and plan["vram_bytes"] == counts["peak_bytes"]


def test_ram_is_short_where_offloaded_activations_would_make_it_fit(shared):
    options = USUAL | {"model": assemble(shared, "klein-4b"), "device": "cuda", "vram": 6}
    options |= {"recompute": "off"}
    roomy, tight = (report("plan", **options, ram=ram) for ram in (256, 2))
    assert roomy["fits"] and roomy["offload_activations"] and not tight["fits"]

    said = graft("plan", **options, ram=2).stdout
    assert re.search(r"of RAM, [\d.]+.GiB of it for activations .* 2.0.GiB is free", said), said
    assert "of VRAM" in graft("plan", **options | {"vram": 1}, ram=256).stdout


def by_phase(plan, key):
    return {name: phase[key] for name, phase in plan["phases"].items()}


def test_ram_and_disk_by_phase_of_a_large_model(shared):
    options = USUAL | {"model": assemble(shared, "flux2-dev"), "ram": 256}
    plan = report("plan", **options, device="cuda", vram=12, weights="int8")
    ram, disk = by_phase(plan, "ram_bytes"), by_phase(plan, "disk_bytes")
    assert ram["training"] - ram["caching"] == plan["ram"]["weights_bytes"] > 20 * GIB
    assert ram["training"] < ram["saving"] == plan["ram_bytes"]
    assert disk["loading"] > 30 * GIB and sum(disk.values()) == plan["disk_bytes"]

    # On the CPU the text encoder and the denoiser take turns, unless there is no cache.
    cached, uncached = (report("plan", **options, cache_text=state) for state in ("on", "off"))
    ram, encoder = by_phase(cached, "ram_bytes"), cached["parameters"]["text_encoder"]
    assert ram["loading"] < 0.1 * ram["caching"] and 2 < ram["caching"] / encoder < 2.5
    assert 2 * cached["parameters"]["denoiser"] < ram["training"] < ram["sampling"]
    assert by_phase(uncached, "ram_bytes")["training"] > ram["training"] + encoder


def test_the_phases_and_their_disk_are_those_of_the_run(run):
    def size(folder, pattern):
        return sum(path.stat().st_size for path in Path(folder).glob(pattern) if path.is_file())

    run |= {"resolution": 32, "steps": 4, "checkpoint_every": 2, "rank": 32}
    watched = {"sample_prompt": ["a", "b"], "sample_every": 2, "sample_steps": 1}
    stream = events(**run | watched)
    (plan,) = of_kind(stream, "started")
    phases = {event["phase"] for event in stream if "phase" in event}
    assert phases - {"scanning"} <= plan["phases"].keys()
    disk = by_phase(plan, "disk_bytes")
    for phase, written, slack in (
        ("caching", size("cache", "**/*"), 5),
        ("sampling", size("run", "samples/*.png"), 1.5),
        ("saving", size("run", "checkpoints/*") + size("run", "*.safetensors"), 1.5),
    ):
        print(phase, written, disk[phase])
        assert 0.9 * written <= disk[phase] <= slack * written, phase

    bare = {"validate_every": 0, "cache_text": "off", "cache_latents": "off"}
    assert [*report("plan", **run | bare)["phases"]] == ["loading", "training", "saving"]
    assert re.search(r"\n  Generating +[\d.]+.MiB +18.0.KiB", graft("plan", **run | watched).stdout)


def test_the_duration_counts_caching_validating_and_sampling(shared):
    options = USUAL | {"model": assemble(shared, "klein-4b"), "device": "cuda", "vram": 80}
    options |= {"images": dataset([SHORT, SHORT], (1024, 1024)), "hold_out": 0, "steps": 100}
    options |= {"sample_every": 100, "validate_every": 100, "sample_steps": 30, "guidance": 4}
    plan = report("plan", **options, variants=2)
    more = report("plan", **options | {"sample_every": 20, "validate_every": 50}, variants=8)
    seconds, longer = by_phase(plan, "estimated_seconds"), by_phase(more, "estimated_seconds")
    step = step_seconds(plan)

    # A step is a pass forward and a little more than one back. CFG doubles a sample's passes.
    assert seconds["training"] == pytest.approx(100 * step)
    assert step / 4 < seconds["validating"] / (2 * 8) < step / 2
    assert step / 4 < seconds["sampling"] / (2 * 30 * 2) < step / 2
    assert longer["sampling"] == pytest.approx(3 * seconds["sampling"])
    assert longer["validating"] == pytest.approx(1.5 * seconds["validating"])
    assert longer["caching"] > 2 * seconds["caching"] > 0


LARGE = {"model": "practice", "resolution": 768, "steps": 1, "device": "cuda", "validate_every": 0}


@pytest.fixture
def hungry():
    """hungry(**appetite) runs with a driver that takes so many MiB in each of those calls."""
    source = ROOT / "tests/probes/hungry-driver.c"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", "hungry.so", source], check=True)
    images = dataset([SHORT], (768, 768))
    on_gpu("", "train", **LARGE | {"resolution": 16}, images=images, output="self-test")

    def train(changes=None, **appetite):
        shutil.rmtree("run", ignore_errors=True)
        settings = [f"HUNGRY_{name}={mib}" for name, mib in appetite.items()]
        line = command("train", **LARGE | (changes or {}), images=images, output="run")
        simulate("--count", ["env", "LD_PRELOAD=./hungry.so", *settings, *line])

    return train


def left_to_the_driver(**options):
    """In MiB, and whether that was measured."""
    plan = ask("", "plan", **LARGE, **options)
    return plan["driver_bytes"] / MIB, plan["driver_measured"]


def test_the_driver_is_measured_and_later_plans_use_that(hungry):
    assert left_to_the_driver() == (768, False)  # a small run says too little
    assert "Driver (reserved)" in on_gpu("", "plan", **LARGE).stdout

    # What another program takes while Graft waits for the GPU does not count.
    hungry(context=100, cuModuleLoadData=40, cublasGemmEx=64, cuGraphUpload=24, cuGraphLaunch=3000)
    assert left_to_the_driver() == (1.5 * 128 + 256, True)
    assert left_to_the_driver(vram=4) == (576, True)  # with the context, in steps of 64
    text = on_gpu("", "plan", **LARGE).stdout
    assert re.search(r"Driver \(measured\) +448.0.MiB\nFree.* 7.6.GiB", text)
    assert not ask("--driver 13010", "plan", **LARGE)["driver_measured"]
    assert re.search("driver used 128.0.MiB", on_gpu("", "doctor").stdout)

    # A streamed step is not recorded, so cuBLAS loads its kernels as it goes.
    hungry({"offload_weights": "on"}, cublasGemmEx=200, cuMemHostAlloc=56, cuStreamWaitEvent=3000)
    assert left_to_the_driver() == (1.5 * 256 + 256, True)


def test_other_programs_do_not_spoil_the_measure_of_the_driver(hungry):
    hungry(context=1000, cuModuleLoadData=64, cuGraphUpload=-500)
    assert left_to_the_driver() == (768, False)
    hungry(context=1000, cuModuleLoadData=64)
    assert (left_to_the_driver(), left_to_the_driver(vram=4)) == ((384, True), (768, True))

    # Too little is left to record a step, so the reserve comes back.
    hungry(cuEventCreate=7900)
    assert left_to_the_driver() == (768, False)

    # More than the reserve is believed the second time.
    hungry(cuModuleLoadData=3000)
    assert left_to_the_driver() == (768, False)
    hungry(cuModuleLoadData=512)
    assert left_to_the_driver() == (1024, True)

    (path,) = Path("cache/graft/driver-memory").iterdir()
    path.write_text("1 -2\nmuch\n3 99999999999999999999\n")
    assert left_to_the_driver() == (768, False)


def watch(**options):
    """The most that a run had in memory: in all, and without what is mapped from files."""
    peaks = np.zeros(2, int)
    with subprocess.Popen(command("train", **options), stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            peaks = np.maximum(peaks, [memory_of(process.pid, x) for x in ("VmHWM", "RssAnon")])
            time.sleep(0.02)
    assert process.returncode == 0
    print(peaks / GIB)
    return peaks


# A model of zeros teaches nothing, so a run on it is stopped before it would fail at its end.
UNFINISHED = {"steps": 3, "stop_after": 2}


@pytest.mark.full
def test_ram_is_forecast_within_a_tenth():
    write_sd15(Path("model"))
    options = {"model": "model", "images": dataset([SHORT], (256, 256)), "resolution": 256}
    options |= {"steps": 2, "validate_every": 0, "output": "run"}
    forecast = report("plan", **options)["ram_bytes"]
    print(f"forecast {forecast / GIB:.3f}")
    assert forecast == pytest.approx(watch(**options | UNFINISHED)[0], rel=0.1)


@pytest.mark.full
def test_ram_is_forecast_by_phase():
    write_sd15(Path("model"))
    options = {"model": "model", "images": dataset([SHORT], (256, 256)), "resolution": 256}
    options |= {"steps": 2, "validate_every": 0, "output": "run", "json": True}
    options |= {"sample_prompt": "a", "sample_steps": 1}
    peaks = {}
    with (
        open("events", "w") as output,
        subprocess.Popen(command("train", **options | UNFINISHED), stdout=output) as process,
    ):
        while process.poll() is None:
            resident = memory_of(process.pid, "VmRSS")
            for phase in re.findall(r'"phase": *"(\w+)"', Path("events").read_text())[-1:]:
                peaks[phase] = max(peaks.get(phase, 0), resident)
            time.sleep(0.02)
    assert process.returncode == 0
    del options["json"]
    forecast = by_phase(report("plan", **options), "ram_bytes")
    print({phase: (peaks.get(phase, 0) // MIB, forecast[phase] // MIB) for phase in forecast})
    for phase in ("training", "sampling"):
        assert forecast[phase] == pytest.approx(peaks[phase], rel=0.1), phase
    # The forecast counts all of the vocabulary's table, of which a caption reads a few rows.
    assert peaks["caching"] <= forecast["caching"] < peaks["caching"] + 0.1 * peaks["training"]


def fill_at_random(path):
    """Gives every tensor of a hollow file small values, or for a gain values near 1."""
    normal = np.random.default_rng(0).standard_normal(10_000_019, dtype=np.float32)
    small, gains = (((x + 0.02 * normal).view(np.uint32) >> 16).astype("<u2") for x in (0, 1))
    with path.open("r+b") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        for index, (name, tensor) in enumerate(header.items()):
            is_gain = len(tensor["shape"]) == 1 and name.endswith(("weight", "running_var"))
            count = (tensor["data_offsets"][1] - tensor["data_offsets"][0]) // 2
            file.write(np.resize((gains if is_gain else small)[997 * index :], count).data)


@pytest.mark.full
def test_klein_4b_trains_on_the_cpu_in_4_gib(shared, tiny):
    """It writes 16 GB, and takes minutes for each step."""
    if shutil.disk_usage(".").free < 20 * GIB:
        pytest.skip("it needs 20 GiB of disk")
    folder = hollow(shared, tiny, "klein-4b")
    try:
        for path in folder.glob("*/*.safetensors"):
            fill_at_random(path)
        options = {"model": folder, "images": dataset([SHORT], (256, 256)), "resolution": 256}
        options |= {"steps": 2, "validate_every": 0, "output": "run", "ram": 4, "warmup": 0}
        assert watch(**options)[1] < 4 * GIB
    finally:
        shutil.rmtree(folder)
    rows = metrics("run")
    print(rows)
    assert len(rows) == 2 and all(0 < float(row["gradient_norm"]) < 1e6 for row in rows)


def test_norms_are_fused_and_dead_ends_are_dropped(tiny):
    def calls(**options):
        rows = report("plan", model=tiny("qwen-image"), profile=True, **options)["profile"]
        return {row["operation"]: row["calls"] for row in rows if not row["backward"]}

    # Two blocks of two streams have eight gates and four MLPs, but the last text feeds nothing.
    plain = calls()
    assert "rotate" not in plain and plain["modulate"] == 6 and plain["activate"] == 3
    assert calls(layers="linear")["modulate"] > 6
