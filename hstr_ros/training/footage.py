"""The stills and clips that training draws from, read on demand and in bounded memory."""

from __future__ import annotations

from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Sequence

import cv2
import numpy as np

from hstr_ros.errors import HstrError
from hstr_ros.recordings.datasets import Clip, Frames, find_dataset
from hstr_ros.recordings.photographs import read_image
from hstr_ros.recordings.video import Video
from hstr_ros.training.scenes import Random, shapes

_LONGEST = 1280  # pixels a side; larger pictures are reduced
_RUN = 36  # frames decoded after one seek
_HELD = 16  # runs, and generated stills


def _bounded(image: np.ndarray) -> np.ndarray:
    factor = _LONGEST / max(image.shape)
    return cv2.resize(image, None, None, factor, factor, cv2.INTER_AREA) if factor < 1 else image


@lru_cache(maxsize=400)
def _read_still(path: Path) -> np.ndarray:
    return _bounded(read_image(path))


def _read_run(rng: Random, path: Path) -> list[np.ndarray]:
    video = Video(path)
    first = rng.integers(max(1, video.count - _RUN))
    frames = [_bounded(frame) for _, frame in islice(video.read((first - 0.5) / video.rate), _RUN)]
    if not frames:
        raise HstrError(f"{path} is damaged or cut short: remove or replace it")
    return frames


class Footage:
    """`videos` are video files and folders of frames; `test` are a data set's own test clips."""

    def __init__(
        self, stills: Sequence[Path] = (), videos: Sequence[Clip] = (), test: Sequence[Clip] = ()
    ) -> None:
        self.stills, self.videos, self.test = list(stills), list(videos), list(test)
        self._files = [video for video in videos if isinstance(video, Path)]
        self._folders = [video for video in videos if isinstance(video, Frames)]
        self._runs: list[list[np.ndarray]] = []
        self._generated: list[np.ndarray] = []

    def __str__(self) -> str:
        counts = (len(self.videos), "clip"), (len(self.stills), "still")
        parts = [f"{count} {name}{'s' * (count > 1)}" for count, name in counts if count]
        return " and ".join(parts) or "generated scenes"

    @classmethod
    def find(cls, folders: Sequence[Path]) -> Footage:
        found = [find_dataset(folder) for folder in folders]
        stills = [still for each in found for still in each.stills]
        videos = [clip for each in found for clip in each.clips]
        if found and not (stills or videos):
            raise HstrError(f"{folders[0]} holds only test clips: add the training part to --data")
        return cls(stills, videos, [clip for each in found for clip in each.test])

    def split(self, every: int = 12) -> tuple[Footage, Footage]:
        """A part to train on, and a part to validate on."""
        if self.test:
            return Footage(self.stills, self.videos), Footage((), self.test)
        stills, videos = list(self.stills), list(self.videos)
        out = slice(every - 1, None, every)
        del stills[out], videos[out]
        return Footage(stills, videos), Footage(self.stills[out], self.videos[out])

    def samples(self) -> int:
        """An epoch's crops: one from each still, and one from each seven frames of a clip."""
        lengths = [*map(len, self._folders), *(Video(file).count for file in self._files)]
        return len(self.stills) + sum(max(1, length // 7) for length in lengths)

    def still(self, rng: Random) -> np.ndarray:
        if (self.stills or self.videos) and rng.random() < 0.67:
            if self.stills:
                return _read_still(self.stills[rng.integers(len(self.stills))])
            clip = self.clip(rng)
            return _bounded(clip[int(rng.integers(len(clip)))])
        if len(self._generated) < 4 or rng.random() < 0.04:
            self._generated = [shapes(rng), *self._generated[:_HELD]]
        return self._generated[rng.integers(len(self._generated))]

    def clip(self, rng: Random) -> Sequence[np.ndarray]:
        if self._folders and rng.integers(len(self.videos)) < len(self._folders):
            return self._folders[rng.integers(len(self._folders))]
        if len(self._runs) < 4 or rng.random() < 0.04:  # seeking is slow, so runs are reused
            run = _read_run(rng, self._files[rng.integers(len(self._files))])
            self._runs = [run, *self._runs[:_HELD]]
        return self._runs[rng.integers(len(self._runs))]
