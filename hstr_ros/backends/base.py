"""What every backend does: run the named graphs of one set of weights."""

from __future__ import annotations

from abc import ABC, abstractmethod
from contextlib import nullcontext
from typing import Any, ContextManager, Mapping

import numpy as np

from hstr_ros.core.weights import Weights
from hstr_ros.kernels.operators import CPU, Operators


class Backend(ABC):
    """The constructor raises HstrError, with the remedy, where this computer cannot run it."""

    name: str  # as `open_backend` takes it
    note: str  # what is running the graphs, for the log
    named = True  # the user chose it, so it must fail rather than fall back on something slower
    live = False  # frames must not wait while a graph is compiled
    on_gpu = False
    operators: Operators = CPU  # for the work around the graphs, on the same device
    streams = 1  # inference streams: how many threads may call `run` at once
    whole_frames = False  # it is faster on a whole frame than on its tiles
    unready = False  # a TensorRT engine is missing, and something slower runs its graph

    def __init__(self, weights: Weights) -> None:
        self.weights = weights

    def working(self) -> ContextManager[object]:
        """The context for `operators`, and for arithmetic on what they give."""
        return nullcontext()

    def warm(self, graph: str, concurrent: bool = False) -> None:  # noqa: B027
        """Get ready for `graph`. If `concurrent`, `streams` threads will run it at once."""

    def is_ready(self, graph: str, sizes: Mapping[str, int]) -> bool:
        """False if a live backend is still compiling for these sizes. Asking starts the compile."""
        return True

    @abstractmethod
    def run(self, graph: str, inputs: Mapping[str, Any], keep: bool = False) -> dict[str, Any]:
        """Run a graph on NumPy arrays, and on outputs that were kept. Spare inputs are ignored.

        Returns new NumPy arrays or, with `keep`, values that stay on the backend's device.
        A runtime's own failure is a RuntimeError or a MemoryError.
        """

    def fetch(self, kept: Any) -> np.ndarray:
        """A kept output as a new array."""
        return np.array(kept)

    def wait(self) -> None:  # noqa: B027
        """Block until the graphs run so far are at full speed, as a benchmark must."""
