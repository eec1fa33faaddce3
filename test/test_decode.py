import array
import contextlib
import io
import struct
import zlib
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from hstr_ros.errors import HstrError
from hstr_ros.recordings.decode import decode, stamp_seconds
from hstr_ros.recordings.topic_decoder import TopicDecoder

COLOURS = np.array([[(200, 60, 40), (50, 190, 70)], [(40, 60, 210), (128, 128, 128)]], np.uint8)
CHART = COLOURS.repeat(16, 0).repeat(24, 1)
MOSAICS = [f"bayer_{order}" for order in ("rggb", "bggr", "gbrg", "grbg")]
ORDERS = ["bgr", "rgb", "bgra", "rgba", *MOSAICS]
YUV = ["yuv422", "uyvy", "yuv422_yuy2", "yuyv", "nv12", "nv21", "nv24"]
ENCODINGS = [f"{order}{bits}" for order in ORDERS for bits in (8, 16)] + YUV + ["8UC3"]


def samples(encoding):
    """The chart's planes, laid out from the encodings' definitions without OpenCV."""
    b, g, r = np.moveaxis(CHART.astype(float), 2, 0)
    if encoding in YUV:
        y = 16 + (65.481 * r + 128.553 * g + 24.966 * b) / 255
        u = 128 + (-37.797 * r - 74.203 * g + 112 * b) / 255
        v = 128 + (112 * r - 93.786 * g - 18.214 * b) / 255
        if encoding == "nv24":
            return [y, np.dstack([u, v])]
        if encoding.startswith("nv"):
            return [y, np.dstack([u, v] if encoding == "nv12" else [v, u])[::2, ::2]]
        chroma = np.where(np.arange(48) % 2, v, u)
        return [np.dstack([chroma, y] if encoding in ("yuv422", "uyvy") else [y, chroma])]
    planes = {"b": b, "g": g, "r": r, "a": 0 * b + 255}
    order = "bgr" if encoding == "8UC3" else encoding.rstrip("816")
    if order in MOSAICS:
        mosaic = np.empty_like(b)
        for index, name in enumerate(order[-4:]):
            cells = np.s_[index // 2 :: 2, index % 2 :: 2]
            mosaic[cells] = planes[name][cells]
        return [mosaic]
    return [np.dstack([planes[name] for name in order])]


def raw(encoding, padding=0, big=False, **changes):
    data = b""
    for index, plane in enumerate(samples(encoding)):
        if encoding.endswith("16"):  # the two bytes differ, so that a wrong order shows
            plane = (plane * 256 + 3).astype(">u2" if big else "<u2")
        else:
            plane = plane.round().astype(np.uint8)
        pad = b"\xaa" * padding * (2 if index and encoding == "nv24" else 1)
        rows = [row.tobytes() + pad for row in plane]
        data += b"".join(rows)
        if index == 0:
            step = len(rows[0])
    fields = {"width": 48, "height": 32, "step": step, "data": data, **changes}
    return SimpleNamespace(encoding=encoding, is_bigendian=big, **fields)


def compressed(image, suffix, declared):
    return SimpleNamespace(format=declared, data=cv2.imencode(suffix, image)[1].tobytes())


def assert_chart(image, tolerance=2):
    assert image.shape == CHART.shape and image.dtype == np.uint8 and image.flags.c_contiguous
    assert np.abs(image[8::16, 12::24].astype(int) - COLOURS).max() <= tolerance


@pytest.mark.parametrize("encoding", ENCODINGS)
@settings(derandomize=True, deadline=None, max_examples=8)
@given(padding=st.integers(0, 9), big=st.booleans())
def test_every_encoding_shows_the_same_chart(encoding, padding, big):
    image = decode(raw(encoding, padding, big))
    assert_chart(image)
    assert np.array_equal(image, decode(raw(encoding)))


def mono16(counts, encoding="mono16"):
    height, width = counts.shape
    layout = {"width": width, "height": height, "step": 2 * width, "is_bigendian": 1}
    data = counts.astype(">u2").tobytes()
    return SimpleNamespace(header=None, encoding=encoding, data=data, **layout)


GREY = np.linspace(20, 235, 64 * 48).round().reshape(48, 64)


@pytest.mark.parametrize("encoding", ["mono16", "16UC1"])
@pytest.mark.parametrize("gain", [1, 4, 16, 64, 257])
def test_any_bit_depth_gives_the_scenes_own_levels(encoding, gain):
    assert np.array_equal(decode(mono16(gain * GREY, encoding))[..., 0], GREY)


@given(st.integers(0, 50_000), st.integers(2, 60))
def test_any_range_of_counts_gives_the_scenes_contrast_steadily(black, gain):
    decoder, warmer = TopicDecoder(), GREY.copy()
    warmer[:4, :4] = 255
    first, second = (decoder.decode(mono16(black + gain * x))[0][1] for x in (GREY, warmer))
    assert first.std() > 0.45 * GREY.std() and np.array_equal(first[4:], second[4:])
    assert np.corrcoef(first[..., 0].ravel(), GREY.ravel())[0, 1] > 0.99


def test_the_levels_follow_a_drifting_sensor_in_small_steps():
    decoder = TopicDecoder()
    images = [decoder.decode(mono16(7000 + 3 * n + 4 * GREY))[0][1] for n in range(400)]
    assert np.abs(np.diff([image.mean() for image in images])).max() < 2
    assert images[-1].std() > 0.8 * images[0].std()


def test_plain_bgr8_is_not_copied():
    data = array.array("B", CHART.tobytes())
    assert np.shares_memory(decode(raw("bgr8", data=data)), np.frombuffer(data, np.uint8))


@pytest.mark.parametrize(("encoding", "step"), [("nv21", 72), ("nv24", 144)])
def test_a_step_that_counts_both_planes(encoding, step):
    assert_chart(decode(raw(encoding, step=step)))


def test_a_buffer_may_be_rounded_up():
    assert_chart(decode(raw("bgr8", data=CHART.tobytes() + bytes(100))))


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"step": 0}, "step 0"),
        ({"step": 48}, "a row takes 144"),
        ({"padding": 8, "step": 144}, "rows are 152"),
        ({"data": bytes(1000)}, "has 1000 bytes"),
        ({"data": b""}, "has 0 bytes"),
        ({"width": 0}, "0x32"),
        ({"width": 60_000, "height": 60_000}, "megapixels"),
    ],
)
def test_bad_layouts_are_named(changes, words):
    with pytest.raises(HstrError, match=words):
        decode(raw("bgr8", **changes))


