"""A run's folder: its recipe, checkpoint, weights and logs. Each file is replaced whole."""

from __future__ import annotations

import fcntl
import os
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any, Callable, Iterator

import torch

from hstr_ros.core.weights import Weights, add_carrying, lacks_carrying
from hstr_ros.errors import HstrError
from hstr_ros.training.recipe import Recipe

FORMAT = 1
CHECKPOINT, RECIPE, WEIGHTS, LOGS = "checkpoint.pt", "recipe.yaml", "weights.npz", "logs"
_PARTIAL = "saving.partial"
_HEADING = b"# Written by `hstr train`: pass it as --config to repeat or resume this run.\n"


def read_checkpoint(path: Path) -> dict[str, Any]:
    try:
        state: dict[str, Any] = torch.load(path, "cpu", weights_only=True)
        version = state["format"]
    except Exception:  # PyTorch lets the errors of zip, pickle and its own through
        raise HstrError(
            f"{path} is damaged or not a checkpoint: use one that `hstr train` wrote, "
            f"or start a new run from its {WEIGHTS} with --weights"
        ) from None
    if version != FORMAT:
        raise HstrError(f"{path} has checkpoint format {version}, not {FORMAT}: update hstr_ros")
    if lacks_carrying(state["network"]):  # the optimizers' momentum soon builds up again
        state.update(network=add_carrying(state["network"]), optimizers=[])
    return state


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Make the folder, and keep other runs out of it."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            handle = os.open(self.path, os.O_RDONLY)
        except OSError as error:
            raise HstrError(
                f"cannot make the folder {self.path} ({error.strerror}): choose another --out"
            ) from None
        try:
            try:
                fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise HstrError(
                    f"another run is using {self.path}: stop it, or choose another --out"
                ) from None
            yield
        finally:
            os.close(handle)

    def last_checkpoint(self) -> dict[str, Any] | None:
        """None for a new run. A folder that holds anything but a run is refused."""
        names = {entry.name for entry in self.path.iterdir()} - {_PARTIAL}
        if CHECKPOINT in names:
            return read_checkpoint(self.path / CHECKPOINT)
        ours = RECIPE in names and (self.path / RECIPE).read_bytes().startswith(_HEADING)
        if names - ({RECIPE, LOGS} if ours else set()):
            raise HstrError(f"{self.path} holds files, but no run to resume: choose another --out")
        return None

    def check_same(self, recipe: Recipe, checkpoint: dict[str, Any]) -> None:
        for key, value in asdict(recipe).items():
            saved = checkpoint["recipe"].get(key, getattr(Recipe, key, None))  # if the key is newer
            if value != saved and key != "save_every":
                raise HstrError(
                    f"{self.path} holds a run with {key} {saved!r}, not {value!r}: resume it with "
                    f"--config {self.path / RECIPE}, or choose another --out "
                    f"(--weights {self.path} carries on from it)"
                )

    def save_recipe(self, recipe: Recipe) -> None:
        self._replace(RECIPE, lambda path: path.write_bytes(_HEADING + recipe.to_yaml().encode()))

    def save_checkpoint(self, state: dict[str, Any]) -> None:
        self._replace(CHECKPOINT, lambda path: torch.save({"format": FORMAT, **state}, path))

    def save_weights(self, weights: Weights) -> None:
        self._replace(WEIGHTS, weights.save)

    def _replace(self, name: str, write: Callable[[Path], object]) -> None:
        partial = self.path / _PARTIAL
        try:
            write(partial)
            with partial.open("rb") as file:
                os.fsync(file.fileno())  # or a power cut could leave the new name on no data
            partial.replace(self.path / name)
        except (OSError, RuntimeError) as error:  # the second is PyTorch's, for a full disk
            raise HstrError(
                f"cannot write {self.path / name} ({error}): "
                "check the disk's free space and permissions, then run the same command again"
            ) from None
        finally:
            partial.unlink(missing_ok=True)
