"""How `lite` lines a reference up with a low frame. Nothing here is learned.

A reference comes twice: `sharp`, and `soft`, which has the low camera's blur but is not reduced.
Sampling `soft` at the low pixels shows what the low camera would have seen, aliasing included, so
the flow is refined without touching full-size data. `sharp` is then resampled once.
"""

from __future__ import annotations

from typing import NamedTuple, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from hstr_ros.fusion.optics import CELL
from hstr_ros.fusion.reference import SEEN
from hstr_ros.networks.sampling import (
    constant,
    enlarge,
    enlarge_by_convolution,
    multiply,
    pad_edge,
    pixel_grid,
)

UNIT = 32  # grey levels; a power of two, so that half precision holds 8-bit pixels exactly
_BLUE, _GREEN, _RED = 0.25, 0.45, 0.3  # shares of grey
_FAR = (4, 0), (-4, 0), (0, 4), (0, -4)
_NEAR = (1, 1), (1, -1), (-1, 1), (-1, -1)
_DAMPING = 2 / UNIT**2  # where the squared gradient is less, the flow stays smooth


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

    `origin` has one channel, as `Prepared.origin` describes.
    """
    parts = []
    for image in planes(sharp), planes(soft):
        brightness = grey(image)
        parts += [brightness, image[:, ::2] - brightness]
    return [*parts, planes(origin) * (UNIT / SEEN)]


def local_mean(x: Tensor, side: int) -> Tensor:
    return F.avg_pool2d(x, side, 1, side // 2, count_include_pad=False)


def _project(points: Tensor, homography: Tensor) -> Tensor:
    """Map low pixels (N x 2 x ...) into the reference, which spans -1 to 1."""
    mapped = multiply(homography[:, :, :2], points.flatten(2)) + homography[:, :, 2:]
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


def lucas_kanade(low: Tensor, soft: Tensor, flow: Tensor, homography: Tensor) -> Tensor:
    """One step on grey images.

    It solves for the flow's departure from its own local mean, so the result is rough only where
    the pictures demand it.
    """
    steps = constant(np.array([[0, 0.5, 0, -0.5, 0], [0, 0, 0.5, 0, -0.5]]), flow)
    points = (pixel_grid(low) + flow)[:, :, None] + steps.view(1, 2, 5, 1, 1)
    grids = _project(points, homography)
    seen = _sample_each(soft, grids)
    slope = (seen[:, 1:3] - seen[:, 3:]) * _inside(grids[:, :, 0])
    dx, dy = slope[:, :1], slope[:, 1:]
    both = torch.cat([flow, low - seen[:, :1]], 1)
    smooth = local_mean(both, 5)
    rough = both - smooth  # for the difference, this leaves out shading
    target = rough[:, 2:] + dx * rough[:, :1] + dy * rough[:, 1:2]
    sums = local_mean(local_mean(torch.cat([slope * slope, dx * dy, slope * target], 1), 3), 3)
    xx, yy, xy, xt, yt = sums.split(1, 1)
    xx, yy = xx + _DAMPING, yy + _DAMPING
    determinant = (xx * yy - xy * xy).clamp(min=_DAMPING**2)
    return smooth[:, :2] + torch.cat([yy * xt - xy * yt, xx * yt - xy * xt], 1) / determinant


def vote(
    low: Tensor, soft: Tensor, still: Tensor, shift: Tensor, neighbours: Sequence[tuple[int, int]]
) -> Tensor:
    """Let each pixel try its neighbours' shifts, and average those that fit it.

    On open ground all fit, and noise averages out. Beside a moving object only those from the same
    side do, which gives the motion a sharp edge.
    """
    reach = max(max(map(abs, neighbour)) for neighbour in neighbours) + 1
    padded = F.pad(shift, (reach,) * 4, "replicate")
    others = [padded[..., reach + y : y - reach, reach + x : x - reach] for x, y in neighbours]
    shifts = torch.stack([shift, *others], 2)
    difference = low - _sample_each(soft, still[:, :, None] + shifts)
    weights = 1 / (local_mean(difference * difference, 3) * UNIT**2 + 2)
    weights = weights * weights * weights
    return (shifts * weights[:, None]).sum(2) / weights.sum(1, keepdim=True)


def locate(low: Tensor, soft: Tensor, flow: Tensor, homography: Tensor) -> tuple[Tensor, Tensor]:
    """Where each pixel of a grey low frame lies in the grey reference, by the refined `flow`.

    Returns where `homography` points, with a rim of one pixel, and the shift from there.
    """
    flow = lucas_kanade(low, soft, flow, homography)
    # From here on, motion is a shift within the reference, from where the homography alone points.
    points = pixel_grid(pad_edge(low)) - 1
    padded = _project(points, homography)
    still = padded[..., 1:-1, 1:-1]
    shift = _project(points[..., 1:-1, 1:-1] + flow, homography) - still
    for neighbours in _FAR, _NEAR:
        shift = vote(low, soft, still, shift, neighbours)
    return padded, shift


def align(
    low: Tensor, prepared: Sequence[Tensor], flow: Tensor, homography: Tensor, scale: int = CELL
) -> Aligned:
    """Warp a reference onto the low frame."""
    sharp_grey, sharp_tint, soft_grey, soft_tint, origin = prepared
    padded, shift = locate(grey(low), soft_grey, flow, homography)
    padded = padded + pad_edge(shift)
    grid = padded[..., 1:-1, 1:-1]
    seen = _sample_colour(soft_grey, soft_tint, grid.permute(0, 2, 3, 1))
    # Sampled cell by cell, which keeps the reference's rows in the cache.
    count, _, height, width = grid.shape
    places = enlarge_by_convolution(padded, scale, channels=2).permute(0, 2, 3, 1)
    warped = _sample_colour(sharp_grey, sharp_tint, places.reshape(count, height, -1, 2))
    warped = warped.view(count, 3, height, width, -1).permute(0, 4, 1, 2, 3).flatten(1, 2)
    detail = warped - enlarge(pad_edge(seen), scale)
    difference = UNIT * (low - seen)
    error = grey(difference)
    surprise = torch.log((error - local_mean(error, 5)).abs() + 0.5)
    squashed = difference / (4 + difference.abs() / 4)
    origin = _sample(origin, grid)
    carried, inside = (2 - 2 * origin).clamp(0, 1), _inside(grid) * (origin > 0.25).float()
    return Aligned(detail, torch.cat([squashed, surprise, carried], 1), inside)
