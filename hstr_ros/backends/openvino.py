"""OpenVINO, the fastest CPU runtime for these models."""

from __future__ import annotations

import os
import sys
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Mapping, NamedTuple

from hstr_ros.backends.base import Backend
from hstr_ros.backends.precision import split_by_precision
from hstr_ros.weights import FOREIGN, Weights

# OpenVINO's converter reports home when imported, and older releases ignore the opt-out.
os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
_CONVERTER = "openvino.tools.ovc"
sys.modules.setdefault(_CONVERTER, None)  # type: ignore[arg-type]
try:
    import openvino as ov
finally:
    if sys.modules[_CONVERTER] is None:
        del sys.modules[_CONVERTER]


# A graph compiled for any size starts at once; one compiled for the frame's size is a fifth
# faster. The change comes at a fixed count, not when ready, so that two runs give equal pictures.
_START_TUNING, _USE_TUNED = 2, 16
_FIXED_AXES = "height", "width"
# One for the process. Of two that are freed in turn, the second puts back the first one's signal
# stack, and the next signal, such as Ctrl-C, is then a segmentation fault.
_CORE = ov.Core()


class Stage(NamedTuple):
    request: Any
    inputs: list[str]
    outputs: list[str]


class Program:
    """One graph. Each precision is compiled apart: within one, OpenVINO lets bfloat16 spread."""

    def __init__(self, model: Any, half: bool) -> None:
        self.outputs = [port.name for port in model.graph.output]
        self._stages = []
        for part, in_half in split_by_precision(model) if half else [(model, False)]:
            # Pinning would tie the threads of every node on the computer to the same cores.
            precision = "bf16" if in_half else "f32"
            config = {"INFERENCE_PRECISION_HINT": precision, "ENABLE_CPU_PINNING": False}
            source = _CORE.read_model(part.SerializeToString())
            compiled = _CORE.compile_model(source, "CPU", config)
            names = ([p.name for p in ports] for ports in (part.graph.input, part.graph.output))
            self._stages.append(Stage(compiled.create_infer_request(), *names))

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        values = dict(inputs)
        for stage in self._stages:
            given = [values[name] for name in stage.inputs]
            made = stage.request.infer(given, share_inputs=True, share_outputs=True)
            values.update(zip(stage.outputs, made.values()))
        return {name: values[name].copy() for name in self.outputs}


class Tuning:
    """A graph's progress at the frame size that it last ran at."""

    def __init__(self, sizes: dict[str, int]) -> None:
        self.sizes, self.runs = sizes, 0
        self.program: Future[Program] | None = None


class OpenVino(Backend):
    def __init__(self, weights: Weights) -> None:
        super().__init__(weights)
        self._half = "BF16" in _CORE.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
        self._half &= weights.model != FOREIGN  # none of its operators is marked for it
        self._programs: dict[str, Program] = {}
        self._axes: dict[str, dict[str, tuple[str, int]]] = {}  # where to read each fixed size
        self._tunings: dict[str, Tuning] = {}
        self._compiler = ThreadPoolExecutor(1)
        self.note = "openvino on the CPU" + ", with bfloat16 convolutions" * self._half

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
            tuning = self._tunings[graph] = Tuning(sizes)
        tuning.runs += 1
        if sizes and tuning.runs == _START_TUNING:
            tuning.program = self._compiler.submit(self._tune, graph, sizes)
        if tuning.program and tuning.runs >= _USE_TUNED:
            self._programs.pop(graph, None)  # its buffers are as large as the tuned one's
            return tuning.program.result().run(inputs)
        self.warm(graph)
        return self._programs[graph].run(inputs)

    def _tune(self, graph: str, sizes: dict[str, int]) -> Program:
        model = self.weights.graph(graph)
        for port in model.graph.input:
            for axis in port.type.tensor_type.shape.dim:
                if axis.dim_param in sizes:
                    axis.dim_value = sizes[axis.dim_param]
        return Program(model, self._half)
