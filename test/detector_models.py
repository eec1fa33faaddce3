"""Tiny ONNX detectors in each usual layout. They find the box around all that is pure red."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

CLASSES = ["person", "car", "boat"]
ROWS = 40


def red_finder(path, layout, size=(96, 64), free=False, names=CLASSES, kind=np.float32):
    """The red object is a car. With `free`, the input may have any size up to `size`."""
    nodes, constants = [], []

    def op(kind, *inputs, name=None, **attributes):
        names = []
        for value in inputs:
            if not isinstance(value, str):
                array = np.asarray(value)
                array = array.astype(np.float32) if array.dtype == float else array
                constants.append(numpy_helper.from_array(array, f"c{len(constants)}"))
            names.append(value if isinstance(value, str) else constants[-1].name)
        nodes.append(helper.make_node(kind, names, [name or f"n{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    # Red is found only at the right levels and in the right order of colours.
    detr = layout.startswith("detr")
    red = np.array([2.249, -2.036, -1.804] if detr else [1.0, 0, 0])
    red = 255 * red if kind == np.uint8 else red
    off = op("Sub", op("Cast", "images", to=1), red.reshape(1, 3, 1, 1))
    off = op("ReduceMax", op("Abs", off), axes=[0, 1], keepdims=0)
    mask = op("Cast", op("Less", off, 0.3 * red[0]), to=1)
    firsts, sides, lengths = [], [], []
    for axis in 0, 1:
        line = op("ReduceMax", mask, axes=[axis], keepdims=0)
        ramp = op(
            "Slice", np.arange(200.0, 0, -1), [0], op("Shape", line)
        )  # runtimes differ on ties
        firsts.append(op("Cast", op("ArgMax", op("Mul", line, ramp)), to=1))
        sides.append(op("ReduceSum", line))
        lengths.append(op("ReduceSum", op("Add", op("Mul", line, 0.0), 1.0)))
    first, side, length = (op("Concat", *x, axis=0) for x in (firsts, sides, lengths))
    seen = op("Reshape", op("ReduceMax", mask), [1])
    centred = op("Concat", op("Add", first, op("Mul", side, 0.5)), side, axis=0)
    corners = op("Concat", first, op("Add", first, side), axis=0)
    shares = op("Div", centred, op("Concat", length, length, axis=0))

    def table(*parts, name, rest=0.0, rows=2):
        """The object in the first rows, as before suppression, and `rest` in the others."""
        row = op("Reshape", op("Concat", *parts, axis=0), [1, 1, -1])
        used = (np.arange(ROWS) < rows).astype(float).reshape(1, ROWS, 1)
        return op("Add", op("Mul", row, used), (1 - used) * rest, name=name)

    def scores(*values):
        return op("Mul", seen, np.array(values, float))

    outputs = ["output0"]
    if layout == "yolov5":
        table(centred, scores(0.9, 0.1, 1.0, 0.2), name="output0")
    elif layout == "yolov8":
        rows = table(centred, scores(0.1, 0.9, 0.2), name="rows", rest=[9, 9, 4, 4, 0, 0, 0])
        op("Transpose", rows, perm=[0, 2, 1], name="output0")
    elif layout == "yolov8_rows":
        table(shares, scores(0.1, 0.9, 0.2), name="output0")
    elif layout == "end_to_end":
        table(corners, scores(0.9, 1), name="output0", rows=1)
    elif layout == "rtdetr":
        table(shares, scores(0.9, 1), name="output0", rows=1)
    elif layout == "segmentation":  # YOLOv8's, with 8 mask coefficients that are no scores
        parts = centred, scores(0.1, 0.9, 0.2), np.linspace(-3, 3, 8)
        op("Transpose", table(*parts, name="rows"), perm=[0, 2, 1], name="output0")
        outputs.append(op("Mul", seen, np.ones((1, 8, 16, 24)), name="output1"))
    elif layout == "lists":
        label = op("Cast", table(scores(1), name="class", rows=1), to=7, name="labels")
        outputs = [label, table(corners, name="boxes"), table(scores(0.9), name="scores", rows=1)]
    else:
        nothing = np.array([-9.0, -9, -9] + [9.0] * (layout == "detr"))
        change = scores(0, 9 + np.log(9), 0, -9) if layout == "detr" else scores(0, 11.197, 0)
        logits = table(op("Add", change, nothing), name="logits", rest=nothing, rows=1)
        outputs = [logits, table(shares, name="pred_boxes")]
    shape = [1, 3, "height", "width"] if free else [1, 3, *size[::-1]]
    element = helper.np_dtype_to_tensor_dtype(np.dtype(kind))
    inputs = [helper.make_tensor_value_info("images", element, shape)]
    if layout == "detr":
        inputs.append(helper.make_tensor_value_info("pixel_mask", TensorProto.INT64, [1, 64, 64]))
        unit = op("Cast", op("ReduceMax", "pixel_mask"), to=1)
        outputs[1] = op("Mul", outputs[1], unit, name="pred_boxes_masked")
    ports = [helper.make_tensor_value_info(x, 7 if x == "labels" else 1, None) for x in outputs]
    graph = helper.make_graph(nodes, "red", inputs, ports, constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 16)], ir_version=8)
    about = {"names": str(dict(enumerate(names)))} if names else {}
    helper.set_model_props(model, {**about, "head": "RTDETRDecoder" * (layout == "rtdetr")})
    onnx.save(model, str(path))
    return path


def picture(size, box):
    image = np.full((size[1], size[0], 3), 90, np.uint8)
    left, top, width, height = box
    image[top : top + height, left : left + width] = 0, 0, 255
    return image
