"""Fuse a fast, coarse camera and a sharp, slow one into fast, sharp video."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from hstr_ros.errors import HstrError

if TYPE_CHECKING:
    from hstr_ros.fusion.fuser import Frame, Fuser
    from hstr_ros.registration import Registration, register

__all__ = ["Frame", "Fuser", "HstrError", "Registration", "register"]

_HOMES = {
    "Frame": "fusion.fuser",
    "Fuser": "fusion.fuser",
    "Registration": "registration",
    "register": "registration",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that `hstr --help` does not wait for OpenCV."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
