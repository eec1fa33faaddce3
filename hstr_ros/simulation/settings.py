"""The settings of a simulated rig. They import no NumPy, so a command's help can list them."""

from __future__ import annotations

from dataclasses import dataclass, field, fields
from typing import Any

from hstr_ros.errors import HstrError

LAYOUTS = ("one", "tiles", "nested")
LAYOUT_HELP = "one reference camera, four that tile the view, or a wide and a telephoto one"


def _setting(default: float, least: float, most: float, text: str) -> Any:
    return field(default=default, metadata={"range": (least, most), "help": text})


@dataclass(frozen=True)
class RigSettings:
    scale: int = _setting(4, 1, 16, "output pixels across one low pixel")
    every: float = _setting(4, 1, 10_000, "low frames per reference")
    zoom: float = _setting(1.1, 0.8, 16, "how many times narrower the reference's view is")
    rotation: float = _setting(1.0, -360, 360, "the reference camera's roll, in degrees")
    colour: float = _setting(0.08, 0, 0.9, "how far the reference's gains and gamma are from 1")
    blur: float = _setting(1.0, 0, 32, "the low camera's lens blur: sigma, in output pixels")
    noise: float = _setting(1.0, 0, 128, "both sensors' noise: sigma, in grey levels")
    # Ignore zoom to noise: the cameras give the truth itself, and its bicubic reduction.
    aligned: bool = False
    # The truth's, which is then cut to a multiple of the scale. None means the first frame's.
    size: tuple[int, int] | None = None
    seed: int = 0

    layout: str = LAYOUTS[0]
    sweep: float = _setting(0, 0, 10, "sweeps a second of a gimbal under the last reference camera")
    parallax: float = _setting(0, 0, 100, "between near and far ground, in output pixels")

    late: float = _setting(0, 0, 10, "seconds that a reference takes to arrive")
    jitter: float = _setting(0, 0, 10, "most seconds by which it is later still, at random")
    phase: float = _setting(0, 0, 1, "low frames by which the reference's shutter lags")
    clock_offset: float = _setting(0, -1e5, 1e5, "seconds by which reference stamps are ahead")

    rolling_shutter: float = _setting(0, 0, 0.1, "seconds from a reference's first row to its last")
    vibration: float = _setting(0, 0, 50, "the rig's shake: its RMS, in output pixels")
    exposure: float = _setting(0, 0, 0.1, "seconds that the shutters stay open, for motion blur")

    distortion: float = _setting(0, -0.5, 0.5, "the low camera's k1; a barrel is negative")
    reference_distortion: float = _setting(0, -0.5, 0.5, "the reference cameras' k1")
    ring: float = _setting(0, 0, 32, "radius of a ring in the low camera's blur, in output pixels")
    streak: float = _setting(0, 0, 64, "length of a slanted streak in that blur, in output pixels")
    sharpen: float = _setting(0, 0, 10, "strength of the low camera's own unsharp mask")

    def __post_init__(self) -> None:
        for setting in fields(self):
            if setting.metadata:
                value, (least, most) = getattr(self, setting.name), setting.metadata["range"]
                if not least <= value <= most:
                    raise HstrError(f"{setting.name} is {value:g}: use {least:g} to {most:g}")
        if self.layout not in LAYOUTS:
            raise HstrError(f"layout is {self.layout!r}: use {' or '.join(LAYOUTS)}")
