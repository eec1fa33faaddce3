"""What each middleware needs to carry large images."""

from __future__ import annotations

import os
from pathlib import Path

from ament_index_python.packages import get_package_share_directory
from rclpy.utilities import get_rmw_implementation_identifier

FAST_DDS_2, FAST_DDS_3 = "FASTRTPS_DEFAULT_PROFILES_FILE", "FASTDDS_DEFAULT_PROFILES_FILE"
CYCLONE = "CYCLONEDDS_URI"
TRANSPORTS = "FASTDDS_BUILTIN_TRANSPORTS"
ANY_MIDDLEWARE = "have the camera driver publish reliable or compressed"


def large_image_environment() -> dict[str, str]:
    """The variable that selects our profile, unless the user has made a choice of their own."""
    rmw = get_rmw_implementation_identifier()
    if "cyclonedds" in rmw and not os.environ.get(CYCLONE):
        return {CYCLONE: _profile("cyclonedds")}
    if "fastrtps" in rmw and not _fast_dds_choice():
        return {_fast_dds_variable(): _profile("fastdds")}
    return {}


def loss_remedy() -> str:
    """For frames that are lost in transport."""
    rmw = get_rmw_implementation_identifier()
    if "cyclonedds" in rmw:  # it is the subscriber's socket that overflows
        remedy = (
            "run `sysctl -w net.core.rmem_max=16777216`, and start the nodes with "
            f"{CYCLONE}={_profile('cyclonedds')}"
        )
    elif "zenoh" in rmw:
        remedy = (
            "start the router, the camera driver and the nodes with "
            "ZENOH_CONFIG_OVERRIDE=transport/shared_memory/enabled=true"
        )
    elif "fastrtps" in rmw:
        remedy = f"start the camera driver with {_fast_dds_variable()}={_profile('fastdds')}"
        if os.environ.get(TRANSPORTS):
            remedy += f" in place of {TRANSPORTS}"
    else:
        return ANY_MIDDLEWARE
    return f"{remedy}, or {ANY_MIDDLEWARE}"


def _fast_dds_choice() -> bool:
    # Our profile replaces the built-in transports, and with them any limit on the network.
    return (
        any(os.environ.get(name) for name in (FAST_DDS_2, FAST_DDS_3, TRANSPORTS))
        or any(Path(f"DEFAULT_{name}_PROFILES.xml").exists() for name in ("FASTRTPS", "FASTDDS"))
        or os.environ.get("ROS_LOCALHOST_ONLY") == "1"
    )


def _fast_dds_variable() -> str:
    """Fast DDS 3 came with Kilted, and the distributions are named in alphabetical order."""
    return FAST_DDS_3 if os.environ.get("ROS_DISTRO", "") >= "kilted" else FAST_DDS_2


def _profile(vendor: str) -> str:
    return f"{get_package_share_directory('hstr_ros')}/config/{vendor}_large_images.xml"
