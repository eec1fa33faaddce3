"""A stand-in for TensorRT's Python API, as documented for 8.5 and 10. ONNX Runtime computes.

Like the real one it reports most faults by returning False or None. It takes every liberty that the
flags allow: with FP16, each layer that is not pinned rounds to half precision, and with TF32 each
convolution and matrix product rounds its input.

STANDIN_TENSORRT sets the version. STANDIN_FAULT spoils the build: see `_spoil`.
"""

import ctypes
import enum
import json
import os
import signal
import time
from types import SimpleNamespace

import fake_cuda
import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper
from tensorrt_rules import complaints, types_of

__version__ = os.environ.get("STANDIN_TENSORRT", "8.5.2.2")
_EIGHT = __version__.startswith("8.")

float32, float16 = TensorProto.FLOAT, TensorProto.FLOAT16
BuilderFlag = enum.Enum(
    "BuilderFlag", "FP16 TF32 GPU_FALLBACK OBEY_PRECISION_CONSTRAINTS PREFER_PRECISION_CONSTRAINTS"
)
LayerType = enum.Enum("LayerType", "CONSTANT OTHER")
MemoryPoolType = enum.Enum("MemoryPoolType", "WORKSPACE")
NetworkDefinitionCreationFlag = enum.IntEnum("NetworkDefinitionCreationFlag", {"EXPLICIT_BATCH": 0})
TensorIOMode = enum.Enum("TensorIOMode", "INPUT OUTPUT")


class IHostMemory(bytes):
    pass


class Logger:
    ERROR, WARNING = 1, 2

    def __init__(self, min_severity=WARNING):
        self.min_severity = min_severity


class ILayer:
    __slots__ = "name", "type", "precision", "_inputs", "_outputs", "_output_types"

    def __init__(self, name, kind, inputs, outputs):
        self.name, self.type, self._inputs, self._outputs = name, kind, inputs, outputs
        self.precision, self._output_types = None, {}

    num_inputs = property(lambda self: len(self._inputs))
    num_outputs = property(lambda self: len(self._outputs))

    def get_input(self, index):
        return self._inputs[index]  # None for an optional one that is absent

    def get_output(self, index):
        return self._outputs[index]

    def set_output_type(self, index, dtype):
        self._output_types[self._outputs[index].name] = dtype


class INetworkDefinition:
    def __init__(self):
        self._layers, self._model, self.num_outputs = [], None, 0

    num_layers = property(lambda self: len(self._layers))

    def get_layer(self, index):
        return self._layers[index]


class OnnxParser:
    def __init__(self, network, logger):
        self._network = network

    def parse(self, serialized):
        model = onnx.load_from_string(serialized)
        faults = ["a fault was asked for"] * (_fault() == "parse") + list(complaints(model))
        if faults:
            print("[TRT] [E]", *faults)
            return False
        graph, outputs = model.graph, [port.name for port in model.graph.output]
        tensors = {
            name: SimpleNamespace(
                name=name,
                dtype=dtype,
                is_network_output=name in outputs,
                is_shape_tensor=dtype == TensorProto.INT64,
            )
            for name, dtype in types_of(model).items()
        }
        layers = [
            ILayer(t.name, LayerType.CONSTANT, [], [tensors[t.name]]) for t in graph.initializer
        ]
        for node in graph.node:
            kind = LayerType.CONSTANT if node.op_type == "Constant" else LayerType.OTHER
            ports = ([tensors.get(name) for name in names] for names in (node.input, node.output))
            layers.append(ILayer(node.name, kind, *ports))
        self._network._layers, self._network._model = layers, model
        self._network.num_outputs = len(outputs)
        return True


class IOptimizationProfile:
    def __init__(self):
        self._shapes = {}

    def set_shape(self, input, min, opt, max):
        if not all(a <= b <= c for a, b, c in zip(min, opt, max)):
            raise RuntimeError("Shape provided for opt is inconsistent with other shapes.")
        self._shapes[input] = list(min), list(max)


class IBuilderConfig:
    __slots__ = ["_flags", "_profiles", "default_device_type", "DLA_core"]
    __slots__ += ["max_workspace_size"] * _EIGHT

    def __init__(self):
        self._flags, self._profiles = {BuilderFlag.TF32}, []

    def set_flag(self, flag):
        self._flags.add(BuilderFlag(flag))

    def clear_flag(self, flag):
        self._flags.discard(BuilderFlag(flag))

    def set_memory_pool_limit(self, pool, pool_size):
        assert pool in MemoryPoolType and isinstance(pool_size, int)

    def add_optimization_profile(self, profile):
        self._profiles.append(profile)


class Builder:
    def __init__(self, logger):
        assert isinstance(logger, Logger)

    def create_builder_config(self):
        return IBuilderConfig()

    def create_optimization_profile(self):
        return IOptimizationProfile()

    def create_network(self, flags=0):
        assert flags & 1 or not _EIGHT, "the ONNX parser needs an explicit batch"
        return INetworkDefinition()

    def build_serialized_network(self, network, config):
        return _build(network, config)

    if _EIGHT:

        def build_engine(self, network, config):
            plan = _build(network, config)
            return plan and ICudaEngine(plan)


def _fault():
    return os.environ.get("STANDIN_FAULT")


