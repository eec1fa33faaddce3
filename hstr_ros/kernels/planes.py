"""Float planes with a border, in which a pixel's neighbours are at fixed offsets.

A plane is (h + 2 `BORDER`) x pitch, with a spare row. Kernels run over its `span` as one line, so
they write rubbish to the border, and call `pad` before they read it.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from hstr_ros.kernels.simd import LANES, inline, kernel, load, store, zeros

BORDER = 4


@kernel
def new_planes(count: int, height: int, width: int) -> np.ndarray:
    pitch = (width + 2 * BORDER + LANES - 1) // LANES * LANES
    return np.zeros((count, height + 2 * BORDER + 1, pitch), np.float32)


@inline
def span(plane: Any) -> range:
    rows, pitch = plane.shape
    return range(BORDER * pitch + BORDER, (rows - 1 - BORDER) * pitch, LANES)


@inline
def get(plane: Any, at: int) -> Any:
    return load(plane, at, LANES)


@inline
def put(plane: Any, at: int, value: Any) -> None:
    store(plane, at, LANES, value)


@inline
def mean(plane: Any, at: int, reach: int) -> Any:
    """Over a square of 2 `reach` + 1 pixels a side."""
    total = zeros()
    for y in range(-reach, reach + 1):
        row = get(plane, at + y * plane.shape[1] - reach)
        for x in range(1 - reach, reach + 1):
            row += get(plane, at + y * plane.shape[1] + x)
        total += row
    return total * (1 / (2 * reach + 1) ** 2)


@kernel
def pad(plane: np.ndarray, width: int) -> None:
    """Repeat the edge pixels over the border."""
    first, last, pitch = BORDER, len(plane) - BORDER - 2, plane.shape[1]
    for y in range(first, last + 1):
        for x in range(BORDER):
            plane[y, x] = plane[y, BORDER]
            plane[y, BORDER + width + x] = plane[y, BORDER + width - 1]
    for y in range(BORDER):
        for x in range(0, pitch, LANES):
            put(plane, y * pitch + x, get(plane, first * pitch + x))
            put(plane, (last + 1 + y) * pitch + x, get(plane, last * pitch + x))


@kernel
def read_rows(image: np.ndarray, first: int, plane: np.ndarray) -> None:
    """Fill a plane from an image with one channel, starting at its row `first`."""
    width, pitch = image.shape[1], plane.shape[1]
    for y in range(len(plane) - 2 * BORDER - 1):
        for x in range(0, width, LANES):
            pixels = load(image, (first + y) * width + x, width - x)
            put(plane, (BORDER + y) * pitch + BORDER + x, pixels)
    pad(plane, width)


@kernel
def write_rows(plane: np.ndarray, first: int, image: np.ndarray, top: int, bottom: int) -> None:
    """Fill an image's rows from `top` to `bottom`, from a plane that starts at its row `first`."""
    width, pitch = image.shape[1], plane.shape[1]
    for y in range(top, bottom):
        for x in range(0, width, LANES):
            pixels = get(plane, (BORDER + y - first) * pitch + BORDER + x)
            store(image, y * width + x, width - x, pixels)


@kernel
def box(plane: np.ndarray, reach: int, work: np.ndarray, out: np.ndarray) -> None:
    """As `mean`, in two passes, which is quicker for a large square. `out` may be `plane`."""
    pitch, share = plane.shape[1], np.float32(1 / (2 * reach + 1) ** 2)
    for at in range(BORDER * pitch, span(plane).stop, LANES):
        total = zeros()
        for y in range(-reach, reach + 1):
            total += get(plane, at + y * pitch)
        put(work, at, total)
    for at in span(plane):
        total = zeros()
        for x in range(-reach, reach + 1):
            total += get(work, at + x)
        put(out, at, total * share)
