"""Compiles CUDA kernels to a fatbin without the toolkit, and takes nvcc's arguments for that.

NVRTC needs neither a C++ compiler nor the C library's headers, so unlike nvcc it works whatever
versions of those a distribution has. The first argument is a folder that holds NVIDIA's packages
of NVRTC, ptxas and nvFatbin, and of the headers that CUTLASS includes.
"""

import argparse
import ctypes
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

INTEGERS = {8: "char", 16: "short", 32: "int", 64: "long long"}  # as libcu++ has them

# NVRTC declares the functions of these itself.
HEADERS = {
    "stdint.h": "#pragma once\n"
    + "".join(
        f"typedef signed {name} int{bits}_t; typedef unsigned {name} uint{bits}_t;\n"
        for bits, name in INTEGERS.items()
    ),
    "math.h": "#pragma once\n#define INFINITY __int_as_float(0x7f800000)\n"
    "#define NAN __int_as_float(0x7fc00000)\n",
    "stddef.h": "",
    "string.h": "",
}


def find(folder: Path, pattern: str) -> str:
    found = sorted(folder.rglob(pattern))
    return str(found[0]) if found else sys.exit(f"{folder} has no {pattern}.")


def strings(texts: list[str]) -> "ctypes.Array[ctypes.c_char_p]":
    return (ctypes.c_char_p * len(texts))(*(text.encode() for text in texts))


def call(library: ctypes.CDLL, name: str, *arguments: object) -> None:
    if (status := library[name](*arguments)) != 0:
        sys.exit(f"{name} failed with status {status}.")


def read(library: ctypes.CDLL, measure: str, get: str, handle: ctypes.c_void_p) -> bytes:
    size = ctypes.c_size_t()
    call(library, measure, handle, ctypes.byref(size))
    buffer = ctypes.create_string_buffer(size.value)
    call(library, get, handle, buffer)
    return buffer.raw


def compile_ptx(nvrtc: ctypes.CDLL, source: Path, options: list[str]) -> bytes:
    program = ctypes.c_void_p()
    headers = len(HEADERS), strings(list(HEADERS.values())), strings(list(HEADERS))
    text, name = source.read_bytes(), bytes(source)
    call(nvrtc, "nvrtcCreateProgram", ctypes.byref(program), text, name, *headers)
    status = nvrtc.nvrtcCompileProgram(program, len(options), strings(options))
    log = read(nvrtc, "nvrtcGetProgramLogSize", "nvrtcGetProgramLog", program)
    sys.stderr.buffer.write(log.rstrip(b"\0"))
    return read(nvrtc, "nvrtcGetPTXSize", "nvrtcGetPTX", program) if status == 0 else sys.exit(1)


def assemble(ptxas: list[str], ptx: bytes, architecture: str) -> bytes:
    with tempfile.TemporaryDirectory() as work:
        source, cubin = Path(work, "kernels.ptx"), Path(work, "kernels.cubin")
        source.write_bytes(ptx.rstrip(b"\0"))
        if subprocess.call([*ptxas, f"-arch={architecture}", "-o", cubin, source]) != 0:
            sys.exit(1)
        return cubin.read_bytes()


def link(library: ctypes.CDLL, images: dict[str, bytes]) -> bytes:
    """The keys are architectures: compute_80 for PTX, and sm_86 for machine code."""
    fatbin, options = ctypes.c_void_p(), strings(["-64", "-compress=false"])
    call(library, "nvFatbinCreate", ctypes.byref(fatbin), options, ctypes.c_size_t(len(options)))
    for architecture, image in images.items():
        kind, number = architecture.split("_")
        entry = fatbin, image, ctypes.c_size_t(len(image)), number.encode(), b"kernels"
        if kind == "compute":
            call(library, "nvFatbinAddPTX", *entry, b"")
        else:
            call(library, "nvFatbinAddCubin", *entry)
    return read(library, "nvFatbinSize", "nvFatbinGet", fatbin)


def included(source: Path, folder: Path, seen: set[Path]) -> set[Path]:
    seen.add(source)
    for name in re.findall(r'^#include "(.*)"', source.read_text(encoding="utf-8"), re.MULTILINE):
        if folder / name not in seen:
            included(folder / name, folder, seen)
    return seen


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--version", action="store_true")
    parser.add_argument("-gencode", action="append", help="arch=compute_80,code=[sm_86,compute_80]")
    parser.add_argument("-Xptxas", type=lambda text: text.split(","), default=[])
    parser.add_argument("-std")
    for flag in ("-I", "-isystem", "-MF", "-o"):
        parser.add_argument(flag, type=Path)
    parser.add_argument("source", type=Path, nargs="?")
    return parser.parse_intermixed_args()


def main() -> None:
    arguments = parse_arguments()
    folder = arguments.folder
    ctypes.CDLL(find(folder, "libnvrtc-builtins.so.*"))  # NVRTC opens it by name
    nvrtc = ctypes.CDLL(find(folder, "libnvrtc.so.*"))
    if arguments.version:
        major, minor = ctypes.c_int(), ctypes.c_int()
        call(nvrtc, "nvrtcVersion", ctypes.byref(major), ctypes.byref(minor))
        print(f"NVRTC, release {major.value}.{minor.value}, in {folder}")
        return

    folders = [arguments.I]
    if arguments.isystem:
        folders.append(arguments.isystem)
        for header in ("cuda_fp16.h", "crt/mma.h", "cuda/std/version"):
            folders.append(Path(find(folder, header).removesuffix(header)))
    images, ptxas = {}, [find(folder, "ptxas"), *arguments.Xptxas]
    with ThreadPoolExecutor() as pool:
        for gencode in arguments.gencode:
            virtual, *codes = re.findall(r"(?:compute|sm)_\d+", gencode)
            options = [f"-arch={virtual}", f"-std={arguments.std}"]
            options += [f"-I{each}" for each in folders]
            options += ["-default-device", "-no-cache"]  # for lambdas; the cache starts the driver
            options += ["-diag-suppress=20044"]  # about a constant of CUTLASS
            ptx = compile_ptx(nvrtc, arguments.source, options)
            for code in codes:
                is_ptx = code == virtual
                images[code] = (
                    pool.submit(bytes, ptx) if is_ptx else pool.submit(assemble, ptxas, ptx, code)
                )
    linker = ctypes.CDLL(find(folder, "libnvfatbin.so.*"))
    arguments.o.write_bytes(link(linker, {code: job.result() for code, job in images.items()}))
    if arguments.MF:
        paths = sorted(
            str(path).replace(" ", "\\ ") for path in included(arguments.source, arguments.I, set())
        )
        arguments.MF.write_text(f"{arguments.o}: {' '.join(paths)}\n")


if __name__ == "__main__":
    main()
