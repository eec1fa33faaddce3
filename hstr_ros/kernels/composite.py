"""Enlarge float images at the low frame's size, and combine them with full-size 8-bit ones.

Images are BGR, and enlarged by a cubic. A mask has one channel, and is enlarged bilinearly.
"""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import numpy as np

from hstr_ros.core.images import enlarging_weights
from hstr_ros.kernels.simd import LANES, dense, inline, kernel, load, shuffle, store
from hstr_ros.kernels.threads import in_bands

_repeat_pixel = shuffle([0, 1, 2] * 4)
_NOTHING = np.empty((0, 0, 3), np.uint8)


def enlarge(low: np.ndarray, scale: int, onto: np.ndarray | None = None) -> np.ndarray:
    """`low`, enlarged, plus the picture `onto`."""
    out = np.empty((scale * low.shape[0], scale * low.shape[1], 3), np.uint8)
    onto = _NOTHING if onto is None else _like(onto, out.shape, np.uint8)
    in_bands(_enlarge, len(low), _like(low, (*low.shape[:2], 3)), onto, _weights(scale)[0], out)
    return out


def add_detail(
    low: np.ndarray, sharp: np.ndarray, coarse: np.ndarray, mask: np.ndarray
) -> np.ndarray:
    """`low + mask * (sharp - coarse)`, with all but `sharp` enlarged to its size."""
    (height, width), scale = mask.shape, len(sharp) // len(mask)
    out = np.empty((scale * height, scale * width, 3), np.uint8)
    low, coarse = (_like(image, (height, width, 3)) for image in (low, coarse))
    images = low, _like(sharp, out.shape, np.uint8), coarse, _like(mask, mask.shape)
    in_bands(_add_detail, height, *images, *_weights(scale), out)
    return out


