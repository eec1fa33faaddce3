"""OpenVINO, the fastest CPU runtime for these models."""

from __future__ import annotations

import os
import sys
from typing import Any, Mapping, NamedTuple

from hstr_ros.backends.base import Backend
from hstr_ros.backends.precision import split_by_precision
from hstr_ros.weights import Weights

# OpenVINO's converter reports home when imported, and older releases ignore the opt-out.
os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
_CONVERTER = "openvino.tools.ovc"
sys.modules.setdefault(_CONVERTER, None)  # type: ignore[arg-type]
try:
    import openvino as ov
finally:
    if sys.modules[_CONVERTER] is None:
        del sys.modules[_CONVERTER]


class Stage(NamedTuple):
    request: Any
    inputs: list[str]
    outputs: list[str]


class OpenVino(Backend):
    """Each precision is compiled apart: within one model, OpenVINO lets bfloat16 spread."""

    def __init__(self, weights: Weights) -> None:
        super().__init__(weights)
        self._core = ov.Core()
        self._half = "BF16" in self._core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
        self._programs: dict[str, tuple[list[Stage], list[str]]] = {}
        self.note = "openvino on the CPU" + ", with bfloat16 convolutions" * self._half

    def warm(self, graph: str) -> None:
        if graph not in self._programs:
            model = self.weights.graph(graph)
            if os.environ.get("STATIC") and graph != "prepare":
                for port in model.graph.input:
                    for d in port.type.tensor_type.shape.dim:
                        if d.dim_param in ("height", "width"):
                            d.dim_value = {"height": 95, "width": 168}[d.dim_param]
            parts = split_by_precision(model) if self._half else [(model, False)]
            stages = [self._compile(*part) for part in parts]
            self._programs[graph] = stages, [port.name for port in model.graph.output]

    def _compile(self, model: Any, half: bool) -> Stage:
        # Pinning would tie the threads of every node on the computer to the same cores.
        config = {
            "INFERENCE_PRECISION_HINT": "bf16" if half else "f32",
            "ENABLE_CPU_PINNING": False,
        }
        source = self._core.read_model(model.SerializeToString())
        request = self._core.compile_model(source, "CPU", config).create_infer_request()
        names = ([port.name for port in ports] for ports in (model.graph.input, model.graph.output))
        return Stage(request, *names)

    def run(self, graph: str, inputs: Mapping[str, Any], keep: bool = False) -> dict[str, Any]:
        self.warm(graph)
        stages, outputs = self._programs[graph]
        values = dict(inputs)
        for stage in stages:
            given = [values[name] for name in stage.inputs]
            made = stage.request.infer(given, share_inputs=True, share_outputs=True)
            values.update(zip(stage.outputs, made.values()))
        return {name: values[name].copy() for name in outputs}
