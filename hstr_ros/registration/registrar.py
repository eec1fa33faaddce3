"""One camera's homography: found once, and kept up over time."""

from __future__ import annotations

import math
from dataclasses import dataclass

import cv2
import numpy as np

from hstr_ros.errors import HstrError
from hstr_ros.images import Size, resize_matrix
from hstr_ros.registration.align import COARSE_AREA, Fit, Overlap, align, level_for, refine
from hstr_ros.registration.candidates import aligned
from hstr_ros.registration.geometry import centre, plausible, project, separation, translation
from hstr_ros.registration.pyramid import Pyramid
from hstr_ros.registration.search import CERTAIN, CLOSE, LIKELY, search, search_coaxial, strongest

# Calls from one search to the next: with no fit at all, and with a doubtful one to go on with.
# The slower rate is also that of feature matching, the dearest part of a search.
LOST_PERIOD, DOUBT_PERIOD = 4, 16
TEXTURE = 2.5  # grey levels of coarse detail, above which a view is more than sky or water


@dataclass(frozen=True, eq=False)
class Registration:
    homography: np.ndarray  # 3x3, from reference pixels to low pixels, about pixel centres
    quality: float  # 0 to 1: how well the two images' patterns correlate; 0 when stale
    stale: bool = False  # held from before, since this pair could not confirm it


def register(reference: np.ndarray, low: np.ndarray) -> Registration | None:
    """Find where a sharp image lies in a coarse one. None rather than a wrong answer."""
    fit = search(*_pyramids(reference, low))
    return Registration(fit.homography, min(fit.correlation, 1)) if fit else None


