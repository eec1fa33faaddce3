"""Cutting a large frame into overlapping tiles, and joining what was found in them."""

from __future__ import annotations

import itertools
import math
from typing import Callable

import cv2
import numpy as np

from hstr_ros.core.images import Size, size_of
from hstr_ros.errors import HstrError
from hstr_ros.perception.detections import MAX_DETECTIONS, Detections, areas, intersections

OVERLAP = 0.2  # share of a tile, at least
MAX_TILES = 1024
SAME = 0.5  # the IoU past which two boxes of a class are one object
EDGE = 2  # pixels from a tile's edge within which a box counts as cut


def detect_in_tiles(
    image: np.ndarray, tile: Size, detect: Callable[[np.ndarray], Detections]
) -> Detections:
    """`detect` sees each tile, and then the whole frame, for objects that no tile holds whole."""
    size = size_of(image)
    lefts, tops = map(_starts, size, tile)
    if len(lefts) * len(tops) == 1:
        return _distinct(detect(image))
    if len(lefts) * len(tops) > MAX_TILES:
        raise HstrError(
            f"a {size[0]}x{size[1]} frame makes over {MAX_TILES} tiles of {tile[0]}x{tile[1]}: "
            "use smaller frames, or a detector with a larger input"
        )
    whole, cut = [], []
    for corner in itertools.product(lefts, tops):
        end = np.minimum(np.add(corner, tile), size)
        found = _distinct(detect(image[corner[1] : end[1], corner[0] : end[0]])).moved(1, corner)
        first, last = found.boxes[:, :2], found.boxes[:, :2] + found.boxes[:, 2:]
        touching = (first - EDGE < corner) & np.greater(corner, 0)
        touching = (touching | ((last + EDGE > end) & (end < size))).any(1)
        whole.append(found[~touching])
        cut.append(found[touching])
    overview = detect(image)
    whole.append(overview[(overview.boxes[:, 2:] > OVERLAP * np.array(tile) - 2 * EDGE).any(1)])
    objects, parts = _distinct(Detections.concatenate(whole)), Detections.concatenate(cut).best()
    covered = _shared(parts, objects) > 0.6 * areas(parts.boxes)[:, None]
    parts = parts[~covered.any(1)]
    linked = _shared(parts, parts) > 0.1 * areas(parts.boxes)
    return Detections.concatenate([objects, parts.joined(linked)]).best()


def _starts(length: int, tile: int) -> list[int]:
    count = 1 + max(math.ceil((length - tile) / (tile * (1 - OVERLAP))), 0)
    return np.linspace(0, max(length - tile, 0), count).round().astype(int).tolist()


def _shared(first: Detections, second: Detections) -> np.ndarray:
    """The area that boxes of one class share."""
    return intersections(first.boxes, second.boxes) * (first.labels[:, None] == second.labels)


def _distinct(found: Detections) -> Detections:
    """Non-maximum suppression, with each class moved out of the others' reach."""
    found = found.best(5 * MAX_DETECTIONS)
    if not len(found):
        return found
    apart = found.boxes.copy()
    apart[:, 0] += np.unique(found.labels, return_inverse=True)[1] * 4 * (np.abs(apart).max() + 1)
    kept = cv2.dnn.NMSBoxes(apart.tolist(), found.scores.tolist(), 0, SAME)
    return found[np.array(kept, int).ravel()[:MAX_DETECTIONS]]
