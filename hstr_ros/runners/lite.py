"""Feeding the `lite` model's graphs."""

from __future__ import annotations

from typing import Any, Callable, Mapping, Sequence

import cv2
import numpy as np

from hstr_ros.backends import Backend
from hstr_ros.core.flow import Flow
from hstr_ros.core.frames import CameraFrame, History
from hstr_ros.core.homography import translation
from hstr_ros.core.tiles import Box
from hstr_ros.fusion.backdrop import Backdrop
from hstr_ros.fusion.reference import AlignedReference
from hstr_ros.runners.overlap import find_overlap

_TAKEN = 0.1  # the least share of a reference's detail that counts towards coverage
_CORRELATION = 0.2  # another scene gives under 0.1, and strong ripples over 0.3
_EDGE = 16  # the Laplacian, in grey levels, above which a low pixel shows more than noise
_ROOMY = 10_000  # low pixels. With fewer the quick flow loses fast cars, and saves little.

FlowInto = Callable[[AlignedReference, CameraFrame], np.ndarray]


class LiteRunner:
    carry_every = 0.15

    def __init__(self, backend: Backend, scale: int, flow_into: FlowInto | None = None) -> None:
        """`flow_into` replaces the coarse flow, for graphs that do not refine it."""
        self.backend, self._scale, self._flow_into = backend, scale, flow_into
        self._thorough, self._quick = Flow(), Flow(stride=5, steps=24)
        self._blur = 0.0  # of the last frame
        backend.warm("prepare")
        for graph in map(self._graph, range(3)):
            backend.allow_tiles(graph, _crop)
            backend.warm(graph)

    def _graph(self, sides: int) -> str:
        return f"fuse{sides}_x{self._scale}"

    def _coarse(self, low: CameraFrame) -> Flow:
        return self._thorough if low.grey.size < _ROOMY else self._quick

    def backdrop(self, picture: np.ndarray, low: CameraFrame) -> Backdrop:
        blur = self._blur
        # A copy, since callers may draw on theirs.
        return Backdrop(picture.copy(), low, lambda: self.backend.fetch(self.upscale(low, blur))[0])

    def fuse(
        self, low: CameraFrame, sides: Sequence[AlignedReference], blur: float, history: History
    ) -> tuple[np.ndarray, float]:
        """The picture and its coverage, from no reference, one or two (the nearer first)."""
        inputs, self._blur = _inputs(low, blur), blur
        for number, side in enumerate(sides):
            if side.tensors is None:
                side.tensors = self.backend.run("prepare", _images(side), keep=True)
            into = self._flow_into
            flow = into(side, low) if into else self._coarse(low)(low.grey, side.view)
            values = {**side.tensors, "flow": flow[None], "homography": side.lookup}
            inputs.update((f"{name}{number}", value) for name, value in values.items())
        outputs = self.backend.run(self._graph(len(sides)), inputs)
        if not np.isfinite(outputs["taken"]).all():
            raise FloatingPointError
        taken = outputs["taken"][0, 0]
        matched = any(self._matches(low, side, taken) for side in sides)
        return outputs["image"][0], matched * float(np.count_nonzero(taken > _TAKEN) / taken.size)

    def _matches(self, low: CameraFrame, side: AlignedReference, taken: np.ndarray) -> bool:
        """Any two blank areas agree, so a doubtful reference is judged by the frame's edges."""
        edges = cv2.convertScaleAbs(cv2.Laplacian(low.grey, cv2.CV_16S)) > _EDGE
        edges &= side.inside > 0
        count = np.count_nonzero(edges)
        if count < 50 or np.count_nonzero(edges & (taken > 0.4)) > count / 4:
            return True
        return bool(find_overlap(low.grey, side.view, side.inside, self._coarse(low), _CORRELATION))

    def upscale(self, low: CameraFrame, blur: float) -> Any:
        """The picture from no reference, as a batch of one that stays on the backend's device."""
        return self.backend.run(self._graph(0), _inputs(low, blur), keep=True)["image"]


def _crop(inputs: Mapping[str, Any], box: Box) -> dict[str, Any]:
    """A tile sees the whole of each reference, so no motion takes its ground out of reach."""
    tile = dict(inputs)
    for name, value in inputs.items():
        if name.startswith(("low", "flow")):
            tile[name] = np.ascontiguousarray(box.of(value[0]))[None]
        elif name.startswith("homography"):
            tile[name] = (value @ translation(box.x, box.y)).astype(np.float32)
    return tile


def _images(side: AlignedReference) -> dict[str, np.ndarray]:
    images = {"sharp": side.sharp, "soft": side.soft, "origin": side.each_origin()[..., None]}
    return {f"{name}_image": np.ascontiguousarray(image[None]) for name, image in images.items()}


def _inputs(low: CameraFrame, blur: float) -> dict[str, Any]:
    return {"low": low.image[None], "blur": np.array([blur], np.float32)}
