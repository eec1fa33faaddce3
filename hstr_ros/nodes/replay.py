"""Plays a video, a folder of frames or a generated flight as a simulated rig."""

from __future__ import annotations

import itertools
import math
from dataclasses import fields
from pathlib import Path
from typing import Iterator

import numpy as np
from diagnostic_msgs.msg import DiagnosticStatus
from rclpy.time import Time
from std_msgs.msg import Header

from hstr_ros.core.images import size_of
from hstr_ros.errors import HstrError
from hstr_ros.fusion.arguments import AUTO
from hstr_ros.nodes.base import HstrNode
from hstr_ros.nodes.health import OK, Rate, status
from hstr_ros.nodes.publisher import CameraPublisher
from hstr_ros.recordings.flight import Flight
from hstr_ros.recordings.rig import Shot, SimulatedRig
from hstr_ros.recordings.video import frame_rate, read_frames

SETTINGS = "video rate width height loop image_transport"
RIG = ["layout", *(each.name for each in fields(SimulatedRig) if each.metadata)]
DEMO_SIZE, DEMO_SCALE = (1920, 1080), 3
DEMO_FRAMES = 90
SMALL_SIZE = 672, 380  # small enough to simulate while it plays


class ReplayNode(HstrNode):
    def __init__(self) -> None:
        super().__init__("replay_node", SETTINGS.split() + RIG, live=False)
        if self.setting("image_transport") not in ("raw", "compressed"):
            raise HstrError("replay_node sends no video: set image_transport to raw or compressed")
        video, sides = self.setting("video"), (self.setting("width"), self.setting("height"))
        demo = not video and sides == (AUTO, AUTO)
        width, height = (
            usual if side == AUTO else side
            for side, usual in zip(sides, DEMO_SIZE if demo else SMALL_SIZE)
        )
        if bool(width) != bool(height):
            raise HstrError(f"the size is {width}x{height}: set both width and height, or 0x0")
        settings = {name: self.setting(name) for name in RIG}
        if settings["scale"] == AUTO:
            settings["scale"] = DEMO_SCALE if demo else SimulatedRig.scale
        rig = SimulatedRig(size=(width, height) if width else None, **settings)
        path = Path(video).expanduser()
        rate = self.setting("rate") or (frame_rate(path) if video else Flight.rate)
        if demo:
            self.get_logger().info("drawing the flight, which takes a few seconds")
            self._shots = _demo_loop(rig, rate)
        else:
            frames = self._play(path) if video else Flight(rig.size or SMALL_SIZE)
            self._shots = rig.shots(frames, rate)
        self._shot = next(self._shots)
        self._infos = rig.camera_infos(size_of(self._shot.truth))
        self._cameras = {
            name: CameraPublisher(self, f"{name}/image_raw", self.setting("image_transport"))
            for name in self._infos
            if name != "truth"
        }
        self._published, self._rate = 0, Rate()
        self.create_timer(1 / rate, self._publish)

    def diagnose(self) -> list[DiagnosticStatus]:
        values = {"rate_hz": self._rate.update(self._published), "published": self._published}
        source = self.setting("video") or "a generated flight"
        return [status("replay", OK, f"playing {source}", values)]

    def _play(self, path: Path) -> Iterator[np.ndarray]:
        yield from read_frames(path)
        while self.setting("loop"):
            yield from read_frames(path)

    def _publish(self) -> None:
        now, shot = self.get_clock().now().nanoseconds, self._shot
        for name, stamp, _, image in (*shot.arrived, ("low", shot.stamp, shot.stamp, shot.low)):
            time = Time(nanoseconds=max(now + round((stamp - shot.stamp) * 1e9), 0))
            header = Header(stamp=time.to_msg(), frame_id=f"{name}_optical_frame")
            self._cameras[name].publish(header, image, self._infos[name])
        self._published += 1
        try:  # made ahead, so that the stamps are even
            self._shot = next(self._shots)
        except StopIteration:
            self.finished = True


def _demo_loop(rig: SimulatedRig, rate: float) -> Iterator[Shot]:
    """A short flight there and back, drawn ahead since drawing it live would take a whole core."""
    flight, count = Flight(DEMO_SIZE), round(math.ceil(DEMO_FRAMES / rig.every) * rig.every)
    reach = count / Flight.rate / (2 * math.pi)  # so that it reaches the flight's own speed
    times = reach * (1 - np.cos(2 * math.pi * np.arange(count) / count))
    truth = flight.frame(0)  # only its size is needed, so all the shots share one
    shots = rig.shots(map(flight.frame, times), rate)
    return itertools.cycle([shot._replace(truth=truth) for shot in shots])
