"""To and from the Homography message."""

from __future__ import annotations

import numpy as np

from hstr_ros.core.images import Size, resize_matrix, size_of
from hstr_ros.errors import HstrError
from hstr_ros.fusion.pipeline import Picture
from hstr_ros.msg import Homography
from hstr_ros.registration import Registration


def to_message(found: Registration, reference: Picture, low: Picture) -> Homography:
    message = Homography(
        header=reference.origin,
        matrix=found.homography.ravel().tolist(),
        quality=float(found.quality),
        stale=bool(found.stale),
    )
    message.reference_width, message.reference_height = size_of(reference.image)
    message.low_width, message.low_height = size_of(low.image)
    return message


def to_matrix(message: Homography, reference_size: Size, low_size: Size) -> np.ndarray:
    """The matrix for images of these sizes, which need not be those it was found at."""
    source = message.reference_width, message.reference_height
    target = message.low_width, message.low_height
    if not all(source + target):
        raise HstrError("it has no image sizes: fill in both widths and both heights")
    return resized(np.reshape(message.matrix, (3, 3)), source, target, reference_size, low_size)


def resized(
    matrix: np.ndarray, source: Size, target: Size, reference: Size, low: Size
) -> np.ndarray:
    return resize_matrix(target, low) @ matrix @ resize_matrix(reference, source)
