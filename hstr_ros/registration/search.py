"""Find a homography with nothing known beforehand, and refuse one that might be wrong."""

from __future__ import annotations

import math
from typing import Iterable

import numpy as np

from hstr_ros.core.homography import centre, project, scale_of, separation
from hstr_ros.registration import candidates
from hstr_ros.registration.align import WORK_AREA, Fit, align, fisher, level_for, refine
from hstr_ros.registration.pyramid import Pyramid

# The evidence that a fit needs grows with the number of places tried. Unrelated scenes reach
# about 8 somewhere in a full search, and about 5 near the middle.
CERTAIN = 9.5
LIKELY = 6.0
ONE_VIEW = 0.015  # of the low frame's width: how far off centre a repeating scene is still trusted
CLOSE = 0.8  # correlation above which no better fit is looked for


def strongest(fits: Iterable[Fit | None]) -> Fit | None:
    return max(filter(None, fits), key=lambda fit: fit.evidence, default=None)


def search(reference: Pyramid, low: Pyramid, features: bool = True) -> Fit | None:
    """The one homography that explains the pair, at any zoom and turn."""
    starts = candidates.aligned(reference.size, low.size)
    fits = _finest(reference, low, starts + candidates.by_correlation(reference, low, 6))
    if features and not any(f.correlation > CLOSE and f.evidence > CERTAIN for f in fits):
        fits += _finest(reference, low, candidates.by_features(reference, low))
    best = strongest(fits)
    if best is None or best.evidence < LIKELY:
        return None
    best = _settle(reference, low, best)
    if best is None or best.evidence < CERTAIN:
        return None
    repeat = _repeat(reference, low, best)
    if any(_rivals(fit, best, reference) for fit in [*fits, repeat] if fit):
        return None
    return _polish(reference, low, best)


def search_coaxial(reference: Pyramid, low: Pyramid) -> Fit | None:
    """The best fit of two cameras that look the same way, for scenes too poor for `search`."""
    starts = candidates.aligned(reference.size, low.size)
    starts += candidates.by_correlation(reference, low, 3, coaxial=True)
    best = strongest(fit for start in starts for fit in refine(reference, low, start))
    if best is None or best.evidence <= LIKELY:
        return None
    repeat = _repeat(reference, low, best)
    if repeat and repeat.correlation > best.correlation and not _rivals(best, repeat, reference):
        best, repeat = repeat, _repeat(reference, low, repeat)  # a landmark tells them apart
    if repeat and _rivals(repeat, best, reference) and not _one_view(best, repeat, reference, low):
        return None
    return best


def _repeat(reference: Pyramid, low: Pyramid, fit: Fit) -> Fit | None:
    """The best fit in another place, at the same zoom and turn."""
    shifted = candidates.by_shifting(reference, low, fit.homography, fit.level)
    return align(reference, low, shifted, fit.level)


def _one_view(fit: Fit, repeat: Fit, reference: Pyramid, low: Pyramid) -> bool:
    """Does `fit` give both cameras nearly one view, more nearly than chance would in a pattern?"""
    size, matrix = reference.size, fit.homography
    zoom = low.size[0] / size[0] / scale_of(matrix, size)
    off_centre = math.dist(project(matrix, centre(size)), centre(low.size))
    reach = min(separation(matrix, repeat.homography, size) / 4, ONE_VIEW * low.size[0])
    return zoom < 1.25 and off_centre < reach


def _finest(reference: Pyramid, low: Pyramid, starts: list[np.ndarray]) -> list[Fit]:
    """Where the starts lead, of those that agree all the way down to fine detail."""
    ends = [fit for start in starts for fit in refine(reference, low, start)[-1:]]
    return [fit for fit in ends if fit.level <= level_for(reference, low, fit.homography)]


def _settle(reference: Pyramid, low: Pyramid, fit: Fit) -> Fit | None:
    """Refine until nothing moves. A fit that keeps creeping matches only a part of the overlap."""
    for _ in range(4):
        again = _finest(reference, low, [fit.homography])
        if not again:
            break
        if separation(again[0].homography, fit.homography, reference.size) < 0.3 * 2**fit.level:
            return again[0]
        fit = again[0]
    return None


def _rivals(fit: Fit, best: Fit, reference: Pyramid) -> bool:
    """Is `fit` another answer, and nearly as good?"""
    return (
        separation(fit.homography, best.homography, reference.size) > 2.5 * 2**best.level
        and fisher(fit.correlation) > 0.8 * fisher(best.correlation)
        and fit.evidence > 0.6 * best.evidence
    )


def _polish(reference: Pyramid, low: Pyramid, fit: Fit) -> Fit:
    """Carry a large low frame's fit on to finer levels, where its pixels are smaller."""
    area = max(WORK_AREA, math.prod(low.size) / 10)
    for level in range(fit.level - 1, level_for(reference, low, fit.homography, area) - 1, -1):
        finer = align(reference, low, fit.homography, level)
        if finer is None or finer.correlation < CLOSE * fit.correlation:
            break
        fit = finer
    return fit
