"""Small folders in the layouts of the data sets."""

from functools import lru_cache
from itertools import islice

import cv2
import numpy as np

from hstr_ros.core.images import bicubic, size_of
from hstr_ros.recordings.ffmpeg.files import VideoWriter
from hstr_ros.recordings.flight import Flight


@lru_cache(None)
def flight(count, size=(96, 64), seed=0):
    return np.stack(list(islice(Flight(size, seed), count)))


def write_frames(folder, frames, pattern="{}.png"):
    folder.mkdir(parents=True)
    for number, frame in enumerate(frames, 1):
        assert cv2.imwrite(str(folder / pattern.format(number)), frame)


def write_video(path, frames):
    path.parent.mkdir(parents=True, exist_ok=True)
    with VideoWriter(path, 30) as video:
        for frame in frames:
            video.write(frame)


def write_vimeo(root, length, frames=None):
    for name in "00001/0001", "00001/0002", "00001/0003", "00002/0266":  # one is in neither list
        pictures = flight(length) if frames is None else frames
        write_frames(root / "sequences" / name, pictures, "im{}.png")
    prefix = "tri" if length == 3 else "sep"
    (root / f"{prefix}_trainlist.txt").write_text("00001/0001\n00001/0002\n\n")
    (root / f"{prefix}_testlist.txt").write_text("00002/0266\n")
    (root / "readme.txt").touch()


def write_visdrone(part, number, length):
    name = f"uav{number:07}_00000_v"
    write_frames(part / "sequences" / name, flight(length), "{:07}.jpg")
    (part / "annotations").mkdir()
    (part / "annotations" / f"{name}.txt").write_text("1,0,593,43,174,190,0,0,0,0\n")


def write_pairs(folder, frames=None):
    """Returns the low frames, which are half as bright as the references."""
    frames = flight(3) if frames is None else frames
    width, height = size_of(frames[0])
    lows = [bicubic(frame // 2, (width // 4, height // 4)) for frame in frames]
    write_frames(folder / "reference", frames)
    write_frames(folder / "low", lows)
    return lows


def zoomed(frame, zoom):
    """The centre of a frame, at the frame's own size."""
    width, height = size_of(frame)
    x, y = (round(side * (1 - 1 / zoom) / 2) for side in (width, height))
    return bicubic(frame[y : height - y, x : width - x], (width, height))


def write_realmcvsr(root, frames, parts=("train", "valid", "test")):
    for part in parts:
        for camera, zoom in ("UW", 1), ("W", 2), ("T", 4):
            pictures = [zoomed(frame, zoom) for frame in frames]
            write_frames(root / part / "HR" / camera / "0002", pictures, "{:04}.png")
            small = [picture[::4, ::4] for picture in pictures]
            write_frames(root / part / "LRx4" / camera / "0002", small, "{:04}.png")


def write_camerafusion(root, frames, reference="Ref/x1"):
    for part in "train", "test":
        write_frames(root / part / "HR", frames, "IMG_{}.png")
        write_frames(root / part / reference, [zoomed(frame, 2) for frame in frames], "IMG_{}.jpg")
        write_frames(root / part / "LR/x2", [frame[::2, ::2] for frame in frames], "IMG_{}.png")
