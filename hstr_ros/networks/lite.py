"""The real-time model: refine the flow, warp the reference once, learn a mask and a residual.

Only the warp and the last sum touch full-size data; every convolution runs at the low frame's
size. What is transferred is *detail*, the warped reference less its own blurred copy, so the low
frame decides content and colour.
"""

from __future__ import annotations

from functools import partial
from typing import Any, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hstr_ros.core.optics import CELL, SCALES
from hstr_ros.networks.graph import Graph, Input, Network, apart
from hstr_ros.networks.lite_alignment import UNIT, Aligned, align, planes, prepare
from hstr_ros.networks.sampling import (
    constant,
    enlarge_by_convolution,
    from_cells,
    pad_edge,
    regrid,
)

_CELLS = 3 * CELL * CELL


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
        return enlarge_by_convolution(padded, scale).float() + change, sum(taken, overflow)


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
        return (from_cells(cells, scale) * UNIT).round().clamp(0, 255).to(torch.uint8)


class Lite(Network):
    name = "lite"
    half_modules = ("trunk", "pixels")
    refines = True  # the flow that it is given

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
        """8-bit in and out. Each side is what `prepare` gave, then its flow and its homography."""
        low, aligned = planes(low), []
        for first in range(0, len(sides), 7):
            *prepared, flow, homography = sides[first : first + 7]
            flow = flow.permute(0, 3, 1, 2)
            aligned.append(align(low, prepared, flow, homography, scale, self.refines))
        cells, taken = self(low, blur, aligned, scale)
        return self.pixels(cells, scale), taken

    def graphs(self) -> dict[str, Graph]:
        size, reference = ("height", "width"), ("reference_height", "reference_width")
        image: Input = torch.uint8, (1, *reference, 3)
        side: dict[str, Input] = {
            "sharp_grey": (torch.float32, (1, 1, *reference)),
            "sharp_tint": (torch.float32, (1, 2, *reference)),
            "soft_grey": (torch.float32, (1, 1, *reference)),
            "soft_tint": (torch.float32, (1, 2, *reference)),
            "origin": (torch.float32, (1, 1, *reference)),
            "flow": (torch.float32, (1, *size, 2)),
            "homography": (torch.float32, (1, 3, 3)),
        }
        origin: Input = torch.uint8, (1, *reference, 1)
        images = {"sharp_image": image, "soft_image": image, "origin_image": origin}
        graphs = {"prepare": Graph(self, prepare, images, list(side)[:5])}
        inputs: dict[str, Input] = {
            "low": (torch.uint8, (1, *size, 3)),
            "blur": (torch.float32, (1,)),
        }
        for count in range(3):
            for scale in SCALES:
                step = partial(self.fuse, scale)
                graphs[f"fuse{count}_x{scale}"] = Graph(self, step, inputs, ["image", "taken"])
            inputs = {
                **inputs,
                **{f"{name}{count}": apart(kind, count) for name, kind in side.items()},
            }
        return graphs
