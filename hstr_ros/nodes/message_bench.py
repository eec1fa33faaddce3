"""What ROS adds to each frame, timed with the nodes' own code."""

from __future__ import annotations

import uuid
from typing import Iterator

import numpy as np
import rclpy
from cv_bridge import CvBridge
from rclpy.serialization import deserialize_message, serialize_message
from rclpy.signals import SignalHandlerOptions
from sensor_msgs.msg import Image
from std_msgs.msg import Header

from hstr_ros.core.images import Size
from hstr_ros.evaluation.bench import Row, measure
from hstr_ros.nodes.publisher import CameraPublisher
from hstr_ros.recordings.decode import decode


def time_messages(size: Size, seconds: float) -> Iterator[Row]:
    """The listener is in this process, so the way between processes is not in these times."""
    image, bridge = np.full((size[1], size[0], 3), 128, np.uint8), CvBridge()
    sent = serialize_message(bridge.cv2_to_imgmsg(image, "bgr8"))
    context = rclpy.Context()
    rclpy.init(args=[], context=context, signal_handler_options=SignalHandlerOptions.NO)
    node = rclpy.create_node(f"hstr_bench_{uuid.uuid4().hex}", context=context)
    try:
        node.create_subscription(Image, "~/image", lambda _: None, 1)
        publisher = CameraPublisher(node, "~/image")
        steps = {
            "ROS, image to message": lambda: bridge.cv2_to_imgmsg(image, "bgr8"),
            "ROS, that and publishing": lambda: publisher.publish(Header(), image, {}),
            "ROS, bytes received to image": lambda: decode(deserialize_message(sent, Image)),
        }
        for name, step in steps.items():
            timing = measure(step, seconds / len(steps), warm_up=12)
            yield Row(name, size, rclpy.get_rmw_implementation_identifier(), timing)
    finally:
        node.destroy_node()
        context.try_shutdown()
