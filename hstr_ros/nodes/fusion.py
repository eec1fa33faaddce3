"""Turns every low frame into a sharp one."""

from __future__ import annotations

import math
import time
from collections import deque
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from diagnostic_msgs.msg import DiagnosticStatus
from rclpy.parameter import Parameter
from sensor_msgs.msg import RegionOfInterest

from hstr_ros.core.images import Size, size_of
from hstr_ros.evaluation.self_check import HoldOutPipeline, HoldOutSample, SelfCheck
from hstr_ros.fusion.arguments import AUTO
from hstr_ros.fusion.frame import Frame
from hstr_ros.fusion.fuser import Fuser
from hstr_ros.fusion.lookahead import MAX_HELD
from hstr_ros.fusion.pacing import Pacer
from hstr_ros.fusion.pipeline import Picture, upscale
from hstr_ros.fusion.timeline import Timeline
from hstr_ros.fusion.view import Window
from hstr_ros.nodes.base import HstrNode
from hstr_ros.nodes.camera import Camera
from hstr_ros.nodes.feed import Feed
from hstr_ros.nodes.follow_window import FollowWindow
from hstr_ros.nodes.fusion_health import FusionHealth, Timing, diagnose_output, diagnose_self_check
from hstr_ros.nodes.fusion_output import FusionOutput
from hstr_ros.nodes.health import Faults
from hstr_ros.nodes.priority import NICENESS
from hstr_ros.nodes.publisher import DEPTH
from hstr_ros.nodes.topics import read_rig, reference_cameras
from hstr_ros.nodes.versions import fingerprint
from hstr_ros.nodes.worker import Backlog, ModelWorker, Unavailable

SETTINGS = (
    "references image_transport model weights backend rig effort scale max_output roi "
    "max_age max_delay max_backlog max_stall self_check h264_bit_rate h264_max_size h264_rtp"
)
HEAD_START = 1.0  # seconds that the model gets to load, before frames go out without it
QUEUED_REFERENCES = 8  # for each camera


class Job(NamedTuple):
    """All that the model's thread is given for one step."""

    pictures: list[Picture]
    homographies: list[tuple[np.ndarray, float, str]]
    flush: bool
    fuser_settings: dict[str, Any]
    max_delay: float
    self_check: float

    def run(self, pipeline: HoldOutPipeline) -> tuple[Picture, Frame] | None:
        """The next low picture that is due, if any, with its frame."""
        for name, value in self.fuser_settings.items():
            setattr(pipeline.fuser, name, value)
        pipeline.timeline.waiting.max_delay, pipeline.period = self.max_delay, self.self_check
        for picture in self.pictures:
            pipeline.add(picture)
        if self.flush:
            pipeline.flush()
        due = pipeline.advance()
        for homography in self.homographies:
            pipeline.set_homography(*homography)
        return pipeline.fuse() if due else None


