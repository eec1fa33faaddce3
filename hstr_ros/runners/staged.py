"""Feeding a model that has `lite` as its base, and then a stage that corrects it in tiles."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Sequence

import cv2
import numpy as np

from hstr_ros.backends import Backend
from hstr_ros.core.frames import CameraFrame, History
from hstr_ros.core.homography import translation
from hstr_ros.core.images import size_of
from hstr_ros.core.optics import CELL
from hstr_ros.core.tiles import cut
from hstr_ros.fusion.backdrop import Backdrop
from hstr_ros.fusion.reference import AlignedReference
from hstr_ros.fusion.trust import MIN_COVERAGE
from hstr_ros.runners.lite import FlowInto, LiteRunner
from hstr_ros.runners.stage import MARGIN, TILE, Inputs

# Past this many low pixels the base too runs in tiles, as it takes 3 kB for each.
_WHOLE, _BASE_TILE, _BASE_MARGIN = 640 * 480, 320, 24


class StagedRunner(ABC):
    carry_every = 1e-3  # on every frame
    base_sees_references = True

    def __init__(self, backend: Backend, scale: int, flow_into: FlowInto | None = None) -> None:
        self.backend, self._scale = backend, scale
        self._base = LiteRunner(backend, scale, flow_into)

    def fuse(
        self, low: CameraFrame, sides: Sequence[AlignedReference], blur: float, history: History
    ) -> tuple[np.ndarray, float]:
        """The picture and its coverage, from no reference, one or two (the nearer first)."""
        base, coverage = self._run_base(low, sides, blur, history)
        if sides and coverage < MIN_COVERAGE:  # the Fuser will ask again, without them
            return base, coverage
        if sides and not self.base_sees_references:
            base, _ = self._run_base(low, [], blur, history)
        self._last = base, blur
        width, height = size_of(low.image)
        full = cv2.resize(base, (CELL * width, CELL * height), interpolation=cv2.INTER_CUBIC)
        picture = self._correct(full, low, sides, blur, history)
        if picture.shape != base.shape:  # only the change is resampled, and the base stays sharp
            change = cv2.subtract(picture, full, dtype=cv2.CV_16S)
            change = cv2.resize(change, size_of(base), interpolation=cv2.INTER_AREA)
            picture = cv2.add(base, change, dtype=cv2.CV_8U)
        return picture, coverage

    @abstractmethod
    def _correct(
        self,
        base: np.ndarray,
        low: CameraFrame,
        sides: Sequence[AlignedReference],
        blur: float,
        history: History,
    ) -> np.ndarray:
        """A better picture than `base`. Both are `CELL` times the low frame's size."""

    def backdrop(self, picture: np.ndarray, low: CameraFrame) -> Backdrop:
        """The base is what takes it, and knows only its own kind."""
        base, blur = self._last
        return Backdrop(base, low, lambda: self._run_base(low, [], blur, History())[0])

    def _run_base(
        self, low: CameraFrame, sides: Sequence[AlignedReference], blur: float, history: History
    ) -> tuple[np.ndarray, float]:
        if low.grey.size <= _WHOLE:
            return self._base.fuse(low, sides, blur, history)
        (width, height), scale, coverage = size_of(low.image), self._scale, 0.0
        picture = np.empty((scale * height, scale * width, 3), np.uint8)
        for tile in cut((width, height), _BASE_TILE, _BASE_MARGIN):
            box = tile.box
            part = CameraFrame(box.of(low.image).copy(), box.of(low.grey).copy(), low.stamp)
            shift = translation(-box.x, -box.y)
            moved = [
                side.moved(shift, replace(part, grey=box.of(side.low.grey).copy()))
                for side in sides
            ]
            result, share = self._base.fuse(part, moved, blur, history)
            for side, each in zip(sides, moved):
                side.tensors = each.tensors
            tile.paste(result, picture, scale)
            coverage += tile.share(share, sides[0].inside) if sides else 0
        return picture, coverage

    def _refine(self, inputs: Inputs) -> np.ndarray:
        width, height = size_of(inputs.planes["low"])
        picture = np.empty((CELL * height, CELL * width, 3), np.uint8)
        for tile in cut((width, height), TILE, MARGIN):
            outputs = self.backend.run(inputs.graph, inputs.crop(tile.box))
            if not np.isfinite(outputs["level"]).all():
                raise FloatingPointError
            tile.paste(outputs["image"][0], picture, CELL)
        return picture
