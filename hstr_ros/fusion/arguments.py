"""What callers give to a Fuser, checked."""

from __future__ import annotations

import math

import cv2
import numpy as np

from hstr_ros.core.frames import CameraFrame
from hstr_ros.core.images import check_image
from hstr_ros.errors import HstrError

MAX_SIDE = 32_000  # OpenCV's warps index with 16 bits


def as_low(image: np.ndarray, stamp: float) -> CameraFrame:
    image, stamp = as_own(image, "the low frame"), as_seconds(stamp)
    return CameraFrame(image, cv2.cvtColor(image, cv2.COLOR_BGR2GRAY), stamp)


def as_own(image: np.ndarray, name: str, copy: bool = True) -> np.ndarray:
    """A copy, since cameras reuse their buffers."""
    check_image(image, name)
    if max(image.shape) > MAX_SIDE:
        raise HstrError(f"{name} is {max(image.shape)} pixels long: use at most {MAX_SIDE}")
    return np.array(image, order="C") if copy else np.ascontiguousarray(image)


def as_seconds(stamp: float) -> float:
    try:
        if math.isfinite(stamp):
            return float(stamp)
    except TypeError:
        pass
    raise HstrError(f"the stamp is {stamp!r}: give a finite number of seconds")


def as_matrix(homography: np.ndarray) -> np.ndarray:
    try:
        matrix = np.array(homography, float).reshape(3, 3)
        if np.isfinite(matrix).all() and np.linalg.cond(matrix) < 1e12:
            return matrix
    except (TypeError, ValueError):
        pass
    raise HstrError(
        "the homography is not a finite, invertible 3x3 matrix: "
        "give one from reference pixels to low pixels, or none"
    )
