"""A computer with NVIDIA's driver and little else: building, and finding or fetching cuBLAS."""

import functools
import hashlib
import json
import os
import re
import shutil
import subprocess
import tarfile
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from files import lora
from gpu import ask, needs_kernels, on_gpu, simulate
from harness import BUILD, ROOT, command, execute, graft, notices_of
from reference.hollow import write_sd15

SIMULATOR = Path(os.environ.get("GRAFT_SIMULATOR_BUILD", ROOT / "build-simulator"))
WHEEL = "lib/python3.12/site-packages/nvidia/cublas/lib"
COMPILE_CUBLAS = ["cc", "-shared", "-fPIC", ROOT / "tests/probes/stand-in-cublas.c"]
OWN = Path("data/graft/cublas")

pytestmark = needs_kernels


def write_cublas(folder, major, minor):
    """Two libraries that depend on each other by name, as NVIDIA's do."""
    subprocess.run([ROOT / "build-aux/simulated-gpu", "true"], check=True)  # builds it
    folder = Path(folder).absolute()
    folder.mkdir(parents=True, exist_ok=True)
    compiler = [*COMPILE_CUBLAS, "-Wl,--no-as-needed"]
    helper, main = (folder / f"{name}.so.{major}" for name in ("libcublasLt", "libcublas"))
    for path, more in [
        (helper, ["-DHELPER", f"-DMINOR={minor}"]),
        (main, [helper, SIMULATOR / "libsimulated-cublas.so"]),
    ]:
        subprocess.run([*compiler, *more, f"-Wl,-soname,{path.name}", "-o", path], check=True)
    return main


def plan(gpu, *before, status=0, **options):
    line = command("plan", model="practice", device="cuda", **options)
    return simulate(f"--cublas none {gpu}", ["env", *before, *line], status).stderr


def found(gpu, *before, **options):
    """The copy that is loaded. The self-test is cut short, since it is not what is asked for."""
    line = ["env", *before, *command("doctor", json=True, **options)]
    report = json.loads(simulate(f"--cublas none --fail cuModuleLoadData {gpu}", line, None).stdout)
    return report["cublas"], report["cublas_path"]


@pytest.mark.parametrize(
    "place",
    [
        f"ComfyUI/venv/{WHEEL}",
        f"comfy/ComfyUI/.venv/{WHEEL}",
        f"OneTrainer/venv/{WHEEL}",
        f".local/{WHEEL}",
        "miniforge3/envs/comfy/lib",
    ],
)
def test_the_cublas_of_another_program_is_found(tmp_path, place):
    write_cublas(f"Downloads/ComfyUI/venv/{WHEEL}", 12, 9)
    library = write_cublas(place, 12, 8)
    usual = f"HOME={tmp_path}", "GRAFT_PYTHON_ENVIRONMENTS=", "VIRTUAL_ENV=", "CONDA_PREFIX="
    assert found("", *usual) == ("12.8", str(library))


def test_a_named_folder_may_be_a_whole_installation():
    library = write_cublas("my [AI]/.venv/lib/python3.13/site-packages/nvidia/cu13/lib", 13, 1)
    assert found("", cuda_libraries="my [AI]") == ("13.1", str(library))
    assert found("", f"GRAFT_PYTHON_ENVIRONMENTS=/none:{library.parents[6]}")[1] == str(library)


def test_an_old_cublas_does_not_hide_a_newer_one():
    old, new = write_cublas("old/lib", 12, 1), write_cublas("new/lib", 12, 8)
    both = f"GRAFT_PYTHON_ENVIRONMENTS={old.parents[1]}:{new.parents[1]}"
    assert found("--card sm_120", both) == ("12.8", str(new))
    assert found("--card sm_86", both) == ("12.1", str(old))
    message = plan("--card sm_120", both.partition(":")[0], status=1)
    assert "12.8 or newer" in message and f"“{old}” is 12.1" in message and "--install" in message


def test_a_copy_that_does_not_load_is_passed_over():
    broken, sound = write_cublas("broken/lib", 12, 9), write_cublas("sound/lib", 12, 4)
    broken.write_bytes(broken.read_bytes()[:100])
    both = f"GRAFT_PYTHON_ENVIRONMENTS={broken.parents[1]}:{sound.parents[1]}"
    assert found("", both) == ("12.4", str(sound))
    assert str(broken) in plan("", both.partition(":")[0], status=1)

    execute([*COMPILE_CUBLAS, "-o", broken, broken.with_name("libcublasLt.so.12")])
    assert found("", both) == ("12.4", str(sound))


