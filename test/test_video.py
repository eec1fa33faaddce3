import cv2
import numpy as np
import pytest

from hstr_ros.errors import HstrError
from hstr_ros.recordings.video import frame_count, frame_rate, read_frames, video_writer


def flat(level, size=(32, 24)):
    return np.full((size[1], size[0], 3), level, np.uint8)


def test_a_folder_is_read_in_natural_order(tmp_path):
    for number in (10, 2, 1):
        cv2.imwrite(str(tmp_path / f"frame{number}.PNG"), flat(number))
    (tmp_path / "notes.txt").write_text("not a frame")
    (tmp_path / "._frame1.png").write_text("nor this")
    assert [frame[0, 0, 0] for frame in read_frames(tmp_path)] == [1, 2, 10]
    assert (frame_rate(tmp_path), frame_count(tmp_path)) == (30, 3)


def test_a_video_keeps_its_rate_through_odd_and_changing_sizes(tmp_path):
    path = tmp_path / "50% of %d.mp4"
    with video_writer(path, 30000 / 1001) as write:
        for level, size in ((40, (33, 25)), (120, (33, 25)), (200, (64, 48))):
            write(flat(level, size))
    frames = list(read_frames(path))
    assert [frame.shape for frame in frames] == [(26, 34, 3)] * 3
    assert [frame.mean() for frame in frames] == pytest.approx([40, 120, 200], abs=5)
    assert frame_rate(path) == pytest.approx(29.97, abs=0.01)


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
