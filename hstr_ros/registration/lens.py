"""Lens distortion, and the exact map between two cameras that have it.

A homography holds only between undistorted pictures. The one between raw pixels, which all other
code passes around, is the one that agrees with the exact map at four anchors in the reference. So
it is a close fit for code that knows no lenses, and the exact map can be had back from it.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Optional, Tuple

import cv2
import numpy as np
from numpy.polynomial.polynomial import polyval

from hstr_ros.core.camera_info import scale_camera_info
from hstr_ros.core.homography import centre, corners, project
from hstr_ros.core.images import Size, resize_matrix

PINHOLES, FISHEYES = ("plumb_bob", "rational_polynomial"), ("equidistant", "fisheye")
WIDEST = np.radians(80)  # from the axis; near 90 degrees an undistorted picture has no end
MAX_TANGENTIAL = 0.05
ANCHORS = 0.68  # of the way to the corners: where a least-squares fit to a barrel has no error


@dataclass(frozen=True)
class Lens:
    """A camera's distortion. Undistorted points are pixels of an ideal camera with the same K.

    Past the picture's corners, or where a calibration folds back, the last good magnification
    carries on, so that no point outside the view is ever mapped into it.
    """

    size: Size
    focal: tuple[float, float]
    centre: tuple[float, float]
    coefficients: tuple[float, ...]  # k1 k2 p1 p2 k3 k4 k5 k6, or a fisheye's k1 to k4
    fisheye: bool = False

    @classmethod
    def from_info(cls, camera_info: Any, image_size: Size) -> Lens | None:
        """The lens of an image of this size. None without distortion or a usable calibration."""
        with np.errstate(all="ignore"):
            info = scale_camera_info(camera_info, image_size, image_size)
            model, d, k = info["distortion_model"], info["d"], info["k"]
            fisheye = model in FISHEYES
            if not (fisheye or (model in PINHOLES and any(d[:8]))):
                return None
            if not np.isfinite([*d, *k]).all() or min(k[0], k[4]) < max(image_size) / 20:
                return None
            coefficients = (*d, *[0.0] * 8)[: 4 if fisheye else 8]
            size = image_size[0], image_size[1]
            lens = cls(size, (k[0], k[4]), (k[2], k[5]), coefficients, fisheye)
            # Real calibrations often fold back in the corners, but never this near the middle.
            sound = min(r[-1] for r in lens._radii) >= min(0.5 * lens._corner, 1)
            return lens if sound and abs(lens._tangential) <= MAX_TANGENTIAL else None

    def resized(self, size: Size) -> Lens:
        if size == self.size:
            return self
        matrix = resize_matrix(self.size, size)
        focal, middle = matrix.diagonal()[:2] * self.focal, project(matrix, np.array(self.centre))
        return replace(self, size=size, focal=tuple(focal), centre=tuple(middle))

    def distort(self, points: np.ndarray) -> np.ndarray:
        """Where ideal pixel positions, shaped (..., 2), lie in the raw picture."""
        ideal, raw = self._radii
        z = self._normalised(points)
        bent = z * np.interp(np.abs(z), ideal, raw / ideal)
        return self._pixels(bent + self._decentring(z) if self._tangential else bent)

    def undistort(self, points: np.ndarray) -> np.ndarray:
        """Where raw pixel positions, shaped (..., 2), would lie without distortion."""
        ideal, raw = self._radii
        seen = self._normalised(points)
        z = seen * np.interp(np.abs(seen), raw, ideal / raw)
        for _ in range(3 if self._tangential else 0):
            bent = seen - self._decentring(z)
            z = bent * np.interp(np.abs(bent), raw, ideal / raw)
        return self._pixels(z)

    @cached_property
    def _radii(self) -> tuple[np.ndarray, np.ndarray]:
        """A table of ideal radii and the raw ones that they become, in focal lengths."""
        angle = np.linspace(1e-6, WIDEST, 1000)
        ideal, k = np.tan(angle), self.coefficients
        if self.fisheye:
            raw = angle * polyval(angle**2, (1, *k))
        else:
            raw = ideal * polyval(ideal**2, (1, *k[:2], k[4])) / polyval(ideal**2, (1, *k[5:]))
        slope = np.diff(raw) / np.diff(angle)
        good = (slope > 0.1) & (slope < 10 / np.cos(angle[1:]) ** 2) & (raw[:-1] < self._corner)
        count = 1 + np.count_nonzero(np.logical_and.accumulate(good))
        return ideal[:count], raw[:count]

    @property
    def _corner(self) -> float:
        return 1.05 * float(np.abs(self._normalised(corners(self.size))).max())

    @property
    def _tangential(self) -> complex:
        return 0 if self.fisheye else complex(self.coefficients[3], self.coefficients[2])

    def _decentring(self, z: np.ndarray) -> np.ndarray:
        p, square = self._tangential, z.real**2 + z.imag**2
        reach = self._radii[0][-1] ** 2
        return (2 * p * square + p.conjugate() * (z * z)) * (reach / np.maximum(square, reach))

    def _normalised(self, points: np.ndarray) -> np.ndarray:
        """Pixels as complex numbers, in focal lengths from the axis."""
        points = np.asarray(points)
        z = np.empty(points.shape[:-1], complex)
        z.real, z.imag = ((points[..., i] - self.centre[i]) / self.focal[i] for i in (0, 1))
        return z

    def _pixels(self, z: np.ndarray) -> np.ndarray:
        (fx, fy), (cx, cy) = self.focal, self.centre
        return np.stack([z.real * fx + cx, z.imag * fy + cy], -1)


Lenses = Tuple[Optional[Lens], Optional[Lens]]  # the reference camera's, and the low camera's


def undistorted(points: np.ndarray, lens: Lens | None) -> np.ndarray:
    return lens.undistort(points) if lens else points


def distorted(points: np.ndarray, lens: Lens | None) -> np.ndarray:
    return lens.distort(points) if lens else points


def ideal_homography(homography: np.ndarray, reference_size: Size, lenses: Lenses) -> np.ndarray:
    """The homography between undistorted pixels that one between raw pixels stands for."""
    anchors = _anchors(reference_size)
    targets = undistorted(project(homography, anchors), lenses[1])
    return _through(undistorted(anchors, lenses[0]), targets)


def raw_homography(ideal: np.ndarray, reference_size: Size, lenses: Lenses) -> np.ndarray:
    """The reverse of `ideal_homography`."""
    anchors = _anchors(reference_size)
    return _through(anchors, carry(anchors, ideal, *lenses))


def carry(
    points: np.ndarray, ideal: np.ndarray, source: Lens | None, target: Lens | None
) -> np.ndarray:
    """Raw pixels of one camera to those of another, by a homography between undistorted ones."""
    flat = np.asarray(undistorted(points, source), float).reshape(-1, 1, 2)
    return distorted(cv2.perspectiveTransform(flat, ideal).reshape(np.shape(points)), target)


def low_to_reference(
    points: np.ndarray, homography: np.ndarray, reference_size: Size, low_size: Size, lenses: Lenses
) -> np.ndarray:
    """The exact places in the reference of low pixel positions, shaped (..., 2), as float32."""
    reference, low = lenses
    lenses = reference and reference.resized(reference_size), low and low.resized(low_size)
    ideal = ideal_homography(homography, reference_size, lenses)
    return carry(points, np.linalg.pinv(ideal), lenses[1], lenses[0]).astype(np.float32)


def _anchors(size: Size) -> np.ndarray:
    return centre(size) + ANCHORS * (corners(size) - centre(size))


def _through(sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
    return cv2.getPerspectiveTransform(sources.astype(np.float32), targets.astype(np.float32))
