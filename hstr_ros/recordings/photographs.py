"""Image files, read as a viewer shows them and written with their date and position."""

from __future__ import annotations

import datetime
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from hstr_ros.errors import HstrError
from hstr_ros.recordings.decode import decompress
from hstr_ros.recordings.levels import Levels

FRAME_SUFFIXES = (".jpg", ".jpeg", ".png", ".tif", ".tiff", ".bmp", ".ppm", ".pgm")
JPEG_QUALITY = 95
# EXIF tags
_ORIENTATION, _DETAILS, _POSITION, _TAKEN, _TAKEN_FRACTION = 274, 34665, 34853, 36867, 37521
_MAKE_MODEL_DATE_CREDIT = 271, 272, 306, 315, 33432
_OUTDATED = 37500, 40962, 40963, 40965, 41486, 41487  # the maker's note, pixel counts and a pointer


def read_image(path: Path, levels: Levels | None = None) -> np.ndarray:
    """The upright picture, in 8-bit BGR. The frames of one camera share their `levels`."""
    try:
        image = decompress(path.read_bytes(), levels=levels)
    except HstrError as error:
        raise HstrError(f"{path}: {error}") from None
    with _open(path) as file:
        # OpenCV has already turned a TIFF.
        orientation = 1 if file.format == "TIFF" else file.getexif().get(_ORIENTATION, 1)
    rows = -1 if orientation in (3, 4, 6, 7) else 1
    columns = -1 if orientation in (2, 3, 7, 8) else 1
    image = image[::rows, ::columns]
    return np.ascontiguousarray(image.swapaxes(0, 1) if orientation in (5, 6, 7, 8) else image)


def time_taken(path: Path) -> float | None:
    """The EXIF time in seconds, on the camera's own clock."""
    with suppress(OSError, KeyError, TypeError, ValueError), _open(path) as file:
        details = file.getexif().get_ifd(_DETAILS)
        taken = datetime.datetime.strptime(details[_TAKEN].strip("\0 "), "%Y:%m:%d %H:%M:%S")
        fraction = float("0." + str(details.get(_TAKEN_FRACTION, 0)).strip("\0 "))
        return taken.replace(tzinfo=datetime.timezone.utc).timestamp() + fraction
    return None


def write_image(path: Path, image: np.ndarray, original: Path) -> None:
    """Write an upright picture with the camera, date, position and colour profile of `original`."""
    exif = Image.Exif()
    with _open(original) as file:
        old, profile = file.getexif(), file.info.get("icc_profile") if file.mode == "RGB" else None
        exif.update({tag: old[tag] for tag in _MAKE_MODEL_DATE_CREDIT if tag in old})
        for group in _DETAILS, _POSITION:
            if tags := {k: v for k, v in old.get_ifd(group).items() if k not in _OUTDATED}:
                exif[group] = tags
    options: Any = {"quality": JPEG_QUALITY} if path.suffix.lower() in (".jpg", ".jpeg") else {}
    Image.fromarray(image[..., ::-1]).save(
        path, exif=exif.tobytes(), icc_profile=profile, compress_level=1, **options
    )


def _open(path: Path) -> Image.Image:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about a damaged EXIF block
        return Image.open(path)
