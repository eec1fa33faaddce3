"""Run a recording through a Fuser, as the live node would but with no frame dropped."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Iterable, Iterator, NamedTuple

import numpy as np

from hstr_ros.fusion.lookahead import LookAhead
from hstr_ros.recordings.rig import Shot

if TYPE_CHECKING:
    from hstr_ros.fusion.fuser import Frame, Fuser


class Picture(NamedTuple):
    """One frame from one camera."""

    camera: str | None  # a reference camera's name, or None for the low camera
    stamp: float
    image: np.ndarray
    origin: Any = None  # whatever the source knows besides: a Shot, or a bag's Origin


def rig_pictures(shots: Iterable[Shot]) -> Iterator[Picture]:
    for shot in shots:
        for each in shot.arrived:
            yield Picture(each.camera, each.stamp, each.image, shot)
        yield Picture(None, shot.stamp, shot.low, shot)


def fuse_pictures(
    pictures: Iterable[Picture], fuser: Fuser, max_delay: float
) -> Iterator[tuple[Picture, Frame]]:
    """Yield each low picture with its fused Frame, in order.

    A low picture waits up to `max_delay` seconds of stamps for a later reference.
    """
    waiting: LookAhead[Picture] = LookAhead(max_delay)
    for picture in pictures:
        if picture.camera is None:
            waiting.add_low(picture.stamp, picture)
        else:
            fuser.add_reference(picture.image, picture.stamp, camera=picture.camera)
            waiting.add_reference(picture.stamp)
        yield from _fuse_in_turn(waiting.ready(), fuser)
    yield from _fuse_in_turn(waiting.flush(), fuser)


def _fuse_in_turn(lows: list[Picture], fuser: Fuser) -> Iterator[tuple[Picture, Frame]]:
    for index, low in enumerate(lows):
        upcoming = [(later.image, later.stamp) for later in lows[index + 1 :]]
        yield low, fuser.fuse(low.image, low.stamp, upcoming)
