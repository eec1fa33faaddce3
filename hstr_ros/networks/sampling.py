"""Resampling steps that export to operators which TensorRT 8.5 and the CPU runtimes all run fast.

*Cells* are a full-size image kept at the low frame's size, N x (scale² C) x h x w: each low pixel
holds its scale x scale output pixels, row by row, with their C channels.
"""

from __future__ import annotations

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from hstr_ros.fusion.optics import CELL


def pixel_grid(like: Tensor) -> Tensor:
    """Each pixel's own x and y: 1 x 2 x H x W."""
    x = torch.arange(like.shape[3], device=like.device).float().view(1, 1, 1, -1)
    y = torch.arange(like.shape[2], device=like.device).float().view(1, 1, -1, 1)
    return torch.cat([x + 0 * y, y + 0 * x], 1)


def pad_edge(x: Tensor) -> Tensor:
    return F.pad(x, (1, 1, 1, 1), "replicate")


def to_cells(image: Tensor, scale: int) -> Tensor:
    """N x C x H x W to cells."""
    n, channels, height, width = image.shape
    image = image.reshape(n, channels, height // scale, scale, width // scale, scale)
    return image.permute(0, 2, 4, 3, 5, 1).flatten(3).permute(0, 3, 1, 2)


def from_cells(cells: Tensor, scale: int, channels: int = 3) -> Tensor:
    """Cells to N x H x W x C."""
    n, _, height, width = cells.shape
    rows = cells.permute(0, 2, 3, 1).reshape(n, height, width, scale, scale * channels)
    return rows.transpose(2, 3).reshape(n, height * scale, width * scale, channels)


def _by_area(source: int, target: int) -> np.ndarray:
    shared = np.kron(np.eye(target), np.ones(source)) @ np.kron(np.eye(source), np.ones(target)).T
    return np.asarray(shared / source)


def enlarge(padded: Tensor, scale: int, channels: int = 3) -> Tensor:
    """Enlarge N x C x (h+2) x (w+2) bilinearly, into cells.

    Every weight is a multiple of 1/256, which half precision holds exactly.
    """
    places = (np.arange(CELL)[:, None] + 0.5) / CELL - 0.5
    taps = _by_area(CELL, scale) @ np.maximum(0, 1 - np.abs(places - [-1, 0, 1]))
    kernel = np.einsum("ay,bx,cd->abcdyx", taps, taps, np.eye(channels))
    return F.conv2d(padded, _like(kernel.reshape(-1, channels, 3, 3), padded))


def regrid(cells: Tensor, source: int, target: int) -> Tensor:
    """Resample colour cells from one scale to another, by area."""
    if source == target:
        return cells
    weights = _by_area(source, target)
    return F.conv2d(
        cells, _like(np.kron(np.kron(weights, weights), np.eye(3))[..., None, None], cells)
    )


def _like(array: np.ndarray, other: Tensor) -> Tensor:
    return torch.tensor(array, dtype=other.dtype, device=other.device)
