"""The view from a drone that follows a country road, with traffic on it."""

from __future__ import annotations

import math
from typing import Iterator

import cv2
import numpy as np

from hstr_ros.core.homography import translation
from hstr_ros.core.images import Size, check_size
from hstr_ros.simulation import ground
from hstr_ros.simulation.ground import centred, turn

DEFAULT_SIZE = (672, 380)
SPEED = 62.0  # of the drone, in texels a second
TEXELS_PER_PIXEL = 1.4
VIEW_DIAGONALS = (1000, 1700)  # in texels: a small frame still shows a scene, a large one no repeat
TILT = 0.11  # how much nearer the frame's corners are at its bottom than at its middle
CARS_PER_LANE = 12  # each keeps to its own share of the road, so that none runs into another
LANE_SPEEDS = {1: 118.0, -1: -96.0}
CAR_BODY = np.array([(5.0, 6.0), (42, 6), (42, 21), (5, 21)])  # its corners, in its sprite
CAR_LENGTH = 37  # texels


class RoadScene:
    """A seed always gives the same scene.

    With `car_pixels`, it flies so high that its cars' lengths, in pixels, spread over that range.
    """

    def __init__(
        self, size: Size = DEFAULT_SIZE, seed: int = 0, car_pixels: tuple[int, int] | None = None
    ) -> None:
        check_size(size, "the flight's size")
        self.size = size
        rng = np.random.default_rng(seed)
        diagonal = math.hypot(*size)
        self._texels = float(np.clip(TEXELS_PER_PIXEL * diagonal, *VIEW_DIAGONALS)) / diagonal
        self._car_scales = np.ones(CARS_PER_LANE * len(LANE_SPEEDS))
        if car_pixels:
            self._texels = CAR_LENGTH / np.mean(car_pixels)
            lengths = np.linspace(*car_pixels, len(self._car_scales))
            self._car_scales = rng.permutation(lengths) / np.mean(car_pixels)
        self._ground = self._soften(ground.draw_ground(rng))
        self._phases = rng.uniform(0, 2 * np.pi, 6)
        sprites = [self._soften(ground.draw_car(colour)) for colour in ground.CAR_COLOURS]
        gap = ground.WIDTH / CARS_PER_LANE
        self._cars = [
            (sprites[rng.integers(len(sprites))], lane, gap * (slot + rng.uniform(0, 0.7)))
            for lane in LANE_SPEEDS
            for slot in range(CARS_PER_LANE)
        ]

    def frame(self, time: float) -> np.ndarray:
        """The view at any time, in seconds."""
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        to_ground = self._camera(_progress(time), time)
        image = cv2.warpPerspective(
            self._ground, to_ground, self.size, flags=flags, borderMode=cv2.BORDER_WRAP
        )
        for _, sprite, pose in self._traffic(time):
            ground.overlay(image, sprite, pose)
        return image

    def cars(self, time: float) -> dict[int, np.ndarray]:
        """Left, top, width and height of each driving car in view. A car gets a new id each lap."""
        boxes = {}
        for number, _, pose in self._traffic(time):
            corners = cv2.perspectiveTransform(CAR_BODY[None], pose)[0] + 0.5
            first, last = (x.clip(0, self.size) for x in (corners.min(0), corners.max(0)))
            if (last - first >= np.ptp(corners, axis=0) / 2).all():
                boxes[number] = np.hstack([first, last - first])
        return boxes

    def _traffic(self, time: float) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """Each nearby car's number, its sprite, and the map from that to the frame."""
        x = _progress(time)
        to_image = np.linalg.inv(self._camera(x, time))
        reach = 0.7 * self._texels * math.hypot(*self.size)
        for index, (sprite, lane, start) in enumerate(self._cars):
            ahead = math.remainder(start + LANE_SPEEDS[lane] * time - x, ground.WIDTH)
            if abs(ahead) < reach:
                gained = start + (LANE_SPEEDS[lane] - SPEED) * time - ahead
                laps = abs(round(gained / ground.WIDTH) - (lane < 0))
                y = ground.main_road(x + ahead)
                heading = math.atan2(lane * (ground.main_road(x + ahead + 1) - y), lane)
                place = translation(x + ahead, y + lane * ground.LANE) @ turn(heading)
                scale = np.diag([self._car_scales[index]] * 2 + [1])
                pose = to_image @ place @ scale @ centred(sprite, 0, 0)
                yield 1 + index + laps * len(self._cars), sprite, pose

    def _camera(self, x: float, time: float) -> np.ndarray:
        """Frame pixels to ground texels: the drone drifts, turns, climbs and shakes."""
        periods = np.array([13.0, 23.0, 17.0, 1.3, 0.9, 1.7])
        drift, yaw, climb, *shake = np.sin(2 * np.pi * time / periods + self._phases)
        width, height = self.size
        scale = self._texels * (1 + 0.06 * climb)
        lens = np.array([[scale, 0, 0], [0, scale, 0], [0, 2 * TILT / math.hypot(*self.size), 1]])
        return (
            translation(x + 0.8 * shake[0], ground.main_road(x) + 70 * drift + 0.8 * shake[1])
            @ turn(0.4 * yaw + 0.002 * shake[2])
            @ lens
            @ translation((1 - width) / 2, (1 - height) / 2)
        )

    def _soften(self, texture: np.ndarray) -> np.ndarray:
        """Remove, once, the detail that a pixel cannot hold, so that frames do not shimmer."""
        return cv2.GaussianBlur(texture, (0, 0), min(0.38 * self._texels, 16))


def _progress(time: float) -> float:
    """The drone's x."""
    return (420 + SPEED * time) % ground.WIDTH
