"""Which operators of a graph may run in half precision.

Convolutions may. Coordinates may not: half precision cannot tell neighbouring pixels apart.
"""

from __future__ import annotations

import re
from typing import Collection

HALF = "half"  # the doc string of each operator that may


def within(path: str, modules: Collection[str]) -> bool:
    """Whether an exported operator's name, such as /trunk/low/Conv, lies in one of `modules`."""
    # The exporter numbers a module's second call, as in /context_1/.
    return any(re.sub(r"_\d+$", "", scope) in modules for scope in path.split("/")[:-1])
