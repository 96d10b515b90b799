"""Reading and writing the files of tests and of runs."""

import csv
import json
from pathlib import Path


def metrics(run):
    with open(Path(run, "metrics.csv")) as file:
        return list(csv.DictReader(file))


def column(run, name):
    """The numbers in a column of metrics.csv."""
    return [float(row[name]) for row in metrics(run) if row[name]]


def without_times(run):
    return [row | {"seconds": None} for row in metrics(run)]


def lora(folder):
    return (Path(folder) / "lora.safetensors").read_bytes()


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def write(files):
    """Paths and their bytes or text."""
    for name, data in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(data.encode() if isinstance(data, str) else data)


def read_json(path):
    return json.loads(Path(path).read_text())


def edit_json(path, change=lambda content: None, **values):
    """@change alters the file's content in place, and @values replace those of their keys."""
    content = read_json(path) | values
    change(content)
    Path(path).write_text(json.dumps(content))
