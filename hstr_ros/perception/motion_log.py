"""The camera's motion between frames whose detections come late, or not for every frame."""

from __future__ import annotations

from collections import deque

import numpy as np

from hstr_ros.perception.camera_motion import CameraMotion

MAX_FRAMES = 600
SAME_FRAME = 0.002  # seconds


class MotionLog:
    def __init__(self) -> None:
        self._camera = CameraMotion()
        self._steps: deque[tuple[float, np.ndarray | None]] = deque(maxlen=MAX_FRAMES)
        self._joined = False  # whether the first step starts at the frame last asked for

    def add(self, image: np.ndarray, stamp: float) -> None:
        self._joined &= len(self._steps) < MAX_FRAMES
        self._steps.append((stamp, self._camera.update(image)))

    def awaits(self, stamp: float) -> bool:
        """Whether that frame's image may be still to come."""
        return not self._steps or self._steps[-1][0] < stamp - SAME_FRAME

    def advance(self, stamp: float) -> np.ndarray | None:
        """The homography from the frame last asked for to this one, or None if it is unknown."""
        places = [n for n, (each, _) in enumerate(self._steps) if abs(each - stamp) < SAME_FRAME]
        motion = np.eye(3) if self._joined and places else None
        self._joined = bool(places)
        for _ in range(places[-1] + 1 if places else 0):
            step = self._steps.popleft()[1]
            motion = None if motion is None or step is None else step @ motion
        return motion
