"""The annotated preview. Nothing is drawn or compressed unless someone listens."""

from __future__ import annotations

import math
import time

import numpy as np
from sensor_msgs.msg import CompressedImage
from std_msgs.msg import Header

from hstr_ros.nodes.base import HstrNode
from hstr_ros.nodes.publisher import to_jpeg_message
from hstr_ros.perception import Detections
from hstr_ros.perception.drawing import annotate

TOPIC = "hstr/preview/compressed"
SETTINGS = "preview_rate", "preview_width"


class Preview:
    def __init__(self, node: HstrNode) -> None:
        self.made = 0
        self._node = node
        self._publisher = node.create_publisher(CompressedImage, TOPIC, 2)
        self._due = -math.inf

    @property
    def alone(self) -> bool:
        """Whether no other node offers a preview."""
        return bool(self._node.count_publishers(self._node.resolve_topic_name(TOPIC)) <= 1)

    def show(self, header: Header, image: np.ndarray, found: Detections) -> None:
        now = time.monotonic()
        if now < self._due or not self._publisher.get_subscription_count():
            return
        period = 1 / self._node.setting("preview_rate")
        self._due = max(self._due + period, now + period / 2)
        picture = annotate(image, found, self._node.setting("preview_width"))
        self._publisher.publish(to_jpeg_message(header, picture))
        self.made += 1
