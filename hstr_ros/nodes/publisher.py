"""Outgoing images."""

from __future__ import annotations

from typing import Any, Mapping

import numpy as np
from cv_bridge import CvBridge
from rclpy.node import Node
from rclpy.publisher import Publisher
from rclpy.qos_overriding_options import QoSOverridingOptions
from sensor_msgs.msg import CameraInfo, CompressedImage, Image
from std_msgs.msg import Header

from hstr_ros.nodes.topics import camera_topics

DEPTH = 10


def create_publisher(node: Node, kind: type, topic: str, depth: int = DEPTH) -> Publisher:
    """A reliable one, whose QoS the user may override."""
    options = QoSOverridingOptions.with_default_policies()
    return node.create_publisher(kind, topic, depth, qos_overriding_options=options)


def to_image_message(header: Header, image: np.ndarray) -> Image:
    """As bgr8 or mono8. This copies the pixels once, where cv_bridge copies them twice."""
    height, width = image.shape[:2]
    encoding = "bgr8" if image.ndim == 3 else "mono8"
    message = Image(header=header, width=width, height=height, encoding=encoding)
    message.step = image.nbytes // height
    message.data.frombytes(np.ascontiguousarray(image).data)
    return message


def to_jpeg_message(header: Header, image: np.ndarray) -> CompressedImage:
    message = CvBridge().cv2_to_compressed_imgmsg(image)
    message.header, message.format = header, "bgr8; jpeg compressed bgr8"
    return message


class CameraPublisher:
    """Publishes each image with a CameraInfo that has the same header."""

    def __init__(self, node: Node, topic: str, transport: str = "raw") -> None:
        topics = camera_topics(node, topic, transport)
        self._convert = to_jpeg_message if topics.compressed else to_image_message
        kind = CompressedImage if topics.compressed else Image
        self._images = create_publisher(node, kind, topics.image)
        self._infos = create_publisher(node, CameraInfo, topics.info)

    def publish(self, header: Header, image: np.ndarray, info: Mapping[str, Any]) -> None:
        message = self._convert(header, image)
        self._infos.publish(CameraInfo(header=header, **info))
        self._images.publish(message)
