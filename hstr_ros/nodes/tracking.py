"""The tracking node: any node's detections in, the same with ids out."""

from __future__ import annotations

import time
from typing import Any

import numpy as np
from diagnostic_msgs.msg import DiagnosticStatus

from hstr_ros.nodes import preview
from hstr_ros.nodes.base import HstrNode
from hstr_ros.nodes.detection_messages import Detection2DArray, from_message, with_ids
from hstr_ros.nodes.health import OK, status
from hstr_ros.nodes.perception import DETECTIONS, TRACKS, QueuedInbox, Work, create_output
from hstr_ros.nodes.priority import give_way
from hstr_ros.perception import Detections, Tracker
from hstr_ros.perception.motion_log import MotionLog
from hstr_ros.recordings.decode import decode, stamp_seconds

LIVE = "max_unseen", "min_hits"
MAX_WAIT = 1.0  # seconds for which detections may queue; they take little time, and each one helps
IMAGE_WAIT = 0.025  # seconds by which an image may trail its detections; less than a frame
POLL = 0.002


class TrackingNode(HstrNode):
    def __init__(self) -> None:
        super().__init__("tracking_node", [*LIVE, "use_images", *preview.SETTINGS])
        give_way()
        self._tracker, self._motion = Tracker(), MotionLog()
        self._motion_known = False
        self._output = create_output(self, TRACKS)
        self._work = Work()
        self._preview = preview.Preview(self) if self.setting("use_images") else None
        wake = self.create_worker(self._step).wake
        self._detections = QueuedInbox(self, Detection2DArray, DETECTIONS, wake, MAX_WAIT)
        self._images = QueuedInbox.of_images(self, wake) if self._preview else None

    def diagnose(self) -> list[DiagnosticStatus]:
        source = "images" if self._motion_known else "detections"
        values = {
            **self._work.values(),
            "held": len(self._tracker),
            "ids_given": self._tracker.started,
            "previews": self._preview.made if self._preview else 0,
        }
        report = [
            self._detections.report("detections", "start a detector, or remap hstr/detections"),
            status("tracking", OK, "following objects", {**values, "motion_from": source}),
        ]
        if self._images:
            remedy = "remap hstr/image to the detector's images, for camera motion and a preview"
            report.append(self._images.report("images", remedy, silent_level=OK))
        return report

    def _step(self) -> bool:
        message = self._detections.take()
        if message is None:
            return self._take_image()
        with self._detections.faults.guard(f"a message on {self._detections.topic}"):
            self._track(message)
        return True

    def _take_image(self) -> bool:
        image = self._images and self._images.take()
        if not (self._images and self._preview and image):
            return False
        with self._images.faults.guard(f"a frame on {self._images.topic}"):
            self._motion.add(decode(image), stamp_seconds(image.header))
            self._preview.keep(image)
            if self._detections.silent:
                self._preview.show(image.header.stamp, Detections.of())
        return True

    def _motion_to(self, stamp: float) -> np.ndarray | None:
        images, end = self._images, time.monotonic() + IMAGE_WAIT
        while images and images.received and not images.silent and self._motion.awaits(stamp):
            if not self._take_image():
                if time.monotonic() > end:
                    break
                time.sleep(POLL)
            elif time.monotonic() > end + MAX_WAIT:  # their stamps are another clock's
                break
        return self._motion.advance(stamp)

    def _track(self, message: Any) -> None:
        stamp = stamp_seconds(message.header)
        if not stamp and message.detections:  # some detectors stamp only these
            stamp = stamp_seconds(message.detections[0].header)
        motion, start = self._motion_to(stamp), time.monotonic()
        self._motion_known = motion is not None
        for name in LIVE:
            setattr(self._tracker, name, self.setting(name))
        found = from_message(message)
        if not found.usable.all():
            self._detections.faults.add(
                f"left out boxes on {self._detections.topic} that are not finite or have "
                "a negative size: check the detector"
            )
        tracks, rows = self._tracker.trace(found, stamp, motion)
        self._output.publish(with_ids(message, found, tracks, rows))
        self._work.add(start, len(tracks))
        if self._preview:
            self._preview.show(message.header.stamp, tracks)
