"""A low frame, and the recent ones, kept so that a late reference finds the one taken with it."""

from __future__ import annotations

import math
from collections import deque
from dataclasses import dataclass, field
from functools import cached_property

import cv2
import numpy as np

from hstr_ros.core.images import is_grey, thumbnail
from hstr_ros.core.noise import Noise, frame_noise
from hstr_ros.core.optics import unsharpen

SAME_TIME = 1e-3  # seconds
MAX_FRAMES = 96
MAX_BYTES = 64 * 2**20


@dataclass(frozen=True, eq=False)
class CameraFrame:
    image: np.ndarray
    grey: np.ndarray
    stamp: float
    window: np.ndarray = field(default_factory=lambda: np.eye(3))  # the camera's pixels to these

    @classmethod
    def of(cls, image: np.ndarray, stamp: float, window: np.ndarray | None = None) -> CameraFrame:
        grey = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)
        return cls(image, grey, stamp, np.eye(3) if window is None else window)

    @cached_property
    def noise(self) -> Noise:
        return frame_noise(self.image)

    @cached_property
    def thumbnail(self) -> np.ndarray:
        """In grey, and small enough for quick decisions that need no fine detail."""
        return thumbnail(self.grey)

    @cached_property
    def is_grey(self) -> bool:
        return is_grey(self.image)

    @cached_property
    def _level(self) -> float:
        return cv2.mean(self.grey)[0] + 8

    def unsharpened(self, overshoot: float) -> CameraFrame:
        image = unsharpen(self.image, overshoot)
        return self if image is self.image else self.of(image, self.stamp, self.window)

    def is_exposed_like(self, other: CameraFrame) -> bool:
        return abs(math.log(self._level / other._level)) < 0.1


class History:
    def __init__(self) -> None:
        self.frames: deque[CameraFrame] = deque(maxlen=MAX_FRAMES)

    def add(self, low: CameraFrame) -> None:
        self.frames.append(low)
        while len(self.frames) > max(4, MAX_BYTES // low.image.nbytes):
            self.frames.popleft()

    @property
    def latest(self) -> CameraFrame | None:
        return self.frames[-1] if self.frames else None

    def nearest(self, stamp: float) -> CameraFrame:
        """Of frames with equal stamps, the latest."""
        return min(reversed(self.frames), key=lambda low: abs(low.stamp - stamp))

    def has_reached(self, stamp: float) -> bool:
        """Whether the low frame nearest to `stamp` has come."""
        return self.frames[-1].stamp >= stamp - SAME_TIME
