"""One reference camera: its cached frames, and what is known of it against the low camera."""

from __future__ import annotations

import math
import statistics
from collections import deque
from typing import Iterator

import numpy as np

from hstr_ros.core import optics
from hstr_ros.core.colour import ColourMatch
from hstr_ros.core.coverage import density_of
from hstr_ros.core.flow import Flow
from hstr_ros.core.frames import SAME_TIME, CameraFrame, History
from hstr_ros.core.homography import separation
from hstr_ros.core.images import Size, resize_matrix, size_of
from hstr_ros.core.noise import HARMLESS, denoise
from hstr_ros.fusion import trust
from hstr_ros.fusion.pair import Pair
from hstr_ros.fusion.placement import Placement
from hstr_ros.fusion.reference import AlignedReference, Reference
from hstr_ros.fusion.rig import RigCamera
from hstr_ros.fusion.straighten import cut
from hstr_ros.fusion.view import View
from hstr_ros.registration.clock import Clock
from hstr_ros.registration.lens import Lenses

MAX_REFERENCES, MAX_BYTES = 8, 96 * 2**20
MAX_PREPARED = 3
MAX_MISSES = 2
_STILL = 0.02  # seconds within which the view moves too little to change its colours
_MIN_OVERLAP = 16  # low pixels
_FITS = 0.75  # the agreement above which a borrowed homography is close enough for the flow
# Counts of references. Each of the first few is measured in full; after that, a rig changes slowly.
_FIRST, _REGISTER_EVERY, _BLUR_EVERY = 3, 4, 8


