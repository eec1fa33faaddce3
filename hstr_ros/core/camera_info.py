"""CameraInfo for a resized image. Messages are duck-typed, and results are dicts of fields."""

from __future__ import annotations

import math
from types import SimpleNamespace
from typing import Any, Sequence

import numpy as np

from hstr_ros.core.images import Size, resize_matrix

ASPECT_TOLERANCE = 0.02  # whole-pixel sizes change the aspect of a small image by this much


def for_topic(info: Any, image_topic: str) -> Any:
    """The info as it applies to that topic's images. `info` may be None.

    A camera has one CameraInfo, whose K and D describe `image_raw`. Topics named `image_rect*` are
    already undistorted, and the matrix P describes them.
    """
    if "/image_rect" not in f"/{image_topic}" or not _calibrated(info):
        return info
    k = np.reshape(info.p, (3, 4))[:, :3] if info.p[0] else info.k
    names = "header", "width", "height", "binning_x", "binning_y", "roi", "p"
    kept = {name: getattr(info, name) for name in names}
    ideal = {"distortion_model": "plumb_bob", "d": [0.0] * 5, "r": _floats(np.eye(3))}
    return SimpleNamespace(k=_floats(k), **ideal, **kept)


def describes(info: Any, image_size: Size) -> bool:
    """Whether the info is for an image of this size. One that claims nothing fits any."""
    return not _calibrated(info) or _binned_size(info, image_size) == tuple(image_size)


def scale_camera_info(
    info: Any, image_size: Size, output_size: Size, window: Sequence[int] | None = None
) -> dict[str, Any]:
    """The fields, all but header and roi, for the image resized to `output_size`.

    A `window` of x, y, width and height is cut from the image first.
    An info for another size of the same shape is taken to show the same view. One for another
    shape means an unknown crop, so the result is uncalibrated rather than wrong.
    """
    if not _calibrated(info):
        return _fields(output_size)
    width, height = _binned_size(info, image_size)
    if not math.isclose(width * image_size[1], height * image_size[0], rel_tol=ASPECT_TOLERANCE):
        return _fields(output_size)
    region = _region(info, image_size)
    if describes(info, image_size):  # binning drops the pixels that do not fill a bin
        bin_x, bin_y = _binning(info)
        region = width * bin_x, height * bin_y
    x, y, width, height = window or (0, 0, *image_size)
    to_image = resize_matrix(region, image_size) @ _crop(info.roi.x_offset, info.roi.y_offset)
    to_output = resize_matrix((width, height), output_size) @ _crop(x, y) @ to_image
    return _fields(
        output_size,
        distortion_model=info.distortion_model,
        d=_floats(info.d),
        k=_floats(to_output @ np.reshape(info.k, (3, 3))),
        r=_floats(info.r),
        p=_floats(to_output @ np.reshape(info.p, (3, 4))),
    )


def pinhole_info(size: Size, focal: float) -> dict[str, Any]:
    """The fields for an ideal camera, whose focal length is in pixels."""
    k = np.array([[focal, 0, (size[0] - 1) / 2], [0, focal, (size[1] - 1) / 2], [0, 0, 1]])
    return _fields(
        size,
        distortion_model="plumb_bob",
        d=[0.0] * 5,
        k=_floats(k),
        r=_floats(np.eye(3)),
        p=_floats(k @ np.eye(3, 4)),
    )


def _crop(x: int, y: int) -> np.ndarray:
    return np.array([[1, 0, -x], [0, 1, -y], [0, 0, 1]], float)


def _calibrated(info: Any) -> bool:
    return info is not None and bool(info.k[0] != 0)


def _binning(info: Any) -> Size:
    return max(info.binning_x, 1), max(info.binning_y, 1)


def _region(info: Any, image_size: Size) -> Size:
    """The unbinned size of the part of the sensor in view."""
    bin_x, bin_y = _binning(info)
    return (
        info.roi.width or info.width or image_size[0] * bin_x,
        info.roi.height or info.height or image_size[1] * bin_y,
    )


def _binned_size(info: Any, image_size: Size) -> Size:
    (width, height), (bin_x, bin_y) = _region(info, image_size), _binning(info)
    return width // bin_x, height // bin_y


def _floats(values: Any) -> list[float]:
    return [float(value) for value in np.ravel(values)]


def _fields(size: Size, **calibration: Any) -> dict[str, Any]:
    return {
        "width": size[0],
        "height": size[1],
        "distortion_model": "",
        "d": [],
        "k": [0.0] * 9,
        "r": [0.0] * 9,
        "p": [0.0] * 12,
        "binning_x": 0,
        "binning_y": 0,
        **calibration,
    }
