"""OpenVINO, the fastest CPU runtime for these models."""

from __future__ import annotations

from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import partial
from typing import TYPE_CHECKING, Any, Mapping

from hstr_ros.backends.base import TUNE_AT, Backend
from hstr_ros.backends.integers import use_integers
from hstr_ros.backends.lanes import Lanes, tiles_for
from hstr_ros.backends.openvino_program import CORES, HAS_BFLOAT16, Compiled, Program
from hstr_ros.core.weights import FOREIGN, Weights

if TYPE_CHECKING:
    from hstr_ros.backends.base import Crop

# A graph compiled for any size starts at once. One compiled for these is a third faster.
_FIXED_AXES = "height", "width"
# Kept for the next Fuser, as when each clip gets its own. So few tiles take little memory.
_LATEST: deque[Compiled] = deque(maxlen=2)
_FEW_TILES = 4


class Tuning:
    """A graph's progress at the frame size that it last ran at."""

    def __init__(self, sizes: dict[str, int], tiled: bool) -> None:
        self.sizes, self.runs = sizes, 0
        self.program: Future[Program] | None = None
        self.tiles = tiles_for((sizes["width"], sizes["height"])) if tiled else []


class OpenVino(Backend):
    def __init__(self, weights: Weights) -> None:
        super().__init__(weights)
        self._half = HAS_BFLOAT16 and weights.model != FOREIGN  # none of its operators is marked
        self._programs: dict[str, Program] = {}
        self._axes: dict[str, dict[str, tuple[str, int]]] = {}  # where to read each fixed size
        self._tunings: dict[str, Tuning] = {}
        self._crops: dict[str, Crop] = {}
        self._compiler, self._lanes = ThreadPoolExecutor(1), Lanes(CORES)
        kind = "8-bit" if weights.ranges else "bfloat16"
        self.note = "openvino on the CPU" + f", with {kind} convolutions" * self._half

    def allow_tiles(self, graph: str, crop: Crop) -> None:
        self._crops[graph] = crop

    def warm(self, graph: str) -> None:
        if graph not in self._programs:
            model = self.weights.graph(graph)
            self._programs[graph] = self._program(model, 1)
            self._axes[graph] = {
                axis.dim_param: (port.name, number)
                for port in model.graph.input
                for number, axis in enumerate(port.type.tensor_type.shape.dim)
                if axis.dim_param in _FIXED_AXES
            }

    def run(self, graph: str, inputs: Mapping[str, Any], keep: bool = False) -> dict[str, Any]:
        if graph not in self._axes:
            self.warm(graph)
        sizes = {axis: inputs[name].shape[n] for axis, (name, n) in self._axes[graph].items()}
        tuning = self._tunings.get(graph)
        if tuning is None or tuning.sizes != sizes:
            if tuning and tuning.program:
                tuning.program.cancel()
            tuning = self._tunings[graph] = Tuning(sizes, graph in self._crops)
        tuning.runs += 1
        if sizes and tuning.runs == TUNE_AT:
            tuning.program = self._compiler.submit(self._tune, graph, tuning)
        if tuning.program and (tuning.program.done() or not self.live):
            program = tuning.program.result()
            self._programs.pop(graph, None)  # it keeps buffers, and code for every size it has met
        else:
            self.warm(graph)
            program = self._programs[graph]
        if tuning.tiles:
            crop = partial(self._crops[graph], inputs)
            return self._lanes.run(
                lambda box, lane: program.run(crop(box), lane), tuning.tiles, program.lanes
            )
        return {name: value.copy() for name, value in program.run(inputs).items()}

    def wait(self) -> None:
        wait([tuning.program for tuning in self._tunings.values() if tuning.program])

    def _tune(self, graph: str, tuning: Tuning) -> Program:
        model = self.weights.graph(graph)
        sizes = tuning.tiles[0].box._asdict() if tuning.tiles else tuning.sizes
        for port in model.graph.input:
            for axis in port.type.tensor_type.shape.dim:
                if axis.dim_param in tuning.sizes:
                    axis.dim_value = sizes[axis.dim_param]
        program = self._program(model, min(len(tuning.tiles), CORES) or 1)
        small = 0 < len(tuning.tiles) <= _FEW_TILES
        if small and not self.live and program.compiled not in _LATEST:
            _LATEST.append(program.compiled)
        return program

    def _program(self, model: Any, lanes: int) -> Program:
        # A processor with bfloat16 has VNNI too. Without that, 8-bit sums can overflow.
        whole = self._half and use_integers(model, self.weights.ranges)
        return Program(model, self._half and not whole, lanes)
