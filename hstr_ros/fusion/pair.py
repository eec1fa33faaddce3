"""Compare a reference with one low frame: their agreement, colour, shading, blur and noise."""

from __future__ import annotations

import math
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np

from hstr_ros.core import optics
from hstr_ros.core.colour import ColourMatch
from hstr_ros.core.coverage import density_of
from hstr_ros.core.flow import Flow
from hstr_ros.core.frames import CameraFrame
from hstr_ros.core.homography import corners, pixel_places, plausible, project, translation
from hstr_ros.core.images import Size, Window, erode, resize_matrix, sample, size_of
from hstr_ros.core.match import Match
from hstr_ros.core.noise import HARMLESS, measure_grain
from hstr_ros.fusion.crop import crop
from hstr_ros.kernels import filters
from hstr_ros.registration.lens import Lenses, low_to_reference
from hstr_ros.runners.flow import FlowFinder
from hstr_ros.runners.reference import AlignedReference
from hstr_ros.runners.trust import Warped, warp_onto

_THUMBNAIL = 20_000  # the most pixels that colour and agreement are judged on
_MIN_OVERLAP = 16  # of those
_COLOUR_PIXELS = 4000
_ALIGNED, _AGREES = 0.9, 0.4  # scores of a match: one that needs no flow, and one of the same scene
_WINDOW = 112, 72  # low pixels, in which blur and noise are measured
_USUAL_BLUR = 2.0
_EVEN = 0.03  # the spread of the shading, below which it is left alone


class Shading(NamedTuple):
    gain: np.ndarray  # that evens the reference out
    to_low: np.ndarray  # from the gain's pixels to those of the low frame
    colour: ColourMatch  # for the reference once it is even


