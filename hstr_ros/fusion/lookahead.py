"""Delay low frames until a later reference has come, so that they fuse from both sides."""

from __future__ import annotations

import math
from collections import deque
from typing import Generic, TypeVar

from hstr_ros.errors import HstrError

Item = TypeVar("Item")

MAX_HELD = 256  # frames; reached only when stamps stand still or max_delay is many seconds
GONE = 2.5  # seconds without a reference, after which its camera is not waited for


class LookAhead(Generic[Item]):
    """A queue that runs on stamps alone, so a bag and a flight give the same order.

    Use a new one when time goes back, as `Timeline` does.
    """

    def __init__(self, max_delay: float) -> None:
        if not 0 <= max_delay < math.inf:
            raise HstrError(f"max_delay is {max_delay}: give a number of seconds, 0 or more")
        self.max_delay = max_delay
        self._held: deque[tuple[float, Item]] = deque()
        self._references: dict[str, float] = {}

    def add_low(self, stamp: float, item: Item) -> None:
        self._held.append((stamp, item))

    def add_reference(self, stamp: float, camera: str = "reference") -> None:
        self._references[camera] = stamp

    def ready(self) -> list[Item]:
        """The items that have a later reference from each camera, or have waited long enough."""
        due = []
        if self._held:
            now = self._held[-1][0]
            live = (stamp for stamp in self._references.values() if stamp > now - GONE)
            until = max(min(live, default=-math.inf), now - self.max_delay)
            while self._held and (self._held[0][0] <= until or len(self._held) > MAX_HELD):
                due.append(self._held.popleft()[1])
        return due

    def flush(self) -> list[Item]:
        rest = [item for _, item in self._held]
        self._held.clear()
        return rest
