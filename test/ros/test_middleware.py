"""Profiles, advice on lost frames, and graphs that hold too much."""

import itertools
import signal
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import rclpy
from diagnostic_msgs.msg import DiagnosticStatus
from graph import DEADLINE, header, shots
from sensor_msgs.msg import CameraInfo, Image

from hstr_ros.nodes import middleware
from hstr_ros.nodes.main import LAUNCH_PID, REFUSED
from hstr_ros.nodes.middleware import CYCLONE, FAST_DDS_2, FAST_DDS_3, TRANSPORTS

NODE = "registration_node"  # the quickest to start


@pytest.mark.parametrize(
    "rmw, given, selected, advised",
    [
        ("fastrtps", {"ROS_DISTRO": "humble"}, FAST_DDS_2, FAST_DDS_2),
        ("fastrtps_dynamic", {"ROS_DISTRO": "jazzy"}, FAST_DDS_2, FAST_DDS_2),
        ("fastrtps", {"ROS_DISTRO": "kilted"}, FAST_DDS_3, FAST_DDS_3),
        ("fastrtps", {TRANSPORTS: "LARGE_DATA"}, None, f"in place of {TRANSPORTS}"),
        ("fastrtps", {FAST_DDS_3: "mine.xml"}, None, "fastdds_large_images.xml"),
        ("fastrtps", {"ROS_LOCALHOST_ONLY": "1"}, None, "fastdds_large_images.xml"),
        ("cyclonedds", {FAST_DDS_2: "mine.xml"}, CYCLONE, "rmem_max"),
        ("cyclonedds", {CYCLONE: "mine.xml"}, None, "cyclonedds_large_images.xml"),
        ("zenoh", {}, None, "ZENOH_CONFIG_OVERRIDE"),
        ("connextdds", {}, None, "reliable or compressed"),
    ],
)
def test_profile_and_advice_follow_the_middleware(monkeypatch, rmw, given, selected, advised):
    monkeypatch.setattr(middleware, "get_rmw_implementation_identifier", lambda: f"rmw_{rmw}_cpp")
    monkeypatch.setattr(middleware.os, "environ", {**given, **_prefix_path()})
    environment, remedy = middleware.large_image_environment(), middleware.loss_remedy()
    assert list(environment) == [selected] * bool(selected)
    for path in environment.values():
        assert ElementTree.parse(path) and path in remedy
    assert advised in remedy and ("fastdds" in remedy) == ("fastrtps" in rmw)


def _prefix_path():
    return {"AMENT_PREFIX_PATH": middleware.os.environ["AMENT_PREFIX_PATH"]}


def test_only_frames_lost_in_transport_get_advice_on_it(graph):
    node = graph.start(NODE)
    camera, infos = graph.camera("low/image_raw"), graph.publisher(CameraInfo, "low/camera_info")
    indices, large = itertools.count(), np.zeros((360, 640, 3), np.uint8)

    def play_until(words, has_image, has_info):
        def send():
            index = next(indices)
            if has_info(index):
                infos.publish(CameraInfo(header=header(index)))
            if has_image(index):
                camera.send(large, header(index))

        timer = graph.node.create_timer(0.05, send)
        status, _ = graph.diagnostic(NODE, "low camera", lambda s, _: words in s.message)
        graph.node.destroy_timer(timer)
        return status

    def most(index):
        return index % 5

    assert play_until("receiving", lambda _: True, lambda _: True).level == DiagnosticStatus.OK
    play_until("skips", most, most)
    graph.diagnostic(NODE, "low camera", lambda status, _: "check the camera" in status.message)
    assert "fastdds" not in node.log
    assert "fastdds_large_images.xml" in play_until("loses", most, lambda _: True).message
    assert "fastdds" in play_until("only its CameraInfo", lambda _: False, lambda _: True).message


def test_two_publishers_on_a_camera_topic_are_named(graph):
    graph.start(NODE)
    camera, indices = graph.camera("low/image_raw"), itertools.count()
    other = rclpy.create_node("other_camera", namespace=graph.namespace)
    other.create_publisher(Image, "low/image_raw", 10)
    graph.node.create_timer(0.1, lambda: camera.send(shots()[0].low, header(next(indices))))
    names = f"{graph.namespace}/other_camera and {graph.namespace}/test"
    status, _ = graph.diagnostic(NODE, "low camera", lambda status, _: names in status.message)
    assert status.level == DiagnosticStatus.WARN and "fastdds" not in status.message
    other.destroy_node()
    graph.diagnostic(NODE, "low camera", lambda status, _: "published by" not in status.message)


def test_a_second_node_names_the_first_and_exits_but_a_killed_one_is_no_obstacle(graph):
    first = graph.start(NODE)
    second = graph.spawn(NODE)
    assert second.popen.wait(DEADLINE) == REFUSED and "Traceback" not in second.log
    assert f"{graph.namespace}/{NODE} is running, as process {first.popen.pid}" in second.log

    graph.running.pop().stop(signal.SIGKILL)
    third = graph.start(NODE)
    for _ in range(10):
        status, _ = graph.diagnostic(NODE, "process", lambda _, v: int(v["pid"]) == third.popen.pid)
        assert status.level == DiagnosticStatus.OK


def test_a_node_ends_with_its_launch(graph, monkeypatch):
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as launch:
        monkeypatch.setenv(LAUNCH_PID, str(launch.pid))
        node = graph.start(NODE)
        launch.kill()
    assert node.popen.wait(DEADLINE) == 0


def test_an_interrupt_during_the_imports_ends_a_node_cleanly(graph):
    node = graph.spawn("fusion_node")
    graph.wait(lambda: "librcl" in Path(f"/proc/{node.popen.pid}/maps").read_text())
    assert node.stop(signal.SIGINT) == 0 and not node.log
