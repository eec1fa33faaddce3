"""`hstr check` on a live graph. Its cameras are slow, so that speed decides nothing."""

import itertools
import re
import signal

from graph import PREFIX, RIG, SIZE, Driver, Process, header, shots
from sensor_msgs.msg import CameraInfo, Image

PERIOD = 0.25


def start_check(graph, *arguments):
    command = [PREFIX / "lib/hstr_ros/hstr", "check", *arguments]
    return Process([*command, "--ros-args", "-r", f"__ns:={graph.namespace}"], graph.folder)


def check(graph, low, reference, *arguments, shift=0):
    """Play both cameras until the check ends. Returns its failures by name, and its output."""
    process, indices = start_check(graph, "--seconds", "2.5", *arguments), itertools.count()
    info = graph.node.create_publisher(CameraInfo, "low/camera_info", 10)

    def play():
        index = next(indices)
        shot, stamped = shots()[abs(index % 24 - 12)], header(30 * PERIOD * index)
        if reference and index % 2 == 0:
            reference.send(shot.reference, header(30 * (PERIOD * index + shift)))
        info.publish(CameraInfo(header=stamped, **RIG.camera_infos(SIZE)["low"]))
        low.send(shot.low, stamped)

    timer = graph.node.create_timer(PERIOD, play)
    while process.popen.poll() is None:  # each new line has the whole deadline
        graph.wait(lambda log=process.log: process.log != log or process.popen.poll() is not None)
    graph.node.destroy_timer(timer)
    failures = re.findall(r"FAIL  (.{16})(.*(?:\n +Fix: .+)?)", process.log)
    assert process.popen.returncode == bool(failures) and "to fly" in process.log, process.log
    # A machine that stalls for a second may fail these.
    timely = "time per frame", "lost frames"
    return {n.strip(): text for n, text in failures if n.strip() not in timely}, process.log


def test_a_running_graph_is_checked_with_its_own_settings(graph):
    graph.start("fusion_node", "-r", "reference/image_raw:=zoom/image_raw/compressed", scale=2)
    low = graph.camera("low/image_raw", reliable=False)
    failures, printed = check(graph, low, graph.camera("zoom/image_raw/compressed"))
    assert not failures, printed
    for words in (
        "low/image_raw is published best effort",
        "zoom/image_raw/compressed runs at 2.0 Hz",
        "low/camera_info fits the images",
        "224x128 at effort 1.00",
        "in the running node",
        "fusion_node",
    ):
        assert words in printed, printed


def test_cameras_are_found_and_their_faults_named(graph):
    low, reference = Driver(graph, "wide/image", False), Driver(graph, "zoom/image", True)
    graph.node.create_subscription(Image, "wide/image", print, 10)
    failures, printed = check(graph, low, reference, shift=3600)
    assert set(failures) == {"QoS", "clock offset"}, printed
    assert f"low_topic:={graph.namespace}/wide/image" in printed
    assert "wide/image.subscription.reliability to best_effort" in failures["QoS"]
    assert re.search(r"\+(3599|3600)\.", failures["clock offset"])


def test_a_missing_camera_fails(graph):
    low = Driver(graph, "low/image_raw", True)
    failures, printed = check(graph, low, None, "--reference", "zoom/image_raw")
    assert "no frames on" in failures["topics"] and "start its driver" in failures["topics"], (
        printed
    )


def test_an_empty_graph_fails_and_an_interrupt_is_clean(graph):
    empty, interrupted = start_check(graph), start_check(graph)
    name = f"hstr_check_{interrupted.popen.pid}"
    graph.wait(lambda: name in graph.node.get_node_names())
    assert interrupted.stop() == 128 + signal.SIGTERM
    assert interrupted.log == "hstr check: interrupted\n"
    graph.wait(lambda: empty.popen.poll() is not None)
    assert empty.popen.returncode == 1 and "ROS_DOMAIN_ID" in empty.log
