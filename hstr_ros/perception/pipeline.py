"""Choosing a detector, and running it with a tracker."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Protocol

import numpy as np

from hstr_ros.perception.camera_motion import CameraMotion
from hstr_ros.perception.detections import Detections
from hstr_ros.perception.motion_detector import MotionDetector
from hstr_ros.perception.tracker import Tracker


class Detector(Protocol):
    @property
    def note(self) -> str:
        """What it is and what runs it, for the log."""

    def detect(self, image: np.ndarray, stamp: float) -> Detections: ...


def open_detector(path: str | Path | None = None, **settings: Any) -> Detector:
    """An ONNX file's detector, with `OnnxDetector`'s settings, or else the motion detector.

    The motion detector remembers its stream, so each stream needs its own. An ONNX one does not.
    """
    if not path:
        return MotionDetector()
    from hstr_ros.perception.onnx_detector import OnnxDetector

    return OnnxDetector(Path(path).expanduser(), **settings)


class Pipeline:
    """A detector and a tracker on one stream, as the two nodes run them."""

    def __init__(self, detector: Detector | None = None, tracker: Tracker | None = None) -> None:
        self.detector, self.tracker = detector or MotionDetector(), tracker or Tracker()
        self._camera = CameraMotion()

    def process(self, image: np.ndarray, stamp: float) -> tuple[Detections, Detections]:
        """The frame's detections, and its tracks, which carry ids."""
        found = self.detector.detect(image, stamp)
        if isinstance(self.detector, MotionDetector):
            motion = self.detector.motion
        else:
            motion = self._camera.update(image)
        return found, self.tracker.update(found, stamp, motion)
