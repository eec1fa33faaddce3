"""Which detection belongs to which track. Boxes are matched by distance, and need not overlap."""

from __future__ import annotations

import numpy as np
from scipy.ndimage import uniform_filter
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from hstr_ros.perception import kalman

SIZE_NOISE = 0.25  # of the logarithm of a box's sides
COLOUR_NOISE = 12.0  # grey levels
GATE = 16.0  # the squared distance, in standard deviations, past which nothing matches
OTHER_CLASS = 6.0  # added to that; detectors waver between car and truck
OTHER_COLOUR = 8.0  # added at most, since a part of the object may be hidden
MAX_JOLT = 128  # pixels by which a camera may jump between frames, where no image shows it
JOLT_CELL = 2  # pixels


def match(tracks: np.ndarray, found: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The likeliest pairs, as rows of the tracks and of the detections, which have their fields."""
    variance = tracks["position_variance"] + kalman.variance(tracks["size"])
    distances = cdist(tracks["centre"], found["centre"], "sqeuclidean") / variance[:, None]
    rows, columns = np.nonzero(distances < GATE)
    growth = np.log((found["size"][columns] + 2) / (tracks["size"][rows] + 2))
    cost = distances[rows, columns] + np.square(growth / SIZE_NOISE).mean(1)
    cost += OTHER_CLASS * (tracks["label"][rows] != found["label"][columns])
    colour = np.abs(tracks["stripes"][rows] - found["stripes"][columns]).mean(1) / COLOUR_NOISE
    cost += np.minimum(np.nan_to_num(colour) ** 2, OTHER_COLOUR)
    # A track that knows where to look comes before one that would take anything.
    worth = 3 * GATE - cost - 2 * np.log(variance[rows]) - 4 * (tracks["id"][rows] == 0)
    worths = np.zeros(distances.shape)
    worths[rows, columns] = np.maximum(worth, 1) * (cost < GATE)
    rows, columns = linear_sum_assignment(worths, maximize=True)
    allowed = worths[rows, columns] > 0
    return rows[allowed], columns[allowed]


def common_shift(tracks: np.ndarray, centres: np.ndarray) -> np.ndarray | None:
    """The one shift by which most detections have left their predicted tracks, if there is one."""
    most, predicted = min(len(tracks), len(centres)), tracks["centre"]
    reach = 3 * np.sqrt(kalman.variance(tracks["size"]))
    staying = np.count_nonzero(cdist(predicted, centres).min(1) < reach)
    if staying > 0.7 * most:
        return None
    shift = _vote(predicted[:: 1 + len(tracks) // 300], centres)
    moving = np.count_nonzero(cdist(predicted + shift, centres).min(1) < reach)
    return shift if moving > max(1.2 * staying, most / 2) else None


def _vote(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Every pair of points votes for its shift. Of equals, the shortest wins."""
    shifts = (after - before[:, None]).reshape(-1, 2)
    shifts = shifts[(np.abs(shifts[:, 0]) < MAX_JOLT) & (np.abs(shifts[:, 1]) < MAX_JOLT)]
    if not len(shifts):
        return np.zeros(2)
    side = 2 * MAX_JOLT // JOLT_CELL + 1
    cells = ((shifts + MAX_JOLT) / JOLT_CELL).astype(int) @ (side, 1)
    votes = np.bincount(cells, minlength=side**2).reshape(side, side).astype(float)
    support = 9 * uniform_filter(votes, 3, mode="constant").ravel()[cells]
    best = shifts[np.argmax(support - np.hypot(*shifts.T) / (2 * MAX_JOLT))]
    return np.median(shifts[np.hypot(*(shifts - best).T) < 2 * JOLT_CELL], 0)
