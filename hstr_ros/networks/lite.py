"""The real-time model: refine the flow, warp the reference once, learn a mask and a residual.

Only the warp and the last sum touch full-size data; every convolution runs at the low frame's
size. What is transferred is *detail*, the warped reference less its own blurred copy, so the low
frame decides content and colour.
"""

from __future__ import annotations

from functools import partial
from typing import NamedTuple, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hstr_ros.fusion.optics import CELL, SCALES
from hstr_ros.networks.graph import Graph, Input, Network, apart
from hstr_ros.networks.sampling import (
    from_cells,
    pad_edge,
    pixel_grid,
    planes,
    regrid,
    to_cells,
    warp_to_cells,
)

GAIN = 8.0  # brings detail, a few levels out of 255, to the size that the layers expect


class Aligned(NamedTuple):
    """One reference as the low frame sees it; all zero where the reference does not reach."""

    detail: Tensor  # N x 3 x scale² x h x w
    evidence: Tensor  # N x 5 x h x w: the colour difference, its logarithm, and 1 inside


def grey(image: Tensor) -> Tensor:
    return 0.25 * image[:, :1] + 0.45 * image[:, 1:2] + 0.3 * image[:, 2:]


def _window(x: Tensor, side: int) -> Tensor:
    return F.avg_pool2d(x, side, 1, side // 2, count_include_pad=False)


def _wide_window(x: Tensor) -> Tensor:
    coarse = _window(F.avg_pool2d(pad_edge(x), 3), 3)
    return F.interpolate(coarse, size=x.shape[2:], mode="bilinear")


def _project(points: Tensor, homography: Tensor) -> Tensor:
    """Map N x 2 x h x w low pixels to N x 2 x h x w in the reference, which spans -1 to 1."""
    h = homography[..., None, None]
    mapped = h[:, :, 0] * points[:, :1] + h[:, :, 1] * points[:, 1:] + h[:, :, 2]
    return (mapped[:, :2] / mapped[:, 2:].clamp(min=1e-3)).clamp(-4, 4)


def _sample(image: Tensor, grid: Tensor, mode: str = "bilinear") -> Tensor:
    return F.grid_sample(image, grid.permute(0, 2, 3, 1), mode, "border", align_corners=False)


def _inside(grid: Tensor) -> Tensor:
    reach = grid.abs()
    return (torch.maximum(reach[:, :1], reach[:, 1:]) < 1).float()


def _solve(sums: Tensor, damping: float) -> Tensor:
    xx, xy, yy, xt, yt = sums.split(1, 1)
    xx, yy = xx + damping, yy + damping
    determinant = (xx * yy - xy * xy).clamp(min=damping**2)
    return torch.cat([yy * xt - xy * yt, xx * yt - xy * xt], 1) / determinant


def refine_flow(low: Tensor, soft: Tensor, flow: Tensor, homography: Tensor) -> Tensor:
    """One Lucas-Kanade step on grey images.

    `soft` is the reference with the low camera's blur but at full size, so sampling it shows what
    the low camera would have seen, aliasing included. The flow is rebuilt from its smooth part, a
    wide window and then a narrow one, and so is rough only where the pictures demand it.
    """
    points = pixel_grid(low) + flow
    steps = torch.tensor([[0, 0], [0.5, 0], [-0.5, 0], [0, 0.5], [0, -0.5]], device=low.device)
    probes = points[:, :, None] + steps.T.view(1, 2, 5, 1, 1)
    seen = _sample(soft, _project(probes.flatten(2, 3), homography))
    here, right, left, down, up = seen.view(-1, 5, *low.shape[2:]).split(1, 1)
    terms = 255 * torch.cat([low - here, right - left, down - up], 1)
    terms = terms * _inside(_project(points, homography))
    error, dx, dy = (terms - _window(terms, 7)).split(1, 1)  # blind to shading
    result = _window(flow, 5)
    for damping, narrow in (0.5, False), (5.0, True):
        rough = flow - result
        target = error + dx * rough[:, :1] + dy * rough[:, 1:]
        sums = torch.cat([dx * dx, dx * dy, dy * dy, dx * target, dy * target], 1)
        sums = _window(_window(sums, 3), 3) if narrow else _wide_window(sums)
        result = result + _solve(sums, damping)
    return result


def align(
    low: Tensor, sharp: Tensor, soft: Tensor, soft_grey: Tensor, flow: Tensor, homography: Tensor,
    scale: int = CELL,
) -> Aligned:  # fmt: skip
    """Warp a reference by `flow` and then `homography`, in one resampling."""
    low_grey = grey(low)
    for _ in range(2):
        flow = refine_flow(low_grey, soft_grey, flow, homography)
    flow = pad_edge(flow)
    padded = _project(pixel_grid(flow) - 1 + flow, homography)
    grid = padded[..., 1:-1, 1:-1]
    inside, seen = _inside(grid), _sample(soft, grid, "bicubic")
    warped = warp_to_cells(sharp, padded.permute(0, 2, 3, 1), scale)
    detail = (warped - to_cells(pad_edge(seen), scale)) * inside[:, :, None]
    difference = 255 * (low - seen)
    error = grey(difference)
    surprise = torch.log((error - _window(error, 5)).abs() + 0.5)
    squashed = difference / (4 + difference.abs() / 4)
    return Aligned(detail, torch.cat([squashed * inside, surprise * inside, inside], 1))


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(width, width, 3, padding=1)
        self.second = nn.Conv2d(width, width, 3, padding=1)
        self.second.weight.data *= 0.3

    def forward(self, x: Tensor) -> Tensor:
        return x + self.second(self.first(x).relu())


class Trunk(nn.Module):
    """The learned part, and the only one that may run in half precision."""

    def __init__(self, width: int) -> None:
        super().__init__()
        wide, cell = width * 3 // 2, CELL * CELL
        self.low = nn.Conv2d(4, width, 3)
        # Two sides: a live frame fills the first alone, and does not pay for the second.
        self.sides = nn.ModuleList(nn.Conv2d(3 * cell + 5, width, 1, bias=False) for _ in range(2))
        self.before = Block(width)
        self.down = nn.Conv2d(width, wide, 3, 2, 1)
        self.context = Block(wide)
        self.up = nn.Conv2d(wide, width, 1)
        self.after = Block(width)
        self.last = nn.Sequential(
            nn.Conv2d(width, width, 3, padding=1), nn.ReLU(), nn.Conv2d(width, wide, 3, padding=1)
        )
        self.masks = nn.ModuleList(nn.Conv2d(wide, cell, 1) for _ in range(2))
        self.residual = nn.Conv2d(wide, 3 * cell, 1)
        self.residual.weight.data *= 0.1

    def forward(self, low: Tensor, sides: Sequence[Tensor], scale: int) -> list[Tensor]:
        """The residual, then each side's mask logits, as cells of `scale`."""
        x = self.low(low)
        for side, layer in zip(sides, self.sides):
            x = x + self._read(layer, side, scale)
        x = self.before(x)
        context = self.up(self.context(self.down(x).relu()))
        x = x + F.interpolate(context, scale_factor=2.0)[..., : x.shape[2], : x.shape[3]]
        x = self.last(self.after(x))
        layers = [self.residual, *self.masks[: len(sides)]]
        return [self._write(layer, x, scale) for layer in layers]

    # Other scales use the same weights, with the cells resampled inside the 1 x 1 convolutions.
    @staticmethod
    def _read(layer: nn.Module, side: Tensor, scale: int) -> Tensor:
        if scale == CELL:
            return layer(side)
        resample = torch.block_diag(*[regrid(scale, CELL)] * 3, torch.eye(5)).to(side.device)
        return layer(F.conv2d(side, resample[..., None, None]))

    @staticmethod
    def _write(layer: nn.Module, x: Tensor, scale: int) -> Tensor:
        cells = layer(x)
        if scale == CELL:
            return cells
        resample = torch.block_diag(*[regrid(CELL, scale)] * (int(layer.out_channels) // CELL**2))  # type: ignore[arg-type]
        return F.conv2d(cells, resample.to(x.device)[..., None, None])


class Lite(Network):
    name = "lite"

    def __init__(self, width: int = 32) -> None:
        super().__init__()
        self.settings = {"width": width}
        self.trunk = Trunk(width)

    def forward(
        self, low: Tensor, blur: Tensor, sides: Sequence[Aligned], scale: int = CELL
    ) -> tuple[Tensor, Tensor]:
        """Blend N x 3 x h x w, the low camera's blur (N) and up to two references.

        Returns the output's cells, and how much detail each low pixel took (N x h x w).
        """
        padded = pad_edge(low)
        told = torch.cat([4 * padded - 2, 0 * padded[:, :1] + blur.view(-1, 1, 1, 1) / 3], 1)
        seen = [torch.cat([GAIN * side.detail.flatten(1, 2), side.evidence], 1) for side in sides]
        residual, *logits = self.trunk(told, seen, scale)
        cells = to_cells(padded, scale)
        cells = cells + residual.float().reshape(cells.shape) * (1 / GAIN)
        taken = 0 * low[:, 0]
        for side, logit in zip(sides, logits):
            mask = torch.sigmoid(logit.float()) * 1.1  # 1 must be within reach
            cells = cells + mask[:, None] * side.detail
            taken = taken + mask.mean(1) * side.evidence[:, -1]
        return cells, taken

    def prepare(self, sharp: Tensor, soft: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """What depends on a reference alone, from its 8-bit image and that image's blurred copy."""
        soft = planes(soft)
        return planes(sharp), soft, grey(soft)

    def fuse(self, scale: int, low: Tensor, blur: Tensor, *sides: Tensor) -> tuple[Tensor, Tensor]:
        """8-bit in and out. Each side is what `prepare` gave, then its flow and its homography."""
        low, aligned = planes(low), []
        for first in range(0, len(sides), 5):
            sharp, soft, soft_grey, flow, homography = sides[first : first + 5]
            flow = flow.permute(0, 3, 1, 2)
            aligned.append(align(low, sharp, soft, soft_grey, flow, homography, scale))
        cells, taken = self(low, blur, aligned, scale)
        return from_cells(cells, scale), taken

    def graphs(self) -> dict[str, Graph]:
        size, reference = ("height", "width"), ("reference_height", "reference_width")
        image: Input = torch.uint8, (1, *reference, 3)
        side: dict[str, Input] = {
            "sharp": (torch.float32, (1, 3, *reference)),
            "soft": (torch.float32, (1, 3, *reference)),
            "soft_grey": (torch.float32, (1, 1, *reference)),
            "flow": (torch.float32, (1, *size, 2)),
            "homography": (torch.float32, (1, 3, 3)),
        }
        images = {"sharp_image": image, "soft_image": image}
        graphs = {"prepare": Graph(self, self.prepare, images, list(side)[:3])}
        inputs: dict[str, Input] = {
            "low": (torch.uint8, (1, *size, 3)),
            "blur": (torch.float32, (1,)),
        }
        for count in range(3):
            for scale in SCALES:
                step = partial(self.fuse, scale)
                graphs[f"fuse{count}_x{scale}"] = Graph(self, step, inputs, ["image", "taken"])
            inputs = {**inputs, **{f"{name}{count}": apart(kind, count) for name, kind in side.items()}}
        return graphs
