"""What the detection and tracking nodes share: their topics, and counting their work."""

from __future__ import annotations

import time
from typing import Any, Callable

from sensor_msgs.msg import CompressedImage, Image

from hstr_ros.nodes.base import HstrNode
from hstr_ros.nodes.health import Rate
from hstr_ros.nodes.inbox import Inbox
from hstr_ros.nodes.topics import camera_topics

IMAGES, DETECTIONS, TRACKS = "hstr/image", "hstr/detections", "hstr/tracks"


def image_inbox(node: HstrNode, callback: Callable[[Any], None]) -> Inbox:
    topics = camera_topics(node, IMAGES, "raw")
    return Inbox(node, CompressedImage if topics.compressed else Image, topics.image, callback)


class WorkMeter:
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
