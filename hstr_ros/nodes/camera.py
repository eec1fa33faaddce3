"""One camera's topics, as decoded pictures and a report on its health."""

from __future__ import annotations

import time
from collections import deque
from typing import Any, Callable

from diagnostic_msgs.msg import DiagnosticStatus
from rclpy.qos import qos_profile_sensor_data
from sensor_msgs.msg import CameraInfo, CompressedImage, Image
from std_msgs.msg import Header

from hstr_ros.core.camera_info import describes
from hstr_ros.core.images import size_of
from hstr_ros.fusion.pipeline import Picture
from hstr_ros.nodes.base import HstrNode
from hstr_ros.nodes.health import ERROR, OK, WARN, Faults, Rate
from hstr_ros.nodes.inbox import Inbox
from hstr_ros.nodes.topics import SUFFIX, camera_topics
from hstr_ros.nodes.worker import Backlog
from hstr_ros.recordings.cameras import LOSS_REMEDY, TOLERATED_LOSS
from hstr_ros.recordings.decode import decode, stamp_seconds
from hstr_ros.registration.lens import Lens

LARGE = 2**19  # bytes: all the shared memory that Fast DDS gives a publisher by default
SLOW = 0.015  # seconds of processor time to decode; a 4K JPEG takes several frame periods


class Camera(Inbox):
    """Calls back on the executor's thread with Pictures, whose origin is the message's header.

    References that are slow to decode are decoded on a thread, so that low frames do not wait.
    """

    def __init__(self, node: HstrNode, name: str, callback: Callable[[Picture], None]) -> None:
        self.name, self._deliver = name, callback
        self._bytes, self._slow = 0, False
        self._loss_rate, self._bad_infos = Rate(), Faults(node.get_logger())
        self._infos: deque[CameraInfo] = deque(maxlen=128)
        self._undecoded: Backlog[tuple[Any, float]] = Backlog(2)
        self._decoded: Backlog[Picture] = Backlog(2)
        self._decoder = node.create_worker(self._decode_next)
        self._hand_over = node.create_guard_condition(self._deliver_decoded)
        topics = camera_topics(node, f"{name}/image_raw", node.setting("image_transport"))
        node.create_subscription(CameraInfo, topics.info, self._add_info, qos_profile_sensor_data)
        kind = CompressedImage if topics.compressed else Image
        super().__init__(node, kind, topics.image, self._add_image)

    def offset_from(self, other: Camera) -> float:
        """Seconds by which this camera's stamps are ahead of the other's, as frames arrive."""
        if self.cadence.stamp is None or other.cadence.stamp is None:
            return 0.0
        return (self.cadence.stamp - self.arrival) - (other.cadence.stamp - other.arrival)

    def info_for(self, header: Header) -> CameraInfo | None:
        """The frame's own info, since a zoom lens changes it, or else the latest."""
        infos = self._infos.copy()  # a worker may call this
        own = (info for info in infos if info.header.stamp == header.stamp)
        return next(own, infos[0] if infos else None)

    def report(self) -> DiagnosticStatus:
        return self.diagnose(
            f"{self.name} camera",
            self._silence_remedy(),
            ERROR if self.name == "low" else WARN,
            lost=self._all_lost,
            undecoded=self._undecoded.dropped + self._decoded.dropped,
            seconds_since_frame=time.monotonic() - self.arrival,
        )

    @property
    def _all_lost(self) -> int:
        # The middleware misses losses before it, and stamps miss a loss of every second frame.
        return max(self.lost, self.cadence.missing)

    def _reception(self, rate: float) -> tuple[bytes, str]:
        loss_rate = self._loss_rate.update(self._all_lost)
        if bad_info := self._bad_infos.recent():
            return WARN, bad_info
        if loss_rate > TOLERATED_LOSS * (rate + loss_rate):
            share = loss_rate / (rate + loss_rate)
            return WARN, f"{self.topic} loses {share:.0%} of its frames: {LOSS_REMEDY}"
        if self._bytes > LARGE:  # nothing may show that every second frame is lost
            return OK, f"receiving {self.topic} at {rate:.1f} Hz; if that is too few, {LOSS_REMEDY}"
        return super()._reception(rate)

    def _silence_remedy(self) -> str:
        if self.publishers:
            return (
                f"it has a publisher, so check the camera; if its frames are large, {LOSS_REMEDY}"
            )
        if self._node.count_publishers(self.topic + SUFFIX):
            return "it is only published compressed, so set image_transport to compressed"
        return f"start the camera driver, or remap {self.name}/image_raw to its topic"

    def _add_info(self, info: CameraInfo) -> None:
        self._infos.appendleft(info)

    def _add_image(self, message: Any) -> None:
        self._bytes = len(message.data)
        if self._slow and self.name != "low":
            self._undecoded.put((message, self.arrival))
            self._decoder.wake()
        else:
            self._deliver(self._decode(message, self.arrival))

    def _decode_next(self) -> bool:
        waiting = self._undecoded.take(0)
        if waiting:
            with self.faults.guard(f"a message on {self.topic}"):
                self._decoded.put(self._decode(*waiting))
                self._hand_over.trigger()
        return bool(waiting)

    def _deliver_decoded(self) -> None:
        for picture in self._decoded.take_while():
            with self.faults.guard(f"a message on {self.topic}"):
                self._deliver(picture)

    def _decode(self, message: Any, arrival: float) -> Picture:
        start = time.thread_time()
        image = decode(message)
        self._slow = time.thread_time() - start > SLOW
        header, size = message.header, size_of(image)
        info = self.info_for(header)
        if info and not describes(info, size):
            self._bad_infos.add(
                f"the CameraInfo for {self.topic} says {info.width}x{info.height}, which does not "
                f"fit its {size[0]}x{size[1]} images: calibrate the camera at the size in use"
            )
        camera = None if self.name == "low" else self.name
        lens = Lens.from_info(info, size)
        return Picture(camera, stamp_seconds(header), image, header, arrival, lens)
