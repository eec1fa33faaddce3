"""Film a scene with two cameras that differ in blur, noise, colour and JPEG quality."""

from __future__ import annotations

import cv2
import numpy as np

from hstr_ros.fusion import optics
from hstr_ros.fusion.colour import saturate
from hstr_ros.images import size_of
from hstr_ros.training.scenes import Random, jpeg, log_uniform, smooth_noise


def expose(rng: Random, light: np.ndarray, noise: float) -> np.ndarray:
    if noise:
        light = light + noise * rng.standard_normal(light.shape, np.float32)
    return np.rint(light).clip(0, 255).astype(np.uint8)


def grade(rng: Random, frames: list[np.ndarray]) -> list[np.ndarray]:
    """Give a whole scene another light, from night to haze, and turn it."""
    if rng.random() < 0.6:
        levels = np.linspace(0, 1, 256)[:, None] ** log_uniform(rng, 0.65, 1.6)
        curve = levels * rng.uniform(0.6, 1.35) * rng.uniform(0.9, 1.1, 3) + rng.uniform(-0.1, 0.1)
        table = (255 * curve).round().clip(0, 255).astype(np.uint8)[None]
        frames = [cv2.LUT(frame, table) for frame in frames]
    order = rng.permutation(3) if rng.random() < 0.3 else np.arange(3)
    rows, columns = rng.choice([-1, 1], 2)
    return [frame[::rows, ::columns].take(order, axis=2) for frame in frames]


def motion_blur(rng: Random, image: np.ndarray) -> np.ndarray:
    kernel = np.zeros((7, 7), np.float32)
    x, y = rng.integers(-2, 3, 2).tolist()
    cv2.line(kernel, (3 - x, 3 - y), (3 + x, 3 + y), (1,))
    return cv2.filter2D(image, -1, kernel / kernel.sum())


def low_camera(rng: Random, truth: np.ndarray, ideal: bool) -> tuple[np.ndarray, float]:
    """The low frame, and its blur as the Fuser would estimate it."""
    if ideal:
        return expose(rng, optics.reduce(truth, 0), 0), max(0, rng.normal(0, 0.08))
    blur = rng.uniform(0, 4.5) if rng.random() < 0.9 else rng.uniform(4.5, optics.MAX_BLUR)
    noise = rng.choice([0, rng.uniform(0.5, 2.5), rng.uniform(2.5, 7)], p=[0.2, 0.68, 0.12])
    low = expose(rng, optics.reduce(truth, blur), noise)
    if rng.random() < 0.15:
        low = jpeg(low, rng.uniform(60, 98))
    return low, max(0, blur * rng.normal(1, 0.07) + rng.normal(0, 0.1))


def reference_camera(rng: Random, frames: list[np.ndarray], ideal: bool) -> list[np.ndarray]:
    """The references, with the faults that registration and colour matching leave."""
    size = size_of(frames[0])
    resolution = rng.uniform(0.45, 0.9) if rng.random() < 0.07 else 1
    noise = 0 if ideal else rng.choice([0, 1, 2, 5], p=[0.2, 0.5, 0.22, 0.08])
    quality = rng.uniform(50, 97) if not ideal and rng.random() < 0.2 else 0
    saturation = rng.uniform(0, 1.4) if not ideal and rng.random() < 0.1 else 1
    result = []
    for frame in frames:
        if rng.random() < 0.04:
            frame = motion_blur(rng, frame)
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
        result.append(jpeg(frame, quality) if quality else frame)
    return result
