"""Short flights through a real Fuser, noting what a model's stage is given."""

from __future__ import annotations

from typing import Any, Iterable, Iterator, Mapping, NamedTuple, Sequence

import numpy as np
import torch

from hstr_ros.core.optics import CELL
from hstr_ros.core.weights import Weights
from hstr_ros.fusion.fuser import Fuser
from hstr_ros.networks.graph import Network
from hstr_ros.recordings.video import DEFAULT_RATE
from hstr_ros.runners.stage import Planes, is_tiled
from hstr_ros.training.team import Team


class Take(NamedTuple):
    """A reference, which arrives just before a low frame."""

    image: np.ndarray
    homography: np.ndarray
    time: int  # in frames


class Shot(NamedTuple):
    low: np.ndarray
    time: int  # in frames
    references: Sequence[Take]  # one for each camera
    targets: Planes  # for the loss: `truth`, `lone`, `texture` and `texture_valid`


class Studio:
    """`recurrent` has `network`'s stage run as it is then, for later frames that depend on it."""

    def __init__(self, network: Network, recurrent: bool) -> None:
        tensors = {name: value.numpy() for name, value in network.state_dict().items()}
        weights = Weights(network.name, network.settings, tensors, {})
        self._fuser = Fuser(network.name, weights, "torch")
        self._graphs = network.graphs() if recurrent else {}
        self._half = Team(torch.device("cpu")).mixed_type() == torch.bfloat16
        self._tile: Mapping[str, np.ndarray] | None = None
        self._run = self._fuser.backend.run
        self._fuser.backend.run = self._note  # type: ignore[method-assign]

    def _note(self, graph: str, inputs: Mapping[str, Any], keep: bool = False) -> dict[str, Any]:
        if not is_tiled(graph):
            with torch.autocast("cpu", enabled=self._half):
                return self._run(graph, inputs, keep)
        self._tile, stage = inputs, self._graphs.get(graph)
        if not stage:
            return {"image": inputs["low"].repeat(CELL, 1).repeat(CELL, 2), "level": 0}
        with torch.no_grad(), torch.autocast("cpu", enabled=self._half):
            image, _ = stage(*(torch.tensor(inputs[name]) for name in stage.inputs))
        return {"image": image.numpy(), "level": 0}

    def play(self, shots: Iterable[Shot]) -> Iterator[tuple[Planes, float]]:
        """Each frame's planes, with its targets among them, and its blur. A frame is one tile."""
        self._fuser.reset()
        for low, time, references, targets in shots:
            self._tile = None
            for camera, (image, homography, taken) in enumerate(references):
                self._fuser.add_reference(image, taken / DEFAULT_RATE, str(camera), homography)
            self._fuser.fuse(low, time / DEFAULT_RATE)
            if self._tile is not None:  # a blank frame needs no network
                planes = {name: value[0] for name, value in self._tile.items()}
                blur = float(planes.pop("blur"))
                yield {**planes, **targets}, blur
