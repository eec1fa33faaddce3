import shutil
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import cv2
import numpy as np
import pytest
import yaml

from hstr_ros import Fuser
from hstr_ros.cli import main
from hstr_ros.core.camera_info import pinhole_info
from hstr_ros.core.images import bicubic
from hstr_ros.errors import HstrError
from hstr_ros.recordings.bag import library as rosbag_support
from hstr_ros.recordings.bag.library import COMPRESSED_IMAGE, FUSION_STATUS, IMAGE
from hstr_ros.recordings.bag.reader import open_bag
from hstr_ros.recordings.bag.writer import bag_writer, make_header
from hstr_ros.recordings.decode import decode
from hstr_ros.recordings.recording import Recording
from hstr_ros.recordings.video import Video

highlevel = pytest.importorskip("rosbags.highlevel")

ROOT = Path(__file__).resolve().parents[1]
REAL_BAGS = ROOT.parent / "shared/data/bags"


def write_rig(path, spoil=(), info_size=(16, 12)):
    """Eight raw frames at 20 Hz, whose level is their number, and two PNG references."""
    with bag_writer(path) as bag:
        for index in range(8):
            time = 10**9 + index * 50_000_000
            header = make_header(time, "camera")
            if index % 4 == 0:
                data = cv2.imencode(".png", np.full((48, 64, 3), index, np.uint8))[1].ravel()
                fields = {"header": header, "format": "png", "data": data}
                bag.write("/zoom/image/compressed", time, COMPRESSED_IMAGE, **fields)
            image = np.full((12, 16, 3), index, np.uint8)
            if index in spoil:
                fields = {"height": 12, "width": 16, "encoding": "bgr8", "is_bigendian": 0}
                bag.write(
                    "/wide/image", time, IMAGE, header=header, step=0, data=image[0, 0], **fields
                )
            else:
                bag.write_camera("/wide/image", time, header, image, pinhole_info(info_size, 20))
    return path


def low_levels(path):
    with open_bag(path) as bag:
        recording = Recording(bag)
        levels = [each.image[0, 0, 0] for each in recording.pictures() if each.camera is None]
        return levels, recording.warnings()


def alter(database, script):
    with closing(sqlite3.connect(database)) as connection:
        connection.executescript(script)


def headers(messages):
    return [repr(message.header) for message in messages]  # each reader has its own classes


def read_all(path):
    """Every message, by the definitions that the bag itself holds."""
    topics = {}
    with highlevel.AnyReader([path]) as reader:
        for connection, _, data in reader.messages():
            message = reader.deserialize(data, connection.msgtype)
            topics.setdefault(connection.topic, []).append(message)
    return topics


@pytest.mark.parametrize("name", ["folder", "take #1? 100%41", "a.mcap", "a.db3", "a.bag"])
def test_every_kind_of_bag_comes_back(tmp_path, name):
    path = write_rig(tmp_path / name)
    assert list(tmp_path.iterdir()) == [path]
    with open_bag(path) as bag:
        recording = Recording(bag)
        pictures = list(recording.pictures())
        assert recording.rate() == pytest.approx(20)
    assert [each.camera for each in pictures] == ["/zoom/image/compressed", *[None] * 4] * 2
    assert [each.image[0, 0, 0] for each in pictures] == [0, 0, 1, 2, 3, 4, 4, 5, 6, 7]
    assert pictures[-1].stamp == pytest.approx(1.35)
    assert all(each.origin.info.k[0] == 20 for each in pictures if each.camera is None)


@pytest.mark.parametrize("name", ["folder", "a.mcap", "a.bag"])
def test_other_readers_understand_our_bags(tmp_path, name):
    last = read_all(write_rig(tmp_path / name))["/wide/image"][-1]
    assert (last.header.frame_id, last.header.stamp.nanosec) == ("camera", 350_000_000)
    assert np.all(decode(last) == 7)


def test_the_metadata_is_what_humble_parses(tmp_path):
    text = (write_rig(tmp_path / "bag") / "metadata.yaml").read_text()
    metadata = yaml.safe_load(text)["rosbag2_bagfile_information"]
    assert (metadata["version"], metadata["storage_identifier"]) == (8, "sqlite3")
    topics = [each["topic_metadata"] for each in metadata["topics_with_message_count"]]
    assert {topic["offered_qos_profiles"] for topic in topics} == {""}


