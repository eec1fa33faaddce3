"""A cached reference, and its comparison with the low frame taken at the same time."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import cv2
import numpy as np

from hstr_ros.fusion import optics
from hstr_ros.fusion.colour import ColourMatch
from hstr_ros.fusion.flow import Flow
from hstr_ros.fusion.history import Low
from hstr_ros.images import Size, resize_matrix, size_of, to_unit_square
from hstr_ros.registration.geometry import corners, project, scale_of, translation

_COLOUR_PIXELS = 4000
_BLUR_WINDOW = 112, 72  # low pixels


@dataclass(eq=False)
class Reference:
    image: np.ndarray
    stamp: float
    arrival: int  # how many low frames had been fused when it came
    homography: np.ndarray | None = None  # its pixels to low pixels, once known
    settled: bool = False  # compared with its own low frame, or refused for good
    misses: int = 0  # low frames in a row that took nothing from it
    prepared: Prepared | None = None

    @property
    def area(self) -> float:
        """Roughly how many low pixels it spans."""
        size = size_of(self.image)
        scale = 0 if self.homography is None else _magnification(self.homography, size)
        return size[0] * size[1] * scale**2


@dataclass(eq=False)
class Prepared:
    """A reference in the low camera's colours, with no more pixels than the output can use."""

    stamp: float
    sharp: np.ndarray
    soft: np.ndarray  # `sharp` with the low camera's blur
    blur: float
    from_source: np.ndarray  # the cached image's pixels to those of `sharp`
    to_low: np.ndarray = field(init=False)  # pixels of `sharp` to low pixels
    low: Low = field(init=False)  # the low frame nearest to it in time
    view: np.ndarray = field(init=False)  # that frame in grey, with `soft` over it
    inside: np.ndarray = field(init=False)  # 1 where it does lie over that frame
    tensors: Any = None  # whatever the model makes of it

    def place(self, homography: np.ndarray, low: Low) -> None:
        self.to_low, self.low = homography @ np.linalg.inv(self.from_source), low
        self.inside = footprint(size_of(self.sharp), self.to_low, size_of(low.image))
        # The low frame fills in around a narrow reference, so the flow meets no false edge.
        self.view = cv2.warpPerspective(
            cv2.cvtColor(self.soft, cv2.COLOR_BGR2GRAY),
            self.to_low,
            size_of(low.image),
            low.grey.copy(),
            borderMode=cv2.BORDER_TRANSPARENT,
        )

    def lookup(self) -> np.ndarray:
        """The homography from low pixels to sampling coordinates in `sharp`, as graphs take it."""
        size = size_of(self.sharp)
        middle = self.to_low @ (size[0] / 2, size[1] / 2, 1)
        matrix = to_unit_square(size) @ np.linalg.inv(self.to_low) * middle[2]
        return matrix.astype(np.float32)[None]


def _magnification(homography: np.ndarray, size: Size) -> float:
    """Low pixels to a reference pixel. A beam splitter's reference is mirrored."""
    return max(scale_of(np.diag([sign, 1, 1]) @ homography, size) for sign in (1, -1))


def footprint(size: Size, homography: np.ndarray, low_size: Size) -> np.ndarray:
    """1 at each low pixel that an image of `size` covers."""
    ones = np.ones(size[::-1], np.uint8)
    return cv2.warpPerspective(ones, homography, low_size, flags=cv2.INTER_NEAREST)


def fit_to_output(
    image: np.ndarray, homography: np.ndarray, low_size: Size, scale: int
) -> tuple[np.ndarray, np.ndarray]:
    """Cut off what lies far outside the low view, and reduce what would alias in the output.

    Returns the image, and the matrix from the old pixels to the new.
    """
    matrix, size = np.eye(3), size_of(image)
    reach = corners(low_size) * 1.4 - 0.2 * np.array(low_size)
    inverse = np.linalg.inv(homography)
    depths = reach @ inverse[2, :2] + inverse[2, 2]
    if (depths * depths[0] > 0).all():
        outline = project(inverse, reach)
        (left, top), (right, bottom) = np.clip(
            [outline.min(0), outline.max(0) + 1], 0, size
        ).astype(int)
        if right - left > 8 and bottom - top > 8:
            image, matrix = image[top:bottom, left:right], translation(-left, -top)
    size = size_of(image)
    factor = scale * _magnification(homography @ np.linalg.inv(matrix), size)
    if 0 < factor < 0.85:
        smaller = max(1, round(size[0] * factor)), max(1, round(size[1] * factor))
        image = cv2.resize(image, smaller, interpolation=cv2.INTER_AREA)
        matrix = resize_matrix(size, smaller) @ matrix
    return image, matrix


