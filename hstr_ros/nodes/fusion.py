"""Turns every low frame into a sharp one."""

from __future__ import annotations

import math
import time
from collections import deque

import numpy as np
from diagnostic_msgs.msg import DiagnosticStatus

from hstr_ros import Fuser
from hstr_ros.fusion.camera import MAX_REFERENCES
from hstr_ros.fusion.lookahead import MAX_HELD, LookAhead
from hstr_ros.images import Size, size_of
from hstr_ros.msg import FusionStatus, Homography
from hstr_ros.nodes.base import HstrNode
from hstr_ros.nodes.camera import Camera, Capture
from hstr_ros.nodes.health import ERROR, OK, WARN, Faults, Rate, status
from hstr_ros.nodes.homography import to_matrix
from hstr_ros.nodes.publisher import DEPTH, CameraPublisher
from hstr_ros.nodes.topics import homography_topic, reference_cameras
from hstr_ros.nodes.worker import Backlog, Worker
from hstr_ros.recordings.camera_info import scale_camera_info
from hstr_ros.recordings.decode import stamp_seconds

SETTINGS = "references image_transport model weights backend scale max_delay max_backlog"
TOLERATED_DROPS = 0.05
TOLERATED_OFFSET = 1.0  # seconds between the cameras' clocks
TIMED_FRAMES = 300
WARM_UP_FRAMES = 3  # these compile the model, so the drops around them are no sign of overload


class Feed:
    """What has come from one reference camera and is not yet in the Fuser."""

    def __init__(self, node: FusionNode, name: str) -> None:
        self.references: Backlog[Capture] = Backlog(MAX_REFERENCES)
        self.homographies: Backlog[Homography] = Backlog(DEPTH)
        self.size: Size | None = None
        self.camera = Camera(node, name, lambda capture: node.add_reference(self, capture))
        node.create_subscription(Homography, homography_topic(name), self.homographies.put, DEPTH)


