"""Small facts about homographies. All are in pixel-centre coordinates."""

from __future__ import annotations

import math
from functools import lru_cache

import numpy as np

from hstr_ros.core.images import Size


def scaling(factor: float) -> np.ndarray:
    return np.diag([factor, factor, 1.0])


def translation(x: float, y: float) -> np.ndarray:
    return np.array([[1, 0, x], [0, 1, y], [0, 0, 1]], float)


def centre(size: Size) -> np.ndarray:
    return (np.array(size) - 1) / 2


def corners(size: Size) -> np.ndarray:
    return np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * size - 0.5


@lru_cache(maxsize=8)
def pixel_places(size: Size) -> np.ndarray:
    """Each pixel's own x and y, as float32. It is shared, and so read-only."""
    places = np.dstack(np.meshgrid(*(np.arange(n, dtype=np.float32) for n in size)))
    places.flags.writeable = False
    return places


def placement(size: Size, scale: float, angle: float, target: np.ndarray) -> np.ndarray:
    """Scale and turn (radians) an image about its centre, and put that centre on `target`."""
    cos, sin = scale * math.cos(angle), scale * math.sin(angle)
    matrix = np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])
    matrix[:2, 2] = target - matrix[:2, :2] @ centre(size)
    return matrix


def project(matrix: np.ndarray, points: np.ndarray) -> np.ndarray:
    mapped = points @ matrix[:, :2].T + matrix[:, 2]
    return mapped[..., :2] / mapped[..., 2:]


def scale_of(matrix: np.ndarray, size: Size) -> float:
    """How much the middle of an image is enlarged. 0 where it is mirrored."""
    depth = matrix[2, :2] @ centre(size) + matrix[2, 2]
    return math.sqrt(max(np.linalg.det(matrix) / depth**3, 0))


def separation(a: np.ndarray, b: np.ndarray, size: Size) -> float:
    """How far apart two homographies put an image's corners, on average."""
    points = corners(size)
    return float(np.linalg.norm(project(a, points) - project(b, points), axis=1).mean())


def plausible(matrix: np.ndarray, size: Size) -> bool:
    """Could a second camera see this? Not if the image is folded, mirrored or squashed flat."""
    if not np.isfinite(matrix).all():
        return False
    depths = (corners(size) @ matrix[2, :2] + matrix[2, 2]) * np.sign(matrix[2, 2])
    if depths.min() <= depths.max() / 4:
        return False
    a, b, c, d = project(matrix, corners(size))
    if np.abs([a, b, c, d]).max() > 1e6 or np.linalg.norm(c - a) < 1:
        return False
    sides = np.array([b - a + c - d, d - a + c - b]) / np.array(size)[:, None]
    # For singular values s and t this is 2st / (s² + t²): 0.6 when one is three times the other.
    return bool(2 * np.linalg.det(sides) > 0.6 * np.sum(sides**2))
