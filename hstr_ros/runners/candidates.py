"""Other guesses at a frame, which `lite-large` weighs against its base's picture.

What limits `lite` is its one flow, measured on low pixels, and its one reference. Each candidate
errs in another way:

0. the nearest reference, by the low frame's flow;
1. the same, by a flow at full size from the base's picture;
2. the same, by the motion between it and a second reference, which both show sharply;
3. that second reference;
4. the last output, which has followed each change since the reference.
"""

from __future__ import annotations

import cv2
import numpy as np

from hstr_ros.core import optics
from hstr_ros.core.flow import Flow
from hstr_ros.core.frames import CameraFrame
from hstr_ros.core.homography import pixel_places
from hstr_ros.core.images import sample, size_of
from hstr_ros.core.optics import CELL
from hstr_ros.core.ports import CANDIDATES, LARGE_HINTS
from hstr_ros.runners.fine_flow import to_full_size, to_grey
from hstr_ros.runners.sources import Candidate, SharpSource
from hstr_ros.runners.stage import Planes, to_cells

_MOST_AHEAD = 1.5  # of the time between two references, for which their motion is extrapolated


class Candidates:
    def __init__(self) -> None:
        self._fine = Flow(stride=4, smoothing=2)

    def __call__(
        self,
        base: np.ndarray,
        low: CameraFrame,
        blur: float,
        nearest: SharpSource | None,
        second: SharpSource | None,
        last: SharpSource | None,
    ) -> tuple[Planes, np.ndarray | None]:
        """The stage's inputs, and the motion since `last`, in low pixels.

        A candidate that is missing has the base's pixels and no provenance.
        """
        motion = None
        found: dict[int, Candidate] = {}
        hints = np.zeros((*low.grey.shape, LARGE_HINTS), np.float32)
        if nearest:
            flow = nearest.full_flow_from(low)
            found[0] = nearest.warp(flow, cv2.INTER_LANCZOS4)
            grey = cv2.cvtColor(base, cv2.COLOR_BGR2GRAY)
            found[1] = nearest.warp(self._fine(grey, nearest.grey))
            age = low.stamp - nearest.reference.stamp
            hints[..., :2] = np.cos(2 * np.pi * found[0].grid)  # resampling blurs between pixels
            hints[..., 2] = np.log1p(abs(age) * 30)
            if second:
                found[3] = second.warp(second.full_flow_from(low))
                share = age / (second.reference.stamp - nearest.reference.stamp)
                hints[..., 3] = share = np.clip(share, -_MOST_AHEAD, _MOST_AHEAD)
                found[2] = nearest.warp(self._extrapolated(flow, nearest, second, float(share)))
        if last:
            found[4] = last.warp(last.full_flow_from(low))
            hints[..., 4:] = np.cos(2 * np.pi * found[4].grid)
            motion = (found[4].grid - to_full_size(pixel_places(size_of(low.grey)))) / CELL

        def residual(picture: np.ndarray) -> np.ndarray:
            return seen - optics.reduce(to_grey(picture), blur)

        seen, cells = to_grey(low.image), to_cells(base)
        pictures, residuals = [cells] * CANDIDATES, [residual(base)] * (CANDIDATES + 1)
        provenances = [np.zeros_like(low.grey)] * CANDIDATES
        for number, (picture, provenance, _) in found.items():
            pictures[number], provenances[number] = to_cells(picture), provenance
            residuals[number + 1] = residual(picture)
        planes = {
            "low": low.image,
            "base": cells,
            **{f"candidate{number}": picture for number, picture in enumerate(pictures)},
            "origins": cv2.merge(provenances),
            "misfits": cv2.merge(residuals),
            "hints": hints,
        }
        return planes, motion

    def _extrapolated(
        self, flow: np.ndarray, nearest: SharpSource, second: SharpSource, share: float
    ) -> np.ndarray:
        """`flow`, with its fine structure taken from the references. The camera's shake stays."""
        if second not in nearest.motions:
            nearest.motions[second] = self._fine(nearest.grey, second.grey)
        size = size_of(flow)
        expected = sample(nearest.motions[second], pixel_places(size) + flow) * -share
        rest = cv2.resize(flow - expected, None, None, 1 / CELL, 1 / CELL, cv2.INTER_AREA)
        return expected + cv2.resize(cv2.GaussianBlur(rest, (0, 0), 1.5), size)
