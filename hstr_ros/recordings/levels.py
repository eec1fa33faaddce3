"""Bring pictures of more than 8 bits down to 8: a sensor's counts, and HDR video."""

from __future__ import annotations

import math
from functools import lru_cache

import cv2
import numpy as np

FILLED = 0.4  # of a bit depth's range
MARGIN = 0.2  # of the scene's range, left free above and below it
DRIFT = 0.02  # of the way to a new window, covered in one frame
_BT2020_RGB_TO_BT709_BGR = np.array(
    [[-0.0182, -0.1006, 1.1187], [-0.1246, 1.1329, -0.0083], [1.6605, -0.5876, -0.0728]]
)


class Levels:
    """Maps one camera's 16-bit counts to 8 bits, in the same way from frame to frame.

    A message does not say which counts a sensor uses: 10, 12 or 14 bits, or a thermal camera's
    narrow band. So the window of counts comes from the scene, and stays while the scene fits it.
    """

    def __init__(self) -> None:
        self._window = np.full(2, -1.0)  # the counts that become black and white

    def to_8_bits(self, counts: np.ndarray) -> np.ndarray:
        step = 1 + math.isqrt(counts.size // 20_000) // 2 * 2  # odd, to see all of a Bayer mosaic
        dark, middle, bright = np.percentile(np.atleast_3d(counts)[::step, ::step, :3], (1, 50, 99))
        wanted = _window_for(dark, bright)
        black, white = self._window
        if not black <= middle <= white:  # the first frame, or another scene altogether
            self._window = wanted
        elif dark < black or bright > white or np.ptp(wanted) < (white - black) / 4:
            self._window += DRIFT * (wanted - self._window)
        black, white = self._window
        gain = 255 / (white - black)
        return cv2.addWeighted(counts, gain, counts, 0, -gain * black, dtype=cv2.CV_8U)


def _window_for(dark: float, bright: float) -> np.ndarray:
    """All of 8, 10, 12, 14 or 16 bits if the scene fills enough of that, else the scene's range."""
    bits = max(2 * math.ceil(math.log2(bright + 1) / 2), 8)
    if bright - dark >= FILLED * 2**bits or bits == 8:
        return np.array([0, 65535 if bits == 16 else 255 << (bits - 8)], float)
    span = max((1 + 2 * MARGIN) * (bright - dark), 255)  # a count is at most one grey level
    return (dark + bright + np.array([-span, span])) / 2


def tone_map(rgb: np.ndarray, curve: str) -> np.ndarray:
    """16-bit BT.2020 RGB with the "pq" or "hlg" curve, as 8-bit BGR for an ordinary display."""
    light = np.maximum(cv2.transform(_linear_light(curve)[rgb], _BT2020_RGB_TO_BT709_BGR), 0)
    above = np.maximum(light - 0.5, 0)  # highlights roll off from half of paper white
    return cv2.convertScaleAbs(cv2.pow(light - above + above / (1 + 2 * above), 1 / 2.2), alpha=255)


@lru_cache(maxsize=2)
def _linear_light(curve: str) -> np.ndarray:
    """The light of each 16-bit value by ITU-R BT.2100, where 1 is paper white (203 nits)."""
    value = np.linspace(0, 1, 65536)
    if curve == "pq":
        root = value ** (1 / 78.84375)
        ratio = np.maximum(root - 0.8359375, 0) / (18.8515625 - 18.6875 * root)
        nits = 10_000 * ratio ** (1 / 0.1593017578)
    else:
        upper = (np.exp((value - 0.55991073) / 0.17883277) + 0.28466892) / 12
        nits = 1000 * np.where(value <= 0.5, value**2 / 3, upper) ** 1.2
    return (nits / 203).astype(np.float32)
