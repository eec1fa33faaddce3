"""One rig from a Fuser's many estimates of it."""

from __future__ import annotations

from typing import Sequence

import numpy as np

from hstr_ros.core.colour import ColourMatch
from hstr_ros.core.homography import separation
from hstr_ros.fusion.rig import Rig, RigCamera


def steady_rig(estimates: Sequence[Rig], last: Rig) -> Rig:
    """Medians, so that no single knock, cloud or fast turn decides. Clocks only improve."""
    rigs = [rig for rig in (*estimates, last) if rig.low_size == last.low_size]
    cameras = {}
    for name, newest in {n: each for rig in rigs for n, each in rig.cameras.items()}.items():
        seen = [rig.cameras[name] for rig in rigs if name in rig.cameras]
        cameras[name] = _steady([each for each in seen if each.size == newest.size], newest)
    return Rig(last.low_size, float(np.median([rig.blur for rig in rigs])), cameras)


def _steady(seen: Sequence[RigCamera], newest: RigCamera) -> RigCamera:
    # A homography is only right together with the clock offset that it was found under.
    matrices = [c.homography for c in seen if abs(c.clock_offset - newest.clock_offset) < 0.02]
    central = min(matrices, key=lambda a: sum(separation(a, b, newest.size) for b in matrices))
    table = np.median([each.colour.table for each in seen], axis=0).astype(np.uint8)
    saturation = float(np.median([each.colour.saturation for each in seen]))
    return RigCamera(newest.size, central, ColourMatch(saturation, table), newest.clock_offset)