def test_a_humble_bag_has_no_definitions(tmp_path):
    path = write_rig(tmp_path / "bag")
    alter(path / "bag.db3", "DROP TABLE message_definitions; UPDATE schema SET schema_version = 3")
    assert low_levels(path) == low_levels(path / "bag.db3") == (list(range(8)), [])


def test_a_split_bag_without_metadata(tmp_path):
    whole = write_rig(tmp_path / "whole.db3")
    (tmp_path / "split").mkdir()
    for name, others in (("a_2.db3", ">="), ("a_10.db3", "<")):
        part = shutil.copy(whole, tmp_path / "split" / name)
        alter(part, f"DELETE FROM messages WHERE timestamp {others} 1200000000")
    assert low_levels(tmp_path / "split") == (list(range(8)), [])


def test_bad_messages_are_counted_and_skipped(tmp_path):
    path = write_rig(tmp_path / "a.db3", spoil=[0, 5], info_size=(32, 24))
    alter(
        path, "UPDATE messages SET data = x'00010000ff' WHERE id = (SELECT max(id) FROM messages)"
    )
    levels, (skipped, mismatch) = low_levels(path)
    assert levels == [1, 2, 3, 4, 6]
    assert "3 bad messages on /wide/image" in skipped and "step 0" in skipped
    assert "/wide/camera_info describes another size" in mismatch


@pytest.mark.parametrize("name, distorted", [("image_raw", True), ("image_rect_color", False)])
def test_a_rectified_topic_is_not_undistorted_again(tmp_path, name, distorted):
    info = {**pinhole_info((16, 12), 20), "d": [-0.3, 0.07, 0, 0, 0]}
    info["p"] = pinhole_info((16, 12), 17)["p"]
    with bag_writer(tmp_path / "bag") as bag:
        bag.write_camera(f"/a/{name}", 1, make_header(1, "a"), np.zeros((12, 16, 3), "u1"), info)
    with open_bag(tmp_path / "bag") as bag:
        (picture,) = Recording(bag, f"/a/{name}").pictures()
    assert (picture.lens is not None) == distorted
    assert picture.origin.info.k[0] == (20 if distorted else 17)


def test_start_and_end_choose_a_part(tmp_path):
    with open_bag(write_rig(tmp_path / "bag"), 0.1, 0.25) as bag:
        recording = Recording(bag)
        assert [each.image[0, 0, 0] for each in recording.pictures()] == [2, 3, 4, 4]
        assert recording.frames == 3
    with pytest.raises(HstrError, match="earlier --start"), open_bag(tmp_path / "bag", 1):
        pass


def test_what_is_no_bag_is_refused(tmp_path):
    for name in ("a.mcap", "a.db3", "a.bag", "a.txt"):
        (tmp_path / name).write_text("nonsense")
    (tmp_path / "empty").mkdir()
    for path in (*tmp_path.iterdir(), tmp_path / "missing"):
        with pytest.raises(HstrError, match=path.name), open_bag(path):
            pass


def test_old_python_says_where_to_go(tmp_path, monkeypatch):
    rosbag_support.typestore.cache_clear()
    with monkeypatch.context() as patch:
        patch.setattr(sys, "version_info", (3, 8, 10))
        with pytest.raises(HstrError, match="another computer"), open_bag(tmp_path):
            pass


def test_the_status_definition_matches_the_message():
    from rosbags.typesys import get_types_from_msg

    defined = get_types_from_msg((ROOT / "msg/FusionStatus.msg").read_text(), FUSION_STATUS)
    assert defined == get_types_from_msg(rosbag_support.FUSION_STATUS_DEFINITION, FUSION_STATUS)


@pytest.mark.skipif(not REAL_BAGS.exists(), reason="needs the shared data")
def test_real_bags():
    colour = []
    for name in ("spot_raw.bag", "spot_compressed.bag"):
        with open_bag(REAL_BAGS / name) as bag:
            with pytest.raises(HstrError, match=r"--low.*hand_mono/image\S* \(224x171"):
                Recording(bag)
            recording = Recording(
                bag, "/spot/camera/hand_mono/image", ["/spot/camera/hand_color/image"]
            )
            colour += [each.image for each in recording.pictures() if each.camera]
    assert cv2.PSNR(*colour) > 30
    with open_bag(REAL_BAGS / "raspicam_aruco.bag") as bag:
        (picture,) = Recording(bag, "/raspicam_node/image").pictures()
    assert picture.image.shape == (960, 1280, 3) and picture.origin.info.width == 1280


