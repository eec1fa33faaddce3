"""HSTR-Net's convolutional stages: motion, context and fusion.

Flows are N x 2 x H x W, in pixels, x then y. They stay in float32 whatever the convolutions use.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hstr_ros.networks.sampling import pixel_grid

CONTEXT_WIDTHS = 16, 32, 64, 128


class Encoded(NamedTuple):
    """What depends on one neighbouring frame alone."""

    frame: Tensor  # padded
    levels: Sequence[Tensor]  # for the context stage
    described: Sequence[Tensor]  # for patch matching


def unit(inputs: int, outputs: int, stride: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, 3, stride, 1)
    nn.init.kaiming_normal_(convolution.weight, a=0.25)  # PReLU's first slope
    return nn.Sequential(convolution, nn.PReLU(outputs))


def pair(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(unit(inputs, outputs, 2), unit(outputs, outputs))


def up_unit(inputs: int, outputs: int) -> nn.Sequential:
    convolution = nn.ConvTranspose2d(inputs, outputs, 4, 2, 1)
    nn.init.normal_(convolution.weight, std=(2 * inputs) ** -0.5)  # a pixel meets 4 of the 16 taps
    return nn.Sequential(convolution, nn.PReLU(outputs))


def resize(x: Tensor, factor: float) -> Tensor:
    if factor == 0.5:
        return F.avg_pool2d(x, 2)  # the same as bilinear for even sizes, and faster
    return x if factor == 1 else F.interpolate(x, scale_factor=factor, mode="bilinear")


def sample(image: Tensor, points: Tensor, outside: str) -> Tensor:
    """The image at `points` (N x 2 x H x W, pixels); `outside` is "border" or "zeros"."""
    x = (2 * points[:, 0] + 1) / image.shape[3] - 1
    y = (2 * points[:, 1] + 1) / image.shape[2] - 1
    # An idle cast would pass a stage's input straight to its output, and that crashes OpenVINO.
    if image.dtype != points.dtype:
        image = image.to(points.dtype)
    return F.grid_sample(image, torch.stack([x, y], 3), "bilinear", outside, False)


def warp(image: Tensor, flow: Tensor) -> Tensor:
    return sample(image, pixel_grid(flow) + flow, "border")


class FlowLayers(nn.Module):
    """One block of the motion stage: four channels of flow, at half its input's size."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.down = nn.Sequential(unit(inputs, width // 2, 2), unit(width // 2, width, 2))
        self.units = nn.Sequential(*(unit(width, width) for _ in range(8)))
        self.up = nn.ConvTranspose2d(width, 4, 4, 2, 1)
        for parameter in self.up.parameters():
            parameter.data *= 0.002  # training starts from no motion

    def forward(self, x: Tensor) -> Tensor:
        x = self.down(x)
        return self.up(self.units(x) + x)


class Motion(nn.Module):
    """Coarse-to-fine flow. A `two_sided` one moves the low frame too, as RIFE does."""

    def __init__(self, two_sided: bool) -> None:
        super().__init__()
        self.two_sided = two_sided
        self.coarse = FlowLayers(6, 240)
        self.middle = FlowLayers(10 if two_sided else 7, 150)
        self.fine = FlowLayers(10 if two_sided else 7, 90)

    def forward(self, low: Tensor, reference: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        """The flows and the warped frames: the reference's, then any for the low frame."""
        frames = [reference, low] if self.two_sided else [reference]
        seen, total = [low, reference], None
        for layers, scale in (self.coarse, 4), (self.middle, 2), (self.fine, 1):
            step = resize(layers(resize(torch.cat(seen, 1), 1 / scale)).float(), scale)
            total = step if total is None else total + step
            wide = 2 * resize(total, 2)
            flows = [2 * part for part in (wide[:, 2:], wide[:, :2])[: len(frames)]]
            warped = [warp(frame, flow) for frame, flow in zip(frames, flows)]
            seen = [*warped, wide]
        return flows, warped


class Context(nn.Module):
    """A frame's features at 1/2 to 1/16 size, and their alignment with the low frame.

    The paper's deformable convolution gives its nine taps one offset. That equals a plain
    convolution, sampled at that offset, so the convolution need not wait for the flow.
    """

    def __init__(self, deformable: bool) -> None:
        super().__init__()
        self.pairs = nn.ModuleList(map(pair, (3, *CONTEXT_WIDTHS), CONTEXT_WIDTHS))
        self.deformable: Any = nn.ModuleList(
            nn.Conv2d(width, width, 3, padding=2) for width in CONTEXT_WIDTHS if deformable
        )

    def forward(self, frame: Tensor) -> list[Tensor]:
        levels = []
        for layers in self.pairs:
            frame = layers(frame)
            levels.append(frame)
        if not self.deformable:
            return levels
        return [F.conv2d(x, conv.weight, padding=2) for x, conv in zip(levels, self.deformable)]

    def align(self, levels: Sequence[Tensor], flow: Tensor) -> list[Tensor]:
        aligned = []
        for level, x in enumerate(levels):
            flow = 0.5 * resize(flow, 0.5)
            if self.deformable:
                # The published weights learned with the flow read as rows, then columns.
                points = pixel_grid(flow) + 1 + torch.cat([flow[:, 1:], flow[:, :1]], 1)
                bias = self.deformable[level].bias.view(1, -1, 1, 1)
                aligned.append(sample(x, points, "zeros") + bias)
            else:
                aligned.append(warp(x, flow))
        return aligned


class Fusion(nn.Module):
    """A U-Net that gives a residual (3 channels) and one mask for each warped neighbour."""

    def __init__(self, masks: int, guides: Sequence[int]) -> None:
        """`guides` counts the channels that join at 1/2, 1/4, 1/8 and 1/16 size."""
        super().__init__()
        widths = 32, 64, 144, 304
        inputs = [3 * masks + 3, *(width + guide for width, guide in zip(widths, guides))]
        self.down = nn.ModuleList(map(pair, inputs, widths))
        self.up = nn.ModuleList(map(up_unit, (inputs[4], 272, 128, 64), (128, 64, 32, 16)))
        self.last = nn.Conv2d(16, 3 + masks, 3, padding=1)
        for parameter in self.last.parameters():
            parameter.data *= 0.01
        # Training starts near the low frame.
        self.last.state_dict()["bias"][3:] = -3 - math.log(masks)

    def forward(self, frames: Sequence[Tensor], guides: Sequence[Sequence[Tensor]]) -> Tensor:
        x, skips = torch.cat(list(frames), 1), []
        for layers, guide in zip(self.down, guides):
            skips.append(layers(x))
            x = torch.cat([skips[-1], *guide], 1)
        x = self.up[0](x)
        for level in range(1, 4):
            x = self.up[level](torch.cat([x, skips[3 - level]], 1))
        return self.last(x)
