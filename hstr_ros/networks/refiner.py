"""`lite-large`'s alignment: `lite`'s, and then two learned steps.

In each, every pixel has several guesses at its flow: its own, its neighbours', and Lucas-Kanade
solutions over windows of several widths. A small network sees how well they fit, and blends them.
"""

from __future__ import annotations

from typing import Any, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from hstr_ros.kernels.align import FAR, NEAR
from hstr_ros.networks.alignment import (
    Sampler,
    lucas_kanade,
    sampler_for,
    solve,
    vote,
    with_neighbours,
    with_slope,
)
from hstr_ros.networks.lite import Block, enlarged_to
from hstr_ros.networks.sampling import UNIT, constant, convolve, local_mean

_WIDTH = 32


class GuessScorer(nn.Module):
    """The learned layers of a step. `state` is what those of the step before made."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        wide = _WIDTH * 3 // 2
        self.read = nn.Conv2d(inputs, _WIDTH, 3, padding=1)
        self.before = Block(_WIDTH)
        self.down = nn.Conv2d(_WIDTH, wide, 3, 2, 1)
        self.context = nn.Sequential(Block(wide), Block(wide))
        self.up = nn.Conv2d(wide, _WIDTH, 1)
        self.after = Block(_WIDTH)
        self.say = nn.Conv2d(_WIDTH, outputs, 1, bias=False)
        self.say.weight.data *= 0.1

    def forward(self, features: Tensor, state: Tensor | None) -> tuple[Tensor, Tensor]:
        x = self.read(features)
        x = self.before(x if state is None else x + state / 2)
        x = self.after(x + enlarged_to(self.up(self.context(self.down(x).relu())), x))
        return self.say(x), x


class RefinerStep(nn.Module):
    def __init__(self, neighbours: Sequence[tuple[int, int]], reaches: Sequence[int]) -> None:
        super().__init__()
        self._neighbours, self._reaches = neighbours, reaches
        others = len(neighbours) + len(reaches)
        self.judge = GuessScorer(3 * others + 6, others + 3)

    def forward(
        self, low: Tensor, sampler: Sampler, flow: Tensor, state: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        with torch.autocast(low.device.type, enabled=False):
            offsets, fits, features = self._guess(low, sampler, flow)
        scores, state = self.judge(features, state)
        scores = scores.float().contiguous()
        shares = (fits + 2 * scores[:, 2:]).softmax(1)
        return flow + (offsets * shares[:, None]).sum(2) + scores[:, :2] / 10, state

    def _guess(self, low: Tensor, sampler: Sampler, flow: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each guess less `flow`, the log of its weight in a plain vote, and the scorer's input."""
        seen, slope = with_slope(sampler, flow)
        own, slope = UNIT * (low - seen), UNIT * slope
        error = own - local_mean(own, 5)
        trust = 1 / (1 + local_mean(error * error, 3) / 3)
        solved = [_solve_within(reach, flow, slope, error, trust) for reach in self._reaches]
        guesses = torch.stack([*with_neighbours(flow, self._neighbours)[1:], *solved], 2)
        residuals = torch.cat([own, UNIT * (low - sampler(guesses))], 1)
        fits = -3 * torch.log(local_mean(residuals * residuals, 3) + 2)
        offsets = guesses - flow[:, :, None]
        alone = slope * error / ((slope * slope).sum(1, keepdim=True) + 8)
        features = [
            _squash(fits[:, 1:] - fits[:, :1], 2),
            _squash(torch.cat([offsets.flatten(1, 2), alone], 1), 0.1),
            _squash(slope, 8),
            _squash(error, 2),
            fits[:, :1] / 6 + 1,
        ]
        return torch.cat([0 * offsets[:, :, :1], offsets], 2), fits, torch.cat(features, 1)


def _squash(x: Tensor, unit: float) -> Tensor:
    return x / (unit + x.abs() / 3)


def _blur(x: Tensor, channels: int, reach: int) -> Tensor:
    """With a triangular kernel, `reach` pixels to each side."""
    taps = reach + 1 - np.abs(np.arange(-reach, reach + 1))
    kernel = np.tile(taps / taps.sum(), (channels, 1, 1, 1))
    x = convolve(x, constant(kernel, x), (0, reach), channels)
    return convolve(x, constant(kernel.swapaxes(2, 3), x), (reach, 0), channels)


def _solve_within(reach: int, flow: Tensor, slope: Tensor, error: Tensor, trust: Tensor) -> Tensor:
    """As `lucas_kanade`, but with each pixel weighted by `trust`."""
    sums = _blur(torch.cat([flow * trust, trust], 1), 3, (2 * reach + 1) // 3)
    smooth = sums[:, :2] / sums[:, 2:]
    target = error + (slope * (flow - smooth)).sum(1, keepdim=True)
    products = torch.cat([slope * slope, slope[:, :1] * slope[:, 1:], slope * target], 1)
    return smooth + solve(_blur(products * trust, 5, reach), 2 / reach)


class Refiner(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.steps: Any = nn.ModuleList([RefinerStep(FAR, (2, 6, 14)), RefinerStep(NEAR, (2, 6))])

    def forward(
        self, low: Tensor, blurred: Tensor, flow: Tensor, homography: Tensor
    ) -> list[Tensor]:
        """A better `flow` from a grey low frame into a grey reference, after each step."""
        sampler, state, flows = sampler_for(homography, blurred), None, []
        with torch.autocast(low.device.type, enabled=False):
            flow = lucas_kanade(low, sampler, flow)
            for neighbours in FAR, NEAR:
                flow = vote(low, sampler, flow, neighbours)
        for step in self.steps:  # no gradient passes through the flow, so each has its own loss
            flow, state = step(low, sampler, flow.detach(), state)
            flows.append(flow)
        return flows
