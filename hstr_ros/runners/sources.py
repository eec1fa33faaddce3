"""The sharp pictures that `lite-large` draws on, and its refined flow into each."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple
from weakref import WeakKeyDictionary

import cv2
import numpy as np

from hstr_ros.backends import Backend
from hstr_ros.core.flow import Flow
from hstr_ros.core.frames import CameraFrame
from hstr_ros.core.homography import pixel_places
from hstr_ros.core.images import resize_matrix, sample, size_of
from hstr_ros.core.optics import CELL
from hstr_ros.fusion.reference import AlignedReference
from hstr_ros.runners.fine_flow import to_grey
from hstr_ros.runners.stage import lay


class Candidate(NamedTuple):
    picture: np.ndarray
    origin: np.ndarray  # at each low pixel, as `AlignedReference.origin`
    places: np.ndarray  # of the low pixels, in the source


class Source:
    """A sharp picture. A flow into it leads to where it lies over its own low frame."""

    def __init__(self, prepared: AlignedReference, backend: Backend, coarse: Flow) -> None:
        self.prepared = replace(prepared, tensors=None)
        self._backend, self._coarse = backend, coarse
        self._last_flow: tuple[CameraFrame, np.ndarray] | None = None
        self._low_size = width, height = size_of(prepared.low.grey)
        self._size = CELL * width, CELL * height
        self._to_laid = resize_matrix(self._low_size, self._size) @ prepared.to_low
        self.motions: WeakKeyDictionary[Source, np.ndarray] = WeakKeyDictionary()

    @cached_property
    def _origin(self) -> np.ndarray:
        return self.prepared.each_origin()

    @cached_property
    def grey(self) -> np.ndarray:
        """Over the enlarged low frame, so that the flow meets no false edge."""
        sharp, low = cv2.cvtColor(self.prepared.sharp, cv2.COLOR_BGR2GRAY), self.prepared.low
        whole = size_of(sharp) == self._size and self.prepared.origin is None
        if whole and np.allclose(self._to_laid, np.eye(3)):
            return sharp
        under = cv2.resize(low.grey, self._size, interpolation=cv2.INTER_CUBIC)
        reach = cv2.warpPerspective(
            self._origin, self._to_laid, self._size, None, cv2.INTER_NEAREST
        )
        return cv2.copyTo(lay(sharp, self.prepared.to_low, self._low_size), reach, under)

    @cached_property
    def _soft(self) -> np.ndarray:
        return to_grey(self.prepared.soft)[None, None]

    def flow_from(self, low: CameraFrame) -> np.ndarray:
        """At the low frame's size. The base and the candidates both ask for it."""
        if self._last_flow is None or self._last_flow[0] is not low:
            self._last_flow = low, self._locate(low)
        return self._last_flow[1]

    def _locate(self, low: CameraFrame) -> np.ndarray:
        inputs = {
            "low_grey": to_grey(low.image)[None, None],
            "soft": self._soft,
            "flow": self._coarse(low.grey, self.prepared.view)[None],
            "homography": self.prepared.lookup,
        }
        flow = self._backend.run("locate", inputs)["refined"][0]
        if not np.isfinite(flow).all():
            raise FloatingPointError
        return flow

    def full_flow_from(self, low: CameraFrame) -> np.ndarray:
        return cv2.resize(CELL * self.flow_from(low), self._size)

    def warp(self, flow: np.ndarray, how: int = cv2.INTER_CUBIC) -> Candidate:
        laid = pixel_places(self._size) + flow
        places = cv2.perspectiveTransform(laid, np.linalg.inv(self._to_laid))
        middles = cv2.resize(places, self._low_size)
        origin = cv2.remap(self._origin, middles, None, cv2.INTER_NEAREST)  # type: ignore[call-overload]
        return Candidate(sample(self.prepared.sharp, places, how), origin, middles)


class Sources:
    """One for each prepared picture, for as long as that is in use."""

    def __init__(self, backend: Backend) -> None:
        self._backend, self._coarse = backend, Flow()
        self._known: WeakKeyDictionary[AlignedReference, Source] = WeakKeyDictionary()
        backend.warm("locate")

    def of(self, prepared: AlignedReference) -> Source:
        if prepared not in self._known:
            self._known[prepared] = Source(prepared, self._backend, self._coarse)
        return self._known[prepared]

    def flow_into(self, prepared: AlignedReference, low: CameraFrame) -> np.ndarray:
        return self.of(prepared).flow_from(low)
