import cv2
import numpy as np
from graph import RIG, SIZE, header, shots
from hstr_ros.msg import Homography

from hstr_ros.core.images import size_of

NODE = "registration_node"


def error(message):
    """The distance from the true homography at the reference's corners, in low pixels."""
    width, height = message.reference_width, message.reference_height
    corners = np.array([[[0, 0], [width, 0], [0, height], [width, height]]], float)
    found = cv2.perspectiveTransform(corners, message.matrix.reshape(3, 3))
    return np.abs(found - cv2.perspectiveTransform(corners, RIG.homography(SIZE))).max()


def test_each_camera_gets_homographies_with_its_header_and_both_sizes(graph):
    graph.start(NODE, references=["reference", "zoom"])
    found = {
        name: graph.listen(Homography, f"hstr/{name}/homography") for name in ("reference", "zoom")
    }
    low = graph.camera("low/image_raw")
    cameras = {
        "reference": graph.camera("reference/image_raw"),
        "zoom": graph.camera("zoom/image_raw", reliable=False),
    }
    for index, shot in enumerate(shots()):
        low.send(shot.low, header(index))
        if index % 6 == 0:
            graph.received(NODE, "low", index + 1)
    for name, index in ("reference", 2), ("zoom", 9):  # late, as a large image is
        cameras[name].send(shots()[index].reference, header(index + 0.3, name))
        (message,) = graph.wait(lambda name=name: found[name])
        assert message.header == header(index + 0.3, name)
        assert (message.reference_width, message.reference_height) == size_of(shots()[0].reference)
        assert (message.low_width, message.low_height) == size_of(shots()[0].low)
        assert error(message) < 1 and message.quality > 0.5 and not message.stale


def test_it_outlasts_the_low_camera_a_loop_and_plain_sky(graph):
    graph.start(NODE, queue_size=2)
    found = graph.listen(Homography, "hstr/reference/homography")
    low, reference = graph.camera("low/image_raw"), graph.camera("reference/image_raw")
    shot = shots()[0]
    sky = np.full_like(shot.low, 200), np.full_like(shot.reference, 200)
    views = [(shot.low, shot.reference, 300), (*sky, 330), (shot.low, shot.reference, 0)]
    for count, (low_image, reference_image, index) in enumerate(views, 1):
        for earlier in 2, 1, 0:
            low.send(low_image, header(index - earlier))
        graph.received(NODE, "low", 3 * count)
        reference.send(reference_image, header(index + 0.2))  # no later low frame comes
        graph.wait(lambda count=count: len(found) == count)
    assert [message.stale for message in found] == [False, True, False]
    assert max(map(error, found)) < 1


def test_cameras_on_different_clocks_are_reported(graph):
    graph.start(NODE)
    low, reference = graph.camera("low/image_raw"), graph.camera("reference/image_raw")
    low.send(shots()[0].low, header(0))
    reference.send(shots()[0].reference, header(-3600 * 30))
    status, values = graph.diagnostic(NODE, "reference reg", lambda _, v: v["unpaired"] == "1")
    assert "one clock" in status.message and abs(float(values["stamp_offset_s"]) + 3600) < 120
