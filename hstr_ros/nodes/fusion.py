"""Turns every low frame into a sharp one."""

from __future__ import annotations

import math
import time
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from diagnostic_msgs.msg import DiagnosticStatus
from rclpy.parameter import Parameter
from sensor_msgs.msg import RegionOfInterest

from hstr_ros import Frame, Fuser, HstrError
from hstr_ros.core.camera_info import scale_camera_info
from hstr_ros.core.images import size_of
from hstr_ros.core.optics import SCALES
from hstr_ros.fusion.lookahead import MAX_HELD
from hstr_ros.fusion.pipeline import Picture, Player, upscale
from hstr_ros.fusion.timeline import Entry, Timeline
from hstr_ros.msg import FusionStatus
from hstr_ros.nodes.base import HstrNode
from hstr_ros.nodes.camera import Camera, Capture
from hstr_ros.nodes.feed import Feed
from hstr_ros.nodes.fusion_health import FusionHealth, Timing
from hstr_ros.nodes.health import Faults
from hstr_ros.nodes.publisher import DEPTH, CameraPublisher
from hstr_ros.nodes.self_check import CheckedPlayer, SelfCheck
from hstr_ros.nodes.supervisor import Supervisor, Unavailable
from hstr_ros.nodes.topics import read_rig, reference_cameras
from hstr_ros.nodes.versions import fingerprint
from hstr_ros.nodes.worker import Backlog

SETTINGS = (
    "references image_transport model weights backend rig scale max_output roi "
    "max_age max_delay max_backlog max_stall self_check"
)
FAILURES = "the backend failed", "the network's result"  # how the Fuser's reasons for them begin
HEAD_START = 1.0  # seconds that the model gets to load, before frames go out without it
QUEUED_REFERENCES = 8  # for each camera


class Turn(NamedTuple):
    number: int  # in the timeline's order
    entry: Entry