@pytest.fixture(scope="module")
def simulated(tmp_path_factory):
    path = tmp_path_factory.mktemp("simulated") / "bag"
    assert main(["simulate", "--frames", "10", "--size", "384x256", "--out", str(path)]) == 0
    return path


def test_simulate_writes_both_cameras_and_the_truth(simulated):
    topics = read_all(simulated)
    for camera, count, width in (("low", 10, 96), ("reference", 3, 349), ("truth", 10, 384)):
        images, infos = topics[f"/{camera}/image_raw"], topics[f"/{camera}/camera_info"]
        assert [each.width for each in images + infos] == [width] * 2 * count
        assert headers(images) == headers(infos)


def test_simulate_records_references_late_and_by_their_own_clock(tmp_path):
    rig = "--layout tiles --late 0.1 --clock-offset -0.4 --frames 6 --size 96x64"
    assert main(["simulate", *rig.split(), "--out", str(tmp_path / "bag")]) == 0
    with open_bag(tmp_path / "bag") as bag:
        pictures = list(Recording(bag).pictures())
    references = [each for each in pictures if each.camera]
    assert len({each.camera for each in references}) == len(references) == 4
    for each in references:
        assert each.stamp - pictures[0].stamp == pytest.approx(-0.4)
        assert each.origin.time - pictures[0].origin.time == 10**8


@pytest.mark.slow
def test_fuse_writes_a_sharp_frame_for_each_low_one(simulated, tmp_path):
    assert main(["fuse", str(simulated), "--out", str(tmp_path / "out")]) == 0
    source, topics = read_all(simulated), read_all(tmp_path / "out")
    assert set(topics) == {"/hstr/image", "/hstr/camera_info", "/hstr/status"}
    for messages in topics.values():
        assert headers(messages) == headers(source["/low/image_raw"])
    assert topics["/hstr/camera_info"][0].k == pytest.approx(source["/truth/camera_info"][0].k)
    assert topics["/hstr/status"][7].fused and topics["/hstr/status"][7].reference_age < 0
    fused, low, truth = (
        decode({**source, **topics}[topic][7])
        for topic in ("/hstr/image", "/low/image_raw", "/truth/image_raw")
    )
    assert cv2.PSNR(fused, truth) > cv2.PSNR(bicubic(low, (384, 256)), truth) + 1


@pytest.mark.slow
def test_no_delay_gives_the_live_result(simulated, tmp_path):
    assert main(["fuse", str(simulated), "--max-delay", "0", "--out", str(tmp_path / "out")]) == 0
    fuser, live = Fuser(), []
    with open_bag(simulated) as bag:
        for picture in Recording(bag).pictures():
            if picture.camera:
                fuser.add_reference(picture.image, picture.stamp)
            else:
                live.append(fuser.fuse(picture.image, picture.stamp).image.copy())
    assert np.array_equal([decode(x) for x in read_all(tmp_path / "out")["/hstr/image"]], live)


@pytest.mark.slow
def test_fuse_writes_a_video_and_reports_bad_messages(tmp_path, capsys):
    path, out = write_rig(tmp_path / "bag", spoil=[2]), tmp_path / "out.mp4"
    assert main(["fuse", str(path), "--out", str(out)]) == 1  # blank frames cannot be fused
    stamps, frames = zip(*Video(out).read())
    assert [frame.shape for frame in frames] == [(48, 64, 3)] * 7
    assert stamps == pytest.approx([0, 0.05, 0.15, 0.2, 0.25, 0.3, 0.35])
    assert "skipped 1 bad message" in capsys.readouterr().err


def test_a_bag_with_no_good_frame_gives_no_output(tmp_path, capsys):
    path = write_rig(tmp_path / "bag", spoil=range(8))
    assert main(["fuse", str(path), "--low", "/wide/image", "--out", str(tmp_path / "out")]) == 1
    assert "has no readable frame" in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == [path]
