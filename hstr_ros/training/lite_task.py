"""What `lite` trains on: single frames, each with two references."""

from __future__ import annotations

import math
from functools import cached_property
from typing import Any, Iterable, Iterator, NamedTuple, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from hstr_ros.core.coverage import CARRIED, SEEN
from hstr_ros.core.frames import CameraFrame
from hstr_ros.core.images import Size, resize_matrix, size_of
from hstr_ros.core.optics import CELL
from hstr_ros.core.tiles import Box
from hstr_ros.fusion.models import find_weights
from hstr_ros.networks import from_weights
from hstr_ros.networks.lite import Aligned, describe
from hstr_ros.networks.sampling import planes
from hstr_ros.runners.flow import FlowFinder
from hstr_ros.runners.reference import AlignedReference
from hstr_ros.runners.stage import Inputs, Planes, to_cells
from hstr_ros.runners.trust import side_inputs, warp_onto
from hstr_ros.training import cameras, scenes
from hstr_ros.training.task import Batch, Task, channels_first, collate

_RECURRENT = 0.1  # the odds of a recurrent sequence, which gives about five samples


class FilmedScene(NamedTuple):
    truth: np.ndarray
    camera: cameras.LowCamera
    references: Sequence[np.ndarray]
    first_provenance: int  # SEEN for a camera's picture, CARRIED for the network's own output
    changed: np.ndarray  # true around what only one camera sees

    def frames(self) -> tuple[CameraFrame, list[AlignedReference]]:
        low, blur = CameraFrame.of(self.camera(self.truth), 0), self.camera.blur
        to_low = resize_matrix(size_of(self.truth), size_of(low.image))
        masks = np.full(self.changed.shape, self.first_provenance, np.uint8), None
        pairs = zip(self.references, masks)
        return low, [AlignedReference.of(image, 0, to_low, low, blur, x) for image, x in pairs]


