"""How close one 8-bit image is to another, over all three channels."""

from __future__ import annotations

import math

import cv2
import numpy as np

from hstr_ros.errors import HstrError

MAX_PSNR = 100.0  # for equal images, so that means stay finite
SSIM_WINDOW = 11


def psnr(image: np.ndarray, truth: np.ndarray) -> float:
    error = cv2.norm(image, truth, cv2.NORM_L2SQR) / truth.size
    return min(MAX_PSNR, 10 * math.log10(255**2 / error)) if error else MAX_PSNR


def ssim(image: np.ndarray, truth: np.ndarray) -> float:
    """Wang et al. (2004): Gaussian windows of sigma 1.5 that lie wholly inside the image."""
    if min(truth.shape[:2]) < SSIM_WINDOW:
        raise HstrError(f"a frame is too small to score: use {SSIM_WINDOW} pixels a side or more")
    return float(np.mean(list(map(_plane_ssim, cv2.split(image), cv2.split(truth)))))


def _plane_ssim(image: np.ndarray, truth: np.ndarray) -> float:
    def mean(plane: np.ndarray) -> np.ndarray:
        edge = SSIM_WINDOW // 2
        return cv2.GaussianBlur(plane, (SSIM_WINDOW, SSIM_WINDOW), 1.5)[edge:-edge, edge:-edge]

    x, y = image.astype(float), truth.astype(float)
    mean_x, mean_y = mean(x), mean(y)
    product, squares = mean_x * mean_y, mean_x**2 + mean_y**2
    c1, c2 = (0.01 * 255) ** 2, (0.03 * 255) ** 2
    brightness = (2 * product + c1) / (squares + c1)
    structure = (2 * (mean(x * y) - product) + c2) / (mean(x * x + y * y) - squares + c2)
    return float(np.mean(brightness * structure))
