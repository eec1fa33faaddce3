"""The GPU, and copies to and from it.

Pinned buffers come from PyTorch's pool, which hands one out again once its last copy has ended.
"""

from __future__ import annotations

from contextlib import contextmanager
from functools import lru_cache
from typing import Any, Iterator, Mapping

import numpy as np
import torch
from torch import Tensor

from hstr_ros.errors import HstrError

DEVICE = torch.device("cuda", 0)  # CUDA_VISIBLE_DEVICES chooses which GPU that is
ALIGNMENT = 256  # bytes; TensorRT demands it of every tensor


def name() -> str:
    """The GPU's name. Raises HstrError unless PyTorch can compute on it."""
    try:
        if not torch.cuda.is_available():
            raise RuntimeError("it finds none")
        torch.ones(1, device=DEVICE).add(1).item()  # fails in a build for other GPUs
    except RuntimeError as error:
        raise HstrError(
            f"PyTorch {torch.__version__} cannot use a GPU ({str(error).splitlines()[0]}): install "
            "a CUDA build for this one, and start Docker with --runtime nvidia, or use backend auto"
        ) from None
    return str(torch.cuda.get_device_name(DEVICE))


@lru_cache(maxsize=None)
def stream() -> Any:
    """Shared, so that backends can pass tensors. CUDA's default stream waits for all others."""
    return torch.cuda.Stream(DEVICE)


@contextmanager
def working() -> Iterator[None]:
    """The context for all work on the GPU."""
    try:
        # The caller's own autocast must not reach coordinates.
        with torch.cuda.stream(stream()), torch.autocast(DEVICE.type, enabled=False):
            yield
    except torch.cuda.OutOfMemoryError:
        raise MemoryError("the GPU is out of memory: use smaller frames, or free some") from None


def upload(arrays: Mapping[str, np.ndarray]) -> dict[str, Tensor]:
    """Send all the arrays in one copy, without waiting for it."""
    spans, end = {}, 0
    for key, array in arrays.items():
        spans[key] = slice(end, end + array.nbytes)
        end += -(-array.nbytes // ALIGNMENT) * ALIGNMENT
    pinned = torch.empty(end, dtype=torch.uint8, pin_memory=True)
    for key, array in arrays.items():
        pinned.numpy()[spans[key]].view(array.dtype).reshape(array.shape)[...] = array
    sent = pinned.to(DEVICE, non_blocking=True)
    return {
        key: sent[spans[key]].view(getattr(torch, array.dtype.name)).view(array.shape)
        for key, array in arrays.items()
    }


def download(tensors: Mapping[str, Tensor]) -> dict[str, np.ndarray]:
    """Wait once for all. The arrays are pinned buffers: copy any that is to be kept for long."""
    pinned = {
        key: torch.empty(x.shape, dtype=x.dtype, pin_memory=True).copy_(x, non_blocking=True)
        for key, x in tensors.items()
    }
    arrived = torch.cuda.Event(blocking=True)  # sleeps, where a stream would spin on a core
    arrived.record(stream())
    arrived.synchronize()
    return {key: buffer.numpy() for key, buffer in pinned.items()}
