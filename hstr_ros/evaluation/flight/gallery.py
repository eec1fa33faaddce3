"""The frames that a report shows: the best, the worst, a typical one, and a short clip."""

from __future__ import annotations

import heapq
from typing import Mapping, NamedTuple, Sequence

import cv2
import numpy as np

from hstr_ros.core.images import Size, size_of
from hstr_ros.fusion.fuser import Frame
from hstr_ros.recordings.comparison import before_and_after
from hstr_ros.recordings.ffmpeg.files import VideoWriter

SHOWN = 3  # of the best, and of the worst
SLIDER, DETAIL = (1024, 576), (240, 150)  # the most pixels of each picture
CLIP, CLIP_SECONDS = (640, 360), 3
_CANDIDATES = 12  # for the typical frame


class Example(NamedTuple):
    gain: float
    time: float
    note: str
    pictures: tuple[np.ndarray, ...]  # bicubic, fused and the truth


class Gallery:
    def __init__(self) -> None:
        self.best: list[Example] = []
        self.worst: list[Example] = []
        self._spread: list[Example] = []  # evenly over the flight
        self._count, self._step = 0, 1

    def add(self, example: Example, mask: np.ndarray | None) -> None:
        if self._count % self._step == 0:
            x, y, w, h = (
                (0, 0, *size_of(example.pictures[0])) if mask is None else cv2.boundingRect(mask)
            )
            self._spread.append(_cut(example, (x + w // 2, y + h // 2), SLIDER))
            if len(self._spread) > _CANDIDATES:
                self._spread, self._step = self._spread[::2], 2 * self._step
        self._count += 1
        for kept, sign in (self.best, 1), (self.worst, -1):
            if len(kept) < SHOWN or sign * example.gain > sign * kept[-1].gain:
                detail = _cut(example, _place_to_show(example, mask, sign), DETAIL)
                kept[:] = heapq.nlargest(SHOWN, [*kept, detail], lambda e, s=sign: s * e.gain)  # type: ignore[misc]

    def typical(self, gain: float) -> Example:
        return min(self._spread, key=lambda example: abs(example.gain - gain))

    def report(self) -> Mapping[str, list[dict[str, float]]]:
        return {
            name: [{"time_s": each.time, "gain_db": each.gain} for each in examples]
            for name, examples in (("best", self.best), ("worst", self.worst))
        }


class ComparisonClip:
    """Writes the middle seconds of a recording of so many `frames`, beside plain upscaling."""

    def __init__(self, video: VideoWriter, rate: float, frames: int) -> None:
        self._video, self._left = video, min(round(CLIP_SECONDS * rate), 180) or 1
        self._first = (frames - self._left) // 2
        self._last: tuple[np.ndarray, Frame] | None = None  # while nothing has been written

    def add(self, index: int, stamp: float, plain: np.ndarray, frame: Frame) -> None:
        if index < self._first:
            self._last = plain, frame
        elif self._left:
            self._last, self._left = None, self._left - 1
            self._video.write(before_and_after(crop(plain), crop(frame.image), frame.fused), stamp)

    def finish(self) -> None:
        """A recording that was cut short may end before the middle that it promised."""
        if self._last:
            self.add(self._first, 0, *self._last)


def crop(image: np.ndarray, size: Size = CLIP, centre: Sequence[int] = ()) -> np.ndarray:
    """At most `size` pixels about `centre`, which is the image's own by default."""
    left, top = (
        max(0, min(middle - side // 2, whole - side))
        for middle, side, whole in zip(
            centre or [n // 2 for n in size_of(image)], size, size_of(image)
        )
    )
    return image[top : top + size[1], left : left + size[0]].copy()


def _place_to_show(example: Example, mask: np.ndarray | None, sign: int) -> tuple[int, ...]:
    """Where fusion removed most error or, for a bad frame, where it left most."""
    *outputs, truth = example.pictures
    plain, fused = (cv2.cvtColor(cv2.absdiff(x, truth), cv2.COLOR_BGR2GRAY) for x in outputs)
    merit = cv2.subtract(plain, fused) if sign > 0 else fused
    merit = cv2.boxFilter(cv2.copyTo(merit, mask), cv2.CV_32F, DETAIL, None, (-1, -1), False, 0)  # type: ignore[arg-type]
    return tuple(cv2.minMaxLoc(merit)[3])


def _cut(example: Example, centre: tuple[int, ...], size: Size) -> Example:
    return example._replace(pictures=tuple(crop(each, size, centre) for each in example.pictures))
