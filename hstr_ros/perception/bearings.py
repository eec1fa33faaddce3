"""From pixels to directions in the camera's optical frame: x right, y down and z forward."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from hstr_ros.core.camera_info import scale_camera_info
from hstr_ros.core.images import Size
from hstr_ros.registration.lens import Lens, undistorted

RANGE_VARIANCE = 1e6  # square metres: one camera does not know how far away an object is


class Bearings(NamedTuple):
    """For each object, a pose one metre along the ray to it, with its z axis on that ray."""

    directions: np.ndarray  # unit vectors
    orientations: np.ndarray  # quaternions, as x, y, z and w
    covariances: np.ndarray  # 6 x 6: of the position, then of turns about the camera's axes


def bearings(points: np.ndarray, variances: np.ndarray, info: Any, size: Size) -> Bearings | None:
    """`points` count from the corner of an image of that size, and `variances` are in its pixels.

    None if the CameraInfo is uncalibrated, or is for an image of another shape.
    """
    if min(size) < 1:
        return None
    fx, _, cx, _, fy, cy, *_ = scale_camera_info(info, size, size)["k"]
    if not (fx > 0 and fy > 0 and np.isfinite([fx, fy, cx, cy]).all()):
        return None
    # The rays a pixel to the right and a pixel below show what a pixel's error means there.
    pixels = points - 0.5 + np.array([(0, 0), (1, 0), (0, 1)])[:, None]
    plane = (undistorted(pixels, Lens.from_info(info, size)) - (cx, cy)) / (fx, fy)
    rays = np.dstack([plane, np.ones(plane.shape[:2])])
    rays /= np.linalg.norm(rays, axis=2, keepdims=True)
    directions, shifts = rays[0], rays[1:] - rays[0]
    errors = np.dstack([shifts, np.cross(directions, shifts)])
    covariances = np.einsum("n,kni,knj->nij", variances, errors, errors)
    along = directions[:, :, None] * directions[:, None]
    covariances[:, :3, :3] += RANGE_VARIANCE * along
    covariances[:, 3:, 3:] += np.pi**2 / 3 * along  # the roll about the ray may be any
    x, y, z = directions.T
    orientations = np.column_stack([-y, x, 0 * z, 1 + z]) / np.sqrt(2 + 2 * z)[:, None]
    return Bearings(directions, orientations, covariances)
