"""Boxes, ids and class names, drawn for a person to look at."""

from __future__ import annotations

import math

import cv2
import numpy as np

from hstr_ros.core.images import size_of
from hstr_ros.perception.detections import MOVING, Detections

MARGIN = 2  # pixels, so that a box does not hide a small object
SHOWN_IDS = 10_000  # the tracking node's ids are long, so only their last four digits are drawn
MAX_TEXT = 32  # characters
_HUES = np.array([[(37 * n % 180, 200, 255) for n in range(180)]], np.uint8)
_COLOURS = [(255, 255, 255), *cv2.cvtColor(_HUES, cv2.COLOR_HSV2BGR)[0].tolist()]


def annotate(image: np.ndarray, found: Detections, max_width: float = math.inf) -> np.ndarray:
    """A new picture, at most `max_width` wide. Each id has its colour; white is for none."""
    width, height = size_of(image)
    scale = min(max_width / width, 1)
    size = round(scale * width), max(round(scale * height), 1)
    picture = cv2.resize(image, size, interpolation=cv2.INTER_AREA)
    font = max(size[0] / 2400, 0.35)
    found = found[found.usable].moved(scale)
    boxes = found.boxes.round().astype(int) + MARGIN * np.array([-1, -1, 2, 2])
    for box, label, number in zip(boxes.tolist(), found.labels, found.ids.tolist()):
        colour = _COLOURS[number and 1 + number % 180]
        cv2.rectangle(picture, tuple(box), colour)
        text = f"{number % SHOWN_IDS} " * (number > 0) + label[:MAX_TEXT] * (label != MOVING)
        place = box[0], box[1] - 3 if box[1] > 12 else box[1] + box[3] + 11
        for ink, thickness in ((0, 0, 0), 2), (colour, 1):
            cv2.putText(
                picture, text, place, cv2.FONT_HERSHEY_SIMPLEX, font, ink, thickness, cv2.LINE_AA
            )
    return picture
