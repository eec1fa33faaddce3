"""Compare a low frame with what its camera would see of a sharp picture, pixel by pixel.

Energies are local means of squared grey levels. Brightness (luma) and colour (chroma) are kept
apart, since a camera's noise differs between them.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from hstr_ros.core.noise import OPPONENT
from hstr_ros.kernels import planes
from hstr_ros.kernels.planes import BORDER, get, mean, pad, put, span
from hstr_ros.kernels.simd import (
    LANES,
    dense,
    inline,
    kernel,
    load,
    maximum,
    minimum,
    shuffle,
    store,
)

_TO, _BACK = (tuple(m.astype(np.float32).flat) for m in (OPPONENT, np.linalg.inv(OPPONENT)))
_ENERGIES, _WORK = 3, 7  # the first plane of each group; the residual has those before


class Tolerance(NamedTuple):
    """The residual that is to be expected. Pairs are luma and chroma."""

    noise: tuple[float, float]  # the low camera's variance
    # The energy at which a place counts as changed: `floor`, plus a share of its texture. That is
    # `share`, plus `per_motion` times the flow's local variance beyond `still`, up to `most`.
    floor: tuple[float, float]
    share: tuple[float, float]
    per_motion: float
    still: float
    most: float
    # The mask halves where the residual beyond the noise is 1 / `distrust` of the texture, of which
    # there is taken to be `least_texture` more.
    distrust: float
    least_texture: float


class Weighed(NamedTuple):
    unchanged: np.ndarray  # near 0 where the scene has changed, and else near 1
    mask: np.ndarray  # the share of the sharp picture's detail to take
    denoised: np.ndarray  # the low frame, less the noise that the comparison reveals


class Comparison:
    """The four energies are h x w. The residual is without shading."""

    def __init__(self, low: np.ndarray, seen: np.ndarray) -> None:
        assert low.shape == seen.shape and low.shape[2] == 3
        self._low, (height, width) = dense(low, np.uint8), low.shape[:2]
        self._planes = planes.new_planes(_WORK + 4, height, width)
        _measure(self._low, dense(seen), self._planes)
        inner = self._planes[_ENERGIES:_WORK, BORDER : BORDER + height, BORDER : BORDER + width]
        self.luma_residual, self.chroma_residual, self.seen_texture, self.low_texture = inner

    def weigh(self, tolerance: Tolerance, flow: np.ndarray, reach: np.ndarray) -> Weighed:
        """`flow` is 2 x h x w, and `reach` is 1 where the sharp picture has anything to show."""
        assert flow.shape[1:] == reach.shape == self._low.shape[:2]
        flow, reach = (dense(each) for each in (flow, reach))
        out = Weighed(np.empty_like(reach), np.empty_like(reach), np.empty(self._low.shape, "f4"))
        numbers = tuple(np.hstack(tolerance).astype(np.float32))
        _weigh(self._low, self._planes, numbers, flow, reach, *out)
        return out


def _splitter(channel: int) -> Any:
    """One channel of 16 pixels, from the three vectors that hold them."""
    lanes = range(channel, 48, 3)
    early = shuffle([n % 32 for n in lanes])
    late = shuffle([lane if n < 32 else n - 16 for lane, n in enumerate(lanes)])
    return inline(lambda a, b, c: late(early(a, b), c))


def _merger(part: int) -> Any:
    """One of the three vectors of 16 pixels, from their channels."""
    values = [divmod(n, 3) for n in range(LANES * part, LANES * (part + 1))]
    early = shuffle([pixel + LANES * (channel == 1) for pixel, channel in values])
    late = shuffle([LANES + p if c == 2 else lane for lane, (p, c) in enumerate(values)])
    return inline(lambda a, b, c: late(early(a, b), c))


_blue, _green, _red = map(_splitter, range(3))
_first, _second, _third = map(_merger, range(3))


@inline
def _mix(m: Any, a: Any, b: Any, c: Any) -> Any:
    return (
        m[0] * a + m[1] * b + m[2] * c,
        m[3] * a + m[4] * b + m[5] * c,
        m[6] * a + m[7] * b + m[8] * c,
    )


@inline
def _pixels(image: Any, at: int, count: int) -> Any:
    return (
        load(image, at, count),
        load(image, at + LANES, max(count - LANES, 0)),
        load(image, at + 2 * LANES, max(count - 2 * LANES, 0)),
    )


@inline
def _binomial(plane: Any, at: int) -> Any:
    pitch = plane.shape[1]
    sides = (
        get(plane, at - 1) + get(plane, at + 1) + get(plane, at - pitch) + get(plane, at + pitch)
    )
    return (9 * mean(plane, at, 1) + sides + 3 * get(plane, at)) * (1 / 16)


@kernel
def _read_opponent(image: np.ndarray, out: np.ndarray) -> None:
    height, width, _ = image.shape
    for y in range(height):
        for x in range(0, width, LANES):
            a, b, c = _pixels(image, 3 * (y * width + x), 3 * (width - x))
            values = _mix(_TO, _blue(a, b, c), _green(a, b, c), _red(a, b, c))
            for n in range(3):
                put(out, (n * out.shape[1] + BORDER + y) * out.shape[2] + BORDER + x, values[n])
    for n in range(3):
        pad(out[n], width)


@kernel
def _texture(channels: np.ndarray, work: np.ndarray, out: np.ndarray, width: int) -> None:
    a, b, c = channels[0], channels[1], channels[2]
    for at in span(out):
        x, y = get(a, at) - mean(a, at, 1), get(b, at) - mean(b, at, 1)
        z = get(c, at) - mean(c, at, 1)
        put(work, at, x * x + y * y + z * z)
    pad(work, width)
    for at in span(out):
        put(out, at, mean(work, at, 1))
    pad(out, width)


@kernel
def _measure(low: np.ndarray, seen: np.ndarray, memory: np.ndarray) -> None:
    width, residuals, energies, work = low.shape[1], memory, memory[_ENERGIES:], memory[_WORK:]
    _read_opponent(low, residuals[:3])
    _read_opponent(seen, work[:3])
    _texture(work[:3], work[3], energies[2], width)
    _texture(residuals[:3], work[3], energies[3], width)
    for n in range(3):
        residual, difference = residuals[n], work[n]
        for at in span(residual):
            put(difference, at, get(residual, at) - get(difference, at))
        pad(difference, width)
        planes.box(difference, 3, work[3], residual)
        for at in span(residual):
            put(residual, at, get(difference, at) - get(residual, at))
    _square(memory, width)
    for n in range(2):
        squares, energy = work[n], energies[n]
        for at in span(energy):
            put(energy, at, _binomial(squares, at))


@kernel
def _square(memory: np.ndarray, width: int) -> None:
    """Put the squared luma and chroma of the residual in the first two work planes."""
    luma, blue, green, lumas, chromas = (
        memory[0],
        memory[1],
        memory[2],
        memory[_WORK],
        memory[_WORK + 1],
    )
    for at in span(luma):
        put(lumas, at, get(luma, at) * get(luma, at))
        put(chromas, at, get(blue, at) * get(blue, at) + get(green, at) * get(green, at))
    pad(lumas, width)
    pad(chromas, width)


@kernel
def _flow_variance(flow: np.ndarray, work: np.ndarray) -> None:
    """Over 9 x 9 pixels, into the first work plane."""
    squares, u, v, spare = work[0], work[1], work[2], work[3]
    planes.read_rows(flow[0], 0, u)
    planes.read_rows(flow[1], 0, v)
    for at in span(u):
        put(squares, at, get(u, at) * get(u, at) + get(v, at) * get(v, at))
    pad(squares, flow.shape[2])
    for plane in squares, u, v:
        planes.box(plane, 4, spare, plane)
    for at in span(u):
        variance = get(squares, at) - get(u, at) * get(u, at) - get(v, at) * get(v, at)
        put(squares, at, maximum(variance, 0))


@kernel
def _spread_doubt(plane: np.ndarray, reach: np.ndarray, work: np.ndarray, out: np.ndarray) -> None:
    """A pixel's detail reaches into its neighbours, so none may be above their mean."""
    pad(plane, out.shape[1])
    for at in span(plane):
        put(work, at, minimum(get(plane, at), _binomial(plane, at)) * get(reach, at))
    planes.write_rows(work, 0, out, 0, len(out))


