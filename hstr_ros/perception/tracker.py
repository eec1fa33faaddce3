"""Giving each object one id for as long as it is in view.

Each track has a Kalman filter for its centre and its velocity over the ground. Detections are
matched by their distance from its prediction, so boxes need never overlap.
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
from scipy.ndimage import uniform_filter
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from hstr_ros.core.homography import project
from hstr_ros.errors import HstrError
from hstr_ros.perception.detections import MAX_COORDINATE, MAX_DETECTIONS, Detections
from hstr_ros.perception.groups import regroup
from hstr_ros.perception.pace import Pace

MAX_TRACKS = 2 * MAX_DETECTIONS  # past this, those unseen for longest end
# Standard deviations, each as (pixels, share of the object's size).
PLACE_NOISE = 1.0, 0.12  # of a detection's centre
FIRST_SPEED = 250.0, 3.0  # of a new object's velocity, a second
SPEED_CHANGE = 20.0, 0.7  # of the change in that within a second
SHAKE = 15.0  # pixels that a camera whose motion is unknown strays within a second
SIZE_NOISE = 0.25  # of the logarithm of a box's sides
GATE = 16.0  # the squared distance, in standard deviations, past which nothing matches
OTHER_CLASS = 6.0  # added to that; detectors waver between car and truck
MAX_JOLT = 128  # pixels by which a camera may jump unseen
JOLT_CELL = 2  # pixels
GROUP_HITS = 5  # detections after which a track is known well enough to be parted from others
TRIAL_MISSES = 2  # frames in a row that a track may miss before it has an id

_TRACK = np.dtype(
    [
        ("centre", float, (2,)),
        ("velocity", float, (2,)),
        ("size", float, (2,)),
        # The filter's covariance, which is the same along x and y.
        ("place_variance", float),
        ("covariance", float),
        ("speed_variance", float),
        ("label", np.int64),  # its hash
        ("id", np.int64),
        ("hits", np.int64),
        ("misses", np.int64),
        ("unseen", float),  # seconds
        ("grouped", float),  # seconds since it was seen alone
    ]
)


class Tracker:
    """A track gets its id at `min_hits` detections, and ends after `max_unseen` seconds without.

    Both may be set between frames. No id is ever given twice.
    """

    def __init__(self, max_unseen: float = 1.5, min_hits: int = 3) -> None:
        if not (0 <= max_unseen < math.inf and min_hits >= 1):
            raise HstrError(
                f"max_unseen is {max_unseen} and min_hits {min_hits}: "
                "give 0 or more seconds, and 1 or more detections"
            )
        self.max_unseen, self.min_hits = max_unseen, min_hits
        self.started = 0  # ids given so far
        self._pace = Pace()
        self._tracks = np.zeros(0, _TRACK)
        self._drift = np.zeros(2)  # of the picture, in pixels a second

    def __len__(self) -> int:
        """How many tracks it holds, seen or not."""
        return len(self._tracks)

    def update(
        self, detections: Detections, stamp: float, motion: np.ndarray | None = None
    ) -> Detections:
        """Those of a frame's detections that belong to a track, with its id.

        `motion` is the homography from the last frame's pixels to this one's. Without it, the
        camera's motion is taken from what the detections do together.
        """
        return self.trace(detections, stamp, motion)[0]

    def trace(
        self, detections: Detections, stamp: float, motion: np.ndarray | None = None
    ) -> tuple[Detections, np.ndarray]:
        """As `update`, with the row of the detection behind each. Objects that touch share one."""
        if len(detections) > MAX_DETECTIONS:
            raise HstrError(
                f"{len(detections)} detections in one frame are too many: "
                f"raise the detector's threshold until it gives at most {MAX_DETECTIONS}"
            )
        origins, step = np.flatnonzero(detections.usable), self._pace.step(stamp)
        found = detections[origins]
        if step < 0:
            ids = self._look_back(found, step, motion)
        else:
            # A slow detector's tracks must outlast one of its periods.
            if step > max(3 * self.max_unseen, 1):
                self._tracks, self._drift = self._tracks[:0], np.zeros(2)
            else:
                self._predict(step, motion)
                self._follow_jolt(found, step, seen=motion is not None)
            boxes, rows = regroup(found.boxes, self._expected())
            found, origins = replace(found[rows], boxes=boxes), origins[rows]
            ids = self._assign(found, alone=np.bincount(rows)[rows] == 1)
        return replace(found, ids=ids)[ids > 0], origins[ids > 0]

    def _expected(self) -> np.ndarray:
        """The boxes of the tracks that may be members of a group."""
        tracks = self._tracks
        known = (tracks["id"] > 0) & (tracks["hits"] >= GROUP_HITS) & (tracks["misses"] <= 2)
        tracks = tracks[known & (tracks["grouped"] <= self.max_unseen)]
        return np.hstack([tracks["centre"] - tracks["size"] / 2, tracks["size"]])

    def _assign(self, found: Detections, alone: np.ndarray) -> np.ndarray:
        """Each detection's id, or 0."""
        rows, columns = _match(self._tracks, found)
        self._correct(rows, found[columns])
        self._tracks["grouped"][rows[alone[columns]]] = 0
        self._confirm(rows)
        ids = np.zeros(len(found), np.int64)
        ids[columns] = self._tracks["id"][rows]
        self._prune()
        new = np.setdiff1d(np.flatnonzero(alone), columns, assume_unique=True)
        ids[new] = self._start(found[new])
        return ids

    def _look_back(self, found: Detections, step: float, motion: np.ndarray | None) -> np.ndarray:
        """Name the objects in a frame that came late, and learn nothing from it."""
        if motion is not None:  # the next frame's motion starts from this one
            _carry(self._tracks, motion)
        past = self._tracks.copy()
        past["centre"] += step * (past["velocity"] + (self._drift if motion is None else 0))
        rows, columns = _match(past, found)
        ids = np.zeros(len(found), np.int64)
        ids[columns] = past["id"][rows]
        return ids

    def _predict(self, step: float, motion: np.ndarray | None) -> None:
        tracks = self._tracks
        if motion is None:
            tracks["centre"] += step * self._drift
            tracks["place_variance"] += step * SHAKE**2
        elif len(tracks):
            self._drift = _carry(tracks, motion) / max(step, 1e-3)
        tracks["centre"] += step * tracks["velocity"]
        change = step * _variance(SPEED_CHANGE, tracks["size"])
        speed = tracks["speed_variance"]
        tracks["place_variance"] += step * (2 * tracks["covariance"] + step * (speed + change / 3))
        tracks["covariance"] += step * (speed + change / 2)
        tracks["speed_variance"] += change
        tracks["unseen"] += step
        tracks["grouped"] += step
        tracks["misses"] += 1
        within = (np.abs(tracks["centre"]) < MAX_COORDINATE).all(1)
        self._tracks = tracks[within & ((tracks["unseen"] <= self.max_unseen) | _current(tracks))]

    def _follow_jolt(self, found: Detections, step: float, seen: bool) -> None:
        """Where most objects have left their predictions by one shift, the camera has moved."""
        current = self._tracks[_current(self._tracks)]
        most = min(len(current), len(found))
        if most < (3 if seen else 1):
            return
        reach = 3 * np.sqrt(_variance(PLACE_NOISE, current["size"]))
        staying = np.count_nonzero(cdist(current["centre"], found.centres).min(1) < reach)
        if staying > 0.7 * most:
            return
        voters = current["centre"][:: 1 + len(current) // 300]
        shift = _commonest_shift(voters, found.centres)
        moving = np.count_nonzero(cdist(current["centre"] + shift, found.centres).min(1) < reach)
        if moving > max(1.2 * staying, most / 2):
            self._tracks["centre"] += shift
            if not seen:
                # New tracks have no velocity yet, so for them all of the shift is the drift's.
                share = 0.5 if current["hits"].max() > 1 else 1.0
                self._drift = self._drift + share * shift / max(step, self._pace.period)
                self._tracks["speed_variance"] += shift @ shift / max(step, 0.01) ** 2 / most**2

    def _correct(self, rows: np.ndarray, found: Detections) -> None:
        tracks = self._tracks[rows]
        total = tracks["place_variance"] + _variance(PLACE_NOISE, tracks["size"])
        place_gain, speed_gain = tracks["place_variance"] / total, tracks["covariance"] / total
        surprise = found.centres - tracks["centre"]
        tracks["centre"] += place_gain[:, None] * surprise
        tracks["velocity"] += speed_gain[:, None] * surprise
        tracks["speed_variance"] -= speed_gain * tracks["covariance"]
        tracks["covariance"] *= 1 - place_gain
        tracks["place_variance"] *= 1 - place_gain
        tracks["hits"] += 1
        size_gain = np.maximum(1 / tracks["hits"], 0.3)[:, None]
        tracks["size"] += size_gain * (found.boxes[:, 2:] - tracks["size"])
        tracks["label"], tracks["misses"], tracks["unseen"] = _hashes(found), 0, 0
        self._tracks[rows] = tracks

    def _confirm(self, rows: np.ndarray) -> None:
        tracks = self._tracks
        due = rows[(tracks["id"][rows] == 0) & (tracks["hits"][rows] >= self.min_hits)]
        tracks["id"][due] = self.started + 1 + np.arange(len(due))
        self.started += len(due)

    def _prune(self) -> None:
        tracks = self._tracks
        tracks = tracks[(tracks["id"] > 0) | (tracks["misses"] <= TRIAL_MISSES)]
        room = MAX_TRACKS - MAX_DETECTIONS
        if len(tracks) > room:
            tracks = tracks[np.argsort(tracks["unseen"], kind="stable")[:room]]
        self._tracks = tracks

    def _start(self, found: Detections) -> np.ndarray:
        new = np.zeros(len(found), _TRACK)
        new["centre"], new["size"] = found.centres, found.boxes[:, 2:]
        new["place_variance"] = _variance(PLACE_NOISE, new["size"])
        new["speed_variance"] = _variance(FIRST_SPEED, new["size"])
        new["label"], new["hits"] = _hashes(found), 1
        rows = len(self._tracks) + np.arange(len(new))
        self._tracks = np.concatenate([self._tracks, new])
        self._confirm(rows)
        return self._tracks["id"][rows]


def _current(tracks: np.ndarray) -> np.ndarray:
    """Which of the predicted tracks were seen in the last frame."""
    return tracks["misses"] == 1


def _variance(noise: tuple[float, float], sizes: np.ndarray) -> np.ndarray:
    return (noise[0] + noise[1] * sizes.mean(1)) ** 2


def _hashes(found: Detections) -> list[int]:
    return list(map(hash, found.labels))


def _carry(tracks: np.ndarray, motion: np.ndarray) -> np.ndarray:
    """Move tracks with the picture, and return their typical shift."""
    # A homography counts from the first pixel's centre, and a box from its corner.
    before = tracks["centre"] - 0.5
    with np.errstate(all="ignore"):  # a point may cross the horizon
        after = project(motion, before)
        across, down = (project(motion, before + unit) - after for unit in np.eye(2))
        velocity = tracks["velocity"]
        tracks["velocity"] = velocity[:, :1] * across + velocity[:, 1:] * down
        tracks["size"] *= np.column_stack([np.hypot(*across.T), np.hypot(*down.T)])
        tracks["centre"] = after + 0.5
    return np.median(np.nan_to_num(after - before), 0) if len(tracks) else np.zeros(2)


def _commonest_shift(before: np.ndarray, after: np.ndarray) -> np.ndarray:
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


def _match(tracks: np.ndarray, found: Detections) -> tuple[np.ndarray, np.ndarray]:
    """The likeliest pairs, as rows of the tracks and of the detections."""
    variance = tracks["place_variance"] + _variance(PLACE_NOISE, tracks["size"])
    distances = cdist(tracks["centre"], found.centres, "sqeuclidean") / variance[:, None]
    rows, columns = np.nonzero(distances < GATE)
    growth = np.log((found.boxes[columns, 2:] + 2) / (tracks["size"][rows] + 2))
    cost = distances[rows, columns] + np.square(growth / SIZE_NOISE).mean(1)
    cost += OTHER_CLASS * (tracks["label"][rows] != np.array(_hashes(found), np.int64)[columns])
    # A track that knows where to look comes before one that would take anything.
    worth = 3 * GATE - cost - 2 * np.log(variance[rows]) - 4 * (tracks["id"][rows] == 0)
    worths = np.zeros(distances.shape)
    worths[rows, columns] = np.maximum(worth, 1) * (cost < GATE)
    rows, columns = linear_sum_assignment(worths, maximize=True)
    allowed = worths[rows, columns] > 0
    return rows[allowed], columns[allowed]
