"""How close one 8-bit image is to another, over all three channels.

A `mask` is 8-bit, and not zero at the pixels that count.
"""

from __future__ import annotations

import math

import cv2
import numpy as np

from hstr_ros.errors import HstrError
from hstr_ros.kernels.threads import for_each

MAX_PSNR = 100.0  # for equal images, so that means stay finite
SSIM_WINDOW = 11
_BAND = 96  # rows that are scored at a time, so that the work stays in the cache


def psnr(image: np.ndarray, truth: np.ndarray, mask: np.ndarray | None = None) -> float:
    count = truth.size if mask is None else 3 * np.count_nonzero(mask)
    error = cv2.norm(image, truth, cv2.NORM_L2SQR, mask) / count
    return min(MAX_PSNR, 10 * math.log10(255**2 / error)) if error else MAX_PSNR


def ssim(image: np.ndarray, truth: np.ndarray, mask: np.ndarray | None = None) -> float:
    """Wang et al. (2004): Gaussian windows of sigma 1.5 that lie wholly inside the image."""
    if min(truth.shape[:2]) < SSIM_WINDOW:
        raise HstrError(f"a frame is too small to score: use {SSIM_WINDOW} pixels a side or more")
    weights = _inner(np.ones(truth.shape[:2], np.uint8) if mask is None else mask)
    tops = range(0, len(weights), _BAND)
    sums = np.zeros(len(tops))

    def add_band(top: int) -> None:
        rows, counted = np.s_[top : top + _BAND + SSIM_WINDOW - 1], weights[top : top + _BAND]
        if count := cv2.countNonZero(counted):
            pairs = zip(cv2.split(image[rows]), cv2.split(truth[rows]))
            means = [cv2.mean(_plane_ssim(*pair), counted)[0] for pair in pairs]
            sums[top // _BAND] = count * np.mean(means)

    for_each(tops, add_band)
    return float(sums.sum() / max(cv2.countNonZero(weights), 1))


def _inner(plane: np.ndarray) -> np.ndarray:
    edge = SSIM_WINDOW // 2
    return plane[edge:-edge, edge:-edge]


def _plane_ssim(image: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """From the sum and the difference, which keeps single precision exact enough."""

    def moments(plane: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        mean, square = (
            _inner(cv2.GaussianBlur(x, (SSIM_WINDOW, SSIM_WINDOW), 1.5)) for x in (plane, plane**2)
        )
        return mean, square - mean**2

    level, spread = moments(cv2.addWeighted(image, 1, truth, 1, -255, dtype=cv2.CV_32F))
    bias, noise = moments(cv2.subtract(image, truth, dtype=cv2.CV_32F))
    level, bias = (level + 255) ** 2 + 2 * (0.01 * 255) ** 2, bias**2
    spread += 2 * (0.03 * 255) ** 2
    return (level - bias) * (spread - noise) / ((level + bias) * (spread + noise))
