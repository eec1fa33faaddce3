"""From a model's name and a weights path to something that fuses."""

from __future__ import annotations

from pathlib import Path
from typing import Callable

from hstr_ros.backends import Backend, open_backend
from hstr_ros.core.weights import PUBLISHED, SHIPPED, Weights
from hstr_ros.errors import HstrError
from hstr_ros.fusion.hstrnet_schemes import fuse_gap
from hstr_ros.runners.base import Runner
from hstr_ros.runners.geometry import GeometryRunner
from hstr_ros.runners.hstrnet import HstrNetRunner
from hstr_ros.runners.large import LargeRunner
from hstr_ros.runners.lite import LiteRunner

MODELS = "lite", "lite-large", "hstrnet", "geometry"
_RUNNERS: dict[str, Callable[[Backend, int], Runner]] = {
    "lite": LiteRunner,
    "lite-large": LargeRunner,
    "geometry": GeometryRunner,
}


def find_weights(model: str, path: str | Path | None) -> Weights:
    """`path` is a weights file, a training run's folder, or None for the shipped weights.

    For hstrnet it may also be a folder with the authors' four files.
    """
    if model not in MODELS:
        raise HstrError(f"there is no model {model!r}: use one of {', '.join(MODELS)}")
    if not path and model == "hstrnet":
        raise HstrError(
            "hstrnet has no weights of its own: set weights to a folder with the four files that "
            f"its authors publish at {PUBLISHED}, or to a run of `hstr train`"
        )
    path = Path(path).expanduser() if path else SHIPPED / f"{model}.npz"
    if model == "hstrnet" and path.is_dir() and not (path / "weights.npz").exists():
        return _convert_published(path)
    weights = Weights.load(path / "weights.npz" if path.is_dir() else path)
    if weights.model != model:
        raise HstrError(f"{path} holds weights for {weights.model}, not {model}: choose that model")
    return weights


def _convert_published(folder: Path) -> Weights:
    try:
        from hstr_ros.networks import HSTRNet
    except ImportError as error:
        raise HstrError(
            f"reading the published checkpoint in {folder} needs PyTorch ({error}): "
            "pip install torch, or use a weights.npz converted on a computer that has it"
        ) from None
    return HSTRNet.from_published(folder).to_weights()


def open_runner(backend: Backend, scale: int) -> Runner:
    """For the model whose weights the backend has."""
    if backend.weights.model != "hstrnet":
        return _RUNNERS[backend.weights.model](backend, scale)
    fallback = open_backend(backend.name, find_weights("lite", None))
    fallback.live, fallback.named = backend.live, backend.named
    return HstrNetRunner(backend, scale, LiteRunner(fallback, scale), fuse_gap)
