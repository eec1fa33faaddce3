"""Compare a reference with the low frame taken at the same time: colour, blur and fit."""

from __future__ import annotations

from functools import cached_property

import cv2
import numpy as np

from hstr_ros.core import optics
from hstr_ros.core.colour import ColourMatch
from hstr_ros.core.coverage import density_of, footprint
from hstr_ros.core.flow import Flow
from hstr_ros.core.frames import CameraFrame
from hstr_ros.core.homography import pixel_places
from hstr_ros.core.images import size_of
from hstr_ros.core.noise import HARMLESS, measure_grain
from hstr_ros.fusion import trust
from hstr_ros.fusion.straighten import Cut

_COLOUR_PIXELS = 4000
_BLUR_WINDOW = 112, 72  # low pixels


class Pair:
    """A reference laid over a low frame by a homography."""

    def __init__(self, cut: Cut, low: CameraFrame) -> None:
        self.cut, self.low = cut, low
        image, homography, origin = cut
        size, low_size = size_of(image), size_of(low.image)
        self.density = density_of(homography, size)
        side = 2 * int(min(self.density, 16) / 2) + 1
        self._reduced = cv2.warpPerspective(
            cv2.blur(image, (side, side)), homography, low_size, borderMode=cv2.BORDER_REPLICATE
        )
        self._inside = footprint(size, homography, low_size, origin)
        self._points = pixel_places(low_size)

    @cached_property
    def usable(self) -> np.ndarray:
        """Where the reference lies, less its edge and what hides its view. Ask after `follow`."""
        inner = cv2.erode(self._inside, np.ones((5, 5), np.uint8)) > 0
        alike = trust.compare(self._view(), self.low.grey, exposure=False)[1].view(np.uint8)
        clear = inner & (cv2.erode(alike, np.ones((7, 7), np.uint8)) > 0)
        return clear if np.count_nonzero(clear) > np.count_nonzero(inner) / 3 else inner

    def agreement(self) -> float:
        """How well the coarse patterns line up, from -1 to 1."""

        def pattern(grey: np.ndarray) -> np.ndarray:
            fine, coarse = (cv2.boxFilter(grey, cv2.CV_32F, (side, side)) for side in (3, 13))
            return (fine - coarse)[self._inside > 0]

        return optics.correlation(pattern(self._view()), pattern(self.low.grey))

    def follow(self, flow: Flow) -> None:
        """Take out the motion and parallax that the homography leaves."""
        self._points = self._points + flow(self.low.grey, self._view())
        x, y = cv2.split(self._points)
        self._reduced = cv2.remap(self._reduced, x, y, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)
        self._inside = cv2.remap(self._inside, x, y, cv2.INTER_NEAREST)

    def _view(self) -> np.ndarray:
        """The grey low frame with the reference over it, at the same brightness and contrast."""
        view, inside = cv2.cvtColor(self._reduced, cv2.COLOR_BGR2GRAY), self._inside
        mean, spread = (x.item() for x in cv2.meanStdDev(view, mask=inside))
        low_mean, low_spread = (x.item() for x in cv2.meanStdDev(self.low.grey, mask=inside))
        gain = (low_spread + 1) / (spread + 1)
        view = cv2.addWeighted(view, gain, view, 0, low_mean - gain * mean)
        return cv2.copyTo(view, inside, self.low.grey.copy())

    def colour(self) -> ColourMatch:
        where = np.flatnonzero(self.usable)
        where = where[:: 1 + len(where) // _COLOUR_PIXELS]
        # A common blur hides the difference between the cameras' own, which is not contrast.
        ours, theirs = (cv2.blur(image, (5, 5)) for image in (self._reduced, self.low.image))
        return ColourMatch.fit(ours.reshape(-1, 3)[where], theirs.reshape(-1, 3)[where])

    def blur(self, matched: np.ndarray) -> tuple[float, float] | None:
        """The low camera's blur and overshoot, judged against the colour-matched reference."""
        x, y, width, height = cv2.boundingRect(self.usable.view(np.uint8))
        w, h = min(width, _BLUR_WINDOW[0]), min(height, _BLUR_WINDOW[1])
        if min(w, h) <= 6:  # nothing would be left inside its margin
            return None
        x, y = x + (width - w) // 2, y + (height - h) // 2
        window = np.s_[y : y + h, x : x + w]
        points = cv2.perspectiveTransform(self._points[window], np.linalg.inv(self.cut.to_low))
        points = cv2.resize(points, (optics.CELL * w, optics.CELL * h))
        grey = cv2.cvtColor(matched, cv2.COLOR_BGR2GRAY)
        sharp = cv2.remap(grey, points, None, cv2.INTER_CUBIC)  # type: ignore[call-overload]
        usable = np.pad(self.usable[window][3:-3, 3:-3], 3)
        low = self.low.grey[window]
        blur = optics.estimate_blur(sharp, low, usable)
        return None if blur is None else (blur, optics.estimate_overshoot(sharp, low, usable, blur))

    def noise(self, matched: np.ndarray, soft: np.ndarray) -> float:
        """The reference's noise, in grey levels. What the low camera sees too is texture."""
        grain = measure_grain(matched)
        if grain < HARMLESS:
            return grain
        points = cv2.perspectiveTransform(self._points, np.linalg.inv(self.cut.to_low))
        seen = cv2.remap(soft, points, None, cv2.INTER_LINEAR)  # type: ignore[call-overload]
        misfit = cv2.subtract(seen, self.low.image, dtype=cv2.CV_32F)
        misfit = cv2.blur(np.square(misfit - cv2.blur(misfit, (5, 5))).mean(2), (5, 5))
        return min(grain, 1.7 * self.density * float(np.percentile(misfit[self.usable], 30)) ** 0.5)
