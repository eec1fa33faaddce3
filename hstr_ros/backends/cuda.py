"""PyTorch on an NVIDIA GPU, for computers without TensorRT."""

from __future__ import annotations

from typing import Any, Callable, Mapping

import numpy as np
import torch
from torch import Tensor

from hstr_ros.backends import gpu
from hstr_ros.backends.torch import Torch
from hstr_ros.core.weights import Weights


class Cuda(Torch):
    name, on_gpu, whole_frames = "cuda", True, True

    def __init__(self, weights: Weights) -> None:
        self.gpu = gpu.name()
        super().__init__(weights)
        self.note = f"cuda on {self.gpu}, with float16 convolutions"
        with gpu.working():
            self.network.requires_grad_(False).to(gpu.DEVICE)
        for name, module in self.network.named_modules():
            if name.rpartition(".")[2] in self.network.half_modules:
                module.forward = _in_half(module.forward)

    def run(self, graph: str, inputs: Mapping[str, Any], keep: bool = False) -> dict[str, Any]:
        with gpu.working():
            return super().run(graph, inputs, keep)

    def fetch(self, kept: Tensor) -> np.ndarray:
        with gpu.working():
            return super().fetch(kept)

    def _upload(self, arrays: Mapping[str, np.ndarray]) -> dict[str, Tensor]:
        return gpu.upload(arrays)

    def _download(self, tensors: Mapping[str, Tensor]) -> dict[str, np.ndarray]:
        return gpu.download(tensors)


def _in_half(forward: Callable[..., Any]) -> Callable[..., Any]:
    """Half precision ends with the module, so that it cannot spread to coordinates."""

    def run(*args: Any, **kwargs: Any) -> Any:
        with torch.autocast(gpu.DEVICE.type, torch.float16):
            return _widen(forward(*args, **kwargs))

    return run


def _widen(result: Any) -> Any:
    if isinstance(result, Tensor):
        return result.float() if result.dtype == torch.float16 else result
    return [_widen(each) for each in result]
