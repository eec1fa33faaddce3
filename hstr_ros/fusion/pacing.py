"""Keep a camera's rate: measure its period, and choose the effort and the output size that fit."""

from __future__ import annotations

import itertools
import math
import statistics
import time
from collections import deque
from typing import Any, Callable, Iterable, Iterator

from hstr_ros.core.images import Size
from hstr_ros.core.optics import SCALES
from hstr_ros.fusion.arguments import AUTO
from hstr_ros.fusion.frame import Frame
from hstr_ros.fusion.fuser import Fuser
from hstr_ros.fusion.pipeline import Picture
from hstr_ros.fusion.timeline import Timeline
from hstr_ros.fusion.view import SMALLEST_OUTPUT, View

SILENCE = 2.0  # seconds without a frame, or three of a slow camera's periods if that is longer

# A load is the time that a frame takes, as a share of the camera's period.
TARGET_LOAD = 0.7  # that effort aims for; the rest absorbs references and other programs
MAX_LOAD = 0.9  # at effort 0, above which the output is too large
RAISE, LOWER = 0.03, 0.1  # the change of effort after a frame, for each unit of load off target

# Output pixels across one low pixel. Below 2, the Fuser works on a reduced low frame.
FACTORS = (1.25, 1.5, 1.75, *SCALES)
FIRST_PIXELS = 1920 * 1080  # the first output is the largest that has no more than these
TRIAL = 1.0  # seconds of fused frames by which a size is judged
START_UP = 3.5  # seconds in which the first size may be too slow, since all the nodes are starting


class Cadence:
    """A camera's period, and the number of frames that are missing from its stamps."""

    def __init__(self) -> None:
        self.stamp: float | None = None  # the latest
        self.period = 0.0  # by the stamps; 0 until it is known
        self._missing = 0
        self._timeline = Timeline()
        self._last = -1, 0.0, 0.0  # the epoch, time and arrival of the last valid frame
        self._steps: deque[tuple[float, float]] = deque(maxlen=15)  # of time, and of arrival

    @property
    def missing(self) -> int:
        return max(self._missing, 0)

    @property
    def silence(self) -> float:
        return max(SILENCE, 3 * self.period)

    @property
    def budget(self) -> float:
        """Seconds that there are for each frame: more than the period, if a bag plays slowly."""
        return max(self.period, statistics.median_low([x for _, x in self._steps.copy()] or [0]))

    def add(self, stamp: float, arrival: float) -> None:
        self.stamp = stamp
        (entry,) = self._timeline.add(None, stamp, arrival, None)
        if entry.invalid:
            return
        last, self._last = self._last, (entry.epoch, entry.time, arrival)
        step = entry.time - last[1]
        if entry.epoch != last[0] or not step:
            return
        if len(self._steps) >= 3 and step < self.silence:  # a longer step is a pause
            # A step back counts below zero, which cancels the longer steps on either side of it.
            self._missing = max(self._missing + round(step / self.period) - 1, -1)
        if step > 0:
            self._steps.append((step, arrival - last[2]))
            self.period = statistics.median_low(x for x, _ in self._steps)


def next_effort(effort: float, load: float) -> float:
    """An integral controller. It falls faster than it rises, so slow frames stay rare."""
    spare = max(TARGET_LOAD - load, -1)  # one long stall must not undo everything
    return min(max(effort + spare * (RAISE if spare > 0 else LOWER), 0), 1)


