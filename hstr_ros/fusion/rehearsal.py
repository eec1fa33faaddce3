"""Realistic inputs for a model's graphs, from a generated scene, for tracing and checking engines.

Random numbers would not do: a network takes no detail from a reference that does not match, so a
wrong warp would go unseen.
"""

from __future__ import annotations

import cv2
import numpy as np

from hstr_ros.backends import open_backend
from hstr_ros.backends.recorder import Recorder
from hstr_ros.core.homography import translation
from hstr_ros.core.images import Size, bicubic, resize_matrix
from hstr_ros.core.optics import CELL
from hstr_ros.core.weights import Weights
from hstr_ros.errors import HstrError
from hstr_ros.fusion.fuser import Fuser

# For each sample's reference: the share of the view that it sees, and whether it is on its side.
_REFERENCES = (1.0, False), (0.8, True), (1.1, False)


def rehearse(
    weights: Weights, backend: str, graph: str, low_size: Size
) -> list[dict[str, np.ndarray]]:
    """Three sets of inputs for `graph`, each with its own scene and size of reference."""
    recorder = Recorder(open_backend(backend, weights))
    fuser = Fuser(backend=recorder, scale=int(graph.partition("_x")[2] or CELL))
    samples: list[dict[str, np.ndarray]] = []

    def found() -> dict[str, np.ndarray] | None:
        return dict(recorder.calls).get(graph)

    for seed, (share, turned) in enumerate(_REFERENCES):
        fuser.reset()
        recorder.calls.clear()
        lows, references, homography = pan(low_size, fuser.scale, share, turned, seed)
        # A frame with no reference, one with an earlier one, and one with one on each side.
        for low, arrived in (0, []), (1, [0]), (2, [4]):
            if not found():
                for index in arrived:
                    fuser.add_reference(references[index], index / 30, homography=homography)
                fuser.fuse(lows[low], low / 30)
        if not found():  # geometry's last graph needs a narrow, sharp camera within a wide one
            height, width = references[4].shape[:2]
            narrow = references[4][: 2 * height // 3 + 1, : 2 * width // 3 + 1]
            fuser.reset()
            fuser.add_reference(cv2.blur(references[4], (3, 3)), 4 / 30, "wide", homography)
            fuser.add_reference(narrow, 4 / 30, "narrow", homography)
            fuser.fuse(lows[4], 4 / 30)
        samples += filter(None, [found()])
    if len(samples) < len(_REFERENCES):
        raise HstrError("{}x{} is too small to check: use larger low frames".format(*low_size))
    return samples


def pan(
    low_size: Size, scale: int, share: float, turned: bool, seed: int
) -> tuple[list[np.ndarray], list[np.ndarray], np.ndarray]:
    """A slow pan over sharp ground: five low frames, their references, and the homography."""
    width, height = scale * low_size[0], scale * low_size[1]
    margin, y = width // 10 + 8, height // 10 + 8  # room for the pan, and for a wider reference
    ground = _ground((width + 2 * margin, height + 2 * y), seed)
    columns, rows = max(1, round(share * width)), max(1, round(share * height))
    left, top = (width - columns) // 2, (height - rows) // 2
    homography = resize_matrix((width, height), low_size) @ translation(left, top)
    if turned:
        homography = homography @ [[0, -1, columns - 1], [1, 0, 0], [0, 0, 1]]
    lows, references = [], []
    for x in range(margin - 2, margin + 3):
        lows.append(bicubic(ground[y : y + height, x : x + width], low_size))
        reference = ground[y + top : y + top + rows, x + left : x + left + columns]
        references.append(np.rot90(reference, turned))
    return lows, references, homography


def _ground(size: Size, seed: int) -> np.ndarray:
    """Texture at every scale down to the pixel, so that a slight shift shows."""
    random = np.random.default_rng(seed)
    ground = np.full((size[1], size[0], 3), 128, np.float32)
    for grain in 1, 2, 4, 8, 16, 32:
        shape = size[1] // grain + 1, size[0] // grain + 1
        layer = random.normal(0, 16, (*shape, 1)) + random.normal(0, 4, (*shape, 3))
        ground += cv2.resize(layer.astype(np.float32), size, interpolation=cv2.INTER_CUBIC)
    return ground.clip(0, 255).astype(np.uint8)
