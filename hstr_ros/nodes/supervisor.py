"""Keeps a model on a thread of its own, so that a node goes on while it loads or hangs."""

from __future__ import annotations

import statistics
import threading
import time
from collections import deque
from concurrent.futures import Future, wait
from queue import SimpleQueue
from typing import Any, Callable, Generic, TypeVar

from hstr_ros.nodes.worker import BUSY, STOP_TIMEOUT

Model = TypeVar("Model")
Result = TypeVar("Result")

SLOWER = 4  # a call that takes this many times the usual has stalled
GIVE_UP = 3  # stalls' worth of waiting, after which the model is loaded afresh
MAX_FAILURES = 90  # in a row
RETRY = 5.0  # seconds between tries to load it


class Unavailable(Exception):
    """The model cannot take this call. The text says why."""


class Supervisor(Generic[Model]):
    """Call it from one thread. No thread can be killed, so one that hangs is left behind."""

    def __init__(self, load: Callable[[], Model]) -> None:
        self.stalls = self.reloads = 0
        self._load = load
        self._abandoned = self._failures = 0
        self._start()

    @property
    def model(self) -> Model | None:
        """None while it loads, or if it failed to."""
        loading = self._loading
        return loading.result() if loading.done() and not loading.exception() else None

    def check_start(self, timeout: float = 0) -> None:
        """Raise what the first loading raised, since that is a matter of settings."""
        loading = self._loading
        if wait([loading], timeout).done and not self.reloads:
            loading.result()

    def call(self, work: Callable[[Model], Result], stall: float, delay: float = 0) -> Result:
        """Wait `delay` seconds for the model to be free, then at least `stall` for its answer."""
        patience = max(stall, SLOWER * statistics.median_high(self._durations or [0]))
        wait([self._job], delay)
        model, idle = self.model, time.monotonic() - self._since
        if not self._loading.done():
            raise Unavailable("the model is loading")
        if model is None:
            error = self._loading.exception()
            if idle > RETRY:
                self.reload()
            raise Unavailable(f"the model did not load: {error}")
        if self._job.done():
            if wait([self._submit(lambda: work(model), timed=True)], patience + delay).done:
                return self._job.result()
            self.stalls += 1
        elif idle > GIVE_UP * patience * 2**self._abandoned:  # it may be slow rather than hung
            self._abandoned += 1
            self.reload()
        raise Unavailable("the model does not answer")

    def note(self, failed: bool) -> None:
        """A model that only fails, as after losing its GPU, is loaded afresh."""
        self._failures = self._failures + 1 if failed else 0
        if self._failures >= MAX_FAILURES:
            self.reload()

    def reload(self) -> None:
        self.reloads += 1
        self._jobs.put(None)
        self._start()

    def stop(self) -> None:
        self._jobs.put(None)
        self._thread.join(STOP_TIMEOUT)

    def _start(self) -> None:
        self._failures = 0
        self._jobs: SimpleQueue[Any] = SimpleQueue()
        self._durations: deque[float] = deque(maxlen=8)
        self._thread = threading.Thread(target=_serve, args=[self._jobs], name=BUSY, daemon=True)
        self._thread.start()
        self._loading = self._submit(self._load)

    def _submit(self, work: Callable[[], Any], timed: bool = False) -> Future[Any]:
        self._job: Future[Any] = Future()
        self._since = time.monotonic()
        if timed:
            durations, since = self._durations, self._since
            self._job.add_done_callback(lambda _: durations.append(time.monotonic() - since))
        self._jobs.put((self._job, work))
        return self._job


def _serve(jobs: SimpleQueue[Any]) -> None:
    for future, work in iter(jobs.get, None):
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)
