"""OpenVINO, the fastest runtime for these models on x86."""

from __future__ import annotations

import threading
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, Mapping

from hstr_ros.backends.base import Backend
from hstr_ros.backends.integers import use_integers
from hstr_ros.backends.openvino_program import HAS_BFLOAT16, Compiled, Program
from hstr_ros.core.weights import USER_MODEL, Weights
from hstr_ros.kernels.threads import CORES

# A graph that is compiled for the sizes along these axes is a third faster than one for any size.
_FIXED_AXES = "height", "width", "output_height", "output_width"
# Programs for tiles are small, and are kept for the next Fuser, as when each clip gets its own.
_LATEST: deque[Compiled] = deque(maxlen=4)


class OpenVino(Backend):
    name, streams = "openvino", CORES

    def __init__(self, weights: Weights) -> None:
        super().__init__(weights)
        # A user's ONNX model does not mark the operators that bear half precision.
        self._half = HAS_BFLOAT16 and weights.model != USER_MODEL
        self._concurrent: set[str] = set()
        self._axes: dict[str, dict[str, tuple[str, int]]] = {}  # where to read each fixed size
        self._general: dict[str, Program] = {}  # for any size
        self._fixed: dict[str, tuple[dict[str, int], Future[Program]]] = {}  # for the last sizes
        self._compiler, self._lock = ThreadPoolExecutor(1), threading.Lock()
        kind = "8-bit" if weights.ranges else "bfloat16"
        self.note = "openvino on the CPU" + f", with {kind} convolutions" * self._half

    def warm(self, graph: str, concurrent: bool = False) -> None:
        if concurrent:
            self._concurrent.add(graph)
        if self.weights.model == USER_MODEL:  # so that a file which cannot run is refused at once
            self._general[graph] = self._compile(graph, {})

    def is_ready(self, graph: str, sizes: Mapping[str, int]) -> bool:
        fixed = self._fixed_program(graph, {axis: sizes[axis] for axis in self._axes_of(graph)})
        return fixed.done() or not self.live

    def run(self, graph: str, inputs: Mapping[str, Any], keep: bool = False) -> dict[str, Any]:
        with self._lock:
            program = self._program_for(graph, inputs)
        return program.run(inputs)

    def wait(self) -> None:
        wait([program for _, program in self._fixed.values()])

    def _program_for(self, graph: str, inputs: Mapping[str, Any]) -> Program:
        """The one for these sizes, unless it failed to compile or a live caller must not wait."""
        sizes = {axis: inputs[name].shape[n] for axis, (name, n) in self._axes_of(graph).items()}
        if sizes:
            fixed = self._fixed_program(graph, sizes)
            if (fixed.done() or not self.live) and not fixed.exception():
                self._general.pop(graph, None)  # it holds buffers for every size that it has met
                return fixed.result()
        if graph not in self._general:
            self._general[graph] = self._compile(graph, {})
        return self._general[graph]

    def _fixed_program(self, graph: str, sizes: dict[str, int]) -> Future[Program]:
        """Start to compile for these sizes, unless they are the graph's last ones."""
        known, fixed = self._fixed.get(graph, ({}, Future()))
        if known != sizes:
            fixed.cancel()
            fixed = self._compiler.submit(self._compile, graph, sizes)
            self._fixed[graph] = sizes, fixed
        return fixed

    def _axes_of(self, graph: str) -> dict[str, tuple[str, int]]:
        if graph not in self._axes:
            self._axes[graph] = {
                axis.dim_param: (port.name, number)
                for port in self.weights.graph(graph).graph.input
                for number, axis in enumerate(port.type.tensor_type.shape.dim)
                if axis.dim_param in _FIXED_AXES
            }
        return self._axes[graph]

    def _compile(self, graph: str, sizes: Mapping[str, int]) -> Program:
        model = self.weights.graph(graph)
        for port in model.graph.input:
            for axis in port.type.tensor_type.shape.dim:
                if axis.dim_param in sizes:
                    axis.dim_value = sizes[axis.dim_param]
        # A processor with bfloat16 has VNNI too. Without that, 8-bit sums can overflow.
        in_8_bits = self._half and use_integers(model, self.weights.ranges)
        concurrent = graph in self._concurrent
        program = Program(model, self._half and not in_8_bits, CORES if concurrent else 1)
        if concurrent and sizes and not self.live and program.compiled not in _LATEST:
            _LATEST.append(program.compiled)
        return program
