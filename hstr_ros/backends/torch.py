"""Eager float32 PyTorch on the CPU: the source that other backends are compared with."""

from __future__ import annotations

from typing import Any, Mapping

import torch

from hstr_ros.backends.base import Backend
from hstr_ros.networks import from_weights
from hstr_ros.weights import Weights


class Torch(Backend):
    note = "torch on the CPU, eager float32"

    def __init__(self, weights: Weights) -> None:
        super().__init__(weights)
        self._graphs = from_weights(weights).graphs()

    def run(self, graph: str, inputs: Mapping[str, Any], keep: bool = False) -> dict[str, Any]:
        module = self._graphs[graph]
        with torch.inference_mode():
            outputs = module(*(torch.from_numpy(inputs[name].copy()) for name in module.inputs))
        return {name: value.contiguous().numpy() for name, value in zip(module.outputs, outputs)}
