"""How well `hstr track --follow` stays on an object from its first box: the mean IoU.

DIR holds clips, each a video or frames with boxes.txt. Where opencv-contrib is installed, CSRT runs
on the same frames. Frames in which the object is labelled as hidden do not count.
"""

from __future__ import annotations

import argparse
import itertools
import time
from collections import defaultdict
from pathlib import Path
from typing import Callable, Iterator

import cv2
import numpy as np

from hstr_ros import Fuser
from hstr_ros.evaluation.bench_perception import streams
from hstr_ros.evaluation.bench_perception_clips import Clip, object_clips
from hstr_ros.perception import Detections, Pipeline
from hstr_ros.perception.detections import ious

Step = Callable[[np.ndarray, float], np.ndarray]  # from an image and its stamp to at most one box


def ours(_: np.ndarray, box: np.ndarray) -> Step:
    pipeline = Pipeline(detect_every=0)
    pipeline.follow(box.tolist())
    return lambda image, stamp: pipeline.process(image, stamp)[1].boxes


def csrt(first: np.ndarray, box: np.ndarray) -> Step:
    tracker = cv2.TrackerCSRT_create()
    tracker.init(first, box.round().astype(int).tolist())
    return lambda image, _: np.array([tracker.update(image)[1]], float)


def pictures(clip: Clip, fused: bool) -> Iterator[tuple[int, dict[str, np.ndarray], Detections]]:
    if fused:
        return streams(clip, Fuser(), aligned=False)
    names = ["truth", "CSRT"][: 1 + hasattr(cv2, "TrackerCSRT_create")]
    frames = enumerate(itertools.islice(clip.frames(), clip.length))
    return ((n, dict.fromkeys(names, image), clip.labels(n)) for n, image in frames)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="DIR")
    parser.add_argument("--fused", action="store_true", help="on bicubic and fused video as well")
    args = parser.parse_args()
    means, times = defaultdict(list), defaultdict(list)
    for clip in object_clips(args.folder, None, 10**6):
        steps, overlaps = {}, defaultdict(list)
        for index, images, labels in pictures(clip, args.fused):
            for name, image in images.items():
                if index == 0:
                    steps[name] = (csrt if name == "CSRT" else ours)(image, labels.boxes[0])
                start = time.perf_counter()
                boxes = steps[name](image, index / clip.rate)
                times[name].append(time.perf_counter() - start)
                overlaps[name] += ious(labels.boxes, boxes).max(1, initial=0).tolist()
        for name, values in overlaps.items():
            means[name].append(np.mean(values))
        row = ", ".join(f"{name} {values[-1]:.3f}" for name, values in means.items())
        print("{} ({}x{}): {}".format(clip.name, *clip.size, row), flush=True)
    for name, values in means.items():
        print(f"{name}: {np.mean(values):.3f}, {1000 * np.mean(times[name]):.1f} ms a frame")


if __name__ == "__main__":
    main()
