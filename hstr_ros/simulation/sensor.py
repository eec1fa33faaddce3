"""One model of a camera, from light to picture: blur, colour, noise, sharpening and JPEG.

Simulated rigs set it from their options, and training draws its settings at random.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import cv2
import numpy as np

from hstr_ros.core.images import Size, size_of


@dataclass(frozen=True)
class Sensor:
    """The default is a perfect camera. Lengths are in the pixels of the light that it is given."""

    blur: float = 0  # the lens's Gaussian sigma
    gains: tuple[float, ...] = (1, 1, 1)  # of blue, green and red
    gamma: float = 1
    noise: float = 0  # sigma, in grey levels
    grey_noise: bool = False  # the same in every channel, so that a grey picture stays grey
    sharpen: float = 0  # the strength of the camera's own unsharp mask
    quality: float = 0  # of JPEG; 0 for none

    def __call__(self, light: np.ndarray, size: Size, rng: np.random.Generator) -> np.ndarray:
        image = resize(cv2.GaussianBlur(light, (0, 0), self.blur) if self.blur else light, size)
        if self.gamma != 1 or set(self.gains) != {1}:
            curves = (
                255 * np.array(self.gains) * np.linspace(0, 1, 256)[:, None, None] ** self.gamma
            )
            image = cv2.LUT(image, curves.astype(np.float32))
        image = expose(rng, image, self.noise, 1 if self.grey_noise else 3)
        if self.sharpen:
            surround = cv2.GaussianBlur(image.astype(np.float32), (0, 0), 1)
            image = expose(rng, image + self.sharpen * (image - surround))
        return jpeg(image, self.quality) if self.quality else image


def expose(
    rng: np.random.Generator, light: np.ndarray, noise: float = 0, channels: int = 3
) -> np.ndarray:
    """Add noise, which has 1 or 3 `channels`, and round to 8 bits."""
    if noise:
        light = light + noise * rng.standard_normal((*light.shape[:2], channels), np.float32)
    return cv2.convertScaleAbs(np.maximum(light, 0))


def jpeg(image: np.ndarray, quality: float) -> np.ndarray:
    data = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, int(quality)])[1]
    return np.asarray(cv2.imdecode(data, cv2.IMREAD_COLOR))


def smear(light: np.ndarray, streak: float, angle: float, ring: float = 0) -> np.ndarray:
    """Blur along a line, as motion does, and over a ring, as a mirror lens does out of focus."""
    circle = ring * np.exp(2j * np.pi * np.arange(64) / 64)
    line = streak * np.linspace(-0.5, 0.5, 33) * np.exp(1j * angle)
    points = np.add.outer(circle, line).reshape(-1, 1)
    reach = math.ceil(ring + streak / 2)
    taps = np.arange(-reach, reach + 1)
    across, down = (np.maximum(1 - np.abs(part - taps), 0) for part in (points.real, points.imag))
    return cv2.filter2D(light, -1, down.T @ across / len(points))


def resize(image: np.ndarray, size: Size) -> np.ndarray:
    if size_of(image) == size:
        return np.ascontiguousarray(image)
    method = cv2.INTER_AREA if size[0] < image.shape[1] else cv2.INTER_CUBIC
    return cv2.resize(image, size, interpolation=method)
