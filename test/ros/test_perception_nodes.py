import math
import signal

import numpy as np
import pytest
from cv_bridge import CvBridge
from detector_models import picture, red_finder
from geometry_msgs.msg import PointStamped, Vector3Stamped
from graph import DEADLINE, Output, header, stamps
from rclpy.qos import qos_profile_sensor_data
from sensor_msgs.msg import CameraInfo, CompressedImage, RegionOfInterest
from std_msgs.msg import Header, String
from test_following import paint, street
from test_perception import KEPT, squares, view
from vision_msgs.msg import Detection2DArray

from hstr_ros.core.camera_info import pinhole_info
from hstr_ros.nodes.detection_messages import from_message, to_message
from hstr_ros.nodes.launching import node_setup
from hstr_ros.nodes.topics import LATCHED
from hstr_ros.perception import Detections
from hstr_ros.perception.detections import ious
from hstr_ros.recordings.decode import decode


def exchange(graph, outputs, send, *arguments):
    """Send one message, and wait for its answer."""
    count = len(outputs)
    send(*arguments)
    graph.wait(lambda: len(outputs) > count)
    return outputs[-1]


def ids(message):
    """Counted from 1, as a node's ids are in its first thousand."""
    return [str(int(detection.id) % 1000) for detection in message.detections]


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
        for index in indices:
            count = len(tracks)
            exchange(graph, detections, camera.send, pan(index), stamp(index))
            graph.wait(lambda count=count: len(tracks) > count)
        return tracks[-len(indices) :]

    lap = fly(KEPT)
    assert {tuple(ids(message)) for message in lap[6:]} == {("1",)}
    assert [message.header for message in lap] == [header(index) for index in KEPT]
    (found,) = detections[-1].detections
    assert (found.header, found.id) == (header(KEPT[-1]), "")
    assert found.results[0].hypothesis.class_id == "moving"
    track = from_message(lap[-1])  # the motion detector's boxes have a margin of a pixel
    assert track.boxes[0] == pytest.approx(from_message(detections[-1]).boxes[0], abs=1.5)
    assert track.centres[0] == pytest.approx(np.add(target(KEPT[-1])[:2], 4), abs=1)
    assert graph.diagnostic("tracking_node", "tracking")[1]["previews"] == "0"

    cut = CvBridge().cv2_to_imgmsg(pan(0), "bgr8")
    cut.data = cut.data[:1000]
    camera.publisher.publish(cut)
    for node in "detection_node", "tracking_node":
        graph.diagnostic(node, "images", lambda _, values: values["bad"] == "1")
    count = len(detections)
    exchange(graph, tracks, camera.send, view(0, size=(333, 251)), header(10**6))
    graph.wait(lambda: len(detections) > count)
    assert ids(fly(range(12))[-1]) == ["2"]  # the bag has looped
    # Times of arrival replace missing stamps, so a busy machine may lose the target later on.
    assert max(len(ids(each)) for each in fly(range(12, 20), lambda _: Header())) == 1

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


def test_any_nodes_detections_get_ids_without_images_and_a_restart_repeats_none(graph):
    node = graph.start("tracking_node", "-r", "hstr/detections:=yolo/out", min_hits=1)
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

    graph.running.remove(node)
    node.stop()
    graph.wait(lambda: not detector.get_subscription_count())
    graph.start("tracking_node", "-r", "hstr/detections:=yolo/out", min_hits=1)
    graph.wait(detector.get_subscription_count)
    graph.settle()
    assert int(detect(50, [(9, 9)]).detections[0].id) > int(answer.detections[0].id)


