"""What `lite` trains on, and its loss."""

from __future__ import annotations

from collections import deque
from functools import cached_property
from typing import Dict, Iterator, NamedTuple, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hstr_ros.core.coverage import CARRIED, SEEN
from hstr_ros.core.frames import CameraFrame
from hstr_ros.core.images import resize_matrix, size_of
from hstr_ros.core.optics import CELL
from hstr_ros.fusion.models import find_weights
from hstr_ros.networks import from_weights
from hstr_ros.networks.lite import Aligned, describe
from hstr_ros.networks.sampling import UNIT, from_cells, planes, to_cells
from hstr_ros.runners.flow import FlowFinder
from hstr_ros.runners.reference import AlignedReference
from hstr_ros.runners.trust import side_inputs, warp_onto
from hstr_ros.training import cameras, scenes
from hstr_ros.training.footage import Footage
from hstr_ros.training.recipe import Recipe

Batch = Dict[str, Tensor]

_POOL = 1500  # scenes: making one costs as much as training on five crops, so each is reused
_CARRYING = 0.1  # the odds of a run of scenes, which has about five
_FLOOR = (2.5 / UNIT) ** 2  # or the logarithm would chase tiny errors in flat crops


def psnr_loss(error: Tensor, lone: Tensor) -> Tensor:
    """The log of each crop's squared error, which is its PSNR, with lone objects stressed."""
    fine = error.square().mean(1, keepdim=True) * (1 + 2 * lone)
    # An invented or erased object shows in the mean over a few low pixels.
    coarse = F.avg_pool2d(error.mean(1, keepdim=True), 2, 1).square() * lone[..., 1:, 1:]
    return (fine.mean((1, 2, 3)) + 40 * coarse.mean((1, 2, 3)) + _FLOOR).log().mean()


class Pictures(NamedTuple):
    truth: np.ndarray
    camera: cameras.LowCamera
    references: Sequence[np.ndarray]
    first_provenance: int  # SEEN or CARRIED
    lone: np.ndarray  # true around what only one camera sees

    def filmed(self) -> tuple[CameraFrame, list[AlignedReference]]:
        low, blur = CameraFrame.of(self.camera(self.truth), 0), self.camera.blur
        to_low = resize_matrix(size_of(self.truth), size_of(low.image))
        masks = np.full(self.lone.shape, self.first_provenance, np.uint8), None
        pairs = zip(self.references, masks)
        return low, [AlignedReference.of(image, 0, to_low, low, blur, x) for image, x in pairs]


