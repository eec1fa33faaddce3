"""Where a reference shows the same ground as a low frame, for HSTR-Net, which takes no mask."""

from __future__ import annotations

from typing import NamedTuple

import cv2
import numpy as np

from hstr_ros.core.flow import Flow
from hstr_ros.core.homography import pixel_places
from hstr_ros.core.images import erode, sample, size_of
from hstr_ros.core.match import Match

MIN_SCORE = 0.5  # of the match. HSTR-Net learned from true neighbours alone
REACH = 16  # low pixels of motion, beyond which a match is of no use to the network


class MatchedArea(NamedTuple):
    inside: np.ndarray  # 8-bit, 1 where the reference reaches
    alike: np.ndarray  # true where it is inside, and looks the same in both


def find_overlap(
    low: np.ndarray, view: np.ndarray, inside: np.ndarray, flow: Flow
) -> MatchedArea | None:
    """Warp the mask `inside` from `view` to `low`, both grey. None if they do not match."""
    # Smoothed, since a flow that varies freely can make any two pictures look alike.
    motion = cv2.blur(flow(low, view), (15, 15))
    points = pixel_places(size_of(low)) + motion
    inside, match = sample(inside, points, cv2.INTER_NEAREST), Match(sample(view, points), low)
    near = (inside > 0) & (np.hypot(motion[..., 0], motion[..., 1]) <= REACH)
    if match.score(near) * np.count_nonzero(near) <= MIN_SCORE * np.count_nonzero(inside):
        return None
    return MatchedArea(inside, near & match.alike)


def feather(inside: np.ndarray) -> np.ndarray:
    """A weight that falls from 1 to 0 just within the edge of `inside`."""
    return cv2.boxFilter(erode(inside, 5), cv2.CV_32F, (3, 3))
