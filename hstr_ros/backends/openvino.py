"""OpenVINO, the fastest CPU runtime for these models."""

from __future__ import annotations

import os
import sys
from typing import Any, Mapping

from hstr_ros.backends.base import HALF_SCOPE, Backend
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


class OpenVino(Backend):
    def __init__(self, weights: Weights) -> None:
        super().__init__(weights)
        self._core = ov.Core()
        half = "BF16" in self._core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
        self._precision = "bf16" if half else "f32"
        self._requests: dict[str, Any] = {}
        self._names: dict[str, list[list[str]]] = {}
        self.note = f"openvino on the CPU, with convolutions in {self._precision}"

    def warm(self, graph: str) -> None:
        if graph in self._requests:
            return
        source = self.weights.graph(graph)
        model = self._core.read_model(source.SerializeToString())
        half = False
        for operator in model.get_ops():
            if HALF_SCOPE in operator.friendly_name:
                half = True
            else:
                operator.get_rt_info()["precise_0"] = ""
        # Pinning would tie the caller's thread, and each node's threads, to the same cores.
        config = {
            "INFERENCE_PRECISION_HINT": self._precision if half else "f32",
            "ENABLE_CPU_PINNING": False,
        }
        if os.environ.get("STATIC") and graph != "prepare":
            model.reshape({i.any_name: [1, 95, 168, i.partial_shape[3].get_length()] for i in model.inputs if i.any_name[:3] in ("low", "flo")})
        compiled = self._core.compile_model(model, "CPU", config)
        self._requests[graph] = compiled.create_infer_request()
        self._names[graph] = [[port.name for port in ports] for ports in (source.graph.input, source.graph.output)]

    def run(self, graph: str, inputs: Mapping[str, Any], keep: bool = False) -> dict[str, Any]:
        self.warm(graph)
        takes, gives = self._names[graph]
        outputs = self._requests[graph].infer([inputs[name] for name in takes], share_inputs=True)
        return dict(zip(gives, outputs.values()))
