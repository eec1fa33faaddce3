"""Tune a model to one rig from its own recording, within a budget of time."""

from __future__ import annotations

import copy
import itertools
import math
import time
from dataclasses import replace
from typing import Any, Callable, NamedTuple, Sequence

import numpy as np
from tqdm import tqdm

from hstr_ros.backends.recorder import Recorder
from hstr_ros.core.images import size_of
from hstr_ros.core.weights import Weights
from hstr_ros.evaluation.flight.pairing import PairedPicture
from hstr_ros.evaluation.flight.streams import HoldOutStream, NoReferenceStream, play
from hstr_ros.evaluation.metrics import psnr
from hstr_ros.fusion.fuser import Fuser
from hstr_ros.fusion.rig import Rig
from hstr_ros.networks import from_weights
from hstr_ros.recordings.recording import Recording
from hstr_ros.training.adapt_flight import BagPass
from hstr_ros.training.adapt_lessons import GeometryLesson, Lesson, LiteLesson, StageLesson
from hstr_ros.training.ranges import with_ranges
from hstr_ros.training.recipe import Recipe
from hstr_ros.training.team import join_team
from hstr_ros.training.trainer import Trainer

NewFuser = Callable[[Weights, "Rig | None"], Fuser]

READING, JUDGING = 0.2, 0.06  # the most of the time that each may take
MAX_LOSS_ALONE = 0.3  # dB that the new weights may lose on frames with no reference
_RATE = 1e-3
_STAGES = {"lite-large": StageLesson, "geometry": GeometryLesson}
_REFRESH = 50  # steps between copies of the network for making scenes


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
    parts: list[tuple[Any, type[Lesson], Recipe]] = [(network, LiteLesson, recipe)]
    if weights.model in _STAGES:  # its stage corrects its base, so the base must come first
        stage = replace(recipe, model=weights.model, settings=weights.settings, crop=128)
        parts = [(network.base, LiteLesson, recipe), (network, _STAGES[weights.model], stage)]

    new, end, steps = weights, math.inf, 0
    judged: list[PairedPicture] = []
    for number, (module, kind, recipe) in enumerate(parts, 1):
        lesson, started = kind(copy.deepcopy(module).eval(), recipe), time.monotonic()
        fuser, loading = new_fuser(new, None), time.monotonic() - started
        fuser.backend, fuser.effort = Recorder(fuser.backend), 1  # the network runs everywhere
        flight = BagPass(recording, READING * seconds / len(parts))
        rig, end = flight.teach(fuser, lesson, end), flight.end
        if not judged:
            judged = flight.judging_part(JUDGING * seconds / (3 * flight.pace))
            frames = judged[-1].index - judged[0].index
            seconds_left = seconds - 3 * (loading + flight.pace * frames)  # for all but judging
        del flight, fuser
        lesson.start(rig.blur)
        steps += _train(module, lesson, start + seconds_left * number / len(parts))
        state = network.cpu().state_dict()
        tensors = {name: x.numpy().copy() for name, x in state.items()}
        new = with_ranges(replace(weights, tensors=tensors))
    before, after, count = _judge(judged, [weights, new], new_fuser, rig)
    return Adapted(new, rig, before, after, steps, lesson.frames, count)


def _train(module: Any, lesson: Lesson, deadline: float) -> int:
    """The rate's schedule is stretched so as to end at the deadline. Returns the steps taken."""
    with join_team() as team, tqdm(
        desc="training", leave=False, disable=None, unit="step"
    ) as progress:
        trainer, start = Trainer(module, lesson.recipe, team), time.monotonic()
        for count in itertools.count(1):
            trainer.learn(lesson.loss, lesson.batch())
            now = time.monotonic()
            if now >= deadline or count == lesson.recipe.steps:
                break
            fitting = count + math.ceil(count * (deadline - now) / (now - start))
            progress.total = total = min(fitting, lesson.recipe.steps)
            progress.update()
            trainer.recipe = replace(trainer.recipe, steps=total)
            if count % _REFRESH == 0:
                lesson.latest.load_state_dict(module.state_dict())
    return trainer.step


def _judge(
    steps: Sequence[PairedPicture], weights: Sequence[Weights], new_fuser: NewFuser, rig: Rig
) -> tuple[Score, Score, int]:
    """Fly the steps with each of two sets of weights, with references and without."""
    scores = []
    for each in weights:
        fuser = new_fuser(each, rig)
        fuser.effort = 1
        for kind in HoldOutStream, NoReferenceStream:
            fuser.reset()
            values = [
                psnr(frame.image, image, mask)
                for step, (frame,) in play(steps, [kind(fuser)])
                for image, mask in (
                    t.render(size_of(frame.image), frame.window) for t in step.truths
                )
                if mask.any()
            ]
            scores.append(float(np.mean(values)) if values else math.nan)
    return Score(*scores[:2]), Score(*scores[2:]), len(values)
