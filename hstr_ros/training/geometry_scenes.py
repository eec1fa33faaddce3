"""Scenes for `geometry`: short flights with narrow cameras, and windows on real ones."""

from __future__ import annotations

from functools import lru_cache
from typing import Iterator, Sequence

import cv2
import numpy as np

from hstr_ros.core.coverage import fit_to_output, footprint
from hstr_ros.core.homography import translation
from hstr_ros.core.images import Size, bicubic, resize_matrix, size_of
from hstr_ros.core.optics import CELL
from hstr_ros.core.tiles import Box
from hstr_ros.recordings.datasets import Frames
from hstr_ros.registration import register
from hstr_ros.runners.stage import to_cells, warp_to_low
from hstr_ros.training import cameras
from hstr_ros.training.rollout import RolloutFrame, RolloutReference
from hstr_ros.training.scenes import Random, add_small_objects, at_low_size, window

_WINDOWS = 8  # from each real picture, which takes long to read and register


def simulated(
    rng: Random, film: Sequence[np.ndarray], third: bool, low_camera: cameras.NewLowCamera
) -> Iterator[RolloutFrame]:
    """Film true frames with a low camera and a narrow one. `third` adds a sharper one within."""
    size = size_of(film[0])
    ideal, whole = rng.random() < 0.25, Box(0, 0, *size)
    camera, every = low_camera(rng, ideal), int(rng.choice([2, 4, 4, 4, 8]))
    to_low = resize_matrix(size, (size[0] // CELL, size[1] // CELL))
    if third:
        wide = window(rng, whole, rng.uniform(0.85, 1))
        lenses = [(wide, rng.uniform(0.4, 0.8)), (window(rng, wide, rng.uniform(0.5, 0.7)), 1.0)]
    else:
        share = 1 if rng.random() < 0.15 else rng.uniform(0.5, 0.7)
        lenses = [(window(rng, whole, share), 1.0)] * (rng.random() > 0.07)
    resampled = not ideal and rng.random() < 0.6
    for index, frame in enumerate(film):
        frames, changed = [frame.copy(), frame.copy()], np.zeros(frame.shape[:2], bool)
        if rng.random() < 0.12:
            changed = add_small_objects(rng, frames)
        references = []
        for box, resolution in lenses * (index % every == 0):
            image = cameras.resample(rng, frames[1]) if resampled else frames[1]
            own = round(resolution * box.width), round(resolution * box.height)
            image = cv2.resize(box.of(image), own, interpolation=cv2.INTER_AREA)
            homography = to_low @ translation(box.x, box.y) @ resize_matrix(own, box[2:])
            image = cameras.reference_camera(rng, [image], ideal)[0]
            references.append(RolloutReference(image, homography, index))
        targets = {"truth": to_cells(frames[0]), "changed": at_low_size(changed)}
        yield RolloutFrame(camera(frames[0]), index, references, targets)


@lru_cache(maxsize=4096)
def _homographies(clip: Frames) -> list[np.ndarray | None]:
    """From each narrow camera to the wide one. The flow takes up what changes within a clip."""
    found = (register(camera[0], clip[0]) for camera in clip.narrow)
    return [each.homography if each else None for each in found]


def real(
    rng: Random, clip: Frames, size: Size, count: int, reduced: bool
) -> Iterator[RolloutFrame]:
    """Windows of `size` low pixels on one moment of a wide camera and `count` narrow ones.

    With `reduced`, the cameras are made `CELL` times smaller, and the wide one is the truth.
    """
    index, step = int(rng.integers(len(clip))), CELL if reduced else 1
    wide = clip[index]
    width, height = (side // step for side in size_of(wide))
    wide = wide[: step * height, : step * width]
    wide = np.pad(wide, [(0, step * max(0, n)) for n in (size[1] - height, size[0] - width, 0)])
    low_size = max(width, size[0]), max(height, size[1])
    low, to_low = bicubic(wide, low_size), resize_matrix(size_of(wide), low_size)
    found = zip(clip.narrow[:count], _homographies(clip))
    narrow = [(camera[index], to_low @ matrix) for camera, matrix in found if matrix is not None]
    seen = [_reduce(*each, step) for each in narrow]
    reach = np.ones_like(low[..., 0])
    if narrow:
        reach = footprint(size_of(narrow[-1][0]), narrow[-1][1], low_size)
    full_size = CELL * size[0], CELL * size[1]
    x, y, w, h = cv2.boundingRect(reach)
    for _ in range(_WINDOWS):  # about the overlap, since a window sees no other part of it
        corner = rng.uniform((x, y), (x + w, y + h)) - np.divide(size, 2)
        left, top = np.clip(corner, 0, np.subtract(low_size, size)).astype(int).tolist()
        box = Box(left, top, *size)
        shift = translation(-box.x, -box.y)
        truth = box.of(wide, CELL) if reduced else bicubic(box.of(low), full_size)
        targets = {"truth": to_cells(truth), "changed": np.zeros((*size[::-1], 1), bool)}
        for image, matrix in narrow[-1:]:
            image, moved = fit_to_output(image, shift @ matrix, size, CELL)
            targets["texture"] = to_cells(
                warp_to_low(image, shift @ matrix @ np.linalg.inv(moved), size)
            )
            targets["texture_valid"] = box.of(reach)[..., None].astype(np.float32)
        references = [RolloutReference(image, shift @ matrix, 0) for image, matrix in seen]
        yield RolloutFrame(box.of(low), 0, references, targets)


def _reduce(image: np.ndarray, matrix: np.ndarray, step: int) -> tuple[np.ndarray, np.ndarray]:
    width, height = size = size_of(image)
    small = max(1, width // step), max(1, height // step)
    return bicubic(image, small), matrix @ resize_matrix(small, size)
