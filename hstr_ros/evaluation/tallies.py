"""Running figures, whose memory does not grow with a flight's length."""

from __future__ import annotations

import heapq
import math
import re
from collections import Counter, defaultdict
from typing import Any, Dict, Tuple

from hstr_ros.evaluation.scores import RunningMeans
from hstr_ros.fusion.fuser import RESTART

Values = Dict[Tuple[str, str], float]  # by metric and stream; "" for a figure of no stream

POINTS = 200  # of a plot over time
GAP = 1.6  # usual steps between two stamps, above which a frame is missing
LISTED_GAPS = 10


class Bins:
    """Means of the values, and of their positions along an axis, for each key."""

    def __init__(self, axis: str) -> None:
        self._axis = axis
        self._scores: defaultdict[int, RunningMeans] = defaultdict(RunningMeans)

    def add(self, key: int, position: float, values: Values) -> None:
        self._scores[key].add({(self._axis, ""): position, **values})

    def rows(self) -> list[dict[str, Any]]:
        return [_means(scores) for _, scores in sorted(self._scores.items())]


class Series:
    """Means over the whole flight, and over each of at most `POINTS` parts of it."""

    def __init__(self, low_frames: int) -> None:
        self._step = max(1, math.ceil(low_frames / POINTS))
        self._all, self._parts = RunningMeans(), Bins("time_s")

    def add(self, index: int, time: float, values: Values) -> None:
        self._all.add(values)
        self._parts.add(index // self._step, time, values)

    def report(self) -> dict[str, Any]:
        return {**_means(self._all), "over_time": self._parts.rows()}


class Reasons:
    """Counts. Of reasons that differ only in their numbers, the first stands for all."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._examples: dict[str, str] = {}

    def add(self, reason: str) -> None:
        self._counts[self._examples.setdefault(re.sub(r"\d+", "", reason), reason)] += 1

    def report(self) -> dict[str, int]:
        return dict(self._counts.most_common())


class Gaps:
    """The holes in one camera's stamps."""

    def __init__(self) -> None:
        self._steps: Counter[float] = Counter()  # to three digits
        self._longest: list[tuple[float, float]] = []
        self._last: float | None = None
        self._frames = self._disordered = 0

    def add(self, stamp: float, time: float) -> None:
        """`time` is for the report: seconds from the start of the bag."""
        step = 0.0 if self._last is None else stamp - self._last
        if step > 0:
            self._steps[float(f"{step:.3g}")] += 1
            self._longest = heapq.nlargest(LISTED_GAPS, [*self._longest, (step, -time)])
        else:
            self._disordered += self._frames > 0
        if not -RESTART < step < 0:
            self._last = stamp
        self._frames += 1

    def report(self) -> dict[str, Any]:
        period = self._period()
        holes = {step: count for step, count in self._steps.items() if step > GAP * period}
        return {
            "frames": self._frames,
            "rate_hz": 1 / period if period else None,
            "gaps": sum(holes.values()),
            "missing": sum((round(step / period) - 1) * count for step, count in holes.items()),
            "out_of_order": self._disordered,
            "longest": [
                {"until_s": -time, "length_s": step}
                for step, time in self._longest
                if step > GAP * period
            ],
        }

    def _period(self) -> float:
        """The mean of the steps that are near the median."""
        left = sum(self._steps.values()) / 2
        for median, count in sorted(self._steps.items()):
            left -= count
            if left <= 0:
                usual = {step: n for step, n in self._steps.items() if step <= GAP * median}
                return sum(step * n for step, n in usual.items()) / sum(usual.values())
        return 0.0


def _means(scores: RunningMeans) -> dict[str, Any]:
    means = {metric: each.get("", each) for metric, each in scores.means().items()}
    return {"frames": scores.frames, **means}