class Pair:
    """`homography` maps the reference's pixels to those of the low camera's whole frame."""

    def __init__(
        self, reference: np.ndarray, low: CameraFrame, homography: np.ndarray, lenses: Lenses
    ) -> None:
        self.reference, self.low, self.homography, self._lenses = reference, low, homography, lenses
        size, low_size = size_of(reference), size_of(low.image)
        density = density_of(homography, size)
        x, y, width, height = _around(homography, size, low_size)
        self._step = math.ceil(math.sqrt(width * height / _THUMBNAIL))
        self._small, to_small = _shrink(low.image[y : y + height, x : x + width], self._step)
        self._to_small = to_small @ translation(-x, -y)
        self._grey = cv2.cvtColor(self._small, cv2.COLOR_BGR2GRAY)

        image, to_image = _shrink(reference, max(1, round(density * self._step)))
        points = cv2.transform(
            pixel_places(size_of(self._small)), np.linalg.inv(self._to_small)[:2]
        )
        points = low_to_reference(points, homography, size, low_size, lenses).astype(np.float32)
        self._inside = cv2.inRange(points, (-0.5, -0.5), (size[0] - 0.5, size[1] - 0.5)) // 255  # type: ignore[call-overload]
        self._reduced = sample(image, cv2.transform(points, to_image[:2]))
        self._match = self._compare()
        self.fit = self._match.score(self._inside)  # of the homography alone, from -1 to 1
        if self.fit < _ALIGNED:
            self._follow()
        self.agrees = self._match.score(self._inside) > _AGREES
        self.overlaps = np.count_nonzero(self._usable) >= _MIN_OVERLAP

    def _compare(self) -> Match:
        """With the reference over the low frame, at the same brightness and contrast."""
        view, inside = cv2.cvtColor(self._reduced, cv2.COLOR_BGR2GRAY), self._inside
        mean, spread = (x.item() for x in cv2.meanStdDev(view, mask=inside))
        low_mean, low_spread = (x.item() for x in cv2.meanStdDev(self._grey, mask=inside))
        gain = (low_spread + 1) / (spread + 1)
        view = cv2.addWeighted(view, gain, view, 0, low_mean - gain * mean)
        self._view = cv2.copyTo(view, inside, self._grey.copy())
        return Match(self._view, self._grey, coarse=True)

    def _follow(self) -> None:
        """Take out motion and parallax. A rougher flow could make any two pictures look alike."""
        flow = cv2.blur(Flow(stride=4)(self._grey, self._view), (15, 15))
        points = pixel_places(size_of(self._grey)) + flow
        self._reduced = sample(self._reduced, points)
        self._inside = sample(self._inside, points, cv2.INTER_NEAREST)
        self._match = self._compare()

    @cached_property
    def _usable(self) -> np.ndarray:
        """Where the reference lies, less its edge and what hides its view."""
        inner = erode(self._inside, 5)
        clear = inner * erode(self._match.alike, 7)
        return clear if np.count_nonzero(clear) > np.count_nonzero(inner) / 3 else inner

    @cached_property
    def colour(self) -> ColourMatch:
        return self._fit_colour(self._reduced)

    def _fit_colour(self, reduced: np.ndarray) -> ColourMatch:
        where = np.flatnonzero(self._usable)
        where = where[:: 1 + len(where) // _COLOUR_PIXELS]
        # A common blur hides the difference between the cameras' own, which is not contrast.
        ours, theirs = (cv2.blur(image, (5, 5)) for image in (reduced, self._small))
        return ColourMatch.fit(ours.reshape(-1, 3)[where], theirs.reshape(-1, 3)[where])

    def shading(self) -> Shading | None:
        """None unless vignetting or flickering lamps light the reference unevenly."""
        if not self.agrees:
            return None
        inner = erode(self._inside, 3)
        side = 1 + 2 * max(2, cv2.boundingRect(inner)[3] // 30)

        def smooth(values: np.ndarray) -> np.ndarray:
            return cv2.blur(cv2.blur(values, (side, side)), (side, side))

        ours, theirs, matched = (
            np.log(cv2.cvtColor(image, cv2.COLOR_BGR2GRAY) + np.float32(2))
            for image in (self._reduced, self._small, self.colour.apply(self._reduced))
        )
        weight = inner * np.exp(theirs)  # dark pixels are mostly noise
        total = smooth(weight) + 1e-3
        if (
            cv2.meanStdDev(smooth((theirs - matched) * weight) / total, mask=self._usable)[1]
            < _EVEN
        ):
            return None
        # Uneven light has misled the colour match. Contrast along the rows shows the true gamma.
        edges = (cv2.Sobel(cv2.blur(x, (3, 3)), -1, 1, 0) * weight for x in (ours, theirs))
        a, b = (cv2.norm(each, cv2.NORM_L1, self._usable) + 1 for each in edges)
        wanted, gain = theirs * np.clip(a / b, 0.7, 1.4) - ours, np.zeros_like(ours)
        wanted -= cv2.mean(wanted, self._usable)[0]
        for _ in range(4):  # each round restores more of the bands that smoothing has flattened
            gain += smooth((wanted - gain) * weight) / total
        gain = np.exp(gain).clip(0.4, 2.5)
        even = cv2.convertScaleAbs(self._reduced * gain[..., None])
        return Shading(gain, np.linalg.inv(self._to_small), self._fit_colour(even))

    @cached_property
    def _close_up(self) -> tuple[CameraFrame, Warped]:
        """The part of the overlap with the most edges, and the reference warped onto it."""
        low_size = size_of(self.low.image)
        size = np.minimum(_WINDOW, low_size)
        edges = (
            cv2.convertScaleAbs(cv2.Laplacian(self._grey, cv2.CV_16S)).clip(0, 30) * self._usable
        )
        totals = cv2.boxFilter(
            edges,
            cv2.CV_32F,
            tuple(map(int, -(-size // self._step))),
            borderType=cv2.BORDER_CONSTANT,
        )
        middle = project(np.linalg.inv(self._to_small), np.array(cv2.minMaxLoc(totals)[3]))
        x, y = np.clip(middle - size / 2, 0, low_size - size).astype(int)
        window = self.low.image[y : y + size[1], x : x + size[0]].copy()
        low = CameraFrame.of(window, self.low.stamp, translation(-x, -y))
        image, to_low, provenance = crop(
            self.reference, self.homography, low, low_size, optics.CELL, self._lenses
        )
        sharp = AlignedReference.of(
            self.colour.apply(image), 0, to_low, low, _USUAL_BLUR, provenance
        )
        return low, warp_onto(
            low, sharp, FlowFinder()(low, sharp, thorough=False), optics.CELL, _USUAL_BLUR
        )

    def blur(self) -> tuple[float, float] | None:
        """The low camera's blur and overshoot."""
        low, warped = self._close_up
        usable, fit = np.pad(erode(warped.reach > 0, 7)[3:-3, 3:-3], 3) > 0, warped.weighed.mask
        if not (warped.matches and usable.any()):
            return None
        usable &= cv2.blur(fit, (5, 5)) > 0.6 * np.median(
            fit[usable]
        )  # not what moved or is hidden
        sharp = cv2.cvtColor(warped.picture, cv2.COLOR_BGR2GRAY)
        blur = optics.estimate_blur(sharp, low.grey, usable)
        if blur is None:
            return None
        return blur, optics.estimate_overshoot(sharp, low.grey, usable, blur)

    def noise(self) -> float:
        """The reference's, in grey levels after its colour match. What both see is texture."""
        grain = measure_grain(self.reference, self.colour)
        if grain < HARMLESS:
            return grain
        low, warped = self._close_up
        if not warped.reach.any():
            return 0.0
        residual, texture = (
            cv2.blur(np.square(x - cv2.blur(x, (5, 5))).mean(2), (5, 5))[warped.reach > 0]
            for x in (low.image - warped.seen, low.image.astype(np.float32))
        )
        # Where nothing is flat, a wrong guess at the blur leaves a share of the texture.
        explained = 0.7 * sum(self.low.noise[:2]) + 0.15 * np.percentile(texture, 5)
        excess = np.percentile(residual, 30) - explained
        return min(grain, 1.7 * optics.CELL * max(float(excess), 0) ** 0.5)


def _around(homography: np.ndarray, size: Size, low_size: Size) -> Window:
    """The part of the low frame that a reference covers, with room for lenses and for motion."""
    if plausible(homography, size):
        outline = project(homography, corners(size))
        room = 8 + 0.1 * np.ptp(outline, axis=0)
        first, last = np.clip([outline.min(0) - room, outline.max(0) + room], 0, low_size).astype(
            int
        )
        if (last > first).all():
            return int(first[0]), int(first[1]), int(last[0] - first[0]), int(last[1] - first[1])
    return 0, 0, low_size[0], low_size[1]


def _shrink(image: np.ndarray, factor: int) -> tuple[np.ndarray, np.ndarray]:
    """The mean of each block, and the homography to those."""
    factor = min(factor, *image.shape[:2])
    if factor == 1:
        return image, np.eye(3)
    small = filters.reduce(image, np.full(factor, 1 / factor), factor)
    return cv2.convertScaleAbs(small), resize_matrix((factor, factor), (1, 1))
