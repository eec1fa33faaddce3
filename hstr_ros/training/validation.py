"""Scores and pictures from a fixed set of crops that training never sees."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from hstr_ros.evaluation.scores import RunningMeans, measure
from hstr_ros.training.batches import new_task
from hstr_ros.training.footage import Footage
from hstr_ros.training.recipe import TWO_CAMERAS, Recipe

_BATCHES, _LARGEST_BATCH, _SHOWN = 8, 8, 8
_SEED = [0, 0, 0, 0, 1]  # the same for every run, and no training stream's


class Validated(NamedTuple):
    scores: dict[str, dict[str, float]]  # by metric, then "fused" and "bicubic"
    picture: np.ndarray  # RGB rows of bicubic, the output and the truth


class Validation:
    def __init__(self, recipe: Recipe, footage: Footage, device: torch.device) -> None:
        recipe = replace(recipe, batch=min(recipe.batch, _LARGEST_BATCH))
        if recipe.stage != TWO_CAMERAS and any(getattr(c, "narrow", ()) for c in footage.videos):
            recipe = replace(recipe, stage=TWO_CAMERAS)  # real pairs have a truth only if reduced
        self._task = new_task(recipe, footage, _SEED)
        batches = (self._task.batch() for _ in range(_BATCHES))
        self._batches = [{name: x.to(device) for name, x in batch.items()} for batch in batches]

    @torch.no_grad()
    def __call__(self, network: nn.Module) -> Validated:
        pictures = [torch.stack(self._task.pictures(network, batch)) for batch in self._batches]
        levels = (255 * torch.cat(pictures, 1)).round().clamp(0, 255).byte()
        crops = levels.permute(0, 1, 3, 4, 2).contiguous().cpu().numpy()
        scores = RunningMeans()
        for plain, fused, truth in zip(*crops):
            scores.add(measure(fused, plain, truth))
        shown = crops[:, :: max(1, scores.frames // _SHOWN)]
        picture = np.vstack([np.hstack(list(row)) for row in shown])
        return Validated(scores.means(), picture[..., ::-1])
