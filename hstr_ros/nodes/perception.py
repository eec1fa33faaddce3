"""What the detection and tracking nodes share: their inputs, and giving way to fusion."""

from __future__ import annotations

import time
from typing import Any, Callable

from diagnostic_msgs.msg import DiagnosticStatus
from rclpy.publisher import Publisher
from rclpy.qos_overriding_options import QoSOverridingOptions
from sensor_msgs.msg import CompressedImage, Image

from hstr_ros.nodes.base import HstrNode
from hstr_ros.nodes.detection_messages import Detection2DArray
from hstr_ros.nodes.health import WARN, Rate
from hstr_ros.nodes.inbox import Inbox
from hstr_ros.nodes.publisher import DEPTH
from hstr_ros.nodes.topics import camera_topics
from hstr_ros.nodes.worker import Backlog

IMAGES, DETECTIONS, TRACKS = "hstr/image", "hstr/detections", "hstr/tracks"
MAX_WAIT = 0.1  # seconds that an image may wait for its turn before all but the newest are dropped


def create_output(node: HstrNode, topic: str) -> Publisher:
    options = QoSOverridingOptions.with_default_policies()
    return node.create_publisher(Detection2DArray, topic, DEPTH, qos_overriding_options=options)


class QueuedInbox(Inbox):
    """A topic's messages, kept for a worker. Receiving takes no time, so no publisher waits."""

    def __init__(
        self, node: HstrNode, kind: type, topic: str, wake: Callable[[], None], max_wait: float
    ) -> None:
        self._wake, self._max_wait = wake, max_wait
        self._waiting: Backlog[Any] = Backlog(round(80 * max_wait))
        super().__init__(node, kind, topic, self._keep)

    @classmethod
    def of_images(cls, node: HstrNode, wake: Callable[[], None]) -> QueuedInbox:
        topics = camera_topics(node, IMAGES, "raw")
        return cls(
            node, CompressedImage if topics.compressed else Image, topics.image, wake, MAX_WAIT
        )

    def take(self) -> Any:
        return self._waiting.take(time.monotonic())

    def report(self, name: str, remedy: str, silent_level: bytes = WARN) -> DiagnosticStatus:
        return self.diagnose(name, remedy, silent_level, dropped=self._waiting.dropped)

    def _keep(self, message: Any) -> None:
        self._waiting.put(message, self.arrival + self._max_wait)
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
