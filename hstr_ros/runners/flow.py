"""The flow from a low frame into a reference: coarse by DIS, and then refined."""

from __future__ import annotations

import math

import cv2
import numpy as np

from hstr_ros.core.flow import Flow, halvings
from hstr_ros.core.frames import CameraFrame
from hstr_ros.core.homography import scaling
from hstr_ros.core.images import size_of
from hstr_ros.kernels.align import refine_flow
from hstr_ros.kernels.operators import CPU, Array, Operators
from hstr_ros.runners.reference import AlignedReference

# The most pixels that DIS works on, and about how many patches it matches there.
_QUICK, _THOROUGH = (45_000, 900), (250_000, 4000)
_SMALL = 60_000  # low pixels, up to which a second refinement costs little beside the network
_LARGE = 150_000  # and above which the quick flow is refined on every second row and column


class FlowFinder:
    def __init__(self, operators: Operators = CPU) -> None:
        self._operators = operators
        self._searches: dict[tuple[int, int], Flow] = {}

    def coarse(self, low: CameraFrame, reference: AlignedReference, thorough: bool) -> np.ndarray:
        """2 x h x w: where each low pixel lies in `reference.view`, as an offset."""
        most, patches = _THOROUGH if thorough else _QUICK
        pixels = low.grey.size / 4 ** halvings(low.grey.size, most)
        settings = min(max(round(math.sqrt(pixels / patches)), 3), 6), most
        search = self._searches.setdefault(settings, Flow(*settings))
        return np.stack(cv2.split(search(low.grey, reference.view)))

    def __call__(self, low: CameraFrame, reference: AlignedReference, thorough: bool) -> Array:
        flow = self.coarse(low, reference, thorough)
        if not (thorough or self._operators.on_gpu) and low.grey.size > _LARGE:
            return _refine_sparsely(low, reference, flow)
        for _ in range(2 if thorough and low.grey.size <= _SMALL else 1):
            flow = self._operators.refine_flow(
                low.grey, reference.pixels.blurred_rows, reference.to_reference, flow
            )
        return flow


def _refine_sparsely(low: CameraFrame, reference: AlignedReference, flow: np.ndarray) -> np.ndarray:
    """The pixels are picked, not averaged, so the same blurred reference still predicts them."""
    to_reference, size = reference.to_reference @ scaling(2), size_of(low.grey)
    half = refine_flow(
        low.grey[::2, ::2], reference.pixels.blurred_rows, to_reference, flow[:, ::2, ::2] / 2
    )
    return np.stack([cv2.resize(2 * axis, size) for axis in half])
