"""One graph, compiled by OpenVINO. Fusers that run the same graph share the work of compiling."""

from __future__ import annotations

import hashlib
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from queue import SimpleQueue
from typing import Any, Mapping, NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from hstr_ros.backends.split import split_by_precision

# OpenVINO's converter sends telemetry when imported, and older releases ignore the opt-out.
os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
_CONVERTER = "openvino.tools.ovc"
sys.modules.setdefault(_CONVERTER, None)  # type: ignore[arg-type]
try:
    import openvino as ov
finally:
    if sys.modules[_CONVERTER] is None:
        del sys.modules[_CONVERTER]

# One for the process. Of two that are freed in turn, the second puts back the first one's signal
# stack, and the next signal, such as Ctrl-C, is then a segmentation fault.
_CORE = ov.Core()
HAS_BFLOAT16 = "BF16" in _CORE.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
_IN_USE: WeakValueDictionary[tuple[bytes, bool, int], Compiled] = WeakValueDictionary()


def _build_tables() -> None:
    """OpenVINO builds its tables of types at their first use, and deadlocks if two threads do."""
    for kind in np.uint8, np.float32:
        tensor = ov.Tensor(np.zeros(1, kind), shared_memory=True)
        tensor.data.astype(tensor.element_type.to_dtype())


_build_tables()


def _compile(model: bytes, shapes: Mapping[int, Any], half: bool, streams: int) -> Any:
    source = _CORE.read_model(model)
    source.reshape(dict(shapes))
    config = {
        "INFERENCE_PRECISION_HINT": "bf16" if half else "f32",
        "ENABLE_CPU_PINNING": False,  # or every node on the computer would get the same cores
        "INFERENCE_NUM_THREADS": 1 if streams > 1 else 0,  # 0 leaves it to OpenVINO
    }
    return _CORE.compile_model(source, "CPU", config)


class CompiledPart(NamedTuple):
    copies: list[Any]  # one for each inference stream
    inputs: list[str]
    outputs: list[str]


class Compiled:
    """A graph in parts of one precision each, or OpenVINO would use bfloat16 for coordinates."""

    def __init__(self, model: Any, half: bool, streams: int) -> None:
        self.parts = []
        shapes: dict[str, Any] = {}
        for part, in_half in split_by_precision(model) if half else [(model, False)]:
            inputs, outputs = ([p.name for p in x] for x in (part.graph.input, part.graph.output))
            # ONNX loses track of sizes, and OpenVINO optimizes far less without them.
            known = {number: shapes[name] for number, name in enumerate(inputs) if name in shapes}
            build = partial(_compile, part.SerializeToString(), known, in_half, streams)
            # A copy for each stream: OpenVINO's own streams would cost two thread switches a run.
            with ThreadPoolExecutor(streams) as pool:
                others = [pool.submit(build) for _ in range(1, streams)]
                copies = [build(), *(other.result() for other in others)]
            shapes.update(zip(outputs, (port.partial_shape for port in copies[0].outputs)))
            self.parts.append(CompiledPart(copies, inputs, outputs))


class Program:
    """As many threads as it has `streams` may run it at once, each on one core."""

    def __init__(self, model: Any, half: bool, streams: int = 1) -> None:
        self._outputs = [port.name for port in model.graph.output]
        key = hashlib.sha256(model.SerializeToString()).digest(), half, streams
        self.compiled = _IN_USE[key] = _IN_USE.get(key) or Compiled(model, half, streams)
        self._free: SimpleQueue[list[Any]] = SimpleQueue()
        for number in range(streams):
            self._free.put([x.copies[number].create_infer_request() for x in self.compiled.parts])

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        values, requests = dict(inputs), self._free.get()
        try:
            for part, request in zip(self.compiled.parts, requests):
                given = {number: values[name] for number, name in enumerate(part.inputs)}
                made = request.infer(given, share_inputs=True, share_outputs=True)
                values.update(zip(part.outputs, made.values()))
            return {name: values[name].copy() for name in self._outputs}
        finally:
            self._free.put(requests)
