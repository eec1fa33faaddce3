"""Running means of PSNR, SSIM and time, beside the bicubic baseline's."""

from __future__ import annotations

from collections import Counter
from typing import Any

import numpy as np

from hstr_ros.evaluation.metrics import psnr, ssim


def measure(
    fused: np.ndarray, plain: np.ndarray, truth: np.ndarray
) -> dict[tuple[str, str], float]:
    return {
        (metric.__name__, name): metric(image, truth)
        for metric in (psnr, ssim)
        for name, image in (("fused", fused), ("bicubic", plain))
    }


class RunningMeans:
    def __init__(self) -> None:
        self.frames = 0
        self._sums: Counter[tuple[str, str]] = Counter()

    def add(self, values: dict[tuple[str, str], float]) -> None:
        self.frames += 1
        self._sums.update(values)

    def means(self) -> dict[str, Any]:
        """Such as {"psnr": {"fused": 36.1, "bicubic": 28.0}}."""
        means: dict[str, Any] = {}
        for (metric, name), total in self._sums.items():
            means.setdefault(metric, {})[name] = total / self.frames
        return means
