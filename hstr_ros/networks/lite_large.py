"""The model for the best picture: a stage after `lite` that weighs other guesses against its own.

`runners.candidates` describes the guesses. They and `lite` take their flow from `refiner`. The
stage runs at the low frame's size.
"""

from __future__ import annotations

from typing import Any, Mapping, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hstr_ros.core.optics import CELL
from hstr_ros.core.ports import CANDIDATES, CELLS, LARGE_HINTS, LARGE_PORTS, STAGE
from hstr_ros.networks.graph import Graph, Input
from hstr_ros.networks.lite import Block, Lite, enlarged_to
from hstr_ros.networks.refiner import Refiner
from hstr_ros.networks.sampling import UNIT, constant, enlarge, local_mean, pad_edge, planes
from hstr_ros.networks.staged import Staged

_LEVELS = 8  # grey levels in the stage's unit: what is left to correct is small
_FEATURES = 4 + CANDIDATES + 2 * (CANDIDATES + 1) + LARGE_HINTS
_CELL_MEAN = np.tile(np.eye(3), CELL * CELL)[..., None, None] / CELL**2


class CandidateLayers(nn.Module):
    """The layers that one candidate has to itself."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.read = nn.Conv2d(CELLS, width, 1, bias=False)
        self.gate = _near_zero(nn.Conv2d(width, CELLS, 1))


class CandidateBlender(nn.Module):
    """A gate for each candidate's difference from the base, and then a residual."""

    def __init__(self, width: int, depth: int) -> None:
        super().__init__()
        wide = 2 * width
        self.told = nn.Conv2d(_FEATURES, width, 3, padding=1)
        self.opinions: Any = nn.ModuleList(CandidateLayers(width) for _ in range(CANDIDATES + 1))
        self.before = Block(width)
        self.down = nn.Conv2d(width, wide, 3, 2, 1)
        self.context = nn.Sequential(*(Block(wide) for _ in range(depth)))
        self.up = nn.Conv2d(wide, width, 1)
        self.after = Block(width)
        self.gated = nn.Conv2d(CELLS, width, 1, bias=False)
        self.last = Block(width)
        self.residual = _near_zero(nn.Conv2d(width, CELLS, 1))

    def forward(self, features: Tensor, differences: Sequence[Tensor]) -> Tensor:
        x, details = self.told(features), []
        for layers, difference in zip(self.opinions, differences):
            difference = difference.type_as(x)  # training is far slower on mixed types
            x = x + layers.read(difference.clamp(-4, 4))
            # Only detail is taken, so that the low frame still decides content and colour.
            mean = F.conv2d(difference, constant(_CELL_MEAN, difference))
            details.append(difference - enlarge(pad_edge(mean), CELL))
        x = self.before(x)
        x = self.after(x + enlarged_to(self.up(self.context(self.down(x).relu())), x))
        taken = [each.gate(x).tanh() * detail for each, detail in zip(self.opinions, details)]
        change = sum(taken[1:], taken[0])
        return change + self.residual(self.last(x + self.gated(2 * change)))


def _near_zero(layer: nn.Conv2d) -> nn.Conv2d:
    """So that a new stage changes next to nothing."""
    for parameter in layer.parameters():
        parameter.data *= 0.03
    return layer


class LiteLarge(Staged):
    name = "lite-large"
    half_modules = (*Lite.half_modules, "judge", "stage")

    def __init__(self, width: int = 48, depth: int = 2) -> None:
        super().__init__()
        self.settings = {"width": width, "depth": depth}
        self.refiner, self.stage = Refiner(), CandidateBlender(width, depth)

    def ports(self) -> dict[str, Mapping[str, tuple[str, int]]]:
        return {STAGE: LARGE_PORTS}

    def graphs(self) -> dict[str, Graph]:
        inputs: dict[str, Input] = {
            "low_grey": (torch.float32, (1, 1, "height", "width")),
            "soft": (torch.float32, (1, 1, "reference_height", "reference_width")),
            "flow": (torch.float32, (1, "height", "width", 2)),
            "homography": (torch.float32, (1, 3, 3)),
        }
        return {**super().graphs(), "locate": Graph(self, self._locate, inputs, ["refined"])}

    def _locate(
        self, low: Tensor, blurred: Tensor, flow: Tensor, homography: Tensor
    ) -> list[Tensor]:
        """The pictures are grey, in levels."""
        *_, flow = self.refiner(low / UNIT, blurred / UNIT, flow.permute(0, 3, 1, 2), homography)
        return [flow.permute(0, 2, 3, 1)]

    def forward(self, tile: Mapping[str, Tensor]) -> tuple[Tensor, Sequence[Tensor]]:
        """Given the refiner's inputs instead, as in its training, it returns its flows."""
        if "flow" in tile:
            *earlier, flow = self.refiner(
                *map(tile.get, ["low_grey", "soft", "flow", "homography"])
            )
            return flow, earlier
        low, base = planes(tile["low"]), planes(tile["base"])
        residuals, hints = (tile[name].permute(0, 3, 1, 2) for name in ("misfits", "hints"))
        surprise = torch.log((residuals - local_mean(residuals, 5)).abs() + 0.3)
        blur = 0 * low[:, :1] + tile["blur"].view(-1, 1, 1, 1) / 3
        squashed = residuals / (2 + residuals.abs() / 4)
        features = [low - 128 / UNIT, blur, planes(tile["origins"]) / 8, squashed, surprise, hints]
        differences = [2 * (base - enlarge(pad_edge(low), CELL))]
        for number in range(CANDIDATES):
            differences.append((planes(tile[f"candidate{number}"]) - base) * (UNIT / _LEVELS))
        return base + self.stage(torch.cat(features, 1), differences).float() * (_LEVELS / UNIT), ()
