"""The detection node: images in, boxes out."""

from __future__ import annotations

import time

from diagnostic_msgs.msg import DiagnosticStatus

from hstr_ros.nodes import preview
from hstr_ros.nodes.base import HstrNode
from hstr_ros.nodes.detection_messages import to_message
from hstr_ros.nodes.health import OK, status
from hstr_ros.nodes.perception import DETECTIONS, QueuedInbox, Work, create_output
from hstr_ros.nodes.priority import give_way
from hstr_ros.perception import open_detector
from hstr_ros.recordings.decode import decode, stamp_seconds

# Parameters, by the detector's names for them.
FIXED = {name: f"detector_{name}" for name in ("classes", "backend", "size", "layout", "levels")}
LIVE = "min_contrast", "min_score", "tiles"


class DetectionNode(HstrNode):
    def __init__(self) -> None:
        super().__init__("detection_node", ["detector", *FIXED.values(), *LIVE, *preview.SETTINGS])
        give_way()
        settings = {name: self.setting(parameter) for name, parameter in FIXED.items()}
        self._detector = open_detector(self.setting("detector"), **settings)
        self._output = create_output(self, DETECTIONS)
        self._preview, self._work = preview.Preview(self), Work()
        self._images = QueuedInbox.of_images(self, self.create_worker(self._step).wake)

    def diagnose(self) -> list[DiagnosticStatus]:
        values = {**self._work.values(), "previews": self._preview.made}
        return [
            self._images.report("images", "start fusion_node, or remap hstr/image"),
            status("detection", OK, self._detector.note, values),
        ]

    def _step(self) -> bool:
        image, start = self._images.take(), time.monotonic()
        if image is None:
            return False
        for name in LIVE:
            if hasattr(self._detector, name):
                setattr(self._detector, name, self.setting(name))
        with self._images.faults.guard(f"a frame on {self._images.topic}"):
            found = self._detector.detect(decode(image), stamp_seconds(image.header))
            self._output.publish(to_message(image.header, found))
            self._work.add(start, len(found))
            if self._preview.alone:  # a tracker's preview shows ids as well
                self._preview.keep(image)
                self._preview.show(image.header.stamp, found)
        return True
