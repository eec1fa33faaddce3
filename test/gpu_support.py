"""Weights, scenes and stand-ins for the tests of the backends and of export."""

import contextlib
import os
import sys
from functools import lru_cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from hstr_ros import Fuser
from hstr_ros.fusion.models import find_weights
from hstr_ros.fusion.rehearsal import pan

STANDINS = Path(__file__).resolve().parent / "standins" / "gpu"
USE_TENSORRT = "hstr_ros.backends.tensorrt", "hstr_ros.fusion.engine_builder"
LOW_SIZE = 32, 19


@lru_cache(None)
def seeded_hstrnet(variant):
    """A network whose flow, residual and reference all show in its output."""
    torch = pytest.importorskip("torch")
    from hstr_ros.networks import HSTRNet

    torch.manual_seed(0)
    network = HSTRNet(variant).eval().requires_grad_(False)
    network.motion.coarse.up.weight *= 20
    network.fusion.last.weight *= 10
    network.fusion.last.bias[3:] = 1
    return network


@lru_cache(None)
def weights_of(model):
    """The shipped ones, or a seeded hstrnet's."""
    return seeded_hstrnet("full").to_weights() if model == "hstrnet" else find_weights(model, None)


@lru_cache(None)
def weights_of_variant(variant):
    with only_scale_4():
        return seeded_hstrnet(variant).to_weights()


@contextlib.contextmanager
def only_scale_4():
    """Export hstrnet at one scale, since each takes seconds."""
    from hstr_ros.networks import HSTRNet, hstrnet_graphs

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(HSTRNet, "graphs", lambda self: hstrnet_graphs.make_graphs(self, [4]))
        yield


def open_fuser(backend, model="lite", scale=4):
    return Fuser(model, weights_of(model), backend, scale)


def fly(fuser, low_size=LOW_SIZE, share=1.0, turned=False):
    """Frames with no reference, with an earlier one, and with one on each side."""
    lows, references, homography = pan(low_size, fuser.scale, share, turned, seed=9)
    fuser.reset()
    frames = [fuser.fuse(lows[0], 0)]
    for low, reference in (1, 0), (2, 4):
        fuser.add_reference(references[reference], reference / 30, homography=homography)
        frames.append(fuser.fuse(lows[low], low / 30))
    return frames


def rms(a, b):
    assert a.shape == b.shape
    return np.sqrt(np.mean((a.astype(float) - b) ** 2))


def has_gpu():
    return bool(find_spec("torch")) and __import__("torch").cuda.is_available()


@contextlib.contextmanager
def stand_in_gpu(cache, in_process=False):
    """The CPU as a GPU, with stand-ins for TensorRT and torch2trt. Yields `fake_cuda`.

    With `in_process`, an engine is built only when a test waits for it, and in the test's own
    process, which saves seconds.
    """
    pytest.importorskip("torch")
    pytest.importorskip("onnx_graphsurgeon")
    from hstr_ros.backends import gpu

    def forget():
        gpu.stream.cache_clear()
        for name in list(sys.modules):
            if name in ("tensorrt", "torch2trt") or name.startswith(USE_TENSORRT):
                del sys.modules[name]

    with pytest.MonkeyPatch.context() as patch:
        patch.delitem(sys.modules, "tensorrt", raising=False)  # a real one comes back afterwards
        forget()
        patch.syspath_prepend(STANDINS)
        patch.setenv("XDG_CACHE_HOME", os.fspath(cache))
        import fake_cuda

        fake_cuda.install(patch.setattr)
        if in_process:
            _build_in_process(patch)
        try:
            yield fake_cuda
        finally:
            forget()


class _RunWhenJoined:
    """Takes the place of a thread."""

    def __init__(self, target, daemon):
        self._target, self._alive = target, False

    def start(self):
        self._alive = True

    def is_alive(self):
        return self._alive

    def join(self):
        self._alive = False
        self._target()


def _build_in_process(patch):
    jobs = import_module("hstr_ros.backends.tensorrt.build_job")

    def build(job):
        job.spec.path.parent.mkdir(parents=True, exist_ok=True)
        import_module("hstr_ros.fusion.engine_builder").build(job.spec)

    patch.setattr(jobs, "threading", SimpleNamespace(Thread=_RunWhenJoined))
    patch.setattr(jobs.BuildJob, "_build", build)


def build_engine(backend, graph, low_size=LOW_SIZE):
    """The finished build job, which has an `engine` or a `failure`."""
    job = backend.build_job(graph, low_size)
    job.wait()
    return job
