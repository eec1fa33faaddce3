"""Videos, folders of frames, photographs and video packets: each read as a player shows it."""

import struct
from fractions import Fraction
from types import SimpleNamespace

import av
import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps
from video_support import packets, write_video

from hstr_ros.errors import HstrError
from hstr_ros.recordings.ffmpeg.files import VideoWriter
from hstr_ros.recordings.ffmpeg.packets import H264Encoder, PacketDecoder
from hstr_ros.recordings.photographs import read_image, write_image
from hstr_ros.recordings.topic_decoder import TopicDecoder
from hstr_ros.recordings.video import Video, open_videos, read_frames

GROUND = cv2.resize(np.random.default_rng(0).integers(40, 216, (4, 20, 3), "u1"), (320, 64))
PAN = [GROUND[:, 4 * index : 4 * index + 96].copy() for index in range(24)]
COLOUR = 40, 60, 200


def flat(level, size=(32, 24)):
    return np.full((size[1], size[0], 3), level, np.uint8)


def stamps(video, *span):
    return [stamp for stamp, _ in video.read(*span)]


def folder(path, names):
    path.mkdir()
    for name in names:
        cv2.imwrite(str(path / f"{name}.png"), flat(0))
    return path


def test_a_folder_is_read_in_natural_order(tmp_path):
    for number in (10, 2, 1):
        cv2.imwrite(str(tmp_path / f"frame{number}.PNG"), flat(number))
    (tmp_path / "notes.txt").write_text("not a frame")
    (tmp_path / "._frame1.png").write_text("nor this")
    assert [frame[0, 0, 0] for frame in read_frames(tmp_path)] == [1, 2, 10]


@pytest.mark.parametrize(
    "names, expected",
    [
        (["cam2_07", "cam2_08", "cam2_10"], [0, 1 / 30, 0.1]),
        (["a", "b", "c"], [0, 1 / 30, 2 / 30]),
        ([1403715273262142976, 1403715273312143104], [0, 0.05]),
        (["1305031102.9", "1305031102.975", "1305031103.1"], [0, 0.075, 0.2]),
    ],
)
def test_a_folders_stamps_come_from_its_names(tmp_path, names, expected):
    assert stamps(Video(folder(tmp_path / "a", names))) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("names", [range(0, 21, 4), range(1, 7)])
def test_a_reference_folder_follows_the_low_one(tmp_path, names):
    (tmp_path / "rate.txt").write_bytes(b"\xef\xbb\xbf20\r\n")
    paths = folder(tmp_path / "low", range(21)), folder(tmp_path / "sharp", names)
    assert stamps(open_videos(paths)[1]) == pytest.approx(np.arange(6) / 5)
    assert stamps(open_videos(paths, [10])[1]) == pytest.approx(np.arange(6) / 2.5)


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".ts", ".flv"])
def test_stamps_are_the_files_own_from_any_start(tmp_path, suffix):
    times = (np.cumsum([0, 0.1, 0.5, 0.2] * 6 + np.full(24, 0.1)) - 0.1).tolist()
    video = Video(write_video(tmp_path / f"a{suffix}", PAN, stamps=times, g="4"))
    assert stamps(video) == pytest.approx(times, abs=1e-3)
    assert stamps(video, 5.05, 6.55) == pytest.approx(
        [t for t in times if 5.05 < t < 6.55], abs=1e-3
    )
    assert not video.warnings()


def test_a_bare_stream_has_the_rate_in_its_headers(tmp_path):
    (tmp_path / "a.h264").write_bytes(b"".join(data for _, data in packets(PAN, "h264")))
    assert stamps(Video(tmp_path / "a.h264")) == pytest.approx(np.arange(24) / 30)


def test_reordered_frames_in_an_avi_come_evenly(tmp_path):
    with av.open(str(tmp_path / "a.avi"), "w") as container:
        stream = container.add_stream("libx264", 30, options={"x264-params": "b-adapt=0"})
        for frame in [*(av.VideoFrame.from_ndarray(x, "bgr24") for x in PAN[:9]), None]:
            container.mux(stream.encode(frame))
    assert stamps(Video(tmp_path / "a.avi")) == pytest.approx(np.arange(9) / 30)


