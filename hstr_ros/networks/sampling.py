"""Resampling steps that export to operators which TensorRT 8.5 and the CPU runtimes all run fast.

*Cells* are a full-size image kept at the low frame's size: N x C x 16 x h x w, one plane for each
of the 4 x 4 places inside a low pixel. Warping straight into cells saves two full-size shuffles.
"""

from __future__ import annotations

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor


def planes(image: Tensor) -> Tensor:
    """8-bit N x H x W x 3 to float N x 3 x H x W, from 0 to 1."""
    return image.float().permute(0, 3, 1, 2) * (1 / 255)


def pixels(image: Tensor) -> Tensor:
    """The reverse of `planes`. TensorRT allows 8-bit tensors only at a graph's very ends."""
    return (image * 255 + 0.5).clamp(0, 255).permute(0, 2, 3, 1).to(torch.uint8)


def pixel_grid(like: Tensor) -> Tensor:
    """Each pixel's own x and y: 1 x 2 x H x W."""
    x = torch.arange(like.shape[3], device=like.device).float().view(1, 1, 1, -1)
    y = torch.arange(like.shape[2], device=like.device).float().view(1, 1, -1, 1)
    return torch.cat([x + 0 * y, y + 0 * x], 1)


def pad_edge(x: Tensor) -> Tensor:
    return F.pad(x, (1, 1, 1, 1), "replicate")


def _mix(before: Tensor, centre: Tensor, after: Tensor, places: Tensor) -> Tensor:
    return centre + (before - centre) * (-places).clamp(min=0) + (after - centre) * places.relu()


def _places(scale: int, device: torch.device) -> Tensor:
    return torch.tensor((np.arange(scale) + 0.5) / scale - 0.5, dtype=torch.float32, device=device)


def to_cells(padded: Tensor, scale: int, step: int = 1) -> Tensor:
    """Enlarge N x C x (h+2) x (w+2) bilinearly, into cells. A column is `step` values wide."""
    places = _places(scale, padded.device)
    x = padded[:, :, None, None]
    x = _mix(x[..., :-2, :], x[..., 1:-1, :], x[..., 2:, :], places.view(-1, 1, 1, 1))
    x = _mix(x[..., : -2 * step], x[..., step:-step], x[..., 2 * step :], places.view(-1, 1, 1))
    return x.flatten(2, 3)


def from_cells(cells: Tensor, scale: int) -> Tensor:
    """Cells to an 8-bit N x H x W x 3 image."""
    return pixels(F.pixel_shuffle(cells.flatten(1, 2), scale))


def warp_to_cells(image: Tensor, padded_grid: Tensor, scale: int) -> Tensor:
    """Sample `image` at full size, given each low pixel's place in it as N x (h+2) x (w+2) x 2."""
    n, height, width = padded_grid.shape[0], padded_grid.shape[1] - 2, padded_grid.shape[2] - 2
    grid = to_cells(padded_grid.flatten(2)[:, None], scale, step=2).reshape(n, -1, width, 2)
    warped = F.grid_sample(image, grid, "bicubic", "border", align_corners=False)
    return warped.view(n, -1, scale * scale, height, width)


def regrid(source: int, target: int) -> Tensor:
    """The target² x source² matrix that resamples a cell, by area."""
    overlap = np.kron(np.eye(target), np.ones(source)) @ np.kron(np.eye(source), np.ones(target)).T
    return torch.tensor(np.kron(overlap, overlap) / source**2, dtype=torch.float32)
