"""Signals that end a command in good order."""

from __future__ import annotations

import signal
import threading
import time
from contextlib import contextmanager
from typing import Iterator

GRACE = 3.0  # seconds for cleaning up, in which further signals are ignored


@contextmanager
def stop_on_signals() -> Iterator[list[int]]:
    """Make Ctrl-C, SIGTERM and SIGHUP raise, and yield the list of those that did.

    By default the last two end Python at once, and a second Ctrl-C breaks off the cleaning up.
    """
    received: list[int] = []
    quiet_until = 0.0

    def stop(number: int, _: object) -> None:
        nonlocal quiet_until
        if time.monotonic() >= quiet_until:
            quiet_until = time.monotonic() + GRACE
            received.append(number)
            raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)

    before = {
        number: signal.signal(number, stop)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
        if threading.current_thread() is threading.main_thread()
        and signal.getsignal(number) in (signal.SIG_DFL, signal.default_int_handler)
    }
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
