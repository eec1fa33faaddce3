"""What `lite-large` trains on: flights with every kind of reference, frame after frame."""

from __future__ import annotations

from typing import Iterator, Sequence

import cv2
import numpy as np
import torch

from hstr_ros.core.homography import translation
from hstr_ros.core.images import resize_matrix, size_of
from hstr_ros.core.optics import CELL
from hstr_ros.core.ports import TILE
from hstr_ros.core.tiles import Box
from hstr_ros.runners.stage import Inputs, flip, to_cells
from hstr_ros.training import cameras, scenes
from hstr_ros.training.rollout import Rollout, RolloutFrame, RolloutReference
from hstr_ros.training.task import Batch, Task


class LargeTask(Task):
    pool_size = 2500

    def batch(self) -> Batch:
        """Mirrored at random, since each frame is used many times."""
        batch, axes = super().batch(), tuple(n for n in (0, 1) if self.rng.integers(2))
        return {
            name: torch.from_numpy(flip(value.numpy(), axes)) if value.ndim > 1 else value
            for name, value in batch.items()
        }

    def _samples(self) -> Iterator[Inputs]:
        rollout, rng = Rollout(self.latest, Inputs, recurrent=True, adapted=self.adapted), self.rng
        while True:
            every = int(rng.choice([2, 4, 8, 16], p=[0.05, 0.7, 0.1, 0.15]))
            # One reference before the rest, so that there is a second from the start.
            times = [-every] * (rng.random() < 0.75)
            times += range(max(every, int(rng.choice([4, 8]))))
            if rng.random() < 0.08:
                times = list(range(20))
                film, alone = self._drift(times), rng.random() < 0.6
            else:
                film, alone = self._film(times), rng.random() < 0.1
            samples = rollout.play(self._frames(film, times, every, alone))
            yield from (sample for sample in samples if sample.planes.pop("wanted"))

    def _film(self, times: Sequence[int]) -> list[np.ndarray]:
        size = CELL * min(TILE, self._side + 32), CELL * min(TILE, self._side + 16)
        direction = int(self.rng.choice([-1, 1]))
        times = [direction * (time - (times[0] + times[-1]) // 2) for time in times]
        return cameras.grade(self.rng, self._true_frames(size, times, clip_odds=0.35))

    def _drift(self, times: Sequence[int]) -> list[np.ndarray]:
        """A hover, a sway or a steady pan, whose frames must not be sharpened again and again."""
        rng, (ground,) = self.rng, self._film([0])
        speed = rng.normal(0, scenes.log_uniform(rng, 0.05, 1), 2) * (rng.random(2) < 0.3)
        sway = rng.normal(0, 0.8, 2) * (rng.random(2) < 0.7)
        pace = rng.choice([np.pi, rng.uniform(0.5, np.pi)])
        shifts = (speed * (time - np.mean(times)) + sway * np.cos(pace * time) for time in times)
        poses = (np.c_[np.eye(2), shift] for shift in shifts)
        how = cv2.INTER_LANCZOS4, cv2.BORDER_REFLECT
        return [cv2.warpAffine(ground, pose, size_of(ground), None, *how) for pose in poses]

    def _frames(
        self, film: list[np.ndarray], times: list[int], every: int, alone: bool
    ) -> Iterator[RolloutFrame]:
        """Film true frames, with a reference every `every` of them, or with none if `alone`."""
        rng, size = self.rng, size_of(film[0])
        ideal, box = rng.random() < 0.6, Box(0, 0, *size)
        if rng.random() < 0.12:
            box = scenes.window(rng, box, rng.uniform(0.55, 0.95))
        to_low = resize_matrix(size, (size[0] // CELL, size[1] // CELL)) @ translation(*box[:2])
        camera, resampled = self.low_camera(rng, ideal), not ideal and rng.random() < 0.6
        changes, seen = [], {}
        for index, time in enumerate(times):
            pair = [film[index].copy(), film[index].copy()]
            changed = np.zeros(size[::-1], bool)
            if rng.random() < 0.15:
                changed = scenes.add_small_objects(rng, pair)
            if rng.random() < 0.01:
                scenes.burn_in(rng, pair[1:])
            film[index] = pair[0]
            changes.append(changed)
            if time % every == 0:
                seen[time] = box.of(cameras.resample(rng, pair[1]) if resampled else pair[1])
        references = dict(zip(seen, cameras.reference_camera(rng, list(seen.values()), ideal)))
        if alone:
            references.clear()
        # On time, late, or early as when looking ahead.
        delay = rng.choice([0, int(rng.integers(1, 4)), 1 - every], p=[0.8, 0.08, 0.12])
        if rng.random() < 0.03:  # a cut
            start = int(rng.integers(1, len(film)))
            film[start:] = [frame[::-1, ::-1].copy() for frame in film[start:]]
        for index, time in enumerate(times):
            due = [taken for taken in references if taken + delay <= time][:1]
            arriving = [RolloutReference(references.pop(taken), to_low, taken) for taken in due]
            # An object that has gone lingers in the references and in the last output.
            changed = np.logical_or.reduce(changes[max(0, index - every) : index + 1])
            targets = {
                "truth": to_cells(film[index]),
                "changed": scenes.at_low_size(changed),
                # A frame at its reference's own moment teaches little.
                "wanted": np.array(time not in due or rng.random() < 0.25),
            }
            yield RolloutFrame(camera(film[index]), time, arriving, targets)
