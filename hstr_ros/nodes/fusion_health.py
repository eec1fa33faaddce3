"""The fusion node's counts and timings, and what they mean for the operator."""

from __future__ import annotations

import statistics
from collections import deque
from typing import Any, NamedTuple, Sequence

import numpy as np
from diagnostic_msgs.msg import DiagnosticStatus

from hstr_ros.evaluation.self_check import SelfCheck
from hstr_ros.fusion.pacing import Pacer
from hstr_ros.fusion.timeline import Timeline
from hstr_ros.nodes.camera import Camera
from hstr_ros.nodes.health import ERROR, OK, WARN, Faults, Rate, status

TOLERATED_DROPS = 0.05
TOLERATED_OFFSET = 1.0  # seconds between the cameras' clocks
TIMED_FRAMES = 300
WARM_UP_FRAMES = 3  # these compile the model, so the drops around them are no sign of overload
SAME_CLOCK = 60.0  # seconds after its stamp, beyond which a frame is on another clock than ours
ENOUGH_CHECKS = 3
STAMP_REMEDIES = {
    "unstamped": "stamps are zero or repeated, so times of arrival are used: have the driver "
    "stamp each frame",
    "out_of_order": "low frames come out of order: check that only one driver publishes them",
    "leaps": "a low frame's stamp leapt, so it was only upscaled: check the camera's clock",
    "restarts": "time went back, as when a bag loops, so fusion started again",
}


class Timing(NamedTuple):
    """Seconds. All but the first end when the image is published."""

    fuse: float
    publish: float
    latency: float  # from receipt
    capture_latency: float  # from the stamp


class FusionHealth:
    def __init__(self, low: Camera, references: Sequence[Camera], faults: Faults) -> None:
        self._low, self._references, self._faults = low, references, faults
        self._published = self._fused = self._warm_up_drops = 0
        self._rate, self._fused_rate, self._drop_rate = Rate(), Rate(), Rate()
        self._stamp_rates = {kind: Rate() for kind in STAMP_REMEDIES}
        self._timings: deque[Timing] = deque(maxlen=TIMED_FRAMES)
        self._reason = ""

    def add(self, reason: str, timing: Timing, dropped: int) -> None:
        """Count a published frame. One that was fused has no reason."""
        self._timings.append(timing)
        if self._published < WARM_UP_FRAMES:
            self._warm_up_drops = dropped
        self._published += 1
        self._fused += not reason
        self._reason = reason or self._reason

    def diagnose(self, dropped: int, values: dict[str, Any]) -> DiagnosticStatus:
        rate, fused_rate = self._rate.update(self._published), self._fused_rate.update(self._fused)
        drops = dropped - self._warm_up_drops if self._published >= WARM_UP_FRAMES else 0
        drop_rate, fault = self._drop_rate.update(drops), self._faults.recent()
        offset = max((camera.offset_from(self._low) for camera in self._references), key=abs)
        level, drop_share = WARN, drop_rate / (rate + drop_rate or 1)
        if fault:
            level, message = WARN if rate else ERROR, fault
        elif self._low.silent:
            level, message = ERROR, "no output, since the low camera is silent"
        elif fused_rate < rate / 2 and abs(offset) > TOLERATED_OFFSET:
            message = (
                f"not fusing: references are stamped {offset:+.1f} s from the low frames, "
                "so put both cameras on one clock"
            )
        elif drop_share > TOLERATED_DROPS:
            message = (
                f"overloaded, and dropping {drop_share:.0%} of the frames: "
                "set effort and scale to auto, stop other programs, or set a smaller max_output"
            )
        elif fused_rate < rate / 2:
            message = f"not fusing: {self._reason}"
        else:
            level, message = OK, "fusing" if rate else "waiting for a frame"
        counts = {
            "rate_hz": rate,
            "published": self._published,
            "fused": self._fused,
            "dropped": dropped,
            "drop_share": drop_share,
            "failed": self._faults.count,
            "stamp_offset_s": offset,
        }
        return status("fusion", level, message, {**values, **counts, **self._timing_values()})

    def diagnose_time(self, timeline: Timeline) -> DiagnosticStatus:
        counts = {kind: timeline.faults[kind] for kind in STAMP_REMEDIES}
        recent = [kind for kind in counts if self._stamp_rates[kind].update(counts[kind])]
        values: dict[str, Any] = dict(counts)
        for camera in self._references:
            values[f"{camera.name}/clock_offset_s"] = float(timeline.offsets.get(camera.name, 0))
            values[f"{camera.name}/stamp_offset_s"] = camera.offset_from(self._low)
        if recent:
            return status("time", WARN, STAMP_REMEDIES[recent[0]], values)
        return status("time", OK, "the stamps are in order", values)

    def _timing_values(self) -> dict[str, float]:
        values: dict[str, float] = {}
        for name, seconds in zip(Timing._fields, np.transpose(self._timings.copy())):
            if name == "capture_latency":
                seconds = seconds[(seconds >= 0) & (seconds < SAME_CLOCK)]
            if len(seconds):
                figures = np.percentile(1000 * seconds, [50, 99, 100])
                values.update(zip((f"{name}_{n}_ms" for n in ("median", "99", "worst")), figures))
        return values


def diagnose_output(pacer: Pacer | None, effort: float | str) -> DiagnosticStatus:
    if pacer is None:
        return status("output", OK, "waiting for a frame", {})
    width, height = pacer.output_size
    values = {"width": width, "height": height, "settled": pacer.settled}
    level, message = (WARN, pacer.switched_off) if pacer.switched_off else (OK, pacer.summary)
    return status("output", level, message, {**values, "effort": float(pacer.effort(effort))})


def diagnose_self_check(check: SelfCheck, period: float) -> DiagnosticStatus:
    gains = check.gains.copy()
    values: dict[str, float] = {"checks": check.checks, "skipped": check.skipped}
    level, message = OK, "waiting for a reference" if period else "switched off"
    if gains:
        mean = statistics.fmean(gains)
        values.update(gain_db=gains[-1], mean_gain_db=mean)
        message = f"{mean:+.1f} dB over plain upscaling"
        if mean < 0 and len(gains) >= ENOUGH_CHECKS:
            level, message = WARN, f"{message}: record a bag, and run `hstr evaluate` on it"
    if check.problem:
        message += f"; the last reference was not scored, since {check.problem}"
    return status("self_check", level, message, values)
