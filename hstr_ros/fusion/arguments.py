"""What callers give to a Fuser, checked."""

from __future__ import annotations

import math
from numbers import Real
from typing import Any

import numpy as np

from hstr_ros.core.frames import CameraFrame
from hstr_ros.core.images import Size, Window, check_image
from hstr_ros.core.optics import SCALES
from hstr_ros.errors import HstrError
from hstr_ros.fusion.view import SMALLEST_OUTPUT

AUTO = "auto"
MAX_SIDE = 32_000  # OpenCV's warps index with 16 bits


def as_low(image: np.ndarray, stamp: float) -> CameraFrame:
    return CameraFrame.of(as_own(image, "the low frame"), as_seconds(stamp))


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


def as_scale(scale: Any) -> int | None:
    """None for "auto"."""
    if scale not in (*SCALES, AUTO):
        raise HstrError(f"scale is {scale!r}: use one of {', '.join(map(str, SCALES))}, or {AUTO}")
    return None if scale == AUTO else int(scale)


def as_effort(effort: Any) -> float:
    if not (isinstance(effort, Real) and 0 <= float(effort) <= 1):
        raise HstrError(f"effort is {effort!r}: give a number from 0, the quickest, to 1, the best")
    return float(effort)


def as_max_age(seconds: Any) -> float | None:
    """None for "auto"."""
    if seconds != AUTO and not (isinstance(seconds, Real) and float(seconds) > 0):
        raise HstrError(f"max_age is {seconds!r}: give a positive number of seconds, or {AUTO}")
    return None if seconds == AUTO else float(seconds)


def as_roi(roi: Any) -> Window | None:
    if roi is None:
        return None
    numbers = _whole(roi)
    if len(numbers) != 4 or min(numbers[2:]) < 1:
        raise HstrError(f"roi is {roi!r}: give x, y, width and height, in whole low pixels")
    return numbers[0], numbers[1], numbers[2], numbers[3]


def as_max_output(size: Any) -> Size | None:
    if size is None:
        return None
    numbers = _whole(size)
    if len(numbers) != 2 or min(numbers) < SMALLEST_OUTPUT:
        raise HstrError(
            f"max_output is {size!r}: give a width and a height of {SMALLEST_OUTPUT} pixels or more"
        )
    return numbers[0], numbers[1]


def _whole(values: Any) -> list[int]:
    try:
        return [int(n) for n in values] if all(int(n) == n for n in values) else []
    except (TypeError, ValueError, OverflowError):
        return []
