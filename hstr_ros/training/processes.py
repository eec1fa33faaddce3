"""The processes of a run: one, or those that `torchrun` started."""

from __future__ import annotations

import os
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Callable, Iterator, TypeVar

import torch
from torch import distributed, nn

from hstr_ros.errors import HstrError

T = TypeVar("T")


@dataclass(frozen=True)
class Processes:
    device: torch.device
    rank: int = 0
    size: int = 1

    @property
    def is_main(self) -> bool:
        """Only the main process uses the run's folder, so machines need share no disk."""
        return self.rank == 0

    def from_main(self, make: Callable[[], T]) -> T:
        """What `make` returns in the main process. An HstrError there stops every process."""
        box: list[Any] = [None]
        try:
            box = [make() if self.is_main else None]
        except HstrError as error:
            box = [error]
        if self.size > 1:
            distributed.broadcast_object_list(box)
        if isinstance(box[0], HstrError):
            raise box[0]
        return box[0]

    def mean(self, *values: float) -> list[float]:
        if self.size == 1:
            return list(values)
        total = torch.tensor(values, device=self.device)
        distributed.all_reduce(total)
        return (total / self.size).tolist()

    def share_gradients(self, network: nn.Module) -> nn.Module:
        if self.size == 1:
            return network
        # Each process draws for itself whether lite's second reference takes part in a step.
        return nn.parallel.DistributedDataParallel(network, find_unused_parameters=True)


def mixed_type(device: str) -> torch.dtype:
    """The narrowest type that the hardware computes in natively."""
    if device == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if native else torch.float16
    return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32


@contextmanager
def join_processes() -> Iterator[Processes]:
    device, local = torch.device("cpu"), int(os.environ.get("LOCAL_RANK", 0))
    if torch.cuda.is_available():
        count = torch.cuda.device_count()
        if local >= count:
            raise HstrError(f"there are more processes than GPUs: use --nproc-per-node {count}")
        device = torch.device("cuda", local)
        torch.cuda.set_device(device)
        torch.backends.cudnn.benchmark = True
    if not distributed.is_torchelastic_launched():
        yield Processes(device)
        return
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield Processes(device, distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()
