"""Eager float32 PyTorch on the CPU: the source that other backends are compared with."""

from __future__ import annotations

from typing import Any, Mapping

import numpy as np
import torch
from torch import Tensor

from hstr_ros.backends.base import Backend
from hstr_ros.core.weights import Weights
from hstr_ros.networks import from_weights


class Torch(Backend):
    name, note = "torch", "torch on the CPU, eager float32"

    def __init__(self, weights: Weights) -> None:
        super().__init__(weights)
        self.network = from_weights(weights)
        self.graphs = self.network.graphs()

    def run(self, graph: str, inputs: Mapping[str, Any], keep: bool = False) -> dict[str, Any]:
        given = {name: inputs[name] for name in self.graphs[graph].inputs}
        arrays = {name: value for name, value in given.items() if isinstance(value, np.ndarray)}
        with torch.inference_mode():
            outputs = self._compute(graph, {**given, **self._upload(arrays)})
            return outputs if keep else self._download(outputs)

    def fetch(self, kept: Tensor) -> np.ndarray:
        return self._download({"": kept})[""]

    def _compute(self, graph: str, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        module = self.graphs[graph]
        return dict(zip(module.outputs, module(*inputs.values())))

    def _upload(self, arrays: Mapping[str, np.ndarray]) -> dict[str, Tensor]:
        return {name: torch.from_numpy(array.copy()) for name, array in arrays.items()}

    def _download(self, tensors: Mapping[str, Tensor]) -> dict[str, np.ndarray]:
        return {name: tensor.numpy().copy() for name, tensor in tensors.items()}
