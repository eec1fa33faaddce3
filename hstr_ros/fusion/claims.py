"""Which of several references shows at each pixel."""

from __future__ import annotations

import math
from typing import Sequence

import cv2
import numpy as np

from hstr_ros.core.flow import Flow
from hstr_ros.core.frames import CameraFrame
from hstr_ros.core.homography import pixel_places
from hstr_ros.core.images import sample, size_of
from hstr_ros.fusion import trust
from hstr_ros.fusion.canvas import Layer, feather
from hstr_ros.fusion.reference import AlignedReference

MAX_TRAIL = 4
_SPECK = 0.004  # of the view: too little to be worth a layer
_FEW = 0.25  # of a reference
# Low pixels of misplacement that are left to each frame's own flow. Bending costs a resampling.
_SLACK, _TOP_SLACK = 0.15, 0.6


def lay(references: Sequence[AlignedReference], cameras: int, low: CameraFrame) -> list[Layer]:
    """Each one's claim: where it can be trusted, and no other is clearly sharper or truer."""
    layers: list[Layer] = []
    target, taken = low.grey.copy(), np.zeros(low.grey.shape, bool)
    detail, misfit = (np.zeros(taken.shape, np.float32) for _ in range(2))  # of what shows so far
    for index, each in enumerate(references):
        sharper = taken & trust.is_sharper(each.sharpness, detail)
        if index >= cameras and np.mean(each.inside & (sharper | ~taken)) < _SPECK:
            continue
        trusted, view, bend, own = each.inside > 0, each.view, None, 0 * misfit
        if len(references) > 1:  # a lone reference's faults are left to the model
            slack = _SLACK if layers else _TOP_SLACK if cameras > 1 else math.inf
            flow, bend = _align(each, target, slack)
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
        if not layers and bend is None:  # the others are bent to meet it, so no edge doubles
            target[shown] = each.view[shown]
        layers = [layer._replace(claim=layer.claim & ~wins) for layer in layers]
        layers.append(Layer(each, trusted, bend))
        taken |= shown
        detail[shown], misfit[shown] = each.sharpness[shown], own[shown]
    return layers


def _align(
    layer: AlignedReference, target: np.ndarray, slack: float
) -> tuple[np.ndarray, np.ndarray | None]:
    """Its flow from `target`, and the smooth part of that if it is worth taking out."""
    x, y, width, height = cv2.boundingRect(layer.inside)
    flow = np.zeros((*target.shape, 2), np.float32)
    if width and height:
        box = np.s_[y : y + height, x : x + width]
        view = cv2.copyTo(layer.view, layer.inside, target.copy())
        flow[box] = Flow(stride=6)(target[box].copy(), view[box].copy())
    # Flat ground says nothing about where it is.
    weight = cv2.blur(np.abs(cv2.Laplacian(layer.view, cv2.CV_32F)), (3, 3)) * layer.inside
    total, share = (cv2.blur(x, (17, 17)) for x in (flow * weight[..., None], weight))
    bend = total / (share[..., None] + 0.3)
    worth = np.count_nonzero(np.abs(bend) > slack) > 0.1 * layer.inside.sum()
    return flow, bend if worth else None


def best_first(references: Sequence[AlignedReference]) -> list[AlignedReference]:
    """The denser of nested lenses, the one in focus, and the later of tiles."""
    best = np.max([each.sharpness * each.inside for each in references] or [0], axis=0)

    def rank(each: AlignedReference) -> tuple[float, ...]:
        own, rival = (np.sum(detail * each.inside) for detail in (each.sharpness, best))
        return -round(2 * each.density), rival > 1.15 * own, -each.stamp

    return sorted(references, key=rank) if len(references) > 1 else list(references)


def _tidy(mask: np.ndarray, inside: np.ndarray) -> np.ndarray:
    """Without specks and pinholes, each of which would be a seam."""
    kept, share = (cv2.boxFilter(x, -1, (7, 7), normalize=False) for x in (mask * inside, inside))
    return (2 * kept > share) & (inside > 0)


def needed(layers: Sequence[Layer], newest: Sequence[AlignedReference]) -> list[Layer]:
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
