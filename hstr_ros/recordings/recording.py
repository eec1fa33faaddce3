"""A bag as the pictures of a low camera and its references."""

from __future__ import annotations

import itertools
from collections import Counter
from contextlib import suppress
from typing import Any, Iterator, NamedTuple, Sequence

import numpy as np

from hstr_ros.core.camera_info import describes
from hstr_ros.core.images import size_of
from hstr_ros.errors import HstrError
from hstr_ros.fusion.pipeline import Picture
from hstr_ros.recordings.bag.library import CAMERA_INFO, COMPRESSED_IMAGE, IMAGE
from hstr_ros.recordings.bag.reader import Bag
from hstr_ros.recordings.cameras import Stream, choose_cameras, info_topic
from hstr_ros.recordings.decode import decode, stamp_seconds
from hstr_ros.recordings.video import believable_rate
from hstr_ros.registration.lens import Lens

SAMPLE = 60  # messages that are enough to learn a topic's size or rate


class Origin(NamedTuple):
    """Where in a bag a picture came from."""

    time: int  # of recording, in nanoseconds
    header: Any
    info: Any  # its camera's CameraInfo then, or None


class Recording:
    """Finds the cameras that are not named. Bad messages are counted and skipped."""

    def __init__(self, bag: Bag, low: str | None = None, references: Sequence[str] = ()) -> None:
        self.bag = bag
        self._unreadable: list[str] = []
        self.streams = {
            topic: self._survey(topic)
            for topic, kind in bag.types.items()
            if kind in (IMAGE, COMPRESSED_IMAGE)
        }
        try:
            self.low, self.references = choose_cameras(list(self.streams.values()), low, references)
        except HstrError as error:
            causes = [*bag.losses, *self._unreadable]
            raise HstrError("; ".join([str(error), *causes])) from None
        infos = {"/" + t.lstrip("/"): t for t, kind in bag.types.items() if kind == CAMERA_INFO}
        self.info_topics = {
            topic: infos[info_topic(topic)]
            for topic in (self.low, *self.references)
            if info_topic(topic) in infos
            # An info that lies beside several cameras is taken for the low one's.
            and (topic == self.low or info_topic(topic) != info_topic(self.low))
        }
        self.skipped: Counter[str] = Counter()
        self._first_faults: dict[str, str] = {}
        self._mismatched_info = False

    def pictures(self) -> Iterator[Picture]:
        """Every readable picture, in the order of recording."""
        self.skipped.clear()
        # A driver may publish its info just after the image.
        infos = {topic: next(self._sample([topic]), None) for topic in self.info_topics.values()}
        lows = 0
        for record in self.bag.records([self.low, *self.references, *infos]):
            try:
                message = self.bag.message(record)
                if record.type == CAMERA_INFO:
                    infos[record.topic] = message
                    continue
                image = decode(message)
            except HstrError as error:
                self.skipped[record.topic] += 1
                self._first_faults.setdefault(record.topic, str(error))
                continue
            camera = None if record.topic == self.low else record.topic
            info = infos.get(self.info_topics.get(record.topic, ""))
            if camera is None:
                lows += 1
                self._mismatched_info |= not describes(info, size_of(image))
            origin = Origin(record.time, message.header, info)
            stamp, lens = stamp_seconds(message.header), Lens.from_info(info, size_of(image))
            yield Picture(camera, stamp, image, origin, record.time / 1e9, lens)
        if not lows:
            cause = self._first_faults.get(self.low) or self.bag.damage or "record it again"
            raise HstrError(f"{self.low} has no readable frame: {cause}")

    def rate(self) -> float:
        """The low camera's frames a second, from its first stamps."""
        steps = np.diff([stamp_seconds(message.header) for message in self._sample([self.low])])
        steps = steps[steps > 0]
        # The mean is exact where stamps jitter; the median tells which steps are holes.
        return believable_rate(
            1 / steps[steps < 1.5 * np.median(steps)].mean() if steps.size else 0
        )

    def warnings(self) -> list[str]:
        """What was wrong with the messages read so far."""
        notes = [
            f"skipped {count} bad message{'s' * (count != 1)} on {topic}; "
            f"the first: {self._first_faults[topic]}"
            for topic, count in self.skipped.items()
        ]
        if self._mismatched_info:
            notes.append(
                f"{self.info_topics[self.low]} describes another size than {self.low} has: "
                "calibrate the camera at the size it records"
            )
        return notes + [f"the bag is damaged: {loss}" for loss in self.bag.losses]

    def _sample(self, topics: Sequence[str]) -> Iterator[Any]:
        for record in itertools.islice(self.bag.records(topics), SAMPLE):
            with suppress(HstrError):
                yield self.bag.message(record)

    def _survey(self, topic: str) -> Stream:
        faults = []
        for record in itertools.islice(self.bag.records([topic]), SAMPLE):
            try:
                message = self.bag.message(record)
                encoding = message.format if hasattr(message, "format") else message.encoding
                return Stream(topic, self.bag.counts[topic], size_of(decode(message)), encoding)
            except HstrError as error:
                faults.append(f"on {topic}, {error}")
        self._unreadable += faults[:1]
        return Stream(topic, self.bag.counts[topic], None, "")
