"""A run of `hstr train`: one process or many, resumable, and stopped cleanly by a signal."""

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
from hstr_ros.training.processes import Processes, join_processes
from hstr_ros.training.recipe import Recipe
from hstr_ros.training.run_folder import RunFolder
from hstr_ros.training.run_logger import RunLogger
from hstr_ros.training.start import first_network, from_checkpoint
from hstr_ros.training.trainer import Trainer
from hstr_ros.training.validation import Validation


def train(recipe: Recipe, out: Path, workers: int | None = None) -> Trainer:
    """Start or resume the run in `out`. A signal ends it early, with all its steps saved."""
    footage, held_out = Footage.find([Path(path) for path in recipe.data]).split()
    with join_processes() as processes, ExitStack() as stack:
        if recipe.epochs:
            steps = recipe.epochs * footage.samples() / (recipe.batch * processes.size)
            recipe = replace(recipe, steps=math.ceil(steps))
        folder = RunFolder(out)
        state = processes.from_main(lambda: _first_state(recipe, folder, stack))
        recipe = replace(recipe, settings=state["recipe"]["settings"])
        trainer = Trainer(from_checkpoint(state), recipe, processes)
        trainer.resume(state)
        del state
        logger = None
        if processes.is_main:
            logger = RunLogger(trainer, folder, Validation(recipe, held_out, processes.device))
            stack.callback(logger.close)
            logger.announce(footage, held_out)
        stops = stack.enter_context(_stop_requests())
        workers = _workers(processes) if workers is None else workers
        try:
            _run(trainer, footage, workers, logger, stops)
        except torch.OutOfMemoryError:
            raise HstrError("the GPU is out of memory: lower --batch or --crop") from None
        finally:
            if logger and trainer.step:  # whatever went wrong, the steps before it are good
                logger.finish()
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


def _workers(processes: Processes) -> int:
    """A CPU is better spent on the network; a GPU needs feeding."""
    if processes.device.type == "cpu":
        return 0
    return min(4, len(os.sched_getaffinity(0)) // torch.cuda.device_count())


def _run(
    trainer: Trainer, footage: Footage, workers: int, logger: RunLogger | None, stops: list[float]
) -> None:
    seed = [trainer.recipe.seed, trainer.step, trainer.processes.rank]
    task = new_task(trainer.recipe, footage, seed)
    task.latest = copy.deepcopy(trainer.network).cpu().share_memory()
    with open_batches(task, seed, workers) as batches:
        for loss in trainer.fit(task, batches):
            if logger and not math.isnan(loss):
                logger.add(loss)
            if trainer.processes.mean(len(stops))[0]:
                break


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
