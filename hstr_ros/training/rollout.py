"""Short flights through a real Fuser, noting what a model's stage is given."""

from __future__ import annotations

from typing import Any, Iterable, Iterator, Mapping, NamedTuple, Sequence

import numpy as np
import torch

from hstr_ros.backends.torch import Torch
from hstr_ros.core.optics import CELL
from hstr_ros.core.ports import is_stage
from hstr_ros.core.weights import Weights
from hstr_ros.errors import HstrError
from hstr_ros.fusion.fuser import Fuser
from hstr_ros.networks.graph import Network
from hstr_ros.runners.stage import Planes
from hstr_ros.training.team import Team

_RATE = 30  # frames a second
_MOST_FAILURES = 30  # frames in a row


class SampleReference(NamedTuple):
    """It arrives just before a low frame."""

    image: np.ndarray
    homography: np.ndarray
    time: int  # in frames


class Sample(NamedTuple):
    low: np.ndarray
    time: int  # in frames
    references: Sequence[SampleReference]  # one for each camera
    targets: Planes  # for the loss: `truth`, `lone`, `texture` and `texture_valid`


class _StageListener(Torch):
    """Keeps the inputs of the stage. It runs that only where later frames depend on its picture."""

    whole_frames = True

    def __init__(self, network: Network, recurrent: bool) -> None:
        tensors = {name: value.numpy() for name, value in network.state_dict().items()}
        super().__init__(Weights(network.name, network.settings, tensors, {}))
        self.graphs.update((n, graph) for n, graph in network.graphs().items() if is_stage(n))
        self.tile: Mapping[str, np.ndarray] | None = None
        self._recurrent = recurrent
        self._half = Team(torch.device("cpu")).mixed_type() == torch.bfloat16

    def run(self, graph: str, inputs: Mapping[str, Any], keep: bool = False) -> dict[str, Any]:
        if is_stage(graph):
            self.tile = inputs
            if not self._recurrent:
                return {"image": inputs["low"].repeat(CELL, 1).repeat(CELL, 2), "level": 0}
        with torch.autocast("cpu", enabled=self._half):
            return super().run(graph, inputs, keep)


class Rollout:
    """`recurrent` has `network`'s stage run as it is then, for later frames that depend on it."""

    def __init__(self, network: Network, recurrent: bool) -> None:
        self._backend = _StageListener(network, recurrent)
        self._fuser, self._failures = Fuser(backend=self._backend), 0

    def play(self, samples: Iterable[Sample]) -> Iterator[tuple[Planes, float]]:
        """Each frame's planes, with its targets among them, and its blur. A frame is one tile."""
        self._fuser.reset()
        for low, time, references, targets in samples:
            self._backend.tile = None
            for camera, (image, homography, taken) in enumerate(references):
                self._fuser.add_reference(image, taken / _RATE, str(camera), homography)
            frame = self._fuser.fuse(low, time / _RATE)
            self._failures = self._failures + 1 if frame.failed else 0
            if self._failures == _MOST_FAILURES:
                raise HstrError(f"no scene can be made, since {frame.reason}: use a lower --rate")
            if self._backend.tile is not None:  # a blank frame needs no network
                planes = {name: value[0] for name, value in self._backend.tile.items()}
                blur = float(planes.pop("blur"))
                yield {**planes, **targets}, blur
