"""Finds where each reference camera's view lies in the low camera's."""

from __future__ import annotations

import time

import cv2
from diagnostic_msgs.msg import DiagnosticStatus
from rclpy.qos import DurabilityPolicy, QoSProfile

from hstr_ros.msg import Homography
from hstr_ros.nodes.base import HstrNode
from hstr_ros.nodes.camera import Camera, Capture
from hstr_ros.nodes.health import OK, WARN, Faults, Rate, status
from hstr_ros.nodes.homography import to_message
from hstr_ros.nodes.pairing import Pairing
from hstr_ros.nodes.topics import homography_topic, reference_cameras
from hstr_ros.nodes.worker import Backlog, Worker
from hstr_ros.registration import Registrar, Registration

MAX_BACKLOG = 0.5  # seconds that a pair may wait before registration skips to the newest
PATIENCE = 0.5  # seconds without a low frame, after which references stop waiting for one


class Link:
    """One reference camera's way from frames to homographies."""

    def __init__(self, node: HstrNode, name: str, worker: Worker) -> None:
        self.pairing = Pairing(node.setting("queue_size"), node.setting("slop"), self._add_pair)
        self.camera = Camera(node, name, self.pairing.add_reference)
        latched = QoSProfile(depth=5, durability=DurabilityPolicy.TRANSIENT_LOCAL)
        self._publisher = node.create_publisher(Homography, homography_topic(name), latched)
        self._worker = worker
        self._pairs: Backlog[tuple[Capture, Capture]] = Backlog(8)
        self._registrar = Registrar()
        self._found: Registration | None = None
        self._faults = Faults(node.get_logger())
        self._tried = self._published = 0
        self._pair_rate, self._unpaired_rate = Rate(), Rate()

    def step(self) -> bool:
        pair = self._pairs.take(time.monotonic())
        if pair is None:
            return False
        reference, low = pair
        with self._faults.guard(f"a pair with {self.camera.topic}"):
            self._found = self._registrar.update(reference.image, low.image)
            if self._found:
                self._publisher.publish(to_message(self._found, reference, low))
                self._published += 1
        self._tried += 1
        return True

    def diagnose(self, low: Camera) -> DiagnosticStatus:
        found, fault = self._found, self._faults.recent()
        rate = self._pair_rate.update(self._tried)
        unpaired_rate = self._unpaired_rate.update(self.pairing.unpaired)
        offset = self.camera.offset_from(low)
        level = WARN
        if fault:
            message = fault
        elif unpaired_rate > rate:
            message = (
                f"references find no low frame near in time, and are stamped {offset:+.2f} s from "
                "the latest: put both cameras on one clock, or raise slop or queue_size"
            )
        elif not self._tried:
            level, message = OK, "waiting for a pair of frames"
        elif not found:
            message = "the views do not match: aim both cameras at the same textured ground"
        elif found.stale:
            message = "holding an earlier homography until the views match again"
        else:
            level, message = OK, "registered"
        values = {
            "rate_hz": rate,
            "pairs": self._tried,
            "homographies": self._published,
            "unpaired": self.pairing.unpaired,
            "dropped": self._pairs.dropped,
            "failed": self._faults.count,
            "quality": float(found.quality if found else 0),
            "stamp_offset_s": offset,
        }
        return status(f"{self.camera.name} registration", level, message, values)

    def _add_pair(self, reference: Capture, low: Capture) -> None:
        self._pairs.put((reference, low), time.monotonic() + MAX_BACKLOG)
        self._worker.wake()


class RegistrationNode(HstrNode):
    def __init__(self) -> None:
        super().__init__(
            "registration_node", ("references", "image_transport", "slop", "queue_size")
        )
        cv2.setNumThreads(1)  # fusion is in more of a hurry for the other cores
        self._worker = Worker(self._step)
        self._low = Camera(self, "low", self._add_low)
        self._links = [Link(self, name, self._worker) for name in reference_cameras(self)]
        self.create_steady_timer(PATIENCE, self._flush)

    def diagnose(self) -> list[DiagnosticStatus]:
        cameras = [self._low, *(link.camera for link in self._links)]
        return [camera.diagnose() for camera in cameras] + [
            link.diagnose(self._low) for link in self._links
        ]

    def destroy_node(self) -> None:
        self._worker.stop()
        super().destroy_node()

    def _add_low(self, low: Capture) -> None:
        for link in self._links:
            link.pairing.add_low(low)

    def _flush(self) -> None:
        if time.monotonic() - self._low.arrival > PATIENCE:
            for link in self._links:
                link.pairing.flush()

    def _step(self) -> bool:
        worked = [link.step() for link in self._links]
        return any(worked)
