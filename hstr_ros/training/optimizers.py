"""Optimizers, and the learning rate over a run."""

from __future__ import annotations

import math

import torch
from torch import nn

from hstr_ros.training.recipe import Recipe

_LAST = 1 / 200  # of the peak rate, where a cosine ends


class ConvMuon(torch.optim.Muon):
    """Muon takes matrices, so it is given flat views of the convolutions' kernels."""

    def __init__(self, kernels: list[nn.Parameter], rate: float) -> None:
        self._kernels = kernels
        self._flat = [self._flatten(kernel.detach()) for kernel in kernels]
        super().__init__(self._flat, rate, weight_decay=0.02, adjust_lr_fn="match_rms_adamw")

    @staticmethod
    def _flatten(kernel: torch.Tensor) -> torch.Tensor:
        return kernel.permute(0, 2, 3, 1).view(len(kernel), -1)  # channels last: not a copy

    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for kernel, flat in zip(self._kernels, self._flat):
            grad = kernel.grad
            flat.grad = None if grad is None else grad.permute(0, 2, 3, 1).reshape(flat.shape)
        super().step()


def make_optimizers(network: nn.Module, recipe: Recipe) -> list[torch.optim.Optimizer]:
    parameters = list(network.parameters())
    if recipe.optimizer == "adam":
        return [torch.optim.Adam(parameters, recipe.rate)]
    kernels = [p for p in parameters if p.ndim == 4]
    rest = [p for p in parameters if p.ndim != 4]
    return [ConvMuon(kernels, recipe.rate), torch.optim.Adam(rest, recipe.rate, (0.9, 0.99))]


def rate_at(step: int, recipe: Recipe) -> float:
    warm = (step + 1) / min(100, 1 + recipe.steps // 10)
    cool = (1 - step / recipe.steps) / recipe.decay if recipe.decay else 1
    if recipe.schedule == "cosine" and cool < 1:
        cool = _LAST + (1 - _LAST) * math.sin(cool * math.pi / 2) ** 2
    return recipe.rate * min(warm, 1, cool)
