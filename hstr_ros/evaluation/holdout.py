"""A reference as the truth for the low frame of its moment.

The truth is made from those two frames alone, never from an output, so it favours no model.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import cv2
import numpy as np
from PIL import Image

from hstr_ros.core import optics
from hstr_ros.core.colour import ColourMatch
from hstr_ros.core.coverage import density_of, fit_to_output
from hstr_ros.core.flow import Flow
from hstr_ros.core.homography import pixel_places, translation
from hstr_ros.core.images import Size, Window, sample, size_of
from hstr_ros.registration.lens import Lenses, low_to_reference

MIN_PIXELS = 100  # of the low frame
MIN_SHARE = 0.5  # of the overlap, in which the two frames must agree
_BLUR = 2.0  # a usual one; what differs from it is fitted as a filter
_REACH = 13  # low pixels, a side of the two box filters over which motion is taken as one
_STILL = 0.4  # low pixels of rough flow, below which it is only the flow's own noise
_DAMPING = 1.0  # squared grey levels a pixel
_NOISE, _TOLERANCE = 3.0, 0.35  # a difference that counts: grey levels, plus a share of contrast


@dataclass(frozen=True, eq=False)
class Truth:
    sharp: np.ndarray  # the reference in the low camera's colours
    resolution_ratio: float  # its pixels across a low pixel
    grid: np.ndarray  # where each low pixel lies in `sharp`
    shading: np.ndarray  # what the colour match leaves at each low pixel, such as vignetting
    usable: np.ndarray  # 1 at low pixels that are inside the overlap and show the same in both

    def render(self, size: Size, window: Window | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The picture that an output of this size should be, and a mask of 1 where that is known.

        `window` is the part of the low frame that the output shows, by default all.
        """
        x, y, width, height = window or (0, 0, *size_of(self.usable))
        part = np.s_[y : y + height, x : x + width]
        fine = math.ceil(0.8 * self.resolution_ratio * width / size[0])  # or it would alias
        grid = cv2.resize(self.grid[part], (fine * size[0], fine * size[1]))
        image = sample(self.sharp, grid, cv2.INTER_LANCZOS4)
        image = cv2.resize(image, size, interpolation=cv2.INTER_AREA)
        image = cv2.add(image, cv2.resize(self.shading[part], size), dtype=cv2.CV_8U)
        inner = cv2.erode(self.usable[part], None, borderValue=0)  # type: ignore[call-overload]
        return image, cv2.resize(inner, size, interpolation=cv2.INTER_NEAREST)


def make_truth(
    reference: np.ndarray,
    low: np.ndarray,
    homography: np.ndarray,
    lenses: Lenses = (None, None),
    window: Window | None = None,
) -> Truth | None:
    """For the low frame, or only a window of it. None if the two overlap or agree too little."""
    size, low_size = size_of(reference), size_of(low)
    x, y, width, height = window or (0, 0, *low_size)
    low, pixels = (each[y : y + height, x : x + width] for each in (low, pixel_places(low_size)))
    to_window = translation(-x, -y) @ homography
    image, to_image = fit_to_output(reference, to_window, (width, height), optics.CELL)
    resolution_ratio = density_of(homography @ np.linalg.inv(to_image), size_of(image))

    def locate(flow: np.ndarray | float) -> tuple[np.ndarray, np.ndarray]:
        grid = low_to_reference(pixels + flow, homography, size, low_size, lenses)
        grid = cv2.transform(grid, to_image[:2])
        return grid, cv2.inRange(grid, np.zeros(2), np.subtract(size_of(image), 1.0)) // 255

    grid, inside = locate(0.0)
    if np.count_nonzero(inside) < MIN_PIXELS:
        return None
    blurred = optics.soften(image, _BLUR, resolution_ratio)
    blurred_grey = _grey(_colour(sample(blurred, grid), low, inside).apply(blurred))
    low_grey = _grey(low)
    # Parallax, and the motion between two shutters, are what a homography leaves.
    flow = _rough_flow(low_grey, cv2.copyTo(sample(blurred_grey, grid), inside, low_grey.copy()))
    for _ in range(3):
        grid, inside = locate(flow)
        flow = _refine(flow, low_grey, sample(blurred_grey, grid), inside)
    grid, inside = locate(flow)

    sharp = _colour(sample(blurred, grid), low, inside).apply(image)
    seen = sample(optics.soften(sharp, _BLUR, resolution_ratio), grid).astype(np.float32)
    difference = low - seen
    shading = _local_mean(difference.clip(-40, 40), inside, 15)
    usable = _agreement(low_grey, _grey(seen + shading), inside)
    if np.count_nonzero(usable) < max(MIN_PIXELS, MIN_SHARE * np.count_nonzero(inside)):
        return None
    return Truth(sharp, resolution_ratio, grid, _local_mean(difference, usable, 15), usable)


