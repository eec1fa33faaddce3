"""Play footage as two cameras through both nodes, and measure frames out, latency and memory.

Run it with `make bench-ros`, or directly in a shell that has sourced the colcon install.
"""

from __future__ import annotations

import argparse
import itertools
import os
import platform
import re
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import rclpy
from ament_index_python.packages import get_package_prefix
from hstr_ros.msg import FusionStatus
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from sensor_msgs.msg import Image
from std_msgs.msg import Header

from hstr_ros.cli import options
from hstr_ros.errors import HstrError
from hstr_ros.images import size_of
from hstr_ros.nodes.publisher import CameraPublisher
from hstr_ros.recordings.decode import stamp_seconds
from hstr_ros.recordings.footage import open_footage
from hstr_ros.recordings.rig import Shot, SimulatedRig

NODES = "fusion_node", "registration_node"
MAX_FRAMES = 150  # held in memory, so that the cameras cost little
START_DEADLINE = 120  # seconds
WARM_UP = 3  # seconds after the first output
DRAIN = 1.5  # seconds for the last frames to come out


class Rig(Node):
    """Plays the frames to and fro, which makes no cut, and notes when each comes back."""

    def __init__(self, shots: list[Shot], infos: dict, args: argparse.Namespace) -> None:
        super().__init__("bench", namespace=f"/bench_{os.getpid()}")
        self.sent: dict[float, float] = {}
        self.received: dict[float, float] = {}
        self.statuses: dict[float, FusionStatus] = {}
        self._shots = enumerate(itertools.cycle(shots + shots[-2:0:-1]))
        self._infos, self._every = infos, args.every
        self._cameras = {
            name: CameraPublisher(self, f"{name}/image_raw") for name in ("reference", "low")
        }
        self.create_subscription(Image, "hstr/image", self._add_image, 10)
        self.create_subscription(FusionStatus, "hstr/status", self._add_status, 10)
        self.timer = self.create_timer(1 / args.rate, self._publish)

    def _publish(self) -> None:
        index, shot = next(self._shots)
        header = Header(stamp=self.get_clock().now().to_msg(), frame_id="camera")
        if index % self._every == 0:
            self._cameras["reference"].publish(header, shot.reference, self._infos["reference"])
        self.sent[stamp_seconds(header)] = time.monotonic()
        self._cameras["low"].publish(header, shot.low, self._infos["low"])

    def _add_image(self, message: Image) -> None:
        self.received[stamp_seconds(message.header)] = time.monotonic()

    def _add_status(self, message: FusionStatus) -> None:
        self.statuses[stamp_seconds(message.header)] = message


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("video", nargs="?", type=Path, help="a video or folder (default: a generated flight)")
    add("--size", type=options.size, default=(672, 380), metavar="WxH", help="the output's")
    add("--seconds", type=options.at_least(1), default=30, help="to measure for")
    add("--rate", type=options.at_least(1), default=30, help="of the low camera")
    add("--every", type=options.at_least(1, int), default=4, help="low frames per reference")
    add("--aligned", action="store_true", help="perfect cameras with one view")
    add("-p", dest="parameters", action="append", default=[], metavar="NAME:=VALUE")
    options.add_scale_option(parser)
    return parser.parse_args()


def cpu_seconds(process: subprocess.Popen) -> float:
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def peak_megabytes(process: subprocess.Popen) -> float:
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) * 1024 / 1e6


def spread(seconds: list[float]) -> str:
    median, most, worst = 1000 * np.percentile(seconds, [50, 99, 100])
    return f"median {median:.1f} ms, 99% {most:.1f} ms, worst {worst:.1f} ms"


def measure(rig: Rig, processes: dict[str, subprocess.Popen], seconds: float) -> None:
    executor = SingleThreadedExecutor()
    executor.add_node(rig)

    def spin(duration: float, until: object = ()) -> None:
        end = time.monotonic() + duration
        while time.monotonic() < end and not until:
            if any(process.poll() is not None for process in processes.values()):
                raise HstrError("a node has exited: see its message above")
            executor.spin_once(timeout_sec=0.1)

    spin(START_DEADLINE, until=rig.received)
    spin(WARM_UP)
    rig.sent.clear()
    before = {name: cpu_seconds(process) for name, process in processes.items()}
    spin(seconds)
    rig.timer.cancel()
    cores = {name: (cpu_seconds(each) - before[name]) / seconds for name, each in processes.items()}
    spin(DRAIN)

    latencies = [rig.received[key] - sent for key, sent in rig.sent.items() if key in rig.received]
    statuses = [rig.statuses[key] for key in rig.sent if key in rig.statuses]
    if not latencies or not statuses:
        raise HstrError("no frame came out: see the nodes' messages above")
    print(f"frames in            {len(rig.sent)} ({len(rig.sent) / seconds:.1f} Hz)")
    print(f"frames out           {len(latencies)} ({len(latencies) / len(rig.sent):.1%})")
    print(f"of those, fused      {np.mean([status.fused for status in statuses]):.1%}")
    print(f"publish to receipt   {spread(latencies)}")
    print(f"within fusion_node   {spread([status.latency for status in statuses])}")
    for name, process in processes.items():
        print(f"{name:20} {peak_megabytes(process):.0f} MB at most, {cores[name]:.2f} cores")


def main() -> None:
    args = parse()
    # Without zoom, the reference has the output's size.
    simulated = SimulatedRig(
        scale=args.scale, every=1, zoom=1, aligned=args.aligned, size=args.size
    )
    footage = open_footage(args.video, MAX_FRAMES, args.size, 0)
    shots = list(simulated.shots(footage.frames, args.rate))
    low, reference = ("{}x{}".format(*size_of(each)) for each in (shots[0].low, shots[0].reference))
    rclpy.init()
    rig = Rig(shots, simulated.camera_infos(size_of(shots[0].truth)), args)
    arguments = ["--ros-args", "-r", f"__ns:={rig.get_namespace()}"]
    for parameter in [f"scale:={args.scale}", *args.parameters]:
        arguments += ["-p", parameter]
    folder = Path(get_package_prefix("hstr_ros")) / "lib/hstr_ros"
    with ExitStack() as stack:
        stack.callback(rclpy.try_shutdown)
        processes = {}
        for name in NODES:
            processes[name] = stack.enter_context(subprocess.Popen([folder / name, *arguments]))
            stack.callback(processes[name].terminate)
        measure(rig, processes, args.seconds)
    print(f"low camera           {low} at {args.rate:g} Hz")
    print(f"reference camera     {reference} at {args.rate / args.every:g} Hz")
    print(f"machine              {platform.machine()}, {len(os.sched_getaffinity(0))} cores")


if __name__ == "__main__":
    try:
        main()
    except HstrError as error:
        sys.exit(str(error))
