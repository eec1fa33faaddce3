"""The part of the low frame that is fused, and at what size: `roi` and `max_output`."""

from __future__ import annotations

import math
from dataclasses import dataclass

import cv2
import numpy as np

from hstr_ros.core.frames import CameraFrame
from hstr_ros.core.homography import translation
from hstr_ros.core.images import Size, Window, bicubic, check_size, resize_matrix, size_of
from hstr_ros.core.optics import CELL, SCALES, SENSOR_BLUR

SMALLEST_OUTPUT = 16


@dataclass(frozen=True)
class View:
    window: Window
    size: Size  # of the model's input: the window's own, or less
    scale: int

    @classmethod
    def choose(cls, low: Size, roi: Window | None, max_output: Size | None, scale: int) -> View:
        """A window that hangs over the edge slides back, so that the output keeps its size."""
        x, y, width, height = roi or (0, 0, *low)
        width, height = min(width, low[0]), min(height, low[1])
        window = min(max(x, 0), low[0] - width), min(max(y, 0), low[1] - height), width, height
        room = min(max_output[0] / width, max_output[1] / height) if max_output else scale
        if room >= min(SCALES):
            size, scale = (width, height), min(scale, int(room))
        else:
            size = max(1, int(width * room / CELL + 1e-6)), max(1, int(height * room / CELL + 1e-6))
            scale = CELL
        check_size((CELL * size[0], CELL * size[1]), "the low frame, enlarged,")
        return cls(window, size, scale)

    @property
    def output_size(self) -> Size:
        return self.scale * self.size[0], self.scale * self.size[1]

    @property
    def reduction(self) -> float:
        """Low pixels across one of the model's."""
        return self.window[2] / self.size[0]

    def blur_of(self, blur: float) -> float:
        """The low camera's blur in the model's pixels. Reducing adds that of a bare sensor."""
        return blur + (SENSOR_BLUR - blur) * (1 - self.reduction**-2)

    def is_near(self, other: View) -> bool:
        """Whether what was cut from a reference for `other`, with its margin, covers this too."""
        step = np.abs(np.subtract(self.window[:2], other.window[:2])) / self.window[2:]
        alike = self.window[2:] == other.window[2:] and self.output_size == other.output_size
        return bool(alike and step.max() < 0.15)

    def of(self, low: CameraFrame) -> CameraFrame:
        if self.size == size_of(low.image):
            return low
        image = cv2.resize(self._crop(low), self.size, interpolation=cv2.INTER_AREA)
        x, y, width, height = self.window
        matrix = resize_matrix((width, height), self.size) @ translation(-x, -y)
        return CameraFrame.of(image, low.stamp, matrix)

    def plain(self, low: CameraFrame) -> np.ndarray:
        return bicubic(self._crop(low), self.output_size)

    def restore(self, picture: np.ndarray, low: CameraFrame) -> np.ndarray:
        """Put back what the low frame shows, and a reduced copy of it did not."""
        if self.reduction == 1:
            return picture
        whole = self._crop(low)
        # All in 8 bits, which OpenCV resamples several times faster. The output is under twice the
        # window's size, so a linear reduction leaves no pixel out.
        missing = cv2.addWeighted(whole, 1, cv2.resize(picture, size_of(whole)), -1, 128)
        missing = cv2.resize(missing, size_of(picture), interpolation=cv2.INTER_CUBIC)
        return cv2.addWeighted(picture, 1, missing, 1, -128)

    def _crop(self, low: CameraFrame) -> np.ndarray:
        x, y, width, height = self.window
        return low.image[y : y + height, x : x + width]


def scale_for(density: float, present: int) -> int:
    """The scale for a reference of this many pixels across a low pixel, or 0 if that is unknown."""
    # The limits overlap, so that a density between two scales does not flip the output's size.
    if not density or present - 0.8 <= density <= present + 0.4:
        return present
    return min(max(math.ceil(density - 0.3), min(SCALES)), max(SCALES))
