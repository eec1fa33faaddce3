"""OpenVINO, the fastest CPU runtime for these models."""

from __future__ import annotations

import os
import sys
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import partial
from typing import TYPE_CHECKING, Any, Mapping, NamedTuple

from hstr_ros.backends.base import TUNE_AT, Backend
from hstr_ros.backends.lanes import Lanes, tiles_for
from hstr_ros.backends.precision import split_by_precision
from hstr_ros.weights import FOREIGN, Weights

if TYPE_CHECKING:
    from hstr_ros.backends.base import Crop

# OpenVINO's converter reports home when imported, and older releases ignore the opt-out.
os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
_CONVERTER = "openvino.tools.ovc"
sys.modules.setdefault(_CONVERTER, None)  # type: ignore[arg-type]
try:
    import openvino as ov
finally:
    if sys.modules[_CONVERTER] is None:
        del sys.modules[_CONVERTER]


# A graph compiled for any size starts at once. One compiled for these is a third faster.
_FIXED_AXES = "height", "width"
# One for the process. Of two that are freed in turn, the second puts back the first one's signal
# stack, and the next signal, such as Ctrl-C, is then a segmentation fault.
_CORE = ov.Core()
_CORES = _CORE.get_property("CPU", "RANGE_FOR_STREAMS")[1]


def _compile(model: bytes, shapes: Mapping[int, Any], half: bool, lanes: int) -> Any:
    source = _CORE.read_model(model)
    source.reshape(dict(shapes))
    config = {
        "INFERENCE_PRECISION_HINT": "bf16" if half else "f32",
        "ENABLE_CPU_PINNING": False,  # or every node on the computer would get the same cores
        "INFERENCE_NUM_THREADS": _CORES // lanes if lanes > 1 else 0,  # 0 leaves it to OpenVINO
    }
    return _CORE.compile_model(source, "CPU", config)


class Stage(NamedTuple):
    requests: list[Any]  # one for each lane
    inputs: list[str]
    outputs: list[str]


class Program:
    """One graph. Each precision is compiled apart: within one, OpenVINO lets bfloat16 spread.

    It can run in as many threads at once as it has `lanes`, which share out the cores.
    """

    def __init__(self, model: Any, half: bool, lanes: int = 1) -> None:
        self.outputs, self.lanes = [port.name for port in model.graph.output], lanes
        self._stages = []
        shapes: dict[str, Any] = {}
        for part, in_half in split_by_precision(model) if half else [(model, False)]:
            inputs, outputs = ([p.name for p in x] for x in (part.graph.input, part.graph.output))
            # ONNX loses track of sizes, and OpenVINO optimizes far less without them.
            known = {number: shapes[name] for number, name in enumerate(inputs) if name in shapes}
            build = partial(_compile, part.SerializeToString(), known, in_half, lanes)
            # A copy for each lane: OpenVINO's streams would hand every run to a thread and back.
            with ThreadPoolExecutor(lanes) as pool:
                others = [pool.submit(build) for _ in range(1, lanes)]
                copies = [build(), *(other.result() for other in others)]
            shapes.update(zip(outputs, (port.partial_shape for port in copies[0].outputs)))
            self._stages.append(Stage([x.create_infer_request() for x in copies], inputs, outputs))

    def run(self, inputs: Mapping[str, Any], lane: int = 0) -> dict[str, Any]:
        """The lane's next run overwrites these outputs."""
        values = dict(inputs)
        for stage in self._stages:
            given = [values[name] for name in stage.inputs]
            made = stage.requests[lane].infer(given, share_inputs=True, share_outputs=True)
            values.update(zip(stage.outputs, made.values()))
        return {name: values[name] for name in self.outputs}


class Tuning:
    """A graph's progress at the frame size that it last ran at."""

    def __init__(self, sizes: dict[str, int], tiled: bool) -> None:
        self.sizes, self.runs = sizes, 0
        self.program: Future[Program] | None = None
        self.tiles = tiles_for((sizes["width"], sizes["height"])) if tiled else []


class OpenVino(Backend):
    def __init__(self, weights: Weights) -> None:
        super().__init__(weights)
        self._half = "BF16" in _CORE.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
        self._half &= weights.model != FOREIGN  # none of its operators is marked for it
        self._programs: dict[str, Program] = {}
        self._axes: dict[str, dict[str, tuple[str, int]]] = {}  # where to read each fixed size
        self._tunings: dict[str, Tuning] = {}
        self._crops: dict[str, Crop] = {}
        self._compiler, self._lanes = ThreadPoolExecutor(1), Lanes(_CORES)
        self.note = "openvino on the CPU" + ", with bfloat16 convolutions" * self._half

    def allow_tiles(self, graph: str, crop: Crop) -> None:
        self._crops[graph] = crop

    def warm(self, graph: str) -> None:
        if graph not in self._programs:
            model = self.weights.graph(graph)
            self._programs[graph] = Program(model, self._half)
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
        return Program(model, self._half, min(len(tuning.tiles), _CORES) or 1)
