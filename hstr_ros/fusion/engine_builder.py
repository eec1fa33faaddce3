"""The process that builds one engine, and caches it only if it agrees with its source model."""

from __future__ import annotations

import ctypes
import os
import pickle
import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import Mapping

import numpy as np

from hstr_ros.backends import gpu, open_backend
from hstr_ros.backends.tensorrt import user_model
from hstr_ros.backends.tensorrt.cache import EngineSpec
from hstr_ros.backends.tensorrt.convert import WORKSPACE, convert
from hstr_ros.backends.tensorrt.engine import Engine
from hstr_ros.backends.torch import Torch
from hstr_ros.errors import HstrError
from hstr_ros.fusion.rehearsal import rehearse

PR_SET_PDEATHSIG = 1  # from linux/prctl.h
# The RMS error allowed, as shares of an output's deviation and its RMS: about one grey level.
_OF_DEVIATION, _OF_RMS = 0.01, 0.004


def build(spec: EngineSpec) -> None:
    if isinstance(spec, user_model.UserEngineSpec):
        try:
            _build_user_model(spec, half=True)
        except (HstrError, RuntimeError):  # some of its layers may not bear half precision
            _build_user_model(spec, half=False)
        return
    example, *trials = rehearse(spec.weights, "cuda", spec.graph, spec.low_size)
    source = Torch(spec.weights)
    plan = convert(source.graphs[spec.graph], example, spec.reference_sides)
    engine = Engine(plan)
    for inputs in trials:
        outputs = _run(engine, inputs)
        for name, expected in source.run(spec.graph, inputs).items():
            compare(name, outputs.get(name, np.empty(0)), expected)
    spec.write(plan)


def _build_user_model(spec: user_model.UserEngineSpec, half: bool) -> None:
    plan = user_model.convert(spec, half, WORKSPACE)
    outputs = _run(Engine(plan), spec.example)
    source = open_backend(user_model.ON_CPU, spec.weights)
    for name, expected in source.run(spec.graph, spec.example).items():
        compare(name, outputs[name], expected)
        # Again from 0 to 1, or large box coordinates would hide an error in the scores.
        compare(name, outputs[name].clip(0, 1), expected.clip(0, 1))
    spec.write(plan)


def _run(engine: Engine, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    with gpu.working():
        return gpu.download(engine.run(gpu.upload(inputs)))


def compare(name: str, output: np.ndarray, expected: np.ndarray) -> None:
    if output.shape != expected.shape:
        raise HstrError(f"refused, as its {name} has shape {output.shape}, not {expected.shape}")
    expected = expected.astype(np.float32)
    error = _rms(output - expected)
    allowed = _OF_DEVIATION * expected.std() + _OF_RMS * _rms(expected)
    if not error <= allowed:  # NaN fails too
        raise HstrError(
            f"refused, as its {name} differs from the source model's by {error:.3g}, "
            f"where {allowed:.3g} is allowed"
        )


def _rms(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(np.square(values))))


def _yield_to(parent: int) -> None:
    """End when the parent ends, run at a lower priority, and be killed first if memory runs out."""
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    if os.getppid() != parent:
        sys.exit("its parent has gone")
    os.nice(10)
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")


if __name__ == "__main__":
    _yield_to(int(sys.argv[1]))
    try:
        build(pickle.load(sys.stdin.buffer))  # from the parent's pipe, never from a file
    except (HstrError, MemoryError) as refusal:
        sys.exit(str(refusal))
