"""What the correlation filters see of a picture: edge directions and colours, cell by cell."""

from __future__ import annotations

from functools import lru_cache

import cv2
import numpy as np

CELL = 4  # pixels
DIRECTIONS = 12
NOISE = 30.0  # a cell's sum of gradients, in grey levels, below which it counts as plain
CLIP = 0.5  # of a cell's normalised histogram, so that no one strong edge decides


def hog(image: np.ndarray) -> np.ndarray:
    """Histograms of oriented gradients, with and without their sign, as (row, column, channel)."""
    grey = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)
    across, down = (cv2.Sobel(grey, cv2.CV_32F, x, 1 - x, ksize=1) for x in (1, 0))
    strength, angle = cv2.cartToPolar(across, down)
    rows, columns = (side // CELL for side in grey.shape)
    position = angle * np.float32(DIRECTIONS / (2 * np.pi + 1e-4))
    lower = position.astype(np.int32)
    upper_part = strength * (position - lower.astype(np.float32))
    bins, count = (_first_bins(rows, columns) + lower).ravel(), rows * columns * DIRECTIONS
    below, above = (
        np.bincount(bins, part.ravel(), count).astype(np.float32).reshape(rows, columns, -1)
        for part in (strength - upper_part, upper_part)
    )
    signed = cv2.GaussianBlur(below + np.roll(above, 1, 2), (3, 3), 0.5)
    unsigned = signed[..., : DIRECTIONS // 2] + signed[..., DIRECTIONS // 2 :]
    energy = cv2.blur(np.einsum("ijk,ijk->ij", unsigned, unsigned), (3, 3))
    return np.minimum(np.dstack([signed, unsigned]) / np.sqrt(energy + NOISE**2)[..., None], CLIP)


def cell_means(image: np.ndarray) -> np.ndarray:
    size = image.shape[1] // CELL, image.shape[0] // CELL
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA).astype(np.float32)


@lru_cache(maxsize=8)
def _first_bins(rows: int, columns: int) -> np.ndarray:
    """For each pixel, where its cell's histogram starts."""
    cells = np.arange(rows * columns).reshape(rows, columns)
    return DIRECTIONS * cells.repeat(CELL, 0).repeat(CELL, 1)
