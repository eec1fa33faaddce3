"""The tracking node's lock on one target, and that target's topics."""

from __future__ import annotations

from typing import Any

import numpy as np
from geometry_msgs.msg import Point, PointStamped, Vector3, Vector3Stamped
from sensor_msgs.msg import RegionOfInterest
from std_msgs.msg import Header, String

from hstr_ros.errors import HstrError
from hstr_ros.nodes.base import HstrNode
from hstr_ros.nodes.follow_window import TARGET_PIXEL
from hstr_ros.nodes.health import Faults
from hstr_ros.nodes.publisher import DEPTH, create_publisher
from hstr_ros.nodes.topics import LATCHED
from hstr_ros.nodes.worker import Backlog
from hstr_ros.perception import Detections, Tracker
from hstr_ros.perception.bearings import Bearings
from hstr_ros.perception.drawing import SHOWN_IDS
from hstr_ros.perception.follower import LOST, Follower
from hstr_ros.recordings.decode import stamp_seconds

IDLE = "idle"


class TargetLock:
    def __init__(self, node: HstrNode, tracker: Tracker) -> None:
        self.follower: Follower | None = None
        self.state, self.faults = IDLE, Faults(node.get_logger())
        self._tracker = tracker
        self._requests: Backlog[Any] = Backlog(1)  # the next frame takes the newest
        self._pixels = create_publisher(node, PointStamped, TARGET_PIXEL)
        self._bearings = create_publisher(node, Vector3Stamped, "hstr/target/bearing")
        self._states = node.create_publisher(String, "hstr/target/state", LATCHED)
        self._states.publish(String(data=IDLE))
        node.create_subscription(RegionOfInterest, "hstr/follow/box", self._requests.put, DEPTH)
        node.create_subscription(String, "hstr/follow/id", self._requests.put, DEPTH)

    @property
    def active(self) -> Follower | None:
        """The follower, while its target is the first of the tracks."""
        return self.follower if self.state not in (IDLE, LOST) else None

    def update(
        self, header: Header, image: np.ndarray, motion: np.ndarray | None, tracks: Detections
    ) -> Detections:
        """Follow the target into this frame, and put it first among the frame's tracks."""
        if (request := self._requests.take(0)) is not None:
            with self.faults.guard("a request to follow"):
                self.follower = self._lock(request, image, tracks)
        if self.follower:
            self.follower.update(image, stamp_seconds(header), motion)
            tracks = self.follower.among(tracks)
        self._announce(self.follower.state if self.follower else IDLE)
        return tracks

    def lose(self) -> None:
        """Without images, nothing can be followed."""
        if follower := self.active:
            follower.state = LOST
            self._announce(LOST)

    def publish(self, header: Header, tracks: Detections, rays: Bearings | None) -> None:
        if not self.active:
            return
        x, y = tracks.centres[0].tolist()
        self._pixels.publish(PointStamped(header=header, point=Point(x=x, y=y)))
        if rays is not None:
            x, y, z = rays.directions[0].tolist()
            self._bearings.publish(Vector3Stamped(header=header, vector=Vector3(x=x, y=y, z=z)))

    def _announce(self, state: str) -> None:
        if state != self.state:
            self.state = state
            self._states.publish(String(data=state))

    def _lock(self, request: Any, image: np.ndarray, tracks: Detections) -> Follower | None:
        """An empty box or id ends the lock."""
        if isinstance(request, RegionOfInterest):
            box = request.x_offset, request.y_offset, request.width, request.height
            return Follower(image, box, int(self._tracker.new_ids(1)[0])) if any(box) else None
        text = request.data.strip()
        if not text:
            return None
        wanted = int(text) if text.isdecimal() else -1
        if self.active and wanted in (self.active.id, self.active.id % SHOWN_IDS):
            return self.follower
        for box, number, label in zip(tracks.boxes, tracks.ids.tolist(), tracks.labels):
            if wanted in (number, number % SHOWN_IDS):
                return Follower(image, box, number, label)
        raise HstrError(f"no track in view has the id {text[:32]!r}: give one from hstr/tracks")
