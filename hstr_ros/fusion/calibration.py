"""What is known of one reference camera against the low camera."""

from __future__ import annotations

import statistics
from dataclasses import dataclass, replace

import numpy as np

from hstr_ros.core.colour import ColourMatch
from hstr_ros.core.coverage import density_of
from hstr_ros.core.images import Size, size_of
from hstr_ros.fusion.pair import Pair
from hstr_ros.fusion.rig import RigCamera

# Counts of pairs. Each of the first few is measured in full; after that, a rig changes slowly.
_FIRST, _REGISTER_EVERY, _BLUR_EVERY = 3, 4, 8
_KEPT = 3  # measurements of the blur, whose median counts


@dataclass(frozen=True, eq=False)
class Calibration:
    size: Size = (0, 0)  # of its references
    homography: np.ndarray | None = None  # their pixels to low pixels
    colour: ColourMatch | None = None
    noise: float = 0.0  # theirs, in grey levels
    clock_offset: float = 0.0  # seconds by which their stamps are ahead of the low camera's
    blurs: tuple[float, ...] = ()  # the low camera's, as `optics` measures it
    overshoots: tuple[float, ...] = ()  # of the low camera's own sharpening
    pairs: int = 0  # that it has learned from

    @classmethod
    def from_rig(cls, camera: RigCamera, blur: float) -> Calibration:
        known = camera.size, camera.homography, camera.colour
        return cls(*known, clock_offset=camera.clock_offset, blurs=(blur,), pairs=_FIRST)

    def to_rig(self) -> RigCamera | None:
        if self.homography is None or self.colour is None:
            return None
        return RigCamera(self.size, self.homography, self.colour, self.clock_offset)

    @property
    def blur(self) -> float | None:
        return statistics.median_low(self.blurs) if self.blurs else None

    @property
    def overshoot(self) -> float | None:
        return statistics.median_low(self.overshoots) if self.overshoots else None

    @property
    def density(self) -> float:
        """Its pixels across a low pixel, or 0 while that is unknown."""
        return 0.0 if self.homography is None else density_of(self.homography, self.size)

    @property
    def wants_registration(self) -> bool:
        return self.pairs < _FIRST or self.pairs % _REGISTER_EVERY == 1

    def update(self, pair: Pair, own_frame: bool) -> Calibration:
        """The next calibration. Only a reference's `own_frame`, of its moment, shows the blur."""
        new = replace(self, size=size_of(pair.reference), homography=pair.homography)
        if not pair.overlaps:
            return new
        colour = pair.colour if pair.agrees or own_frame or not self.colour else self.colour
        new = replace(new, colour=colour, noise=pair.noise(), pairs=self.pairs + own_frame)
        early = self.pairs < _FIRST or (self.pairs == _FIRST and not self.overshoots)
        due = own_frame and pair.agrees and (early or self.pairs % _BLUR_EVERY == 0)
        measured = pair.blur() if due else None
        if measured is None:
            return new
        blurs, overshoots = (*self.blurs, measured[0]), (*self.overshoots, measured[1])
        return replace(new, blurs=blurs[-_KEPT:], overshoots=overshoots[-_KEPT:])
