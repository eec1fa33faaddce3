"""A bag, or a set of videos, as the pictures of a low camera and its references."""

from __future__ import annotations

import itertools
import posixpath
from collections import Counter
from contextlib import suppress
from typing import Any, Iterator, NamedTuple, Sequence

import numpy as np

from hstr_ros.core.camera_info import describes, for_topic
from hstr_ros.core.coverage import density_of
from hstr_ros.core.images import size_of
from hstr_ros.errors import HstrError
from hstr_ros.fusion.pipeline import Picture
from hstr_ros.fusion.stills import nearest_scale
from hstr_ros.recordings.bag.library import CAMERA_INFO, PICTURE_TYPES
from hstr_ros.recordings.bag.reader import ALL_TIME, Bag
from hstr_ros.recordings.cameras import Stream, choose_cameras, info_topic
from hstr_ros.recordings.decode import stamp_seconds
from hstr_ros.recordings.topic_decoder import TopicDecoder, encoding_of, header_of, video_codec
from hstr_ros.recordings.video import believable_rate
from hstr_ros.registration import register
from hstr_ros.registration.lens import Lens

SAMPLE = 60  # messages that are enough to learn a topic's size or rate
KEY_FRAME_LEAD = 10 * 10**9  # nanoseconds before `--start`, from which video is decoded


class Origin(NamedTuple):
    """Where in a bag a picture came from."""

    time: int  # of recording, in nanoseconds
    header: Any
    info: Any  # its camera's CameraInfo then, or None


