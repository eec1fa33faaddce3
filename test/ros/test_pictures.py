"""Encodings, sizes, windows and rigs, through the nodes."""

import itertools

import cv2
import numpy as np
import pytest
from graph import RIG, SIZE, Output, gain, header, shots
from hstr_ros.msg import Homography
from sensor_msgs.msg import CameraInfo, CompressedImage, Image, RegionOfInterest

from hstr_ros import Fuser
from hstr_ros.core.images import bicubic, size_of
from hstr_ros.fusion.rig_file import save_rig
from hstr_ros.nodes.launching import node_setup
from hstr_ros.recordings.decode import decode
from hstr_ros.recordings.flight import Flight
from hstr_ros.recordings.rig import SimulatedRig

NODE = "fusion_node"
K = [100.0, 0.0, 50.0, 0.0, 100.0, 30.0, 0.0, 0.0, 1.0]


def encodings(bgr):
    """The picture's rows of bytes in each standard encoding. Its colours change on even pixels."""
    rgb = bgr[..., ::-1]
    planes = cv2.cvtColor(bgr, cv2.COLOR_BGR2YUV_I420).ravel()
    height, width = bgr.shape[:2]
    y = planes[: height * width].reshape(height, width)
    u, v = planes[height * width :].reshape(2, height // 2, width // 2)
    chroma = np.dstack([u, v]).reshape(height // 2, width).repeat(2, 0)
    found = {
        "bgr8": bgr,
        "rgb8": rgb,
        "bgra8": np.dstack([bgr, y]),
        "rgba8": np.dstack([rgb, y]),
        "rgb16": rgb.astype("<u2") * np.uint16(257),
        "yuv422": np.dstack([chroma, y]),
        "yuv422_yuy2": np.dstack([y, chroma]),
        "nv21": np.vstack([y, np.dstack([v, u]).reshape(height // 2, width)]),
    }
    for order in "rggb", "bggr", "gbrg", "grbg":
        mosaic = found[f"bayer_{order}8"] = np.empty_like(y)
        for (row, column), colour in zip(itertools.product((0, 1), (0, 1)), order):
            mosaic[row::2, column::2] = bgr[row::2, column::2, "bgr".index(colour)]
    return {n: np.ascontiguousarray(x).view(np.uint8).reshape(len(x), -1) for n, x in found.items()}


def test_encodings_padding_and_sizes_may_change_in_flight(graph):
    graph.start(NODE, scale=2)
    output = Output(graph)
    low = graph.camera("low/image_raw")

    def send(rows, encoding, size, padding=0):
        rows, count = np.pad(rows, [(0, 0), (0, padding)], constant_values=255), len(output)
        message = Image(header=header(count), encoding=encoding, step=rows.shape[1])
        message.width, message.height = size
        message.data.frombytes(rows.tobytes())
        low.publisher.publish(message)
        output.wait_for(count + 1)
        return decode(output.images[-1])

    colours = np.random.default_rng(0).integers(30, 220, (2, 4, 3), np.uint8)
    for encoding, rows in encodings(colours.repeat(16, 0).repeat(16, 1)).items():
        patches = send(rows, encoding, (64, 32))[16::32, 16::32]
        assert np.abs(patches - colours.astype(int)).max() < 6, encoding
    rows = cv2.resize(shots()[0].truth, (1000, 20)).reshape(20, -1)
    assert np.array_equal(send(rows, "bgr8", (1000, 20), 8), send(rows, "bgr8", (1000, 20)))
    for width, height in (333, 251), (640, 360), (1, 1):
        output.step(low, cv2.resize(shots()[0].truth, (width, height)), header(len(output)))
        assert (output.images[-1].width, output.images[-1].height) == (2 * width, 2 * height)
        assert "failed" not in output.statuses[-1].reason
    assert graph.set(NODE, ("scale", 4)) == [""]
    for size in (320, 180), (640, 360):  # 720p and 1440p
        status = output.step(low, cv2.resize(shots()[0].truth, size), header(len(output)))
        assert size_of(decode(output.images[-1])) == (4 * size[0], 4 * size[1])
        assert status.reason == "no reference has arrived"


def test_the_window_and_the_bound_move_in_flight_with_their_camera_info(graph):
    graph.start(NODE, roi=[8, 4, 64, 48])
    output, infos = Output(graph), graph.publisher(CameraInfo, "low/camera_info")
    windows = graph.node.create_publisher(RegionOfInterest, "hstr/roi", 10)
    binned = [200.0, 0.0, 100.5, 0.0, 200.0, 60.5, 0.0, 0.0, 1.0]  # K, at twice the size
    infos.publish(CameraInfo(width=224, height=128, binning_x=2, binning_y=2, k=binned))
    low, reference = graph.cameras("low", "reference")

    def check(index, x, y, width, height, scale):
        assert output.fly(low, reference, [index]) == [True]
        info, size, shot = output.infos[-1], (scale * width, scale * height), shots()[index]
        assert (info.width, info.height) == size == size_of(decode(output.images[-1]))
        centre = scale * (50.5 - x) - 0.5, scale * (30.5 - y) - 0.5
        assert list(info.k[[0, 2, 5]]) == pytest.approx([100 * scale, *centre])
        truth = bicubic(shot.truth[4 * y : 4 * (y + height), 4 * x : 4 * (x + width)], size)
        window = shot._replace(truth=truth, low=shot.low[y : y + height, x : x + width])
        assert gain(output.images[-1], window) > 1

    check(0, 8, 4, 64, 48, 4)
    windows.publish(RegionOfInterest(width=10))
    windows.publish(RegionOfInterest(x_offset=100, y_offset=10, width=64, height=48))
    graph.diagnostic(NODE, "settings", lambda _, values: values["roi"] == "[100, 10, 64, 48]")
    check(1, 48, 10, 64, 48, 4)  # it slid back into the frame
    assert graph.set(NODE, ("roi", [0] * 4), ("max_output", "340x340")) == ["", ""]
    check(2, 0, 0, 112, 64, 3)
    graph.diagnostic(NODE, "fusion", lambda _, values: values["failed"] == "1")


def test_the_scale_follows_the_reference_unless_it_is_set(graph):
    graph.start(NODE)
    output = Output(graph)
    low, reference = graph.cameras("low", "reference")
    output.refer(reference, bicubic(shots()[0].truth, (224, 128)), header(0))
    output.play(low, range(2))
    assert output.statuses[-1].fused and output.images[-1].width == 224

    # A JPEG that is slow to decode, and sharper than the greatest scale.
    graph.running.pop().stop()
    graph.start(NODE, "-r", "reference/image_raw:=reference/image_raw/compressed")
    reference = graph.camera("reference/image_raw/compressed")
    for index in 4, 5:
        data = cv2.imencode(".jpg", cv2.resize(shots()[index].truth, (3840, 2194)))[1].tobytes()
        message = CompressedImage(header=header(index), format="jpeg")
        message.data.frombytes(data)
        reference.publisher.publish(message)
    late = (header(5 + step / 1e4) for step in itertools.count())
    graph.wait(lambda: output.step(low, shots()[5].low, next(late)).reference_age < 0.03)
    assert output.images[-1].width == SIZE[0]


def test_a_rig_file_gives_both_nodes_the_clock_offset_from_the_first_frame(graph):
    fuser = Fuser()
    for index in 0, 1, 2:
        fuser.add_reference(shots()[index].reference, index / 30, "zoom")
        fuser.fuse(shots()[index].low, index / 30)
    path = graph.folder / "rig.yaml"
    save_rig(fuser.rig, path)
    path.write_text(path.read_text().replace("clock_offset: 0.0", "clock_offset: 3600"))
    graph.start("registration_node", rig=str(path))
    found = graph.listen(Homography, "hstr/reference/homography")
    graph.start(NODE, rig=str(path))
    output = Output(graph)
    low, reference = graph.cameras("low", "reference", subscribers=2)
    assert all(output.fly(low, reference, range(3), reference_shift=3600 * 30))
    assert gain(output.images[0], shots()[0]) > 1
    graph.wait(lambda: found)
    assert found[0].matrix[2] == pytest.approx(RIG.homography(SIZE)[0, 2], abs=1)


def test_four_distorted_cameras_named_in_the_launch_arguments_cover_the_view(graph, arguments):
    rig = SimulatedRig(layout="tiles", distortion=-0.25, reference_distortion=0.1)
    flight, infos = list(rig.shots(itertools.islice(Flight(SIZE), 10), 30)), rig.camera_infos(SIZE)
    names = ["low", *(each.camera for each in flight[0].arrived)]
    topics = [f"cam_{name}/image_raw" for name in names]
    given = arguments(low_topic=topics[0], reference_topic=",".join(topics[1:]))
    for node in NODE, "registration_node":
        values, remappings = node_setup(given, node)
        remaps = [word for pair in remappings for word in ("-r", ":=".join(pair))]
        graph.start(node, *remaps, **values)
    output = Output(graph)
    found = [graph.listen(Homography, f"hstr/{name}/homography") for name in names[1:]]
    confidences = graph.listen(Image, "hstr/confidence")
    lenses = [graph.node.create_publisher(CameraInfo, f"cam_{n}/camera_info", 1) for n in names]
    graph.wait(lambda: all(each.get_subscription_count() == 2 for each in lenses))
    cameras = dict(zip(names, graph.cameras(*(f"cam_{name}" for name in names), subscribers=2)))
    for name, publisher in zip(names, lenses):
        publisher.publish(CameraInfo(**infos[name]))
    graph.settle()
    for index, shot in enumerate(flight):
        for each in shot.arrived:
            output.refer(cameras[each.camera], each.image, header(index))
        output.step(cameras["low"], shot.low, header(index))
    graph.wait(lambda: all(found) and len(confidences) == len(flight))
    taken = decode(confidences[-1]) > 25
    quarters = [part.mean() for half in np.vsplit(taken, 2) for part in np.hsplit(half, 2)]
    assert min(quarters) > 0.6 and gain(output.images[-1], flight[-1]) > 2
    assert list(output.infos[-1].d) == list(infos["low"]["d"])
