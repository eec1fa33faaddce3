"""Crop a reference to the view, in pixels that a homography takes to the low frame."""

from __future__ import annotations

from typing import NamedTuple

import cv2
import numpy as np

from hstr_ros.core.coverage import SEEN, fit_to_output
from hstr_ros.core.frames import CameraFrame
from hstr_ros.core.homography import pixel_places, project, translation
from hstr_ros.core.images import Size, resize_matrix, size_of
from hstr_ros.registration.lens import Lenses, low_to_reference

_SLIGHT = 0.75  # low pixels of distortion, which the flow takes up for less than a resampling costs
_STEP = 2  # low pixels between the points that are mapped exactly


class Crop(NamedTuple):
    image: np.ndarray
    to_low: np.ndarray
    provenance: np.ndarray | None = None  # as in ReferencePixels


def crop(
    image: np.ndarray,
    homography: np.ndarray,
    low: CameraFrame,
    whole: Size,
    scale: int,
    lenses: Lenses,
) -> Crop:
    """`homography` leads to the low camera's `whole` frame, of which `low` may be a window."""
    size, to_low = size_of(low.image), low.window @ homography
    fitted, to_fitted = fit_to_output(image, to_low, size, scale)
    plain = Crop(fitted, to_low @ np.linalg.inv(to_fitted))
    if not any(lenses):
        return plain
    # The margin is for the motion until the next reference.
    margin = _STEP * (1 + max(size) // (16 * _STEP))
    columns, rows = ((n + 2 * margin) // _STEP + 1 for n in size)
    points = pixel_places((columns, rows)) * _STEP + ((_STEP - 1) / 2 - margin)
    grid = project(np.linalg.inv(low.window), points)
    grid = project(to_fitted, low_to_reference(grid, homography, size_of(image), whole, lenses))
    inside = cv2.inRange(grid, (0, 0), size_of(fitted))  # type: ignore[call-overload]
    error = np.abs(project(plain.to_low, grid) - points)[inside > 0]
    if not error.size or np.percentile(error, 98) < _SLIGHT:
        return plain
    x, y, width, height = cv2.boundingRect(cv2.dilate(inside, np.ones((3, 3), np.uint8)))
    canvas = scale * _STEP * width, scale * _STEP * height
    grid = cv2.resize(grid[y : y + height, x : x + width].astype(np.float32), canvas)
    return Crop(
        cv2.remap(fitted, grid, None, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE),  # type: ignore[call-overload]
        translation(_STEP * x - margin, _STEP * y - margin)
        @ resize_matrix(canvas, (_STEP * width, _STEP * height)),
        cv2.inRange(grid, (-0.5, -0.5), tuple(n - 0.5 for n in size_of(fitted))) & SEEN,  # type: ignore[call-overload]
    )
