"""Following one chosen object, whether or not a detector sees it."""

from __future__ import annotations

import math
from typing import Sequence

import numpy as np

from hstr_ros.core.homography import project
from hstr_ros.errors import HstrError
from hstr_ros.perception.correlation import GRID, STEPS, PositionFilter, ShapeFilter
from hstr_ros.perception.detections import Detections, ious
from hstr_ros.perception.features import CELL
from hstr_ros.perception.interval import FrameInterval
from hstr_ros.perception.reduction import ReducedImage

LOCKED, HIDDEN, LOST = "locked", "hidden", "lost"
MIN_SIDE = 4  # pixels of a box
CONTEXT, MIN_CONTEXT = 4.0, 64  # the side of the patch searched: times the object's, and pixels
# Shares of the usual response. Below the first the object is hidden, until one exceeds the second.
HIDE, RETURN = 0.45, 0.55
LEARN = 0.7  # and below this share it may be partly hidden, so its look is not learnt
USUAL_RATE = 0.05  # the share of the usual response that each frame replaces
MAX_HIDDEN = 3.0  # seconds
SAME_OBJECT = 0.5  # the IoU past which another track is the target's
SPEED_TIME = 0.2  # seconds over which the velocity is averaged
CROP, CROP_MARGIN = 32, 1.1  # a crop that measures shape: its pixels, and its size in the object's
SCALE_STEP, ASPECT_STEP, TURN_STEP = 0.05, 0.05, 0.1  # logarithms, and radians


def _change(scale: float, aspect: float, turn: float) -> np.ndarray:
    """The matrix for these numbers of steps."""
    cos, sin = math.cos(TURN_STEP * turn), math.sin(TURN_STEP * turn)
    stretch = np.exp(SCALE_STEP * scale + ASPECT_STEP * aspect * np.array([1, -1]))
    return np.array([[cos, -sin], [sin, cos]]) * stretch