@kernel
def _weigh(
    low: np.ndarray,
    memory: np.ndarray,
    numbers: Any,
    flow: np.ndarray,
    reach: np.ndarray,
    unchanged: np.ndarray,
    mask: np.ndarray,
    denoised: np.ndarray,
) -> None:
    luma_noise, chroma_noise, luma_floor, chroma_floor, luma_share, chroma_share = numbers[:6]
    per_motion, still, most, distrust, least_texture = numbers[6:]
    height, width = reach.shape
    lumas, chromas, texture = memory[_ENERGIES], memory[_ENERGIES + 1], memory[_ENERGIES + 2]
    a, b, c, d = memory[_WORK], memory[_WORK + 1], memory[_WORK + 2], memory[_WORK + 3]
    _flow_variance(flow, memory[_WORK:])
    for at in span(a):
        luma, chroma = get(lumas, at), get(chromas, at)
        motion = per_motion * maximum(get(a, at) - still, 0)
        change = maximum(
            luma / (luma_floor + minimum(luma_share + motion, most) * get(texture, at)),
            chroma / (chroma_floor + minimum(chroma_share + motion, most) * get(texture, at)),
        )
        same, signal = 1 / (1 + change * change * change), mean(texture, at, 1) + least_texture
        excess = maximum(luma - luma_noise, 0) + maximum(chroma - chroma_noise, 0)
        put(a, at, same)
        put(b, at, same * signal / (signal + distrust * excess))
    planes.read_rows(reach, 0, c)
    _spread_doubt(a, c, d, unchanged)
    _spread_doubt(b, c, d, mask)

    _square(memory, width)
    for plane in a, b:
        planes.box(plane, 2, c, plane)
    for y in range(height):
        for x in range(0, width, LANES):
            at = (BORDER + y) * a.shape[1] + BORDER + x
            luma = get(d, at) * minimum(luma_noise / get(a, at), 1)
            chroma = get(d, at) * minimum(chroma_noise / get(b, at), 1)
            blue, green, red = _mix(
                _BACK,
                luma * get(memory, at),
                chroma * get(memory, at + a.size),
                chroma * get(memory, at + 2 * a.size),
            )
            at, count = 3 * (y * width + x), 3 * (width - x)
            noise = _first(blue, green, red), _second(blue, green, red), _third(blue, green, red)
            pixels = _pixels(low, at, count)
            for n in range(3):
                store(denoised, at + n * LANES, max(count - n * LANES, 0), pixels[n] - noise[n])
