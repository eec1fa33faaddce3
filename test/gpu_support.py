"""Weights, scenes and stand-ins for the tests of the backends and of export."""

import contextlib
import os
import sys
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

from hstr_ros import Fuser
from hstr_ros.fusion.models import find_weights
from hstr_ros.fusion.rehearsal import pan

STANDINS = Path(__file__).resolve().parent / "standins" / "gpu"
LOW_SIZE = 32, 19


@lru_cache(None)
def weights_of(model):
    """The shipped ones, and an hstrnet whose flow, residual and reference all show."""
    if model != "hstrnet":
        return find_weights(model, None)
    torch = pytest.importorskip("torch")
    from hstr_ros.networks import HSTRNet

    torch.manual_seed(0)
    network = HSTRNet().eval().requires_grad_(False)
    network.motion.coarse.up.weight *= 20
    network.fusion.last.weight *= 10
    network.fusion.last.bias[3:] = 1
    return network.to_weights()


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
def stand_in_gpu(cache):
    """The CPU as a GPU, with stand-ins for TensorRT and torch2trt. Yields `fake_cuda`."""
    pytest.importorskip("torch")
    pytest.importorskip("onnx_graphsurgeon")
    from hstr_ros.backends import gpu

    def forget():
        gpu.stream.cache_clear()
        for name in list(sys.modules):
            if name == "tensorrt" or name.startswith("hstr_ros.backends.tensorrt"):
                del sys.modules[name]

    with pytest.MonkeyPatch.context() as patch:
        patch.delitem(sys.modules, "tensorrt", raising=False)  # a real one comes back afterwards
        forget()
        patch.syspath_prepend(STANDINS)
        patch.setenv("XDG_CACHE_HOME", os.fspath(cache))
        import fake_cuda

        fake_cuda.install(patch.setattr)
        try:
            yield fake_cuda
        finally:
            forget()
