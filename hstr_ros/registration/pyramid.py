"""An image in grey at every halving, and the pattern in it that two cameras have in common."""

from __future__ import annotations

import copy
import math

import cv2
import numpy as np

from hstr_ros.core.homography import scaling
from hstr_ros.core.images import Size, check_image, resize_matrix, size_of
from hstr_ros.registration.lens import Lens

NOISE = 0.6  # grey levels of band-passed sensor noise, which `pattern` must not amplify
_BAND_STEP = 0.005  # of the brightness, over a hundredth of the height


class Pyramid:
    """Level n is 2**n times smaller, and is made when first asked for."""

    def __init__(self, image: np.ndarray, name: str, lens: Lens | None = None) -> None:
        check_image(image, name)
        self.size = size_of(image)
        self.lens = lens and lens.resized(self.size)
        self._hidden: np.ndarray | None = None
        self._levels = [_without_bands(cv2.cvtColor(image, cv2.COLOR_BGR2GRAY))]

    def level(self, n: int) -> np.ndarray:
        while len(self._levels) <= n:
            last = self._levels[-1]
            # Large levels stay 8-bit for speed; small ones keep the fractions that fog needs.
            self._levels.append(cv2.pyrDown(last if last.size > 100_000 else last.astype("f4")))
        return self._levels[n].astype(np.float32, copy=False)

    def patched(self, patch: np.ndarray, mask: np.ndarray, hidden: bool) -> Pyramid:
        """A copy that shows `patch` where `mask` is set. Both cover the view, at any size."""
        other = copy.copy(self)
        other._hidden = mask if hidden else None
        patch, mask = (cv2.resize(each, self.size) for each in (cv2.convertScaleAbs(patch), mask))
        other._levels = [cv2.copyTo(patch, mask, self._levels[0].copy())]
        return other

    def hide(self, mask: np.ndarray, matrix: np.ndarray) -> None:
        """Clear `mask` wherever `matrix` puts a hidden patch of this image."""
        if self._hidden is not None:
            matrix = matrix @ resize_matrix(size_of(self._hidden), self.size)
            mask[cv2.warpPerspective(self._hidden, matrix, size_of(mask)) > 0] = 0

    def level_within(self, area: float) -> int:
        return math.ceil(math.log(max(math.prod(self.size) / area, 1), 4))

    def view(self, matrix: np.ndarray, size: Size, scale: float) -> np.ndarray:
        """Warp by `matrix`, which enlarges about `scale` times, from a level that won't alias."""
        n = _level_to_warp(scale)
        return cv2.warpPerspective(
            self.level(n), matrix @ scaling(2**n), size, borderMode=cv2.BORDER_REPLICATE
        )

    def sample(self, places: np.ndarray, scale: float) -> np.ndarray:
        """The same for any map, given as the pixel positions to read."""
        n = _level_to_warp(scale)
        x, y = cv2.split((places * 0.5**n).astype(np.float32))
        return cv2.remap(self.level(n), x, y, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)


def _without_bands(grey: np.ndarray) -> np.ndarray:
    """Under flickering lamps a rolling shutter gives each row its own gain, in waves.

    Those show in the typical step from one row to the next, which in a scene is next to nothing.
    """
    small = cv2.resize(grey[:: 1 + len(grey) // 256], (64, 96), interpolation=cv2.INTER_AREA)
    steps = np.diff(np.log(small + np.float32(4)), axis=0).reshape(95, 4, 16)
    quarters = np.sort(np.median(steps, axis=2), axis=1)
    # Only what all four quarters of a row agree on, as the edge of a field seldom is.
    shared = np.maximum(quarters[:, 0], 0) + np.minimum(quarters[:, -1], 0)
    signs = np.sign(shared[np.abs(shared) > _BAND_STEP])
    if len(signs) < len(steps) / 3 or np.count_nonzero(np.diff(signs)) < 2:
        return grey
    typical = quarters[:, 1:3].mean(1).clip(-0.15, 0.15)
    waves = np.append(0, np.cumsum(typical - typical.mean()))
    gains = np.exp(waves.min() - np.interp(np.linspace(0, 95, len(grey)), np.arange(96), waves))
    return cv2.convertScaleAbs(grey * gains.astype(np.float32)[:, None])


def _level_to_warp(scale: float) -> int:
    return max(0, math.floor(math.log2(1.15 / scale)))


def surround(image: np.ndarray) -> np.ndarray:
    return cv2.blur(image, (7, 7), borderType=cv2.BORDER_CONSTANT)


class Window:
    """Filters that see only the pixels of a mask, so that both images get the same edge effects."""

    def __init__(self, mask: np.ndarray) -> None:
        self.mask = mask
        self.area = max(float(mask.sum()), 1.0)
        self._share = mask / (surround(mask) + np.float32(1e-6))
        # Plain shading leaves a rim along the mask's edge, on which any two skies would agree.
        x, y = (np.linspace(-1, 1, n, dtype=np.float32) for n in size_of(mask))
        self._rims: list[np.ndarray] = []
        for shading in (x, y[:, None], x**2 + y[:, None] ** 2):
            rim = self._detail(shading)
            self._rims.append(rim / (cv2.norm(rim) + 1e-3))

    def _detail(self, image: np.ndarray) -> np.ndarray:
        detail = image * self.mask
        detail -= surround(detail) * self._share
        for rim in self._rims:
            detail -= cv2.sumElems(detail * rim)[0] * rim
        return detail

    def band(self, image: np.ndarray) -> np.ndarray:
        """What is coarser than noise and blur, and finer than shading."""
        return self._detail(cv2.GaussianBlur(image, (5, 5), 0.8, borderType=cv2.BORDER_REPLICATE))

    def pattern(self, image: np.ndarray) -> np.ndarray:
        """The band at even contrast: free of exposure, and no one bright edge outvotes the rest."""
        band = self.band(image)
        power = surround(band * band) * self._share
        floor = NOISE**2 + 0.1 * cv2.sumElems(power)[0] / self.area
        pattern = band / np.sqrt(power + floor)
        return pattern * (math.sqrt(self.area) / (cv2.norm(pattern) + 1e-2))
