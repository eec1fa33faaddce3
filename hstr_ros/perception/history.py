"""Tracking at the camera's rate, with detections that come late and for few of the frames.

Recent frames are kept, each with the tracker's state before it. When a frame's detections come,
the tracker goes back to that frame, takes them in, and follows the objects to the present again.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from hstr_ros.perception.detections import Detections
from hstr_ros.perception.interval import RESTART
from hstr_ros.perception.reduction import ReducedImage
from hstr_ros.perception.tracker import Tracker

MAX_FRAMES = 32  # kept; past that they are thinned out, which bounds memory and the replay's time
MAX_LAG = 60.0  # seconds before the oldest kept frame, past which a stamp is another clock's
SAME_FRAME = 0.002  # seconds
NEXT_RUN = 0.2  # seconds, around the arrival of detections, in which the detector takes a frame


@dataclass
class _Step:
    stamp: float
    motion: np.ndarray | None  # from the step before
    picture: ReducedImage
    state: Any  # the tracker's, before this step


class TrackerHistory:
    def __init__(self, tracker: Tracker) -> None:
        self.tracker = tracker
        self._steps: list[_Step] = []  # since the last frame that had detections
        self._last = 0.0, 0.0  # that frame's stamp, and the newest frame's when they came

    def awaits(self, stamp: float) -> bool:
        """Whether the frame with that stamp may be still to come."""
        return not self._steps or self._steps[-1].stamp < stamp - SAME_FRAME

    def add_frame(
        self, picture: ReducedImage, stamp: float, motion: np.ndarray | None
    ) -> Detections:
        """The tracks in the newest frame. The picture is kept, and must not change."""
        if not self._steps or stamp < self._steps[-1].stamp - RESTART:
            self._steps.clear()
            self._last = stamp, stamp
        self._steps.append(_Step(stamp, motion, picture, None))
        if len(self._steps) > MAX_FRAMES:
            self._thin_out()
        return self._follow(self._steps[-1])

    def add_detections(self, found: Detections, stamp: float) -> tuple[Detections, np.ndarray]:
        """As `Tracker.trace`. A stamp outside the kept frames' is moved to the nearest."""
        steps, tracker = self._steps, self.tracker
        if not steps:
            return tracker.trace(found, stamp)
        stamps = np.array([step.stamp for step in steps])
        if not stamps[0] - MAX_LAG < stamp < stamps[-1]:
            stamp = stamps[-1]
        index = int(np.argmax(stamps > stamp - SAME_FRAME))
        step, before = steps[index], stamps[index - 1] if index else self._last[0]
        tracker.detector_period = max(stamp - self._last[0], stamps[-1] - stamp)
        tracker.restore(step.state)
        if step.stamp - stamp < SAME_FRAME or stamp <= before:
            result = tracker.trace(found, step.stamp, step.motion, step.picture)
            index += 1
        else:  # its frame was dropped or thinned out, so the camera's motion is interpolated
            part = None
            if step.motion is not None:
                share = (stamp - before) / (step.stamp - before)
                part = (1 - share) * np.eye(3) + share * step.motion / step.motion[2, 2]
                step.motion = step.motion @ np.linalg.pinv(part)
            result = tracker.trace(found, stamp, part)
        del steps[:index]
        self._last = stamp, stamps[-1]
        for step in steps:
            self._follow(step)
        return result

    def clear(self) -> None:
        """Forget the frames, as when they have stopped coming."""
        self._steps.clear()

    def _follow(self, step: _Step) -> Detections:
        step.state = self.tracker.save()
        return self.tracker.follow(step.picture, step.stamp, step.motion)

    def _thin_out(self) -> None:
        """Drop a frame, sparing those that the detector may be working on.

        Frames stay dense just after those, while the velocities of new tracks are unknown.
        """
        stamps = np.array([step.stamp for step in self._steps])
        age = stamps[1:-1] - self._last[1]
        spacing = np.sqrt(np.where(age < -NEXT_RUN, 1e3, np.maximum(age - NEXT_RUN, 1e-4)))
        index = 1 + int(np.argmin((stamps[2:] - stamps[:-2]) / spacing))
        dropped, after = self._steps.pop(index), self._steps[index]
        unknown = dropped.motion is None or after.motion is None
        after.motion = None if unknown else after.motion @ dropped.motion  # type: ignore[operator]
        after.state = dropped.state
