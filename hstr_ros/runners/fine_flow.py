"""Flow to a fraction of an output pixel, for the stages after `lite`."""

from __future__ import annotations

import cv2
import numpy as np

from hstr_ros.core.homography import pixel_places
from hstr_ros.core.images import sample, size_of
from hstr_ros.core.optics import CELL

_DAMPING, _OUTLIER = 2.0, 10.0  # squared grey levels


def to_grey(image: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(image.astype(np.float32), cv2.COLOR_BGR2GRAY)


def to_full_size(points: np.ndarray) -> np.ndarray:
    """Low pixels to those of a picture `CELL` times the size."""
    return CELL * points + np.float32((CELL - 1) / 2)


def with_slopes(grey: np.ndarray) -> np.ndarray:
    """A float picture with `CELL` pixels to a low pixel, and its slopes for each low pixel."""
    return cv2.merge([grey, *(cv2.Sobel(grey, -1, x, 1 - x, scale=CELL / 8) for x in (1, 0))])


def refine_flow(grey: np.ndarray, target: np.ndarray, flow: np.ndarray) -> np.ndarray:
    """Refine the flow from a grey low frame into `target`, from `with_slopes`, by Lucas-Kanade."""
    grid = pixel_places(size_of(grey))
    for _ in range(2):
        seen, dx, dy = cv2.split(sample(target, to_full_size(grid + flow)))
        error = grey - seen
        error -= cv2.blur(error, (7, 7))
        smooth = cv2.blur(flow, (7, 7))
        rough_x, rough_y = cv2.split(flow - smooth)
        wanted = error + dx * rough_x + dy * rough_y
        weight = 1 / (1 + cv2.blur(error * error, (3, 3)) / _OUTLIER)
        x, y = weight * dx, weight * dy
        products = x * dx, y * dy, x * dy, x * wanted, y * wanted
        xx, yy, xy, xt, yt = (cv2.GaussianBlur(each, (9, 9), 1.5) for each in products)
        xx, yy = xx + _DAMPING, yy + _DAMPING
        scale = 1 / np.maximum(xx * yy - xy * xy, _DAMPING**2)
        flow = smooth + cv2.merge([(yy * xt - xy * yt) * scale, (xx * yt - xy * xt) * scale])
    return flow
