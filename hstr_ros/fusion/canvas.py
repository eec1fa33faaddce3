"""Paint references over one another, with soft edges, into one picture of the low frame's view."""

from __future__ import annotations

from typing import Sequence

import cv2
import numpy as np

from hstr_ros.core.coverage import CARRIED, SEEN
from hstr_ros.core.frames import CameraFrame
from hstr_ros.core.homography import corners, pixel_places, plausible, project, translation
from hstr_ros.core.images import Size, resize_matrix, sample, size_of
from hstr_ros.fusion.layers import Layer, feather
from hstr_ros.kernels import composite
from hstr_ros.kernels.align import sampling_grid
from hstr_ros.kernels.warp import Warper
from hstr_ros.runners.reference import AlignedReference

_BLOCK = 4  # canvas pixels a side. Whatever varies slowly is worked out once for each block.
_SNAP = (
    0.75  # pixels of misplacement that each frame's flow takes up for less than resampling costs
)


def paint(
    layers: Sequence[Layer],
    low: CameraFrame,
    scale: int,
    carried: tuple[np.ndarray, np.ndarray] | None,
) -> AlignedReference:
    """The first layer is on top. `carried` is an earlier output, and the motion since."""
    low_size = size_of(low.image)
    to_low, blocks = _canvas(layers[0], low_size, scale)
    from_blocks = to_low @ resize_matrix((1, 1), (_BLOCK, _BLOCK))
    to_small = resize_matrix(low_size, size_of(low.thumbnail))
    points = cv2.perspectiveTransform(pixel_places(blocks), to_small @ from_blocks)
    alphas, bare = [], np.ones(blocks[::-1], np.float32)
    for layer in layers:
        alpha = sample(feather(layer.mask), points)
        alphas.append(alpha * (bare > 1e-3))
        bare = bare * (1 - alpha)

    picture, motion = carried or (low.image, np.eye(3))
    to_picture = np.linalg.inv(motion @ resize_matrix(size_of(picture), low_size))
    grid = _grid(blocks, to_picture @ from_blocks)
    if carried:
        sharp = Warper(picture)(grid, _BLOCK)
    else:  # it is never shown, and only spares the flow a false edge
        sharp = composite.enlarge(Warper(picture)(grid, 1), _BLOCK)
    for layer, alpha in reversed(list(zip(layers, alphas))):
        x, y, width, height = cv2.boundingRect(cv2.dilate((alpha > 1e-3).view(np.uint8), None))  # type: ignore[call-overload]
        if width:
            over = _warped(layer, (width, height), from_blocks @ translation(x, y), to_small)
            under = sharp[_BLOCK * y : _BLOCK * (y + height), _BLOCK * x : _BLOCK * (x + width)]
            under[:] = composite.blend(under, over, alpha[y : y + height, x : x + width])

    levels = cv2.convertScaleAbs(SEEN - bare * (SEEN - CARRIED * bool(carried)))
    stamp = min((layer.reference.stamp for layer in layers), key=lambda t: abs(t - low.stamp))
    blur, provenance = layers[0].reference.pixels.blur, cv2.resize(levels, size_of(sharp))
    return AlignedReference.of(sharp, stamp, to_low, low, blur, provenance)


def _canvas(top: Layer, low_size: Size, scale: int) -> tuple[np.ndarray, Size]:
    """The homography from the canvas's pixels to low pixels, and its size in blocks.

    It continues the top layer's own pixels, so that those are copied. Else it has the output's.
    """
    size = scale * low_size[0], scale * low_size[1]
    to_low, to_top = resize_matrix(size, low_size), np.linalg.inv(top.reference.to_low)
    if top.flow is None and top.reference.density > 0.85 * scale and plausible(to_top, low_size):
        outline = project(to_top, corners(low_size)) + 0.5
        start = np.floor(outline.min(0) + 0.25)
        width, height = np.ceil(outline.max(0) - 0.25 - start).astype(int).tolist()
        if 0 < width * height < 2.2 * size[0] * size[1]:
            to_low, size = top.reference.to_low @ translation(*start), (width, height)
    return to_low, (-(-size[0] // _BLOCK), -(-size[1] // _BLOCK))


def _grid(blocks: Size, matrix: np.ndarray) -> np.ndarray:
    """Where a homography takes each block, as the warp wants it."""
    depth = matrix[2] @ (blocks[0] / 2, blocks[1] / 2, 1)
    return sampling_grid(np.zeros((2, *blocks[::-1]), np.float32), matrix / depth)


def _warped(
    layer: Layer, blocks: Size, from_blocks: np.ndarray, to_small: np.ndarray
) -> np.ndarray:
    """A layer on a part of the canvas. Where whole pixels nearly fit, they are only copied."""
    to_layer = layer.reference.to_reference
    if layer.flow is None:
        grid = _grid(blocks, to_layer @ from_blocks)
    else:
        points = cv2.merge(list(_grid(blocks, to_small @ from_blocks)))
        grid = np.stack(
            cv2.split(
                cv2.perspectiveTransform(
                    points + sample(layer.flow, points), to_layer @ np.linalg.inv(to_small)
                )
            )
        )
    some = pixel_places(blocks)[::4, ::4] * _BLOCK + (_BLOCK - 1) / 2
    shifts = np.moveaxis(grid[:, 1:-1:4, 1:-1:4], 0, 2) - some
    shift, pixels = np.rint(shifts.mean((0, 1))), layer.reference.pixels
    if np.mean(np.abs(shifts - shift) > _SNAP) > 0.05:
        return pixels.warp(grid, _BLOCK)
    return _copied(pixels.sharp, shift.astype(int), _BLOCK * np.array(blocks))


def _copied(image: np.ndarray, corner: np.ndarray, size: np.ndarray) -> np.ndarray:
    """A window of an image, which it may overhang."""
    first = np.clip(corner, 0, np.subtract(size_of(image), 1))
    last = np.clip(corner + size, first + 1, size_of(image))
    left, top = np.clip(first - corner, 0, size - (last - first)).tolist()
    right, bottom = (size - (last - first) - (left, top)).tolist()
    part = image[first[1] : last[1], first[0] : last[0]]
    return cv2.copyMakeBorder(part, top, bottom, left, right, cv2.BORDER_REPLICATE)
