"""Turn a graph's convolutions into 8-bit ones, which a processor with VNNI runs twice as fast.

Only their inputs and weights are rounded. Sums, skip connections and the picture stay float32.
"""

from __future__ import annotations

from typing import Any, Mapping

import numpy as np
import onnx
from onnx import helper, numpy_helper


def use_integers(model: onnx.ModelProto, ranges: Mapping[str, np.ndarray]) -> bool:
    """Change each convolution whose kernel has one of `Weights.ranges`. False if there is none."""
    graph, changed = model.graph, False
    kernels = {tensor.name: tensor for tensor in graph.initializer if tensor.name in ranges}
    positive = {node.output[0] for node in graph.node if node.op_type == "Relu"}
    for index, node in reversed(list(enumerate(graph.node))):
        if node.op_type == "Conv" and node.input[1] in kernels:
            kernel = numpy_helper.to_array(kernels[node.input[1]])
            kind = np.uint8 if node.input[0] in positive else np.int8
            for added in reversed(_quantize(graph, node, kernel, ranges[node.input[1]], kind)):
                graph.node.insert(index, added)
            changed = True
    return changed


def _quantize(
    graph: onnx.GraphProto, node: onnx.NodeProto, kernel: np.ndarray, peaks: np.ndarray, kind: Any
) -> list[onnx.NodeProto]:
    """The operators that give `node` its rounded input and kernel."""
    nodes: list[onnx.NodeProto] = []
    prefix = node.output[0]

    def constant(name: str, value: Any) -> str:
        graph.initializer.append(numpy_helper.from_array(np.asarray(value), f"{prefix}/{name}"))
        return f"{prefix}/{name}"

    def apply(operator: str, *inputs: str, **attributes: Any) -> str:
        nodes.append(helper.make_node(operator, inputs, [f"{prefix}/{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    # Each input channel has its own quantization step, which is multiplied into the kernel.
    steps = (peaks / np.iinfo(kind).max).astype(np.float32)[:, None, None]
    unit = constant("one", np.float32(1)), constant("zero", kind(0))
    scaled = apply("Mul", node.input[0], constant("scale", 1 / steps[None]))
    node.input[0] = apply("DequantizeLinear", apply("QuantizeLinear", scaled, *unit), *unit)
    whole, units = _round(kernel * steps)
    node.input[1] = apply(
        "DequantizeLinear", constant("kernel", whole), constant("units", units), axis=0
    )
    return nodes


def _round(kernel: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The kernel as 8-bit integers, and the scale of each output channel.

    Each tap passes its error on to the next. Neighbouring pixels are alike, so the errors cancel.
    """
    units = np.maximum(np.abs(kernel).max((1, 2, 3)), 1e-12) / 126
    sums = np.rint(kernel.reshape(*kernel.shape[:2], -1).cumsum(2) / units[:, None, None])
    return np.diff(sums, prepend=0).reshape(kernel.shape).astype(np.int8), units.astype(np.float32)
