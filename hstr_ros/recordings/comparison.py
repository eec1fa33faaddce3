"""Plain upscaling and the fused picture side by side, each under its label."""

from __future__ import annotations

import cv2
import numpy as np

BAR = 32  # the labels' height, above a picture of up to 540 rows
GAP = 4
BACKGROUND, WHITE = (32, 28, 26), (255, 255, 255)
FONT = cv2.FONT_HERSHEY_SIMPLEX


def before_and_after(plain: np.ndarray, output: np.ndarray, fused: bool) -> np.ndarray:
    zoom = 1 + (len(plain) - 1) // 540
    bar, panels = zoom * BAR, []
    for label, picture, left in (
        ("Low camera, bicubic upscale", plain, 0),
        ("Fused" if fused else "Not fused", output, GAP),
    ):
        panel = cv2.copyMakeBorder(picture, bar, 0, left, 0, cv2.BORDER_CONSTANT, value=BACKGROUND)
        (length, _), _ = cv2.getTextSize(label, FONT, 1, 1)
        scale = min(0.62 * zoom, max(picture.shape[1] - 16, 1) / length)
        cv2.putText(
            panel, label, (left + 8, bar - 10 * zoom), FONT, scale, WHITE, zoom, cv2.LINE_AA
        )
        panels.append(panel)
    return np.hstack(panels)
