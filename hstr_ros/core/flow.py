"""Coarse optical flow at the low frame's size, by OpenCV's dense inverse search (DIS)."""

from __future__ import annotations

import math

import cv2
import numpy as np

from hstr_ros.core.frames import CameraFrame
from hstr_ros.core.homography import pixel_places, plausible
from hstr_ros.core.images import resize_matrix, size_of

_SMALLEST = 32  # DIS needs room for its patches at two scales
_POINTS = 300


class Flow:
    def __init__(
        self, stride: int = 3, most: float = math.inf, smoothing: int = 0, steps: int = 12
    ) -> None:
        """It halves the pictures until they have `most` pixels or fewer, and enlarges the result.

        `smoothing` is the rounds of variational refinement, which are slow.
        """
        self._stride, self._most, self._smoothing, self._steps = stride, most, smoothing, steps
        self._shape: tuple[int, ...] = ()

    def __call__(self, low: np.ndarray, other: np.ndarray) -> np.ndarray:
        """Where each pixel of the grey `low` lies in the grey `other`, as an offset."""
        height, width = low.shape
        level = halvings(low.size, self._most)
        least = _SMALLEST << level
        if min(height, width) < least:
            pad = (0, max(0, least - height)), (0, max(0, least - width))
            flow = self(np.pad(low, pad, "edge"), np.pad(other, pad, "edge"))
            return np.ascontiguousarray(flow[:height, :width])
        if low.shape != self._shape:  # DIS adapts its own settings to the first size it sees
            self._shape = low.shape
            self._search = cv2.DISOpticalFlow.create(cv2.DISOpticalFlow_PRESET_ULTRAFAST)
            self._search.setFinestScale(level)
            self._search.setGradientDescentIterations(self._steps)
            self._search.setPatchStride(self._stride)
            self._search.setVariationalRefinementIterations(self._smoothing)
            self._search.setVariationalRefinementAlpha(30)
            self._search.setVariationalRefinementGamma(5)
        return self._search.calc(low, other, None)  # type: ignore[call-overload]


def halvings(pixels: int, most: float) -> int:
    return math.ceil(math.log(max(pixels / most, 1), 4))


def global_motion(earlier: CameraFrame, later: CameraFrame) -> np.ndarray:
    """The homography that takes most of one frame's ground to its place in another."""
    size, shift = size_of(later.thumbnail), later.window @ np.linalg.inv(earlier.window)
    to_small = resize_matrix(size_of(later.grey), size)
    to_large = np.linalg.inv(to_small)
    from_earlier = (
        to_small @ shift @ resize_matrix(size_of(earlier.thumbnail), size_of(earlier.grey))
    )
    seen = cv2.warpPerspective(
        earlier.thumbnail, from_earlier, size, borderMode=cv2.BORDER_REPLICATE
    )
    step = max(1, round((seen.size / _POINTS) ** 0.5))
    some = np.s_[step // 2 :: step, step // 2 :: step]
    points = pixel_places(size)[some].reshape(-1, 2)
    if len(points) < 16:
        return shift
    moved = points + Flow(stride=6)(later.thumbnail, seen)[some].reshape(-1, 2)
    matrix, _ = cv2.findHomography(moved, points, cv2.RANSAC, 0.5, maxIters=30)
    if matrix is None or not plausible(matrix, size):
        return shift
    return to_large @ matrix @ to_small @ shift
