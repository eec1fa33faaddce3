"""Find a homography with nothing known beforehand, and refuse one that might be wrong."""

from __future__ import annotations

import math
from typing import Iterable

import cv2
import numpy as np

from hstr_ros.registration import candidates
from hstr_ros.registration.align import WORK_AREA, Fit, align, footprint, level_for
from hstr_ros.registration.geometry import plausible, separation
from hstr_ros.registration.pyramid import Pyramid

UPRIGHT = (-1, 0, 1)
CERTAIN = 11.0


def refine(reference: Pyramid, low: Pyramid, matrix: np.ndarray, start: int = 1600) -> Fit | None:
    """Align from coarse (`start` pixels of overlap) to fine, giving up early on a poor match."""
    if not plausible(matrix, reference.size):
        return None
    area = footprint(reference, low, matrix)
    first, last = level_for(area, start), level_for(area, WORK_AREA)
    fit = None
    for level in [first, *range(first, last - 1, -1)]:
        fit = align(reference, low, matrix, level, 4)
        if fit is None or fit.correlation < 0.45:
            break
        matrix = fit.homography
    return fit


def evidence(fit: Fit) -> float:
    """How many standard deviations the correlation lies above what such patterns give by chance."""
    a, b = cv2.dft(fit.reference), cv2.dft(fit.low)
    shifted = cv2.idft(
        cv2.mulSpectrums(a, b, 0, conjB=True), flags=cv2.DFT_REAL_OUTPUT | cv2.DFT_SCALE
    )
    chance = cv2.norm(shifted) / fit.area**1.5 + 1e-6
    return math.atanh(min(fit.correlation, 0.99)) / chance


def choose(reference: Pyramid, low: Pyramid, starts: Iterable[np.ndarray]) -> Fit | None:
    fits = [fit for fit in (refine(reference, low, start) for start in starts) if fit]
    fits = [fit for fit in fits if fit.correlation > 0.45]
    best = max(fits, key=evidence, default=None)
    if best is None or evidence(best) < CERTAIN:
        return None
    for fit in fits:
        apart = separation(fit.homography, best.homography, reference.size) > 3 * 2**best.level
        if apart and evidence(fit) > 0.8 * evidence(best):
            return None
    return best


def search(reference: Pyramid, low: Pyramid) -> Fit | None:
    return (
        choose(reference, low, candidates.aligned(reference.size, low.size))
        or choose(reference, low, candidates.by_correlation(reference, low, UPRIGHT, 3))
        or choose(
            reference, low, candidates.by_correlation(reference, low, range(candidates.TURNS), 10)
        )
        or choose(reference, low, candidates.by_features(reference, low))
    )
