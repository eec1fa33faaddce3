"""Running an exported model."""

from __future__ import annotations

import importlib

from hstr_ros.backends.base import Backend
from hstr_ros.errors import HstrError
from hstr_ros.weights import Weights

# Fastest first: the module, its class, and how to get what it imports.
BACKENDS = {
    "openvino": ("OpenVino", "pip install openvino"),
    "onnxruntime": ("OnnxRuntime", "pip install onnxruntime"),
    "torch": ("Torch", "pip install torch"),
}


def open_backend(name: str, weights: Weights) -> Backend:
    """The backend of that name or, for "auto", the fastest that works here."""
    if name == "auto":
        refusals = []
        for each in BACKENDS:
            try:
                return open_backend(each, weights)
            except HstrError as error:
                refusals.append(str(error))
        raise HstrError("; ".join(refusals))
    if name not in BACKENDS:
        raise HstrError(f"there is no backend {name!r}: use auto, {', '.join(BACKENDS)}")
    kind, remedy = BACKENDS[name]
    try:
        module = importlib.import_module(f"{__name__}.{name}")
    except ImportError as error:
        raise HstrError(f"the {name} backend cannot start ({error}): {remedy}") from None
    backend: Backend = getattr(module, kind)(weights)
    return backend
