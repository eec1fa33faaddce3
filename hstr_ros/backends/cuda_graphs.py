"""Replay PyTorch functions as CUDA graphs: small kernels take longer to launch than to run."""

from __future__ import annotations

from collections import OrderedDict
from typing import Any, Callable, Hashable, Sequence

import torch
from torch import Tensor

Function = Callable[..., Sequence[Tensor]]

_EAGER_RUNS = 2  # before a capture: they warm the libraries up, and show that the shapes recur
_KEPT = 32  # functions and shapes


class CudaGraphs:
    """Use it from one thread at a time, on one stream."""

    def __init__(self) -> None:
        self._known: OrderedDict[Hashable, int | _Captured] = OrderedDict()

    def run(self, function: Function, *arguments: Any) -> Sequence[Tensor]:
        """`function(*arguments)`, which must not wait for the GPU, nor copy to it."""
        tensors = [x for x in arguments if isinstance(x, Tensor)]
        if not tensors[0].is_cuda:
            return function(*arguments)
        key = function, *((x.shape, x.dtype) if isinstance(x, Tensor) else x for x in arguments)
        known = self._known.pop(key, 0)
        if known == _EAGER_RUNS:
            others = (each for each in self._known.values() if isinstance(each, _Captured))
            known = _Captured(function, arguments, next(others, None))
        self._known[key] = known + 1 if isinstance(known, int) else known
        if len(self._known) > _KEPT:
            self._known.popitem(last=False)
        return function(*arguments) if isinstance(known, int) else known.replay(tensors)


class _Captured:
    def __init__(self, function: Function, arguments: Any, other: _Captured | None) -> None:
        """It shares its working memory with `other`, which is safe since outputs are copied."""
        own = [x.clone() if isinstance(x, Tensor) else x for x in arguments]
        self._inputs = [x for x in own if isinstance(x, Tensor)]
        self._graph: Any = torch.cuda.CUDAGraph()
        # A stream of its own, so that no other thread's work is captured.
        with torch.cuda.stream(torch.cuda.Stream()):
            self._graph.capture_begin(other._graph.pool() if other else None)
            try:
                self._outputs = function(*own)
            finally:
                self._graph.capture_end()

    def replay(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        for own, given in zip(self._inputs, tensors):
            own.copy_(given)
        self._graph.replay()
        return [output.clone() for output in self._outputs]
