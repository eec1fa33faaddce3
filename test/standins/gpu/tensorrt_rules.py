"""What TensorRT 8.5 refuses in an ONNX graph, by its parser's source and its documentation."""

from onnx import TensorProto, helper, shape_inference

# Only those that the models have needed. Look a new one up in onnx-tensorrt's 8.5-GA branch.
_NAMES = """Abs Add ArgMax AveragePool Cast Clip Concat Constant ConstantOfShape Conv ConvTranspose
Div Equal Expand Floor Gather Greater GridSample Identity LeakyRelu Less Log MatMul Max Min Mul Neg
Pad Pow PRelu Range Reciprocal ReduceMax ReduceMean ReduceSum Relu Reshape Resize Round Shape
Sigmoid Slice Softmax Split Sqrt Squeeze Sub Tanh Transpose Unsqueeze Where
ArgMax GatherElements ReduceMax"""
OPERATORS = set(_NAMES.split())
REALS = TensorProto.FLOAT, TensorProto.FLOAT16
TYPES = (*REALS, TensorProto.INT32, TensorProto.INT64, TensorProto.BOOL, TensorProto.UINT8)
ONLY_REALS = {"Floor", "GridSample", "Log", "Pow", "PRelu", "Reciprocal", "Resize", "Round", "Sqrt"}
NO_BOOLS = {"Abs", "Add", "Div", "Greater", "Less", "Max", "Min", "Mul", "Neg", "Sub"}
# These inputs must be constants, which the parser does not compute for itself.
CONSTANT_INPUTS = {"Conv": [1, 2], "ConvTranspose": [1, 2], "Slice": [3], "Unsqueeze": [1]}
CONSTANT_INPUTS.update(Squeeze=[1], ReduceSum=[1])


def types_of(model):
    graph = shape_inference.infer_shapes(model).graph
    values = *graph.input, *graph.value_info, *graph.output
    types = {value.name: value.type.tensor_type.elem_type for value in values}
    return {**types, **{tensor.name: tensor.data_type for tensor in graph.initializer}}


def complaints(model):
    graph, types = model.graph, types_of(model)
    if [(opset.domain, opset.version) for opset in model.opset_import] != [("", 16)]:
        yield "it is not opset 16"
    edge = {port.name for port in (*graph.input, *graph.output)}
    constants = {tensor.name for tensor in graph.initializer} | {""}
    for node in graph.node:
        if node.op_type == "Constant" or (
            node.op_type == "Identity" and node.input[0] in constants
        ):
            constants.update(node.output)
        for fault in _faults(node, types, edge, constants):
            yield f"{node.op_type} {node.name}: {fault}"


def _faults(node, types, edge, constants):
    kind, names = node.op_type, [name for name in (*node.input, *node.output) if name]
    attributes = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    if kind not in OPERATORS:
        yield "no such operator"
    for name in names:
        if types[name] not in TYPES:
            yield f"no type {TensorProto.DataType.Name(types[name])}"
        if types[name] == TensorProto.UINT8 and not (
            kind == "Cast" and name in edge and any(types[other] in REALS for other in names)
        ):
            yield "8 bits only at the graph's edge, cast from or to a float"
    if kind in ONLY_REALS and types[node.input[0]] not in REALS:
        yield "floats only"
    if kind in NO_BOOLS and any(types[name] == TensorProto.BOOL for name in node.input):
        yield "no booleans"
    for index in CONSTANT_INPUTS.get(kind, ()):
        if not constants.issuperset(node.input[index : index + 1]):
            yield f"input {index} is not a constant"
    if kind == "Resize" and attributes["mode"] not in (b"nearest", b"linear"):
        yield "nearest or linear only"
    if kind == "Pad" and attributes.get("mode", b"constant") not in (
        b"constant",
        b"edge",
        b"reflect",
    ):
        yield "no such mode"
    if kind == "AveragePool" and len(attributes["kernel_shape"]) not in (2, 3):
        yield "two or three axes only"
