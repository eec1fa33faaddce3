"""Counting what happens, and reporting it on /diagnostics."""

from __future__ import annotations

import time
import traceback
from collections import deque
from contextlib import contextmanager
from typing import Any, Iterator, Mapping

from diagnostic_msgs.msg import DiagnosticStatus, KeyValue

from hstr_ros.errors import HstrError

OK, WARN, ERROR = DiagnosticStatus.OK, DiagnosticStatus.WARN, DiagnosticStatus.ERROR
WINDOW = 5  # seconds over which rates are taken, and for which a fault is shown
MAX_LOGGED = 5  # different faults in one window


def status(name: str, level: bytes, message: str, values: Mapping[str, Any]) -> DiagnosticStatus:
    pairs = [
        KeyValue(key=key, value=f"{value:.3f}" if isinstance(value, float) else str(value))
        for key, value in values.items()
    ]
    return DiagnosticStatus(name=name, level=level, message=message, values=pairs)


class Rate:
    """How fast a total has grown of late. Update it at each report."""

    def __init__(self) -> None:
        self._totals = deque([(time.monotonic(), 0)])

    def update(self, total: int) -> float:
        now = time.monotonic()
        while len(self._totals) > 1 and self._totals[1][0] < now - WINDOW:
            self._totals.popleft()
        then, earlier = self._totals[0]
        self._totals.append((now, total))
        return (total - earlier) / max(now - then, 1e-3)


class Faults:
    """Failures that cost one message each: counted, and logged without flooding."""

    def __init__(self, logger: Any) -> None:
        self.count = 0
        self.last = ""
        self._logger = logger
        self._rate = Rate()
        self._logged: set[str] = set()
        self._quiet_until = 0.0

    @contextmanager
    def guard(self, subject: str) -> Iterator[None]:
        """Carry on after any exception, since a node in the air has nobody to restart it."""
        try:
            yield
        except Exception as error:
            self.add_error(f"dropped {subject}", error)

    def add_error(self, outcome: str, error: Exception) -> None:
        """Anything but an HstrError is a bug, and is logged with its traceback."""
        if isinstance(error, HstrError):
            self.add(f"{outcome}: {error}")
        else:
            trace = "".join(traceback.format_exception(type(error), error, error.__traceback__))
            self.add(f"{outcome}: internal error, {error!r}", f"\n{trace}")

    def add(self, text: str, details: str = "") -> None:
        self.last = text
        self.count += 1
        if time.monotonic() > self._quiet_until:
            self._logged, self._quiet_until = set(), time.monotonic() + WINDOW
        if text not in self._logged and len(self._logged) < MAX_LOGGED:
            self._logged.add(text)
            self._logger.warning(text + details)

    def recent(self) -> str:
        """The last fault, if there was one of late. Call it at each report."""
        return self.last if self._rate.update(self.count) else ""
