"""PyTorch: `torch` on the CPU, with which the others are compared, and `cuda` on a GPU."""

from __future__ import annotations

from contextlib import contextmanager, nullcontext
from typing import Any, Callable, Iterator, Mapping

import numpy as np
import torch
from torch import Tensor

from hstr_ros.backends import gpu
from hstr_ros.backends.base import Backend
from hstr_ros.backends.cuda_graphs import CudaGraphs
from hstr_ros.backends.gpu_operators import GpuOperators
from hstr_ros.core.weights import Weights
from hstr_ros.errors import HstrError
from hstr_ros.networks import from_weights


class Torch(Backend):
    name, note = "torch", "torch on the CPU, eager float32"

    def __init__(self, weights: Weights, on_gpu: bool = False) -> None:
        super().__init__(weights)
        self.network = from_weights(weights)
        self.graphs, self._cuda_graphs = self.network.graphs(), CudaGraphs()
        if on_gpu:
            self._move_to_gpu()

    @contextmanager
    def working(self) -> Iterator[None]:
        with gpu.working() if self.on_gpu else nullcontext(), torch.inference_mode():
            yield

    def run(self, graph: str, inputs: Mapping[str, Any], keep: bool = False) -> dict[str, Any]:
        given = {name: inputs[name] for name in self.graphs[graph].inputs}
        arrays = {name: value for name, value in given.items() if isinstance(value, np.ndarray)}
        with self.working():
            outputs = self._compute(graph, {**given, **self._upload(arrays)})
            return outputs if keep else self._download(outputs)

    def fetch(self, kept: Tensor) -> np.ndarray:
        """A copy, so that a caller who keeps many frames does not hold pinned memory."""
        with self.working():
            return self._download({"kept": kept})["kept"].copy()

    def _move_to_gpu(self) -> None:
        self.name, self.on_gpu, self.whole_frames = "cuda", True, True
        self.note = f"cuda on {gpu.name()}, with float16 convolutions"
        self.operators = GpuOperators(self._cuda_graphs)
        try:
            with gpu.working():
                self.network.requires_grad_(False).to(gpu.DEVICE)
        except MemoryError as error:
            raise HstrError(str(error)) from None
        for name, module in self.network.named_modules():
            if name.rpartition(".")[2] in self.network.half_modules:
                module.forward = _in_half(module.forward)

    def _compute(self, graph: str, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        module = self.graphs[graph]
        return dict(zip(module.outputs, self._cuda_graphs.run(module, *inputs.values())))

    def _upload(self, arrays: Mapping[str, np.ndarray]) -> dict[str, Tensor]:
        if self.on_gpu:
            return gpu.upload(arrays) if arrays else {}
        return {name: torch.from_numpy(array.copy()) for name, array in arrays.items()}

    def _download(self, tensors: Mapping[str, Tensor]) -> dict[str, np.ndarray]:
        if self.on_gpu:
            return gpu.download(tensors)
        return {name: tensor.numpy().copy() for name, tensor in tensors.items()}


def _in_half(forward: Callable[..., Any]) -> Callable[..., Any]:
    """Compute in float16 but return float32, so that coordinates made from the result are exact."""

    def run(*args: Any, **kwargs: Any) -> Any:
        with torch.autocast(gpu.DEVICE.type, torch.float16):
            return _widen(forward(*args, **kwargs))

    return run


def _widen(result: Any) -> Any:
    if isinstance(result, Tensor):
        return result.float() if result.dtype == torch.float16 else result
    return [_widen(each) for each in result]
