"""A backend that notes what another is given: for training, and for building engines."""

from __future__ import annotations

from typing import Any, Mapping

import numpy as np

from hstr_ros.backends.base import Backend


class Recorder(Backend):
    whole_frames = True

    def __init__(self, backend: Backend) -> None:
        super().__init__(backend.weights)
        self._backend, self.note, self.name = backend, backend.note, backend.name
        self.calls: list[tuple[str, dict[str, np.ndarray]]] = []  # each graph run, with its inputs

    def run(self, graph: str, inputs: Mapping[str, Any], keep: bool = False) -> dict[str, Any]:
        arrays = {n: x if isinstance(x, np.ndarray) else self.fetch(x) for n, x in inputs.items()}
        self.calls.append((graph, arrays))
        return self._backend.run(graph, inputs, keep)

    def fetch(self, kept: Any) -> np.ndarray:
        return self._backend.fetch(kept)
