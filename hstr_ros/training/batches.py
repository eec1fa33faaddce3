"""Each model's task, and an endless stream of its batches, from this process or from workers."""

from __future__ import annotations

import signal
from contextlib import contextmanager
from typing import Any, Iterator

import cv2
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from hstr_ros.errors import HstrError
from hstr_ros.training.footage import Footage
from hstr_ros.training.geometry_task import GeometryTask
from hstr_ros.training.hstrnet_task import HstrnetTask
from hstr_ros.training.large_task import LargeTask
from hstr_ros.training.lite_task import LiteTask
from hstr_ros.training.recipe import REFINER, Recipe
from hstr_ros.training.refiner_task import RefinerTask
from hstr_ros.training.task import Batch, Task

_TASKS: dict[str, type[Task]] = {
    "lite": LiteTask,
    "lite-large": LargeTask,
    "hstrnet": HstrnetTask,
    "geometry": GeometryTask,
}
STOP_SIGNALS = signal.SIGINT, signal.SIGTERM, signal.SIGHUP


def new_task(recipe: Recipe, footage: Footage, seed: list[int]) -> Task:
    kind = RefinerTask if recipe.part == REFINER else _TASKS[recipe.model]
    return kind(recipe, footage, seed)


class _BatchStream(IterableDataset):
    def __init__(self, task: Task, seed: list[int]) -> None:
        self._arguments, self._seed, self._latest = (task.recipe, task.footage), seed, task.latest

    def __iter__(self) -> Iterator[Batch | HstrError]:
        worker = get_worker_info()
        if worker:
            for number in STOP_SIGNALS:  # they reach the whole group; the loop ends its workers
                signal.signal(number, signal.SIG_IGN)
        task = new_task(*self._arguments, [*self._seed, worker.id if worker else 0])
        task.latest = self._latest
        while True:
            try:
                yield task.batch()
            except HstrError as error:  # raised in a worker, it would gain a traceback
                yield error


@contextmanager
def open_batches(task: Task, seed: list[int], workers: int) -> Iterator[Iterator[Batch]]:
    """`task.latest` must be on the CPU and in shared memory, so that workers see it change."""
    if workers:
        cv2.setNumThreads(1)  # a forked worker would wait for ever on OpenCV's threads
    start = "fork" if workers else None  # Python 3.14 would load every library again in each
    batches = _BatchStream(task, seed)
    stream: Any = iter(
        DataLoader(batches, None, num_workers=workers, multiprocessing_context=start)
    )
    try:
        yield map(_batch_or_raise, stream)
    finally:
        if workers:  # they ignore SIGTERM, which is how Python would end them at its exit
            stream._shutdown_workers()


def _batch_or_raise(batch: Batch | HstrError) -> Batch:
    if isinstance(batch, HstrError):
        raise batch
    return batch
