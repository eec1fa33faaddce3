"""The stamp filter: each frame's time, whatever its stamp says, and the order to fuse them in.

Normally a frame's time is its stamp. While stamps stand still, times of arrival replace them. A
stamp that leaps is invalid unless the next frame confirms it, so one wild stamp costs one frame.
When time really goes back, as in a looping bag, a new epoch starts.
"""

from __future__ import annotations

from collections import Counter
from typing import Any, NamedTuple

from hstr_ros.fusion.lookahead import LookAhead

LEAP = 0.4  # seconds. Frames out of order go back by less, and lost ones go forward by less.
UNSET = 10.0  # seconds of low stamps, after which a reference stamped zero was not stamped at all


class Entry(NamedTuple):
    """An item with its place in time."""

    item: Any
    camera: str | None  # None for the low camera
    time: float
    epoch: int  # nothing of an earlier epoch applies to it
    invalid: str = ""  # why its stamp is invalid, so that it cannot be fused


class _Reference(NamedTuple):
    item: Any
    stamp: float
    time: float
    went_back: bool


class Timeline:
    """Takes frames as they arrive, and gives them back when they are due.

    A low frame waits up to `max_delay` seconds for a later reference.
    """

    def __init__(self, max_delay: float = 0) -> None:
        self.waiting: LookAhead[Entry] = LookAhead(max_delay)
        self.offsets: dict[str, float] = {}  # seconds by which each camera's stamps are ahead
        self.faults: Counter[str] = Counter()  # unstamped, out_of_order, leaps and restarts
        self.epoch = 0
        self._references: dict[str, _Reference] = {}  # each camera's last
        self._first: float | None = None  # low stamp, to which a looping bag comes back
        self._stamp = 0.0  # the last low frame's
        self._stuck = 0  # low frames in a row that have repeated it
        self._time = self._arrival = self._step = 0.0  # of the last one with a valid stamp

    def add(self, camera: str | None, stamp: float, arrival: float, item: Any) -> list[Entry]:
        """What is due now. `arrival` is seconds on any clock that does not go back."""
        if camera is None:
            due = self._add_low(stamp, arrival, item)
        else:
            due = [self._add_reference(camera, stamp, arrival, item)]
        return due + self.waiting.ready()

    def flush(self) -> list[Entry]:
        return self.waiting.flush()

    def time_of(self, camera: str, stamp: float) -> float:
        """The time that was given to a recent reference."""
        last = self._references.get(camera)
        return last.time if last and last.stamp == stamp else stamp

    def _add_reference(self, camera: str, stamp: float, arrival: float, item: Any) -> Entry:
        last, time = self._references.get(camera), stamp
        unset = stamp == 0 and (self._time > UNSET or (last is not None and last.stamp == 0))
        if self._stuck > 1 or unset:
            time = self._time + min(max(arrival - self._arrival, 0), self._step)
            time += self.offsets.get(camera, 0)
        self.faults["unstamped"] += unset
        went_back = last is not None and stamp < last.stamp
        self._references[camera] = _Reference(item, stamp, time, went_back)
        return self._release(camera, time, item)

    def _release(self, camera: str, time: float, item: Any) -> Entry:
        self.waiting.add_reference(time - self.offsets.get(camera, 0), camera)
        return Entry(item, camera, time, self.epoch)

    def _add_low(self, stamp: float, arrival: float, item: Any) -> list[Entry]:
        if self._first is None:
            self._first, self._stamp, self._time, self._arrival = stamp, stamp - 1, stamp, arrival
        last, self._stamp = self._stamp, stamp
        self._stuck = self._stuck + 1 if stamp == last else 0
        elapsed = max(arrival - self._arrival, 0)
        time = self._time + min(elapsed, LEAP) if self._stuck else stamp
        step, due = time - self._time, []
        looped = step < 0 and stamp == self._first
        leapt = not -LEAP <= step <= LEAP + max(elapsed, 2 * self._step)
        self.faults["unstamped"] += stamp == last
        if looped or leapt:
            if not (looped or 0 < stamp - last < abs(step)):
                self.faults["leaps"] += 1
                invalid = f"its stamp is {step:+.1f} s from the last frame's"
                self.waiting.add_low(self._time, Entry(item, None, stamp, self.epoch, invalid))
                return []
            if step < 0:
                self._first = stamp if looped else last
                due = self._restart(stamp)
            step = stamp - last
        elif step < 0 and stamp < last:
            self.faults["out_of_order"] += 1
        self._time, self._arrival, self._step = time, arrival, step if step > 0 else self._step
        self.waiting.add_low(time, Entry(item, None, time, self.epoch))
        return due

    def _restart(self, stamp: float) -> list[Entry]:
        """End the epoch. A reference that came ahead of the next one's frames is given again."""
        due = self.waiting.flush()
        self.waiting = LookAhead(self.waiting.max_delay)
        self.epoch += 1
        self.faults["restarts"] += 1
        self._references = {
            camera: last._replace(time=last.stamp, went_back=False)
            for camera, last in self._references.items()
            if last.went_back or last.stamp - self.offsets.get(camera, 0) <= stamp
        }
        return due + [
            self._release(c, last.time, last.item) for c, last in self._references.items()
        ]
