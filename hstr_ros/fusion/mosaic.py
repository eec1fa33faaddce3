"""Merge references into one: several cameras', and earlier ones of a camera that moves.

A frame then costs one run of the model, however many references it takes detail from.
"""

from __future__ import annotations

import math
from typing import Sequence

import cv2
import numpy as np

from hstr_ros.core.flow import global_motion
from hstr_ros.core.frames import CameraFrame
from hstr_ros.fusion import claims, trust
from hstr_ros.fusion.backdrop import Backdrop
from hstr_ros.fusion.canvas import paint
from hstr_ros.fusion.reference import AlignedReference

_WHOLE = 0.97  # of the view, or of a reference


class Mosaic:
    """The merged reference for one side in time. It is made again only when something is new."""

    def __init__(self, scale: int) -> None:
        self._scale = scale
        self._newest: dict[
            AlignedReference, AlignedReference
        ] = {}  # each camera's, and how it was last placed
        self._trail: list[AlignedReference] = []  # earlier ones that still show, the latest first
        self._merged: AlignedReference | None = None
        self._made = 0.0
        self.has_gaps = False  # which a backdrop would fill

    def merge(
        self,
        newest: Sequence[AlignedReference],
        low: CameraFrame,
        max_age: float = 0,
        backdrop: Backdrop | None = None,
        refresh: float = math.inf,
    ) -> AlignedReference | None:
        """None if no reference can be trusted.

        Replaced references stay for `max_age` seconds. Gaps take a new backdrop every `refresh`.
        """
        stale = backdrop and self.has_gaps and low.stamp - self._made >= refresh
        if set(newest) != set(self._newest) or stale:
            replaced = [placed for each, placed in self._newest.items() if each not in newest]
            # A reference that is only placed anew is not its own forerunner.
            older = [
                each
                for each in sorted(replaced + self._trail, key=lambda each: -each.stamp)
                if newest
                and abs(low.stamp - each.stamp) < max_age
                and not any(each.sharp is other.sharp for other in newest)
            ]
            if len(newest) == 1 and _is_enough(newest[0], older):
                self._newest, self._trail = {newest[0]: newest[0]}, []
                self._merged, self.has_gaps = newest[0], False
            else:
                self._merged = self._compose(newest, older, low, backdrop)
            self._made = low.stamp
        return self._merged

    def _compose(
        self,
        newest: Sequence[AlignedReference],
        older: Sequence[AlignedReference],
        low: CameraFrame,
        backdrop: Backdrop | None,
    ) -> AlignedReference | None:
        motions: dict[CameraFrame, np.ndarray] = {}

        def motion(earlier: CameraFrame) -> np.ndarray:
            if earlier not in motions:
                motions[earlier] = global_motion(earlier, low)
            return motions[earlier]

        def here(each: AlignedReference) -> AlignedReference:
            return each if each.low is low else each.moved(motion(each.low), low)

        self._newest = {each: here(self._newest.get(each, each)) for each in newest}
        tops = claims.best_first(list(self._newest.values()))
        layers = claims.lay([*tops, *map(here, older)], len(tops), low)
        layers = claims.needed(layers, tops)
        self._trail = [layer.prepared for layer in layers if layer.prepared not in tops]
        if not layers:
            return None
        covered = np.logical_or.reduce([layer.claim for layer in layers])
        self.has_gaps = bool(covered.mean() < _WHOLE)
        carried = backdrop if self.has_gaps else None
        top = layers[0].prepared
        if len(layers) == 1 and not carried and covered.sum() >= _WHOLE * top.inside.sum():
            for each, placed in self._newest.items():
                if placed is top:  # there is nothing to merge it with
                    return each
        under = (carried.picture(), motion(carried.low)) if carried else None
        merged = paint(layers, low, self._scale, under)
        merged.merged = tuple(sorted(tops, key=lambda each: -int(each.inside.sum())))
        return merged


def _is_enough(reference: AlignedReference, older: Sequence[AlignedReference]) -> bool:
    """Whether one reference serves the whole view, and is as sharp as the one before it."""
    if reference.inside.mean() < _WHOLE:
        return False
    if trust.shows_enough(reference.view, reference.low.grey).mean() < _WHOLE:
        return False
    # In blocks this large, the motion between the two matters little.
    blocks = (
        cv2.resize(each.sharpness, (4, 3), interpolation=cv2.INTER_AREA)
        for each in (*older[:1], reference)
    )
    return not older or not trust.is_sharper(*blocks).any()
