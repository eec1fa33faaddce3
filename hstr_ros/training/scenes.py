"""Make a true frame and the frames before and after it, from a still, a clip or nothing."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Sequence

import cv2
import numpy as np

from hstr_ros.core.homography import pixel_places
from hstr_ros.core.images import Size, sample, size_of
from hstr_ros.core.optics import CELL
from hstr_ros.core.tiles import Box
from hstr_ros.simulation.sensor import jpeg

Random = np.random.Generator


def log_uniform(rng: Random, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def at_low_size(mask: np.ndarray) -> np.ndarray:
    """H x W to h x w x 1."""
    return mask[1::CELL, 1::CELL, None].copy()


def smooth_noise(rng: Random, size: Size, grain: float, channels: int = 2) -> np.ndarray:
    shape = int(size[1] / grain) + 2, int(size[0] / grain) + 2, channels
    return cv2.resize(rng.standard_normal(shape, np.float32), size, interpolation=cv2.INTER_CUBIC)


def shapes(rng: Random, side: int = 640) -> np.ndarray:
    """A generated still: discs, boxes and lines of all sizes, which hide one another."""
    canvas = np.full((2 * side, 2 * side, 3), 128, np.uint8)
    tint, contrast = rng.uniform(70, 170, 3), rng.uniform(15, 60)
    heading = rng.uniform(0, 180)
    smallest = log_uniform(rng, 8, 30)
    for radius in np.minimum(smallest / np.sqrt(rng.random(int(3e4 / smallest)) + 1e-4), 300):
        colour = (tint + contrast * (rng.normal() + 0.3 * rng.normal(size=3))).clip(0, 255).tolist()
        x, y = rng.integers(0, 2 * side, 2).tolist()
        if rng.random() < 0.3:
            cv2.circle(canvas, (x, y), int(radius), colour, -1)
            continue
        extent = (2 * radius, 1.2 * radius) if rng.random() < 0.8 else (12 * radius, 4)
        angle = heading + 90 * rng.integers(2) if rng.random() < 0.7 else rng.uniform(0, 180)
        cv2.fillConvexPoly(canvas, cv2.boxPoints(((x, y), extent, angle)).astype(np.int32), colour)
    image = cv2.resize(canvas, (side, side), interpolation=cv2.INTER_AREA)
    grain = rng.uniform(0, 5) * smooth_noise(rng, (side, side), rng.uniform(1.5, 5), 1)
    return (image + grain[..., None]).clip(0, 255).astype(np.uint8)


def grating(rng: Random, ground: np.ndarray) -> np.ndarray:
    """Crop rows, roof tiles or solar panels: a wrong period fits the low frame as well."""
    rows, columns = np.indices(ground.shape[:2], np.float32)
    angle, period = rng.uniform(0, np.pi), log_uniform(rng, 4, 30)
    waves = 0 * rows
    for turn in angle + np.pi / 2 * np.arange(rng.integers(1, 3)):
        waves += np.sin((columns * np.cos(turn) + rows * np.sin(turn)) * (2 * np.pi / period))
    waves = np.tanh(waves * log_uniform(rng, 0.5, 5)) * rng.uniform(15, 80)
    waves *= smooth_noise(rng, size_of(ground), 200, 1) > rng.uniform(-2, 0.3)
    return (128 + rng.random() * (ground - 128.0) + waves[..., None]).clip(0, 255).astype(np.uint8)


def _detail(image: np.ndarray) -> float:
    """High for strong edges, which can be learned, more than for grain, which cannot."""
    return float(np.square(np.square(np.diff(image[::4, ::2, 1].astype(np.float32)))).sum())


def crop(rng: Random, frames: Sequence[np.ndarray], size: Size) -> list[np.ndarray]:
    """The same random window of each frame, favouring detail. Small frames are mirrored."""
    width, height = size_of(frames[0])
    if width < size[0] or height < size[1]:
        pad = (0, max(0, size[1] - height)), (0, max(0, size[0] - width)), (0, 0)
        return crop(rng, [np.pad(frame, pad, "symmetric") for frame in frames], size)
    corners = rng.integers((width - size[0] + 1, height - size[1] + 1), size=(2, 2))
    windows = [np.s_[y : y + size[1], x : x + size[0]] for x, y in corners]
    busier = max(windows, key=lambda window: _detail(frames[0][window]))
    return [frame[busier].copy() for frame in frames]


def window(rng: Random, within: Box, share: float) -> Box:
    width, height = (round(share * side) for side in within[2:])
    x, y = rng.integers((within.width - width + 1, within.height - height + 1)).tolist()
    return Box(within.x + x, within.y + y, width, height)


@dataclass
class Sprite:
    """Something that moves over the ground by itself."""

    colour: np.ndarray
    alpha: np.ndarray
    centre: np.ndarray
    velocity: np.ndarray
    angle: float
    spin: float

    @classmethod
    def random(cls, rng: Random, texture: np.ndarray, size: Size, pace: float) -> Sprite:
        length = (
            log_uniform(rng, 7, 40)
            if rng.random() < 0.85
            else rng.uniform(40, max(41, size[0] * 0.7))
        )
        extent = int(length) + 4, int(length * rng.uniform(0.35, 1)) + 4
        colour = crop(rng, [texture], extent)[0].astype(np.float32)
        if length < 40:  # a vehicle or a person: bold paint and a few marks
            paint = rng.uniform(0, 255) + rng.normal(0, rng.choice([5, 50]), 3)
            colour = (rng.random() * (colour - colour.mean()) + paint).astype(np.float32)
            for x in rng.integers(0, extent[0], rng.integers(3)):
                colour[3:-3, x : x + 1 + extent[0] // 7] *= 0.4
        alpha = np.zeros(colour.shape[:2], np.float32)
        if rng.random() < 0.5:
            alpha[2:-2, 2:-2] = 1
        else:
            box = (extent[0] / 2, extent[1] / 2), (extent[0] - 4, extent[1] - 4), 0
            cv2.ellipse(alpha, box, (1,), -1)
        velocity = rng.normal(0, pace * log_uniform(rng, 0.2, 3), 2)
        spin = rng.normal(0, 0.3 * pace) * min(1, 20 / length)
        return cls(colour, alpha, rng.uniform(0, size), velocity, rng.uniform(0, 360), spin)

    def draw(self, image: np.ndarray, time: float, shift: np.ndarray) -> None:
        height, width = self.alpha.shape
        centre = self.centre + time * self.velocity + shift
        reach = np.hypot(width, height) / 2
        left, top = np.clip(centre - reach, 0, size_of(image)).astype(int)
        right, bottom = np.clip(centre + reach + 1, 0, size_of(image)).astype(int)
        window = image[top:bottom, left:right]
        if not window.size:
            return
        pose = cv2.getRotationMatrix2D((width / 2, height / 2), self.angle + time * self.spin, 1)
        pose[:, 2] += centre - (left + width / 2, top + height / 2)
        colour = cv2.warpAffine(self.colour, pose, size_of(window), flags=cv2.INTER_CUBIC)
        alpha = cv2.warpAffine(self.alpha, pose, size_of(window))[..., None]
        window[:] = (window + alpha * (colour - window)).round().clip(0, 255)


def animate(
    rng: Random, still: np.ndarray, texture: np.ndarray, size: Size, times: Sequence[float]
) -> list[np.ndarray]:
    """Fly over a still, with parallax, moving objects and, at times, water.

    Frames are drawn large and then reduced, so that they alias as a camera's do.
    """
    zoom = rng.uniform(1.15, 2.0)
    canvas = round(size[0] * zoom), round(size[1] * zoom)
    ground = crop(rng, [still], (canvas[0] + 96, canvas[1] + 96))[0]
    if rng.random() < 0.03:
        ground = grating(rng, ground)
    grid = pixel_places(canvas)
    pace = log_uniform(rng, 0.3, 4) * zoom
    drift = rng.normal(0, pace * rng.choice([0.1, 1], p=[0.15, 0.85]), 2)
    turn, swell = rng.normal(0, 0.0012 * pace / zoom, 2)
    linear = np.array([[swell, -turn], [turn, swell]]) + rng.normal(0, 2e-4 * pace, (2, 2))
    motion = cv2.transform(grid, np.c_[linear, drift - linear @ np.divide(canvas, 2)])
    if rng.random() < 0.6:  # hills and roofs pass faster than the ground
        depth = smooth_noise(rng, canvas, log_uniform(rng, 50, 300), 1)
        depth = np.tanh(depth * log_uniform(rng, 0.5, 20)) * log_uniform(rng, 0.02, 0.3)
        motion += depth[..., None] * rng.normal(0, pace, 2).astype(np.float32)
    waves = None
    if rng.random() < 0.18:
        wet = smooth_noise(rng, canvas, 250, 1) > rng.uniform(-1, 0.5)
        waves = wet[..., None] * np.float32(log_uniform(rng, 0.2, 3))
    count = rng.choice([0, 3, 8, 16])
    sprites = [Sprite.random(rng, texture, canvas, pace) for _ in range(count)]
    quality = rng.uniform(55, 97) if rng.random() < 0.6 else 0
    jello = log_uniform(rng, 0.2, 3) if rng.random() < 0.15 else 0
    frames = []
    for time in times:
        shake = rng.uniform(-0.5, 0.5, 2) * (np.abs(drift).max() > 0.2)
        where = cv2.scaleAdd(motion, time, grid)
        where += (48 + shake).astype(np.float32)
        if jello:  # a rolling shutter reads each row at another point of the airframe's vibration
            phase = grid[:, :1, 1:] / log_uniform(rng, 15, 150) + rng.uniform(0, 7, 2)
            where += (jello * np.sin(phase)).astype(np.float32)
        if waves is not None:
            where += waves * smooth_noise(rng, canvas, rng.uniform(5, 16))
        frame = cv2.remap(ground, where, None, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT)  # type: ignore[call-overload]
        for sprite in sprites:
            sprite.draw(frame, time, -time * drift - shake)
        if quality:  # video coding leaves other errors in each frame
            frame = jpeg(frame, quality)
        frames.append(cv2.resize(frame, size, interpolation=cv2.INTER_AREA))
    return frames


def frame_indices(rng: Random, length: int, times: Sequence[int]) -> list[int]:
    """Of a clip's frames at `times` from a random one. A short clip repeats its ends."""
    margin = min(max(map(abs, times)), (length - 1) // 2)
    return np.clip(rng.integers(margin, length - margin) + np.array(times), 0, length - 1).tolist()


def excerpt(
    rng: Random, clip: Sequence[np.ndarray], size: Size, times: Sequence[int]
) -> list[np.ndarray]:
    """Real motion: a window on a clip's frames, at `times` from a random one."""
    frames = [clip[index] for index in frame_indices(rng, len(clip), times)]
    width, height = size_of(frames[0])
    zoom = max(1, min(rng.uniform(1.3, 2.4), (width - 32) / size[0], (height - 32) / size[1]))
    canvas = round(size[0] * zoom), round(size[1] * zoom)
    # Many clips come from a tripod; a drone never holds as still.
    sway = rng.choice([0, 3, 8], p=[0.25, 0.5, 0.25])
    result = []
    for frame in crop(rng, frames, (canvas[0] + 32, canvas[1] + 32)):
        pose = np.c_[np.eye(2), rng.uniform(-sway, sway, 2) - 16]
        moved = cv2.warpAffine(frame, pose, canvas, flags=cv2.INTER_CUBIC)
        result.append(cv2.resize(moved, size, interpolation=cv2.INTER_AREA))
    return result


def add_near_things(
    rng: Random, frames: Sequence[np.ndarray], times: Sequence[float], texture: np.ndarray
) -> None:
    """Add layers that hide the ground and one another, and film all but the first frame from aside.

    The nearer a layer is, the faster it passes, and the farther apart the two cameras see it.
    """
    size, turn = size_of(frames[0]), rng.choice([0, np.pi, rng.uniform(0, 7)])
    baseline = log_uniform(rng, 1, 30) * np.array([np.cos(turn), np.sin(turn)], np.float32)
    passing = rng.normal(0, log_uniform(rng, 0.1, 2), 2)
    ground = 0.15 * np.tanh(smooth_noise(rng, size, log_uniform(rng, 100, 400), 1))
    aside = pixel_places(size) + ground[..., None] * baseline
    for frame in frames[1:]:
        frame[:] = sample(frame, aside.astype(np.float32), cv2.INTER_LANCZOS4)
    for nearness in np.sort(rng.uniform(0.1, 1, rng.integers(1, 7))):
        extent = int(rng.uniform(40, 0.9 * size[0])), int(log_uniform(rng, 6, 0.6 * size[1]))
        colour = crop(rng, [texture], extent)[0].astype(np.float32)
        colour = rng.uniform(0.3, 1) * (colour - colour.mean()) + np.float32(rng.uniform(30, 220))
        if rng.random() < 0.4:
            _write(rng, colour, _characters(rng, 12), (2, extent[1] - 3), rng.uniform(0.3, 0.9))
        alpha = np.zeros(colour.shape[:2], np.float32)
        alpha[2:-2, 2:-2] = smooth_noise(rng, extent, 40, 1)[2:-2, 2:-2] > rng.choice([-9, -0.3])
        angle = rng.choice([0, 90, rng.uniform(0, 360)]) + rng.normal(0, 2)
        layer = Sprite(colour, alpha, rng.uniform(0, size), nearness * passing, angle, 0)
        for number, (frame, time) in enumerate(zip(frames, times)):
            layer.draw(frame, time, nearness * baseline * (number > 0))


def change_signs(rng: Random, frames: Sequence[np.ndarray]) -> np.ndarray:
    """Add signs whose lettering or colour differs in the first frame. Returns their mask."""
    width, height = size_of(frames[0])
    where = np.zeros((height, width), bool)
    for _ in range(rng.integers(1, 4)):
        x, y, tall = rng.integers(width - 20), rng.integers(height - 20), log_uniform(rng, 0.3, 1.1)
        box = np.s_[y : y + int(36 * tall), x : x + int(70 * tall)]
        texts, papers = [_characters(rng, 3)] * 2, [rng.uniform(0, 255) + rng.normal(0, 20, 3)] * 2
        if rng.random() < 0.7:
            texts[0] = _characters(rng, 3)
        else:
            papers[0] = papers[0] + rng.normal(0, 40, 3)
        seed = rng.integers(2**31)  # the same ink in every frame
        for number, frame in enumerate(frames):
            frame[box] = papers[number > 0].clip(0, 255)
            _write(np.random.default_rng(seed), frame[box], texts[number > 0], (3, 29 * tall), tall)
        where[box] = True
    return where


def _characters(rng: Random, count: int) -> str:
    return "".join(rng.choice(list("0123456789ABCEFHKMPRSXaeiosnt"), count))


def _write(rng: Random, image: np.ndarray, text: str, at: Sequence[float], tall: float) -> None:
    ink, font = int(rng.choice([10, 245])), int(rng.choice([0, 2]))
    cover = np.zeros(image.shape[:2], np.uint8)  # OpenCV 5 writes only on 8-bit images
    cv2.putText(cover, text, tuple(map(int, at)), font, tall, (255,), 1 + (tall > 0.7), cv2.LINE_AA)
    image[:] = image + (ink - image.astype(np.float32)) * cover[..., None] / 255


def add_small_objects(rng: Random, frames: Sequence[np.ndarray]) -> np.ndarray:
    """Add small objects that are in the first frame alone, or in all but it. Returns a mask."""
    width, height = size_of(frames[0])
    where = np.zeros((height, width), bool)
    for _ in range(rng.integers(1, 7)):
        x, y = rng.integers(width - 4), rng.integers(height - 4)
        w, h = rng.integers(3, 18, 2) if rng.random() < 0.9 else rng.permutation([1, 40])
        step = rng.choice([-1, 1]) * rng.uniform(15, 90) + rng.normal(0, rng.choice([0, 15]), 3)
        step = step if rng.random() < 0.75 else rng.normal(0, 40, 3)  # a change of hue
        painted = rng.random() < 0.5
        for frame in frames[:1] if rng.random() < 0.5 else frames[1:]:
            window = frame[y : y + h, x : x + w]
            window[:] = ((window.mean((0, 1)) if painted else window) + step).clip(0, 255)
        where[max(0, y - 3) : y + h + 3, max(0, x - 3) : x + w + 3] = True
    return where


def burn_in(rng: Random, frames: Sequence[np.ndarray]) -> None:
    """Write a camera's own clock over its frames."""
    corner = (rng.random(2) * size_of(frames[0])).astype(int).tolist()
    tall, seed = rng.uniform(0.35, 1), rng.integers(2**31)
    for frame in frames:
        _write(np.random.default_rng(seed), frame, f"{rng.integers(10**9)}", corner, tall)
