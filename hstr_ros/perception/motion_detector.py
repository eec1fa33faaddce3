"""Finding what moves over the ground, from a camera that moves too. It needs no weights."""

from __future__ import annotations

from pathlib import Path
from typing import Sequence

import cv2
import numpy as np

from hstr_ros.core.images import check_image, size_of
from hstr_ros.perception.background import PERIOD, UNSEEN, Background
from hstr_ros.perception.blobs import Blobs, colours, contrast
from hstr_ros.perception.camera_motion import CameraMotion
from hstr_ros.perception.detections import MOVING, Detections, areas, intersections
from hstr_ros.perception.filters import DetectionFilter
from hstr_ros.perception.interval import FrameInterval
from hstr_ros.perception.reduction import ReducedImage, in_reduced_pixels
from hstr_ros.perception.silhouettes import separate

# Pixels are those of the reduced frame.
MAX_GAP = 3.0  # seconds without a frame, after which the background is learnt afresh
MAX_CHANGED = 0.4  # share of the picture; more is a cut or a flash, not objects
MIN_SIDE = 8  # pixels; OpenCV takes a smaller picture for a list of numbers
MIN_AREA = 6  # pixels
MAX_AREA = 0.04  # share of the picture; under a moving camera, a larger blob is near scenery
MIN_NOVEL = 0.1  # share of a blob whose change neither blur nor parallax explains
BORDER = 2  # pixels that are ignored: many videos have a dark edge, which moves with the camera
MIN_MOVED = 0.15  # share of a blob that must have changed lately
# A blob's outline in the frame, divided by its outline in the background. Below the first, it is
# the spot that something has left. Above the second, something is there, even if it stands still.
GHOST, SOLID = 0.8, 2.5
CORE = 0.3  # share of a blob's strongest change that bounds its box, whatever the blur
FIRM = 24  # grey levels of change that always count
REACH, MAX_REACH = 0.2, 8  # between an object's parts: a share of its longer side, and pixels
CELL, REGION = 16, 11  # misalignment is the median over 11 x 11 cells of 16 x 16 pixels
MISALIGNMENT_TOLERANCE = 4.0  # times the change that it explains
NOISE = 1.0  # grey levels of change that even a well aligned view has
FLAT = 8.0  # grey levels added to the ground's contrast, so that plain ground has a ratio too
_NEAR = np.ones((3, 3), np.uint8)


class MotionDetector:
    """An object must differ from the ground by `min_contrast` grey levels, in some colour."""

    note = "moving objects, with the camera's motion cancelled"

    def __init__(
        self, min_contrast: float = 16, keep: Sequence[str] = (), mask: str | Path | None = None
    ) -> None:
        self.min_contrast, self._filter = min_contrast, DetectionFilter(keep, mask, [MOVING])
        self.motion: np.ndarray | None = None  # from the frame before the last to the last
        self._camera, self._interval = CameraMotion(), FrameInterval()
        self._ground: Background | None = None

    def detect(self, image: np.ndarray, stamp: float) -> Detections:
        """The boxes of the moving objects. The first frame of a stream gives none."""
        check_image(image, "the image")
        step, picture = abs(self._interval.step(stamp)), ReducedImage(image).within()
        self.motion = self._camera.update(picture)
        if min(size_of(picture.image)) < MIN_SIDE:
            return Detections.of()
        frame = cv2.GaussianBlur(cv2.cvtColor(picture.image, cv2.COLOR_BGR2BGRA), (3, 3), 0.6)
        ground, found = self._ground, None
        if ground is not None and ground.shape == frame.shape and step <= MAX_GAP:
            # A view with nothing to follow, such as the sky, also looks the same when it moves.
            motion = np.eye(3) if self.motion is None else self.motion
            ground.move(in_reduced_pixels(motion, picture.factor), step)
            found = self._compare(frame, ground)
        if found is None:
            self._ground = Background(frame)
            return Detections.of()
        return self._filter.apply(found.moved(picture.factor), size_of(image))

    def _compare(self, frame: np.ndarray, ground: Background) -> Detections | None:
        """The objects, or None if the frame shows another scene. Also updates the background."""
        expected = ground.expect(frame)
        change = _strongest(cv2.absdiff(frame, expected))
        excess = cv2.subtract(change, cv2.extractChannel(expected, 3))
        mask = cv2.threshold(excess, self.min_contrast / 2, 255, cv2.THRESH_BINARY)[1]
        mask = cv2.morphologyEx(mask, cv2.MORPH_CLOSE, _NEAR)
        mask[:BORDER] = mask[-BORDER:] = mask[:, :BORDER] = mask[:, -BORDER:] = 0
        if cv2.countNonZero(mask) > mask.size * MAX_CHANGED / (1 + (self.motion is None)):
            return None

        blobs = Blobs(mask, MIN_AREA, mask.size * (1 if ground.steady else MAX_AREA))
        peaks = blobs.max(excess.take(blobs.pixels))
        novel = _novelty(frame, expected, blobs.points) > self.min_contrast
        clear = (peaks > self.min_contrast) & (blobs.sum(novel) > MIN_NOVEL * blobs.areas)
        blobs.keep(clear)
        peaks = peaks[clear].astype(float)

        lately = contrast(colours(frame, blobs.pixels), ground.earlier(blobs.points))
        moved = blobs.sum(lately > blobs.per_pixel(np.minimum(peaks / 2, FIRM))) / blobs.areas
        now, then = blobs.outlines(frame, expected)
        presence = blobs.sum(now) / (blobs.sum(then) + 1)
        objects = (presence > GHOST) & ((moved >= MIN_MOVED) | (presence > SOLID) & ground.steady)
        foreground = blobs.mask(objects)
        if ground.age >= PERIOD - 1e-3:
            ground.update(frame, expected, change, foreground, blobs.mask(~objects))
        scores = peaks / (peaks + self.min_contrast)
        found = Detections.of(_boxes(blobs, change, now > then), scores, MOVING)
        found = _with_parts(found[objects & (found.boxes[:, 2:] > 0).all(1)].best())
        return separate(found, change & foreground).best()


