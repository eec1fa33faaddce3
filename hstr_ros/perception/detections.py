"""The objects in one frame, and the geometry of their boxes."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Iterable

import numpy as np
from scipy.sparse.csgraph import connected_components

from hstr_ros.errors import HstrError

MAX_DETECTIONS = 2000  # in one frame
MAX_COORDINATE = 1e6  # pixels
SAME_BOX = 0.8  # IoU; a rider and their bicycle overlap less
MOVING = "moving"  # the class of the motion detector's boxes


@dataclass(frozen=True, eq=False)
class Detections:
    """One row for each object. A picture spans 0 to its width, so pixel centres lie at halves."""

    boxes: np.ndarray  # left, top, width and height, in pixels
    scores: np.ndarray  # from 0 to 1
    labels: np.ndarray  # class names
    ids: np.ndarray  # 0 until a tracker gives one

    @classmethod
    def of(cls, boxes: Any = (), scores: Any = 1.0, labels: Any = "", ids: Any = 0) -> Detections:
        """From lists or arrays. A single score, label or id stands for all."""
        try:
            boxes = np.array(boxes, float).reshape(len(boxes), 4)
            columns = (scores, float), (labels, object), (ids, np.int64)
            return cls(boxes, *(np.full(len(boxes), value, kind) for value, kind in columns))
        except (TypeError, ValueError) as error:
            raise HstrError(
                f"these are not detections ({error}): give rows of left, top, width and height, "
                "with a score, a label and an id for each"
            ) from None

    @classmethod
    def concatenate(cls, parts: Iterable[Detections]) -> Detections:
        columns = zip(*((part.boxes, part.scores, part.labels, part.ids) for part in parts))
        return cls(*map(np.concatenate, columns))

    def __len__(self) -> int:
        return len(self.boxes)

    def __getitem__(self, rows: Any) -> Detections:
        """Those chosen by a mask, a slice or an array of row numbers."""
        return Detections(self.boxes[rows], self.scores[rows], self.labels[rows], self.ids[rows])

    @property
    def centres(self) -> np.ndarray:
        return self.boxes[:, :2] + self.boxes[:, 2:] / 2

    @property
    def usable(self) -> np.ndarray:
        """Which rows hold a box that could lie in a picture, and a finite score."""
        bounded = (np.abs(self.boxes) < MAX_COORDINATE).all(1)
        return bounded & (self.boxes[:, 2:] >= 0).all(1) & np.isfinite(self.scores)

    @property
    def duplicates(self) -> np.ndarray:
        """Which rows repeat a likelier one's box under another class, as a truck that is a car."""
        if len(set(self.labels)) < 2:
            return np.zeros(len(self), bool)
        classes = np.unique(self.labels, return_inverse=True)[1]
        ranks = np.argsort(np.argsort(-self.scores, kind="stable"))
        rivals = (classes[:, None] != classes) & (ranks[:, None] > ranks)
        return np.any(rivals & (ious(self.boxes, self.boxes) > SAME_BOX), 1)

    def best(self, count: int = MAX_DETECTIONS) -> Detections:
        """At most `count`, by falling score."""
        return self[np.argsort(-self.scores, kind="stable")[:count]]

    def joined(self, linked: np.ndarray) -> Detections:
        """One box around each group that a square mask links, with its first member's score."""
        if np.count_nonzero(linked) == np.count_nonzero(linked.diagonal()):
            return self
        groups = connected_components(linked, directed=False)[1]
        order = np.argsort(groups, kind="stable")
        starts, members = np.flatnonzero(np.diff(groups[order], prepend=-1)), self[order]
        first = np.minimum.reduceat(members.boxes[:, :2], starts)
        last = np.maximum.reduceat(members.boxes[:, :2] + members.boxes[:, 2:], starts)
        return replace(members[starts], boxes=np.hstack([first, last - first]))

    def moved(self, scale: Any = 1.0, shift: Any = 0.0) -> Detections:
        """In a picture that was resized, then shifted. Each is one number, or one for x and y."""
        corners, sizes = self.boxes[:, :2] * scale + shift, self.boxes[:, 2:] * scale
        return Detections(np.hstack([corners, sizes]), self.scores, self.labels, self.ids)


def areas(boxes: np.ndarray) -> np.ndarray:
    return boxes[:, 2] * boxes[:, 3]


def intersections(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The area that each of the first boxes shares with each of the second."""
    across, down = (
        np.minimum.outer(first[:, n] + first[:, n + 2], second[:, n] + second[:, n + 2])
        - np.maximum.outer(first[:, n], second[:, n])
        for n in (0, 1)
    )
    return np.maximum(across, 0) * np.maximum(down, 0)


def ious(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Intersection over union, of each of the first boxes with each of the second."""
    shared = intersections(first, second)
    return shared / np.maximum(np.add.outer(areas(first), areas(second)) - shared, 1e-12)
