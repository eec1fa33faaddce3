"""Cut a picture into overlapping tiles of one size, so that memory does not grow with it."""

from __future__ import annotations

import math
from itertools import product
from typing import NamedTuple, Sequence

import numpy as np

from hstr_ros.core.images import Size


class Box(NamedTuple):
    x: int
    y: int
    width: int
    height: int

    def of(self, image: np.ndarray, scale: int = 1) -> np.ndarray:
        x, y, width, height = (scale * number for number in self)
        return image[y : y + height, x : x + width]


class Tile(NamedTuple):
    box: Box
    kept: Box  # the part that no other tile gives

    def paste(self, result: np.ndarray, whole: np.ndarray, scale: int) -> None:
        """Put the kept part of this tile's `result` in its place."""
        within = self.kept._replace(x=self.kept.x - self.box.x, y=self.kept.y - self.box.y)
        self.kept.of(whole, scale)[...] = within.of(result, scale)

    def share(self, coverage: float, reach: np.ndarray) -> float:
        """What a tile's `coverage`, which lies within `reach`, adds to the whole picture's."""
        kept, whole = (int(np.count_nonzero(box.of(reach))) for box in (self.kept, self.box))
        return coverage * self.box.of(reach).size / reach.size * kept / max(whole, 1)


def cut(size: Size, most: int, margin: int) -> list[Tile]:
    """Tiles of at most `most` a side. What each keeps is `margin` or more from its inner edges."""
    return _cut(size, (most, most), margin)


def cut_in_pairs(size: Size, area: int, margin: int) -> list[Tile]:
    """An even number of squarish tiles, which keep `area` pixels or less and overlap the least."""
    along = 2 * max(1, round(max(size) / math.sqrt(area) / 2))
    across = math.ceil(math.prod(size) / (along * area))
    counts = (along, across) if size[0] >= size[1] else (across, along)
    sides = [math.ceil((length + 2 * margin * (n - 1)) / n) for length, n in zip(size, counts)]
    return _cut(size, sides, margin)


def _cut(size: Size, sides: Sequence[int], margin: int) -> list[Tile]:
    columns, rows = (_spans(length, most, margin) for length, most in zip(size, sides))
    return [
        Tile(Box(x, y, width, height), Box(left, top, right - left, bottom - top))
        for (y, height, top, bottom), (x, width, left, right) in product(rows, columns)
    ]


def _spans(length: int, most: int, margin: int) -> list[tuple[int, int, int, int]]:
    side = min(length, most)
    count = 1 + math.ceil((length - side) / max(1, most - 2 * margin))
    starts = [(length - side) * number // max(1, count - 1) for number in range(count)]
    edges = [0, *((a + side + b) // 2 for a, b in zip(starts, starts[1:])), length]
    return [(start, side, edges[n], edges[n + 1]) for n, start in enumerate(starts)]
