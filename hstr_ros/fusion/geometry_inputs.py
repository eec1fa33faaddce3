"""What the `geometry` model's stage reads, for a whole frame and for one tile of it.

Every input is h x w x C at the low frame's size; a full-size picture comes as cells. A *sheet* is
a reference laid over the low frame by its homography.
"""

from __future__ import annotations

from typing import Dict

import cv2
import numpy as np

from hstr_ros.fusion.flow import Flow
from hstr_ros.fusion.geometry_frames import HINTS, follow, to_cells, with_slopes
from hstr_ros.fusion.history import Low
from hstr_ros.fusion.optics import CELL
from hstr_ros.fusion.reference import Prepared
from hstr_ros.fusion.tiles import Box
from hstr_ros.images import Size, resize_matrix, size_of

Planes = Dict[str, np.ndarray]

VARIANTS = "full", "plain", "patch", "geometric"
TILE, MARGIN = 96, 12  # low pixels. Matching is quadratic, but only in a tile's area.
CAMERAS = "", "third_"  # the prefixes of their inputs

_CELLS = "uint8", 3 * CELL * CELL
_SHEET = {"sheet": _CELLS, "view": ("uint8", 3), "valid": ("float32", 1)}
# The types and channels of what each camera adds: the low one, a reference, and a narrower one.
PORTS = (
    {"low": ("uint8", 3), "base": _CELLS, "hints": ("float32", HINTS)},
    {**_SHEET, "flow": ("float32", 2)},
    {f"third_{name}": kind for name, kind in _SHEET.items()},
)


def is_tiled(graph: str) -> bool:
    return graph.startswith("refine")


def size_for(graph: str, low_size: Size) -> Size:
    """The size at which any model's graph runs, for low frames of `low_size`."""
    width, height = low_size
    return (min(width, TILE), min(height, TILE)) if is_tiled(graph) else low_size


def lay(image: np.ndarray, to_low: np.ndarray, low_size: Size) -> np.ndarray:
    size = CELL * low_size[0], CELL * low_size[1]
    matrix = resize_matrix(low_size, size) @ to_low
    return cv2.warpPerspective(image, matrix, size, None, cv2.INTER_CUBIC, cv2.BORDER_REPLICATE)


def make_sheet(reference: Prepared, low: Low, flow: Flow) -> Planes:
    """With `flow` to it from the low frame, which completes the geometric matcher."""
    size, to_low = size_of(low.image), reference.to_low
    soft = lay(reference.soft, to_low, size)
    return {
        "sheet": to_cells(lay(reference.sharp, to_low, size)),
        "view": cv2.resize(soft, size),
        "valid": cv2.erode(reference.inside, np.ones((3, 3)))[..., None].astype(np.float32),
        "flow": follow(low.grey, with_slopes(soft), flow(low.grey, reference.view)),
    }


class Inputs:
    """A frame's planes, from which tiles are cut."""

    def __init__(self, planes: Planes, blur: float) -> None:
        self.planes, self.blur = planes, blur
        self.reaches = {
            camera: Box(*cv2.boundingRect(planes[f"{camera}valid"].astype(np.uint8)))
            for camera in CAMERAS
            if f"{camera}valid" in planes
        }

    def crop(self, box: Box) -> Planes:
        """A batch of one tile. Each sheet is cut from the nearest part of its reference."""
        tile = {name: box.of(value) for name, value in self.planes.items()}
        for camera, reach in self.reaches.items():
            window = _toward(box, reach)
            tile.update((camera + name, window.of(self.planes[camera + name])) for name in _SHEET)
            moved = np.array([box.x - window.x, box.y - window.y], np.float32)
            tile[f"{camera}flow"] = tile[f"{camera}flow"] + moved
        tile = {name: np.ascontiguousarray(value)[None] for name, value in tile.items()}
        return {**tile, "blur": np.array([self.blur], np.float32)}


def _toward(box: Box, reach: Box) -> Box:
    """Slide `box` by the least that makes it hold as much of `reach` as it can."""
    x = sorted([box.x, reach.x, reach.x + reach.width - box.width])[1]
    y = sorted([box.y, reach.y, reach.y + reach.height - box.height])[1]
    return box._replace(x=x, y=y) if reach.width else box
