"""Find the offset between two recordings that were started by hand, many seconds apart.

One reference is followed through the low frames, which gives a homography for each offset. On a
rigid rig only the true offset's homography also fits the references before and after it, and only
there do moving objects coincide. `Clock` refines the result while the recordings are fused.
"""

from __future__ import annotations

from typing import Sequence

import numpy as np

from hstr_ros.core.frames import CameraFrame
from hstr_ros.core.images import size_of
from hstr_ros.registration.clock import DIP, NOISE
from hstr_ros.registration.clock_probe import Probe, Sample, Thumbnails, thumbnail_size
from hstr_ros.registration.registrar import register

_TRIES = np.array([0, 2, -2, 5, -5, 8, -8])  # seconds from the expected offset, to register at
_VALLEY = 0.3  # seconds around the best offset, beyond which every other must fit clearly worse


def search_offset(
    lows: Sequence[CameraFrame], references: Sequence[CameraFrame], expected: float
) -> float | None:
    """Seconds by which the references' stamps are ahead, or None if the pictures do not tell.

    It tries every offset at which the middle reference meets one of `lows`.
    """
    anchor, stamps = references[len(references) // 2], np.array([low.stamp for low in lows])

    def nearest(stamp: float) -> int:
        return int(np.abs(stamps - stamp).argmin())

    for index in dict.fromkeys(map(nearest, anchor.stamp - expected - _TRIES)):
        if found := register(anchor.image, lows[index].image):
            break
    else:
        return None
    size = thumbnail_size(size_of(anchor.image), size_of(lows[0].grey), found.homography)
    shared = found.homography, lows[index], size, Thumbnails()
    probes = [Probe(each.image, each.stamp, *shared) for each in references]
    followed, period = probes[len(probes) // 2], float(np.median(np.diff(stamps)))
    if not followed.samples:
        return None
    followed.extend(lows, np.inf, stride=0)

    def residual_at(sample: Sample) -> float:
        pairs = ((probe, probe.stamp - sample.offset) for probe in probes)
        each = [
            probe.residual(lows[nearest(stamp)], sample.matrix)
            for probe, stamp in pairs
            if abs(stamps[nearest(stamp)] - stamp) < period
        ]
        # Near the end of a recording few references overlap it, and those fit too easily.
        return sum(each) / len(each) if len(each) >= min(3, len(probes)) else np.inf

    offsets, residuals = np.array([(each.offset, residual_at(each)) for each in followed.samples]).T
    best = int(residuals.argmin())
    rivals = residuals[np.abs(offsets - offsets[best]) > max(_VALLEY, 1.5 * period)]
    is_valley = np.isfinite(np.pad(residuals, 1, constant_values=np.inf)[[best, best + 2]]).all()
    stands_out = rivals.size and residuals[best] + NOISE < DIP * rivals.min()
    return float(offsets[best]) if is_valley and stands_out else None
