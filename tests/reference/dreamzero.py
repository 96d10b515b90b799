"""A tiny DreamZero denoiser, an adapter and inputs, under upstream's names and from seeds alone.

dreamzero-expected.safetensors holds what upstream's code makes of them; docs/testing.md describes
how. Changing anything here means making that file again.
"""

import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

Tensors = dict[str, NDArray[np.float32]]

WIDTH, HIDDEN, MLP, TEXT, IMAGE, TIME, BLOCKS = 32, 8, 48, 16, 16, 16, 2
ACTIONS, STATES, CHUNK, JOINTS = 8, 6, 24, 5
CANVAS = (64, 48)
ROWS, COLUMNS = CANVAS[1] // 8, CANVAS[0] // 8
RANK, ALPHA = 2, 3

BASE = "action_head.model."
ADAPTED = BASE + "base_model.model."

DENOISER: dict[str, Any] = {
    "model_type": "i2v",
    "frame_seqlen": ROWS * COLUMNS // 4,
    "dim": WIDTH,
    "in_dim": 36,
    "ffn_dim": MLP,
    "out_dim": 16,
    "freq_dim": TIME,
    "text_dim": TEXT,
    "eps": 1e-6,
    "num_heads": 2,
    "num_layers": BLOCKS,
    "max_chunk_size": 4,
    "num_frame_per_block": 2,
    "num_action_per_block": CHUNK,
    "num_state_per_block": 1,
    "action_dim": ACTIONS,
    "max_state_dim": STATES,
    "hidden_size": HIDDEN,
}

# Inputs and outputs.
HEADS = {
    "action_encoder.W1": (ACTIONS, WIDTH),
    "action_encoder.W2": (2 * WIDTH, WIDTH),
    "action_encoder.W3": (WIDTH, WIDTH),
    "state_encoder.layer1": (STATES, HIDDEN),
    "state_encoder.layer2": (HIDDEN, WIDTH),
    "action_decoder.layer1": (WIDTH, HIDDEN),
    "action_decoder.layer2": (HIDDEN, ACTIONS),
}
TARGETS = {f"{kind}_attn.{x}": (WIDTH, WIDTH) for kind in ["self", "cross"] for x in "qkvo"} | {
    "ffn.0": (WIDTH, MLP),
    "ffn.2": (MLP, WIDTH),
}

# Chunks, text rows, and which of the 1000 noise levels frame zero and each chunk have.
WINDOWS = {
    "first": (4, 9, [120, 870, 640, 15, 960]),
    "second": (4, 23, [930, 300, 985, 780, 850]),
    "short": (1, 5, [700, 820]),
}


def normal(name: str, *shape: int, scale: float = 1, mean: float = 0) -> NDArray[np.float32]:
    """NumPy promises that this generator's numbers never change."""
    values = np.random.RandomState(zlib.crc32(name.encode())).standard_normal(shape)
    return (mean + scale * values).astype(np.float32)


def heads(prefix: str) -> Tensors:
    tensors = {}
    for path, (inputs, outputs) in HEADS.items():
        name = prefix + path
        tensors[name + ".W"] = normal(name + ".W", 1, inputs, outputs, scale=inputs**-0.5)
        tensors[name + ".b"] = normal(name + ".b", 1, outputs, scale=0.2)
    return tensors


def denoiser() -> Tensors:
    shapes: dict[str, tuple[int, ...]] = {
        "patch_embedding": (WIDTH, 36, 1, 2, 2),
        "text_embedding.0": (WIDTH, TEXT),
        "text_embedding.2": (WIDTH, WIDTH),
        "time_embedding.0": (WIDTH, TIME),
        "time_embedding.2": (WIDTH, WIDTH),
        "time_projection.1": (6 * WIDTH, WIDTH),
        "img_emb.proj.0": (IMAGE,),
        "img_emb.proj.1": (IMAGE, IMAGE),
        "img_emb.proj.3": (WIDTH, IMAGE),
        "img_emb.proj.4": (WIDTH,),
        "head.head": (64, WIDTH),
    }
    tensors = {"head.modulation": normal("head.modulation", 1, 2, WIDTH, scale=0.3)}
    for index in range(BLOCKS):
        block = f"blocks.{index}."
        shapes |= {block + path: (out, inputs) for path, (inputs, out) in TARGETS.items()}
        shapes |= {block + f"cross_attn.{x}_img": (WIDTH, WIDTH) for x in "kv"}
        shapes[block + "norm3"] = (WIDTH,)
        tensors[block + "modulation"] = normal(block + "modulation", 1, 6, WIDTH, scale=0.5)
        for path in [
            "self_attn.q",
            "self_attn.k",
            *(f"cross_attn.{x}" for x in ("q", "k", "k_img")),
        ]:
            name = block + path.replace(".", ".norm_") + ".weight"
            tensors[name] = normal(name, WIDTH, scale=0.2, mean=1)
    for path, shape in shapes.items():
        scale, mean = (0.2, 1) if len(shape) == 1 else (float(np.prod(shape[1:])) ** -0.5, 0)
        tensors[path + ".weight"] = normal(path + ".weight", *shape, scale=scale, mean=mean)
        tensors[path + ".bias"] = normal(path + ".bias", shape[0], scale=0.1)
    return {BASE + name: values for name, values in tensors.items()} | heads(BASE)


def adapter() -> Tensors:
    """Its heads differ from the denoiser's, and no factor is zero."""
    tensors = heads(ADAPTED)
    for index in range(BLOCKS):
        for path, (inputs, outputs) in TARGETS.items():
            a, b = (f"{ADAPTED}blocks.{index}.{path}.lora_{x}.default.weight" for x in "AB")
            tensors[a] = normal(a, RANK, inputs, scale=inputs**-0.5)
            tensors[b] = normal(b, outputs, RANK, scale=0.2)
    return tensors


def window(name: str) -> Tensors:
    """What the encoders and the dataset give for one window, and its noise. Channels come last."""
    chunks, length, levels = WINDOWS[name]
    video = (1 + 2 * chunks, ROWS, COLUMNS, 16)
    shapes = {"latents": video, "noise": video, "opening": video, "image": (257, IMAGE)}
    tensors = {key: normal(f"{name}.{key}", *shape) for key, shape in shapes.items()}
    for key, rows in [("text", length), ("negative_text", 7)]:
        tensors[key] = normal(f"{name}.{key}", rows, TEXT)
    tensors["states"] = np.tanh(normal(f"{name}.states", chunks, STATES))
    tensors["actions"] = np.tanh(normal(f"{name}.actions", chunks * CHUNK, ACTIONS))
    tensors["actions"][:, JOINTS:] = 0
    tensors["action_noise"] = normal(f"{name}.action_noise", chunks * CHUNK, ACTIONS)
    tensors["joints"] = np.array([JOINTS], np.float32)
    tensors["levels"] = np.array(levels, np.float32)
    tensors["opening"][0] = tensors["latents"][0]  # the VAE is causal
    return tensors
