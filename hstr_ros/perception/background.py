"""What the ground looks like without the things that move on it, as the camera flies over."""

from __future__ import annotations

import cv2
import numpy as np

from hstr_ros.core.homography import project
from hstr_ros.core.images import size_of
from hstr_ros.perception.patches import colours

PERIOD = 0.2  # seconds between lessons; each resamples the picture, which softens it
RATE = 0.6  # the share that a lesson replaces
HIDDEN_RATE = 0.07  # and the share beneath a moving object
EDGE_SLACK = 0.25  # of an edge's contrast, for a view that is off by part of a pixel
UNREST_SLACK = 1.5  # of the usual change, as on water or in leaves
CLUTTER_SLACK = 4.0  # of the change over a wide stretch, as from parallax
MAX_CLUTTER = 32  # grey levels, or a large object would hide itself
CLUTTER_CELL = 16  # pixels; a stretch is seven of these across
UNSEEN = 255  # a slack that no change exceeds


class Background:
    """A picture in the view of its last lesson. A fourth channel holds each pixel's slack."""

    def __init__(self, frame: np.ndarray) -> None:
        self.age, self.shape = 0.0, frame.shape
        self._picture = frame.copy()
        self._picture[..., 3] = _edge_slack(frame)
        self._pose = np.eye(3)  # from its pixels to the current frame's
        self._last, self._older, self._older_pose = frame, frame, np.eye(3)

    @property
    def steady(self) -> bool:
        """Whether the camera has stood still since the last lesson."""
        return np.allclose(self._pose, np.eye(3), rtol=0, atol=1e-9)

    def move(self, motion: np.ndarray, seconds: float) -> None:
        self._pose, self._older_pose = motion @ self._pose, motion @ self._older_pose
        self.age += seconds

    def expect(self, frame: np.ndarray) -> np.ndarray:
        """The picture in this frame's view, and at its exposure."""
        expected = self._picture
        if not self.steady:
            border = 0, 0, 0, UNSEEN
            expected = cv2.warpPerspective(expected, self._pose, size_of(frame), borderValue=border)
        now, then = (x[::16, ::16].reshape(-1, 4) for x in (frame, expected))
        seen = then[:, 3] < UNSEEN
        if seen.any():
            gains = np.median((now[seen, :3] + 1.0) / (then[seen, :3] + 1.0), 0)
            if np.abs(gains - 1).max() > 0.02:
                expected = cv2.transform(expected, np.diag([*gains, 1]))
        return expected

    def earlier(self, places: np.ndarray) -> np.ndarray:
        """The colours at these pixels one or two periods ago, moving objects included."""
        x, y = project(np.linalg.inv(self._older_pose), places).round().astype(int).T
        height, width = self.shape[:2]
        return colours(self._older, y.clip(0, height - 1) * width + x.clip(0, width - 1))

    def learn(
        self,
        frame: np.ndarray,
        expected: np.ndarray,
        change: np.ndarray,
        moving: np.ndarray,
        stale: np.ndarray,
    ) -> None:
        """Take in a frame: slowly where the mask `moving` is set, and wholly where `stale` is."""
        lesson = frame.copy()
        unrest = cv2.convertScaleAbs(cv2.blur(change, (5, 5)), alpha=UNREST_SLACK)
        unseen = cv2.compare(cv2.extractChannel(expected, 3), UNSEEN // 2, cv2.CMP_GT)  # type: ignore[call-overload]
        stale, moving = (cv2.dilate(mask, np.ones((5, 5))) for mask in (stale | unseen, moving))
        cv2.insertChannel(cv2.max(_edge_slack(frame), cv2.subtract(unrest, stale)), lesson, 3)
        picture = cv2.addWeighted(expected, 1 - RATE, lesson, RATE, 0)
        cv2.copyTo(lesson, stale, picture)
        hidden = cv2.addWeighted(expected, 1 - HIDDEN_RATE, lesson, HIDDEN_RATE, 0)
        cv2.copyTo(hidden, cv2.subtract(moving, unseen), picture)
        clutter = _clutter(cv2.subtract(change, unseen))
        cv2.insertChannel(cv2.max(cv2.extractChannel(picture, 3), clutter), picture, 3)
        self._older, self._older_pose, self._last = self._last, self._pose, frame
        self._picture, self._pose, self.age = picture, np.eye(3), 0.0


def _clutter(change: np.ndarray) -> np.ndarray:
    cells = [max(side // CLUTTER_CELL, 1) for side in size_of(change)]
    whole = change[: CLUTTER_CELL * cells[1], : CLUTTER_CELL * cells[0]]  # which reduces faster
    usual = cv2.medianBlur(cv2.resize(whole, tuple(cells), interpolation=cv2.INTER_AREA), 7)
    slack = np.minimum(cv2.convertScaleAbs(usual, alpha=CLUTTER_SLACK), MAX_CLUTTER)
    return cv2.resize(slack, size_of(change))


def _edge_slack(frame: np.ndarray) -> np.ndarray:
    grey = cv2.cvtColor(frame, cv2.COLOR_BGRA2GRAY)
    contrast = cv2.morphologyEx(grey, cv2.MORPH_GRADIENT, np.ones((3, 3)))
    return cv2.convertScaleAbs(contrast, alpha=EDGE_SLACK)
