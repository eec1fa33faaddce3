"""The process that builds one engine, and caches it only if it agrees with its source model."""

from __future__ import annotations

import ctypes
import os
import pickle
import signal
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np

from hstr_ros.backends import gpu, open_backend
from hstr_ros.backends.tensorrt import foreign
from hstr_ros.backends.tensorrt.cache import Recipe
from hstr_ros.backends.tensorrt.convert import WORKSPACE, convert
from hstr_ros.backends.tensorrt.engine import Engine
from hstr_ros.backends.torch import Torch
from hstr_ros.errors import HstrError
from hstr_ros.fusion.rehearsal import rehearse

PR_SET_PDEATHSIG = 1  # from linux/prctl.h
# The RMS error allowed, as shares of an output's spread and of its size: about one grey level.
_OF_SPREAD, _OF_SIZE = 0.01, 0.004


def build(recipe: Recipe) -> None:
    if isinstance(recipe, foreign.ForeignRecipe):
        try:
            _build_foreign(recipe, half=True)
        except HstrError:  # we cannot tell which of its layers bear half precision
            _build_foreign(recipe, half=False)
        return
    example, *trials = rehearse(recipe.weights, "cuda", recipe.graph, recipe.low_size)
    source = Torch(recipe.weights)
    plan = convert(source.graphs[recipe.graph], example, recipe.reference_sides)
    engine = Engine(plan)
    for inputs in trials:
        with gpu.working():
            outputs = gpu.download(engine.run(gpu.upload(inputs)))
        for name, expected in source.run(recipe.graph, inputs).items():
            compare(name, outputs.get(name, np.empty(0)), expected)
    recipe.write(plan)


def _build_foreign(recipe: foreign.ForeignRecipe, half: bool) -> None:
    plan = foreign.convert(recipe, half, WORKSPACE)
    engine = Engine(plan)
    with gpu.working():
        outputs = gpu.download(engine.run(gpu.upload(recipe.example)))
    source = open_backend(foreign.ON_CPU, recipe.weights)
    for name, expected in source.run(recipe.graph, recipe.example).items():
        compare(name, outputs[name], expected)
        compare(name, outputs[name].clip(0, 1), expected.clip(0, 1))  # scores, beside large boxes
    recipe.write(plan)


def compare(name: str, output: np.ndarray, expected: np.ndarray) -> None:
    if output.shape != expected.shape:
        raise HstrError(f"refused, as its {name} has shape {output.shape}, not {expected.shape}")
    expected = expected.astype(np.float32)
    error, allowed = (
        _rms(output - expected),
        _OF_SPREAD * expected.std() + _OF_SIZE * _rms(expected),
    )
    if not error <= allowed:  # NaN fails too
        raise HstrError(
            f"refused, as its {name} differs from the source model's by {error:.3g}, "
            f"where {allowed:.3g} is allowed"
        )


def _rms(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(np.square(values))))


def _serve(parent: int) -> None:
    """End with the parent, however that ends, and yield the CPU and the memory to it."""
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    if os.getppid() != parent:
        sys.exit("its parent has gone")
    os.nice(10)
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")


if __name__ == "__main__":
    _serve(int(sys.argv[1]))
    try:
        build(pickle.load(sys.stdin.buffer))  # from the parent's pipe, never from a file
    except HstrError as refusal:
        sys.exit(str(refusal))
