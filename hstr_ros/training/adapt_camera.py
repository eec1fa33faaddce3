"""The user's low camera, measured from held-out references, so that it can film other scenes."""

from __future__ import annotations

import cv2
import numpy as np

from hstr_ros.core import optics
from hstr_ros.core.optics import CELL
from hstr_ros.simulation.sensor import expose
from hstr_ros.training.cameras import LowCamera
from hstr_ros.training.footage import Footage
from hstr_ros.training.scenes import Random

_REACH = 4  # low pixels on each side of one, from which light and sharpening may reach it
_SIDE = CELL * (2 * _REACH + 1)
_SAMPLES, _EACH = 30_000, 1500  # low pixels in all, and from one frame
_STILLS, _STILL_SIDE = 24, 768


class Reservoir(list):  # type: ignore[type-arg]
    """A uniform random sample of all that is offered, in bounded memory."""

    def __init__(self, rng: Random) -> None:
        self._rng, self._offered = rng, 0

    def offer(self, item: object, room: int) -> None:
        self._offered += 1
        if len(self) < room:
            self.append(item)
        elif (index := self._rng.integers(self._offered)) < len(self):
            self[index] = item


class MeasuredCamera(LowCamera):
    """Any linear optics and sharpening, where `LowCamera` has a Gaussian."""

    def __init__(self, kernel: np.ndarray, noise: float, blur: float, rng: Random, _: bool) -> None:
        self._kernel, self._rng, self._noise = kernel, rng, noise * rng.uniform(0.5, 1.5)
        # Without a rig file, a Fuser takes the blur for 0 until its first reference.
        self.blur = max(0, rng.normal(blur, 0.1 + 0.1 * blur)) * (rng.random() > 0.1)

    def __call__(self, truth: np.ndarray) -> np.ndarray:
        return expose(self._rng, film(truth, self._kernel), self._noise)


def film(truth: np.ndarray, kernel: np.ndarray) -> np.ndarray:
    return cv2.filter2D(truth, cv2.CV_32F, kernel, anchor=(CELL * _REACH,) * 2)[::CELL, ::CELL]


class RigFootage(Footage):
    """The rig's low frames with their truths. They measure the camera, and serve as stills."""

    def __init__(self, seed: int) -> None:
        super().__init__()
        rng = np.random.default_rng([seed, 2])
        self._rng, self._samples, self._truths = rng, Reservoir(rng), Reservoir(rng)

    def add(self, low: np.ndarray, truth: np.ndarray, usable: np.ndarray) -> None:
        """`truth` is `CELL` times the size of `low`, and of its mask `usable`."""
        x, y, width, height = (CELL * n for n in cv2.boundingRect(usable))
        width, height = min(width, _STILL_SIDE), min(height, _STILL_SIDE)
        self._truths.offer(truth[y : y + height, x : x + width].copy(), _STILLS)
        inner = cv2.erode(usable, np.ones((2 * _REACH + 1,) * 2), borderValue=0)  # type: ignore[call-overload]
        rows, columns = self._rng.permutation(np.argwhere(inner))[:_EACH].T
        taps = np.arange(_SIDE) - CELL * _REACH
        down, across = (CELL * n[:, None] + taps for n in (rows, columns))
        patches = truth[down[:, :, None], across[:, None], 1].reshape(len(rows), _SIDE**2)
        self._samples.offer(np.c_[patches, low[rows, columns, 1]], _SAMPLES // _EACH)

    def still(self, rng: Random) -> np.ndarray:
        if rng.random() < 0.5:
            return super().still(rng)
        return np.asarray(self._truths[rng.integers(len(self._truths))])

    def measure(self, blur: float) -> tuple[np.ndarray, float]:
        """The camera's kernel and noise. A ridge regression, towards the Gaussian of `blur`."""
        taps = np.pad(optics.spread(blur), (_SIDE - len(optics.spread(blur))) // 2)
        kernel = np.outer(taps, taps).astype(np.float32).ravel()
        samples = np.concatenate(self._samples).astype(np.float32)
        samples -= samples[:, :-1].mean(1, keepdims=True)  # so that the kernel's sum stays 1
        patches, lows = samples[:, :-1], samples[:, -1]
        normal = (patches.T @ patches).astype(float) + (2 * len(lows) + 2e4) * np.eye(_SIDE**2)
        kernel += np.linalg.solve(normal, patches.T @ (lows - patches @ kernel))
        noise = 1.48 * np.median(np.abs(lows - patches @ kernel)) if len(lows) else 1
        return kernel.reshape(_SIDE, _SIDE), float(noise)
