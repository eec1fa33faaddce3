"""What the ROS benchmarks share: cheap cameras, the nodes as processes, and their measures."""

from __future__ import annotations

import argparse
import itertools
import os
import platform
import re
import signal
import struct
import sys
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Callable, Iterator, Sequence

import numpy as np
import rclpy
from hstr_ros.msg import FusionStatus
from PIL import Image as Picture
from PIL import ImageOps
from rclpy.executors import SingleThreadedExecutor
from rclpy.serialization import deserialize_message
from rclpy.signals import SignalHandlerOptions
from rclpy.time import Time
from sensor_msgs.msg import CameraInfo, CompressedImage, Image
from std_msgs.msg import Header

from hstr_ros.cli import options
from hstr_ros.core.images import size_of
from hstr_ros.errors import HstrError
from hstr_ros.interrupts import stop_on_signals
from hstr_ros.nodes.publisher import to_image_message, to_jpeg_message
from hstr_ros.recordings.footage import open_footage
from hstr_ros.recordings.rig import SimulatedRig

sys.path.append(str(Path(__file__).resolve().parents[1] / "test/ros"))
from graph import PREFIX, Process  # noqa: E402

CAMERAS = "reference", "low"
NODES = "fusion_node", "registration_node", "detection_node", "tracking_node"
MAX_FRAMES, MAX_PIXELS = 150, 10**8  # of footage held in memory, so that the cameras cost little
START_DEADLINE = 120  # seconds
DRAIN = 1.5  # seconds for the last frames to come out
IMAGE, STATUS, TRACKS = "hstr/image", "hstr/status", "hstr/tracks"
OWN = "cameras and listener"


def make_parser(description: str, seconds: float) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    add = parser.add_argument
    add("video", nargs="?", type=Path, help="a video or folder (default: a generated flight)")
    add("--size", type=options.size, default=(1920, 1080), metavar="WxH", help="the scene's")
    add("--reference-size", type=options.size, metavar="WxH", help="default: --size")
    add("--seconds", type=options.at_least(1), default=seconds, help="to measure for")
    add("--rate", type=options.at_least(1), default=30, help="of the low camera")
    add("--every", type=options.at_least(1, int), default=6, help="low frames per reference")
    add("--scale", type=int, choices=(2, 3, 4), default=3, help="--size over the low size")
    add("--jpeg", action="store_true", help="send the references as JPEG")
    add("--aligned", action="store_true", help="perfect cameras with one view")
    add("-p", dest="parameters", action="append", default=[], metavar="NAME:=VALUE")
    return parser


def run(main: Callable[[ExitStack], int | None]) -> None:
    """Exit with the status of `main`, once all that it put on the stack has ended."""
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job would ignore it
    with stop_on_signals():
        try:
            with ExitStack() as stack:
                sys.exit(main(stack))
        except HstrError as error:
            sys.exit(str(error))
        except KeyboardInterrupt:
            sys.exit(130)


def machine() -> str:
    return f"{platform.machine()}, {len(os.sched_getaffinity(0))} cores"


def spread(seconds: Sequence[float]) -> str:
    if not len(seconds):
        return "none came"
    median, most, worst = 1000 * np.percentile(seconds, [50, 99, 100])
    return f"median {median:.1f} ms, 99% {most:.1f} ms, worst {worst:.1f} ms"


