"""The speed baseline, the published network in eager float32 PyTorch, beside its fast form."""

from __future__ import annotations

from dataclasses import replace
from typing import Sequence

import numpy as np
import torch

from hstr_ros import Fuser
from hstr_ros.core.images import bicubic, size_of
from hstr_ros.core.weights import Weights
from hstr_ros.evaluation.bench import BASELINE, RATE, Row, measure, time_fuser
from hstr_ros.evaluation.metrics import psnr
from hstr_ros.networks import HSTRNet, from_weights
from hstr_ros.recordings.rig import Shot


def time_hstrnet(
    weights: Weights | None, backend: str, scale: int, shots: Sequence[Shot], seconds: float
) -> tuple[Row, Row]:
    """Time does not depend on the weights, so with none it uses random ones, and gives no PSNR."""
    network = _random_network() if weights is None else from_weights(weights)
    fuser = Fuser("hstrnet", weights or network.to_weights(), backend, scale)
    fast = time_fuser("hstrnet", fuser, shots, seconds)
    fuser.reset()
    fuser.add_reference(shots[0].truth, 0)
    fuser.fuse(shots[0].low, 0)
    fused = fuser.fuse(shots[1].low, 1 / RATE).image

    device = "cuda" if fuser.backend.on_gpu else "cpu"
    network.to(device)
    frames = [bicubic(shots[1].low, size_of(fused)), shots[0].truth]
    if network.settings["variant"] == "interp":  # with one side, it takes that as both
        frames += [frames[1], *[bicubic(shots[0].low, size_of(fused))] * 2]

    def eager() -> np.ndarray:
        with torch.inference_mode():
            inputs = (torch.from_numpy(f).to(device).permute(2, 0, 1)[None] / 255 for f in frames)
            output = network(*(x.contiguous() for x in inputs))[0]
            return np.asarray((255 * output).round().byte().permute(1, 2, 0).contiguous().cpu())

    runs_on = f"eager float32 PyTorch on the {'GPU' if device == 'cuda' else 'CPU'}"
    baseline = Row(BASELINE, fast.size, runs_on, measure(eager, seconds, warm_up=2))
    score = None if weights is None else fast.psnr
    return baseline, replace(fast, psnr=score, agreement=psnr(fused, eager()))


def _random_network() -> HSTRNet:
    """A new network copies the low frame; PyTorch's own initial weights make every stage count."""
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        network = HSTRNet().eval()
        for module in network.modules():
            if isinstance(module, (torch.nn.Conv2d, torch.nn.ConvTranspose2d)):
                module.reset_parameters()
    return network
