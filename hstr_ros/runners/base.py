"""What every runner takes and gives."""

from __future__ import annotations

from abc import ABC, abstractmethod
from contextlib import contextmanager, nullcontext
from typing import Any, Callable, Iterable, Iterator, Mapping, NamedTuple, Sequence

import numpy as np

from hstr_ros.backends import Backend
from hstr_ros.core.frames import CameraFrame, History
from hstr_ros.runners.reference import AlignedReference


class FrameInputs(NamedTuple):
    low: CameraFrame
    sides: Sequence[AlignedReference]  # none, one, or one from each side in time, the nearer first
    blur: float  # the low camera's
    history: History  # of the frames that the model has seen, with `low` last
    upcoming: Iterable[CameraFrame] = ()  # later frames that the caller holds back; read once
    effort: float = 1.0
    strength: float = 1.0  # of the references' detail, which fades before they expire


class Result(NamedTuple):
    """All but `picture` are at the low frame's size."""

    picture: np.ndarray
    confidence: np.ndarray | None = None  # the share of a reference's detail. None if none matched.
    changed: np.ndarray | None = None  # near 1 where the references show what is no longer there


class RecurrentState(NamedTuple):
    """A model's own output, which fills in for a later frame where no reference reaches."""

    low: CameraFrame
    picture: Callable[[], np.ndarray]  # made only if it is needed


class BackendFailure(Exception):
    """The runtime or its device failed, or gave NaN. The next frame may well succeed."""


class Runner(ABC):
    """Feeds one model's graphs, at one scale."""

    carry_every: float  # seconds after which a newer output fills in around narrow references

    def __init__(self, backend: Backend, scale: int) -> None:
        self.backend, self.scale = backend, scale

    @abstractmethod
    def fuse(self, inputs: FrameInputs) -> Result:
        """Raises BackendFailure."""

    def state(self) -> RecurrentState | None:
        """What to carry over from the last frame, if anything."""
        return None


@contextmanager
def _as_backend_failure() -> Iterator[None]:
    try:
        yield
    except (RuntimeError, MemoryError, OSError, FloatingPointError) as error:
        raise BackendFailure(f"the backend failed: {' '.join(str(error).split())[:200]}") from error


@contextmanager
def on_device(backend: Backend) -> Iterator[None]:
    """The context for a backend's operators. A GPU may fail in them, as it may in a graph."""
    with _as_backend_failure() if backend.operators.on_gpu else nullcontext(), backend.working():
        yield


def run_graph(
    backend: Backend, graph: str, inputs: Mapping[str, Any], check: str = "", keep: bool = False
) -> dict[str, Any]:
    """`check` names a float output that shows NaN, which 8-bit pixels would hide."""
    with _as_backend_failure():
        outputs = backend.run(graph, inputs, keep)
        shown = backend.fetch(outputs[check]) if check and keep else outputs.get(check, 0)
    if not np.isfinite(shown).all():
        raise BackendFailure("the network's result was not finite")
    return outputs
