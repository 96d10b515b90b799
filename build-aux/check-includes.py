#!/usr/bin/env python3
"""Checks the layers of the source: which folder may include which, and that no modules include
each other. A module is a header together with the .c file and any -private.h of its name. It also
checks that no code outside core/models/ names a family."""

import graphlib
import re
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).parents[1]
MAX_C_FILES = 25

# Each folder of core/ may include those before it. core/meson.build has the order.
LAYERS = re.findall(
    r"'([a-z-]+)'", (ROOT / "core/meson.build").read_text().split("layers = [")[1].split("]")[0]
)

# The window sees options and events, never tensors.
HIDDEN_FROM_WINDOW = re.compile(
    r"core/(graph|plan|cpu|cuda|nn|networks|runtime|train/(setup/setup|data|checkpoint|distributed))\b"
)
FAMILY = re.compile(r"core/models/([^/]+)/")
BUILDS_ON = {("dreamzero", "wan"), ("chroma", "flux1")}

# A family is known by the start of its folder's name, and some by a model's name too.
FOLDERS = (path.parent.name for path in (ROOT / "core/models").glob("*/family.c"))
NAMES = {re.sub(r"-?\d+$", "", name).replace("-", ".?") for name in FOLDERS}
NAMES |= {"klein", "kontext", "stable.?diffusion"}
FAMILY_NAME = re.compile(rf"(?<![a-z])({'|'.join(sorted(NAMES))})(?![a-z])", re.IGNORECASE)

# Other programs and their keys that hold for every family, a model that Graft lacks, and colours.
NOT_A_FAMILY = re.compile(
    r"sd.scripts|stable-diffusion-webui|sd_trainer|ss_sd_model|sdxl_cache_text_encoder|sd3"
    r"|flux_(shift|schedule_|guidance_|lora_target)|full_chroma",
    re.IGNORECASE,
)
# In these, chroma is that of a colour.
MAY_NAME = {
    "core/dataset/robot/colour-jitter.c": "chroma",
    "core/io/image/decode-heif.c": "chroma",
}
LITERAL_OR_COMMENT = re.compile(
    r"""("(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])')|/\*.*?\*/""", re.DOTALL
)


def list_named_families() -> Iterator[str]:
    """A comment may still cite a model, as the source of a fact."""
    for path in sorted(path for top in ["app", "core", "ui"] for path in (ROOT / top).rglob("*.*")):
        source = str(path.relative_to(ROOT))
        if source.startswith("core/models/") or not re.fullmatch(r"\.(c|h|cuh?|ui)", path.suffix):
            continue
        code = LITERAL_OR_COMMENT.sub(lambda m: m[1] or "\n" * m[0].count("\n"), path.read_text())
        for number, line in enumerate(code.split("\n"), 1):
            for name in FAMILY_NAME.findall(NOT_A_FAMILY.sub(" ", line)):
                if name.lower() != MAY_NAME.get(source):
                    yield f"{source}:{number} names the family “{name}”. Ask core/models/ instead."


def list_includes() -> Iterator[tuple[str, str]]:
    for top in ["app", "core", "ui"]:
        for path in sorted((ROOT / top).rglob("*.[ch]*")):
            for name in re.findall(r'^#include "(.+)"', path.read_text(), re.MULTILINE):
                for folder in [ROOT / "core", ROOT / "ui", path.parent]:
                    if (folder / name).exists():
                        yield str(path.relative_to(ROOT)), str((folder / name).relative_to(ROOT))
                        break


def is_allowed(source: str, header: str) -> bool:
    (top, folder, *_), (header_top, header_folder, *_) = source.split("/"), header.split("/")
    if top == "ui":
        return not HIDDEN_FROM_WINDOW.match(header)
    if top == "app":
        return True
    if header_top != "core":
        return False
    if (theirs := FAMILY.match(header)) is not None:
        ours = FAMILY.match(source)
        return ours is not None and (ours[1] == theirs[1] or (ours[1], theirs[1]) in BUILDS_ON)
    return LAYERS.index(header_folder) <= LAYERS.index(folder)


def list_faults() -> Iterator[str]:
    yield from list_named_families()

    modules: dict[str, set[str]] = {}
    for source, header in list_includes():
        if not is_allowed(source, header):
            yield f"{source} may not include {header}. See docs/architecture.md."
        user, used = (re.sub(r"(-private)?\.\w+$", "", name) for name in (source, header))
        modules.setdefault(user, set()).update({used} - {user})

    while True:
        try:
            graphlib.TopologicalSorter(modules).prepare()
            break
        except graphlib.CycleError as error:
            cycle = error.args[1][::-1]
            modules[cycle[0]].remove(cycle[1])
            yield "These include each other: " + " → ".join(cycle)

    sources = (path for top in ["app", "core", "tests", "ui"] for path in (ROOT / top).rglob("*.c"))
    for folder, count in Counter(path.parent for path in sources).items():
        if count > MAX_C_FILES:
            yield f"{folder.relative_to(ROOT)} has {count} C files. Split it by subject."


if __name__ == "__main__":
    sys.exit("\n".join(list_faults()) or None)
