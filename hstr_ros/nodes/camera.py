"""One camera's topics, as decoded pictures and a report on its health."""

from __future__ import annotations

import math
import time
from collections import deque
from typing import Any, Callable

import numpy as np
from diagnostic_msgs.msg import DiagnosticStatus
from rclpy.qos import qos_profile_sensor_data
from sensor_msgs.msg import CameraInfo, CompressedImage, Image
from std_msgs.msg import Header

from hstr_ros.core.camera_info import describes, for_topic
from hstr_ros.core.images import size_of
from hstr_ros.errors import HstrError
from hstr_ros.fusion.pipeline import Picture
from hstr_ros.nodes.base import HstrNode
from hstr_ros.nodes.health import ERROR, WARN, Faults, Rate
from hstr_ros.nodes.inbox import Inbox
from hstr_ros.nodes.middleware import loss_remedy
from hstr_ros.nodes.topics import camera_topics, message_type
from hstr_ros.nodes.worker import Backlog
from hstr_ros.recordings.bag.library import PICTURE_TYPES
from hstr_ros.recordings.cameras import TOLERATED_LOSS, TRANSPORTS
from hstr_ros.recordings.decode import stamp_seconds
from hstr_ros.recordings.topic_decoder import TopicDecoder, header_of, video_codec
from hstr_ros.registration.lens import Lens

SLOW = 0.015  # seconds of processor time to decode; a 4K JPEG takes several frame periods
QUEUED_PACKETS = 60