def test_an_unknown_encoding_is_named():
    message = raw("bgr8")
    message.encoding = "32FC1"
    with pytest.raises(HstrError, match="32FC1"):
        decode(message)


@settings(derandomize=True, deadline=None, max_examples=400)
@given(
    encoding=st.sampled_from(ENCODINGS),
    width=st.integers(0, 6),
    height=st.integers(0, 6),
    step=st.integers(0, 50),
    spare=st.integers(-3, 3),
    rows=st.sampled_from([1, 1.5, 3]),
)
def test_any_layout_gives_its_size_or_is_refused(encoding, width, height, step, spare, rows):
    data = bytes(max(int(step * height * rows) + spare, 0))
    try:
        image = decode(raw(encoding, width=width, height=height, step=step, data=data))
    except HstrError:
        return
    assert image.shape == (height, width, 3)


@pytest.mark.parametrize(
    ("stored", "suffix", "declared"),
    [
        (CHART, ".jpg", "jpeg"),
        (CHART, ".jpg", "jpg"),
        (CHART, ".jpg", ""),
        (CHART, ".jpg", "rgb8; jpeg compressed bgr8"),
        (CHART, ".jpg", "yuv422; jpeg compressed bgr8"),
        (CHART, ".tiff", "bgr8; tiff compressed bgr8"),
        (CHART[..., ::-1], ".png", "rgb8; png compressed rgb8"),
        (CHART.astype(np.uint16) * 257, ".png", "rgb16; png compressed bgr16"),
        (samples("bgra8")[0].astype(np.uint8), ".png", "png"),
        (samples("bayer_grbg8")[0].astype(np.uint8), ".png", "bayer_grbg8; png compressed "),
    ],
)
def test_compressed_formats(stored, suffix, declared):
    assert_chart(decode(compressed(stored, suffix, declared)), tolerance=4)


@pytest.mark.parametrize(
    "declared", ["mono8; png compressed ", "bayer_rggb8; png compressed mono8"]
)
def test_compressed_grey_stays_grey(declared):
    image = decode(compressed(CHART[..., 0], ".png", declared))
    assert np.array_equal(image, CHART[..., [0, 0, 0]])


