"""The steps of `kernels.align` in PyTorch, for a GPU and for `lite-large`'s refiner.

`blurred` is a grey reference with the low camera's blur, at its full size.
"""

from __future__ import annotations

from typing import Callable, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from hstr_ros.kernels.align import DAMPING, GOOD_FIT
from hstr_ros.networks.sampling import UNIT, constant, local_mean, pixel_grid

# From K motions for each low pixel, N x 2 x K x h x w, to the reference's greys, N x K x h x w.
Sampler = Callable[[Tensor], Tensor]


def project(points: Tensor, homography: Tensor) -> Tensor:
    """Map low pixels (N x 2 x ...) into the reference, which spans -1 to 1."""
    flat = points.flatten(2)  # a matrix product is slower, and a GPU may round it to TF32
    along_x, along_y, offset = homography.split(1, 2)
    mapped = along_x * flat[:, :1] + along_y * flat[:, 1:] + offset
    return (mapped[:, :2] / mapped[:, 2:].clamp(min=1e-3)).clamp(-4, 4).view(-1, *points.shape[1:])


def _sample_each(grey: Tensor, grids: Tensor) -> Tensor:
    """N x 2 x K x h x w sampling grids give N x K x h x w values."""
    grid = grids.flatten(2, 3).permute(0, 2, 3, 1)
    return F.grid_sample(grey, grid, "bilinear", "border", False).view_as(grids[:, 0])


def sampler_for(homography: Tensor, blurred: Tensor) -> Sampler:
    """For flows in low pixels. Past its edge the reference goes on unchanged."""
    return lambda flows: _sample_each(
        blurred, project(pixel_grid(flows[:, :, 0])[:, :, None] + flows, homography)
    )


def with_slope(sampler: Sampler, flow: Tensor) -> tuple[Tensor, Tensor]:
    """What is seen by `flow`, and its change for each low pixel along x and y."""
    steps = constant(np.array([[0, 0.5, 0, -0.5, 0], [0, 0, 0.5, 0, -0.5]]), flow)
    seen = sampler(flow[:, :, None] + steps.view(1, 2, 5, 1, 1))
    return seen[:, :1], seen[:, 1:3] - seen[:, 3:]


def solve(sums: Tensor, damping: float) -> Tensor:
    """Lucas and Kanade's two equations, from the sums of xx, yy, xy, xt and yt."""
    xx, yy, xy, xt, yt = sums.split(1, 1)
    xx, yy = xx + damping, yy + damping
    determinant = (xx * yy - xy * xy).clamp(min=damping**2)
    return torch.cat([yy * xt - xy * yt, xx * yt - xy * xt], 1) / determinant


def lucas_kanade(
    low: Tensor, sampler: Sampler, flow: Tensor, inside: Tensor | None = None
) -> Tensor:
    """One step on grey images. Where `inside` is false, the reference has nothing to show.

    It solves for the flow's departure from its own local mean, so the result is rough only where
    the pictures demand it.
    """
    seen, slope = with_slope(sampler, flow)
    slope = slope if inside is None else slope * inside
    dx, dy = slope[:, :1], slope[:, 1:]
    both = torch.cat([flow, low - seen], 1)
    smooth = local_mean(both, 5)
    # Planes apart: OpenVINO would pad three channels to sixteen.
    x, y, error = (a - b for a, b in zip(both.split(1, 1), smooth.split(1, 1)))
    target = error + dx * x + dy * y  # the error is without shading
    sums = local_mean(local_mean(torch.cat([slope * slope, dx * dy, slope * target], 1), 3), 3)
    return smooth[:, :2] + solve(sums, DAMPING / UNIT**2)


def with_neighbours(field: Tensor, neighbours: Sequence[tuple[int, int]]) -> list[Tensor]:
    reach = max(max(map(abs, neighbour)) for neighbour in neighbours) + 1
    padded = F.pad(field, (reach,) * 4, "replicate")
    others = [padded[..., reach + y : y - reach, reach + x : x - reach] for x, y in neighbours]
    return [field, *others]


def vote(
    low: Tensor, sampler: Sampler, shift: Tensor, neighbours: Sequence[tuple[int, int]]
) -> Tensor:
    """Let each pixel try its neighbours' shifts, and average those that fit it.

    On open ground all fit, and noise averages out. Beside a moving object only those from the same
    side do, which gives the motion a sharp edge.
    """
    shifts = torch.stack(with_neighbours(shift, neighbours), 2)
    difference = low - sampler(shifts)
    weights = 1 / (local_mean(difference * difference, 3) * UNIT**2 + GOOD_FIT)
    weights = weights * weights * weights
    return (shifts * weights[:, None]).sum(2) / weights.sum(1, keepdim=True)
