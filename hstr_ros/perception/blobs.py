"""Statistics of a mask's connected components, with no Python loop over them."""

from __future__ import annotations

import cv2
import numpy as np


class Blobs:
    """The mask's pixels in one list, sorted by blob. Values "per pixel" follow that order."""

    def __init__(self, mask: np.ndarray, min_area: int, max_area: float) -> None:
        self._mask = mask
        pixels = np.flatnonzero(mask > 0)
        numbers: np.ndarray = cv2.connectedComponents(mask)[1].take(pixels)
        areas = np.bincount(numbers)
        fitting = (min_area <= areas) & (areas <= max_area)
        pixels, numbers = pixels[fitting[numbers]], numbers[fitting[numbers]]
        self._hold(pixels[np.argsort(numbers, kind="stable")], areas[fitting])

    def _hold(self, pixels: np.ndarray, areas: np.ndarray) -> None:
        self.pixels, self.areas, self._starts = pixels, areas, np.cumsum(areas) - areas
        self.points = np.column_stack(np.divmod(pixels, self._mask.shape[1])[::-1])

    def keep(self, chosen: np.ndarray) -> None:
        self._hold(self.pixels[self.per_pixel(chosen)], self.areas[chosen])

    def per_pixel(self, values: np.ndarray) -> np.ndarray:
        """Repeat each blob's value for its pixels."""
        return np.repeat(values, self.areas)

    def sum(self, values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values, self._starts, dtype=float)

    def max(self, values: np.ndarray) -> np.ndarray:
        return np.maximum.reduceat(values, self._starts)

    def mask(self, chosen: np.ndarray) -> np.ndarray:
        mask = np.zeros_like(self._mask)
        mask.put(self.pixels[self.per_pixel(chosen)], 255)
        return mask

    def outlines(self, *pictures: np.ndarray) -> np.ndarray:
        """For each picture and pixel, the contrast across its blob's edge. It is 0 inside."""
        strengths = np.zeros((len(pictures), len(self.pixels)), np.int16)
        for step in 1, -1, self._mask.shape[1], -self._mask.shape[1]:
            edge = np.flatnonzero(self._mask.take(self.pixels + step, mode="clip") == 0)
            for strength, picture in zip(strengths, pictures):
                inside, outside = (colours(picture, self.pixels[edge] + n * step) for n in (-1, 1))
                strength[edge] += contrast(inside, outside)
        return strengths

    def bounds(self, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The first and last x and y of each blob's chosen pixels."""
        first = -self.max(np.where(chosen[:, None], -self.points, -self._mask.size))
        return first, self.max(np.where(chosen[:, None], self.points, 0))


def colours(picture: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """Signed BGR rows from a picture of four channels, by the pixels' flat indices."""
    packed = picture.view(np.uint32).ravel().take(pixels, mode="clip")
    return packed.view(np.uint8).reshape(-1, 4)[:, :3].astype(np.int16)


def contrast(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The largest difference among the three colours, for each row."""
    blue, green, red = np.abs(first - second).T
    return np.maximum(np.maximum(blue, green), red)
