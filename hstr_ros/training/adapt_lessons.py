"""What adaptation trains on: what a Fuser fed the model for held-out frames, and their truths.

Held-out frames alone would teach too little. All have one old reference, none lies outside the
overlap, and few show an object that only one camera sees. So each lesson also has the model's
usual task, whose scenes have all of those, filmed by the user's camera as it was measured.
"""

from __future__ import annotations

import math
from functools import partial
from typing import Any, Iterator, Mapping, Sequence, Tuple

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hstr_ros.core.images import Size, Window, size_of
from hstr_ros.core.optics import CELL, reduce
from hstr_ros.core.ports import MARGIN, TILE, is_stage
from hstr_ros.core.tiles import Box, cut
from hstr_ros.evaluation.holdout import Truth
from hstr_ros.networks.lite import Aligned
from hstr_ros.networks.sampling import UNIT, planes, to_cells
from hstr_ros.runners.geometry_inputs import CAMERAS, GeometryInputs
from hstr_ros.runners.stage import Inputs
from hstr_ros.training.adapt_camera import MeasuredCamera, Reservoir, Studies, film
from hstr_ros.training.geometry_losses import adaptation_loss
from hstr_ros.training.geometry_task import GeometryTask
from hstr_ros.training.large_task import LargeTask
from hstr_ros.training.lite_task import Batch, LiteTask, psnr_loss
from hstr_ros.training.recipe import Recipe
from hstr_ros.training.stage_task import picture

Calls = Sequence[Tuple[str, Mapping[str, np.ndarray]]]  # the graphs that one frame ran, and inputs

MAX_BYTES = 400 * 2**20  # of held-out frames
_HELD_OUT = 0.4  # of the batches
_POOL = 300  # scenes of the usual task
_PIECE, _PIECES = (96, 64), 4  # low pixels; the most from one frame
_ADAPTATION = 10  # brings that loss's gradient near the size of the logarithm's


