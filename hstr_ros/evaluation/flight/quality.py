"""PSNR and SSIM of every stream against one kind of truth: in all, over time and by age."""

from __future__ import annotations

import math
from typing import Any, Mapping

import numpy as np

from hstr_ros.evaluation.flight import BICUBIC, FUSED
from hstr_ros.evaluation.flight.gallery import Example, Gallery
from hstr_ros.evaluation.flight.pairing import PairedPicture
from hstr_ros.evaluation.metrics import psnr, ssim
from hstr_ros.evaluation.tallies import Bins, Series, Values
from hstr_ros.fusion.fuser import Frame


class Quality:
    """`model` is the first one: the verdict, the ages and the pictures are its own."""

    def __init__(self, model: str, period: float, low_frames: int) -> None:
        self.gallery = Gallery()
        self._model, self._period = model, period
        self._series, self._by_age = Series(low_frames), Bins("age_s")
        self._better = self._area = 0.0

    def add(
        self,
        step: PairedPicture,
        frame: Frame,
        images: Mapping[str, np.ndarray],
        truth: np.ndarray,
        mask: np.ndarray | None = None,
        known: Values | None = None,
    ) -> Values:
        """`known` has scores of these same images that need not be computed again."""
        known = known or {}
        values: Values = {
            (metric.__name__, name): known.get((metric.__name__, name))
            or metric(image, truth, mask)
            for metric in (psnr, ssim)
            for name, image in images.items()
        }
        self._series.add(step.index, step.time, values)
        note = f"not fused: {frame.reason}"
        if frame.reference_age is not None:
            age = abs(frame.reference_age)
            self._by_age.add(_age_group(age / self._period), age, values)
            note = f"with a reference {1000 * age:.0f} ms away"
        gain = values["psnr", self._model] - values["psnr", BICUBIC]
        self._better += gain > 0
        self._area += 1 if mask is None else np.count_nonzero(mask) / mask.size
        pictures = images[BICUBIC], images[self._model], truth
        self.gallery.add(Example(gain, step.time, note, pictures), mask)
        return values

    def report(self) -> dict[str, Any]:
        report = self._series.report()
        count = report["frames"]
        if not count:
            return {"frames": 0}
        for metric in "psnr", "ssim":
            report[metric][FUSED] = report[metric][self._model]
        return {
            "gain_db": {name: x - report["psnr"][BICUBIC] for name, x in report["psnr"].items()},
            "better": self._better / count,
            "area": self._area / count,
            **report,
            "by_age": self._by_age.rows(),
            **self.gallery.report(),
        }


def _age_group(frames: float) -> int:
    """One group for each frame up to eight, and then four for each doubling."""
    return round(frames) if frames < 8 else round(4 * math.log2(frames) - 4)
