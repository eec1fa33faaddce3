"""Share work among the cores.

Numba's own `parallel` would not do: its default pool aborts the process when two threads call it,
and its others spin on cores that the other nodes need.
"""

from __future__ import annotations

import os
from concurrent.futures import ThreadPoolExecutor, wait
from functools import lru_cache
from typing import Any, Callable, Iterable, TypeVar

Item = TypeVar("Item")

CORES = len(os.sched_getaffinity(0))
_LEAST_ROWS = 24  # in a band: handing fewer to a thread takes longer than computing them


@lru_cache(maxsize=None)
def _pool(process: int) -> ThreadPoolExecutor:
    """One for each process, since a fork has none of its parent's threads."""
    return ThreadPoolExecutor(CORES, "hstr_ros kernels")


def for_each(items: Iterable[Item], work: Callable[[Item], Any], threads: int = CORES) -> None:
    """Each thread takes the next item, so one that the system holds up delays little."""
    waiting = iter(list(items))

    def serve() -> None:
        for item in waiting:
            work(item)

    helpers = [_pool(os.getpid()).submit(serve) for _ in range(threads - 1)]
    try:
        serve()
    finally:
        started = [helper for helper in helpers if not helper.cancel()]
        wait(started)
    for helper in started:
        helper.result()


def in_bands(kernel: Callable[..., None], rows: int, *arguments: Any, each: int = 2) -> None:
    """Call `kernel(*arguments, top, bottom)` on bands of rows, up to `each` for each core."""
    count = max(1, min(each * CORES, rows // _LEAST_ROWS))
    bands = [(rows * n // count, rows * (n + 1) // count) for n in range(count)]
    for_each(bands, lambda band: kernel(*arguments, *band), min(count, CORES))
