"""Resampling steps that export to operators which TensorRT 8.5 and the CPU runtimes all run fast.

*Cells* are a pixel-unshuffled image: one of full size, kept at the low frame's size as
N x (scale² C) x h x w. Each low pixel holds its scale x scale output pixels, row by row, with
their C channels.
"""

from __future__ import annotations

from functools import lru_cache

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from hstr_ros.core.optics import CELL

UNIT = 32  # grey levels; a power of two, so that half precision holds 8-bit pixels exactly


def planes(image: Tensor) -> Tensor:
    """N x H x W x C in grey levels to N x C x H x W in units."""
    return image.float().permute(0, 3, 1, 2) * (1 / UNIT)


def grey(image: Tensor) -> Tensor:
    return 0.25 * image[:, :1] + 0.45 * image[:, 1:2] + 0.3 * image[:, 2:]


def local_mean(x: Tensor, side: int) -> Tensor:
    return F.avg_pool2d(x, side, 1, side // 2, count_include_pad=False)


def constant(array: np.ndarray, like: Tensor) -> Tensor:
    """`array` with the type and device of `like`. A copy for each frame would stall a GPU."""
    if like.is_cpu or torch.jit.is_tracing():
        return torch.tensor(array, dtype=like.dtype, device=like.device)
    return _resident(array.astype(np.float32).tobytes(), array.shape, like.dtype, like.device)


@lru_cache(maxsize=None)
def _resident(
    values: bytes, shape: tuple[int, ...], dtype: torch.dtype, device: torch.device
) -> Tensor:
    with torch.inference_mode(False):  # training may be the next to use it
        return torch.tensor(np.frombuffer(values, np.float32).reshape(shape)).to(device, dtype)


def convolve(
    x: Tensor, kernel: Tensor, padding: tuple[int, int] = (0, 0), groups: int = 1
) -> Tensor:
    """A convolution that is fit for coordinates. By default cuDNN rounds its input to TF32."""
    if x.is_cpu:
        return F.conv2d(x, kernel, padding=padding, groups=groups)
    # The public switch is for the whole program. This call, behind F.conv2d, has its own.
    switches = {"benchmark": False, "deterministic": False, "cudnn_enabled": True}
    return torch._convolution(
        x,
        kernel,
        None,
        (1, 1),
        padding,
        (1, 1),
        False,
        (0, 0),
        groups,
        allow_tf32=False,
        **switches,
    )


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
    return image.permute(0, 3, 5, 1, 2, 4).flatten(1, 3)


def image_to_cells(image: Tensor, scale: int) -> Tensor:
    """N x H x W x 3 to cells with their channels last. TensorRT cannot reshape 8-bit tensors."""
    n, height, width, _ = image.shape
    blocks = image.float().reshape(n, height // scale, scale, width // scale, scale * 3)
    return blocks.transpose(2, 3).flatten(3)


def from_cells(cells: Tensor, scale: int) -> Tensor:
    """Colour cells to N x H x W x 3."""
    n, _, height, width = cells.shape
    blocks = cells.permute(0, 2, 3, 1).reshape(n, height, width, scale, scale * 3)
    return blocks.transpose(2, 3).reshape(n, height * scale, width * scale, 3)


@lru_cache(maxsize=None)
def _by_area(source: int, target: int) -> np.ndarray:
    shared = np.kron(np.eye(target), np.ones(source)) @ np.kron(np.eye(source), np.ones(target)).T
    return np.asarray(shared / source)


@lru_cache(maxsize=None)
def taps(scale: int) -> np.ndarray:
    """Bilinear weights, scale x 3. All are sixteenths, which half precision holds exactly."""
    places = (np.arange(CELL)[:, None] + 0.5) / CELL - 0.5
    return np.asarray(_by_area(CELL, scale) @ np.maximum(0, 1 - np.abs(places - [-1, 0, 1])))


def enlarge(padded: Tensor, scale: int) -> Tensor:
    """Enlarge N x 3 x (h+2) x (w+2) bilinearly, into cells."""
    kernel = np.einsum("ay,bx,cd->abcdyx", taps(scale), taps(scale), np.eye(3))
    return convolve(padded, constant(kernel.reshape(-1, 3, 3, 3), padded))


def regrid(cells: Tensor, source: int, target: int) -> Tensor:
    """Resample colour cells from one scale to another, by area."""
    if source == target:
        return cells
    weights = _by_area(source, target)
    return convolve(
        cells, constant(np.kron(np.kron(weights, weights), np.eye(3))[..., None, None], cells)
    )
