"""What `geometry` trains on in each stage, and its losses."""

from __future__ import annotations

from functools import cached_property
from typing import Iterator

import torch.nn.functional as F
from torch import Tensor, nn

from hstr_ros.core.optics import CELL
from hstr_ros.core.ports import TILE
from hstr_ros.errors import HstrError
from hstr_ros.networks.hstrnet_stages import sample
from hstr_ros.networks.sampling import UNIT, pixel_grid, planes
from hstr_ros.recordings.datasets import Frames
from hstr_ros.runners.geometry_inputs import CAMERAS, GeometryInputs
from hstr_ros.runners.stage import Inputs, Planes
from hstr_ros.training import cameras, geometry_scenes, scenes
from hstr_ros.training import geometry_losses as losses
from hstr_ros.training.lite_task import Batch, psnr_loss
from hstr_ros.training.recipe import ADAPTATION, THIRD_CAMERA, TWO_CAMERAS
from hstr_ros.training.rollout import Rollout, Sample
from hstr_ros.training.stage_task import StageTask, picture

_PATIENCE = 200  # flights in a row that give a stage nothing to learn from


class GeometryTask(StageTask):
    pool, uses = 800, 11

    @cached_property
    def _real(self) -> list[Frames]:
        return [c for c in self.footage.videos if isinstance(c, Frames) and c.narrow]

    def _flights(self) -> Iterator[Iterator[Sample]]:
        rng, footage, stage = self.rng, self.footage, self.recipe.stage
        low_size = min(TILE, 24 + 9 * self._side // 4), min(TILE, 16 + 3 * self._side // 2)
        size = CELL * low_size[0], CELL * low_size[1]
        while True:
            if self._real and rng.integers(len(footage.videos)) < len(self._real):
                clip = self._real[rng.integers(len(self._real))]
                count, reduced = 1 + (stage != TWO_CAMERAS), stage == TWO_CAMERAS
                shots = geometry_scenes.real(rng, clip, low_size, count, reduced)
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
        rollout, idle = Rollout(self.latest, recurrent=False), 0
        least = {TWO_CAMERAS: 0, THIRD_CAMERA: 2, ADAPTATION: 1}[self.recipe.stage]  # cameras
        for flight in self._flights():
            frames = (GeometryInputs(_textured(made), blur) for made, blur in rollout.play(flight))
            found = [each for each in frames if len(each.reaches) >= least]
            idle = 0 if found else idle + 1
            if idle == _PATIENCE:
                raise HstrError(
                    f"the {self.recipe.stage} stage needs {least} narrow cameras that can "
                    "be registered, and the data has fewer: use other --data, or another --stage"
                )
            yield from found

    def loss(self, network: nn.Module, batch: Batch) -> Tensor:
        cells, patches = network(batch)
        truth, stage = planes(batch["truth"]), self.recipe.stage
        if stage == ADAPTATION:
            low, blur = planes(batch["low"]) * (UNIT / 255), float(batch["blur"].median())
            return losses.adaptation_loss(picture(cells), low, *_texture(batch), blur)
        if stage == THIRD_CAMERA and self._real:  # at full size, which has no truth
            return _triplet(patches, batch)
        if self.recipe.loss == "psnr":
            loss = psnr_loss(cells - truth, batch["lone"].permute(0, 3, 1, 2))
        elif self.recipe.loss == "l1":
            loss = (cells - truth).abs().mean() * (UNIT / 255)
        else:
            output = picture(cells)
            loss = losses.reconstruction_loss(output, picture(truth))
            if "texture" in batch:
                loss = loss + losses.fidelity_loss(output, *_texture(batch))
        return loss + _triplet(patches, batch) if stage == THIRD_CAMERA else loss


def _textured(given: Planes) -> Planes:
    """Where the scene brings no texture of its own for the loss, the narrowest sheet is that."""
    for camera in reversed(CAMERAS):
        if f"{camera}sheet" in given:
            sheet, valid = given[f"{camera}sheet"], given[f"{camera}valid"]
            return {"texture": sheet, "texture_valid": valid, **given}
    return given


def _texture(batch: Batch) -> tuple[Tensor, Tensor]:
    """The narrowest reference at full size, and where it shows something."""
    valid = F.interpolate(batch["texture_valid"].permute(0, 3, 1, 2), scale_factor=CELL)
    return picture(planes(batch["texture"])), valid


def _triplet(patches: tuple[Tensor, Tensor], batch: Batch) -> Tensor:
    places = pixel_grid(patches[0]) + batch["third_flow"].permute(0, 3, 1, 2)
    valid = sample(batch["third_valid"].permute(0, 3, 1, 2), places, "zeros")
    return losses.triplet_loss(*patches, places, valid > 0.99)
