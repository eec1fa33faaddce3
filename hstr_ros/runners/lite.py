"""The default model: align the references, take their detail, and spend the effort on the network.

Every effort takes one path. The quick picture has nothing learned in it. The network makes a better
one from the same warped references, in as many tiles as the effort allows.
"""

from __future__ import annotations

from functools import partial, reduce
from itertools import islice
from typing import Callable, Sequence

import cv2
import numpy as np

from hstr_ros.backends import Backend
from hstr_ros.core.frames import CameraFrame
from hstr_ros.core.images import size_of
from hstr_ros.core.noise import Noise
from hstr_ros.core.tiles import Tile
from hstr_ros.kernels.operators import Array
from hstr_ros.kernels.threads import for_each
from hstr_ros.runners import consistency
from hstr_ros.runners.base import FrameInputs, RecurrentState, Result, Runner, on_device, run_graph
from hstr_ros.runners.budget import TileBudget
from hstr_ros.runners.flow import FlowFinder
from hstr_ros.runners.reference import AlignedReference
from hstr_ros.runners.trust import Warped, combine, side_inputs, warp_onto

FlowInto = Callable[[CameraFrame, AlignedReference], np.ndarray]

# Fed its own output for long, a network sharpens the same edges until they ring. So before that
# is reused, it is blended 2:1 with a plain upscale.
_FORGET = 1 / 3
# Blocking, as a share of the signal, at which the network starts to give way and at which it has.
_BLOCKY = 0.1, 0.3


class LiteRunner(Runner):
    carry_every = 0.15

    def __init__(self, backend: Backend, scale: int, flow_into: FlowInto | None = None) -> None:
        """`flow_into` replaces the flow that it would find itself."""
        super().__init__(backend, scale)
        self._ops = backend.operators
        self._flow_into, self._find_flow = flow_into, FlowFinder(self._ops)
        self._budget = TileBudget((0, 0), whole=True)
        self._state: RecurrentState | None = None
        for sides in range(3):
            backend.warm(self._graph(sides), concurrent=True)

    def fuse(self, inputs: FrameInputs) -> Result:
        self._state = None
        with on_device(self.backend):
            made, reusable = self._make(inputs)
            result = Result(*self._ops.fetch(*(part for part in made if part is not None)))
        if reusable:
            # Not the caller's array, on which they may draw.
            kept = made.picture.copy() if made.picture is result.picture else made.picture
            self._state = RecurrentState(
                inputs.low, partial(self._damped, kept, inputs.low, inputs.blur)
            )
        return result

    def _make(self, inputs: FrameInputs) -> tuple[Result, bool]:
        """The result on the backend's device, and whether the next frame can use its detail."""
        low, blur, ops = inputs.low, inputs.blur, self._ops
        if self._budget.size != size_of(low.image):
            self._budget = TileBudget(size_of(low.image), self.backend.whole_frames)
        matching = (x for x in (self._warp(inputs, side) for side in inputs.sides) if x.matches)
        warps = list(islice(matching, 2 if inputs.effort else 1))  # a second doubles the least cost
        weight = _network_weight(low.noise)
        effort = inputs.effort if weight and self._can_infer(inputs.effort, len(warps)) else 0
        everywhere = weight == 1 and self._budget.count(effort) == len(self._budget.tiles)
        quick = None if everywhere else self._quick(low, warps, blur)
        taken = 0 if quick is None or quick.confidence is None else quick.confidence
        tiles = self._budget.choose(effort, low, taken)
        if quick and not tiles:
            return quick, False

        picture, confidence = self._infer(low, warps, blur, tiles)
        if quick:
            mask = ops.send(weight * self._budget.mask())
            picture = ops.blend(quick.picture, picture, mask)
            confidence = taken + mask * (confidence - taken)
        if not self.backend.weights.adapted:
            picture = consistency.back_project(
                picture, low, blur, warps[0].noise if warps else None, ops
            )
        if not warps:
            return Result(picture), False
        changed = reduce(lambda a, b: a.clip(None, b), [each.changed for each in warps])
        return Result(picture, confidence, changed), everywhere

    def state(self) -> RecurrentState | None:
        return self._state

    def _damped(self, picture: Array, low: CameraFrame, blur: float) -> np.ndarray:
        with self.backend.working():
            (picture,) = self._ops.fetch(picture)
        plain = consistency.upscale(low, self.scale, blur)
        return cv2.addWeighted(picture, 1 - _FORGET, plain, _FORGET, 0)

    def _graph(self, sides: int) -> str:
        return f"fuse{sides}_x{self.scale}"

    def _can_infer(self, effort: float, sides: int) -> bool:
        """While a live backend compiles the network, the quick picture stands in."""
        *_, width, height = self._budget.tiles[0].box
        sizes = {"width": width, "height": height}
        sizes.update({f"output_{axis}": self.scale * n for axis, n in sizes.items()})
        return self._budget.count(effort) > 0 and self.backend.is_ready(self._graph(sides), sizes)

    def _warp(self, inputs: FrameInputs, side: AlignedReference) -> Warped:
        if self._flow_into:
            flow = self._flow_into(inputs.low, side)
        else:
            flow = self._find_flow(inputs.low, side, thorough=inputs.effort > 0.5)
        return warp_onto(
            inputs.low, side, flow, self.scale, inputs.blur, inputs.strength, self._ops
        )

    def _quick(self, low: CameraFrame, warps: Sequence[Warped], blur: float) -> Result:
        if not warps:
            return Result(consistency.upscale(low, self.scale, blur, self._ops))
        warped = combine(low, *warps, blur=blur, ops=self._ops) if len(warps) > 1 else warps[0]
        picture = consistency.with_detail(low, warped, self.scale, blur, self._ops)
        return Result(picture, warped.weighed.mask * (1 - warped.carried))

    def _infer(
        self, low: CameraFrame, warps: Sequence[Warped], blur: float, tiles: Sequence[Tile]
    ) -> tuple[Array, Array]:
        """The network's picture and confidence, which mean nothing outside the tiles."""
        (height, width), scale = low.grey.shape, self.scale
        images = {"low": self._ops.send(low.image)}
        for number, warped in enumerate(warps):
            images.update((f"{n}{number}", x) for n, x in side_inputs(warped, self._ops).items())

        def run(parts: dict[str, Array]) -> tuple[Array, Array]:
            given = {name: part[None] for name, part in parts.items()}
            given["blur"], graph = np.array([blur], np.float32), self._graph(len(warps))
            outputs = run_graph(self.backend, graph, given, "taken", keep=self._ops.on_gpu)
            return outputs["image"][0], outputs["taken"][0, 0]

        if self._ops.on_gpu:  # where the frame is one tile
            return run(images)
        picture = np.empty((scale * height, scale * width, 3), np.uint8)
        confidence = np.zeros((height, width), np.float32)

        def run_tile(tile: Tile) -> None:
            parts = {name: tile.box.of(x, len(x) // height) for name, x in images.items()}
            image, taken = run({name: np.ascontiguousarray(x) for name, x in parts.items()})
            tile.paste(image, picture, scale)
            tile.paste(taken, confidence, 1)

        for_each(tiles, run_tile, min(self.backend.streams, len(tiles)))
        return picture, confidence


def _network_weight(noise: Noise) -> float:
    """It has not learned from heavy compression, and would sharpen the blocks."""
    return float(np.interp(noise.blocking / (noise.luma_steps + 1e-3), _BLOCKY, (1, 0)))
