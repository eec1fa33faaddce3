"""Run a recording through a Fuser, as the live node would but with no frame dropped."""

from __future__ import annotations

from typing import Any, Iterable, Iterator, NamedTuple

import numpy as np

from hstr_ros.core.images import Size, Window, size_of
from hstr_ros.fusion.arguments import as_low
from hstr_ros.fusion.fuser import Frame, Fuser
from hstr_ros.fusion.timeline import Entry, Timeline
from hstr_ros.fusion.view import View
from hstr_ros.registration.lens import Lens


class Picture(NamedTuple):
    """One frame from one camera. Its image must stay as it is, since no copy is made."""

    camera: str | None  # a reference camera's name, or None for the low camera
    stamp: float
    image: np.ndarray
    origin: Any = None  # whatever the source knows besides: a Shot, or a bag's Origin
    arrival: float | None = None  # seconds, on the recorder's clock
    lens: Lens | None = None


class Player:
    """Puts a Timeline's entries, whose items are Pictures, through a Fuser. The node does too."""

    def __init__(self, fuser: Fuser, timeline: Timeline) -> None:
        self.fuser, self._offsets = fuser, timeline.offsets
        self.lap: int | None = None
        self._lenses: dict[str | None, Lens | None] = {}

    def enter(self, lap: int) -> None:
        if self.lap not in (None, lap):
            self.fuser.reset()
        self.lap = lap

    def add_reference(self, entry: Entry) -> None:
        self.enter(entry.lap)
        picture = entry.item
        self._set_lens(picture)
        self.fuser.add_reference(picture.image, entry.time, picture.camera, copy=False)
        self._offsets[picture.camera] = self.fuser.clock_offset(picture.camera)

    def fuse(self, entry: Entry, later: Iterable[Entry] = ()) -> Frame:
        """`later` has the entries that are due after this one."""
        self.enter(entry.lap)
        fuser, image = self.fuser, entry.item.image
        if entry.doubt:
            return upscale(image, fuser.scale, fuser.roi, fuser.max_output, entry.doubt)
        self._set_lens(entry.item)
        lows = (each for each in later if each.camera is None and not each.doubt)
        upcoming = [(each.item.image, each.time) for each in lows if each.lap == entry.lap]
        frame = fuser.fuse(image, entry.time, upcoming)
        self._offsets.update((name, fuser.clock_offset(name)) for name in list(self._offsets))
        return frame

    def _set_lens(self, picture: Picture) -> None:
        """A caller's own lens stands for as long as the pictures bring none."""
        if picture.lens != self._lenses.get(picture.camera):
            self._lenses[picture.camera] = picture.lens
            self.fuser.set_lens(picture.lens, picture.camera)


def upscale(
    low: np.ndarray, scale: int, roi: Window | None, max_output: Size | None, reason: str
) -> Frame:
    """What a Fuser with these settings would show, but with no model."""
    view = View.choose(size_of(low), roi, max_output, scale)
    return Frame(view.plain(as_low(low, 0)), False, None, 0.0, reason, view.window)


def fuse_pictures(
    pictures: Iterable[Picture], fuser: Fuser, max_delay: float
) -> Iterator[tuple[Picture, Frame]]:
    """Yield each low picture with its fused Frame, in order.

    A low picture waits up to `max_delay` seconds of stamps for a later reference.
    """
    timeline = Timeline(max_delay)
    player = Player(fuser, timeline)
    for picture in pictures:
        arrival = picture.stamp if picture.arrival is None else picture.arrival
        yield from _play(timeline.add(picture.camera, picture.stamp, arrival, picture), player)
    yield from _play(timeline.flush(), player)


def _play(entries: list[Entry], player: Player) -> Iterator[tuple[Picture, Frame]]:
    for index, entry in enumerate(entries):
        if entry.camera is None:
            yield entry.item, player.fuse(entry, entries[index + 1 :])
        else:
            player.add_reference(entry)
