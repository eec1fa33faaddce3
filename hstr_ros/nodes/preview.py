"""The annotated preview. Nothing is kept, drawn or compressed unless someone listens."""

from __future__ import annotations

import math
import time
from collections import deque
from typing import Any

import cv2
from sensor_msgs.msg import CompressedImage

from hstr_ros.nodes.base import HstrNode
from hstr_ros.perception import Detections
from hstr_ros.perception.drawing import annotate
from hstr_ros.recordings.decode import decode

TOPIC = "hstr/preview/compressed"
SETTINGS = "preview_rate", "preview_width"
QUALITY = 80
MAX_KEPT, MAX_BYTES = 90, 2**27  # of the images that wait for their detections


class Preview:
    def __init__(self, node: HstrNode) -> None:
        self.made = 0
        self._node = node
        self._publisher = node.create_publisher(CompressedImage, TOPIC, 2)
        self._images: deque[Any] = deque(maxlen=MAX_KEPT)
        self._due = -math.inf

    @property
    def alone(self) -> bool:
        """Whether no other node offers a preview."""
        return bool(self._node.count_publishers(self._node.resolve_topic_name(TOPIC)) <= 1)

    def keep(self, image: Any) -> None:
        """Hold an image message until its boxes are known."""
        if not self._publisher.get_subscription_count():
            self._images.clear()
            return
        while len(self._images) * len(image.data) > MAX_BYTES:
            self._images.popleft()
        self._images.append(image)

    def show(self, stamp: Any, found: Detections) -> None:
        """Draw on the image with that stamp or, if it has gone, on the newest."""
        now, images = time.monotonic(), self._images
        if not images:
            return
        image = next((each for each in reversed(images) if each.header.stamp == stamp), images[-1])
        while images[0] is not image:
            images.popleft()
        if now < self._due or not self._publisher.get_subscription_count():
            return
        period = 1 / self._node.setting("preview_rate")
        self._due = max(self._due + period, now + period / 2)
        picture = annotate(decode(image), found, self._node.setting("preview_width"))
        message = CompressedImage(header=image.header, format="bgr8; jpeg compressed bgr8")
        jpeg = cv2.imencode(".jpg", picture, [cv2.IMWRITE_JPEG_QUALITY, QUALITY])[1]
        message.data.frombytes(jpeg.tobytes())
        self._publisher.publish(message)
        self.made += 1
