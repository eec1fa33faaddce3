"""Videos and video topics, through the commands."""

import itertools
import json
import re

import cv2
import numpy as np
import pytest
from flight_support import footage, pictures
from video_support import packets, write_video

from hstr_ros.cli import fuse, main
from hstr_ros.core.images import bicubic, size_of
from hstr_ros.recordings.bag.library import COMPRESSED_IMAGE, COMPRESSED_VIDEO, FFMPEG_PACKET
from hstr_ros.recordings.bag.reader import open_bag
from hstr_ros.recordings.bag.writer import bag_writer, make_header
from hstr_ros.recordings.flight import Flight
from hstr_ros.recordings.recording import Recording
from hstr_ros.recordings.rig import SimulatedRig
from hstr_ros.recordings.video import Video
from hstr_ros.recordings.video_bag import find_offset

pytestmark = pytest.mark.slow


def hstr(*words):
    return main([str(word) for word in words])


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    """Two seconds, in which the sharp camera started 0.4 s before the low one."""
    folder, shots = tmp_path_factory.mktemp("videos"), list(SimulatedRig().shots(footage(), 30))
    references = [shot.reference[:144, :232].copy() for shot in shots[::4]]
    return (
        write_video(folder / "fast.mp4", [shot.low for shot in shots[12:]]),
        write_video(folder / "sharp.mp4", references, stamps=[s.stamp for s in shots[::4]]),
    )


def test_two_videos_are_fused_with_the_offset_that_is_found(videos, tmp_path, capsys):
    assert hstr("fuse", *videos, "--effort", 0, "--out", tmp_path / "a.mp4") == 0
    printed = capsys.readouterr()
    assert "Offset: +0.400 s" in printed.out and not printed.err
    stamps, frames = zip(*Video(tmp_path / "a.mp4").read())
    assert stamps == pytest.approx(np.arange(60) / 30)
    truth = footage()[12 + 30]
    plain = bicubic(next(Video(videos[0]).read(1))[1], size_of(truth))
    assert cv2.PSNR(frames[30], truth) > cv2.PSNR(plain, truth) + 1.5


@pytest.fixture(scope="module")
def long_flight():
    frames = itertools.islice(Flight((384, 216)), 0, 900, 2)
    return list(SimulatedRig(scale=2, zoom=1.5, every=5).shots(frames, 15))


@pytest.mark.parametrize("low_start, sharp_start", [(143, 0), (0, 140), (7, 5)])
def test_offsets_of_up_to_ten_seconds_are_found(long_flight, tmp_path, low_start, sharp_start):
    lows = [shot.low for shot in long_flight[low_start:]]
    references = [shot.reference for shot in long_flight[sharp_start::5]]
    low = Video(write_video(tmp_path / "a.mp4", lows, 15))
    sharp = Video(write_video(tmp_path / "b.mp4", references, 3))
    assert find_offset(low, sharp, 0, 0) == pytest.approx((low_start - sharp_start) / 15, abs=0.01)


def test_a_still_scene_tells_no_offset_and_says_so(tmp_path, capsys):
    still = footage()[0]
    low = write_video(tmp_path / "a.mp4", [bicubic(still, (64, 40))] * 30)
    sharp = write_video(tmp_path / "b.mp4", [still] * 5, 5)
    assert hstr("fuse", low, sharp, "--effort", 0, "--end", 0.2, "--out", tmp_path / "c.mp4") == 0
    assert "taken as 0 s. If that is wrong, give --offset" in capsys.readouterr().err


def test_a_part_is_written_beside_plain_upscaling(videos, tmp_path, capsys):
    flags = "--offset 0.4 --start 1 --end 0:01.2 --compare --effort auto --out"
    assert hstr("fuse", *videos, *flags.split(), tmp_path / "a.mp4") == 0
    assert "6 of 6 frames fused" in capsys.readouterr().out
    frames = [image for _, image in Video(tmp_path / "a.mp4").read()]
    plain, fused, truth = frames[3][32:, :256], frames[3][32:, 260:], footage()[12 + 33]
    assert cv2.PSNR(fused.copy(), truth) > cv2.PSNR(plain.copy(), truth) + 1.5


@pytest.mark.parametrize("encoding", ["raw", "jpeg", "h264"])
def test_bags_of_each_encoding_read_back(videos, tmp_path, encoding, capsys, monkeypatch):
    pytest.importorskip("rosbags")
    monkeypatch.setattr(fuse, "LARGE_BAG", 10**5)
    flags = f"--offset 0.4 --end 0.3 --effort 0 --encoding {encoding} --out"
    assert hstr("fuse", *videos, *flags.split(), tmp_path / "a.mcap") == 0
    assert ("GB of raw frames: --encoding" in capsys.readouterr().err) == (encoding == "raw")
    with open_bag(tmp_path / "a.mcap") as bag:
        read = list(Recording(bag, "/hstr/image").pictures())
    assert [each.stamp for each in read] == pytest.approx(np.arange(9) / 30)
    assert cv2.PSNR(read[5].image, footage()[17]) > 25 and read[5].origin.info.width == 256
    assert (tmp_path / "a.mcap").stat().st_size < 9 * read[0].image.nbytes


