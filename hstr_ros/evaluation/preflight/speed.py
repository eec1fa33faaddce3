"""What size and effort this computer can keep at the low camera's rate."""

from __future__ import annotations

import itertools
import statistics
import time
from typing import Iterator, Mapping, NamedTuple, Sequence

from hstr_ros.core.images import size_of
from hstr_ros.evaluation.preflight.finding import FAIL, OK, WARN, Finding
from hstr_ros.evaluation.preflight.observation import Observation
from hstr_ros.fusion.arguments import AUTO
from hstr_ros.fusion.frame import Frame
from hstr_ros.fusion.fuser import Fuser
from hstr_ros.fusion.pacing import MAX_LOAD, TARGET_LOAD, Pacer
from hstr_ros.fusion.pipeline import Picture, fuse_pictures
from hstr_ros.fusion.view import View
from hstr_ros.recordings.cameras import TOLERATED_LOSS

BUDGET = 3.0  # seconds of fusing
LONGEST = 0.4  # seconds that one frame counts for at most, since the first ones compile
TIMED_FRAMES = 12
FULL_EFFORT_FRAMES = 5


class Settings(NamedTuple):
    """The node's settings that a Fuser does not show as they were given."""

    effort: float | str = AUTO
    scale: int | str = AUTO
    max_age: float | str = AUTO
    weights: str | None = None


class Speed(NamedTuple):
    output: str  # its size, as the node logs it
    effort: float
    seconds: float  # for a frame
    where: str

    @classmethod
    def of_node(cls, node: Mapping[str, str], period: float) -> Speed | None:
        if node.get("output/settled") != "True" or not float(node["rate_hz"]):
            return None
        seconds = (float(node["fuse_median_ms"]) + float(node["publish_median_ms"])) / 1000
        keeps_up = float(node["drop_share"]) <= TOLERATED_LOSS
        seconds = min(seconds, period) if keeps_up else 1 / float(node["rate_hz"])
        return cls(node["output"], float(node["output/effort"]), seconds, "in the running node")

    def finding(self, period: float, settings: Settings) -> Finding:
        size, _, reduction = self.output.partition(", since ")
        text = (
            f"{size} at effort {self.effort:.2f}: a frame takes {1000 * self.seconds:.1f} ms "
            f"{self.where}, and the camera sends one every {1000 * period:.1f} ms"
        )
        if self.seconds <= MAX_LOAD * period and not reduction:
            return Finding(OK, "time per frame", text)
        fixed = [name for name in ("effort", "scale") if getattr(settings, name) != AUTO]
        fix = "lower the low camera's rate, fuse a roi, or use a faster model, backend or computer"
        if fixed:
            fix = f"set {' and '.join(fixed)} to auto, so that the node keeps the rate by itself"
        elif self.seconds <= MAX_LOAD * period:
            fix = f"for a larger output, {fix}"
        return Finding(FAIL if self.seconds > period else WARN, "time per frame", text, fix)


class PacedRun:
    """Fuses the sample as the node would, round and round until the output's size has settled."""

    def __init__(
        self, fuser: Fuser, settings: Settings, seen: Observation, pictures: Sequence[Picture]
    ) -> None:
        self.reasons: list[str] = []  # one for each low frame; empty where it was fused
        self.offsets: dict[str, float] = {}  # that the pictures show
        self.failure = ""
        lows = [each for each in pictures if each.camera is None]
        self.low_size = size_of(lows[-1].image) if lows else (64, 64)
        window = View.choose(self.low_size, fuser.roi, fuser.max_output, 2).window[2:]
        self.pacer = Pacer(window, settings.scale, fuser.max_output, start_up=0)
        self._fuser, self._effort = fuser, settings.effort
        self._times: list[float] = []
        if lows:
            self._period = seen.cameras[0].period or 0
            self._decoding = sum(x.decoding for x in seen.cameras) / len(seen.cameras[0].stamps)
            self._frames = self._time_frames(pictures)
            self._settle(len(lows), [each.topic for each in seen.references])
            self._full = self._time_full_effort() if settings.effort == AUTO else 0.0

    def speed(self) -> Speed:
        """The time is about linear in the effort, so its two ends tell what fits."""
        times = sorted(self._times[-TIMED_FRAMES:])
        seconds = statistics.fmean(times[:-1] or times)  # one hiccup is no overload
        effort = 0.0 if self._effort == AUTO else float(self._effort)
        if self._effort == AUTO:
            extra = max(self._full - seconds, 1e-6)
            effort = min(max((TARGET_LOAD * self._period - seconds) / extra, 0), 1)
            seconds += effort * extra
        output = (
            self.pacer.summary if self.pacer.settled else "{}x{}".format(*self.pacer.output_size)
        )
        return Speed(output, effort, seconds, "here")

    def _settle(self, count: int, cameras: Sequence[str]) -> None:
        fuser, pacer, spent = self._fuser, self.pacer, 0.0
        auto = self._effort == AUTO
        while spent < BUDGET:
            size = pacer.output_size
            for name, value in pacer.settings(0 if auto else self._effort).items():
                setattr(fuser, name, value)
            frame, seconds = next(self._frames)
            spent += min(seconds, LONGEST)
            pacer.update(frame, fuser.scale, seconds, self._period, auto)
            self._times = [*self._times, seconds] if pacer.output_size == size else [seconds]
            if len(self.reasons) < count:
                self.reasons.append(frame.reason)
                self.offsets = {camera: fuser.clock_offset(camera) for camera in cameras}
            if len(self.reasons) == count and (
                pacer.settled or all(self.reasons) or not self._period
            ):
                return

    def _time_full_effort(self) -> float:
        self._fuser.effort = 1.0
        frames = itertools.islice(self._frames, FULL_EFFORT_FRAMES)
        return statistics.median(seconds for _, seconds in frames)

    def _time_frames(self, pictures: Sequence[Picture]) -> Iterator[tuple[Frame, float]]:
        """Each frame with its seconds, which include its share of references and of decoding."""
        while True:
            start = time.perf_counter()
            for _, frame in fuse_pictures(pictures, self._fuser, 0):
                self.failure = self.failure or (frame.reason if frame.failed else "")
                yield frame, time.perf_counter() - start + self._decoding
                start = time.perf_counter()
            self._fuser.reset()
