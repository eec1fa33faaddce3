"""From the light on a simulated camera to its picture: blur, colour, noise, sharpening."""

from __future__ import annotations

import math

import cv2
import numpy as np

from hstr_ros.core.images import Size, bicubic, size_of
from hstr_ros.simulation.cameras import Camera
from hstr_ros.simulation.settings import RigSettings

STREAK_ANGLE = math.radians(30)


def low_picture(
    rig: RigSettings, light: np.ndarray, size: Size, rng: np.random.Generator
) -> np.ndarray:
    if rig.ring or rig.streak:
        light = cv2.filter2D(light, -1, _point_spread(rig.ring, rig.streak))
    if rig.aligned:
        image = bicubic(light, size)
    else:
        blurred = cv2.GaussianBlur(light, (0, 0), rig.blur) if rig.blur else light
        image = _expose(resize(blurred, size).astype(np.float32), rig.noise, rng)
    if rig.sharpen:
        soft = cv2.GaussianBlur(image.astype(np.float32), (0, 0), 1)
        image = _expose(image + rig.sharpen * (image - soft), 0, rng)
    return image


def reference_picture(
    rig: RigSettings, light: np.ndarray, camera: Camera, rng: np.random.Generator
) -> np.ndarray:
    image = resize(light, camera.size)
    if rig.aligned:
        return image
    levels = np.linspace(0, 1, 256).reshape(256, 1, 1)
    curves = 255 * (1 + rig.colour * np.array(camera.cast)) * levels ** (1 + rig.colour)
    return _expose(cv2.LUT(image, curves.astype(np.float32)), rig.noise, rng)


def resize(image: np.ndarray, size: Size) -> np.ndarray:
    if size_of(image) == size:
        return np.ascontiguousarray(image)
    method = cv2.INTER_AREA if size[0] < image.shape[1] else cv2.INTER_CUBIC
    return cv2.resize(image, size, interpolation=method)


def _point_spread(ring: float, streak: float) -> np.ndarray:
    """A ring, as a mirror lens gives out of focus, drawn out along a line."""
    circle = ring * np.exp(2j * np.pi * np.arange(64) / 64)
    line = streak * np.linspace(-0.5, 0.5, 33) * np.exp(1j * STREAK_ANGLE)
    points = np.add.outer(circle, line).reshape(-1, 1)
    reach = math.ceil(ring + streak / 2)
    taps = np.arange(-reach, reach + 1)
    across, down = (np.maximum(1 - np.abs(part - taps), 0) for part in (points.real, points.imag))
    return down.T @ across / len(points)


def _expose(light: np.ndarray, noise: float, rng: np.random.Generator) -> np.ndarray:
    if noise:
        light += noise * rng.standard_normal(light.shape, dtype=np.float32)
    return cv2.convertScaleAbs(np.maximum(light, 0, out=light))
