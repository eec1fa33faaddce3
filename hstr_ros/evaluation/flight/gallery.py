"""The frames that a report shows: the best, the worst and a typical one."""

from __future__ import annotations

import heapq
from typing import Mapping, NamedTuple

import cv2
import numpy as np

from hstr_ros.core.images import Size, size_of

SHOWN = 3  # of the best, and of the worst
SLIDER, DETAIL = (1024, 576), (240, 150)  # the most pixels of each picture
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
            x, y, w, h = (0, 0, *size_of(example.pictures[0])) if mask is None else _box(mask)
            self._spread.append(_cut(example, (x + w // 2, y + h // 2), SLIDER))
            if len(self._spread) > _CANDIDATES:
                self._spread, self._step = self._spread[::2], 2 * self._step
        self._count += 1
        for kept, sign in (self.best, 1), (self.worst, -1):
            if len(kept) < SHOWN or sign * example.gain > sign * kept[-1].gain:
                detail = _cut(example, _telling_place(example, mask, sign), DETAIL)
                kept[:] = heapq.nlargest(SHOWN, [*kept, detail], lambda e, s=sign: s * e.gain)  # type: ignore[misc]

    def typical(self, gain: float) -> Example:
        return min(self._spread, key=lambda example: abs(example.gain - gain))

    def report(self) -> Mapping[str, list[dict[str, float]]]:
        return {
            name: [{"time_s": each.time, "gain_db": each.gain} for each in examples]
            for name, examples in (("best", self.best), ("worst", self.worst))
        }


def _box(mask: np.ndarray) -> tuple[int, ...]:
    return tuple(cv2.boundingRect(mask))


def _telling_place(example: Example, mask: np.ndarray | None, sign: int) -> tuple[int, ...]:
    """Where fusion removed most error or, for a bad frame, where it left most."""
    *outputs, truth = example.pictures
    plain, fused = (cv2.cvtColor(cv2.absdiff(x, truth), cv2.COLOR_BGR2GRAY) for x in outputs)
    merit = cv2.subtract(plain, fused) if sign > 0 else fused
    merit = cv2.boxFilter(cv2.copyTo(merit, mask), cv2.CV_32F, DETAIL, None, (-1, -1), False, 0)  # type: ignore[arg-type]
    return tuple(cv2.minMaxLoc(merit)[3])


def _cut(example: Example, centre: tuple[int, ...], size: Size) -> Example:
    left, top = (
        max(0, min(middle - side // 2, whole - side))
        for middle, side, whole in zip(centre, size, size_of(example.pictures[0]))
    )
    part = np.s_[top : top + size[1], left : left + size[0]]
    return example._replace(pictures=tuple(picture[part].copy() for picture in example.pictures))
