"""Crop a reference to the view, in pixels that a homography takes to the low frame."""

from __future__ import annotations

from typing import NamedTuple

import cv2
import numpy as np

from hstr_ros.core.coverage import SEEN, fit_to_output
from hstr_ros.core.frames import CameraFrame
from hstr_ros.core.homography import pixel_places, project, translation
from hstr_ros.core.images import Size, resize_matrix, size_of
from hstr_ros.kernels.warp import Warper
from hstr_ros.registration.lens import Lenses, low_to_reference

_SLIGHT = 0.75  # low pixels of distortion, which the flow takes up for less than a resampling costs
_STEP = 4  # low pixels between the points that are mapped exactly


class Cropped(NamedTuple):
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
) -> Cropped:
    """`homography` leads to the low camera's `whole` frame, of which `low` may be a window."""
    size, to_low = size_of(low.image), low.window @ homography
    fitted, to_fitted = fit_to_output(image, to_low, size, scale)
    plain = Cropped(fitted, to_low @ np.linalg.inv(to_fitted))
    if not any(lenses):
        return plain
    # The margin is for the motion until the next reference.
    margin = _STEP * (2 + max(size) // (16 * _STEP))
    columns, rows = ((n + 2 * margin) // _STEP + 1 for n in size)
    points = pixel_places((columns, rows)) * _STEP + ((_STEP - 1) / 2 - margin)
    grid = project(np.linalg.inv(low.window), points)
    grid = project(to_fitted, low_to_reference(grid, homography, size_of(image), whole, lenses))
    inside = cv2.inRange(grid, (0, 0), size_of(fitted))  # type: ignore[call-overload]
    error = np.abs(project(plain.to_low, grid) - points)[inside > 0]
    if not error.size or np.percentile(error, 98) < _SLIGHT:
        return plain
    reach = cv2.dilate(inside, np.ones((3, 3), np.uint8))[1:-1, 1:-1]  # the warp needs a rim
    x, y, width, height = cv2.boundingRect(reach)
    if not width:
        return plain
    part = grid[y : y + height + 2, x : x + width + 2]
    image = Warper(fitted)(part.transpose(2, 0, 1), _STEP * scale)
    # How far each point is within the edge. Unlike a mask, that is still right between points.
    depth = np.minimum(part + 0.5, np.subtract(size_of(fitted), 0.5) - part).min(2).astype("f4")
    depth = cv2.resize(depth, None, None, _STEP, _STEP)[_STEP:-_STEP, _STEP:-_STEP]
    provenance = cv2.resize(
        (depth > 0) * np.uint8(SEEN), size_of(image), interpolation=cv2.INTER_NEAREST
    )
    corner = translation(_STEP * (x + 1) - margin, _STEP * (y + 1) - margin)
    return Cropped(image, corner @ resize_matrix(size_of(image), size_of(depth)), provenance)
