"""The fusion node's outgoing topics."""

from __future__ import annotations

import time
from typing import Any, Callable

from diagnostic_msgs.msg import DiagnosticStatus
from sensor_msgs.msg import Image

from hstr_ros.core.camera_info import scale_camera_info
from hstr_ros.core.images import size_of
from hstr_ros.fusion.frame import Frame
from hstr_ros.fusion.pipeline import Picture
from hstr_ros.msg import FusionStatus
from hstr_ros.nodes.base import HstrNode
from hstr_ros.nodes.encoders import Encoder, H264Topic, JpegTopic
from hstr_ros.nodes.health import OK, WARN, status
from hstr_ros.nodes.publisher import DEPTH, CameraPublisher, create_publisher, to_image_message
from hstr_ros.nodes.topics import camera_topics, transport_topic

IMAGE = "hstr/image"


class FusionOutput:
    def __init__(self, node: HstrNode, period: Callable[[], float]) -> None:
        """`period` gives the low camera's."""
        self._images = CameraPublisher(node, IMAGE)
        self._h264 = H264Topic(node, transport_topic(node, IMAGE, "h264"), period)
        self._encoders: dict[str, Encoder] = {"h264": self._h264}
        if not camera_topics(node, IMAGE, "raw").compressed:  # a remap can make the image JPEG
            self._encoders["jpeg"] = JpegTopic(node, transport_topic(node, IMAGE, "compressed"))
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
        for encoder in self._encoders.values():
            encoder.offer(header, frame.image)

    def diagnose(self) -> DiagnosticStatus:
        values, fault = {}, ""
        for name, encoder in self._encoders.items():
            values[f"{name}/made"] = encoder.made
            values[f"{name}/skipped"] = encoder.waiting.dropped
            fault = encoder.faults.recent() or fault
        message = fault or self._h264.note or "made while someone listens"
        return status("compressed video", WARN if fault else OK, message, values)
