"""Tune a model to one rig from its own recording, within a budget of time."""

from __future__ import annotations

import copy
import math
import time
from contextlib import suppress
from dataclasses import replace
from typing import Any, Callable, NamedTuple, Sequence

import numpy as np
from tqdm import tqdm

from hstr_ros.core.images import size_of
from hstr_ros.core.weights import Weights
from hstr_ros.evaluation.flight.pairing import PairedPicture
from hstr_ros.evaluation.flight.streams import HoldOutStream, NoReferenceStream, play
from hstr_ros.evaluation.metrics import psnr
from hstr_ros.fusion.fuser import Fuser
from hstr_ros.fusion.rig import Rig
from hstr_ros.networks import from_weights
from hstr_ros.networks.staged import Staged
from hstr_ros.recordings.recording import Recording
from hstr_ros.training.adapt_recording import RecordingPass
from hstr_ros.training.adapt_task import AdaptationTask
from hstr_ros.training.processes import join_processes
from hstr_ros.training.ranges import with_ranges
from hstr_ros.training.recipe import Recipe
from hstr_ros.training.trainer import Diverged, Trainer

NewFuser = Callable[[Weights, "Rig | None"], Fuser]

READING, SCORING = 0.2, 0.06  # the most of the time that each may take
MAX_LOSS_ALONE = 0.3  # dB that the new weights may lose on frames with no reference
_RATE = 1e-3


class Score(NamedTuple):
    """Mean PSNR against held-out references."""

    fused: float
    alone: float  # with no reference


class Adapted(NamedTuple):
    weights: Weights
    rig: Rig
    before: Score
    after: Score
    steps: int
    learned: int  # held-out frames
    judged: int

    @property
    def wins(self) -> bool:
        before, after = self.before, self.after
        return after.fused > before.fused and after.alone > before.alone - MAX_LOSS_ALONE


def adapt(
    recording: Recording,
    weights: Weights,
    new_fuser: NewFuser,
    seconds: float,
    seed: int = 0,
    most_steps: int = 10**9,
) -> Adapted:
    """`most_steps` is for each part of the model. The new weights come back even if they lose."""
    start, network = time.monotonic(), from_weights(weights)
    recipe = Recipe(rate=_RATE, seed=seed, steps=most_steps)
    parts: list[tuple[Any, Recipe]] = [(network, recipe)]
    if isinstance(network, Staged):  # its stage corrects its base, so the base must come first
        stage = replace(recipe, model=weights.model, settings=weights.settings, crop=128)
        parts = [(network.base, recipe), (network, stage)]

    def open_fuser(weights: Weights, rig: Rig | None) -> Fuser:
        fuser = new_fuser(weights, rig)
        fuser.effort = 1  # so that the network runs on the whole frame
        return fuser

    new, end, steps = weights, math.inf, 0
    scored: list[PairedPicture] = []
    for number, (module, recipe) in enumerate(parts, 1):
        task, started = AdaptationTask(recipe, copy.deepcopy(module).eval()), time.monotonic()
        fuser, loading = open_fuser(new, None), time.monotonic() - started
        reader = RecordingPass(recording, READING * seconds / len(parts))
        rig, end = reader.collect(fuser, task, end), reader.end
        if not scored:
            scored = reader.scoring_part(SCORING * seconds / (3 * reader.pace))
            frames = scored[-1].index - scored[0].index
            seconds_left = seconds - 3 * (loading + reader.pace * frames)  # for all but scoring
        del reader, fuser
        task.measure_camera(rig.blur)
        steps += _train(module, task, start + seconds_left * number / len(parts))
        tensors = {name: x.numpy().copy() for name, x in network.cpu().state_dict().items()}
        new = with_ranges(replace(weights, tensors=tensors, adapted=True))
    (before, _), (after, count) = (_score(scored, open_fuser(each, rig)) for each in (weights, new))
    return Adapted(new, rig, before, after, steps, task.frames, count)


def _train(module: Any, task: AdaptationTask, deadline: float) -> int:
    """The rate's schedule is stretched so as to end at the deadline. Returns the steps taken."""
    progress = tqdm(desc="training", leave=False, disable=None, unit="step")
    # After divergence the last good step is scored like any other.
    with join_processes() as processes, progress, suppress(Diverged):
        trainer, start = Trainer(module, task.recipe, processes), time.monotonic()
        for count, _ in enumerate(trainer.fit(task, iter(task.batch, None)), 1):
            now = time.monotonic()
            if now >= deadline:
                break
            fitting = count + math.ceil(count * (deadline - now) / (now - start))
            progress.total = min(fitting, task.recipe.steps)
            progress.update()
            trainer.recipe = replace(task.recipe, steps=progress.total)
    return trainer.step


def _score(steps: Sequence[PairedPicture], fuser: Fuser) -> tuple[Score, int]:
    """With references and without. Also returns the number of held-out frames."""
    means = []
    for kind in HoldOutStream, NoReferenceStream:
        fuser.reset()
        values = []
        for step, (frame,) in play(steps, [kind(fuser)]):
            truths = (truth.render(size_of(frame.image), frame.window) for truth in step.truths)
            values += [psnr(frame.image, image, mask) for image, mask in truths if mask.any()]
        means.append(float(np.mean(values)) if values else math.nan)
    return Score(*means), len(values)
