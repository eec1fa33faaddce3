"""Estimate from the pictures how far a reference camera's clock is ahead of the low camera's.

In a steady pan an offset looks like a shift of the homography. Two things tell them apart. At the
true offset, moving objects and parallax leave the least residual after the best homography. And
only there does a rigid rig's homography stay the same while the speed changes. With neither, the
offset stays as it is.
"""

from __future__ import annotations

import math
from typing import Sequence

import cv2
import numpy as np

from hstr_ros.core.frames import CameraFrame, History
from hstr_ros.core.homography import plausible
from hstr_ros.core.images import size_of
from hstr_ros.registration.clock_probe import REACH, Probe, Thumbnails, thumbnail_size

SPACING = 0.2  # seconds between the references that are probed
VOTES, STEADY_PROBES = 3, 6  # probes that must agree, by the residual and by the steadiness
MAX_PROBES = 10  # in one round of measuring
FIRST_REST, LONGEST_REST = 6.0, 30.0  # seconds between rounds
DIP = 0.8  # of the residual on either side, below which a frame stands out
NOISE = 0.004  # of residual, which resampling alone can add
DIP_REACH = 0.28  # seconds within which it must rise so
TOLERANCE = 0.25  # of a low frame's period: a smaller error is left alone
MIN_PERIOD = 0.01  # seconds: faster cameras are timed no more finely than this one
JITTER = 0.02  # thumbnail pixels by which even a steady homography is measured to move
STILL = 0.2  # and those above which it is not steady
STILL_VIEW = 2.0  # and those below which the camera itself has not moved
_SMALL = 0.12  # seconds of offset that parallax can pass for
STEADY = 0.25  # of the homography's movement at the present offset, that the true one may leave


class Clock:
    """`offset` is the seconds by which one reference camera's stamps are ahead."""

    def __init__(self, offset: float = 0.0) -> None:
        self._initial = offset
        self.reset()

    def reset(self) -> None:
        self.offset = self._initial
        self._probes: list[Probe] = []
        self._thumbnails = Thumbnails()
        self._sizes, self._size = ((0, 0), (0, 0)), (0, 0)  # the probes' pictures, and thumbnails
        self._refining = False
        self._tried, self._last, self._wait, self._rest = 0, -math.inf, 0.0, FIRST_REST

    def update(
        self, reference_image: np.ndarray, stamp: float, homography: np.ndarray, history: History
    ) -> None:
        """Weigh one reference. `homography` puts it on the low frame at `stamp - offset`."""
        if not 0 <= stamp - self._last < self._wait + 10 * REACH:  # time has jumped
            self._probes, self._wait = [], 0
        due = stamp - self._last >= self._wait or not self._wait
        if len(history.frames) < 2 or not (due or self._probes):
            return
        low = history.nearest(stamp - self.offset)
        lows = [each for each in history.frames if each.grey.shape == low.grey.shape]
        for probe in self._probes:
            if not _dip(probe):  # far frames wait for this later call, to spread the work
                probe.extend(lows, REACH)
        if due and plausible(homography, size_of(reference_image)) and not _still(lows):
            period = max(float(np.median(np.diff([each.stamp for each in lows]))), MIN_PERIOD)
            self._add_probe(reference_image, stamp, homography, low, lows)
            self._judge(period)

    def _add_probe(
        self,
        image: np.ndarray,
        stamp: float,
        homography: np.ndarray,
        low: CameraFrame,
        lows: list[CameraFrame],
    ) -> None:
        sizes = size_of(image), size_of(low.grey)
        if not self._probes or sizes != self._sizes:
            self._probes, self._sizes, self._size = [], sizes, thumbnail_size(*sizes, homography)
        self._last, self._wait, self._tried = stamp, SPACING, self._tried + 1
        probe = Probe(image, stamp, homography, low, self._size, self._thumbnails)
        if probe.samples:
            probe.extend(lows, DIP_REACH)
            self._probes.append(probe)

    def _judge(self, period: float) -> None:
        """Move the offset and measure again, or pause, or wait for more probes."""
        found = _by_residual(self._probes, self.offset, period, self._refining)
        if found is None:
            found = _by_steadiness(self._probes, self.offset, period)
        moves = found is not None and abs(found - self.offset) > TOLERANCE * period
        if found is not None and moves:
            self.offset, self._rest = _snapped(found, self._probes, period), FIRST_REST
        elif found is not None or self._tried >= MAX_PROBES:
            self._wait, self._rest = self._rest, min(2 * self._rest, LONGEST_REST)
        else:
            return
        self._probes, self._tried, self._refining = [], 0, moves


def _still(lows: Sequence[CameraFrame]) -> bool:
    """Has nothing moved of late? Then nothing can be told, and a round would be wasted."""
    a, b = (cv2.blur(cv2.resize(lows[i].grey, (128, 72)), (3, 3)) for i in (-min(len(lows), 8), -1))
    return cv2.norm(a, b, cv2.NORM_INF) < 8


