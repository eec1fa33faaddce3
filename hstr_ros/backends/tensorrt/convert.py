"""From a PyTorch graph to a TensorRT plan, through torch2trt's ONNX route.

Its default route would freeze every warp as a constant. On this one it has no options for a
layer's precision or for TF32, ignores the parser's errors, and takes whichever exporter is
PyTorch's default. So two of its calls are replaced while it runs, in the builder's own process.
"""

from __future__ import annotations

from contextlib import contextmanager
from typing import Any, BinaryIO, Collection, Iterator, Mapping

import numpy as np
import tensorrt as trt
import torch
from onnx import TensorProto
from torch import Tensor, nn
from torch2trt import torch2trt

from hstr_ros.backends.fixed_size import fix_size
from hstr_ros.backends.tensorrt.cache import varies
from hstr_ros.backends.tensorrt.engine import output_name
from hstr_ros.core.precision import within
from hstr_ros.errors import HstrError
from hstr_ros.networks.graph import OPSET, Graph, trace

WORKSPACE = 2**30  # bytes. Its default is 32 MiB with TensorRT 8, and all memory with 10.


def convert(graph: Graph, example: Mapping[str, np.ndarray], sides: tuple[int, int]) -> bytes:
    """Trace on the CPU at the example's sizes. `sides` bounds a reference's width and height."""
    inputs = [torch.tensor(example[name]) for name in graph.inputs]
    least, most = (
        [
            tuple(side if varies(axis) else size for axis, size in zip(axes, x.shape))
            for x, (_, axes) in zip(inputs, graph.inputs.values())
        ]
        for side in sides
    )
    with torch.no_grad(), _hooks(graph.network.half_modules):
        converted = torch2trt(
            _InFloat(graph).eval(),
            [x.float() for x in inputs],
            input_names=list(graph.inputs),
            output_names=[output_name(n, x.dtype) for n, x in zip(graph.outputs, graph(*inputs))],
            use_onnx=True,
            onnx_opset=OPSET,
            fp16_mode=True,
            max_workspace_size=WORKSPACE,
            min_shapes=least,
            opt_shapes=[tuple(x.shape) for x in inputs],
            max_shapes=most,
            log_level=trt.Logger.WARNING,
        )
    if converted.engine is None:
        raise HstrError("TensorRT could not build it")
    return bytes(converted.engine.serialize())


@contextmanager
def _hooks(half_modules: Collection[str]) -> Iterator[None]:
    """Have torch2trt call our exporter and our builder."""
    originals = torch.onnx.export, trt.Builder
    torch.onnx.export = _export  # type: ignore[assignment]
    trt.Builder = _mixed_precision_builder(half_modules)
    try:
        yield
    finally:
        torch.onnx.export, trt.Builder = originals


class _InFloat(nn.Module):
    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self.graph = graph

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return tuple(x.float() for x in self.graph(*inputs))


def _export(module: nn.Module, inputs: Any, file: BinaryIO, **options: Any) -> None:
    model = trace(module, inputs, **options)
    # TensorRT has 8 bits only at an engine's edge. `Engine.run` makes this cast instead.
    for node in model.graph.node:
        for attribute in node.attribute:
            if (node.op_type, attribute.name, attribute.i) == ("Cast", "to", TensorProto.UINT8):
                attribute.i = TensorProto.FLOAT
    file.write(fix_size(model, {}).SerializeToString())  # folds the arithmetic on shapes


def _mixed_precision_builder(half_modules: Collection[str]) -> type:
    def configure(network: Any, config: Any) -> None:
        if not network.num_outputs:  # the parser marks them last
            raise HstrError("TensorRT could not parse it")
        config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, WORKSPACE)
        config.clear_flag(trt.BuilderFlag.TF32)  # as coarse as half precision
        # OBEY would fail on a layer with no float32 kernel. The engine is checked afterwards.
        config.set_flag(trt.BuilderFlag.PREFER_PRECISION_CONSTRAINTS)
        _keep_float32(network, half_modules)

    class Builder(trt.Builder):
        def build_engine(self, network: Any, config: Any) -> Any:  # with TensorRT 8
            configure(network, config)
            return super().build_engine(network, config)

        def build_serialized_network(self, network: Any, config: Any) -> Any:
            configure(network, config)
            return super().build_serialized_network(network, config)

    return Builder


def _keep_float32(network: Any, half_modules: Collection[str]) -> None:
    """Constrain every layer outside the half modules to float32."""
    exact: set[str] = set()  # the tensors that float32 layers read
    for index in reversed(range(network.num_layers)):
        layer = network.get_layer(index)
        inputs = [x for x in map(layer.get_input, range(layer.num_inputs)) if x is not None]
        outputs = list(map(layer.get_output, range(layer.num_outputs)))
        # Constants may be shared, and the parser's own layers belong to no module.
        if layer.type == trt.LayerType.CONSTANT or not layer.name.startswith("/"):
            if not any(x.name in exact or x.is_network_output for x in outputs):
                continue
        elif within(layer.name, half_modules):
            continue
        exact.update(x.name for x in inputs)
        # Layers that work on sizes, integers or booleans take no precision.
        if all(map(_is_float, outputs)):
            if all(map(_is_float, inputs[:1])):
                layer.precision = trt.float32
            for number in range(len(outputs)):
                layer.set_output_type(number, trt.float32)


def _is_float(tensor: Any) -> bool:
    return bool(tensor.dtype == trt.float32 and not tensor.is_shape_tensor)
