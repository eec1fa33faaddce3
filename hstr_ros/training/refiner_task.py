"""What `lite-large`'s refiner trains on. With no true flow, the loss is on the warped detail."""

from __future__ import annotations

from typing import Iterator, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hstr_ros.core import optics
from hstr_ros.core.images import size_of, to_unit_square
from hstr_ros.core.optics import CELL
from hstr_ros.networks.alignment import project
from hstr_ros.networks.sampling import UNIT, pixel_grid
from hstr_ros.runners.fine_flow import to_grey
from hstr_ros.training.lite_task import LiteTask
from hstr_ros.training.task import Batch

_BLOCK = 4 * CELL  # output pixels; as much at the edge is left out, since ground enters there
_FLOOR = (2 / UNIT) ** 2


class RefinerTask(LiteTask):
    """`lite`'s scenes, whole and in grey. Each tensor of a sample has a row for each reference."""

    def _samples(self) -> Iterator[Batch]:
        while True:
            scene = self._between_references()
            low, references = scene.frames()
            blurred = _greys([reference.pixels.blurred for reference in references])
            flows = np.stack([self._flow.coarse(low, each, True) for each in references])
            truths = _greys([scene.truth, optics.soften(scene.truth, scene.camera.blur)]).half()
            yield {
                "low_grey": _greys([low.image]).expand(2, -1, -1, -1),
                "soft": blurred.half(),
                "flow": torch.from_numpy(flows),
                "detail": (_greys(scene.references) - blurred).half(),
                "true_detail": (truths[:1] - truths[1:]).expand(2, -1, -1, -1),
            }

    def batch(self) -> Batch:
        """One reference of each sample, all mirrored alike at random."""
        rng, count = self.rng, self.recipe.batch
        self._refill(int(count / self.uses + rng.random()), least_batches=2)
        chosen = [(sample, rng.integers(2)) for sample in self._draw(self.pool)]
        axes = (2 + np.flatnonzero(rng.integers(2, size=2))).tolist()
        batch = {
            name: torch.stack([sample[name][side] for sample, side in chosen]).flip(axes).float()
            for name in self.pool[0]
        }
        for axis in axes:
            batch["flow"][:, 3 - axis] *= -1
        homography = to_unit_square(size_of(batch["low_grey"][0, 0].numpy()))
        return {**batch, "homography": torch.from_numpy(homography).float().repeat(count, 1, 1)}

    def _warp_detail(self, flow: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
        """The reference's detail, warped by `flow`, and the truth's."""
        with torch.autocast(flow.device.type, enabled=False):
            grid = project(pixel_grid(flow) + flow, batch["homography"])
            grid = F.interpolate(grid, scale_factor=CELL, mode="bilinear")
            inner = np.s_[..., _BLOCK:-_BLOCK, _BLOCK:-_BLOCK]
            grid, truth = grid[inner].permute(0, 2, 3, 1), batch["true_detail"][inner]
            warped = F.grid_sample(batch["detail"], grid, "bicubic", "border", False)
        # Where the warped detail fits badly, the base will mask it, so it counts for less.
        fit, energy = (F.avg_pool2d(warped.detach() * x, _BLOCK) for x in (truth, warped.detach()))
        share = F.interpolate((fit / (energy + 1e-4)).clamp(0.3, 1), warped.shape[2:])
        return share * warped, truth

    def loss(self, network: nn.Module, batch: Batch) -> Tensor:
        def of(flow: Tensor) -> Tensor:
            errors = torch.sub(*self._warp_detail(flow, batch)).square().mean((1, 2, 3))
            return (errors + _FLOOR).log().mean()

        last, earlier = network(batch)
        return of(last) + sum(map(of, earlier)) / 2

    def pictures(self, network: nn.Module, batch: Batch) -> list[Tensor]:
        """Detail alone, on grey: none, the reference's and the truth's."""
        warped, truth = self._warp_detail(network(batch)[0], batch)
        return [(0.5 + x * (UNIT / 255)).expand(-1, 3, -1, -1) for x in (0 * warped, warped, truth)]


def _greys(images: Sequence[np.ndarray]) -> Tensor:
    floats = np.stack([to_grey(image) for image in images])
    return torch.from_numpy(floats)[:, None] / UNIT
