"""The training loop: one process or many, resumable, with scores and pictures in TensorBoard."""

from __future__ import annotations

import copy
import math
import os
import signal
import time
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Iterator

import torch

from hstr_ros.errors import HstrError
from hstr_ros.training.batches import STOP_SIGNALS, new_task, open_batches
from hstr_ros.training.footage import Footage
from hstr_ros.training.recipe import Recipe
from hstr_ros.training.record import Record
from hstr_ros.training.run_folder import RunFolder
from hstr_ros.training.start import first_network, from_checkpoint
from hstr_ros.training.team import Team, join_team
from hstr_ros.training.trainer import Trainer
from hstr_ros.training.validation import Validation

_REFRESH = 50  # steps between updates of the network that helps to make its own scenes
_MOST_FAILURES = 30  # steps in a row that are not finite; float16 needs some to find its scale


def train(recipe: Recipe, out: Path, workers: int | None = None) -> Trainer:
    """Start or resume the run in `out`. A signal ends it early, with all its steps saved."""
    footage, held_out = Footage.find([Path(path) for path in recipe.data]).split()
    with join_team() as team, ExitStack() as stack:
        if recipe.epochs:
            steps = recipe.epochs * footage.samples() / (recipe.batch * team.size)
            recipe = replace(recipe, steps=math.ceil(steps))
        folder = RunFolder(out)
        state = team.from_leader(lambda: _first_state(recipe, folder, stack))
        recipe = replace(recipe, settings=state["recipe"]["settings"])
        trainer = Trainer(from_checkpoint(state), recipe, team)
        trainer.resume(state)
        del state
        record = None
        if team.leads:
            record = Record(trainer, folder, Validation(recipe, held_out, team.device))
            stack.callback(record.close)
            record.announce(footage, held_out)
        stopping = stack.enter_context(_stop_requests())
        try:
            _run(trainer, footage, _workers(team) if workers is None else workers, record, stopping)
        except torch.OutOfMemoryError:
            raise HstrError("the GPU is out of memory: lower --batch or --crop") from None
        finally:
            if record and trainer.step:  # whatever went wrong, the steps before it are good
                record.finish()
    return trainer


def _first_state(recipe: Recipe, folder: RunFolder, stack: ExitStack) -> dict[str, Any]:
    """The folder's checkpoint, or one for step 0."""
    if folder.path.exists():
        stack.enter_context(folder.locked())
        state = folder.last_checkpoint()
        if state:
            # The weights that a run started from may be gone by now.
            own = state["recipe"]["settings"] if recipe.weights else first_network(recipe).settings
            folder.check_same(replace(recipe, settings={**own, **recipe.settings}), state)
            return state
    network = first_network(recipe)
    if not folder.path.exists():  # made only now, so that a refusal leaves nothing behind
        stack.enter_context(folder.locked())
    folder.save_recipe(replace(recipe, settings=network.settings))
    about = {"model": network.name, "settings": network.settings}
    return {"recipe": about, "step": 0, "network": network.state_dict(), "optimizers": []}


def _workers(team: Team) -> int:
    """A CPU is better spent on the network; a GPU needs feeding."""
    if team.device.type == "cpu":
        return 0
    return min(4, len(os.sched_getaffinity(0)) // torch.cuda.device_count())


def _run(
    trainer: Trainer, footage: Footage, workers: int, record: Record | None, stopping: list[float]
) -> None:
    recipe, team, failures = trainer.recipe, trainer.team, 0
    seed = [recipe.seed, trainer.step, team.rank]
    loss_of = new_task(recipe, footage, seed).loss
    latest = copy.deepcopy(trainer.network).cpu().share_memory()
    with open_batches(recipe, footage, seed, workers, latest) as stream:
        while trainer.step < recipe.steps and not team.mean(len(stopping))[0]:
            loss = trainer.learn(loss_of, next(stream))
            if trainer.step % _REFRESH == 0:
                latest.load_state_dict(trainer.network.state_dict())
            failures = failures + 1 if math.isnan(loss) else 0
            if failures == _MOST_FAILURES:
                raise HstrError(
                    f"the loss has not been finite since step {trainer.step}: "
                    "train again with a lower --rate, or with --precision float32"
                )
            if record and not failures:
                record.add(loss)


@contextmanager
def _stop_requests() -> Iterator[list[float]]:
    """Note the times of signals, so that none cuts a step or a save in two."""
    received: list[float] = []

    def note(number: int, _: object) -> None:
        received.append(time.monotonic())
        if received[-1] > received[0] + 2:  # the user insists; launchers repeat a signal sooner
            os._exit(128 + number)

    before = {n: signal.getsignal(n) for n in STOP_SIGNALS}
    for number, handler in before.items():
        if number != signal.SIGHUP or handler != signal.SIG_IGN:  # nohup ignores it
            signal.signal(number, note)
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
