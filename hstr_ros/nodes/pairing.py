"""Each reference with the low frame that is nearest in time."""

from __future__ import annotations

import math
from collections import deque
from typing import Callable, NamedTuple

from message_filters import ApproximateTimeSynchronizer, SimpleFilter
from rclpy.time import Time
from std_msgs.msg import Header

from hstr_ros.fusion.pipeline import Picture
from hstr_ros.fusion.timeline import Timeline

MAX_WAITING = 8  # references
CAMERA = "reference"


class Stamped(NamedTuple):
    """A picture, as the synchronizer sees it: with its time on the low camera's clock."""

    header: Header
    time: float
    picture: Picture


class Pairing:
    """The synchronizer pairs at once with whatever it has, though the next low frame may be nearer.

    So a reference goes in only when a low frame at or after its stamp is in.
    """

    def __init__(
        self, queue_size: int, slop: float, callback: Callable[[Picture, Picture], None]
    ) -> None:
        self.unpaired = 0
        self.offset = 0.0  # seconds by which the references' stamps are ahead
        self._timeline = Timeline()
        self._waiting: deque[Stamped] = deque(maxlen=MAX_WAITING)
        self._low_time, self._epoch = -math.inf, 0
        self.limits = queue_size, slop
        self._references, self._lows = SimpleFilter(), SimpleFilter()
        synchronizer = ApproximateTimeSynchronizer([self._references, self._lows], queue_size, slop)
        synchronizer.registerCallback(lambda sharp, low: callback(sharp.picture, low.picture))
        self._queued_references, self._queued_lows = synchronizer.queues
        self._slop = slop

    def add_low(self, low: Picture) -> None:
        self._add(None, low)

    def add_reference(self, reference: Picture) -> None:
        self._timeline.offsets[CAMERA] = self.offset
        self._add(CAMERA, reference)

    def flush(self) -> None:
        """Make do with the low frames at hand, since no more are coming."""
        self._release(self._low_time + self._slop)

    def _add(self, camera: str | None, picture: Picture) -> None:
        for entry in self._timeline.add(camera, picture.stamp, picture.arrival or 0, picture):
            if entry.epoch != self._epoch:  # a full queue would evict each new frame
                self._queued_lows.clear()
                self._waiting.clear()
                self._low_time, self._epoch = -math.inf, entry.epoch
            time = entry.time - (self.offset if entry.camera else 0)
            if entry.invalid or not 0 <= time < 2**31:  # a header holds no others
                self.unpaired += bool(entry.camera)
                continue
            timed = Stamped(Header(stamp=Time(seconds=time).to_msg()), time, entry.item)
            if entry.camera:
                self.unpaired += len(self._waiting) == MAX_WAITING
                self._waiting.append(timed)
            else:
                self._low_time = time
                self._lows.signalMessage(timed)
            self._release(self._low_time)

    def _release(self, until: float) -> None:
        for _ in range(len(self._waiting)):
            reference = self._waiting.popleft()
            if reference.time > until:
                self._waiting.append(reference)
                continue
            self._references.signalMessage(reference)
            # It has had its best chance. Left there, it would pair with a wrong frame after a jump.
            self.unpaired += len(self._queued_references)
            self._queued_references.clear()
