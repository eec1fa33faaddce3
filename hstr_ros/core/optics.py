"""A one-number model of how the low camera blurs.

`blur` is the variance of its point spread, in squared quarters of a low pixel: 0 is the ideal
bicubic reduction, 1.25 a bare sensor pixel, and more adds a Gaussian lens in front of that.
"""

from __future__ import annotations

import math
from functools import lru_cache

import cv2
import numpy as np

from hstr_ros.core.images import cubic_weights, enlarging_weights

CELL = 4  # the model's grid has this many points to a low pixel
SCALES = (2, 3, 4)
SENSOR_BLUR = 1.25
MAX_BLUR = 8.0
MILD_OVERSHOOT = 1.12  # which an error in the colour match can give too

_IN_FOCUS = 0.18  # of a picture's contrast, that its finest detail has at least
_TAPS = np.arange(20) - 9.5


def spread(blur: float) -> np.ndarray:
    """The point spread along one axis, at `_TAPS` from a low pixel's centre."""
    x = np.abs(_TAPS) / CELL
    sensor = (x < 0.5) / CELL
    if blur > SENSOR_BLUR:
        lens = cv2.getGaussianKernel(15, (blur - SENSOR_BLUR) ** 0.5)
        return np.convolve(sensor, lens.ravel(), "same")
    cubic = cubic_weights(x)
    return cubic / CELL + (sensor - cubic / CELL) * blur / SENSOR_BLUR


def reduce(image: np.ndarray, blur: float) -> np.ndarray:
    """What the low camera sees of an image at four times its size, as float32."""
    taps, height = spread(blur), len(image[::CELL])
    padded = cv2.copyMakeBorder(image, 8, 11, 0, 0, cv2.BORDER_DEFAULT)
    # Only the rows that are kept are computed, from every fourth row at a time.
    first, *others = (
        cv2.filter2D(padded[n::CELL], cv2.CV_32F, taps[n::CELL, None], anchor=(0, 0))[:height]
        for n in range(CELL)
    )
    return cv2.filter2D(sum(others, first), -1, taps[None], anchor=(8, 0))[:, ::CELL]


@lru_cache(maxsize=64)
def taps_at(blur: float, density: float, between_pixels: bool = False) -> np.ndarray:
    """The point spread for an image with `density` pixels to a low pixel, centred on a pixel."""
    pitch = CELL / density
    reach = max(1, round((7 + blur / 4) / pitch))
    distance = pitch * (np.arange(-reach, reach + 1 - between_pixels) + between_pixels / 2)
    taps = np.sinc((distance[:, None] - _TAPS) / max(pitch, 1)) @ spread(blur)
    return (taps + taps[::-1]) / (2 * taps.sum())  # exact symmetry makes OpenCV 3 times faster


def block_taps(blur: float, scale: int) -> np.ndarray:
    """The point spread about the centre of a low pixel's block of output pixels."""
    return taps_at(blur, scale, scale % 2 == 0)


def soften(image: np.ndarray, blur: float, density: float = CELL) -> np.ndarray:
    """Blur an image that has `density` pixels to a low pixel, and keep its size.

    Unlike a reduced copy, the result can be sampled between low pixels without aliasing.
    """
    return cv2.sepFilter2D(image, -1, taps_at(blur, density), taps_at(blur, density))


def inverse_taps(blur: float, scale: int, damping: float) -> np.ndarray:
    """A filter after which a cubic enlargement, seen through the blur, gives its input back.

    It is Wiener's, for a spectrum that falls as those of natural images do. `damping` is the ratio
    of noise to signal at the highest frequency.
    """
    return _inverse_taps(blur, scale, 2 ** (round(2 * math.log2(damping + 2e-3)) / 2))


@lru_cache(maxsize=64)
def _inverse_taps(blur: float, scale: int, damping: float) -> np.ndarray:
    enlarging = enlarging_weights(scale)[:, ::-1].T.ravel()
    both = np.convolve(enlarging, block_taps(blur, scale))
    middle = len(both) // 2
    both = both[middle % scale :: scale]
    frequencies = np.linspace(0, np.pi, 48)[:, None]
    response = np.cos(frequencies * (np.arange(len(both)) - middle // scale)) @ both
    wanted = response / (response**2 + damping * np.sin(frequencies[:, 0] / 2) ** 2)
    taps = np.linalg.lstsq(np.cos(frequencies * np.arange(-4, 5)), wanted, rcond=None)[0]
    return taps / taps.sum()


def estimate_blur(sharp: np.ndarray, low: np.ndarray, usable: np.ndarray) -> float | None:
    """The blur that best turns grey `sharp`, aligned and four times the size, into grey `low`."""

    def edges(image: np.ndarray) -> np.ndarray:
        image = image.astype(np.float32)
        return (cv2.GaussianBlur(image, (3, 3), 0.5) - cv2.blur(image, (3, 3)))[usable]

    target = edges(low)
    if target.size < 200 or target.std() < 0.5:
        return None
    blurs = np.array([-0.8, 0, 1, 2, 3.2, 4.8, 7, 10])
    # Contrast is left free, or an error in the colour match would pass for blur.
    errors = [1 - correlation(edges(reduce(sharp, blur)), target) ** 2 for blur in blurs]
    best = min(max(int(np.argmin(errors)), 1), len(blurs) - 2)
    if errors[best] > 0.45:
        return None
    a, b, _ = np.polyfit(blurs[best - 1 : best + 2], errors[best - 1 : best + 2], 2)
    found = -b / (2 * a) if a > 0 else blurs[np.argmin(errors)]
    # Noise or misalignment in `sharp` is detail that `low` lacks, and so passes for blur.
    found /= 1 + 3 * max(errors[best] - 0.02, 0)
    return float(np.clip(found, 0, MAX_BLUR))


def estimate_overshoot(
    sharp: np.ndarray, low: np.ndarray, usable: np.ndarray, blur: float
) -> float:
    """How many times stronger `low`'s edges are than that blur explains: a camera's sharpening."""
    fine, coarse = (cv2.norm(sharp, cv2.blur(sharp, (side, side))) for side in (3, 17))
    if fine < _IN_FOCUS * coarse:  # it is the reference whose edges are weak
        return 1.0
    images = reduce(sharp, blur), low.astype(np.float32)
    edges = [(image - _surround(image))[usable] for image in images]
    shapes = [(_surround(image) - cv2.blur(image, (13, 13)))[usable] for image in images]
    if correlation(*edges) < 0.85:
        return 1.0
    gain, contrast = (float(a @ b / (a @ a + 1e-6)) for a, b in (edges, shapes))
    return gain / max(1, contrast / 1.15)  # sharpening hardly touches shapes, unlike a poor match


def unsharpen(low: np.ndarray, overshoot: float) -> np.ndarray:
    """Weaken edges that a camera has sharpened. A model would sharpen them until they ring."""
    if overshoot <= MILD_OVERSHOOT:
        return low
    kept = MILD_OVERSHOOT / overshoot
    return cv2.addWeighted(low, kept, _surround(low), 1 - kept, 0)


def _surround(image: np.ndarray) -> np.ndarray:
    return cv2.GaussianBlur(image, (7, 7), 1.3)


def correlation(a: np.ndarray, b: np.ndarray) -> float:
    """Of two signals that average zero."""
    return float(np.sum(a * b) / np.sqrt(np.sum(a * a) * np.sum(b * b) + 1e-6))
