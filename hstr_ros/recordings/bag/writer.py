"""Write bags that Humble and Jazzy can both play."""

from __future__ import annotations

import math
import sqlite3
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Final, Iterator

import numpy as np

from hstr_ros.errors import HstrError
from hstr_ros.recordings.bag.library import (
    CAMERA_INFO,
    FUSION_STATUS,
    IMAGE,
    BagPath,
    typestore,
)
from hstr_ros.recordings.cameras import info_topic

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

    def __init__(self, writer: Any, ros1: bool) -> None:
        self._writer, self._ros1 = writer, ros1
        self._connections: dict[str, Any] = {}

    def write_camera(
        self, topic: str, time: int, header: Any, image: np.ndarray, info: dict[str, Any]
    ) -> None:
        """Write a bgr8 image, and its CameraInfo on the sibling topic."""
        arrays = {name: np.array(info[name], np.float64) for name in "dkrp"}
        roi = typestore().types["sensor_msgs/msg/RegionOfInterest"](0, 0, 0, 0, False)
        self.write(
            info_topic(topic), time, CAMERA_INFO, header=header, roi=roi, **{**info, **arrays}
        )
        height, width = image.shape[:2]
        layout = {"encoding": "bgr8", "is_bigendian": 0, "step": 3 * width, "data": image.ravel()}
        self.write(topic, time, IMAGE, header=header, height=height, width=width, **layout)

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
def bag_writer(path: Path) -> Iterator[BagWriter]:
    """Write one file if the name ends in .mcap, .db3 or .bag (ROS 1), and otherwise a folder.

    A folder holds sqlite3, since Humble plays MCAP only with an extra package.
    """
    typestore()  # says so if this Python cannot write bags
    from rosbags import rosbag1, rosbag2

    if path.suffix == ".bag":
        with rosbag1.Writer(path) as ros1_writer:
            yield BagWriter(ros1_writer, ros1=True)
        return
    single_file = path.suffix in (".mcap", ".db3")
    folder = path.with_name(f"{path.name}.folder") if single_file else path
    plugins = rosbag2.StoragePlugin
    plugin = plugins.MCAP if path.suffix == ".mcap" else plugins.SQLITE3
    writer = rosbag2.Writer(folder, version=METADATA_VERSION, storage_plugin=plugin)
    writer.path = BagPath(folder)
    try:
        with writer:
            yield BagWriter(writer, ros1=False)
    except sqlite3.Error as error:
        raise HstrError(f"cannot write {path.name} ({error}): check the disk's space") from error
    if single_file:
        (folder / "metadata.yaml").unlink()
        (folder / f"{folder.name}{path.suffix}").rename(path)
        folder.rmdir()
