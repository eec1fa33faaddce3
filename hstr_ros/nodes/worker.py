"""Slow work on a thread of its own, so that a node keeps receiving and reporting."""

from __future__ import annotations

import math
import statistics
import threading
import time
from collections import deque
from concurrent.futures import Future, wait
from contextlib import nullcontext
from queue import SimpleQueue
from typing import Any, Callable, ContextManager, Generic, TypeVar

Item = TypeVar("Item")
Model = TypeVar("Model")
Result = TypeVar("Result")

BUSY = "hstr_ros work"  # the name of each thread that computes
STOP_TIMEOUT = 2.0  # seconds; a model that compiles or hangs cannot be interrupted
SLOWER = 4  # a call that takes this many times the usual has stalled
GIVE_UP = 3  # times a stall's length, after which the model is loaded again
MAX_FAILURES = 90  # frames in a row
RETRY = 5.0  # seconds between tries to load the model again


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

    def take_while(self, wanted: Callable[[Item], bool] = lambda _: True) -> list[Item]:
        items = []
        with self._lock:
            while self._items and wanted(self._items[0][0]):
                items.append(self._items.popleft()[0])
        return items


class Worker:
    """A thread that runs jobs in order.

    After a `wake`, it calls `step` until that reports nothing to do. `guard` gets what it raises.
    """

    def __init__(
        self,
        step: Callable[[], bool] = bool,
        guard: Callable[[], ContextManager[None]] = nullcontext,
    ) -> None:
        self._step, self._guard = step, guard
        self._woken = self._stopped = False
        self._jobs: SimpleQueue[Any] = SimpleQueue()
        self._thread = threading.Thread(target=self._run, name=BUSY, daemon=True)
        self._thread.start()

    def submit(self, job: Callable[[], Result]) -> Future[Result]:
        future: Future[Result] = Future()
        self._jobs.put((future, job))
        return future

    def wake(self) -> None:
        if not self._woken:
            self._woken = True
            self.submit(self._take_steps)

    def stop(self, timeout: float = STOP_TIMEOUT) -> None:
        self._stopped = True
        self._jobs.put(None)
        self._thread.join(timeout)

    def _take_steps(self) -> None:
        self._woken = False
        with self._guard():
            while not self._stopped and self._step():
                pass

    def _run(self) -> None:
        for future, job in iter(self._jobs.get, None):
            try:
                future.set_result(job())
            except Exception as error:
                future.set_exception(error)


class Unavailable(Exception):
    """The model cannot take this call. The text says why."""


class ModelWorker(Generic[Model]):
    """A model on a Worker of its own, so that a node goes on while the model loads or hangs.

    No thread can be killed, so one that hangs is abandoned with its model, and both are replaced.
    It may wake at any time: a job must change nothing but the model, and return its results.
    """

    def __init__(self, load: Callable[[], Model]) -> None:
        self.stalls = self.reloads = 0
        self._load = load
        self._abandoned = 0
        self._start()
        # Only its error, or the first model would stay in memory after it has been replaced.
        self._first_error: Future[BaseException | None] = Future()
        self._loading.add_done_callback(lambda done: self._first_error.set_result(done.exception()))

    def _start(self) -> None:
        self._failures, self._since = 0, time.monotonic()
        self._durations: deque[float] = deque(maxlen=8)
        self._worker = Worker()
        self._loading: Future[Model] = self._worker.submit(self._load)
        self._job: Future[Any] = self._loading

    @property
    def model(self) -> Model | None:
        """None while it loads, or if it failed to."""
        loading = self._loading
        return loading.result() if loading.done() and not loading.exception() else None

    def check_start(self, timeout: float = 0) -> None:
        """Raise what the first loading raised, however late, since the settings are at fault."""
        if wait([self._first_error], timeout).done and (error := self._first_error.result()):
            raise error

    def acquire(self, stall: float, delay: float = 0) -> Model:
        """The model, once it is free for a `call`. This waits up to `delay` seconds."""
        wait([self._job], delay)
        idle = time.monotonic() - self._since
        if not self._loading.done():
            raise Unavailable("the model is loading")
        if error := self._loading.exception():
            if idle > RETRY:
                self._reload()
            raise Unavailable(f"the model did not load: {error}")
        if self._job.done():
            return self._loading.result()
        if idle > GIVE_UP * self._patience(stall) * 2**self._abandoned:  # it may only be slow
            self._abandoned += 1
            self._reload()
        raise Unavailable("the model does not answer")

    def call(self, job: Callable[[], Result], stall: float, delay: float = 0) -> Result:
        """Wait `delay` seconds for the job's result, and then at least `stall` more."""
        patience, durations, start = self._patience(stall), self._durations, time.monotonic()
        self._job, self._since = self._worker.submit(job), start
        self._job.add_done_callback(lambda _: durations.append(time.monotonic() - start))
        if not wait([self._job], patience + delay).done:
            self.stalls += 1
            raise Unavailable("the model does not answer")
        return self._job.result()

    def count(self, failed: bool) -> None:
        """Count a frame. A model that only fails, as after losing its GPU, is loaded again."""
        self._failures = self._failures + 1 if failed else 0
        if self._failures >= MAX_FAILURES:
            self._reload()

    def stop(self) -> None:
        self._worker.stop()

    def _patience(self, stall: float) -> float:
        return max(stall, SLOWER * statistics.median_high(self._durations or [0]))

    def _reload(self) -> None:
        self.reloads += 1
        self._worker.stop(timeout=0)
        self._start()
