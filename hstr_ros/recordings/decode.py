"""Image and CompressedImage messages, from rclpy or from a bag, as 8-bit BGR arrays."""

from __future__ import annotations

import io
import re
import warnings
from typing import Any, NamedTuple

import cv2
import numpy as np
import simplejpeg
from PIL import Image

from hstr_ros.core.images import MAX_PIXELS, check_size
from hstr_ros.errors import HstrError
from hstr_ros.recordings.levels import Levels


class Packed(NamedTuple):
    """An encoding that keeps each pixel's samples together."""

    channels: int
    sample_bytes: int
    to_bgr: int | None


_ORDERS = {
    "bgr": (3, None),
    "rgb": (3, cv2.COLOR_RGB2BGR),
    "bgra": (4, cv2.COLOR_BGRA2BGR),
    "rgba": (4, cv2.COLOR_RGBA2BGR),
    "mono": (1, cv2.COLOR_GRAY2BGR),
    # OpenCV names a mosaic by its second row, ROS by its first.
    "bayer_rggb": (1, cv2.COLOR_BayerBG2BGR),
    "bayer_bggr": (1, cv2.COLOR_BayerRG2BGR),
    "bayer_gbrg": (1, cv2.COLOR_BayerGR2BGR),
    "bayer_grbg": (1, cv2.COLOR_BayerGB2BGR),
}
PACKED = {
    **{
        f"{order}{bits}": Packed(channels, bits // 8, code)
        for order, (channels, code) in _ORDERS.items()
        for bits in (8, 16)
    },
    "uyvy": Packed(2, 1, cv2.COLOR_YUV2BGR_UYVY),
    "yuyv": Packed(2, 1, cv2.COLOR_YUV2BGR_YUY2),
}
# A luma plane, then interleaved chroma: how many of the luma's rows the whole image takes.
PLANAR = {"nv12": 1.5, "nv21": 1.5, "nv24": 3.0}
# OpenCV's type names say nothing of order. They come from arrays, so OpenCV's order is meant.
ALIASES = {
    "yuv422": "uyvy",
    "yuv422_yuy2": "yuyv",
    "8uc1": "mono8",
    "8uc3": "bgr8",
    "8uc4": "bgra8",
    "16uc1": "mono16",
    "16uc3": "bgr16",
}

# Limited-range BT.601, as OpenCV uses for the subsampled YUV encodings.
_YUV_GAINS = np.array([[1.164, 2.018, 0], [1.164, -0.391, -0.813], [1.164, 0, 1.596]])
_YUV_TO_BGR = np.column_stack([_YUV_GAINS, -_YUV_GAINS @ (16, 128, 128)])

_CODECS = ("JPEG", "PNG", "TIFF", "BMP", "PPM")
_END_MARKS = {"JPEG": b"\xff\xd9", "MPO": b"\xff\xd9", "PNG": b"IEND\xaeB`\x82"}
_JPEG_DAMAGE = re.compile("Corrupt|Premature|Inconsistent|marker")


def stamp_seconds(header: Any) -> float:
    return header.stamp.sec + header.stamp.nanosec * 1e-9


def decode(message: Any, levels: Levels | None = None) -> np.ndarray:
    """The message's picture. Unpadded bgr8 shares the message's memory, and may be read-only.

    The 16-bit frames of one camera share their `levels`. `TopicDecoder` sees to that.
    """
    if hasattr(message, "format"):
        return decompress(bytes(message.data), message.format, levels)
    encoding = message.encoding.lower()
    encoding = ALIASES.get(encoding, encoding)
    if encoding not in PACKED and encoding not in PLANAR:
        raise HstrError(
            f"unknown image encoding {message.encoding!r}: set the camera driver to "
            "bgr8, rgb8, mono8, mono16, a Bayer encoding, uyvy, yuyv, nv12, nv21 or nv24"
        )
    check_size((message.width, message.height), "the image")
    odd_width, odd_height = message.width % 2, message.height % 2
    if (encoding in ("uyvy", "yuyv") and odd_width) or (
        encoding in ("nv12", "nv21") and (odd_width or odd_height)
    ):
        raise HstrError(
            f"a {message.encoding} image cannot be {message.width}x{message.height}, since "
            "neighbouring pixels share their colour: set the camera to an even size"
        )
    if encoding in PLANAR:
        return _decode_planar(message, encoding)
    return _decode_packed(message, PACKED[encoding], levels)


def decompress(data: bytes, declared: str = "", levels: Levels | None = None) -> np.ndarray:
    """The picture in an image file's bytes. `declared` is a CompressedImage's format field."""
    pixels = _pixels(data, _check_compressed(data, declared))
    channels = pixels.shape[2] if pixels.ndim == 3 else 1
    if pixels.dtype not in (np.uint8, np.uint16) or channels not in (1, 3, 4):
        raise HstrError(
            f"the compressed image has {channels} channels of {pixels.dtype}: "
            "use 8 or 16 bits of grey or colour"
        )
    # As in "rgb8; jpeg compressed bgr8". With no stored order, only a mosaic is not plain.
    source, _, codec = declared.lower().partition(";")
    stored = codec.partition("compressed")[2].strip()
    layout = PACKED.get(stored or (source if source.startswith("bayer") else ""))
    if layout is None or layout.channels != channels:
        layout = PACKED[ALIASES[f"8uc{channels}"]]
    return _to_bgr(pixels, layout, levels)


def _pixels(data: bytes, header: Image.Image) -> np.ndarray:
    damaged = "the compressed image is damaged{}: check the camera's link and the driver"
    # OpenCV and Pillow ignore libjpeg's warnings, and show grey or noise for what is lost.
    if header.format in ("JPEG", "MPO") and header.mode in ("L", "RGB"):
        try:
            return simplejpeg.decode_jpeg(data, "GRAY" if header.mode == "L" else "BGR")
        except ValueError as error:
            if _JPEG_DAMAGE.search(str(error)) and not _is_padding(data, str(error)):
                raise HstrError(damaged.format(f" ({error})")) from None
    try:
        header.verify()  # OpenCV would allocate whatever length a PNG's damaged chunk claims
        pixels = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    except (cv2.error, OSError, SyntaxError, IndexError):
        pixels = None
    if pixels is None:
        raise HstrError(damaged.format(""))
    return pixels


def _is_padding(data: bytes, warning: str) -> bool:
    """Many USB cameras leave a few bytes before a good frame's markers, or zeros before its end."""
    found = re.search(r"(\d+) extraneous bytes", warning)
    count = int(found[1]) if found else 0
    return 0 < count < 8 or (0 < count <= 512 and bytes(count) + _END_MARKS["JPEG"] in data)


def _check_compressed(data: bytes, declared: str) -> Image.Image:
    """Judge the file by its header, before its pixels take any memory."""
    stream = io.BytesIO(data)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Pillow's own size limit lies above ours
            header = Image.open(stream, formats=_CODECS)
    except Image.DecompressionBombError:
        raise HstrError(
            f"the compressed image is too large: use at most {MAX_PIXELS // 10**6} megapixels"
        ) from None
    except (OSError, ValueError):
        label = f" (format {declared!r})" if declared else ""
        raise HstrError(
            f"the compressed image{label} is damaged or of an unknown kind: use JPEG, PNG or TIFF"
        ) from None
    check_size(header.size, "the compressed image")
    # OpenCV may fill the rest of a truncated file with grey. The search starts after the
    # header, which can hold a whole thumbnail.
    end = _END_MARKS.get(header.format or "")
    if end and data.find(end, stream.tell()) < 0:
        raise HstrError(
            f"the {header.format} image is truncated after {len(data)} bytes: "
            "check the camera's link and the driver's buffer size"
        )
    return header


def _rows(message: Any, count: int, step: int, used: int) -> np.ndarray:
    """The data as `count` rows of `step` bytes, of which the first `used` are pixels."""
    data = np.frombuffer(message.data, np.uint8)
    name = f"the {message.width}x{message.height} {message.encoding} image"
    if step < used:
        raise HstrError(f"{name} has step {step}, but a row takes {used} bytes: fix the driver")
    spare = data.size - count * step
    if spare < 0:
        raise HstrError(
            f"{name} has {data.size} bytes, but step {step} needs {count * step}: "
            "check the camera's link and the driver"
        )
    # Drivers may round a buffer up, but the same surplus on every row is undeclared padding.
    if spare and spare % count == 0:
        raise HstrError(
            f"{name} has step {step}, but its rows are {data.size // count} bytes: fix the driver"
        )
    return data[: count * step].reshape(count, step)


def _decode_packed(message: Any, layout: Packed, levels: Levels | None) -> np.ndarray:
    used = message.width * layout.channels * layout.sample_bytes
    samples = np.ascontiguousarray(_rows(message, message.height, message.step, used)[:, :used])
    if layout.sample_bytes == 2:
        samples = samples.view(">u2" if message.is_bigendian else "<u2")
        samples = samples.astype(np.uint16, copy=False)
    return _to_bgr(samples.reshape(message.height, message.width, layout.channels), layout, levels)


def _decode_planar(message: Any, encoding: str) -> np.ndarray:
    width, height, step = message.width, message.height, message.step
    if step == width * PLANAR[encoding] and len(message.data) == step * height:
        step = width  # some drivers count both planes in the step
    rows = _rows(message, int(height * PLANAR[encoding]), step, width)
    if encoding == "nv24":
        chroma = rows[height:].reshape(height, 2 * step)[:, : 2 * width]
        yuv = np.dstack([rows[:height, :width], chroma.reshape(height, width, 2)])
        return cv2.transform(yuv, _YUV_TO_BGR)
    code = cv2.COLOR_YUV2BGR_NV21 if encoding == "nv21" else cv2.COLOR_YUV2BGR_NV12
    return cv2.cvtColor(rows[:, :width], code)


def _to_bgr(pixels: np.ndarray, layout: Packed, levels: Levels | None) -> np.ndarray:
    if pixels.dtype == np.uint16:
        pixels = (levels or Levels()).to_8_bits(pixels)
    return pixels if layout.to_bgr is None else cv2.cvtColor(pixels, layout.to_bgr)
