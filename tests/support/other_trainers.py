"""Importing another trainer's settings from a text."""

import json
from pathlib import Path

from files import write
from harness import refusal, report


def imported(path):
    return report("import", path, output="out/a.graft", overwrite=True)


def from_text(text):
    Path("settings").write_text(text)
    return imported("settings")


def notes(result):
    return "\n".join(result["changed"] + result["dropped"])


def write_file(path, content=""):
    write({path: content if isinstance(content, str) else json.dumps(content)})


def refused(text):
    write_file("settings", text)
    message = refusal("import", "settings", output="a.graft")
    assert "“settings”" in message and not Path("a.graft").exists()
    return message


def options(text, *keys):
    found = from_text(text if isinstance(text, str) else json.dumps(text))["options"]
    return tuple(found[key] for key in keys)


TRAIN = "python train_network.py --network_module networks.lora "
