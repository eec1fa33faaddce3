"""Split a graph by the precision of its operators, as `core.precision` marks them."""

from __future__ import annotations

import onnx

from hstr_ros.core.precision import HALF


def split_by_precision(model: onnx.ModelProto) -> list[tuple[onnx.ModelProto, bool]]:
    """Cut a graph into stages that run in turn, each wholly half (True) or wholly float32."""
    graph = onnx.shape_inference.infer_shapes(model).graph
    known = {value.name: value for value in (*graph.value_info, *graph.input, *graph.output)}
    constant = {parameter.name for parameter in graph.initializer} | {""}
    for node in graph.node:
        if constant.issuperset(node.input):
            constant.update(node.output)

    # Stages count back from the last, 0, and odd ones are half. An operator runs as late as it
    # can, and a constant in every stage that reads it.
    readers: dict[str, set[int]] = {value.name: {-1} for value in graph.output}
    stages: dict[int, list[onnx.NodeProto]] = {}
    for node in reversed(graph.node):
        numbers = set().union(*(readers.get(name, ()) for name in node.output))
        if numbers and node.output[0] not in constant:
            number = max(0, *numbers)
            numbers = {number + (number + (node.doc_string == HALF)) % 2}
        for number in numbers:
            stages.setdefault(number, []).append(node)
        for name in node.input:
            readers.setdefault(name, set()).update(numbers)

    result = []
    for number, nodes in sorted(stages.items(), reverse=True):
        made = [name for node in nodes for name in node.output if name not in constant]
        read = dict.fromkeys(name for node in nodes for name in node.input)
        stage = onnx.helper.make_graph(
            nodes[::-1],
            graph.name,
            [known[name] for name in read if name not in constant and name not in made],
            [known[name] for name in made if readers.get(name, set()) - {number}],
            [parameter for parameter in graph.initializer if parameter.name in read],
        )
        made_model = onnx.helper.make_model(stage, opset_imports=model.opset_import)
        result.append((made_model, number % 2 == 1))
    return result
