"""The real-time model's network: from a warped reference, learn a mask and a residual.

Every convolution runs at the low frame's size. What is transferred is *detail*, the warped
reference less the low camera's view of it, so the low frame decides content and colour.
`runners.lite` aligns the reference beforehand.
"""

from __future__ import annotations

from functools import partial
from typing import Any, NamedTuple, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hstr_ros.core.optics import CELL, SCALES
from hstr_ros.networks.graph import EXAMPLE_SIZES, Graph, Input, Network
from hstr_ros.networks.sampling import (
    UNIT,
    constant,
    enlarge,
    from_cells,
    grey,
    image_to_cells,
    local_mean,
    pad_edge,
    planes,
    regrid,
)

_CELLS = 3 * CELL * CELL


class Aligned(NamedTuple):
    """One reference as the low frame sees it."""

    detail: Tensor  # cells: the warped reference, less the low camera's view of it
    evidence: Tensor  # N x 5 x h x w: how that view differs from the low frame; last, 1 if carried
    inside: Tensor  # N x 1 x h x w: 1 where the reference reaches, and the scene has not changed


def describe(low: Tensor, warped: Tensor, seen: Tensor, gate: Tensor, scale: int) -> Aligned:
    """From the low frame's planes, and one reference's three inputs to a graph."""
    seen, (inside, carried) = planes(seen), gate.permute(0, 3, 1, 2).split(1, 1)
    detail = planes(image_to_cells(warped, scale)) - enlarge(pad_edge(seen), scale)
    difference = UNIT * (low - seen)
    error = grey(difference)
    surprise = torch.log((error - local_mean(error, 5)).abs() + 0.5)
    squashed = difference / (4 + difference.abs() / 4)
    return Aligned(detail, torch.cat([squashed, surprise, carried], 1), inside)


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(width, width, 3, padding=1)
        self.second = nn.Conv2d(width, width, 3, padding=1)
        self.second.weight.data *= 0.3

    def forward(self, x: Tensor) -> Tensor:
        return x + self.second(self.first(x).relu())


def enlarged_to(context: Tensor, like: Tensor) -> Tensor:
    """Undo a stride of two."""
    return F.interpolate(context, scale_factor=2.0)[..., : like.shape[2], : like.shape[3]]


class Side(nn.Module):
    """The layers that one reference has to itself."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.detail = nn.Conv2d(_CELLS, width, 1, bias=False)
        self.evidence = nn.Conv2d(6, width, 3, padding=1, bias=False)
        self.mask = nn.Conv2d(width, _CELLS, 1)


class Trunk(nn.Module):
    """The learned part: a mask for each reference's detail, and then a residual.

    The residual sees the masked detail, so it can make the sum agree with the low frame.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        wide = width * 3 // 2
        self.low = nn.Conv2d(4, width, 3)
        # A live frame has one side, and does not pay for the second.
        self.sides: Any = nn.ModuleList(Side(width) for _ in range(2))
        self.before = Block(width)
        self.down = nn.Conv2d(width, wide, 3, 2, 1)
        self.context = Block(wide)
        self.up = nn.Conv2d(wide, width, 1)
        self.after = Block(width)
        self.masked = nn.Conv2d(_CELLS, width, 1, bias=False)
        self.last = Block(width)
        self.residual = nn.Conv2d(width, _CELLS, 3, padding=1)
        self.residual.weight.data *= 0.1

    def forward(
        self, padded: Tensor, told: Tensor, sides: Sequence[Aligned], scale: int
    ) -> tuple[Tensor, Tensor]:
        x = self.low(told)
        for side, layers in zip(sides, self.sides):
            x = x + layers.detail(regrid(side.detail, scale, CELL)) + layers.evidence(side.evidence)
        x = self.before(x)
        x = self.after(x + enlarged_to(self.up(self.context(self.down(x).relu())), x))
        details, taken = [], []
        for side, layers in zip(sides, self.sides):
            mask = 1.1 * torch.sigmoid(regrid(layers.mask(x), CELL, scale))  # 1 is within reach
            details.append(mask * side.detail)
            taken.append(_average(mask, 3 * scale**2) * side.inside)
        if details:
            details = [sum(details[1:], details[0])]
            x = x + self.masked(regrid(details[0], scale, CELL))
        x = self.last(x)
        change = sum(details, regrid(self.residual(x), CELL, scale))
        overflow = 0 * change[:, :1].float()  # NaN, which 8-bit pixels would hide
        return enlarge(padded, scale).float() + change, sum(taken, overflow)


