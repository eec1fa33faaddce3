"""What `hstrnet` and its variants train on, and their loss."""

from __future__ import annotations

import math
from typing import Sequence

import cv2
import numpy as np
import torch
from torch import Tensor, nn

from hstr_ros.core.images import bicubic, size_of
from hstr_ros.core.optics import CELL
from hstr_ros.recordings.datasets import Frames
from hstr_ros.training import scenes
from hstr_ros.training.footage import Footage
from hstr_ros.training.recipe import Recipe
from hstr_ros.training.task import Batch, Task

_MARGIN = 8  # pixels around a crop, so that the resampling of its low frame meets no edge
_FLOOR = (1.2 / 255) ** 2  # errors under about a level are not worth chasing


class HstrnetTask(Task):
    """Its crops are cheap, so each is new."""

    def __init__(self, recipe: Recipe, footage: Footage, seed: list[int]) -> None:
        super().__init__(recipe, footage, seed)
        self._both_sides = recipe.settings.get("variant") == "interp"
        self._side = recipe.crop + 2 * _MARGIN
        turn = math.radians(min(recipe.rotation, 45))
        self._window = (math.ceil(self._side * (math.cos(turn) + math.sin(turn))),) * 2

    def _times(self) -> list[int]:
        """Of the frame, then of its references."""
        before, after = self.rng.integers(1, self.recipe.gap + 1, 2).tolist()
        if self._both_sides:
            return [0, -before, after]
        return [0, -before if self.rng.random() < 0.5 else after]

    def _windows(self, times: Sequence[int]) -> list[np.ndarray]:
        """The sharp frames at `times`, then those of a real low camera if there is one."""
        rng, footage = self.rng, self.footage
        if not footage.videos or (footage.stills and rng.random() < 0.5):
            return scenes.animate(rng, footage.still(rng), footage.still(rng), self._window, times)
        clip = footage.clip(rng)
        if not isinstance(clip, Frames):
            return scenes.excerpt(rng, clip, self._window, times)
        indices = scenes.frame_indices(rng, len(clip), times)
        frames = [clip[index] for index in indices]
        if clip.low:
            frames += [bicubic(clip.low[index], size_of(frames[0])) for index in indices]
        return scenes.crop(rng, frames, self._window)

    def _augment(self, frames: Sequence[np.ndarray]) -> list[np.ndarray]:
        rng, recipe, side = self.rng, self.recipe, self._side
        if recipe.rotation:
            centre = (self._window[0] - 1) / 2
            angle = rng.uniform(-recipe.rotation, recipe.rotation)
            pose = cv2.getRotationMatrix2D((centre, centre), angle, 1)
            pose[:, 2] = pose[:, 2] - (self._window[0] - side) / 2
            frames = [
                cv2.warpAffine(x, pose, (side, side), None, cv2.INTER_CUBIC, cv2.BORDER_REFLECT)
                for x in frames
            ]
        rows, columns = np.where(rng.random(2) < recipe.flip, -1, 1)
        return [frame[::rows, ::columns] for frame in frames]

    def _sample(self) -> np.ndarray:
        """The truth, then the network's arguments."""
        times, side = self._times(), self._side
        frames = self._augment(self._windows(times))
        sharp, lows = frames[: len(times)], frames[len(times) :]
        count = len(times) if self._both_sides else 1
        lows = lows[:count] or [
            bicubic(bicubic(frame, (side // CELL,) * 2), (side, side)) for frame in sharp[:count]
        ]
        stack = np.stack([sharp[0], lows[0], *sharp[1:], *lows[1:]])
        return stack[:, _MARGIN:-_MARGIN, _MARGIN:-_MARGIN]

    def batch(self) -> Batch:
        """8-bit frames, shaped frames x N x 3 x H x W."""
        samples = np.stack([self._sample() for _ in range(self.recipe.batch)], 1)
        return {"frames": torch.from_numpy(samples).permute(0, 1, 4, 2, 3)}

    def loss(self, network: nn.Module, batch: Batch) -> Tensor:
        _, output, truth = self.pictures(network, batch)
        if self.recipe.loss == "l1":
            return (output - truth).abs().mean()
        return ((output - truth).square().mean((1, 2, 3)) + _FLOOR).log().mean()

    def pictures(self, network: nn.Module, batch: Batch) -> list[Tensor]:
        truth, low, *neighbours = batch["frames"] / 255
        return [low, network(low, *neighbours), truth]
