"""Graphs for one image size, with all arithmetic on shapes folded into constants."""

from __future__ import annotations

import math
from typing import Mapping

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from hstr_ros.core.images import Size
from hstr_ros.core.ports import size_for
from hstr_ros.core.weights import Weights

# A folded constant may have this many elements, or as many as its inputs. So none is frame-sized.
_SMALL = 64


def shape_of(value: onnx.ValueInfoProto) -> tuple[int, ...]:
    return tuple(axis.dim_value for axis in value.type.tensor_type.shape.dim)


def fixed_graphs(
    weights: Weights, scale: int, low_size: Size, reference_size: Size
) -> dict[str, onnx.ModelProto]:
    """A model's graphs at one scale."""
    width, height = low_size
    axes = dict(zip(("reference_width", "reference_height"), reference_size))
    axes.update(output_width=scale * width, output_height=scale * height)
    graphs = {}
    made: dict[str, tuple[int, ...]] = {}
    for name in weights.graphs:
        if name.partition("_x")[2] in ("", str(scale)):
            model = weights.graph(name)
            for port in model.graph.input:  # an earlier graph's outputs give the other axes
                for axis, length in zip(port.type.tensor_type.shape.dim, made.get(port.name, ())):
                    axes.setdefault(axis.dim_param, length)
            axes["width"], axes["height"] = size_for(name, low_size)
            graphs[name] = fix_size(model, axes)
            made.update((port.name, shape_of(port)) for port in graphs[name].graph.output)
    return graphs


def fix_size(model: onnx.ModelProto, axes: Mapping[str, int]) -> onnx.ModelProto:
    """Give these named axes their lengths. The result notes the shape of every tensor."""
    graph, opset = model.graph, model.opset_import[0].version
    for port in graph.input:
        for axis in port.type.tensor_type.shape.dim:
            if axis.dim_param and axis.dim_param in axes:
                axis.dim_value = axes[axis.dim_param]
    values = {port.name: port for port in graph.input}
    constants: dict[str, onnx.TensorProto] = {}

    def note(tensor: onnx.TensorProto) -> None:
        constants[tensor.name] = tensor
        values[tensor.name] = helper.make_tensor_value_info(
            tensor.name, tensor.data_type, tensor.dims
        )

    for tensor in graph.initializer:
        note(tensor)
    nodes = []
    for node in graph.node:
        names = list(filter(None, node.input))
        if node.op_type == "Shape" and all(shape_of(values[names[0]])):
            shape = np.array(shape_of(values[names[0]]), np.int64)
            note(numpy_helper.from_array(shape, node.output[0]))
            continue
        known = {name: constants[name] for name in names if name in constants}
        types = onnx.shape_inference.infer_node_outputs(
            onnx.defs.get_schema(node.op_type, opset),
            node,
            {name: values[name].type if name else onnx.TypeProto() for name in node.input},
            known,
        )
        values.update((name, helper.make_value_info(name, kind)) for name, kind in types.items())
        count = math.prod(shape_of(values[node.output[0]]))
        limit = max(_SMALL, sum(math.prod(tensor.dims) for tensor in known.values()))
        if set(known) == set(names) and (count <= limit or not names):
            arrays = {name: numpy_helper.to_array(tensor) for name, tensor in known.items()}
            results = ReferenceEvaluator(node, opsets={"": opset}).run(None, arrays)
            for name, result in zip(node.output, results):
                note(numpy_helper.from_array(np.asarray(result), name))
        else:
            nodes.append(node)

    outputs = [port.name for port in graph.output]
    needed, kept = set(outputs), []
    for node in reversed(nodes):
        if needed.intersection(node.output):
            needed.update(node.input)
            kept.append(node)
    fixed = helper.make_graph(
        kept[::-1],
        graph.name,
        graph.input,
        [values[name] for name in outputs],
        [tensor for name, tensor in constants.items() if name in needed],
        value_info=[values[name] for node in kept for name in node.output if name not in outputs],
    )
    return helper.make_model(fixed, opset_imports=model.opset_import, ir_version=model.ir_version)


def crop_pictures(model: onnx.ModelProto, size: Size) -> None:
    """Cut a fixed graph's 8-bit outputs down to `size`, at the right and the bottom."""
    graph = model.graph
    for port in graph.output:
        is_picture = port.type.tensor_type.elem_type == onnx.TensorProto.UINT8
        if is_picture and shape_of(port)[1:3] != size[::-1]:
            index, cast = next((i, n) for i, n in enumerate(graph.node) if port.name in n.output)
            starts, ends, cut = (f"{port.name}_{part}" for part in ("starts", "ends", "cut"))
            for name, numbers in (starts, [0, 0, 0, 0]), (ends, [1, size[1], size[0], 3]):
                graph.initializer.append(numpy_helper.from_array(np.array(numbers, np.int64), name))
            # Before the cast, since TensorRT cannot slice 8-bit tensors.
            crop = helper.make_node("Slice", [cast.input[0], starts, ends], [cut])
            cast.input[0] = cut
            graph.node.insert(index, crop)
            axes = port.type.tensor_type.shape.dim
            axes[2].dim_value, axes[1].dim_value = size
