"""Finds where each reference camera's view lies in the low camera's."""

from __future__ import annotations

import math
import time

import numpy as np
from diagnostic_msgs.msg import DiagnosticStatus
from std_msgs.msg import Float64

from hstr_ros.core.images import size_of
from hstr_ros.fusion.pipeline import Picture
from hstr_ros.fusion.rig import Rig
from hstr_ros.msg import Homography
from hstr_ros.nodes.base import HstrNode
from hstr_ros.nodes.camera import Camera
from hstr_ros.nodes.health import OK, WARN, Faults, Rate, status
from hstr_ros.nodes.homography import resized, to_message
from hstr_ros.nodes.pairing import Pairing
from hstr_ros.nodes.priority import give_way
from hstr_ros.nodes.topics import (
    LATCHED,
    clock_topic,
    homography_topic,
    read_rig,
    reference_cameras,
)
from hstr_ros.nodes.worker import Backlog, Worker
from hstr_ros.registration import Registrar, Registration

SETTINGS = "references image_transport rig slop queue_size"
MAX_BACKLOG = 0.5  # seconds that a pair may wait before registration skips to the newest
PATIENCE = 0.5  # seconds without a low frame, after which references stop waiting for one


class Link:
    """One reference camera's way from frames to homographies."""

    def __init__(
        self, node: HstrNode, name: str, low: Camera, rig: Rig | None, worker: Worker
    ) -> None:
        self._node, self._name, self._low, self._rig = node, name, low, rig
        self.pairing = Pairing(*self._limits(), self._add_pair)
        if rig and name in rig.cameras:
            self.pairing.offset = rig.cameras[name].clock_offset
        self.camera = Camera(node, name, lambda picture: self.pairing.add_reference(picture))
        self._publisher = node.create_publisher(Homography, homography_topic(name), LATCHED)
        node.create_subscription(Float64, clock_topic(name), self._set_offset, LATCHED)
        self._worker = worker
        self._pairs: Backlog[tuple[Picture, Picture]] = Backlog(8)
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
            lenses = reference.lens, low.lens
            guess = None if self._found else self._guess(reference, low)
            self._found = self._registrar.update(reference.image, low.image, guess, lenses)
            if self._found:
                self._publisher.publish(to_message(self._found, reference, low))
                self._published += 1
        self._tried += 1
        return True

    def follow_settings(self) -> None:
        old = self.pairing
        if old.limits != self._limits():
            self.pairing = Pairing(*self._limits(), self._add_pair)
            self.pairing.offset, self.pairing.unpaired = old.offset, old.unpaired

    def diagnose(self) -> DiagnosticStatus:
        found, fault = self._found, self._faults.recent()
        rate = self._pair_rate.update(self._tried)
        unpaired_rate = self._unpaired_rate.update(self.pairing.unpaired)
        offset = self.camera.offset_from(self._low)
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
            "clock_offset_s": self.pairing.offset,
        }
        return status(f"{self.camera.name} registration", level, message, values)

    def _limits(self) -> tuple[int, float]:
        return self._node.setting("queue_size"), self._node.setting("slop")

    def _guess(self, reference: Picture, low: Picture) -> np.ndarray | None:
        if not self._rig or not (known := self._rig.cameras.get(self._name)):
            return None
        sizes = size_of(reference.image), size_of(low.image)
        return resized(known.homography, known.size, self._rig.low_size, *sizes)

    def _set_offset(self, message: Float64) -> None:
        """Fusion measures it. Paired without it, a homography would take in the camera's motion."""
        if math.isfinite(message.data):
            self.pairing.offset = message.data

    def _add_pair(self, reference: Picture, low: Picture) -> None:
        self._pairs.put((reference, low), time.monotonic() + MAX_BACKLOG)
        self._worker.wake()


class RegistrationNode(HstrNode):
    def __init__(self) -> None:
        give_way()
        super().__init__("registration_node", SETTINGS.split())
        rig, worker = read_rig(self), self.create_worker(self._step)
        self._low = Camera(self, "low", self._add_low)
        self._links = [Link(self, name, self._low, rig, worker) for name in reference_cameras(self)]
        self.create_steady_timer(PATIENCE, self._tend)

    def diagnose(self) -> list[DiagnosticStatus]:
        cameras = [self._low, *(link.camera for link in self._links)]
        return [*(each.report() for each in cameras), *(each.diagnose() for each in self._links)]

    def _add_low(self, low: Picture) -> None:
        for link in self._links:
            link.pairing.add_low(low)

    def _tend(self) -> None:
        for link in self._links:
            link.follow_settings()
            if time.monotonic() - self._low.arrival > PATIENCE:
                link.pairing.flush()

    def _step(self) -> bool:
        worked = [link.step() for link in self._links]
        return any(worked)