@pytest.mark.parametrize("turns", range(4))
@pytest.mark.parametrize("mirror", [1, -1])
def test_the_display_matrix_is_applied(tmp_path, turns, mirror):
    path = write_video(tmp_path / "a.mp4", PAN[:2])
    # A row (x, y) times the matrix is the place on the screen, so this turns clockwise.
    matrix = np.diag([mirror, 1]) @ np.linalg.matrix_power([[0, 1], [-1, 0]], turns)
    (a, b), (c, d), data = *(65536 * matrix), bytearray(path.read_bytes())
    at = data.index(b"tkhd") + 44
    data[at : at + 20] = struct.pack(">5i", a, b, 0, c, d)
    path.write_bytes(data)
    for frame, source in zip(read_frames(path), PAN):
        assert cv2.PSNR(frame, np.rot90(source[:, ::mirror], -turns).copy()) > 32


@pytest.mark.parametrize(
    "aspect, shape", [(Fraction(4, 3), (64, 128)), (Fraction(1, 2), (128, 96))]
)
def test_pixels_come_out_square(tmp_path, aspect, shape):
    path = write_video(tmp_path / "a.mp4", PAN[:1], aspect=aspect)
    assert next(read_frames(path)).shape[:2] == shape


@pytest.mark.parametrize(
    "red, blue, full, height, tags",
    [
        (0.2126, 0.0722, False, 32, {"colorspace": "bt709"}),
        (0.2126, 0.0722, True, 32, {"colorspace": "bt709", "color_range": "pc"}),
        (0.299, 0.114, False, 720, {"colorspace": "smpte170m"}),
        (0.299, 0.114, False, 32, {}),
        (0.2126, 0.0722, False, 720, {}),
    ],
)
def test_colours_follow_the_matrix_and_the_range(tmp_path, red, blue, full, height, tags):
    luma = np.dot(COLOUR, (blue, 1 - red - blue, red))
    u, v = (COLOUR[0] - luma) / (2 - 2 * blue), (COLOUR[2] - luma) / (2 - 2 * red)
    values = (
        (luma, 128 + u, 128 + v) if full else (16 + 0.859 * luma, 128 + 0.878 * u, 128 + 0.878 * v)
    )
    frame = av.VideoFrame(32, height, "yuv420p")
    for plane, value in zip(frame.planes, values):
        plane.update(bytes([round(value)]) * plane.buffer_size)
    image = next(read_frames(write_video(tmp_path / "a.mp4", [frame], **tags)))
    assert image[8, 8].tolist() == pytest.approx(COLOUR, abs=2)


@pytest.mark.parametrize("curve, white", [("smpte2084", 0.58), ("arib-std-b67", 0.75)])
def test_hdr_paper_white_comes_out_near_white(tmp_path, curve, white):
    tags = {"color_trc": curve, "color_primaries": "bt2020", "colorspace": "bt2020nc"}
    frames = [flat(round(255 * white)), flat(255)]
    paper, peak = read_frames(write_video(tmp_path / "a.mp4", frames, pixels="yuv420p10le", **tags))
    assert 215 < paper.mean() < 235 < peak.mean()


def test_an_interlaced_video_shows_no_combing(tmp_path):
    combed = flat(60)
    combed[1::2] = 200
    frame = next(read_frames(write_video(tmp_path / "a.mp4", [combed] * 2, flags="+ildct+ilme")))
    assert frame.shape == combed.shape and frame.std() < 3


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
def test_a_cut_video_gives_its_frames_and_their_count(tmp_path, suffix):
    path = write_video(tmp_path / f"a{suffix}", PAN, g="1")
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    video = Video(path)
    frames = [image for _, image in video.read()]
    assert 10 < len(frames) < 20 and min(map(cv2.PSNR, frames, PAN)) > 32
    assert f"{len(frames)} of 24 frames" in video.warnings()[0]


def test_bad_sources_are_named(tmp_path):
    with pytest.raises(HstrError, match="holds no images"):
        read_frames(tmp_path)
    with pytest.raises(HstrError, match="does not exist"):
        read_frames(tmp_path / "a.mp4")
    for name in ("a.mp4", "b.png"):
        (tmp_path / name).write_text("nonsense")
    with pytest.raises(HstrError, match="not a readable video"):
        read_frames(tmp_path / "a.mp4")
    with pytest.raises(HstrError, match="b.png"):
        list(read_frames(tmp_path))


