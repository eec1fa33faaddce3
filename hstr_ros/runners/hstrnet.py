"""Feeding the `hstrnet` model's graphs. `lite` upscales whatever no reference covers."""

from __future__ import annotations

import math
import statistics
from dataclasses import dataclass, replace
from typing import Any, Callable, Optional, Sequence

import cv2
import numpy as np

from hstr_ros.backends import Backend
from hstr_ros.core.coverage import footprint
from hstr_ros.core.flow import Flow
from hstr_ros.core.frames import SAME_TIME, CameraFrame, History
from hstr_ros.core.homography import separation
from hstr_ros.core.images import resize_matrix, size_of, to_unit_square
from hstr_ros.fusion.hstrnet_schemes import fuse_gap
from hstr_ros.fusion.lookahead import MAX_HELD
from hstr_ros.fusion.reference import AlignedReference
from hstr_ros.runners.lite import LiteRunner
from hstr_ros.runners.overlap import feather, find_overlap

_ALIGNED = 0.5  # low pixels; the network's flow takes up less, and nothing is lost to resampling
_SAME_VIEW = 0.7  # the share of two references' joint view that both must see
_WORTH_A_RUN = 0.05  # the share of the frame that a second camera must add


@dataclass(eq=False)
class Source:
    """What a low frame can be fused with: a reference, or the result for another low frame."""

    image: Any  # a batch of one; a result's stays on the backend's device
    homography: np.ndarray  # output pixels to sampling coordinates in `image`
    low: np.ndarray  # the low frame of the same moment
    view: np.ndarray  # the same, in grey
    inside: np.ndarray  # at the low frame's size: 1 where it holds a reference's detail
    coverage: float = 0.0  # of a result; a reference has none
    tensors: dict[str, Any] | None = None


Later = Callable[[], Optional[Source]]  # a result that is computed when asked for


