"""Cubic resampling of an 8-bit BGR image by a coarse sampling grid."""

from __future__ import annotations

from typing import Any

import cv2
import numpy as np

from hstr_ros.core.images import cubic_weights
from hstr_ros.kernels.simd import LANES, dense, inline, kernel, load, shuffle, store
from hstr_ros.kernels.threads import in_bands

SHARPNESS = 0.75  # of the cubic, as in OpenCV. It keeps more fine detail than 0.5.
_BITS = 6  # positions are rounded to 1/64 pixel
_STEPS = 1 << _BITS
# For each fraction of a pixel, the weights of four BGR pixels in a row.
_WEIGHTS = cubic_weights(np.abs(np.arange(_STEPS)[:, None] / _STEPS - [-1, 0, 1, 2]), SHARPNESS)
_WEIGHTS = np.pad(_WEIGHTS.repeat(3, 1), ((0, 0), (0, LANES - 12))).astype(np.float32)


def _pick(starts: tuple[int, ...], length: int) -> Any:
    return shuffle([start + n for start in starts for n in range(length)])


_first_halves, _second_halves = _pick((0, 16), 6), _pick((6, 22), 6)
_even_pixels, _odd_pixels = _pick((0, 6, 16, 22), 3), _pick((3, 9, 19, 25), 3)


class Warper:
    """Holds a copy of the image with a border, so that no read needs a check."""

    def __init__(self, image: np.ndarray) -> None:
        self._padded = cv2.copyMakeBorder(image, 1, 2, 1, 4, cv2.BORDER_REPLICATE)
        self.image = self._padded[1:-2, 1:-4]

    def __call__(self, grid: np.ndarray, scale: int) -> np.ndarray:
        """The image at `scale` times h x w pixels.

        `grid` is 2 x (h+2) x (w+2): the x and the y in the image of each block's centre, and of one
        more block all round. Between those it is bilinear. Past its edge the image goes on.
        """
        grid = dense(grid)
        height, width = grid.shape[1] - 2, grid.shape[2] - 2
        out = np.empty((scale * height, scale * width, 3), np.uint8)
        in_bands(_warp, height, self._padded, grid, scale, _WEIGHTS, out)
        return out


@inline
def _taps(image: Any, pitch: int, weights: Any, start: int, across: int, down: int) -> Any:
    """One output pixel's four columns, weighted but not yet summed."""
    total = weights[down, 0] * load(image, start, LANES)
    total += weights[down, 3] * load(image, start + pitch, LANES)
    total += weights[down, 6] * load(image, start + 2 * pitch, LANES)
    total += weights[down, 9] * load(image, start + 3 * pitch, LANES)
    return total * load(weights, LANES * np.int64(across), LANES)


@kernel
def _widen(row: np.ndarray, scale: int, out: np.ndarray) -> None:
    for phase in range(scale):
        offset = np.float32((phase + 0.5) / scale + 0.5)
        first = int(offset)
        share, left, right = offset - np.float32(first), row[first:], row[first + 1 :]
        for x in range(len(row) - 2):
            out[np.uint64(scale * x + phase)] = left[x] + share * (right[x] - left[x])


@kernel
def _fixed_point(a: np.ndarray, b: np.ndarray, share: float, most: int, out: np.ndarray) -> None:
    weight, limit = np.float32(share), np.float32(most * _STEPS)
    for x in range(len(out)):
        position = (a[x] + weight * (b[x] - a[x])) * np.float32(_STEPS) + np.float32(0.5)
        position = position if position > np.float32(0) else np.float32(0)  # NaN too
        out[x] = np.int32(position if position < limit else limit)


@kernel
def _warp(
    image: np.ndarray,
    grid: np.ndarray,
    scale: int,
    weights: np.ndarray,
    out: np.ndarray,
    top: int,
    bottom: int,
) -> None:
    width, pitch = out.shape[1], 3 * image.shape[1]
    length = (width + 3) // 4 * 4
    wide = np.zeros((3, 2, length), np.float32)  # the last three rows of the grid, widened
    xs, ys = np.empty(length, np.int32), np.empty(length, np.int32)
    starts = np.empty(length, np.uint32)
    across, down = np.empty(length, np.uint8), np.empty(length, np.uint8)
    for row in range(top, bottom + 2):
        for axis in range(2):
            _widen(grid[axis, row], scale, wide[row % 3, axis])
        for phase in range(scale if row >= top + 2 else 0):
            offset = (phase + 0.5) / scale + 0.5
            first = row - 2 + int(offset)
            above, below = wide[first % 3], wide[(first + 1) % 3]
            _fixed_point(above[0], below[0], offset % 1, image.shape[1] - 6, xs)
            _fixed_point(above[1], below[1], offset % 1, image.shape[0] - 4, ys)
            for x in range(length):
                starts[x] = (ys[x] >> _BITS) * pitch + 3 * (xs[x] >> _BITS)
                across[x], down[x] = xs[x] % _STEPS, ys[x] % _STEPS
            line = 3 * width * (scale * (row - 2) + phase)
            for group in range(length // 4):
                x = 4 * group
                a = _taps(image, pitch, weights, starts[x], across[x], down[x])
                b = _taps(image, pitch, weights, starts[x + 1], across[x + 1], down[x + 1])
                c = _taps(image, pitch, weights, starts[x + 2], across[x + 2], down[x + 2])
                d = _taps(image, pitch, weights, starts[x + 3], across[x + 3], down[x + 3])
                a = _first_halves(a, b) + _second_halves(a, b)
                c = _first_halves(c, d) + _second_halves(c, d)
                store(out, line + 3 * x, 3 * (width - x), _even_pixels(a, c) + _odd_pixels(a, c))
