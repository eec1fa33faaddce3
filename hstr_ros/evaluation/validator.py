"""Decide which of a camera's references can serve as the truth."""

from __future__ import annotations

import statistics
from collections import deque

import cv2
import numpy as np

from hstr_ros.core.images import Window
from hstr_ros.evaluation.holdout import Truth, make_truth
from hstr_ros.registration import Registrar, Registration
from hstr_ros.registration.lens import Lenses

_BLURRED = 0.55  # of the usual sharpness


class HoldOutValidator:
    """It registers for itself, so nothing that it learns of a reference reaches a Fuser."""

    def __init__(self) -> None:
        self.registration: Registration | None = None  # of the last reference
        self._registrar = Registrar()
        self._sharpness: deque[float] = deque(maxlen=7)
        self._last: tuple[np.ndarray, np.ndarray] | None = None

    def truth_for(
        self,
        reference: np.ndarray,
        low: np.ndarray,
        lenses: Lenses = (None, None),
        guess: np.ndarray | None = None,
        window: Window | None = None,
    ) -> Truth | str:
        """The truth for the low frame taken with this reference, or why there is none."""
        found = self.registration = self._registrar.update(reference, low, guess, lenses)
        last, self._last = self._last, (reference, low)
        if last and np.array_equal(reference, last[0]) and not np.array_equal(low, last[1]):
            return "it repeats the reference before it"
        if found is None or found.stale:
            return "it could not be registered"
        truth = make_truth(reference, low, found.homography, lenses, window)
        if truth is None:
            return "it does not match its low frame"
        self._sharpness.append(_sharpness(truth.sharp))
        if self._sharpness[-1] < _BLURRED * statistics.median_high(self._sharpness):
            return "it is blurred"
        return truth


def _sharpness(image: np.ndarray) -> float:
    """The finest detail, as a share of the detail at a quarter of the size."""
    fine = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)
    coarse = cv2.pyrDown(cv2.pyrDown(fine))
    a, b = (cv2.meanStdDev(cv2.Laplacian(x, cv2.CV_16S))[1].item() for x in (fine, coarse))
    return a / (b + 1)
