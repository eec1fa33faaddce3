import math
import signal

import numpy as np
import pytest
from diagnostic_msgs.msg import DiagnosticStatus
from graph import RIG, SIZE, Driver, Output, gain, header, shots, stamps
from hstr_ros.msg import Homography
from sensor_msgs.msg import CameraInfo, Image
from std_msgs.msg import Header

from hstr_ros.core.images import resize_matrix, size_of
from hstr_ros.nodes.homography import to_matrix

NODE = "fusion_node"


def send_reference(graph, camera, index, name="reference", count=1):
    camera.send(shots()[index].reference, header(index, "reference_optical"))
    graph.received(NODE, name, count)


def test_alone_it_turns_each_low_frame_into_one_sharper_frame(graph):
    graph.start(NODE)
    output = Output(graph)
    low, reference = graph.camera("low/image_raw"), graph.camera("reference/image_raw")
    output.play(low, [0])
    for count, first in enumerate([1, 5, 9], 1):
        send_reference(graph, reference, first, count=count)
        output.play(low, range(first, first + 4))

    headers = [header(index) for index in range(13)]
    for stream in output.images, output.infos, output.statuses:
        assert [message.header for message in stream] == headers
    assert {(m.width, m.height, m.encoding) for m in output.images} == {(*SIZE, "bgr8")}
    assert {(m.width, m.height, m.k.any()) for m in output.infos} == {(*SIZE, False)}
    first, last = output.statuses[0], output.statuses[-1]
    assert not first.fused and first.reason and math.isnan(first.reference_age)
    assert last.fused and not last.reason and last.coverage > 0.5 and last.latency > 0
    assert last.reference_age == pytest.approx(3 / 30, abs=0.02)
    assert gain(output.images[-1], shots()[12]) > 1
    _, values = graph.diagnostic(NODE, "fusion", lambda _, v: v["published"] == "13")
    assert values["backend"] and values["dropped"] == "0"


def test_confidence_and_the_self_checks_gain_come_with_the_frames(graph):
    graph.start(NODE, self_check=0.1, effort="auto")
    output, confidence = Output(graph), graph.listen(Image, "hstr/confidence")
    low, reference = graph.cameras("low", "reference")
    output.play(low, [0])
    assert all(output.fly(low, reference, range(4, 13)))
    graph.wait(lambda: len(confidence) == len(output))
    assert [each.header for each in confidence] == [each.header for each in output.images]
    assert {(m.width, m.height, m.encoding) for m in confidence} == {(112, 64, "mono8")}
    assert max(confidence[0].data) == 0 and np.mean(confidence[-1].data) > 64
    status, values = graph.diagnostic(NODE, "self_check", lambda _, v: "gain_db" in v)
    assert float(values["gain_db"]) > 2 and "dB over plain upscaling" in status.message


def test_camera_info_follows_a_remap_and_is_scaled_about_pixel_centres(graph):
    node = graph.start(NODE, "-r", "low/image_raw:=wide/image_color", scale=2)
    output = Output(graph)
    low, infos = graph.camera("wide/image_color"), graph.publisher(CameraInfo, "wide/camera_info")
    k = [100.0, 0.0, 50.0, 0.0, 100.0, 30.0, 0.0, 0.0, 1.0]
    infos.publish(CameraInfo(header=header(0), width=112, height=64, k=k, d=[0.1] * 5))
    graph.settle()
    output.play(low, [0, 1])
    info = output.infos[-1]
    assert (info.width, info.height, list(info.d)) == (224, 128, [0.1] * 5)
    assert list(info.k) == [200, 0, 100.5, 0, 200, 60.5, 0, 0, 1]

    infos.publish(CameraInfo(header=header(2), width=640, height=480, k=k))
    graph.settle()
    output.play(low, [2])
    assert not output.infos[-1].k.any()
    graph.wait(lambda: "says 640x480" in node.log)


@pytest.mark.parametrize(
    "arguments, low_topic",
    [
        (["-p", "image_transport:=compressed"], "low/image_raw/compressed"),
        (["-r", "reference/image_raw:=reference/image_raw/compressed"], "low/image_raw"),
    ],
)
def test_compressed_cameras(graph, arguments, low_topic):
    graph.start(NODE, *arguments)
    output = Output(graph)
    low, reference = graph.camera(low_topic), graph.camera("reference/image_raw/compressed")
    send_reference(graph, reference, 0)
    output.play(low, range(3))
    assert output.statuses[-1].fused and gain(output.images[-1], shots()[2]) > 1


@pytest.mark.parametrize("reliable", [True, False])
def test_a_camera_may_start_first_and_restart_with_the_other_reliability(graph, reliable):
    low = Driver(graph, "low/image_raw", reliable)
    graph.start(NODE)
    output = Output(graph)
    graph.wait(low.publisher.get_subscription_count)
    graph.settle()
    output.play(low, range(3))
    low.close()
    low = graph.camera("low/image_raw", not reliable)
    output.play(low, range(3, 6))
    assert stamps(output.images) == [header(index).stamp for index in range(6)]


