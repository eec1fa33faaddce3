"""Running an engine, by the calls that TensorRT 8.5 and 10 share."""

from __future__ import annotations

from typing import Mapping

import tensorrt as trt
import torch
from torch import Tensor

from hstr_ros.backends import gpu
from hstr_ros.errors import HstrError

_LOGGER = trt.Logger(trt.Logger.ERROR)  # TensorRT goes on using the first that it is given
_PIXELS = ":uint8"  # ends the name of an output that holds 8-bit pixels


def output_name(name: str, dtype: torch.dtype) -> str:
    """Engines take and give float32 alone, since torch2trt drops 8-bit tensors."""
    return name + _PIXELS * (dtype == torch.uint8)


class Engine:
    def __init__(self, plan: bytes) -> None:
        self._runtime = trt.Runtime(_LOGGER)  # it must outlive the engine
        self._engine = engine = self._runtime.deserialize_cuda_engine(plan)
        self._context = None if engine is None else engine.create_execution_context()
        if self._context is None:
            raise HstrError("TensorRT cannot load it; the GPU may be out of memory")
        names = [engine.get_tensor_name(index) for index in range(engine.num_io_tensors)]
        self._inputs = [n for n in names if engine.get_tensor_mode(n) == trt.TensorIOMode.INPUT]
        self._outputs = [name for name in names if name not in self._inputs]

    def __del__(self) -> None:
        self._context = self._engine = None  # in this order, and before the runtime

    def run(self, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Queue the work. Call it within `gpu.working`, whose stream keeps the memory alive."""
        context = self._context
        assert context is not None
        tensors = {name: _as_input(inputs[name]) for name in self._inputs}
        _check(all(context.set_input_shape(name, tuple(x.shape)) for name, x in tensors.items()))
        for name in self._outputs:
            shape = tuple(context.get_tensor_shape(name))
            tensors[name] = torch.empty(shape, dtype=torch.float32, device=gpu.DEVICE)
        _check(all(context.set_tensor_address(name, x.data_ptr()) for name, x in tensors.items()))
        _check(context.execute_async_v3(gpu.stream().cuda_stream))
        return {
            name.replace(_PIXELS, ""): tensors[name].byte() if _PIXELS in name else tensors[name]
            for name in self._outputs
        }


def _as_input(tensor: Tensor) -> Tensor:
    """TensorRT sees only an address, and a tensor that PyTorch kept may have any layout."""
    tensor = tensor.float().contiguous()
    return tensor.clone() if tensor.data_ptr() % gpu.ALIGNMENT else tensor


def _check(succeeded: bool) -> None:
    if not succeeded:
        raise RuntimeError("TensorRT could not run its engine, and logged why: use backend cuda")
