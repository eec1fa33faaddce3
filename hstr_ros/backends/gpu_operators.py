"""`Operators` on the GPU, so that a frame's large pictures stay there until it is done."""

from __future__ import annotations

from collections import OrderedDict
from typing import Any, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from hstr_ros.backends import gpu
from hstr_ros.backends.cuda_graphs import CudaGraphs, Function
from hstr_ros.core.coverage import SEEN
from hstr_ros.core.images import Size, to_unit_square
from hstr_ros.kernels.compare import Tolerance, Weighed
from hstr_ros.kernels.operators import Array, Operators
from hstr_ros.kernels.warp import Warper
from hstr_ros.networks import operators

_RESIDENT = 48  # arrays, which is more than a frame with two references sends
_STEP = 256  # pixels to which a reference is padded, so that one CUDA graph serves many sizes


class GpuOperators(Operators):
    """Call them within `Backend.working`."""

    on_gpu = True

    def __init__(self, graphs: CudaGraphs) -> None:
        self._graphs = graphs
        # By each array's id. Holding the array keeps another from taking that id.
        self._sent: OrderedDict[int, tuple[np.ndarray, Tensor]] = OrderedDict()

    def send(self, array: Array) -> Array:
        """One that was sent lately, such as a reference, is not sent again."""
        if not isinstance(array, np.ndarray):
            return array
        if id(array) not in self._sent:
            narrow = array.astype(np.float32) if array.dtype == np.float64 else array
            self._sent[id(array)] = array, gpu.upload({"": narrow})[""]
        self._sent.move_to_end(id(array))
        if len(self._sent) > _RESIDENT:
            self._sent.popitem(last=False)
        return self._sent[id(array)][1]

    def fetch(self, *arrays: Array) -> Sequence[np.ndarray]:
        """Copies, so that a caller who keeps many frames does not hold pinned memory."""
        fetched = gpu.download({str(n): array for n, array in enumerate(arrays)})
        return [array.copy() for array in fetched.values()]

    def run(self, function: Function, *arguments: Any) -> Sequence[Tensor]:
        return self._graphs.run(function, *map(self.send, arguments))

    def refine_flow(self, low: Array, blurred: Array, matrix: np.ndarray, flow: Array) -> Tensor:
        height, width, _ = blurred.shape
        margins = 0, -width % _STEP, 0, -height % _STEP
        padded = F.pad(self.send(blurred)[None, ..., 0].float(), margins, "replicate")[0]
        to_unit = to_unit_square((padded.shape[1], padded.shape[0]))
        numbers = np.vstack([to_unit @ matrix, to_unit @ (width - 0.5, height - 0.5, 1)])
        return self.run(operators.refine_flow, low, padded, numbers, flow)[0]

    def sampling_grid(self, flow: Array, matrix: np.ndarray) -> Tensor:
        return self.run(operators.sampling_grid, flow, matrix)[0]

    def warp(self, image: Warper, grid: Array, scale: int) -> Tensor:
        """Not as a CUDA graph: it has few kernels, and each reference may have its own size."""
        return operators.warp(self.send(image.image), self.send(grid), scale)[0]

    def provenance_at(self, provenance: np.ndarray | None, size: Size, grid: Array) -> Tensor:
        x, y = self.send(grid)[:, 1:-1, 1:-1].round().long()
        column, row = x.clamp(0, size[0] - 1), y.clamp(0, size[1] - 1)
        levels = SEEN if provenance is None else self.send(provenance)[row, column]
        return ((column == x) & (row == y)) * levels

    def look_up(self, levels: Array, table: np.ndarray) -> Tensor:
        return self.send(table)[levels.long()]

    def count_nonzero(self, plane: Array) -> int:
        return int(self.fetch(torch.count_nonzero(plane))[0])

    def merge(self, planes: Sequence[Array]) -> Tensor:
        return torch.stack(list(planes), 2)

    def blur(self, image: Array, taps: np.ndarray) -> Tensor:
        return self.reduce(image, taps, 1)

    def reduce(self, image: Array, taps: np.ndarray, scale: int) -> Tensor:
        return self.run(operators.filter_and_reduce, image, taps, scale)[0]

    def compare(self, low: Array, seen: Array) -> _Comparison:
        return _Comparison(self, low, seen)

    def enlarge(self, low: Array, scale: int, onto: Array = None) -> Tensor:
        return self.run(operators.enlarge, low, scale, onto)[0]

    def add_detail(self, low: Array, sharp: Array, coarse: Array, mask: Array) -> Tensor:
        return self.run(operators.add_detail, low, sharp, coarse, mask)[0]

    def blend(self, under: Array, over: Array, mask: Array) -> Tensor:
        return self.run(operators.blend, under, over, mask)[0]


class _Comparison:
    def __init__(self, device: GpuOperators, low: Array, seen: Array) -> None:
        self._run, self._measured = device.run, (low, *device.run(operators.measure, low, seen))
        energies = self._measured[-1]
        self.luma_residual, self.chroma_residual, self.seen_texture, self.low_texture = energies

    def weigh(self, tolerance: Tolerance, flow: Array, reach: Array) -> Weighed:
        numbers = np.hstack(tolerance)
        return Weighed._make(self._run(operators.weigh, *self._measured, numbers, flow, reach))
