"""Feeding the `geometry` model's stage."""

from __future__ import annotations

import numpy as np

from hstr_ros.backends import Backend
from hstr_ros.core.flow import Flow
from hstr_ros.runners.base import FrameInputs
from hstr_ros.runners.geometry_frames import hints, neighbours
from hstr_ros.runners.geometry_inputs import CAMERAS, GeometryInputs, reference_planes
from hstr_ros.runners.reference import AlignedReference
from hstr_ros.runners.stage import to_cells
from hstr_ros.runners.staged import StagedRunner

_NARROWER = 0.6  # the most that a third camera sees, as a share of the widest reference's view


class GeometryRunner(StagedRunner):
    def __init__(self, backend: Backend, scale: int) -> None:
        super().__init__(backend, scale)
        self._flow = Flow()
        # The base is a geometric matcher too.
        self.base_sees_references = backend.weights.settings["variant"] != "patch"
        for cameras in range(2):
            backend.warm(f"refine{cameras}")

    def _correct(self, base: np.ndarray, inputs: FrameInputs) -> np.ndarray:
        low, sides, blur = inputs[:3]
        planes = {
            "low": low.image,
            "base": to_cells(base),
            "hints": hints(base, blur, low, neighbours(inputs), self._flow),
        }
        for camera, reference in zip(CAMERAS, _cameras(sides[0]) if sides else ()):
            warped = reference_planes(reference, low, self._flow)
            planes.update((camera + name, value) for name, value in warped.items())
        return self._refine(GeometryInputs(planes, blur))


def _cameras(side: AlignedReference) -> list[AlignedReference]:
    """All the references as one, and then the narrowest alone, if it lies within a wider one."""
    areas = [np.count_nonzero(part.inside) for part in side.parts]
    return [side, side.parts[-1]] if areas[-1] < _NARROWER * areas[0] else [side]
