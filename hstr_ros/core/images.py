"""Checks and resampling for 8-bit BGR images. Sizes are (width, height)."""

from __future__ import annotations

from typing import Tuple

import cv2
import numpy as np
from PIL import Image

from hstr_ros.errors import HstrError

Size = Tuple[int, int]
Window = Tuple[int, int, int, int]  # x, y, width and height

MAX_PIXELS = 2 * 7680 * 4320
_THUMBNAIL = 40_000  # pixels


def size_of(image: np.ndarray) -> Size:
    return image.shape[1], image.shape[0]


def check_size(size: Size, name: str) -> None:
    width, height = size
    if width < 1 or height < 1 or width * height > MAX_PIXELS:
        raise HstrError(
            f"{name} is {width}x{height}: use a size from one pixel to "
            f"{MAX_PIXELS // 10**6} megapixels"
        )


def check_image(image: np.ndarray, name: str) -> None:
    if not isinstance(image, np.ndarray):
        raise HstrError(f"{name} is a {type(image).__name__}: pass an 8-bit BGR NumPy array")
    if image.dtype != np.uint8 or image.ndim != 3 or image.shape[2] != 3:
        raise HstrError(
            f"{name} is {image.dtype} with shape {image.shape}: "
            "convert it to 8-bit BGR, shaped (height, width, 3)"
        )
    check_size(size_of(image), name)


def is_grey(image: np.ndarray) -> bool:
    """Whether a BGR image's three channels are equal."""
    parts = image[::16, ::16], image  # the first settles it quickly for most colour images
    pairs = (cv2.split(part) for part in parts)
    return all(np.array_equal(b, g) and np.array_equal(g, r) for b, g, r in pairs)


def without_colour(image: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(cv2.cvtColor(image, cv2.COLOR_BGR2GRAY), cv2.COLOR_GRAY2BGR)


def resize_matrix(source: Size, target: Size) -> np.ndarray:
    """The homography that takes an image's pixel centres to those of its resized copy."""
    x, y = target[0] / source[0], target[1] / source[1]
    return np.array([[x, 0, (x - 1) / 2], [0, y, (y - 1) / 2], [0, 0, 1]])


def cubic_weights(x: np.ndarray, sharpness: float = 0.5) -> np.ndarray:
    """Keys' kernel, at distances of 0 or more. By default it is that of `bicubic`."""
    inner = 1 - x * x * (3 - sharpness - (2 - sharpness) * x)
    return np.where(x < 1, inner, -sharpness * (x - 1) * (x - 2) ** 2 * (x < 2))


def enlarging_weights(scale: int, cubic: bool = True) -> np.ndarray:
    """scale x 5: for each output pixel across a low pixel, the weights of the five nearest."""
    distance = np.abs((np.arange(scale)[:, None] + 0.5) / scale - 0.5 - np.arange(-2, 3))
    return cubic_weights(distance) if cubic else np.maximum(0, 1 - distance)


def bicubic(image: np.ndarray, size: Size) -> np.ndarray:
    """The field's baseline resampler. OpenCV's has another kernel, and aliases when reducing."""
    return np.array(Image.fromarray(image).resize(size, Image.BICUBIC))  # type: ignore[attr-defined]


def to_unit_square(size: Size) -> np.ndarray:
    """The homography from an image's pixels to sampling coordinates, -1 to 1 from edge to edge."""
    x, y = 2 / size[0], 2 / size[1]
    return np.array([[x, 0, x / 2 - 1], [0, y, y / 2 - 1], [0, 0, 1]])


def thumbnail(image: np.ndarray) -> np.ndarray:
    """Halved until it has `_THUMBNAIL` pixels or fewer."""
    while image.shape[0] * image.shape[1] > _THUMBNAIL and min(image.shape[:2]) > 1:
        image = cv2.resize(image, (image.shape[1] // 2, image.shape[0] // 2))
    return image


def erode(mask: np.ndarray, side: int) -> np.ndarray:
    """A boolean or 8-bit mask, less a rim, as 8 bits."""
    return cv2.erode(mask.view(np.uint8), np.ones((side, side), np.uint8))


def sample(image: np.ndarray, points: np.ndarray, method: int = cv2.INTER_LINEAR) -> np.ndarray:
    """The image at each x and y of an H x W x 2 float32 grid. Its edge goes on for ever."""
    return cv2.remap(image, points, None, method, borderMode=cv2.BORDER_REPLICATE)  # type: ignore[call-overload]