class FusionNode(HstrNode):
    """The executor's thread queues, the worker's publishes, and the supervisor's has the Fuser."""

    def __init__(self) -> None:
        super().__init__("fusion_node", SETTINGS.split())
        names, self._rig = reference_cameras(self), read_rig(self)
        self._timeline = Timeline(self.setting("max_delay"))
        self._scale, self._auto_scale = self.setting("scale"), max(SCALES)
        self._check = SelfCheck(partial(self.setting, "self_check"), self.create_worker)
        self._model = Supervisor(self._load)
        self._lows: Backlog[Turn] = Backlog(MAX_HELD)
        self._references: Backlog[Turn] = Backlog(QUEUED_REFERENCES * len(names))
        self._turns = 0
        self._fed: tuple[Player, int] | None = None  # what last got the homographies, and its lap
        self._faults = Faults(self.get_logger())
        self._backend_note = ""

        self._output = CameraPublisher(self, "hstr/image")
        self._statuses = self.create_publisher(FusionStatus, "hstr/status", DEPTH)
        self._model.check_start(HEAD_START)
        self._flush_timer = self.create_steady_timer(1.0, self._flush)
        self.create_subscription(RegionOfInterest, "hstr/roi", self._move_roi, DEPTH)
        # References first: of two frames that arrive together, the low one can then use the other.
        self._feeds = [Feed(self, name, self._timeline, self._add) for name in names]
        self._low = Camera(self, "low", lambda capture: self._add(self._low, capture))
        self._health = FusionHealth(self._low, [each.camera for each in self._feeds], self._faults)
        self._worker = self.create_worker(self._step)

    def destroy_node(self) -> None:
        self._model.stop()
        super().destroy_node()

    def diagnose(self) -> list[DiagnosticStatus]:
        self._model.check_start()
        player = self._model.model
        if player and player.fuser.backend_note != self._backend_note:
            self._backend_note = player.fuser.backend_note
            self.get_logger().info(f"backend: {self._backend_note}")
        values = {
            "backend": self._backend_note,
            "weights": fingerprint(player.fuser.backend.weights) if player else "",
            "dropped_references": self._references.dropped,
            "stalls": self._model.stalls,
            "reloads": self._model.reloads,
        }
        return [
            *(camera.diagnose() for camera in (self._low, *(each.camera for each in self._feeds))),
            self._health.diagnose(self._lows.dropped, values),
            self._health.diagnose_time(self._timeline),
            self._check.diagnose(),
        ]

    # On the executor's thread

    def _add(self, camera: Camera, capture: Capture) -> None:
        name, delay = None if camera is self._low else camera.name, self.setting("max_delay")
        lens = camera.lens_for(capture)
        picture = Picture(name, capture.stamp, capture.image, capture, capture.arrival, lens)
        self._timeline.waiting.max_delay = delay
        self._queue(self._timeline.add(name, capture.stamp, capture.arrival, picture))
        if delay and name is None:  # the timeline tells time by frames, and those may stop
            self._flush_timer.timer_period_ns = math.ceil(delay * 1e9)
            self._flush_timer.reset()

    def _flush(self) -> None:
        self._flush_timer.cancel()
        self._queue(self._timeline.flush())

    def _queue(self, entries: list[Entry]) -> None:
        for entry in entries:
            if entry.camera:
                self._references.put(Turn(self._turns, entry))
            else:  # frames that one reference frees together keep the rest of their max_delay
                start = max(entry.item.arrival + self.setting("max_delay"), time.monotonic())
                self._lows.put(Turn(self._turns, entry), start + self.setting("max_backlog"))
            self._turns += 1
        self._worker.wake()

    def _move_roi(self, message: RegionOfInterest) -> None:
        roi = [message.x_offset, message.y_offset, message.width, message.height]
        (result,) = self.set_parameters([Parameter("roi", value=roi)])
        if not result.successful:
            self._faults.add(f"dropped a message on hstr/roi: {result.reason}")

    # On the worker's thread

    def _step(self) -> bool:
        turns = self._turns
        low = self._lows.take(time.monotonic())
        if self._scale != self.setting("scale"):
            self._scale = self.setting("scale")
            self._model.reload()
        stall = self.setting("max_stall")
        call = partial(
            self._model.call, stall=stall, delay=max(self.setting("max_backlog") - stall, 0)
        )
        if low is None:
            if self._references:
                with suppress(Unavailable):
                    call(partial(self._add_references, turns))
            return False
        start = time.monotonic()
        with self._faults.guard("a low frame"):
            try:
                frame = call(partial(self._fuse, low))
            except Unavailable as reason:
                frame = self._upscale(low.entry.item, str(reason))
            except Exception as error:
                cause = error if isinstance(error, HstrError) else repr(error)
                frame = self._upscale(low.entry.item, f"{FAILURES[0]}: {cause}")
            failed = frame.reason.startswith(FAILURES)
            if failed:
                self._faults.add(frame.reason)
            self._model.note(failed)
            self._publish(low.entry.item.origin, frame, start)
        for feed in self._feeds:
            feed.share_offset()
        return True

    def _upscale(self, low: Picture, reason: str) -> Frame:
        scale = self._auto_scale if self._scale == "auto" else self._scale
        return upscale(low.image, scale, self._bound("roi"), self._bound("max_output"), reason)

    def _bound(self, name: str) -> Any:
        numbers = self.setting(name)
        return tuple(numbers) if any(numbers) else None

    def _publish(self, low: Capture, frame: Frame, start: float) -> None:
        fused = time.monotonic()
        sizes = size_of(low.image), size_of(frame.image)
        info = scale_camera_info(self._low.info_for(low), *sizes, frame.window)
        self._output.publish(low.header, frame.image, info)
        end, now = time.monotonic(), self.get_clock().now().nanoseconds / 1e9
        self._statuses.publish(
            FusionStatus(
                header=low.header,
                fused=bool(frame.fused),
                reason=frame.reason,
                reference_age=float("nan" if frame.reference_age is None else frame.reference_age),
                coverage=float(frame.coverage),
                latency=end - low.arrival,
            )
        )
        timing = Timing(fused - start, end - fused, end - low.arrival, now - low.stamp)
        self._health.add(frame.reason, timing, self._lows.dropped)

    # On the supervisor's thread

    def _load(self) -> CheckedPlayer:
        fuser = Fuser(
            model=self.setting("model"),
            weights=self.setting("weights") or None,
            backend=self.setting("backend"),
            scale=self._scale,
            max_output=self._bound("max_output"),
            rig=self._rig,
            live=True,
        )
        return CheckedPlayer(fuser, self._timeline, self._check)

    def _add_references(self, before: int, player: Player) -> None:
        for _, entry in self._references.take_while(lambda each: each.number < before):
            with self._faults.guard(f"a frame from {entry.camera}"):
                player.add_reference(entry)

    def _fuse(self, low: Turn, player: CheckedPlayer) -> Frame:
        # A frame that is merely late must not look ahead: two sides cost more time and memory.
        self._add_references(low.number, player)
        player.enter(low.entry.lap)
        fuser, fresh = player.fuser, self._fed != (player, low.entry.lap)
        self._fed = player, low.entry.lap
        for feed in self._feeds if fresh or not player.checking else ():
            feed.give_homographies(fuser, size_of(low.entry.item.image), fresh, self._faults)
        fuser.max_age = self.setting("max_age")
        fuser.roi, fuser.max_output = self._bound("roi"), self._bound("max_output")
        frame = player.fuse(low.entry, [each.entry for each in self._lows.peek()])
        self._auto_scale = fuser.scale
        return frame
