"""What is known of a rig's cameras. A Fuser learns it in flight, and can start from it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Mapping

import numpy as np

from hstr_ros.core.colour import ColourMatch
from hstr_ros.core.images import Size


@dataclass(frozen=True, eq=False)
class RigCamera:
    size: Size
    homography: np.ndarray  # its pixels to low pixels
    colour: ColourMatch
    clock_offset: float  # seconds by which its stamps are ahead of the low camera's


@dataclass(frozen=True, eq=False)
class Rig:
    low_size: Size
    blur: float  # the low camera's, as `optics` measures it
    cameras: Mapping[str, RigCamera]
