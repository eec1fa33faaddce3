"""Decoding that keeps out of the low frames' way."""

from __future__ import annotations

import time
from typing import Any, Callable, ContextManager

import numpy as np
from std_msgs.msg import Header

from hstr_ros.nodes.base import HstrNode
from hstr_ros.nodes.worker import Backlog
from hstr_ros.recordings.decode import decode

SLOW = 0.015  # seconds of processor time; a 4K JPEG takes several frame periods


class Decoder:
    """Decodes at once or, while that proves slow, on a thread. The executor always delivers."""

    def __init__(
        self,
        node: HstrNode,
        deliver: Callable[[Header, np.ndarray, float], None],
        guard: Callable[[], ContextManager[None]],
        may_defer: bool,
    ) -> None:
        self._deliver, self._guard, self._may_defer = deliver, guard, may_defer
        self._slow = False
        self._messages: Backlog[tuple[Any, float]] = Backlog(2)
        self._images: Backlog[tuple[Header, np.ndarray, float]] = Backlog(2)
        if may_defer:
            self._worker = node.create_worker(self._step)
            self._decoded = node.create_guard_condition(self._hand_over)

    @property
    def dropped(self) -> int:
        return self._messages.dropped + self._images.dropped

    def add(self, message: Any, arrival: float) -> None:
        if self._slow and self._may_defer:
            self._messages.put((message, arrival))
            self._worker.wake()
            return
        with self._guard():
            self._deliver(message.header, self._decode(message), arrival)

    def _decode(self, message: Any) -> np.ndarray:
        start = time.thread_time()
        image = decode(message)
        self._slow = time.thread_time() - start > SLOW
        return image

    def _step(self) -> bool:
        waiting = self._messages.take(0)
        if waiting:
            message, arrival = waiting
            with self._guard():
                self._images.put((message.header, self._decode(message), arrival))
                self._decoded.trigger()
        return bool(waiting)

    def _hand_over(self) -> None:
        for decoded in self._images.take_while():
            with self._guard():
                self._deliver(*decoded)
