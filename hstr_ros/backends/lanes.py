"""Run a graph in tiles, on several threads at once.

Each *lane* takes whole tiles, which stay in its core's cache, and waits for no other lane between
operators.
"""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor, wait
from typing import Callable, Mapping, Sequence

import numpy as np

from hstr_ros.core.images import Size
from hstr_ros.core.tiles import Box, Tile, cut_in_pairs

_LEAST_TILED, _TILE_AREA, _MARGIN = 6000, 16_000, 4  # low pixels


def tiles_for(size: Size) -> list[Tile]:
    """None for a frame so small that their overlap would cost more than it gains."""
    return cut_in_pairs(size, _TILE_AREA, _MARGIN) if size[0] * size[1] >= _LEAST_TILED else []


class Lanes:
    def __init__(self, most: int) -> None:
        self._pool = ThreadPoolExecutor(most)

    def run(
        self,
        step: Callable[[Box, int], Mapping[str, np.ndarray]],
        tiles: Sequence[Tile],
        count: int,
    ) -> dict[str, np.ndarray]:
        """The whole frame's outputs, from `count` lanes. `step` takes a box and a lane's number."""
        waiting, (x, y, width, height) = iter(tiles), tiles[-1].box
        wholes: dict[str, np.ndarray] = {}

        def work(lane: int) -> None:
            for tile in waiting:
                for name, value in step(tile.box, lane).items():
                    part = value[0, 0] if value.shape[1] == 1 else value[0]
                    scale = len(part) // height
                    shape = scale * (y + height), scale * (x + width), *part.shape[2:]
                    tile.paste(part, wholes.setdefault(name, np.empty(shape, part.dtype)), scale)

        others = [self._pool.submit(work, lane) for lane in range(1, count)]
        try:
            work(0)
        finally:
            wait(others)  # or the next frame would find their lanes busy
        for other in others:
            other.result()
        return {
            name: each[None] if each.ndim == 3 else each[None, None]
            for name, each in wholes.items()
        }
