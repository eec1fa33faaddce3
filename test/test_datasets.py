import numpy as np
import pytest
from dataset_layouts import (
    flight,
    write_frames,
    write_pairs,
    write_video,
    write_vimeo,
    write_visdrone,
)

from hstr_ros import HstrError
from hstr_ros.recordings import datasets
from hstr_ros.recordings.datasets import find_dataset, path_of


def names(clips):
    return [path_of(clip).name for clip in clips]


@pytest.mark.parametrize("kind, length", [(datasets.TRIPLET, 3), (datasets.SEPTUPLET, 7)])
def test_vimeo_follows_its_own_lists(tmp_path, kind, length):
    write_vimeo(tmp_path / "download" / "vimeo", length)
    found = find_dataset(tmp_path)
    assert found.kinds == {kind} and not found.stills
    assert (names(found.clips), names(found.test)) == (["0001", "0002"], ["0266"])
    assert np.array_equal(list(found.test[0]), flight(length))


def test_vimeo_for_testing_alone_reads_the_true_frames(tmp_path):
    write_frames(tmp_path / "target/00001/0266", flight(7), "im{}.png")
    write_frames(tmp_path / "input/00001/0266", 0 * flight(7), "im{}.png")
    (tmp_path / "sep_testlist.txt").write_bytes(b"\xef\xbb\xbf00001/0266 \r\n\r\n")
    found = find_dataset(tmp_path)
    assert not found.clips and np.array_equal(found.test[0][3], flight(7)[3])


def test_frames_are_read_only_when_asked_for(tmp_path):
    write_vimeo(tmp_path, 3)
    (tmp_path / "sequences/00002/0266/im2.png").write_text("damaged")
    (tmp_path / "sequences/00002/0266/im3.png").unlink()
    (clip,) = find_dataset(tmp_path).test
    for index in 1, 2:
        with pytest.raises(HstrError, match=f"im{index + 1}.png"):
            clip[index]


def test_a_listed_sequence_that_is_absent_is_named(tmp_path):
    write_vimeo(tmp_path, 3)
    (tmp_path / "tri_testlist.txt").write_text("00009/0009\n")
    with pytest.raises(HstrError, match="00009/0009"):
        find_dataset(tmp_path)


def test_visdrone_parts_are_found_once_and_resized(tmp_path):
    for task in "VID", "MOT":
        for number, part in enumerate(["train", "val", "test-dev"]):
            write_visdrone(tmp_path / f"VisDrone2019-{task}-{part}", number, 2)
    found = find_dataset(tmp_path)
    assert found.kinds == {datasets.VISDRONE}
    assert names(found.clips) == ["uav0000000_00000_v"]
    assert names(found.test) == ["uav0000001_00000_v"]
    assert found.test[0][1].shape == (380, 672, 3)
    assert names(find_dataset(tmp_path / "VisDrone2019-MOT-test-dev").test) == [
        "uav0000002_00000_v"
    ]


def test_pairs_keep_the_real_low_frames(tmp_path):
    write_pairs(tmp_path / "train/north")
    lows = write_pairs(tmp_path / "test/south")
    found = find_dataset(tmp_path)
    assert found.kinds == {datasets.PAIRS} and len(found.clips) == 1
    assert np.array_equal(list(found.test[0].low), lows)
    (tmp_path / "train/north/low/2.png").unlink()
    with pytest.raises(HstrError, match=r"north differ \(2\)"):
        find_dataset(tmp_path)


def test_plain_footage_is_told_apart(tmp_path):
    write_frames(tmp_path / "frames", flight(11))
    write_frames(tmp_path / "photos", [flight(1, seed=n)[0] for n in range(3)], "DJI_{:04}.JPG")
    write_video(tmp_path / "deep/er/é 1.MP4", flight(3))
    (tmp_path / "photos/._DJI_0001.JPG").write_text("what macOS leaves")
    (tmp_path / "deep/loop").symlink_to(tmp_path)
    found = find_dataset(tmp_path)
    assert names(found.clips) == ["é 1.MP4", "frames"]
    assert names(found.stills) == ["DJI_0001.JPG", "DJI_0002.JPG", "DJI_0003.JPG"]
    assert np.array_equal(list(found.clips[1]), flight(11))  # 2.png before 10.png
    assert names(find_dataset(tmp_path / "deep/er/é 1.MP4").clips) == ["é 1.MP4"]


@pytest.mark.parametrize(
    "name, cause", [("absent", "does not exist"), (".", "no videos or images")]
)
def test_a_folder_without_data_is_refused(tmp_path, name, cause):
    (tmp_path / "vimeo_triplet.zip").touch()
    with pytest.raises(HstrError, match=cause):
        find_dataset(tmp_path / name)
