"""Rough homographies worth polishing: from correlation over zoom and turn, and from features."""

from __future__ import annotations

import math

import cv2
import numpy as np

from hstr_ros.core.homography import centre, placement, scaling, separation, translation
from hstr_ros.core.images import Size, resize_matrix, size_of
from hstr_ros.registration.align import COARSE_AREA, Overlap, level_for
from hstr_ros.registration.pyramid import Pyramid, Window

WIDEST, NARROWEST = 0.8, 4.3  # zooms of the reference that are searched at any turn and place
TELEPHOTO = 11  # and the most that is searched upright and near the middle
ZOOM_STEP = 1.13
TURNS = 36  # steps in a full turn
TEMPLATE_AREA = 640  # pixels: so few that half a step moves a typical one by about one
OFF_AXIS = 0.05  # of the low frame's width: how far off centre a coaxial camera may look
FEATURE_AREA = 100_000  # pixels of the images in which features are found


def scales(reference: Size, low: Size, narrowest: float = NARROWEST) -> list[float]:
    """Low pixels per reference pixel, at every zoom that is searched."""
    across, down = low[0] / reference[0], low[1] / reference[1]
    # With different aspects, zoom may be meant across or down.
    largest = min(max(across, down), 2 * min(across, down)) / WIDEST
    smallest = min(across, down) / narrowest
    steps = round(math.log(largest / smallest, ZOOM_STEP))
    return np.geomspace(largest, smallest, steps + 1).tolist()


def _pattern(image: np.ndarray) -> np.ndarray:
    return Window(np.ones_like(image)).pattern(image)


def _reduced(image: Pyramid, scale: float) -> np.ndarray:
    width, height = (max(1, round(n * scale)) for n in image.size)
    view = image.view(translation(*[(scale - 1) / 2] * 2) @ scaling(scale), (width, height), scale)
    return _pattern(view)


def _middle(size: Size) -> np.ndarray:
    x, y = (np.abs(np.arange(n) - (n - 1) / 2) <= 0.5 + OFF_AXIS * max(size) for n in size)
    return np.outer(y, x)


def by_correlation(
    reference: Pyramid, low: Pyramid, count: int, coaxial: bool = False
) -> list[np.ndarray]:
    """The `count` best distinct placements of a thumbnail of the reference on the low frame.

    With `coaxial`, only those that are upright and near the middle.
    """
    turns = range(1 if coaxial else TURNS)
    shrink = math.sqrt(TEMPLATE_AREA / math.prod(reference.size))
    template = _reduced(reference, shrink)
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
    for scale in scales(reference.size, low.size, TELEPHOTO if coaxial else NARROWEST):
        zoom = shrink / scale
        if zoom > 2.5 or zoom * max(low.size) > 600:  # too few low pixels, or absurdly many
            continue
        scene = _reduced(low, zoom)
        height, width = scene.shape
        canvas = np.zeros([cv2.getOptimalDFTSize(max(n + reach, side)) for n in scene.shape], "f4")
        canvas[reach : reach + height, reach : reach + width] = scene
        spectrum = cv2.dft(canvas)
        canvas[:] = 0
        # Busy ground correlates with anything: divide by the contrast under the thumbnail.
        power = cv2.blur(scene * scene, (round(math.sqrt(TEMPLATE_AREA)) | 1,) * 2)
        gain = 1 / np.sqrt(power + 0.1)
        if coaxial:
            gain *= _middle(size_of(scene))
        for turn, kernel in zip(turns, turned):
            canvas[:side, :side] = kernel
            product = cv2.mulSpectrums(spectrum, cv2.dft(canvas, nonzeroRows=side), 0, conjB=True)
            scores = cv2.idft(product, flags=cv2.DFT_REAL_OUTPUT | cv2.DFT_SCALE)
            _, score, _, at = cv2.minMaxLoc(scores[:height, :width] * gain)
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


def by_zooming(reference: Pyramid, low: Pyramid, matrix: np.ndarray) -> np.ndarray:
    """The best zoom near that of `matrix`, about the reference's middle, as a zoom lens moves."""
    size = reference.size

    def fit(zoomed: np.ndarray) -> float:
        overlap = Overlap(reference, low, zoomed, level_for(reference, low, zoomed, COARSE_AREA))
        ours, theirs = map(overlap.window.pattern, (overlap.reference(zoomed), overlap.low))
        return float(np.sum(ours * theirs)) / overlap.window.area

    zooms = (matrix @ placement(size, 1.07**step, 0, centre(size)) for step in range(-6, 7))
    return max(zooms, key=fit)


def by_shifting(reference: Pyramid, low: Pyramid, matrix: np.ndarray, level: int) -> np.ndarray:
    """The next best place for `matrix`'s zoom and turn: another repeat, or further along a line."""
    overlap = Overlap(reference, low, matrix, level)
    template = overlap.window.pattern(overlap.reference(matrix))
    x, y = (n // 2 for n in overlap.size)
    scene = cv2.copyMakeBorder(_pattern(low.level(level)), y, y, x, x, cv2.BORDER_CONSTANT)
    scores = cv2.matchTemplate(scene, template, cv2.TM_CCORR)
    here = np.add(overlap.origin, (x, y))
    cv2.circle(scores, tuple(here.tolist()), 4, (-np.inf,), cv2.FILLED)
    return translation(*(cv2.minMaxLoc(scores)[3] - here) * 2**level) @ matrix


def _features(image: Pyramid) -> tuple[np.ndarray, np.ndarray]:
    scale = min(2.0, math.sqrt(FEATURE_AREA / math.prod(image.size)))
    size = round(image.size[0] * scale), round(image.size[1] * scale)
    view = image.view(scaling(scale), size, scale)
    grey = cv2.normalize(view, view, 0, 255, cv2.NORM_MINMAX).astype(np.uint8)
    sift = cv2.SIFT.create(800, contrastThreshold=0.02)
    points, descriptors = sift.detectAndCompute(grey, np.ones_like(grey))
    return np.array([point.pt for point in points]) / scale, descriptors


def by_features(reference: Pyramid, low: Pyramid) -> list[np.ndarray]:
    """Placements from SIFT matches, which survive a change of viewpoint that correlation won't."""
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
