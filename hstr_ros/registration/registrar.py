"""One camera's homography: found once, and kept up over time."""

from __future__ import annotations

import math
from dataclasses import dataclass

import cv2
import numpy as np

from hstr_ros.core.homography import centre, plausible, project, separation, translation
from hstr_ros.core.images import Size, resize_matrix
from hstr_ros.errors import HstrError
from hstr_ros.registration.align import COARSE_AREA, Fit, Overlap, align, level_for, refine
from hstr_ros.registration.candidates import aligned, by_zooming
from hstr_ros.registration.lens import Lenses
from hstr_ros.registration.overlay import without_overlay
from hstr_ros.registration.pyramid import Pyramid
from hstr_ros.registration.search import CERTAIN, CLOSE, LIKELY, search, search_coaxial, strongest

MIN_SIDE, MAX_ASPECT = 12, 16  # a speck or a strip has no pattern to go by
LOST_PAUSE = 4  # most calls from one search to the next, while there is no answer to give
LONGEST_PAUSE = 16  # the same with a doubtful one; also the fewest between feature searches
TEXTURE = 2.5  # grey levels of coarse detail, above which a view is more than sky or water


@dataclass(frozen=True, eq=False)
class Registration:
    homography: np.ndarray  # 3x3, from reference pixels to low pixels, about pixel centres
    quality: float  # 0 to 1: how well the two images' patterns correlate; 0 when stale
    stale: bool = False  # held from before, since this pair could not confirm it


def register(
    reference: np.ndarray, low: np.ndarray, lenses: Lenses = (None, None)
) -> Registration | None:
    """Find where a sharp image lies in a coarse one. None rather than a wrong answer."""
    sharp, coarse = _pyramids(reference, low, lenses)
    if not _workable(sharp, coarse):
        return None
    scene = without_overlay(sharp, coarse)
    fit = search(*scene) if scene else None
    # What looked like an overlay may be all that there is to see.
    if not fit and not (scene and _contradicted(*scene, resize_matrix(sharp.size, coarse.size))):
        fit = search(sharp, coarse)
    return Registration(fit.homography, min(fit.correlation, 1)) if fit else None


