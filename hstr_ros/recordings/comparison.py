"""Pictures side by side, each under its label."""

from __future__ import annotations

from typing import Mapping

import cv2
import numpy as np

BAR = 32  # the labels' height
GAP = 4
BACKGROUND = (32, 28, 26)
FONT = cv2.FONT_HERSHEY_SIMPLEX


def side_by_side(pictures: Mapping[str, np.ndarray]) -> np.ndarray:
    """The pictures, which have one height, from left to right. Their keys are the labels."""
    panels = []
    for index, (label, picture) in enumerate(pictures.items()):
        left = GAP if index else 0
        panel = cv2.copyMakeBorder(picture, BAR, 0, left, 0, cv2.BORDER_CONSTANT, value=BACKGROUND)
        (length, _), _ = cv2.getTextSize(label, FONT, 1, 1)
        scale = min(0.62, max(picture.shape[1] - 16, 1) / length)
        cv2.putText(
            panel, label, (left + 8, BAR - 10), FONT, scale, (255, 255, 255), 1, cv2.LINE_AA
        )
        panels.append(panel)
    return np.hstack(panels)
