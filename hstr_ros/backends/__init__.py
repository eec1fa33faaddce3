"""Running an exported model."""

from __future__ import annotations

import ctypes
import platform
from contextlib import suppress
from functools import partial
from importlib import import_module
from typing import Callable, Iterator

from hstr_ros.backends import race
from hstr_ros.backends.base import Backend
from hstr_ros.core.weights import USER_MODEL, Weights
from hstr_ros.errors import HstrError

# In the order that "auto" tries them, with how to get what each imports.
BACKENDS = {
    "tensorrt": "install PyTorch, TensorRT and torch2trt, as in docs/jetson.md",
    "cuda": "install PyTorch with CUDA, as in docs/jetson.md",
    "openvino": "pip install openvino",
    "onnxruntime": "pip install onnxruntime",
    "torch": "pip install torch",
}
ON_GPU = "tensorrt", "cuda"
_RIVALS = "openvino", "onnxruntime"


def open_backend(name: str, weights: Weights) -> Backend:
    """The backend of that name or, for "auto", the fastest that works here."""
    if name == "auto":
        return _fastest(weights)
    if name not in BACKENDS:
        raise HstrError(f"there is no backend {name!r}: use auto, {', '.join(BACKENDS)}")
    if weights.model == USER_MODEL and name in ("cuda", "torch"):
        raise HstrError(f"the {name} backend runs no ONNX files: use auto")
    try:
        start = _constructor(name, weights)
    except (ImportError, OSError) as error:  # PyTorch raises OSError for a missing library
        raise HstrError(f"the {name} backend cannot start ({error}): {BACKENDS[name]}") from None
    return start(weights)


def _constructor(name: str, weights: Weights) -> Callable[[Weights], Backend]:
    """Import only the runtime that is asked for: each is large, and most are optional."""
    if name in ("cuda", "torch"):
        return partial(import_module(f"{__name__}.torch").Torch, on_gpu=name == "cuda")
    if name == "tensorrt" and weights.model == USER_MODEL:
        return import_module(f"{__name__}.tensorrt.user_model").UserModelTensorRT
    kind = {"tensorrt": "TensorRT", "openvino": "OpenVino", "onnxruntime": "OnnxRuntime"}[name]
    return getattr(import_module(f"{__name__}.{name}"), kind)


def _fastest(weights: Weights) -> Backend:
    gpu = _has_nvidia_driver()
    refusals = [] if gpu else ["there is no NVIDIA driver for tensorrt or cuda"]
    for name in _by_speed(weights):
        if gpu or name not in ON_GPU:
            try:
                backend = open_backend(name, weights)
            except HstrError as error:
                refusals += {str(error)} - set(refusals)
            else:
                backend.named = False
                backend.note += f" ({'; '.join(['the fastest that works here', *refusals])})"
                return backend
    raise HstrError("; ".join(refusals))


def _by_speed(weights: Weights) -> Iterator[str]:
    """OpenVINO wins on x86. On Arm it has no GridSample kernel, so there the two are timed.

    That happens only once the GPU has been passed over, and not for a user's model, whose input
    size is unknown here.
    """
    yield from ON_GPU
    first = _RIVALS[0]
    if not _is_x86() and weights.model != USER_MODEL:
        with suppress(ImportError):  # one is not installed, so there is no choice
            starts = {name: _constructor(name, weights) for name in _RIVALS}
            first = race.winner(_RIVALS, weights, lambda name: starts[name](weights))
    yield first
    yield from (name for name in BACKENDS if name not in (*ON_GPU, first))


def _is_x86() -> bool:
    return platform.machine() == "x86_64"


def _has_nvidia_driver() -> bool:
    """Asking PyTorch would take seconds, and hundreds of megabytes."""
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True
