"""Feeding the `lite` model's graphs."""

from __future__ import annotations

from typing import Any, Sequence

import numpy as np

from hstr_ros.backends import Backend
from hstr_ros.fusion.flow import Flow
from hstr_ros.fusion.history import History, Low
from hstr_ros.fusion.reference import Prepared

_TAKEN = 0.15  # the least share of a reference's detail that counts towards coverage


class LiteRunner:
    def __init__(self, backend: Backend, scale: int) -> None:
        self.backend, self._scale, self._flow = backend, scale, Flow()
        for graph in "prepare", *map(self._graph, range(3)):
            backend.warm(graph)

    def _graph(self, sides: int) -> str:
        return f"fuse{sides}_x{self._scale}"

    def fuse(
        self, low: Low, sides: Sequence[Prepared], blur: float, history: History
    ) -> tuple[np.ndarray, float]:
        """The picture and its coverage, from no reference, one or two (the nearer first)."""
        inputs: dict[str, Any] = {"low": low.image[None], "blur": np.array([blur], np.float32)}
        for number, side in enumerate(sides):
            if side.tensors is None:
                images = {"sharp_image": side.sharp[None], "soft_image": side.soft[None]}
                side.tensors = self.backend.run("prepare", images, keep=True)
            flow = self._flow(low.grey, side.view)
            values = {**side.tensors, "flow": flow[None], "homography": side.lookup()}
            inputs.update((f"{name}{number}", value) for name, value in values.items())
        outputs = self.backend.run(self._graph(len(sides)), inputs)
        return outputs["image"][0], float(np.mean(outputs["taken"] > _TAKEN))
