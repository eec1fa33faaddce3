"""A network, its optimizers, and the loop in which it learns."""

from __future__ import annotations

import math
from dataclasses import asdict
from typing import Any, Callable, Iterator

import torch
from torch import Tensor, nn

from hstr_ros.errors import HstrError
from hstr_ros.networks.graph import Network
from hstr_ros.training.optimizers import make_optimizers, rate_at
from hstr_ros.training.processes import Processes, mixed_type
from hstr_ros.training.recipe import THIRD_CAMERA, Recipe
from hstr_ros.training.task import Batch, Task

_REFRESH = 50  # steps between updates of the network that helps to make its own samples
_MOST_FAILURES = 30  # steps in a row that are not finite; float16 needs some to find its scale


class Diverged(HstrError):
    pass


class Trainer:
    def __init__(self, network: Network, recipe: Recipe, processes: Processes) -> None:
        network.train().to(processes.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.network, self.recipe, self.processes, self.step = network, recipe, processes, 0
        self.dtype = (
            mixed_type(processes.device.type) if recipe.precision == "auto" else torch.float32
        )
        if recipe.stage == THIRD_CAMERA:  # what two cameras give stays as it is
            for name, parameter in network.named_parameters():
                parameter.requires_grad_(name.startswith("third_"))
        self._shared = processes.share_gradients(network)
        self._optimizers = make_optimizers(network, recipe)
        self._scaler = torch.amp.GradScaler(
            processes.device.type, enabled=self.dtype == torch.float16
        )
        # ConvMuon holds only views of the kernels, so the scaler is shown the parameters here.
        self._everything = torch.optim.SGD(network.parameters())

    def fit(self, task: Task, batches: Iterator[Batch]) -> Iterator[float]:
        """Learn up to the recipe's last step, and yield what `learn` returns for each batch."""
        failures = 0
        while self.step < self.recipe.steps:
            loss = self.learn(task.loss, next(batches))
            if self.step % _REFRESH == 0:
                task.latest.load_state_dict(self.network.state_dict())
            failures = failures + 1 if math.isnan(loss) else 0
            if failures == _MOST_FAILURES:
                raise Diverged(
                    f"the loss has not been finite since step {self.step}: "
                    "train again with a lower --rate, or with --precision float32"
                )
            yield loss

    def learn(self, loss_of: Callable[[nn.Module, Batch], Tensor], batch: Batch) -> float:
        """Take a step, and return its loss: NaN where it was not finite, and so changed nothing."""
        device, scaler = self.processes.device, self._scaler
        batch = {name: value.to(device, non_blocking=True) for name, value in batch.items()}
        self.network.zero_grad()
        with torch.autocast(device.type, self.dtype, enabled=self.dtype != torch.float32):
            loss = loss_of(self._shared, batch)
        scaler.scale(loss).backward()
        scaler.unscale_(self._everything)
        scaler.update()
        norm = nn.utils.clip_grad_norm_(self.network.parameters(), 1.0)
        (mean,) = self.processes.mean(loss.item())  # so that every process decides alike
        finite = math.isfinite(mean + norm.item())
        if finite:
            for optimizer in self._optimizers:
                optimizer.param_groups[0]["lr"] = rate_at(self.step, self.recipe)
                optimizer.step()
            self.step += 1
        return mean if finite else math.nan

    def state(self) -> dict[str, Any]:
        return {
            "recipe": asdict(self.recipe),
            "step": self.step,
            "network": self.network.state_dict(),
            "optimizers": [optimizer.state_dict() for optimizer in self._optimizers],
        }

    def resume(self, state: dict[str, Any]) -> None:
        self.step = state["step"]
        for optimizer, saved in zip(self._optimizers, state["optimizers"]):
            optimizer.load_state_dict(saved)
