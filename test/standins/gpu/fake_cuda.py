"""Lets the CPU stand in for a GPU, and notes what crosses between them.

It cannot show a race, or a kernel that differs on a GPU.
"""

import contextlib

import torch
import torch.nn.functional as F

from hstr_ros.backends import gpu

STREAM = 7
events = []  # ("up", bytes), ("down", dtype, shape) and ("wait",)
current = []  # the streams entered


class Stream:
    cuda_stream = STREAM

    def __init__(self, device):
        assert device == gpu.DEVICE


class Event:
    def __init__(self, blocking=False):
        self.stream = None

    def record(self, stream):
        self.stream = stream

    def synchronize(self):
        assert current and self.stream is current[-1]
        events.append(("wait",))


class Pinned(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def to(self, device, non_blocking=False):
        assert non_blocking and current
        events.append(("up", self.numel() * self.element_size()))
        return self.clone()

    def copy_(self, source, non_blocking=False):
        assert non_blocking and current
        events.append(("down", source.dtype, tuple(source.shape)))
        return super().copy_(source)


@contextlib.contextmanager
def stream(chosen):
    current.append(chosen)
    try:
        yield
    finally:
        current.pop()


def _summing_in_float32(operator):
    """A GPU's float16 layer, by way of float32 kernels: the CPU's float16 ones are very slow."""

    def run(*args, **options):
        if not torch.is_autocast_enabled("cpu") or torch.get_autocast_dtype("cpu") != torch.half:
            return operator(*args, **options)
        rounded = [x.half().float() if isinstance(x, torch.Tensor) else x for x in args]
        with torch.autocast("cpu", enabled=False):
            return operator(*rounded, **options).half()

    return run


def install(replace=setattr):
    plain_empty = torch.empty

    def empty(*args, pin_memory=False, **options):
        tensor = plain_empty(*args, **options)
        return tensor.as_subclass(Pinned) if pin_memory else tensor

    replace(gpu, "DEVICE", torch.device("cpu"))
    replace(torch, "empty", empty)
    if torch.__version__ < "2.3":  # its CPU has no float16
        replace(torch, "autocast", lambda *_, **__: contextlib.nullcontext())
    if torch.__version__ >= "2.4":
        for name in "conv2d", "conv_transpose2d", "linear":
            replace(F, name, _summing_in_float32(getattr(F, name)))
    replace(torch.cuda, "is_available", lambda: True)
    replace(torch.cuda, "get_device_name", lambda device: "a stand-in")
    for kind in Stream, Event, stream:
        replace(torch.cuda, kind.__name__, kind)
