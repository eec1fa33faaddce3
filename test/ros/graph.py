"""Nodes as processes, and the cameras and listeners around them.

Tests wait for what they expect, and send the next frame only then, so load changes no result.
"""

import itertools
import os
import signal
import subprocess
import time
import uuid
from functools import lru_cache
from pathlib import Path

import cv2
import rclpy
import yaml
from ament_index_python.packages import get_package_prefix
from builtin_interfaces.msg import Time
from cv_bridge import CvBridge
from diagnostic_msgs.msg import DiagnosticArray
from hstr_ros.msg import FusionStatus
from rcl_interfaces.srv import GetParameters, SetParameters
from rclpy.executors import SingleThreadedExecutor
from rclpy.parameter import Parameter
from rclpy.qos import QoSProfile, ReliabilityPolicy
from sensor_msgs.msg import CameraInfo, CompressedImage, Image
from std_msgs.msg import Header

from hstr_ros.core.images import bicubic, size_of
from hstr_ros.recordings.decode import decode
from hstr_ros.recordings.flight import Flight
from hstr_ros.recordings.rig import SimulatedRig

PREFIX = Path(get_package_prefix("hstr_ros"))
CONFIG = PREFIX / "share/hstr_ros/config"
DEADLINE = 60  # seconds; only a failing test waits this long
SIZE = 448, 256
RIG = SimulatedRig(every=1)


@lru_cache(maxsize=None)
def shots():
    return list(RIG.shots(itertools.islice(Flight(SIZE), 13), 30))


def header(index, frame_id="low_optical"):
    """That of frame number `index`, at 30 Hz."""
    seconds, nanoseconds = divmod(1_700_000_000 * 10**9 + round(index * 1e9 / 30), 10**9)
    return Header(stamp=Time(sec=seconds, nanosec=nanoseconds), frame_id=frame_id)


def gain(message, shot):
    """Decibels over plain upscaling."""
    plain = bicubic(shot.low, size_of(shot.truth))
    return cv2.PSNR(decode(message), shot.truth) - cv2.PSNR(plain, shot.truth)


def stamps(messages):
    return [message.header.stamp for message in messages]


class Process:
    def __init__(self, command, folder):
        self._log = folder / f"{uuid.uuid4().hex}.log"
        with self._log.open("w") as log:
            environment = {**os.environ, "ROS_LOG_DIR": str(folder)}
            self.popen = subprocess.Popen(
                command, cwd=folder, env=environment, stdout=log, stderr=log
            )

    @property
    def log(self):
        return self._log.read_text()

    def stop(self, number=signal.SIGTERM):
        self.popen.send_signal(number)
        return self.popen.wait(DEADLINE)


class Driver:
    """A camera."""

    def __init__(self, graph, topic, reliable):
        self._node = graph.node
        self._compressed = topic.endswith("/compressed")
        reliability = ReliabilityPolicy.RELIABLE if reliable else ReliabilityPolicy.BEST_EFFORT
        kind = CompressedImage if self._compressed else Image
        qos = QoSProfile(depth=20, reliability=reliability)
        self.publisher = graph.node.create_publisher(kind, topic, qos)

    def send(self, image, header):
        if self._compressed:
            message = CompressedImage(format="png")
            message.data.frombytes(cv2.imencode(".png", image)[1].tobytes())
        else:
            message = CvBridge().cv2_to_imgmsg(image, "bgr8")
        message.header = header
        self.publisher.publish(message)

    def close(self):
        self._node.destroy_publisher(self.publisher)