class LiteTask:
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
        self._size = CELL * (self._side + 24), CELL * (self._side + 8)  # room for flow to work in
        self._flow = FlowFinder()
        self._pool: deque[Batch] = deque(maxlen=pool)
        self._stream = self._scenes()

    @cached_property
    def latest(self) -> nn.Module:
        """The network whose output is carried. A run replaces it with a copy of its own."""
        return from_weights(find_weights("lite", None))

    def _film(self, times: Sequence[int]) -> list[np.ndarray]:
        rng = self.rng
        if self.footage.videos and rng.random() < 0.3:
            frames = scenes.excerpt(rng, self.footage.clip(rng), self._size, times)
        else:
            still, texture = self.footage.still(rng), self.footage.still(rng)
            frames = scenes.animate(rng, still, texture, self._size, times)
        if rng.random() < 0.04:  # a long exposure
            frames = [cameras.motion_blur(rng, frame) for frame in frames]
        return cameras.grade(rng, frames)

    def _disturb(self, frames: list[np.ndarray]) -> np.ndarray:
        """Make the first frame differ from the rest. Returns where it has lone objects."""
        rng = self.rng
        if rng.random() < 0.05:  # a cut, or a wrong homography
            frames[rng.integers(1, 3)] = scenes.crop(rng, [self.footage.still(rng)], self._size)[0]
        if rng.random() < 0.04:
            scenes.burn_in(rng, frames[1:] if rng.random() < 0.7 else frames[:1])
        if rng.random() < 0.1:
            return scenes.change_signs(rng, frames)
        if rng.random() < 0.3:
            return scenes.add_lone_objects(rng, frames)
        return np.zeros(frames[0].shape[:2], bool)

    def _between_references(self) -> Pictures:
        """A frame with a reference on either side of it, the nearer first."""
        rng = self.rng
        gap = int(rng.choice([2, 4, 8, 16], p=[0.1, 0.55, 0.15, 0.2]))
        before = int(rng.integers(1, gap))
        late = int(rng.integers(1, 7)) if rng.random() < 0.1 else 0  # 30 to 200 ms on its way
        times = [0, *sorted([-before - late, gap - before], key=abs)]
        frames, ideal = self._film(times), rng.random() < 0.45
        if rng.random() < 0.04:  # the two shutters fired together
            frames[1], times[1] = frames[0].copy(), 0
        if not ideal and rng.random() < 0.5:
            scenes.add_near_things(rng, frames, times, self.footage.still(rng))
        lone = self._disturb(frames)
        references = cameras.reference_camera(rng, frames[1:], ideal)
        return Pictures(frames[0], self._low_camera(rng, ideal), references, SEEN, lone)

    def _carrying(self) -> Iterator[Batch]:
        """Frames whose first side is the network's own output for the one before.

        Long runs, to and fro, teach it not to sharpen the same ground again and again.
        """
        rng, count = self.rng, 4
        gap = int(rng.choice([0, 1, 2, 3, 4, 8], p=[0.08, 0.1, 0.2, 0.3, 0.27, 0.05]))
        film = self._film([gap * (index - count // 2) for index in range(count)])
        ideal = rng.random() < 0.2
        camera, index = self._low_camera(rng, ideal), 0
        scene = self._scene(
            Pictures(film[0], camera, film[1:3], SEEN, np.zeros(film[0].shape[:2], bool))
        )
        output = self._output(scene, sides=int(rng.random() < 0.15))
        for step in range(1, int(rng.choice([4, 7, 20], p=[0.6, 0.3, 0.1]))):
            last, index = index, count - 1 - abs(step % (2 * count - 2) - count + 1)
            frames = [film[index].copy(), cameras.resample(rng, output), film[last].copy()]
            lone = self._disturb(frames)
            references = [frames[1], *cameras.reference_camera(rng, frames[2:], ideal)]
            scene = self._scene(Pictures(frames[0], camera, references, CARRIED, lone))
            yield scene
            output = self._output(scene, sides=1)

    def _scenes(self) -> Iterator[Batch]:
        while True:
            if self.rng.random() < _CARRYING:
                yield from self._carrying()
            else:
                yield self._scene(self._between_references())

    def _output(self, scene: Batch, sides: int) -> np.ndarray:
        batch = {name: value[:, None].permute(0, 1, 4, 2, 3) for name, value in scene.items()}
        batch.update((name, batch[name][:sides]) for name in Aligned._fields)
        with torch.no_grad():
            cells = self._cells(self.latest, batch)
        return from_cells((cells * UNIT).round().clamp(0, 255), CELL)[0].byte().numpy()

    def _scene(self, pictures: Pictures) -> Batch:
        truth, camera = pictures[:2]
        low, references = pictures.filmed()
        lows, inputs = planes(torch.from_numpy(low.image[None])), []
        for reference in references:
            warped = warp_onto(
                low, reference, self._flow(low, reference, thorough=True), CELL, camera.blur
            )
            inputs.append(side_inputs(warped).values())
        pictured, seen, gate = (torch.from_numpy(np.stack(each)) for each in zip(*inputs))
        sides = describe(lows, pictured, seen, gate, CELL)
        scene = {
            "low": lows,
            "blur": torch.full_like(lows[:, :1], float(camera.blur)),
            "truth": to_cells(torch.from_numpy(truth).permute(2, 0, 1)[None], CELL),
            "lone": torch.from_numpy(pictures.lone[None, None, 1::CELL, 1::CELL].copy()),
        }
        scene.update((name, value.bfloat16()) for name, value in sides._asdict().items())
        return {name: value.permute(0, 2, 3, 1).contiguous() for name, value in scene.items()}

    def _half_plane(self) -> Tensor:
        ramp = torch.arange(self._side) - self.rng.uniform(0, self._side)
        return (self.rng.normal() * ramp + self.rng.normal() * ramp[:, None] > 0)[..., None]

    def _crop(self, scene: Batch, sides: int) -> Batch:
        rng, side = self.rng, self._side
        y, x = (rng.integers(n - side + 1) for n in scene["low"].shape[1:3])
        crop = {name: value[:, y : y + side, x : x + side] for name, value in scene.items()}
        order = list(range(2)) if sides == 2 else [int(rng.integers(2))]
        reach = torch.ones(2, side, side, 1, dtype=torch.bool)
        if scene["evidence"][0, ..., -1].max() > 0.5:  # carried, beside a narrow camera's view
            seen = self._half_plane() & (rng.random() < 0.25)
            for name in Aligned._fields:
                crop[name] = torch.where(seen, crop[name][1:], crop[name])
            reach[1], order = seen, rng.permutation(sides).tolist()
        else:
            for each in reach:
                if rng.random() < 0.25 / sides:
                    each.zero_()
                elif rng.random() < 0.08:  # the edge of a narrow camera's view
                    each &= self._half_plane()
        crop["inside"] = crop["inside"] * reach
        crop.update((name, crop[name][order]) for name in Aligned._fields)
        return crop

    def batch(self) -> Batch:
        """Tensors shaped (1 or sides) x N x C x h x w."""
        rng, count = self.rng, self.recipe.batch
        for _ in range(max(1, count // 16, 2 * count - len(self._pool))):
            self._pool.append(next(self._stream))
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
        error = self._cells(network, batch) - batch["truth"][0] * (1 / UNIT)
        return psnr_loss(error, batch["lone"][0])

    def pictures(self, network: nn.Module, batch: Batch) -> list[Tensor]:
        """Bicubic, the output and the truth, each N x 3 x H x W from 0 to 1."""
        plain = F.interpolate(batch["low"][0] * UNIT, scale_factor=CELL, mode="bicubic")
        cells = self._cells(network, batch) * UNIT, batch["truth"][0]
        return [x / 255 for x in (plain, *(from_cells(c, CELL).permute(0, 3, 1, 2) for c in cells))]
