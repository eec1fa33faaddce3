"""What `lite-large`'s refiner trains on. No true flow is known: the best one moves detail best."""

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
from hstr_ros.training.lite_task import Batch, LiteTask, Pictures

_USES = 16  # of a scene, mirrored four ways
_BLOCK = 4 * CELL  # output pixels; as much at the edge is left out, since ground enters there
_FLOOR = (2 / UNIT) ** 2


class AlignmentTask(LiteTask):
    """`lite`'s scenes, whole and in grey, each with one of its two references."""

    def _scenes(self) -> Iterator[Batch]:
        while True:
            yield self._scene(self._between_references())

    def _scene(self, pictures: Pictures) -> Batch:
        (low, references), (truth, camera, sharp) = pictures.filmed(), pictures[:3]
        soft = [reference.pixels.blurred for reference in references]
        flow = torch.from_numpy(
            np.stack([self._flow.coarse(low, each, True) for each in references])
        )
        truths = _greys([truth, optics.soften(truth, camera.blur)]).half()
        return {
            "low_grey": _greys([low.image]).expand(2, -1, -1, -1),
            "soft": _greys(soft).half(),
            "flow": flow,
            "detail": (_greys(sharp) - _greys(soft)).half(),
            "wanted": (truths[:1] - truths[1:]).expand(2, -1, -1, -1),
        }

    def batch(self) -> Batch:
        rng, count = self.rng, self.recipe.batch
        for _ in range(max(int(count / _USES + rng.random()), 2 * count - len(self._pool))):
            self._pool.append(next(self._stream))
        chosen = [
            (self._pool[n], rng.integers(2)) for n in rng.integers(len(self._pool), size=count)
        ]
        axes = (2 + np.flatnonzero(rng.integers(2, size=2))).tolist()
        batch = {
            name: torch.stack([scene[name][side] for scene, side in chosen]).flip(axes).float()
            for name in self._pool[0]
        }
        for axis in axes:
            batch["flow"][:, 3 - axis] *= -1
        homography = to_unit_square(size_of(batch["low_grey"][0, 0].numpy()))
        return {**batch, "homography": torch.from_numpy(homography).float().repeat(count, 1, 1)}

    def _moved(self, flow: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
        """The reference's detail by `flow`, and the truth's."""
        with torch.autocast(flow.device.type, enabled=False):
            grid = project(pixel_grid(flow) + flow, batch["homography"])
            grid = F.interpolate(grid, scale_factor=CELL, mode="bilinear")
            inner = np.s_[..., _BLOCK:-_BLOCK, _BLOCK:-_BLOCK]
            grid, wanted = grid[inner].permute(0, 2, 3, 1), batch["wanted"][inner]
            moved = F.grid_sample(batch["detail"], grid, "bicubic", "border", False)
        # Where it fits ill, the base will take little of it.
        fit, energy = (F.avg_pool2d(moved.detach() * x, _BLOCK) for x in (wanted, moved.detach()))
        share = F.interpolate((fit / (energy + 1e-4)).clamp(0.3, 1), moved.shape[2:])
        return share * moved, wanted

    def loss(self, network: nn.Module, batch: Batch) -> Tensor:
        def of(flow: Tensor) -> Tensor:
            errors = torch.sub(*self._moved(flow, batch)).square().mean((1, 2, 3))
            return (errors + _FLOOR).log().mean()

        last, earlier = network(batch)
        return of(last) + sum(map(of, earlier)) / 2

    def pictures(self, network: nn.Module, batch: Batch) -> list[Tensor]:
        """Detail alone, on grey: none, the reference's and the truth's."""
        moved, wanted = self._moved(network(batch)[0], batch)
        return [(0.5 + x * (UNIT / 255)).expand(-1, 3, -1, -1) for x in (0 * moved, moved, wanted)]


def _greys(images: Sequence[np.ndarray]) -> Tensor:
    floats = np.stack([to_grey(image) for image in images])
    return torch.from_numpy(floats)[:, None] / UNIT
