"""Mending a motion detector's boxes: one for objects that touch, or several for one object."""

from __future__ import annotations

from typing import Iterator

import numpy as np

from hstr_ros.perception.detections import areas, intersections, ious

INSIDE = 0.6  # share of a part's box that must lie in the whole's
BETTER = 0.15  # IoU by which the parts together must fit the whole better than any one alone


def regroup(boxes: np.ndarray, expected: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Part and join boxes to fit the `expected` objects. Also gives the row that each is from."""
    mended, origins, kept = [], [], np.ones(len(boxes), bool)
    shared = intersections(expected, boxes)
    for row, members, hull in _groups(expected, boxes, shared):
        # Each keeps its size, and its place between the group's edges.
        corners, sizes, box = expected[members, :2], expected[members, 2:], boxes[row]
        places = (corners - hull[:2] + 0.5) / (hull[2:] - sizes + 1)
        mended.append(np.hstack([box[:2] + places * (box[2:] - sizes), sizes]))
        origins += [row] * len(members)
        kept[row] = False
    for _, pieces, hull in _groups(boxes, expected, shared.T):
        if kept[pieces].all():
            mended.append(hull[None])
            origins.append(pieces[0])
            kept[pieces] = False
    return np.vstack([boxes[kept], *mended]), np.array([*np.flatnonzero(kept), *origins], int)


def _groups(
    parts: np.ndarray, wholes: np.ndarray, shared: np.ndarray
) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """Each whole that several parts make up, with their rows and the box around them."""
    if not shared.size:
        return
    fits = shared / np.maximum(np.add.outer(areas(parts), areas(wholes)) - shared, 1e-12)
    homes, best = fits.argmax(1), fits.max(0)
    inside = shared[np.arange(len(parts)), homes] > INSIDE * areas(parts)
    crowded = (np.bincount(homes[inside], minlength=len(wholes)) > 1) & (best < 1 - BETTER)
    for row in np.flatnonzero(crowded).tolist():
        members = np.flatnonzero(inside & (homes == row))
        first = parts[members, :2].min(0)
        hull = np.hstack([first, (parts[members, :2] + parts[members, 2:]).max(0) - first])
        if ious(hull[None], wholes[[row]]) > best[row] + BETTER:
            yield row, members, hull
