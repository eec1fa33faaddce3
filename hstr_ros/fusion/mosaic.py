"""Merge references into one: several cameras', and earlier ones of a camera that moves.

A frame then costs one run of the model, however many references it takes detail from.
"""

from __future__ import annotations

import math
from typing import Sequence

import cv2
import numpy as np

from hstr_ros.fusion import trust
from hstr_ros.fusion.backdrop import Backdrop
from hstr_ros.fusion.canvas import Layer, feather, paint, sample
from hstr_ros.fusion.flow import Flow, global_motion
from hstr_ros.fusion.history import Low
from hstr_ros.fusion.reference import Prepared
from hstr_ros.images import size_of
from hstr_ros.registration.geometry import pixel_places

MAX_TRAIL = 4
_WHOLE = 0.97  # of the view, or of a reference
_SPECK = 0.004  # of the view: too little to be worth a layer
_FEW = 0.25  # of a reference
# Low pixels of misplacement that are left to each frame's own flow. Bending costs a resampling.
_SLACK, _TOP_SLACK = 0.15, 0.6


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
        tops = _best_first(list(self._newest.values()))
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
            layers,
            low,
            self._scale,
            (backdrop.picture(), motion(backdrop.low)) if backdrop and self.has_gaps else None,
        )
        merged.merged = tuple(sorted(tops, key=lambda each: -int(each.inside.sum())))
        return merged

    def _lay(self, references: Sequence[Prepared], cameras: int, low: Low) -> list[Layer]:
        """Each one's claim: where it can be trusted, and no other is clearly sharper or truer."""
        layers: list[Layer] = []
        target, taken = low.grey.copy(), np.zeros(low.grey.shape, bool)
        detail, misfit = np.zeros((2, *taken.shape), np.float32)  # of what shows so far
        for index, each in enumerate(references):
            sharper = taken & trust.is_sharper(each.sharpness, detail)
            if index >= cameras and np.mean(each.inside & (sharper | ~taken)) < _SPECK:
                continue
            trusted, view, bend, own = each.inside > 0, each.view, None, 0 * misfit
            if len(references) > 1:  # a lone reference's faults are left to the model
                slack = _SLACK if layers else _TOP_SLACK if cameras > 1 else math.inf
                flow, bend = self._align(each, target, slack)
                view = sample(view, pixel_places(size_of(view)) + flow)
                own, same = trust.compare(view, low.grey)
                trusted &= same | (index < cameras == 1)
            trusted = _tidy(trusted & trust.shows_enough(view, low.grey), each.inside)
            if trusted.sum() <= _FEW * each.inside.sum():  # the rest is blank ground, and chance
                continue
            wins = sharper & ~trust.fits_better(misfit, own)
            if index < cameras:
                wins |= taken & trust.fits_better(own, misfit)
            # Only where it is itself opaque, or both would fade.
            wins = _tidy(wins, each.inside) & (feather(trusted) > 0.99)
            shown = wins | trusted & ~taken
            if (
                not layers and bend is None
            ):  # the others are bent to meet it, so that no edge doubles at a seam
                target[shown] = each.view[shown]
            layers = [layer._replace(claim=layer.claim & ~wins) for layer in layers]
            layers.append(Layer(each, trusted, bend))
            taken |= shown
            detail[shown], misfit[shown] = each.sharpness[shown], own[shown]
        return layers

    def _align(
        self, layer: Prepared, target: np.ndarray, slack: float
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Its flow from `target`, and the smooth part of that if it is worth taking out."""
        x, y, width, height = cv2.boundingRect(layer.inside)
        flow = np.zeros((*target.shape, 2), np.float32)
        if width and height:
            box = np.s_[y : y + height, x : x + width]
            view = cv2.copyTo(layer.view, layer.inside, target.copy())
            flow[box] = self._flow(target[box].copy(), view[box].copy())
        # Flat ground says nothing about where it is.
        weight = cv2.blur(np.abs(cv2.Laplacian(layer.view, cv2.CV_32F)), (3, 3)) * layer.inside
        total, share = (cv2.blur(x, (17, 17)) for x in (flow * weight[..., None], weight))
        bend = total / (share[..., None] + 0.3)
        worth = np.count_nonzero(np.abs(bend) > slack) > 0.1 * layer.inside.sum()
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


def _best_first(references: Sequence[Prepared]) -> list[Prepared]:
    """The denser of nested lenses, the one in focus, and the later of tiles."""
    best = np.max([each.sharpness * each.inside for each in references] or [0], axis=0)

    def rank(each: Prepared) -> tuple[float, ...]:
        own, rival = (np.sum(detail * each.inside) for detail in (each.sharpness, best))
        return -round(2 * each.density), rival > 1.15 * own, -each.stamp

    return sorted(references, key=rank) if len(references) > 1 else list(references)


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
