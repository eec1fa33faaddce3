"""What `lite` trains on, and its loss."""

from __future__ import annotations

from collections import deque
from typing import Dict

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hstr_ros.fusion import optics
from hstr_ros.fusion.flow import Flow
from hstr_ros.fusion.optics import CELL
from hstr_ros.images import size_of, to_unit_square
from hstr_ros.networks.lite_alignment import UNIT, Aligned, align, planes, prepare
from hstr_ros.networks.sampling import from_cells, to_cells
from hstr_ros.training import cameras, scenes
from hstr_ros.training.footage import Footage
from hstr_ros.training.recipe import Recipe

Batch = Dict[str, Tensor]

_POOL = 1500  # scenes: making one costs as much as training on five crops, so each is reused
_FLOOR = (2.5 / UNIT) ** 2  # or the logarithm would chase tiny errors in flat crops


class LiteTask:
    def __init__(self, recipe: Recipe, footage: Footage, seed: list[int]) -> None:
        self.recipe, self.footage = recipe, footage
        self.rng = np.random.default_rng(seed)
        self._side = recipe.crop // CELL
        self._size = CELL * (self._side + 24), CELL * (self._side + 8)  # room for flow to work in
        self._flow = Flow()
        self._pool: deque[Batch] = deque(maxlen=_POOL)

    def _frames(self) -> list[np.ndarray]:
        """The truth, then the references on either side of it, the nearer first."""
        rng = self.rng
        gap = int(rng.choice([2, 4, 8, 16], p=[0.1, 0.55, 0.15, 0.2]))
        before = int(rng.integers(1, gap))
        times = [0, *sorted([-before, gap - before], key=abs)]
        if self.footage.videos and rng.random() < 0.3:
            frames = scenes.excerpt(rng, self.footage.clip(rng), self._size, times)
        else:
            still, texture = self.footage.still(rng), self.footage.still(rng)
            frames = scenes.animate(rng, still, texture, self._size, times)
        if rng.random() < 0.04:  # the two shutters fired together
            frames[1] = frames[0].copy()
        if rng.random() < 0.06:  # a cut, or a wrong homography
            frames[rng.integers(1, 3)] = scenes.crop(rng, [self.footage.still(rng)], self._size)[0]
        return cameras.grade(rng, frames)

    def _scene(self) -> Batch:
        rng, frames = self.rng, self._frames()
        lone = np.zeros(frames[0].shape[:2], bool)
        if rng.random() < 0.35:
            lone = scenes.add_lone_objects(rng, frames)
        ideal = rng.random() < 0.55
        low, blur = cameras.low_camera(rng, frames[0], ideal)
        sharp = cameras.reference_camera(rng, frames[1:], ideal)
        soft = [optics.soften(image, blur) for image in sharp]
        size, low_grey = size_of(low), cv2.cvtColor(low, cv2.COLOR_BGR2GRAY)
        views = [cv2.cvtColor(cv2.resize(image, size), cv2.COLOR_BGR2GRAY) for image in soft]
        flow = torch.from_numpy(np.stack([self._flow(low_grey, view) for view in views]))
        lows = planes(torch.from_numpy(low[None]))
        prepared = prepare(*(torch.from_numpy(np.stack(images)) for images in (sharp, soft)))
        homography = torch.from_numpy(to_unit_square(size)).float().expand(2, 3, 3)
        sides = align(lows, prepared, flow.permute(0, 3, 1, 2), homography)
        truth = to_cells(torch.from_numpy(frames[0]).permute(2, 0, 1)[None], CELL)
        scene = {
            "low": lows,
            "blur": torch.full_like(lows[:, :1], float(blur)),
            "truth": truth,
            "lone": torch.from_numpy(lone[None, None, 1::CELL, 1::CELL].copy()),
        }
        scene.update((name, value.bfloat16()) for name, value in sides._asdict().items())
        return {name: value.permute(0, 2, 3, 1).contiguous() for name, value in scene.items()}

    def _crop(self, scene: Batch, sides: int) -> Batch:
        rng, side = self.rng, self._side
        y, x = (rng.integers(n - side + 1) for n in scene["low"].shape[1:3])
        crop = {name: value[:, y : y + side, x : x + side] for name, value in scene.items()}
        first = 0 if sides == 2 else rng.integers(2)
        for name in Aligned._fields:
            crop[name] = crop[name][first : first + sides]
        crop["inside"] = crop["inside"].clone()
        for inside in crop["inside"][..., 0]:
            if rng.random() < 0.25 / sides:
                inside.zero_()
            elif rng.random() < 0.08:  # the edge of a narrow camera's view
                ramp = torch.arange(side) - rng.uniform(0, side)
                inside *= rng.normal() * ramp + rng.normal() * ramp[:, None] > 0
        return crop

    def batch(self) -> Batch:
        """Tensors shaped (1 or sides) x N x C x h x w."""
        rng, count = self.rng, self.recipe.batch
        for _ in range(max(1, count // 16, 2 * count - len(self._pool))):
            self._pool.append(self._scene())
        sides = 2 if rng.random() < 0.25 else 1
        crops = [
            self._crop(self._pool[n], sides) for n in rng.integers(len(self._pool), size=count)
        ]
        stacks = {name: torch.stack([crop[name] for crop in crops], 1) for name in crops[0]}
        return {name: stack.permute(0, 1, 4, 2, 3) for name, stack in stacks.items()}

    def _cells(self, network: nn.Module, batch: Batch) -> Tensor:
        sides = [Aligned(*side) for side in zip(*(batch[name] for name in Aligned._fields))]
        if not torch.is_autocast_enabled(batch["low"].device.type):
            sides = [Aligned(*(value.float() for value in side)) for side in sides]
        return network(batch["low"][0], batch["blur"][0, :, 0, 0, 0], sides)[0]

    def loss(self, network: nn.Module, batch: Batch) -> Tensor:
        """The log of each crop's squared error, which is its PSNR, with lone objects stressed."""
        error = self._cells(network, batch) - batch["truth"][0] * (1 / UNIT)
        lone = batch["lone"][0]
        fine = error.square().mean(1, keepdim=True) * (1 + 2 * lone)
        # An invented or erased object shows in the mean over a few low pixels.
        coarse = F.avg_pool2d(error.mean(1, keepdim=True), 2, 1).square() * lone[..., 1:, 1:]
        return (fine.mean((1, 2, 3)) + 40 * coarse.mean((1, 2, 3)) + _FLOOR).log().mean()

    def pictures(self, network: nn.Module, batch: Batch) -> list[Tensor]:
        """Bicubic, the output and the truth, each N x 3 x H x W from 0 to 1."""
        plain = F.interpolate(batch["low"][0] * UNIT, scale_factor=CELL, mode="bicubic")
        cells = self._cells(network, batch) * UNIT, batch["truth"][0]
        return [x / 255 for x in (plain, *(from_cells(c, CELL).permute(0, 3, 1, 2) for c in cells))]