class Graph:
    def __init__(self, folder):
        self.folder = folder
        self.namespace = f"/test_{uuid.uuid4().hex}"
        self.node = rclpy.create_node("test", namespace=self.namespace)
        self.running = []
        self._executor = SingleThreadedExecutor()
        self._executor.add_node(self.node)
        self._reports = self.listen(DiagnosticArray, "/diagnostics", wait=False)

    def spawn(self, executable, *arguments, **parameters):
        """Start a node, and leave its end to the test."""
        if executable == "fusion_node":  # so that the machine's speed changes no frame
            parameters = {"max_backlog": 600, "effort": 1, **parameters}
        parameters["diagnostic_period"] = 0.15  # tests wait for many reports
        file = self.folder / f"{uuid.uuid4().hex}.yaml"
        file.write_text(yaml.safe_dump({"/**": {"ros__parameters": parameters}}))
        command = [PREFIX / "lib/hstr_ros" / executable, "--ros-args", "--params-file", file]
        return Process([*command, "-r", f"__ns:={self.namespace}", *arguments], self.folder)

    def start(self, executable, *arguments, **parameters):
        """Start a node that must stay alive, and wait for its first report."""
        process = self.spawn(executable, *arguments, **parameters)
        self.running.append(process)
        self.diagnostic(executable, "")
        return process

    def call(self, kind, service, **request):
        client = self.node.create_client(kind, service)
        self.wait(client.service_is_ready)
        self.settle()
        future = client.call_async(kind.Request(**request))
        self.wait(future.done)
        return future.result()

    def set(self, node, *changes):
        """Set each (name, value) in flight. Returns the reasons, which are empty for success."""
        parameters = [Parameter(name, value=value).to_parameter_msg() for name, value in changes]
        answer = self.call(SetParameters, f"{node}/set_parameters", parameters=parameters)
        return [result.reason for result in answer.results]

    def cameras(self, *names, subscribers=1):
        drivers = [Driver(self, f"{name}/image_raw", True) for name in names]
        self.wait(lambda: all(d.publisher.get_subscription_count() >= subscribers for d in drivers))
        self.settle()
        return drivers

    def camera(self, topic, reliable=True, subscribers=1):
        driver = Driver(self, topic, reliable)
        self.wait(lambda: driver.publisher.get_subscription_count() >= subscribers)
        self.settle()
        return driver

    def publisher(self, kind, topic):
        publisher = self.node.create_publisher(kind, topic, 10)
        self.wait(publisher.get_subscription_count)
        self.settle()
        return publisher

    def listen(self, kind, topic, wait=True):
        messages = []
        self.node.create_subscription(kind, topic, messages.append, 100)
        if wait:
            self.wait(lambda: self.node.count_publishers(self.node.resolve_topic_name(topic)))
        return messages

    def settle(self):
        """Wait until a node knows of a new listener, and therefore of all earlier ones."""
        reports = []
        probe = self.node.create_subscription(
            DiagnosticArray, "/diagnostics", lambda report: reports.extend(report.status), 10
        )
        self.wait(lambda: any(status.name.startswith(self.namespace) for status in reports))
        self.node.destroy_subscription(probe)

    def diagnostic(self, node, part, holds=lambda status, values: True):
        """The next status of a node's part for which `holds`, and its values."""

        def find():
            while self._reports:
                for status in self._reports.pop(0).status:
                    owner, _, name = status.name.partition(": ")
                    values = {pair.key: pair.value for pair in status.values}
                    ours = owner.startswith(f"{self.namespace}/{node}") and name.startswith(part)
                    if ours and holds(status, values):
                        return status, values
            return None

        self._reports.clear()
        return self.wait(find)

    def received(self, node, camera, count):
        """Wait until a node has this many of a camera's messages."""
        return self.diagnostic(node, f"{camera} camera", lambda _, v: int(v["received"]) >= count)

    def wait(self, condition):
        end = time.monotonic() + DEADLINE
        while not (result := condition()):
            alive = all(process.popen.poll() is None for process in self.running)
            assert alive and time.monotonic() < end, "\n".join(p.log for p in self.running)
            self._executor.spin_once(timeout_sec=0.05)
        return result

    def close(self):
        try:
            codes = [process.stop() for process in self.running]
        finally:
            for process in self.running:
                process.popen.kill()
            self._executor.shutdown()
            self.node.destroy_node()
        for process, code in zip(self.running, codes):
            assert code == 0 and "Traceback" not in process.log, process.log


class Output:
    """What the fusion node publishes."""

    def __init__(self, graph):
        self._graph = graph
        self.images = graph.listen(Image, "hstr/image")
        self.infos = graph.listen(CameraInfo, "hstr/camera_info")
        self.statuses = graph.listen(FusionStatus, "hstr/status")
        self._client = graph.node.create_client(GetParameters, "fusion_node/get_parameters")

    def __len__(self):
        return min(len(self.images), len(self.infos), len(self.statuses))

    def wait_for(self, count):
        self._graph.wait(lambda: len(self) >= count)

    def refer(self, camera, image, header):
        """Send a reference, and wait for the node's next answer, so that no frame overtakes it."""
        camera.send(image, header)
        self._graph.wait(self._client.service_is_ready)
        self._graph.wait(self._client.call_async(GetParameters.Request()).done)

    def step(self, camera, image, header):
        """Send a low frame, and return its status."""
        count = len(self)
        camera.send(image, header)
        self.wait_for(count + 1)
        return self.statuses[-1]

    def fly(self, low, reference, indices, shift=0, reference_shift=0):
        """Every fourth frame has a reference. Shifts move the stamps, by a number of frames."""
        count = len(self)
        for index in indices:
            if index % 4 == 0:
                self.refer(
                    reference, shots()[index].reference, header(index + shift + reference_shift)
                )
            self.step(low, shots()[index].low, header(index + shift))
        return [status.fused for status in self.statuses[count:]]

    def play(self, camera, indices):
        for index in indices:
            self.step(camera, shots()[index % len(shots())].low, header(index))