class FusionNode(HstrNode):
    """The executor's thread queues, the worker's publishes, and the model's has the pipeline."""

    def __init__(self) -> None:
        super().__init__("fusion_node", SETTINGS.split())
        names, self._rig = reference_cameras(self), read_rig(self)
        self._model = ModelWorker(self._load)
        self._lows: Backlog[Picture] = Backlog(MAX_HELD)
        self._references: Backlog[Picture] = Backlog(QUEUED_REFERENCES * len(names))
        self._held: deque[Picture] = deque()  # low pictures that were taken, and not yet published
        self._fed: HoldOutPipeline | None = None  # the pipeline that has had the homographies
        self._pending = False  # whether it has more frames due
        self._busy = 0.0  # seconds of work since the last frame went out
        self._pacer: Pacer | None = None
        self._paced: tuple[Any, ...] = ()  # what the pacer was made for
        self._roi: Window | None = None
        self._faults = Faults(self.get_logger())
        self._check = SelfCheck()
        self._samples: Backlog[HoldOutSample] = Backlog(1)
        self._backend_note = ""

        self._output = FusionOutput(self, lambda: self._low.cadence.period)
        self._follow = FollowWindow(self)
        self._model.check_start(HEAD_START)
        self._worker = self.create_worker(self._step)
        self._checker = self.create_worker(self._score, NICENESS)
        self._flush_timer = self.create_steady_timer(1.0, self._stop_waiting)
        self.create_subscription(RegionOfInterest, "hstr/roi", self._move_roi, DEPTH)
        # References first: of two frames that arrive together, the low one can then use the other.
        self._feeds = [Feed(self, name, self._add_reference) for name in names]
        self._low = Camera(self, "low", self._add_low)
        self._health = FusionHealth(self._low, [each.camera for each in self._feeds], self._faults)

    def destroy_node(self) -> None:
        self._model.stop()
        super().destroy_node()

    def diagnose(self) -> list[DiagnosticStatus]:
        self._model.check_start()
        pipeline = self._model.model
        if pipeline and pipeline.fuser.backend_note != self._backend_note:
            self._backend_note = pipeline.fuser.backend_note
            self.get_logger().info(f"backend: {self._backend_note}")
        values = {
            "backend": self._backend_note,
            "weights": fingerprint(pipeline.fuser.backend.weights) if pipeline else "",
            "dropped_references": self._references.dropped,
            "stalls": self._model.stalls,
            "reloads": self._model.reloads,
        }
        return [
            *(camera.report() for camera in (self._low, *(each.camera for each in self._feeds))),
            self._health.diagnose(self._lows.dropped, values),
            diagnose_output(self._pacer, self.setting("effort")),
            self._health.diagnose_time(pipeline.timeline if pipeline else Timeline()),
            self._output.diagnose(),
            diagnose_self_check(self._check, self.setting("self_check")),
        ]

    # On the executor's thread

    def _add_reference(self, reference: Picture) -> None:
        self._references.put(reference)
        self._worker.wake()

    def _add_low(self, low: Picture) -> None:
        delay = self.setting("max_delay")
        self._lows.put(low, time.monotonic() + delay + self.setting("max_backlog"))
        self._worker.wake()
        if delay:  # the pipeline tells time by frames, and those may stop
            self._flush_timer.timer_period_ns = math.ceil(delay * 1e9)
            self._flush_timer.reset()

    def _stop_waiting(self) -> None:
        self._flush_timer.cancel()
        self._worker.wake()

    def _move_roi(self, message: RegionOfInterest) -> None:
        roi = [message.x_offset, message.y_offset, message.width, message.height]
        (result,) = self.set_parameters([Parameter("roi", value=roi)])
        if not result.successful:
            self._faults.add(f"dropped a message on hstr/roi: {result.reason}")

    # On the worker's thread

    def _step(self) -> bool:
        """Give the pipeline the next low picture, and publish the next frame that is due."""
        start = time.monotonic()
        low = None if self._pending else self._lows.take(start)
        if low:
            self._held.append(low)
        last = _arrival(self._held[-1]) if self._held else math.inf
        flush = not self._lows and start > last + self.setting("max_delay")
        if not (low or flush or self._pending or self._references):
            return False
        with self._faults.guard("a low frame"):
            for picture, frame in self._fuse(low, flush, start):
                self._publish(picture, frame, start)
                start = time.monotonic()
        self._busy += time.monotonic() - start
        return bool(self._pending or self._lows)

    def _fuse(self, low: Picture | None, flush: bool, now: float) -> list[tuple[Picture, Frame]]:
        """The frame that is due, if any. If the model fails, upscales of all that is held."""
        stall = self.setting("max_stall")
        delay = max(self.setting("max_backlog") - stall, 0)
        self._pending, failed = False, False
        try:
            settings = self._fuser_settings()
            pipeline = self._model.acquire(stall, delay)
            job = self._make_job(pipeline, low, flush, now, settings)
            result = self._model.call(partial(job.run, pipeline), stall, delay)
        except Unavailable as error:
            reason = str(error)
        except Exception as error:
            self._faults.add_error("could not fuse a frame", error)
            reason, failed = self._faults.last, True
        else:
            self._collect(pipeline)
            return self._release(*result) if result else []
        held, self._held = self._held, deque()
        return [(each, self._upscale(each, reason, failed)) for each in held]

    def _release(self, low: Picture, frame: Frame) -> list[tuple[Picture, Frame]]:
        if not any(each is low for each in self._held):  # it went out as an upscale, in a stall
            return []
        if frame.failed:
            self._faults.add(frame.reason)
        results = []
        while (older := self._held.popleft()) is not low:
            results.append((older, self._upscale(older, "the model was loaded again", False)))
        return [*results, (low, frame)]

    def _fuser_settings(self) -> dict[str, Any]:
        settings = {"max_age": self.setting("max_age")}
        if self._held:
            pacer = self._pacer_for(size_of(self._held[0].image))
            settings.update(pacer.settings(self.setting("effort")), roi=self._roi)
        return settings

    def _pacer_for(self, size: Size) -> Pacer:
        """The output's size is chosen again only for a new window size, `scale` or `max_output`."""
        roi, bound = self.setting("roi"), self.setting("max_output")
        self._roi = self._follow.roi(size) if roi == "follow" else tuple(roi) if any(roi) else None
        width, height = self._roi[2:] if self._roi else size
        window = min(width, size[0]), min(height, size[1])
        paced = window, self.setting("scale"), tuple(bound) if any(bound) else None
        if self._pacer is None or paced != self._paced:
            self._pacer, self._paced = Pacer(*paced), paced
        return self._pacer

    def _make_job(
        self,
        pipeline: HoldOutPipeline,
        low: Picture | None,
        flush: bool,
        now: float,
        settings: dict[str, Any],
    ) -> Job:
        # A frame that is merely late must not look ahead: two sides cost more time and memory.
        until = _arrival(low) if low else -math.inf if self._lows else now
        pictures = self._references.take_while(lambda each: _arrival(each) <= until)
        homographies = []
        if low:
            pictures.append(low)
            new, self._fed = pipeline is not self._fed, pipeline
            for feed in self._feeds:
                homographies += feed.take_homographies(size_of(low.image), new, self._faults)
        periods = self.setting("max_delay"), self.setting("self_check")
        return Job(pictures, homographies, flush, settings, *periods)

    def _collect(self, pipeline: HoldOutPipeline) -> None:
        """Take what a finished job has left in the pipeline."""
        self._pending = pipeline.pending
        for feed in self._feeds:
            feed.share_offset(pipeline.timeline.offsets.get(feed.camera.name))
        if pipeline.samples:
            self._samples.put(pipeline.samples.pop())
            self._checker.wake()

    def _upscale(self, low: Picture, reason: str, failed: bool) -> Frame:
        pacer = self._pacer_for(size_of(low.image))
        return upscale(low.image, pacer.resolved, self._roi, pacer.max_output, reason, failed)

    def _publish(self, low: Picture, frame: Frame, start: float) -> None:
        fused, pipeline = time.monotonic(), self._model.model
        self._follow.record(low.origin, frame.window, size_of(frame.image))
        self._output.publish(low, frame, self._low.info_for(low.origin))
        end, now = time.monotonic(), self.get_clock().now().nanoseconds / 1e9
        timing = Timing(fused - start, end - fused, end - _arrival(low), now - low.stamp)
        self._health.add(frame.reason, timing, self._lows.dropped)
        seconds, self._busy = self._busy + end - start, 0.0
        if pipeline and self._pacer:
            auto, budget = self.setting("effort") == AUTO, self._low.cadence.budget
            self._pacer.update(frame, pipeline.fuser.scale, seconds, budget, auto)
        self._model.count(frame.failed)

    # On threads of their own

    def _score(self) -> bool:
        sample = self._samples.take(0)
        if sample:
            self._check.score(sample)
        return bool(sample)

    def _load(self) -> HoldOutPipeline:
        fuser = Fuser(
            model=self.setting("model"),
            weights=self.setting("weights") or None,
            backend=self.setting("backend"),
            scale=self.setting("scale"),
            rig=self._rig,
            live=True,
        )
        return HoldOutPipeline(fuser, self.setting("self_check"))


def _arrival(picture: Picture) -> float:
    return picture.arrival or 0.0