class Lesson:
    """`latest` is the network, or a copy of it on the CPU that training keeps up to date."""

    usual_task: Any

    def __init__(self, latest: Any, recipe: Recipe) -> None:
        self.latest, self.recipe = latest, recipe
        self.frames = 0
        self._rng = np.random.default_rng(recipe.seed)
        self._studies, self._pieces = Studies(self._rng), Reservoir(self._rng)
        self._side = recipe.crop // CELL

    def add(self, calls: Calls, truth: Truth, window: Window) -> None:
        if not calls:  # a blank frame needs no network
            return
        low = next(inputs["low"][0] for graph, inputs in calls if graph.startswith("fuse"))
        width, height = size_of(low)
        image, mask = truth.render((CELL * width, CELL * height), window)
        usable = np.ascontiguousarray(mask[1::CELL, 1::CELL])
        if usable.any():
            self.frames += 1
            self._side = min(self._side, width, height)
            self._studies.add(low, image, usable)
            for piece, size in self._cut(calls, image, usable):
                self._pieces.offer(piece, MAX_BYTES // size)

    def start(self, blur: float) -> None:
        """Call once all frames have been added."""
        self._kernel, noise = self._studies.measure(blur)
        camera = partial(MeasuredCamera, self._kernel, noise, blur)
        self._task = self.usual_task(self.recipe, self._studies, [self.recipe.seed], camera, _POOL)
        self._task.latest = self.latest

    def batch(self) -> Batch:
        if self._rng.random() > _HELD_OUT:
            return dict(self._task.batch())
        first = self._pieces[self._rng.integers(len(self._pieces))]
        alike = [each for each in self._pieces if self._kind(each) == self._kind(first)]
        crops = [
            self._crop(alike[n]) for n in self._rng.integers(len(alike), size=self.recipe.batch)
        ]
        return {name: torch.cat([crop[name] for crop in crops]) for name in crops[0]}

    def loss(self, network: nn.Module, batch: Batch) -> Tensor:
        own = self._held_out_loss if "usable" in batch else self._task.loss
        return own(network, batch)

    def _box(self, usable: np.ndarray, size: Size) -> Box:
        """At random, but as far within the overlap as it fits."""
        x, y, width, height = cv2.boundingRect(usable.view(np.uint8))
        ends = np.sort([(x, y), (x + width - size[0], y + height - size[1])], axis=0)
        corner = self._rng.integers(ends[0], ends[1] + 1)
        x, y = np.clip(corner, 0, np.subtract(size_of(usable), size)).tolist()
        return Box(x, y, *size)

    def _cut(
        self, calls: Calls, truth: np.ndarray, usable: np.ndarray
    ) -> Iterator[tuple[Any, int]]:
        """Pieces of a frame to keep, each with its bytes."""
        raise NotImplementedError

    def _kind(self, piece: Any) -> Any:
        raise NotImplementedError

    def _crop(self, piece: Any) -> Batch:
        raise NotImplementedError

    def _held_out_loss(self, network: nn.Module, batch: Batch) -> Tensor:
        raise NotImplementedError


class LiteLesson(Lesson):
    """For `lite`, and for the one within a larger model. Pieces are 1 x h x w x C."""

    usual_task = LiteTask

    def _cut(
        self, calls: Calls, truth: np.ndarray, usable: np.ndarray
    ) -> Iterator[tuple[Any, int]]:
        # The first, since a reference that was then refused is what there is most to learn from.
        name, inputs = next(call for call in calls if call[0].startswith("fuse"))
        low, blur, sides, scale = self._align(name, inputs)
        width, height = size_of(usable)
        truth = cv2.resize(truth, (scale * width, scale * height), interpolation=cv2.INTER_AREA)
        frame = {
            "low": low,
            "blur": blur.expand_as(low[:, :1]),
            "truth": _cells(truth, scale),
            "usable": torch.from_numpy(usable)[None, None],
        }
        for side in sides[:1]:
            frame.update((name, value.bfloat16()) for name, value in side._asdict().items())
        size = min(width, _PIECE[0]), min(height, _PIECE[1])
        for _ in range(min(_PIECES, math.ceil(usable.sum() / math.prod(size)))):
            box = self._box(usable, size)
            piece = {n: _within(box, x.permute(0, 2, 3, 1)).contiguous() for n, x in frame.items()}
            yield piece, sum(value.nbytes for value in piece.values())

    def _align(self, name: str, inputs: Mapping[str, np.ndarray]) -> Any:
        """The learned layers' arguments, from running the graph as it flies."""
        seen, graph = [], self.latest.graphs()[name]
        with torch.no_grad(), self.latest.register_forward_pre_hook(lambda _, x: seen.append(x)):
            graph(*(torch.tensor(inputs[port]) for port in graph.inputs))
        return seen[0]

    def _kind(self, piece: Batch) -> Any:
        return piece.keys()

    def _crop(self, piece: Batch) -> Batch:
        box = self._box(piece["usable"][0, ..., 0].numpy(), (self._side, self._side))
        crop = {name: _within(box, value) for name, value in piece.items()}
        if "inside" in crop and self._rng.random() < 0.2:  # the reference is lost
            crop["inside"] = 0 * crop["inside"]
            crop["blur"] = crop["blur"] * int(self._rng.integers(2))
        return crop

    def _held_out_loss(self, network: nn.Module, batch: Batch) -> Tensor:
        batch = {name: value.permute(0, 3, 1, 2) for name, value in batch.items()}
        sides = [Aligned(*(batch[n].float() for n in Aligned._fields))] if "inside" in batch else []
        scale = math.isqrt(batch["truth"].shape[1] // 3)
        cells, _ = network(batch["low"], batch["blur"][:, 0, 0, 0], sides, scale)
        return _masked_loss(cells - batch["truth"] / UNIT, batch["usable"])


class StageLesson(Lesson):
    """For the stage that follows `lite-large`'s base."""

    usual_task: Any = LargeTask
    inputs = Inputs

    def _cut(
        self, calls: Calls, truth: np.ndarray, usable: np.ndarray
    ) -> Iterator[tuple[Any, int]]:
        tiles = cut(size_of(usable), TILE, MARGIN)
        given = [inputs for graph, inputs in calls if is_stage(graph)][-len(tiles) :]
        useful = [pair for pair in zip(tiles, given) if pair[0].box.of(usable).any()]
        for number in self._rng.permutation(len(useful))[:_PIECES]:
            (box, _), inputs = useful[number]
            piece = {name: value[0].copy() for name, value in inputs.items()}
            blur = float(piece.pop("blur"))
            piece["truth"] = _cells(box.of(truth, CELL), CELL)[0].permute(1, 2, 0).numpy()
            piece["usable"] = box.of(usable)[..., None].copy()
            yield self.inputs(piece, blur), sum(value.nbytes for value in piece.values())

    def _kind(self, piece: Inputs) -> Any:
        return piece.planes.keys()

    def _crop(self, piece: Inputs) -> Batch:
        box = self._box(piece.planes["usable"][..., 0], (self._side, self._side))
        return {name: torch.from_numpy(value) for name, value in piece.crop(box).items()}

    def _held_out_loss(self, network: nn.Module, batch: Batch) -> Tensor:
        return self._cells_loss(network(batch)[0], batch)

    def _cells_loss(self, cells: Tensor, batch: Batch) -> Tensor:
        return _masked_loss(cells - planes(batch["truth"]), batch["usable"].permute(0, 3, 1, 2))


class GeometryLesson(StageLesson):
    """For `geometry`'s stage, which also has its paper's adaptation loss."""

    usual_task, inputs = GeometryTask, GeometryInputs

    def _cells_loss(self, cells: Tensor, batch: Batch) -> Tensor:
        loss = super()._cells_loss(cells, batch)
        cameras = [camera for camera in CAMERAS if f"{camera}sheet" in batch]
        if not cameras:
            return loss
        output, narrowest = picture(cells), picture(planes(batch[f"{cameras[-1]}sheet"]))
        valid = F.interpolate(batch[f"{cameras[-1]}valid"].permute(0, 3, 1, 2), scale_factor=CELL)
        low = planes(batch["low"]) * (UNIT / 255) - self._beyond_bicubic(output)
        return loss + _ADAPTATION * adaptation_loss(output, low, narrowest, valid)

    def _beyond_bicubic(self, output: Tensor) -> Tensor:
        """How this camera's view differs from the reduction that the adaptation loss assumes."""
        images = output.detach().permute(0, 2, 3, 1).float().contiguous().cpu().numpy()
        extra = np.stack([film(image, self._kernel) - reduce(image, 0) for image in images])
        return torch.from_numpy(extra).permute(0, 3, 1, 2).to(output.device)


def _within(box: Box, value: Tensor) -> Tensor:
    return value[:, box.y : box.y + box.height, box.x : box.x + box.width]


def _cells(image: np.ndarray, scale: int) -> Tensor:
    return to_cells(torch.from_numpy(image).permute(2, 0, 1)[None], scale).clone()


def _masked_loss(error: Tensor, usable: Tensor) -> Tensor:
    share = usable.float().mean((1, 2, 3), keepdim=True).clamp(min=0.25)
    return psnr_loss(error * usable / share.sqrt(), 0 * usable)