def _build(network, config):
    if not network.num_outputs or _fault() == "build":
        return None
    model, flags = network._model, config._flags
    shapes = config._profiles[0]._shapes
    if set(shapes) != {port.name for port in model.graph.input}:
        return None
    obeyed = {
        BuilderFlag.OBEY_PRECISION_CONSTRAINTS,
        BuilderFlag.PREFER_PRECISION_CONSTRAINTS,
    } & flags
    rounded = set()  # tensors
    for layer in network._layers:
        constrained = layer.precision or layer._output_types
        if constrained and any(x.dtype != float32 for x in layer._outputs):
            return None  # "cannot use precision Float for a layer that computes indices"
        exact = layer.precision == float32 or all(x.dtype != float32 for x in layer._inputs[:1])
        for x in layer._outputs:
            pinned = obeyed and exact and x.name in layer._output_types and _fault() != "half"
            if BuilderFlag.FP16 in flags and x.dtype == float32 and not pinned:
                rounded.add(x.name)
    if BuilderFlag.TF32 in flags:
        rounded.update(n.input[0] for n in model.graph.node if n.op_type in ("Conv", "MatMul"))
    half = sum(n.op_type == "Conv" and n.output[0] in rounded for n in model.graph.node)
    _spoil(model.graph)
    _round(model.graph, rounded)
    header = json.dumps({"version": __version__, "shapes": shapes, "half_convolutions": half})
    return IHostMemory(header.encode() + b"\n" + model.SerializeToString())


def _round(graph, names):
    """Whatever reads one of these tensors gets it by way of half precision."""
    nodes, done = [], set()
    for node in graph.node:
        for index, name in enumerate(node.input):
            if name in names and (node.op_type != "Resize" or index == 0):
                node.input[index] = f"{name} rounded"
                if name not in done:
                    done.add(name)
                    nodes.append(helper.make_node("Cast", [name], [f"{name} half"], to=float16))
                    nodes.append(
                        helper.make_node("Cast", [f"{name} half"], [f"{name} rounded"], to=1)
                    )
        nodes.append(node)
    graph.CopyFrom(
        helper.make_graph(nodes, graph.name, graph.input, graph.output, graph.initializer)
    )


def _spoil(graph):
    """hang, crash, nan, or shift: a 128-pixel reference is off by one pixel."""
    if _fault() == "hang":
        print("hanging", flush=True)
        time.sleep(600)
    if _fault() == "crash":
        os.kill(os.getpid(), signal.SIGKILL)
    if _fault() == "nan":
        _insert(graph, "low", "Add", np.float32(np.nan))
    if _fault() == "shift":
        warps = [n for n in graph.node if any(a.s == b"bicubic" for a in n.attribute)]
        if warps:
            _insert(graph, warps[-1].input[1], "Add", np.float32([2 / 128, 0]))
        else:
            _insert(graph, "warped0", "Gather", np.arange(1, 129).clip(0, 127), axis=2)


def _insert(graph, name, operator, operand, **attributes):
    """Whatever reads the tensor `name` gets it by way of this operator."""
    readers = [node for node in graph.node if name in node.input]
    for node in readers:
        node.input[:] = ["spoiled" if each == name else each for each in node.input]
    graph.initializer.append(numpy_helper.from_array(np.asarray(operand), "operand"))
    added = helper.make_node(operator, [name, "operand"], ["spoiled"], **attributes)
    graph.node.insert(list(graph.node).index(readers[0]), added)


class Runtime:
    def __init__(self, logger):
        assert isinstance(logger, Logger)

    def deserialize_cuda_engine(self, serialized_engine):
        engine = ICudaEngine(bytes(serialized_engine))  # raises where the real one may crash
        return engine if engine._version == __version__ else None


class ICudaEngine:
    def __init__(self, plan):
        header, _, model = plan.partition(b"\n")
        self._plan, (self._version, self._shapes, _) = plan, json.loads(header).values()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        self._session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        self._outputs = [port.name for port in self._session.get_outputs()]
        self._names = [*self._shapes, *self._outputs]
        self.num_io_tensors = len(self._names)

    def get_tensor_name(self, index):
        return self._names[index]

    def get_tensor_mode(self, name):
        return TensorIOMode.INPUT if name in self._shapes else TensorIOMode.OUTPUT

    def serialize(self):
        return IHostMemory(self._plan)

    def create_execution_context(self):
        return IExecutionContext(self)


class IExecutionContext:
    runs = 0

    def __init__(self, engine):
        self._engine, self._shapes, self._addresses, self._inferred = engine, {}, {}, {}

    def set_input_shape(self, name, shape):
        least, most = self._engine._shapes[name]
        if len(shape) != len(least) or not all(a <= b <= c for a, b, c in zip(least, shape, most)):
            return False
        if self._shapes.get(name) != shape:
            self._shapes[name], self._inferred = shape, {}
        return True

    def get_tensor_shape(self, name):
        if not self._inferred:
            zeros = {key: np.zeros(shape, np.float32) for key, shape in self._shapes.items()}
            outputs = self._engine._session.run(None, zeros)
            self._inferred = {key: x.shape for key, x in zip(self._engine._outputs, outputs)}
        return self._inferred[name]

    def set_tensor_address(self, name, memory):
        self._addresses[name] = memory
        return name in self._engine._names and memory % 64 == 0  # as the CPU's allocator aligns

    def execute_async_v3(self, stream_handle):
        assert stream_handle == fake_cuda.STREAM and fake_cuda.current
        if set(self._addresses) != set(self._engine._names):
            return False
        inputs = {name: self._memory(name, shape) for name, shape in self._shapes.items()}
        for name, output in zip(self._engine._outputs, self._engine._session.run(None, inputs)):
            self._memory(name, self.get_tensor_shape(name))[...] = output
        IExecutionContext.runs += 1
        return True

    def _memory(self, name, shape):
        pointer = ctypes.cast(self._addresses[name], ctypes.POINTER(ctypes.c_float))
        return np.ctypeslib.as_array(pointer, shape)
