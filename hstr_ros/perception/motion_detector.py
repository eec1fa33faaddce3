"""Finding what moves over the ground, from a camera that moves too. It needs no weights."""

from __future__ import annotations

import cv2
import numpy as np

from hstr_ros.perception.background import PERIOD, Background
from hstr_ros.perception.camera_motion import CameraMotion
from hstr_ros.perception.detections import Detections, areas, intersections
from hstr_ros.perception.pace import Pace
from hstr_ros.perception.patches import Patches, colours, contrast

LABEL = "moving"
MAX_GAP = 3.0  # seconds without a frame, after which the ground is learnt afresh
MAX_CHANGED = 0.4  # share of the picture; more is a cut or a flash, not objects
MIN_SIDE = 8  # pixels; OpenCV takes a smaller picture for a list of numbers
MIN_AREA = 6  # pixels
MIN_MOVED = 0.15  # share of a patch that must have changed of late
# A patch's outline in the frame, over that in the background: below the first, something has left;
# above the second, something is there, even if it stands still.
GHOST, SOLID = 0.8, 2.5
CORE = 0.3  # share of a patch's strongest change that bounds its box, whatever the blur
FIRM = 30  # grey levels of change that always count
REACH, MAX_REACH = 0.2, 16  # for a box's parts: a share of its longer side, and pixels
_NEAR = np.ones((3, 3), np.uint8)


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
        if min(image.shape[:2]) < MIN_SIDE:
            return Detections.of()
        frame = cv2.cvtColor(cv2.GaussianBlur(image, (3, 3), 0.6), cv2.COLOR_BGR2BGRA)
        ground = self._ground
        if ground is None or ground.shape != frame.shape or step > MAX_GAP:
            return self._restart(frame)
        # A view with nothing to follow, such as the sky, also looks the same when it moves.
        ground.move(np.eye(3) if self.motion is None else self.motion, step)
        expected = ground.expect(frame)
        change = _strongest(cv2.absdiff(frame, expected))
        excess = cv2.subtract(change, cv2.extractChannel(expected, 3))
        mask = cv2.threshold(excess, self.min_contrast / 2, 255, cv2.THRESH_BINARY)[1]
        mask = cv2.morphologyEx(mask, cv2.MORPH_CLOSE, _NEAR)
        if cv2.countNonZero(mask) > mask.size * MAX_CHANGED / (1 + (self.motion is None)):
            return self._restart(frame)

        patches = Patches(mask)
        x, y = patches.places.T // 2
        peaks = patches.largest(excess.take(patches.pixels))
        novelty = patches.largest(_novelty(frame, expected)[y, x])
        clear = (np.minimum(peaks, novelty) > self.min_contrast) & (patches.areas >= MIN_AREA)
        patches.keep(clear)
        peaks = peaks[clear].astype(float)

        lately = contrast(colours(frame, patches.pixels), ground.earlier(patches.places))
        moved = patches.total(lately > patches.spread(np.minimum(peaks / 2, FIRM))) / patches.areas
        now, then = patches.outlines(frame, expected)
        presence = patches.total(now) / (patches.total(then) + 1)
        objects = (presence > GHOST) & ((moved >= MIN_MOVED) | (presence > SOLID) & ground.steady)
        if ground.age >= PERIOD - 1e-3:
            ground.learn(frame, expected, change, patches.mask(objects), patches.mask(~objects))
        scores = peaks / (peaks + self.min_contrast)
        found = Detections.of(_boxes(patches, change, now > then), scores, LABEL)
        return _with_parts(found[objects & (found.boxes[:, 2:] > 0).all(1)].best())

    def _restart(self, frame: np.ndarray) -> Detections:
        self._ground = Background(frame)
        return Detections.of()


def _strongest(channels: np.ndarray) -> np.ndarray:
    blue, green, red, _ = cv2.split(channels)
    return cv2.max(cv2.max(blue, green), red)


def _novelty(frame: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """At half size, how far each colour is from all that the ground has near there.

    Texture that has only sharpened, or shifted by parallax, brings no new colour.
    """
    now, then = cv2.pyrDown(frame), cv2.pyrDown(expected)
    above = cv2.subtract(now, cv2.dilate(then, _NEAR))
    return _strongest(cv2.max(above, cv2.subtract(cv2.erode(then, _NEAR), now)))


def _boxes(patches: Patches, change: np.ndarray, outlined: np.ndarray) -> np.ndarray:
    """Around the strong change, but not the spot that an object is leaving: that has no outline."""
    values = change.take(patches.pixels)
    core = values >= patches.spread(np.minimum(CORE * patches.largest(values), FIRM))
    (first, last), (least, most) = patches.bounds(core), patches.bounds(outlined)
    first, last = np.maximum(first, least), np.minimum(last, most)
    return np.hstack([first, last - first + 1])


def _with_parts(found: Detections) -> Detections:
    """Join each box to a much larger one that it all but touches, as feet to their walker."""
    boxes = found.boxes
    reach = np.minimum(REACH * boxes[:, 2:].max(1, keepdims=True), MAX_REACH) // 1
    near = intersections(boxes + reach * (-1, -1, 2, 2), boxes) > 0.3 * areas(boxes)
    return found.joined(near & (areas(boxes) < 0.6 * areas(boxes)[:, None]))