class HstrNetRunner:
    carry_every = math.inf

    def __init__(self, backend: Backend, scale: int, fallback: LiteRunner) -> None:
        self.backend, self._scale, self._fallback, self._flow = backend, scale, fallback, Flow()
        self._interp = backend.weights.settings.get("variant") == "interp"
        self._gap: tuple[Source, ...] = ()
        self._results: dict[tuple[float, Source], Source] = {}  # within that gap
        for graph in "prepare", "fuse", "mix":
            backend.warm(f"{graph}_x{scale}")

    def backdrop(self, picture: np.ndarray, low: CameraFrame) -> None:
        """The published network takes nothing but references."""

    def fuse(
        self, low: CameraFrame, sides: Sequence[AlignedReference], blur: float, history: History
    ) -> tuple[np.ndarray, float]:
        """The picture and its coverage, from no reference, one or two (the nearer first)."""
        layers = self._layers(low, sides, history)
        if not layers:
            return self._fallback.fuse(low, [], blur, history)
        if layers[-1].inside.all():
            under = layers[-1].image
            partial = layers[:-1]
        else:
            under, partial = self._fallback.upscale(low, blur), layers
        for layer in reversed(partial):
            under = self._mix(layer.image, under, feather(layer.inside))
        coverage, seen = 0.0, np.zeros_like(low.grey)
        for layer in layers:
            coverage += layer.coverage * np.sum(layer.inside > seen) / np.sum(layer.inside)
            seen |= layer.inside
        return self.backend.fetch(under)[0], float(coverage)

    def _layers(
        self, low: CameraFrame, sides: Sequence[AlignedReference], history: History
    ) -> list[Source]:
        """The network's results for `low`, topmost first."""
        sources = [self._source(side, low) for side in sides]
        if len(sides) == 2 and (sides[0].stamp < low.stamp) != (sides[1].stamp < low.stamp):
            first, second = (source.inside for source in sources)
            if np.sum(first & second) > _SAME_VIEW * np.sum(first | second):
                before, after = sorted(sides, key=lambda side: side.stamp)
                result = self._between(low, before, after, history)
                if result:
                    return [result]
        layers: list[Source] = []
        for source in sources:
            if not layers or np.mean(source.inside > layers[0].inside) > _WORTH_A_RUN:
                layers += filter(None, [self._step(low, source)])
        return layers

    def _source(self, side: AlignedReference, low: CameraFrame) -> Source:
        """A reference as the network takes it, kept for as long as its placement holds."""
        size, low_size = size_of(side.sharp), size_of(low.image)
        to_low, lookup = resize_matrix(size, low_size), side.lookup[0]
        if separation(side.to_low, to_low, size) < _ALIGNED:
            lookup = to_unit_square(low_size)
        else:
            to_low = side.to_low
        output_size = self._scale * low_size[0], self._scale * low_size[1]
        homography = lookup @ resize_matrix(output_size, low_size)
        if side.tensors is None or not np.allclose(side.tensors.homography, homography):
            own = side.low.image
            if abs(side.low.stamp - side.stamp) > SAME_TIME:  # show what the low camera would see
                own = cv2.warpPerspective(
                    side.soft, to_low, low_size, own.copy(), borderMode=cv2.BORDER_TRANSPARENT
                )
            inside = footprint(size, to_low, low_size, side.origin)
            side.tensors = Source(side.sharp[None], homography, own, side.view, inside)
        source: Source = side.tensors
        return source

    def _between(
        self, low: CameraFrame, before: AlignedReference, after: AlignedReference, history: History
    ) -> Source | None:
        """The result for a frame with a reference on each side."""
        first, last = before.tensors, after.tensors
        if self._interp:
            return self._step(low, first, last)
        if self._gap != (first, last):
            self._gap, self._results = (first, last), {}

        # The scheme only lays out the work. What this frame needs is then computed, once a gap.
        def plan(frame: CameraFrame | None, reference: Later) -> Later:
            return reference if frame is None else lambda: self._link(frame, reference())

        def mean(early: Later, late: Later) -> Later:
            return lambda: self._mean(early(), late())

        known = [*history.frames, *history.upcoming]
        frames = _slots([f for f in known if f.image.shape == low.image.shape], low, before, after)
        return fuse_gap(plan, frames, lambda: first, lambda: last, mean)[frames.index(low)]()

    def _link(self, low: CameraFrame, source: Source | None) -> Source | None:
        if source is None:
            return None
        result = self._results.get((low.stamp, source))
        if result is None or not np.array_equal(result.low, low.image):
            result = self._step(low, source)
            if result:
                self._results[low.stamp, source] = result
        return result

    def _step(self, low: CameraFrame, *sources: Source) -> Source | None:
        """Run the network on those of `sources` that match `low`. None if none does."""
        found = [(s, find_overlap(low.grey, s.view, s.inside, self._flow)) for s in sources]
        matched = [(source, overlap) for source, overlap in found if overlap]
        if not matched:
            return None
        inputs: dict[str, Any] = {"low": low.image[None]}
        # With one side, interp takes it as both.
        for side, (source, _) in enumerate([matched[0], matched[-1]][: 1 + self._interp]):
            inputs.update((f"{name[:-1]}{side}", x) for name, x in self._prepare(source).items())
        outputs = self.backend.run(f"fuse_x{self._scale}", inputs, keep=True)
        if not np.isfinite(self.backend.fetch(outputs["activity"])).all():
            raise FloatingPointError
        image = outputs["fused"]
        inside, coverage = max((overlap for _, overlap in matched), key=lambda o: o.coverage)
        unmoved = to_unit_square(size_of(image[0]))
        return Source(image, unmoved, low.image, low.grey, inside, coverage)

    def _prepare(self, source: Source) -> dict[str, Any]:
        if source.tensors:
            return source.tensors
        homography = source.homography.astype(np.float32)
        inputs = {"image": source.image, "homography": homography[None], "low": source.low[None]}
        tensors = self.backend.run(f"prepare_x{self._scale}", inputs, keep=True)
        if not source.coverage:  # a result serves once, and its tensors are large
            source.tensors = tensors
        return tensors

    def _mean(self, first: Source | None, second: Source | None) -> Source | None:
        if not (first and second):
            return first or second
        image = self._mix(first.image, second.image, np.full(first.inside.shape, 0.5, np.float32))
        return replace(max(first, second, key=lambda result: result.coverage), image=image)

    def _mix(self, over: Any, under: Any, weight: np.ndarray) -> Any:
        inputs = {"over": over, "under": under, "weight": weight[None, None]}
        return self.backend.run(f"mix_x{self._scale}", inputs, keep=True)["mixed"]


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
    steps = int(np.clip(round(gap / statistics.median_low(np.diff(stamps))), 2, MAX_HELD))
    slots: list[CameraFrame | None] = [None] * (steps - 1)
    for frame in [*between, low]:
        slots[np.clip(round(steps * (frame.stamp - before.stamp) / gap), 1, steps - 1) - 1] = frame
    return slots
