import math
import signal

import numpy as np
import pytest
from cv_bridge import CvBridge
from detector_models import picture, red_finder
from graph import DEADLINE, header, stamps
from rclpy.qos import qos_profile_sensor_data
from sensor_msgs.msg import CompressedImage
from std_msgs.msg import Header
from test_perception import KEPT, squares, view
from vision_msgs.msg import Detection2DArray

from hstr_ros.nodes.detection_messages import from_message, to_message
from hstr_ros.nodes.launching import node_setup
from hstr_ros.recordings.decode import decode


def exchange(graph, outputs, send, *arguments):
    """Send one message, and wait for its answer."""
    count = len(outputs)
    send(*arguments)
    graph.wait(lambda: len(outputs) > count)
    return outputs[-1]


def ids(message):
    return [detection.id for detection in message.detections]


def target(index):
    return 640 - 12 * index, 150 + index, 8, 8


def pan(index):
    return view(200 + 15 * index, size=(672, 380), objects=[target(index)])


def test_a_small_target_is_followed_and_previewed_through_every_fault(graph):
    graph.start("detection_node")
    graph.start("tracking_node")
    detections = graph.listen(Detection2DArray, "hstr/detections")
    tracks = graph.listen(Detection2DArray, "hstr/tracks")
    camera = graph.camera("hstr/image", subscribers=2)
    for node in "detection_node", "tracking_node":  # each has met the listeners
        graph.diagnostic(node, "images")
    graph.diagnostic("tracking_node", "detections")

    def fly(indices, stamp=header):
        return [exchange(graph, tracks, camera.send, pan(n), stamp(n)) for n in indices]

    lap = fly(KEPT)
    assert {tuple(ids(message)) for message in lap[5:]} == {("1",)}
    assert [message.header for message in lap] == [header(index) for index in KEPT]
    graph.wait(lambda: len(detections) == len(KEPT))
    (found,) = detections[-1].detections
    assert (found.header, found.id) == (header(KEPT[-1]), "")
    assert found.results[0].hypothesis.class_id == "moving"
    assert from_message(lap[-1]).boxes[0] == pytest.approx(target(KEPT[-1]), abs=1)
    assert graph.diagnostic("tracking_node", "tracking")[1]["previews"] == "0"

    cut = CvBridge().cv2_to_imgmsg(pan(0), "bgr8")
    cut.data = cut.data[:1000]
    camera.publisher.publish(cut)
    for node in "detection_node", "tracking_node":
        graph.diagnostic(node, "images", lambda _, values: values["bad"] == "1")
    exchange(graph, tracks, camera.send, view(0, size=(333, 251)), header(10**6))
    assert ids(fly(range(12))[-1]) == ["2"]  # the bag has looped
    assert len(ids(fly(range(12, 20), lambda _: Header())[-1])) == 1

    assert graph.set("tracking_node", ("preview_width", 336), ("min_hits", 0))[0] == ""
    previews = graph.listen(CompressedImage, "hstr/preview/compressed")
    graph.settle()
    for index in range(20, 50):
        if not previews:
            fly([index])
            graph.diagnostic("tracking_node", "tracking")
    index = 20 + [header(n) for n in range(20, 50)].index(previews[0].header)
    left, top = np.array(target(index)[:2]) // 2
    change = np.abs(decode(previews[0]) - pan(index)[::2, ::2].astype(int)).max(2)
    assert change[top - 12 : top + 8, left - 3 : left + 8].mean() > 2 * change.mean()
    assert graph.diagnostic("detection_node", "detection")[1]["previews"] == "0"


def test_any_nodes_detections_get_ids_with_or_without_images(graph):
    graph.start("tracking_node", "-r", "hstr/detections:=yolo/out", min_hits=1)
    tracks = graph.listen(Detection2DArray, "hstr/tracks")
    detector = graph.node.create_publisher(Detection2DArray, "yolo/out", qos_profile_sensor_data)
    graph.wait(detector.get_subscription_count)
    graph.settle()

    def detect(index, centres):
        message = to_message(header(index), squares(centres, scores=0.5, labels="car"))
        for detection in message.detections:
            detection.results[0].pose.pose.position.z = 40.0
        return exchange(graph, tracks, detector.publish, message)

    for index in KEPT:
        answer = detect(index, [(20 + 15 * index, 90), (math.nan, 5)][: 1 + (index == 9)])
        assert ids(answer) == ["1"]
    assert answer.detections[0].results[0].pose.pose.position.z == 40
    graph.diagnostic("tracking_node", "detections", lambda _, values: values["bad"] == "1")

    # The camera jumps by the gap between like objects, which only the images can show.
    camera = graph.camera("hstr/image")
    row, answers = np.array([(100.0 + 30 * n, 50) for n in range(4)]), []
    for index, jump in enumerate([0, 0, 0, 30, 0, -30], 1000):
        camera.send(view(500 - jump), header(index))
        graph.diagnostic(
            "tracking_node", "images", lambda _, v, n=index: int(v["received"]) > n - 1000
        )
        answers.append(ids(detect(index, [c for c in row + (jump, 0) if 99 < c[0] < 200])))
    assert answers[2:] == [list("2345"), list("234"), list("2345"), list("345")]


def test_an_onnx_detector_takes_any_topic_and_the_newest_frame_wins(graph, tmp_path):
    model = red_finder(tmp_path / "red.onnx", "yolov8")
    remap = "hstr/image:=zoom/image_raw/compressed"
    node = graph.start("detection_node", "-r", remap, detector=str(model))
    graph.start("tracking_node", use_images=False)  # which leaves the preview to the detector
    detections = graph.listen(Detection2DArray, "hstr/detections")
    previews = graph.listen(CompressedImage, "hstr/preview/compressed")
    camera, box = graph.camera("zoom/image_raw/compressed"), (900, 300, 12, 8)
    image = picture((1000, 500), box)  # in 130 tiles
    found = from_message(exchange(graph, detections, camera.send, image, header(0)))
    assert (found.boxes.tolist(), list(found.labels)) == ([list(box)], ["car"])
    assert decode(graph.wait(lambda: previews)[0]).shape == (480, 960, 3)

    assert graph.set("detection_node", ("min_score", 0.95)) == [""]
    node.popen.send_signal(signal.SIGSTOP)  # however slow it is, a publisher does not wait
    for index in range(1, 31):
        camera.send(image, header(index))
    node.popen.send_signal(signal.SIGCONT)
    graph.wait(lambda: stamps(detections)[-1] == header(30).stamp)
    assert len(detections) <= 12 and not detections[-1].detections


def test_a_bad_detector_is_refused_in_one_line(graph, tmp_path):
    node = graph.spawn("detection_node", detector=str(tmp_path / "absent.onnx"))
    assert node.popen.wait(DEADLINE) == 1
    assert "give an .onnx file" in node.log and "Traceback" not in node.log


def test_both_nodes_are_launched_on_the_same_images(arguments):
    given = arguments(detection_topic="low/image_raw", detector="yolo.onnx")
    for node in "detection_node", "tracking_node":
        values, remappings = node_setup(given, node)
        assert remappings == [("hstr/image", "low/image_raw")] and values["detector"] == "yolo.onnx"