class Pacer:
    """Chooses a Fuser's `effort`, `scale` and `max_output` from the time that its frames take.

    The size comes first. Each is tried for a second of fused frames at effort 0, until one is the
    largest that fits and that the reference resolves. That one is kept. From then on, only the
    effort follows the load. A `scale` that is a number is never lowered, and neither is the size
    while the effort is a number.
    """

    def __init__(
        self, window: Size, scale: int | str, max_output: Size | None, start_up: float = START_UP
    ) -> None:
        """`window` is the size of the low frame, or of its `roi`."""
        self.scale = scale
        self.settled = scale != AUTO
        self.reduction = ""  # why the output is smaller than the reference would allow
        self._window, self._bound, self._effort = window, max_output, 0.0
        self.resolved = max(SCALES) if scale == AUTO else int(scale)  # the Fuser's own choice
        self._fits, self._too_slow = 0.0, math.inf  # the factors nearest to the limit so far
        self._factor: float = self.resolved
        if not self.settled:
            self._factor = self._largest(lambda size: size[0] * size[1] <= FIRST_PIXELS)
        self._trial: list[float] = []
        self._start_up = start_up  # what is left of it

    @property
    def max_output(self) -> Size:
        return self._bound_for(self._factor)

    @property
    def output_size(self) -> Size:
        return self._size_for(self._factor)

    @property
    def summary(self) -> str:
        """One line on the output's size."""
        size = "{}x{}".format(*self.output_size)
        if self.reduction:
            return f"reduced to {size}, with the whole view, since {self.reduction}"
        return size if self.settled else "choosing the size"

    @property
    def switched_off(self) -> str:
        """Says so, if the settings leave no room for detail."""
        width, height = self._size_for(max(SCALES))
        if not self._bound or width > self._window[0] or height > self._window[1]:
            return ""
        return (
            "max_output {}x{} switches fusion off, since it allows no more than the low frame's "
            "{}x{}: raise it, or set it to all 0".format(*self._bound, *self._window)
        )

    def effort(self, setting: float | str) -> float:
        return self._effort if setting == AUTO else float(setting)

    def settings(self, effort: float | str) -> dict[str, Any]:
        """The Fuser's attributes for the next frame, given the user's effort."""
        return {"effort": self.effort(effort), "scale": self.scale, "max_output": self.max_output}

    def update(self, frame: Frame, scale: int, seconds: float, period: float, auto: bool) -> None:
        """Count a frame that took `seconds` at the Fuser's `scale`. `auto` is for the effort."""
        if not period:
            return
        if not self.settled:
            self.resolved = scale
            if frame.fused:
                self._try_size(seconds, period, auto)
        elif auto:
            effort = next_effort(self._effort, seconds / period)
            # A frame with no reference is cheaper, so it does not show that there is time to spare.
            self._effort = effort if frame.fused else min(effort, self._effort)

    def _try_size(self, seconds: float, period: float, auto: bool) -> None:
        self._start_up -= max(min(seconds, TRIAL / 2), period)
        self._trial.append(seconds)
        spans = itertools.accumulate(max(each, period) for each in reversed(self._trial))
        count = next((n for n, span in enumerate(spans, 1) if span >= TRIAL and n >= 3), 0)
        if not count:
            return
        seconds = statistics.fmean(sorted(self._trial[-count:])[:-1])  # the slowest may compile
        load, (width, height) = seconds / period if auto else 0, self.output_size
        if load <= MAX_LOAD:
            self._fits = self._factor
        elif self._start_up <= 0:
            self._too_slow = self._factor
        else:
            return
        # The next size is estimated from the number of pixels, within what trials have shown.
        factor = self._largest(lambda size: size[0] * size[1] * load <= width * height * MAX_LOAD)
        self._factor, self._trial = max(factor, self._fits), []
        if self.output_size != (width, height):
            return
        self.settled, self.scale = True, self.resolved
        if self.output_size != (full := self._size_for(self.resolved)):
            self.reduction = (
                f"{full[0]}x{full[1]} would not keep the camera's rate. At this size and effort 0 "
                f"a frame takes {1000 * seconds:.0f} ms, and one comes every {1000 * period:.0f} ms"
            )

    def _largest(self, fits: Callable[[Size], bool]) -> float:
        factors = [each for each in FACTORS if each <= self.resolved and each < self._too_slow]
        return max((each for each in factors if fits(self._size_for(each))), default=FACTORS[0])

    def _bound_for(self, factor: float) -> Size:
        width, height = (max(int(factor * side), SMALLEST_OUTPUT) for side in self._window)
        most = self._bound or (width, height)
        return min(width, most[0]), min(height, most[1])

    def _size_for(self, factor: float) -> Size:
        return View.choose(self._window, None, self._bound_for(factor), self.resolved).output_size


def paced(
    results: Iterable[tuple[Picture, Frame]],
    fuser: Fuser,
    clock: Callable[[], float] = time.perf_counter,
) -> Iterator[tuple[Picture, Frame]]:
    """Pass on what `fuse_pictures` gives, and set the effort so that the caller's whole loop keeps
    up with the stamps. The output's size stays as it is."""
    cadence, last = Cadence(), clock()
    for low, frame in results:
        yield low, frame
        cadence.add(low.stamp, low.stamp if low.arrival is None else low.arrival)
        before, last = last, clock()
        if cadence.period and frame.fused:
            fuser.effort = next_effort(fuser.effort, (last - before) / cadence.period)
