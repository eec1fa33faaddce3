"""Separable filters that keep an image's size, or reduce it. Its edge pixels go on for ever."""

from __future__ import annotations

import numpy as np

from hstr_ros.kernels.simd import LANES, dense, kernel, load, shuffle, store, zeros
from hstr_ros.kernels.threads import in_bands

_from_third, _from_second = shuffle(range(6, 12)), shuffle(range(3, 6))


def blur(image: np.ndarray, taps: np.ndarray) -> np.ndarray:
    """Filter bytes or floats, with any channels, by an odd number of `taps` along each axis."""
    rows = dense(image, image.dtype).reshape(len(image), -1)
    out = np.empty_like(rows)
    in_bands(_blur, len(rows), rows, rows.shape[1] // image.shape[1], taps.astype("f4"), out)
    return out.reshape(image.shape)


def reduce(image: np.ndarray, taps: np.ndarray, scale: int) -> np.ndarray:
    """Floats for each block of an 8-bit BGR image. The `taps` lie evenly about its centre."""
    height, width = image.shape[0] // scale, image.shape[1] // scale
    out = np.empty((height, width, 3), np.float32)
    across = np.pad(taps, (0, -len(taps) % 4)).repeat(3).reshape(-1, 12)  # four pixels a vector
    across = np.pad(across, ((0, 0), (0, LANES - 12))).astype("f4")
    rows = dense(image, image.dtype).reshape(len(image), -1)
    in_bands(_reduce, height, rows, taps.astype("f4"), across, scale, out)
    return out


@kernel
def _filter_down(
    rows: np.ndarray, channels: int, taps: np.ndarray, first: int, line: np.ndarray, margin: int
) -> None:
    """Weigh the rows from `first` on into `line`, and repeat its end pixels over the margins."""
    height, length = rows.shape
    start = margin * channels
    for x in range(0, length, 2 * LANES):  # two sums at once hide each other's latency
        left, right, more = zeros(), zeros(), max(length - x - LANES, 0)
        for tap in range(len(taps)):
            at = min(max(first + tap, 0), height - 1) * length + x
            left += taps[tap] * load(rows, at, length - x)
            right += taps[tap] * load(rows, at + LANES, more)
        store(line, start + x, LANES, left)
        store(line, start + x + LANES, LANES, right)
    for n in range(start):
        line[start - 1 - n] = line[start - 1 - n + channels]
        line[start + length + n] = line[start + length + n - channels]


@kernel
def _blur(
    rows: np.ndarray, channels: int, taps: np.ndarray, out: np.ndarray, top: int, bottom: int
) -> None:
    length, reach = rows.shape[1], len(taps) // 2
    line = np.zeros(length + 2 * reach * channels + 2 * LANES, np.float32)
    for y in range(top, bottom):
        _filter_down(rows, channels, taps, y - reach, line, reach)
        for x in range(0, length, LANES):
            total = zeros()
            for tap in range(len(taps)):
                total += taps[tap] * load(line, x + tap * channels, LANES)
            store(out, y * length + x, length - x, total)


@kernel
def _reduce(
    rows: np.ndarray,
    taps: np.ndarray,
    across: np.ndarray,
    scale: int,
    out: np.ndarray,
    top: int,
    bottom: int,
) -> None:
    width, reach = out.shape[1], (len(taps) - scale) // 2
    line = np.zeros(rows.shape[1] + 6 * reach + 2 * LANES, np.float32)
    for y in range(top, bottom):
        _filter_down(rows, 3, taps, scale * y - reach, line, reach)
        for x in range(width):
            total = zeros()
            for group in range(len(across)):
                pixels = load(line, 3 * scale * x + 12 * group, LANES)
                total += pixels * load(across, LANES * group, LANES)
            total += _from_third(total, total)
            store(out, 3 * (y * width + x), 3 * (width - x), total + _from_second(total, total))
