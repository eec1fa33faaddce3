"""HSTR-Net's patch matching: cross-attention between the two frames, in windows of 7 x 7 tokens.

Token grids are N x H x W x C. Each block computes (Qr Kx') (Qx Kr') Vr for the low frame's tokens
x and the reference's r. Regrouped as Qr (Kx' Qx) (Kr' Vr), it needs no 49 x 49 matrix, and Qr and
Kr' Vr depend on the reference alone.
"""

from __future__ import annotations

from typing import Any, Sequence

import torch.nn.functional as F
from torch import Tensor, nn

MATCH_WIDTHS = 48, 96, 192
WINDOW, HEADS = 7, 3
MULTIPLE = 336  # pixels; the coarsest grid then holds whole windows


def pad_to(x: Tensor, multiple: int) -> Tensor:
    """A centred zero pad of N x C x H x W."""
    rows, columns = ((n + multiple - 1) // multiple * multiple - n for n in x.shape[2:])
    return F.pad(x, (columns // 2, columns - columns // 2, rows // 2, rows - rows // 2))


def crop_to(x: Tensor, height: int, width: int, round_up: bool = False) -> Tensor:
    """The middle of N x C x H x W."""
    top, left = (
        (x.shape[2] - height + int(round_up)) // 2,
        (x.shape[3] - width + int(round_up)) // 2,
    )
    return x[:, :, top : top + height, left : left + width]


class AttentionBlock(nn.Module):
    def __init__(self, width: int, shift: int = 0, merges: bool = False) -> None:
        super().__init__()
        self.width, self.shift = width, shift
        self.qkv = nn.Linear(width, 3 * width)
        self.norm = nn.LayerNorm(3 * width)
        self.reduction = nn.Linear(4 * width, 2 * width, bias=False) if merges else None

    def forward(self, x: Tensor, query: Tensor, values: Tensor) -> Tensor:
        """Replace the low frame's grid, given what `describe` made of the reference's."""
        n, height, width, _ = x.shape
        own_query, key = self._project(x, 2)
        x = query @ (key.transpose(2, 3) @ own_query @ values)
        x = x.transpose(1, 2).reshape(-1, width // WINDOW, WINDOW, WINDOW * self.width)
        x = x.transpose(1, 2).reshape(n, height, width, self.width)
        return self.merge(_roll(x, self.shift))

    def describe(self, r: Tensor) -> tuple[Tensor, Tensor]:
        query, key, value = self._project(r, 3)
        return query, key.transpose(2, 3) @ value

    def merge(self, grid: Tensor) -> Tensor:
        """Halve the grid, in the blocks that do: each 2 x 2 group joins column by column."""
        if self.reduction is None:
            return grid
        n, height, width, _ = grid.shape
        groups = grid.reshape(-1, 2, width, self.width).transpose(1, 2)
        return self.reduction(groups.reshape(n, height // 2, width // 2, 4 * self.width))

    def _project(self, grid: Tensor, count: int) -> Sequence[Tensor]:
        """The first `count` of Q, K and V, each windows x heads x 49 x channels."""
        rows = _roll(grid, -self.shift).reshape(
            -1, WINDOW, grid.shape[2] // WINDOW, WINDOW * self.width
        )
        windows = rows.transpose(1, 2).reshape(-1, WINDOW**2, self.width)
        qkv = self.norm(self.qkv(windows)).split(self.width, 2)[:count]
        heads = (part.softmax(1) for part in qkv)  # over the tokens, not the channels
        return [x.reshape(-1, WINDOW**2, HEADS, self.width // HEADS).transpose(1, 2) for x in heads]


def _roll(grid: Tensor, shift: int) -> Tensor:
    return grid.roll((shift, shift), (1, 2)) if shift else grid


class Matching(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        fine, middle, coarse = MATCH_WIDTHS
        self.embed = nn.Sequential(nn.Conv2d(3, fine, 4, 4), nn.PReLU(fine))
        self.blocks: Any = nn.ModuleList(
            [
                AttentionBlock(fine),
                AttentionBlock(fine),
                AttentionBlock(fine, shift=2, merges=True),
                AttentionBlock(middle, shift=2),
                AttentionBlock(middle, merges=True),
                AttentionBlock(coarse),
            ]
        )

    def forward(self, frame: Tensor, described: Sequence[Tensor] = ()) -> list[Tensor]:
        """Describe a reference or, given that description, match a low frame with it.

        Both go through here, because exported operators take their precision from their module.
        """
        tokens = self.embed(pad_to(frame, MULTIPLE)).permute(0, 2, 3, 1)
        if not described:
            return self._describe(tokens)
        height, width = frame.shape[2:]
        return [
            crop_to(grid.permute(0, 3, 1, 2), height // step, width // step, round_up=True)
            for grid, step in zip(self._match(tokens, described), (4, 8, 16))
        ]

    def _describe(self, r: Tensor) -> list[Tensor]:
        """Two tensors for each block: all that matching needs of a reference."""
        described: list[Tensor] = []
        for block in self.blocks:
            described += block.describe(r)
            r = block.merge(r)
        return described

    def _match(self, x: Tensor, described: Sequence[Tensor]) -> list[Tensor]:
        """The matched grids at 1/4, 1/8 and 1/16 size."""
        grids = []
        for block, query, values in zip(self.blocks, described[::2], described[1::2]):
            x = block(x, query, values)
            grids.append(x)
        return grids[1::2]
