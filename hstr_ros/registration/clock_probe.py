"""Align one reference with the low frames before and after its own, on band-passed thumbnails."""

from __future__ import annotations

import math
from typing import NamedTuple, Sequence
from weakref import WeakKeyDictionary

import cv2
import numpy as np

from hstr_ros.core.frames import CameraFrame
from hstr_ros.core.homography import centre, corners, project, scale_of, scaling, translation
from hstr_ros.core.images import Size, resize_matrix, size_of
from hstr_ros.registration.align import motion, slopes_of

REACH = 1.15  # seconds either way
NEAR, STRIDE = 0.09, 0.06  # seconds: every frame this near is tried, and beyond it one a stride
OVERLAP_AREA, LOW_AREA = 4500, 20_000  # most pixels in a thumbnail
MIN_AREA = 300
RIM = 3  # pixels of a pattern that its edge spoils
MAX_RESIDUAL = (
    0.75  # the share of a pattern left unexplained, above which a frame shows another view
)
MIN_CONTRAST = 0.5  # grey levels


class ProbeSample(NamedTuple):
    offset: float  # that the clocks would have, if this low frame were the reference's own
    residual: float  # left after the best homography: moving objects, parallax and noise
    positions: np.ndarray  # of four points of the reference, in thumbnail pixels
    matrix: np.ndarray  # from the template to the thumbnail
    errors: np.ndarray  # squared, at each of the template's pixels
    inside: np.ndarray  # where those count


class Thumbnails:
    """Each low frame's pattern, made once and kept for as long as the frame is."""

    def __init__(self) -> None:
        self._patterns: WeakKeyDictionary[CameraFrame, np.ndarray] = WeakKeyDictionary()

    def __call__(self, low: CameraFrame, size: Size) -> np.ndarray:
        if low not in self._patterns or size_of(self._patterns[low]) != size:
            grey = low.grey
            if grey.shape[1] > 4 * size[0]:  # sixteen samples a pixel are enough
                grey = cv2.resize(grey, (4 * size[0], 4 * size[1]))
            inner = _pattern(grey, size)[RIM:-RIM, RIM:-RIM]
            self._patterns[low] = np.pad(inner, RIM, constant_values=math.nan)
        return self._patterns[low]


