"""What software is flying."""

from __future__ import annotations

import hashlib
import os
import platform
import sys
from functools import lru_cache
from pathlib import Path
from xml.etree import ElementTree

from ament_index_python.packages import get_package_share_directory
from rclpy.utilities import get_rmw_implementation_identifier

from hstr_ros.core.weights import Weights

LIBRARIES = "numpy", "cv2", "openvino", "onnxruntime", "torch", "tensorrt"


def versions() -> dict[str, str]:
    """Of the libraries, only those that this node has loaded."""
    loaded = {name: getattr(sys.modules.get(name), "__version__", "") for name in LIBRARIES}
    found = {**_fixed(), **loaded}
    return {f"version/{name}": str(version) for name, version in found.items() if version}


@lru_cache(maxsize=1)
def fingerprint(weights: Weights) -> str:
    digest = hashlib.sha256()
    for name in sorted(weights.tensors):
        digest.update(weights.tensors[name].tobytes())
    return f"{weights.model} {digest.hexdigest()[:16]}"


@lru_cache(maxsize=None)
def _fixed() -> dict[str, str]:
    manifest = Path(get_package_share_directory("hstr_ros")) / "package.xml"
    return {
        "hstr_ros": ElementTree.parse(manifest).findtext("version", ""),
        "ros": os.environ.get("ROS_DISTRO", ""),
        "rmw": get_rmw_implementation_identifier(),
        "python": platform.python_version(),
    }
