"""The recent low frames, kept so that a late reference still finds the one taken with it."""

from __future__ import annotations

import math
from collections import deque
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Iterable

import cv2
import numpy as np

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

    @cached_property
    def _level(self) -> float:
        return cv2.mean(self.grey)[0] + 8

    def unsharpened(self, overshoot: float) -> CameraFrame:
        image = unsharpen(self.image, overshoot)
        if image is self.image:
            return self
        return replace(self, image=image, grey=cv2.cvtColor(image, cv2.COLOR_BGR2GRAY))

    def is_exposed_like(self, other: CameraFrame) -> bool:
        return abs(math.log(self._level / other._level)) < 0.1


class History:
    def __init__(self) -> None:
        self.frames: deque[CameraFrame] = deque(maxlen=MAX_FRAMES)
        self.upcoming: Iterable[
            CameraFrame
        ] = ()  # those that the caller still holds back; read once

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
