"""Multi-frame super-resolution: what neighbouring low frames add to a sharp picture.

A moving low camera samples the ground at other points in each frame. Where those samples differ
from the picture, as the low camera would see it, they hold detail that one frame lacks.
"""

from __future__ import annotations

from itertools import islice
from typing import Sequence

import cv2
import numpy as np

from hstr_ros.core.flow import Flow
from hstr_ros.core.frames import CameraFrame
from hstr_ros.core.homography import pixel_places
from hstr_ros.core.images import sample
from hstr_ros.core.optics import CELL, soften
from hstr_ros.core.ports import GEOMETRY_HINTS
from hstr_ros.runners.base import FrameInputs
from hstr_ros.runners.fine_flow import refine_flow, to_full_size, to_grey, with_slopes
from hstr_ros.runners.stage import to_cells

_EARLIER, _LATER = (1, 2, 3, 4, 6, 8), 3  # frames
_REACH = 1.0  # seconds
_NOISE = 4.0  # squared grey levels
_STEPS, _PRIOR = 8, 0.01


def neighbours(inputs: FrameInputs) -> list[tuple[CameraFrame, int]]:
    """Earlier frames, and any later ones that the caller holds, with their distances in frames."""
    low, frames = inputs.low, inputs.history.frames
    found = [(frames[-1 - age], age) for age in _EARLIER if age < len(frames)]
    found += [(frame, age) for age, frame in enumerate(islice(inputs.upcoming, _LATER), 1)]
    return [
        (frame, age)
        for frame, age in found
        if frame.image.shape == low.image.shape and abs(frame.stamp - low.stamp) < _REACH
    ]


def hints(
    picture: np.ndarray,
    blur: float,
    low: CameraFrame,
    others: Sequence[tuple[CameraFrame, int]],
    flow: Flow,
) -> np.ndarray:
    """h x w x `GEOMETRY_HINTS`, for a picture of `low` at `CELL` times its size.

    The channels are the unshuffled grey correction that best explains all the frames; the other
    frames' mean difference from the picture, in colour; how far their samples lie between this
    frame's, in x and y; their weight; and their disagreement.
    """
    height, width = low.grey.shape
    result = np.zeros((height, width, GEOMETRY_HINTS), np.float32)
    if not others:
        return result
    blurred, grid = soften(picture.astype(np.float32), blur), pixel_places((width, height))
    target, totals = with_slopes(to_grey(blurred)), np.zeros((height, width, 7), np.float32)
    indices, errors, weights = [], [], []
    for frame, age in [(low, 0), *others]:
        shift = refine_flow(frame.grey, target, flow(frame.grey, low.grey)) if age else 0 * grid
        points = to_full_size(grid + shift)
        colour = frame.image - sample(blurred, points, cv2.INTER_CUBIC)
        colour -= cv2.blur(colour, (7, 7))  # a change of exposure is no detail
        error = to_grey(colour)
        residual = cv2.blur(error * error, (3, 3))
        aliasing = 0.01 * cv2.blur(cv2.Laplacian(frame.grey, cv2.CV_32F) ** 2, (3, 3))
        weight = 1 / (1 + (residual / (_NOISE + aliasing)) ** 2) / (1 + 0.3 * age)
        x, y = cv2.split(np.rint(points).astype(np.int32))
        weight *= (x > 0) & (x < CELL * width - 1) & (y > 0) & (y < CELL * height - 1)
        indices.append((y * (CELL * width) + x).clip(0, target[..., 0].size - 1))
        errors.append(weight * error)
        weights.append(weight)
        if age:
            between = 4 * np.abs(shift - np.rint(shift))
            planes = [weight * each for each in (*cv2.split(colour), *cv2.split(between))]
            planes += [weight, np.log1p(residual)]
            totals += sample(cv2.merge(planes), grid - shift)
    sums = (
        np.bincount(np.ravel(indices), np.ravel(each), target[..., 0].size)
        .astype(np.float32)
        .reshape(target.shape[:2])
        for each in (errors, weights)
    )
    result[..., :-7] = to_cells(_deblur(*sums, blur=blur)[..., None]) / 4
    result[..., -7:-2] = totals[..., :5] / (2 * totals[..., 5:6] + 1)
    result[..., -2], result[..., -1] = totals[..., 5] / 3, totals[..., 6] / (3 * len(others))
    return result


def _deblur(errors: np.ndarray, weights: np.ndarray, *, blur: float) -> np.ndarray:
    """The small change whose blurred copy has these weighted errors, by conjugate gradients."""
    change, left = np.zeros_like(errors), soften(errors, blur)
    direction, energy = left.copy(), float(np.vdot(left, left))
    for _ in range(_STEPS):
        if energy < 1e-6:
            break
        effect = soften(weights * soften(direction, blur), blur) + _PRIOR * direction
        step = energy / float(np.vdot(direction, effect))
        change += step * direction
        left -= step * effect
        before, energy = energy, float(np.vdot(left, left))
        direction = left + energy / before * direction
    return change
