"""Pictures that give the low frame back, to within its noise, when seen through its blur."""

from __future__ import annotations

import numpy as np

from hstr_ros.core import optics
from hstr_ros.core.frames import CameraFrame
from hstr_ros.core.noise import Noise
from hstr_ros.kernels import composite, filters
from hstr_ros.kernels.compare import Comparison
from hstr_ros.runners.trust import Warped, as_seen, tolerance

_MARGIN = 1.25


def upscale(low: CameraFrame, scale: int, blur: float) -> np.ndarray:
    """The low frame alone, enlarged and with its blur undone as far as its noise allows."""
    return composite.enlarge(_deblur(low.image.astype(np.float32), low.noise, scale, blur), scale)


def with_detail(low: CameraFrame, warped: Warped, scale: int, blur: float) -> np.ndarray:
    """That upscale, plus what the reference has beyond its own: the low camera sees none of it."""
    ours, theirs = (
        _deblur(x, warped.noise, scale, blur) for x in (warped.weighed.denoised, warped.seen)
    )
    return composite.add_detail(ours, warped.picture, theirs, warped.weighed.mask)


def back_project(
    picture: np.ndarray, low: CameraFrame, blur: float, noise: Noise | None
) -> np.ndarray:
    """Correct any picture by the part of its residual that noise does not explain.

    `noise` is what a reference has shown of it. Without that, the low frame's own measure serves.
    """
    scale, shape = len(picture) // len(low.grey), low.grey.shape
    seen = as_seen(picture, scale, blur)
    still, everywhere = np.zeros((2, *shape), np.float32), np.ones(shape, np.float32)
    # The measure that a reference gives errs low, and the frame's own errs high.
    variances = (_MARGIN * noise.luma, _MARGIN * noise.chroma) if noise else low.noise[:2]
    wanted = (
        Comparison(low.image, seen).weigh(tolerance(variances, (0, 0)), still, everywhere).denoised
    )
    return composite.enlarge(
        _deblur(wanted - seen, noise or low.noise, scale, blur), scale, onto=picture
    )


def _deblur(image: np.ndarray, noise: Noise, scale: int, blur: float) -> np.ndarray:
    return filters.blur(image, optics.inverse_taps(blur, scale, noise.ratio))
