"""The operators that make a frame around the network, gathered so that a GPU can replace them.

Runners hold the policy, and call these. `backends.gpu_operators` has the same ones in PyTorch.
"""

from __future__ import annotations

from typing import Any, Sequence

import cv2
import numpy as np

from hstr_ros.core.coverage import SEEN
from hstr_ros.core.images import Size
from hstr_ros.kernels import align, compare, composite, filters
from hstr_ros.kernels.warp import Warper

# A NumPy array or, from a GPU's operators, a tensor. Use only arithmetic, slices and `clip` on it.
Array = Any


class Operators:
    """On the CPU. No argument may be changed afterwards, since a GPU keeps its copy."""

    on_gpu = False

    refine_flow: Any = staticmethod(align.refine_flow)
    sampling_grid: Any = staticmethod(align.sampling_grid)
    blur: Any = staticmethod(filters.blur)
    reduce: Any = staticmethod(filters.reduce)
    compare: Any = staticmethod(compare.Comparison)
    enlarge: Any = staticmethod(composite.enlarge)
    add_detail: Any = staticmethod(composite.add_detail)
    blend: Any = staticmethod(composite.blend)

    def send(self, array: Array) -> Array:
        """The array, where these operators work."""
        return array

    def fetch(self, *arrays: Array) -> Sequence[np.ndarray]:
        return arrays

    def warp(self, image: Warper, grid: Array, scale: int) -> Array:
        return image(grid, scale)

    def provenance_at(self, provenance: np.ndarray | None, size: Size, grid: Array) -> Array:
        """At the grid's positions, less its border. None is all SEEN. Beyond the edge it is 0."""
        (x, y), (width, height) = grid[:, 1:-1, 1:-1], size
        if provenance is not None:
            return cv2.remap(provenance, x, y, cv2.INTER_NEAREST)
        return ((x > -0.5) & (x < width - 0.5) & (y > -0.5) & (y < height - 0.5)) * np.uint8(SEEN)

    def look_up(self, levels: Array, table: np.ndarray) -> Array:
        return cv2.LUT(levels, table)

    def count_nonzero(self, plane: Array) -> int:
        return cv2.countNonZero(plane)

    def merge(self, planes: Sequence[Array]) -> Array:
        return cv2.merge(planes)


CPU = Operators()
