"""Read a little ahead in a recording, to find each reference's own low frame.

This only marks the pictures. They go on in the order of recording, so no Fuser looks ahead.
"""

from __future__ import annotations

from collections import defaultdict, deque
from dataclasses import dataclass, field
from typing import Iterable, Iterator

import cv2

from hstr_ros.core.frames import CameraFrame, History
from hstr_ros.evaluation.holdout import Truth
from hstr_ros.evaluation.tallies import Gaps, Reasons, Series
from hstr_ros.evaluation.validator import HoldOutValidator
from hstr_ros.fusion.pipeline import Picture
from hstr_ros.fusion.timeline import Entry, Timeline
from hstr_ros.registration.clock import Clock

AHEAD = 1.5  # seconds, by which a reference and its low frame may arrive apart
MAX_PICTURES, MAX_BYTES = 512, 2**28  # that are read ahead
NEAR = 0.75  # of the low camera's period: how far from its low frame a reference may be taken


@dataclass(eq=False)
class PairedPicture:
    """A picture, and what is known of it."""

    picture: Picture
    index: int  # how many low frames came before it
    time: float  # seconds from the start of the recording
    stamp: float  # on the timeline, which mends bad stamps
    frame: PairedPicture | None = None  # of a reference: the low frame taken with it
    pair_number: int | None = None  # of a low frame: how many before it were paired
    cameras: set[str] = field(default_factory=set)  # of a low frame: whose those are
    truths: list[Truth] = field(default_factory=list)  # of a low frame: those fit to be its truth
    low: CameraFrame | None = None


class ReferencePairing:
    """Also keeps the figures of the recording: its gaps, and how well it registers."""

    def __init__(self, period: float, low_frames: int) -> None:
        self.period = period
        self.skipped = Reasons()
        self.gaps: dict[str | None, Gaps] = defaultdict(Gaps)
        self.registration: dict[str, Series] = defaultdict(lambda: Series(low_frames))
        self.clocks: dict[str, Clock] = defaultdict(Clock)
        self._validators: dict[str, HoldOutValidator] = defaultdict(HoldOutValidator)
        self._timeline, self._history = Timeline(), History()
        self._ahead: deque[PairedPicture] = deque()
        self._unpaired: list[PairedPicture] = []
        self._epoch = self._pairs = 0

    def steps(self, pictures: Iterable[Picture]) -> Iterator[PairedPicture]:
        """The pictures, each after `AHEAD` more seconds have been read."""
        start, lows = None, 0
        for picture in pictures:
            arrival = picture.stamp if picture.arrival is None else picture.arrival
            start = arrival if start is None else start
            step = PairedPicture(picture, lows, arrival - start, picture.stamp)
            lows += picture.camera is None
            self._ahead.append(step)
            for entry in self._timeline.add(picture.camera, picture.stamp, step.time, step):
                if entry.item is step:
                    self._place(step, entry)
            self._unpaired = [each for each in self._unpaired if not self._pair(each, wait=True)]
            while self._ahead and self._is_full(lows):
                yield self._leave()
        while self._ahead:
            yield self._leave()

    def _place(self, step: PairedPicture, entry: Entry) -> None:
        step.stamp, image = entry.time, step.picture.image
        if not entry.invalid:
            self.gaps[entry.camera].add(entry.time, step.time)
        if entry.camera is not None:
            self._unpaired.append(step)
        elif not entry.invalid:
            if entry.epoch != self._epoch:
                self._epoch, self._history = entry.epoch, History()
            step.low = CameraFrame(image, cv2.cvtColor(image, cv2.COLOR_BGR2GRAY), entry.time)
            self._history.add(step.low)

    def _is_full(self, lows: int) -> bool:
        return (
            (lows - self._ahead[0].index) * self.period > max(AHEAD, 2.5 * self.period)
            or len(self._ahead) > MAX_PICTURES
            or sum(step.picture.image.nbytes for step in self._ahead) > MAX_BYTES
        )

    def _leave(self) -> PairedPicture:
        step = self._ahead[0]
        if step in self._unpaired:
            self._unpaired.remove(step)
            if not self._pair(step, wait=False):
                self.skipped.add("no low frame was taken with it")
        return self._ahead.popleft()

    def _pair(self, reference: PairedPicture, wait: bool) -> bool:
        camera = reference.picture.camera or ""
        clock = self.clocks[camera]
        stamp = reference.stamp - clock.offset
        if not self._history.frames or (wait and not self._history.has_reached(stamp)):
            return False
        near = [
            step
            for step in self._ahead
            if abs(step.stamp - stamp) <= NEAR * self.period and step.low in self._history.frames
        ]
        if not near:
            return False
        frame = min(near, key=lambda step: abs(step.stamp - stamp))
        if wait and camera in frame.cameras:  # it may be the first of a new epoch
            return False
        reference.frame = frame
        frame.cameras.add(camera)
        if frame.pair_number is None:
            frame.pair_number, self._pairs = self._pairs, self._pairs + 1

        image, validator = reference.picture.image, self._validators[camera]
        lenses = reference.picture.lens, frame.picture.lens
        truth = validator.truth_for(image, frame.picture.image, lenses)
        if isinstance(truth, str):
            self.skipped.add(truth)
        else:
            frame.truths.append(truth)
        found = validator.registration
        if found:
            clock.update(image, reference.stamp, found.homography, self._history)
        values = {
            ("quality", ""): found.quality if found else 0.0,
            ("registered", ""): float(bool(found and not found.stale)),
        }
        self.registration[camera].add(frame.index, frame.time, values)
        return True
