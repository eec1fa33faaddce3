"""Rough homographies worth polishing: from correlation over zoom and turn, and from features."""

from __future__ import annotations

import math
from typing import Sequence

import cv2
import numpy as np

from hstr_ros.images import Size, resize_matrix, size_of
from hstr_ros.registration.geometry import centre, placement, scaling, separation, translation
from hstr_ros.registration.pyramid import Pyramid, Window

WIDEST, NARROWEST = 0.8, 4.3  # zooms of the reference
ZOOM_STEP = 1.1
TURNS = 48  # steps in a full turn
TEMPLATE_AREA = 640  # pixels: small enough that those steps move its edge by under one
FEATURE_AREA = 100_000  # pixels of the images in which features are found


def scales(reference: Size, low: Size) -> np.ndarray:
    """Low pixels per reference pixel, at every zoom that is searched."""
    across, down = low[0] / reference[0], low[1] / reference[1]
    # With different aspects, zoom may be meant across or down.
    largest = min(max(across, down), 2 * min(across, down)) / WIDEST
    smallest = min(across, down) / NARROWEST
    return np.geomspace(largest, smallest, round(math.log(largest / smallest, ZOOM_STEP)) + 1)


def _reduced(image: Pyramid, scale: float) -> np.ndarray:
    width, height = (max(1, round(n * scale)) for n in image.size)
    view = image.view(translation(*[(scale - 1) / 2] * 2) @ scaling(scale), (width, height), scale)
    return Window(np.ones_like(view)).pattern(view)


def by_correlation(
    reference: Pyramid, low: Pyramid, turns: Sequence[int], count: int
) -> list[np.ndarray]:
    """The `count` best distinct placements of a thumbnail of the reference on the low frame."""
    shrink = math.sqrt(TEMPLATE_AREA / math.prod(reference.size))
    template = _reduced(reference, shrink)
    if max(template.shape) > 100:  # a strip, which has no pattern across
        return []
    reach = math.ceil(math.hypot(*template.shape) / 2)
    side = 2 * reach + 1
    middle = np.array([reach, reach])
    turned = [
        cv2.warpAffine(
            template,
            placement(size_of(template), 1, 2 * math.pi * turn / TURNS, middle)[:2],
            (side, side),
        )
        for turn in turns
    ]
    peaks = []
    for scale in scales(reference.size, low.size):
        zoom = shrink / scale
        if zoom > 2.5 or zoom * max(low.size) > 600:  # too few low pixels, or a strip
            continue
        scene = _reduced(low, zoom)
        height, width = scene.shape
        canvas = np.zeros([cv2.getOptimalDFTSize(max(n + reach, side)) for n in scene.shape], "f4")
        canvas[reach : reach + height, reach : reach + width] = scene
        spectrum = cv2.dft(canvas)
        canvas[:] = 0
        for turn, kernel in zip(turns, turned):
            canvas[:side, :side] = kernel
            product = cv2.mulSpectrums(spectrum, cv2.dft(canvas, nonzeroRows=side), 0, conjB=True)
            scores = cv2.idft(product, flags=cv2.DFT_REAL_OUTPUT | cv2.DFT_SCALE)
            _, score, _, at = cv2.minMaxLoc(scores[:height, :width])
            peaks.append((score, scale, turn, at))

    found: list[np.ndarray] = []
    for _, scale, turn, at in sorted(peaks, reverse=True)[: 6 * count]:
        zoom = shrink / scale
        target = (np.array(at) + 0.5) / zoom - 0.5
        matrix = placement(reference.size, scale, 2 * math.pi * turn / TURNS, target)
        if all(separation(matrix, other, reference.size) * zoom > 3.2 for other in found):
            found.append(matrix)
            if len(found) == count:
                break
    return found


def aligned(reference: Size, low: Size) -> list[np.ndarray]:
    """Two cameras that see the same view: with square pixels, or stretched to another aspect."""
    square = placement(reference, low[0] / reference[0], 0, centre(low))
    stretched = resize_matrix(reference, low)
    return [square, stretched] if separation(square, stretched, reference) > 1 else [stretched]


def _features(image: Pyramid) -> tuple[np.ndarray, np.ndarray]:
    scale = min(2.0, math.sqrt(FEATURE_AREA / math.prod(image.size)))
    size = max(1, round(image.size[0] * scale)), max(1, round(image.size[1] * scale))
    view = image.view(scaling(scale), size, scale)
    grey = cv2.normalize(view, view, 0, 255, cv2.NORM_MINMAX).astype(np.uint8)
    points, descriptors = cv2.SIFT.create(800, contrastThreshold=0.02).detectAndCompute(grey, None)
    return np.array([point.pt for point in points]) / scale, descriptors


def by_features(reference: Pyramid, low: Pyramid) -> list[np.ndarray]:
    """Placements from SIFT matches, which survive a change of viewpoint that correlation won't."""
    if min(*reference.size, *low.size) < 16:
        return []
    (sources, ours), (targets, theirs) = _features(reference), _features(low)
    if min(len(sources), len(targets)) < 6:
        return []
    nearest = cv2.BFMatcher().knnMatch(ours, theirs, k=2)
    pairs = np.array(
        [(a.queryIdx, a.trainIdx) for a, b in nearest if a.distance < 0.8 * b.distance]
    )
    if len(pairs) < 6:
        return []
    sources, targets = sources[pairs[:, 0]], targets[pairs[:, 1]]
    tolerance = 1.5 * max(1, math.sqrt(math.prod(low.size) / 30_000))
    # OpenCV's RANSAC seeds itself alike on every call.
    full, _ = cv2.findHomography(sources, targets, cv2.RANSAC, tolerance, maxIters=500)
    affine, _ = cv2.estimateAffine2D(sources, targets, ransacReprojThreshold=2 * tolerance)
    found = [] if full is None else [full]
    return found if affine is None else [*found, np.vstack([affine, (0, 0, 1)])]
