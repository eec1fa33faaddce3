"""Time the CPU's runtimes on a model's own graphs, once for each computer."""

from __future__ import annotations

import hashlib
import math
import os
import platform
import re
import tempfile
from contextlib import suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from timeit import repeat
from typing import Callable, Sequence

import numpy as np

from hstr_ros.backends.base import Backend
from hstr_ros.core.optics import CELL
from hstr_ros.core.weights import Weights

_SIDE = 48  # low pixels
_VARIANT = re.compile(r"fuse[02]|_x[23]")  # one scale and one count of references stand for all


def winner(names: Sequence[str], weights: Weights, start: Callable[[str], Backend]) -> str:
    """The fastest, which is remembered: runtimes round differently, and runs must repeat.

    Where it cannot be remembered, it is the first.
    """
    about = [platform.machine(), *(import_module(name).__version__ for name in names)]
    digest = hashlib.sha256(repr([*about, sorted(weights.settings.items())]).encode()).hexdigest()
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    path = home / "hstr_ros" / "backends" / f"{weights.model}-{digest[:16]}"
    try:
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile("w", dir=path.parent) as file:
                print(min(names, key=lambda name: seconds(start(name))), file=file, flush=True)
                os.fsync(file.fileno())  # a drone is switched off at its battery
                with suppress(FileExistsError):  # of nodes that start together, the first decides
                    os.link(file.name, path)
        name = path.read_text(errors="replace").strip()
    except OSError:
        return names[0]
    return name if name in names else names[0]


def seconds(backend: Backend) -> float:
    """To run each graph on one core. The least of several runs leaves out compiling and load."""
    total = 0.0
    for graph in backend.weights.graphs:
        if not _VARIANT.search(graph) and (inputs := _blank_inputs(backend.weights, graph)):
            backend.warm(graph, concurrent=True)
            try:
                total += min(repeat(partial(backend.run, graph, inputs), number=1, repeat=4))
            except RuntimeError:  # it cannot run this model on this processor
                return math.inf
    return total


def _blank_inputs(weights: Weights, graph: str) -> dict[str, np.ndarray]:
    """None at all if a size follows from another graph's output, as in hstrnet's `fuse`."""
    from onnx.helper import tensor_dtype_to_np_dtype

    sizes = {
        f"{kind}{axis}": side
        for kind, side in {"": _SIDE, "output_": CELL * _SIDE, "reference_": CELL * _SIDE}.items()
        for axis in ("height", "width")
    }
    inputs = {}
    for port in weights.graph(graph).graph.input:
        tensor = port.type.tensor_type
        shape = [axis.dim_value or sizes.get(axis.dim_param, 0) for axis in tensor.shape.dim]
        if not all(shape):
            return {}
        inputs[port.name] = np.zeros(shape, tensor_dtype_to_np_dtype(tensor.elem_type))
        if shape == [1, 3, 3]:  # a homography
            inputs[port.name][0] = np.eye(3)
    return inputs