class Camera(Inbox):
    """Calls back on the executor's thread with Pictures, whose origin is the message's header.

    References that are video or slow to decode get a thread, so that low frames need not wait.
    """

    def __init__(self, node: HstrNode, name: str, callback: Callable[[Picture], None]) -> None:
        self.name, self._deliver = name, callback
        self._slow = False
        self._wrong_type = ""  # why what is published cannot be read
        self._loss_rate, self._gap_rate, self._info_rate = Rate(), Rate(), Rate()
        self._bad_infos = Faults(node.get_logger())
        self._info_count, self._info_arrival = 0, -math.inf
        self._infos: deque[Any] = deque(maxlen=128)
        self._undecoded: Backlog[tuple[Any, float]] = Backlog(QUEUED_PACKETS)
        self._decoded: Backlog[Picture] = Backlog(4)
        self._decoder, self._worker = TopicDecoder(), node.create_worker(self._decode_next)
        self._hand_over = node.create_guard_condition(self._deliver_decoded)
        topics = camera_topics(node, f"{name}/image_raw", node.setting("image_transport"))
        node.create_subscription(CameraInfo, topics.info, self._add_info, qos_profile_sensor_data)
        kind = CompressedImage if topics.compressed else Image
        super().__init__(node, kind, topics.image, self._add_image)

    def offset_from(self, other: Camera) -> float:
        """Seconds by which this camera's stamps are ahead of the other's, as frames arrive."""
        if self.cadence.stamp is None or other.cadence.stamp is None:
            return 0.0
        return (self.cadence.stamp - self.arrival) - (other.cadence.stamp - other.arrival)

    def info_for(self, header: Header) -> Any:
        """The frame's own info, since a zoom lens changes it, or else the latest."""
        infos = self._infos.copy()  # a worker may call this
        own = (info for info in infos if info.header.stamp == header.stamp)
        return next(own, infos[0] if infos else None)

    def report(self) -> DiagnosticStatus:
        return self.diagnose(
            f"{self.name} camera",
            self._silence_remedy(),
            ERROR if self.name == "low" else WARN,
            lost=max(self.lost, self.cadence.missing),
            undecoded=self._undecoded.dropped + self._decoded.dropped,
            seconds_since_frame=time.monotonic() - self.arrival,
        )

    def _reception(self, rate: float) -> tuple[bytes, str]:
        gaps, infos = (
            self._gap_rate.update(self.cadence.missing),
            self._info_rate.update(self._info_count),
        )
        # Not every middleware counts its losses. A frame whose small CameraInfo came was lost on
        # the way, while a camera that skips, or a node that is overloaded, misses both.
        lost = max(self._loss_rate.update(self.lost), min(gaps, infos - rate))
        if bad_info := self._bad_infos.recent():
            return WARN, bad_info
        if lost > TOLERATED_LOSS * (rate + lost):
            share = lost / (rate + lost)
            return WARN, f"{self.topic} loses {share:.0%} of its frames: {loss_remedy()}"
        if gaps > TOLERATED_LOSS * (rate + gaps):
            share, remedy = gaps / (rate + gaps), "check the camera, and this computer's load"
            return WARN, f"{self.topic} skips {share:.0%} of its frames: {remedy}"
        return super()._reception(rate)

    def _silence_remedy(self) -> str:
        if self._wrong_type:
            return self._wrong_type
        if self.publishers and self._info_arrival > self.arrival + self.cadence.silence:
            return f"only its CameraInfo arrives, so {loss_remedy()}"
        if self.publishers:
            return "it has a publisher, so check the camera"
        for transport in TRANSPORTS:
            if self._node.count_publishers(f"{self.topic}/{transport}"):
                return (
                    f"it is only published as {self.topic}/{transport}, so remap "
                    f"{self.name}/image_raw to that, or set image_transport"
                )
        return f"start the camera driver, or remap {self.name}/image_raw to its topic"

    def _kind_among(self, types: set[str]) -> type:
        """Any picture type will do, whatever the topic's name."""
        self._wrong_type = ""
        if len(types) == 1:
            (name,) = types
            try:
                if name in PICTURE_TYPES:
                    return message_type(name)
                self._wrong_type = f"it carries {name}, so remap {self.name}/image_raw to images"
            except HstrError as error:
                self._wrong_type = str(error)
        return self._kind

    def _add_info(self, info: CameraInfo) -> None:
        self._info_count, self._info_arrival = self._info_count + 1, time.monotonic()
        self._infos.appendleft(for_topic(info, self.topic))

    def _add_image(self, message: Any) -> None:
        video = video_codec(message)
        if self.name != "low" and (self._slow or video):
            # Each video packet builds on the last. Of whole images, only the newest matters.
            self._undecoded.put((message, self.arrival), math.inf if video else self.arrival)
            self._worker.wake()
            return
        start = time.thread_time()
        pictures = self._decode(message, self.arrival)
        self._slow = time.thread_time() - start > SLOW
        for picture in pictures:
            self._deliver(picture)

    def _decode_next(self) -> bool:
        waiting = self._undecoded.take(time.monotonic())
        if waiting:
            with self.faults.guard(f"a message on {self.topic}"):
                for picture in self._decode(*waiting):
                    self._decoded.put(picture)
                self._hand_over.trigger()
        return bool(waiting)

    def _deliver_decoded(self) -> None:
        for picture in self._decoded.take_while():
            with self.faults.guard(f"a message on {self.topic}"):
                self._deliver(picture)

    def _decode(self, message: Any, arrival: float) -> list[Picture]:
        source = header_of(message)
        header = Header(stamp=source.stamp, frame_id=source.frame_id)
        images = self._decoder.decode(message, header)
        return [self._picture(each, image, arrival) for each, image in images]

    def _picture(self, header: Header, image: np.ndarray, arrival: float) -> Picture:
        info, size = self.info_for(header), size_of(image)
        if info and not describes(info, size):
            self._bad_infos.add(
                f"the CameraInfo for {self.topic} says {info.width}x{info.height}, which does not "
                f"fit its {size[0]}x{size[1]} images: calibrate the camera at the size in use"
            )
        camera = None if self.name == "low" else self.name
        lens = Lens.from_info(info, size)
        return Picture(camera, stamp_seconds(header), image, header, arrival, lens)
