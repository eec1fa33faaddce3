"""One reference camera's topics in the fusion node."""

from __future__ import annotations

from typing import Callable

from std_msgs.msg import Float64

from hstr_ros import Fuser
from hstr_ros.core.frames import SAME_TIME
from hstr_ros.core.images import Size, size_of
from hstr_ros.fusion.timeline import Timeline
from hstr_ros.msg import Homography
from hstr_ros.nodes.base import HstrNode
from hstr_ros.nodes.camera import Camera, Capture
from hstr_ros.nodes.health import Faults
from hstr_ros.nodes.homography import to_matrix
from hstr_ros.nodes.publisher import DEPTH
from hstr_ros.nodes.topics import LATCHED, clock_topic, homography_topic
from hstr_ros.nodes.worker import Backlog
from hstr_ros.recordings.decode import stamp_seconds


class Feed:
    def __init__(
        self, node: HstrNode, name: str, timeline: Timeline, add: Callable[[Camera, Capture], None]
    ) -> None:
        self._timeline, self._add = timeline, add
        self._size: Size | None = None
        self._homographies: Backlog[tuple[Homography, float]] = Backlog(DEPTH)
        self._last: list[tuple[Homography, float]] = []
        self._offset: float | None = None
        self.camera = Camera(node, name, self._add_reference)
        node.create_subscription(Homography, homography_topic(name), self._add_homography, DEPTH)
        self._offsets = node.create_publisher(Float64, clock_topic(name), LATCHED)

    def give_homographies(self, fuser: Fuser, low_size: Size, fresh: bool, faults: Faults) -> None:
        """A `fresh` Fuser gets the last one again, since a fixed rig's may be published once."""
        if self._size is None:  # they wait until both sizes are known
            return
        for message, time in (self._last if fresh else []) + self._homographies.take_while():
            with faults.guard(f"a homography for {self.camera.name}"):
                matrix = to_matrix(message, self._size, low_size)
                fuser.set_homography(matrix, time, self.camera.name)
                self._last = [(message, time)]

    def share_offset(self) -> None:
        """Tell registration how to pair this camera's frames."""
        offset = self._timeline.offsets.get(self.camera.name)
        if offset is not None and (self._offset is None or abs(offset - self._offset) > SAME_TIME):
            self._offset = offset
            self._offsets.publish(Float64(data=float(offset)))

    def _add_reference(self, reference: Capture) -> None:
        self._size = size_of(reference.image)
        self._add(self.camera, reference)

    def _add_homography(self, message: Homography) -> None:
        time = self._timeline.time_of(self.camera.name, stamp_seconds(message.header))
        self._homographies.put((message, time))
