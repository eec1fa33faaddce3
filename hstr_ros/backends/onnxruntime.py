"""ONNX Runtime on the CPU, for processors on which OpenVINO is slower or missing."""

from __future__ import annotations

import os
from typing import Any, Mapping

from hstr_ros.backends.base import Backend
from hstr_ros.core.weights import Weights
from hstr_ros.kernels.threads import CORES

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime as ort  # noqa: E402


class OnnxRuntime(Backend):
    name, note, streams = "onnxruntime", "onnxruntime on the CPU", CORES

    def __init__(self, weights: Weights) -> None:
        super().__init__(weights)
        self._sessions: dict[str, Any] = {}

    def warm(self, graph: str, concurrent: bool = False) -> None:
        if graph not in self._sessions:
            options = ort.SessionOptions()
            options.log_severity_level = 3
            options.intra_op_num_threads = 1 if concurrent else 0  # 0 leaves it to the runtime
            options.add_session_config_entry("session.intra_op.allow_spinning", "0")
            model = self.weights.graph(graph).SerializeToString()
            self._sessions[graph] = ort.InferenceSession(model, options, ["CPUExecutionProvider"])

    def run(self, graph: str, inputs: Mapping[str, Any], keep: bool = False) -> dict[str, Any]:
        self.warm(graph)
        session = self._sessions[graph]
        given = {port.name: inputs[port.name] for port in session.get_inputs()}
        try:
            outputs = session.run(None, given)
        except Exception as error:  # its errors have no base class of their own
            raise RuntimeError(error) from error
        return {port.name: value for port, value in zip(session.get_outputs(), outputs)}
