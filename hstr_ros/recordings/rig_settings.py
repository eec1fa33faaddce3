"""The settings of a simulated rig. They import no NumPy, so a command's help can list them."""

from __future__ import annotations

from dataclasses import dataclass, field, fields
from typing import Any

from hstr_ros.errors import HstrError


def _setting(default: float, least: float, most: float, text: str) -> Any:
    return field(default=default, metadata={"range": (least, most), "help": text})


@dataclass(frozen=True)
class RigSettings:
    scale: int = _setting(4, 1, 16, "output pixels across one low pixel")
    every: float = _setting(4, 1, 10_000, "low frames per reference")
    zoom: float = _setting(1.1, 1, 16, "how many times narrower the reference's view is")
    rotation: float = _setting(1.0, -360, 360, "the reference camera's roll, in degrees")
    colour: float = _setting(0.08, 0, 0.9, "how far the reference's gains and gamma are from 1")
    blur: float = _setting(1.0, 0, 32, "the low camera's lens blur: sigma, in output pixels")
    noise: float = _setting(1.0, 0, 128, "both sensors' noise: sigma, in grey levels")
    # Ignore zoom to noise: the cameras give the truth itself, and its bicubic reduction.
    aligned: bool = False
    # The truth's, which is then cut to a multiple of the scale. None means the first frame's.
    size: tuple[int, int] | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        for setting in fields(self):
            if setting.metadata:
                value, (least, most) = getattr(self, setting.name), setting.metadata["range"]
                if not least <= value <= most:
                    raise HstrError(f"{setting.name} is {value:g}: use {least:g} to {most:g}")
