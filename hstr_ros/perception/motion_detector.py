"""Finding what moves over the ground, from a camera that moves too. It needs no weights."""

from __future__ import annotations

import cv2
import numpy as np

from hstr_ros.perception import background
from hstr_ros.perception.background import Background, colours
from hstr_ros.perception.camera_motion import CameraMotion
from hstr_ros.perception.detections import Detections, areas, intersections
from hstr_ros.perception.pace import Pace

LABEL = "moving"
MAX_GAP = 3.0  # seconds without a frame, after which the ground is learnt afresh
MAX_CHANGED = 0.4  # share of the picture; more is a cut or a flash, not objects
MIN_AREA = 6  # pixels
MIN_MOVED = 0.15  # share of a patch that must have changed of late
GHOST = 0.8  # a patch's outline in the frame, over that in the background, below which it is a gap
CORE = 0.35  # share of a patch's strongest change that bounds its box, whatever the blur
FIRM = 40  # grey levels of change that always count towards a box
_JOIN = np.ones((3, 3), np.uint8)


class MotionDetector:
    """An object must differ from the ground by `min_contrast` grey levels, in some colour."""

    note = "moving objects, with the camera's motion cancelled"

    def __init__(self, min_contrast: float = 16) -> None:
        self.min_contrast = min_contrast
        self.motion: np.ndarray | None = None  # from the frame before the last to the last
        self._camera, self._pace = CameraMotion(), Pace()
        self._ground: Background | None = None

    def detect(self, image: np.ndarray, stamp: float) -> Detections:
        """The boxes of the moving objects. The first frame of a stream gives none."""
        step = abs(self._pace.step(stamp))
        self.motion = self._camera.update(image)
        frame = cv2.cvtColor(cv2.GaussianBlur(image, (3, 3), 0.6), cv2.COLOR_BGR2BGRA)
        ground = self._ground
        if ground is None or ground.shape != frame.shape or step > MAX_GAP:
            return self._restart(frame)
        # A view with nothing to follow, such as the sky, also looks the same when it moves.
        ground.move(np.eye(3) if self.motion is None else self.motion, step)
        expected = ground.expect(frame)
        blue, green, red, _ = cv2.split(cv2.absdiff(frame, expected))
        change = cv2.max(cv2.max(blue, green), red)
        excess = cv2.subtract(change, cv2.extractChannel(expected, 3))
        mask = cv2.threshold(excess, self.min_contrast / 2, 255, cv2.THRESH_BINARY)[1]
        mask = cv2.morphologyEx(mask, cv2.MORPH_CLOSE, _JOIN)
        changed = cv2.countNonZero(mask) / mask.size
        if changed > (MAX_CHANGED if self.motion is not None else MAX_CHANGED / 4):
            return self._restart(frame)

        patches = _Patches(mask)
        peaks = patches.largest(excess.take(patches.pixels))
        clear = (peaks > self.min_contrast) & (patches.areas >= MIN_AREA)
        patches, peaks = patches.only(clear), peaks[clear]
        lately = _distance(colours(frame, patches.pixels), ground.earlier(patches.places))
        moved = patches.total(lately > patches.spread(np.minimum(peaks / 2, FIRM))) / patches.areas
        gap = patches.outline(frame) < GHOST * patches.outline(expected)
        moving = (moved >= MIN_MOVED) & ~gap
        if ground.age >= background.PERIOD - 1e-3:
            ground.learn(frame, expected, change, patches.mask(moving), patches.mask(~moving))
        scores = peaks / (peaks + float(self.min_contrast))
        found = Detections.of(patches.boxes(change), scores, LABEL)[moving]
        return _without_parts(found.best())

    def _restart(self, frame: np.ndarray) -> Detections:
        self._ground = Background(frame)
        return Detections.of()


class _Patches:
    """The connected parts of a mask, as one list of pixels in which each part is a run."""

    def __init__(self, mask: np.ndarray) -> None:
        self._mask = mask
        pixels = np.flatnonzero(mask.view(bool))
        numbers = cv2.connectedComponents(mask)[1].take(pixels)
        self._keep(pixels[np.argsort(numbers, kind="stable")], np.bincount(numbers)[1:])

    def _keep(self, pixels: np.ndarray, counts: np.ndarray) -> None:
        self.pixels, self.areas, self._starts = pixels, counts, np.cumsum(counts) - counts
        self.places = np.column_stack(np.divmod(pixels, self._mask.shape[1])[::-1])

    def only(self, chosen: np.ndarray) -> _Patches:
        self._keep(self.pixels[self.spread(chosen)], self.areas[chosen])
        return self

    def spread(self, values: np.ndarray) -> np.ndarray:
        """From one value a patch to one a pixel."""
        return np.repeat(values, self.areas)

    def total(self, values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values, self._starts, dtype=float)

    def largest(self, values: np.ndarray) -> np.ndarray:
        return np.maximum.reduceat(values, self._starts)

    def mask(self, chosen: np.ndarray) -> np.ndarray:
        mask = np.zeros_like(self._mask)
        mask.put(self.pixels[self.spread(chosen)], 255)
        return mask

    def outline(self, picture: np.ndarray) -> np.ndarray:
        """How strongly a picture shows each patch's edge. An object that has left shows none."""
        numbers, strength = self.spread(np.arange(len(self.areas))), np.zeros(len(self.areas))
        for step in 1, -1, picture.shape[1], -picture.shape[1]:
            edge = self._mask.take(self.pixels + step, mode="clip") == 0
            inside, outside = (colours(picture, self.pixels[edge] + n * step) for n in (-1, 1))
            strength += np.bincount(numbers[edge], _distance(inside, outside), len(strength))
        return strength

    def boxes(self, change: np.ndarray) -> np.ndarray:
        values = change.take(self.pixels)
        core = (values >= self.spread(np.minimum(CORE * self.largest(values), FIRM)))[:, None]
        first = -self.largest(np.where(core, -self.places, -change.size))
        last = self.largest(np.where(core, self.places, 0))
        return np.hstack([first, last - first + 1])


def _distance(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    blue, green, red = np.abs(first - second).T
    return np.maximum(np.maximum(blue, green), red)


def _without_parts(found: Detections) -> Detections:
    """Drop each box that lies mostly within a larger one."""
    area = areas(found.boxes)[:, None]
    within = (intersections(found.boxes, found.boxes) > 0.6 * area) & (area < area.T)
    return found[~within.any(1)]
