"""What fusion is worth to a detector and a tracker, and the time that those take."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from typing import Any, Iterator, Sequence

import numpy as np

from hstr_ros import Fuser
from hstr_ros.core.images import Size, bicubic, size_of
from hstr_ros.evaluation.bench import EVERY, RATE, WARM_UP, Row, measure
from hstr_ros.evaluation.bench_perception_clips import CAR_PIXELS, Clip
from hstr_ros.evaluation.mot import MIN_IOU, Scorer
from hstr_ros.fusion.pipeline import fuse_pictures
from hstr_ros.perception import Detections, Detector, Pipeline, Tracker
from hstr_ros.perception.detections import ious
from hstr_ros.recordings.flight import Flight
from hstr_ros.recordings.rig import SimulatedRig, rig_pictures

CROWD = 300
MIN_GAP = 3  # points of IDF1; the share of a smaller gap would be noise
STREAMS = "bicubic", "fused", "truth"


def time_pipeline(size: Size, seconds: float) -> Row:
    """On the flight with small cars, there and back, so that it loops with no cut."""
    count = min(max(10**8 // (size[0] * size[1]), 4), 60)
    frames = list(itertools.islice(Flight(size, car_pixels=CAR_PIXELS), count))
    stream, pipeline = enumerate(itertools.cycle(frames + frames[-2:0:-1])), Pipeline()
    results = (pipeline.process(image, index / RATE) for index, image in stream)
    timing = measure(lambda: next(results), seconds, WARM_UP)
    return Row("motion detector and tracker", size, "the CPU", timing)


def time_crowd(size: Size, seconds: float) -> Row:
    """The tracker's slow case: a camera that shakes, and no image to tell it how."""
    rng, tracker = np.random.default_rng(0), Tracker()
    homes, phases = rng.uniform(0, size, (CROWD, 2)), rng.uniform(0, 2 * np.pi, (CROWD, 2))

    def crowd(index: int) -> Detections:
        places = homes + 20 * np.sin(2 * np.pi * index / 120 + phases) + rng.normal(0, 5, 2)
        return Detections.of(np.hstack([places, np.full((CROWD, 2), 8)]))

    stream = enumerate(itertools.cycle([crowd(index) for index in range(120)]))
    results = (tracker.update(found, index / RATE) for index, found in stream)
    timing = measure(lambda: next(results), seconds, WARM_UP)
    return Row(f"tracker, {CROWD} objects", size, "the CPU", timing)


def compare_tracking(clip: Clip, fuser: Fuser, aligned: bool) -> dict[str, Any]:
    """The default detector and tracker on each stream. Every frame counts."""
    pipelines = {name: Pipeline() for name in STREAMS}
    scorers = {name: Scorer() for name in STREAMS}
    for index, images, labels in streams(clip, fuser, aligned):
        for name, image in images.items():
            scorers[name].add(labels, pipelines[name].process(image, index / clip.rate)[1])
    scores = {name: scorer.result() for name, scorer in scorers.items()}
    plain, fused, truth = (100 * scores[name].idf1 for name in STREAMS)
    return {
        "clip": clip.name,
        "cameras": "aligned" if aligned else "uncalibrated",
        "frames": scores["truth"].frames,
        **dict(zip(STREAMS, (plain, fused, truth))),
        "gap_closed": (fused - plain) / (truth - plain) if truth - plain >= MIN_GAP else None,
        "scores": {name: each._asdict() for name, each in scores.items()},
    }


def compare_recall(clip: Clip, fuser: Fuser, detector: Detector, samples: int) -> dict[str, Any]:
    """How many labelled objects get a box, of any class, in frames spread between references."""
    between = [index for index in range(clip.length) if index % EVERY]
    places = np.linspace(0, len(between), samples, endpoint=False) + len(between) / samples / 2
    chosen = {between[math.floor(place)] for place in places if between}
    counts: dict[str, int] = defaultdict(int)
    for index, images, labels in streams(clip, fuser, aligned=True):
        if index in chosen and len(labels):
            counts["labelled"] += len(labels)
            for name, image in images.items():
                found = detector.detect(image, index / clip.rate)
                counts[name] += int((ious(labels.boxes, found.boxes) >= MIN_IOU).any(1).sum())
    return {"clip": clip.name, **{name: counts[name] for name in ("labelled", *STREAMS)}}


def with_total(rows: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    total = {name: sum(row[name] for row in rows) for name in ("labelled", *STREAMS)}
    return [*rows, {"clip": "all", **total}] if rows else []


def streams(
    clip: Clip, fuser: Fuser, aligned: bool
) -> Iterator[tuple[int, dict[str, np.ndarray], Detections]]:
    """Each frame's number, its three pictures, fused live, and its labels."""
    frames = itertools.islice(clip.frames(), clip.length)
    shots = SimulatedRig(scale=fuser.scale, every=EVERY, aligned=aligned).shots(frames, clip.rate)
    fuser.reset()
    for index, (low, frame) in enumerate(fuse_pictures(rig_pictures(shots), fuser, 0)):
        truth = low.origin.truth
        images = bicubic(low.image, size_of(truth)), frame.image, truth
        margin = np.subtract(clip.size, size_of(truth)) // 2  # cut to a multiple of the scale
        yield index, dict(zip(STREAMS, images)), clip.labels(index).moved(1, -margin)
