"""The `geometry` model's patch matchers. Pictures are N x 3 x h x w, in `UNIT`s."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hstr_ros.networks.lite_alignment import UNIT, grey
from hstr_ros.networks.sampling import constant, convolve, pad_edge

_SLOPE = np.outer([1, 2, 1], [-1, 0, 1]) / 8
_BEND = np.outer([1, 2, 1], [-1, 2, -1]) / 8
_FILTERS = np.stack([_SLOPE, _SLOPE.T, _BEND, _BEND.T])[:, None]
_NOISE = 3 / UNIT  # a patch with no more than this in it resembles nothing much


class Match(NamedTuple):
    places: Tensor  # N x 2 x h x w: the x and y of each patch's match
    confidence: Tensor  # N x 1 x h x w: their cosine similarity


def encode(picture: Tensor) -> Tensor:
    """Slopes and curvatures: a small encoder which, like the paper's VGG19, does not learn."""
    return convolve(pad_edge(grey(picture)), constant(_FILTERS, picture))


def patches(features: Tensor) -> Tensor:
    """Each position's 3x3 patch as one vector, whose length is 1 unless it is faint."""
    padded, spans = pad_edge(features), (slice(0, -2), slice(1, -1), slice(2, None))
    vectors = torch.cat([padded[..., rows, columns] for rows in spans for columns in spans], 1)
    return vectors / ((vectors * vectors).sum(1, keepdim=True) + _NOISE**2).sqrt()


class Search(nn.Module):
    """The best key for each query, among those that are `valid`. It may run in half precision."""

    def forward(self, queries: Tensor, keys: Tensor, valid: Tensor) -> tuple[Tensor, Tensor]:
        # As one more channel, the mask costs no second pass over all the pairs.
        queries = torch.cat([queries, 0 * queries[:, :1] + 2], 1).flatten(2)
        keys = torch.cat([keys, valid - 1], 1).flatten(2)
        best, index = (queries.transpose(1, 2) @ keys).topk(1)
        return best.clamp(min=0), index


class PatchMatcher(nn.Module):
    """Each patch of the low picture takes the most similar patch of the reference, anywhere."""

    def __init__(self) -> None:
        super().__init__()
        self.search = Search()

    def describe(self, low: Tensor, view: Tensor) -> tuple[Tensor, Tensor]:
        return patches(encode(low)), patches(encode(view))

    def forward(self, low: Tensor, view: Tensor, valid: Tensor) -> Match:
        """`view` is the reference at the low camera's resolution."""
        with torch.no_grad():
            best, index = self.search(*self.describe(low, view), valid)
        index = index.float().view_as(low[:, :1])
        row = ((index + 0.5) / view.shape[3]).floor()
        return Match(torch.cat([index - row * view.shape[3], row], 1), best.float().view_as(row))


class Encoder(nn.Module):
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
        self.low_encoder, self.view_encoder = Encoder(), Encoder()

    def describe(self, low: Tensor, view: Tensor) -> tuple[Tensor, Tensor]:
        ours, theirs = self.low_encoder(encode(low)), self.view_encoder(encode(view))
        return patches(ours.float()), patches(theirs.float())
