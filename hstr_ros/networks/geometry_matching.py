"""The `geometry` model's patch matchers. Pictures are N x 3 x h x w, in `UNIT`s."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hstr_ros.networks.sampling import UNIT, constant, convolve, grey, pad_edge

_SLOPE = np.outer([1, 2, 1], [-1, 0, 1]) / 8
_BEND = np.outer([1, 2, 1], [-1, 2, -1]) / 8
_FILTERS = np.stack([_SLOPE, _SLOPE.T, _BEND, _BEND.T])[:, None]
_NOISE = 3 / UNIT  # a patch with no more than this in it resembles nothing much


class PatchMatch(NamedTuple):
    grid: Tensor  # N x 2 x h x w: the x and y of each patch's match
    confidence: Tensor  # N x 1 x h x w: their cosine similarity
    patches: tuple[Tensor, Tensor]  # the low picture's and the reference's


def encode(picture: Tensor) -> Tensor:
    """Slopes and curvatures: a small encoder which, like the paper's VGG19, does not learn."""
    return convolve(pad_edge(grey(picture)), constant(_FILTERS, picture))


def patches(features: Tensor) -> Tensor:
    """Each position's 3x3 patch as one vector, whose length is 1 unless it is faint."""
    padded, spans = pad_edge(features), (slice(0, -2), slice(1, -1), slice(2, None))
    vectors = torch.cat([padded[..., rows, columns] for rows in spans for columns in spans], 1)
    return vectors / ((vectors * vectors).sum(1, keepdim=True) + _NOISE**2).sqrt()


class Search(nn.Module):
    """Each query's best key among the `valid` ones: N x count similarities, columns and rows."""

    def forward(self, queries: Tensor, keys: Tensor, valid: Tensor) -> tuple[Tensor, ...]:
        n, _, height, width = keys.shape
        # As one more channel, the mask costs no second pass over all the pairs.
        queries = torch.cat([queries, 0 * queries[:, :1] + 2], 1).flatten(2)
        keys = torch.cat([keys, valid - 1], 1).flatten(2)
        similarity = (queries.transpose(1, 2) @ keys).view(n, -1, height, width)
        # A maximum is many times faster to find than its index, so the column comes first.
        best, column = similarity.amax(2).max(2)
        line = similarity.gather(3, column[..., None, None].expand(-1, -1, height, 1))
        return best.clamp(min=0), column, line[..., 0].argmax(2)


class PatchMatcher(nn.Module):
    """Each patch of the low picture takes the most similar patch of the reference, anywhere."""

    def __init__(self) -> None:
        super().__init__()
        self.search = Search()

    def describe(self, low: Tensor, view: Tensor) -> tuple[Tensor, Tensor]:
        return patches(encode(low)), patches(encode(view))

    def forward(self, low: Tensor, view: Tensor, valid: Tensor) -> PatchMatch:
        """`view` is the reference at the low camera's resolution, and has the size of `low`."""
        ours, theirs = self.describe(low, view)
        found = self.search(ours.detach(), theirs.detach(), valid)
        best, x, y = (each.float().view_as(valid) for each in found)
        return PatchMatch(torch.cat([x, y], 1), best, (ours, theirs))


class CameraEncoder(nn.Module):
    """What one camera's encoder adds to the fixed one."""

    def __init__(self, width: int = 24) -> None:
        super().__init__()
        self.first = nn.Conv2d(len(_FILTERS), width, 3, padding=1, bias=False)
        self.second = nn.Conv2d(width, width, 3, padding=1, bias=False)
        self.last = nn.Conv2d(width, len(_FILTERS), 1, bias=False)
        self.last.weight.data *= 0.1

    def forward(self, x: Tensor) -> Tensor:
        return x + self.last(F.leaky_relu(self.second(F.leaky_relu(self.first(x), 0.2)), 0.2))


class EnhancedMatcher(PatchMatcher):
    """For a third camera: an encoder for each camera, taught by the geometric matcher."""

    def __init__(self) -> None:
        super().__init__()
        self.low_encoder, self.view_encoder = CameraEncoder(), CameraEncoder()

    def describe(self, low: Tensor, view: Tensor) -> tuple[Tensor, Tensor]:
        ours, theirs = self.low_encoder(encode(low)), self.view_encoder(encode(view))
        return patches(ours.float()), patches(theirs.float())
