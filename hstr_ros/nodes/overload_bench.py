"""Latency under overload, through the fusion node's own queue and worker."""

from __future__ import annotations

import time
from typing import Iterator

from hstr_ros.core.images import Size
from hstr_ros.evaluation.bench import RATE, Row, Timing
from hstr_ros.fusion.lookahead import MAX_HELD
from hstr_ros.nodes.parameters import SETTINGS
from hstr_ros.nodes.worker import Backlog, Worker

PERIODS = 3  # that each frame takes


def time_overload(size: Size, seconds: float) -> Iterator[Row]:
    """From a frame's arrival to the end of its work. The two halves show whether that grows."""
    backlog: Backlog[float] = Backlog(MAX_HELD)
    latencies: list[float] = []

    def step() -> bool:
        arrival = backlog.take(time.monotonic())
        if arrival is not None:
            time.sleep(PERIODS / RATE)
            latencies.append(time.monotonic() - arrival)
        return arrival is not None

    worker, sent = Worker(step), 0
    try:
        while sent < seconds * RATE or len(latencies) < 2:
            now, sent = time.monotonic(), sent + 1
            backlog.put(now, now + SETTINGS["max_backlog"].default)
            worker.wake()
            time.sleep(1 / RATE)
    finally:
        worker.stop()
    note = f"a wait of {PERIODS} frame periods; {backlog.dropped} of {sent} frames dropped"
    middle = len(latencies) // 2
    for half, times in ("first", latencies[:middle]), ("second", latencies[middle:]):
        yield Row(f"latency under overload, {half} half", size, note, Timing.of(times), rate=False)