class Node(Process):
    """One of the package's nodes. Its log lies in a folder of its name."""

    def __init__(self, name: str, namespace: str, parameters: Sequence[str], logs: Path) -> None:
        command = [PREFIX / "lib/hstr_ros" / name, "--ros-args", "-r", f"__ns:={namespace}"]
        (logs / name).mkdir(exist_ok=True)
        super().__init__(command + [x for p in parameters for x in ("-p", p)], logs / name)

    def cpu_seconds(self) -> float:
        fields = Path(f"/proc/{self.popen.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def megabytes(self, field: str = "VmRSS") -> float:
        status = Path(f"/proc/{self.popen.pid}/status").read_text()
        return sum(map(int, re.findall(rf"{field}:\s*(\d+)", status))) * 1024 / 1e6


def _filling(image: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """The middle of an image, enlarged until it fills this size."""
    return np.array(ImageOps.fit(Picture.fromarray(image), size))


class Cameras:
    """Plays frames to and fro, which makes no cut. Like a driver, it is a DDS participant."""

    def __init__(self, args: argparse.Namespace, namespace: str) -> None:
        # Without zoom, the reference has the output's size.
        settings = {name: vars(args)[name] for name in ("scale", "every", "aligned", "size")}
        rig = SimulatedRig(zoom=1, **settings)
        count = min(MAX_FRAMES, MAX_PIXELS // (args.size[0] * args.size[1]))
        count = max(count // args.every, 2) * args.every + 1  # so that it turns at a reference
        frames, pictures = open_footage(args.video, count, args.size, 0).frames, []
        for shot in rig.shots(frames, args.rate):
            pictures.append({"low": shot.low})
            if shot.reference is not None:
                reference = _filling(shot.reference, args.reference_size or size_of(shot.reference))
                pictures[-1] = {"reference": reference, "low": shot.low}
        self.sizes = {name: size_of(image) for name, image in pictures[0].items()}
        self.bytes: Counter[str] = Counter()
        self._infos = rig.camera_infos(size_of(shot.truth))
        if args.reference_size:
            self._infos["reference"] = {}  # uncalibrated
        self._pictures = itertools.cycle(pictures + pictures[-2:0:-1])
        self._namespace = namespace
        references = (each["reference"] for each in pictures if "reference" in each and args.jpeg)
        self._jpegs = {id(image): to_jpeg_message(Header(), image) for image in references}
        self.start()

    def start(self, qos: Any = 10) -> None:
        self._context = rclpy.Context()
        self._context.init()
        self._node = rclpy.create_node("cameras", namespace=self._namespace, context=self._context)
        self._publishers = {
            name: (
                self._node.create_publisher(CameraInfo, f"{name}/camera_info", qos),
                self._node.create_publisher(kind, f"{name}/image_raw", qos),
            )
            for name, kind in zip(CAMERAS, (CompressedImage if self._jpegs else Image, Image))
        }

    def stop(self) -> None:
        self._node.destroy_node()
        self._context.try_shutdown()

    def take(self) -> Iterator[tuple[str, np.ndarray]]:
        """The next moment's pictures."""
        return iter(next(self._pictures).items())

    def message(self, image: np.ndarray, nanoseconds: int) -> Image:
        message = self._jpegs.get(id(image)) or to_image_message(Header(), image)
        message.header = Header(stamp=Time(nanoseconds=nanoseconds).to_msg(), frame_id="camera")
        return message

    def publish(self, name: str, message: Image) -> None:
        infos, images = self._publishers[name]
        infos.publish(CameraInfo(header=message.header, **self._infos[name]))
        images.publish(message)
        self.bytes[f"{name}/image_raw"] += len(message.data)


class Bench:
    """The nodes between cameras and a listener, which notes when each frame comes back."""

    def __init__(self, stack: ExitStack, namespace: str, logs: Path) -> None:
        self.namespace, self.logs, self._stack = namespace, logs, stack
        self.nodes: dict[str, Node] = {}
        self.sent: dict[int, float] = {}  # by stamp, in nanoseconds
        self.received: dict[str, dict[int, float]] = {}  # by topic, then by stamp
        self.statuses: dict[int, FusionStatus] = {}
        self.bytes: Counter[str] = Counter()
        self.listened: Counter[str] = Counter()  # seconds, for topics heard only now and then
        rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
        stack.callback(rclpy.try_shutdown)
        self.node = rclpy.create_node(f"bench_{os.getpid()}", namespace=namespace)
        self._executor = SingleThreadedExecutor()
        self._executor.add_node(self.node)

    def start(self, names: Sequence[str], parameters: Sequence[str] = (), below: str = "") -> None:
        for name in names:
            self.nodes[name] = node = Node(name, self.namespace + below, parameters, self.logs)
            self._stack.callback(node.popen.kill)
            self._stack.callback(node.stop)

    def start_cameras(self, args: argparse.Namespace) -> None:
        self.cameras, self._period = Cameras(args, self.namespace), 1 / args.rate
        self._stack.callback(self.cameras.stop)
        self._due = time.monotonic()
        self.listen(Image, IMAGE)
        self.listen(FusionStatus, STATUS)

    def listen(self, kind: type, topic: str, qos: Any = 10) -> Any:
        """To messages that begin with a header. They stay serialized, which costs least."""
        received = self.received.setdefault(topic, {})

        def add(data: bytes) -> None:
            seconds, nanoseconds = struct.unpack_from("<iI", data, 4)
            received[seconds * 10**9 + nanoseconds] = time.monotonic()
            self.bytes[topic] += len(data)
            if kind is FusionStatus:
                self.statuses[seconds * 10**9 + nanoseconds] = deserialize_message(data, kind)

        return self.node.create_subscription(kind, topic, add, qos, raw=True)

    def spin(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        while True:
            self._executor.spin_once(timeout_sec=max(end - time.monotonic(), 0))
            if time.monotonic() >= end:
                break
        for name, node in self.nodes.items():
            if node.popen.poll() is not None:
                raise HstrError(f"{name} exited with {node.popen.returncode}:\n{node.log[-2000:]}")

    def moments(self, seconds: float) -> Iterator[int]:
        """The time of each frame, in nanoseconds, when it is due."""
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            self._due = max(self._due + self._period, time.monotonic() - self._period / 2)
            self.spin(self._due - time.monotonic())
            yield time.time_ns()

    def play(self, seconds: float, until: Callable[[], Any] = bool) -> None:
        for stamp in self.moments(seconds):
            for name, image in self.cameras.take():
                message = self.cameras.message(image, stamp)
                self.sent[stamp] = time.monotonic()
                self.cameras.publish(name, message)
            if until():
                return

    def warm_up(self) -> None:
        """Play until every topic flows and frames are fused, and a little longer."""
        self.play(START_DEADLINE, until=lambda: all(self.received.values()) and self.fused())
        if silent := [topic for topic, stamps in self.received.items() if not stamps]:
            logs = "".join(node.log[-1000:] for node in self.nodes.values())
            raise HstrError(f"nothing came on {', '.join(silent)}:\n{logs}")
        self.play(3)
        self.play(START_DEADLINE, until=lambda: "choosing" not in self.output())
        self.forget()

    def forget(self) -> None:
        for notes in (self.sent, self.statuses, *self.received.values()):
            notes.clear()

    def cpu_seconds(self) -> Counter[str]:
        """Of each node, and of the cameras and the listener."""
        nodes = {name: node.cpu_seconds() for name, node in self.nodes.items()}
        return Counter({**nodes, OWN: time.process_time()})

    def print_costs(self, cpu_seconds: Counter[str], seconds: float) -> None:
        for name, node in self.nodes.items():
            cores = cpu_seconds[name] / seconds
            print(f"{name:22}{cores:.2f} cores, {node.megabytes('VmHWM'):.0f} MB at most")
        print(f"{OWN:22}{cpu_seconds[OWN] / seconds:.2f} cores")
        print(f"{'machine':22}{machine()}")

    def output(self) -> str:
        """What the fusion node last logged of its output's size."""
        return re.findall(r": output: (.*)", self.nodes["fusion_node"].log)[-1]

    def latencies(self, topic: str) -> list[float]:
        """Seconds from publishing each low frame to the receipt of its result."""
        received = self.received[topic]
        return [received[stamp] - sent for stamp, sent in self.sent.items() if stamp in received]

    def fused(self) -> int:
        return sum(self.statuses[stamp].fused for stamp in self.sent if stamp in self.statuses)
