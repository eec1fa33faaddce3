"""The fusion node's outgoing topics."""

from __future__ import annotations

import time
from typing import Any

from sensor_msgs.msg import Image

from hstr_ros.core.camera_info import scale_camera_info
from hstr_ros.core.images import size_of
from hstr_ros.fusion.fuser import Frame
from hstr_ros.fusion.pipeline import Picture
from hstr_ros.msg import FusionStatus
from hstr_ros.nodes.base import HstrNode
from hstr_ros.nodes.publisher import DEPTH, CameraPublisher, create_publisher, to_image_message


class FusionOutput:
    def __init__(self, node: HstrNode) -> None:
        self._images = CameraPublisher(node, "hstr/image")
        self._confidence = create_publisher(node, Image, "hstr/confidence")
        self._statuses = node.create_publisher(FusionStatus, "hstr/status", DEPTH)

    def publish(self, low: Picture, frame: Frame, low_info: Any) -> None:
        header, sizes = low.origin, (size_of(low.image), size_of(frame.image))
        self._images.publish(header, frame.image, scale_camera_info(low_info, *sizes, frame.window))
        self._statuses.publish(
            FusionStatus(
                header=header,
                fused=bool(frame.fused),
                reason=frame.reason,
                reference_age=float("nan" if frame.reference_age is None else frame.reference_age),
                coverage=float(frame.coverage),
                latency=time.monotonic() - (low.arrival or 0),
            )
        )
        if self._confidence.get_subscription_count():
            self._confidence.publish(to_image_message(header, frame.confidence))
