"""Which of several references shows at each pixel of the low frame's thumbnail."""

from __future__ import annotations

import math
from typing import NamedTuple, Sequence

import cv2
import numpy as np

from hstr_ros.core.flow import Flow
from hstr_ros.core.frames import CameraFrame
from hstr_ros.core.homography import pixel_places
from hstr_ros.core.images import erode, sample, size_of
from hstr_ros.core.match import Match
from hstr_ros.runners.reference import AlignedReference, Thumbnail

MAX_TRAIL = 4
_SPECK = 0.004  # of the view: too little to be worth a layer
_FEW = 0.25  # of a reference
# Pixels of misplacement that are left to each frame's own flow. Removing it costs a resampling.
_SLACK, _TOP_SLACK = 0.15, 0.6


class Layer(NamedTuple):
    reference: AlignedReference
    mask: np.ndarray  # true at the pixels where it shows, unless a layer above it does
    flow: np.ndarray | None  # where each pixel lies in it, beyond its homography


def stack(references: Sequence[AlignedReference], cameras: int, low: CameraFrame) -> list[Layer]:
    """Mask each to where it can be trusted, and no other is clearly sharper or fits clearly better.

    The first `cameras` of them are each camera's newest.
    """
    layers: list[Layer] = []
    target, taken = low.thumbnail.copy(), np.zeros(low.thumbnail.shape, bool)
    detail, residual = (np.zeros(taken.shape, np.float32) for _ in range(2))  # of what shows so far
    for index, reference in enumerate(references):
        each = reference.thumbnail
        inside, sharper = each.inside > 0, taken & is_sharper(each.sharpness, detail)
        if index >= cameras and np.count_nonzero(inside & (sharper | ~taken)) < _SPECK * taken.size:
            continue
        view, smooth_flow = each.view, None
        if len(references) > 1:
            slack = _SLACK if layers else _TOP_SLACK if cameras > 1 else math.inf
            flow, smooth_flow = _align(each, target, slack)
            view = sample(view, pixel_places(size_of(view)) + flow)
        match = Match(view, low.thumbnail)
        # The faults of a lone camera's newest reference are left to the model.
        trusted = inside & match.has_edges & (index < cameras == 1 or match.alike)
        trusted = _tidy(trusted, each.inside)
        if np.count_nonzero(trusted) <= _FEW * np.count_nonzero(inside):
            continue  # what is left is blank ground, and chance
        shown = trusted
        if layers:
            wins = sharper & ~_fits_better(residual, match.residual)
            if index < cameras:
                wins |= taken & _fits_better(match.residual, residual)
            # Only where it is itself opaque, or both would fade.
            wins = _tidy(wins, each.inside) & (feather(trusted) > 0.99)
            shown = wins | trusted & ~taken
            layers = [layer._replace(mask=layer.mask & ~wins) for layer in layers]
        elif smooth_flow is None:  # the others are warped to meet it, so that no edge doubles
            np.copyto(target, each.view, where=shown)
        layers.append(Layer(reference, trusted, smooth_flow))
        if index + 1 < len(references):
            taken |= shown
            np.copyto(detail, each.sharpness, where=shown)
            np.copyto(residual, match.residual, where=shown)
    return layers


def best_first(references: Sequence[AlignedReference]) -> list[AlignedReference]:
    """The denser of nested lenses, the one in focus, and the later of tiles."""
    if len(references) < 2:
        return list(references)
    best = np.max([each.thumbnail.sharpness * each.thumbnail.inside for each in references], axis=0)

    def rank(each: AlignedReference) -> tuple[float, ...]:
        _, inside, sharpness = each.thumbnail
        own, rival = (np.sum(detail * inside) for detail in (sharpness, best))
        return -round(2 * each.density), rival > 1.15 * own, -each.stamp

    return sorted(references, key=rank)


def needed(layers: Sequence[Layer], newest: Sequence[AlignedReference]) -> list[Layer]:
    """Leave out what is hidden, and each earlier reference that the others make up for."""

    def own(layer: Layer) -> float:
        others = [other.mask for other in kept if other is not layer]
        return np.count_nonzero(layer.mask > np.logical_or.reduce(others)) / layer.mask.size

    kept = [layer for layer in layers if layer.mask.any()]
    trail = [layer for layer in kept if layer.reference not in newest]
    for count, layer in enumerate(trail):  # the latest first, or a slow pan would leave no trail
        last = count == len(trail) - 1
        if own(layer) < (_SPECK if last else 4 * _SPECK):
            kept = [other for other in kept if other is not layer]
    trail = sorted((layer for layer in kept if layer.reference not in newest), key=own)
    dropped = [layer.reference for layer in trail[:-MAX_TRAIL]]
    return [layer for layer in kept if layer.reference not in dropped]


def is_sharper(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """By more than noise and a change of viewpoint explain."""
    return one > 1.5 * other + 0.4


def feather(mask: np.ndarray) -> np.ndarray:
    return cv2.boxFilter(erode(mask, 3), cv2.CV_32F, (3, 3))


def _fits_better(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    return 3 * one + 1 < other


def _align(
    reference: Thumbnail, target: np.ndarray, slack: float
) -> tuple[np.ndarray, np.ndarray | None]:
    """Its flow from `target`, and the smooth part of that if it is worth taking out."""
    x, y, width, height = cv2.boundingRect(reference.inside)
    flow = np.zeros((*target.shape, 2), np.float32)
    if width and height:
        box = np.s_[y : y + height, x : x + width]
        view = cv2.copyTo(reference.view, reference.inside, target.copy())
        flow[box] = Flow(stride=6)(target[box].copy(), view[box].copy())
    if slack == math.inf:
        return flow, None
    # Flat ground says nothing about where it is.
    weight = cv2.blur(np.abs(cv2.Laplacian(reference.view, cv2.CV_32F)), (3, 3)) * reference.inside
    share = cv2.blur(weight, (17, 17)) + 0.3
    smooth = cv2.merge([cv2.blur(axis * weight, (17, 17)) / share for axis in cv2.split(flow)])
    worth = np.count_nonzero(np.abs(smooth) > slack) > 0.1 * np.count_nonzero(reference.inside)
    return flow, smooth if worth else None


def _tidy(mask: np.ndarray, inside: np.ndarray) -> np.ndarray:
    """Without specks and pinholes, each of which would be a seam."""
    kept, share = (cv2.boxFilter(x, -1, (7, 7), normalize=False) for x in (mask * inside, inside))
    return (2 * kept > share) & (inside > 0)
