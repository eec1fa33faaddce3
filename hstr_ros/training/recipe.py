"""The settings of a training run."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Recipe:
    model: str = "lite"
    settings: dict[str, Any] = field(default_factory=dict)  # the network's own arguments
    steps: int = 30_000
    batch: int = 16  # per process
    crop: int = 160  # side of the true crop, in pixels
    optimizer: str = "muon"
    rate: float = 3e-3
    decay: float = 0.8  # the share of the run, at its end, over which the rate falls to zero
    seed: int = 0
    save_every: int = 500
