"""Slow work on a thread of its own, so that a node keeps receiving and reporting."""

from __future__ import annotations

import math
import threading
from collections import deque
from typing import Callable, Generic, TypeVar

Item = TypeVar("Item")

BUSY = "hstr_ros work"  # the name of each thread that computes
STOP_TIMEOUT = 2.0  # seconds; a model that compiles or hangs cannot be interrupted


class Backlog(Generic[Item]):
    """A bounded queue between threads. It absorbs a burst, but under overload the newest wins."""

    def __init__(self, size: int) -> None:
        self.dropped = 0
        self._items: deque[tuple[Item, float]] = deque(maxlen=size)
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._items)

    def put(self, item: Item, deadline: float = math.inf) -> None:
        with self._lock:
            self.dropped += len(self._items) == self._items.maxlen
            self._items.append((item, deadline))

    def take(self, now: float) -> Item | None:
        """The oldest item. If that is past its deadline, the newest, and the rest are dropped."""
        with self._lock:
            if self._items and now > self._items[0][1]:
                while len(self._items) > 1:
                    self._items.popleft()
                    self.dropped += 1
            return self._items.popleft()[0] if self._items else None

    def peek(self) -> list[Item]:
        with self._lock:
            return [item for item, _ in self._items]

    def take_while(self, wanted: Callable[[Item], bool] = lambda _: True) -> list[Item]:
        items = []
        with self._lock:
            while self._items and wanted(self._items[0][0]):
                items.append(self._items.popleft()[0])
        return items


class Worker:
    """After each `wake`, calls `step` until it reports that there was nothing to do."""

    def __init__(self, step: Callable[[], bool]) -> None:
        self._step = step
        self._woken = threading.Event()
        self._stopped = False
        self._thread = threading.Thread(target=self._run, name=BUSY, daemon=True)
        self._thread.start()

    def wake(self) -> None:
        self._woken.set()

    def stop(self) -> None:
        self._stopped = True
        self._woken.set()
        self._thread.join(STOP_TIMEOUT)

    def _run(self) -> None:
        while not self._stopped:
            self._woken.wait()
            self._woken.clear()
            while not self._stopped and self._step():
                pass
