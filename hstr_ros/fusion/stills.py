"""Fuse photographs: one wide, and any number of narrow ones."""

from __future__ import annotations

from typing import Any, Sequence

import numpy as np

from hstr_ros.core.coverage import density_of, footprint
from hstr_ros.core.homography import translation
from hstr_ros.core.images import size_of
from hstr_ros.core.optics import SCALES
from hstr_ros.core.tiles import cut
from hstr_ros.errors import HstrError
from hstr_ros.fusion.camera_set import MAX_CAMERAS
from hstr_ros.fusion.fuser import AUTO, Fuser
from hstr_ros.registration import register

MAX_OUTPUT = 2**28  # pixels: a 16-megapixel photograph at scale 4
_TILE, _MARGIN = 640, 32


def nearest_scale(resolution_ratio: float) -> int:
    return min(SCALES, key=lambda scale: abs(scale - resolution_ratio))


def fuse_stills(
    wide: np.ndarray, narrow: Sequence[np.ndarray], scale: int | str = 4, **options: Any
) -> tuple[np.ndarray, float, list[bool]]:
    """The sharp picture, its coverage, and whether each narrow picture was registered.

    `options` are the Fuser's model, weights, backend and effort.
    """
    if len(narrow) > MAX_CAMERAS:
        raise HstrError(f"there are {len(narrow)} narrow pictures: use at most {MAX_CAMERAS}")
    found = [register(image, wide) for image in narrow]
    placed = [(image, each.homography) for image, each in zip(narrow, found) if each]
    if scale == AUTO:  # chosen here, since every tile must have the same
        ratios = [density_of(matrix, size_of(image)) for image, matrix in placed]
        scale = nearest_scale(max(ratios, default=0))
    fuser = Fuser(scale=scale, max_age=1, **options)
    scale, (width, height) = fuser.scale, size_of(wide)
    if scale**2 * width * height > MAX_OUTPUT:
        raise HstrError(
            f"the output would be {scale * width}x{scale * height}, which is over "
            f"{MAX_OUTPUT // 10**6} megapixels: use a lower --scale, or a smaller wide picture"
        )
    masks = [footprint(size_of(image), matrix, (width, height)) for image, matrix in placed]
    reach = sum(masks, np.zeros((height, width), np.uint8))
    # The tiles with most overlap go first, so that the rest know the wide camera's blur.
    tiles = cut((width, height), _TILE, _MARGIN)
    tiles.sort(key=lambda tile: -np.count_nonzero(tile.box.of(reach)))
    picture, coverage = np.empty((scale * height, scale * width, 3), np.uint8), 0.0
    for number, tile in enumerate(tiles):
        stamp = 5.0 * number  # too far apart to pass for a video
        for camera, ((image, matrix), mask) in enumerate(zip(placed, masks)):
            if tile.box.of(mask).any():
                shifted = translation(-tile.box.x, -tile.box.y) @ matrix
                fuser.add_reference(image, stamp, str(camera), shifted)
        frame = fuser.fuse(tile.box.of(wide), stamp)
        tile.paste(frame.image, picture, scale)
        coverage += tile.share(frame.coverage, reach)
    return picture, coverage, [each is not None for each in found]
