"""Between FFmpeg's frames and 8-bit BGR arrays."""

from __future__ import annotations

from fractions import Fraction
from typing import Any

import av
import av.filter
import cv2
import numpy as np

from hstr_ros.core.images import Size, size_of
from hstr_ros.recordings.levels import Levels, tone_map

# What `to_frame` makes, stated in the stream so that no player has to guess.
COLOUR_TAGS = {
    "colorspace": "smpte170m",
    "color_range": "tv",
    "color_primaries": "bt709",
    "color_trc": "iec61966-2-1",
}
_MATRICES = {1: "bt709", 4: "fcc", 5: "bt601", 6: "bt601", 7: "smpte240m", 9: "bt2020"}
_HDR_CURVES = {16: "pq", 18: "hlg"}
_ACCURATE = "bilinear+accurate_rnd+full_chroma_int"  # the default is one grey level too dark


class Converter:
    """Turns one stream's frames into what a player shows.

    It follows the rotation or mirror tag, the shape of the pixels, interlacing, the colour matrix
    and range, and HDR.
    """

    def __init__(self, codec: Any, pixel_aspect: Fraction | None = None) -> None:
        self._codec, self._pixel_aspect = codec, pixel_aspect
        self._levels = Levels()
        self._layout: tuple[Any, ...] = ()

    def __call__(self, frame: Any) -> np.ndarray:
        layout = frame.width, frame.height, frame.format.name, frame.interlaced_frame
        if layout != self._layout:
            self._layout, self._graph = layout, self._make_graph(frame)
        self._graph.push(frame)
        image = np.ascontiguousarray(self._graph.pull().to_ndarray())
        if image.ndim == 2:
            return cv2.cvtColor(self._levels.to_8_bits(image), cv2.COLOR_GRAY2BGR)
        return tone_map(image, self._hdr) if self._hdr else image

    def _make_graph(self, frame: Any) -> Any:
        self._hdr = _HDR_CURVES.get(self._codec.color_trc)
        aspect = self._pixel_aspect or self._codec.sample_aspect_ratio or 1
        width, height = round(frame.width * max(aspect, 1)), round(frame.height / min(aspect, 1))
        # Players take an untagged stream for BT.709 from 720p up, and for BT.601 below.
        is_hd = frame.height >= 720 and not frame.format.name.startswith("yuvj")
        matrix = _MATRICES.get(frame.colorspace, "bt709" if is_hd else "bt601")
        sensor = frame.format.name.startswith("gray16")
        filters = [
            *[("field", "top")] * frame.interlaced_frame,
            ("scale", f"{width}:{height}:flags={_ACCURATE}:in_color_matrix={matrix}"),
            ("format", "gray16le" if sensor else "rgb48le" if self._hdr else "bgr24"),
            *_orientation(frame),
            ("buffersink", None),
        ]
        graph = av.filter.Graph()
        last = graph.add_buffer(None, frame.width, frame.height, frame.format, None, Fraction(1))
        for name, arguments in filters:
            last.link_to(last := graph.add(name, arguments))
        graph.configure()
        return graph


def _orientation(frame: Any) -> list[tuple[str, str | None]]:
    """The filters that apply the frame's display matrix, to the nearest quarter turn."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    a, b, _, c, d = (1, 0, 0, 0, 1) if matrix is None else np.frombuffer(matrix, np.int32)[:5]
    filters: list[tuple[str, str | None]] = []
    if abs(b) > abs(a):
        filters, a, d = [("transpose", "cclock_flip")], c, b
    return filters + [(name, None) for name, sign in (("hflip", a), ("vflip", d)) if sign < 0]


def even(size: Size) -> Size:
    """The size at which H.264 can hold a picture."""
    return size[0] + size[0] % 2, size[1] + size[1] % 2


def to_frame(image: np.ndarray, size: Size) -> Any:
    """The image as a frame of an even `size`. An odd last row or column is repeated."""
    if even(size_of(image)) != size:
        image = cv2.resize(image, size, interpolation=cv2.INTER_AREA)
    elif size_of(image) != size:
        width, height = size_of(image)
        image = cv2.copyMakeBorder(image, 0, height % 2, 0, width % 2, cv2.BORDER_REPLICATE)
    planes: Any = cv2.cvtColor(image, cv2.COLOR_BGR2YUV_I420)
    return av.VideoFrame.from_ndarray(planes, "yuv420p")
