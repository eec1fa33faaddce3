"""One reference camera: its cache, its calibration, and where each of its references lies."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hstr_ros.core.frames import SAME_TIME, CameraFrame, History
from hstr_ros.core.homography import separation
from hstr_ros.core.images import Size, resize_matrix
from hstr_ros.fusion.cache import MIN_REFERENCES, Reference, ReferenceCache
from hstr_ros.fusion.calibration import Calibration
from hstr_ros.fusion.locator import Locator
from hstr_ros.fusion.pair import Pair
from hstr_ros.fusion.prepare import Preparer
from hstr_ros.fusion.view import View
from hstr_ros.registration.clock import Clock
from hstr_ros.registration.lens import Lenses
from hstr_ros.runners.reference import AlignedReference

_SAME_VIEW = (
    0.02  # seconds of a clock's correction, within which the view moves too little to matter
)


class Placed(NamedTuple):
    pair: Pair | None  # None if it could not be registered
    calibration: Calibration  # as that pair left it
    final: bool  # the low frame of its own moment had come


class ReferenceCamera:
    def __init__(self, start: Calibration | None = None) -> None:
        """`start` is from a rig, and spares the measuring of the first references."""
        self.cache = ReferenceCache()
        self.lenses: Lenses = None, None
        self._start, self._locator = start, Locator()
        self._begin()

    def _begin(self) -> None:
        self.calibration = self._start or Calibration()
        self._clock, self._preparer = Clock(self.calibration.clock_offset), Preparer()
        self._placed: dict[Reference, Placed] = {}

    def time(self, reference: Reference) -> float:
        """When it was taken, by the low camera's clock."""
        return reference.stamp - self.calibration.clock_offset

    def add(self, reference: Reference, history: History) -> None:
        last = self.cache.references[-1:]
        if last and last[0].image.shape != reference.image.shape:
            self._locator.forget_given(last[0].stamp)  # these were for the old size
        self.cache.add(reference, history, self.calibration.clock_offset)
        self._placed = {r: x for r, x in self._placed.items() if r in self.cache.references}

    def set_homography(self, matrix: np.ndarray, stamp: float) -> None:
        self._locator.give(matrix, stamp)
        for reference, (pair, calibration, _) in list(self._placed.items()):
            own = abs(reference.stamp - stamp) < SAME_TIME and not calibration.clock_offset
            # Less than half a pixel is left to the flow.
            if not pair or (own and separation(matrix, pair.homography, calibration.size) > 0.5):
                del self._placed[reference]

    def set_lenses(self, lenses: Lenses) -> None:
        if lenses != self.lenses:
            self.lenses, self._placed, self._preparer = lenses, {}, Preparer()

    def restart(self, arrival: int) -> None:
        """Time has gone back: forget all but the references that came since `arrival`."""
        self.cache.keep_since(arrival)
        self._locator.restart()
        self._begin()

    def resize_low(self, old: Size, new: Size) -> None:
        matrix, known = resize_matrix(old, new), self.calibration
        self._locator.resize_low(matrix)
        self._start, self._placed, self._preparer = None, {}, Preparer()
        homography = None if known.homography is None else matrix @ known.homography
        self.calibration = replace(known, homography=homography, blurs=(), overshoots=(), pairs=0)

    def calibrate(self, history: History, max_age: float) -> None:
        """On each side in time, place the nearest references until one agrees with its frame."""
        latest = history.frames[-1]
        for side in self._around(latest, max_age):
            for reference in side:
                self._place(reference, history)
                self._match_again(reference, latest)
                if self._rank(reference) == 2:
                    break

    def select(self, low: CameraFrame, max_age: float) -> list[Reference]:
        """On each side in time, the nearest that agrees, or else the nearest that overlaps."""
        best = (max(side, key=self._rank) for side in self._around(low, max_age) if side)
        return [reference for reference in best if self._rank(reference)]

    def prepare(
        self, references: list[Reference], view: View, blur: float
    ) -> list[AlignedReference]:
        placed = ((each, *self._placed[each]) for each in references)
        jobs = {r: (self.time(r), pair, known) for r, pair, known, _ in placed if pair}
        return self._preparer.prepare(jobs, view, blur, self.lenses)

    def is_registered(self, reference: Reference) -> bool:
        return reference in self._placed and self._placed[reference].pair is not None

    def _around(self, low: CameraFrame, max_age: float) -> list[list[Reference]]:
        sides = self.cache.around(low.stamp + self.calibration.clock_offset, max_age)
        return [side[:MIN_REFERENCES] for side in sides]

    def _rank(self, reference: Reference) -> int:
        pair = self._placed[reference].pair if reference in self._placed else None
        return 1 + pair.agrees if pair and pair.overlaps else 0

    def _place(self, reference: Reference, history: History) -> None:
        """One from the future is placed on the latest frame, and again when its own has come."""
        reached, placed = history.has_reached(self.time(reference)), self._placed.get(reference)
        if placed and (placed.final or not reached):
            return
        low = history.nearest(self.time(reference))
        pair = self._locator.locate(reference, low, self.calibration, self.lenses, reached)
        if pair:
            self.calibration = self.calibration.update(pair, reached)
        if pair and reached:
            self._clock.update(reference.image, reference.stamp, pair.homography, history)
            moved = abs(self._clock.offset - self.calibration.clock_offset) > _SAME_VIEW
            self.calibration = replace(self.calibration, clock_offset=self._clock.offset)
            if moved:  # the others were paired with the wrong frames
                self.calibration, self._placed = replace(self.calibration, pairs=0), {}
        self._placed[reference] = Placed(pair, self.calibration, reached)

    def _match_again(self, reference: Reference, latest: CameraFrame) -> None:
        """After a step in exposure, or if something hid the view of the frame that it met first."""
        pair, _, final = self._placed[reference]
        if not pair or pair.low is latest or (pair.agrees and pair.low.is_exposed_like(latest)):
            return
        pair = Pair(reference.image, latest, pair.homography, self.lenses)
        if pair.agrees:
            self._placed[reference] = Placed(pair, self.calibration.update(pair, False), final)
