"""The preflight check: one set of checks, for a live graph and for a bag."""

from __future__ import annotations

from typing import Callable, Iterator, Sequence

from hstr_ros.evaluation.preflight import streams
from hstr_ros.evaluation.preflight.finding import SKIP, Finding
from hstr_ros.evaluation.preflight.observation import Observation
from hstr_ros.evaluation.preflight.trial import Trial
from hstr_ros.fusion.fuser import Fuser


def check(
    seen: Observation,
    make_fuser: Callable[[Sequence[str]], Fuser],
    min_rate: float = 0,
    weights: str | None = None,
) -> Iterator[Finding]:
    """The findings, as they are made. `make_fuser` takes the reference cameras' names."""
    yield from streams.topics(seen)
    yield from seen.findings
    for camera in seen.cameras:
        if camera.stamps:
            yield from streams.encodings(camera)
            yield from streams.rate(camera, seen, min_rate)
            yield from streams.lost_frames(camera, seen)
            yield from streams.stamps(camera)
            yield from streams.calibration(camera)
    trial = Trial(seen, make_fuser)
    yield from trial.backend(weights)
    if trial.pictures:
        yield from trial.clock_offsets()
        yield from trial.overlaps()
        yield from trial.fusion()
        yield from trial.speed()
    else:
        yield Finding(SKIP, "fusion", "clock offset, overlap and time per frame need low frames")