class LiteTask(Task):
    """Reference `n` has the planes `detail{n}`, `evidence{n}` and `inside{n}`: see `Aligned`."""

    pool_size = 1500

    @cached_property
    def latest(self) -> Any:
        return from_weights(find_weights("lite", None))

    @cached_property
    def _flow(self) -> FlowFinder:
        return FlowFinder()

    @property
    def _size(self) -> Size:
        return CELL * (self._side + 24), CELL * (self._side + 8)  # room for flow to work in

    def batch(self) -> Batch:
        self._refill(max(1, self.recipe.batch // self.uses), least_batches=2)
        count = 2 if self.rng.random() < 0.25 else 1
        return collate([self._crop_with(sample, count) for sample in self._draw(self.pool)])

    def predict(self, network: nn.Module, batch: Batch) -> Tensor:
        device = batch["low"].device.type
        mixed = torch.is_autocast_enabled(device)
        dtype = torch.get_autocast_dtype(device) if mixed else torch.float32
        sides = [Aligned(*(channels_first(x.to(dtype)) for x in side)) for side in _sides(batch)]
        scale = math.isqrt(batch["truth"].shape[-1] // 3)
        return network(planes(batch["low"]), batch["blur"], sides, scale)[0]

    def _samples(self) -> Iterator[Any]:
        while True:
            if self.rng.random() < _RECURRENT:
                yield from self._recurrent_sequence()
            else:
                yield self._sample(self._between_references())

    def _film(self, times: Sequence[int]) -> list[np.ndarray]:
        frames = self._true_frames(self._size, times, clip_odds=0.3)
        if self.rng.random() < 0.04:  # a long exposure
            frames = [cameras.motion_blur(self.rng, frame) for frame in frames]
        return cameras.grade(self.rng, frames)

    def _disturb(self, frames: list[np.ndarray]) -> np.ndarray:
        """Make the first frame differ from the rest. Returns the mask of its small changes."""
        rng = self.rng
        if rng.random() < 0.05:  # a cut, or a wrong homography
            frames[rng.integers(1, 3)] = scenes.crop(rng, [self.footage.still(rng)], self._size)[0]
        if rng.random() < 0.04:
            scenes.burn_in(rng, frames[1:] if rng.random() < 0.7 else frames[:1])
        if rng.random() < 0.1:
            return scenes.change_signs(rng, frames)
        if rng.random() < 0.3:
            return scenes.add_small_objects(rng, frames)
        return np.zeros(frames[0].shape[:2], bool)

    def _between_references(self) -> FilmedScene:
        """A frame with an earlier and a later reference, the nearer first."""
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
        changed = self._disturb(frames)
        references = cameras.reference_camera(rng, frames[1:], ideal)
        return FilmedScene(frames[0], self.low_camera(rng, ideal), references, SEEN, changed)

    def _recurrent_sequence(self) -> Iterator[Inputs]:
        """Frames whose first reference is the network's own output for the frame before.

        Four frames play forwards and backwards, so it learns not to sharpen the same ground twice.
        """
        rng, count = self.rng, 4
        gap = int(rng.choice([0, 1, 2, 3, 4, 8], p=[0.08, 0.1, 0.2, 0.3, 0.27, 0.05]))
        film = self._film([gap * (index - count // 2) for index in range(count)])
        ideal, changed = rng.random() < 0.2, np.zeros(film[0].shape[:2], bool)
        camera, index = self.low_camera(rng, ideal), 0
        sample = self._sample(FilmedScene(film[0], camera, film[1:3], SEEN, changed))
        output = self._output(sample, references=int(rng.random() < 0.15))
        for step in range(1, int(rng.choice([4, 7, 20], p=[0.6, 0.3, 0.1]))):
            last, index = index, count - 1 - abs(step % (2 * count - 2) - count + 1)
            frames = [film[index].copy(), cameras.resample(rng, output), film[last].copy()]
            changed = self._disturb(frames)
            references = [frames[1], *cameras.reference_camera(rng, frames[2:], ideal)]
            sample = self._sample(FilmedScene(frames[0], camera, references, CARRIED, changed))
            yield sample
            output = self._output(sample, references=1)

    @torch.no_grad()
    def _output(self, sample: Inputs, references: int) -> np.ndarray:
        whole = sample.crop(Box(0, 0, *size_of(sample.planes["low"])))
        batch = collate([_with_sides(whole, _sides(whole)[:references])])
        return self.latest.pixels(self.predict(self.latest, batch), CELL)[0].numpy()

    def _sample(self, scene: FilmedScene) -> Inputs:
        (low, references), blur = scene.frames(), scene.camera.blur
        sides = [
            side_inputs(warp_onto(low, each, self._flow(low, each, thorough=True), CELL, blur))
            for each in references
        ]
        targets = {"truth": to_cells(scene.truth), "changed": scenes.at_low_size(scene.changed)}
        return Inputs({**lite_planes(low.image, sides, CELL), **targets}, blur)

    def _crop_with(self, sample: Inputs, count: int) -> Planes:
        """A crop with `count` references, which may be missing or cover only a part of it."""
        rng, side = self.rng, self._side
        y, x = (int(rng.integers(n - side + 1)) for n in sample.planes["low"].shape[:2])
        crop = sample.crop(Box(x, y, side, side))
        sides, reach = _sides(crop), np.ones((2, side, side, 1), bool)
        order = [0, 1] if count == 2 else [int(rng.integers(2))]
        if sample.planes["evidence0"][..., -1].max() > 0.5:  # the first is the last output
            reach[1] = self._half_plane() & (rng.random() < 0.25)  # a narrow camera sees this part
            sides[0] = [np.where(reach[1], second, first) for first, second in zip(*sides)]
            order = rng.permutation(count).tolist()
        else:
            for each in reach:
                if rng.random() < 0.25 / count:
                    each[:] = False
                elif rng.random() < 0.08:  # the edge of a narrow camera's view
                    each &= self._half_plane()
        return _with_sides(crop, [[*sides[n][:2], sides[n][2] * reach[n]] for n in order])

    def _half_plane(self) -> np.ndarray:
        ramp = np.arange(self._side) - self.rng.uniform(0, self._side)
        return (self.rng.normal() * ramp + self.rng.normal() * ramp[:, None] > 0)[..., None]


def lite_planes(low: np.ndarray, sides: Iterable[Planes], scale: int) -> Planes:
    """What `Lite.forward` takes, from a low frame and each reference's `side_inputs`."""
    lows, described = planes(torch.tensor(low[None])), []
    for side in sides:
        inputs = {name: torch.tensor(value[None]) for name, value in side.items()}
        aligned = describe(lows, scale=scale, **inputs)
        described.append([x[0].permute(1, 2, 0).half().contiguous().numpy() for x in aligned])
    return _with_sides({"low": low}, described)


def _sides(values: dict[str, Any]) -> list[list[Any]]:
    count = sum(name.startswith("inside") for name in values)
    return [[values[f"{name}{n}"] for name in Aligned._fields] for n in range(count)]


def _with_sides(values: Planes, sides: Sequence[Sequence[np.ndarray]]) -> Planes:
    result = {name: x for name, x in values.items() if not name.startswith(Aligned._fields)}
    for n, side in enumerate(sides):
        result.update((f"{name}{n}", x) for name, x in zip(Aligned._fields, side))
    return result
