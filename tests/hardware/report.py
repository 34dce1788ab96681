"""The JSON report. It is saved after each test, so a run that is cut short loses only that test."""

import json
import os
import platform
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

import psutil

from jupyter_gpufrac.gpu.nvml import Nvml

from .pack import normalised

PACKAGES = ("jupyter-gpufrac", "torch", "jax", "cupy", "transformers", "cuda-bindings")
LONGEST_MESSAGE = 12_000


def describe_machine() -> dict[str, Any]:
    nvml = Nvml()
    # The first of each name on the path is the one that is imported.
    found = {normalised(each.name or ""): each.version for each in reversed([*distributions()])}
    return {
        "gpus": [card.name for card in nvml.devices],
        "simulated": "GPUFRAC_SIM" in os.environ,
        "driver": nvml.driver,
        "gpu_bytes": [card.total for card in nvml.devices],
        "ram_bytes": psutil.virtual_memory().total,
        "cores": os.cpu_count(),
        "platform": platform.platform(),
        "python": platform.python_version(),
        "packages": {name: found[name] for name in sorted(found) if name.startswith(PACKAGES)},
    }


class Report:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.data = json.loads(path.read_text()) if path.exists() else {}

    def begin(self, machine: dict[str, Any]) -> None:
        """Earlier results stay only if they came from the same GPUs and driver."""
        earlier = self.data.get("machine", {})
        if any(earlier.get(key) != machine[key] for key in ("gpus", "simulated", "driver")):
            self.data = {"machine": machine, "measurements": {}, "parts": {}}
        self.data["machine"] = machine
        self.save()

    def part(self, name: str) -> dict[str, Any]:
        empty = {"seconds": [], "running": None, "not_reached": [], "tests": {}}
        return self.data["parts"].setdefault(name, empty)

    def add_result(self, name: str, test: str, outcome: str, seconds: float, message: str) -> None:
        part = self.part(name)
        if len(message) > LONGEST_MESSAGE:
            half = LONGEST_MESSAGE // 2
            message = f"{message[:half]}\n[...]\n{message[-half:]}"
        part["tests"][test] = {"outcome": outcome, "seconds": round(seconds, 1), "message": message}
        part["not_reached"] = [other for other in part["not_reached"] if other != test]
        part["running"] = None
        self.save()

    def save(self) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        fresh = self.path.with_name(f"{self.path.name}.new")
        fresh.write_text(json.dumps(self.data, indent=1) + "\n")
        fresh.replace(self.path)
