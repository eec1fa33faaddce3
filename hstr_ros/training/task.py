"""A task is one model's training data and its loss."""

from __future__ import annotations

from collections import deque
from functools import cached_property
from typing import Any, Dict, Iterator, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hstr_ros.core.images import Size, size_of
from hstr_ros.core.optics import CELL
from hstr_ros.core.tiles import Box
from hstr_ros.networks.sampling import UNIT, from_cells, planes
from hstr_ros.runners.stage import Inputs, Planes
from hstr_ros.training import cameras, scenes
from hstr_ros.training.footage import Footage
from hstr_ros.training.recipe import Recipe
from hstr_ros.training.start import new_network

Batch = Dict[str, Tensor]

_FLOOR = (2.5 / UNIT) ** 2  # or the logarithm would chase tiny errors in flat crops


class Task:
    """Making a sample costs far more than learning from a crop of it, so samples are pooled.

    A sample holds a network's inputs as h x w x C planes at the low frame's size. Two more are for
    the loss: `truth`, pixel-unshuffled, and `changed`, which marks what only one camera sees.
    """

    pool_size = 0  # samples
    uses = 16  # crops from each sample, on average
    adapted = False  # whether the weights will be used as `Weights.adapted`

    def __init__(self, recipe: Recipe, footage: Footage, seed: list[int]) -> None:
        self.recipe, self.footage, self.rng = recipe, footage, np.random.default_rng(seed)
        self.low_camera: cameras.NewLowCamera = cameras.LowCamera
        self.pool: Any = deque(maxlen=self.pool_size)
        self._side = recipe.crop // CELL
        self._stream = self._samples()

    @cached_property
    def latest(self) -> Any:
        """The network that helps to make samples. Training sets a copy, and keeps it up to date."""
        return new_network(self.recipe)

    def batch(self) -> Batch:
        # Frames of one flight are alike, so the pool starts large enough to hold several flights.
        self._refill(int(self.recipe.batch / self.uses + self.rng.random()), least_batches=4)
        return collate([self._crop(sample) for sample in self._draw_alike()])

    def predict(self, network: nn.Module, batch: Batch) -> Tensor:
        """The output, pixel-unshuffled."""
        return network(batch)[0]

    def loss(self, network: nn.Module, batch: Batch) -> Tensor:
        error = self.predict(network, batch) - planes(batch["truth"])
        return psnr_loss(error, channels_first(batch["changed"]))

    def pictures(self, network: nn.Module, batch: Batch) -> list[Tensor]:
        """Bicubic, the output and the truth, each N x 3 x H x W from 0 to 1."""
        plain = F.interpolate(planes(batch["low"]), scale_factor=CELL, mode="bicubic")
        output, truth = self.predict(network, batch), planes(batch["truth"])
        return [plain * (UNIT / 255), picture(output), picture(truth)]

    def _samples(self) -> Iterator[Any]:
        """An endless stream, for a task that fills its pool by `_refill`."""
        return iter(())

    def _refill(self, count: int, least_batches: int) -> None:
        for _ in range(max(count, least_batches * self.recipe.batch - len(self.pool))):
            self.pool.append(next(self._stream))

    def _draw(self, samples: Sequence[Any]) -> list[Any]:
        return [samples[n] for n in self.rng.integers(len(samples), size=self.recipe.batch)]

    def _draw_alike(self) -> list[Inputs]:
        """Samples with the same planes, so that they can be stacked."""
        names = self.pool[self.rng.integers(len(self.pool))].planes.keys()
        return self._draw([sample for sample in self.pool if sample.planes.keys() == names])

    def _crop(self, sample: Inputs) -> Planes:
        room = np.subtract(size_of(sample.planes["low"]), self._side)
        x, y = self.rng.integers(room + 1).tolist()
        return sample.crop(Box(x, y, self._side, self._side))

    def _true_frames(self, size: Size, times: Sequence[int], clip_odds: float) -> list[np.ndarray]:
        """From a real clip, or from a simulated flight over a still."""
        rng, footage = self.rng, self.footage
        if footage.videos and rng.random() < clip_odds:
            return scenes.excerpt(rng, footage.clip(rng), size, times)
        return scenes.animate(rng, footage.still(rng), footage.still(rng), size, times)


def collate(crops: Sequence[Planes]) -> Batch:
    """Join batches of one."""
    return {n: torch.from_numpy(np.concatenate([crop[n] for crop in crops])) for n in crops[0]}


def channels_first(values: Tensor) -> Tensor:
    return values.permute(0, 3, 1, 2)


def picture(cells: Tensor) -> Tensor:
    """A pixel-unshuffled image in `UNIT`s to N x 3 x H x W, from 0 to 1."""
    return channels_first(from_cells(cells, CELL)) * (UNIT / 255)


def psnr_loss(error: Tensor, changed: Tensor) -> Tensor:
    """The log of each crop's squared error, as in PSNR. Where `changed` is 1, errors cost more."""
    fine = error.square().mean(1, keepdim=True) * (1 + 2 * changed)
    # An invented or erased object shows in the mean over a few low pixels.
    coarse = F.avg_pool2d(error.mean(1, keepdim=True), 2, 1).square() * changed[..., 1:, 1:]
    return (fine.mean((1, 2, 3)) + 40 * coarse.mean((1, 2, 3)) + _FLOOR).log().mean()
