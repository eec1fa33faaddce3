"""The operators of `kernels` in PyTorch, for a GPU. They take and give the same layouts.

Each returns a tuple of tensors, as a CUDA graph needs. `test_gpu_operators.py` holds them to the
compiled kernels, whose docstrings say what they do.
"""

from __future__ import annotations

from typing import Tuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from hstr_ros.core.images import enlarging_weights
from hstr_ros.core.noise import OPPONENT
from hstr_ros.kernels.align import FAR, NEAR
from hstr_ros.networks import alignment
from hstr_ros.networks.sampling import UNIT, constant, pad_edge, pixel_grid

Tensors = Tuple[Tensor, ...]


def refine_flow(low: Tensor, blurred: Tensor, numbers: Tensor, flow: Tensor) -> Tensors:
    """`numbers` is the homography to sampling coordinates, and a row with the far corner's."""
    low, blurred = (image[None, None] * (1 / UNIT) for image in (low, blurred))
    homography, corner, flow = numbers[None, :3], numbers[3, :2, None, None], flow[None]
    sampler = alignment.sampler_for(homography, blurred)
    points = alignment.project(pixel_grid(flow) + flow, homography)
    inside = ((points > -1) & (points < corner)).all(1, keepdim=True)
    flow = alignment.lucas_kanade(low, sampler, flow, inside)
    for neighbours in FAR, NEAR:
        flow = alignment.vote(low, sampler, flow, neighbours)
    return (flow[0],)


def sampling_grid(flow: Tensor, matrix: Tensor) -> Tensors:
    flow = pad_edge(flow[None])
    x, y = (pixel_grid(flow) + flow - 1)[0]
    along_x, along_y, offset = matrix[..., None, None].unbind(1)
    mapped = along_x * x + along_y * y + offset
    return ((mapped[:2] / mapped[2].clamp(min=1e-3)).nan_to_num().clamp(-1e6, 1e6),)


def warp(image: Tensor, grid: Tensor, scale: int) -> Tensors:
    grid = F.interpolate(grid[None], scale_factor=scale, mode="bilinear")
    x, y = grid[0, :, scale:-scale, scale:-scale]
    axes = [v.clamp(0, n - 1) * (2 / n) + (1 / n - 1) for v, n in zip((y, x), image.shape)]
    points = torch.stack(axes[::-1], 2)[None]
    return (_bytes(_image(F.grid_sample(_planes(image), points, "bicubic", "border", False))),)


def filter_and_reduce(image: Tensor, taps: Tensor, scale: int) -> Tensors:
    """At scale 1 it is a blur."""
    reach, kernel = (len(taps) - scale) // 2, taps.expand(3, 1, -1)
    padded = F.pad(_planes(image), (reach,) * 4, "replicate")
    rows = F.conv2d(padded, kernel[..., None], stride=(scale, 1), groups=3)
    return (_image(F.conv2d(rows, kernel[:, :, None], stride=(1, scale), groups=3)).contiguous(),)


def enlarge(low: Tensor, scale: int, onto: Tensor | None) -> Tensors:
    return (_bytes(_cubic(low, scale) if onto is None else _cubic(low, scale) + onto),)


def add_detail(low: Tensor, sharp: Tensor, coarse: Tensor, mask: Tensor) -> Tensors:
    scale = len(sharp) // len(mask)
    detail = sharp - _cubic(coarse, scale)
    return (_bytes(_cubic(low, scale).addcmul(_linear(mask, scale), detail)),)


def blend(under: Tensor, over: Tensor, mask: Tensor) -> Tensors:
    return (_bytes(under.float().lerp(over.float(), _linear(mask, len(under) // len(mask)))),)


def measure(low: Tensor, seen: Tensor) -> Tensors:
    """The residual in opponent colours, and the four energies of a `Comparison`."""
    low, seen = (_planes(image)[0] for image in (low, seen))
    both = torch.stack([seen, low])
    textures = _box((both - _box(both, 3)).square().mean(1), 3)
    residual = _mix(OPPONENT, low - seen - _box(low - seen, 7))
    return residual, torch.cat([_binomial(_luma_and_chroma(residual)), textures])


def weigh(
    low: Tensor, residual: Tensor, energies: Tensor, numbers: Tensor, flow: Tensor, reach: Tensor
) -> Tensors:
    """`numbers` is a `Tolerance`, flattened."""
    noise, floor, share = numbers[:6].view(3, 2, 1, 1)
    per_motion, still, most, distrust, least_texture = numbers[6:]
    errors, texture = energies[:2], energies[2:3]
    variance = (_box(flow.square(), 9) - _box(flow, 9).square()).sum(0)
    share = torch.minimum(share + per_motion * (variance - still).relu(), most)
    same = 1 / (1 + (errors / (floor + share * texture)).amax(0, keepdim=True) ** 3)
    signal, excess = _box(texture, 3) + least_texture, (errors - noise).relu().sum(0)
    both = torch.cat([same, same * signal / (signal + distrust * excess)])
    unchanged, mask = reach * torch.minimum(both, _binomial(both))
    luma, chroma = mask * (noise / _box(_luma_and_chroma(residual), 5)).nan_to_num(1).clamp(max=1)
    grain = _mix(np.linalg.inv(OPPONENT), torch.stack([luma, chroma, chroma]) * residual)
    return unchanged, mask, low - grain.permute(1, 2, 0)


def _planes(image: Tensor) -> Tensor:
    return image.permute(2, 0, 1)[None].to(torch.float32, memory_format=torch.contiguous_format)


def _image(planes: Tensor) -> Tensor:
    return planes[0].permute(1, 2, 0)


def _bytes(image: Tensor) -> Tensor:
    return (image + 0.5).clamp_(0, 255).to(torch.uint8, memory_format=torch.contiguous_format)


def _box(planes: Tensor, side: int) -> Tensor:
    return F.avg_pool2d(F.pad(planes, (side // 2,) * 4, "replicate"), side, 1)


def _binomial(planes: Tensor) -> Tensor:
    return F.avg_pool2d(F.avg_pool2d(pad_edge(planes), 2, 1), 2, 1)


def _mix(matrix: np.ndarray, planes: Tensor) -> Tensor:
    """Not as a matrix product, which a GPU may round to TF32."""
    return (constant(matrix, planes)[..., None, None] * planes).sum(1)


def _luma_and_chroma(residual: Tensor) -> Tensor:
    luma, blue, green = residual.square()
    return torch.stack([luma, blue + green])


def _linear(mask: Tensor, scale: int) -> Tensor:
    return _image(F.interpolate(mask[None, None], scale_factor=scale, mode="bilinear"))


def _cubic(low: Tensor, scale: int) -> Tensor:
    (height, width), planes = low.shape[:2], F.pad(_planes(low), (2,) * 4, "replicate")
    weights = enlarging_weights(scale)[:, None]
    across, down = (constant(np.tile(weights, (n, 1, 1)), planes) for n in (3, 3 * scale))
    planes = F.conv2d(planes, across[:, :, None], groups=3)
    cells = F.conv2d(planes, down[..., None], groups=3 * scale).view(3, scale, scale, height, width)
    return cells.permute(3, 2, 4, 1, 0).reshape(scale * height, scale * width, 3)
