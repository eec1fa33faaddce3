"""Choosing a detector, and running it with a tracker."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Protocol, Sequence

import numpy as np

from hstr_ros.core.images import check_image
from hstr_ros.errors import HstrError
from hstr_ros.perception.camera_motion import CameraMotion
from hstr_ros.perception.detections import Detections
from hstr_ros.perception.follower import Follower
from hstr_ros.perception.interval import FrameInterval
from hstr_ros.perception.motion_detector import MotionDetector
from hstr_ros.perception.reduction import ReducedImage
from hstr_ros.perception.tracker import Tracker


class Detector(Protocol):
    @property
    def note(self) -> str:
        """What it is and what runs it, for the log."""

    def detect(self, image: np.ndarray, stamp: float) -> Detections: ...


def open_detector(
    path: str | Path | None = None,
    keep: Sequence[str] = (),
    mask: str | Path | None = None,
    **settings: Any,
) -> Detector:
    """An ONNX file's detector, with `OnnxDetector`'s settings, or else the motion detector.

    `keep` and `mask` are `DetectionFilter`'s. The motion detector remembers its stream, so each
    stream needs its own. An ONNX one does not.
    """
    if not path:
        return MotionDetector(keep=keep, mask=mask)
    from hstr_ros.perception.onnx_detector import OnnxDetector

    return OnnxDetector(Path(path).expanduser(), keep=keep, mask=mask, **settings)


class Pipeline:
    """A detector and a tracker on one stream. Boxes are x, y, width and height, in pixels.

    The detector sees every Nth frame, or none if `detect_every` is 0. In the frames between,
    objects are followed by their appearance. The same frames always give the same tracks.
    """

    def __init__(
        self,
        detector: Detector | None = None,
        tracker: Tracker | None = None,
        detect_every: int = 1,
    ) -> None:
        if detect_every < 0:
            raise HstrError(f"detect_every is {detect_every}: give a number of frames, or 0")
        self.detector, self.detect_every = detector or MotionDetector(), detect_every
        self.tracker = Tracker() if tracker is None else tracker
        self.follower: Follower | None = None
        self._camera, self._interval = CameraMotion(), FrameInterval()
        self._frames = 0
        self._wanted: Sequence[float] | None = None

    def follow(self, box: Sequence[float]) -> None:
        """Lock onto what the next frame has in this box. It joins the tracks, with a new id."""
        self._wanted = box

    def process(self, image: np.ndarray, stamp: float) -> tuple[Detections, Detections]:
        """The frame's detections, and its tracks, which carry ids."""
        check_image(image, "the image")
        self._interval.step(stamp)
        if self._wanted is not None:
            box, self._wanted = self._wanted, None
            self.follower = Follower(image, box, int(self.tracker.new_ids(1)[0]))
        every = self.detect_every
        picture = ReducedImage(image).within() if every else ReducedImage(image)
        due = every and self._frames % every == 0
        self._frames += 1
        found = tracks = self.detector.detect(image, stamp) if due else Detections.of()
        if every == 1 and isinstance(self.detector, MotionDetector):
            motion = self.detector.motion
        else:
            motion = self._camera.update(picture)
        if due:
            self.tracker.detector_period = every * self._interval.period
            tracks = self.tracker.update(found, stamp, motion, picture)
        elif every:
            tracks = self.tracker.follow(picture, stamp, motion)
        if self.follower:
            self.follower.update(image, stamp, motion)
            tracks = self.follower.among(tracks)
        return found, tracks
