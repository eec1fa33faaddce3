"""One camera's recent references."""

from __future__ import annotations

import statistics
from collections import deque
from dataclasses import dataclass

import numpy as np

from hstr_ros.core.frames import SAME_TIME, CameraFrame, History
from hstr_ros.core.match import Match

MAX_REFERENCES, MIN_REFERENCES, MAX_BYTES = 8, 3, 96 * 2**20
_LONGEST_PERIOD = 60  # seconds; a longer gap is a pause or a wrong stamp
_STILL = 0.7  # the score of a match between two low frames, above which the view has not moved


@dataclass(frozen=True, eq=False)
class Reference:
    image: np.ndarray
    stamp: float  # on its own camera's clock
    arrival: int  # how many low frames had been fused when it came


class ReferenceCache:
    """Asking it changes nothing. `offset` is the seconds by which the camera's clock is ahead."""

    def __init__(self) -> None:
        self.references: list[Reference] = []
        self.frozen = False  # the camera stamps one picture anew, while the view moves on
        self._first_seen: CameraFrame | None = None  # the low frame of a repeated picture's time
        self._gaps: deque[float] = deque(maxlen=5)

    @property
    def period(self) -> float:
        """The usual seconds between references, or 0 while that is unknown."""
        return statistics.median_low(self._gaps) if self._gaps else 0.0

    def add(self, reference: Reference, history: History, offset: float) -> None:
        """If it is full, evict the one that is farthest from the low camera's time."""
        last = self.references[-1] if self.references else None
        repeats = self._repeats(reference, last)
        self._first_seen = self._first_seen if repeats else None
        self.frozen = repeats and self._view_has_moved(history, offset)
        if self.frozen:
            return
        if last and 0 < reference.stamp - last.stamp <= _LONGEST_PERIOD:
            self._gaps.append(reference.stamp - last.stamp)
        now = history.latest.stamp + offset if history.latest else reference.stamp
        others = [each for each in self.references if each.stamp != reference.stamp]
        room = min(MAX_REFERENCES, max(MIN_REFERENCES, MAX_BYTES // reference.image.nbytes))
        kept = sorted(others, key=lambda each: abs(each.stamp - now))[: room - 1]
        self.references = [*(each for each in others if each in kept), reference]

    def keep_since(self, arrival: int) -> None:
        self.references = [each for each in self.references if each.arrival >= arrival]
        self._first_seen = None

    def around(self, stamp: float, max_age: float) -> list[list[Reference]]:
        """Those up to a stamp on its own clock, and those after it, each with the nearest first.

        With one of that very moment, the later ones have nothing to add.
        """
        near = [each for each in self.references if abs(each.stamp - stamp) <= max_age]
        near.sort(key=lambda each: (abs(each.stamp - stamp), -each.arrival))
        earlier = [each for each in near if each.stamp <= stamp + SAME_TIME]
        if earlier and earlier[0].stamp >= stamp - SAME_TIME:
            return [near]
        return [earlier, [each for each in near if each not in earlier]]

    def _repeats(self, reference: Reference, last: Reference | None) -> bool:
        steps = 16, 1  # the first settles it quickly
        if not last or reference.stamp <= last.stamp:
            return False
        return all(np.array_equal(reference.image[::n], last.image[::n]) for n in steps)

    def _view_has_moved(self, history: History, offset: float) -> bool:
        if not history.latest:
            return False
        self._first_seen = self._first_seen or history.nearest(self.references[-1].stamp - offset)
        if self._first_seen.grey.shape != history.latest.grey.shape:
            return True
        match = Match(self._first_seen.grey, history.latest.grey)
        return match.is_textured and match.score() < _STILL
