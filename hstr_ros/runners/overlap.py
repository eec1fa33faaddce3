"""Where a reference shows the same ground as a low frame, judged at the low frame's size."""

from __future__ import annotations

from typing import NamedTuple

import cv2
import numpy as np

from hstr_ros.core.flow import Flow
from hstr_ros.core.optics import correlation
from hstr_ros.fusion.trust import edges

MIN_CORRELATION = 0.5  # for HSTR-Net, which learned from true neighbours alone
REACH = 16  # low pixels of motion, beyond which a match is of no use to the network
_NOISE = 4.0  # squared grey levels


class Overlap(NamedTuple):
    inside: np.ndarray  # 8-bit, 1 where the reference reaches
    coverage: float  # the share of the frame that is inside, and looks the same in both


def find_overlap(
    low: np.ndarray,
    view: np.ndarray,
    inside: np.ndarray,
    flow: Flow,
    least: float = MIN_CORRELATION,
) -> Overlap | None:
    """Carry `inside` from the grey `view` to the grey `low`. None if they show different things."""
    # A rough flow can make any two pictures look alike.
    motion = cv2.blur(flow(low, view), (15, 15))
    rows, columns = np.indices(low.shape, np.float32)
    x, y = columns + motion[..., 0], rows + motion[..., 1]
    inside = cv2.remap(inside, x, y, cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE)
    ours, theirs = edges(low), cv2.remap(edges(view), x, y, cv2.INTER_LINEAR)
    near = np.hypot(motion[..., 0], motion[..., 1]) <= REACH
    if correlation(ours[inside > 0], (theirs * near)[inside > 0]) < least:
        return None
    difference, energy = (cv2.blur(e, (9, 9)) for e in ((ours - theirs) ** 2, ours**2 + theirs**2))
    alike = difference < (1 - MIN_CORRELATION) * energy + _NOISE
    return Overlap(inside, float(np.mean((inside > 0) & near & alike)))


def feather(inside: np.ndarray) -> np.ndarray:
    """A weight that falls from 1 to 0 just within the edge of `inside`."""
    return cv2.boxFilter(cv2.erode(inside, np.ones((5, 5), np.uint8)), cv2.CV_32F, (3, 3))
