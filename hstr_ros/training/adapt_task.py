"""What adaptation trains on: a model's inputs for held-out frames, and their truths.

Held-out frames alone would teach too little. All have one old reference, none lies outside the
overlap, and few show an object that only one camera sees. So they are mixed with the model's usual
task, whose scenes have all of those, filmed by the user's camera as it was measured.
"""

from __future__ import annotations

import math
from collections import deque
from functools import partial
from typing import Any, Iterator, Sequence, Tuple

import cv2
import numpy as np
import torch
from torch import Tensor, nn

from hstr_ros.core.images import Size, Window, size_of
from hstr_ros.core.optics import CELL, reduce
from hstr_ros.core.ports import MARGIN, TILE, is_stage
from hstr_ros.core.tiles import Box, cut
from hstr_ros.evaluation.holdout import Truth
from hstr_ros.networks.sampling import UNIT, planes
from hstr_ros.runners.geometry_inputs import GeometryInputs
from hstr_ros.runners.stage import Inputs, Planes, to_cells
from hstr_ros.training.adapt_camera import MeasuredCamera, Reservoir, RigFootage, film
from hstr_ros.training.batches import new_task
from hstr_ros.training.geometry_losses import adaptation_loss
from hstr_ros.training.geometry_task import texture_of, with_texture
from hstr_ros.training.lite_task import lite_planes
from hstr_ros.training.recipe import Recipe
from hstr_ros.training.task import Batch, Task, channels_first, collate, picture, psnr_loss

Calls = Sequence[Tuple[str, Planes]]  # the graphs that one frame ran, with their inputs

MAX_BYTES = 400 * 2**20  # of held-out samples
_HELD_OUT = 0.4  # of the batches
_USUAL_POOL = 300  # samples
_PATCH, _PATCHES = (96, 64), 4  # low pixels; the most from one frame
_ADAPTATION = 10  # brings that loss's gradient near the size of the PSNR loss's


class AdaptationTask(Task):
    """`add` each held-out frame, then call `measure_camera`, and then draw batches."""

    footage: RigFootage

    def __init__(self, recipe: Recipe, latest: nn.Module) -> None:
        super().__init__(recipe, RigFootage(recipe.seed), [recipe.seed, 1])
        self.pool, self.frames = Reservoir(self.rng), 0
        self._usual = new_task(recipe, self.footage, [recipe.seed])
        self._usual.pool, self._usual.adapted = deque(maxlen=_USUAL_POOL), True
        self._usual.latest = self.latest = latest

    def add(self, calls: Calls, truth: Truth, window: Window) -> None:
        if not calls:  # a blank frame needs no network
            return
        lite = next(inputs for graph, inputs in calls if graph.startswith("fuse"))
        width, height = size_of(lite["low"][0])
        image, mask = truth.render((CELL * width, CELL * height), window)
        usable = np.ascontiguousarray(mask[1::CELL, 1::CELL])
        if usable.any():
            self.frames += 1
            self._side = min(self._side, width, height)
            self.footage.add(lite["low"][0], image, usable)
            samples = self._lite_patches if self.recipe.model == "lite" else self._stage_tiles
            for sample in samples(calls, image, usable[..., None]):
                self.pool.offer(sample, MAX_BYTES // sum(x.nbytes for x in sample.planes.values()))

    def measure_camera(self, blur: float) -> None:
        self._kernel, noise = self.footage.measure(blur)
        self._usual.low_camera = partial(MeasuredCamera, self._kernel, noise, blur)

    def batch(self) -> Batch:
        if self.rng.random() > _HELD_OUT:
            return self._usual.batch()
        return collate([self._crop(sample) for sample in self._draw_alike()])

    def loss(self, network: nn.Module, batch: Batch) -> Tensor:
        if "usable" not in batch:
            return self._usual.loss(network, batch)
        cells, usable = self._usual.predict(network, batch), channels_first(batch["usable"])
        share = usable.float().mean((1, 2, 3), keepdim=True).clamp(min=0.25)
        loss = psnr_loss((cells - planes(batch["truth"])) * usable / share.sqrt(), 0 * usable)
        if "sheet" not in batch:  # only `geometry` has that input, and its paper's loss
            return loss
        output = picture(cells)
        low = planes(batch["low"]) * (UNIT / 255) - self._beyond_bicubic(output)
        return loss + _ADAPTATION * adaptation_loss(output, low, *texture_of(with_texture(batch)))

    def _lite_patches(self, calls: Calls, truth: np.ndarray, usable: Any) -> Iterator[Inputs]:
        graph, inputs = next(call for call in calls if call[0].startswith("fuse"))
        scale, (width, height) = int(graph.partition("_x")[2]), size_of(usable)
        truth = cv2.resize(truth, (scale * width, scale * height), interpolation=cv2.INTER_AREA)
        side = {name[:-1]: value[0] for name, value in inputs.items() if name.endswith("0")}
        frame = lite_planes(inputs["low"][0], [side] if side else [], scale)
        frame.update(truth=to_cells(truth, scale), usable=usable)
        size = min(width, _PATCH[0]), min(height, _PATCH[1])
        for _ in range(min(_PATCHES, math.ceil(usable.sum() / math.prod(size)))):
            box = self._box(usable, size)
            yield Inputs({n: box.of(x).copy() for n, x in frame.items()}, inputs["blur"].item())

    def _stage_tiles(self, calls: Calls, truth: np.ndarray, usable: Any) -> Iterator[Inputs]:
        kind = GeometryInputs if self.recipe.model == "geometry" else Inputs
        tiles = zip(cut(size_of(usable), TILE, MARGIN), (x for name, x in calls if is_stage(name)))
        useful = [(tile.box, inputs) for tile, inputs in tiles if tile.box.of(usable).any()]
        for number in self.rng.permutation(len(useful))[:_PATCHES]:
            box, inputs = useful[number]
            yield kind.of_tile(inputs, truth=to_cells(box.of(truth, CELL)), usable=box.of(usable))

    def _crop(self, sample: Inputs) -> Planes:
        crop = sample.crop(self._box(sample.planes["usable"], (self._side, self._side)))
        if "inside0" in crop and self.rng.random() < 0.2:  # as if the reference had been lost
            crop.update(inside0=0 * crop["inside0"], blur=crop["blur"] * int(self.rng.integers(2)))
        return crop

    def _box(self, usable: np.ndarray, size: Size) -> Box:
        """At random, but as far within the overlap as it fits."""
        x, y, width, height = cv2.boundingRect(usable.view(np.uint8))
        ends = np.sort([(x, y), (x + width - size[0], y + height - size[1])], axis=0)
        corner = self.rng.integers(ends[0], ends[1] + 1)
        x, y = np.clip(corner, 0, np.subtract(size_of(usable), size)).tolist()
        return Box(x, y, *size)

    def _beyond_bicubic(self, output: Tensor) -> Tensor:
        """How this camera's view differs from the reduction that the adaptation loss assumes."""
        images = output.detach().permute(0, 2, 3, 1).float().contiguous().cpu().numpy()
        extra = np.stack([film(image, self._kernel) - reduce(image, 0) for image in images])
        return channels_first(torch.from_numpy(extra)).to(output.device)
