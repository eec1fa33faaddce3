"""Running an exported model."""

from __future__ import annotations

import ctypes
import importlib

from hstr_ros.backends.base import Backend
from hstr_ros.core.weights import FOREIGN, Weights
from hstr_ros.errors import HstrError

# In the order that "auto" tries them: the module, its class, and how to get what it imports.
BACKENDS = {
    "tensorrt": ("TensorRT", "install PyTorch, TensorRT and torch2trt, as in docs/jetson.md"),
    "cuda": ("Cuda", "install PyTorch with CUDA, as in docs/jetson.md"),
    "openvino": ("OpenVino", "pip install openvino"),
    "onnxruntime": ("OnnxRuntime", "pip install onnxruntime"),
    "torch": ("Torch", "pip install torch"),
}
ON_GPU = "tensorrt", "cuda"


def open_backend(name: str, weights: Weights) -> Backend:
    """The backend of that name or, for "auto", the fastest that works here."""
    if name == "auto":
        return _fastest(weights)
    if name not in BACKENDS:
        raise HstrError(f"there is no backend {name!r}: use auto, {', '.join(BACKENDS)}")
    (kind, remedy), home = BACKENDS[name], name
    if weights.model == FOREIGN and name in ("cuda", "torch"):
        raise HstrError(f"the {name} backend runs no ONNX files: use auto")
    if weights.model == FOREIGN and name == "tensorrt":
        kind, home = "ForeignTensorRT", "tensorrt.foreign"
    try:
        module = importlib.import_module(f"{__name__}.{home}")
    except (ImportError, OSError) as error:  # PyTorch raises OSError for a missing library
        raise HstrError(f"the {name} backend cannot start ({error}): {remedy}") from None
    backend: Backend = getattr(module, kind)(weights)
    return backend


def _fastest(weights: Weights) -> Backend:
    gpu = _has_nvidia_driver()
    refusals = [] if gpu else ["there is no NVIDIA driver for tensorrt or cuda"]
    for name in BACKENDS:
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


def _has_nvidia_driver() -> bool:
    """Asking PyTorch would take seconds, and hundreds of megabytes."""
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True
