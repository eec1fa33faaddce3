"""Refine the flow from a grey low frame into a grey reference that has the low camera's blur.

That reference is not reduced. Sampling it shows what the low camera would have seen, aliasing
included. Flows are 2 x h x w, in low pixels, and `to_reference` is the homography that follows.
"""

from __future__ import annotations

from typing import Any

import cv2
import numpy as np

from hstr_ros.kernels import planes
from hstr_ros.kernels.planes import BORDER, get, mean, pad, put, span
from hstr_ros.kernels.simd import (
    LANES,
    dense,
    gather_squares,
    inline,
    kernel,
    lane_numbers,
    less,
    load,
    maximum,
    minimum,
    store,
    truncate,
)
from hstr_ros.kernels.threads import in_bands

# The neighbours, as x and y, whose flows a pixel tries in each of two votes.
FAR = (4, 0), (-4, 0), (0, 4), (0, -4)
NEAR = (1, 1), (1, -1), (-1, 1), (-1, -1)
DAMPING = 2.0  # squared grey levels. Where the squared gradient is less, the flow stays smooth.
GOOD_FIT = 0.7  # squared grey levels of residual, below which one flow is as good as another
_OVERLAP = 11  # rows beyond a band that its result depends on


def with_next_row(grey: np.ndarray) -> np.ndarray:
    """Each pixel and the one below it, so that one read fetches a square of four."""
    return cv2.merge([grey, np.concatenate([grey[1:], grey[-1:]])])


def refine_flow(
    low: np.ndarray, blurred: np.ndarray, to_reference: np.ndarray, flow: np.ndarray
) -> np.ndarray:
    """One Lucas-Kanade step, and then two votes. `blurred` is from `with_next_row`."""
    assert flow.shape == (2, *low.shape) and blurred.shape[1] >= 2 == blurred.shape[2]
    low, blurred = (dense(image, np.uint8) for image in (low, blurred))
    flow, out = dense(flow), np.empty(flow.shape, np.float32)
    in_bands(_refine, len(low), low, blurred, _numbers(to_reference), flow, out, each=1)
    return out


def sampling_grid(flow: np.ndarray, to_reference: np.ndarray) -> np.ndarray:
    """Where each low pixel, and one more all round, lies in the reference: 2 x (h+2) x (w+2)."""
    grid = np.empty((2, flow.shape[1] + 2, flow.shape[2] + 2), np.float32)
    for axis in range(2):
        cv2.copyMakeBorder(dense(flow[axis]), 1, 1, 1, 1, cv2.BORDER_REPLICATE, grid[axis])
    _grid(_numbers(to_reference), grid)
    return grid


def _numbers(matrix: np.ndarray) -> tuple[np.float32, ...]:
    return tuple(matrix.astype(np.float32).flat)


@inline
def _project(m: Any, x: Any, y: Any) -> Any:
    scale = 1 / maximum(m[6] * x + m[7] * y + m[8], 1e-3)
    return (m[0] * x + m[1] * y + m[2]) * scale, (m[3] * x + m[4] * y + m[5]) * scale


@inline
def _sample(image: Any, matrix: Any, x: Any, y: Any) -> Any:
    height, width, _ = image.shape
    x, y = _project(matrix, x, y)
    x, y = minimum(maximum(x, 0), width - 1), minimum(maximum(y, 0), height - 1)
    column, row = minimum(truncate(x), width - 2), truncate(y)
    a, c, b, d = gather_squares(image, row, column)
    above, below = a + (x - column) * (b - a), c + (x - column) * (d - c)
    return above + (y - row) * (below - above)


@kernel
def _grid(matrix: Any, grid: np.ndarray) -> None:
    """From a flow, in its place."""
    _, height, width = grid.shape
    for y in range(height):
        for x in range(0, width, LANES):
            at, count = y * width + x, width - x
            u, v = load(grid, at, count), load(grid, at + height * width, count)
            u, v = _project(matrix, lane_numbers() + (x - 1) + u, v + (y - 1))
            store(grid, at, count, u)
            store(grid, at + height * width, count, v)


@kernel
def _look(
    image: np.ndarray,
    matrix: Any,
    at_rest: np.ndarray,
    flow: np.ndarray,
    offset: int,
    dx: float,
    dy: float,
    out: np.ndarray,
) -> None:
    """What each pixel sees with the flow from `offset` elements away, plus `dx` and `dy`."""
    xs, ys, u, v = at_rest[0], at_rest[1], flow[0], flow[1]
    for at in span(out):
        x, y = get(xs, at) + get(u, at + offset) + dx, get(ys, at) + get(v, at + offset) + dy
        put(out, at, _sample(image, matrix, x, y))


