"""Film a scene with two cameras that differ in blur, noise, colour and JPEG quality."""

from __future__ import annotations

from dataclasses import replace
from typing import Callable

import cv2
import numpy as np

from hstr_ros.core import optics
from hstr_ros.core.colour import saturate
from hstr_ros.core.images import is_grey, size_of
from hstr_ros.simulation.sensor import Sensor, expose, jpeg
from hstr_ros.training.scenes import Random, log_uniform, smooth_noise


def grade(rng: Random, frames: list[np.ndarray]) -> list[np.ndarray]:
    """Give a whole scene another light, from night to haze, and mirror it."""
    if rng.random() < 0.6:
        levels = np.linspace(0, 1, 256)[:, None] ** log_uniform(rng, 0.65, 1.6)
        curve = levels * rng.uniform(0.6, 1.35) * rng.uniform(0.9, 1.1, 3) + rng.uniform(-0.1, 0.1)
        if rng.random() < 0.07:  # darkness, fog or glare
            curve = curve * log_uniform(rng, 0.01, 0.3) + rng.choice([0, rng.random(), 0.95])
        table = (255 * curve).round().clip(0, 255).astype(np.uint8)[None]
        frames = [cv2.LUT(frame, table) for frame in frames]
    order = rng.permutation(3) if rng.random() < 0.3 else np.arange(3)
    order = order if rng.random() < 0.94 else np.ones(3, int)  # grey
    rows, columns = rng.choice([-1, 1], 2)
    return [frame[::rows, ::columns].take(order, axis=2) for frame in frames]


def motion_blur(rng: Random, image: np.ndarray) -> np.ndarray:
    reach = int(rng.choice([2, 5], p=[0.7, 0.3]))
    kernel = np.zeros((2 * reach + 1,) * 2, np.float32)
    x, y = rng.integers(-reach, reach + 1, 2).tolist()
    cv2.line(kernel, (reach - x, reach - y), (reach + x, reach + y), (1,))
    return cv2.filter2D(image, -1, kernel / kernel.sum())


def defocus(rng: Random, image: np.ndarray) -> np.ndarray:
    """Out of focus at some depths, or behind a drop of water."""
    blurred = cv2.GaussianBlur(image, (0, 0), log_uniform(rng, 0.8, 6))
    where = smooth_noise(rng, size_of(image), 150, 1) > rng.uniform(-2, 0.5)
    return np.where(where[..., None], blurred, image)


def resample(rng: Random, image: np.ndarray) -> np.ndarray:
    """Move by part of a pixel, as warping a picture does."""
    pose = np.c_[np.eye(2), rng.uniform(-0.5, 0.5, 2)]
    return cv2.warpAffine(image, pose, size_of(image), None, cv2.INTER_CUBIC, cv2.BORDER_REPLICATE)


class LowCamera:
    """`blur` is what the network is told, which errs as the Fuser's estimate does."""

    def __init__(self, rng: Random, ideal: bool) -> None:
        self._rng, self._blur, noise, quality = rng, 0.0, 0.0, 0.0
        if not ideal:
            self._blur = rng.uniform(*((0, 4.5) if rng.random() < 0.9 else (4.5, optics.MAX_BLUR)))
            noises = 0, rng.uniform(0.5, 2.5), log_uniform(rng, 2.5, 14)
            noise = rng.choice(noises, p=[0.18, 0.68, 0.14])
            quality = rng.uniform(60, 98) if rng.random() < 0.15 else 0
        self._sensor = Sensor(noise=noise, grey_noise=rng.random() < 0.3, quality=quality)
        self.blur = max(0, self._blur * rng.normal(1, 0.07) + rng.normal(0, 0.09))
        self.blur *= rng.random() > 0.04  # there is no estimate before the first reference

    def __call__(self, truth: np.ndarray) -> np.ndarray:
        if self._blur and self._rng.random() < 0.02:
            truth = motion_blur(self._rng, truth)
        sensor = replace(self._sensor, grey_noise=True) if is_grey(truth) else self._sensor
        light = optics.reduce(truth, self._blur)
        return sensor(light, size_of(light), self._rng)


NewLowCamera = Callable[[Random, bool], LowCamera]


def reference_camera(rng: Random, frames: list[np.ndarray], ideal: bool) -> list[np.ndarray]:
    """The references, with the faults that registration and colour matching leave."""
    size = size_of(frames[0])
    resolution = rng.uniform(0.45, 0.9) if rng.random() < 0.07 else 1
    noise = 0 if ideal else int(rng.choice([0, 1, 2, 5], p=[0.2, 0.5, 0.22, 0.08]))
    quality = rng.uniform(50, 97) if not ideal and rng.random() < 0.2 else 0
    saturation = rng.uniform(0, 1.4) if not ideal and rng.random() < 0.1 else 1
    focus = log_uniform(rng, 0.4, 1.6) if not ideal and rng.random() < 0.3 else 0
    sharpening = rng.uniform(0.2, 1) if not ideal and rng.random() < 0.12 else 0
    grey = is_grey(frames[0]) or rng.random() < 0.03
    result = []
    for frame in frames:
        frame = Sensor(blur=focus, sharpen=sharpening)(frame, size, rng)
        if rng.random() < 0.04:
            frame = motion_blur(rng, frame)
        elif rng.random() < 0.02:
            frame = defocus(rng, frame)
        if rng.random() < 0.02:  # the low camera's exposure has stepped since
            frame = cv2.convertScaleAbs(frame, alpha=log_uniform(rng, 0.35, 2.8))
        if saturation != 1:
            frame = saturate(frame, saturation)
        if resolution < 1:
            small = cv2.resize(frame, None, None, resolution, resolution, cv2.INTER_AREA)
            frame = cv2.resize(small, size, interpolation=cv2.INTER_CUBIC)
        if not ideal or rng.random() < 0.3:
            error = log_uniform(rng, 0.002, 0.06)
            shading = 1 + error * smooth_noise(rng, size, 200, 1)[..., None]
            gain = rng.normal(1, error / 2, 3).astype(np.float32)
            frame = expose(rng, frame * shading * gain, noise)
        frame = saturate(frame, 0) if grey else frame
        result.append(jpeg(frame, quality) if quality else frame)
    return result
