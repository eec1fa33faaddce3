"""Coarse optical flow at the low frame's size. The network refines it."""

from __future__ import annotations

import cv2
import numpy as np

_SMALLEST = 32  # DIS needs room for its patches at two scales


class Flow:
    def __init__(self) -> None:
        self._shape: tuple[int, ...] = ()

    def __call__(self, low: np.ndarray, other: np.ndarray) -> np.ndarray:
        """Where each pixel of the grey `low` lies in the grey `other`, as an offset."""
        height, width = low.shape
        if min(height, width) < _SMALLEST:
            pad = (0, max(0, _SMALLEST - height)), (0, max(0, _SMALLEST - width))
            flow = self(np.pad(low, pad, "edge"), np.pad(other, pad, "edge"))
            return np.ascontiguousarray(flow[:height, :width])
        if low.shape != self._shape:  # DIS adapts its own settings to the first size it sees
            self._shape = low.shape
            self._search = cv2.DISOpticalFlow.create(cv2.DISOpticalFlow_PRESET_ULTRAFAST)
            self._search.setFinestScale(0)
            self._search.setPatchStride(3)
        return self._search.calc(low, other, None)  # type: ignore[call-overload]
