"""Videos or folders of frames, one for each camera, read as if they were a bag."""

from __future__ import annotations

import heapq
import math
from collections import Counter
from types import SimpleNamespace
from typing import Any, Collection, Iterator, Sequence

import cv2
import numpy as np

from hstr_ros.core.frames import CameraFrame
from hstr_ros.core.images import size_of
from hstr_ros.errors import HstrError
from hstr_ros.recordings.bag.library import IMAGE
from hstr_ros.recordings.bag.reader import Bag, BagRecord, Span
from hstr_ros.recordings.cameras import LOW_TOPIC
from hstr_ros.recordings.video import Video
from hstr_ros.registration.clock_search import search_offset

MAX_OFFSET = 10.0  # seconds, either way, that are searched
_PROBES = 7  # references that are compared at a time
_LOW_SIDE, _REFERENCE_SIDE = 384, 960  # pixels, to which frames are reduced for the search


class VideoBag(Bag):
    """The low camera comes first, and its time is the bag's. Topics have their usual names.

    Each of `offsets` is the seconds by which a reference video started before the low one.
    Those that are left out are found from the pictures, and `notes` says what was found.
    """

    def __init__(
        self, videos: Sequence[Video], offsets: Sequence[float], start: float, end: float
    ) -> None:
        low, *references = videos
        self.path, self.counts = low.path, Counter()
        self.notes: list[str] = []
        self._doubts: list[str] = []
        self.span = round(start * 1e9), round(min(end, 1e9) * 1e9)
        self._videos = {LOW_TOPIC: (low, 0.0)}
        for index, video in enumerate(references):
            offset = offsets[index] if index < len(offsets) else self._find(low, video, start)
            self._videos[f"/reference{f'_{index + 1}' * (index > 0)}/image_raw"] = video, offset
        for topic, (video, offset) in self._videos.items():
            last = min(end, low.duration or math.inf, (video.duration or math.inf) - offset)
            if last <= max(start, -offset):
                raise HstrError(
                    f"{video.path} has no frames in the part of {low.path} that is read: "
                    "check --start, --end and --offset"
                )
            length = last - max(start, -offset)
            self.counts[topic] = max(round(length * video.rate), 1) if length < math.inf else 1
        self.types = dict.fromkeys(self._videos, IMAGE)

    @property
    def losses(self) -> list[str]:
        return [text for video, _ in self._videos.values() for text in video.warnings()]

    def warnings(self) -> list[str]:
        return self._doubts + self.losses

    def name_of(self, topic: str) -> str:
        video = self._videos[topic][0]
        return f"{video.path} at {video.rate:.4g} Hz"

    def records(self, topics: Collection[str], span: Span | None = None) -> Iterator[BagRecord]:
        start, end = (time / 1e9 for time in span or self.span)
        streams = [self._read(t, start, end) for t in reversed(self._videos) if t in topics]
        return heapq.merge(*streams, key=lambda record: round(record.time, -6))

    def message(self, record: BagRecord) -> Any:
        return record.data

    def _read(self, topic: str, start: float, end: float) -> Iterator[BagRecord]:
        (video, offset), low = self._videos[topic], self._videos[LOW_TOPIC][0]
        if video is not low:  # up to the one that follows the last low frame
            start, end = start - 0.5 / low.rate, min(end, low.duration or end) + 1 / video.rate
        for stamp, image in video.read(start + offset, end + offset):
            time, (width, height) = round((stamp - offset) * 1e9), size_of(image)
            header = SimpleNamespace(
                stamp=SimpleNamespace(sec=time // 10**9, nanosec=time % 10**9),
                frame_id=f"{topic.split('/')[1]}_optical_frame",
            )
            layout = {"encoding": "bgr8", "width": width, "height": height, "step": 3 * width}
            yield BagRecord(
                topic, time, IMAGE, SimpleNamespace(header=header, data=image, **layout)
            )

    def _find(self, low: Video, reference: Video, start: float) -> float:
        # The frames of two folders may be numbered, or dated, by one clock.
        expected = low.start_time - reference.start_time
        expected *= -reference.duration < -expected < low.duration
        offset = find_offset(low, reference, expected, start)
        if offset is None:
            self._doubts.append(
                f"the pictures do not show when {reference.path} started, so its offset is taken "
                f"as {expected + 0:g} s. If that is wrong, give --offset SECONDS"
            )
            return expected
        order = "before" if offset >= 0 else "after"
        self.notes.append(
            f"Offset: {offset:+.3f} s, found from the pictures "
            f"({reference.path} started {abs(offset):.3f} s {order} {low.path})"
        )
        return offset


def find_offset(low: Video, reference: Video, expected: float, start: float) -> float | None:
    """It looks soon after `start`, and then elsewhere: at first a drone may stand still."""
    length = min(reference.duration, low.duration + MAX_OFFSET) or 2 * MAX_OFFSET
    spacing = max(min(0.5, length / (2 * _PROBES)), 0.99 / reference.rate)
    reach = spacing * _PROBES / 2
    middles = [min(start + MAX_OFFSET + reach, length / 2), *(length * np.array([0.5, 0.8, 0.2]))]
    for middle in dict.fromkeys(middles):
        frames = reference.read(middle - reach, middle + reach, spacing)
        references = _reduced(frames, _REFERENCE_SIDE, colour=True)
        middle, margin = middle - expected, MAX_OFFSET + reach + 1
        lows = _reduced(low.read(middle - margin, middle + margin, 1 / 61), _LOW_SIDE)
        offset = search_offset(lows, references, expected) if references and lows[2:] else None
        if offset is not None:
            return offset
    return None


def _reduced(
    frames: Iterator[tuple[float, np.ndarray]], side: int, colour: bool = False
) -> list[CameraFrame]:
    reduced: list[CameraFrame] = []
    for stamp, image in frames:
        if not reduced:
            size = tuple(math.ceil(n / math.ceil(max(image.shape) / side)) for n in size_of(image))
        image = cv2.resize(image, size, interpolation=cv2.INTER_AREA)
        grey = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)
        reduced.append(CameraFrame(image if colour else grey, grey, stamp))
    return reduced
