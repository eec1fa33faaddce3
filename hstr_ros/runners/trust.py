"""Warp a reference onto a low frame, and judge place by place how far it can be believed.

The judge is the residual: the low frame, less what its camera would see of the warped reference.
Noise leaves some. So does imperfect alignment, in proportion to the texture, and more where things
move against their surroundings. Each frame shows how much of those it has. Where the residual is
well beyond that, the scene has changed, and none of the reference's detail is used.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from hstr_ros.core import optics
from hstr_ros.core.coverage import CARRIED, SEEN
from hstr_ros.core.frames import CameraFrame
from hstr_ros.core.images import size_of
from hstr_ros.core.noise import Noise
from hstr_ros.kernels.compare import Tolerance, Weighed
from hstr_ros.kernels.operators import CPU, Array, Operators
from hstr_ros.runners.reference import AlignedReference

# A change must exceed this many times the noise plus the floor, in squared grey levels, plus this
# many times the frame's usual share of the texture.
_NOISE_MARGIN, _FLOOR, _SHARE_MARGIN = 4.0, 1.25, 7.0
# Uneven flow excuses more. Below a variance of _STILL, it may be bending one letter into another.
_PER_MOTION, _STILL, _MOST_SHARE = 28.0, 0.02, 0.5
_DISTRUST, _LEAST_TEXTURE = 1.7, 1.5
_CORRELATED = 1.3  # the most noise that demosaicing hides, over what a frame shows
_OF_FLAT = 1.4  # times the median residual on flat ground, which most of the noise stays below
_MISMATCH = 1.3  # residual over texture, at the frame's edges. Another scene has more.
_CHROMA_DAMPING = 16.0  # colour is mostly smooth, so little is lost with its noise
_SAMPLES = 2000
_LEVELS = np.arange(256, dtype=np.float32)
_REACH = (_LEVELS > CARRIED / 2).astype(np.float32)
_CARRIED = ((SEEN - _LEVELS) / (SEEN - CARRIED)).clip(0, 1) * _REACH


class Warped(NamedTuple):
    """A reference on the output's pixels. All but `picture` are at the low frame's size."""

    picture: Array
    seen: Array  # what the low camera would see of it
    flow: Array
    reach: Array  # its strength, and 0 where it has nothing to show
    carried: Array  # 1 where it is from an earlier output, and not from a camera
    weighed: Weighed
    noise: Noise  # the low camera's, as the comparison shows it
    matches: bool  # whether it shows the same scene at all

    @property
    def changed(self) -> Array:
        return self.reach - self.weighed.unchanged


def warp_onto(
    low: CameraFrame,
    reference: AlignedReference,
    flow: Array,
    scale: int,
    blur: float,
    strength: float = 1,
    ops: Operators = CPU,
) -> Warped:
    grid = ops.sampling_grid(flow, reference.to_reference)
    pixels = reference.pixels
    picture = ops.warp(pixels.warp, grid, scale)
    if pixels.is_grey and not low.is_grey:  # its detail is brightness alone
        colour = low.image - low.grey[..., None].astype(np.float32)
        colour = ops.blur(
            colour, optics.inverse_taps(blur, scale, _CHROMA_DAMPING * low.noise.chroma_ratio)
        )
        picture = ops.enlarge(colour, scale, onto=picture)
    provenance = ops.provenance_at(pixels.provenance, size_of(pixels.sharp), grid)
    reach, carried = (ops.look_up(provenance, table) for table in (_REACH, _CARRIED))
    return _judge(low, picture, flow, strength * reach, carried, blur, ops)


def combine(
    low: CameraFrame, first: Warped, second: Warped, *, blur: float, ops: Operators
) -> Warped:
    """Two references as one, each by how well it fits."""
    a, b = (x.weighed.mask / (1.05 - x.weighed.mask) + 1e-3 * x.reach for x in (first, second))
    share = b / (a + b + 1e-9)
    picture = ops.blend(first.picture, second.picture, share)
    reach, carried = first.reach.clip(second.reach, None), first.carried * (1 - share)
    return _judge(low, picture, first.flow, reach, carried + share * second.carried, blur, ops)


def _judge(
    low: CameraFrame,
    picture: Array,
    flow: Array,
    reach: Array,
    carried: Array,
    blur: float,
    ops: Operators,
) -> Warped:
    seen = as_seen(picture, len(picture) // len(low.grey), blur, ops)
    comparison = ops.compare(low.image, seen)
    some = np.s_[:: max(1, round((ops.count_nonzero(reach) / _SAMPLES) ** 0.5))]
    energies = comparison.luma_residual, comparison.chroma_residual
    planes = reach, comparison.seen_texture, comparison.low_texture, *energies
    reached, *samples = ops.fetch(*(plane[some, some] for plane in planes))
    level = low.grey[some, some]
    usable = (reached > 0) & (level > 2) & (level < 253)  # clipping hides noise
    usable = usable if usable.any() else level >= 0
    picked = np.array([each[usable] for each in samples])
    texture, edges, residuals = picked[0], picked[1], picked[2:]

    order = np.argsort(texture)
    flat, busy = order[: len(order) // 6 + 1], order[-len(order) // 4 :]
    noise = np.minimum(
        _OF_FLAT * _median(residuals[:, flat]), _CORRELATED * np.array(low.noise[:2]) + 0.05
    )
    excess = np.maximum(residuals - noise[:, None], 0)
    share = _median(excess[:, busy] / (texture[busy] + 1e-3))
    strong = np.argsort(edges)[-len(edges) // 4 :]
    mismatch = _median(excess[:, strong].sum(0) / (edges[strong] + _LEAST_TEXTURE))
    weighed = comparison.weigh(tolerance(tuple(noise), tuple(share)), flow, reach)
    luma, chroma = np.maximum(noise, low.noise.blocking).tolist()  # flat ground hides blocking
    measured = low.noise._replace(luma=luma, chroma=chroma)
    return Warped(
        picture, seen, flow, reach, carried, weighed, measured, bool(mismatch < _MISMATCH)
    )


def side_inputs(warped: Warped, ops: Operators = CPU) -> dict[str, Array]:
    """What `lite`'s graphs take for one reference."""
    gate = ops.merge([warped.weighed.unchanged, warped.carried])
    return {"warped": warped.picture, "seen": warped.seen, "gate": gate}


def tolerance(noise: tuple[float, ...], share: tuple[float, ...]) -> Tolerance:
    luma, chroma = noise[:2]
    floor = _NOISE_MARGIN * luma + _FLOOR, _NOISE_MARGIN * chroma + _FLOOR
    shares = _SHARE_MARGIN * share[0], _SHARE_MARGIN * share[1]
    return Tolerance(
        (luma, chroma), floor, shares, _PER_MOTION, _STILL, _MOST_SHARE, _DISTRUST, _LEAST_TEXTURE
    )


def as_seen(picture: Array, scale: int, blur: float, ops: Operators) -> Array:
    """What the low camera would see of an output picture."""
    return ops.reduce(picture, optics.block_taps(blur, scale), scale)


def _median(values: np.ndarray) -> np.ndarray:
    middle = values.shape[-1] // 2
    return np.partition(values, middle)[..., middle]
