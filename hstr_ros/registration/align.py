"""Polish a rough homography on the images themselves, and measure how well they then agree."""

from __future__ import annotations

import math
from dataclasses import dataclass

import cv2
import numpy as np

from hstr_ros.core.homography import (
    centre,
    corners,
    plausible,
    project,
    scale_of,
    scaling,
    translation,
)
from hstr_ros.core.images import size_of
from hstr_ros.registration.lens import carry, ideal_homography, undistorted
from hstr_ros.registration.pyramid import Pyramid, Window, surround

MIN_AREA = 120  # pixels of overlap below which any two images can be made to agree
WORK_AREA = 24_000  # pixels of overlap that are enough to work on
COARSE_AREA = 1600  # and those to start on, when the homography is rough
MIN_CORRELATION = 0.3
LINE = 0.04  # roundness below which a pattern is little more than parallel lines
SPECKLE = 12  # pixels per independent sample in a pattern
# How far each motion is expected to move the overlap's edge, as a share of its radius: shift (2),
# zoom, turn, stretch (2), tilt (2). A motion that the texture does not pin down stays put.
SPREAD = np.array([0.1, 0.1, 0.05, 0.05, 0.01, 0.01, 0.01, 0.01])


@dataclass(frozen=True, eq=False)
class Fit:
    """A homography, and how well the two images agree under it."""

    homography: np.ndarray
    correlation: float
    evidence: float  # standard deviations above what such patterns give by chance
    level: int  # of the low pyramid, at which those were measured
    settled: bool  # its last step was small


class Overlap:
    """The part of one level of the low frame on which a homography puts the reference."""

    def __init__(self, reference: Pyramid, low: Pyramid, matrix: np.ndarray, level: int) -> None:
        self._reference, self._lenses = reference, (reference.lens, low.lens)
        image = low.level(level)
        outline = 0.5**level * self._outline(matrix)
        last = np.array(size_of(image)) - 1
        x0, y0 = np.clip(np.ceil(outline.min(0)), 0, last).astype(int)
        x1, y1 = np.clip(np.floor(outline.max(0)), (x0, y0), last).astype(int)
        self.low = image[y0 : y1 + 1, x0 : x1 + 1]
        self.origin, self.size = (x0, y0), size_of(self.low)
        self.from_low = translation(-x0, -y0) @ scaling(0.5**level)
        self._scale = scale_of(self.from_low @ matrix, reference.size)
        # The outermost pixels of the reference are blurred with what lies beyond it.
        inward = outline.mean(0) - outline
        outline += 1.2 * inward / np.linalg.norm(inward, axis=1, keepdims=True) - (x0, y0)
        mask = np.zeros(self.low.shape, np.float32)
        cv2.fillPoly(mask, [np.round(outline * 16).astype(np.int32)], (1.0,), shift=4)
        mask[[0, -1]] = mask[:, [0, -1]] = 0  # and so are the low frame's
        low.hide(mask, self.from_low)
        reference.hide(mask, self.from_low @ matrix)
        self.window = Window(mask)
        if any(self._lenses):
            grid = np.dstack(np.meshgrid(np.arange(x0, x1 + 1), np.arange(y0, y1 + 1)))
            self._ideal_grid = undistorted(grid * 2.0**level, low.lens)

    def reference(self, matrix: np.ndarray) -> np.ndarray:
        if not any(self._lenses):
            return self._reference.view(self.from_low @ matrix, self.size, self._scale)
        back = np.linalg.pinv(ideal_homography(matrix, self._reference.size, self._lenses))
        places = carry(self._ideal_grid, back, None, self._lenses[0])
        return self._reference.sample(places, self._scale)

    def _outline(self, matrix: np.ndarray) -> np.ndarray:
        """The reference's edge in low pixels."""
        size = self._reference.size
        if not any(self._lenses):
            return project(matrix, corners(size))
        sides = np.linspace(corners(size), np.roll(corners(size), -1, 0), 6, False, axis=1)
        ideal = ideal_homography(matrix, size, self._lenses)
        return carry(sides.reshape(-1, 2), ideal, *self._lenses).clip(-1e6, 1e6)


def level_for(reference: Pyramid, low: Pyramid, matrix: np.ndarray, area: float = WORK_AREA) -> int:
    """The finest level on which the reference covers at most `area` pixels, and is no coarser."""
    scale = scale_of(matrix, reference.size)
    covered = min(scale**2 * math.prod(reference.size), math.prod(low.size))
    return math.ceil(math.log(max(covered / area, scale**2 / 2, 1), 4))


