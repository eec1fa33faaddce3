"""How `lite` lines a reference up with a low frame. Nothing here is learned.

A reference comes twice: `sharp`, and `soft`, which has the low camera's blur but is not reduced.
Sampling `soft` at the low pixels shows what the low camera would have seen, aliasing included, so
the flow is refined without touching full-size data. `sharp` is then resampled once.
"""

from __future__ import annotations

from typing import Callable, NamedTuple, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from hstr_ros.core.coverage import SEEN
from hstr_ros.core.optics import CELL
from hstr_ros.networks.sampling import (
    constant,
    enlarge,
    pad_edge,
    pixel_grid,
    taps,
)

UNIT = 32  # grey levels; a power of two, so that half precision holds 8-bit pixels exactly
_BLUE, _GREEN, _RED = 0.25, 0.45, 0.3  # shares of grey
FAR = (4, 0), (-4, 0), (0, 4), (0, -4)
NEAR = (1, 1), (1, -1), (-1, 1), (-1, -1)
_DAMPING = 2 / UNIT**2  # where the squared gradient is less, the flow stays smooth
_FITS = 0.7  # squared grey levels of misfit, below which one shift is as good as another

# From K motions for each low pixel, N x 2 x K x h x w, to the reference's greys, N x K x h x w.
Look = Callable[[Tensor], Tensor]


class Aligned(NamedTuple):
    """One reference as the low frame sees it."""

    detail: Tensor  # cells: the warped reference, less the low camera's view of it
    evidence: Tensor  # N x 5 x h x w: how that view differs from the low frame; last, 1 if carried
    inside: Tensor  # N x 1 x h x w: 1 where the reference reaches


def planes(image: Tensor) -> Tensor:
    """8-bit N x H x W x 3 to N x 3 x H x W in units."""
    return image.float().permute(0, 3, 1, 2) * (1 / UNIT)


def grey(image: Tensor) -> Tensor:
    return _BLUE * image[:, :1] + _GREEN * image[:, 1:2] + _RED * image[:, 2:]


def prepare(sharp: Tensor, soft: Tensor, origin: Tensor) -> list[Tensor]:
    """Split each 8-bit image into grey, and the blue and red that are left. Once per reference.

    `origin` has one channel, as `AlignedReference.origin` describes.
    """
    parts = []
    for image in planes(sharp), planes(soft):
        brightness = grey(image)
        parts += [brightness, torch.cat([image[:, :1] - brightness, image[:, 2:] - brightness], 1)]
    return [*parts, origin.float().permute(0, 3, 1, 2)]