class ReferenceCamera:
    def __init__(self, flow: Flow) -> None:
        self.references: list[Reference] = []
        self.lenses: Lenses = None, None
        self.frozen = False
        self._flow, self._placement, self._clock = flow, Placement(), Clock()
        self._start: tuple[RigCamera, float] | None = None
        self._colour: ColourMatch | None = None
        self._blurs: deque[float] = deque(maxlen=3)
        self._overshoots: deque[float] = deque(maxlen=3)
        self._reduction = 1.0  # of the low frames that the blurs were measured on
        self._count = 0
        self._first_seen: CameraFrame | None = (
            None  # while one picture repeats, the low frame of its time
        )

    @property
    def blur(self) -> float | None:
        return statistics.median_low(self._blurs) if self._blurs else None

    @property
    def overshoot(self) -> float | None:
        return statistics.median_low(self._overshoots) if self._overshoots else None

    @property
    def clock_offset(self) -> float:
        return self._clock.offset

    @property
    def density(self) -> float | None:
        """Its pixels across a low pixel."""
        if not self._placement.last:
            return None
        size, homography = self._placement.last
        return density_of(homography, size)

    @property
    def rig(self) -> RigCamera | None:
        if not (self._placement.last and self._colour):
            return None
        return RigCamera(*self._placement.last, self._colour, self.clock_offset)

    def time(self, reference: Reference) -> float:
        """When it was taken, by the low camera's clock."""
        return reference.stamp - self._clock.offset

    def start_from(self, camera: RigCamera, blur: float) -> None:
        """Skip the measuring of the first references."""
        self._start, self._clock = (camera, blur), Clock(camera.clock_offset)
        self._placement.start_from(camera.size, camera.homography)
        self._colour = camera.colour
        self._blurs.append(blur)
        self._count = _FIRST

    def add(self, reference: Reference, history: History) -> None:
        """Cache a reference, in place of the one farthest from the low camera's time."""
        self.frozen = self._is_frozen(reference, history)
        if self.frozen:
            return
        kept = [each for each in self.references if each.stamp != reference.stamp]
        if kept and kept[-1].image.shape != reference.image.shape:
            self._placement.forget_given(kept[-1].stamp)  # these were for the old size
        now = history.latest.stamp if history.latest else self.time(reference)
        kept.sort(key=lambda each: abs(self.time(each) - now))
        room = min(MAX_REFERENCES, max(MAX_PREPARED, MAX_BYTES // reference.image.nbytes))
        self.references = [each for each in self.references if each in kept[: room - 1]]
        self.references.append(reference)

    def _is_frozen(self, reference: Reference, history: History) -> bool:
        """A driver that hangs may stamp its last picture anew, while the view moves on."""
        last = self.references[-1] if self.references else None
        steps = 16, 1  # the first settles it quickly
        if not (
            last
            and history.latest
            and reference.stamp > last.stamp
            and all(np.array_equal(reference.image[::n], last.image[::n]) for n in steps)
        ):
            self._first_seen = None
            return False
        self._first_seen = self._first_seen or history.nearest(self.time(last))
        return trust.differ(self._first_seen.grey, history.latest.grey)

    def set_homography(self, matrix: np.ndarray, stamp: float) -> None:
        self._placement.give(matrix, stamp)
        for reference in self.references:
            if reference.homography is None:
                reference.settled = False
            elif abs(reference.stamp - stamp) < SAME_TIME and not self.clock_offset:
                size = size_of(reference.image)
                if separation(matrix, reference.homography, size) > 0.5:  # less is left to the flow
                    reference.unsettle()

    def set_lenses(self, lenses: Lenses) -> None:
        if lenses != self.lenses:
            self.lenses = lenses
            for reference in self.references:
                reference.unsettle()

    def restart(self, arrival: int) -> None:
        """Time has gone back: forget all but the references that came since `arrival`."""
        self.references = [each for each in self.references if each.arrival >= arrival]
        self._placement.restart()
        self._clock, self._count, self._first_seen = Clock(), 0, None
        self._blurs.clear()
        self._overshoots.clear()
        if self._start:
            self.start_from(*self._start)

    def resize_low(self, old: Size, new: Size) -> None:
        self._placement.resize_low(resize_matrix(old, new))
        self._blurs.clear()
        self._overshoots.clear()
        self._start, self._count, self._first_seen = None, 0, None
        for reference in self.references:
            reference.unsettle()

    def choose(self, history: History, view: View, stamp: float, max_age: float) -> list[Reference]:
        """The nearest usable reference, and then the nearest on the other side of `stamp`."""
        if abs(view.reduction / self._reduction - 1) > 0.1:
            self._reduction, self._count = view.reduction, 0
            self._blurs.clear()
            self._overshoots.clear()
        ages = {each: stamp - self.time(each) for each in self.references}
        recent = [each for each in self.references if abs(ages[each]) <= max_age]
        recent.sort(key=lambda each: (abs(ages[each]), -each.arrival))
        chosen = []
        for reference in self._usable(recent[:MAX_PREPARED], history, view):
            chosen.append(reference)
            if abs(ages[reference]) > SAME_TIME:
                opposite = [each for each in recent if (ages[each] < 0) != (ages[reference] < 0)]
                chosen += self._usable(opposite[:1], history, view)
            break
        oldest = min((each.stamp for each in chosen), default=-math.inf)
        needed = [*chosen, *(each for each in recent[:MAX_PREPARED] if each.stamp >= oldest)]
        for reference in self.references:
            if reference not in needed:  # prepared, it is over ten times as large
                reference.prepared = reference.view = None
        return [each for each in chosen if each.prepared]

    def _usable(
        self, references: list[Reference], history: History, view: View
    ) -> Iterator[Reference]:
        for reference in references:
            if reference.misses < MAX_MISSES:
                self._prepare(reference, history, view)
                if reference.prepared:
                    yield reference

    def _prepare(self, reference: Reference, history: History, view: View) -> None:
        """Register and prepare a reference, once.

        One from the future borrows the last homography until its own low frame has come.
        """
        old, reached = reference.homography, history.has_reached(self.time(reference))
        latest, pair = history.frames[-1], None
        stepped = bool(reference.matched_to and not reference.matched_to.is_exposed_like(latest))
        if not reference.settled and (reached or old is None):
            pair = self._locate(reference, history, view, reached)
        elif reference.view == view and not stepped:
            return
        homography, prepared, reference.view = reference.homography, reference.prepared, view
        if homography is None:
            reference.prepared = None
            return
        own = history.nearest(self.time(reference))
        whole = own if own.is_exposed_like(latest) else latest
        early = self._count < _FIRST + bool(self._start)  # a rig does not have the overshoot
        wants_blur = bool(pair and reached and (early or self._due(_BLUR_EVERY, 0)))
        self._count += bool(pair and reached)
        # What was made from a borrowed homography, or for a window near by, stands.
        if prepared and old is not None and reference.cut_for and not stepped:
            shift = separation(homography, old, size_of(reference.image))
            if shift <= 2 and view.is_near(reference.cut_for):
                if pair and wants_blur:
                    self._make(self.time(reference), pair, wants_blur)
                low = view.of(whole)
                motion = low.window @ homography @ np.linalg.inv(prepared.low.window @ old)
                reference.prepared = prepared.moved(motion, low)
                return
        if pair is None or whole is not own:
            pair, wants_blur = self._pair(reference, homography, whole, view), False
        reference.prepared = self._make(self.time(reference), pair, wants_blur) if pair else None
        reference.cut_for, reference.matched_to = view, whole

    def _due(self, every: int, phase: int) -> bool:
        return self._count % every == phase

    def _locate(
        self, reference: Reference, history: History, view: View, reached: bool
    ) -> Pair | None:
        """Find the reference's homography, and lay it over its low frame."""
        whole = history.nearest(self.time(reference))
        due = reached and (self._count < _FIRST or self._due(_REGISTER_EVERY, 1))
        homography, own = self._placement.known(reference, borrow=not due)
        pair = None if homography is None else self._pair(reference, homography, whole, view)
        # A borrowed one is out of date once the camera has turned. With the clocks apart, even its
        # own may have been found against the wrong frame.
        sure = (own and not self.clock_offset) or not reached
        if pair is None or not (sure or pair.agreement() >= _FITS):
            homography = self._placement.register(reference, whole, homography, self.lenses)
            pair = None if homography is None else self._pair(reference, homography, whole, view)
        reference.homography, reference.settled = homography, reached
        if homography is not None:
            self._placement.last = size_of(reference.image), homography
            if reached:
                before = self._clock.offset
                self._clock.update(reference.image, reference.stamp, homography, history)
                if abs(self._clock.offset - before) > _STILL:
                    self._count = 0
                    for other in self.references:
                        if other is not reference:
                            other.unsettle()
        return pair

    def _pair(
        self, reference: Reference, homography: np.ndarray, whole: CameraFrame, view: View
    ) -> Pair | None:
        low, size = view.of(whole), size_of(whole.image)
        part = cut(reference.image, homography, low, size, view.scale, self.lenses)
        # A sliver has no detail, and OpenCV 4.5.4 cannot warp a single pixel.
        return Pair(part, low) if min(size_of(part.image)) >= optics.CELL else None

    def _make(self, time: float, pair: Pair, wants_blur: bool) -> AlignedReference | None:
        apart = abs(pair.low.stamp - time) > _STILL
        if wants_blur or apart:
            pair.follow(self._flow)
        if np.count_nonzero(pair.usable) < _MIN_OVERLAP:
            return None
        # A rig's colours serve until a reference has a low frame of its own moment.
        if not (self._colour and self._start and apart and self._count <= _FIRST + 1):
            self._colour = pair.colour()
        image, to_low, origin = pair.cut
        sharp = self._colour.apply(image)
        measured = pair.blur(sharp) if wants_blur else None
        if measured is not None:
            self._blurs.append(measured[0])
            self._overshoots.append(measured[1])
        blur = self.blur or 0.0
        soft = optics.soften(sharp, blur, pair.density)
        noise = pair.noise(sharp, soft)
        sharp = denoise(sharp, soft, noise) if noise > HARMLESS else sharp
        return AlignedReference(time, sharp, soft, blur, to_low, pair.low, origin)