def _strongest(channels: np.ndarray) -> np.ndarray:
    blue, green, red, _ = cv2.split(channels)
    return cv2.max(cv2.max(blue, green), red)


def _novelty(frame: np.ndarray, expected: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Grey levels of change at these points that blur and misalignment do not explain.

    Ground that has sharpened, or shifted by parallax, brings no new colour at half size. What it
    does bring is in proportion to its contrast, by about the same ratio over a whole region.
    """
    now, then = cv2.pyrDown(frame), cv2.pyrDown(expected)
    most, least = cv2.dilate(then, _NEAR), cv2.erode(then, _NEAR)
    new = _strongest(cv2.max(cv2.subtract(now, most), cv2.subtract(least, now)))
    contrasts = _strongest(cv2.subtract(most, least))
    change = _strongest(cv2.absdiff(now, then))
    change[then[..., 3] > UNSEEN // 2] = 0
    cells = [max(side // CELL, 1) for side in size_of(frame)]
    unexplained = np.maximum(_cell_means(change, cells) - NOISE, 0)
    ratios = 100 * unexplained / (_cell_means(contrasts, cells) + FLAT)
    percent = cv2.resize(cv2.medianBlur(cv2.convertScaleAbs(ratios), REGION), size_of(now))
    x, y = points.T // 2
    return new[y, x] - MISALIGNMENT_TOLERANCE / 100 * percent[y, x] * (contrasts[y, x] + FLAT)


def _cell_means(half_size: np.ndarray, cells: list[int]) -> np.ndarray:
    whole = half_size[: CELL // 2 * cells[1], : CELL // 2 * cells[0]]  # which reduces faster
    return cv2.resize(whole, tuple(cells), interpolation=cv2.INTER_AREA).astype(np.float32)


def _boxes(blobs: Blobs, change: np.ndarray, outlined: np.ndarray) -> np.ndarray:
    """Around the strong change, but not the spot that an object is leaving: that has no outline."""
    values = change.take(blobs.pixels)
    core = values >= blobs.per_pixel(np.minimum(CORE * blobs.max(values), FIRM))
    (first, last), (least, most) = blobs.bounds(core), blobs.bounds(outlined)
    first, last = np.maximum(first, least), np.minimum(last, most)
    return np.hstack([first, last - first + 1])


def _with_parts(found: Detections) -> Detections:
    """Join each box to a much larger one that it all but touches, as feet to their walker."""
    boxes = found.boxes
    reach = np.minimum(REACH * boxes[:, 2:].max(1, keepdims=True), MAX_REACH) // 1
    near = intersections(boxes + reach * (-1, -1, 2, 2), boxes) > 0.3 * areas(boxes)
    return found.joined(near & (areas(boxes) < 0.6 * areas(boxes)[:, None]))
