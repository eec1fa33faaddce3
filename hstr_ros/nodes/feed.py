"""One reference camera's topics in the fusion node."""

from __future__ import annotations

from typing import Callable

import numpy as np
from std_msgs.msg import Float64

from hstr_ros.core.frames import SAME_TIME
from hstr_ros.core.images import Size, size_of
from hstr_ros.fusion.arguments import as_matrix
from hstr_ros.fusion.pipeline import Picture
from hstr_ros.msg import Homography
from hstr_ros.nodes.base import HstrNode
from hstr_ros.nodes.camera import Camera
from hstr_ros.nodes.health import Faults
from hstr_ros.nodes.homography import to_matrix
from hstr_ros.nodes.publisher import DEPTH
from hstr_ros.nodes.topics import LATCHED, clock_topic, homography_topic
from hstr_ros.nodes.worker import Backlog
from hstr_ros.recordings.decode import stamp_seconds


class Feed:
    def __init__(self, node: HstrNode, name: str, add: Callable[[Picture], None]) -> None:
        self._add = add
        self._size: Size | None = None
        self._homographies: Backlog[Homography] = Backlog(DEPTH)
        self._last: list[Homography] = []
        self._offset: float | None = None
        self.camera = Camera(node, name, self._add_reference)
        node.create_subscription(Homography, homography_topic(name), self._homographies.put, DEPTH)
        self._offsets = node.create_publisher(Float64, clock_topic(name), LATCHED)

    def take_homographies(
        self, low_size: Size, repeat: bool, faults: Faults
    ) -> list[tuple[np.ndarray, float, str]]:
        """The new ones, each with its stamp and camera. `repeat` adds the last, for a new Fuser."""
        if self._size is None:  # they wait until both sizes are known
            return []
        found = []
        for message in (self._last if repeat else []) + self._homographies.take_while():
            with faults.guard(f"a homography for {self.camera.name}"):
                matrix = as_matrix(to_matrix(message, self._size, low_size))
                found.append((matrix, stamp_seconds(message.header), self.camera.name))
                self._last = [message]
        return found

    def share_offset(self, offset: float | None) -> None:
        """Tell registration how to pair this camera's frames."""
        if offset is not None and (self._offset is None or abs(offset - self._offset) > SAME_TIME):
            self._offset = offset
            self._offsets.publish(Float64(data=float(offset)))

    def _add_reference(self, reference: Picture) -> None:
        self._size = size_of(reference.image)
        self._add(reference)
