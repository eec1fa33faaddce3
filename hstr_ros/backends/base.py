"""What every backend does: run the named graphs of one set of weights."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, Callable, Mapping

import numpy as np

from hstr_ros.core.weights import Weights

if TYPE_CHECKING:
    from hstr_ros.core.tiles import Box

    Crop = Callable[[Mapping[str, Any], Box], Mapping[str, Any]]

TUNE_AT = 3  # the run of a graph at one size, at which a backend may compile it for that size


class Backend(ABC):
    """The constructor raises HstrError, with the remedy, where this computer cannot run it."""

    note: str  # what is running the graphs, for the log
    named = True  # by the user, so it must fail rather than settle for something slower
    live = False  # so it takes up a faster program when that is ready, and does not wait for it
    on_gpu = False
    unready = False  # while something slower stands in for an engine

    def __init__(self, weights: Weights) -> None:
        self.weights = weights

    def warm(self, graph: str) -> None:  # noqa: B027
        """Do now whatever `graph` needs that does not depend on the image size."""

    def allow_tiles(self, graph: str, crop: Crop) -> None:  # noqa: B027
        """Let `graph` run in tiles, where that is faster. `crop` gives a tile's inputs.

        Its outputs must be N x 1 x h x w, or pictures, N x H x W x 3.
        """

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
