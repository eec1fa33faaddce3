"""TensorRT engines, built through torch2trt. Until one is ready, its graph runs as in `cuda`."""

from __future__ import annotations

import weakref
from importlib.util import find_spec
from typing import Mapping

import tensorrt as trt
from torch import Tensor

from hstr_ros.backends import gpu
from hstr_ros.backends.tensorrt.build_job import BuildJob
from hstr_ros.backends.tensorrt.cache import EngineSpec, fingerprint
from hstr_ros.backends.torch import Torch
from hstr_ros.core.images import Size
from hstr_ros.core.weights import Weights
from hstr_ros.errors import HstrError


class TensorRT(Torch):
    def __init__(self, weights: Weights) -> None:
        _check_software()
        super().__init__(weights, on_gpu=True)
        self.name, device = "tensorrt", gpu.name()
        self.note = f"tensorrt {trt.__version__} on {device}, with FP16 engines from torch2trt"
        self._news = ""  # the end of the note, which tells of builds
        self._fingerprint = fingerprint(weights, device)
        self._jobs: dict[str, BuildJob] = {}  # for each graph, at the size that it last ran at
        weakref.finalize(self, cancel_jobs, self._jobs)

    def build_job(self, graph: str, low_size: Size) -> BuildJob:
        """Load a graph's engine from the cache, or start to build it."""
        job = self._jobs.get(graph)
        if job is None or job.spec.low_size != low_size:
            if job:
                job.cancel()
            spec = EngineSpec(self.weights, graph, low_size, self._fingerprint)
            job = self._jobs[graph] = BuildJob(spec)
        return job

    def wait(self) -> None:
        for job in self._jobs.values():
            job.wait()
        self._report()

    def _compute(self, graph: str, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        ports = self.graphs[graph].inputs
        axes = {a: n for name, x in inputs.items() for a, n in zip(ports[name][1], x.shape)}
        job = self.build_job(graph, (axes["width"], axes["height"]))
        self._report()
        if job.failure and self.named:
            raise HstrError(f"{job.failure}: use backend cuda or auto")
        if job.engine and job.spec.admits(axes):
            return job.engine.run(inputs)
        return super()._compute(graph, inputs)

    def _report(self) -> None:
        jobs = self._jobs.values()
        news = [job.failure for job in jobs if job.failure]
        waiting = [str(job.spec) for job in jobs if not (job.engine or job.failure)]
        if waiting:
            news.append(f"building {' and '.join(waiting)}, which takes minutes")
        if waiting or (news and not self.named):
            news.append("those frames go through cuda")
        self.unready = bool(news)
        lasting = self.note[: len(self.note) - len(self._news)]
        self._news = "".join(f"; {each}" for each in news)
        self.note = lasting + self._news


def _check_software() -> None:
    if not (8, 5) <= tuple(map(int, trt.__version__.split(".")[:2])) < (11, 0):
        raise HstrError(
            f"torch2trt cannot build these engines with TensorRT {trt.__version__}: "
            "install a version from 8.5 to 10, or use backend cuda"
        )
    for module in "torch2trt", "onnx_graphsurgeon":  # only the builder's process imports them
        if not find_spec(module):
            raise HstrError(
                f"the tensorrt backend needs {module}: install it, as in docs/jetson.md"
            )


def cancel_jobs(jobs: Mapping[str, BuildJob]) -> None:
    for job in jobs.values():
        job.cancel()
