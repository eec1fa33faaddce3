"""Engines for a user's ONNX model, such as a detector. Until one is ready, the CPU runs it."""

from __future__ import annotations

import hashlib
import weakref
from dataclasses import dataclass, replace
from typing import Any, Mapping

import numpy as np
import onnx
import tensorrt as trt
from onnx import TensorProto, helper

from hstr_ros.backends import Backend, gpu, open_backend
from hstr_ros.backends.tensorrt import cancel_jobs
from hstr_ros.backends.tensorrt.build_job import BuildJob
from hstr_ros.backends.tensorrt.cache import EngineSpec, fingerprint
from hstr_ros.core.weights import Weights
from hstr_ros.errors import HstrError

MAX_SHAPES = 4  # each has its engine; a tile and a whole frame may differ
ON_CPU = "openvino"


@dataclass(frozen=True)
class UserEngineSpec(EngineSpec):
    example: Mapping[str, np.ndarray]  # inputs, on which the engine must agree with the CPU

    def __str__(self) -> str:
        return "the engine for {}x{} inputs".format(*self.low_size)


class UserModelTensorRT(Backend):
    name, on_gpu = "tensorrt", True

    def __init__(self, weights: Weights) -> None:
        super().__init__(weights)
        device = gpu.name()
        self.note = self._lasting = f"tensorrt {trt.__version__} on {device}"
        digests = {key: hashlib.sha256(graph).hexdigest() for key, graph in weights.graphs.items()}
        self._fingerprint = fingerprint(replace(weights, settings=digests), device)
        self._cpu = open_backend(ON_CPU, weights)
        self._jobs: dict[Any, BuildJob] = {}
        weakref.finalize(self, cancel_jobs, self._jobs)

    def run(self, graph: str, inputs: Mapping[str, Any], keep: bool = False) -> dict[str, Any]:
        picture = max(inputs.values(), key=np.size)
        width, height = picture.shape[2:0:-1] if picture.shape[3] == 3 else picture.shape[:1:-1]
        job = self._jobs.get(picture.shape)
        # A blank picture would prove nothing about an engine.
        if job is None and np.ptp(picture, axis=2).any():
            if len(self._jobs) == MAX_SHAPES:
                self._jobs.pop(next(iter(self._jobs))).cancel()
            spec = UserEngineSpec(self.weights, graph, (width, height), self._fingerprint, inputs)
            job = self._jobs[picture.shape] = BuildJob(spec)
        if job and job.engine:
            self.note = self._lasting
            with gpu.working():
                return gpu.download(job.engine.run(gpu.upload(inputs)))
        if job and job.failure and self.named:
            raise HstrError(f"{job.failure}: use backend auto")
        if job:
            news = job.failure or f"building {job.spec}, which takes minutes"
            self.note = f"{self._lasting}; {news}; those frames go through {ON_CPU}"
        return self._cpu.run(graph, inputs)

    def wait(self) -> None:
        for job in self._jobs.values():
            job.wait()


def convert(spec: UserEngineSpec, half: bool, workspace: int) -> bytes:
    """A plan for the example's shapes."""
    logger = trt.Logger(trt.Logger.WARNING)
    builder = trt.Builder(logger)
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.EXPLICIT_BATCH))
    parser = trt.OnnxParser(network, logger)  # it owns the weights until the build has ended
    if not parser.parse(_in_float(spec.weights.graph(spec.graph)).SerializeToString()):
        raise HstrError("TensorRT could not parse it")
    config, profile = builder.create_builder_config(), builder.create_optimization_profile()
    for name, example in spec.example.items():
        profile.set_shape(name, *[example.shape] * 3)
    config.add_optimization_profile(profile)
    config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, workspace)
    if half:
        config.set_flag(trt.BuilderFlag.FP16)
    plan = builder.build_serialized_network(network, config)
    if plan is None:
        raise HstrError("TensorRT could not build it")
    return bytes(plan)


def _in_float(model: onnx.ModelProto) -> onnx.ModelProto:
    """Our engines take and give float32 alone, so other ports get a cast."""
    graph = model.graph
    for port in (*graph.input, *graph.output):
        kind, inner = port.type.tensor_type.elem_type, f"{port.name} as declared"
        if kind == TensorProto.FLOAT:
            continue
        for names in (names for node in graph.node for names in (node.input, node.output)):
            names[:] = [inner if name == port.name else name for name in names]
        if port in graph.input:
            graph.node.insert(0, helper.make_node("Cast", [port.name], [inner], to=kind))
        else:
            graph.node.append(helper.make_node("Cast", [inner], [port.name], to=TensorProto.FLOAT))
        port.type.tensor_type.elem_type = TensorProto.FLOAT
    return model