def test_every_image_has_tracks_with_bearings_and_one_can_be_locked(graph):
    graph.start("tracking_node")
    tracks = graph.listen(Detection2DArray, "hstr/tracks")
    rays, states = graph.listen(Vector3Stamped, "hstr/target/bearing"), []
    graph.node.create_subscription(String, "hstr/target/state", states.append, LATCHED)
    camera, infos = graph.camera("hstr/image"), graph.publisher(CameraInfo, "hstr/camera_info")
    detector = graph.publisher(Detection2DArray, "hstr/detections")
    follow = graph.publisher(String, "hstr/follow/id")

    def fly(indices):
        for index in indices:
            infos.publish(CameraInfo(header=header(index), **pinhole_info((400, 240), 300)))
            exchange(graph, tracks, camera.send, street(index)[0], header(index))

    def ray_to(box):
        ray = np.append(box[:2] + box[2:] / 2 - (200, 120), 300)
        return pytest.approx(ray / np.linalg.norm(ray), abs=0.01)

    fly(range(20))  # the detector needs all this time for the first frame
    detector.publish(to_message(header(0), Detections.of(street(0)[1], 0.9, "car")))
    graph.diagnostic("tracking_node", "tracking", lambda _, values: values["held"] == "2")
    fly(range(20, 30))
    assert [message.header for message in tracks] == [header(index) for index in range(30)]
    assert {tuple(ids(message)) for message in tracks[20:]} == {("1", "2")}
    assert ious(from_message(tracks[-1]).boxes, street(29)[1]).diagonal().min() > 0.7
    driving = tracks[-1].detections[1]
    pose = driving.results[0].pose
    assert [getattr(pose.pose.position, axis) for axis in "xyz"] == ray_to(street(29)[1][1])
    assert pose.covariance[21] > 0 and not rays

    follow.publish(String(data="nobody"))
    graph.settle()
    fly([30])
    graph.diagnostic("tracking_node", "tracking", lambda status, _: "'nobody'" in status.message)
    follow.publish(String(data=driving.id))
    graph.settle()
    fly(range(31, 40))
    graph.wait(lambda: rays and rays[-1].header == header(39))
    assert [getattr(rays[-1].vector, axis) for axis in "xyz"] == ray_to(street(39)[1][1])
    assert ids(tracks[-1]) == ["2", "1"]
    for index in range(40, 160, 10):
        exchange(graph, tracks, camera.send, view(339), header(index))
    graph.wait(lambda: states[-1].data == "lost")
    assert [state.data for state in states] == ["idle", "locked", "hidden", "lost"]


def test_fusions_window_stays_on_the_target(graph):
    graph.start("fusion_node", roi="follow", scale=2, effort=0)
    graph.start("tracking_node")
    output, tracks = Output(graph), graph.listen(Detection2DArray, "hstr/tracks")
    pixels = graph.listen(PointStamped, "hstr/target/pixel")
    (low,), follow = graph.cameras("low"), graph.publisher(RegionOfInterest, "hstr/follow/box")
    graph.wait(lambda: graph.node.count_subscribers(f"{graph.namespace}/hstr/image") == 2)
    follow.publish(RegionOfInterest(x_offset=2 * 40, y_offset=2 * 30, width=2 * 26, height=2 * 16))
    graph.settle()
    for index in range(45):  # the target leaves the first window, which ends at x = 300
        image = paint(view(300, size=(400, 240)), (140 + 4 * index, 90, 26, 16))
        exchange(graph, tracks, output.step, low, image, header(index))
        if index == 30:
            graph.wait(lambda: len(pixels) == 31)
            assert (pixels[-1].point.x, pixels[-1].point.y) == pytest.approx((200, 120), abs=30)
    assert decode(output.images[-1]).shape == (240, 400, 3)
    assert ious(from_message(tracks[-1]).boxes, np.array([(232, 104, 52, 32)])) > 0.6


def test_an_onnx_detector_takes_any_topic_and_the_newest_frame_wins(graph, tmp_path):
    model = red_finder(tmp_path / "red.onnx", "yolov8")
    remap = "hstr/image:=zoom/image_raw/compressed"
    node = graph.start("detection_node", "-r", remap, detector=str(model), detector_keep=["car"])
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