class Recording:
    """Finds the cameras that are not named. Bad messages are counted and skipped."""

    def __init__(self, bag: Bag, low: str | None = None, references: Sequence[str] = ()) -> None:
        self.bag = bag
        self.skipped: Counter[str] = Counter()
        self._first_faults: dict[str, str] = {}
        self._undecoded: Counter[str] = Counter()  # video packets that gave no picture
        self._video_topics: set[str] = set()
        self._mismatched_info = False
        self.streams = {
            t: self._survey(t) for t, kind in bag.types.items() if kind in PICTURE_TYPES
        }
        try:
            self.low, self.references = choose_cameras(list(self.streams.values()), low, references)
        except HstrError as error:
            faults = [f"on {topic}, {fault}" for topic, fault in self._first_faults.items()]
            raise HstrError("; ".join([str(error), *bag.losses, *faults])) from None
        infos = {"/" + t.lstrip("/"): t for t, kind in bag.types.items() if kind == CAMERA_INFO}
        self.info_topics: dict[str, str] = {}
        for topic in (self.low, *self.references):
            names = info_topic(topic), posixpath.join("/", posixpath.dirname(topic), "camera_info")
            name = infos.get(names[0]) or infos.get(names[1])
            # An info that lies beside several cameras is taken for the low one's.
            if name and name != self.info_topics.get(self.low):
                self.info_topics[topic] = name

    @property
    def frames(self) -> int:
        """How many low frames to expect."""
        return self.bag.counts[self.low]

    def pictures(self) -> Iterator[Picture]:
        """Every readable picture, in the order of recording."""
        self.skipped.clear()
        self._undecoded.clear()
        lows = 0
        for topic, origin, image in self.decode([self.low, *self.references], self.info_topics):
            if topic == self.low:
                lows += 1
                self._mismatched_info |= not describes(origin.info, size_of(image))
            stamp, lens = stamp_seconds(origin.header), Lens.from_info(origin.info, size_of(image))
            camera = None if topic == self.low else topic
            yield Picture(camera, stamp, image, origin, origin.time / 1e9, lens)
        if not lows:
            cause = self._first_faults.get(self.low) or self.bag.damage or "record it again"
            raise HstrError(f"{self.bag.name_of(self.low)} has no readable frame: {cause}")

    def decode(
        self, topics: Sequence[str], info_topics: dict[str, str]
    ) -> Iterator[tuple[str, Origin, np.ndarray]]:
        """The pictures of any of the bag's topics."""
        # A driver may publish its info only once, or just after the image.
        infos = {topic: next(self._sample(topic), None) for topic in info_topics.values()}
        decoders, start = {topic: TopicDecoder() for topic in topics}, self.bag.span[0]
        videos = self._video_topics & set(topics)
        lead = self.bag.records(videos, (start - KEY_FRAME_LEAD, start))
        for record in itertools.chain(lead, self.bag.records([*topics, *infos])):
            topic = record.topic
            try:
                message = self.bag.message(record)
                if topic in infos:
                    infos[topic] = message
                    continue
                info = for_topic(infos.get(info_topics.get(topic, "")), topic)
                ready = decoders[topic].decode(
                    message, Origin(record.time, header_of(message), info)
                )
            except HstrError as error:
                self.skipped[topic] += 1
                self._first_faults.setdefault(topic, str(error))
                continue
            ready = [(origin, image) for origin, image in ready if origin.time >= start]
            self._undecoded[topic] += (record.time >= start) - len(ready)
            # With B-frames a picture is ready later than its message, and time must not go back.
            yield from ((topic, each._replace(time=record.time), image) for each, image in ready)
        for topic in sorted(videos):
            for origin, image in decoders[topic].flush():
                self._undecoded[topic] -= 1
                yield topic, origin._replace(time=record.time), image

    def rate(self, topic: str | None = None, count: int = SAMPLE) -> float:
        """A camera's frames a second, by default the low one's, from its first stamps."""
        messages = itertools.islice(self._sample(topic or self.low), count)
        stamps = [stamp_seconds(header_of(message)) for message in messages]
        steps = np.diff(np.unique(stamps))
        # The mean is exact where stamps jitter; the median tells which steps are holes.
        return believable_rate(
            1 / steps[steps < 1.5 * np.median(steps)].mean() if steps.size else 0
        )

    def natural_scale(self) -> int:
        """The scale that suits the sharpest reference camera, by its first frames that register."""
        ratios, tries, low = {}, Counter(self.references), None
        for picture in itertools.islice(self.pictures(), 20 * SAMPLE):
            if picture.camera is None:
                low = picture.image
            elif low is not None and picture.camera not in ratios:
                tries[picture.camera] += 1
                if found := register(picture.image, low):
                    ratios[picture.camera] = density_of(found.homography, size_of(picture.image))
            if all(camera in ratios or count > 5 for camera, count in tries.items()):
                break
        # If none registers, take the cameras to have one view.
        sizes = [self.streams[topic].size or (1, 1) for topic in (self.low, *self.references)]
        return nearest_scale(max(ratios.values(), default=max(sizes)[0] / sizes[0][0]))

    def describe(self, topic: str) -> str:
        return str(self.streams[topic]._replace(topic=self.bag.name_of(topic)))

    def warnings(self) -> list[str]:
        """What was wrong with the messages read so far."""
        notes = [
            f"skipped {count} bad message{'s' * (count != 1)} on {topic}; "
            f"the first: {self._first_faults[topic]}"
            for topic, count in self.skipped.items()
        ]
        notes += [
            f"{count} video packet{'s' * (count != 1)} on {topic} gave no picture: "
            "decoding waits for a key frame at the start, and after a lost packet"
            for topic, count in (+self._undecoded).items()
        ]
        if self._mismatched_info:
            notes.append(
                f"{self.info_topics[self.low]} describes another size than {self.low} has: "
                "calibrate the camera at the size it records"
            )
        return notes + self.bag.warnings()

    def _sample(self, topic: str) -> Iterator[Any]:
        for record in itertools.islice(self.bag.records([topic], ALL_TIME), SAMPLE):
            with suppress(HstrError):
                yield self.bag.message(record)

    def _survey(self, topic: str) -> Stream:
        decoder, faults = TopicDecoder(), 0
        for record in self.bag.records([topic], ALL_TIME):
            try:
                message = self.bag.message(record)
                self._video_topics.update([topic] if video_codec(message) else [])
                for _, image in decoder.decode(message):
                    self._first_faults.pop(topic, None)
                    return Stream(
                        topic, self.bag.counts[topic], size_of(image), encoding_of(message)
                    )
            except HstrError as error:
                self._first_faults.setdefault(topic, str(error))
                if (faults := faults + 1) == SAMPLE:
                    break
        if topic in self._video_topics:
            self._first_faults.setdefault(topic, "no key frame was recorded")
        return Stream(topic, self.bag.counts[topic], None, "")
