"""Topic names that follow the user's remaps."""

from __future__ import annotations

import importlib
import os
import re
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile

from hstr_ros.errors import HstrError
from hstr_ros.fusion.rig import Rig
from hstr_ros.fusion.rig_file import load_rig, match_cameras
from hstr_ros.nodes.base import HstrNode
from hstr_ros.recordings.cameras import raw_topic

SUFFIX = "/compressed"
ONE_PUBLISHER = "stop all but one; a killed one stays listed for 20 s"
LATCHED = QoSProfile(depth=5, durability=DurabilityPolicy.TRANSIENT_LOCAL)


class CameraTopics(NamedTuple):
    image: str
    info: str
    compressed: bool


def camera_topics(node: Node, image: str, transport: str) -> CameraTopics:
    """The topics that belong to an image topic. A remap to a transport's topic selects that."""
    resolved = node.resolve_topic_name(image)
    base = raw_topic(resolved)
    info = _unless_remapped(node, _info_beside(image), _info_beside(base))
    if transport != "raw" and base == resolved:
        return CameraTopics(
            transport_topic(node, image, transport), info, transport == "compressed"
        )
    return CameraTopics(image, info, resolved.endswith(SUFFIX))


def transport_topic(node: Node, image: str, transport: str) -> str:
    base = raw_topic(node.resolve_topic_name(image))
    return _unless_remapped(node, f"{image}/{transport}", f"{base}/{transport}")


def node_name(endpoint: Any) -> str:
    """The full name of a publisher's or a subscription's node."""
    return f"{endpoint.node_namespace.rstrip('/')}/{endpoint.node_name}"


def message_type(name: str) -> Any:
    """The class for a name such as sensor_msgs/msg/Image."""
    package, _, kind = name.split("/")
    try:
        return getattr(importlib.import_module(f"{package}.msg"), kind)
    except (ImportError, AttributeError):
        debian = f"ros-{os.environ.get('ROS_DISTRO') or '$ROS_DISTRO'}-{package.replace('_', '-')}"
        raise HstrError(f"{name} is not installed: apt install {debian}") from None


def reference_cameras(node: HstrNode) -> list[str]:
    names = list(dict.fromkeys(name.rstrip("/") for name in node.setting("references")))
    for name in names:
        if name == "low" or not re.fullmatch(r"/?[a-zA-Z_]\w*(/[a-zA-Z_]\w*)*", name, re.ASCII):
            raise HstrError(
                f"references has {name!r}: give each sharp camera's namespace, "
                "such as zoom for the topic zoom/image_raw"
            )
    return names


def read_rig(node: HstrNode) -> Rig | None:
    """The rig file's cameras, under the names that this node has for them."""
    if not node.setting("rig"):
        return None
    rig, names = load_rig(node.setting("rig")), reference_cameras(node)
    # A file made from a bag names them by their topics, which may be remapped here.
    topics = [node.resolve_topic_name(f"{name}/image_raw") for name in names]
    with suppress(HstrError):
        found = match_cameras(rig, topics).cameras
        cameras = {name: found[topic] for name, topic in zip(names, topics) if topic in found}
        return replace(rig, cameras=cameras)
    return match_cameras(rig, names)


def homography_topic(camera: str) -> str:
    return f"hstr/{camera.lstrip('/')}/homography"


def clock_topic(camera: str) -> str:
    return f"hstr/{camera.lstrip('/')}/clock_offset"


def _info_beside(image: str) -> str:
    return image.rpartition("/")[0] + "/camera_info"


def _unless_remapped(node: Node, name: str, derived: str) -> str:
    """The name derived from the image's, unless the user has remapped this one too."""
    remapped = node.resolve_topic_name(name) != node.resolve_topic_name(name, only_expand=True)
    return name if remapped else derived
