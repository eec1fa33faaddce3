"""A simulated pair of cameras, made from any sharp video."""

from __future__ import annotations

import math
from typing import Any, Iterable, Iterator, NamedTuple

import cv2
import numpy as np

from hstr_ros.errors import HstrError
from hstr_ros.images import Size, bicubic, check_image, check_size, resize_matrix, size_of
from hstr_ros.recordings.camera_info import pinhole_info
from hstr_ros.recordings.rig_settings import RigSettings

FIELD_OF_VIEW = math.radians(70)  # the low camera's, across its width
OFFSET = (0.008, -0.006)  # of the reference camera's axis, as a share of the view
COLOUR_CAST = np.array([-1.0, -0.2, 0.6])  # the reference camera is the warmer one


class Shot(NamedTuple):
    """One moment. The truth has the low camera's view and colours, at the output's size."""

    stamp: float
    truth: np.ndarray
    low: np.ndarray
    reference: np.ndarray | None


class SimulatedRig(RigSettings):
    """Two cameras, bolted together and never calibrated."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.size:
            check_size(self.size, "the size")

    def shots(self, frames: Iterable[np.ndarray], rate: float) -> Iterator[Shot]:
        """What the cameras see of each frame. Stamps count from zero."""
        rng = np.random.default_rng(self.seed)
        size = None
        for index, frame in enumerate(frames):
            check_image(frame, f"frame {index}")
            size = size or self._truth_size(size_of(frame))
            view = self._crop(frame, size)
            truth = _resize(view, size)
            reference = None
            if index // self.every != (index - 1) // self.every:
                reference = truth if self.aligned else self._reference(view, size, rng)
            yield Shot(index / rate, truth, self._low(truth, rng), reference)

    def homography(self, size: Size) -> np.ndarray:
        """The true map from reference pixels to low pixels, for a truth of this size."""
        return resize_matrix(size, self._low_size(size)) @ self._pose(size)

    def camera_infos(self, size: Size) -> dict[str, dict[str, Any]]:
        """CameraInfo fields for the "truth" of this size, the "low" camera and the "reference"."""
        focal = size[0] / 2 / math.tan(FIELD_OF_VIEW / 2)
        return {
            "truth": pinhole_info(size, focal),
            "low": pinhole_info(self._low_size(size), focal / self.scale),
            "reference": pinhole_info(self._reference_size(size), focal),
        }

    def _truth_size(self, frame_size: Size) -> Size:
        width, height = self.size or frame_size
        if min(width, height) < self.scale:
            raise HstrError(
                f"{width}x{height} is too small for scale {self.scale}: use more pixels"
            )
        return width - width % self.scale, height - height % self.scale

    def _low_size(self, size: Size) -> Size:
        return size[0] // self.scale, size[1] // self.scale

    def _reference_size(self, size: Size) -> Size:
        """The reference has the truth's pixels per degree, so a narrower one is smaller."""
        zoom = 1 if self.aligned else self.zoom
        return max(round(size[0] / zoom), 1), max(round(size[1] / zoom), 1)

    def _crop(self, frame: np.ndarray, size: Size) -> np.ndarray:
        """The frame's middle, in the truth's shape. A few spare pixels are cut, not resampled."""
        width, height = size_of(frame)
        factor = min(width / size[0], height / size[1])
        if 0 <= width - size[0] < self.scale and 0 <= height - size[1] < self.scale:
            factor = 1
        across, down = (max(round(side * factor), 1) for side in size)
        left, top = (width - across) // 2, (height - down) // 2
        return frame[top : top + down, left : left + across]

    def _pose(self, size: Size) -> np.ndarray:
        """Reference pixels to truth pixels."""
        if self.aligned:
            return np.eye(3)
        width, height = self._reference_size(size)
        centre = (width - 1) / 2, (height - 1) / 2
        pose = np.vstack([cv2.getRotationMatrix2D(centre, self.rotation, 1), (0, 0, 1)])
        pose[:2, 2] += np.subtract(size, (width, height)) / 2 + np.multiply(OFFSET, size)
        return pose

    def _reference(self, view: np.ndarray, size: Size, rng: np.random.Generator) -> np.ndarray:
        # Turn the picture at the source's resolution, so that it stays as sharp as the truth.
        final = self._reference_size(size)
        factor = max(view.shape[1] / size[0], 1)
        fine = round(final[0] * factor), round(final[1] * factor)
        to_view = resize_matrix(size, size_of(view)) @ self._pose(size) @ resize_matrix(fine, final)
        flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
        image = cv2.warpAffine(view, to_view[:2], fine, flags=flags, borderMode=cv2.BORDER_REFLECT)
        levels = np.linspace(0, 1, 256).reshape(256, 1, 1)
        curves = 255 * (1 + self.colour * COLOUR_CAST) * levels ** (1 + self.colour)
        return self._expose(cv2.LUT(_resize(image, final), curves.astype(np.float32)), rng)

    def _low(self, truth: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        size = self._low_size(size_of(truth))
        if self.aligned:
            return bicubic(truth, size)
        blurred = cv2.GaussianBlur(truth, (0, 0), self.blur) if self.blur else truth
        return self._expose(_resize(blurred, size).astype(np.float32), rng)

    def _expose(self, light: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        if self.noise:
            light += self.noise * rng.standard_normal(light.shape, dtype=np.float32)
        return cv2.convertScaleAbs(np.maximum(light, 0, out=light))


def _resize(image: np.ndarray, size: Size) -> np.ndarray:
    if size_of(image) == size:
        return np.ascontiguousarray(image)
    method = cv2.INTER_AREA if size[0] < image.shape[1] else cv2.INTER_CUBIC
    return cv2.resize(image, size, interpolation=method)
