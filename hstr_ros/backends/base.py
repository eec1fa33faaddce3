"""What every backend does: run the named graphs of one set of weights."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any, Mapping

import numpy as np

from hstr_ros.weights import Weights


class Backend(ABC):
    """The constructor raises HstrError, with the remedy, where this computer cannot run it."""

    note: str  # what is running the graphs, for the log
    named = True  # by the user, so it must fail rather than settle for something slower
    on_gpu = False
    unready = False  # while something slower stands in for an engine

    def __init__(self, weights: Weights) -> None:
        self.weights = weights

    def warm(self, graph: str) -> None:  # noqa: B027
        """Do now whatever `graph` needs that does not depend on the image size."""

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
