"""Whether two grey pictures at the low frame's size show the same thing, judged by their edges."""

from __future__ import annotations

from functools import cached_property

import cv2
import numpy as np

from hstr_ros.core.optics import correlation

_NOISE = 5.0  # squared grey levels that a noisy low camera has in its edges
_ALIKE = 0.4  # the residual's share of the two pictures' energy. Unrelated ones have 1.


class Match:
    """`view` is a reference as the low camera would see it, aligned with `low`."""

    def __init__(self, view: np.ndarray, low: np.ndarray, coarse: bool = False) -> None:
        """With `coarse`, edges are wider, and so bear a misalignment of a pixel or two."""
        self._view, self._low = view, low
        self._ours, self._theirs = (_edges(grey, 13 if coarse else 5) for grey in (view, low))

    def score(self, where: np.ndarray | None = None) -> float:
        """The edges' correlation, from -1 to 1."""
        part = np.s_[:] if where is None else where > 0
        return correlation(self._ours[part], self._theirs[part])

    @property
    def is_textured(self) -> bool:
        """Whether both have more than noise, so that a low score means something."""
        return bool(min(self._ours.var(), self._theirs.var()) > _NOISE)

    @cached_property
    def residual(self) -> np.ndarray:
        """Around each pixel, in squared grey levels. A difference in brightness counts a little."""
        shade = cv2.absdiff(_pool(self._view), _pool(self._low)) / np.float32(7)
        return _pool((self._ours - self._theirs) ** 2) + shade * shade

    @cached_property
    def alike(self) -> np.ndarray:
        return self.residual < _ALIKE * _pool(self._ours**2 + self._theirs**2) + _NOISE

    @cached_property
    def has_edges(self) -> np.ndarray:
        """False where the low frame has edges that the view lacks. It needs no exact alignment."""
        return _pool(self._theirs**2 - 4 * self._ours**2, 13) < _NOISE


def is_blank(grey: np.ndarray) -> bool:
    """Whether it has nothing that a plain upscale would blur."""
    return cv2.norm(cv2.Laplacian(grey, cv2.CV_16S), cv2.NORM_INF) <= 4


def _pool(values: np.ndarray, side: int = 7) -> np.ndarray:
    return cv2.blur(values, (side, side))


def _edges(grey: np.ndarray, width: int) -> np.ndarray:
    fine = cv2.GaussianBlur(grey.astype(np.float32), (3, 3), 0.14 * width)
    return fine - cv2.boxFilter(grey, cv2.CV_32F, (width, width))
