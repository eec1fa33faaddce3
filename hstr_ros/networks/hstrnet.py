"""HSTR-Net (Suluhan, Doruk, Ates and Gunturk): motion, context, patch matching and fusion."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple, Sequence

import torch
from torch import Tensor

from hstr_ros.errors import HstrError
from hstr_ros.networks.graph import Graph, Network
from hstr_ros.networks.hstrnet_graphs import make_graphs
from hstr_ros.networks.hstrnet_matching import MATCH_WIDTHS, Matching, crop_to, pad_to
from hstr_ros.networks.hstrnet_published import read_published
from hstr_ros.networks.hstrnet_stages import CONTEXT_WIDTHS, Context, Encoded, Fusion, Motion, warp

VARIANTS = "full", "b", "i", "d", "interp"
MULTIPLE = 32


class Stages(NamedTuple):
    """Each stage's result. All but `output` keep the padding."""

    flows: list[Tensor]
    contexts: list[list[Tensor]]  # four levels for each warped frame
    matches: list[Tensor]
    fusion: Tensor
    output: Tensor


class HSTRNet(Network):
    """Frames are N x 3 x H x W, BGR, 0 to 1, and of one size: low frames come already enlarged.

    Variants:
        b       two-sided flow, which warps both frames; context by plain warping
        i       flow that warps the reference alone
        d       i, with deformable context
        full    d, with patch matching: the published network
        interp  d, from five frames

    Call `network(low, reference)`, or for interp
    `network(low, reference_before, reference_after, low_before, low_after)`, where each
    neighbouring low frame was taken with the reference on its side. `frames` counts the arguments.
    """

    name = "hstrnet"
    half_modules = ("coarse", "middle", "fine", "context", "matching", "fusion")

    def __init__(self, variant: str = "full") -> None:
        super().__init__()
        if variant not in VARIANTS:
            raise HstrError(f"hstrnet has no variant {variant!r}: use {', '.join(VARIANTS)}")
        self.settings, self.variant = {"variant": variant}, variant
        self.frames = 5 if variant == "interp" else 2
        self.motion = Motion(two_sided=variant == "b")
        self.context = Context(deformable=variant not in ("b", "i"))
        self.matching = Matching() if variant == "full" else None
        warps = self.frames - 1 + self.motion.two_sided
        matched = (0, *MATCH_WIDTHS) if self.matching else (0, 0, 0, 0)
        guides = [warps * context + match for context, match in zip(CONTEXT_WIDTHS, matched)]
        self.fusion = Fusion(self.frames - 1, guides)

    @classmethod
    def from_published(cls, folder: str | Path) -> HSTRNet:
        """The full network, with the authors' four checkpoint files from `folder`."""
        network = cls()
        network.load_state_dict(read_published(Path(folder).expanduser(), network.state_dict()))
        return network.eval()

    def forward(self, low: Tensor, reference: Tensor, *more: Tensor) -> Tensor:
        neighbours = [reference, *more]
        if len(neighbours) != self.frames - 1 or any(n.shape != low.shape for n in neighbours):
            raise HstrError(
                f"hstrnet {self.variant} was given {[tuple(x.shape) for x in (low, *neighbours)]}: "
                f"pass {self.frames} frames of one size, with low frames already enlarged"
            )
        return self.stages(low, [self.encode(frame) for frame in neighbours]).output

    def graphs(self) -> dict[str, Graph]:
        return make_graphs(self)

    def encode(self, frame: Tensor) -> Encoded:
        frame = pad_to(frame, MULTIPLE)
        described = self.matching(frame) if self.matching else []
        return Encoded(frame, self.context(frame), described)

    def stages(self, low: Tensor, neighbours: Sequence[Encoded]) -> Stages:
        height, width = low.shape[2:]
        low, levels = pad_to(low, MULTIPLE), [each.levels for each in neighbours]

        # 1. Motion. Interp's neighbouring low frames move as their references do.
        flows, warped = self.motion(low, neighbours[0].frame)
        if self.variant == "interp":
            later_flows, later = self.motion(low, neighbours[1].frame)
            flows = 2 * (flows + later_flows)
            warped += later + [warp(n.frame, flow) for n, flow in zip(neighbours[2:], flows)]
        if self.motion.two_sided:
            levels.append(self.context(low))
        else:
            warped.append(low)

        # 2. Context, and 3. patch matching.
        contexts = [self.context.align(each, flow) for each, flow in zip(levels, flows)]
        matches = self.matching(low, neighbours[0].described) if self.matching else []

        # 4. Fusion.
        guides = [list(level) for level in zip(*contexts)]
        for guide, match in zip(guides[1:], matches):
            guide.append(match)
        fusion = self.fusion(warped, guides).float()
        output = blend(warped, fusion).clamp(0, 1)
        return Stages(flows, contexts, matches, fusion, crop_to(output, height, width))


def blend(frames: Sequence[Tensor], fusion: Tensor) -> Tensor:
    """Mix the warped neighbours into the low frame, which comes last, and add the residual."""
    *neighbours, low = frames
    logits = fusion[:, 3:]
    if len(neighbours) == 1:
        masks = logits.sigmoid()
    else:
        masks = torch.cat([logits, 0 * logits[:, :1]], 1).softmax(1)
    output = low + (2 * fusion[:, :3].sigmoid() - 1)
    for index, frame in enumerate(neighbours):
        output = output + masks[:, index : index + 1] * (frame - low)
    return output
