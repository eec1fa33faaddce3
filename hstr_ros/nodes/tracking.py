"""The tracking node: images and any node's detections in, and each image's tracks out."""

from __future__ import annotations

import time
from collections import deque
from typing import Any

import numpy as np
from diagnostic_msgs.msg import DiagnosticStatus
from rclpy.qos import qos_profile_sensor_data
from sensor_msgs.msg import CameraInfo
from std_msgs.msg import Header

from hstr_ros.core.images import Size, size_of
from hstr_ros.nodes import preview
from hstr_ros.nodes.base import HstrNode
from hstr_ros.nodes.detection_messages import Detection2DArray, from_message, to_message
from hstr_ros.nodes.health import OK, WARN, status
from hstr_ros.nodes.inbox import Inbox
from hstr_ros.nodes.perception import DETECTIONS, IMAGES, TRACKS, WorkMeter, image_inbox
from hstr_ros.nodes.priority import give_way
from hstr_ros.nodes.publisher import create_publisher
from hstr_ros.nodes.target import TargetLock
from hstr_ros.nodes.topics import camera_topics
from hstr_ros.nodes.worker import Backlog
from hstr_ros.perception import CameraMotion, Detections, Tracker, kalman
from hstr_ros.perception.bearings import Bearings, bearings
from hstr_ros.perception.history import TrackerHistory
from hstr_ros.perception.reduction import ReducedImage
from hstr_ros.recordings.decode import decode, stamp_seconds

LIVE = "max_unseen", "min_hits"
NICENESS = 2  # below fusion, but each of fusion's frames should get its tracks
# Seconds for which a message may queue. Past that, all but the newest are dropped.
IMAGE_WAIT, DETECTION_WAIT = 0.25, 1.0


def first_id() -> int:
    """From the clock, so that a restarted node, with under 1,000 ids a second, repeats none."""
    return 1000 * (1 + int(time.time()) % 2_000_000) + 1  # which fits in 32 bits


class TrackingNode(HstrNode):
    def __init__(self) -> None:
        super().__init__("tracking_node", [*LIVE, "use_images", *preview.SETTINGS])
        give_way(NICENESS)
        self._tracker, self._camera = Tracker(first_id=first_id()), CameraMotion()
        self._history, self._target = TrackerHistory(self._tracker), TargetLock(self, self._tracker)
        self._results: dict[int, Any] = {}  # what the detector last said of each track
        self._size: Size | None = None  # of the images
        self._motion_known = False
        self._output = create_publisher(self, Detection2DArray, TRACKS)
        self._preview = preview.Preview(self) if self.setting("use_images") else None
        self._work, self._worker = WorkMeter(), self.create_worker(self._step)

        self._new_images: Backlog[Any] = Backlog(10)
        self._new_detections: Backlog[Any] = Backlog(80)
        self._early: Any = None  # detections that came before their image
        self._infos: deque[CameraInfo] = deque(maxlen=32)
        topic = camera_topics(self, IMAGES, "raw").info
        self.create_subscription(CameraInfo, topic, self._add_info, qos_profile_sensor_data)
        self._detections = Inbox(self, Detection2DArray, DETECTIONS, self._receive)
        self._images = image_inbox(self, self._receive) if self._preview else None

    def diagnose(self) -> list[DiagnosticStatus]:
        self._worker.wake()  # so that it notices when the images have stopped
        values = {
            **self._work.values(),
            "held": len(self._tracker),
            "ids_given": self._tracker.started,
            "previews": self._preview.made if self._preview else 0,
            "motion_from": "images" if self._motion_known else "detections",
            "target": self._target.state,
        }
        fault, remedy = self._target.faults.recent(), "start a detector, or remap hstr/detections"
        report = [
            self._detections.diagnose("detections", remedy, dropped=self._new_detections.dropped),
            status("tracking", WARN if fault else OK, fault or "following objects", values),
        ]
        if self._images:
            remedy = "remap hstr/image to the detector's images, to track between detections"
            dropped = self._new_images.dropped
            report.append(self._images.diagnose("images", remedy, OK, dropped=dropped))
        return report

    def _add_info(self, info: CameraInfo) -> None:
        self._infos.appendleft(info)

    def _receive(self, message: Any) -> None:
        if isinstance(message, Detection2DArray):
            self._new_detections.put(message, time.monotonic() + DETECTION_WAIT)
        else:
            self._new_images.put(message, time.monotonic() + IMAGE_WAIT)
        self._worker.wake()

    def _step(self) -> bool:
        for name in LIVE:
            setattr(self._tracker, name, self.setting(name))
        images, now = self._images, time.monotonic()
        has_images = bool(images and (self._size or self._new_images) and not images.silent)
        if not has_images:
            self._history.clear()
            self._target.lose()
            self._motion_known = False
        # Detections that are ahead of the images wait for one more image.
        message = None if self._early else self._new_detections.take(now)
        if message and has_images and self._history.awaits(_stamp_of(message)):
            self._early, message = message, None
        if message is None:
            image = self._new_images.take(now)
            if images and image:
                with images.faults.guard(f"a frame on {images.topic}"):
                    self._track(image)
            elif has_images or not self._early:
                return False
            message, self._early = self._early, None
        if message:
            with self._detections.faults.guard(f"a message on {self._detections.topic}"):
                self._take_in(message, publish=not has_images)
        return True

    def _track(self, message: Any) -> None:
        start, header, image = time.monotonic(), message.header, decode(message)
        picture, self._size = ReducedImage(image).within(), size_of(image)
        motion = self._camera.update(picture)
        self._motion_known = motion is not None
        tracks = self._history.add_frame(picture, stamp_seconds(header), motion)
        tracks = self._target.update(header, image, motion, tracks)
        self._publish(header, tracks, start)
        if self._preview:
            self._preview.show(header, image, tracks)

    def _take_in(self, message: Any, publish: bool) -> None:
        start, found = time.monotonic(), from_message(message)
        if not found.usable.all():
            self._detections.faults.add(
                f"left out boxes on {self._detections.topic} that are not finite or have "
                "a negative size: check the detector"
            )
        tracks, rows = self._history.add_detections(found, _stamp_of(message))
        for number, row in zip(tracks.ids.tolist(), rows.tolist()):
            if row >= 0:
                self._results[number] = message.detections[row].results
        held = self._results.keys() & set(self._tracker.ids.tolist())
        self._results = {number: self._results[number] for number in held}
        if publish:
            self._publish(message.header, tracks, start)

    def _publish(self, header: Header, tracks: Detections, start: float) -> None:
        rays = self._bearings(header, tracks)
        self._target.publish(header, tracks, rays)
        self._output.publish(to_message(header, tracks, rays, self._results))
        self._work.add(start, len(tracks))

    def _bearings(self, header: Header, tracks: Detections) -> Bearings | None:
        """By the frame's own CameraInfo, since zoom and `roi` change it, or else the latest."""
        infos = [x for x in self._infos.copy() if x.header.frame_id in (header.frame_id, "")]
        if not (infos and tracks):
            return None
        info = next((each for each in infos if each.header.stamp == header.stamp), infos[0])
        variances = kalman.variance(tracks.boxes[:, 2:])
        if follower := self._target.active:
            variances[0] += np.square(follower.drift)
        return bearings(tracks.centres, variances, info, self._size or (info.width, info.height))


def _stamp_of(message: Any) -> float:
    """Some detectors stamp only each detection."""
    headers = message.header, *(each.header for each in message.detections[:1])
    return stamp_seconds(headers[0]) or stamp_seconds(headers[-1])
