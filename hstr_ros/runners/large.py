"""Feeding the `lite-large` model's stage, and remembering what it draws on."""

from __future__ import annotations

from weakref import WeakKeyDictionary

import cv2
import numpy as np

from hstr_ros.backends import Backend
from hstr_ros.core.coverage import SEEN
from hstr_ros.core.frames import SAME_TIME, History
from hstr_ros.core.images import resize_matrix, size_of
from hstr_ros.kernels import composite
from hstr_ros.runners.base import FrameInputs
from hstr_ros.runners.candidates import Candidates
from hstr_ros.runners.reference import AlignedReference
from hstr_ros.runners.sources import SharpSource, SharpSources
from hstr_ros.runners.stage import Inputs
from hstr_ros.runners.staged import StagedRunner

_REACH = 1.0  # seconds, within which an earlier reference or output still helps
# The largest share of the stage's change that is fed back, within a reference's view and outside.
_KEPT, _KEPT_ALONE = 0.85, 0.6
_NEW = 0.06  # low pixels from the last frame's samples, at which this one's are wholly new


class _Memory:
    """The sharp pictures from earlier frames that the stage may still use."""

    def __init__(self) -> None:
        self.nearest: SharpSource | None = None
        self.earlier: SharpSource | None = None  # the one that `nearest` replaced
        self.output: SharpSource | None = None


class LargeRunner(StagedRunner):
    def __init__(self, backend: Backend, scale: int) -> None:
        self._candidates, self._sources = Candidates(), SharpSources(backend)
        super().__init__(backend, scale, self._sources.flow_into)
        # The Fuser starts a new history when the view changes or time goes back.
        self._memories: WeakKeyDictionary[History, _Memory] = WeakKeyDictionary()
        backend.warm(Inputs.graph)

    def _correct(self, base: np.ndarray, inputs: FrameInputs) -> np.ndarray:
        low, sides, blur, history = inputs[:4]
        memory = self._memories.setdefault(history, _Memory())
        sources = list(map(self._sources.of, sides))
        nearest = second = None
        if sources:
            nearest = sources[0]
            if _apart(memory.nearest, nearest.reference.stamp):
                memory.earlier = memory.nearest
            memory.nearest = nearest
            others = *sources[1:], memory.earlier
            second = next((each for each in others if _apart(each, sides[0].stamp)), None)
        last = memory.output if _apart(memory.output, low.stamp) else None
        memory.output = None  # in case the stage fails
        planes, motion = self._candidates(base, low, blur, nearest, second, last)
        picture = self._refine(Inputs(planes, blur))
        seen = planes["origins"][..., 0] == SEEN
        kept = picture.copy() if motion is None else _worth_keeping(picture, base, motion, seen)
        to_low = resize_matrix(size_of(kept), size_of(low.image))
        memory.output = self._sources.of(AlignedReference.of(kept, low.stamp, to_low, low, blur))
        return picture


def _worth_keeping(
    picture: np.ndarray, base: np.ndarray, motion: np.ndarray, seen: np.ndarray
) -> np.ndarray:
    """The picture, blended towards its base where the low camera has sampled no new points.

    There, as in a hover, the stage would only sharpen the same edges until they ring.
    """
    new = np.minimum(cv2.blur(np.abs(motion - np.rint(motion)), (3, 3)) / _NEW, 1)
    share = np.where(seen, _KEPT, _KEPT_ALONE) * (new[..., 0] + new[..., 1]) / 2
    return composite.blend(base, picture, share)


def _apart(source: SharpSource | None, stamp: float) -> bool:
    """Whether it is of another moment, and near enough to help."""
    return source is not None and SAME_TIME < abs(source.reference.stamp - stamp) < _REACH