def _average(x: Tensor, channels: int) -> Tensor:
    """As a convolution, this leaves the channels last in memory, and saves reordering them."""
    return F.conv2d(x, constant(np.full((1, channels, 1, 1), 1 / channels), x)).float()


def _gated(side: Aligned) -> Aligned:
    """Blank where the reference does not reach. Carried detail does not count as taken from it."""
    detail, evidence, inside = side
    seen = inside * (1 - evidence[:, 4:])
    return Aligned(detail * inside, torch.cat([evidence * inside, inside], 1), seen)


class Pixels(nn.Module):
    """Cells to an 8-bit image. Whole levels are exact in half precision."""

    def forward(self, cells: Tensor, scale: int) -> Tensor:
        return from_cells((cells * UNIT).round().clamp(0, 255), scale).to(torch.uint8)


class Lite(Network):
    name = "lite"
    half_modules = ("trunk", "pixels")

    def __init__(self, width: int = 32) -> None:
        super().__init__()
        self.settings = {"width": width}
        self.trunk = Trunk(width)
        self.pixels = Pixels()

    def forward(
        self, low: Tensor, blur: Tensor, sides: Sequence[Aligned], scale: int = CELL
    ) -> tuple[Tensor, Tensor]:
        """Blend the low frame's planes, its camera's blur (N) and up to two references.

        Returns the output's cells, and how much detail each low pixel took (N x 1 x h x w).
        """
        padded = pad_edge(low)
        told = torch.cat([padded - 128 / UNIT, 0 * padded[:, :1] + blur.view(-1, 1, 1, 1) / 3], 1)
        cells, taken = self.trunk(padded, told, [_gated(side) for side in sides], scale)
        return cells, taken

    def fuse(self, scale: int, low: Tensor, blur: Tensor, *sides: Tensor) -> tuple[Tensor, Tensor]:
        """8-bit in and out. Each side has three inputs, as `graphs` lists them."""
        low = planes(low)
        triples = zip(sides[::3], sides[1::3], sides[2::3])
        aligned = [describe(low, *triple, scale) for triple in triples]
        cells, taken = self(low, blur, aligned, scale)
        return self.pixels(cells, scale), taken

    def graphs(self) -> dict[str, Graph]:
        size = "height", "width"
        inputs: dict[str, Input] = {
            "low": (torch.uint8, (1, *size, 3)),
            "blur": (torch.float32, (1,)),
        }
        side: dict[str, Input] = {
            "warped": (torch.uint8, (1, "output_height", "output_width", 3)),
            "seen": (torch.float32, (1, *size, 3)),  # `warped`, as the low camera would see it
            "gate": (torch.float32, (1, *size, 2)),  # `Aligned.inside`, and 1 where it is carried
        }
        graphs = {}
        for count in range(3):
            for scale in SCALES:
                sizes = {**EXAMPLE_SIZES, **{f"output_{n}": scale * EXAMPLE_SIZES[n] for n in size}}
                step, outputs = partial(self.fuse, scale), ["image", "taken"]
                graphs[f"fuse{count}_x{scale}"] = Graph(self, step, inputs, outputs, sizes)
            inputs = {**inputs, **{f"{name}{count}": kind for name, kind in side.items()}}
        return graphs
