"""What the `geometry` model's stage reads."""

from __future__ import annotations

import cv2
import numpy as np

from hstr_ros.core.flow import Flow
from hstr_ros.core.frames import CameraFrame
from hstr_ros.core.images import size_of
from hstr_ros.core.ports import WARPED_PORTS
from hstr_ros.core.tiles import Box
from hstr_ros.runners.fine_flow import refine_flow, to_grey, with_slopes
from hstr_ros.runners.reference import AlignedReference
from hstr_ros.runners.stage import Inputs, Planes, to_cells, warp_to_low

CAMERAS = "", "third_"  # the prefixes of their inputs


def reference_planes(reference: AlignedReference, low: CameraFrame, flow: Flow) -> Planes:
    """A reference, warped by its homography, and the flow into it: the geometric matcher."""
    size, to_low = size_of(low.image), reference.to_low
    blurred = warp_to_low(reference.pixels.blurred, to_low, size)
    return {
        "sheet": to_cells(warp_to_low(reference.pixels.sharp, to_low, size)),
        "view": cv2.resize(blurred, size),
        "valid": cv2.erode(reference.inside, np.ones((3, 3)))[..., None].astype(np.float32),
        "flow": refine_flow(
            low.grey, with_slopes(to_grey(blurred)), flow(low.grey, reference.view)
        ),
    }


class GeometryInputs(Inputs):
    def __init__(self, planes: Planes, blur: float) -> None:
        super().__init__(planes, blur)
        self.reaches = {
            camera: Box(*cv2.boundingRect(planes[f"{camera}valid"].astype(np.uint8)))
            for camera in CAMERAS
            if f"{camera}valid" in planes
        }
        self.graph = f"refine{len(self.reaches)}"

    def _cut(self, box: Box) -> Planes:
        """A tile outside a reference's view gets the nearest part of that reference."""
        tile = super()._cut(box)
        for camera, reach in self.reaches.items():
            window = _toward(box, reach)
            tile.update(
                (camera + name, window.of(self.planes[camera + name])) for name in WARPED_PORTS
            )
            moved = np.array([box.x - window.x, box.y - window.y], np.float32)
            tile[f"{camera}flow"] = tile[f"{camera}flow"] + moved
        return tile


def _toward(box: Box, reach: Box) -> Box:
    """Slide `box` by the least that makes it hold as much of `reach` as it can."""
    x = sorted([box.x, reach.x, reach.x + reach.width - box.width])[1]
    y = sorted([box.y, reach.y, reach.y + reach.height - box.height])[1]
    return box._replace(x=x, y=y) if reach.width else box
