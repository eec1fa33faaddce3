"""JPEG and H.264 out, and H.264 and H.265 in."""

import json
import os
import select
import socket

import cv2
import pytest
from ffmpeg_image_transport_msgs.msg import FFMPEGPacket
from foxglove_msgs.msg import CompressedVideo
from graph import CONFIG, SIZE, Output, gain, header, shots, stamps
from sensor_msgs.msg import CameraInfo, CompressedImage
from video_support import packets

from hstr_ros.core.images import size_of
from hstr_ros.recordings.decode import decode
from hstr_ros.recordings.ffmpeg.packets import PacketDecoder
from hstr_ros.recordings.topic_decoder import TopicDecoder

NODE = "fusion_node"


def test_jpeg_and_h264_are_made_only_for_a_listener_and_follow_their_settings(graph):
    graph.start(NODE, h264_max_size=[224, 224])
    output = Output(graph)
    cameras = graph.cameras("low", "reference")
    output.fly(*cameras, range(2))
    _, values = graph.diagnostic(NODE, "compressed video")
    assert (values["jpeg/made"], values["h264/made"]) == ("0", "0")

    jpegs = graph.listen(CompressedImage, "hstr/image/compressed")
    video = graph.listen(CompressedVideo, "hstr/image/h264")
    graph.settle()
    for count, index in enumerate(range(2, 10), 1):
        if index == 6:
            assert graph.set(NODE, ("h264_max_size", [0, 0]), ("h264_bit_rate", 8e6)) == ["", ""]
        output.fly(*cameras, [index])
        graph.wait(lambda count=count: len(jpegs) == len(video) == count)
    raw, decoder = output.images[2:], TopicDecoder()
    assert [each.header for each in jpegs] == [each.header for each in raw]
    assert [each.timestamp for each in video] == stamps(raw)
    pictures = [image for each in video for _, image in decoder.decode(each)]
    assert [size_of(each) for each in pictures] == [(224, 128)] * 4 + [SIZE] * 4
    assert min(cv2.PSNR(each, decode(raw[-1])) for each in (decode(jpegs[-1]), pictures[-1])) > 30

    layout = json.loads((CONFIG / "foxglove_layout.json").read_text())
    shown = layout["configById"]["Image!fused"]["imageMode"]["imageTopic"]
    assert graph.node.count_publishers(graph.namespace + shown)


def test_without_foxglove_msgs_only_that_topic_is_off_and_rtp_still_plays(graph, monkeypatch):
    (graph.folder / "foxglove_msgs.py").write_text("raise ImportError")
    monkeypatch.setenv("PYTHONPATH", f"{graph.folder}{os.pathsep}{os.environ['PYTHONPATH']}")
    with socket.socket(type=socket.SOCK_DGRAM) as station:
        station.bind(("127.0.0.1", 0))
        node = graph.start(NODE, h264_rtp="{}:{}".format(*station.getsockname()))
        output = Output(graph)
        assert all(output.fly(*graph.cameras("low", "reference"), [0]))
        stream, last = b"", False
        while not last:  # RFC 6184: after 12 bytes, a unit, a list of units or a unit's fragment
            graph.wait(lambda: select.select([station], [], [], 0)[0])
            packet = station.recv(2000)
            last, payload = packet[1] & 0x80, packet[12:]
            assert packet[1] & 0x7F == 96
            stream += annex_b(payload)
    ((_, picture),) = PacketDecoder("h264").decode(stream, None)
    assert cv2.PSNR(picture, decode(output.images[0])) > 28
    assert "h264 is off" in node.log and "-foxglove-msgs" in node.log


def annex_b(payload):
    kind, start = payload[0] & 31, b"\0\0\1"
    if kind == 28:
        head = start + bytes([payload[0] & 0xE0 | payload[1] & 31])
        return (head if payload[1] & 0x80 else b"") + payload[2:]
    if kind != 24:
        return start + payload
    units, rest = b"", payload[1:]
    while rest:
        end = 2 + int.from_bytes(rest[:2], "big")
        units, rest = units + start + rest[2:end], rest[end:]
    return units


def as_message(kind, codec, index, data):
    if kind is CompressedVideo:
        message = kind(timestamp=header(index).stamp, frame_id="low_optical", format=codec)
    else:
        field = "encoding" if kind is FFMPEGPacket else "format"
        message = kind(header=header(index), **{field: codec})
    message.data.frombytes(data)
    return message


@pytest.mark.parametrize(
    "low_kind, reference_kind, codec",
    [(CompressedVideo, FFMPEGPacket, "h264"), (FFMPEGPacket, CompressedImage, "hevc")],
)
def test_video_cameras_are_fused_from_a_key_frame_whatever_their_type(
    graph, low_kind, reference_kind, codec
):
    graph.start(NODE, "-r", "low/image_raw:=wide/video", "-r", "reference/image_raw:=zoom/ffmpeg")
    output = Output(graph)
    low, sharp = (
        graph.publisher(low_kind, "wide/video"),
        graph.publisher(reference_kind, "zoom/ffmpeg"),
    )
    for index, data in packets([shot.reference[:228, :400] for shot in shots()[::4]], codec):
        sharp.publish(as_message(reference_kind, codec, 4 * index, data))
    graph.received(NODE, "reference", 4)
    for index, data in packets([shot.low for shot in shots()], codec, every=4):
        if index not in (0, 6):  # it joins late, and loses a packet
            low.publish(as_message(low_kind, codec, index, data))
    shown = [4, 5, 8, 9, 10, 11, 12]
    output.wait_for(len(shown))
    assert [each.header for each in output.images] == [header(index) for index in shown]
    assert output.statuses[-1].fused and gain(output.images[-1], shots()[12]) > 1


def test_a_rectified_topic_is_not_undistorted_again(graph):
    graph.start(NODE, "-r", "low/image_raw:=wide/image_rect_color")
    output, infos = Output(graph), graph.publisher(CameraInfo, "wide/camera_info")
    k = [70.0, 0.0, 55.5, 0.0, 70.0, 31.5, 0.0, 0.0, 1.0]
    lens = {"distortion_model": "plumb_bob", "d": [-0.3, 0.0, 0.0, 0.0, 0.0]}
    infos.publish(CameraInfo(width=112, height=64, k=k, **lens))
    low, reference = graph.camera("wide/image_rect_color"), graph.camera("reference/image_raw")
    assert all(output.fly(low, reference, range(2)))
    assert not any(output.infos[-1].d) and output.infos[-1].k[0] == 280
