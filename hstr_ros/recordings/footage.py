"""The sharp frames that a simulated rig looks at: a video, a folder, or a generated flight."""

from __future__ import annotations

import itertools
from pathlib import Path
from typing import Callable, Iterator, NamedTuple

import numpy as np

from hstr_ros.core.images import Size, size_of
from hstr_ros.recordings.flight import Flight
from hstr_ros.recordings.video import Video
from hstr_ros.simulation.road import DEFAULT_SIZE


class SharpFrames(NamedTuple):
    frames: Iterator[np.ndarray]
    rate: float
    size: Size  # of the first frame
    length: int | None  # as far as it is known beforehand
    warnings: Callable[[], list[str]] = list  # once the frames have been read


def open_footage(
    path: Path | None, limit: int | None, flight_size: Size | None = None, seed: int = 0
) -> SharpFrames:
    """At most `limit` frames from `path`, or from a generated flight if that is None."""
    if path is None:
        flight = Flight(flight_size or DEFAULT_SIZE, seed)
        return SharpFrames(itertools.islice(flight, limit), flight.rate, flight.size, limit)
    source = Video(path)
    frames = (image for _, image in itertools.islice(source.read(), limit))
    first = next(frames)
    length = min(filter(None, (limit, source.count)), default=None)
    return SharpFrames(
        itertools.chain([first], frames), source.rate, size_of(first), length, source.warnings
    )