def thumbnail_size(reference: Size, low: Size, homography: np.ndarray) -> Size:
    covered = min(scale_of(homography, reference) ** 2 * math.prod(reference), math.prod(low))
    factor = math.ceil(math.sqrt(max(covered / OVERLAP_AREA, math.prod(low) / LOW_AREA)))
    return max(low[0] // factor, 1), max(low[1] // factor, 1)


class Probe:
    """`samples` is in order of offset, and is empty if the reference does not fit `low` at all."""

    def __init__(
        self,
        image: np.ndarray,
        stamp: float,
        homography: np.ndarray,
        low: CameraFrame,
        size: Size,
        thumbnails: Thumbnails,
    ) -> None:
        self.stamp = stamp
        self.samples: list[ProbeSample] = []
        self._size, self._thumbnails, self._start = size, thumbnails, low.stamp
        self._open = {-1: True, 1: True}  # towards earlier and later frames
        matrix = resize_matrix(size_of(low.grey), size) @ homography
        own = size_of(image)
        outline = project(matrix, corners(own))
        first, last = (
            np.clip(each, 0, size).astype(int) for each in (outline.min(0), outline.max(0))
        )
        box = int(last[0] - first[0]), int(last[1] - first[1])
        if math.prod(box) < MIN_AREA or min(*box, *own) < 8:
            return
        matrix = translation(*-first) @ matrix
        fine = 4 * box[0], 4 * box[1]
        view = cv2.warpPerspective(
            image, resize_matrix(box, fine) @ matrix, fine, borderMode=cv2.BORDER_REPLICATE
        )
        self._template = _pattern(cv2.cvtColor(view, cv2.COLOR_BGR2GRAY), box)
        mask = cv2.fillConvexPoly(
            np.zeros(box[::-1], np.uint8), (outline - first).astype("i4"), (1,)
        )
        self._mask: np.ndarray = cv2.erode(
            mask, np.ones((2 * RIM + 1,) * 2, np.uint8), borderValue=(0,)
        )
        self._points = project(matrix, (corners(own) + centre(own)) / 2)
        self._radius = max(box) / 2
        self._to_unit = scaling(1 / self._radius) @ translation(*-centre(box))
        self._from_unit = np.linalg.inv(self._to_unit)
        x, y = (((np.arange(n) - (n - 1) / 2) / self._radius).astype("f4") for n in box)
        dx, dy = (cv2.Sobel(self._template, -1, a, 1 - a, ksize=1, scale=0.5) for a in (1, 0))
        slopes = slopes_of(dx * self._mask, dy * self._mask, x, y[:, None]).reshape(8, -1)
        normal = slopes @ slopes.T
        damping = 1e-3 * np.trace(normal) / 8 + 1e-6
        self._solver = np.linalg.inv(normal + damping * np.eye(8)).astype("f4") @ slopes
        sample = self._sample(low, translation(*first))
        self.samples += [sample] if sample else []

    def extend(self, lows: Sequence[CameraFrame], reach: float, stride: float = STRIDE) -> None:
        """Go on outwards, as far as there are low frames that show the same ground."""
        for way, end in (-1, -1), (1, 0):
            for low in lows[::way]:
                last = self.samples[end]
                step, away = last.offset - self.stamp + low.stamp, abs(low.stamp - self._start)
                if not self._open[way] or way * step < max(0.008, stride * (away >= NEAR)):
                    continue
                if away > reach:
                    break
                guess = last.matrix
                if len(self.samples) > 1:  # the view keeps its speed
                    before = self.samples[end + way]
                    guess = guess + (guess - before.matrix) * step / (before.offset - last.offset)
                sample = self._sample(low, guess, last)
                if sample:
                    self.samples.insert(0 if way > 0 else len(self.samples), sample)
                self._open[way] = sample is not None

    def residual(self, low: CameraFrame, matrix: np.ndarray) -> float:
        """The share of the pattern that another probe's `matrix` leaves unexplained."""
        view, inside = self._warp(self._thumbnails(low, self._size), matrix)
        ours, theirs = (cv2.norm(each, cv2.NORM_L2, inside) for each in (self._template, view))
        return 1 - float(np.vdot(self._template * inside, view)) / (ours * theirs + 1e-6)

    def _sample(
        self, low: CameraFrame, guess: np.ndarray, last: ProbeSample | None = None
    ) -> ProbeSample | None:
        pattern = self._thumbnails(low, self._size)
        found = self._align(pattern, guess)
        if found is None or found[1] > MAX_RESIDUAL / 2:  # a jolt may have put it out of reach
            shift, _ = cv2.phaseCorrelate(self._template, self._warp(pattern, guess)[0])
            again = self._align(pattern, guess @ translation(*shift))
            found = min(filter(None, (found, again)), key=lambda each: each[1], default=None)
        if found is None or found[1] > MAX_RESIDUAL:
            return None
        matrix, residual, errors, inside = found
        if (
            last
        ):  # compare on the ground that both show, so that what leaves the view does not count
            now, then = (cv2.mean(each, inside & last.inside)[0] for each in (errors, last.errors))
            residual = last.residual * (now + 1e-4) / (then + 1e-4)
        positions = project(matrix, self._points)
        return ProbeSample(self.stamp - low.stamp, residual, positions, matrix, errors, inside)

    def _align(
        self, pattern: np.ndarray, matrix: np.ndarray
    ) -> tuple[np.ndarray, float, np.ndarray, np.ndarray] | None:
        """The best homography by inverse composition, its residual, errors and overlap."""
        for _ in range(6):
            view, inside = self._warp(pattern, matrix)
            count = cv2.countNonZero(inside)
            ours, theirs = (cv2.norm(each, cv2.NORM_L2, inside) for each in (self._template, view))
            if count < max(0.4 * cv2.countNonZero(self._mask), MIN_AREA / 2):
                return None
            if min(ours, theirs) < MIN_CONTRAST * math.sqrt(count):
                return None
            error = cv2.addWeighted(view, -ours / theirs, self._template, 1, 0) * inside
            step = self._solver @ error.ravel()
            matrix = matrix @ self._from_unit @ motion(step / self._radius) @ self._to_unit
            if np.abs(step).max() < 0.04:
                break
        errors = error * error * (count / ours**2)
        return matrix / matrix[2, 2], cv2.sumElems(errors)[0] / count / 2, errors, inside

    def _warp(self, pattern: np.ndarray, matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The pattern under the template, and where the two overlap."""
        flags, box = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP, size_of(self._template)
        view = cv2.warpPerspective(pattern, matrix, box, flags=flags, borderValue=(math.nan,))
        inside = np.isfinite(view).view(np.uint8) & self._mask
        return cv2.patchNaNs(view), inside


def _pattern(grey: np.ndarray, size: Size) -> np.ndarray:
    # Blur at twice the size: aliasing would favour the frames that are whole pixels away.
    double = cv2.resize(grey, (2 * size[0], 2 * size[1]), interpolation=cv2.INTER_AREA)
    small = cv2.resize(cv2.GaussianBlur(double.astype(np.float32), (9, 9), 1.9), size)
    return small - cv2.blur(small, (5, 5), borderType=cv2.BORDER_REPLICATE)
