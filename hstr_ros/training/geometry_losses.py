"""The losses of Zou, Xu and Okatani. Pictures are N x 3 x H x W, from 0 to 1."""

from __future__ import annotations

import math

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from hstr_ros.core.optics import CELL, spread
from hstr_ros.networks.geometry_matching import encode, patches
from hstr_ros.networks.sampling import UNIT, constant, pixel_grid

# The paper gives neither. Squared distances between patches run from 0 to 4.
MARGIN, NEAR = 0.5, 2
_QUERIES, _KEYS = 512, 4096  # the most patches of a picture that the contextual loss compares


def _filter(picture: Tensor, taps: np.ndarray, stride: int = 1) -> Tensor:
    """With no padding, and in float32: half precision is coarser than the errors to be measured."""
    with torch.autocast(picture.device.type, enabled=False):
        picture = picture.float()
        kernel = constant(taps.ravel(), picture).expand(3, 1, 1, -1)
        rows = F.conv2d(picture, kernel, stride=(1, stride), groups=3)
        return F.conv2d(rows, kernel.transpose(2, 3), stride=(stride, 1), groups=3)


def _blurred_distance(a: Tensor, b: Tensor) -> Tensor:
    return _filter(a - b, cv2.getGaussianKernel(3, 0.5)).abs().mean()


def _spaced(values: Tensor, most: int) -> Tensor:
    """N x C x H x W to N x C x count. The step is odd, so as to meet every phase of a low pixel."""
    step = math.ceil(math.sqrt(values[0, 0].numel() / most)) | 1
    return values[..., ::step, ::step].flatten(2)


def contextual(x: Tensor, y: Tensor, valid: Tensor | None = None) -> Tensor:
    """The mean cosine distance from a patch of `x` to its nearest in `y`, which may be any size.

    `valid` (N x 1 x H x W) is 1 where `y` shows something.
    """
    ours = _spaced(patches(encode(x * (255 / UNIT)).float()), _QUERIES)
    theirs = _spaced(patches(encode(y * (255 / UNIT)).float()), _KEYS)
    usable = _spaced(torch.ones_like(y[:, :1]) if valid is None else valid.float(), _KEYS)
    with torch.no_grad():
        nearest = (torch.cdist(ours.mT, theirs.mT) + 4 * (1 - usable)).argmin(2)
    distance = (ours - theirs.take_along_dim(nearest[:, None], 2)).square().sum(1) / 2
    return (distance * usable.amax(2)).mean()


def reconstruction_loss(output: Tensor, truth: Tensor) -> Tensor:
    return _blurred_distance(output, truth) + 0.01 * contextual(output, truth)


def fidelity_loss(output: Tensor, reference: Tensor, valid: Tensor | None = None) -> Tensor:
    return 0.05 * contextual(output, reference, valid)


def adaptation_loss(
    output: Tensor,
    low: Tensor,
    narrowest_reference: Tensor,
    valid: Tensor | None = None,
    blur: float = 0.0,
) -> Tensor:
    """Needs no truth: the output must reduce to `low`, and have the reference's texture.

    The reference need not be aligned, but has the output's pixels per degree. `blur` is the low
    camera's, as in `core.optics`; 0 is the paper's bicubic reduction.
    """
    size = CELL * low.shape[2], CELL * low.shape[3]
    full = output if output.shape[2:] == size else F.interpolate(output, size, mode="bicubic")
    agreement = _blurred_distance(_filter(full, spread(blur), CELL), low[..., 2:-2, 2:-2])
    return agreement + 0.1 * contextual(output, narrowest_reference, valid)


def triplet_loss(ours: Tensor, theirs: Tensor, grid: Tensor, matched: Tensor) -> Tensor:
    """Teach two cameras' patches (N x C x h x w) the geometric matcher's correspondences.

    Each of `ours` lies at `grid` (N x 2 x h x w) in `theirs`, where `matched` is 1. Its negatives
    are the patches of either picture more than `NEAR` positions from the true match.
    """
    height, width = theirs.shape[2:]
    x, y = grid.round().long().flatten(2).unbind(1)
    matched = matched.flatten(1) * ((x >= 0) & (x < width) & (y >= 0) & (y < height))
    true = (y * width + x).clamp(0, height * width - 1)
    with torch.autocast(ours.device.type, enabled=False):
        a, b = ours.float().flatten(2), theirs.float().flatten(2)
        squared = a.square().sum(1)[..., None] + b.square().sum(1)[:, None] - 2 * a.mT @ b
    positive = squared.take_along_dim(true[..., None], 2)[..., 0]
    from_ours = squared.masked_fill(_near(theirs)[true], 4).min(2).values
    to_match = squared.mT.take_along_dim(true[..., None], 1)
    from_theirs = to_match.masked_fill(_near(ours), 4).min(2).values
    loss = (MARGIN + positive - torch.minimum(from_ours, from_theirs)).relu()
    return (loss * matched).sum() / matched.sum().clamp(min=1)


def _near(like: Tensor) -> Tensor:
    """For each pair of positions, whether they are within `NEAR` of each other."""
    points = pixel_grid(like).flatten(2)[0].T
    return torch.cdist(points, points, math.inf) <= NEAR
