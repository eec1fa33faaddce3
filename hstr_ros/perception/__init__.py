"""Finding and following objects in a stream of images."""

from hstr_ros.perception.camera_motion import CameraMotion
from hstr_ros.perception.detections import Detections
from hstr_ros.perception.pipeline import Detector, Pipeline, open_detector
from hstr_ros.perception.tracker import Tracker

__all__ = ["CameraMotion", "Detections", "Detector", "Pipeline", "Tracker", "open_detector"]
