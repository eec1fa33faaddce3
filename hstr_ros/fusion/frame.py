"""What a Fuser gives for each low frame."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property

import cv2
import numpy as np

from hstr_ros.core.images import Window


@dataclass(frozen=True, eq=False)
class Frame:
    image: np.ndarray  # 8-bit BGR, `scale` times the window's size unless `max_output` bounds it
    fused: bool  # False for a single-image upscale
    reference_age: float | None  # seconds since the nearest reference used; negative if it is later
    coverage: float  # the share of the frame that took detail from a reference
    reason: str = ""  # why it is not fused
    window: Window = (0, 0, 0, 0)  # the part of the low frame that it shows
    failed: bool = False  # the backend failed, so this is a plain upscale
    _shares: np.ndarray | None = field(default=None, repr=False)

    @cached_property
    def confidence(self) -> np.ndarray:
        """8-bit, at the window's size: how much of each place's detail is from a reference."""
        width, height = self.window[2:]
        if self._shares is None:
            return np.zeros((height, width), np.uint8)
        return cv2.resize(cv2.convertScaleAbs(self._shares, alpha=255), (width, height))
