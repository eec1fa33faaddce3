"""Which part of the low frame a reference covers, and with how many pixels."""

from __future__ import annotations

import cv2
import numpy as np

from hstr_ros.core.homography import corners, project, scale_of, translation
from hstr_ros.core.images import Size, resize_matrix, size_of

# Levels of a provenance mask: a pixel from an earlier output, and one that a reference camera saw.
CARRIED, SEEN = 128, 255


def magnification(homography: np.ndarray, size: Size) -> float:
    """Low pixels to a reference pixel. A beam splitter's reference is mirrored."""
    return max(scale_of(np.diag([sign, 1, 1]) @ homography, size) for sign in (1, -1))


def density_of(homography: np.ndarray, size: Size) -> float:
    """A reference's pixels across a low pixel."""
    return 1 / max(magnification(homography, size), 1e-3)


def footprint(
    size: Size, homography: np.ndarray, low_size: Size, provenance: np.ndarray | None = None
) -> np.ndarray:
    """1 at each low pixel that an image of `size` covers with what a reference has seen."""
    if provenance is None:  # one pixel can stand for them all
        # It ends at their centres, so that a low pixel which is only half covered is left out.
        centres = translation(0.5, 0.5) @ resize_matrix((1, 1), (size[0] - 1, size[1] - 1))
        provenance, homography = np.full((1, 1), SEEN, np.uint8), homography @ centres
    reached = cv2.warpPerspective(provenance, homography, low_size, flags=cv2.INTER_NEAREST)
    return (reached > (CARRIED + SEEN) // 2).view(np.uint8)


def fit_to_output(
    image: np.ndarray, homography: np.ndarray, low_size: Size, scale: int
) -> tuple[np.ndarray, np.ndarray]:
    """Cut off what lies far outside the low view, and reduce what would alias in the output.

    Returns the image, and the matrix from the old pixels to the new.
    """
    matrix, size = np.eye(3), size_of(image)
    reach = corners(low_size) * 1.4 - 0.2 * np.array(low_size)
    inverse = np.linalg.inv(homography)
    depths = reach @ inverse[2, :2] + inverse[2, 2]
    if (depths * depths[0] > 0).all():
        outline = project(inverse, reach)
        (left, top), (right, bottom) = np.clip(
            [outline.min(0), outline.max(0) + 1], 0, size
        ).astype(int)
        if right - left > 8 and bottom - top > 8:
            image, matrix = image[top:bottom, left:right], translation(-left, -top)
    size = size_of(image)
    factor = scale * magnification(homography @ np.linalg.inv(matrix), size)
    if 0 < factor < 0.85:
        smaller = max(1, round(size[0] * factor)), max(1, round(size[1] * factor))
        image = cv2.resize(image, smaller, interpolation=cv2.INTER_AREA)
        matrix = resize_matrix(size, smaller) @ matrix
    return image, matrix
