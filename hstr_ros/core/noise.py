"""Measure a camera's noise, and keep a reference's from passing for detail."""

from __future__ import annotations

from typing import NamedTuple

import cv2
import numpy as np

from hstr_ros.core.colour import ColourMatch

HARMLESS = 2.0  # grey levels of a reference's noise, which the models have learned to live with
# From blue, green and red to luma and two chromas, whose squares add up to the channels' mean one.
OPPONENT = np.array([[1, 1, 1], [1, 0, -1], [1, -2, 1]]) / np.sqrt([[9], [6], [18]])
_CHECKER = np.array([1, -2, 1], np.float32) / 6**0.5
_LEAST_SHARE = 0.03  # of a noisy reference's detail; with less, its blotches outweigh it
_JPEG = 8  # pixels on a side of its blocks


class Noise(NamedTuple):
    """Variances, in squared grey levels."""

    luma: float = 0.0
    chroma: float = 0.0
    blocking: float = 0.0  # the part of each that is from compression
    # The mean squared step between neighbouring pixels, which is the signal's measure.
    luma_steps: float = 0.0
    chroma_steps: float = 0.0

    @property
    def ratio(self) -> float:
        """Of noise to signal. Blocking is coarse, so past a point more smoothing only blurs."""
        signal = self.luma_steps + self.chroma_steps + 1e-3
        fine = max(self.luma + self.chroma - 2 * self.blocking, 0)
        return fine / signal + min(2 * self.blocking / signal, 1)

    @property
    def chroma_ratio(self) -> float:
        return self.chroma / (self.chroma_steps + 1e-3)


def frame_noise(image: np.ndarray) -> Noise:
    """From the finest pattern in the flattest blocks, and from the seams that compression leaves.

    With no flat block, it errs high.
    """
    if min(image.shape[:2]) < _JPEG:
        return Noise()
    pixels = cv2.transform(_sample_blocks(image, _JPEG, 10).astype(np.float32), OPPONENT)
    fine = _block_energies(cv2.sepFilter2D(pixels, -1, _CHECKER, _CHECKER), _JPEG, 1)
    steps = _block_energies(cv2.Sobel(pixels, -1, 1, 0, ksize=1), _JPEG, 1).mean(0) / 2
    # Of pure noise, the block at a quarter of the way up has 0.7 of the mean energy.
    fine, blocking = _quantile(fine[_is_unclipped(pixels, _JPEG)], 0.25) / 0.7, _blockiness(image)
    variances = fine[0] + blocking, fine[1:].sum() + blocking, blocking
    return Noise(*map(float, (*variances, steps[0], steps[1:].sum())))


def measure_grain(image: np.ndarray, colour: ColourMatch) -> float:
    """A bound on a reference's noise, fine or blotchy: the detail that even its flat parts have."""
    if min(image.shape[:2]) < 16:
        return 0.0
    pixels = cv2.transform(colour.apply(_sample_blocks(image, 16, 8)).astype(np.float32), OPPONENT)
    detail = _block_energies(pixels - cv2.blur(pixels, (7, 7)), 16, 3)
    luma, *chromas = _quantile(detail[_is_unclipped(pixels, 16)], 0.2) / 0.7
    # Texture has little colour and noise much, but a grey picture has only brightness to go by.
    return float(1.5 * sum(chromas) if sum(chromas) > 1e-3 else luma) ** 0.5


def _sample_blocks(image: np.ndarray, side: int, count: int) -> np.ndarray:
    """`count` x `count` blocks from all over an image, as one picture."""
    starts = (np.linspace(0, n // side - 1, count).astype(int) for n in image.shape[:2])
    rows, columns = ((side * each[:, None] + np.arange(side)).ravel() for each in starts)
    return image.take(rows, 0).take(columns, 1)


def _block_energies(values: np.ndarray, side: int, rim: int) -> np.ndarray:
    """Blocks x channels. The rim is what a filter has mixed with the next block."""
    count = len(values) // side
    inner = np.square(values).reshape(count, side, count, side, 3)[:, rim:-rim, :, rim:-rim]
    return inner.sum(1).sum(2).reshape(-1, 3) / (side - 2 * rim) ** 2


def _is_unclipped(pixels: np.ndarray, side: int) -> np.ndarray:
    """Clipping hides noise."""
    level = pixels[side // 2 :: side, side // 2 :: side, 0].ravel()
    return (level > 3) & (level < 250)


def _quantile(values: np.ndarray, share: float) -> np.ndarray:
    return np.sort(values, 0)[int(share * len(values))] if len(values) else np.zeros(3)


def _blockiness(image: np.ndarray) -> float:
    """The variance of the errors that show as steps at every eighth row and column."""
    if min(image.shape[:2]) < 6 * _JPEG:
        return 0.0
    green, found = cv2.extractChannel(image, 1), []
    for axis, pair in enumerate([(green[:, 1:], green[:, :-1]), (green[1:], green[:-1])]):
        steps = cv2.absdiff(*pair).clip(None, 24)  # so that a scene's own edges count little
        steps = cv2.reduce(steps, axis, cv2.REDUCE_AVG, dtype=cv2.CV_32F).ravel()
        *others, seam = np.sort(steps[: len(steps) // _JPEG * _JPEG].reshape(-1, _JPEG).mean(0))
        usual = np.mean(others) + 3 * np.std(others)  # one of eight is always the largest
        found.append(max(seam**2 - usual**2, 0))
    return 0.6 * float(np.sqrt(np.prod(found)))  # a seam has the errors of two blocks


def denoise(sharp: np.ndarray, soft: np.ndarray, noise: float) -> tuple[np.ndarray, np.ndarray]:
    """Keep the share of the detail that noise does not explain. Also say where any is left."""
    detail = cv2.subtract(sharp, soft, dtype=cv2.CV_32F)
    energy = cv2.blur(cv2.transform(detail * detail, np.full((1, 3), 1 / 3)), (7, 7))
    share = np.maximum(0, 1 - 1.3 * noise**2 / (energy + 1e-3))
    useful = cv2.blur(share, (25, 25)) > _LEAST_SHARE
    return cv2.add(soft, detail * share[..., None], dtype=cv2.CV_8U), useful
