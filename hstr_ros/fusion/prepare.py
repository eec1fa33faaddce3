"""Make a reference ready for a model: cropped to the view, and in the low camera's colours."""

from __future__ import annotations

from typing import Mapping, NamedTuple, Tuple

import cv2
import numpy as np

from hstr_ros.core.coverage import SEEN
from hstr_ros.core.homography import separation
from hstr_ros.core.images import resize_matrix, size_of
from hstr_ros.core.noise import HARMLESS, denoise
from hstr_ros.core.optics import CELL
from hstr_ros.fusion.cache import Reference
from hstr_ros.fusion.calibration import Calibration
from hstr_ros.fusion.crop import crop
from hstr_ros.fusion.pair import Pair
from hstr_ros.fusion.view import View
from hstr_ros.kernels import composite
from hstr_ros.registration.lens import Lenses
from hstr_ros.runners.reference import AlignedReference

Job = Tuple[float, Pair, Calibration]  # with the reference's time on the low camera's clock

_NEAR = 2  # low pixels by which a homography may change before the pixels are prepared again
_MIN_OVERLAP = 16  # pixels of the low frame's thumbnail


class _Made(NamedTuple):
    aligned: AlignedReference | None  # None where it lies outside the view
    pair: Pair
    view: View
    cropped_for: View


class Preparer:
    """Keeps what it made for the last frame, and no more: that is several times as large."""

    def __init__(self) -> None:
        self._made: dict[Reference, _Made] = {}

    def prepare(
        self, jobs: Mapping[Reference, Job], view: View, blur: float, lenses: Lenses
    ) -> list[AlignedReference]:
        old, self._made = self._made, {}
        for reference, (time, pair, calibration) in jobs.items():
            made = _reuse(old.get(reference), pair, view)
            self._made[reference] = made or _Made(
                _make(time, pair, calibration, view, blur, lenses), pair, view, view
            )
        return [made.aligned for made in self._made.values() if made.aligned]


def _reuse(made: _Made | None, pair: Pair, view: View) -> _Made | None:
    """What was made with a homography near this one, or for a window near by, stands."""
    if made is None or (made.pair is pair and made.view == view):
        return made
    before = made.pair
    shift = separation(pair.homography, before.homography, size_of(pair.reference))
    alike = before.agrees and before.low.is_exposed_like(pair.low)
    if not (made.aligned and shift <= _NEAR and alike and view.is_near(made.cropped_for)):
        return None
    low = view.of(pair.low)
    motion = (
        low.window @ pair.homography @ np.linalg.inv(made.aligned.low.window @ before.homography)
    )
    return _Made(made.aligned.moved(motion, low), pair, view, made.cropped_for)


def _make(
    time: float, pair: Pair, calibration: Calibration, view: View, blur: float, lenses: Lenses
) -> AlignedReference | None:
    low, whole, colour = view.of(pair.low), size_of(pair.low.image), calibration.colour
    image, to_low, provenance = crop(
        pair.reference, pair.homography, low, whole, view.scale, lenses
    )
    if min(size_of(image)) < CELL or not colour:  # a sliver has no detail
        return None
    if shading := pair.shading():
        image = _shaded(image, shading.gain, np.linalg.inv(to_low) @ low.window @ shading.to_low)
    image = (shading.colour if shading else colour).apply(image)
    aligned = AlignedReference.of(image, time, to_low, low, blur, provenance)
    if np.count_nonzero(aligned.thumbnail.inside) < _MIN_OVERLAP:
        return None
    if calibration.noise > HARMLESS:
        image, useful = denoise(image, aligned.pixels.blurred, calibration.noise)
        provenance = useful * (np.uint8(SEEN) if provenance is None else provenance)
        aligned = AlignedReference.of(image, time, to_low, low, blur, provenance)
    return aligned


def _shaded(image: np.ndarray, gain: np.ndarray, to_image: np.ndarray) -> np.ndarray:
    width, height = size_of(image)
    blocks = -(-width // CELL), -(-height // CELL)
    matrix = resize_matrix((CELL, CELL), (1, 1)) @ to_image
    gain = cv2.warpPerspective(gain, matrix, blocks, borderMode=cv2.BORDER_REPLICATE)
    padded = cv2.copyMakeBorder(image, 0, -height % CELL, 0, -width % CELL, cv2.BORDER_REPLICATE)
    return composite.blend(np.zeros_like(padded), padded, gain)[:height, :width]
