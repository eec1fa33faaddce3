"""Giving each object one id for as long as it is in view.

A track is predicted by a Kalman filter and the camera's motion. It is corrected by a detection
where there is one, and otherwise by finding its template in the image.
"""

from __future__ import annotations

import copy
import math
from dataclasses import replace

import numpy as np

from hstr_ros.errors import HstrError
from hstr_ros.perception import kalman, templates
from hstr_ros.perception.association import common_shift, match
from hstr_ros.perception.detections import MAX_COORDINATE, MAX_DETECTIONS, MOVING, Detections
from hstr_ros.perception.groups import regroup
from hstr_ros.perception.interval import FrameInterval
from hstr_ros.perception.reduction import ReducedImage

MAX_TEMPLATES = 100  # objects of a frame that are followed by their appearance
SHAKE = 15.0  # pixels that a camera whose motion is unknown strays within a second
GROUP_HITS = 5  # detections after which a track is known well enough to be parted from others
TRIAL_MISSES = 2  # runs of the detector that a track may miss before it has an id
HIT_PERIOD = 0.15  # seconds: a slower detector's boxes count as several, or ids would come late
MIN_TRAVEL = 2, 0.2  # pixels, and share of its size, that a `moving` object must go to get an id
FLICKER = 6  # pixels by which the centre of a blob that only grows and shrinks may move
COLOUR_RATE = 0.2  # the share of a track's colours that each detection replaces

_TRACK = np.dtype(
    [
        *kalman.FIELDS,
        ("id", np.int64),
        ("label", object),
        ("score", float),
        ("template", object),
        ("stripes", float, (3 * templates.STRIPES,)),  # NaN until it is seen in an image
        ("hits", float),
        ("misses", np.int64),  # runs of the detector since it was detected
        ("undetected", float),  # seconds since then
        ("frames_unseen", np.int64),  # since it was detected, or its template was found
        ("unseen", float),  # seconds since then
        ("grouped", float),  # seconds since it had a detection to itself
    ]
)


