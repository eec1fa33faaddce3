"""Videos and folders of frames, as pictures with stamps."""

from __future__ import annotations

import itertools
import math
import re
from pathlib import Path
from typing import Iterator, Sequence

import numpy as np

from hstr_ros.errors import HstrError
from hstr_ros.recordings.ffmpeg.files import VideoFile
from hstr_ros.recordings.levels import Levels
from hstr_ros.recordings.photographs import FRAME_SUFFIXES, read_image, time_taken

DEFAULT_RATE = 30.0


class Video:
    """A video file, or a folder of images in natural order. Stamps are seconds from its start.

    A `rate` replaces the files' own times. `count` is the number of frames that the header
    promises, or 0. `start_time` is that of a folder's first frame, on the folder's own clock.
    """

    def __init__(self, path: str | Path, rate: float | None = None) -> None:
        self.path = path = Path(path)
        if not path.exists():
            raise HstrError(f"{path} does not exist: give a video, or a folder of frames")
        self._source = FrameFolder(path, rate) if path.is_dir() else VideoFile(path)
        self.count: int = self._source.count
        self.rate = (path.is_file() and rate) or believable_rate(self._source.rate)
        self.start_time: float = getattr(self._source, "start_time", 0.0)
        self._speed = self.rate / believable_rate(self._source.rate) if path.is_file() else 1.0
        self._read = 0  # the most frames that one pass has given

    @property
    def duration(self) -> float:
        return self.count / self.rate

    def read(
        self, start: float = 0, end: float = math.inf, spacing: float = 0
    ) -> Iterator[tuple[float, np.ndarray]]:
        """Each stamp and BGR picture from `start` to before `end`, at least `spacing` apart."""
        speed, count = self._speed, 0
        frames = self._source.read(speed * start, speed * end, speed * spacing)
        for count, (stamp, image) in enumerate(frames, 1):
            self._read = max(self._read, count)
            yield stamp / speed, image
        if not count and start <= 0 < end:
            cause = self._source.damage or "empty"
            raise HstrError(f"{self.path} holds no readable frame, since it is {cause}")

    def warnings(self) -> list[str]:
        """What was wrong with the part that has been read."""
        expected = f" of {self.count}" * (self.count > self._read)
        text = f"{self.path} is {self._source.damage}: {self._read}{expected} frames were read"
        return [text] if self._source.damage else []


def open_videos(paths: Sequence[Path], rates: Sequence[float] = ()) -> list[Video]:
    """The low camera's, then the references'. `rates` are for the first so many of them.

    A reference folder that has no times of its own is taken to last as long as the low camera,
    if it is numbered in a row, and otherwise to share the low camera's numbers.
    """
    videos = [Video(path, rate) for path, rate in itertools.zip_longest(paths, rates)]
    low = videos[0]
    for index in range(max(len(rates), 1), len(videos)):
        folder = videos[index]._source
        if isinstance(folder, FrameFolder) and not folder.has_own_times:
            in_a_row = np.ptp(folder.numbers) < folder.count
            every = max(round((low.count - 0.5) / (folder.count - 0.5)), 1) if in_a_row else 1
            videos[index] = Video(paths[index], low.rate / every)
            if every > 1:  # its numbers say nothing of the low camera's
                videos[index].start_time = low.start_time
    return videos


class FrameFolder:
    """Times come from names that are timestamps, or EXIF dates, or else frame numbers and a rate.

    That rate is the one given, the one in `rate.txt` in or beside the folder, or 30.
    """

    def __init__(self, path: Path, rate: float | None) -> None:
        self._files, self.damage = frame_files(path), ""
        self.count, numbers = len(self._files), frame_numbers(self._files)
        times = None if rate else _own_times(self._files, numbers)
        self.has_own_times = times is not None or (path / "rate.txt").is_file()
        self.numbers = numbers if numbers[-1] < 1e9 else np.arange(self.count)
        if times is None:
            times = self.numbers / (rate or _noted_rate(path) or DEFAULT_RATE)
        self.start_time, self._stamps = float(times[0]), (times - times[0]).tolist()
        self.rate = (self.count - 1) / self._stamps[-1] if self.count > 1 else rate or 0

    def read(self, start: float, end: float, spacing: float) -> Iterator[tuple[float, np.ndarray]]:
        levels = Levels()
        for stamp, file in zip(self._stamps, self._files):
            if start - 1e-6 <= stamp < end - 1e-6:
                try:
                    yield stamp, read_image(file, levels)
                    start = stamp + spacing
                except HstrError as error:
                    self.damage = f"damaged ({error})"


def read_frames(path: str | Path) -> Iterator[np.ndarray]:
    """The pictures alone. A file that is no video is refused at once, not at the first frame."""
    return (image for _, image in Video(path).read())


def frame_rate(path: str | Path) -> float:
    return Video(path).rate


def believable_rate(rate: float) -> float:
    return rate if 0.01 <= rate <= 1000 else DEFAULT_RATE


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


def natural_key(file: Path) -> tuple[list[float | str], str]:
    parts = re.split(r"(\d{9,}\.\d+|\d+)", file.name)
    return [float(part) if index % 2 else part for index, part in enumerate(parts)], file.name


def frame_numbers(files: Sequence[Path]) -> np.ndarray:
    """The number in each name, if the names differ in one rising number. Otherwise 0, 1, 2..."""
    keys = [natural_key(file)[0][1::2] for file in files]
    columns = [each for each in zip(*keys) if len(set(each)) > 1]
    if len(columns) == 1 and len(set(map(len, keys))) == 1 and len(set(columns[0])) == len(files):
        return np.sort(columns[0])
    return np.arange(len(files))


def _own_times(files: Sequence[Path], numbers: np.ndarray) -> np.ndarray | None:
    if numbers[0] >= 1e9:  # Unix time in seconds, milliseconds, microseconds or nanoseconds
        times = numbers / 1000 ** int(math.log(numbers[0] / 1e9, 1000))
    else:
        times = np.array([time_taken(f) for f in files] if time_taken(files[0]) else [None], float)
    steps = np.diff(times)
    return times if steps.size and steps.min() >= 1e-3 else None


def _noted_rate(folder: Path) -> float | None:
    for file in folder / "rate.txt", folder.resolve().parent / "rate.txt":
        if file.is_file():
            text = file.read_text("utf-8-sig", "replace").strip()
            if not re.fullmatch(r"\d+(\.\d+)?", text) or not float(text):
                raise HstrError(f"{file} holds no frame rate: write one number in it, such as 30")
            return float(text)
    return None
