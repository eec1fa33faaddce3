"""An object's appearance as a small picture: to find it again, and to tell it from others."""

from __future__ import annotations

import cv2
import numpy as np

from hstr_ros.core.images import size_of
from hstr_ros.perception.reduction import ReducedImage

SIDE = 16  # of a template, at most
MARGIN = 2  # pixels around the box, so that an object of one colour has an outline
MIN_REACH, MAX_REACH = 3, 20  # of a search, in the template's pixels
MIN_CORRELATION = 0.6
PRIOR = 0.15  # correlation given up at the edge of the search, so that the nearest twin wins
RATE = 0.15  # the share of a template that each match replaces
STRIPES = 4


def cut(picture: ReducedImage, centre: np.ndarray, size: np.ndarray) -> np.ndarray:
    sides = size + 2 * MARGIN * picture.factor
    width, height = (min(round(side / picture.factor), SIDE) for side in sides.tolist())
    return picture.sample(centre, np.diag(sides), (width, height))


def stripes(template: np.ndarray) -> np.ndarray:
    """The mean colours of its middle, from top to bottom. They change little as a person walks."""
    edge = template.shape[1] // 4
    return cv2.resize(template[:, edge:-edge], (1, STRIPES), interpolation=cv2.INTER_AREA).ravel()


def search(
    picture: ReducedImage, template: np.ndarray, centre: np.ndarray, size: np.ndarray, reach: float
) -> tuple[np.ndarray, np.ndarray] | None:
    """The object's centre within `reach` pixels, and its next template. None if it is not there."""
    shape = np.array(size_of(template))
    step = (size + 2 * MARGIN * picture.factor) / shape
    x, y = (min(max(round(reach / each), MIN_REACH), MAX_REACH) for each in step.tolist())
    width, height = (shape + (2 * x, 2 * y)).tolist()
    window = picture.sample(centre, np.diag(step * (width, height)), (width, height))
    scores = cv2.matchTemplate(window, template, cv2.TM_CCOEFF_NORMED)
    distances = (np.arange(-y, y + 1)[:, None] / y) ** 2 + (np.arange(-x, x + 1) / x) ** 2
    column, row = cv2.minMaxLoc(scores - PRIOR * distances)[3]
    if scores[row, column] < MIN_CORRELATION:
        return None
    shift = vertex(scores[row], column) - x, vertex(scores[:, column], row) - y
    middle = shift[0] + (width - 1) / 2, shift[1] + (height - 1) / 2
    seen = cv2.getRectSubPix(window, size_of(template), middle)
    return centre + step * shift, cv2.addWeighted(template, 1 - RATE, seen, RATE, 0)


def vertex(values: np.ndarray, index: int) -> float:
    """The position of a peak between samples, by a parabola through its neighbours."""
    if not 0 < index < len(values) - 1:
        return index
    before, peak, after = values[index - 1 : index + 2].tolist()
    offset = (after - before) / max(2 * (2 * peak - before - after), 1e-9)
    return index + min(max(offset, -0.5), 0.5)