def align(
    reference: Pyramid, low: Pyramid, matrix: np.ndarray, level: int, steps: int = 4
) -> Fit | None:
    """Maximise the correlation at one level (ECC, with outliers weighted down and a prior).

    From a plausible `matrix`, it reaches about two pixels of that level. None if the overlap is
    too small, or the result is not plausible.
    """
    overlap = Overlap(reference, low, matrix, level)
    window = overlap.window
    if window.area < MIN_AREA:
        return None
    target = window.pattern(overlap.low)

    radius = max(overlap.size) / 2
    to_unit = scaling(1 / radius) @ translation(*-centre(overlap.size))
    stride = 2 if window.area > 3000 else 1
    grid = np.s_[::stride, ::stride]
    x, y = (((np.arange(n) - (n - 1) / 2) / radius)[::stride].astype("f4") for n in overlap.size)
    y = y[:, None]
    inside = cv2.erode(window.mask, np.ones((3, 3), np.uint8))[grid]
    to_unit = to_unit @ overlap.from_low
    from_unit = np.linalg.inv(to_unit)
    prior = 1 / (SPREAD * radius) ** 2
    moved = np.zeros(8)

    for _ in range(steps):
        pattern = window.pattern(overlap.reference(matrix))
        correlation = cv2.sumElems(pattern * target)[0] / window.area
        gain = max(correlation, 0.4)
        error = target - gain * pattern
        variance = max(1 - gain**2, 0.01)
        # Moving objects and parallax show as patches of large error.
        weight = inside / (0.5 + np.square(surround(error * error)[grid] / (1.5 * variance)))
        dx, dy = _gradient(pattern, stride) * -gain
        slopes = slopes_of(dx, dy, x, y)
        weighted = (slopes * weight).reshape(8, -1)
        trust = stride**2 / (SPECKLE * variance)
        step = np.linalg.solve(
            trust * (weighted @ slopes.reshape(8, -1).T) + np.diag(prior),
            trust * (weighted @ error[grid].ravel()) - prior * moved,
        )
        moved += step
        matrix = from_unit @ motion(step / radius) @ to_unit @ matrix
        if np.abs(step).max() < 0.08:
            break
    if not plausible(matrix, reference.size):
        return None
    evidence = fisher(correlation) / _chance(pattern, target, window.area)
    # A horizon or a road says nothing of where along it the reference lies.
    evidence *= min(_roundness(np.array([dx, dy]), -inside * _gradient(target, stride)) / LINE, 1)
    return Fit(matrix / matrix[2, 2], correlation, evidence, level, bool(np.abs(step).max() < 0.25))


def refine(reference: Pyramid, low: Pyramid, matrix: np.ndarray) -> list[Fit]:
    """Align from coarse to fine, for a longer reach. One fit a level, until they stop agreeing."""
    fits: list[Fit] = []
    if plausible(matrix, reference.size):
        first = level_for(reference, low, matrix, COARSE_AREA)
        for level in [first, *range(first, level_for(reference, low, matrix) - 1, -1)]:
            fit = align(reference, low, matrix, level)
            if fit is None or fit.correlation < MIN_CORRELATION:
                break
            fits.append(fit)
            matrix = fit.homography
    return fits


def fisher(correlation: float) -> float:
    """Correlation on the scale where its sampling error is constant."""
    return math.atanh(min(max(correlation, 0), 0.99))


def _gradient(image: np.ndarray, stride: int) -> np.ndarray:
    both = [cv2.Sobel(image, -1, *axis, ksize=1, scale=0.5) for axis in ((1, 0), (0, 1))]
    return np.array([one[::stride, ::stride] for one in both])


def _roundness(a: np.ndarray, b: np.ndarray) -> float:
    """The slope that two gradients share in their weakest direction, over their strongest."""
    shared = a.reshape(2, -1) @ b.reshape(2, -1).T
    weakest, strongest = np.linalg.eigvalsh(shared + shared.T)
    return float(weakest / strongest) if weakest > 0 else 0.0


def _chance(a: np.ndarray, b: np.ndarray, area: float) -> float:
    """The spread of two patterns' correlation over all shifts: wide for a line or a repeat."""
    extra = [(0, cv2.getOptimalDFTSize(n) - n) for n in a.shape]
    a, b = (
        cv2.dft(cv2.copyMakeBorder(c, *extra[0], *extra[1], cv2.BORDER_CONSTANT)) for c in (a, b)
    )
    # Parseval's theorem. The packed spectrum holds half of the frequencies.
    spread = cv2.norm(cv2.mulSpectrums(a, b, 0, conjB=True)) * math.sqrt(2 / a.size)
    return max(spread / area**1.5, 1 / math.sqrt(area))


def slopes_of(dx: np.ndarray, dy: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """How a picture with this gradient changes at (x, y) under each of the eight motions."""
    xx, xy, yx, yy = dx * x, dx * y, dy * x, dy * y
    zoom = xx + yy
    return np.array([dx, dy, zoom, yx - xy, xx - yy, xy + yx, -zoom * x, -zoom * y])


def motion(step: np.ndarray) -> np.ndarray:
    x, y, zoom, turn, stretch, shear, tilt_x, tilt_y = step
    return np.array(
        [
            [1 + zoom + stretch, shear - turn, x],
            [shear + turn, 1 + zoom - stretch, y],
            [tilt_x, tilt_y, 1],
        ]
    )