def test_a_written_video_keeps_times_and_colours_through_odd_and_changing_sizes(tmp_path):
    path = tmp_path / "50% of %d.mp4"
    with VideoWriter(path, 30) as video:
        for stamp, size in (1e9, (33, 25)), (1e9 + 0.25, (33, 25)), (5, (64, 48)), (5.1, (8, 8)):
            video.write(flat(COLOUR, size), stamp)
    times, frames = zip(*Video(path).read())
    assert times == pytest.approx([0, 0.25, 0.25 + 1 / 30, 0.35 + 1 / 30], abs=1e-4)
    assert np.shape(frames) == (4, 26, 34, 3) and np.abs(np.subtract(frames, COLOUR)).max() <= 2
    assert path.read_bytes().index(b"moov") < path.read_bytes().index(b"mdat")


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_photograph_is_upright_and_keeps_its_date_and_position(tmp_path, suffix, orientation):
    exif, source, out = Image.Exif(), tmp_path / f"a{suffix}", tmp_path / f"b{suffix}"
    exif.update({274: orientation, 34665: {36867: "2024:05:06 07:08:09"}, 34853: {1: "N", 6: 12.5}})
    Image.fromarray(PAN[0]).save(source, exif=exif.tobytes(), quality=95)
    upright = np.array(ImageOps.exif_transpose(Image.open(source)))[..., ::-1].copy()
    assert cv2.PSNR(read_image(source), upright) > 40
    write_image(out, upright, source)
    kept = Image.open(out).getexif()
    assert 274 not in kept and kept.get_ifd(34853) == {1: "N", 6: 12.5}
    assert kept.get_ifd(34665) == {36867: "2024:05:06 07:08:09"}


@pytest.fixture(scope="module", params=[("h264", 0), ("h264", 2), ("hevc", 0), ("hevc", 2)])
def stream(request):
    return *request.param, packets(PAN, request.param[0], 8, request.param[1])


def decoded(codec, numbered):
    decoder = PacketDecoder(codec)
    pictures = [each for number, data in numbered for each in decoder.decode(data, number)]
    return dict(pictures + decoder.flush())


def test_packets_give_every_frame_in_order(stream):
    pictures = decoded(stream[0], stream[2])
    assert list(pictures) == list(range(24)) and min(map(cv2.PSNR, pictures.values(), PAN)) > 32


@pytest.mark.parametrize("lost", [0, 1, 4, 7, 8, 9])
def test_a_lost_packet_costs_frames_until_the_next_key_frame(stream, lost):
    codec, b_frames, numbered = stream
    pictures = decoded(codec, numbered[:lost] + numbered[lost + 1 :])
    assert set(pictures) >= {n for n, _ in numbered[:lost] + numbered[lost // 8 * 8 + 8 :]}
    if (codec, b_frames) != ("hevc", 2):
        assert min(cv2.PSNR(image, PAN[number]) for number, image in pictures.items()) > 32


@settings(max_examples=30)
@given(st.integers(1, 7), st.binary(max_size=40), st.integers(0, 60))
def test_a_damaged_packet_does_no_harm_after_the_next_key_frame(stream, index, junk, at):
    numbered = list(stream[2])
    numbered[index] = index, numbered[index][1][:at] + junk
    pictures = decoded(stream[0], numbered)
    assert min(cv2.PSNR(pictures[number], PAN[number]) for number in range(8, 24)) > 32


def test_the_live_encoder_has_no_delay_and_can_be_joined_at_each_key_frame():
    encoder, decoder, seen = H264Encoder((47, 32), 10, 500_000), TopicDecoder(), []
    for number, image in enumerate(PAN):
        (packet,) = encoder.encode(image, number)
        assert (packet.tag, packet.key) == (number, number % 10 == 0)
        message = SimpleNamespace(timestamp=number, frame_id="", format="h264", data=packet.data)
        seen += decoder.decode(message) if number > 3 else []
    assert [header.stamp for header, _ in seen] == list(range(10, 24))
    assert cv2.PSNR(seen[-1][1], cv2.resize(PAN[-1], (48, 32))) > 26
