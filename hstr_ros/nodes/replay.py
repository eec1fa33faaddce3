"""Plays a video, a folder of frames or a generated flight as a simulated rig."""

from __future__ import annotations

from dataclasses import fields
from pathlib import Path
from typing import Iterator

import numpy as np
from diagnostic_msgs.msg import DiagnosticStatus
from rclpy.time import Time
from std_msgs.msg import Header

from hstr_ros.core.images import size_of
from hstr_ros.errors import HstrError
from hstr_ros.nodes.base import HstrNode
from hstr_ros.nodes.health import OK, Rate, status
from hstr_ros.nodes.publisher import CameraPublisher
from hstr_ros.recordings.flight import Flight
from hstr_ros.recordings.rig import SimulatedRig
from hstr_ros.recordings.video import frame_rate, read_frames

SETTINGS = "video rate width height loop image_transport"
RIG = ["layout", *(each.name for each in fields(SimulatedRig) if each.metadata)]


class ReplayNode(HstrNode):
    def __init__(self) -> None:
        super().__init__("replay_node", SETTINGS.split() + RIG, live=False)
        video, size = self.setting("video"), (self.setting("width"), self.setting("height"))
        if any(size) != all(size):
            raise HstrError(f"the size is {size[0]}x{size[1]}: set both width and height, or 0x0")
        if self.setting("image_transport") not in ("raw", "compressed"):
            raise HstrError(
                "replay_node publishes no video: set image_transport to raw or compressed"
            )
        settings = {name: self.setting(name) for name in RIG}
        if settings["scale"] == "auto":
            del settings["scale"]
        rig = SimulatedRig(size=size if all(size) else None, **settings)
        if video:
            path = Path(video).expanduser()
            frames, rate = self._play(path), frame_rate(path)
        else:
            frames, rate = iter(Flight(size) if all(size) else Flight()), Flight.rate
        rate = self.setting("rate") or rate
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