@pytest.fixture
def nvidia(monkeypatch):
    """A server with NVIDIA's layout. Gives the path of its archive."""
    name = "libcublas-linux-x86_64-13.1.0.3-archive"
    library = write_cublas(f"{name}/lib", 13, 1)
    for path in list(library.parent.iterdir()):
        path.symlink_to(path.rename(f"{path}.1.0.3").name)
    Path(name, "LICENSE").write_text("NVIDIA's terms")
    Path(name, "lib/libcublas_static.a").write_text("large")
    archive = Path("served/libcublas", f"{name}.tar.xz").absolute()
    archive.parent.mkdir(parents=True)
    with tarfile.open(archive, "w:xz") as file:
        file.add(name)
    shutil.rmtree(name)

    entry = {"relative_path": f"libcublas/{archive.name}", "size": str(archive.stat().st_size)}
    entry["sha256"] = hashlib.sha256(archive.read_bytes()).hexdigest()
    manifest = {"libcublas": {"linux-x86_64": entry, "linux-sbsa": entry}}
    Path("served/redistrib_13.0.2.json").write_text(json.dumps(manifest))
    handler = functools.partial(SimpleHTTPRequestHandler, directory=archive.parents[1])
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("GRAFT_NVIDIA_MIRROR", f"http://127.0.0.1:{server.server_port}")
        yield archive
        server.shutdown()


def test_doctor_installs_cublas(nvidia):
    assert "doctor --install" in plan("", status=1)
    result = on_gpu("--cublas none --card sm_75", "doctor", install=True, json=True)
    assert "Downloading cuBLAS 13" in result.stderr
    assert json.loads(result.stdout)["cublas_path"] == str(OWN.absolute() / "libcublas.so.13")
    assert set(os.listdir(OWN)) == {"LICENSE", "libcublas.so.13", "libcublasLt.so.13"}

    nvidia.unlink()
    plan("")
    again = on_gpu("--cublas none --fail cuModuleLoadData", "doctor", install=True, status=1)
    assert "Downloading" not in again.stderr and re.search(r"cuBLAS +CUDA 13\.1", again.stdout)


def test_a_download_with_the_wrong_hash_is_not_unpacked(nvidia):
    nvidia.write_bytes(nvidia.read_bytes()[:-1] + b"?")
    assert "wrong hash" in on_gpu("--cublas none", "doctor", install=True, status=1).stderr
    assert not [path for path in OWN.rglob("*") if "cublas" in path.name]


@pytest.mark.parametrize(
    ("gpu", "words"),
    [("--card sm_61", "too old"), ("--cards 0", "No NVIDIA"), ("--driver 11080", "driver")],
)
def test_nothing_is_downloaded_where_it_would_not_help(nvidia, gpu, words):
    assert words in on_gpu(f"--cublas none {gpu}", "doctor", install=True, status=None).stderr
    assert not OWN.exists()


@pytest.mark.parametrize(
    ("gpu", "words"),
    [
        ("--cublas none", "cuBLAS"),
        ("--card sm_61", "too old"),
        ("--fail cuModuleLoadData", "kernels"),
        ("--vram 0.5", "of VRAM free"),
    ],
)
def test_the_example_trains_on_the_cpu_if_it_must(gpu, words):
    graft("example", "example")
    command = ("train", "example/example.graft", "--name", "lora")
    said = notices_of(on_gpu(gpu, *command, steps=2, output="auto", json=True))
    assert "runs on the CPU" in said and words in said
    graft(*command, steps=2, output="cpu", device="cpu")
    assert lora("auto") == lora("cpu")
    assert on_gpu(gpu, *command, steps=2, output="x", device="cuda", status=None).returncode != 0


def test_the_benchmark_reports_each_operation(image_dir):
    options = {
        "model": "practice",
        "images": image_dir,
        "prompt": "a",
        "steps": 1,
        "resolution": 16,
    }
    on_gpu("", "train", **options, output="tested", device="cuda")  # counting fails a self-test
    report = json.loads(on_gpu("--count", "doctor", benchmark=True, json=True).stdout)
    rows = report["benchmark"] + report["paths"]
    by_name = {row["name"]: row for row in rows if row["problem"] is None}
    assert by_name["linear/klein"]["forward"]["flops"] == 2 * 4608 * 3072 * 3072
    assert by_name["lora/klein"]["backward"]["flops"] == 2 * 4608 * 3072 * (3072 + 4 * 16)
    for row in by_name.values():
        assert row["forward"]["seconds"] > 0 < row["backward"]["seconds"]
    assert {"int8/klein", "attention/klein"} <= by_name.keys()
    tested = ask("", "doctor")["cards"][0]["self_test"]["bf16"]["paths"].keys() - {"graph-replay"}
    for side in ("on", "off"):
        assert {name.split("/")[0] for name in by_name if name.endswith(f"/{side}")} == tested


