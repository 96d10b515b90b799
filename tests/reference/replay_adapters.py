"""Gives a pipeline, through peft, the adapters of any kind that a trace describes."""

import json
from typing import Any

import numpy as np
import torch
from peft import LoKrConfig, LoraConfig, inject_adapter_in_model
from torch import Tensor

from reference.replay import Trace


def scramble(key: Any, index: Any) -> Any:
    """SplitMix64, on arrays of unsigned integers."""
    bits = key + (index + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


class SameDropout(torch.nn.Module):
    """Drops what Graft did, which counts the elements with the channels last."""

    def __init__(self, key: int, layer: int, share: float) -> None:
        super().__init__()
        self.stream = scramble(np.array([key], np.uint64), np.array([layer], np.uint64))
        self.share = share

    def forward(self, x: Tensor) -> Tensor:
        last = x.movedim(1, -1) if x.dim() == 4 else x
        bits = scramble(self.stream, np.arange(x.numel(), dtype=np.uint64)) >> np.uint64(40)
        kept = torch.from_numpy(bits / 2**24 >= np.float32(self.share)).view(last.shape)
        return x * (kept.movedim(-1, 1) if x.dim() == 4 else kept) / (1 - self.share)


def peft_tensors(layer: Any) -> dict[str, Tensor]:
    """By their letters in a trace."""
    if hasattr(layer, "lokr_w1"):
        found = [("K", layer.lokr_w1), ("A", layer.lokr_w2)]
        found += [("A", layer.lokr_w2_b), ("B", layer.lokr_w2_a)]
        return {letter: each["default"] for letter, each in found if "default" in each}
    found = [("A", layer.lora_A), ("B", layer.lora_B), ("M", layer.lora_magnitude_vector)]
    return {letter: each["default"].weight for letter, each in found if "default" in each}


def attach(pipeline: Any, trace: Trace, options: dict[str, Any]) -> dict[str, Tensor]:
    """peft decides the shapes, from the run's options. Returns its parameters by Graft's names."""
    scales = json.loads(trace.metadata["scales"])
    parameters = {}
    for part in {name.partition(".")[0] for name in scales}:
        network = getattr(pipeline, part)
        paths = [name.removeprefix(f"{part}.") for name in scales if name.startswith(f"{part}.")]
        windows = [p for p in paths if network.get_submodule(p).weight[0, 0].numel() > 1]
        ranks = dict.fromkeys(windows, options.get("conv_rank", options["rank"]))
        common = {"r": options["rank"], "rank_pattern": ranks, "target_modules": paths}
        if options.get("adapter") == "lokr":
            config = LoKrConfig(**common, decompose_factor=options.get("lokr_factor", -1))
        else:
            config = LoraConfig(**common, use_dora=options.get("adapter") == "dora")
        inject_adapter_in_model(config, network)
        for path in paths:
            name, layer = f"{part}.{path}", network.get_submodule(path)
            layer.scaling["default"] = scales[name]
            for letter, tensor in peft_tensors(layer).items():
                assert len(tensor) in (1, len(trace[f"lora.{name}.{letter}"]))
                tensor.data.copy_(trace[f"lora.{name}.{letter}"].view_as(tensor))
                parameters[f"{name}.{letter}"] = tensor.requires_grad_(True)
            if "dropout" in options:
                key, number = int(trace.metadata["dropout_key"]), list(scales).index(name)
                layer.lora_dropout["default"] = SameDropout(key, number, options["dropout"])
                layer.train()
    assert len(parameters) == sum(name.startswith("lora.") for name in trace.tensors)
    return parameters