class Pair:
    """A reference laid over a low frame, pixel for pixel."""

    def __init__(self, image: np.ndarray, homography: np.ndarray, low: Low, flow: Flow) -> None:
        self.image, self.homography, self.low = image, homography, low
        size, low_size = size_of(image), size_of(low.image)
        self.density = 1 / max(_magnification(homography, size), 1e-3)  # its pixels to a low pixel
        side = 2 * int(min(self.density, 16) / 2) + 1
        reduced = cv2.warpPerspective(
            cv2.blur(image, (side, side)), homography, low_size, borderMode=cv2.BORDER_REPLICATE
        )
        inside = footprint(size, homography, low_size)
        view = cv2.cvtColor(reduced, cv2.COLOR_BGR2GRAY)
        mean, spread = (x.item() for x in cv2.meanStdDev(view, mask=inside))
        low_mean, low_spread = (x.item() for x in cv2.meanStdDev(low.grey, mask=inside))
        gain = (low_spread + 1) / (spread + 1)
        view = cv2.addWeighted(view, gain, view, 0, low_mean - gain * mean)
        self.points = flow(low.grey, cv2.copyTo(view, inside, low.grey.copy()))
        self.points[..., 0] += np.arange(low_size[0], dtype=np.float32)
        self.points[..., 1] += np.arange(low_size[1], dtype=np.float32)[:, None]
        self._unmoved = view, inside > 0
        self.reduced = cv2.remap(
            reduced, self.points, None, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE
        )  # type: ignore[call-overload]
        inside = cv2.remap(inside, self.points, None, cv2.INTER_NEAREST)  # type: ignore[call-overload]
        self.usable = cv2.erode(inside, np.ones((5, 5), np.uint8)) > 0

    def agreement(self) -> float:
        """How well the homography alone lines up the coarse patterns, from -1 to 1."""
        view, inside = self._unmoved
        ours, theirs = (
            (cv2.boxFilter(grey, cv2.CV_32F, (3, 3)) - cv2.boxFilter(grey, cv2.CV_32F, (13, 13)))[
                inside
            ]
            for grey in (view, self.low.grey)
        )
        return optics.correlation(ours, theirs)

    def colour(self) -> ColourMatch:
        where = np.flatnonzero(self.usable)
        where = where[:: 1 + len(where) // _COLOUR_PIXELS]
        # A common blur hides the difference between the cameras' own, which is not contrast.
        ours, theirs = (cv2.blur(image, (3, 3)) for image in (self.reduced, self.low.image))
        return ColourMatch.fit(ours.reshape(-1, 3)[where], theirs.reshape(-1, 3)[where])

    def blur(self, matched: np.ndarray) -> float | None:
        """The low camera's blur, judged against the colour-matched reference."""
        x, y, width, height = cv2.boundingRect(self.usable.view(np.uint8))
        w, h = min(width, _BLUR_WINDOW[0]), min(height, _BLUR_WINDOW[1])
        x, y = x + (width - w) // 2, y + (height - h) // 2
        window = np.s_[y : y + h, x : x + w]
        points = cv2.perspectiveTransform(self.points[window], np.linalg.inv(self.homography))
        points = cv2.resize(points, (optics.CELL * w, optics.CELL * h))
        grey = cv2.cvtColor(matched, cv2.COLOR_BGR2GRAY)
        sharp = cv2.remap(grey, points, None, cv2.INTER_CUBIC)  # type: ignore[call-overload]
        usable = np.pad(self.usable[window][3:-3, 3:-3], 3) if min(w, h) > 6 else None
        return (
            None if usable is None else optics.estimate_blur(sharp, self.low.grey[window], usable)
        )