def _by_residual(
    probes: Sequence[Probe], offset: float, period: float, refining: bool
) -> float | None:
    """The offset at which the references fit best, unless the homography speaks against it.

    A far jump falls a little short, so the steps that refine it need not gain as much.
    """
    dips = [(probe, *dip) for probe in probes if (dip := _dip(probe))]
    if len(dips) < VOTES:
        return None
    middle = float(np.median([at for _, at, _ in dips]))
    if abs(middle - offset) < TOLERANCE * period:
        return offset
    votes = sum(
        abs(at - middle) < max(period / 2, 0.15 * abs(middle - offset))
        and (refining or outweighs_parallax(probe, least, offset))
        for probe, at, least in dips
    )
    there, here = _movement(probes, np.array([middle]), offset, VOTES)
    unsettles = here[0] < STILL and there[0] > 1.5 * here[0]
    return middle if votes >= max(VOTES, len(dips) / 2) and not unsettles else None


def outweighs_parallax(probe: Probe, least: float, offset: float) -> bool:
    """Whether the reference fits clearly worse at the present `offset` than at its best.

    A still camera has only moving objects to go by, and parallax shifts a near one along its path
    just as a small offset would. There the object must lie well off its place in the low frame.
    """
    here = float(_at(probe, "residual", np.array(offset)))
    near = [each for each in probe.samples if abs(each.offset - offset) < DIP_REACH]
    is_small = abs(min(probe.samples, key=lambda each: each.residual).offset - offset) < _SMALL
    if is_small and near and np.ptp([each.positions for each in near], axis=0).max() < STILL_VIEW:
        return here > (least + max(each.residual for each in probe.samples)) / 2
    return least + NOISE / 2 < DIP * here


def _by_steadiness(probes: Sequence[Probe], offset: float, period: float) -> float | None:
    """The offset at which the homography holds still, unless the residual speaks against it."""
    if len(probes) < STEADY_PROBES:
        return None
    offsets = offset + np.arange(-REACH, REACH, period / 8)
    there, here = _movement(probes, offsets, offset, STEADY_PROBES)
    ratio = np.nan_to_num(there / here, nan=math.inf)
    best = int(ratio.argmin())
    # A valley with a wall on each side, and the only one: a regular sway has one for each period.
    valley = np.flatnonzero(ratio < min(2 * ratio[best], 2 * STEADY))
    # For a moment a gimbal can mimic an offset, so the fewer the probes, the better it must fit.
    allowed = STEADY * (len(probes) / MAX_PROBES) ** 3
    if ratio[best] > allowed or there[best] > STILL or np.ptp(valley) >= len(valley):
        return None
    if not np.isfinite(np.pad(ratio, 1, constant_values=math.inf)[valley[[0, -1]] + (0, 2)]).all():
        return None
    residuals = np.array(
        [_at(probe, "residual", np.array([offsets[best], offset])) for probe in probes]
    )
    return (
        float(offsets[best])
        if np.nanmedian(DIP * residuals[:, 0] - residuals[:, 1]) < NOISE
        else None
    )


def _dip(probe: Probe) -> tuple[float, float] | None:
    """The best offset and its residual, if the residual is clearly larger on both sides."""
    offsets, residuals = np.array([sample[:2] for sample in probe.samples]).T
    best = int(residuals.argmin())
    high = DIP * residuals > residuals[best] + NOISE
    away = offsets - offsets[best]
    for way in -1, 1:
        side = high[(way * away > 0) & (way * away < DIP_REACH)][::way]
        if len(side) < 2 or not side[-2:].all():
            return None
    three = np.s_[best - 1 : best + 2]
    a, b, c = np.polyfit(offsets[three] - offsets[best], residuals[three], 2)
    return float(offsets[best] - b / (2 * a)), float(c - b * b / (4 * a))


def _at(probe: Probe, field: str, offsets: np.ndarray) -> np.ndarray:
    """A field of the samples at these offsets, by its last axis. NaN beyond them."""
    known = [sample.offset for sample in probe.samples]
    values = np.array([np.ravel(getattr(sample, field)) for sample in probe.samples]).T
    return np.squeeze([np.interp(offsets, known, row, math.nan, math.nan) for row in values])


def _movement(
    probes: Sequence[Probe], offsets: np.ndarray, offset: float, least: int
) -> tuple[np.ndarray, np.ndarray]:
    """How far the homography would wander at each of `offsets`, and how far it does at `offset`.

    Both are taken over the same probes, and are NaN where fewer than `least` reach.
    """
    positions = np.array([_at(probe, "positions", np.append(offsets, offset)) for probe in probes])
    reached = np.isfinite(positions[:, :1, :-1] + positions[:, :1, -1:])
    count = np.where(reached.sum(0) >= least, reached.sum(0), math.nan)

    def spread(values: np.ndarray) -> np.ndarray:
        mean = np.where(reached, values, 0).sum(0) / count
        variance = np.where(reached, (values - mean) ** 2, 0).sum(0) / (count - 1)
        return np.sqrt(variance.mean(0) + JITTER**2)

    return spread(positions[..., :-1]), spread(positions[..., -1:])


def _snapped(offset: float, probes: Sequence[Probe], period: float) -> float:
    """Shutters that fire together are whole frames apart: take that, if it is within the error."""
    whole = [
        min((s.offset for s in p.samples), key=lambda each: abs(each - offset)) for p in probes
    ]
    near = [each for each in whole if abs(each - offset) < TOLERANCE * period]
    return round(float(np.median(near)), 6) if len(near) > len(whole) / 2 else offset
