"""One camera's topics, as decoded frames and a report on its health."""

from __future__ import annotations

import statistics
import time
from collections import deque
from typing import Any, Callable, ContextManager, NamedTuple

import numpy as np
from diagnostic_msgs.msg import DiagnosticStatus
from rclpy.qos import qos_profile_sensor_data
from sensor_msgs.msg import CameraInfo, CompressedImage, Image
from std_msgs.msg import Header

from hstr_ros.core.camera_info import describes
from hstr_ros.core.images import Size, size_of
from hstr_ros.fusion.timeline import LEAP
from hstr_ros.nodes.base import HstrNode
from hstr_ros.nodes.decoder import Decoder
from hstr_ros.nodes.health import ERROR, OK, WARN, Faults, Rate, status
from hstr_ros.nodes.subscription import ImageSubscription
from hstr_ros.nodes.topics import SUFFIX, camera_topics
from hstr_ros.recordings.cameras import LOSS_REMEDY, TOLERATED_LOSS
from hstr_ros.recordings.decode import stamp_seconds
from hstr_ros.registration.lens import Lens

SILENCE = 2.0  # seconds without a frame, or three of a slow camera's periods if that is longer
LARGE = 2**19  # bytes: all the shared memory that Fast DDS gives a publisher by default


class Capture(NamedTuple):
    header: Header
    stamp: float
    image: np.ndarray
    arrival: float  # on the steady clock


class Cadence:
    """A camera's period, and the frames that are missing from its stamps."""

    def __init__(self) -> None:
        self.stamp: float | None = None
        self.period = 0.0
        self.missing = 0
        self._gaps: deque[float] = deque(maxlen=15)

    @property
    def silence(self) -> float:
        return max(SILENCE, 3 * self.period)

    def add(self, stamp: float) -> None:
        gap = 0 if self.stamp is None else stamp - self.stamp
        if -LEAP < gap < 0:  # it is out of order, and was counted as missing
            self.missing = max(self.missing - 1, 0)
            return
        self.stamp = stamp
        if gap <= 0:
            return
        if len(self._gaps) >= 3 and gap < self.silence:  # a longer gap is a pause or a jump
            self.missing += max(int(gap / self.period + 0.25) - 1, 0)
        self._gaps.append(gap)
        self.period = statistics.median_low(self._gaps)


class Camera:
    def __init__(self, node: HstrNode, name: str, callback: Callable[[Capture], None]) -> None:
        self.name = name
        self.cadence = Cadence()
        self.arrival = time.monotonic()  # of the last message
        self._node, self._callback = node, callback
        topics = camera_topics(node, f"{name}/image_raw", node.setting("image_transport"))
        self.topic = node.resolve_topic_name(topics.image)
        self._received = self._bytes = 0
        self._rate, self._loss_rate = Rate(), Rate()
        self._faults, self._misfits = Faults(node.get_logger()), Faults(node.get_logger())
        self._infos: deque[CameraInfo] = deque(maxlen=128)
        self._decoder = Decoder(node, self._deliver, self._guard, may_defer=name != "low")
        node.create_subscription(CameraInfo, topics.info, self._add_info, qos_profile_sensor_data)
        kind = CompressedImage if topics.compressed else Image
        self._subscription = ImageSubscription(node, kind, topics.image, self._receive)

    @property
    def silent(self) -> bool:
        return time.monotonic() - self.arrival > self.cadence.silence

    def offset_from(self, other: Camera) -> float:
        """Seconds by which this camera's stamps are ahead of the other's, as frames arrive."""
        if self.cadence.stamp is None or other.cadence.stamp is None:
            return 0.0
        return (self.cadence.stamp - self.arrival) - (other.cadence.stamp - other.arrival)

    def info_for(self, capture: Capture) -> CameraInfo | None:
        """The frame's own info, since a zoom lens changes it, or else the latest."""
        infos = self._infos.copy()  # a worker may call this
        own = (info for info in infos if info.header.stamp == capture.header.stamp)
        return next(own, infos[0] if infos else None)

    def lens_for(self, capture: Capture) -> Lens | None:
        return Lens.from_info(self.info_for(capture), size_of(capture.image))

    def diagnose(self) -> DiagnosticStatus:
        # The middleware misses losses before it, and stamps miss a loss of every second frame.
        lost = max(self._subscription.lost, self.cadence.missing)
        rate, loss_rate = self._rate.update(self._received), self._loss_rate.update(lost)
        fault, misfit = self._faults.recent(), self._misfits.recent()
        if self.silent:
            level = ERROR if self.name == "low" else WARN
            message = f"no frames on {self.topic}: {self._silence_remedy()}"
        elif fault or misfit:
            level, message = WARN, fault or misfit
        elif loss_rate > TOLERATED_LOSS * (rate + loss_rate):
            share = loss_rate / (rate + loss_rate)
            level, message = WARN, f"{self.topic} loses {share:.0%} of its frames: {LOSS_REMEDY}"
        elif self._bytes > LARGE:  # nothing may show that every second frame is lost
            level = OK
            message = f"receiving {self.topic} at {rate:.1f} Hz; if that is too few, {LOSS_REMEDY}"
        else:
            level, message = OK, f"{'receiving' if self._received else 'waiting for'} {self.topic}"
        values = {
            "topic": self.topic,
            "rate_hz": rate,
            "received": self._received,
            "lost": lost,
            "undecoded": self._decoder.dropped,
            "bad": self._faults.count,
            "last_fault": self._faults.last,
            "seconds_since_frame": time.monotonic() - self.arrival,
        }
        return status(f"{self.name} camera", level, message, values)

    def _add_info(self, info: CameraInfo) -> None:
        self._infos.appendleft(info)

    def _receive(self, message: Any) -> None:
        self.arrival, stamp = time.monotonic(), stamp_seconds(message.header)
        self._received += 1
        self._bytes = len(message.data)
        self.cadence.add(stamp)
        self._decoder.add(message, self.arrival)

    def _deliver(self, header: Header, image: np.ndarray, arrival: float) -> None:
        self._callback(Capture(header, stamp_seconds(header), image, arrival))
        self._check_info(size_of(image))

    def _guard(self) -> ContextManager[None]:
        return self._faults.guard(f"a frame on {self.topic}")

    def _check_info(self, size: Size) -> None:
        if self._infos and not describes(info := self._infos[0], size):
            self._misfits.add(
                f"the CameraInfo for {self.topic} says {info.width}x{info.height}, which does not "
                f"fit its {size[0]}x{size[1]} images: calibrate the camera at the size in use"
            )

    def _silence_remedy(self) -> str:
        if self._subscription.publishers:
            return (
                f"it has a publisher, so check the camera; if its frames are large, {LOSS_REMEDY}"
            )
        if self._node.count_publishers(self.topic + SUFFIX):
            return "it is only published compressed, so set image_transport to compressed"
        return f"start the camera driver, or remap {self.name}/image_raw to its topic"
