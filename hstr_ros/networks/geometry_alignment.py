"""Dual alignment and aggregation. A *map* gives each low pixel's x and y in a reference."""

from __future__ import annotations

from typing import NamedTuple, Sequence

import torch
from torch import Tensor, nn

from hstr_ros.networks.hstrnet_stages import sample

FEATURES = 16


class WarpedFeatures(NamedTuple):
    """A reference that its homography has warped onto the low frame."""

    features: Tensor  # of its detail, at every half of a low pixel
    view: Tensor  # as the low camera would see it
    valid: Tensor  # 1 where it shows something


class DetailEncoder(nn.Module):
    """Detail could not be interpolated between whole low pixels, so features lie twice as close."""

    def __init__(self) -> None:
        super().__init__()
        self.layer = nn.Conv2d(12, FEATURES, 2, bias=False)

    def forward(self, cells: Tensor) -> Tensor:
        n, _, height, width = cells.shape
        rows = cells.permute(0, 2, 3, 1).reshape(n, height, width, 2, 2, 2, 6)
        halves = rows.permute(0, 1, 3, 2, 5, 4, 6).reshape(n, 2 * height, 2 * width, 12)
        return self.layer(4 * halves.permute(0, 3, 1, 2))


def sample_features(features: Tensor, grid: Tensor) -> Tensor:
    return sample(features, 2 * grid, "zeros")


class DualAlignment(nn.Module):
    """One modulated deformable convolution of the reference's features, along all the maps.

    A map's nine taps share its offset and its mask. That equals a plain convolution, sampled
    there, which TensorRT 8.5 can run. Without `deformable`, plain convolutions join the maps.
    """

    def __init__(self, width: int, maps: int, deformable: bool) -> None:
        super().__init__()
        self.deformable = deformable
        self.guide = nn.Sequential(
            nn.Conv2d(width + maps * (FEATURES + 4), 32, 1),
            nn.ReLU(),
            nn.Conv2d(32, 3 * maps if deformable else FEATURES, 3, padding=1),
        )
        if deformable:
            self.taps = nn.Conv2d(FEATURES, maps * FEATURES, 3, padding=2, dilation=2, bias=False)

    def forward(
        self,
        x: Tensor,
        low: Tensor,
        warped: WarpedFeatures,
        maps: Sequence[Tensor],
        confidence: Tensor,
    ) -> Tensor:
        seen = [confidence]
        for grid in maps:
            difference = low - sample(warped.view, grid, "border")
            seen += [sample_features(warped.features, grid), torch.tanh(4 * difference)]
        guide = self.guide(torch.cat([x, torch.cat(seen, 1).to(x.dtype)], 1))
        if not self.deformable:
            return guide
        parts = zip(maps, self.taps(warped.features).split(FEATURES, 1), guide.float().split(3, 1))
        taken = [
            sample_features(taps, grid + torch.tanh(steer[:, :2])) * torch.sigmoid(steer[:, 2:])
            for grid, taps, steer in parts
        ]
        return sum(taken[1:], taken[0])


class Gate(nn.Module):
    """Fuse aligned features with the low ones, as far as the matchers are confident."""

    def __init__(self, width: int, matchers: int) -> None:
        super().__init__()
        self.low = nn.Conv2d(width, width, 1)
        self.aligned = nn.Conv2d(FEATURES, width, 1, bias=False)
        self.confidence = nn.Conv2d(matchers, width, 3, padding=1, bias=False)

    def silence(self) -> None:
        self.confidence.weight.data.zero_()

    def forward(self, x: Tensor, aligned: Tensor, confidence: Tensor) -> Tensor:
        return x + (self.low(x) + self.aligned(aligned)) * self.confidence(confidence)