def test_videos_are_evaluated(videos, tmp_path):
    assert hstr("evaluate", *videos, "--end", 0.8, "--no-tracking", "--out", tmp_path / "r") == 0
    report = json.loads((tmp_path / "r/report.json").read_text())
    assert report["frames"] == 24 and report["gain_db"] > 2


def test_videos_are_checked(videos, capsys):
    hstr("check", *videos)
    assert re.search(r"ok.*(regist|overlap)", capsys.readouterr().out, re.IGNORECASE)


def test_running_out_of_memory_in_opencv_gives_one_line(videos, tmp_path, capsys, monkeypatch):
    def too_large(*_, **__):
        cv2.resize(np.zeros((1, 1, 4)), (2**30, 2**20))

    monkeypatch.setattr("hstr_ros.fusion.fuser.Fuser.fuse", too_large)
    assert hstr("fuse", *videos, "--offset", 0, "--out", tmp_path / "a.mp4") == 1
    assert re.fullmatch("hstr fuse: out of memory.+\n", capsys.readouterr().err)


def test_a_run_that_fuses_nothing_fails_and_says_why(videos, tmp_path, capsys):
    noise = np.random.default_rng(0).integers(0, 256, (8, 144, 232, 3), np.uint8)
    other = write_video(tmp_path / "other.mp4", noise, 8)
    flags = "--offset 0 --end 0.3 --effort 0 --out"
    assert hstr("fuse", videos[0], other, *flags.split(), tmp_path / "a.mp4") == 1
    assert re.fullmatch(
        "hstr fuse: no frame was fused, mostly because .+\n", capsys.readouterr().err
    )


@pytest.mark.parametrize(
    "flags, cause",
    [
        ("", "is one camera"),
        ("{} --offset 50", "has no frames in the part"),
        ("{} --start 3 --end 2", "not after the start"),
        ("{} --low /a", "is for the topics of a bag"),
    ],
)
def test_bad_input_gets_one_line(videos, tmp_path, capsys, flags, cause):
    words = flags.format(videos[1]).split()
    assert hstr("fuse", videos[0], *words, "--out", tmp_path / "a.mp4") == 1
    assert cause in capsys.readouterr().err and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "kind, codec, name, b_frames",
    [
        (FFMPEG_PACKET, "hevc", "hevc_nvenc", 0),
        (FFMPEG_PACKET, "h264", "h264;yuv420p;bgr8;bgr8", 2),
        (COMPRESSED_VIDEO, "hevc", "h265", 0),
        (COMPRESSED_IMAGE, "h264", "h264", 0),
    ],
)
def test_video_topics_are_read_from_the_first_key_frame(tmp_path, kind, codec, name, b_frames):
    pytest.importorskip("rosbags")
    lows = [each.image for each in pictures() if each.camera is None]
    with bag_writer(tmp_path / "bag") as bag:
        for index, (number, data) in list(enumerate(packets(lows, codec, 8, b_frames)))[3:]:
            header = make_header((100 + number) * 10**8, "low")
            layout = {"width": 64, "height": 40, "pts": number, "flags": 0, "is_bigendian": False}
            fields = {
                FFMPEG_PACKET: {"header": header, "encoding": name, **layout},
                COMPRESSED_VIDEO: {"timestamp": header.stamp, "frame_id": "low", "format": name},
                COMPRESSED_IMAGE: {"header": header, "format": name},
            }[kind]
            data = np.frombuffer(data, np.uint8)
            bag.write("/low/image_raw/ffmpeg", (100 + index) * 10**8, kind, data=data, **fields)
    with open_bag(tmp_path / "bag") as bag:
        recording = Recording(bag)
        read = list(recording.pictures())
        assert recording.warnings()[0].startswith("5 video packets")
    assert [each.stamp for each in read] == pytest.approx(10 + np.arange(8, 24) / 10)
    assert min(cv2.PSNR(each.image, low) for each, low in zip(read, lows[8:])) > 28
    if not b_frames:
        with open_bag(tmp_path / "bag", start=0.7, end=1.0) as bag:
            recording = Recording(bag)
            assert [each.stamp for each in recording.pictures()] == pytest.approx([11, 11.1, 11.2])
            assert recording.frames == 3 and not recording.warnings()
