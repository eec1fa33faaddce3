"""Feeding the `hstrnet` model's graphs. `lite` upscales whatever no reference covers."""

from __future__ import annotations

import math
import statistics
from dataclasses import dataclass, replace
from typing import Any, Callable, Optional, Sequence
from weakref import WeakKeyDictionary

import cv2
import numpy as np

from hstr_ros.backends import Backend
from hstr_ros.core.coverage import footprint
from hstr_ros.core.flow import Flow
from hstr_ros.core.frames import SAME_TIME, CameraFrame
from hstr_ros.core.homography import separation
from hstr_ros.core.images import resize_matrix, size_of, to_unit_square
from hstr_ros.runners.base import FrameInputs, Result, Runner, run_graph
from hstr_ros.runners.overlap import feather, find_overlap
from hstr_ros.runners.reference import AlignedReference, ReferencePixels

_ALIGNED = 0.5  # low pixels; a reference this well aligned is not warped, which would blur it
_SAME_VIEW = 0.7  # the share of two references' joint view that both must see
_WORTH_A_RUN = 0.05  # the share of the frame that a second reference must add
_MOST_STEPS = 256  # frames from one reference to the next


@dataclass(eq=False)
class Neighbour:
    """What a low frame can be fused with: a reference, or the result for another low frame."""

    image: Any  # a batch of one; a result's stays on the backend's device
    homography: np.ndarray  # output pixels to sampling coordinates in `image`
    low: np.ndarray  # the low frame of the same moment
    view: np.ndarray  # the same, in grey
    inside: np.ndarray  # at the low frame's size: 1 where it holds a reference's detail
    alike: Any = None  # for a result, true where its source matched. None for a reference.
    tensors: dict[str, Any] | None = None  # what the `prepare` graph made of it


Later = Callable[[], Optional[Neighbour]]  # a result that is computed when asked for


