"""The operations and memory traffic of one run of a graph, and what they suggest for a Xavier."""

from __future__ import annotations

import math
from typing import NamedTuple

import onnx

from hstr_ros.backends.fixed_size import shape_of
from hstr_ros.core.precision import HALF

# An AGX Xavier at full power, and the shares of each peak that are assumed to be within reach.
XAVIER_HALF, XAVIER_FLOAT, XAVIER_BYTES = 0.3 * 11e12, 0.3 * 1.4e12, 0.6 * 136.5e9

_VIEWS = {"Reshape", "Squeeze", "Unsqueeze", "Flatten", "Identity"}
_COPIES = {"Cast", "Concat", "Expand", "Gather", "Pad", "Slice", "Split", "Transpose", *_VIEWS}
# No compiler merges these into their neighbours.
_KERNELS = {"AveragePool", "Conv", "ConvTranspose", "GridSample", "MatMul", "Resize", "Softmax"}
_KERNELS |= {"ReduceMean", "ReduceSum", "Transpose"}
_TAPS = {b"nearest": 1, b"linear": 4, b"bilinear": 4, b"bicubic": 16}


class Cost(NamedTuple):
    half_operations: int  # a multiply-add is two
    float_operations: int
    least_bytes: int  # if pointwise operators all merge into their neighbours
    most_bytes: int  # if none does

    def xavier_seconds(self) -> tuple[float, float]:
        """An estimate from both counts of bytes, with no overlap of arithmetic and traffic."""
        arithmetic = self.half_operations / XAVIER_HALF + self.float_operations / XAVIER_FLOAT
        return (
            arithmetic + self.least_bytes / XAVIER_BYTES,
            arithmetic + self.most_bytes / XAVIER_BYTES,
        )


def count(model: onnx.ModelProto) -> Cost:
    """For a graph from `fix_size`, as an FP16 engine runs it."""
    graph = model.graph
    shapes = {v.name: shape_of(v) for v in (*graph.input, *graph.value_info, *graph.output)}
    shapes.update((tensor.name, tuple(tensor.dims)) for tensor in graph.initializer)
    operations, least, most = {True: 0, False: 0}, 0, 0
    for node in graph.node:
        half = node.doc_string == HALF
        inputs = [shapes[name] for name in node.input if name]
        written = sum(math.prod(shapes[name]) for name in node.output)
        operations[half] += _operations(node, inputs, written)
        read = written if node.op_type == "Slice" else sum(map(math.prod, inputs))
        traffic = (read + written) * (2 if half else 4) * (node.op_type not in _VIEWS)
        least += traffic * (node.op_type in _KERNELS)
        most += traffic
    return Cost(operations[True], operations[False], least, most)


def _operations(node: onnx.NodeProto, inputs: list[tuple[int, ...]], written: int) -> int:
    attributes = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
    if node.op_type == "Conv":
        return 2 * written * math.prod(inputs[1][1:])
    if node.op_type == "ConvTranspose":
        return 2 * math.prod(inputs[0]) * math.prod(inputs[1][1:])
    if node.op_type == "MatMul":
        return 2 * written * inputs[0][-1]
    if node.op_type in ("GridSample", "Resize"):
        return 2 * written * _TAPS[attributes["mode"]]
    if node.op_type == "AveragePool":
        return written * math.prod(attributes["kernel_shape"])
    return 0 if node.op_type in _COPIES else max(written, math.prod(inputs[0]))
