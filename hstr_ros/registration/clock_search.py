"""Find the offset between two recordings that were started by hand, many seconds apart.

One reference is followed through the low frames, which gives a homography for each offset. On a
rigid rig only the true offset's homography also fits the references before and after it, and only
there do moving objects coincide. `Clock` refines the result while the recordings are fused.
"""

from __future__ import annotations

from typing import Iterator, Sequence

import cv2
import numpy as np

from hstr_ros.core.frames import CameraFrame
from hstr_ros.core.images import size_of
from hstr_ros.registration.clock import DIP, DIP_REACH, NOISE, outweighs_parallax
from hstr_ros.registration.clock_probe import Probe, ProbeSample, Thumbnails, thumbnail_size
from hstr_ros.registration.registrar import register

_STARTS = 3  # low frames to start from, besides the one at the expected offset
_WIDTH = 64  # of the thumbnails by which those are chosen
_ZOOMS = 1.13 ** np.arange(13)  # how many times narrower the reference may be, for that choice


def search_offset(
    lows: Sequence[CameraFrame], references: Sequence[CameraFrame], expected: float
) -> float | None:
    """Seconds by which the references' stamps are ahead, or None if the pictures do not tell.

    It tries every offset at which the middle reference meets one of `lows`, which may be grey.
    """
    middle, thumbnails = references[len(references) // 2], Thumbnails()
    for low in _likeliest(lows, middle, expected):
        if found := register(middle.image, cv2.cvtColor(low.grey, cv2.COLOR_GRAY2BGR)):
            size = thumbnail_size(size_of(middle.image), size_of(low.grey), found.homography)
            shared = found.homography, low, size, thumbnails
            offset = _best_offset(
                [Probe(r.image, r.stamp, *shared) for r in references], lows, expected
            )
            if offset is not None:
                return offset
    return None


def _likeliest(
    lows: Sequence[CameraFrame], reference: CameraFrame, expected: float
) -> Iterator[CameraFrame]:
    """Low frames that may show the reference's view. Registering every one would take minutes."""

    def pattern(grey: np.ndarray, width: float) -> np.ndarray:
        size = round(width), max(round(width * grey.shape[0] / grey.shape[1]), 1)
        small = cv2.resize(grey, size, interpolation=cv2.INTER_AREA).astype(np.float32)
        return small - cv2.blur(small, (7, 7))

    some = lows[:: 1 + len(lows) // 200]
    patterns = [pattern(low.grey, _WIDTH) for low in some]
    strip, height = np.vstack(patterns), len(patterns[0])
    likeness = np.zeros(len(some))
    for zoom in _ZOOMS:
        template = pattern(reference.grey, _WIDTH / zoom)
        template = template[len(template) // 8 :, 2:-2][: min(3 * len(template) // 4 + 1, height)]
        rows = cv2.matchTemplate(strip, template, cv2.TM_CCOEFF_NORMED).max(1)
        # A small template matches by chance more easily.
        scores = np.arctanh(0.99 * rows) * template.size**0.25
        likeness = np.maximum(likeness, np.maximum.reduceat(scores, height * np.arange(len(some))))
    stamps = np.array([low.stamp for low in some])
    for _ in range(_STARTS):
        if likeness.max() > 0:
            yield some[int(likeness.argmax())]
            likeness[np.abs(stamps - stamps[likeness.argmax()]) < 1] = 0
    yield min(lows, key=lambda low: abs(reference.stamp - expected - low.stamp))


def _best_offset(
    probes: Sequence[Probe], lows: Sequence[CameraFrame], expected: float
) -> float | None:
    followed, stamps = probes[len(probes) // 2], np.array([low.stamp for low in lows])
    period = float(np.median(np.diff(stamps)))
    if not followed.samples:
        return None
    followed.extend(lows, np.inf, stride=0)

    def residual_at(sample: ProbeSample) -> float:
        each = []
        for probe in probes:
            apart = np.abs(stamps + sample.offset - probe.stamp)
            if apart.min() < period:
                each.append(probe.residual(lows[int(apart.argmin())], sample.matrix))
        # Near the end of a recording few references overlap it, and those fit too easily.
        return sum(each) / len(each) if len(each) >= min(3, len(probes)) else np.inf

    offsets, residuals = np.array([(each.offset, residual_at(each)) for each in followed.samples]).T
    best = int(residuals.argmin())
    rivals = residuals[np.abs(offsets - offsets[best]) > max(DIP_REACH, 1.5 * period)]
    is_valley = np.isfinite(np.pad(residuals, 1, constant_values=np.inf)[[best, best + 2]]).all()
    # The mean of several references has far less noise than one.
    if not (is_valley and rivals.size and residuals[best] + NOISE / 8 < DIP * rivals.min()):
        return None
    is_near = period / 2 < abs(offsets[best] - expected) < DIP_REACH
    if is_near and not outweighs_parallax(followed, followed.samples[best].residual, expected):
        return expected
    return float(offsets[best])
