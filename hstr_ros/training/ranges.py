"""Measure how large the inputs of `lite`'s convolutions get, so that they can run in 8 bits."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from hstr_ros.core.weights import Weights
from hstr_ros.networks import from_weights
from hstr_ros.training.footage import Footage
from hstr_ros.training.lite_task import LiteTask
from hstr_ros.training.recipe import Recipe

_BATCHES = 12
_FIRST = "low", "detail", "evidence"  # input layers, where converting costs what 8 bits save
_SHARE = 0.85  # of a batch's peak: clipping a few values costs less than coarser steps for all
_LEAST = 0.05  # of the layer's widest range, for a channel that these scenes hardly use


def with_ranges(weights: Weights) -> Weights:
    """On generated scenes, which have more contrast than a user's own footage may have had.

    The other models are for the best picture, and get none.
    """
    if weights.model != "lite":
        return weights
    network = from_weights(weights)
    task = LiteTask(Recipe(), Footage(), [0])
    task.latest = network
    # Made first, or the hooks below would also see the runs that make them.
    batches = [task.batch() for _ in range(_BATCHES)]
    peaks: dict[str, list[np.ndarray]] = {}

    def note(name: str, _: nn.Module, inputs: tuple[Tensor]) -> None:
        peaks.setdefault(f"{name}.weight", []).append(inputs[0].abs().amax((0, 2, 3)).numpy())

    for name, layer in network.named_modules():
        if isinstance(layer, nn.Conv2d) and not name.endswith(_FIRST):
            layer.register_forward_pre_hook(partial(note, name))
    with torch.no_grad():
        for batch in batches:
            task.predict(network, batch)
    means = {name: _SHARE * np.mean(each, 0) for name, each in peaks.items()}
    ranges = {name: np.maximum(x, _LEAST * x.max() + 1e-6) for name, x in means.items()}
    return replace(weights, ranges=ranges)
