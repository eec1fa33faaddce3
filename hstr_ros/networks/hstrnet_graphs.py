"""HSTR-Net as the backends run it: 8-bit N x H x W x 3 in and out, with all full-size work inside.

    prepare_xS   once for each reference: warp it onto the output, and encode it
    fuse_xS      for each low frame: enlarge it, and run the rest of the network
    mix_xS       blend two outputs, by a weight at the low frame's size

`prepare` numbers its outputs `cached0_0`, `cached1_0`, ...; `fuse` reads a second reference's as
`cached0_1`, `cached1_1`, ...
"""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from hstr_ros.core.images import cubic_weights
from hstr_ros.core.optics import SCALES
from hstr_ros.networks.graph import EXAMPLE_SIZES, Graph, Input
from hstr_ros.networks.hstrnet_stages import CONTEXT_WIDTHS, Encoded, resize
from hstr_ros.networks.sampling import constant, convolve, pixel_grid

if TYPE_CHECKING:
    from hstr_ros.networks.hstrnet import HSTRNet


def planes(image: Tensor) -> Tensor:
    return image.float().permute(0, 3, 1, 2)


def pixels(levels: Tensor) -> Tensor:
    return levels.round().permute(0, 2, 3, 1).to(torch.uint8)  # TensorRT cannot move 8-bit data


def enlarge(image: Tensor, scale: int) -> Tensor:
    """1 x 3 x h x w grey levels, as `images.bicubic` enlarges them: rows first, rounding twice."""
    x = np.abs((np.arange(scale)[:, None] + 0.5) / scale - 0.5 - np.arange(-2, 3))
    kernel = constant(cubic_weights(x)[:, None, None], image)
    image = image.transpose(0, 1)
    for _ in range(2):
        # At the edges, the taps that remain sum to one.
        total = convolve(0 * image[:1, :, :1] + 1, kernel, (0, 2))
        phases = (convolve(image, kernel, (0, 2)) / total + 0.5).floor().clamp(0, 255)
        image = phases.permute(0, 3, 1, 2).reshape(3, 1, -1, image.shape[2])
    return image.transpose(0, 1)


def prepare(
    network: HSTRNet, scale: int, image: Tensor, homography: Tensor, low: Tensor
) -> list[Tensor]:
    """`homography` maps output pixels into `image`, which spans -1 to 1.

    `low` is the reference's own low frame. It fills in around a narrow one, so that the motion
    stage meets no false edge.
    """
    low = enlarge(planes(low), scale)
    points, h = pixel_grid(low), homography[..., None, None]
    mapped = h[:, :, 0] * points[:, :1] + h[:, :, 1] * points[:, 1:] + h[:, :, 2]
    grid = (mapped[:, :2] / mapped[:, 2:].clamp(min=1e-3)).clamp(-4, 4)
    warped = F.grid_sample(planes(image), grid.permute(0, 2, 3, 1), "bicubic", "border", False)
    inside = torch.maximum(grid[:, :1].abs(), grid[:, 1:].abs()) < 1
    frames = [torch.where(inside, warped.clamp(0, 255), low)] + [low] * (
        network.variant == "interp"
    )
    encoded = [network.encode(frame / 255) for frame in frames]
    return [x for each in encoded for x in (each.frame, *each.levels, *each.described)]


def fuse(network: HSTRNet, scale: int, low: Tensor, *cached: Tensor) -> list[Tensor]:
    each, levels = len(cached) // (network.frames - 1), len(CONTEXT_WIDTHS)
    groups = [cached[first : first + each] for first in range(0, len(cached), each)]
    encoded = [Encoded(group[0], group[1 : 1 + levels], group[1 + levels :]) for group in groups]
    neighbours = encoded[::2] + encoded[1::2]  # references first
    stages = network.stages(enlarge(planes(low), scale) / 255, neighbours)
    activity = stages.fusion.abs().mean((2, 3))  # shows a NaN, which 8-bit pixels would hide
    return [pixels(255 * stages.output), activity]


def mix(scale: int, over: Tensor, under: Tensor, weight: Tensor) -> list[Tensor]:
    under = planes(under)
    return [pixels(under + resize(weight, scale) * (planes(over) - under))]


def make_graphs(network: HSTRNet, scales: Sequence[int] = SCALES) -> dict[str, Graph]:
    graphs = {}
    low: Input = torch.uint8, (1, "height", "width", 3)
    output: Input = torch.uint8, (1, "output_height", "output_width", 3)
    placed: dict[str, Input] = {
        "image": (torch.uint8, (1, "reference_height", "reference_width", 3)),
        "homography": (torch.float32, (1, 3, 3)),
        "low": low,
    }
    layers: dict[str, Input] = {
        "over": output,
        "under": output,
        "weight": (torch.float32, (1, 1, "height", "width")),
    }
    for scale in scales:
        height, width = scale * EXAMPLE_SIZES["height"], scale * EXAMPLE_SIZES["width"]
        sizes = {**EXAMPLE_SIZES, "output_height": height, "output_width": width}
        cached = _cached_inputs(network, height, width, sizes)
        names = [name for name in cached if name.endswith("_0")]
        step = partial(prepare, network, scale)
        graphs[f"prepare_x{scale}"] = Graph(network, step, placed, names)
        step, inputs = partial(fuse, network, scale), {"low": low, **cached}
        graphs[f"fuse_x{scale}"] = Graph(network, step, inputs, ["fused", "activity"], sizes)
        graphs[f"mix_x{scale}"] = Graph(network, partial(mix, scale), layers, ["mixed"], sizes)
    return graphs


def _cached_inputs(
    network: HSTRNet, height: int, width: int, sizes: dict[str, int]
) -> dict[str, Input]:
    """Describe what `prepare` makes for an output size, and add its varying axes to `sizes`."""
    with torch.no_grad():
        device = next(network.parameters()).device
        frame, levels, described = network.encode(torch.zeros(1, 3, height, width, device=device))
    shapes: list[tuple[int | str, ...]] = []
    for number, x in enumerate([frame, *levels]):
        rows, columns = f"level{number}_rows", f"level{number}_columns"
        sizes[rows], sizes[columns] = x.shape[2:]
        shapes.append((*x.shape[:2], rows, columns))
    for number, x in enumerate(described):
        windows = f"block{number // 2}_windows"
        sizes[windows] = len(x)
        shapes.append((windows, *x.shape[1:]))
    sides = 2 if network.variant == "interp" else 1  # each with a reference and its low frame
    return {
        f"cached{number}_{side}": (torch.float32, shape)
        for side in range(sides)
        for number, shape in enumerate(shapes * sides)
    }
