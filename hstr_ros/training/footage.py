"""The stills and clips that training draws from, read on demand and in bounded memory."""

from __future__ import annotations

from functools import lru_cache
from pathlib import Path
from typing import Sequence

import cv2
import numpy as np

from hstr_ros.errors import HstrError
from hstr_ros.training.scenes import Random, shapes

_STILLS = {".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp"}
_VIDEOS = {".mp4", ".mov", ".avi", ".mkv", ".webm", ".m4v"}
_LONGEST = 1280
_RUN = 36  # frames decoded after one seek
_HELD = 16


def _bounded(image: np.ndarray) -> np.ndarray:
    factor = _LONGEST / max(image.shape)
    return cv2.resize(image, None, None, factor, factor, cv2.INTER_AREA) if factor < 1 else image


@lru_cache(maxsize=400)
def _read_still(path: Path) -> np.ndarray:
    image = cv2.imread(str(path))
    if image is None:
        raise HstrError(f"{path} is not a readable image: remove or replace it")
    return _bounded(image)


def _read_run(rng: Random, path: Path) -> list[np.ndarray]:
    video = cv2.VideoCapture(str(path))
    count = int(video.get(cv2.CAP_PROP_FRAME_COUNT))
    video.set(cv2.CAP_PROP_POS_FRAMES, int(rng.integers(max(1, count - _RUN))))
    frames = [_bounded(frame) for ok, frame in (video.read() for _ in range(_RUN)) if ok]
    if not frames:
        raise HstrError(f"{path} is not a readable video: remove or replace it")
    return frames


class Footage:
    def __init__(self, stills: Sequence[Path] = (), videos: Sequence[Path] = ()) -> None:
        self.stills, self.videos = list(stills), list(videos)
        self._runs: list[list[np.ndarray]] = []
        self._generated: list[np.ndarray] = []

    @classmethod
    def find(cls, folders: Sequence[Path]) -> Footage:
        files = []
        for folder in folders:
            found = [p for p in sorted(folder.rglob("*")) if p.suffix.lower() in _STILLS | _VIDEOS]
            if not found:
                raise HstrError(f"{folder} holds no stills or videos: name a folder that does")
            files += found
        return cls(*([p for p in files if p.suffix.lower() in kind] for kind in (_STILLS, _VIDEOS)))

    def split(self, every: int = 12) -> tuple[Footage, Footage]:
        """A part to train on, and a part to validate on."""
        kinds = self.stills, self.videos
        kept = [[p for n, p in enumerate(kind, 1) if n % every] for kind in kinds]
        return Footage(*kept), Footage(*(kind[every - 1 :: every] for kind in kinds))

    def still(self, rng: Random) -> np.ndarray:
        if self.stills and rng.random() < 0.87:
            return _read_still(self.stills[rng.integers(len(self.stills))])
        if len(self._generated) < 4 or rng.random() < 0.05:
            self._generated = [shapes(rng), *self._generated[:_HELD]]
        return self._generated[rng.integers(len(self._generated))]

    def clip(self, rng: Random) -> Sequence[np.ndarray]:
        if len(self._runs) < 4 or rng.random() < 0.04:  # seeking is slow, so runs are reused
            run = _read_run(rng, self.videos[rng.integers(len(self.videos))])
            self._runs = [run, *self._runs[:_HELD]]
        return self._runs[rng.integers(len(self._runs))]
