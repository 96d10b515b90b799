"""Making videos whose frames tell their number, and asking Graft what it reads."""

import subprocess

import numpy as np
from safetensors.numpy import load_file

from harness import BUILD

BITS = 12
WIDTH, HEIGHT = 8 * BITS, 64
EXACT = "scale=flags=bicubic+accurate_rnd+full_chroma_int+bitexact"


def ffmpeg(*words, data=None):
    line = ["ffmpeg", "-v", "error", "-y", *map(str, words)]
    return subprocess.run(line, input=data, stdout=subprocess.PIPE, check=True).stdout


def encode(path, frames, *settings, rate=30):
    _, height, width, _ = frames.shape
    source = ["-f", "rawvideo", "-pix_fmt", "rgb24", "-s", f"{width}x{height}", "-r", rate]
    path.parent.mkdir(parents=True, exist_ok=True)
    source += ["-i", "-", "-pix_fmt", "yuv420p"]
    ffmpeg(*source, *settings, f"file:{path}", data=frames.tobytes())
    return path


def decode(path, height=HEIGHT, width=WIDTH):
    """Every frame, from the start and with no seeking."""
    raw = ["-fps_mode", "passthrough", "-pix_fmt", "rgb24", "-f", "rawvideo", "-"]
    data = ffmpeg("-i", f"file:{path}", "-vf", EXACT, *raw)
    return np.frombuffer(data, np.uint8).reshape(-1, height, width, 3)


def numbered(count):
    """A stripe for each bit."""
    bits = (np.arange(count)[:, None] >> np.arange(WIDTH) // 8 & 1).astype(np.uint8)
    return np.broadcast_to((30 + 190 * bits)[:, None, :, None], (count, HEIGHT, WIDTH, 3))


def numbers(frames):
    return ((frames[:, HEIGHT // 2, 4::8, 1] > 125) @ (1 << np.arange(BITS))).tolist()


def probe(*words, status=0):
    result = subprocess.run([BUILD / "tests" / "probe-data", *map(str, words)], capture_output=True)
    assert result.returncode == status, result.stderr
    return result.stdout if status == 0 else result.stderr.decode()


def frames(path, wanted, height=HEIGHT, width=WIDTH):
    return np.frombuffer(probe("frames", path, *wanted), np.uint8).reshape(-1, height, width, 3)


def window(images, item=0, batch=-1, **options):
    """Its pixels come from 0 to 255."""
    settings = [f"{key.replace('_', '-')}={value}" for key, value in options.items()]
    probe("window", "window.safetensors", item, batch, f"images={images}", *settings)
    tensors = load_file("window.safetensors")
    return tensors | {"pixels": (tensors["pixels"] + 1) * 127.5, "start": int(tensors["start"][0])}
