"""What every backend does: run the named graphs of one set of weights."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any, Mapping

import numpy as np

from hstr_ros.core.weights import Weights


class Backend(ABC):
    """The constructor raises HstrError, with the remedy, where this computer cannot run it."""

    name: str  # by which it is opened
    note: str  # what is running the graphs, for the log
    named = True  # by the user, so it must fail rather than settle for something slower
    live = False  # so it takes up a faster program when that is ready, and does not wait for it
    on_gpu = False
    streams = 1  # threads that may call `run` at once
    whole_frames = False  # it is faster on a whole frame than on its tiles
    unready = False  # while something slower stands in for an engine

    def __init__(self, weights: Weights) -> None:
        self.weights = weights

    def warm(self, graph: str, concurrent: bool = False) -> None:  # noqa: B027
        """Get ready for `graph`. If `concurrent`, `streams` threads will run it at once."""

    def is_ready(self, graph: str, sizes: Mapping[str, int]) -> bool:
        """False if a live backend is still compiling for these axes. Asking starts that."""
        return True

    @abstractmethod
    def run(self, graph: str, inputs: Mapping[str, Any], keep: bool = False) -> dict[str, Any]:
        """Run a graph on NumPy arrays, and on outputs that were kept. Spare inputs are ignored.

        Returns new NumPy arrays or, with `keep`, values that stay on the backend's device.
        """

    def fetch(self, kept: Any) -> np.ndarray:
        """A kept output as a new array."""
        return np.array(kept)

    def wait(self) -> None:  # noqa: B027
        """Block until the graphs run so far are at full speed, as a benchmark must."""