def test_a_jpeg_may_have_padding_and_its_orientation_tag_is_ignored():
    exif, stream = Image.Exif(), io.BytesIO()
    exif[0x0112] = 6
    Image.fromarray(CHART[..., ::-1]).save(stream, "JPEG", quality=95, exif=exif)
    assert_chart(decode(SimpleNamespace(format="jpeg", data=stream.getvalue() + bytes(64))), 4)


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tiff"])
@settings(derandomize=True, deadline=None, max_examples=40)
@given(share=st.floats(0, 0.9))
def test_truncated_files_are_refused(suffix, share):
    noise = np.random.default_rng(0).integers(0, 255, CHART.shape, np.uint8)
    message = compressed(noise, suffix, suffix[1:])
    message.data = message.data[: int(share * len(message.data))]
    with pytest.raises(HstrError, match="truncated|damaged"):
        decode(message)


def photograph(suffix):
    noise = np.random.default_rng(0).integers(0, 255, (24, 32, 3), np.uint8)
    return compressed(cv2.resize(noise, (128, 96)), suffix, suffix[1:])


@pytest.mark.parametrize("suffix", [".jpg", ".png"])
@given(share=st.floats(0.1, 0.8), lost=st.integers(600, 1000), zeros=st.booleans())
def test_a_file_that_lost_a_packet_is_refused(suffix, share, lost, zeros):
    message = photograph(suffix)
    at = int(share * len(message.data))
    message.data = message.data[:at] + bytes(lost * zeros) + message.data[at + lost :]
    with pytest.raises(HstrError, match="damaged"):
        decode(message)


def test_a_truncated_jpeg_that_the_driver_closed_is_refused():
    message = photograph(".jpg")
    message.data = message.data[:3000] + message.data[-2:]
    with pytest.raises(HstrError, match="damaged"):
        decode(message)


@pytest.mark.parametrize("padding", [2, 12, 300])
def test_a_usb_camera_may_pad_its_jpegs(padding):
    message = photograph(".jpg")
    # OpenCV reads a padded one, and its libjpeg may enlarge the colour planes in another way.
    clean = cv2.imdecode(np.frombuffer(message.data, np.uint8), cv2.IMREAD_COLOR)
    message.data = message.data[:-2] + bytes(padding) + message.data[-2:]
    assert cv2.PSNR(decode(message), clean) > 45


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tiff"])
@given(changes=st.dictionaries(st.integers(0, 700), st.integers(0, 255), max_size=4))
def test_any_header_gives_a_picture_or_is_refused(suffix, changes):
    data = bytearray(photograph(suffix).data)
    for at, value in changes.items():
        data[at] = value
    with contextlib.suppress(HstrError):
        assert decode(SimpleNamespace(format="", data=data)).shape[2] == 3


def test_a_thumbnail_does_not_hide_truncation():
    data = compressed(CHART, ".jpg", "").data
    thumbnail = b"\xff\xe5" + struct.pack(">H", len(data) + 2) + data
    with pytest.raises(HstrError, match="truncated"):
        decode(SimpleNamespace(format="jpeg", data=data[:2] + thumbnail + data[2:-20]))


@pytest.mark.parametrize("side", [9000, 11_000, 60_000])
def test_a_huge_picture_is_refused_by_its_header(side, monkeypatch):
    png = compressed(CHART, ".png", "").data
    chunk = b"IHDR" + struct.pack(">II", side, side) + png[24:29]
    png = png[:12] + chunk + struct.pack(">I", zlib.crc32(chunk)) + png[33:]
    jpeg = compressed(CHART, ".jpg", "").data
    at = jpeg.index(b"\xff\xc0") + 5
    jpeg = jpeg[:at] + struct.pack(">HH", side, side) + jpeg[at + 4 :]
    monkeypatch.setattr(cv2, "imdecode", lambda *_: pytest.fail("it was decoded"))
    for data in (png, jpeg):
        with pytest.raises(HstrError, match="megapixels"):
            decode(SimpleNamespace(format="", data=data))


def test_stamp_seconds():
    assert stamp_seconds(SimpleNamespace(stamp=SimpleNamespace(sec=3, nanosec=250_000_000))) == 3.25
