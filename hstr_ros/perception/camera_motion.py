"""How the whole picture moves from one frame to the next."""

from __future__ import annotations

import math

import cv2
import numpy as np

from hstr_ros.core.homography import project
from hstr_ros.core.images import Size, check_image, resize_matrix, size_of
from hstr_ros.perception.reduction import ReducedImage, in_reduced_pixels

FLOW_PIXELS = 150_000  # at most, in the reduced picture in which corners are followed
MIN_SIDE = 32
CORNERS, MIN_CORNERS = 80, 10
MIN_SPREAD = 0.1  # share of the picture that they span, so that no one object passes for the view
TOLERANCE = 0.5  # reduced pixels by which a corner may stray from the fit
STILL = 0.15  # reduced pixels of motion that count as none, so that a fixed camera never drifts
KEY_REACH = 0.04  # share of the width that the view may move before corners are chosen again
_FLOW = {
    "winSize": (17, 17),  # a smaller one slips along crop rows
    "maxLevel": 2,
    "criteria": (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 12, 0.02),
    "flags": cv2.OPTFLOW_USE_INITIAL_FLOW,
}


class CameraMotion:
    """Follows corners from a key frame rather than the last one, so that errors add up slowly."""

    def __init__(self) -> None:
        self._size: Size | None = None
        self._thumbnail: np.ndarray = np.empty(0)

    def update(self, image: np.ndarray | ReducedImage) -> np.ndarray | None:
        """The homography from the last frame's pixels to this one's, or None if it is unknown."""
        if not isinstance(image, ReducedImage):
            check_image(image, "the image")
            image = ReducedImage(image)
        size = image.size
        last_size, self._size = self._size, size
        grey = cv2.cvtColor(image.image, cv2.COLOR_BGR2GRAY)
        grey, factor = ReducedImage(grey, image.factor).within(FLOW_PIXELS)
        if min(grey.shape) < MIN_SIDE:
            self._size = None
            return None
        thumbnail = cv2.pyrDown(cv2.pyrDown(grey)).astype(np.float32)
        if size == last_size:
            # The flow's pyramid reaches some way by itself; correlation finds a larger jump.
            step = self._follow(grey, np.zeros(2))
            if step is None:
                step = self._follow(grey, 4 * _jump(self._thumbnail, thumbnail))
        else:
            step = None
        self._thumbnail = thumbnail
        if step is None:
            self._choose_key(grey)
            return resize_matrix(last_size, size) if last_size and last_size != size else None
        return in_reduced_pixels(step, 1 / factor)

    def _choose_key(self, grey: np.ndarray) -> None:
        self._key, self._pose = grey, np.eye(3)  # from the key's pixels to the last frame's
        half = cv2.pyrDown(grey)
        spacing = 0.75 * math.sqrt(half.size / CORNERS)
        corners = cv2.goodFeaturesToTrack(half, CORNERS, 1e-4, spacing)
        self._corners = np.empty((0, 2), np.float32) if corners is None else 2 * corners[:, 0]

    def _follow(self, grey: np.ndarray, jump: np.ndarray) -> np.ndarray | None:
        if len(self._corners) < MIN_CORNERS:
            return None
        guess = (project(self._pose, self._corners) + jump).astype(np.float32)
        key = self._key
        gain = (cv2.mean(grey)[0] + 1) / (cv2.mean(key)[0] + 1)
        if abs(gain - 1) > 0.04:  # the exposure has changed
            key = cv2.convertScaleAbs(key, alpha=gain)
        found, seen, _ = cv2.calcOpticalFlowPyrLK(key, grey, self._corners, guess, **_FLOW)  # type: ignore[call-overload]
        before, after = self._corners[seen[:, 0] > 0], found[seen[:, 0] > 0]
        if len(before) < MIN_CORNERS:
            return None
        if np.median(np.linalg.norm(after - before, axis=1)) < STILL:
            after = before
        pose, fits = cv2.findHomography(before, after, cv2.RANSAC, TOLERANCE, maxIters=200)
        if pose is None or fits.sum() < max(MIN_CORNERS, 0.3 * len(before)):
            return None
        agreeing = before[fits[:, 0] > 0]
        spread = cv2.contourArea(cv2.convexHull(agreeing)) / grey.size
        if spread < MIN_SPREAD or not 0.25 < np.linalg.det(pose) < 4:
            return None
        moved = np.linalg.norm(project(pose, agreeing) - agreeing, axis=1)
        pose = pose if moved.max() > 1e-3 else np.eye(3)
        step, self._pose = pose @ np.linalg.inv(self._pose), pose
        if moved.max() > KEY_REACH * grey.shape[1] or len(agreeing) < 0.6 * len(self._corners):
            self._choose_key(grey)
        return step


def _jump(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    window = cv2.createHanningWindow(size_of(after), cv2.CV_32F)
    shift, _ = cv2.phaseCorrelate(*((x - x.mean()) * window for x in (before, after)))
    return np.nan_to_num(shift, posinf=0, neginf=0)