class Registrar:
    """Follows one reference camera from pair to pair. The same pairs give the same answers."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._held: np.ndarray | None = None
        self._sizes: tuple[Size, Size] = (1, 1), (1, 1)  # that `_held` is for
        self._evidence = 0.0  # for `_held`
        self._usual = 0.9  # the recent correlation, against which a knock shows
        self._doubts = 0  # calls in a row that wanted a search

    def update(
        self, reference: np.ndarray, low: np.ndarray, guess: np.ndarray | None = None
    ) -> Registration | None:
        """Register one pair, trying `guess` first. None while the two are not known to overlap."""
        sharp, coarse = _pyramids(reference, low)
        guess = _checked(guess, sharp.size)
        self._resize(sharp.size, coarse.size)
        starts = [start for start in (guess, self._held) if start is not None]
        if len(starts) == 2 and separation(starts[0], starts[1], sharp.size) < 0.5:
            del starts[1]

        fit = self._follow(sharp, coarse, starts)
        if fit and self._trusts(fit):
            self._doubts = 0
        else:
            fit = self._recover(sharp, coarse, fit)
        if fit:
            return self._adopt(fit)
        held = guess if self._held is None else self._held
        if held is None or _contradicted(sharp, coarse, held):
            return None
        return Registration(held.copy(), 0.0, stale=True)

    def _resize(self, reference: Size, low: Size) -> None:
        """Carry the estimate over to new image sizes. A new aspect means another view."""
        before, self._sizes = self._sizes, (reference, low)
        if self._held is None or before == self._sizes:
            return
        source, target = resize_matrix(reference, before[0]), resize_matrix(before[1], low)
        if all(math.isclose(m[0, 0], m[1, 1], rel_tol=0.02) for m in (source, target)):
            self._held = target @ self._held @ source
        else:
            self.reset()
            self._sizes = reference, low

    def _trusts(self, fit: Fit) -> bool:
        return fit.correlation > 0.8 * self._usual and (
            fit.evidence > CERTAIN or (self._evidence > CERTAIN and self._is_near(fit))
        )

    def _is_near(self, fit: Fit) -> bool:
        held, (size, _) = self._held, self._sizes
        return held is not None and separation(fit.homography, held, size) < 3 * 2**fit.level

    def _follow(self, reference: Pyramid, low: Pyramid, starts: list[np.ndarray]) -> Fit | None:
        """The fit near one of `starts`, or else near no misalignment at all. Cheapest first."""
        for start in starts:
            fit = align(reference, low, start, level_for(reference, low, start), steps=3)
            if fit and fit.settled and _holds(fit) and self._trusts(fit):
                return fit
        for group in (starts, aligned(reference.size, low.size)):
            fit = strongest(
                f for start in group for f in refine(reference, low, start) if _holds(f)
            )
            if fit and (group is starts or self._may_replace(fit, reference, low)):
                return fit
        return None

    def _recover(self, reference: Pyramid, low: Pyramid, fit: Fit | None) -> Fit | None:
        """Search for better than `fit`, less often the longer that fails."""
        if _blank(reference) or _blank(low):
            self._doubts = 0  # nothing to find now, but search as soon as there is
            return fit
        doubts, self._doubts = self._doubts, self._doubts + 1
        if doubts > 2 and doubts % (DOUBT_PERIOD if fit else LOST_PERIOD):
            return fit
        found = search(reference, low, features=doubts % DOUBT_PERIOD == 0)
        if found is None:
            found = search_coaxial(reference, low)
            if found is None or not self._may_replace(found, reference, low):
                return fit
        return strongest([fit, found]) if fit else found

    def _may_replace(self, fit: Fit, reference: Pyramid, low: Pyramid) -> bool:
        """A likely fit displaces a certain one only when the images speak against the latter."""
        if self._held is None or fit.evidence > min(self._evidence, CERTAIN):
            return True
        return fit.evidence > LIKELY and _contradicted(reference, low, self._held)

    def _adopt(self, fit: Fit) -> Registration:
        matrix = fit.homography
        if self._held is not None:
            matrix = _steadied(matrix, self._held, self._sizes[0])
        # Starting each call from the last poor fit would let the estimate wander along a horizon.
        if fit.evidence > min(self._evidence, CERTAIN) or not self._is_near(fit):
            self._held, self._evidence = matrix.copy(), fit.evidence
        self._usual += 0.2 * (fit.correlation - self._usual)
        return Registration(matrix, min(fit.correlation, 1))


def _pyramids(reference: np.ndarray, low: np.ndarray) -> tuple[Pyramid, Pyramid]:
    return Pyramid(reference, "the reference"), Pyramid(low, "the low frame")


def _checked(guess: np.ndarray | None, size: Size) -> np.ndarray | None:
    """The guess, unless no camera could give it."""
    if guess is None:
        return None
    matrix = np.asarray(guess)
    if matrix.shape != (3, 3) or matrix.dtype.kind not in "iuf":
        raise HstrError(f"the guess is {matrix.dtype} with shape {matrix.shape}: pass a 3x3 matrix")
    return matrix.astype(float) / matrix[2, 2] if plausible(matrix, size) else None


def _holds(fit: Fit) -> bool:
    """Enough to confirm a homography that was expected anyway."""
    return fit.evidence > LIKELY or fit.correlation > CLOSE


def _blank(image: Pyramid) -> bool:
    return bool(np.ptp(image.level(image.level_within(COARSE_AREA))) < 3)


def _contradicted(reference: Pyramid, low: Pyramid, matrix: np.ndarray) -> bool:
    """Has the low frame more than waves and noise where the reference has something else?"""
    level = max(level_for(reference, low, matrix, COARSE_AREA), 1)
    overlap = Overlap(reference, low, matrix, level)
    window = overlap.window
    if not window.mask.any():
        return True
    if cv2.norm(window.band(overlap.low)) < TEXTURE * math.sqrt(window.area):
        return False
    ours, theirs = window.pattern(overlap.reference(matrix)), window.pattern(overlap.low)
    return bool(np.sum(ours * theirs) < 0.5 * window.area)


def _steadied(new: np.ndarray, old: np.ndarray, size: Size) -> np.ndarray:
    """Take `new`'s position, which varies with the pair's timing, but its jitter only in part."""
    shift = project(new, centre(size)) - project(old, centre(size))
    old = translation(*shift) @ old
    share = min(max(separation(new, old, size) ** 2, 0.25), 1)
    return share * new + (1 - share) * old / old[2, 2]
