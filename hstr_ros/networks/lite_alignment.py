"""How `lite` lines a reference up with a low frame. Nothing here is learned.

A reference comes twice: `sharp`, and `soft`, which has the low camera's blur but is not reduced.
Sampling `soft` at the low pixels shows what the low camera would have seen, aliasing included, so
the flow is refined without touching full-size data. `sharp` is then resampled once.
"""

from __future__ import annotations

from typing import NamedTuple, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from hstr_ros.fusion.optics import CELL
from hstr_ros.networks.sampling import enlarge, from_cells, pad_edge, pixel_grid, to_cells

UNIT = 32  # grey levels; a power of two, so that half precision holds 8-bit pixels exactly
_STEPS = 2
_DAMPING = 5 / UNIT**2  # where the squared gradient is less, the flow stays smooth


class Aligned(NamedTuple):
    """One reference as the low frame sees it."""

    detail: Tensor  # cells: the warped reference, less the low camera's view of it
    evidence: Tensor  # N x 4 x h x w: how that view differs from the low frame
    inside: Tensor  # N x 1 x h x w: 1 where the reference reaches


def planes(image: Tensor) -> Tensor:
    """8-bit N x H x W x 3 to N x 3 x H x W in units."""
    return image.float().permute(0, 3, 1, 2) * (1 / UNIT)


def grey(image: Tensor) -> Tensor:
    return 0.25 * image[:, :1] + 0.45 * image[:, 1:2] + 0.3 * image[:, 2:]


def prepare(sharp: Tensor, soft: Tensor) -> list[Tensor]:
    """Split each 8-bit image into grey, and the tint that is left. Done once per reference."""
    parts = []
    for image in planes(sharp), planes(soft):
        brightness = grey(image)
        parts += [brightness, image - brightness]
    return parts


def _mean(x: Tensor, side: int) -> Tensor:
    return F.avg_pool2d(x, side, 1, side // 2, count_include_pad=False)


def _window(x: Tensor) -> Tensor:
    return _mean(_mean(x, 3), 3)


def _project(points: Tensor, homography: Tensor) -> Tensor:
    """Map N x 2 x h x w low pixels into the reference, which spans -1 to 1."""
    mapped = homography[:, :, :2] @ points.flatten(2) + homography[:, :, 2:]
    return (mapped[:, :2] / mapped[:, 2:].clamp(min=1e-3)).clamp(-4, 4).view_as(points)


def _sample(image: Tensor, grid: Tensor) -> Tensor:
    return F.grid_sample(image, grid.permute(0, 2, 3, 1), "bilinear", "border", False)


def _sample_colour(brightness: Tensor, tint: Tensor, grid: Tensor) -> Tensor:
    """Bilinear sampling would blur the very detail that is wanted, but the tint has little."""
    cubic = F.grid_sample(brightness, grid, "bicubic", "border", False)
    return cubic + F.grid_sample(tint, grid, "bilinear", "border", False)


def _inside(grid: Tensor) -> Tensor:
    reach = grid.abs()
    return (torch.maximum(reach[:, :1], reach[:, 1:]) < 1).float()


def _slope(soft: Tensor, points: Tensor, homography: Tensor) -> Tensor:
    """The change across one low pixel, along x and y: N x 2 x h x w."""
    steps = torch.tensor([[0.5, 0, -0.5, 0], [0, 0.5, 0, -0.5]], device=points.device)
    probes = (points[:, :, None] + steps.view(1, 2, 4, 1, 1)).flatten(2, 3)
    seen = _sample(soft, _project(probes, homography)).view(-1, 4, *points.shape[2:])
    return seen[:, :2] - seen[:, 2:]


def refine_flow(low: Tensor, soft: Tensor, flow: Tensor, homography: Tensor) -> Tensor:
    """Lucas-Kanade steps on grey images.

    Each solves for the flow's departure from its own local mean, so the result is rough only
    where the pictures demand it.
    """
    points = pixel_grid(low)
    grid = _project(points + flow, homography)
    slope = _slope(soft, points + flow, homography) * _inside(grid)
    dx, dy = slope[:, :1], slope[:, 1:]
    sums = _window(torch.cat([slope * slope, dx * dy], 1))
    squares, cross = sums[:, :2] + _DAMPING, sums[:, 2:]
    xx, yy = squares[:, :1], squares[:, 1:]
    inverse = 1 / (xx * yy - cross * cross).clamp(min=_DAMPING**2)
    by_x, by_y = torch.cat([yy, -cross], 1) * inverse, torch.cat([-cross, xx], 1) * inverse
    for step in range(_STEPS):
        error = low - _sample(soft, _project(points + flow, homography) if step else grid)
        both = torch.cat([flow, error], 1)
        smooth = _mean(both, 5)
        rough = both - smooth  # for the error, this leaves out shading
        pull = _window(slope * (rough[:, 2:] + dx * rough[:, :1] + dy * rough[:, 1:2]))
        flow = smooth[:, :2] + by_x * pull[:, :1] + by_y * pull[:, 1:]
    return flow


def align(
    low: Tensor,
    prepared: Sequence[Tensor],
    flow: Tensor,
    homography: Tensor,
    scale: int = CELL,
) -> Aligned:
    """Warp a reference by the refined `flow`, composed with `homography`."""
    sharp_grey, sharp_tint, soft_grey, soft_tint = prepared
    flow = pad_edge(refine_flow(grey(low), soft_grey, flow, homography))
    padded = _project(pixel_grid(flow) - 1 + flow, homography)
    grid = padded[..., 1:-1, 1:-1]
    seen = _sample_colour(soft_grey, soft_tint, grid.permute(0, 2, 3, 1))
    full_grid = from_cells(enlarge(padded, scale, channels=2), scale, channels=2)
    warped = _sample_colour(sharp_grey, sharp_tint, full_grid)
    detail = to_cells(warped, scale) - enlarge(pad_edge(seen), scale)
    difference = UNIT * (low - seen)
    error = grey(difference)
    surprise = torch.log((error - _mean(error, 5)).abs() + 0.5)
    squashed = difference / (4 + difference.abs() / 4)
    return Aligned(detail, torch.cat([squashed, surprise], 1), _inside(grid))
