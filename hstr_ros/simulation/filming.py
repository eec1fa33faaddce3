"""What each camera of a simulated rig sees of a sharp frame."""

from __future__ import annotations

import math

import cv2
import numpy as np

from hstr_ros.core.homography import centre, corners, placement
from hstr_ros.core.images import Size, bicubic, resize_matrix, size_of
from hstr_ros.registration.lens import undistorted
from hstr_ros.simulation.cameras import SimulatedCamera
from hstr_ros.simulation.motion import MovingView
from hstr_ros.simulation.sensor import Sensor, resize, smear
from hstr_ros.simulation.settings import RigSettings

HILLS = 1.3, 0.9  # across and down the view, for parallax
STREAK_ANGLE = math.radians(30)


def crop_to_shape(frame: np.ndarray, size: Size, scale: int) -> np.ndarray:
    """The frame's middle, in the shape of `size`. A few spare pixels are cut, not resampled."""
    width, height = size_of(frame)
    factor = min(width / size[0], height / size[1])
    if 0 <= width - size[0] < scale and 0 <= height - size[1] < scale:
        factor = 1
    across, down = (max(round(side * factor), 1) for side in size)
    left, top = (width - across) // 2, (height - down) // 2
    return frame[top : top + down, left : left + across]


def film_low(
    rig: RigSettings, view: MovingView, camera: SimulatedCamera, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The truth, which is distorted and shaken like the low camera but sharp, and the low frame.

    `camera` is the truth's.
    """
    size, readout = camera.size, rig.rolling_shutter / rig.scale  # it has fewer rows to read
    truth = light = resize(_light(rig, view, camera, readout), size)
    if rig.exposure:
        light = resize(_light(rig, view, camera, readout, rig.exposure), size)
    if rig.ring or rig.streak:
        light = smear(light, rig.streak, STREAK_ANGLE, rig.ring)
    size = size[0] // rig.scale, size[1] // rig.scale
    if rig.aligned:
        return truth, Sensor(sharpen=rig.sharpen)(bicubic(light, size), size, rng)
    return truth, Sensor(rig.blur, noise=rig.noise, sharpen=rig.sharpen)(light, size, rng)


def film_reference(
    rig: RigSettings,
    view: MovingView,
    camera: SimulatedCamera,
    lag: float,
    rng: np.random.Generator,
) -> np.ndarray:
    """Its shutter opens `lag` seconds after the low camera's."""
    light = _light(rig, view, camera, rig.rolling_shutter, rig.exposure, lag, rig.parallax)
    gains = tuple(1 + rig.colour * np.array(camera.cast))
    sensor = Sensor() if rig.aligned else Sensor(0, gains, 1 + rig.colour, rig.noise)
    return sensor(light, camera.size, rng)


def _light(
    rig: RigSettings,
    view: MovingView,
    camera: SimulatedCamera,
    readout: float,
    exposure: float = 0,
    lag: float = 0,
    parallax: float = 0,
) -> np.ndarray:
    """The light on a camera's sensor, at the source's resolution so that it stays sharp."""
    size, image = camera.view, view.image
    pixel = image.shape[1] / size[0]  # of the output, in the source's pixels
    factor = max(pixel, 1) / camera.resolution
    fine = round(camera.size[0] * factor), round(camera.size[1] * factor)
    pose = _fit_to_footage(size, rig.distortion) @ camera.pose(view.time + lag)
    to_image = resize_matrix(size, size_of(image)) @ pose
    if not (lag or readout or parallax or exposure or rig.vibration or camera.distortion):
        if np.allclose(to_image, resize_matrix(camera.size, size_of(image)), 0, 1e-6):
            return image
        matrix = (to_image @ resize_matrix(fine, camera.size))[:2]
        flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(image, matrix, fine, flags=flags, borderMode=cv2.BORDER_REFLECT)
    grid = cv2.transform(camera.grid(fine), to_image[:2])
    if parallax:
        hills = np.cos(2 * np.pi * (grid / size_of(image) - 0.5) * HILLS).prod(-1)
        grid[..., 0] += parallax * pixel / 2 * hills
    delays = lag + readout * np.linspace(-0.5, 0.5, fine[1])
    return view.film(grid, delays, exposure, rig.vibration * pixel)


def _fit_to_footage(size: Size, distortion: float) -> np.ndarray:
    """Barrel distortion widens the view, so shrink it to what the footage shows."""
    corner = corners(size)[0]
    ideal = undistorted(corner, SimulatedCamera(size, size, 1, distortion).lens)
    ratio = math.dist(corner, centre(size)) / math.dist(ideal, centre(size))
    return placement(size, min(ratio, 1), 0, centre(size))
