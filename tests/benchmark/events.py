"""Runs a program that prints JSON events, and times them."""

import json
import statistics
import subprocess
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass
class Run:
    """A program's events, each with the seconds since its launch as "at"."""

    events: list[dict[str, Any]] = field(default_factory=list)
    peak_bytes: int = 0

    @classmethod
    def of(cls, command: list[str]) -> "Run | None":
        run, launched = cls(), time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            for line in process.stdout or []:
                run.events.append(json.loads(line) | {"at": time.perf_counter() - launched})
                for status in Path(f"/proc/{process.pid}/status").read_text().splitlines():
                    if status.startswith("VmHWM"):
                        run.peak_bytes = int(status.split()[1]) * 1024
        return run if process.returncode == 0 else None

    def all(self, kind: str) -> list[dict[str, Any]]:
        return [event for event in self.events if kind in (event["event"], event.get("phase"))]

    def step(self) -> float:
        """The first is a warm-up."""
        return float(statistics.median(event["seconds"] for event in self.all("step")[1:]))

    def launch(self) -> float:
        """Until the first step begins."""
        return float(self.all("step")[0]["at"] - self.all("step")[0]["seconds"])

    def trained(self) -> int:
        return int(self.all("started")[0]["trained_parameters"])

    def vram(self) -> int:
        return max(int(event.get("vram_bytes", 0)) for event in self.events)

    def encoding(self, images: int) -> float:
        events = self.all("caching")
        after = self.events[self.events.index(events[-1]) + 1]
        return float(after["at"] - events[0]["at"]) / images

    def sampling(self) -> float:
        events = self.all("sampling")
        last = max(events, key=lambda event: event["done"])
        return float((last["at"] - events[0]["at"]) / last["done"])
