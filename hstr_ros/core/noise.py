"""Measure a camera's noise, and keep a reference's from passing for detail."""

from __future__ import annotations

from typing import NamedTuple

import cv2
import numpy as np

from hstr_ros.core.colour import ColourMatch

HARMLESS = 2.5  # grey levels of noise, which the models have learned to live with
_CHECKER = np.array([1, -2, 1], np.float32) / 6**0.5

# From blue, green and red to luma and two chromas, whose squares add up to the channels' mean one.
OPPONENT = np.array([[1, 1, 1], [1, 0, -1], [1, -2, 1]]) / np.sqrt([[9], [6], [18]])
_BLOCK, _BLOCKS = 8, 12  # pixels a side, as in JPEG; and how many are sampled along each axis


class Noise(NamedTuple):
    """Variances, in squared grey levels."""

    luma: float
    chroma: float
    ratio: float  # of their sum to the mean squared step between neighbouring pixels


def frame_noise(image: np.ndarray) -> Noise:
    """From the finest pattern in the flattest blocks. With no flat block, it errs high."""
    if min(image.shape[:2]) < _BLOCK:
        return Noise(0, 0, 0)
    starts = (np.linspace(0, n // _BLOCK - 1, _BLOCKS).astype(int) for n in image.shape[:2])
    rows, columns = ((_BLOCK * each[:, None] + np.arange(_BLOCK)).ravel() for each in starts)
    pixels = cv2.transform(image.take(rows, 0).take(columns, 1).astype(np.float32), OPPONENT)

    def in_blocks(values: np.ndarray) -> np.ndarray:
        inner = values.reshape(_BLOCKS, _BLOCK, _BLOCKS, _BLOCK, 3)[:, 1:-1, :, 1:-1]
        return np.einsum("aybxc,aybxc->abc", inner, inner).reshape(-1, 3) / (_BLOCK - 2) ** 2

    fine = in_blocks(cv2.sepFilter2D(pixels, -1, _CHECKER, _CHECKER))
    steps = in_blocks(cv2.Sobel(pixels, -1, 1, 0, ksize=1)).sum(1).mean() / 2
    level = np.sqrt(in_blocks(pixels)[:, 0])
    fine = fine[(level > 3) & (level < 250)]  # clipping hides noise
    if not len(fine):
        return Noise(0, 0, 0)
    # Of pure noise, the block at a quarter of the way up has 0.7 of the mean energy.
    luma, *chromas = (np.sort(fine, 0)[len(fine) // 4] / 0.7).tolist()
    return Noise(luma, sum(chromas), (luma + sum(chromas)) / (float(steps) + 1e-3))


def measure_grain(image: np.ndarray, colour: ColourMatch) -> float:
    """The noise that the finest pattern shows. Texture has little colour there, and noise much."""
    rows, columns = (np.arange(n) for n in image.shape[:2])
    # Runs of neighbours from all over the picture.
    rows, columns = (x[x // 8 % (1 + len(x) // 64) == 0] for x in (rows, columns))
    pixels = colour.apply(image.take(rows, 0).take(columns, 1))
    blue, green, red = cv2.split(pixels.astype(np.float32))
    plane = green if np.array_equal(blue, red) else (blue + red - 2 * green) / 6**0.5
    return float(np.median(np.abs(cv2.sepFilter2D(plane, -1, _CHECKER, _CHECKER)))) / 0.6745 / 1.3


def denoise(sharp: np.ndarray, soft: np.ndarray, noise: float) -> np.ndarray:
    """Keep the share of the detail at each place that noise does not explain."""
    detail = cv2.subtract(sharp, soft, dtype=cv2.CV_32F)
    energy = cv2.blur(cv2.transform(detail * detail, np.full((1, 3), 1 / 3)), (7, 7))
    share = np.maximum(0, 1 - 1.3 * noise**2 / (energy + 1e-3))
    return cv2.add(soft, detail * share[..., None], dtype=cv2.CV_8U)
