from __future__ import annotations

from typing import NamedTuple

OK, SKIP, WARN, FAIL = "ok", "skip", "WARN", "FAIL"


class Finding(NamedTuple):
    level: str
    check: str
    text: str
    fix: str = ""

    def __str__(self) -> str:
        fix = f"\n{'':22}Fix: {self.fix}" if self.fix else ""
        return f"{self.level:6}{self.check:16}{self.text}{fix}"
