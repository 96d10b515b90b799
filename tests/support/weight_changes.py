"""What a LoRA adds to each weight, by a trace and by peft."""

import logging
import re

import torch
from peft.tuners.tuners_utils import BaseTunerLayer

from comparing import assert_small, replay_of
from reference.replay_families import error


def changes_of(trace):
    """What the LoRA adds to each weight."""
    scale = float(trace.metadata["scale"])
    return {n: scale * trace[f"lora.{n}.B"] @ trace[f"lora.{n}.A"] for n in trace.modules()}


def lora_layers(pipeline):
    """peft's layers, by their names in a trace."""
    networks = {k: x for k, x in pipeline.components.items() if isinstance(x, torch.nn.Module)}
    layers = torch.nn.ModuleDict(networks).named_modules()
    return {name: layer for name, layer in layers if isinstance(layer, BaseTunerLayer)}


def load_lora(replay, path, caplog):
    """diffusers only logs the keys that match nothing, and to a logger of its own."""
    logger = logging.getLogger("diffusers")
    logger.addHandler(caplog.handler)
    try:
        replay.pipeline.load_lora_weights(path, adapter_name="graft")
    finally:
        logger.removeHandler(caplog.handler)
    assert not re.search("(unexpected|missing|unsupported) keys", caplog.text, re.IGNORECASE)


def assert_loads_as_trained(replay, path, trained, caplog):
    """diffusers makes of the file the changes that the trace holds. Returns those."""
    load_lora(replay, path, caplog)
    loaded, changes = lora_layers(replay.pipeline), changes_of(trained)
    assert loaded.keys() == changes.keys()
    assert_small({n: error(loaded[n].get_delta_weight("graft"), changes[n]) for n in loaded})
    return changes


def peft_changes(pipeline, adapter):
    layers = lora_layers(pipeline).items()
    return {name: layer.get_delta_weight(adapter).flatten(1).detach() for name, layer in layers}


def loaded_changes(folder, path, caplog):
    replay = replay_of(folder)
    load_lora(replay, path, caplog)
    return peft_changes(replay.pipeline, "graft")


def assert_same_changes(actual, expected):
    """A layer that one of them lacks must be unchanged in the other."""
    assert any(change.any() for change in expected.values())
    assert not [name for name in expected.keys() - actual.keys() if expected[name].any()]
    assert_small({name: error(change, expected.get(name)) for name, change in actual.items()})
