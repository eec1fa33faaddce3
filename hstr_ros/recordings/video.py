"""Videos and folders of frames."""

from __future__ import annotations

import re
from contextlib import contextmanager
from pathlib import Path
from typing import Callable, Iterator

import cv2
import numpy as np

from hstr_ros.core.images import Size, check_size, size_of
from hstr_ros.errors import HstrError
from hstr_ros.recordings.decode import decompress

DEFAULT_RATE = 30.0
FRAME_SUFFIXES = (".jpg", ".jpeg", ".png", ".tif", ".tiff", ".bmp", ".ppm", ".pgm")
MAX_VIDEO_SIDE = 8190  # MPEG-4's


def read_frames(path: str | Path) -> Iterator[np.ndarray]:
    """The BGR frames of a video, or of a folder's images in natural order, one at a time."""
    path = Path(path)
    if path.is_dir():
        return map(read_image, frame_files(path))
    with _capture(path):  # fail now, not at the first frame
        return _video_frames(path)


def frame_rate(path: str | Path) -> float:
    """Frames a second: 30 for a folder, and for a video that gives no believable rate."""
    if Path(path).is_dir():
        return DEFAULT_RATE
    with _capture(Path(path)) as capture:
        return believable_rate(capture.get(cv2.CAP_PROP_FPS))


def believable_rate(rate: float) -> float:
    return rate if 0.01 <= rate <= 1000 else DEFAULT_RATE


def frame_count(path: str | Path) -> int | None:
    """The number of frames, as far as a video's header knows it."""
    if Path(path).is_dir():
        return len(frame_files(Path(path)))
    with _capture(Path(path)) as capture:
        count = int(capture.get(cv2.CAP_PROP_FRAME_COUNT))
    return count if count > 0 else None


def frame_files(folder: Path) -> list[Path]:
    """A folder's images, with 2.png before 10.png."""
    files = [
        file
        for file in folder.iterdir()
        if file.suffix.lower() in FRAME_SUFFIXES and not file.name.startswith(".")
    ]
    if not files:
        raise HstrError(f"{folder} holds no images: give a video, or a folder of JPEG or PNG files")
    return sorted(files, key=natural_key)


def natural_key(file: Path) -> tuple[list[int | str], str]:
    parts = re.split(r"(\d+)", file.name)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], file.name


def read_image(path: Path) -> np.ndarray:
    try:
        return decompress(path.read_bytes())
    except HstrError as error:
        raise HstrError(f"{path}: {error}") from None


@contextmanager
def video_writer(path: Path, rate: float) -> Iterator[Callable[[np.ndarray], None]]:
    """Yield a function that appends a frame to an MP4 file. The first frame sets the size."""
    writer = cv2.VideoWriter()
    size: Size = (0, 0)
    count = 0

    def write(image: np.ndarray) -> None:
        nonlocal size, count
        if not count:
            size = size_of(image)
        elif size_of(image) != size:
            image = cv2.resize(image, size, interpolation=cv2.INTER_AREA)
        if size[0] % 2 or size[1] % 2:  # the codec would cut the odd row or column off
            image = cv2.copyMakeBorder(image, 0, size[1] % 2, 0, size[0] % 2, cv2.BORDER_REPLICATE)
        if not count:
            codec = cv2.VideoWriter.fourcc(*"mp4v")
            # MPEG-4 keeps the rate as a 16-bit fraction.
            if not writer.open(
                str(path), codec, round(rate, 2 if rate < 600 else 0), size_of(image)
            ):
                raise HstrError(
                    f"cannot write a {size[0]}x{size[1]} video: it needs an OpenCV with FFmpeg, "
                    f"and at most {MAX_VIDEO_SIDE} pixels a side"
                )
        writer.write(image)
        count += 1

    try:
        yield write
    finally:
        writer.release()
    # OpenCV reports no failed write.
    if count and _stored_frames(path) != count:
        raise HstrError(f"{path.name} was not written in full: check the free space on the disk")


def _stored_frames(path: Path) -> int | None:
    try:
        return frame_count(path)
    except HstrError:
        return None


@contextmanager
def _capture(path: Path) -> Iterator[cv2.VideoCapture]:
    if not path.is_file():
        raise HstrError(f"{path} does not exist: give a video, or a folder of frames")
    capture = cv2.VideoCapture(str(path.resolve()))  # absolute, so never taken for an address
    try:
        if not capture.isOpened():
            raise HstrError(f"{path} is not a readable video: convert it to MP4, or to frames")
        width, height = map(capture.get, (cv2.CAP_PROP_FRAME_WIDTH, cv2.CAP_PROP_FRAME_HEIGHT))
        check_size((int(width), int(height)), str(path))
        yield capture
    finally:
        capture.release()


def _video_frames(path: Path) -> Iterator[np.ndarray]:
    with _capture(path) as capture:
        found, frame = capture.read()
        if not found:
            raise HstrError(f"{path} holds no readable frame: convert it to MP4, or to frames")
        while found:
            yield frame
            found, frame = capture.read()