class HstrNetRunner(Runner):
    carry_every = math.inf

    def __init__(
        self, backend: Backend, scale: int, fallback: Runner, scheme: Callable[..., Any]
    ) -> None:
        """`scheme` is `fusion.hstrnet_schemes.fuse_gap`."""
        super().__init__(backend, scale)
        self._fallback, self._scheme, self._flow = fallback, scheme, Flow()
        self._sources: WeakKeyDictionary[ReferencePixels, Neighbour] = WeakKeyDictionary()
        self._interp = backend.weights.settings.get("variant") == "interp"
        self._gap: tuple[Neighbour, ...] = ()
        self._results: dict[tuple[float, Neighbour], Neighbour] = {}  # within that gap
        for graph in "prepare", "fuse", "mix":
            backend.warm(f"{graph}_x{scale}")

    def fuse(self, inputs: FrameInputs) -> Result:
        layers = self._layers(inputs)
        if layers and layers[-1].inside.all():
            under, partial = layers[-1].image, layers[:-1]
        else:
            alone = self._fallback.fuse(inputs._replace(sides=()))
            if not layers:
                return alone
            under, partial = alone.picture[None], layers
        for layer in reversed(partial):
            under = self._mix(layer.image, under, feather(layer.inside))
        alike = np.any([layer.alike for layer in layers], axis=0)
        return Result(self.backend.fetch(under)[0], alike.astype(np.float32))

    def _layers(self, inputs: FrameInputs) -> list[Neighbour]:
        """The network's results for the low frame, topmost first."""
        low, sides = inputs[:2]
        sources = [self._source(side, low) for side in sides]
        if len(sides) == 2 and (sides[0].stamp < low.stamp) != (sides[1].stamp < low.stamp):
            first, second = (source.inside for source in sources)
            if np.sum(first & second) > _SAME_VIEW * np.sum(first | second):
                before, after = sorted(sides, key=lambda side: side.stamp)
                result = self._between(inputs, before, after)
                if result:
                    return [result]
        # The two sides have different views, or one does not match: each fills in its own part.
        layers: list[Neighbour] = []
        for source in sources:
            if not layers or np.mean(source.inside > layers[0].inside) > _WORTH_A_RUN:
                layers += filter(None, [self._step(low, source)])
        return layers

    def _source(self, side: AlignedReference, low: CameraFrame) -> Neighbour:
        """A reference as the network takes it, kept until its homography changes."""
        size, low_size = size_of(side.pixels.sharp), size_of(low.image)
        to_low, to_grid = resize_matrix(size, low_size), side.to_grid[0]
        if separation(side.to_low, to_low, size) < _ALIGNED:
            to_grid = to_unit_square(low_size)
        else:
            to_low = side.to_low
        output_size = self.scale * low_size[0], self.scale * low_size[1]
        homography = to_grid @ resize_matrix(output_size, low_size)
        source = self._sources.get(side.pixels)
        if source is None or not np.allclose(source.homography, homography):
            own = side.low.image
            if abs(side.low.stamp - side.stamp) > SAME_TIME:  # show what the low camera would see
                own = cv2.warpPerspective(
                    side.pixels.blurred,
                    to_low,
                    low_size,
                    own.copy(),
                    borderMode=cv2.BORDER_TRANSPARENT,
                )
            inside = footprint(size, to_low, low_size, side.pixels.provenance)
            source = Neighbour(side.pixels.sharp[None], homography, own, side.view, inside)
            self._sources[side.pixels] = source
        return source

    def _between(
        self, inputs: FrameInputs, before: AlignedReference, after: AlignedReference
    ) -> Neighbour | None:
        """The result for a frame with a reference on each side."""
        low, first, last = inputs.low, self._sources[before.pixels], self._sources[after.pixels]
        if self._interp:
            return self._step(low, first, last)
        if self._gap != (first, last):
            self._gap, self._results = (first, last), {}

        # The scheme gets lazy results, so that only those that this frame needs are computed.
        def plan(frame: CameraFrame | None, reference: Later) -> Later:
            return reference if frame is None else lambda: self._cached_step(frame, reference())

        def mean(early: Later, late: Later) -> Later:
            return lambda: self._mean(early(), late())

        known = [*inputs.history.frames, *inputs.upcoming]
        frames = _slots([f for f in known if f.image.shape == low.image.shape], low, before, after)
        return self._scheme(plan, frames, lambda: first, lambda: last, mean)[frames.index(low)]()

    def _cached_step(self, low: CameraFrame, source: Neighbour | None) -> Neighbour | None:
        """`_step`, remembered for the other frames between the same two references."""
        if source is None:
            return None
        result = self._results.get((low.stamp, source))
        if result is None or not np.array_equal(result.low, low.image):
            result = self._step(low, source)
            if result:
                self._results[low.stamp, source] = result
        return result

    def _step(self, low: CameraFrame, *sources: Neighbour) -> Neighbour | None:
        """Run the network on those of `sources` that match `low`. None if none does."""
        found = [(s, find_overlap(low.grey, s.view, s.inside, self._flow)) for s in sources]
        matched = [(source, overlap) for source, overlap in found if overlap]
        if not matched:
            return None
        inputs: dict[str, Any] = {"low": low.image[None]}
        # With one side, interp takes it as both.
        for side, (source, _) in enumerate([matched[0], matched[-1]][: 1 + self._interp]):
            inputs.update((f"{name[:-1]}{side}", x) for name, x in self._prepare(source).items())
        outputs = run_graph(self.backend, f"fuse_x{self.scale}", inputs, "activity", keep=True)
        image = outputs["fused"]
        inside, alike = max((overlap for _, overlap in matched), key=lambda o: o.alike.sum())
        unmoved = to_unit_square(size_of(image[0]))
        return Neighbour(image, unmoved, low.image, low.grey, inside, alike)

    def _prepare(self, source: Neighbour) -> dict[str, Any]:
        if source.tensors:
            return source.tensors
        homography = source.homography.astype(np.float32)
        inputs = {"image": source.image, "homography": homography[None], "low": source.low[None]}
        tensors = run_graph(self.backend, f"prepare_x{self.scale}", inputs, keep=True)
        if source.alike is None:  # a result serves once, and its tensors are large
            source.tensors = tensors
        return tensors

    def _mean(self, first: Neighbour | None, second: Neighbour | None) -> Neighbour | None:
        if not (first and second):
            return first or second
        image = self._mix(first.image, second.image, np.full(first.inside.shape, 0.5, np.float32))
        return replace(
            max(first, second, key=lambda result: np.count_nonzero(result.alike)), image=image
        )

    def _mix(self, over: Any, under: Any, weight: np.ndarray) -> Any:
        inputs = {"over": over, "under": under, "weight": weight[None, None]}
        return run_graph(self.backend, f"mix_x{self.scale}", inputs, keep=True)["mixed"]


def _slots(
    known: Sequence[CameraFrame],
    low: CameraFrame,
    before: AlignedReference,
    after: AlignedReference,
) -> list[CameraFrame | None]:
    """The low frames between two references, evenly spaced, with None for those not seen."""
    between = [f for f in known if before.stamp + SAME_TIME < f.stamp < after.stamp - SAME_TIME]
    stamps = sorted({before.stamp, low.stamp, after.stamp, *(frame.stamp for frame in between)})
    gap = after.stamp - before.stamp
    steps = int(np.clip(round(gap / statistics.median_low(np.diff(stamps))), 2, _MOST_STEPS))
    slots: list[CameraFrame | None] = [None] * (steps - 1)
    for frame in [*between, low]:
        slots[np.clip(round(steps * (frame.stamp - before.stamp) / gap), 1, steps - 1) - 1] = frame
    return slots
