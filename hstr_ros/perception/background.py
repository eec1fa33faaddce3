"""A model of the ground without the things that move on it, kept aligned with a moving camera."""

from __future__ import annotations

import cv2
import numpy as np

from hstr_ros.core.images import size_of
from hstr_ros.perception.blobs import colours

PERIOD = 0.2  # seconds between updates; each resamples the model, which blurs it
RATE = 0.6  # the share of the model that an update replaces
# The same beneath a moving object, for a fixed camera and for a moving one, whose model blurs.
COVERED_RATES = 0.02, 0.07
EDGE_TOLERANCE = 0.5  # of an edge's contrast, for a view that is off by part of a pixel
NOISE_TOLERANCE = 1.5  # of a pixel's usual change, as on water or in leaves
UNSEEN = 255  # the tolerance of ground that has just come into view; no change exceeds it


class Background:
    """A BGR picture in the view of its last update. A fourth channel has each pixel's tolerance."""

    def __init__(self, frame: np.ndarray) -> None:
        self.age, self.shape = 0.0, frame.shape
        self._picture = frame.copy()
        self._picture[..., 3] = _edge_tolerance(frame)
        self._pose = np.eye(3)  # from the model's pixels to the current frame's
        self._last, self._older, self._older_pose = frame, frame, np.eye(3)

    @property
    def steady(self) -> bool:
        """Whether the camera has stood still since the last update."""
        return np.allclose(self._pose, np.eye(3), rtol=0, atol=1e-9)

    def move(self, motion: np.ndarray, seconds: float) -> None:
        self._pose, self._older_pose = motion @ self._pose, motion @ self._older_pose
        self.age += seconds

    def expect(self, frame: np.ndarray) -> np.ndarray:
        """The model in this frame's view, and at its exposure."""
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

    def earlier(self, points: np.ndarray) -> np.ndarray:
        """The colours at these pixels one or two periods ago, moving objects included."""
        padded = np.vstack([points, (0, 0)]).astype(np.float32)  # OpenCV takes no empty array
        before = cv2.perspectiveTransform(padded[None], np.linalg.pinv(self._older_pose))[0, :-1]
        x, y = before.round().astype(int).T
        height, width = self.shape[:2]
        return colours(self._older, y.clip(0, height - 1) * width + x.clip(0, width - 1))

    def update(
        self,
        frame: np.ndarray,
        expected: np.ndarray,
        change: np.ndarray,
        moving: np.ndarray,
        stale: np.ndarray,
    ) -> None:
        """Blend a frame in: slowly where the mask `moving` is set, and wholly where `stale` is."""
        sample = frame.copy()
        noise = cv2.convertScaleAbs(cv2.blur(change, (5, 5)), alpha=NOISE_TOLERANCE)
        unseen = cv2.compare(cv2.extractChannel(expected, 3), UNSEEN // 2, cv2.CMP_GT)  # type: ignore[call-overload]
        stale, moving = (cv2.dilate(mask, np.ones((5, 5))) for mask in (stale | unseen, moving))
        cv2.insertChannel(cv2.max(_edge_tolerance(frame), cv2.subtract(noise, stale)), sample, 3)
        picture = cv2.addWeighted(expected, 1 - RATE, sample, RATE, 0)
        cv2.copyTo(sample, stale, picture)
        rate = COVERED_RATES[not self.steady]
        covered = cv2.addWeighted(expected, 1 - rate, sample, rate, 0)
        cv2.copyTo(covered, cv2.subtract(moving, unseen), picture)
        self._older, self._older_pose, self._last = self._last, self._pose, frame
        self._picture, self._pose, self.age = picture, np.eye(3), 0.0


def _edge_tolerance(frame: np.ndarray) -> np.ndarray:
    grey = cv2.cvtColor(frame, cv2.COLOR_BGRA2GRAY)
    contrast = cv2.morphologyEx(grey, cv2.MORPH_GRADIENT, np.ones((3, 3)))
    return cv2.convertScaleAbs(contrast, alpha=EDGE_TOLERANCE)
