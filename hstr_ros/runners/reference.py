"""A reference that is ready for a model. Nothing here changes once it is made."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np

from hstr_ros.core import optics
from hstr_ros.core.coverage import density_of, footprint
from hstr_ros.core.frames import CameraFrame
from hstr_ros.core.images import is_grey, resize_matrix, size_of, thumbnail, to_unit_square
from hstr_ros.kernels import filters
from hstr_ros.kernels.align import with_next_row
from hstr_ros.kernels.warp import Warper


class ReferencePixels:
    """A sharp picture in the low camera's colours, and copies that are made when first needed.

    `provenance` says of each pixel whether it was SEEN by a reference camera, CARRIED from an
    earlier output, or is empty (0), or a blend of those. None means that all were SEEN.
    """

    def __init__(
        self, sharp: np.ndarray, blur: float, density: float, provenance: np.ndarray | None = None
    ) -> None:
        self.warp = Warper(sharp)
        self.sharp, self.blur, self.provenance = self.warp.image, blur, provenance
        self._taps = optics.taps_at(blur, round(density, 1))

    @cached_property
    def is_grey(self) -> bool:
        return is_grey(self.sharp)

    @cached_property
    def grey(self) -> np.ndarray:
        return cv2.cvtColor(self.sharp, cv2.COLOR_BGR2GRAY)

    @cached_property
    def blurred(self) -> np.ndarray:
        """With the low camera's blur, at the same size."""
        return filters.blur(self.sharp, self._taps)

    @cached_property
    def blurred_grey(self) -> np.ndarray:
        return filters.blur(self.grey, self._taps)

    @cached_property
    def blurred_rows(self) -> np.ndarray:
        return with_next_row(self.blurred_grey)

    @cached_property
    def detail(self) -> np.ndarray:
        """The size of what that blur removes, at a fraction of the resolution."""
        detail = cv2.absdiff(self.grey[::5], self.blurred_grey[::5])
        return cv2.resize(detail, (len(detail[0]) // 2 + 1, len(detail)))


class Thumbnail(NamedTuple):
    """What a mosaic needs of a reference, at the size of its low frame's thumbnail."""

    view: np.ndarray
    inside: np.ndarray
    sharpness: np.ndarray  # the mean size of its detail around each pixel, in grey levels


@dataclass(frozen=True, eq=False)
class AlignedReference:
    pixels: ReferencePixels
    stamp: float  # on the low camera's clock
    to_low: np.ndarray  # the homography from its pixels to those of `low`
    low: CameraFrame  # the frame that it is aligned with
    merged: tuple[AlignedReference, ...] = ()

    @classmethod
    def of(
        cls,
        sharp: np.ndarray,
        stamp: float,
        to_low: np.ndarray,
        low: CameraFrame,
        blur: float,
        provenance: np.ndarray | None = None,
    ) -> AlignedReference:
        density = density_of(to_low, size_of(sharp))
        return cls(ReferencePixels(sharp, blur, density, provenance), stamp, to_low, low)

    def moved(self, motion: np.ndarray, low: CameraFrame) -> AlignedReference:
        """The same pixels over another frame, to which `motion` leads from its own."""
        return replace(self, to_low=motion @ self.to_low, low=low)

    @property
    def parts(self) -> tuple[AlignedReference, ...]:
        """Each camera's own reference within it, the widest first."""
        return self.merged or (self,)

    @cached_property
    def density(self) -> float:
        """Its pixels across a low pixel."""
        return density_of(self.to_low, size_of(self.pixels.sharp))

    @cached_property
    def inside(self) -> np.ndarray:
        """1 at each low pixel that a reference camera has seen."""
        sizes = size_of(self.pixels.sharp), size_of(self.low.image)
        return footprint(sizes[0], self.to_low, sizes[1], self.pixels.provenance)

    @cached_property
    def thumbnail(self) -> Thumbnail:
        size, pixels = size_of(self.low.thumbnail), self.pixels
        to_small = resize_matrix(size_of(self.low.grey), size) @ self.to_low
        inside = footprint(size_of(pixels.sharp), to_small, size, pixels.provenance)
        to_small = to_small @ resize_matrix(size_of(pixels.detail), size_of(pixels.sharp))
        detail = cv2.warpPerspective(pixels.detail, to_small, size) * inside
        total, share = (cv2.boxFilter(x, cv2.CV_32F, (13, 13)) for x in (detail, inside))
        return Thumbnail(thumbnail(self.view), inside, total / (share + 1e-3))

    @cached_property
    def view(self) -> np.ndarray:
        """The grey low frame with the blurred reference over it, so flow meets no false edge."""
        grey, size, provenance = self.low.grey, size_of(self.low.image), self.pixels.provenance
        view = cv2.warpPerspective(
            self.pixels.blurred_grey,
            self.to_low,
            size,
            grey.copy(),
            borderMode=cv2.BORDER_TRANSPARENT,
        )
        if provenance is None:
            return view
        filled = cv2.warpPerspective(provenance, self.to_low, size, flags=cv2.INTER_NEAREST)
        return cv2.copyTo(view, filled, grey.copy())

    @cached_property
    def to_reference(self) -> np.ndarray:
        """The inverse of `to_low`, scaled so that the reference has a positive depth."""
        width, height = size_of(self.pixels.sharp)
        return np.linalg.inv(self.to_low) * (self.to_low[2] @ (width / 2, height / 2, 1))

    @property
    def to_grid(self) -> np.ndarray:
        """From low pixels to sampling coordinates in the reference, as graphs take it."""
        matrix = to_unit_square(size_of(self.pixels.sharp)) @ self.to_reference
        return matrix.astype(np.float32)[None]
