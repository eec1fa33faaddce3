"""What reading and writing bags share. rosbags is imported on use, since Python 3.8 lacks it."""

from __future__ import annotations

import functools
import sys
from pathlib import PosixPath
from typing import Any
from urllib.parse import quote

from hstr_ros.errors import HstrError

IMAGE = "sensor_msgs/msg/Image"
COMPRESSED_IMAGE = "sensor_msgs/msg/CompressedImage"
CAMERA_INFO = "sensor_msgs/msg/CameraInfo"
FUSION_STATUS = "hstr_ros/msg/FusionStatus"
FFMPEG_PACKET = "ffmpeg_image_transport_msgs/msg/FFMPEGPacket"
COMPRESSED_VIDEO = "foxglove_msgs/msg/CompressedVideo"
PICTURE_TYPES = IMAGE, COMPRESSED_IMAGE, FFMPEG_PACKET, COMPRESSED_VIDEO

# A wheel has no msg/ folder. A test holds this equal to msg/FusionStatus.msg.
FUSION_STATUS_DEFINITION = """
std_msgs/Header header
bool fused
string reason
float64 reference_age
float32 coverage
float64 latency
"""
DEFINITIONS = {
    FUSION_STATUS: FUSION_STATUS_DEFINITION,
    FFMPEG_PACKET: "std_msgs/Header header\nint32 width\nint32 height\nstring encoding\n"
    "uint64 pts\nuint8 flags\nbool is_bigendian\nuint8[] data",
    COMPRESSED_VIDEO: "builtin_interfaces/Time timestamp\nstring frame_id\nuint8[] data\n"
    "string format",
}


class BagPath(PosixPath):
    """rosbags formats paths into SQLite URIs, where ? and # would cut them short."""

    def __format__(self, spec: str) -> str:
        return quote(str(self), safe="/ ")


@functools.lru_cache(maxsize=None)
def typestore(ros1: bool = False) -> Any:
    """The message types. Ours are alike in every distribution, so a bag need not define them."""
    if sys.version_info[:2] < (3, 10):
        raise HstrError(
            "bags need Python 3.10 or later: run this command on another computer, "
            "or play the bag with `ros2 bag play`"
        )
    from rosbags.typesys import Stores, get_types_from_msg, get_typestore

    store = get_typestore(Stores.ROS1_NOETIC if ros1 else Stores.ROS2_JAZZY)
    for name, definition in DEFINITIONS.items():
        store.register(get_types_from_msg(definition, name))
    return store
