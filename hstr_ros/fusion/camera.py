"""One reference camera: its cached frames, and what is known of it against the low camera."""

from __future__ import annotations

import math
import statistics
from collections import deque
from typing import Iterator

import numpy as np

from hstr_ros.fusion import optics
from hstr_ros.fusion.flow import Flow
from hstr_ros.fusion.history import SAME_TIME, History, Low
from hstr_ros.fusion.pair import Pair
from hstr_ros.fusion.reference import Prepared, Reference, fit_to_output
from hstr_ros.images import Size, resize_matrix, size_of
from hstr_ros.registration import Registrar
from hstr_ros.registration.geometry import separation

MAX_REFERENCES = 8
MAX_PREPARED = 3
MAX_MISSES = 2
_STILL = 0.02  # seconds within which the view moves too little to change its colours
_MIN_OVERLAP = 16  # low pixels
_FITS = 0.75  # the agreement above which a borrowed homography is close enough for the flow
# Counts of references. Each of the first few is measured in full; after that, a rig changes slowly.
_FIRST, _REGISTER_EVERY, _BLUR_EVERY = 3, 4, 8


class ReferenceCamera:
    def __init__(self, scale: int, flow: Flow) -> None:
        self.references: list[Reference] = []
        self._scale, self._flow = scale, flow
        self._given: deque[tuple[float, np.ndarray]] = deque(maxlen=2 * MAX_REFERENCES)
        self._registrar = Registrar()
        self._last: tuple[Size, np.ndarray] | None = None  # a reference's size and homography
        self._blurs: deque[float] = deque(maxlen=3)
        self._count = 0

    @property
    def blur(self) -> float | None:
        return statistics.median_low(self._blurs) if self._blurs else None

    def add(self, reference: Reference, now: float) -> None:
        """Cache a reference, in place of the one farthest from the low camera's time."""
        kept = [each for each in self.references if each.stamp != reference.stamp]
        if kept and kept[-1].image.shape != reference.image.shape:
            self._given = deque(  # these were for the old size
                (given for given in self._given if given[0] > kept[-1].stamp), self._given.maxlen
            )
        if len(kept) >= MAX_REFERENCES:
            kept.remove(max(kept, key=lambda each: abs(each.stamp - now)))
        self.references = [*kept, reference]

    def set_homography(self, matrix: np.ndarray, stamp: float) -> None:
        self._given.append((stamp, matrix))
        for reference in self.references:
            if reference.homography is None and reference.settled:
                reference.settled = False
            elif reference.homography is not None and abs(reference.stamp - stamp) < SAME_TIME:
                size = size_of(reference.image)
                if separation(matrix, reference.homography, size) > 0.5:  # less is left to the flow
                    reference.settled, reference.misses, reference.prepared = False, 0, None

    def restart(self, arrival: int) -> None:
        """Time has gone back: forget all but the references that came since `arrival`."""
        self.references = [each for each in self.references if each.arrival >= arrival]
        self._registrar.reset()
        self._blurs.clear()
        self._last, self._count = None, 0

    def resize_low(self, old: Size, new: Size) -> None:
        matrix = resize_matrix(old, new)
        self._given = deque(((stamp, matrix @ h) for stamp, h in self._given), self._given.maxlen)
        self._blurs.clear()
        self._last, self._count = None, 0
        self.references = [Reference(r.image, r.stamp, r.arrival) for r in self.references]

    def choose(self, history: History, stamp: float, max_age: float) -> list[Reference]:
        """The nearest usable reference, and then the nearest on the other side of `stamp`."""
        recent = [each for each in self.references if abs(each.stamp - stamp) <= max_age]
        recent.sort(key=lambda each: (abs(each.stamp - stamp), -each.arrival))
        chosen = []
        for reference in self._usable(recent[:MAX_PREPARED], history):
            chosen.append(reference)
            if abs(reference.stamp - stamp) > SAME_TIME:
                later = reference.stamp > stamp
                opposite = [each for each in recent if (each.stamp > stamp) != later]
                chosen += self._usable(opposite[:1], history)
            break
        oldest = min((each.stamp for each in chosen), default=-math.inf)
        needed = [*chosen, *(each for each in recent[:MAX_PREPARED] if each.stamp >= oldest)]
        for reference in self.references:
            if reference not in needed:  # prepared, it is over ten times as large
                reference.prepared = None
        return chosen

    def _usable(self, references: list[Reference], history: History) -> Iterator[Reference]:
        for reference in references:
            if reference.misses < MAX_MISSES:
                self._prepare(reference, history)
                if reference.prepared:
                    yield reference

    def _prepare(self, reference: Reference, history: History) -> None:
        """Register and prepare a reference, once.

        One from the future borrows the last homography until its own low frame has come.
        """
        reached = history.has_reached(reference.stamp)
        if reference.prepared and (reference.settled or not reached):
            return
        if reference.settled and reference.homography is None:
            return
        low, size = history.nearest(reference.stamp), size_of(reference.image)
        homography, borrowed = self._known(reference, reached)
        # One borrowed from another reference is out of date once the camera has turned.
        if homography is None or not self._make(reference, homography, low, reached, borrowed):
            found = self._registrar.update(reference.image, low.image, guess=homography)
            homography = found.homography if found else None
            if homography is not None:
                self._make(reference, homography, low, reached, borrowed=False)
        if homography is None or reference.prepared is None:
            homography = reference.prepared = None
        else:
            self._last = size, homography
        reference.homography, reference.settled = homography, reached

    def _known(self, reference: Reference, reached: bool) -> tuple[np.ndarray | None, bool]:
        """A homography that needs no registration, and whether it is another reference's."""
        if reference.settled:
            return reference.homography, False
        if self._given:
            stamp, matrix = min(reversed(self._given), key=lambda g: abs(g[0] - reference.stamp))
            return matrix, abs(stamp - reference.stamp) > SAME_TIME
        due = reached and (self._count < _FIRST or self._count % _REGISTER_EVERY == 1)
        if self._last and self._last[0] == size_of(reference.image) and not due:
            return self._last[1], True
        return None, False

    def _make(
        self, reference: Reference, homography: np.ndarray, low: Low, reached: bool, borrowed: bool
    ) -> bool:
        """Fill in `reference.prepared`. False when a borrowed homography does not fit."""
        image, matrix = fit_to_output(reference.image, homography, size_of(low.image), self._scale)
        if size_of(image) == (1, 1):  # it has no detail, and OpenCV 4.5.4 cannot warp it
            reference.prepared = None
            return True
        pair = Pair(image, homography @ np.linalg.inv(matrix), low)
        if borrowed and reached and pair.agreement() < _FITS:
            return False
        wants_blur = reached and (self._count < _FIRST or self._count % _BLUR_EVERY == 0)
        self._count += reached
        if wants_blur or abs(low.stamp - reference.stamp) > _STILL:
            pair.follow(self._flow)
        if np.count_nonzero(pair.usable) < _MIN_OVERLAP:
            reference.prepared = None
            return True
        sharp = pair.colour().apply(image)
        measured = pair.blur(sharp) if wants_blur else None
        if measured is not None:
            self._blurs.append(measured)
        # What was made from a borrowed homography stands, unless that was far off.
        old, size = reference.homography, size_of(reference.image)
        if not reference.prepared or old is None or separation(homography, old, size) > 2:
            blur = self.blur or 0.0
            soft = optics.soften(sharp, blur, pair.density)
            reference.prepared = Prepared(reference.stamp, sharp, soft, blur, matrix)
        reference.prepared.place(homography, low)
        return True