def local_mean(x: Tensor, side: int) -> Tensor:
    return F.avg_pool2d(x, side, 1, side // 2, count_include_pad=False)


def project(points: Tensor, homography: Tensor) -> Tensor:
    """Map low pixels (N x 2 x ...) into the reference, which spans -1 to 1."""
    flat = points.flatten(2)  # a matrix product is slower, and a GPU may round it to TF32
    along_x, along_y, offset = homography.split(1, 2)
    mapped = along_x * flat[:, :1] + along_y * flat[:, 1:] + offset
    return (mapped[:, :2] / mapped[:, 2:].clamp(min=1e-3)).clamp(-4, 4).view(-1, *points.shape[1:])


def _sample(image: Tensor, grid: Tensor) -> Tensor:
    return F.grid_sample(image, grid.permute(0, 2, 3, 1), "bilinear", "border", False)


def _sample_colour(brightness: Tensor, tint: Tensor, grid: Tensor) -> Tensor:
    """Bilinear sampling would blur the very detail that is wanted, but the tint has little."""
    cubic = F.grid_sample(brightness, grid, "bicubic", "border", False)
    blue, red = F.grid_sample(tint, grid, "bilinear", "border", False).split(1, 1)
    green = -(_BLUE / _GREEN) * blue - (_RED / _GREEN) * red
    return torch.cat([cubic + blue, cubic + green, cubic + red], 1)


def _inside(grid: Tensor) -> Tensor:
    reach = grid.abs()
    return (torch.maximum(reach[:, :1], reach[:, 1:]) < 1).float()


def _sample_each(grey_image: Tensor, grids: Tensor) -> Tensor:
    """N x 2 x K x h x w places give N x K x h x w values."""
    return _sample(grey_image, grids.flatten(2, 3)).view_as(grids[:, 0])


def look_through(homography: Tensor, soft: Tensor) -> Look:
    """For flows in low pixels. Past its edge the reference goes on unchanged."""
    return lambda flows: _sample_each(
        soft, project(pixel_grid(flows[:, :, 0])[:, :, None] + flows, homography)
    )


def with_slope(look: Look, flow: Tensor) -> tuple[Tensor, Tensor]:
    """What is seen by `flow`, and its change for each low pixel along x and y."""
    steps = constant(np.array([[0, 0.5, 0, -0.5, 0], [0, 0, 0.5, 0, -0.5]]), flow)
    seen = look(flow[:, :, None] + steps.view(1, 2, 5, 1, 1))
    return seen[:, :1], seen[:, 1:3] - seen[:, 3:]


def solve(sums: Tensor, damping: float) -> Tensor:
    """Lucas and Kanade's two equations, from the sums of xx, yy, xy, xt and yt."""
    xx, yy, xy, xt, yt = sums.split(1, 1)
    xx, yy = xx + damping, yy + damping
    determinant = (xx * yy - xy * xy).clamp(min=damping**2)
    return torch.cat([yy * xt - xy * yt, xx * yt - xy * xt], 1) / determinant


def lucas_kanade(low: Tensor, look: Look, flow: Tensor, inside: Tensor | None = None) -> Tensor:
    """One step on grey images.

    It solves for the flow's departure from its own local mean, so the result is rough only where
    the pictures demand it.
    """
    seen, slope = with_slope(look, flow)
    slope = slope if inside is None else slope * inside
    dx, dy = slope[:, :1], slope[:, 1:]
    both = torch.cat([flow, low - seen], 1)
    smooth = local_mean(both, 5)
    # Planes apart: OpenVINO would pad three channels to sixteen.
    x, y, error = (a - b for a, b in zip(both.split(1, 1), smooth.split(1, 1)))
    target = error + dx * x + dy * y  # the error is without shading
    sums = local_mean(local_mean(torch.cat([slope * slope, dx * dy, slope * target], 1), 3), 3)
    return smooth[:, :2] + solve(sums, _DAMPING)


def with_neighbours(field: Tensor, neighbours: Sequence[tuple[int, int]]) -> list[Tensor]:
    reach = max(max(map(abs, neighbour)) for neighbour in neighbours) + 1
    padded = F.pad(field, (reach,) * 4, "replicate")
    others = [padded[..., reach + y : y - reach, reach + x : x - reach] for x, y in neighbours]
    return [field, *others]


def vote(low: Tensor, look: Look, shift: Tensor, neighbours: Sequence[tuple[int, int]]) -> Tensor:
    """Let each pixel try its neighbours' shifts, and average those that fit it.

    On open ground all fit, and noise averages out. Beside a moving object only those from the same
    side do, which gives the motion a sharp edge.
    """
    shifts = torch.stack(with_neighbours(shift, neighbours), 2)
    difference = low - look(shifts)
    weights = 1 / (local_mean(difference * difference, 3) * UNIT**2 + _FITS)
    weights = weights * weights * weights
    return (shifts * weights[:, None]).sum(2) / weights.sum(1, keepdim=True)


def locate(low: Tensor, soft: Tensor, flow: Tensor, homography: Tensor, refine: bool) -> Tensor:
    """Where each pixel of a grey low frame, and a rim of one more, lies in the grey reference."""
    points = pixel_grid(pad_edge(low)) - 1
    inner, padded = points[..., 1:-1, 1:-1], project(points, homography)
    if refine:
        inside = _inside(project(inner + flow, homography))
        flow = lucas_kanade(low, look_through(homography, soft), flow, inside)
    # From here on, motion is a shift within the reference, from where the homography alone points.
    still = padded[..., 1:-1, 1:-1]
    shift = project(inner + flow, homography) - still
    for neighbours in (FAR, NEAR) if refine else ():
        shift = vote(low, lambda x: _sample_each(soft, still[:, :, None] + x), shift, neighbours)
    return padded + pad_edge(shift)


def _enlarge_places(padded: Tensor, scale: int) -> Tensor:
    """N x (h+2) x (w+2) x 2 to N x h x scale x (scale w 2), bilinearly."""
    a, b, c = (constant(each[:, None], padded) for each in taps(scale).T)
    x = padded.flatten(2)[:, :, None]
    x = (a * x[..., :-4] + b * x[..., 2:-2] + c * x[..., 4:]).flatten(2)[:, :, None]
    return a * x[:, :-2] + b * x[:, 1:-1] + c * x[:, 2:]


def align(
    low: Tensor,
    prepared: Sequence[Tensor],
    flow: Tensor,
    homography: Tensor,
    scale: int = CELL,
    refine: bool = True,
) -> Aligned:
    """Warp a reference onto the low frame."""
    sharp_grey, sharp_tint, soft_grey, soft_tint, origin = prepared
    padded = locate(grey(low), soft_grey, flow, homography, refine)
    grid = padded[..., 1:-1, 1:-1]
    seen = _sample_colour(soft_grey, soft_tint, grid.permute(0, 2, 3, 1))
    # A row of low pixels at a time keeps the reference's rows in the cache. Within it, one place
    # of the cell at a time leaves whole runs to be moved into the cells' order.
    count, _, height, width = grid.shape
    places = _enlarge_places(padded.permute(0, 2, 3, 1), scale).view(count, -1, width, 2)
    warped = _sample_colour(sharp_grey, sharp_tint, places).view(count, 3, height, -1, width)
    detail = warped.permute(0, 3, 1, 2, 4).flatten(1, 2) - enlarge(pad_edge(seen), scale)
    difference = UNIT * (low - seen)
    error = grey(difference)
    surprise = torch.log((error - local_mean(error, 5)).abs() + 0.5)
    squashed = difference / (4 + difference.abs() / 4)
    origin = _sample(origin, grid) / SEEN
    carried, inside = (2 - 2 * origin).clamp(0, 1), _inside(grid) * (origin > 0.25).float()
    return Aligned(detail, torch.cat([squashed, surprise, carried], 1), inside)
