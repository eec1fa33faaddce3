"""What the detection and tracking nodes share: their inputs, and giving way to fusion."""

from __future__ import annotations

import time
from typing import Any, Callable

from diagnostic_msgs.msg import DiagnosticStatus
from rclpy.publisher import Publisher
from rclpy.qos_overriding_options import QoSOverridingOptions
from sensor_msgs.msg import CompressedImage, Image

from hstr_ros.nodes.base import HstrNode
from hstr_ros.nodes.camera import Cadence
from hstr_ros.nodes.detection_messages import Detection2DArray
from hstr_ros.nodes.health import OK, WARN, Faults, Rate, status
from hstr_ros.nodes.publisher import DEPTH
from hstr_ros.nodes.subscription import ImageSubscription
from hstr_ros.nodes.topics import camera_topics
from hstr_ros.nodes.worker import Backlog
from hstr_ros.recordings.decode import stamp_seconds

IMAGES, DETECTIONS, TRACKS = "hstr/image", "hstr/detections", "hstr/tracks"
MAX_WAIT = 0.1  # seconds that an image may wait for its turn before all but the newest are dropped


def create_output(node: HstrNode, topic: str) -> Publisher:
    options = QoSOverridingOptions.with_default_policies()
    return node.create_publisher(Detection2DArray, topic, DEPTH, qos_overriding_options=options)


class Inbox:
    """A topic's messages, kept for a worker. Receiving takes no time, so no publisher waits."""

    def __init__(
        self, node: HstrNode, kind: type, topic: str, wake: Callable[[], None], max_wait: float
    ) -> None:
        self.topic = node.resolve_topic_name(topic)
        self.faults = Faults(node.get_logger())
        self.received = 0
        self._wake, self._max_wait = wake, max_wait
        self._waiting: Backlog[Any] = Backlog(round(80 * max_wait))
        self._cadence, self._rate = Cadence(), Rate()
        self._arrival = time.monotonic()
        ImageSubscription(node, kind, topic, self._receive)

    @classmethod
    def of_images(cls, node: HstrNode, wake: Callable[[], None]) -> Inbox:
        topics = camera_topics(node, IMAGES, "raw")
        return cls(
            node, CompressedImage if topics.compressed else Image, topics.image, wake, MAX_WAIT
        )

    @property
    def silent(self) -> bool:
        return time.monotonic() - self._arrival > self._cadence.silence

    def take(self) -> Any:
        return self._waiting.take(time.monotonic())

    def diagnose(self, name: str, remedy: str, silent_level: bytes = WARN) -> DiagnosticStatus:
        if fault := self.faults.recent():
            level, message = WARN, fault
        elif self.silent:
            level, message = silent_level, f"nothing on {self.topic}: {remedy}"
        else:
            level, message = OK, f"{'receiving' if self.received else 'waiting for'} {self.topic}"
        values = {
            "topic": self.topic,
            "rate_hz": self._rate.update(self.received),
            "received": self.received,
            "dropped": self._waiting.dropped,
            "bad": self.faults.count,
            "last_fault": self.faults.last,
        }
        return status(name, level, message, values)

    def _receive(self, message: Any) -> None:
        self._arrival = time.monotonic()
        self.received += 1
        self._cadence.add(stamp_seconds(message.header))
        self._waiting.put(message, self._arrival + self._max_wait)
        self._wake()


class Work:
    """Counts the frames that a worker has finished, for a report."""

    def __init__(self) -> None:
        self._frames = self._objects = self._microseconds = 0
        self._frame_rate, self._load = Rate(), Rate()

    def add(self, start: float, objects: int) -> None:
        self._frames, self._objects = self._frames + 1, objects
        self._microseconds += round(1e6 * (time.monotonic() - start))

    def values(self) -> dict[str, Any]:
        rate, load = self._frame_rate.update(self._frames), self._load.update(self._microseconds)
        return {
            "published": self._frames,
            "rate_hz": rate,
            "ms_per_frame": load / rate / 1000 if rate else 0.0,
            "objects": self._objects,
        }
