"""The preflight check: one set of checks, for a live graph and for a bag."""

from __future__ import annotations

from typing import Callable, Iterator, Sequence

from hstr_ros.evaluation.preflight import streams
from hstr_ros.evaluation.preflight.finding import SKIP, Finding
from hstr_ros.evaluation.preflight.observation import Observation
from hstr_ros.evaluation.preflight.speed import Settings
from hstr_ros.evaluation.preflight.trial import Trial
from hstr_ros.fusion.fuser import Fuser


def check(
    seen: Observation,
    make_fuser: Callable[[Sequence[str]], Fuser],
    settings: Settings,
    min_rate: float = 0,
) -> Iterator[Finding]:
    """The findings, as they are made. `make_fuser` takes the reference cameras' names."""
    yield from streams.topics(seen)
    yield from seen.findings
    for camera in seen.cameras:
        if camera.stamps:
            yield from streams.encodings(camera)
            yield from streams.rate(camera, seen, min_rate, settings.max_age)
            yield from streams.lost_frames(camera, seen)
            yield from streams.stamps(camera)
            yield from streams.calibration(camera)
    trial = Trial(seen, make_fuser, settings)
    yield from trial.backend()
    if trial.pictures:
        yield from trial.clock_offsets()
        yield from trial.overlaps()
        yield from trial.fusion()
        yield from trial.speed()
    else:
        yield Finding(SKIP, "fusion", "clock offset, overlap and time per frame need low frames")