def shown(image: np.ndarray, low_size: Size, window: Window, size: Size) -> np.ndarray:
    """A picture of the low camera's whole view, as an output of `size` would show its `window`."""
    left, top, width, height = np.multiply(window, 2 * size_of(image)) / (2 * low_size)
    right, bottom = np.minimum((left + width, top + height), size_of(image))
    box = left, top, right, bottom
    return np.array(Image.fromarray(image).resize(size, Image.BICUBIC, box))  # type: ignore[attr-defined]


def _grey(image: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(image, cv2.COLOR_BGR2GRAY).astype(np.float32)


def _smooth(image: np.ndarray, side: int) -> np.ndarray:
    return cv2.blur(cv2.blur(image, (side, side)), (side, side))


def _local_mean(image: np.ndarray, mask: np.ndarray, side: int) -> np.ndarray:
    weight = np.atleast_3d(mask).astype(np.float32)
    total = np.atleast_3d(_smooth(np.atleast_3d(image) * weight, side))
    return (total / (np.atleast_3d(_smooth(weight, side)) + 1e-3)).reshape(image.shape)


def _colour(seen: np.ndarray, low: np.ndarray, inside: np.ndarray) -> ColourMatch:
    where = np.flatnonzero(inside) if inside.any() else np.arange(inside.size)
    where = where[:: 1 + len(where) // 4000]
    # A common blur hides the difference between the cameras' own, which is not contrast.
    pair = cv2.copyTo(seen, inside, low.copy()), low
    return ColourMatch.fit(*(_smooth(image, 5).reshape(-1, 3)[where] for image in pair))


def _rough_flow(low: np.ndarray, seen: np.ndarray) -> np.ndarray:
    flow = _smooth(Flow()(low.astype(np.uint8), seen.astype(np.uint8)), _REACH)
    return flow * (np.linalg.norm(flow, axis=2, keepdims=True) / _STILL - 1).clip(0, 1)


def _refine(flow: np.ndarray, low: np.ndarray, seen: np.ndarray, inside: np.ndarray) -> np.ndarray:
    """A Lucas-Kanade step towards a smooth flow, which ignores whatever moves by itself."""
    seen = cv2.copyTo(seen, inside, low.copy())
    low, seen = (cv2.GaussianBlur(x, (5, 5), 0.8) - _smooth(x, 7) for x in (low, seen))
    dx, dy = (cv2.Scharr(low + seen, -1, *axis, scale=1 / 64) for axis in ((1, 0), (0, 1)))
    residual = cv2.blur((low - seen) ** 2, (3, 3))
    weight = cv2.erode(inside, None) / (1 + residual / (2 * _smooth(residual, 15) + 1))  # type: ignore[call-overload]
    smooth = _smooth(flow, _REACH)
    rough = flow - smooth
    target = low - seen + dx * rough[..., 0] + dy * rough[..., 1]
    xx, yy, xy, xt, yt = (
        _smooth(weight * a * b, _REACH)
        for a, b in ((dx, dx), (dy, dy), (dx, dy), (dx, target), (dy, target))
    )
    xx, yy = xx + _DAMPING, yy + _DAMPING
    return smooth + np.dstack([yy * xt - xy * yt, xx * yt - xy * xt]) / (xx * yy - xy**2)[..., None]


def _agreement(low: np.ndarray, seen: np.ndarray, inside: np.ndarray) -> np.ndarray:
    """1 inside, but for what moved between the two shutters or is hidden from one camera."""
    inner = cv2.erode(inside, None) > 0  # type: ignore[call-overload]
    seen = cv2.copyTo(seen, inside, low.copy())
    # The low camera's own blur and sharpening are no disagreement.
    bands = np.dstack([seen - cv2.GaussianBlur(seen, (0, 0), sigma) for sigma in (0.7, 1.5)])
    fit = np.linalg.lstsq(bands[inner][::3], (low - seen)[inner][::3], rcond=None)[0]
    residual = cv2.blur((low - seen - bands @ fit) ** 2, (3, 3))
    contrast = cv2.blur((low - cv2.blur(low, (5, 5))) ** 2, (3, 3))
    noise = max(_NOISE**2, 3 * float(np.percentile(residual[inner], 25))) if inner.any() else 0
    return (inner & (residual < min(noise, 150) + _TOLERANCE**2 * contrast)).astype(np.uint8)
