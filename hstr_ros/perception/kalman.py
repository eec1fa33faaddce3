"""A Kalman filter for each track's centre and its velocity over the ground.

Tracks are the rows of one structured array, and each function changes its rows in place.
"""

from __future__ import annotations

import numpy as np

from hstr_ros.core.homography import project

# Standard deviations, each as (pixels, share of the object's size).
POSITION_NOISE = 1.0, 0.12  # of a detection's centre
FIRST_SPEED = 250.0, 3.0  # of a new object's velocity, a second
SPEED_CHANGE = 20.0, 0.7  # of the change in that within a second

FIELDS = [
    ("centre", float, (2,)),
    ("velocity", float, (2,)),
    ("size", float, (2,)),
    ("first_centre", float, (2,)),  # it moves with the ground
    ("first_size", float, (2,)),
    # The covariance, which is the same along x and y.
    ("position_variance", float),
    ("covariance", float),
    ("speed_variance", float),
]


def variance(sizes: np.ndarray, noise: tuple[float, float] = POSITION_NOISE) -> np.ndarray:
    """For objects of these widths and heights. By default, that of a detection's centre."""
    return (noise[0] + noise[1] / 2 * (sizes[:, 0] + sizes[:, 1])) ** 2


def boxes(tracks: np.ndarray) -> np.ndarray:
    return np.hstack([tracks["centre"] - tracks["size"] / 2, tracks["size"]])


def start(tracks: np.ndarray, centres: np.ndarray, sizes: np.ndarray) -> None:
    tracks["centre"] = tracks["first_centre"] = centres
    tracks["size"] = tracks["first_size"] = sizes
    tracks["position_variance"] = variance(sizes)
    tracks["speed_variance"] = variance(sizes, FIRST_SPEED)


def predict(tracks: np.ndarray, seconds: float) -> None:
    tracks["centre"] += seconds * tracks["velocity"]
    change, speed = seconds * variance(tracks["size"], SPEED_CHANGE), tracks["speed_variance"]
    growth = 2 * tracks["covariance"] + seconds * (speed + change / 3)
    tracks["position_variance"] += seconds * growth
    tracks["covariance"] += seconds * (speed + change / 2)
    tracks["speed_variance"] += change


def correct(tracks: np.ndarray, centres: np.ndarray) -> None:
    total = tracks["position_variance"] + variance(tracks["size"])
    position_gain, speed_gain = tracks["position_variance"] / total, tracks["covariance"] / total
    innovation = centres - tracks["centre"]
    tracks["centre"] += position_gain[:, None] * innovation
    tracks["velocity"] += speed_gain[:, None] * innovation
    tracks["speed_variance"] -= speed_gain * tracks["covariance"]
    tracks["covariance"] *= 1 - position_gain
    tracks["position_variance"] *= 1 - position_gain


def warp(tracks: np.ndarray, motion: np.ndarray) -> None:
    """Move tracks with the picture, by the camera's homography."""
    # A homography counts from the first pixel's centre, and a box from its corner.
    centres, velocity = tracks["centre"] - 0.5, tracks["velocity"]
    points = np.array([centres, centres + (1, 0), centres + (0, 1), tracks["first_centre"] - 0.5])
    with np.errstate(all="ignore"):  # a point may cross the horizon
        centres, right, below, first = project(motion, points) + 0.5
        across, down = right - centres, below - centres
        tracks["velocity"] = velocity[:, :1] * across + velocity[:, 1:] * down
        tracks["size"] *= np.column_stack([np.hypot(*across.T), np.hypot(*down.T)])
        tracks["centre"], tracks["first_centre"] = centres, first
