"""Each reference with the low frame that is nearest in time."""

from __future__ import annotations

import math
from collections import deque
from typing import Callable

from message_filters import ApproximateTimeSynchronizer, SimpleFilter

from hstr_ros.nodes.camera import Capture

MAX_WAITING = 8  # references


class Pairing:
    """The synchronizer pairs at once with whatever it has, though the next low frame may be nearer.

    So a reference goes in only when a low frame at or after its stamp is in.
    """

    def __init__(
        self, queue_size: int, slop: float, callback: Callable[[Capture, Capture], None]
    ) -> None:
        self.unpaired = 0
        self._references, self._lows = SimpleFilter(), SimpleFilter()
        synchronizer = ApproximateTimeSynchronizer([self._references, self._lows], queue_size, slop)
        synchronizer.registerCallback(callback)
        self._queued_references, self._queued_lows = synchronizer.queues
        self._slop = slop
        self._waiting: deque[Capture] = deque(maxlen=MAX_WAITING)
        self._low_stamp = -math.inf

    def add_low(self, low: Capture) -> None:
        if low.stamp < self._low_stamp - self._slop:
            self._queued_lows.clear()  # after a jump back, a full queue would evict each new frame
        self._low_stamp = low.stamp
        if low.stamp >= 0:  # the synchronizer refuses others
            self._lows.signalMessage(low)
        self._release(low.stamp)

    def add_reference(self, reference: Capture) -> None:
        if reference.stamp < 0:
            self.unpaired += 1
            return
        self.unpaired += len(self._waiting) == MAX_WAITING
        self._waiting.append(reference)
        self._release(self._low_stamp)

    def flush(self) -> None:
        """Make do with the low frames at hand, since no more are coming."""
        self._release(self._low_stamp + self._slop)

    def _release(self, until: float) -> None:
        for _ in range(len(self._waiting)):
            reference = self._waiting.popleft()
            if reference.stamp > until:
                self._waiting.append(reference)
                continue
            self._references.signalMessage(reference)
            # It has had its best chance. Left there, it would pair with a wrong frame after a jump.
            self.unpaired += len(self._queued_references)
            self._queued_references.clear()
