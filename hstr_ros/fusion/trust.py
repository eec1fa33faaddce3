"""Where a reference is blurred, hidden or out of date, judged at the low frame's size."""

from __future__ import annotations

import cv2
import numpy as np

from hstr_ros.core.optics import correlation

MIN_COVERAGE = 0.02  # of a frame, that must take detail from a reference to be called fused

_WIDE, _NARROW = (13, 13), (7, 7)  # low pixels over which evidence is pooled
_NOISE = 5.0  # squared grey levels that a noisy low camera has in `edges`


def shows_enough(view: np.ndarray, low: np.ndarray) -> np.ndarray:
    """False where the low frame has edges that the reference lacks. It needs no exact alignment."""
    ours, theirs = (cv2.blur(edges(grey) ** 2, _WIDE) for grey in (view, low))
    return theirs < 4 * ours + _NOISE


def compare(
    view: np.ndarray, low: np.ndarray, exposure: bool = True
) -> tuple[np.ndarray, np.ndarray]:
    """An aligned reference's misfit, in squared grey levels, and where that is small enough."""
    ours, theirs = edges(view), edges(low)
    misfit, energy = (cv2.blur(x, _NARROW) for x in ((ours - theirs) ** 2, ours**2 + theirs**2))
    if exposure:
        shade = cv2.absdiff(cv2.blur(view, _NARROW), cv2.blur(low, _NARROW))
        misfit += np.square(shade / np.float32(7))
    return misfit, misfit < 0.4 * energy + _NOISE


def fits_better(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    return 3 * one + 1 < other


def is_sharper(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """By more than noise and a change of viewpoint explain."""
    return one > 1.5 * other + 0.4


def differ(one: np.ndarray, other: np.ndarray) -> bool:
    """Whether the view has moved between two grey frames."""
    if one.shape != other.shape:
        return True
    a, b = edges(one), edges(other)
    return min(a.var(), b.var()) > _NOISE and correlation(a, b) < 0.7


def is_blank(low: np.ndarray) -> bool:
    """Whether a grey frame has nothing that a plain upscale would blur."""
    return cv2.norm(cv2.Laplacian(low, cv2.CV_16S), cv2.NORM_INF) <= 4


def edges(grey: np.ndarray) -> np.ndarray:
    grey = grey.astype(np.float32)
    return cv2.GaussianBlur(grey, (3, 3), 0.7) - cv2.blur(grey, (5, 5))
