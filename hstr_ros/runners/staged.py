"""Feeding a model that has `lite` as its base, and then a stage that corrects it in tiles."""

from __future__ import annotations

from abc import abstractmethod

import cv2
import numpy as np

from hstr_ros.backends import Backend
from hstr_ros.core.images import size_of
from hstr_ros.core.optics import CELL
from hstr_ros.core.ports import MARGIN, TILE
from hstr_ros.core.tiles import cut
from hstr_ros.kernels import composite
from hstr_ros.runners import consistency
from hstr_ros.runners.base import FrameInputs, RecurrentState, Result, Runner, run_graph
from hstr_ros.runners.lite import FlowInto, LiteRunner
from hstr_ros.runners.stage import Inputs


class StagedRunner(Runner):
    carry_every = 1e-3  # on every frame
    base_sees_references = True

    def __init__(self, backend: Backend, scale: int, flow_into: FlowInto | None = None) -> None:
        super().__init__(backend, scale)
        self._base = LiteRunner(backend, scale, flow_into)

    def fuse(self, inputs: FrameInputs) -> Result:
        inputs = inputs._replace(effort=1)
        result = self._base.fuse(inputs)
        base, low = result.picture, inputs.low
        if result.confidence is None:
            inputs = inputs._replace(sides=())
        elif not self.base_sees_references:
            base = self._base.fuse(inputs._replace(sides=())).picture
        width, height = size_of(low.image)
        full = cv2.resize(base, (CELL * width, CELL * height), interpolation=cv2.INTER_CUBIC)
        picture = self._correct(full, inputs)
        if picture.shape != base.shape:  # only the change is resampled, and the base stays sharp
            change = cv2.subtract(picture, full, dtype=cv2.CV_16S)
            change = cv2.resize(change, size_of(base), interpolation=cv2.INTER_AREA)
            picture = cv2.add(base, change, dtype=cv2.CV_8U)
        if result.changed is not None:  # the stage must not bring back what the base left out
            picture = composite.blend(picture, base, result.changed)
        if not self.backend.weights.adapted:
            picture = consistency.back_project(picture, low, inputs.blur, None)
        return result._replace(picture=picture)

    def state(self) -> RecurrentState | None:
        """The base's own picture, since the base is what takes it, and learned on no other."""
        return self._base.state()

    @abstractmethod
    def _correct(self, base: np.ndarray, inputs: FrameInputs) -> np.ndarray:
        """A better picture than `base`. Both are `CELL` times the low frame's size."""

    def _refine(self, inputs: Inputs) -> np.ndarray:
        width, height = size_of(inputs.planes["low"])
        picture = np.empty((CELL * height, CELL * width, 3), np.uint8)
        for tile in cut((width, height), TILE, MARGIN):
            outputs = run_graph(self.backend, inputs.graph, inputs.crop(tile.box), check="level")
            tile.paste(outputs["image"][0], picture, CELL)
        return picture
