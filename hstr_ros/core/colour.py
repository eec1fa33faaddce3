"""Match a reference's colour and exposure to the low camera's."""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np

from hstr_ros.core.images import is_grey, without_colour

_LEVELS = np.arange(256) / 255
_QUANTILES = np.linspace(0.02, 0.98, 33)
# Pulls gain and curvature towards "no change" where the scene has too few levels to tell.
_PRIOR = np.diag([0, 2e-3, 1e-4])


def saturate(image: np.ndarray, saturation: float) -> np.ndarray:
    return cv2.transform(image, saturation * np.eye(3) + (1 - saturation) / 3)


@dataclass(frozen=True)
class ColourMatch:
    saturation: float
    table: np.ndarray  # 1 x 256 x 3: a curve for each channel

    @classmethod
    def fit(cls, reference: np.ndarray, low: np.ndarray) -> ColourMatch:
        """Fit on N x 3 pixels of the same ground.

        Matching quantiles rather than pixels keeps the contrast when the pair is misaligned.
        """
        if is_grey(reference[None]):  # a curve for each channel would tint it
            low = without_colour(low[None])[0]
        levels = [_quantiles(pixels) for pixels in (reference, low)]
        table = np.stack([_curve(a, b) for a, b in zip(*levels)], axis=1)[None]
        # Curves cannot take the colour out for a monochrome low camera.
        matched = cv2.LUT(reference[None], table)[0]
        saturation = (_chroma(low) + 0.02) / (_chroma(matched) + 0.02)
        return cls(
            1.0 if saturation > 0.7 else saturation,
            table,
        )

    def apply(self, image: np.ndarray) -> np.ndarray:
        image = cv2.LUT(image, self.table)
        return image if self.saturation == 1 else saturate(image, self.saturation)


def _quantiles(pixels: np.ndarray) -> np.ndarray:
    ordered = np.sort(pixels.T, axis=1, kind="stable")
    return ordered[:, (_QUANTILES * (len(pixels) - 1)).astype(int)] / 255


def _chroma(pixels: np.ndarray) -> float:
    return float(np.diff(pixels.T.astype(np.float32), axis=0).std(axis=1).mean())


def _curve(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """A parabola through the quantiles, which runs on straight beyond them."""
    unclipped = (target > 0.01) & (target < 0.99) & (source > 0.01) & (source < 0.99)
    if unclipped.sum() > 4:
        source, target = source[unclipped], target[unclipped]
    middle = source.mean()
    basis = np.vander(source - middle, 3, increasing=True)
    offset, gain, bend = np.linalg.solve(basis.T @ basis + _PRIOR, basis.T @ (target - source))
    x = _LEVELS - middle
    within = x.clip(source[0] - middle, source[-1] - middle)
    curve = _LEVELS + offset + gain * x + bend * within * (2 * x - within)
    return np.rint(255 * np.maximum.accumulate(curve)).clip(0, 255).astype(np.uint8)
