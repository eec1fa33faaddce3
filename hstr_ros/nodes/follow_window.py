"""`roi: follow`: fusion's window stays on the target that the tracking node has locked."""

from __future__ import annotations

from collections import deque
from typing import Any, Sequence

import numpy as np
from geometry_msgs.msg import PointStamped
from rclpy.node import Node
from std_msgs.msg import Header

from hstr_ros.core.images import Size

TARGET_PIXEL = "hstr/target/pixel"
SHARE = 0.5  # of the low frame's width and height
MAX_STEP = 0.05  # of the window's sides in a frame, so that the tracker can measure the shift
MAX_LAG = 60  # frames by which the tracker may be behind


class FollowWindow:
    """The window starts in the middle, keeps its size, and stays where a target was last seen."""

    def __init__(self, node: Node) -> None:
        # In shares of the low frame's sides, which may change.
        self._centre, self._target = np.full(2, 0.5), np.full(2, 0.5)
        self._low_size: Size = 1, 1
        self._published: deque[tuple[Any, np.ndarray, np.ndarray]] = deque(maxlen=MAX_LAG)
        node.create_subscription(PointStamped, TARGET_PIXEL, self._aim, 1)

    def roi(self, low_size: Size) -> tuple[int, int, int, int]:
        """The next frame's window: x, y, width and height in low pixels."""
        self._low_size, reach = low_size, MAX_STEP * SHARE
        self._centre += np.clip(self._target - self._centre, -reach, reach)
        x, y = ((self._centre - SHARE / 2) * low_size).round().astype(int).tolist()
        width, height = (max(round(SHARE * side), 1) for side in low_size)
        return x, y, width, height

    def record(self, header: Header, window: Sequence[int] | None, output_size: Size) -> None:
        """Note what a frame shows, before it is published. The target comes in its pixels."""
        corner, sides = np.reshape(window or (0, 0, *self._low_size), (2, 2)) / self._low_size
        self._published.appendleft((header.stamp, corner, sides / output_size))

    def _aim(self, message: PointStamped) -> None:
        pixel = np.array([message.point.x, message.point.y])
        for stamp, corner, scale in self._published.copy():  # a worker adds to it
            if stamp == message.header.stamp and np.isfinite(pixel).all():
                self._target = np.clip(corner + scale * pixel, SHARE / 2, 1 - SHARE / 2)
                return