@kernel
def _lucas_kanade(
    low: np.ndarray,
    image: np.ndarray,
    matrix: Any,
    at_rest: np.ndarray,
    flow: np.ndarray,
    work: np.ndarray,
    width: int,
) -> None:
    """It solves for the flow's departure from its local mean, which keeps flat ground smooth."""
    u, v, error, smooth_u, smooth_v = flow[0], flow[1], work[0], work[5], work[6]
    xx, yy, xy, xt, yt = work[1], work[2], work[3], work[4], work[7]
    for number, (dx, dy) in enumerate(
        ((0.0, 0.0), (0.5, 0.0), (0.0, 0.5), (-0.5, 0.0), (0.0, -0.5))
    ):
        _look(image, matrix, at_rest, flow, 0, dx, dy, work[number])
    for at in span(low):
        put(error, at, get(low, at) - get(error, at))
    pad(error, width)
    xs, ys = at_rest[0], at_rest[1]
    for at in span(low):
        x, y = _project(matrix, get(xs, at) + get(u, at), get(ys, at) + get(v, at))
        inside = less(-0.5, x) * less(x, image.shape[1] - 0.5)
        inside *= less(-0.5, y) * less(y, image.shape[0] - 0.5)
        slope_x, slope_y = (
            inside * (get(xx, at) - get(xy, at)),
            inside * (get(yy, at) - get(xt, at)),
        )
        mean_u, mean_v = mean(u, at, 2), mean(v, at, 2)
        target = get(error, at) - mean(error, at, 2)  # without shading
        target += slope_x * (get(u, at) - mean_u) + slope_y * (get(v, at) - mean_v)
        put(smooth_u, at, mean_u)
        put(smooth_v, at, mean_v)
        put(xx, at, slope_x * slope_x)
        put(yy, at, slope_y * slope_y)
        put(xy, at, slope_x * slope_y)
        put(xt, at, slope_x * target)
        put(yt, at, slope_y * target)
    for product in xx, yy, xy, xt, yt:
        pad(product, width)
        for at in span(low):
            put(error, at, mean(product, at, 1))
        pad(error, width)
        for at in span(low):
            put(product, at, mean(error, at, 1))
    for at in span(low):
        a, b, c = get(xx, at) + DAMPING, get(yy, at) + DAMPING, get(xy, at)
        scale = 1 / maximum(a * b - c * c, DAMPING**2)
        put(u, at, get(smooth_u, at) + (b * get(xt, at) - c * get(yt, at)) * scale)
        put(v, at, get(smooth_v, at) + (a * get(yt, at) - c * get(xt, at)) * scale)
    pad(u, width)
    pad(v, width)


@kernel
def _vote(
    low: np.ndarray,
    image: np.ndarray,
    matrix: Any,
    at_rest: np.ndarray,
    flow: np.ndarray,
    neighbours: Any,
    work: np.ndarray,
    width: int,
) -> None:
    """Let each pixel try its neighbours' flows, and average those that fit it.

    On open ground all fit, and noise averages out. Beside a moving object only those from the same
    side do, which gives the motion a sharp edge.
    """
    u, v, error, weights, sum_u, sum_v = flow[0], flow[1], work[0], work[1], work[2], work[3]
    work[1:4].fill(0)
    for x, y in ((0, 0),) + neighbours:
        offset = y * low.shape[1] + x
        _look(image, matrix, at_rest, flow, offset, 0.0, 0.0, error)
        for at in span(low):
            difference = get(low, at) - get(error, at)
            put(error, at, difference * difference)
        pad(error, width)
        for at in span(low):
            weight = 1 / (mean(error, at, 1) + GOOD_FIT)
            weight *= weight * weight
            put(weights, at, get(weights, at) + weight)
            put(sum_u, at, get(sum_u, at) + weight * get(u, at + offset))
            put(sum_v, at, get(sum_v, at) + weight * get(v, at + offset))
    for at in span(low):
        put(u, at, get(sum_u, at) / get(weights, at))
        put(v, at, get(sum_v, at) / get(weights, at))
    pad(u, width)
    pad(v, width)


@kernel
def _refine(
    grey: np.ndarray,
    image: np.ndarray,
    matrix: Any,
    given: np.ndarray,
    out: np.ndarray,
    top: int,
    bottom: int,
) -> None:
    height, width = grey.shape
    first, last = max(top - _OVERLAP, 0), min(bottom + _OVERLAP, height)
    memory = planes.new_planes(13, last - first, width)
    low, at_rest, flow, work = memory[0], memory[1:3], memory[3:5], memory[5:]
    planes.read_rows(grey, first, low)
    for axis in range(2):
        planes.read_rows(given[axis], first, flow[axis])
    xs, ys, pitch = at_rest[0], at_rest[1], low.shape[1]
    for y in range(len(low)):
        for x in range(0, pitch, LANES):
            put(xs, y * pitch + x, lane_numbers() + (x - BORDER))
            put(ys, y * pitch + x, 0 * lane_numbers() + (first + y - BORDER))
    _lucas_kanade(low, image, matrix, at_rest, flow, work, width)
    for neighbours in FAR, NEAR:
        _vote(low, image, matrix, at_rest, flow, neighbours, work, width)
    for axis in range(2):
        planes.write_rows(flow[axis], first, out[axis], top, bottom)
