"""Choose the tiles of a frame on which the network runs, for an effort between 0 and 1."""

from __future__ import annotations

import cv2
import numpy as np

from hstr_ros.core.frames import CameraFrame
from hstr_ros.core.images import Size
from hstr_ros.core.tiles import Box, Tile, cut_in_pairs

_LEAST_TILED, _AREA, _MARGIN = 4000, 8500, 4  # low pixels
_FEATHER = 7  # low pixels over which the network's picture fades into the quick one
_FADE = 0.25  # by which a tile's weight changes in one frame
_LOYALTY = 0.5  # how much more a tile must promise to take the place of another


class TileBudget:
    def __init__(self, size: Size, whole: bool) -> None:
        """With `whole`, the frame is one tile."""
        self.size, area = size, size[0] * size[1]
        self.tiles = [Tile(Box(0, 0, *size), Box(0, 0, *size))]
        if not whole and area >= _LEAST_TILED:
            self.tiles = cut_in_pairs(size, min(_AREA, area // 4 + 1), _MARGIN)
        self._weights: np.ndarray | None = None

    def count(self, effort: float) -> int:
        return int(effort * len(self.tiles) + 0.5)

    def choose(self, effort: float, low: CameraFrame, taken: np.ndarray | float) -> list[Tile]:
        """`taken` is the share of a reference's detail that the quick picture has at each pixel."""
        count, before = self.count(effort), self._weights
        if count in (0, len(self.tiles)):
            weights = np.full(len(self.tiles), min(count, 1), np.float32)
        else:
            # The network gains most at edges, and far more where no reference sharpens them.
            edges = cv2.convertScaleAbs(cv2.Laplacian(low.grey, cv2.CV_16S)) * np.float32(
                1.2 - taken
            )
            gains = np.array([cv2.mean(tile.kept.of(edges))[0] for tile in self.tiles])
            gains *= 1 if before is None else 1 + _LOYALTY * (before > 0)
            order = np.argsort(-gains, kind="stable")
            wanted = np.isin(np.arange(len(gains)), order[:count])
            before = wanted if before is None else before
            weights = np.clip(before + np.where(wanted, _FADE, -_FADE), 0, 1)
            # A tile that is fading out keeps its place until it has.
            order = order[np.lexsort((before[order] <= 0, weights[order] <= 0))]
            weights[order[count:]] = 0
        self._weights = weights
        return [tile for tile, weight in zip(self.tiles, weights) if weight > 0]

    def mask(self) -> np.ndarray:
        """The weight of the network's picture at each low pixel, 0 outside the chosen tiles."""
        assert self._weights is not None
        mask = np.empty(self.size[::-1], np.float32)
        for tile, weight in zip(self.tiles, self._weights):
            tile.kept.of(mask)[...] = weight
        inner = cv2.erode(mask, np.ones((_FEATHER + 2,) * 2, np.uint8))
        return cv2.blur(inner, (_FEATHER, _FEATHER))