class Tracker:
    """A track gets its id at `min_hits` detections, and ends after `max_unseen` seconds unseen.

    Both may be set between frames. Ids count up from `first_id`, and none is given twice.
    """

    def __init__(self, max_unseen: float = 1.5, min_hits: int = 3, first_id: int = 1) -> None:
        if not (0 <= max_unseen < math.inf and min_hits >= 1):
            raise HstrError(
                f"max_unseen is {max_unseen} and min_hits {min_hits}: "
                "give 0 or more seconds, and 1 or more detections"
            )
        self.max_unseen, self.min_hits, self.first_id = max_unseen, min_hits, first_id
        self.detector_period = 0.0  # seconds, where it skips frames
        self.started = 0  # ids given so far
        self._interval = FrameInterval()
        self._tracks = np.zeros(0, _TRACK)
        self._drift = np.zeros(2)  # of the picture, in pixels a second

    def __len__(self) -> int:
        """How many tracks it holds, seen or not."""
        return len(self._tracks)

    @property
    def ids(self) -> np.ndarray:
        """Of the tracks that it holds; 0 for those that have none yet."""
        return self._tracks["id"]

    def new_ids(self, count: int) -> np.ndarray:
        self.started += count
        return self.first_id + np.arange(self.started - count, self.started)

    def save(self) -> tuple[np.ndarray, FrameInterval, np.ndarray]:
        """The state of the tracks, for `restore`."""
        return self._tracks.copy(), copy.copy(self._interval), self._drift

    def restore(self, state: tuple[np.ndarray, FrameInterval, np.ndarray]) -> None:
        self._tracks, self._interval, self._drift = state

    def update(
        self,
        detections: Detections,
        stamp: float,
        motion: np.ndarray | None = None,
        picture: ReducedImage | None = None,
    ) -> Detections:
        """Take in a frame's detections, and return the tracks that it shows.

        `motion` is the homography from the last frame's pixels to this one's. Without it, the
        camera's motion is taken from what the detections do together.
        """
        return self.trace(detections, stamp, motion, picture)[0]

    def trace(
        self,
        detections: Detections,
        stamp: float,
        motion: np.ndarray | None = None,
        picture: ReducedImage | None = None,
    ) -> tuple[Detections, np.ndarray]:
        """As `update`, with the row of the detection behind each track, or -1 if it has none."""
        if len(detections) > MAX_DETECTIONS:
            raise HstrError(
                f"{len(detections)} detections in one frame are too many: "
                f"raise the detector's threshold until it gives at most {MAX_DETECTIONS}"
            )
        origins, step = np.flatnonzero(detections.usable), self._interval.step(stamp)
        origins = origins[~detections[origins].duplicates]
        found = detections[origins]
        if step < 0:
            ids = self._identify_late(found, step, motion)
            return replace(found, ids=ids)[ids > 0], origins[ids > 0]
        self._predict(step, motion)
        self._absorb_jolt(found, step, motion is not None)
        boxes, rows = regroup(found.boxes, self._group_members())
        alone = (boxes == found.boxes[rows]).all(1)
        found, origins = replace(found[rows], boxes=boxes), origins[rows]
        ids = self._assign(_as_tracks(found, picture), alone, motion is not None)
        tracks, origins = replace(found, ids=ids)[ids > 0], origins[ids > 0]
        if picture is None:
            return tracks, origins
        missed = self._search(picture, (self._tracks["misses"] > 0) & (self.ids > 0))
        origins = np.append(origins, np.full(len(missed), -1))
        return Detections.concatenate([tracks, missed]), origins

    def follow(self, picture: ReducedImage, stamp: float, motion: np.ndarray | None) -> Detections:
        """The tracks in a frame that the detector has not looked at."""
        self._predict(max(self._interval.step(stamp), 0), motion)
        return self._search(picture, np.ones(len(self), bool))

    def _predict(self, step: float, motion: np.ndarray | None) -> None:
        if step > max(3 * self.max_unseen, 1):  # a new recording, and not just a slow detector
            self._tracks, self._drift = self._tracks[:0], np.zeros(2)
        tracks, before = self._tracks, self._tracks["centre"].copy()
        if not len(tracks):
            return
        if motion is None:
            tracks["centre"] += step * self._drift
            tracks["position_variance"] += step * SHAKE**2
        else:
            kalman.warp(tracks, motion)
            self._drift = np.median(np.nan_to_num(tracks["centre"] - before), 0) / max(step, 1e-3)
        kalman.predict(tracks, step)
        for timer in "undetected", "unseen", "grouped":
            tracks[timer] += step
        tracks["frames_unseen"] += 1
        finite = (np.abs(kalman.boxes(tracks)) < MAX_COORDINATE).all(1)
        alive = (tracks["unseen"] <= self.max_unseen) | (tracks["frames_unseen"] == 1)
        self._tracks = tracks[finite & alive]

    def _absorb_jolt(self, found: Detections, step: float, motion_known: bool) -> None:
        """Where most objects have left their predictions by one shift, the camera has moved."""
        current = self._tracks[self._tracks["frames_unseen"] == 1]
        count = min(len(current), len(found))
        shift = (
            common_shift(current, found.centres) if count >= (3 if motion_known else 1) else None
        )
        if shift is None:
            return
        self._tracks["centre"] += shift
        if not motion_known:
            # New tracks have no velocity yet, so for them all of the shift is the drift's.
            share = 0.5 if current["hits"].max() > 1 else 1.0
            self._drift = self._drift + share * shift / max(step, self._interval.period)
            self._tracks["speed_variance"] += shift @ shift / max(step, 0.01) ** 2 / count**2

    def _group_members(self) -> np.ndarray:
        """The boxes of the tracks that are known well enough to split or join detections."""
        tracks = self._tracks
        known = (tracks["id"] > 0) & (tracks["hits"] >= GROUP_HITS) & (tracks["misses"] <= 1)
        return kalman.boxes(tracks[known & (tracks["grouped"] <= self.max_unseen)])

    def _assign(self, found: np.ndarray, alone: np.ndarray, motion_known: bool) -> np.ndarray:
        """Correct the tracks that have a detection, and start new ones. Gives their ids, or 0."""
        found["hits"] = max(self.detector_period / HIT_PERIOD, 1)
        self._tracks["misses"] += 1
        rows, columns = match(self._tracks, found)
        self._tracks[rows] = _corrected(self._tracks[rows], found[columns], alone[columns])
        new = np.setdiff1d(np.flatnonzero(alone), columns, assume_unique=True)
        rows, columns = np.append(rows, len(self) + np.arange(len(new))), np.append(columns, new)
        tracks = np.concatenate([self._tracks, found[new]])

        due = (tracks["id"] == 0) & (tracks["misses"] == 0) & (tracks["hits"] >= self.min_hits)
        if motion_known:
            due &= (tracks["label"] != MOVING) | _has_travelled(tracks)
        tracks["id"][due] = self.new_ids(int(due.sum()))
        ids = np.zeros(len(found), np.int64)
        ids[columns] = tracks["id"][rows]

        tracks = tracks[(tracks["id"] > 0) | (tracks["misses"] <= TRIAL_MISSES)]
        if len(tracks) > 2 * MAX_DETECTIONS:
            tracks = tracks[np.argsort(tracks["unseen"], kind="stable")[: 2 * MAX_DETECTIONS]]
        self._tracks = tracks
        return ids

    def _search(self, picture: ReducedImage, wanted: np.ndarray) -> Detections:
        """Correct tracks by their templates, until the detector has long stopped finding them."""
        tracks = self._tracks
        wanted &= (tracks["misses"] < 2) | (tracks["undetected"] <= self.max_unseen)
        # The template of a `moving` box that the detector has missed may show only ground.
        wanted &= (tracks["misses"] == 0) | (tracks["label"] != MOVING)
        wanted &= ((tracks["centre"] > 0) & (tracks["centre"] < picture.size)).all(1)
        reach = 3 * np.sqrt(tracks["position_variance"])
        rows, centres = [], []
        for row in np.flatnonzero(wanted)[:MAX_TEMPLATES].tolist():
            template, centre, size = (tracks[name][row] for name in ("template", "centre", "size"))
            if template is None:  # its detection came without an image
                template = templates.cut(picture, centre, size)
            if result := templates.search(picture, template, centre, size, reach[row]):
                rows.append(row)
                centres.append(result[0])
                tracks["template"][row] = result[1]
        if not rows:
            return Detections.of()
        seen = tracks[rows]
        kalman.correct(seen, np.array(centres))
        seen["unseen"] = seen["frames_unseen"] = 0
        tracks[rows] = seen
        boxes = np.hstack([centres - seen["size"] / 2, seen["size"]])
        return Detections(boxes, seen["score"], seen["label"], seen["id"])[seen["id"] > 0]

    def _identify_late(
        self, found: Detections, step: float, motion: np.ndarray | None
    ) -> np.ndarray:
        """The ids in a frame that came out of order. No track learns from it."""
        if motion is not None:  # the next frame's motion starts from this one
            kalman.warp(self._tracks, motion)
        past = self._tracks.copy()
        past["centre"] += step * (past["velocity"] + (self._drift if motion is None else 0))
        rows, columns = match(past, _as_tracks(found, None))
        ids = np.zeros(len(found), np.int64)
        ids[columns] = past["id"][rows]
        return ids


