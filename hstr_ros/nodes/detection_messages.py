"""Detections to and from vision_msgs."""

from __future__ import annotations

from typing import Any, Mapping

import numpy as np
from std_msgs.msg import Header

from hstr_ros.errors import HstrError
from hstr_ros.perception import Detections
from hstr_ros.perception.bearings import Bearings

try:
    from vision_msgs.msg import Detection2D, Detection2DArray, ObjectHypothesisWithPose
except ImportError:
    raise HstrError(
        "vision_msgs is missing: install ros-$ROS_DISTRO-vision-msgs, "
        "or launch with detection:=false tracking:=false"
    ) from None


def to_message(
    header: Header,
    found: Detections,
    rays: Bearings | None = None,
    results: Mapping[int, Any] | None = None,
) -> Detection2DArray:
    """`results` are what a detector said of each id. Its other classes and its pose are kept."""
    message = Detection2DArray(header=header)
    rows = found.centres.tolist(), found.boxes[:, 2:].tolist(), found.ids.tolist()
    for row, (centre, size, number) in enumerate(zip(*rows)):
        best = ObjectHypothesisWithPose()
        best.hypothesis.class_id = found.labels[row]
        best.hypothesis.score = float(found.scores[row])
        given = sorted((results or {}).get(number, ()), key=lambda each: -each.hypothesis.score)
        if given and given[0].pose.pose.position != best.pose.pose.position:
            best.pose = given[0].pose
        elif rays is not None:
            place, turn = best.pose.pose.position, best.pose.pose.orientation
            place.x, place.y, place.z = rays.directions[row].tolist()
            turn.x, turn.y, turn.z, turn.w = rays.orientations[row].tolist()
            best.pose.covariance = rays.covariances[row].ravel()
        detection = Detection2D(header=header, results=[best, *given[1:]], id=str(number or ""))
        box = detection.bbox
        box.center.position.x, box.center.position.y = centre
        box.size_x, box.size_y = size
        message.detections.append(detection)
    return message


def from_message(message: Detection2DArray) -> Detections:
    """One row for each detection, with its likeliest class."""
    boxes, scores, labels = [], [], []
    for detection in message.detections:
        box, centre = detection.bbox, detection.bbox.center.position
        boxes.append((centre.x - box.size_x / 2, centre.y - box.size_y / 2, box.size_x, box.size_y))
        best = max(detection.results, key=lambda result: result.hypothesis.score, default=None)
        scores.append(best.hypothesis.score if best else 0.0)
        labels.append(best.hypothesis.class_id if best else "")
    return Detections.of(boxes, np.nan_to_num(scores), labels)
