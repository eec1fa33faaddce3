"""Keep a noisy reference's grain from passing for detail."""

from __future__ import annotations

import cv2
import numpy as np

HARMLESS = 2.5  # grey levels of noise, which the models have learned to live with
_CHECKER = np.array([1, -2, 1], np.float32) / 6**0.5


def measure_grain(image: np.ndarray) -> float:
    """The noise that the finest pattern shows. Texture has little colour there, and noise much."""
    rows, columns = (np.arange(n) for n in image.shape[:2])
    # Runs of neighbours from all over the picture.
    rows, columns = (x[x // 8 % (1 + len(x) // 64) == 0] for x in (rows, columns))
    blue, green, red = cv2.split(image.take(rows, 0).take(columns, 1).astype(np.float32))
    plane = green if np.array_equal(blue, red) else (blue + red - 2 * green) / 6**0.5
    return float(np.median(np.abs(cv2.sepFilter2D(plane, -1, _CHECKER, _CHECKER)))) / 0.6745 / 1.3


def denoise(sharp: np.ndarray, soft: np.ndarray, noise: float) -> np.ndarray:
    """Keep the share of the detail at each place that noise does not explain."""
    detail = cv2.subtract(sharp, soft, dtype=cv2.CV_32F)
    energy = cv2.blur(cv2.transform(detail * detail, np.full((1, 3), 1 / 3)), (7, 7))
    share = np.maximum(0, 1 - 1.3 * noise**2 / (energy + 1e-3))
    return cv2.add(soft, detail * share[..., None], dtype=cv2.CV_8U)