def _as_tracks(found: Detections, picture: ReducedImage | None) -> np.ndarray:
    """The track that each detection would start."""
    tracks = np.zeros(len(found), _TRACK)
    kalman.start(tracks, found.centres, found.boxes[:, 2:])
    tracks["label"], tracks["score"] = found.labels, found.scores
    tracks["template"], tracks["stripes"] = None, np.nan
    if picture is not None:
        for track in tracks[:MAX_TEMPLATES]:
            track["template"] = template = templates.cut(picture, track["centre"], track["size"])
            track["stripes"] = templates.stripes(template)
    return tracks


def _corrected(tracks: np.ndarray, found: np.ndarray, alone: np.ndarray) -> np.ndarray:
    kalman.correct(tracks, found["centre"])
    # A new track's gate is wide, and may span two still specks. So its first step is no travel.
    new = tracks["hits"] == 1
    tracks["first_centre"][new] = found["centre"][new]
    tracks["hits"] += found["hits"]
    size_gain = np.clip(found["hits"] * np.maximum(1 / tracks["hits"], 0.3), 0, 1)
    tracks["size"] += size_gain[:, None] * (found["size"] - tracks["size"])
    for name in "label", "score", "template", "misses", "undetected", "frames_unseen", "unseen":
        tracks[name] = found[name]
    tracks["grouped"][alone] = 0
    change = COLOUR_RATE * alone[:, None] * np.nan_to_num(found["stripes"] - tracks["stripes"])
    known = np.isfinite(tracks["stripes"])
    tracks["stripes"] = np.where(known, tracks["stripes"] + change, found["stripes"])
    return tracks


def _has_travelled(tracks: np.ndarray) -> np.ndarray:
    """Whether it has moved over the ground by more than a change of its size explains."""
    shift = np.abs(tracks["centre"] - tracks["first_centre"])
    travel = shift - np.minimum(np.abs(tracks["size"] - tracks["first_size"]) / 2, FLICKER)
    return np.any(travel > MIN_TRAVEL[0] + MIN_TRAVEL[1] * tracks["size"], 1)
