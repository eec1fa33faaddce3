"""From a model's name and a weights path to something that fuses."""

from __future__ import annotations

from pathlib import Path
from typing import Protocol, Sequence, cast

import numpy as np

from hstr_ros.backends import Backend, open_backend
from hstr_ros.core.frames import CameraFrame, History
from hstr_ros.core.weights import PUBLISHED, SHIPPED, Weights
from hstr_ros.errors import HstrError
from hstr_ros.fusion.backdrop import Backdrop
from hstr_ros.fusion.reference import AlignedReference
from hstr_ros.runners.geometry import GeometryRunner
from hstr_ros.runners.hstrnet import HstrNetRunner
from hstr_ros.runners.large import LargeRunner
from hstr_ros.runners.lite import LiteRunner

MODELS = "lite", "lite-large", "hstrnet", "geometry"


class Runner(Protocol):
    """Feeds one model's graphs."""

    backend: Backend
    carry_every: float  # seconds after which a new backdrop fills in around narrow references

    def fuse(
        self, low: CameraFrame, sides: Sequence[AlignedReference], blur: float, history: History
    ) -> tuple[np.ndarray, float]:
        """The picture and its coverage, from no reference, one or two (the nearer first).

        Raises FloatingPointError if the network gave NaN, which 8-bit pixels would hide.
        """

    def backdrop(self, picture: np.ndarray, low: CameraFrame) -> Backdrop | None:
        """What to carry of the picture that it has just made."""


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


def open_runner(weights: Weights, backend: str, scale: int, live: bool = False) -> Runner:
    opened = open_backend(backend, weights)
    opened.live = live
    if weights.model == "lite":
        return LiteRunner(opened, scale)
    if weights.model == "lite-large":
        return LargeRunner(opened, scale)
    if weights.model == "geometry":
        return GeometryRunner(opened, scale)
    fallback = open_runner(find_weights("lite", None), backend, scale, live)
    return HstrNetRunner(opened, scale, cast(LiteRunner, fallback))
