"""The detection node: the newest image in, boxes out, in the time that fusion leaves."""

from __future__ import annotations

import time
from typing import Any

from diagnostic_msgs.msg import DiagnosticStatus

from hstr_ros.nodes import preview
from hstr_ros.nodes.base import HstrNode
from hstr_ros.nodes.detection_messages import Detection2DArray, to_message
from hstr_ros.nodes.health import OK, status
from hstr_ros.nodes.perception import DETECTIONS, WorkMeter, image_inbox
from hstr_ros.nodes.priority import give_way
from hstr_ros.nodes.publisher import create_publisher
from hstr_ros.nodes.worker import Backlog
from hstr_ros.perception import open_detector
from hstr_ros.recordings.decode import decode, stamp_seconds

FIXED = "classes", "backend", "size", "layout", "levels", "keep", "mask"  # each as detector_NAME
LIVE = "min_contrast", "min_score", "tiles"
NICENESS = 19  # the lowest priority: the tracker bridges the frames that the detector skips
MOTION_LOAD = 0.2  # of one core, at most, for the motion detector


class DetectionNode(HstrNode):
    def __init__(self) -> None:
        fixed = {name: f"detector_{name}" for name in FIXED}
        super().__init__("detection_node", ["detector", *fixed.values(), *LIVE, *preview.SETTINGS])
        give_way(NICENESS)
        settings = {name: self.setting(parameter) for name, parameter in fixed.items()}
        self._detector = open_detector(self.setting("detector"), **settings)
        self._output = create_publisher(self, Detection2DArray, DETECTIONS)
        self._preview, self._work = preview.Preview(self), WorkMeter()
        self._newest: Backlog[Any] = Backlog(1)
        self._worker = self.create_worker(self._step)
        self._images = image_inbox(self, self._receive)

    def diagnose(self) -> list[DiagnosticStatus]:
        values = {**self._work.values(), "previews": self._preview.made}
        remedy = "start fusion_node, or remap hstr/image"
        return [
            self._images.diagnose("images", remedy, dropped=self._newest.dropped),
            status("detection", OK, self._detector.note, values),
        ]

    def _receive(self, message: Any) -> None:
        self._newest.put(message)
        self._worker.wake()

    def _step(self) -> bool:
        message, start, used = self._newest.take(0), time.monotonic(), time.thread_time()
        if message is None:
            return False
        for name in LIVE:
            if hasattr(self._detector, name):
                setattr(self._detector, name, self.setting(name))
        with self._images.faults.guard(f"a frame on {self._images.topic}"):
            image = decode(message)
            found = self._detector.detect(image, stamp_seconds(message.header))
            self._output.publish(to_message(message.header, found))
            self._work.add(start, len(found))
            if self._preview.alone:  # a tracker's preview shows ids as well
                self._preview.show(message.header, image, found)
        if not self.setting("detector"):
            # A low priority is not enough: a busy core slows its twin, and heats the computer.
            next_start = start + (time.thread_time() - used) / MOTION_LOAD
            time.sleep(max(next_start - time.monotonic(), 0))
        return True
