"""What the tasks of the stages after `lite` have in common: a pool of frames, and crops of them."""

from __future__ import annotations

from collections import deque
from functools import cached_property
from typing import Any, Iterator

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hstr_ros.core.images import size_of
from hstr_ros.core.optics import CELL
from hstr_ros.core.tiles import Box
from hstr_ros.networks.sampling import UNIT, from_cells, planes
from hstr_ros.runners.stage import Inputs
from hstr_ros.training import cameras
from hstr_ros.training.footage import Footage
from hstr_ros.training.lite_task import Batch, psnr_loss
from hstr_ros.training.recipe import Recipe
from hstr_ros.training.start import new_network


class StageTask:
    pool: int  # frames
    uses: int  # crops from each

    def __init__(
        self,
        recipe: Recipe,
        footage: Footage,
        seed: list[int],
        low_camera: cameras.NewLowCamera = cameras.LowCamera,
        pool: int | None = None,
    ) -> None:
        self.recipe, self.footage, self._low_camera = recipe, footage, low_camera
        self.rng = np.random.default_rng(seed)
        self._side = recipe.crop // CELL
        self._pool: deque[Inputs] = deque(maxlen=pool or self.pool)
        self._stream = self._scenes()

    @cached_property
    def latest(self) -> Any:
        """The network that makes the scenes. A run replaces it with a copy of its own."""
        return new_network(self.recipe)

    def _scenes(self) -> Iterator[Inputs]:
        raise NotImplementedError

    def batch(self) -> Batch:
        """N x h x w x C tensors, from frames with the same planes."""
        rng, count, side = self.rng, self.recipe.batch, self._side
        # The frames of a flight are alike, so it takes many to keep it from learning them by heart.
        new = int(count / self.uses + rng.random())
        for _ in range(max(new, 4 * count - len(self._pool))):
            self._pool.append(next(self._stream))
        first = self._pool[rng.integers(len(self._pool))]
        alike = [each for each in self._pool if each.graph == first.graph]
        crops = []
        for number in rng.integers(len(alike), size=count):
            x, y = rng.integers(
                np.subtract(size_of(alike[number].planes["low"]), side) + 1
            ).tolist()
            crops.append(alike[number].crop(Box(x, y, side, side)))
        return {
            name: torch.from_numpy(np.concatenate([crop[name] for crop in crops]))
            for name in crops[0]
        }

    def loss(self, network: nn.Module, batch: Batch) -> Tensor:
        cells, _ = network(batch)
        return psnr_loss(cells - planes(batch["truth"]), batch["lone"].permute(0, 3, 1, 2))

    def pictures(self, network: nn.Module, batch: Batch) -> list[Tensor]:
        """Bicubic, the output and the truth, each N x 3 x H x W from 0 to 1."""
        plain = F.interpolate(planes(batch["low"]), scale_factor=CELL, mode="bicubic")
        return [plain * (UNIT / 255), picture(network(batch)[0]), picture(planes(batch["truth"]))]


def picture(cells: Tensor) -> Tensor:
    return from_cells(cells, CELL).permute(0, 3, 1, 2) * (UNIT / 255)
