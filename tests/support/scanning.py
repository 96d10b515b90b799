"""A scan as the core sees it, through scan.c."""

import io
import json
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from harness import BUILD

SCAN = BUILD / "tests" / "scan"


@dataclass
class Scan:
    """Both by their paths within the folder."""

    images: dict
    skipped: dict

    def each(self, key):
        return {name: image[key] for name, image in self.images.items()}

    def damaged(self):
        """What training warns of, with the reasons."""
        return {
            name: " / ".join(entry["reason"] for entry in entries)
            for name, entries in self.skipped.items()
            if any(entry["damaged"] for entry in entries)
        }


def scan(folder, *flags, pixels=False):
    found = Scan({}, {})
    with tempfile.TemporaryDirectory() as scratch:
        line = [SCAN, folder, *flags, *(["--pixels", scratch] if pixels else [])]
        result = subprocess.run(line, capture_output=True, timeout=600)
        assert (result.returncode, result.stderr) == (0, b"")
        for index, entry in enumerate(map(json.loads, result.stdout.splitlines())):
            path = Path(entry["path"])
            roots = [x for x in (Path(folder), Path(folder).absolute()) if x in path.parents]
            name = str(path.relative_to(roots[0]) if roots else path)
            if "reason" in entry:
                found.skipped.setdefault(name, []).append(entry)
                continue
            found.images[name] = entry
            for key, ending in (("pixels", ""), ("alpha", "-alpha"), ("weights", "-mask")):
                if (file := Path(scratch, f"{index}{ending}.ppm")).exists():
                    entry[key] = np.asarray(Image.open(file), dtype=np.int32)
    return found


def encoded(image, kind="png", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def turned(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif
