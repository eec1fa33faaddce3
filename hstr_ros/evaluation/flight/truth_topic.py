"""The truth that `hstr simulate` writes, read apart from the cameras and paired by stamp."""

from __future__ import annotations

import numpy as np

from hstr_ros.core.frames import SAME_TIME
from hstr_ros.errors import HstrError
from hstr_ros.fusion.pipeline import Picture
from hstr_ros.recordings.cameras import TRUTH_TOPIC, raw_topic
from hstr_ros.recordings.decode import stamp_seconds
from hstr_ros.recordings.recording import Recording

_APART = 2 * 10**9  # nanoseconds, at most, between the recording of a low frame and its truth


def find_truth(recording: Recording, topic: str | None) -> str | None:
    """The topic that was named, or else the usual one if the bag has it."""
    wanted = raw_topic(topic or TRUTH_TOPIC)
    cameras = recording.low, *recording.references
    for name, stream in recording.streams.items():
        if raw_topic(name).endswith(wanted) and stream.size and name not in cameras:
            return name
    if topic:
        raise HstrError(
            f"the bag has no pictures on {topic} that could be the truth: "
            f"leave --truth out, or choose among {', '.join(recording.streams)}"
        )
    return None


class TruthTopic:
    def __init__(self, recording: Recording, topic: str) -> None:
        self._truths = (
            (origin.time, stamp_seconds(origin.header), image)
            for _, origin, image in recording.decode([topic], {})
        )
        self._next = next(self._truths, None)

    def of(self, low: Picture) -> np.ndarray | None:
        """Ask for each low frame in turn."""
        now, stamp = low.origin.time, stamp_seconds(low.origin.header)
        while self._next and self._next[0] <= now + _APART:
            time, its_stamp, image = self._next
            if its_stamp > stamp + SAME_TIME and time >= now - _APART:
                break
            self._next = next(self._truths, None)
            if abs(its_stamp - stamp) <= SAME_TIME:
                return image
        return None
