"""Scoring tracks against labels, frame by frame, as the MOTChallenge's TrackEval does."""

from __future__ import annotations

import tempfile
import weakref
from collections import Counter, defaultdict
from typing import Iterator, Mapping, NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.sparse import coo_matrix
from scipy.sparse.csgraph import connected_components

from hstr_ros.evaluation.mot_labels import Labels
from hstr_ros.perception.detections import Detections, ious

__all__ = ["Labels", "Scorer", "Scores"]

_EPSILON = np.finfo(float).eps
MIN_IOU = 0.5 - _EPSILON
HOTA_IOUS = np.arange(0.05, 0.99, 0.05) - _EPSILON


class Scores(NamedTuple):
    """The first five are shares, 1 at best. MOTA can be negative."""

    precision: float
    recall: float
    mota: float
    idf1: float
    hota: float
    id_switches: int
    labelled: int  # boxes
    tracked: int  # boxes
    frames: int


class Scorer:
    """Memory grows with the number of ids. HOTA's second pass reads the frames back from disk."""

    def __init__(self) -> None:
        self._frames = self._matches = self._switches = 0
        self._labelled: Counter[int] = Counter()
        self._tracked: Counter[int] = Counter()
        self._ongoing: dict[int, int] = {}  # each label's track in the last frame
        self._latest: dict[int, int] = {}  # and the last that it ever had
        self._together: Counter[tuple[int, int]] = Counter()
        self._affinity: dict[tuple[int, int], float] = defaultdict(float)
        self._spool, self._spooled = tempfile.TemporaryFile(), 0  # noqa: SIM115
        weakref.finalize(self, self._spool.close)

    def add(self, labels: Detections, tracks: Detections) -> None:
        """One frame. A label whose score is 0 counts for nothing, nor does a track on it."""
        overlap, counts = ious(labels.boxes, tracks.boxes), labels.scores != 0
        rows, columns = _assign(overlap * (overlap >= MIN_IOU))
        kept = np.setdiff1d(np.arange(len(tracks)), columns[~counts[rows]])
        truth, ids, overlap = labels.ids[counts], tracks.ids[kept], overlap[counts][:, kept]
        self._frames += 1
        self._labelled.update(truth.tolist())
        self._tracked.update(ids.tolist())
        if not overlap.size:
            return
        self._follow(truth, ids, overlap)
        rows, columns = np.nonzero(overlap)
        values = overlap[rows, columns]
        shares = values / (overlap.sum(1)[rows] + overlap.sum(0)[columns] - values)
        for pair, value, share in zip(_pairs(truth[rows], ids[columns]), values, shares):
            self._together[pair] += int(value >= MIN_IOU)
            self._affinity[pair] += share
        np.save(self._spool, np.array([truth[rows], ids[columns], values]))
        self._spooled += 1

    def result(self) -> Scores:
        """The scores of the frames so far."""
        labelled, tracked = sum(self._labelled.values()), sum(self._tracked.values())
        return Scores(
            precision=self._matches / max(tracked, 1),
            recall=self._matches / max(labelled, 1),
            mota=(2 * self._matches - tracked - self._switches) / max(labelled, 1),
            idf1=2 * _best_total(self._together) / max(labelled + tracked, 1),
            hota=self._hota(labelled + tracked),
            id_switches=self._switches,
            labelled=labelled,
            tracked=tracked,
            frames=self._frames,
        )

    def _follow(self, truth: np.ndarray, ids: np.ndarray, overlap: np.ndarray) -> None:
        """CLEAR's matching: a label stays with its track for as long as they overlap enough."""
        ongoing = np.array([self._ongoing.get(label, np.nan) for label in truth.tolist()])
        rows, columns = _assign((1000 * (ongoing[:, None] == ids) + overlap) * (overlap >= MIN_IOU))
        self._ongoing = dict(_pairs(truth[rows], ids[columns]))
        self._matches += len(rows)
        self._switches += sum(self._latest.get(k, v) != v for k, v in self._ongoing.items())
        self._latest.update(self._ongoing)

    def _hota(self, boxes: int) -> float:
        def jaccard(pair: tuple[int, int], shared: np.ndarray | float) -> np.ndarray | float:
            return shared / (self._labelled[pair[0]] + self._tracked[pair[1]] - shared)

        matches: dict[tuple[int, int], np.ndarray] = defaultdict(lambda: np.zeros(len(HOTA_IOUS)))
        self._spool.seek(0)
        for _ in range(self._spooled):
            truth, ids, values = np.load(self._spool)
            pairs = list(_pairs(truth, ids))
            weights = values * [jaccard(pair, self._affinity[pair]) for pair in pairs]
            for chosen in _assign_listed(truth, ids, weights):
                matches[pairs[chosen]] += values[chosen] >= HOTA_IOUS
        found = sum(matches.values())
        association = sum(count * jaccard(pair, count) for pair, count in matches.items())
        return float(np.mean(np.sqrt(association / np.maximum(boxes - found, 1))))


def _pairs(first: np.ndarray, second: np.ndarray) -> Iterator[tuple[int, int]]:
    return zip(first.astype(np.int64).tolist(), second.astype(np.int64).tolist())


def _assign(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    rows, columns = linear_sum_assignment(weights, maximize=True)
    real = weights[rows, columns] > 0
    return rows[real], columns[real]


def _assign_listed(first: np.ndarray, second: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Which of the listed pairs weigh most together, if each id is used once."""
    if not len(weights):
        return np.zeros(0, int)
    rows, columns = (np.unique(ids, return_inverse=True)[1] for ids in (first, second))
    places = np.zeros((rows.max() + 1, columns.max() + 1), int)
    places[rows, columns] = 1 + np.arange(len(weights))
    return places[_assign(np.append(0, weights)[places])] - 1


def _best_total(counts: Mapping[tuple[int, int], int]) -> int:
    """Ids that never met are assigned apart, since a long flight has too many for one matrix."""
    table = np.array([(*pair, count) for pair, count in counts.items() if count])
    if not len(table):
        return 0
    rows, columns = (np.unique(ids, return_inverse=True)[1] for ids in table.T[:2])
    links = coo_matrix((table[:, 2], (rows, len(table) + columns)), (2 * len(table),) * 2)
    groups = connected_components(links, directed=False)[1][rows]
    order = np.argsort(groups)
    parts = np.split(table[order], 1 + np.flatnonzero(np.diff(groups[order])))
    return int(sum(part[_assign_listed(*part.T), 2].sum() for part in parts))
