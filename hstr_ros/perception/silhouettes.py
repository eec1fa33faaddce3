"""From a blob's box to those of the objects in it, by the sums of its columns and rows."""

from __future__ import annotations

from dataclasses import replace
from typing import Iterator

import cv2
import numpy as np

from hstr_ros.perception.detections import Detections

MIN_HEIGHT = 20  # pixels; a smaller blob has too little shape to go by
FAINT, FULL = 10, 50  # grey levels of change at which a pixel starts to count, and counts fully
# Between two objects, a column's sum and its height fall to these shares of those on both sides.
VALLEY, NOTCH = 0.7, 0.85
PEAK = 0.5  # of the highest sum: a lower peak is a limb or a bag, not a second object
UPRIGHT = 1.3  # height over width of what may be split off
THIN = 0.12  # of the highest sum: outer columns and rows below this are shadows or wires


def separate(found: Detections, change: np.ndarray) -> Detections:
    """Split the boxes of people who walk side by side, and trim what is thin from each box."""
    boxes, rows = [], []
    for row, (left, top, width, height) in enumerate(found.boxes.astype(int).tolist()):
        parts = [(left, top, width, height)]
        if height >= MIN_HEIGHT:
            weights = change[top : top + height, left : left + width].clip(FAINT, FULL) - FAINT
            parts = list(_split(weights, left, top))
        boxes += parts
        rows += [row] * len(parts)
    return replace(found[rows], boxes=np.array(boxes, float).reshape(-1, 4))


def _split(weights: np.ndarray, left: int, top: int) -> Iterator[tuple[int, int, int, int]]:
    height, width = weights.shape
    columns, solid = weights.sum(0, dtype=np.float32), weights > 0
    spans = (height - solid.argmax(0) - solid[::-1].argmax(0)) * (columns > 0)
    smooth = cv2.blur(columns[None], (height // 12 | 1, 1))[0]
    peaks = _lower_peaks(smooth)
    between = (peaks > PEAK * smooth.max()) & (spans <= NOTCH * _lower_peaks(spans))
    depths = np.where(between, smooth / np.maximum(peaks, 1e-3), 1)
    cut = int(depths.argmin())
    if depths[cut] < VALLEY and 0 < UPRIGHT * min(cut, width - cut) < height:
        yield from _split(weights[:, :cut], left, top)
        yield from _split(weights[:, cut:], left + cut, top)
    else:
        first, last = _extent(columns)
        upper, lower = _extent(weights[:, first:last].sum(1))
        yield left + first, top + upper, last - first, lower - upper


def _lower_peaks(values: np.ndarray) -> np.ndarray:
    """For each value, the lower of the highest one to its left and the highest to its right."""
    return np.minimum(np.maximum.accumulate(values), np.maximum.accumulate(values[::-1])[::-1])


def _extent(sums: np.ndarray) -> tuple[int, int]:
    solid = np.flatnonzero(sums >= THIN * sums.max())
    return int(solid[0]), int(solid[-1]) + 1
