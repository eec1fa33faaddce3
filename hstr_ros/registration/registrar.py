"""One camera's homography, kept up over time."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from hstr_ros.images import Size, resize_matrix
from hstr_ros.registration.align import WORK_AREA
from hstr_ros.registration.pyramid import Pyramid
from hstr_ros.registration.search import refine, search


@dataclass(frozen=True, eq=False)
class Registration:
    homography: np.ndarray  # 3x3, from reference pixels to low pixels, about pixel centres
    quality: float  # 0 to 1: the correlation of the two images' patterns
    stale: bool = False  # held from an earlier pair, since this one could not confirm it


def register(reference: np.ndarray, low: np.ndarray) -> Registration | None:
    """Find where a sharp image lies in a coarse one. None rather than a wrong answer."""
    fit = search(Pyramid(reference, "the reference"), Pyramid(low, "the low frame"))
    return Registration(fit.homography, fit.correlation) if fit else None


class Registrar:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._last: tuple[np.ndarray, Size, Size] | None = None

    def update(
        self, reference: np.ndarray, low: np.ndarray, guess: np.ndarray | None = None
    ) -> Registration | None:
        sharp, coarse = Pyramid(reference, "the reference"), Pyramid(low, "the low frame")
        fit = None if guess is None else refine(sharp, coarse, guess, WORK_AREA)
        if (fit is None or fit.correlation < 0.5) and self._last:
            matrix, source, target = self._last
            held = resize_matrix(target, coarse.size) @ matrix @ resize_matrix(sharp.size, source)
            fit = refine(sharp, coarse, held, WORK_AREA)
        if fit is None or fit.correlation < 0.5:
            fit = search(sharp, coarse)
        if fit is None:
            return None
        self._last = fit.homography, sharp.size, coarse.size
        return Registration(fit.homography, fit.correlation)
