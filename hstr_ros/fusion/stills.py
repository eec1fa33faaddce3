"""Fuse photographs: one wide, and any number of narrow ones."""

from __future__ import annotations

from typing import Sequence

import numpy as np

from hstr_ros.errors import HstrError
from hstr_ros.fusion.fuser import Fuser
from hstr_ros.fusion.reference import footprint
from hstr_ros.fusion.tiles import cut
from hstr_ros.images import size_of
from hstr_ros.registration import register
from hstr_ros.registration.geometry import translation

MAX_OUTPUT = 2**28  # pixels: a 16-megapixel photograph at scale 4
_TILE, _MARGIN = 640, 32


def fuse_stills(
    fuser: Fuser, wide: np.ndarray, narrow: Sequence[np.ndarray]
) -> tuple[np.ndarray, float, list[bool]]:
    """`wide` at the fuser's scale, its coverage, and whether each narrow picture was registered."""
    scale, (width, height) = fuser.scale, size_of(wide)
    if scale**2 * width * height > MAX_OUTPUT:
        raise HstrError(
            f"the output would be {scale * width}x{scale * height}, which is over "
            f"{MAX_OUTPUT // 10**6} megapixels: use a lower --scale, or a smaller wide picture"
        )
    found = [register(image, wide) for image in narrow]
    placed = [(image, each.homography) for image, each in zip(narrow, found) if each]
    masks = [footprint(size_of(image), matrix, (width, height)) for image, matrix in placed]
    # The tiles with most overlap go first, so that the rest know the wide camera's blur.
    tiles = cut((width, height), _TILE, _MARGIN)
    tiles.sort(key=lambda tile: -sum(np.count_nonzero(tile.box.of(mask)) for mask in masks))
    picture, coverage = np.empty((scale * height, scale * width, 3), np.uint8), 0.0
    fuser.reset()
    for number, tile in enumerate(tiles):
        stamp = 2 * fuser.max_age * number  # too far apart to pass for a video
        for camera, ((image, matrix), mask) in enumerate(zip(placed, masks)):
            if tile.box.of(mask).any():
                shifted = translation(-tile.box.x, -tile.box.y) @ matrix
                fuser.add_reference(image, stamp, str(camera), shifted)
        frame = fuser.fuse(tile.box.of(wide), stamp)
        tile.paste(frame.image, picture, scale)
        coverage += frame.coverage * tile.kept.width * tile.kept.height / (width * height)
    return picture, coverage, [each is not None for each in found]
