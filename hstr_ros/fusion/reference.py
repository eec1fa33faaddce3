"""A cached reference, as it came and as it is prepared for a model."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import cv2
import numpy as np

from hstr_ros.fusion.history import Low
from hstr_ros.images import Size, resize_matrix, size_of, to_unit_square
from hstr_ros.registration.geometry import corners, project, scale_of, translation

CARRIED, SEEN = 128, 255


@dataclass(eq=False)
class Reference:
    image: np.ndarray
    stamp: float
    arrival: int  # how many low frames had been fused when it came
    homography: np.ndarray | None = None  # its pixels to low pixels, once known
    settled: bool = False  # compared with its own low frame, or refused for good
    misses: int = 0  # low frames in a row that took nothing from it
    prepared: Prepared | None = None

    @property
    def area(self) -> float:
        """Roughly how many low pixels it spans."""
        size = size_of(self.image)
        scale = 0 if self.homography is None else magnification(self.homography, size)
        return size[0] * size[1] * scale**2


@dataclass(eq=False)
class Prepared:
    """A reference in the low camera's colours, with no more pixels than the output can use."""

    stamp: float
    sharp: np.ndarray
    soft: np.ndarray  # `sharp` with the low camera's blur
    blur: float
    from_source: np.ndarray  # the cached image's pixels to those of `sharp`
    to_low: np.ndarray = field(init=False)  # pixels of `sharp` to low pixels
    low: Low = field(init=False)  # the low frame nearest to it in time
    view: np.ndarray = field(init=False)  # that frame in grey, with `soft` over it
    inside: np.ndarray = field(init=False)  # 1 where it does lie over that frame
    tensors: Any = None  # whatever the model makes of it

    def place(self, homography: np.ndarray, low: Low) -> None:
        self.to_low, self.low = homography @ np.linalg.inv(self.from_source), low
        self.inside = footprint(size_of(self.sharp), self.to_low, size_of(low.image))
        # The low frame fills in around a narrow reference, so the flow meets no false edge.
        self.view = cv2.warpPerspective(
            cv2.cvtColor(self.soft, cv2.COLOR_BGR2GRAY),
            self.to_low,
            size_of(low.image),
            low.grey.copy(),
            borderMode=cv2.BORDER_TRANSPARENT,
        )

    def lookup(self) -> np.ndarray:
        """The homography from low pixels to sampling coordinates in `sharp`, as graphs take it."""
        size = size_of(self.sharp)
        middle = self.to_low @ (size[0] / 2, size[1] / 2, 1)
        matrix = to_unit_square(size) @ np.linalg.inv(self.to_low) * middle[2]
        return matrix.astype(np.float32)[None]


def magnification(homography: np.ndarray, size: Size) -> float:
    """Low pixels to a reference pixel. A beam splitter's reference is mirrored."""
    return max(scale_of(np.diag([sign, 1, 1]) @ homography, size) for sign in (1, -1))


def footprint(size: Size, homography: np.ndarray, low_size: Size) -> np.ndarray:
    """1 at each low pixel that an image of `size` covers."""
    ones = np.ones(size[::-1], np.uint8)
    return cv2.warpPerspective(ones, homography, low_size, flags=cv2.INTER_NEAREST)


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
