"""Nodes, cameras, viewers and backends that fail."""

import os
import signal
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from diagnostic_msgs.msg import DiagnosticStatus
from graph import DEADLINE, SIZE, Output, Process, gain, header, shots, stamps
from hstr_ros.msg import Homography

NODE = "fusion_node"
VIEWER = """
import sys, time, rclpy
from sensor_msgs.msg import Image
rclpy.init()
node = rclpy.create_node("viewer")
node.create_subscription(Image, sys.argv[1], lambda _: print("seen", flush=1) or time.sleep(1), 1)
rclpy.spin(node)
"""


@pytest.fixture
def fault(graph, monkeypatch):
    """Sets what the backend does, in the nodes started from here on."""
    path = os.environ["PYTHONPATH"], str(Path(__file__).parent / "faulty")
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(path))

    def write(kind):
        """In one step, or the node could read the file while it is empty."""
        (graph.folder / "next").write_text(kind)
        (graph.folder / "next").replace(graph.folder / "fault")

    write("")
    return write


def fly_until(graph, output, low, reference, wanted):
    """Send frames, each later than any before, until one has the wanted status."""

    def step():
        index = len(output)
        reference.send(shots()[index % 13].reference, header(index))
        return wanted(output.step(low, shots()[index % 13].low, header(index)))

    graph.wait(step)


def test_a_backend_that_is_late_throws_hangs_or_gives_nan_costs_only_sharpness(graph, fault):
    fault("load")
    node = graph.start(NODE, backend="openvino", max_backlog=0.04, max_stall=0.3)
    output = Output(graph)
    cameras = graph.cameras("low", "reference")
    reasons = {"load": "loading", "nan": "not finite", "throw": "device is lost", "hang": "answer"}
    for kind, words in reasons.items():
        fault(kind)
        fly_until(graph, output, *cameras, lambda status, words=words: words in status.reason)
        assert not output.statuses[-1].fused
        assert gain(output.images[-1], shots()[(len(output) - 1) % 13]) > -0.01
        fault("")
        fly_until(graph, output, *cameras, lambda status: status.fused)
    assert stamps(output.images) == [header(index).stamp for index in range(len(output))]
    assert {(image.width, image.height) for image in output.images} == {SIZE}
    graph.diagnostic(NODE, "fusion", lambda _, v: int(v["reloads"]) > 0 and int(v["failed"]) > 1)
    assert node.stop(signal.SIGINT) == 0  # though one thread still hangs


def test_a_bug_is_logged_with_its_traceback_and_costs_one_frames_sharpness(graph, fault):
    node = graph.start(NODE)
    output = Output(graph)
    low, reference = graph.cameras("low", "reference")
    fused = []
    for index, kind in enumerate(["", "bug", ""]):
        fault(kind)
        fused += output.fly(low, reference, [index])
    assert fused == [True, False, True] and "KeyError" in output.statuses[1].reason
    assert "Traceback" in node.log and "in buggy_fuse" in node.log and "backend f" not in node.log
    assert graph.running.pop().stop() == 0


def test_an_abandoned_model_that_wakes_changes_nothing(graph, fault):
    graph.start(NODE, backend="openvino", max_backlog=0.04, max_stall=0.3)
    output = Output(graph)
    cameras = graph.cameras("low", "reference")
    fly_until(graph, output, *cameras, lambda status: status.fused)
    fault("stall")
    fly_until(graph, output, *cameras, lambda status: "does not answer" in status.reason)
    fly_until(graph, output, *cameras, lambda status: status.fused)  # by a new model
    fault("wake")
    graph.wait(lambda: not (graph.folder / "fault").read_text())
    for _ in range(3):
        fly_until(graph, output, *cameras, lambda status: status.fused)
    assert stamps(output.images) == [header(index).stamp for index in range(len(output))]


def test_a_first_load_that_fails_late_stops_the_node(graph, fault):
    fault("load")
    node = graph.start(NODE, backend="openvino", max_backlog=0.04)
    output, low = Output(graph), graph.camera("low/image_raw")
    output.play(low, [0])
    fault("refuse")
    assert node.popen.wait(DEADLINE) == 1 and "no such device" in node.log
    graph.running.remove(node)


