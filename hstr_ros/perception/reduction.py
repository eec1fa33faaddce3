"""Reduced copies of frames, so that the time for a frame does not grow with the camera."""

from __future__ import annotations

import math
from typing import NamedTuple

import cv2
import numpy as np

from hstr_ros.core.images import Size

WORKING_PIXELS = 600_000  # at most, for finding and matching objects: 1080p is halved


class ReducedImage(NamedTuple):
    image: np.ndarray
    factor: int = 1  # the frame's pixels across one of this image's

    @property
    def size(self) -> Size:
        """The frame's, less any odd row or column that halving dropped."""
        return self.factor * self.image.shape[1], self.factor * self.image.shape[0]

    def within(self, max_pixels: int = WORKING_PIXELS) -> ReducedImage:
        """Halved until it has at most that many pixels. OpenCV has a fast path for halves."""
        image, factor = self
        while math.prod(image.shape[:2]) > max_pixels and min(image.shape[:2]) > 1:
            height, width = (side // 2 for side in image.shape[:2])
            even = image[: 2 * height, : 2 * width]
            image = cv2.resize(even, (width, height), interpolation=cv2.INTER_AREA)
            factor *= 2
        return ReducedImage(image, factor)

    def sample(self, centre: np.ndarray, sides: np.ndarray, size: Size) -> np.ndarray:
        """A part of the frame, resampled to `size`. Past the frame, its edge is repeated.

        The columns of `sides` are the vectors along the part's top and its left side.
        """
        (x, y), ((a, b), (c, d)) = ((z / self.factor).tolist() for z in (centre, sides))
        finer = 2 if abs(a * d - b * c) > 2 * size[0] * size[1] else 1  # against aliasing
        width, height = finer * size[0], finer * size[1]
        left = x - 0.5 + (a / width + b / height - a - b) / 2
        top = y - 0.5 + (c / width + d / height - c - d) / 2
        patch = cv2.warpAffine(
            self.image,
            np.array([[a / width, b / height, left], [c / width, d / height, top]]),
            (width, height),
            flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
            borderMode=cv2.BORDER_REPLICATE,
        )
        return cv2.resize(patch, size, interpolation=cv2.INTER_AREA) if finer > 1 else patch


def in_reduced_pixels(homography: np.ndarray, factor: float) -> np.ndarray:
    """A homography between two frames, as one between their copies reduced by `factor`."""
    x = (factor - 1) / 2
    enlarge = np.array([[factor, 0, x], [0, factor, x], [0, 0, 1]])
    return np.linalg.solve(enlarge, homography @ enlarge)
