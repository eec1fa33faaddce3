"""The time between frames, from stamps that cannot always be believed."""

from __future__ import annotations

import math

from hstr_ros.errors import HstrError

RESTART = 0.5  # seconds by which stamps must go back to count as a new recording
MAX_LATE = 3  # frames in a row; more than that is a short loop, not disorder


class FrameInterval:
    def __init__(self) -> None:
        self.period = 1 / 30  # the last step that the stamps gave
        self.stamp: float | None = None  # the newest
        self._late = 0
        self._assumed = 0.0  # seconds counted since the last stamp that advanced

    def step(self, stamp: float) -> float:
        """Seconds since the newest frame: negative for a late one, infinite at a new start.

        A stamp that is zero or repeated counts as one more period.
        """
        if not math.isfinite(stamp):
            raise HstrError(f"the stamp is {stamp!r}: give a finite number of seconds")
        if self.stamp is None:
            self.stamp = stamp
            return math.inf
        step = stamp - self.stamp
        if step == 0 or (stamp == 0 and step < -1e6):  # far from the start of a recording
            self._assumed += self.period
            return self.period
        if -RESTART < step < 0 and self._late < MAX_LATE:
            self._late += 1
            return step
        frames = 1 + self._assumed / self.period
        left = max(step - self._assumed, step / frames / 2)
        self.stamp, self._late, self._assumed = stamp, 0, 0.0
        if 1e-3 < step / frames < RESTART:
            self.period = step / frames
        return left if step > 0 else math.inf
