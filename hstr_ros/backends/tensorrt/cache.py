"""An engine's specification, and its cached file: a checksum, then TensorRT's plan."""

from __future__ import annotations

import hashlib
import json
import math
import os
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Mapping

import tensorrt as trt

from hstr_ros import networks
from hstr_ros.core.images import Size
from hstr_ros.core.optics import CELL
from hstr_ros.core.weights import Weights

_CHECKSUM = 32  # bytes
# A prepared reference spans at most 1.4 low views, at up to 1 / 0.85 of the output's resolution.
_REFERENCE_REACH = 1.7


def fingerprint(weights: Weights, gpu: str) -> str:
    """Changes with all that an engine depends on, but for its graph and size."""
    about = [weights.model, weights.settings, gpu, trt.__version__]
    digest = hashlib.sha256(json.dumps(about, sort_keys=True).encode())
    for name in sorted(weights.tensors):
        digest.update(weights.tensors[name].tobytes())
    for folder in Path(networks.__file__).parent, Path(__file__).parent:
        for source in sorted(folder.glob("*.py")):
            digest.update(source.read_bytes())
    return digest.hexdigest()[:16]


def varies(axis: int | str) -> bool:
    """Whether one engine takes many sizes along this axis.

    Only a graph that warps a reference has such axes: hstrnet's `prepare`, lite-large's `locate`.
    """
    return str(axis).startswith("reference")


@dataclass(frozen=True)
class EngineSpec:
    weights: Weights
    graph: str
    low_size: Size
    fingerprint: str

    def __str__(self) -> str:
        return "the {} engine for {}x{} low frames".format(self.graph, *self.low_size)

    @property
    def reference_sides(self) -> tuple[int, int]:
        """The shortest and the longest. A turned reference may lie along the diagonal."""
        return 2, math.ceil(_REFERENCE_REACH * CELL * math.hypot(*self.low_size))

    def admits(self, axes: Mapping[int | str, int]) -> bool:
        least, most = self.reference_sides
        return all(least <= size <= most for axis, size in axes.items() if varies(axis))

    @property
    def path(self) -> Path:
        home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        size = "{}x{}".format(*self.low_size)
        name = f"{self.weights.model}-{self.graph}-{size}-{self.fingerprint}.engine"
        return home / "hstr_ros" / "engines" / name

    def read(self) -> bytes | None:
        """The plan, unless it is absent, stale or damaged. TensorRT may crash on such a one."""
        try:
            stored = self.path.read_bytes()
        except OSError:
            return None
        plan = stored[_CHECKSUM:]
        return plan if stored[:_CHECKSUM] == self._checksum(plan) else None

    def write(self, plan: bytes) -> None:
        with tempfile.TemporaryDirectory(".partial", ".", self.path.parent) as scratch:
            temporary = Path(scratch) / self.path.name
            with temporary.open("wb") as file:
                file.write(self._checksum(plan) + plan)
                file.flush()
                os.fsync(file.fileno())  # a drone is switched off at its battery
            temporary.replace(self.path)

    def _checksum(self, plan: bytes) -> bytes:
        """With the name in it, another spec's engine cannot pass for this one's."""
        return hashlib.sha256(self.path.name.encode() + plan).digest()
