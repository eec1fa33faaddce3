"""From the cameras' pictures to fused frames, for the node and the commands alike."""

from __future__ import annotations

from collections import deque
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
    origin: Any = None  # whatever the source knows besides: a Shot, a bag's Origin or a ROS header
    arrival: float | None = None  # seconds, on the recorder's clock
    lens: Lens | None = None


class FusionPipeline:
    """Pictures in as they arrive, and frames out: the stamp filter, look-ahead and a Fuser.

    A low picture waits up to `max_delay` seconds of stamps for a later reference. Adding a picture
    only queues it. The work is done by `advance` and `fuse`, or by `frames`, which calls both.
    """

    def __init__(self, fuser: Fuser, max_delay: float = 0) -> None:
        self.fuser, self.timeline = fuser, Timeline(max_delay)
        self.epoch = 0  # that the Fuser is in
        self._due: deque[tuple[Entry, list[Entry]]] = deque()  # each with those released after it
        self._lenses: dict[str | None, Lens | None] = {}
        self._homographies: dict[str, tuple[np.ndarray, float]] = {}  # each camera's last

    @property
    def pending(self) -> bool:
        """Whether there is work to do without another picture."""
        return bool(self._due)

    def add(self, picture: Picture) -> None:
        arrival = picture.stamp if picture.arrival is None else picture.arrival
        self._queue(self.timeline.add(picture.camera, picture.stamp, arrival, picture))

    def flush(self) -> None:
        """Stop waiting for later references."""
        self._queue(self.timeline.flush())

    def set_homography(self, matrix: np.ndarray, stamp: float, camera: str) -> None:
        """It outlasts an epoch, since a fixed rig's may be published only once."""
        time = self.timeline.time_of(camera, stamp)
        self.fuser.set_homography(matrix, time, camera)
        self._homographies[camera] = matrix, time

    def frames(self) -> Iterator[tuple[Picture, Frame]]:
        """Each low picture that is due, with its frame."""
        while self.advance():
            yield self.fuse()

    def advance(self) -> bool:
        """Give the Fuser the references that are due. True if a low picture is due after them."""
        while self._due:
            entry = self._due[0][0]
            if entry.epoch != self.epoch:
                self._start_epoch(entry.epoch)
            if entry.camera is None:
                return True
            self._due.popleft()
            self.use_reference(entry)
        return False

    def fuse(self) -> tuple[Picture, Frame]:
        """Fuse the low picture that `advance` has reached."""
        fuser, (low, later) = self.fuser, self._due.popleft()
        if low.invalid:
            view = fuser.scale, fuser.roi, fuser.max_output
            return low.item, upscale(low.item.image, *view, low.invalid)
        return low.item, self._fuse(low, later)

    def use_reference(self, reference: Entry) -> None:
        """Give the Fuser a reference at once, past the queue."""
        picture = reference.item
        self._set_lens(picture)
        self.fuser.add_reference(picture.image, reference.time, picture.camera, copy=False)
        self.timeline.offsets[picture.camera] = self.fuser.clock_offset(picture.camera)

    def _queue(self, entries: list[Entry]) -> None:
        self._due.extend((entry, entries[index + 1 :]) for index, entry in enumerate(entries))

    def _start_epoch(self, epoch: int) -> None:
        self.epoch = epoch
        self.fuser.reset()
        for camera, (matrix, time) in self._homographies.items():
            self.fuser.set_homography(matrix, time, camera)

    def _fuse(self, low: Entry, later: list[Entry]) -> Frame:
        self._set_lens(low.item)
        lows = (each for each in later if each.camera is None and not each.invalid)
        upcoming = [(each.item.image, each.time) for each in lows if each.epoch == low.epoch]
        frame = self.fuser.fuse(low.item.image, low.time, upcoming)
        offsets = self.timeline.offsets
        offsets.update((camera, self.fuser.clock_offset(camera)) for camera in list(offsets))
        return frame

    def _set_lens(self, picture: Picture) -> None:
        """A lens that the caller set on the Fuser is kept for as long as pictures bring none."""
        if picture.lens != self._lenses.get(picture.camera):
            self._lenses[picture.camera] = picture.lens
            self.fuser.set_lens(picture.lens, picture.camera)


def upscale(
    low: np.ndarray,
    scale: int,
    roi: Window | None,
    max_output: Size | None,
    reason: str,
    failed: bool = False,
) -> Frame:
    """What a Fuser with these settings would show, but with no model."""
    view = View.choose(size_of(low), roi, max_output, scale)
    return Frame(view.plain(as_low(low, 0)), False, None, 0.0, reason, view.window, failed)


def fuse_pictures(
    pictures: Iterable[Picture], fuser: Fuser, max_delay: float
) -> Iterator[tuple[Picture, Frame]]:
    """Each low picture of a recording with its frame, in order and with none dropped."""
    pipeline = FusionPipeline(fuser, max_delay)
    for picture in pictures:
        pipeline.add(picture)
        yield from pipeline.frames()
    pipeline.flush()
    yield from pipeline.frames()
