"""The model's own last output, which fills in where no reference reaches.

Carried from frame to frame, it sums up what earlier low frames saw of that ground.
"""

from __future__ import annotations

from typing import Callable, NamedTuple

import cv2
import numpy as np

from hstr_ros.core.frames import CameraFrame

# Fed its own output for long, a network sharpens the same edges until they ring. Each round
# therefore gives way by this much to a picture with no past, which is more than a round can add.
_FORGET = 1 / 3


class Backdrop(NamedTuple):
    output: np.ndarray
    low: CameraFrame
    upscale: Callable[[], np.ndarray]  # the same frame, from no reference

    def picture(self) -> np.ndarray:
        return cv2.addWeighted(self.output, 1 - _FORGET, self.upscale(), _FORGET, 0)
