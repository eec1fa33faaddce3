"""What `geometry` trains on in each stage, and its losses."""

from __future__ import annotations

from collections import deque
from functools import cached_property
from typing import Any, Iterator

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hstr_ros.errors import HstrError
from hstr_ros.fusion.geometry_inputs import TILE, Inputs
from hstr_ros.fusion.optics import CELL
from hstr_ros.fusion.tiles import Box
from hstr_ros.networks.hstrnet_stages import sample
from hstr_ros.networks.lite_alignment import UNIT, planes
from hstr_ros.networks.sampling import from_cells, pixel_grid
from hstr_ros.recordings.datasets import Frames
from hstr_ros.training import cameras, geometry_scenes, scenes
from hstr_ros.training import geometry_losses as losses
from hstr_ros.training.footage import Footage
from hstr_ros.training.lite_task import Batch, psnr_loss
from hstr_ros.training.recipe import ADAPTATION, THIRD_CAMERA, TWO_CAMERAS, Recipe
from hstr_ros.training.start import new_network

_POOL = 800
_PATIENCE = 200  # flights in a row that give a stage nothing to learn from


class GeometryTask:
    def __init__(
        self,
        recipe: Recipe,
        footage: Footage,
        seed: list[int],
        low_camera: cameras.NewLowCamera = cameras.LowCamera,
        pool: int = _POOL,
    ) -> None:
        self.recipe, self.footage, self._low_camera = recipe, footage, low_camera
        self.rng = np.random.default_rng(seed)
        self._side = recipe.crop // CELL
        self._size = min(TILE, 24 + 9 * self._side // 4), min(TILE, 16 + 3 * self._side // 2)
        self._real = [c for c in footage.videos if isinstance(c, Frames) and c.narrow]
        self._least = {TWO_CAMERAS: 0, THIRD_CAMERA: 2, ADAPTATION: 1}[recipe.stage]  # cameras
        self._pool: deque[Inputs] = deque(maxlen=pool)
        self._stream = self._scenes()

    @cached_property
    def latest(self) -> Any:
        """The network whose base makes the scenes. A run replaces it with a copy of its own."""
        return new_network(self.recipe)

    def _flights(self) -> Iterator[Iterator[geometry_scenes.Shot]]:
        rng, footage, stage = self.rng, self.footage, self.recipe.stage
        size = CELL * self._size[0], CELL * self._size[1]
        while True:
            if self._real and rng.integers(len(footage.videos)) < len(self._real):
                clip = self._real[rng.integers(len(self._real))]
                count, reduced = 1 + (stage != TWO_CAMERAS), stage == TWO_CAMERAS
                shots = geometry_scenes.real(rng, clip, self._size, count, reduced)
                yield from (iter([shot]) for shot in shots)
                continue
            length = int(rng.choice([1, 3, 6, 10]))
            times = [time - length // 2 for time in range(length)]
            if footage.videos and rng.random() < 0.2:
                film = scenes.excerpt(rng, footage.clip(rng), size, times)
            else:
                film = scenes.animate(rng, footage.still(rng), footage.still(rng), size, times)
            film = cameras.grade(rng, film)
            if rng.random() < 0.12:  # hovering: the other frames add nothing but their noise
                film = film[:1] * length
            yield geometry_scenes.simulated(rng, film, stage != TWO_CAMERAS, self._low_camera)

    def _scenes(self) -> Iterator[Inputs]:
        studio, idle = geometry_scenes.Studio(self.latest), 0
        for flight in self._flights():
            found = [each for each in studio.play(flight) if len(each.reaches) >= self._least]
            idle = 0 if found else idle + 1
            if idle == _PATIENCE:
                raise HstrError(
                    f"the {self.recipe.stage} stage needs {self._least} narrow cameras that can "
                    "be registered, and the data has fewer: use other --data, or another --stage"
                )
            yield from found

    def batch(self) -> Batch:
        """N x h x w x C tensors, from scenes with one number of cameras."""
        rng, count, side = self.rng, self.recipe.batch, self._side
        # The frames of a flight are alike, so it takes many to keep it from learning them by heart.
        new = int(count / 11 + rng.random())
        for _ in range(max(new, 4 * count - len(self._pool))):
            self._pool.append(next(self._stream))
        first = self._pool[rng.integers(len(self._pool))]
        alike = [each for each in self._pool if each.planes.keys() == first.planes.keys()]
        crops = []
        for number in rng.integers(len(alike), size=count):
            x, y = rng.integers(np.subtract(self._size, side) + 1).tolist()
            crops.append(alike[number].crop(Box(x, y, side, side)))
        return {
            name: torch.from_numpy(np.concatenate([crop[name] for crop in crops]))
            for name in crops[0]
        }

    def loss(self, network: nn.Module, batch: Batch) -> Tensor:
        cells, patches = network(batch)
        truth, stage = planes(batch["truth"]), self.recipe.stage
        if stage == ADAPTATION:
            low, blur = planes(batch["low"]) * (UNIT / 255), float(batch["blur"].median())
            return losses.adaptation_loss(_picture(cells), low, *_texture(batch), blur)
        if stage == THIRD_CAMERA and self._real:  # at full size, which has no truth
            return _triplet(patches, batch)
        if self.recipe.loss == "psnr":
            loss = psnr_loss(cells - truth, batch["lone"].permute(0, 3, 1, 2))
        elif self.recipe.loss == "l1":
            loss = (cells - truth).abs().mean() * (UNIT / 255)
        else:
            output = _picture(cells)
            loss = losses.reconstruction_loss(output, _picture(truth))
            if "texture" in batch:
                loss = loss + losses.fidelity_loss(output, *_texture(batch))
        return loss + _triplet(patches, batch) if stage == THIRD_CAMERA else loss

    def pictures(self, network: nn.Module, batch: Batch) -> list[Tensor]:
        """Bicubic, the output and the truth, each N x 3 x H x W from 0 to 1."""
        plain = F.interpolate(planes(batch["low"]), scale_factor=CELL, mode="bicubic")
        return [plain * (UNIT / 255), _picture(network(batch)[0]), _picture(planes(batch["truth"]))]


def _picture(cells: Tensor) -> Tensor:
    return from_cells(cells, CELL).permute(0, 3, 1, 2) * (UNIT / 255)


def _texture(batch: Batch) -> tuple[Tensor, Tensor]:
    """The narrowest reference at full size, and where it shows something."""
    valid = F.interpolate(batch["texture_valid"].permute(0, 3, 1, 2), scale_factor=CELL)
    return _picture(planes(batch["texture"])), valid


def _triplet(patches: tuple[Tensor, Tensor], batch: Batch) -> Tensor:
    places = pixel_grid(patches[0]) + batch["third_flow"].permute(0, 3, 1, 2)
    valid = sample(batch["third_valid"].permute(0, 3, 1, 2), places, "zeros")
    return losses.triplet_loss(*patches, places, valid > 0.99)