class FusionNode(HstrNode):
    """The executor's thread decodes and queues. Only the worker's uses the Fuser."""

    def __init__(self) -> None:
        super().__init__("fusion_node", SETTINGS.split())
        self._fuser = Fuser(
            model=self.setting("model"),
            weights=self.setting("weights") or None,
            backend=self.setting("backend"),
            scale=4 if self.setting("scale") == "auto" else self.setting("scale"),
        )
        self._held: LookAhead[Capture] = LookAhead(self.setting("max_delay"))
        self._due: Backlog[Capture] = Backlog(MAX_HELD)
        self._flush_timer = self.create_steady_timer(1.0, self._flush)

        self._faults = Faults(self.get_logger())
        self._published = self._fused = self._warm_up_drops = 0
        self._rate, self._fused_rate, self._drop_rate = Rate(), Rate(), Rate()
        self._timings: deque[tuple[float, float, float]] = deque(maxlen=TIMED_FRAMES)
        self._reason = self._backend_note = ""

        self._output = CameraPublisher(self, "hstr/image")
        self._statuses = self.create_publisher(FusionStatus, "hstr/status", DEPTH)
        # References first: of two frames that arrive together, the low one can then use the other.
        self._feeds = [Feed(self, name) for name in reference_cameras(self)]
        self._low = Camera(self, "low", self._add_low)
        self._worker = Worker(self._step)

    def destroy_node(self) -> None:
        self._worker.stop()
        super().destroy_node()

    def add_reference(self, feed: Feed, reference: Capture) -> None:
        feed.references.put(reference)
        self._held.add_reference(reference.stamp)
        self._release(self._held.ready())

    def _add_low(self, low: Capture) -> None:
        delay = self._held.max_delay = self.setting("max_delay")
        self._held.add_low(low.stamp, low)
        self._release(self._held.ready())
        if delay:  # LookAhead tells time by stamps, which stop when the cameras do
            self._flush_timer.timer_period_ns = math.ceil(delay * 1e9)
            self._flush_timer.reset()

    def _flush(self) -> None:
        self._flush_timer.cancel()
        self._release(self._held.flush())

    def _release(self, lows: list[Capture]) -> None:
        for low in lows:
            # Frames that one reference frees together keep the rest of their max_delay.
            start = max(low.arrival + self._held.max_delay, time.monotonic())
            self._due.put(low, start + self.setting("max_backlog"))
        self._worker.wake()

    def _step(self) -> bool:
        now = time.monotonic()
        low = self._due.take(now)
        if low is None:
            self._add_references(now)
            return False
        # A frame that is merely late must not look ahead: two sides cost more time and memory.
        self._add_references(math.inf if self._held.max_delay else low.arrival)
        self._add_homographies(size_of(low.image))
        with self._faults.guard("a low frame"):
            self._fuse(low)
        return True

    def _add_references(self, arrived_by: float) -> None:
        for feed in self._feeds:
            for reference in feed.references.take_while(lambda each: each.arrival <= arrived_by):
                with self._faults.guard(f"a frame on {feed.camera.topic}"):
                    self._fuser.add_reference(reference.image, reference.stamp, feed.camera.name)
                    feed.size = size_of(reference.image)

    def _add_homographies(self, low_size: Size) -> None:
        for feed in self._feeds:
            if feed.size is None:  # they wait until both sizes are known
                continue
            for message in feed.homographies.take_while():
                with self._faults.guard(f"a homography for {feed.camera.name}"):
                    matrix = to_matrix(message, feed.size, low_size)
                    stamp = stamp_seconds(message.header)
                    self._fuser.set_homography(matrix, stamp, feed.camera.name)

    def _fuse(self, low: Capture) -> None:
        start = time.monotonic()
        upcoming = [(later.image, later.stamp) for later in self._due.peek()]
        frame = self._fuser.fuse(low.image, low.stamp, upcoming)
        fused = time.monotonic()
        info = scale_camera_info(self._low.info_for(low), size_of(low.image), size_of(frame.image))
        self._output.publish(low.header, frame.image, info)
        end = time.monotonic()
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
        self._timings.append((end - low.arrival, fused - start, end - fused))
        if self._published < WARM_UP_FRAMES:
            self._warm_up_drops = self._due.dropped
        self._published += 1
        self._fused += bool(frame.fused)
        self._reason = frame.reason or self._reason

    def diagnose(self) -> list[DiagnosticStatus]:
        note = self._fuser.backend_note
        if note != self._backend_note:
            self._backend_note = note
            self.get_logger().info(f"backend: {note}")
        cameras = [self._low, *(feed.camera for feed in self._feeds)]
        return [*(camera.diagnose() for camera in cameras), self._diagnose_fusion()]

    def _diagnose_fusion(self) -> DiagnosticStatus:
        rate, fused_rate = self._rate.update(self._published), self._fused_rate.update(self._fused)
        drops = self._due.dropped - self._warm_up_drops if self._published >= WARM_UP_FRAMES else 0
        drop_rate, fault = self._drop_rate.update(drops), self._faults.recent()
        offset = max((feed.camera.offset_from(self._low) for feed in self._feeds), key=abs)
        level = WARN
        if fault:
            level, message = WARN if rate else ERROR, fault
        elif self._low.silent:
            level, message = ERROR, "no output, since the low camera is silent"
        elif fused_rate < rate / 2 and abs(offset) > TOLERATED_OFFSET:
            message = (
                f"not fusing: references are stamped {offset:+.1f} s from the low frames, "
                "so put both cameras on one clock"
            )
        elif drop_rate > TOLERATED_DROPS * (rate + drop_rate):
            message = (
                f"overloaded, and dropping {drop_rate / (rate + drop_rate):.0%} of the frames: "
                "lower the low camera's size or rate"
            )
        elif fused_rate < rate / 2:
            message = f"not fusing: {self._reason}"
        else:
            level, message = OK, "fusing" if rate else "waiting for a frame"
        values = {
            "backend": self._backend_note,
            "rate_hz": rate,
            "published": self._published,
            "fused": self._fused,
            "dropped": self._due.dropped,
            "dropped_references": sum(feed.references.dropped for feed in self._feeds),
            "failed": self._faults.count,
            "stamp_offset_s": offset,
            **self._timing_values(),
        }
        return status("fusion", level, message, values)

    def _timing_values(self) -> dict[str, float]:
        if not self._timings:
            return {}
        latency, fusing, publishing = 1000 * np.transpose(self._timings.copy())
        return {
            "latency_median_ms": np.median(latency),
            "latency_99_ms": np.percentile(latency, 99),
            "latency_worst_ms": latency.max(),
            "fuse_median_ms": np.median(fusing),
            "publish_median_ms": np.median(publishing),
        }
