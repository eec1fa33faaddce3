"""What a network offers to the backends: steps on plain tensors, which export to ONNX."""

from __future__ import annotations

import inspect
import io
import warnings
from typing import Any, Callable, Mapping, Sequence, Tuple, Union

import onnx
import torch
from torch import Tensor, nn
from torch.onnx import export

from hstr_ros.core.precision import HALF, within
from hstr_ros.core.weights import Weights

OPSET = 16
# An input's type and shape. A name stands for a size that varies, and is traced at EXAMPLE_SIZES.
Input = Tuple[torch.dtype, Tuple[Union[int, str], ...]]
EXAMPLE_SIZES = {"height": 19, "width": 26, "reference_height": 70, "reference_width": 90}


def trace(module: nn.Module, inputs: Any, **options: Any) -> onnx.ModelProto:
    """Export by tracing. The newer exporter cannot write opset 16, and JetPack 5 lacks it."""
    if "dynamo" in inspect.signature(export).parameters:
        options["dynamo"] = False
    file: Any = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        export(module, inputs, file, **options)
    return onnx.load_from_string(file.getvalue())


class Network(nn.Module):
    name: str
    settings: dict[str, Any]  # the constructor's arguments
    half_modules: tuple[str, ...]  # attribute names of the modules that may run in half precision

    def graphs(self) -> dict[str, Graph]:
        raise NotImplementedError

    def to_weights(self) -> Weights:
        tensors = {name: value.cpu().numpy().copy() for name, value in self.state_dict().items()}
        graphs = {name: graph.to_onnx() for name, graph in self.graphs().items()}
        return Weights(self.name, self.settings, tensors, graphs)


class Graph(nn.Module):
    """One step of a network, with named inputs and outputs."""

    def __init__(
        self,
        network: Network,
        step: Callable[..., Sequence[Tensor]],
        inputs: Mapping[str, Input],
        outputs: Sequence[str],
        sizes: Mapping[str, int] = EXAMPLE_SIZES,
    ) -> None:
        super().__init__()
        self.sizes = sizes
        self.network, self.step, self.inputs, self.outputs = network, step, inputs, outputs

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.step(*inputs))

    def to_onnx(self) -> bytes:
        """The graph for any size, with empty parameters: `Weights.graph` fills them in."""
        device = next(self.parameters()).device
        examples, axes = [], {}
        for name, (dtype, shape) in self.inputs.items():
            sizes = [self.sizes[n] if isinstance(n, str) else n for n in shape]
            examples.append(torch.ones(sizes, dtype=dtype, device=device))
            axes[name] = {axis: n for axis, n in enumerate(shape) if isinstance(n, str)}
        model = trace(
            self,
            tuple(examples),
            input_names=list(self.inputs),
            output_names=list(self.outputs),
            dynamic_axes=axes,
            opset_version=OPSET,
            do_constant_folding=False,
            keep_initializers_as_inputs=True,  # or parameters of equal value become one
        )
        ports = [port for port in model.graph.input if port.name in self.inputs]
        del model.graph.input[:]
        model.graph.input.extend(ports)
        names = {f"network.{name}": name for name in self.network.state_dict()}
        for alias in [node for node in model.graph.node if node.output[0] in names]:
            model.graph.node.remove(alias)  # PyTorch 2.0 merges equal parameters even so
            model.graph.initializer.add(name=alias.output[0])
        for parameter in model.graph.initializer:
            if parameter.name in names:
                parameter.name = names[parameter.name]
                parameter.ClearField("raw_data")
        for node in model.graph.node:
            node.input[:] = [names.get(name, name) for name in node.input]
            node.doc_string = HALF if within(node.name, self.network.half_modules) else ""
        return bytes(model.SerializeToString())
