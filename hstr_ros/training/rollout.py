"""Play short flights through a real Fuser, and record the inputs of the model's stage."""

from __future__ import annotations

from typing import Any, Iterable, Iterator, Mapping, NamedTuple, Sequence

import numpy as np
import torch

from hstr_ros.backends.recorder import Recorder
from hstr_ros.backends.torch import Torch
from hstr_ros.core.optics import CELL
from hstr_ros.core.ports import is_stage
from hstr_ros.core.weights import Weights
from hstr_ros.errors import HstrError
from hstr_ros.fusion.fuser import Fuser
from hstr_ros.networks.graph import Network
from hstr_ros.runners.stage import Inputs, Planes
from hstr_ros.training.processes import mixed_type

_RATE = 30  # frames a second
_MOST_FAILURES = 30  # frames in a row
_REMEDY = "check the free memory or, if the network has diverged, use a lower --rate"


class RolloutReference(NamedTuple):
    image: np.ndarray
    homography: np.ndarray
    time: int  # in frames


class RolloutFrame(NamedTuple):
    """It must fit in one tile."""

    low: np.ndarray
    time: int  # in frames
    references: Sequence[RolloutReference]  # that arrive just before it, one for each camera
    targets: Planes  # for the loss


class _TrainingBackend(Torch):
    """Runs `network`'s own stage, not a copy, so that it follows the training."""

    def __init__(self, network: Network, run_stage: bool, adapted: bool) -> None:
        tensors = {name: value.numpy() for name, value in network.state_dict().items()}
        super().__init__(Weights(network.name, network.settings, tensors, {}, adapted=adapted))
        self.graphs.update((n, graph) for n, graph in network.graphs().items() if is_stage(n))
        self._run_stage = run_stage

    def run(self, graph: str, inputs: Mapping[str, Any], keep: bool = False) -> dict[str, Any]:
        if is_stage(graph) and not self._run_stage:
            return {"image": inputs["low"].repeat(CELL, 1).repeat(CELL, 2), "level": 0}
        with torch.autocast("cpu", enabled=mixed_type("cpu") == torch.bfloat16):
            return super().run(graph, inputs, keep)


class Rollout:
    """The stage is run only if it is `recurrent`: if later frames depend on its picture."""

    def __init__(
        self, network: Network, kind: type[Inputs], recurrent: bool, adapted: bool
    ) -> None:
        self._recorder, self._kind = Recorder(_TrainingBackend(network, recurrent, adapted)), kind
        self._fuser, self._failures = Fuser(backend=self._recorder), 0

    def play(self, frames: Iterable[RolloutFrame]) -> Iterator[Any]:
        """A sample of `kind` for each frame. A blank frame needs no network, and gives none."""
        self._fuser.reset()
        for low, time, references, targets in frames:
            self._recorder.calls.clear()
            for camera, (image, homography, taken) in enumerate(references):
                self._fuser.add_reference(image, taken / _RATE, str(camera), homography)
            frame = self._fuser.fuse(low, time / _RATE)
            self._failures = self._failures + 1 if frame.failed else 0
            if self._failures == _MOST_FAILURES:
                raise HstrError(f"no scene can be made, since {frame.reason}: {_REMEDY}")
            tiles = [inputs for graph, inputs in self._recorder.calls if is_stage(graph)]
            yield from (self._kind.of_tile(tile, **targets) for tile in tiles)
