"""What `geometry` trains on in each stage, and its losses."""

from __future__ import annotations

from functools import cached_property
from typing import Any, Iterator

import torch.nn.functional as F
from torch import Tensor, nn

from hstr_ros.core.optics import CELL
from hstr_ros.core.ports import TILE
from hstr_ros.errors import HstrError
from hstr_ros.networks.hstrnet_stages import sample
from hstr_ros.networks.sampling import UNIT, pixel_grid, planes
from hstr_ros.recordings.datasets import Frames
from hstr_ros.runners.geometry_inputs import CAMERAS, GeometryInputs
from hstr_ros.runners.stage import Inputs
from hstr_ros.training import cameras, geometry_scenes
from hstr_ros.training import geometry_losses as losses
from hstr_ros.training.recipe import ADAPTATION, THIRD_CAMERA, TWO_CAMERAS
from hstr_ros.training.rollout import Rollout, RolloutFrame
from hstr_ros.training.task import Batch, Task, channels_first, picture, psnr_loss

_PATIENCE = 200  # flights in a row that give a stage nothing to learn from


class GeometryTask(Task):
    pool_size, uses = 800, 11

    @cached_property
    def _real(self) -> list[Frames]:
        return [c for c in self.footage.videos if isinstance(c, Frames) and c.narrow]

    def _flights(self) -> Iterator[Iterator[RolloutFrame]]:
        rng, footage, stage = self.rng, self.footage, self.recipe.stage
        low_size = min(TILE, 24 + 9 * self._side // 4), min(TILE, 16 + 3 * self._side // 2)
        size = CELL * low_size[0], CELL * low_size[1]
        while True:
            if self._real and rng.integers(len(footage.videos)) < len(self._real):
                clip = self._real[rng.integers(len(self._real))]
                count, reduced = 1 + (stage != TWO_CAMERAS), stage == TWO_CAMERAS
                frames = geometry_scenes.real(rng, clip, low_size, count, reduced)
                yield from (iter([frame]) for frame in frames)
                continue
            length = int(rng.choice([1, 3, 6, 10]))
            times = [time - length // 2 for time in range(length)]
            film = cameras.grade(rng, self._true_frames(size, times, clip_odds=0.2))
            if rng.random() < 0.12:  # hovering: the other frames add nothing but their noise
                film = film[:1] * length
            yield geometry_scenes.simulated(rng, film, stage != TWO_CAMERAS, self.low_camera)

    def _samples(self) -> Iterator[Inputs]:
        rollout = Rollout(self.latest, GeometryInputs, recurrent=False, adapted=self.adapted)
        idle = 0
        least = {TWO_CAMERAS: 0, THIRD_CAMERA: 2, ADAPTATION: 1}[self.recipe.stage]  # cameras
        for flight in self._flights():
            found = [each for each in rollout.play(flight) if len(each.reaches) >= least]
            idle = 0 if found else idle + 1
            if idle == _PATIENCE:
                raise HstrError(
                    f"the {self.recipe.stage} stage needs {least} narrow cameras that can "
                    "be registered, and the data has fewer: use other --data, or another --stage"
                )
            yield from (GeometryInputs(with_texture(each.planes), each.blur) for each in found)

    def loss(self, network: nn.Module, batch: Batch) -> Tensor:
        cells, patches = network(batch)
        truth, stage = planes(batch["truth"]), self.recipe.stage
        if stage == ADAPTATION:
            low, blur = planes(batch["low"]) * (UNIT / 255), float(batch["blur"].median())
            return losses.adaptation_loss(picture(cells), low, *texture_of(batch), blur)
        if stage == THIRD_CAMERA and self._real:  # at full size, which has no truth
            return _triplet(patches, batch)
        if self.recipe.loss == "psnr":
            loss = psnr_loss(cells - truth, channels_first(batch["changed"]))
        elif self.recipe.loss == "l1":
            loss = (cells - truth).abs().mean() * (UNIT / 255)
        else:
            output = picture(cells)
            loss = losses.reconstruction_loss(output, picture(truth))
            if "texture" in batch:
                loss = loss + losses.fidelity_loss(output, *texture_of(batch))
        return loss + _triplet(patches, batch) if stage == THIRD_CAMERA else loss


def with_texture(values: dict[str, Any]) -> dict[str, Any]:
    """Add the target of the texture losses, if there is none yet: the narrowest reference."""
    for camera in reversed(CAMERAS):
        if f"{camera}sheet" in values:
            warped, valid = values[f"{camera}sheet"], values[f"{camera}valid"]
            return {"texture": warped, "texture_valid": valid, **values}
    return values


def texture_of(batch: Batch) -> tuple[Tensor, Tensor]:
    """That target at full size, and where it shows something."""
    valid = F.interpolate(channels_first(batch["texture_valid"]), scale_factor=CELL)
    return picture(planes(batch["texture"])), valid


def _triplet(patches: tuple[Tensor, Tensor], batch: Batch) -> Tensor:
    grid = pixel_grid(patches[0]) + channels_first(batch["third_flow"])
    valid = sample(channels_first(batch["third_valid"]), grid, "zeros")
    return losses.triplet_loss(*patches, grid, valid > 0.99)
