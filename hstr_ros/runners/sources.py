"""The sharp pictures that `lite-large` draws on, and its refined flow into each."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple
from weakref import WeakKeyDictionary

import cv2
import numpy as np

from hstr_ros.backends import Backend
from hstr_ros.core.coverage import SEEN
from hstr_ros.core.flow import Flow
from hstr_ros.core.frames import CameraFrame
from hstr_ros.core.homography import pixel_places
from hstr_ros.core.images import resize_matrix, sample, size_of
from hstr_ros.core.optics import CELL
from hstr_ros.runners.base import run_graph
from hstr_ros.runners.fine_flow import to_grey
from hstr_ros.runners.reference import AlignedReference
from hstr_ros.runners.stage import warp_to_low


class Candidate(NamedTuple):
    picture: np.ndarray
    provenance: np.ndarray  # at each low pixel
    grid: np.ndarray  # where each low pixel lies in the source


class SharpSource:
    """A reference or an earlier output. Flows lead to it as warped onto its own low frame."""

    def __init__(self, reference: AlignedReference, backend: Backend, coarse: Flow) -> None:
        self.reference = replace(
            reference
        )  # a copy, so that `SharpSources` does not keep its key alive
        self._backend, self._coarse = backend, coarse
        self._last_flow: tuple[CameraFrame, np.ndarray] | None = None
        self._low_size = width, height = size_of(reference.low.grey)
        self._size = CELL * width, CELL * height
        self._to_full = resize_matrix(self._low_size, self._size) @ reference.to_low
        self.motions: WeakKeyDictionary[SharpSource, np.ndarray] = WeakKeyDictionary()

    @cached_property
    def _provenance(self) -> np.ndarray:
        pixels = self.reference.pixels
        return (
            np.full(pixels.sharp.shape[:2], SEEN, np.uint8)
            if pixels.provenance is None
            else pixels.provenance
        )

    @cached_property
    def grey(self) -> np.ndarray:
        """Warped, with the enlarged low frame around it, so that the flow meets no false edge."""
        sharp, low = self.reference.pixels.grey, self.reference.low
        whole = size_of(sharp) == self._size and self.reference.pixels.provenance is None
        if whole and np.allclose(self._to_full, np.eye(3)):
            return sharp
        under = cv2.resize(low.grey, self._size, interpolation=cv2.INTER_CUBIC)
        reach = cv2.warpPerspective(
            self._provenance, self._to_full, self._size, None, cv2.INTER_NEAREST
        )
        return cv2.copyTo(warp_to_low(sharp, self.reference.to_low, self._low_size), reach, under)

    @cached_property
    def _blurred(self) -> np.ndarray:
        return to_grey(self.reference.pixels.blurred)[None, None]

    def flow_from(self, low: CameraFrame) -> np.ndarray:
        """At the low frame's size. The base and the candidates both ask for it."""
        if self._last_flow is None or self._last_flow[0] is not low:
            self._last_flow = low, self._locate(low)
        return self._last_flow[1]

    def _locate(self, low: CameraFrame) -> np.ndarray:
        inputs = {
            "low_grey": to_grey(low.image)[None, None],
            "soft": self._blurred,
            "flow": self._coarse(low.grey, self.reference.view)[None],
            "homography": self.reference.to_grid,
        }
        return run_graph(self._backend, "locate", inputs, check="refined")["refined"][0]

    def full_flow_from(self, low: CameraFrame) -> np.ndarray:
        return cv2.resize(CELL * self.flow_from(low), self._size)

    def warp(self, flow: np.ndarray, how: int = cv2.INTER_CUBIC) -> Candidate:
        points = pixel_places(self._size) + flow
        grid = cv2.perspectiveTransform(points, np.linalg.inv(self._to_full))
        low_grid = cv2.resize(grid, self._low_size)
        provenance = cv2.remap(self._provenance, low_grid, None, cv2.INTER_NEAREST)  # type: ignore[call-overload]
        return Candidate(sample(self.reference.pixels.sharp, grid, how), provenance, low_grid)


class SharpSources:
    """One source for each reference, for as long as that is in use."""

    def __init__(self, backend: Backend) -> None:
        self._backend, self._coarse = backend, Flow()
        self._known: WeakKeyDictionary[AlignedReference, SharpSource] = WeakKeyDictionary()
        backend.warm("locate")

    def of(self, reference: AlignedReference) -> SharpSource:
        if reference not in self._known:
            self._known[reference] = SharpSource(reference, self._backend, self._coarse)
        return self._known[reference]

    def flow_into(self, low: CameraFrame, reference: AlignedReference) -> np.ndarray:
        return self.of(reference).flow_from(low).transpose(2, 0, 1)
