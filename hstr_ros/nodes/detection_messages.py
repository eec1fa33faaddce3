"""Detections to and from vision_msgs."""

from __future__ import annotations

import numpy as np
from std_msgs.msg import Header

from hstr_ros.errors import HstrError
from hstr_ros.perception import Detections

try:
    from vision_msgs.msg import Detection2D, Detection2DArray, ObjectHypothesisWithPose
except ImportError:
    raise HstrError(
        "vision_msgs is missing: install ros-$ROS_DISTRO-vision-msgs, "
        "or launch with detection:=false tracking:=false"
    ) from None


def to_message(header: Header, found: Detections) -> Detection2DArray:
    message = Detection2DArray(header=header)
    rows = found.centres.tolist(), found.boxes[:, 2:].tolist(), found.scores.tolist(), found.labels
    for centre, size, score, label in zip(*rows):
        result = ObjectHypothesisWithPose()
        result.hypothesis.class_id, result.hypothesis.score = label, score
        detection = Detection2D(header=header, results=[result])
        box = detection.bbox
        box.center.position.x, box.center.position.y = centre
        box.size_x, box.size_y = size
        message.detections.append(detection)
    return message


def with_ids(
    message: Detection2DArray, found: Detections, tracks: Detections, rows: np.ndarray
) -> Detection2DArray:
    """The tracks as those rows of the message, so that all else a detector said is passed on."""
    answer = Detection2DArray(header=message.header)
    mended = (tracks.boxes != found.boxes[rows]).any(1) | (np.bincount(rows)[rows] > 1)
    for index, row in enumerate(rows.tolist()):
        detection = message.detections[row]
        if mended[index]:
            (own,) = to_message(detection.header, tracks[[index]]).detections
            own.results, detection = detection.results, own
        detection.id = str(tracks.ids[index])
        answer.detections.append(detection)
    return answer


def from_message(message: Detection2DArray) -> Detections:
    """One row for each detection, with its likeliest class."""
    boxes, labels = [], []
    for detection in message.detections:
        box, centre = detection.bbox, detection.bbox.center.position
        boxes.append((centre.x - box.size_x / 2, centre.y - box.size_y / 2, box.size_x, box.size_y))
        best = max(detection.results, key=lambda result: result.hypothesis.score, default=None)
        labels.append(best.hypothesis.class_id if best else "")
    return Detections.of(boxes, labels=labels)
