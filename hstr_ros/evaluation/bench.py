"""Time the Fuser as users call it, from 8-bit arrays to an 8-bit array."""

from __future__ import annotations

import itertools
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Callable, Iterator, NamedTuple, Sequence

import numpy as np

from hstr_ros import Fuser
from hstr_ros.core.images import Size, size_of
from hstr_ros.errors import HstrError
from hstr_ros.evaluation.metrics import psnr
from hstr_ros.fusion.pipeline import Picture, fuse_pictures
from hstr_ros.recordings.footage import open_footage
from hstr_ros.recordings.rig import Shot, SimulatedRig

BASELINE = "published network"
BASELINE_SIZE = 672, 380  # the paper's; at 1080p one frame takes it several seconds
EVERY = 4  # low frames per reference
RATE = 30.0
WARM_UP = 24  # frames, within which a backend has compiled itself for the size
_HELD_PIXELS = 10**8


class FrameTimes(NamedTuple):
    mean_ms: float  # a reference's work is spread over its frames
    p99_ms: float
    frames: int

    @classmethod
    def of(cls, seconds: Sequence[float]) -> FrameTimes:
        mean, p99 = np.mean(seconds), np.percentile(seconds, 99)
        return cls(1000 * float(mean), 1000 * float(p99), len(seconds))


@dataclass(frozen=True)
class Row:
    name: str
    size: Size
    runs_on: str
    timing: FrameTimes
    psnr: float | None = None  # against the truth, between references
    agreement: float | None = None  # PSNR against the baseline's output
    rate: bool = True  # False for a latency, which is no time between frames


def film(video: Path | None, size: Size, scale: int) -> list[Shot]:
    """A short clip through two aligned cameras, there and back, so that it loops with no cut."""
    count = min(max(_HELD_PIXELS // (size[0] * size[1]), EVERY + 1), 8 * EVERY + 1)
    frames = open_footage(video, count, size).frames
    shots = list(SimulatedRig(scale=scale, aligned=True, size=size).shots(frames, RATE))
    if len(shots) < 2:
        raise HstrError(f"{video} has a single frame: give a video, or a folder of frames")
    return shots + shots[-2:0:-1]


def measure(step: Callable[[], object], seconds: float, warm_up: int) -> FrameTimes:
    """Time whole reference periods, for about `seconds`."""
    for _ in range(warm_up):
        step()
    times: list[float] = []
    while not times or len(times) % EVERY or sum(times) < seconds:
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    return FrameTimes.of(times)


def time_fuser(
    name: str,
    fuser: Fuser,
    shots: Sequence[Shot],
    seconds: float,
    max_delay: float = 0,
    references: bool = True,
) -> Row:
    """Registration is included: the Fuser is given no homography."""
    fuser.reset()
    results = fuse_pictures(_pictures(shots, references), fuser, max_delay)
    for _ in range(WARM_UP):
        next(results)
    fuser.backend.wait()
    scores = []
    for low, frame in itertools.islice(results, len(shots)):
        if round(low.stamp * RATE) % EVERY:
            scores.append(psnr(frame.image, low.origin.truth))
    timing = measure(lambda: next(results), seconds, warm_up=0)
    size = size_of(shots[0].truth)
    return Row(name, size, fuser.backend_note, timing, float(np.mean(scores)))


def _pictures(shots: Sequence[Shot], references: bool) -> Iterator[Picture]:
    for index, shot in enumerate(itertools.cycle(shots)):
        if references and index % EVERY == 0:
            yield Picture("reference", index / RATE, shot.truth)
        yield Picture(None, index / RATE, shot.low, shot)