@pytest.mark.parametrize(
    ("release", "is_too_old"),
    [
        ('ID=ubuntu\nVERSION_ID="22.04"', True),
        ('ID=linuxmint\nID_LIKE="ubuntu debian"\nVERSION_ID="21.3"\nUBUNTU_CODENAME=jammy', True),
        ('ID=debian\nVERSION_ID="11"', True),
        ('ID=rocky\nID_LIKE="rhel centos fedora"\nVERSION_ID="9.4"', True),
        ('ID=ubuntu\nVERSION_ID="24.04"\nUBUNTU_CODENAME=noble', False),
        ("ID=debian", False),
        ("ID=arch\nVERSION_ID=20270101.0.1", False),
    ],
)
def test_an_old_distribution_is_told_before_anything_is_installed(tmp_path, release, is_too_old):
    Path("release").write_text(f'PRETTY_NAME="Some Linux"\n{release}\n')
    for name, script in {"apt-get": "touch called", "sudo": '"$@"', "dpkg-query": "false"}.items():
        Path(name).write_text(f"#!/bin/sh\n{script}\n")
        Path(name).chmod(0o755)
    settings = {"GRAFT_OS_RELEASE": str(tmp_path / "release"), "PATH": f"{tmp_path}:/usr/bin:/bin"}
    result = subprocess.run(ROOT / "build-aux/deps", env=settings, capture_output=True, text=True)
    assert ("Some Linux is too old" in result.stderr) == is_too_old != Path("called").exists()
    assert result.returncode == is_too_old


def in_wsl(*line):
    """In a mount namespace with WSL's kernel name, and the driver only in its folder."""
    script = """
        echo 6.6.87.2-microsoft-standard-WSL2 >release &&
        mount --bind release /proc/sys/kernel/osrelease &&
        mkdir -p layer/wsl/lib && cp -L "$0/libcuda.so.1" layer/wsl/lib &&
        mount -t overlay -o lowerdir=layer:/usr/lib overlay /usr/lib || exit 77
        LD_LIBRARY_PATH=$0/cublas-13 exec "$@"
    """
    within = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, SIMULATOR]
    if subprocess.run([*within, "true"], capture_output=True).returncode != 0:
        pytest.skip("no mount namespace can be made here")
    return [*within, *line]


def test_wsl_has_its_driver_found_and_little_memory_pinned():
    write_sd15(Path("model"))
    line = command("plan", model="model", offload_weights="on", ram=16, json=True)
    linux, wsl = (json.loads(simulate("", one).stdout) for one in (line, in_wsl(*line)))
    assert wsl["device"] == "cuda" and wsl["fits"]
    assert 0 < wsl["ram"]["weights_bytes"] <= 384 << 20 < linux["ram"]["weights_bytes"]
    query = in_wsl("python3", ROOT / "build-aux/query-driver.py")
    assert simulate("--card sm_89", query).stdout == "13000 89\n"


def configure(**settings):
    """As build-aux/run does. Gives the version of the kernels."""
    script = f'source "{ROOT}/build-aux/common.sh"; configure build -Dwindow=false'
    subprocess.run(["bash", "-c", script], env=os.environ | settings, check=True)
    return int(Path("build/build-config.h").read_text().split("GRAFT_CUDA_VERSION")[1].split()[0])


def test_an_unusable_nvcc_gives_a_cpu_build_until_the_toolchain_changes(tmp_path):
    script = '[ "$1" = --version ] && echo "release 12.8, V12.8" || { echo cospi clashes; exit 1; }'
    Path("nvcc").write_text(f"#!/bin/sh\n{script}\n")
    Path("nvcc").chmod(0o755)
    assert configure(PATH=f"{tmp_path}:{os.environ['PATH']}") == 0
    assert "cospi clashes" in Path("build/cuda-problem.txt").read_text()
    assert f"GRAFT_CUDA_VERSION {configure()}\n" in (BUILD / "build-config.h").read_text()


@pytest.mark.full
@pytest.mark.parametrize("driver", [12020, 13000])
def test_a_driver_is_enough(tmp_path, driver):
    """The README's first command, with a toolkit that does not work."""
    ignore = shutil.ignore_patterns("build", "build-[!a]*", ".*")
    source = shutil.copytree(ROOT, tmp_path / "graft", ignore=ignore)
    Path("nvcc").write_text("#!/bin/sh\nexit 1\n")
    Path("nvcc").chmod(0o755)
    gpu = f"--driver {driver} --card sm_86"
    line = ["env", f"PATH={tmp_path}:{os.environ['PATH']}", source / "build-aux/run", "--example"]
    result = simulate(f"{gpu} --cublas none", [*line, "--steps", "2", "--device", "cpu"])
    assert "NVIDIA's compiler" in result.stderr and "NVIDIA's cuBLAS" in result.stderr
    assert list(Path("data").rglob("mushroom.safetensors"))

    cli, major = source / "build/app/graft-cli", driver // 1000
    simulate(f"{gpu} --cublas none", [cli, "plan", "--model", "practice", "--device", "cuda"])
    report = json.loads(simulate(f"{gpu} --cublas {major}", [cli, "doctor", "--json"]).stdout)
    tests = report["cards"][0]["self_test"]
    assert report["kernels"].startswith(f"{major}.") and len(tests) == 3
    assert all(path["on"] for test in tests.values() for path in test["paths"].values())
