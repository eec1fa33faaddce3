"""What was seen of the cameras: every frame's times, and a few seconds of their pictures."""

from __future__ import annotations

import time
from array import array
from collections import Counter
from typing import Any, Callable, Sequence

import numpy as np

from hstr_ros.core.camera_info import for_topic
from hstr_ros.core.images import Size, size_of
from hstr_ros.errors import HstrError
from hstr_ros.evaluation.preflight.finding import SKIP, WARN, Finding
from hstr_ros.fusion.pipeline import Picture
from hstr_ros.recordings.bag.library import CAMERA_INFO
from hstr_ros.recordings.bag.reader import Bag
from hstr_ros.recordings.cameras import Stream, choose_cameras
from hstr_ros.recordings.decode import stamp_seconds
from hstr_ros.recordings.recording import Recording
from hstr_ros.recordings.topic_decoder import TopicDecoder, encoding_of, header_of
from hstr_ros.registration.lens import Lens

SAMPLE_FRAMES, SAMPLE_BYTES = 180, 400 * 10**6  # of each camera, and of all together


class Watch:
    """One image topic."""

    def __init__(self, topic: str) -> None:
        self.topic, self.decoder = topic, TopicDecoder()
        self.stamps, self.arrivals, self.info_stamps = array("d"), array("d"), array("d")
        self.forms: Counter[tuple[Size, str]] = Counter()  # sizes and encodings
        self.info: Any = None
        self.frame_id = self.fault = ""
        self.bad = self.sampled = 0
        self.lost = 0  # as the middleware counts them
        self.decoding = 0.0  # seconds of processor time
        self.silence = "record it again, with the camera running"  # the fix, if no frame comes

    @property
    def size(self) -> Size | None:
        return self.forms.most_common(1)[0][0][0] if self.forms else None

    @property
    def period(self) -> float | None:
        """By the stamps or, where those stand still, by the arrivals."""
        for times in self.stamps, self.arrivals:
            steps = np.diff(times)
            steps = np.sort(steps[steps > 0])
            if len(steps):  # the median tells which steps are holes, and the mean evens out jitter
                return float(steps[steps < 1.6 * steps[(len(steps) - 1) // 2]].mean())
        return None

    def add_info(self, info: Any) -> None:
        self.info = for_topic(info, self.topic)
        self.info_stamps.append(stamp_seconds(info.header))

    def reject(self, error: HstrError) -> None:
        self.bad, self.fault = self.bad + 1, self.fault or str(error)


class Observation:
    def __init__(self) -> None:
        self.watches: dict[str, Watch] = {}
        self.low: Watch | None = None
        self.references: list[Watch] = []
        self.refusal = ""  # why the cameras could not be told
        self.findings: list[Finding] = []  # what only the source can say
        self.node: dict[str, str] = {}  # a running fusion node's settings and figures
        # For frames lost in transport. Only a live graph shows which middleware is in use.
        self.loss_remedy = "record to a faster disk, and run `hstr check` on the live cameras"
        self.sampling = True
        self._sample: list[Picture] = []
        self._room = SAMPLE_BYTES

    @property
    def cameras(self) -> list[Watch]:
        return [self.low, *self.references] if self.low else []

    def watch(self, topic: str) -> Watch:
        return self.watches.setdefault(topic, Watch(topic))

    def add(self, watch: Watch, message: Any, arrival: float) -> None:
        header, start = header_of(message), time.thread_time()
        watch.stamps.append(stamp_seconds(header))
        watch.arrivals.append(arrival)
        watch.frame_id = header.frame_id
        try:
            images = watch.decoder.decode(message)
        except HstrError as error:
            watch.reject(error)
            return
        watch.decoding += time.thread_time() - start
        for header, image in images:
            watch.forms[size_of(image), encoding_of(message)] += 1
            if self.sampling and self._room > 0 and watch.sampled < SAMPLE_FRAMES:
                self._sample.append(
                    Picture(watch.topic, stamp_seconds(header), image, None, arrival)
                )
                self._room, watch.sampled = self._room - image.nbytes, watch.sampled + 1
                if watch is self.low and watch.sampled == SAMPLE_FRAMES:
                    self._room = 0

    def name(self, low: str, references: Sequence[str]) -> None:
        self.low, self.references = self.watch(low), [self.watch(each) for each in references]

    def choose(self, low: str | None, references: Sequence[str]) -> None:
        """Find the cameras that are not named, among the topics that were watched."""
        streams = [
            Stream(each.topic, len(each.stamps), *next(iter(each.forms), (None, "")))
            for each in self.watches.values()
        ]
        try:
            self.name(*choose_cameras(streams, low, references))
        except HstrError as error:
            self.refusal = str(error).replace("the bag", "the graph")

    def pictures(self) -> list[Picture]:
        """The sample, as a Fuser takes it."""
        cameras = {each.topic: each for each in self.cameras}
        return [
            picture._replace(
                camera=None if watch is self.low else watch.topic,
                lens=Lens.from_info(watch.info, size_of(picture.image)),
            )
            for picture in self._sample
            if (watch := cameras.get(picture.camera or ""))
        ]


def observe_bag(
    bag: Bag,
    low: str | None,
    references: Sequence[str],
    seconds: float | None = None,
    progress: Callable[..., Any] = lambda records, total: records,
) -> Observation:
    """Of a whole bag, the sample is the middle: at its start the drone may stand on the ground."""
    seen = Observation()
    seen.findings.append(Finding(SKIP, "QoS", "only a live graph shows it"))
    try:
        recording = Recording(bag, low, references)
    except HstrError as error:
        seen.refusal = str(error)
        return seen
    seen.name(recording.low, recording.references)
    infos = {topic: recording.info_topics.get(topic) for topic in seen.watches}
    topics = {*infos, *filter(None, infos.values())}
    skipped = 0 if seconds else (bag.counts[recording.low] - SAMPLE_FRAMES) // 2
    start = None
    for record in progress(bag.records(topics), total=sum(bag.counts[topic] for topic in topics)):
        start = record.time if start is None else start
        if seconds and record.time - start > seconds * 1e9:
            break
        seen.sampling = len(seen.watches[recording.low].stamps) >= skipped
        try:
            message = bag.message(record)
        except HstrError as error:
            if record.type != CAMERA_INFO:
                seen.watches[record.topic].reject(error)
            continue
        if record.type != CAMERA_INFO:
            seen.add(seen.watches[record.topic], message, record.time / 1e9)
        for topic in infos:
            if infos[topic] == record.topic:
                seen.watches[topic].add_info(message)
    fix = "stop the recorder before the power, and keep all of a bag's files together"
    seen.findings += [Finding(WARN, "bag", loss, fix) for loss in bag.losses]
    return seen
