"""Pictures that give the low frame back, to within its noise, when seen through its blur."""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from hstr_ros.core import optics
from hstr_ros.core.frames import CameraFrame
from hstr_ros.core.noise import Noise
from hstr_ros.kernels.operators import CPU, Array, Operators
from hstr_ros.runners.trust import Warped, as_seen, tolerance

_MARGIN = 1.25


def upscale(low: CameraFrame, scale: int, blur: float, ops: Operators = CPU) -> Array:
    """The low frame alone, enlarged and with its blur undone as far as its noise allows."""
    return ops.enlarge(_deblur(low.image.astype(np.float32), low.noise, scale, blur, ops), scale)


def with_detail(low: CameraFrame, warped: Warped, scale: int, blur: float, ops: Operators) -> Array:
    """That upscale, plus what the reference has beyond its own: the low camera sees none of it."""
    ours, theirs = (
        _deblur(x, warped.noise, scale, blur, ops) for x in (warped.weighed.denoised, warped.seen)
    )
    return ops.add_detail(ours, warped.picture, theirs, warped.weighed.mask)


def back_project(
    picture: Array, low: CameraFrame, blur: float, noise: Noise | None, ops: Operators = CPU
) -> Array:
    """Correct any picture by the part of its residual that noise does not explain.

    `noise` is what a reference has shown of it. Without that, the low frame's own measure serves.
    """
    scale = len(picture) // len(low.grey)
    seen = as_seen(picture, scale, blur, ops)
    # The measure that a reference gives errs low, and the frame's own errs high.
    variances = (_MARGIN * noise.luma, _MARGIN * noise.chroma) if noise else low.noise[:2]
    comparison = ops.compare(low.image, seen)
    wanted = comparison.weigh(tolerance(variances, (0, 0)), *_still(low.grey.shape)).denoised
    correction = _deblur(wanted - seen, noise or low.noise, scale, blur, ops)
    return ops.enlarge(correction, scale, onto=picture)


@lru_cache(maxsize=1)
def _still(shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """No flow, and a reach of everywhere."""
    return np.zeros((2, *shape), np.float32), np.ones(shape, np.float32)


def _deblur(image: Array, noise: Noise, scale: int, blur: float, ops: Operators) -> Array:
    return ops.blur(image, optics.inverse_taps(blur, scale, noise.ratio))
