"""Leaving out detections of unwanted classes, and those in masked places such as propellers."""

from __future__ import annotations

import difflib
from pathlib import Path
from typing import Collection, Sequence

import cv2
import numpy as np
from PIL import Image

from hstr_ros.core.images import Size
from hstr_ros.errors import HstrError
from hstr_ros.perception.detections import Detections

MASK_SIDE = 512  # of the copy that is kept
MASK_REMEDY = "give a picture of the camera's view: black where to ignore, and white elsewhere"


class DetectionFilter:
    """`keep` names the wanted classes, out of those `known`; empty for all.

    `mask` is an image file, which is stretched over the frame. A box that is half black is dropped.
    """

    def __init__(
        self, keep: Sequence[str] = (), mask: str | Path | None = None, known: Collection[str] = ()
    ) -> None:
        self._keep = {name.strip().lower() for name in ([keep] if isinstance(keep, str) else keep)}
        names = [name.lower() for name in known]
        for name in sorted(self._keep):
            if not (name in names if names else name.isdecimal()):
                choices = difflib.get_close_matches(name, names, 5, 0) or ["the class numbers"]
                raise HstrError(f"the detector has no class {name!r}: try {', '.join(choices)}")
        self._open_area = cv2.integral(_read_mask(Path(mask).expanduser())) if mask else None

    def apply(self, found: Detections, size: Size) -> Detections:
        if self._keep:
            found = found[np.array([label.lower() in self._keep for label in found.labels], bool)]
        if self._open_area is None:
            return found
        boxes, sums = found.moved(MASK_SIDE / np.array(size)).boxes, self._open_area
        left, top = np.clip(boxes[:, :2], 0, MASK_SIDE - 1).astype(int).T
        right, bottom = np.clip(boxes[:, :2] + boxes[:, 2:] + 1, 1, MASK_SIDE).astype(int).T
        open_area = sums[bottom, right] - sums[top, right] - sums[bottom, left] + sums[top, left]
        return found[2 * open_area > (right - left) * (bottom - top)]


def _read_mask(path: Path) -> np.ndarray:
    """1 where detections count. What is transparent counts as white."""
    try:
        with Image.open(path) as file:
            painted = file.convert("RGBA").resize((MASK_SIDE, MASK_SIDE))
    except (OSError, Image.DecompressionBombError) as error:
        raise HstrError(f"cannot read the mask {path} ({error}): {MASK_REMEDY}") from None
    grey = Image.alpha_composite(Image.new("RGBA", painted.size, "white"), painted).convert("L")
    mask = (np.array(grey) > 127).astype(np.uint8)
    if not mask.any():
        raise HstrError(f"the mask {path} is all dark, and would hide everything: {MASK_REMEDY}")
    return mask
