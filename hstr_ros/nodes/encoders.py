"""The fused video as JPEG and as H.264. Each is made on its own thread, while someone listens."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, Callable

import numpy as np
from rclpy.publisher import Publisher
from sensor_msgs.msg import CompressedImage
from std_msgs.msg import Header

from hstr_ros.core.images import size_of
from hstr_ros.errors import HstrError
from hstr_ros.nodes.base import HstrNode
from hstr_ros.nodes.health import Faults
from hstr_ros.nodes.priority import NICENESS
from hstr_ros.nodes.publisher import create_publisher, to_jpeg_message
from hstr_ros.nodes.topics import message_type
from hstr_ros.nodes.worker import Backlog
from hstr_ros.recordings.bag.library import COMPRESSED_VIDEO

if TYPE_CHECKING:
    from hstr_ros.nodes.rtp import RtpSender
    from hstr_ros.recordings.ffmpeg.packets import H264Encoder

USUAL_RATE = 30.0  # frames a second, until the camera's is known


class Encoder:
    """If it falls behind, it skips to the newest frame, so fusion never waits for it."""

    def __init__(self, node: HstrNode, publisher: Publisher | None) -> None:
        self.made, self.faults = 0, Faults(node.get_logger())
        self.waiting: Backlog[tuple[Header, np.ndarray]] = Backlog(1)
        self._node, self._publisher = node, publisher
        self._worker = node.create_worker(self._step, NICENESS)

    @property
    def listeners(self) -> int:
        return self._publisher.get_subscription_count() if self._publisher else 0

    def offer(self, header: Header, image: np.ndarray) -> None:
        if self.listeners:
            self.waiting.put((header, image))
            self._worker.wake()

    def _step(self) -> bool:
        frame = self.waiting.take(0)
        if frame:
            with self.faults.guard("a frame of the compressed video"):
                self._send(*frame)
                self.made += 1
        return bool(frame)

    def _send(self, header: Header, image: np.ndarray) -> None:
        raise NotImplementedError


class JpegTopic(Encoder):
    def __init__(self, node: HstrNode, topic: str) -> None:
        self._jpegs = create_publisher(node, CompressedImage, topic, depth=2)
        super().__init__(node, self._jpegs)

    def _send(self, header: Header, image: np.ndarray) -> None:
        self._jpegs.publish(to_jpeg_message(header, image))


class H264Topic(Encoder):
    """Foxglove's CompressedVideo, and the same packets as RTP if `h264_rtp` is set."""

    def __init__(self, node: HstrNode, topic: str, period: Callable[[], float]) -> None:
        self.note = ""  # the encoder in use, or why the topic is off
        self._period, self._rate = period, USUAL_RATE
        self._settings: tuple[Any, ...] = ()
        self._encoder: H264Encoder | None = None
        self._rtp: RtpSender | None = None
        if node.setting("h264_rtp"):
            from hstr_ros.nodes.rtp import RtpSender

            self._rtp = RtpSender(node.setting("h264_rtp"))
        try:
            self._kind = message_type(COMPRESSED_VIDEO)
            publisher = create_publisher(node, self._kind, topic)
        except HstrError as error:
            publisher, self.note = None, f"{node.resolve_topic_name(topic)} is off, since {error}"
        super().__init__(node, publisher)

    @property
    def listeners(self) -> int:
        return super().listeners + bool(self._rtp)

    def _send(self, header: Header, image: np.ndarray) -> None:
        for packet in self._encoder_for(image).encode(image, header):
            if self._publisher:
                stamp, frame_id = packet.tag.stamp, packet.tag.frame_id
                message = self._kind(timestamp=stamp, frame_id=frame_id, format="h264")
                message.data.frombytes(packet.data)
                self._publisher.publish(message)
            if self._rtp:
                self._rtp.send(packet.data)

    def _encoder_for(self, image: np.ndarray) -> H264Encoder:
        """A new listener gets a new encoder too, since that starts with a key frame."""
        from hstr_ros.recordings.ffmpeg.packets import H264Encoder  # FFmpeg takes 30 MB

        (width, height), bound = size_of(image), self._node.setting("h264_max_size")
        factor = min(bound[0] / width, bound[1] / height, 1) if any(bound) else 1
        size = max(round(factor * width), 1), max(round(factor * height), 1)
        bit_rate, period = self._node.setting("h264_bit_rate"), self._period()
        rate, settings = 1 / period if period else USUAL_RATE, (size, bit_rate, self.listeners)
        same = settings == self._settings and math.isclose(rate, self._rate, rel_tol=0.25)
        if self._encoder is None or not same:
            self._encoder = H264Encoder(size, rate, bit_rate, hardware=True)
            self._settings, self._rate = settings, rate
            if self._publisher:
                self.note = "H.264 is {}x{}, by {}".format(*self._encoder.size, self._encoder.name)
        return self._encoder
