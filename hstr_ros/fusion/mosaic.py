"""Merge references into one: several cameras', and earlier ones of a camera that moves.

A frame then costs one run of the model, however many references it takes detail from.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Sequence

import cv2
import numpy as np

from hstr_ros.core.flow import global_motion
from hstr_ros.core.frames import CameraFrame
from hstr_ros.core.homography import separation
from hstr_ros.core.images import size_of
from hstr_ros.core.match import Match
from hstr_ros.fusion import layers
from hstr_ros.fusion.canvas import paint
from hstr_ros.runners.base import RecurrentState, Runner
from hstr_ros.runners.reference import AlignedReference

_WHOLE = 0.97  # of the view, or of a reference
_HOVER = 0.04  # low pixels of motion from one frame to the next


class Mosaic:
    """The merged reference for one side in time. It is made again only when something is new."""

    def __init__(self, scale: int) -> None:
        self._scale = scale
        # Each camera's newest reference, and the same as it was last placed.
        self._newest: dict[AlignedReference, AlignedReference] = {}
        self._trail: list[AlignedReference] = []  # earlier ones that still show, the latest first
        self._merged: AlignedReference | None = None
        self._last: CameraFrame | None = None
        self._made, self._has_gaps = 0.0, False

    def merge(
        self,
        newest: Sequence[AlignedReference],
        low: CameraFrame,
        max_age: float = 0,
        runner: Runner | None = None,
    ) -> AlignedReference | None:
        """None if no reference can be trusted.

        Replaced references stay for `max_age` seconds. The runner's last output fills any gaps.
        """
        state, last, self._last = runner.state() if runner else None, self._last, low
        if state and not (state.low is last and last.is_exposed_like(low)):
            state = None
        stale = runner and state and self._has_gaps and low.stamp - self._made >= runner.carry_every
        if set(newest) != set(self._newest) or stale:
            replaced = [placed for each, placed in self._newest.items() if each not in newest]
            older = [
                each
                for each in sorted(replaced + self._trail, key=lambda each: -each.stamp)
                if newest
                and abs(low.stamp - each.stamp) < max_age
                and all(each.pixels is not other.pixels for other in newest)  # not just moved
            ]
            if len(newest) == 1 and _is_enough(newest[0], older):
                self._newest, self._trail = {newest[0]: newest[0]}, []
                self._merged, self._has_gaps = newest[0], False
            else:
                self._merged = self._compose(newest, older, low, state)
            self._made = low.stamp
        return self._merged

    def _compose(
        self,
        newest: Sequence[AlignedReference],
        older: Sequence[AlignedReference],
        low: CameraFrame,
        state: RecurrentState | None,
    ) -> AlignedReference | None:
        motions: dict[CameraFrame, np.ndarray] = {}

        def motion(earlier: CameraFrame) -> np.ndarray:
            if earlier not in motions:
                motions[earlier] = global_motion(earlier, low)
            return motions[earlier]

        def here(each: AlignedReference) -> AlignedReference:
            return each if each.low is low else each.moved(motion(each.low), low)

        self._newest = {each: here(self._newest.get(each, each)) for each in newest}
        tops = layers.best_first(list(self._newest.values()))
        stack = layers.needed(layers.stack([*tops, *map(here, older)], len(tops), low), tops)
        self._trail = [layer.reference for layer in stack if layer.reference not in tops]
        if not stack:
            return None
        covered = np.logical_or.reduce([layer.mask for layer in stack])
        self._has_gaps = bool(covered.mean() < _WHOLE)
        # In a hover, earlier low frames sampled the same points, and so have nothing to add.
        if state and (
            not self._has_gaps
            or separation(motion(state.low), np.eye(3), size_of(low.grey)) < _HOVER
        ):
            state = None
        top = stack[0].reference
        if len(stack) == 1 and not state and covered.sum() >= _WHOLE * top.thumbnail.inside.sum():
            for each, placed in self._newest.items():
                if placed is top:  # there is nothing to merge it with
                    return each
        under = (state.picture(), motion(state.low)) if state else None
        widest_first = sorted(tops, key=lambda each: -np.count_nonzero(each.thumbnail.inside))
        return replace(paint(stack, low, self._scale, under), merged=tuple(widest_first))


def _is_enough(reference: AlignedReference, older: Sequence[AlignedReference]) -> bool:
    """Whether one reference serves the whole view, and is as sharp as the one before it."""
    view, inside, _ = reference.thumbnail
    if inside.mean() < _WHOLE or Match(view, reference.low.thumbnail).has_edges.mean() < _WHOLE:
        return False
    # In blocks this large, the motion between the two matters little.
    blocks = (
        cv2.resize(each.thumbnail.sharpness, (4, 3), interpolation=cv2.INTER_AREA)
        for each in (*older[:1], reference)
    )
    return not older or not layers.is_sharper(*blocks).any()
