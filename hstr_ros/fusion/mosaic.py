"""Merge references into one: several cameras', and earlier ones of a camera that moves.

A frame then costs one run of the model, however many references it takes detail from.
"""

from __future__ import annotations

from typing import Sequence

import cv2
import numpy as np

from hstr_ros.fusion import trust
from hstr_ros.fusion.canvas import Backdrop, Layer, paint
from hstr_ros.fusion.flow import Flow, global_motion
from hstr_ros.fusion.history import Low
from hstr_ros.fusion.reference import Prepared
from hstr_ros.images import size_of
from hstr_ros.registration.geometry import pixel_places

MAX_TRAIL = 4
_WHOLE = 0.97  # of the view, or of a reference
_SPECK = 0.004  # of the view: too little to be worth a layer
_STRAIGHT = 0.15  # low pixels of misplacement that are left to each frame's own flow


class Mosaic:
    """The merged reference for one side in time. It is made again only when something is new."""

    def __init__(self, scale: int, max_age: float) -> None:
        """Replaced references are kept until they are `max_age` seconds old."""
        self._scale, self._max_age, self._flow = scale, max_age, Flow(stride=6)
        self._newest: dict[Prepared, Prepared] = {}  # each camera's, and how it was last placed
        self._trail: list[Prepared] = []  # earlier ones that still show, the latest first
        self._merged: Prepared | None = None
        self._made = 0.0
        self.has_gaps = False  # which a backdrop would fill

    def merge(
        self, newest: Sequence[Prepared], low: Low, backdrop: Backdrop | None, refresh: float
    ) -> Prepared | None:
        """None if no reference can be trusted. Gaps take a new `backdrop` every `refresh` s."""
        stale = backdrop and self.has_gaps and low.stamp - self._made >= refresh
        if set(newest) != set(self._newest) or stale:
            replaced = [placed for each, placed in self._newest.items() if each not in newest]
            # A reference that is only placed anew is not its own forerunner.
            older = [
                each
                for each in sorted(replaced + self._trail, key=lambda each: -each.stamp)
                if newest
                and abs(low.stamp - each.stamp) < self._max_age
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
        newest: Sequence[Prepared],
        older: Sequence[Prepared],
        low: Low,
        backdrop: Backdrop | None,
    ) -> Prepared | None:
        motions: dict[Low, np.ndarray] = {}

        def motion(earlier: Low) -> np.ndarray:
            if earlier not in motions:
                motions[earlier] = global_motion(earlier, low)
            return motions[earlier]

        def here(each: Prepared) -> Prepared:
            return each if each.low is low else each.moved(motion(each.low), low)

        self._newest = {each: here(self._newest.get(each, each)) for each in newest}
        # Nested lenses: the denser on top. Tiles: the later.
        tops = sorted(self._newest.values(), key=lambda p: (-round(2 * p.density), -p.stamp))
        layers = self._lay([*tops, *map(here, older)], len(tops), low)
        layers = _needed(layers, tops)
        self._trail = [layer.prepared for layer in layers if layer.prepared not in tops]
        if not layers:
            return None
        covered = np.logical_or.reduce([layer.claim for layer in layers])
        self.has_gaps = bool(covered.mean() < _WHOLE)
        alone = next(
            (each for each, placed in self._newest.items() if placed is layers[0][0]), None
        )
        whole = len(layers) == 1 and covered.sum() >= _WHOLE * layers[0].prepared.inside.sum()
        if alone and whole and not (backdrop and self.has_gaps):
            return alone
        merged = paint(
            layers, low, self._scale, backdrop and (backdrop.picture, motion(backdrop.low))
        )
        merged.merged = tuple(sorted(tops, key=lambda each: -int(each.inside.sum())))
        return merged

    def _lay(self, references: Sequence[Prepared], cameras: int, low: Low) -> list[Layer]:
        """Each one's claim: where it can be trusted, and no other is clearly sharper."""
        layers: list[Layer] = []
        target, best = low.grey.copy(), np.full(low.grey.shape, -1, np.float32)
        speck = _SPECK * best.size
        for index, each in enumerate(references):
            detail = each.sharpness
            claim = (each.inside > 0) & ((best < 0) | trust.is_sharper(detail, best))
            if np.count_nonzero(claim) < speck and layers:
                continue
            view, bend = each.view, None
            trusted = each.inside > 0
            if index or cameras > 1:  # a lone camera's faults are left to the model
                flow, bend = self._align(each, target, lead=not layers)
                places = pixel_places(size_of(view)) + flow
                view = cv2.remap(view, places, None, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)  # type: ignore[call-overload]
                trusted &= trust.shows_the_same(view, low.grey)
            trusted = _tidy(trusted & trust.shows_enough(view, low.grey), each.inside)
            wins = trusted & (best >= 0) & _tidy(claim, each.inside)
            layers = [layer._replace(claim=layer.claim & ~wins) for layer in layers]
            shown = trusted & (best < 0) | wins
            if not layers:  # the others are bent to meet it, so that no edge doubles at a seam
                target[shown] = each.view[shown]
            best[shown] = detail[shown]
            layers.append(Layer(each, trusted, bend))
        return layers

    def _align(
        self, layer: Prepared, target: np.ndarray, lead: bool
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Its flow from `target`, and the smooth part of that if it is worth taking out."""
        x, y, width, height = cv2.boundingRect(layer.inside)
        flow = np.zeros((*target.shape, 2), np.float32)
        if width and height:
            box = np.s_[y : y + height, x : x + width]
            view = cv2.copyTo(layer.view, layer.inside, target.copy())
            flow[box] = self._flow(target[box].copy(), view[box].copy())
        if lead:
            return flow, None
        # Flat ground says nothing about where it is.
        weight = cv2.blur(np.abs(cv2.Laplacian(layer.view, cv2.CV_32F)), (3, 3)) * layer.inside
        total, share = (cv2.blur(x, (17, 17)) for x in (flow * weight[..., None], weight))
        bend = total / (share[..., None] + 0.3)
        worth = np.count_nonzero(np.abs(bend) > _STRAIGHT) > 0.1 * layer.inside.sum()
        return flow, bend if worth else None


def _is_enough(reference: Prepared, older: Sequence[Prepared]) -> bool:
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


def _tidy(mask: np.ndarray, inside: np.ndarray) -> np.ndarray:
    """Without specks and pinholes, each of which would be a seam."""
    kept, share = (cv2.boxFilter(x, -1, (7, 7), normalize=False) for x in (mask * inside, inside))
    return (2 * kept > share) & (inside > 0)


def _needed(layers: Sequence[Layer], newest: Sequence[Prepared]) -> list[Layer]:
    """Leave out what is hidden, and each earlier reference that the others make up for."""

    def own(layer: Layer) -> float:
        others = [other.claim for other in kept if other is not layer]
        return float(np.mean(layer.claim > np.logical_or.reduce(others)))

    kept = [layer for layer in layers if layer.claim.any()]
    trail = [layer for layer in kept if layer.prepared not in newest]
    for count, layer in enumerate(trail):  # the latest first, or a slow pan would leave no trail
        last = count == len(trail) - 1
        if own(layer) < (_SPECK if last else 4 * _SPECK):
            kept = [other for other in kept if other is not layer]
    trail = sorted((layer for layer in kept if layer.prepared not in newest), key=own)
    dropped = [layer.prepared for layer in trail[:-MAX_TRAIL]]
    return [layer for layer in kept if layer.prepared not in dropped]