def test_no_frame_comes_out_twice_when_both_kinds_of_publisher_exist(graph):
    graph.start(NODE)
    output = Output(graph)
    best_effort = graph.camera("low/image_raw", reliable=False)
    reliable = graph.camera("low/image_raw", subscribers=2)
    output.play(reliable, [0, 1, 1, 2])  # a repeated stamp is a frame too
    output.play(best_effort, [3])
    assert stamps(output.images) == [header(index).stamp for index in (0, 1, 1, 2, 3)]
    assert graph.received(NODE, "low", 5)[1]["received"] == "5"


def test_large_reliable_images_all_arrive(graph):
    graph.start(NODE)
    reference = graph.camera("reference/image_raw")
    (subscription,) = graph.node.get_subscriptions_info_by_topic("reference/image_raw")
    assert subscription.qos_profile.reliability.name == "RELIABLE"
    for index in range(8):
        reference.send(np.zeros((1080, 1920, 3), np.uint8), header(index))
    _, values = graph.received(NODE, "reference", 8)
    assert (values["received"], values["lost"]) == ("8", "0")


def test_under_overload_the_newest_frame_wins_and_drops_are_counted(graph):
    node = graph.start(NODE, max_backlog=0, max_stall=600)
    output = Output(graph)
    low = graph.camera("low/image_raw")
    output.play(low, range(3))
    node.popen.send_signal(signal.SIGSTOP)  # so that ten slow frames arrive at once
    for index in range(3, 13):
        low.send(shots()[index].truth, header(index))
    node.popen.send_signal(signal.SIGCONT)
    graph.wait(lambda: header(12).stamp in stamps(output.statuses))

    order = [(stamp.sec, stamp.nanosec) for stamp in stamps(output.statuses)]
    assert order == sorted(set(order)) and len(order) < 13
    graph.diagnostic(NODE, "fusion", lambda _, values: int(values["dropped"]) == 13 - len(order))


def test_max_delay_waits_for_a_later_reference(graph):
    graph.start(NODE, max_delay=10)
    output = Output(graph)
    low, reference = graph.camera("low/image_raw"), graph.camera("reference/image_raw")
    send_reference(graph, reference, 0)
    for index in range(5):
        low.send(shots()[index].low, header(index))
    graph.received(NODE, "low", 5)
    reference.send(shots()[4].reference, header(4))
    output.wait_for(5)
    assert stamps(output.images) == [header(index).stamp for index in range(5)]
    assert output.statuses[3].fused and output.statuses[3].reference_age < 0


def test_held_frames_come_out_when_the_cameras_stop(graph):
    graph.start(NODE, max_delay=0.5)
    output = Output(graph)
    low = graph.camera("low/image_raw")
    for index in range(4):
        low.send(shots()[index].low, header(index))
    output.wait_for(4)
    assert stamps(output.images) == [header(index).stamp for index in range(4)]


def test_bad_messages_are_dropped_counted_and_named(graph):
    node = graph.start(NODE)
    output = Output(graph)
    low = graph.camera("low/image_raw")
    for encoding, step, length in ("bgr8", 0, 48), ("bgr8", 12, 12), ("32FC1", 12, 48):
        low.publisher.publish(
            Image(
                header=Header(), width=4, height=4, encoding=encoding, step=step, data=[0] * length
            )
        )
    output.play(low, [0])
    assert stamps(output.images) == [header(0).stamp]
    _, values = graph.received(NODE, "low", 4)
    assert values["bad"] == "3" and "32FC1" in values["last_fault"]
    assert f"dropped a message on {graph.namespace}/low/image_raw" in node.log


def test_a_homography_may_come_first_and_be_for_other_sizes(graph):
    graph.start(NODE, references=["zoom"])
    output = Output(graph)
    low, zoom = graph.camera("low/image_raw"), graph.camera("zoom/image_raw")
    homographies = graph.publisher(Homography, "hstr/zoom/homography")
    size = size_of(shots()[0].reference)
    matrix = resize_matrix((112, 64), (56, 32)) @ RIG.homography(SIZE)
    matrix = matrix @ resize_matrix((1000, 600), size)
    sizes = {"reference_width": 1000, "reference_height": 600, "low_width": 56, "low_height": 32}
    homographies.publish(Homography(header=header(0), matrix=[math.nan] * 9, **sizes))
    message = Homography(header=header(0), matrix=matrix.ravel().tolist(), **sizes)
    assert to_matrix(message, size, (112, 64)) == pytest.approx(RIG.homography(SIZE))
    homographies.publish(message)
    graph.settle()
    zoom.send(shots()[0].reference, header(0))
    graph.received(NODE, "zoom", 1)
    output.play(low, range(2))
    assert output.statuses[-1].fused and gain(output.images[-1], shots()[1]) > 1
    graph.diagnostic(NODE, "fusion", lambda _, values: values["failed"] == "1")


def test_diagnostics_name_silence_with_its_remedy(graph):
    graph.start(NODE)
    Driver(graph, "low/image_raw/compressed", reliable=True)
    status, _ = graph.diagnostic(NODE, "low camera", lambda s, _: "image_transport" in s.message)
    assert status.level == DiagnosticStatus.ERROR
