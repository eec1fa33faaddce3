"""The same detector and tracker on each stream, scored against labels where there are some."""

from __future__ import annotations

from collections import Counter, defaultdict
from pathlib import Path
from typing import Any, Mapping

import numpy as np

from hstr_ros.core.images import Size, size_of
from hstr_ros.evaluation.mot import Labels, Scorer
from hstr_ros.perception import Pipeline, open_detector

_MEMORY = 300  # frames for which a track that has vanished may come back


class Objects:
    """Labels count the low camera's frames, and are in the pixels of a frame of `label_size`."""

    def __init__(
        self, detector: Path | None, labels: Path | None, label_size: Size, by_stamp: bool
    ) -> None:
        self._labels = Labels(labels) if labels else None
        self._number = 0  # of the last frame
        self._outside = 0  # labels outside the picture, less those inside it
        learned = open_detector(detector) if detector else None  # it can be shared
        self.note = (learned or open_detector()).note
        self._label_size, self._by_stamp = label_size, by_stamp
        self._streams: dict[str, _StreamScores] = defaultdict(
            lambda: _StreamScores(Pipeline(learned))
        )

    def add(
        self, images: Mapping[str, np.ndarray], stamp: float, periods: float, view: np.ndarray
    ) -> None:
        """`periods` have passed since the last frame. `view` is what `images` show, as shares."""
        self._number += (round(periods) or 1) if self._by_stamp else 1
        labels = None
        if self._labels and self._number <= self._labels.last_frame:
            size = np.array(size_of(next(iter(images.values()))))
            zoom = size / view[2:]
            labels = self._labels.frame(self._number).moved(
                zoom / self._label_size, -zoom * view[:2]
            )
            inside = ((labels.centres >= 0) & (labels.centres <= size)).all(1)
            self._outside += len(labels) - 2 * int(inside.sum())
            labels = labels[inside]
        for name, image in images.items():
            stream = self._streams[name]
            found, tracks = stream.pipeline.process(image, stamp)
            stream.count(len(found), tracks.ids.tolist())
            if labels is not None:
                stream.scorer.add(labels, tracks)

    def warnings(self) -> list[str]:
        last = self._labels.last_frame if self._labels else self._number
        notes = [
            f"the labels end at frame {last}, and the bag at {self._number}: "
            "tracks are scored where there are both"
        ] * (last != self._number)
        return notes + [
            "most labels lie outside the picture: give the size that they are for as --label-size"
        ] * (self._outside > 0)

    def report(self) -> dict[str, dict[str, Any]]:
        return {
            name: {
                **(stream.scorer.result()._asdict() if self._labels else {}),
                "detections_per_frame": stream.totals["detections"] / stream.totals["frames"],
                "tracks": stream.totals["tracks"],
                "track_length": stream.totals["boxes"] / max(stream.totals["tracks"], 1),
            }
            for name, stream in self._streams.items()
        }


class _StreamScores:
    def __init__(self, pipeline: Pipeline) -> None:
        self.pipeline, self.scorer = pipeline, Scorer()
        self.totals: Counter[str] = Counter()
        self._seen: dict[int, int] = {}  # each recent id's last frame

    def count(self, detections: int, ids: list[int]) -> None:
        new = sum(each not in self._seen for each in ids)
        self.totals.update(frames=1, detections=detections, boxes=len(ids), tracks=new)
        now = self.totals["frames"]
        self._seen = {each: last for each, last in self._seen.items() if last > now - _MEMORY}
        self._seen.update(dict.fromkeys(ids, now))
