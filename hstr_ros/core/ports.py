"""The inputs of the stages after `lite`, on which their networks and their runners must agree.

Each is h x w x C at the low frame's size, and has a type and a number of channels. A full-size
picture comes as cells: pixel-unshuffled, with each low pixel's block of pixels in its channels.
"""

from __future__ import annotations

from hstr_ros.core.images import Size
from hstr_ros.core.optics import CELL

TILE, MARGIN = 96, 12  # low pixels. `geometry`'s matching is quadratic, but only in a tile's area.
CELLS = 3 * CELL * CELL
STAGE = "refine"  # how the name of a stage's graph begins
_PICTURE = "uint8", CELLS

CANDIDATES, LARGE_HINTS = 5, 6
LARGE_PORTS = {
    "low": ("uint8", 3),
    "base": _PICTURE,
    **{f"candidate{number}": _PICTURE for number in range(CANDIDATES)},
    "origins": ("uint8", CANDIDATES),  # each one's provenance
    "misfits": ("float32", CANDIDATES + 1),  # the residual of the base, and of each
    "hints": ("float32", LARGE_HINTS),
}

GEOMETRY_VARIANTS = "full", "plain", "patch", "geometric"
GEOMETRY_HINTS = CELL * CELL + 7
# `sheet` is a reference that its homography has warped onto the low frame.
WARPED_PORTS = {"sheet": _PICTURE, "view": ("uint8", 3), "valid": ("float32", 1)}
# What each camera adds: the low one, a reference, and a narrower one.
GEOMETRY_PORTS = (
    {"low": ("uint8", 3), "base": _PICTURE, "hints": ("float32", GEOMETRY_HINTS)},
    {**WARPED_PORTS, "flow": ("float32", 2)},
    {f"third_{name}": kind for name, kind in WARPED_PORTS.items()},
)


def is_stage(graph: str) -> bool:
    return graph.startswith(STAGE)


def size_for(graph: str, low_size: Size) -> Size:
    """The size at which any model's graph runs on a GPU, for low frames of `low_size`."""
    width, height = low_size
    return (min(width, TILE), min(height, TILE)) if is_stage(graph) else low_size
