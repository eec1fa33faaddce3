"""Correlation filters, which learn one object's look and find its position and size again."""

from __future__ import annotations

import cv2
import numpy as np
from scipy import fft

from hstr_ros.perception.features import cell_means, hog
from hstr_ros.perception.templates import vertex

GRID = 36  # cells across the patch that is searched
LABEL_WIDTH = 0.07  # of the wanted response, as a share of the object's size
INERTIA = 30.0  # how strongly the filter is held to the last frame's
ENERGY = 42.0  # of a cell's features, on average: the scale for which INERTIA is meant
# Beside the gradients: of Y, Cr and Cb, and of how likely a colour is to be the object's.
COLOUR_WEIGHTS, LIKELIHOOD_WEIGHT = np.array([0.015, 0.05, 0.05], np.float32), 2.0
COLOUR_RATE = 0.03  # the share of the colour histograms that each frame replaces
STEPS = 13  # crops that a shape filter compares
STEP_WIDTH = 0.8  # of its wanted response, in steps
SHAPE_RATE = 0.02  # the share of that filter which each frame replaces


class PositionFilter:
    """STRCF (Li and others, 2018): a filter of the object's size, trained on a wide patch."""

    def __init__(self, patch: np.ndarray, share: np.ndarray) -> None:
        """The object is in the middle of `patch`, and takes `share` of its width and height."""
        offsets = np.arange(GRID) - (GRID - 1) / 2
        across, down = (np.abs(offsets) <= max(GRID * each / 2, 1.5) for each in share)
        self._support = down[:, None] & across
        self._window = np.outer(*[np.hanning(GRID + 2)[1:-1]] * 2).astype(np.float32)
        lags = fft.fftfreq(GRID, 1 / GRID) / (LABEL_WIDTH * GRID * np.sqrt(share.prod()))
        self._label = fft.rfft2(np.exp(-(lags[:, None] ** 2 + lags**2) / 2).astype(np.float32))
        self._histograms = np.zeros((2, 4096), np.float32)  # of the object's colours, and all
        self._count_colours(_colour_bins(patch), np.zeros(2), 1)
        self._filter = np.zeros(1, np.complex64)
        self._extract(patch)
        for inertia in 0, INERTIA, INERTIA:
            self._train(self._spectrum, inertia)

    def locate(self, patch: np.ndarray) -> tuple[np.ndarray, float]:
        """The object's offset from the patch's middle, as shares of its sides, and the response."""
        self._extract(patch)
        product = (self._filter.conj() * self._spectrum).sum(0)
        padded = np.zeros((2 * GRID, GRID + 1), np.complex64)  # interpolates to half cells
        padded[np.r_[: GRID // 2, -GRID // 2 : 0], : GRID // 2 + 1] = product
        response = 4 * fft.fftshift(fft.irfft2(padded))
        _, peak, _, (x, y) = cv2.minMaxLoc(response)
        return np.array([vertex(response[y], x), vertex(response[:, x], y)]) / (
            2 * GRID
        ) - 0.5, peak

    def learn(self, offset: np.ndarray) -> None:
        """Train on the patch that was last searched, with the object at that offset."""
        cycles = fft.fftfreq(GRID)[:, None] * offset[1] + fft.rfftfreq(GRID) * offset[0]
        shift = np.exp(2j * np.pi * GRID * cycles).astype(np.complex64)
        self._train(self._spectrum * shift, INERTIA)
        self._count_colours(self._bins, offset, COLOUR_RATE)

    def _extract(self, patch: np.ndarray) -> None:
        self._bins = _colour_bins(patch)
        likelihood = self._histograms[0] / (self._histograms.sum(0) + 1e-4)
        likely = cv2.resize(likelihood.take(self._bins), (GRID, GRID), interpolation=cv2.INTER_AREA)
        colours = cell_means(cv2.cvtColor(patch, cv2.COLOR_BGR2YCrCb))
        parts = hog(patch), COLOUR_WEIGHTS * colours, LIKELIHOOD_WEIGHT * likely
        features = np.ascontiguousarray(np.dstack(parts).transpose(2, 0, 1))
        features -= features.mean((1, 2), keepdims=True)
        gain = np.sqrt(ENERGY * GRID**2 / (np.vdot(features, features) + 1))
        self._spectrum = fft.rfft2(features * (np.float32(gain) * self._window))

    def _train(self, sample: np.ndarray, inertia: float) -> None:
        """Two steps of ADMM, between fitting the sample and keeping to the object's box."""
        conjugate = sample.conj()
        power = (conjugate * sample).real.sum(0)

        def fit(prior: np.ndarray, weight: float) -> np.ndarray:
            error = self._label - (conjugate * prior).sum(0)
            return prior + sample * (error / (power + GRID**2 * weight))

        free = fit(self._filter * (inertia / (inertia + 1)), inertia + 1)
        prior = (inertia * self._filter + 11 * self._bounded(free) - free) / (inertia + 10)
        self._filter = self._bounded(fit(prior, inertia + 10))

    def _bounded(self, spectrum: np.ndarray) -> np.ndarray:
        return fft.rfft2(fft.irfft2(spectrum) * self._support)

    def _count_colours(self, bins: np.ndarray, offset: np.ndarray, rate: float) -> None:
        x, y = (GRID * offset).round().astype(int)
        inside = np.roll(self._support, (y, x), (0, 1)).repeat(2, 0).repeat(2, 1)
        for histogram, chosen in zip(self._histograms, (bins[inside], bins[~inside])):
            histogram += rate * (np.bincount(chosen, minlength=4096) / len(chosen) - histogram)


class ShapeFilter:
    """DSST (Danelljan and others, 2014): a filter along a series of crops, each a step further."""

    def __init__(self) -> None:
        self._numerator = self._denominator = np.zeros(1, np.float32)

    def update(self, crops: np.ndarray) -> float:
        """Steps from the middle crop to the one that fits. It then learns from these crops."""
        features = hog(crops).reshape(STEPS, -1)
        window = np.hanning(STEPS + 4)[2:-2, None].astype(np.float32)
        spectrum = fft.rfft((features - features.mean(0)) * window, axis=0)
        shift, rate = 0.0, 1.0
        if self._denominator.any():
            product = (self._numerator * spectrum).sum(1) / (self._denominator + 0.01)
            response = fft.fftshift(fft.irfft(product, 8 * STEPS))  # in eighths of a step
            peak = vertex(response, int(response.argmax())) if response.any() else 4 * STEPS
            shift, rate = peak / 8 - STEPS / 2, SHAPE_RATE
        lags = fft.fftfreq(STEPS, 1 / STEPS) - shift
        label = fft.rfft(np.exp(-((lags / STEP_WIDTH) ** 2) / 2).astype(np.float32))
        numerator, power = label[:, None] * spectrum.conj(), (np.abs(spectrum) ** 2).sum(1)
        self._numerator = (1 - rate) * self._numerator + rate * numerator
        self._denominator = (1 - rate) * self._denominator + rate * power
        return shift


def _colour_bins(patch: np.ndarray) -> np.ndarray:
    """Of every second pixel, with 16 levels to a channel."""
    blue, green, red = (patch[::2, ::2].astype(np.uint16) >> 4).transpose(2, 0, 1)
    return blue << 8 | green << 4 | red
