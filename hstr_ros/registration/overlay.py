"""Keep text and marks that are burnt into both pictures from passing for the scene."""

from __future__ import annotations

import cv2
import numpy as np

from hstr_ros.core.homography import pixel_places, scale_of, scaling
from hstr_ros.core.images import resize_matrix, size_of
from hstr_ros.registration.pyramid import Pyramid

AREA = 40_000  # most pixels in which it is looked for
WEIGHT = 0.2  # correlation of the whole pictures, below which what they share can capture nothing
SAME = 0.75  # local correlation above which both show the same mark
CONTRAST = 4  # grey levels that a mark has at least
PLAIN = 0.6  # grey levels of detail in the rest, up to which it is sky or noise
ALIGNED = 0.4  # correlation of the rest, above which the cameras simply have one view


def without_overlay(reference: Pyramid, low: Pyramid) -> tuple[Pyramid, Pyramid] | None:
    """Both images less what they show in the same place, if all else differs there."""
    level = low.level_within(AREA)
    theirs = low.level(level)
    matrix = scaling(0.5**level) @ resize_matrix(reference.size, low.size)
    ours = reference.view(matrix, size_of(theirs), scale_of(matrix, reference.size))
    a, b = (cv2.GaussianBlur(each, (5, 5), 0.8) - _near(each) for each in (ours, theirs))
    if _correlation(a, b) < WEIGHT:
        return None
    shared = _near(a * b)
    same = shared > SAME * np.sqrt(np.abs(_near(a * a) * _near(b * b)))
    cores = (same & (shared > CONTRAST**2)).view(np.uint8)
    fringes = same & cv2.dilate(cores, np.ones((7, 7), np.uint8))
    marks = cv2.dilate(fringes, np.ones((3, 3), np.uint8))
    rest = marks == 0
    # By signs, so that the marks' strong fringes count for no more than faint ground.
    if not 0.3 < rest.mean() < 1 or _correlation(np.sign(a[rest]), np.sign(b[rest])) > ALIGNED:
        return None
    # Leaving the patches out sharpens a fit. On plain sky, though, the holes' rims would match.
    hidden = all(np.median(np.abs(each[rest])) > PLAIN for each in (a, b))
    return (
        reference.patched(_filled(ours, rest), marks, hidden),
        low.patched(_filled(theirs, rest), marks, hidden),
    )


def _near(image: np.ndarray) -> np.ndarray:
    return cv2.blur(image, (5, 5))


def _correlation(a: np.ndarray, b: np.ndarray) -> float:
    return cv2.sumElems(a * b)[0] / (cv2.norm(a) * cv2.norm(b) + 1e-6)


def _filled(image: np.ndarray, known: np.ndarray) -> np.ndarray:
    """A smooth picture, made of the known pixels alone.

    The sky's gradient goes on through the holes, whose rims would otherwise match.
    """
    places = np.dstack([pixel_places(size_of(image)), np.ones_like(image)])
    plane = places @ np.linalg.lstsq(places[known][::16], image[known][::16], rcond=None)[0]
    both = np.dstack([(image - plane) * known, known.astype(np.float32)])
    both = cv2.GaussianBlur(both, (0, 0), 2) + 1e-2 * cv2.blur(both, (41, 41))
    return plane + both[..., 0] / np.maximum(both[..., 1], 1e-6)
