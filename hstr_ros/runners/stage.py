"""What a stage after `lite` reads, for a whole frame and for one tile of it. See `core.ports`."""

from __future__ import annotations

from typing import Dict

import cv2
import numpy as np

from hstr_ros.core.images import Size, resize_matrix
from hstr_ros.core.optics import CELL
from hstr_ros.core.ports import CELLS, STAGE
from hstr_ros.core.tiles import Box

Planes = Dict[str, np.ndarray]


def to_cells(image: np.ndarray, scale: int = CELL) -> np.ndarray:
    """Pixel-unshuffle H x W x C to h x w x (`scale`² C), in the order of `networks.sampling`."""
    height, width = image.shape[0] // scale, image.shape[1] // scale
    return image.reshape(height, scale, width, -1).swapaxes(1, 2).reshape(height, width, -1)


def flip(planes: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
    """Mirror ... x h x w x C planes, or cells, along the `axes` of h (0) and w (1)."""
    order = np.arange(planes.shape[-1])
    if len(order) == CELLS:
        order = np.flip(order.reshape(CELL, CELL, -1), axes).ravel()
    return np.flip(planes, tuple(axis - 3 for axis in axes)).take(order, -1)


def warp_to_low(image: np.ndarray, to_low: np.ndarray, low_size: Size) -> np.ndarray:
    """An image warped onto the low frame, at `CELL` times its size."""
    size = CELL * low_size[0], CELL * low_size[1]
    matrix = resize_matrix(low_size, size) @ to_low
    return cv2.warpPerspective(image, matrix, size, None, cv2.INTER_CUBIC, cv2.BORDER_REPLICATE)


class Inputs:
    """A frame's planes, from which tiles are cut."""

    graph = STAGE

    def __init__(self, planes: Planes, blur: float) -> None:
        self.planes, self.blur = planes, blur

    @classmethod
    def of_tile(cls, tile: Planes, **extra: np.ndarray) -> Inputs:
        """The reverse of `crop`, with `extra` planes added. It copies them all."""
        planes = {**{name: value[0] for name, value in tile.items() if name != "blur"}, **extra}
        return cls({name: value.copy() for name, value in planes.items()}, tile["blur"].item())

    def crop(self, box: Box) -> Planes:
        """A batch of one tile."""
        tile = {name: np.ascontiguousarray(value)[None] for name, value in self._cut(box).items()}
        return {**tile, "blur": np.array([self.blur], np.float32)}

    def _cut(self, box: Box) -> Planes:
        return {name: box.of(value) for name, value in self.planes.items()}