def blend(under: np.ndarray, over: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Two 8-bit pictures, with `over` where the enlarged mask is 1."""
    (height, width), scale = mask.shape, len(under) // len(mask)
    out = np.empty((scale * height, scale * width, 3), np.uint8)
    pictures = (_like(picture, out.shape, np.uint8) for picture in (under, over))
    in_bands(_blend, height, *pictures, _like(mask, mask.shape), _weights(scale)[1], out)
    return out


def _like(image: np.ndarray, shape: tuple[int, ...], dtype: Any = np.float32) -> np.ndarray:
    assert image.shape == shape  # the kernels check no bounds
    return dense(image, dtype)


@lru_cache(maxsize=None)
def _weights(scale: int) -> list[np.ndarray]:
    """Cubic and linear: for each of five neighbours, its weight in each of a block's channels."""
    tables = (enlarging_weights(scale, cubic).T.repeat(3, 1) for cubic in (True, False))
    return [np.pad(x, ((0, 0), (0, LANES - 3 * scale))).astype("f4", order="C") for x in tables]


@inline
def _pixel(image: Any, y: int, x: int) -> Any:
    height, width, _ = image.shape
    at = 3 * (min(max(y, 0), height - 1) * width + min(x, width - 1))
    pixel = load(image, at, image.size - at)
    return _repeat_pixel(pixel, pixel)


@kernel
def _widen(image: np.ndarray, y: int, weights: np.ndarray, scale: int, lines: np.ndarray) -> None:
    """Enlarge one row. `lines` keeps the last five."""
    start = (y + 5) % 5 * lines.shape[1]
    a = b = c = _pixel(image, y, 0)
    d = _pixel(image, y, 1)
    for x in range(image.shape[1]):
        e = _pixel(image, y, x + 2)
        total = a * load(weights, 0, LANES) + b * load(weights, LANES, LANES)
        total += c * load(weights, 2 * LANES, LANES) + d * load(weights, 3 * LANES, LANES)
        store(lines, start + 3 * scale * x, LANES, total + e * load(weights, 4 * LANES, LANES))
        a, b, c, d = b, c, d, e


@kernel
def _widen_mask(
    mask: np.ndarray, y: int, weights: np.ndarray, scale: int, lines: np.ndarray
) -> None:
    row, start = mask[min(max(y, 0), len(mask) - 1)], (y + 5) % 5 * lines.shape[1]
    a = b = row[0]
    for x in range(len(row)):
        c = row[min(x + 1, len(row) - 1)]
        total = a * load(weights, LANES, LANES) + b * load(weights, 2 * LANES, LANES)
        store(lines, start + 3 * scale * x, LANES, total + c * load(weights, 3 * LANES, LANES))
        a, b = b, c


@inline
def _column(lines: Any, y: int, x: int) -> Any:
    """The widened rows from y - 2 to y + 2."""
    pitch = lines.shape[1]
    return (
        load(lines, (y + 3) % 5 * pitch + x, LANES),
        load(lines, (y + 4) % 5 * pitch + x, LANES),
        load(lines, y % 5 * pitch + x, LANES),
        load(lines, (y + 1) % 5 * pitch + x, LANES),
        load(lines, (y + 2) % 5 * pitch + x, LANES),
    )


@inline
def _linear(column: Any, weights: Any, phase: int) -> Any:
    lane = np.uint64(3 * phase)
    total = weights[1, lane] * column[1] + weights[2, lane] * column[2]
    return total + weights[3, lane] * column[3]


@inline
def _cubic(column: Any, weights: Any, phase: int) -> Any:
    lane = np.uint64(3 * phase)
    total = _linear(column, weights, phase) + weights[0, lane] * column[0]
    return total + weights[4, lane] * column[4]


@kernel
def _enlarge(
    low: np.ndarray, onto: np.ndarray, cubic: np.ndarray, out: np.ndarray, top: int, bottom: int
) -> None:
    scale, length = len(out) // len(low), 3 * out.shape[1]
    lines = np.zeros((5, length + LANES), np.float32)
    for y in range(top - 4, bottom):
        _widen(low, y + 2, cubic, scale, lines)
        for x in range(0, length if y >= top else 0, LANES):
            column = _column(lines, y, x)
            for phase in range(scale):
                at, total = (scale * y + phase) * length + x, _cubic(column, cubic, phase)
                if len(onto):
                    total += load(onto, at, length - x)
                store(out, at, length - x, total)


@kernel
def _add_detail(
    low: np.ndarray,
    sharp: np.ndarray,
    coarse: np.ndarray,
    mask: np.ndarray,
    cubic: np.ndarray,
    linear: np.ndarray,
    out: np.ndarray,
    top: int,
    bottom: int,
) -> None:
    scale, length = len(out) // len(low), 3 * out.shape[1]
    lines = np.zeros((3, 5, length + LANES), np.float32)
    lows, coarses, masks = lines[0], lines[1], lines[2]
    for y in range(top - 4, bottom):
        _widen(low, y + 2, cubic, scale, lows)
        _widen(coarse, y + 2, cubic, scale, coarses)
        _widen_mask(mask, y + 2, linear, scale, masks)
        for x in range(0, length if y >= top else 0, LANES):
            a, b, m = _column(lows, y, x), _column(coarses, y, x), _column(masks, y, x)
            for phase in range(scale):
                at = (scale * y + phase) * length + x
                detail = load(sharp, at, length - x) - _cubic(b, cubic, phase)
                total = _cubic(a, cubic, phase) + _linear(m, linear, phase) * detail
                store(out, at, length - x, total)


@kernel
def _blend(
    under: np.ndarray,
    over: np.ndarray,
    mask: np.ndarray,
    linear: np.ndarray,
    out: np.ndarray,
    top: int,
    bottom: int,
) -> None:
    scale, length = len(out) // len(mask), 3 * out.shape[1]
    lines = np.zeros((5, length + LANES), np.float32)
    for y in range(top - 4, bottom):
        _widen_mask(mask, y + 2, linear, scale, lines)
        for x in range(0, length if y >= top else 0, LANES):
            column = _column(lines, y, x)
            for phase in range(scale):
                at = (scale * y + phase) * length + x
                a, b = load(under, at, length - x), load(over, at, length - x)
                store(out, at, length - x, a + _linear(column, linear, phase) * (b - a))
