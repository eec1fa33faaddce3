"""From a model's name and a weights path to something that fuses."""

from __future__ import annotations

from pathlib import Path

from hstr_ros.backends import open_backend
from hstr_ros.errors import HstrError
from hstr_ros.fusion.lite_runner import LiteRunner
from hstr_ros.weights import SHIPPED, Weights

RUNNERS = {"lite": LiteRunner}


def find_weights(model: str, path: str | Path | None) -> Weights:
    """`path` is a weights file, a training run's folder, or None for the shipped weights."""
    if model not in RUNNERS:
        raise HstrError(f"there is no model {model!r}: use {' or '.join(RUNNERS)}")
    path = Path(path).expanduser() if path else SHIPPED / f"{model}.npz"
    weights = Weights.load(path / "weights.npz" if path.is_dir() else path)
    if weights.model != model:
        raise HstrError(f"{path} holds weights for {weights.model}, not {model}: choose that model")
    return weights


def open_runner(model: str, weights: str | Path | None, backend: str, scale: int) -> LiteRunner:
    found = find_weights(model, weights)
    return RUNNERS[model](open_backend(backend, found), scale)