# For each of scale, aspect ratio and angle: the series of changes that a shape filter compares.
_CHANGES = np.array([[_change(*(n - STEPS // 2) * k) for n in range(STEPS)] for k in np.eye(3)])


class Follower:
    """Locks onto the object in `box`: left, top, width and height, in pixels of `image`.

    It becomes the track with id `number`. The first `update` is for that same image.
    While the object is hidden, its box moves on as it was moving. A lost object stays lost.
    """

    def __init__(
        self, image: np.ndarray, box: Sequence[float], number: int, label: str = ""
    ) -> None:
        picture = ReducedImage(image)
        first = np.clip(box[:2], 0, picture.size).astype(float)
        self._sides = np.clip(np.add(box[:2], box[2:]), 0, picture.size) - first
        if not (self._sides >= MIN_SIDE).all():
            raise HstrError(
                "the box {:g},{:g},{:g},{:g} has too little of the {}x{} picture: give x, y, width "
                "and height, with sides of {} pixels or more".format(*box, *picture.size, MIN_SIDE)
            )
        self.id, self.label, self.state, self.confidence = number, label, LOCKED, 1.0
        self._centre, self._velocity = first + self._sides / 2, np.zeros(2)
        self._angle = 0.0
        self._interval, self._hidden, self._searches = FrameInterval(), 0.0, 0
        side = max(CONTEXT * math.sqrt(self._sides.prod()), 1.5 * self._sides.max(), MIN_CONTEXT)
        self._share = self._sides / side
        self._position = PositionFilter(self._patch(picture, self._centre), self._share)
        self._usual = 0.0  # response
        self._shape_filters, self._turn_next = [ShapeFilter() for _ in range(3)], False
        for _ in range(2):
            self._reshape(picture)

    @property
    def box(self) -> np.ndarray:
        """Around the ellipse that filled the first box, as it has turned and stretched since."""
        size = np.linalg.norm(self._axes, axis=1)
        return np.hstack([self._centre - size / 2, size])

    @property
    def drift(self) -> float:
        """Pixels by which the box may have left a hidden object, as a standard deviation."""
        return self._hidden * (self._sides.mean() + np.hypot(*self._velocity) / 2)

    def among(self, tracks: Detections) -> Detections:
        """The target's track, then those of other objects. A lost target has none."""
        if self.state == LOST:
            return tracks
        target = Detections.of([self.box], self.confidence, self.label, self.id)
        same = (ious(target.boxes, tracks.boxes)[0] > SAME_OBJECT) & (self.state == LOCKED)
        return Detections.concatenate([target, tracks[~same & (tracks.ids != self.id)]])

    def update(self, image: np.ndarray, stamp: float, motion: np.ndarray | None = None) -> None:
        """`motion` is the homography from the last frame's pixels to this one's."""
        first = self._interval.stamp is None
        picture, step = ReducedImage(image), max(self._interval.step(stamp), 0)
        if first:
            return
        if self.state == LOST or step > MAX_HIDDEN:
            self.state = LOST
            return
        if motion is not None:
            self._warp(motion)
        self._centre = self._centre + step * self._velocity
        centre, offset, response = self._search(picture, self._centre)
        usual = self._usual or response
        if self.state == HIDDEN and response <= RETURN * usual:
            centre, offset, response = self._search(picture, self._next_guess())
        self.confidence = min(max(response / max(usual, 1e-6), 0), 1)
        if self.confidence <= (HIDE if self.state == LOCKED else RETURN):
            self._hidden += step
            self.state = HIDDEN if self._hidden <= MAX_HIDDEN else LOST
            return
        self._velocity += (centre - self._centre) / (SPEED_TIME + step + self._hidden)
        self._centre, self._hidden, self.state = centre, 0.0, LOCKED
        self._usual = usual + USUAL_RATE * (response - usual)
        if self.confidence > LEARN:
            self._position.learn(offset)
            self._reshape(picture)

    @property
    def _axes(self) -> np.ndarray:
        """The vectors along the object's width and height, as columns."""
        return _change(0, 0, self._angle / TURN_STEP) * self._sides

    def _warp(self, motion: np.ndarray) -> None:
        centre, right = project(motion, self._centre - 0.5 + np.array([(0, 0), (1, 0)]))
        if np.isfinite([centre, right]).all():
            self._centre = centre + 0.5
            self._sides = np.maximum(self._sides * np.hypot(*(right - centre)), MIN_SIDE)
            self._angle += math.atan2(*(right - centre)[::-1])

    def _next_guess(self) -> np.ndarray:
        """Somewhere else to look for a hidden object: further out as time goes by."""
        self._searches += 1
        angle = 2.4 * self._searches  # the golden angle, which soon tries every direction
        away = min(self.drift, 0.6 * (self._sides / self._share).mean())
        return self._centre + away * np.array([math.cos(angle), math.sin(angle)])

    def _patch(self, picture: ReducedImage, centre: np.ndarray) -> np.ndarray:
        return picture.sample(centre, self._axes / self._share, (CELL * GRID, CELL * GRID))

    def _search(
        self, picture: ReducedImage, around: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, float]:
        """The likeliest centre, its offset in the patch, and the filter's response there."""
        around = np.clip(around, 0, picture.size)
        offset, response = self._position.locate(self._patch(picture, around))
        centre = around + self._axes @ (offset / self._share)
        inside = ((centre >= 0) & (centre <= picture.size)).all()
        return centre, offset, response if inside else 0.0

    def _reshape(self, picture: ReducedImage) -> None:
        """Measure the change of scale, aspect ratio and angle, each from a series of crops."""
        sides, side = CROP_MARGIN * self._sides, 3 * CROP
        # Crops come from one close-up, which is quicker and blurs them all alike.
        close = ReducedImage(
            picture.sample(self._centre, 2 * CROP_MARGIN * self._axes, (side, side))
        )
        middle, to_close = np.full(2, side / 2), side / 2 / sides[:, None] * sides
        shifts, self._turn_next = np.zeros(3), not self._turn_next
        for kind in 0, 2 if self._turn_next else 1:  # aspect ratio and angle take turns, for speed
            changes = to_close * _CHANGES[kind]
            crops = [close.sample(middle, change, (CROP, CROP)) for change in changes]
            shifts[kind] = self._shape_filters[kind].update(np.vstack(crops))
        stretch = _change(shifts[0], shifts[1], 0).diagonal()
        self._sides = np.clip(self._sides * stretch, MIN_SIDE, max(picture.size))
        self._angle += TURN_STEP * shifts[2]