class Registrar:
    """Follows one reference camera from pair to pair. The same pairs give the same answers."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._held: np.ndarray | None = None
        self._sizes: tuple[Size, Size] = (1, 1), (1, 1)  # that `_held` is for
        self._evidence = 0.0  # for `_held`, up to CERTAIN
        self._usual = 0.9  # the recent correlation, against which a knock shows
        self._pause = 1  # calls from one search to the next
        self._since_search = self._since_features = LONGEST_PAUSE

    def update(
        self,
        reference: np.ndarray,
        low: np.ndarray,
        guess: np.ndarray | None = None,
        lenses: Lenses = (None, None),
    ) -> Registration | None:
        """Register one pair, trying `guess` first. None while the two are not known to overlap."""
        sharp, coarse = _pyramids(reference, low, lenses)
        guess = _checked(guess, sharp.size)
        if not _workable(sharp, coarse):
            return None
        self._resize(sharp.size, coarse.size)
        self._since_search += 1
        self._since_features += 1

        whole, scene = (sharp, coarse), without_overlay(sharp, coarse)
        sharp, coarse = scene or whole
        fit = self._follow(sharp, coarse, guess)
        fit = None if scene and _in_place(fit, *scene) else fit
        held = guess if self._held is None else self._held
        lost = fit is None and (held is None or _contradicted(sharp, coarse, held))
        if self._trusts(fit):
            self._pause = max(self._pause - 1, 1)
        else:
            found = self._search(sharp, coarse, lost)
            fit = strongest([fit, None if scene and _in_place(found, *scene) else found])
        if fit and not (fit.evidence < LIKELY < self._evidence and self._is_near(fit)):
            return self._adopt(fit)
        # What looked like an overlay may be all that there is to see. It is never held, though.
        fit = _by_overlay(whole, scene, held) if scene else None
        if fit:
            self._pause = 1 if lost else self._pause  # so that the first ground corrects it
            return Registration(fit.homography, min(fit.correlation, 1))
        return None if lost or held is None else Registration(held.copy(), 0.0, stale=True)

    def _resize(self, reference: Size, low: Size) -> None:
        """Carry the estimate over to new image sizes. A new aspect means another view."""
        if self._held is not None and self._sizes != (reference, low):
            source = resize_matrix(reference, self._sizes[0])
            target = resize_matrix(self._sizes[1], low)
            held = target @ self._held @ source
            self._held = held / held[2, 2]
            if not all(math.isclose(m[0, 0], m[1, 1], rel_tol=0.02) for m in (source, target)):
                self.reset()
        self._sizes = reference, low

    def _follow(self, reference: Pyramid, low: Pyramid, guess: np.ndarray | None) -> Fit | None:
        """The best fit near the guess, the estimate, or no misalignment at all."""
        starts = [] if guess is None else [guess]
        if self._held is not None and (
            guess is None or separation(guess, self._held, reference.size) > 1
        ):
            starts.append(self._held)
        best = None
        for start in starts or aligned(reference.size, low.size):
            fit = align(reference, low, start, level_for(reference, low, start), steps=3)
            if fit and fit.settled and _holds(fit) and self._trusts(fit):
                return fit
            fit = strongest(each for each in refine(reference, low, start) if _holds(each))
            if fit and (start is guess or self._admits(fit, reference, low)):
                best = strongest([best, fit])
            if self._trusts(best):
                break
        if starts and not self._trusts(best):
            zoomed = refine(reference, low, by_zooming(reference, low, starts[-1]))
            best = strongest([best, *(each for each in zoomed if each.correlation > CLOSE)])
        return best

    def _search(self, reference: Pyramid, low: Pyramid, lost: bool) -> Fit | None:
        """Look everywhere, but less often the more often it is asked for."""
        if _blank(reference) or _blank(low):
            self._pause = 1  # nothing to find now, but search as soon as there is
            return None
        if self._since_search < (min(self._pause, LOST_PAUSE) if lost else self._pause):
            return None
        features = lost and self._since_features >= LONGEST_PAUSE
        self._since_search, self._pause = 0, min(2 * self._pause, LONGEST_PAUSE)
        if features:
            self._since_features = 0
        fit = search(reference, low, features) or search_coaxial(reference, low)
        if fit is None or not self._admits(fit, reference, low):
            return None
        if lost:
            self._pause = 1
        return fit

    def _trusts(self, fit: Fit | None) -> bool:
        """Is a search needless?"""
        if fit is None or fit.correlation < 0.8 * self._usual:
            return False
        return fit.evidence >= CERTAIN or (self._evidence >= CERTAIN and self._is_near(fit))

    def _is_near(self, fit: Fit) -> bool:
        held, (size, _) = self._held, self._sizes
        return held is not None and separation(fit.homography, held, size) < 3 * 2**fit.level

    def _admits(self, fit: Fit, reference: Pyramid, low: Pyramid) -> bool:
        """A weaker fit displaces the estimate only when the images speak against the estimate."""
        if self._held is None or fit.evidence >= self._evidence or self._is_near(fit):
            return True
        return fit.evidence > LIKELY and _contradicted(reference, low, self._held)

    def _adopt(self, fit: Fit) -> Registration:
        matrix = fit.homography
        # A weaker fit leaves the estimate alone, which would otherwise wander along a horizon.
        weaker = fit.evidence < self._evidence and self._is_near(fit)
        if self._held is not None:
            matrix = _steadied(matrix, self._held, self._sizes[0], weaker)
        if not weaker:
            self._held, self._evidence = matrix.copy(), min(fit.evidence, CERTAIN)
        self._usual += 0.2 * (fit.correlation - self._usual)
        return Registration(matrix, min(fit.correlation, 1))


def _pyramids(reference: np.ndarray, low: np.ndarray, lenses: Lenses) -> tuple[Pyramid, Pyramid]:
    return Pyramid(reference, "the reference", lenses[0]), Pyramid(low, "the low frame", lenses[1])


def _workable(*images: Pyramid) -> bool:
    return all(min(i.size) >= max(MIN_SIDE, max(i.size) / MAX_ASPECT) for i in images)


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
    return bool(np.ptp(image.level(image.level_within(COARSE_AREA))) < 1.5)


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


def _in_place(fit: Fit | None, reference: Pyramid, low: Pyramid) -> bool:
    """Does it lay one picture straight on the other, as the remains of an overlay would?"""
    same_view = resize_matrix(reference.size, low.size)
    return fit is not None and separation(fit.homography, same_view, reference.size) < 0.7


def _by_overlay(
    whole: tuple[Pyramid, Pyramid], scene: tuple[Pyramid, Pyramid], held: np.ndarray | None
) -> Fit | None:
    """The fit of two cameras with one view, unless the scene or the estimate says otherwise."""
    size = whole[0].size
    same_view = resize_matrix(size, whole[1].size)
    if _contradicted(*scene, same_view):
        return None
    fit = strongest(each for each in refine(*whole, same_view) if _holds(each))
    return fit if fit and (held is None or separation(fit.homography, held, size) < 1) else None


def _steadied(new: np.ndarray, old: np.ndarray, size: Size, weak: bool) -> np.ndarray:
    """Take `new`'s position, which varies with the pair's timing, but its jitter only in part."""
    shift = project(new, centre(size)) - project(old, centre(size))
    old = translation(*shift) @ old
    share = 0.25 if weak else min(max(separation(new, old, size) ** 2, 0.25), 1)
    return share * new + (1 - share) * old
