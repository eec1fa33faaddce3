"""Where a simulated rig's cameras point, and what lenses they have."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from hstr_ros.core.camera_info import pinhole_info
from hstr_ros.core.homography import centre, translation
from hstr_ros.core.images import Size, resize_matrix
from hstr_ros.registration.lens import Lens
from hstr_ros.simulation.settings import RigSettings

FIELD_OF_VIEW = math.radians(70)  # the low camera's, across its width
OFFSET = (0.008, -0.006)  # of the reference camera's axis, as a share of the view
TILE, TILE_OFFSET = 0.58, 0.225  # shares of the view: the tiles overlap, and reach past its edges
TELEPHOTO = 2.5  # times narrower than the wide camera that it is nested in
COLOUR_CASTS = (-1.0, -0.2, 0.6), (0.7, 0.1, -0.8), (-0.4, 0.6, -0.5), (0.5, -0.7, 0.3)


@dataclass(frozen=True)
class SimulatedCamera:
    """A camera of a rig whose truth has the size `view`."""

    view: Size
    size: Size
    resolution: float = 1  # its pixels per degree, over the truth's
    distortion: float = 0
    rotation: float = 0
    offset: tuple[float, float] = 0, 0  # of its axis, in the truth's pixels
    sweep: float = 0
    cast: tuple[float, float, float] = 0, 0, 0

    @property
    def lens(self) -> Lens | None:
        if not self.distortion:
            return None
        k = self.distortion  # this k2 keeps any barrel from folding back
        coefficients = (k, 0.75 * k * k, *[0.0] * 6)
        return Lens(self.size, (self._focal,) * 2, tuple(centre(self.size)), coefficients)

    @property
    def info(self) -> dict[str, Any]:
        info, lens = pinhole_info(self.size, self._focal), self.lens
        return {**info, "d": list(lens.coefficients[:5])} if lens else info

    @property
    def _focal(self) -> float:
        return self.resolution * self.view[0] / 2 / math.tan(FIELD_OF_VIEW / 2)

    def pose(self, time: float = 0) -> np.ndarray:
        """Its undistorted pixels to the truth's. A gimbal draws a figure of eight in the view."""
        room = np.maximum(self.view - np.divide(self.size, self.resolution), 0) / 2
        swing = room * np.sin(2 * np.pi * self.sweep * time * np.array([1, 2]))
        turn = cv2.getRotationMatrix2D((0, 0), self.rotation, 1 / self.resolution)
        return (
            translation(*(centre(self.view) + self.offset + swing))
            @ np.vstack([turn, (0, 0, 1)])
            @ translation(*-centre(self.size))
        )

    def grid(self, size: Size) -> np.ndarray:
        """The undistorted position of each pixel of its picture, when that is resized to `size`."""
        matrix = resize_matrix(size, self.size)
        axes = (np.arange(size[i]) * matrix[i, i] + matrix[i, 2] for i in (0, 1))
        points, lens = np.dstack(np.meshgrid(*axes)), self.lens
        return lens.undistort(points) if lens else points


def reference_cameras(rig: RigSettings, view: Size) -> dict[str, SimulatedCamera]:
    """By name, widest first."""
    zoom, offset = (1.0, np.zeros(2)) if rig.aligned else (rig.zoom, np.array(OFFSET))
    if rig.layout == "tiles":
        signs = (-1, -1), (1, -1), (-1, 1), (1, 1)
        mounts = [(1 / TILE, 1.0, TILE_OFFSET * np.array(sign)) for sign in signs]
    elif rig.layout == "nested":
        mounts = [(zoom, 0.5, offset), (TELEPHOTO * zoom, 1.0, -offset)]
    else:
        mounts = [(zoom, 1.0, offset)]
    cameras = {}
    for index, (zoom, resolution, offset) in enumerate(mounts):
        width, height = (max(round(side * resolution / zoom), 1) for side in view)
        shift = offset * view
        if rig.aligned:  # on whole pixels, so that the picture is a plain crop
            corner = (view - np.divide((width, height), resolution)) / 2
            shift = np.round(corner + shift) - corner
        cameras[f"reference_{index + 1}" if index else "reference"] = SimulatedCamera(
            view,
            (width, height),
            resolution,
            rig.reference_distortion,
            0 if rig.aligned else rig.rotation * (-1) ** index,
            tuple(shift),
            rig.sweep if index == len(mounts) - 1 else 0,
            COLOUR_CASTS[index],
        )
    return cameras
