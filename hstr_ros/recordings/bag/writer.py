"""Write bags that Humble and Jazzy can both play."""

from __future__ import annotations

import math
import sqlite3
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Final, Iterator

import cv2
import numpy as np

from hstr_ros.core.images import size_of
from hstr_ros.errors import HstrError
from hstr_ros.recordings.bag.library import (
    CAMERA_INFO,
    COMPRESSED_IMAGE,
    COMPRESSED_VIDEO,
    FUSION_STATUS,
    IMAGE,
    BagPath,
    typestore,
)
from hstr_ros.recordings.cameras import info_topic
from hstr_ros.recordings.ffmpeg.convert import even
from hstr_ros.recordings.ffmpeg.packets import H264Encoder
from hstr_ros.recordings.photographs import JPEG_QUALITY

if TYPE_CHECKING:
    from hstr_ros.fusion.fuser import Frame

# Version 9 changed the QoS field to a form that Humble cannot parse. We leave that field empty,
# which both distributions play as reliable.
METADATA_VERSION: Final = 8


def make_header(nanoseconds: int, frame_id: str) -> Any:
    types = typestore().types
    stamp = types["builtin_interfaces/msg/Time"](*divmod(nanoseconds, 10**9))
    return types["std_msgs/msg/Header"](stamp, frame_id)


class BagWriter:
    """Appends messages, each with its time of recording in nanoseconds."""

    def __init__(self, writer: Any, ros1: bool, encoding: str = "raw", rate: float = 30) -> None:
        self._writer, self._ros1, self._encoding, self._rate = writer, ros1, encoding, rate
        self._encoders: dict[str, H264Encoder] = {}
        self._connections: dict[str, Any] = {}

    def write_camera(
        self, topic: str, time: int, header: Any, image: np.ndarray, info: dict[str, Any]
    ) -> None:
        """Write an image, in the bag's encoding, and its CameraInfo on the sibling topic."""
        arrays = {name: np.array(info[name], np.float64) for name in "dkrp"}
        roi = typestore().types["sensor_msgs/msg/RegionOfInterest"](0, 0, 0, 0, False)
        self.write(
            info_topic(topic), time, CAMERA_INFO, header=header, roi=roi, **{**info, **arrays}
        )
        width, height = size = size_of(image)
        if self._encoding == "raw":
            layout = {"encoding": "bgr8", "is_bigendian": 0, "step": 3 * width}
            pixels = {"height": height, "width": width, "data": image.ravel()}
            self.write(topic, time, IMAGE, header=header, **layout, **pixels)
        elif self._encoding == "jpeg":
            data = cv2.imencode(".jpg", image, (cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY))[1].ravel()
            fields = {"header": header, "format": "bgr8; jpeg compressed bgr8", "data": data}
            self.write(f"{topic}/compressed", time, COMPRESSED_IMAGE, **fields)
        else:
            if topic not in self._encoders or self._encoders[topic].size != even(size):
                self._encoders[topic] = H264Encoder(size, self._rate)
            (packet,) = self._encoders[topic].encode(image)
            fields = {"timestamp": header.stamp, "frame_id": header.frame_id, "format": "h264"}
            data = np.frombuffer(packet.data, np.uint8)
            self.write(f"{topic}/h264", time, COMPRESSED_VIDEO, data=data, **fields)

    def write_status(self, topic: str, time: int, header: Any, frame: Frame) -> None:
        self.write(
            topic,
            time,
            FUSION_STATUS,
            header=header,
            fused=bool(frame.fused),
            reason=frame.reason,
            reference_age=math.nan if frame.reference_age is None else frame.reference_age,
            coverage=frame.coverage,
            latency=math.nan,
        )

    def write(self, topic: str, time: int, kind: str, /, **fields: Any) -> None:
        if topic not in self._connections:
            self._connections[topic] = self._writer.add_connection(
                topic, kind, typestore=typestore(ros1=True) if self._ros1 else typestore()
            )
        store = typestore()
        data = store.serialize_cdr(store.types[kind](**fields), kind)
        if self._ros1:
            data = store.cdr_to_ros1(data, kind)
        self._writer.write(self._connections[topic], time, data)


@contextmanager
def bag_writer(path: Path, encoding: str = "raw", rate: float = 30) -> Iterator[BagWriter]:
    """Write one file if the name ends in .mcap, .db3 or .bag (ROS 1), and otherwise a folder.

    A folder holds sqlite3, since Humble plays MCAP only with an extra package. Images are
    "raw", "jpeg" or "h264", which has a key frame for each `rate` frames.
    """
    typestore()  # says so if this Python cannot write bags
    from rosbags import rosbag1, rosbag2

    if path.suffix == ".bag":
        with rosbag1.Writer(path) as ros1_writer:
            yield BagWriter(ros1_writer, True, encoding, rate)
        return
    single_file = path.suffix in (".mcap", ".db3")
    folder = path.with_name(f"{path.name}.folder") if single_file else path
    plugins = rosbag2.StoragePlugin
    plugin = plugins.MCAP if path.suffix == ".mcap" else plugins.SQLITE3
    writer = rosbag2.Writer(folder, version=METADATA_VERSION, storage_plugin=plugin)
    writer.path = BagPath(folder)
    if plugin == plugins.MCAP:
        writer.set_compression(rosbag2.CompressionMode.STORAGE, rosbag2.CompressionFormat.ZSTD)
    try:
        with writer:
            yield BagWriter(writer, False, encoding, rate)
    except sqlite3.Error as error:
        raise HstrError(f"cannot write {path.name} ({error}): check the disk's space") from error
    if single_file:
        (folder / "metadata.yaml").unlink()
        (folder / f"{folder.name}{path.suffix}").rename(path)
        folder.rmdir()
