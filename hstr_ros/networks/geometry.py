"""The model for narrow references: Zou, Xu and Okatani's two matchers, as a stage after `lite`.

`base` is a whole `lite` network. The stage corrects its picture, one tile at a time, and runs at
the low frame's size. `runners.geometry_inputs` describes what it reads.
"""

from __future__ import annotations

from typing import Mapping, Sequence

import torch
from torch import Tensor, nn

from hstr_ros.core.optics import CELL
from hstr_ros.core.ports import GEOMETRY_PORTS, GEOMETRY_VARIANTS
from hstr_ros.errors import HstrError
from hstr_ros.networks.geometry_alignment import (
    DetailEncoder,
    DualAlignment,
    Gate,
    WarpedFeatures,
    sample_features,
)
from hstr_ros.networks.geometry_matching import EnhancedMatcher, PatchMatcher
from hstr_ros.networks.hstrnet_stages import sample
from hstr_ros.networks.lite import Block, Lite
from hstr_ros.networks.sampling import UNIT, enlarge, pad_edge, pixel_grid, planes
from hstr_ros.networks.staged import Staged

_SUBPIXELS = CELL * CELL


class Head(nn.Module):
    """The low features."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.low = nn.Conv2d(4, width, 3)
        self.detail = nn.Conv2d(3 * _SUBPIXELS, width, 1, bias=False)
        self.hints = nn.Conv2d(GEOMETRY_PORTS[0]["hints"][1], width, 1, bias=False)
        self.block = Block(width)

    def forward(self, inputs: Tensor, detail: Tensor, hints: Tensor) -> Tensor:
        return self.block(self.low(inputs) + self.detail(detail) + self.hints(hints))


class Body(nn.Module):
    """From the fused features to a change of the base's cells."""

    def __init__(self, width: int, depth: int) -> None:
        super().__init__()
        self.blocks = nn.Sequential(*(Block(width) for _ in range(depth)))
        self.mask = nn.Conv2d(width, _SUBPIXELS, 1)
        self.masked = nn.Conv2d(_SUBPIXELS, width, 1, bias=False)
        self.residual = nn.Conv2d(width, 3 * _SUBPIXELS, 3, padding=1, bias=False)
        self.residual.weight.data *= 0.02

    def forward(self, x: Tensor, correction: Tensor) -> Tensor:
        x = self.blocks(x)
        return self.residual(x + self.masked(torch.sigmoid(self.mask(x)) * correction))


class Geometry(Staged):
    name = "geometry"
    half_modules = (
        *Lite.half_modules,
        *("head", "body", "search", "sheet_encoder", "low_encoder", "view_encoder"),
        *("guide", "taps", "gate", "third_gate"),
    )

    def __init__(self, variant: str = "full", width: int = 48, depth: int = 5) -> None:
        super().__init__()
        if variant not in GEOMETRY_VARIANTS:
            raise HstrError(
                f"geometry has no variant {variant!r}: use {', '.join(GEOMETRY_VARIANTS)}"
            )
        self.settings = {"variant": variant, "width": width, "depth": depth}
        self.variant = variant
        self.head, self.body = Head(width), Body(width, depth)
        self.sheet_encoder, self.matcher = DetailEncoder(), PatchMatcher()
        maps = 2 if variant in ("plain", "full") else 1
        self.alignment = DualAlignment(width, maps, deformable=variant != "plain")
        self.gate = Gate(width, maps)
        self.third_matcher, self.third_gate = EnhancedMatcher(), Gate(width, 1)
        self.third_gate.silence()  # until its own stage of training

    def forward(self, tile: Mapping[str, Tensor]) -> tuple[Tensor, Sequence[Tensor]]:
        """The output's cells, and the patches of a third camera's matcher if `tile` has one."""
        patches: Sequence[Tensor] = ()
        low, base = planes(tile["low"]), planes(tile["base"])
        hints, padded = tile["hints"].permute(0, 3, 1, 2), pad_edge(low)
        blur = 0 * padded[:, :1] + tile["blur"].view(-1, 1, 1, 1) / 3
        inputs = torch.cat([padded - 128 / UNIT, blur], 1)
        x = self.head(inputs, 2 * (base - enlarge(padded, CELL)), hints)
        if "sheet" in tile:
            x = self._second_camera(x, low, tile)
        if "third_sheet" in tile:
            warped = self._warped(tile, "third_")
            grid, confidence, patches = self.third_matcher(low, warped.view, warped.valid)
            x = self.third_gate(x, sample_features(warped.features, grid), confidence)
        return base + 0.25 * self.body(x, hints[:, :_SUBPIXELS]).float(), patches

    def _warped(self, tile: Mapping[str, Tensor], prefix: str = "") -> WarpedFeatures:
        view, valid = planes(tile[f"{prefix}view"]), tile[f"{prefix}valid"].permute(0, 3, 1, 2)
        detail = planes(tile[f"{prefix}sheet"]) - enlarge(pad_edge(view), CELL)
        return WarpedFeatures(self.sheet_encoder(detail * valid), view, valid)

    def _second_camera(self, x: Tensor, low: Tensor, tile: Mapping[str, Tensor]) -> Tensor:
        warped, matches = self._warped(tile), []
        if self.variant != "geometric":
            matches.append(self.matcher(low, warped.view, warped.valid)[:2])
        if self.variant != "patch":
            grid = pixel_grid(low) + tile["flow"].permute(0, 3, 1, 2)
            matches.append((grid, sample(warped.valid, grid, "zeros")))
        confidence = torch.cat([match[1] for match in matches], 1)
        aligned = self.alignment(x, low, warped, [match[0] for match in matches], confidence)
        return self.gate(x, aligned, confidence)

    def ports(self) -> dict[str, Mapping[str, tuple[str, int]]]:
        graphs: dict[str, Mapping[str, tuple[str, int]]] = {}
        so_far: dict[str, tuple[str, int]] = {}
        for cameras, ports in enumerate(GEOMETRY_PORTS):
            graphs[f"refine{cameras}"] = so_far = {**so_far, **ports}
            if self.variant == "patch":
                so_far.pop("flow", None)
        return graphs
