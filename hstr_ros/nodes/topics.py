"""Topic names that follow the user's remaps."""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile

from hstr_ros.errors import HstrError
from hstr_ros.fusion.rig import Rig
from hstr_ros.fusion.rig_file import load_rig, match_cameras
from hstr_ros.nodes.base import HstrNode

SUFFIX = "/compressed"
LATCHED = QoSProfile(depth=5, durability=DurabilityPolicy.TRANSIENT_LOCAL)


class CameraTopics(NamedTuple):
    image: str
    info: str
    compressed: bool


def camera_topics(node: Node, image: str, transport: str) -> CameraTopics:
    """The topics that belong to an image topic. A remap to a compressed topic selects that."""
    resolved = node.resolve_topic_name(image)
    compressed = resolved.endswith(SUFFIX)
    base = resolved[: -len(SUFFIX)] if compressed else resolved
    info = _unless_remapped(node, _info_beside(image), _info_beside(base))
    if transport == "compressed" and not compressed:
        return CameraTopics(_unless_remapped(node, image + SUFFIX, base + SUFFIX), info, True)
    return CameraTopics(image, info, compressed)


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
