"""Paint references over one another, with soft edges, into one picture of the low frame's view."""

from __future__ import annotations

from typing import NamedTuple, Sequence

import cv2
import numpy as np

from hstr_ros.core import optics
from hstr_ros.core.coverage import CARRIED, SEEN
from hstr_ros.core.frames import CameraFrame
from hstr_ros.core.homography import corners, pixel_places, plausible, project, translation
from hstr_ros.core.images import Size, resize_matrix, sample, size_of
from hstr_ros.fusion.reference import AlignedReference

_STEP = 4  # canvas pixels between the points that are mapped exactly
_SNAP = (
    0.75  # pixels of misplacement that each frame's flow takes up for less than resampling costs
)


class Layer(NamedTuple):
    prepared: AlignedReference
    claim: np.ndarray  # true at the low pixels where it shows, unless a layer above it does
    bend: np.ndarray | None  # where each low pixel lies in it, beyond its homography


def paint(
    layers: Sequence[Layer],
    low: CameraFrame,
    scale: int,
    backdrop: tuple[np.ndarray, np.ndarray] | None,
) -> AlignedReference:
    """The first layer is on top. `backdrop` is a picture, and its low frame's motion since."""
    low_size = size_of(low.image)
    to_low, size, density = _canvas(layers[0], low_size, scale)
    # All that varies slowly is worked out on a coarse grid, one point wider than the canvas.
    columns, rows = (n // _STEP + 2 for n in size)
    grid = pixel_places((columns, rows)) * _STEP - (_STEP + 1) / 2
    places = cv2.perspectiveTransform(grid, to_low)
    alphas, bare = [], np.ones((rows, columns), np.float32)
    for layer in layers:
        alpha = sample(feather(layer.claim), places)
        alphas.append(alpha * (bare > 1e-3))
        bare = bare * (1 - alpha)

    picture, motion = backdrop or (low.image, np.eye(3))
    to_picture = np.linalg.inv(motion @ resize_matrix(size_of(picture), low_size))
    flags = cv2.WARP_INVERSE_MAP | (cv2.INTER_CUBIC if backdrop else cv2.INTER_LINEAR)
    sharp = cv2.warpPerspective(
        picture, to_picture @ to_low, size, None, flags, cv2.BORDER_REPLICATE
    )
    for layer, alpha in reversed(list(zip(layers, alphas))):
        box = _box(alpha)
        if box:
            weight, under = _enlarge(alpha, box), sharp[_pixels(box)]
            over = _over(layer, under.copy(), places, box)
            under[:] = cv2.blendLinear(over, under, weight, 1 - weight)

    levels = SEEN - bare * (SEEN - CARRIED * bool(backdrop))
    origin = _enlarge(cv2.convertScaleAbs(levels), (0, 0, columns - 2, rows - 2))
    nearest = min((layer.prepared for layer in layers), key=lambda p: abs(p.stamp - low.stamp))
    blur = layers[0].prepared.blur
    soft = optics.soften(sharp, blur, density)
    return AlignedReference(nearest.stamp, sharp, soft, blur, to_low, low, origin)


def _canvas(top: Layer, low_size: Size, scale: int) -> tuple[np.ndarray, Size, float]:
    """The canvas's pixels to low pixels, its size, and its pixels across a low pixel.

    It continues the top layer's own pixels, so that those are copied. Else it has the output's.
    """
    size, density = (scale * low_size[0], scale * low_size[1]), float(scale)
    to_low, to_top = resize_matrix(size, low_size), np.linalg.inv(top.prepared.to_low)
    if top.bend is None and top.prepared.density > 0.85 * scale and plausible(to_top, low_size):
        outline = project(to_top, corners(low_size)) + 0.5
        start = np.floor(outline.min(0) + 0.25)
        width, height = np.ceil(outline.max(0) - 0.25 - start).astype(int).tolist()
        if 0 < width * height < 2.2 * size[0] * size[1]:
            to_low, size = top.prepared.to_low @ translation(*start), (width, height)
            density = top.prepared.density
    return to_low, (-(-size[0] // _STEP) * _STEP, -(-size[1] // _STEP) * _STEP), density


def feather(claim: np.ndarray) -> np.ndarray:
    inner = cv2.erode(claim.view(np.uint8), np.ones((3, 3), np.uint8))
    return cv2.boxFilter(inner, cv2.CV_32F, (3, 3))


def _box(weight: np.ndarray) -> Sequence[int] | None:
    """The grid cells that a weight reaches, as x, y, width and height."""
    reach = cv2.dilate((weight > 1e-3).view(np.uint8), np.ones((3, 3), np.uint8))
    box = cv2.boundingRect(reach[1:-1, 1:-1])
    return box if box[2] else None


def _pixels(box: Sequence[int]) -> tuple[slice, slice]:
    x, y, width, height = (_STEP * n for n in box)
    return slice(y, y + height), slice(x, x + width)


def _enlarge(values: np.ndarray, box: Sequence[int]) -> np.ndarray:
    x, y, width, height = box
    large = cv2.resize(values[y : y + height + 2, x : x + width + 2], None, None, _STEP, _STEP)
    return large[_STEP:-_STEP, _STEP:-_STEP]


def _over(layer: Layer, under: np.ndarray, places: np.ndarray, box: Sequence[int]) -> np.ndarray:
    """Draw a layer on a part of the canvas. Where whole pixels nearly fit, they are only copied."""
    image, (x, y, width, height) = layer.prepared.sharp, box
    bent = places if layer.bend is None else places + sample(layer.bend, places)
    places = cv2.perspectiveTransform(bent, np.linalg.inv(layer.prepared.to_low))
    corner = places[y + 1 : y + height + 1, x + 1 : x + width + 1] - (_STEP - 1) / 2
    shifts = corner - _STEP * pixel_places((width, height))
    shift, border = np.rint(cv2.mean(shifts)[:2]), cv2.BORDER_TRANSPARENT
    if np.mean(np.abs(shifts - shift) > _SNAP) > 0.05:
        return cv2.remap(image, _enlarge(places, box), None, cv2.INTER_CUBIC, under, border)  # type: ignore[call-overload]
    flags = cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(image, translation(*shift)[:2], size_of(under), under, flags, border)