def test_one_bad_result_leaves_the_next_frame_alone(graph, fault):
    graph.start(NODE, backend="openvino")
    output = Output(graph)
    low, reference = graph.cameras("low", "reference")
    fused = []
    for index, kind in enumerate(["", "nan", "", "throw", "", "nan", ""]):
        fault(kind)
        fused += output.fly(low, reference, [index])
    assert fused == [True, False] * 3 + [True]


def test_with_slow_inference_the_newest_frame_wins(graph, fault):
    graph.start(NODE, backend="openvino", max_backlog=0.04, max_stall=600)
    output = Output(graph)
    low, reference = graph.cameras("low", "reference")
    fly_until(graph, output, low, reference, lambda status: status.fused)
    fault("slow")
    first = len(output)
    sent = [header(index) for index in range(first, first + 60)]
    for each in sent:
        low.send(shots()[0].low, each)
        time.sleep(1 / 30)
    graph.wait(lambda: output.statuses[-1].header == sent[-1])
    numbers = [sent.index(status.header) for status in output.statuses[first:]]
    assert numbers == sorted(set(numbers))

    def accounted(_, values):
        return int(values["published"]) == first + len(numbers) and int(values["dropped"]) > 0

    _, values = graph.diagnostic(NODE, "fusion", accounted)
    _, camera = graph.received(NODE, "low", 1)
    assert int(values["dropped"]) + int(values["published"]) == int(camera["received"])
    assert {f"latency_{figure}_ms" for figure in ("median", "99", "worst")} < set(values)


def test_silent_cameras_are_reported_and_recover_unaided(graph):
    graph.start(NODE)
    output = Output(graph)
    low, reference = graph.cameras("low", "reference")
    assert all(output.fly(low, reference, range(4)))
    for index in range(4, 304, 6):  # ten seconds of stamps with no reference
        status = output.step(low, shots()[3].low, header(index))
    assert not status.fused and "s old" in status.reason
    assert all(output.fly(low, reference, range(4, 8), 300))
    graph.diagnostic(NODE, "fusion", lambda status, _: status.level == DiagnosticStatus.ERROR)
    assert all(output.fly(low, reference, range(8, 12), 600)[1:])
    graph.diagnostic(NODE, "low camera", lambda status, _: status.level != DiagnosticStatus.ERROR)


def test_each_node_and_the_cameras_may_be_killed_in_turn(graph):
    settings = {"rate": 10, "every": 2, "width": 320, "height": 192, "max_backlog": 0.04}
    names = "replay_node", "registration_node", NODE
    nodes = {name: graph.spawn(name, **settings) for name in names}
    graph.running += nodes.values()
    output, found = Output(graph), graph.listen(Homography, "hstr/reference/homography")

    def flows(fusion=True, registration=True):
        count, homographies = len(output.statuses), len(found)
        graph.wait(lambda: not fusion or sum(s.fused for s in output.statuses[count:]) > 3)
        graph.wait(lambda: not registration or len(found) > homographies + 1)

    for name, node in nodes.items():
        flows()
        graph.running.remove(node)
        node.stop(signal.SIGKILL)
        flows(fusion=name == "registration_node", registration=name == NODE)
        graph.running.append(graph.spawn(name, **settings))
    flows()
    order = [(stamp.sec, stamp.nanosec) for stamp in stamps(output.images)]
    assert order == sorted(set(order))


def test_lost_large_references_and_a_slow_viewer_cost_no_output(graph):
    graph.start(NODE)
    output = Output(graph)
    low, reference = graph.cameras("low", "reference")
    viewer = Process([sys.executable, "-c", VIEWER, f"{graph.namespace}/hstr/image"], graph.folder)
    try:
        fly_until(graph, output, low, reference, lambda _: "seen" in viewer.log)
        first = len(output)
        for index in range(first, first + 48):
            if index == first + 24:
                viewer.popen.send_signal(signal.SIGSTOP)  # now it acknowledges nothing either
            if index % 12 == 0:  # every second one of 5 Hz
                reference.send(np.zeros((1080, 1920, 3), np.uint8), header(index))
            output.play(low, [index])
    finally:
        viewer.stop(signal.SIGKILL)
    assert stamps(output.images) == [header(index).stamp for index in range(first + 48)]
    assert "rate_hz" in graph.diagnostic(NODE, "reference c")[1]
