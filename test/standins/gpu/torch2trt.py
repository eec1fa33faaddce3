"""A stand-in for torch2trt 0.5's ONNX route, with its flaws.

It passes over all but floating-point tensors, leaves the choice of exporter to PyTorch, and ignores
the parser's verdict.
"""

import io
from types import SimpleNamespace

import onnx
import onnx_graphsurgeon
import tensorrt as trt
import torch


def torch2trt(
    module,
    inputs,
    *,
    input_names,
    output_names,
    min_shapes,
    opt_shapes,
    max_shapes,
    log_level=trt.Logger.ERROR,
    fp16_mode=False,
    max_workspace_size=1 << 25,
    use_onnx=False,
    onnx_opset=None,
):
    assert use_onnx, "the other route freezes grid_sample as a constant"
    assert all(x.is_floating_point() for x in (*inputs, *module(*inputs)))
    axes = {
        name: [axis for axis, (a, b) in enumerate(zip(least, most)) if a != b]
        for name, least, most in zip(input_names, min_shapes, max_shapes)
    }
    file = io.BytesIO()
    torch.onnx.export(
        module,
        tuple(inputs),
        file,
        input_names=input_names,
        output_names=output_names,
        dynamic_axes=axes,
        opset_version=onnx_opset,
    )
    graph = onnx_graphsurgeon.import_onnx(onnx.load_from_string(file.getvalue()))
    folded = onnx_graphsurgeon.export_onnx(graph.fold_constants().cleanup())

    logger = trt.Logger(log_level)
    builder = trt.Builder(logger)
    network = builder.create_network(1 << trt.NetworkDefinitionCreationFlag.EXPLICIT_BATCH)
    trt.OnnxParser(network, logger).parse(folded.SerializeToString())
    config, profile = builder.create_builder_config(), builder.create_optimization_profile()
    for port in zip(input_names, min_shapes, opt_shapes, max_shapes):
        profile.set_shape(*port)
    config.add_optimization_profile(profile)
    if fp16_mode:
        config.set_flag(trt.BuilderFlag.FP16)
    if trt.__version__.startswith("8."):
        config.max_workspace_size = max_workspace_size
        return SimpleNamespace(engine=builder.build_engine(network, config))
    plan = builder.build_serialized_network(network, config)
    return SimpleNamespace(engine=plan and trt.Runtime(logger).deserialize_cuda_engine(plan))
