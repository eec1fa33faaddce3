"""An outgoing image stream."""

from __future__ import annotations

from functools import partial
from typing import Any, Mapping

import numpy as np
from cv_bridge import CvBridge
from rclpy.node import Node
from rclpy.qos_overriding_options import QoSOverridingOptions
from sensor_msgs.msg import CameraInfo, CompressedImage, Image
from std_msgs.msg import Header

from hstr_ros.nodes.topics import camera_topics

DEPTH = 10


class CameraPublisher:
    """Publishes each image with a CameraInfo that has the same header. Both are reliable."""

    def __init__(self, node: Node, topic: str, transport: str = "raw") -> None:
        topics = camera_topics(node, topic, transport)
        self._compressed = topics.compressed
        self._bridge = CvBridge()
        options = QoSOverridingOptions.with_default_policies()
        create = partial(node.create_publisher, qos_profile=DEPTH, qos_overriding_options=options)
        kind = CompressedImage if topics.compressed else Image
        self._images = create(kind, topics.image)
        self._infos = create(CameraInfo, topics.info)

    def publish(self, header: Header, image: np.ndarray, info: Mapping[str, Any]) -> None:
        if self._compressed:
            message = self._bridge.cv2_to_compressed_imgmsg(image)
            message.format = "bgr8; jpeg compressed bgr8"
        else:
            message = self._bridge.cv2_to_imgmsg(image, "bgr8")
        message.header = header
        self._infos.publish(CameraInfo(header=header, **info))
        self._images.publish(message)
