"""A cached reference, as it came and as it is prepared for a model."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import cv2
import numpy as np

from hstr_ros.core.coverage import SEEN, density_of, footprint
from hstr_ros.core.frames import CameraFrame
from hstr_ros.core.images import resize_matrix, size_of, to_unit_square
from hstr_ros.fusion.view import View


@dataclass(eq=False)
class Reference:
    image: np.ndarray
    stamp: float  # on its own camera's clock
    arrival: int  # how many low frames had been fused when it came
    homography: np.ndarray | None = None  # its pixels to low pixels, once known
    settled: bool = False  # compared with its own low frame, or refused for good
    misses: int = 0  # low frames in a row that took nothing from it
    prepared: AlignedReference | None = None
    view: View | None = None  # that `prepared` is placed in
    cut_for: View | None = None  # that its pixels were cut for
    matched_to: CameraFrame | None = None  # the frame whose colours they have

    def unsettle(self) -> None:
        self.homography = self.prepared = self.view = None
        self.settled, self.misses = False, 0


@dataclass(eq=False)
class AlignedReference:
    """A reference in the low camera's colours, with no more pixels than the output can use."""

    stamp: float  # on the low camera's clock
    sharp: np.ndarray
    soft: np.ndarray  # `sharp` with the low camera's blur
    blur: float
    to_low: np.ndarray  # pixels of `sharp` to those of `low`
    low: CameraFrame  # the frame that it is laid over
    # For each pixel: SEEN by a reference, CARRIED from an output, 0 for nothing, or a blend.
    origin: np.ndarray | None = None  # None where all are SEEN
    merged: tuple[AlignedReference, ...] = ()
    tensors: Any = None  # whatever the model makes of it

    def moved(self, motion: np.ndarray, low: CameraFrame) -> AlignedReference:
        """The same pixels over another frame, to which `motion` leads from its own."""
        return replace(self, to_low=motion @ self.to_low, low=low)

    def each_origin(self) -> np.ndarray:
        """`origin`, even where all are SEEN."""
        return np.full(self.sharp.shape[:2], SEEN, np.uint8) if self.origin is None else self.origin

    @property
    def parts(self) -> tuple[AlignedReference, ...]:
        """Each camera's own reference within it, the widest first."""
        return self.merged or (self,)

    @cached_property
    def density(self) -> float:
        """Its pixels across a low pixel."""
        return density_of(self.to_low, size_of(self.sharp))

    @cached_property
    def inside(self) -> np.ndarray:
        """1 at each low pixel that a reference covers."""
        return footprint(size_of(self.sharp), self.to_low, size_of(self.low.image), self.origin)

    @cached_property
    def sharpness(self) -> np.ndarray:
        """The mean size of its detail around each low pixel, in grey levels."""
        detail = cv2.absdiff(self.sharp[::3], self.soft[::3])
        detail = cv2.blur(cv2.extractChannel(detail, 1), (3, 1))
        to_low = self.to_low @ resize_matrix(size_of(detail), size_of(self.sharp))
        detail = cv2.warpPerspective(detail, to_low, size_of(self.inside)) * self.inside
        total, share = (cv2.boxFilter(x, cv2.CV_32F, (13, 13)) for x in (detail, self.inside))
        return total / (share + 1e-3)

    @cached_property
    def view(self) -> np.ndarray:
        """The low frame in grey, with `soft` over it. So the flow meets no false edge."""
        grey, size = self.low.grey, size_of(self.low.image)
        soft = cv2.cvtColor(self.soft, cv2.COLOR_BGR2GRAY)
        view = cv2.warpPerspective(
            soft, self.to_low, size, grey.copy(), borderMode=cv2.BORDER_TRANSPARENT
        )
        if self.origin is None:
            return view
        origin = cv2.warpPerspective(self.origin, self.to_low, size, flags=cv2.INTER_NEAREST)
        return cv2.copyTo(view, origin, grey.copy())

    @cached_property
    def lookup(self) -> np.ndarray:
        """The homography from low pixels to sampling coordinates in `sharp`, as graphs take it."""
        size = size_of(self.sharp)
        middle = self.to_low @ (size[0] / 2, size[1] / 2, 1)
        matrix = to_unit_square(size) @ np.linalg.inv(self.to_low) * middle[2]
        return matrix.astype(np.float32)[None]
