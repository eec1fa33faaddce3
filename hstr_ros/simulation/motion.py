"""What a simulated camera sees between a video's frames, and while it shakes."""

from __future__ import annotations

import math
from typing import Iterable, Iterator, NamedTuple

import cv2
import numpy as np

from hstr_ros.core.images import size_of

FLOW_PIXELS = 100_000
SHAKES = np.array([[7.3, 23.9, 61.7], [8.9, 19.3, 71.3]])  # Hz, across and down: frame and rotors
MAX_SAMPLES = 24  # of one exposure


class MovingView(NamedTuple):
    time: float
    image: np.ndarray
    velocity: np.ndarray | None = None  # at each of the view's pixels, in pixels a second

    def film(
        self, grid: np.ndarray, delays: np.ndarray, exposure: float, vibration: float
    ) -> np.ndarray:
        """A picture of the positions in `grid`, each row exposed about its own delay."""
        grid = grid.astype(np.float32)
        velocity = 0 * grid if self.velocity is None else _sample(self.velocity, grid)
        speed = np.abs(velocity).max() + 200 * vibration
        count = min(1 + math.ceil(exposure * speed), MAX_SAMPLES)
        light = np.zeros((*grid.shape[:2], 3), np.float32)
        for share in (np.arange(count) + 0.5) / count - 0.5:
            delay = (delays + share * exposure).reshape(-1, 1, 1)
            phases = 2 * np.pi * SHAKES * (self.time + delay[..., None])
            shake = vibration / math.sqrt(3) * np.sin(phases).sum(-1)
            light += _sample(self.image, grid + shake.astype("f4") - delay.astype("f4") * velocity)
        return cv2.convertScaleAbs(light, alpha=1 / count)


def with_velocity(views: Iterable[MovingView]) -> Iterator[MovingView]:
    """Each view with its optical flow to the next. The last keeps the one before it."""
    search = cv2.DISOpticalFlow.create(cv2.DISOpticalFlow_PRESET_MEDIUM)
    last = velocity = None
    for view in views:
        if last:
            size = size_of(last.image)
            factor = min(math.sqrt(FLOW_PIXELS / math.prod(size)), 1)
            small = tuple(max(round(side * factor), 64) for side in size)  # DIS needs room
            a, b = (
                cv2.resize(
                    cv2.cvtColor(image, cv2.COLOR_BGR2GRAY), small, None, 0, 0, cv2.INTER_AREA
                )
                for image in (last.image, view.image)
            )
            flow = search.calc(a, b, None)  # type: ignore[call-overload]
            flow *= np.divide(size, small) / (view.time - last.time)
            velocity = cv2.resize(flow, size)
            yield last._replace(velocity=velocity)
        last = view
    if last:
        yield last._replace(velocity=velocity)


def _sample(image: np.ndarray, grid: np.ndarray) -> np.ndarray:
    return cv2.remap(image, grid, None, cv2.INTER_CUBIC, None, cv2.BORDER_REFLECT)  # type: ignore[call-overload]
