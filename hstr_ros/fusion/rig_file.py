"""The rig file: what `hstr adapt` measured of a rig, as YAML that people can read and edit."""

from __future__ import annotations

import difflib
import math
import posixpath
import reprlib
from dataclasses import replace
from pathlib import Path
from typing import Any, Sequence

import cv2
import numpy as np
import yaml

from hstr_ros.core.colour import ColourMatch
from hstr_ros.core.images import Size
from hstr_ros.core.optics import MAX_BLUR
from hstr_ros.errors import HstrError
from hstr_ros.fusion.rig import Rig, RigCamera

FORMAT = 1
MAX_BYTES = 2**16  # sixteen cameras take a tenth of this
FILE_NAME = "rig.yaml"

_CHANNELS = "blue", "green", "red"
_HEADER = """\
# A rig for hstr_ros. Give it to the launch file as rig:=PATH.
#   size, low_size  [width, height] in pixels
#   blur            the low camera's: 0 is an ideal reduction, and 1.25 a bare sensor
#   homography      this camera's pixels to the low camera's, row by row
#   clock_offset    seconds by which its stamps are ahead of the low camera's
#   colour          for each channel, {its level: the low camera's}, joined by straight lines
"""


def save_rig(rig: Rig, path: str | Path) -> None:
    cameras = {
        name: {
            "size": list(map(int, camera.size)),
            "homography": [
                [float(f"{value:.7g}") for value in row]
                for row in camera.homography / (camera.homography[2, 2] or 1)
            ],
            "clock_offset": round(float(camera.clock_offset), 4),
            "colour": {
                "saturation": round(float(camera.colour.saturation), 3),
                **dict(zip(_CHANNELS, map(_points, camera.colour.table[0].T))),
            },
        }
        for name, camera in rig.cameras.items()
    }
    values = {
        "format": FORMAT,
        "low_size": list(map(int, rig.low_size)),
        "blur": round(float(rig.blur), 2),
        "cameras": cameras,
    }
    text = yaml.safe_dump(values, sort_keys=False, default_flow_style=None, width=100)
    Path(path).write_text(_HEADER + text, "utf-8")


def load_rig(path: str | Path) -> Rig:
    """`path` is a rig file, or the folder that `hstr adapt` wrote."""
    path = Path(path).expanduser()
    path = path / FILE_NAME if path.is_dir() else path
    remedy = f"name the {FILE_NAME} that `hstr adapt` wrote"
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise HstrError(f"cannot read {path} ({error.strerror}): {remedy}") from None
    if len(data) > MAX_BYTES:
        raise HstrError(f"{path} is over {MAX_BYTES // 1024} kB, so it is no rig file: {remedy}")
    try:
        values = yaml.safe_load(data)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        cause = f"line {mark.line + 1}: {vars(error)['problem']}" if mark else "it is not text"
        raise HstrError(
            f"{path} is not YAML ({cause}): correct it, indent with spaces, and save it as UTF-8"
        ) from None
    try:
        return _rig(values)
    except HstrError as error:
        raise HstrError(f"{path}: {error}") from None


def camera_name(topic: str) -> str:
    """The name that a node's `references` has for a topic: zoom for /zoom/image_raw/compressed."""
    name = topic.strip("/")
    name = posixpath.dirname(name) if name.endswith("/compressed") else name
    folder, last = posixpath.split(name)
    return folder if folder and last.startswith("image") else name


def match_cameras(rig: Rig, names: Sequence[str]) -> Rig:
    """The rig with its cameras under `names`, which are a node's cameras or a bag's topics.

    Namespaces may differ, and a rig's only camera goes by any name. Others are left out.
    """

    def shared(name: str, key: str) -> int:
        tails = [camera_name(each).split("/")[::-1] for each in (name, key)]
        return len(posixpath.commonprefix(tails)) + (name == key)  # type: ignore[arg-type]

    if len(names) == len(rig.cameras) == 1:
        return replace(rig, cameras=dict(zip(names, rig.cameras.values())))
    fits = {(name, key): shared(name, key) for name in names for key in rig.cameras}
    cameras = {
        name: rig.cameras[key]
        for (name, key), fit in fits.items()
        if fit and sum(fits[n, k] >= fit for n, k in fits if n == name or k == key) == 1
    }
    if names and not cameras:
        raise HstrError(
            f"the rig file has the cameras {', '.join(rig.cameras)}, not {', '.join(names)}: "
            "rename them in the file"
        )
    return replace(rig, cameras=cameras)


def _points(curve: np.ndarray) -> dict[int, int]:
    """Few points whose straight lines stay within about a level of the curve."""
    line = np.column_stack([np.arange(256), curve]).astype(np.int32)
    return {int(x): int(y) for x, y in cv2.approxPolyDP(line, 0.9, closed=False)[:, 0]}


def _rig(values: Any) -> Rig:
    if isinstance(values, dict) and str(values.get("format", FORMAT)) != str(FORMAT):
        raise _bad("format", values["format"], f"this hstr_ros reads {FORMAT}; update it")
    values = _keys(values, "the file", ("format", "low_size", "cameras"), {"blur": 0})
    cameras = values["cameras"]
    if not isinstance(cameras, dict) or not cameras:
        raise _bad(
            "cameras", cameras, "indent each camera's name under it, and its keys under that"
        )
    return Rig(
        _size(values["low_size"], "low_size"),
        _number(values["blur"], "blur", 0, MAX_BLUR),
        {str(name): _camera(camera, f"cameras.{name}") for name, camera in cameras.items()},
    )


def _camera(values: Any, where: str) -> RigCamera:
    values = _keys(values, where, ("size", "homography"), {"clock_offset": 0, "colour": {}})
    same = {channel: {0: 0, 255: 255} for channel in _CHANNELS}
    colour = _keys(values["colour"], f"{where}.colour", (), {"saturation": 1, **same})
    curves = [_curve(colour[channel], f"{where}.colour.{channel}") for channel in _CHANNELS]
    saturation = _number(colour["saturation"], f"{where}.colour.saturation", 0, 4)
    return RigCamera(
        _size(values["size"], f"{where}.size"),
        _homography(values["homography"], f"{where}.homography"),
        ColourMatch(saturation, np.stack(curves, axis=1)[None]),
        _number(values["clock_offset"], f"{where}.clock_offset", -1e10, 1e10),
    )


def _keys(values: Any, where: str, needed: Sequence[str], defaults: dict[str, Any]) -> Any:
    """`values` over `defaults`. A key with nothing after it counts as absent."""
    known = [*needed, *defaults]
    if not isinstance(values, dict):
        raise _bad(where, values, f"write {', '.join(known)} in it, as `key: value` on each line")
    for key in values:
        if key not in known:
            close = difflib.get_close_matches(str(key).lower(), known, 1)
            raise HstrError(f"{where} has no key {key!r}: use {', '.join(close or known)}")
    for key in needed:
        if values.get(key) is None:
            raise HstrError(f"{where} lacks {key}: add it, or run `hstr adapt` again")
    return {**defaults, **{key: value for key, value in values.items() if value is not None}}


def _homography(rows: Any, where: str) -> np.ndarray:
    if not _is_list(rows, 3) or not all(_is_list(row, 3) for row in rows):
        raise _bad(where, rows, "write three rows of three numbers, such as `- [0.25, 0, 0]`")
    matrix = np.array([[_number(value, where, -1e9, 1e9) for value in row] for row in rows])
    if not np.linalg.cond(matrix) < 1e12:
        raise HstrError(f"{where} cannot be inverted: correct it, or run `hstr adapt` again")
    return matrix


def _curve(points: Any, where: str) -> np.ndarray:
    if not isinstance(points, dict) or len(points) < 2:
        raise _bad(where, points, "write two points or more, such as {0: 0, 255: 255}")
    pairs = sorted([_number(level, where, 0, 255) for level in pair] for pair in points.items())
    levels, results = np.transpose(pairs)
    return np.rint(np.interp(np.arange(256), levels, results)).astype(np.uint8)


def _size(value: Any, where: str) -> Size:
    if _is_list(value, 2):
        width, height = (_number(side, where, 1, 2**16) for side in value)
        if not width % 1 and not height % 1:
            return int(width), int(height)
    raise _bad(where, value, "write whole pixels, such as [640, 480]")


def _number(value: Any, where: str, least: float, most: float) -> float:
    try:  # to YAML, 1e-5 is text
        number = float(value) if type(value) in (int, float, str) else math.nan
    except (ValueError, OverflowError):
        number = math.nan
    if not least <= number <= most:
        raise HstrError(f"{where} has {reprlib.repr(value)}: use a number, {least:g} to {most:g}")
    return number


def _is_list(value: Any, length: int) -> bool:
    return isinstance(value, list) and len(value) == length


def _bad(where: str, value: Any, remedy: str) -> HstrError:
    short = reprlib.Repr()
    short.maxlevel = 2
    return HstrError(f"{where} is {'empty' if value is None else short.repr(value)}: {remedy}")
