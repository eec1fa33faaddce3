"""The Fuser: low frames and references in, sharp frames out."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Iterable, Sequence

import numpy as np

from hstr_ros.backends import Backend
from hstr_ros.core.frames import SAME_TIME, CameraFrame, History
from hstr_ros.core.images import Size, Window, size_of
from hstr_ros.core.optics import SCALES
from hstr_ros.core.weights import Weights
from hstr_ros.errors import HstrError
from hstr_ros.fusion.arguments import as_low, as_matrix, as_own, as_seconds
from hstr_ros.fusion.backdrop import Backdrop
from hstr_ros.fusion.camera_set import CameraSet
from hstr_ros.fusion.models import Runner, find_weights, open_runner
from hstr_ros.fusion.mosaic import Mosaic
from hstr_ros.fusion.reference import AlignedReference, Reference
from hstr_ros.fusion.rig import Rig
from hstr_ros.fusion.trust import MIN_COVERAGE, is_blank
from hstr_ros.fusion.view import View, checked_max_output, checked_roi, scale_for
from hstr_ros.registration.lens import Lens

AUTO = "auto"
RESTART = 0.5  # seconds by which low stamps must go back to count as a new recording
FROZEN = 0.5  # seconds for which the low camera must repeat a picture to be called frozen


@dataclass(frozen=True, eq=False)
class Frame:
    image: np.ndarray  # 8-bit BGR, `scale` times the window's size unless `max_output` bounds it
    fused: bool  # False for a single-image upscale
    reference_age: float | None  # seconds since the nearest reference used; negative if it is later
    coverage: float  # the share of the frame that took detail from a reference
    reason: str = ""  # why it is not fused
    window: Window = (0, 0, 0, 0)  # the part of the low frame that it shows
    failed: bool = False  # the backend failed, so this is a fallback

    @property
    def confidence(self) -> np.ndarray:
        return np.full(self.window[:1:-1], round(255 * self.coverage), np.uint8)


class Fuser:
    """Fuses each low frame with the cached references nearest to it in time.

    Images are 8-bit BGR arrays, and stamps are seconds. References more than `max_age` seconds
    from a low frame are not used. Call it from one thread at a time.

    The third frame of a size waits while the model is compiled for it, so that two runs give equal
    pictures. With `live`, that is done in the background.
    """

    def __init__(
        self,
        model: str = "lite",
        weights: str | Path | Weights | None = None,
        backend: str = "auto",
        scale: int | str = 4,
        max_age: float | str = AUTO,
        max_output: Size | None = None,
        roi: Window | None = None,
        rig: Rig | None = None,
        live: bool = False,
        effort: float = 1.0,
    ) -> None:
        self.effort = effort
        if scale not in (*SCALES, AUTO):
            choices = ", ".join(map(str, SCALES))
            raise HstrError(f"scale is {scale!r}: use one of {choices}, or {AUTO}")
        if max_age != AUTO and not float(max_age) > 0:
            raise HstrError(f"max_age is {max_age}: give a positive number of seconds")
        self.max_age, self.max_output, self.roi = max_age, max_output, roi
        self._start, self._scale = rig, max(SCALES)
        self.scale = scale
        self._weights = weights if isinstance(weights, Weights) else find_weights(model, weights)
        self._backend, self._live = backend, live
        self._runners: dict[int, Runner] = {}
        self._lenses: dict[str | None, Lens | None] = {}
        self.reset()
        self._follow_scale()
        self._runner = self._runner_for(self.scale)

    @property
    def scale(self) -> int:
        return self._scale

    @scale.setter
    def scale(self, scale: int | str) -> None:
        self._auto = scale == AUTO
        self._scale = self._scale if self._auto else int(scale)

    @property
    def _age_limit(self) -> float:
        return 2.5 if self.max_age == AUTO else float(self.max_age)

    @property
    def backend(self) -> Backend:
        return self._runner.backend

    @property
    def backend_note(self) -> str:
        """Which backend is running the model, and why."""
        return self._runner.backend.note

    @property
    def roi(self) -> Window | None:
        """The x, y, width and height of the low frame's part that is fused. None for all of it."""
        return self._roi

    @roi.setter
    def roi(self, roi: Window | None) -> None:
        self._roi = checked_roi(roi)

    @property
    def max_output(self) -> Size | None:
        return self._max_output

    @max_output.setter
    def max_output(self, size: Size | None) -> None:
        self._max_output = checked_max_output(size)

    @property
    def rig(self) -> Rig | None:
        """What is known of the cameras by now, for another Fuser to start from."""
        latest = self._history.latest
        return self._cameras.rig(size_of(latest.image)) if latest else None

    def clock_offset(self, camera: str = "reference") -> float:
        """Seconds by which a camera's stamps are ahead of the low camera's, by their pictures."""
        return self._cameras[camera].clock_offset if camera in self._cameras else 0.0

    def reset(self) -> None:
        """Forget all frames, and all that was learned of the cameras."""
        self._cameras, self._count = CameraSet(self._lenses, self._start), 0
        self._forget_lows()

    def _forget_lows(self) -> None:
        self._history = History()
        self._view: View | None = None
        self._backdrop: Backdrop | None = None
        self._repeats_since = math.inf

    def set_lens(self, lens: Lens | None, camera: str | None = None) -> None:
        """Give a reference camera's distortion, or with no `camera` the low camera's."""
        self._lenses[camera] = lens
        self._cameras.fit_lenses()

    def add_reference(
        self,
        image: np.ndarray,
        stamp: float,
        camera: str = "reference",
        homography: np.ndarray | None = None,
        copy: bool = True,
    ) -> None:
        """Cache a sharp frame. `homography` maps its pixels to low pixels; None has it found.

        Without `copy` the Fuser keeps the array itself, which must then stay as it is.
        """
        image, stamp = as_own(image, "the reference", copy), as_seconds(stamp)
        matrix = None if homography is None else as_matrix(homography)
        self._cameras[camera].add(Reference(image, stamp, self._count), self._history)
        if matrix is not None:
            self._cameras[camera].set_homography(matrix, stamp)

    def set_homography(self, matrix: np.ndarray, stamp: float, camera: str = "reference") -> None:
        """Give the homography of the reference at `stamp`. Others use it for as long as it fits."""
        matrix, stamp = as_matrix(matrix), as_seconds(stamp)
        self._cameras[camera].set_homography(matrix, stamp)

    def fuse(
        self, low: np.ndarray, stamp: float, upcoming: Iterable[tuple[np.ndarray, float]] = ()
    ) -> Frame:
        """The sharp frame for `low`. With no usable reference, a flagged single-image upscale.

        A caller that looks ahead may pass the later low frames it holds, as (image, stamp), in
        `upcoming`. hstrnet works back through them from a later reference.
        """
        whole = as_low(low, stamp)
        view = self._view_of(whole)
        self._remember(whole)
        references = self._cameras.choose(self._history, view, whole.stamp, self._age_limit)
        if self._follow_scale():
            view = self._view_of(whole)
            references = self._cameras.choose(self._history, view, whole.stamp, self._age_limit)
        overshoot = self._cameras.overshoot
        frame = view.of(whole).unsharpened(overshoot)
        self._enter(view, frame)
        self._seen.upcoming = (view.of(as_low(*later)).unsharpened(overshoot) for later in upcoming)
        backdrop, self._backdrop = self._backdrop, None
        if backdrop and not backdrop.low.is_exposed_like(frame):
            backdrop = None
        if view.reduction >= view.scale:
            reason = "max_output leaves no room for more detail than the low frame has"
            return Frame(view.plain(whole), False, None, 0.0, reason, view.window)
        if is_blank(frame.grey):
            return Frame(view.plain(whole), False, None, 0.0, "the low frame is blank", view.window)

        fault = ""
        try:
            fused = self._fuse(references, frame, backdrop)
            if fused:
                return replace(fused, image=view.restore(fused.image, whole), window=view.window)
        except Exception as error:  # each runtime has its own kinds
            fault = self._recover(error, references)
        picture = None
        try:
            if view.reduction == 1:  # alone, the model adds nothing to a frame that it sees reduced
                picture, _ = self._runner.fuse(frame, [], self._cameras.blur, self._seen)
        except Exception as error:
            fault = self._recover(error, ())
        picture = view.plain(whole) if picture is None else picture
        frozen = whole.stamp - self._repeats_since >= FROZEN
        reason = fault or self._cameras.why_unfused(whole.stamp, self._age_limit, frozen)
        return Frame(picture, False, None, 0.0, reason, view.window, bool(fault))

    def _fuse(
        self, references: Sequence[Reference], low: CameraFrame, backdrop: Backdrop | None
    ) -> Frame | None:
        sides = self._merge(references, low, backdrop)
        if sides:
            picture, coverage = self._runner.fuse(low, sides, sides[0].blur, self._seen)
        fused = bool(sides) and coverage >= MIN_COVERAGE
        for reference in references:
            reference.misses = 0 if fused else reference.misses + 1
        if not fused:
            return None
        if self._past.has_gaps:
            self._backdrop = self._runner.backdrop(picture, low)
        return Frame(picture, True, low.stamp - sides[0].stamp, coverage)

    def _recover(self, error: Exception, references: Sequence[Reference]) -> str:
        """Drop what a failed run may have spoilt, and say what went wrong."""
        if isinstance(error, HstrError):
            raise error
        self._view = None
        for reference in references:
            reference.prepared = reference.view = None
        if isinstance(error, FloatingPointError):
            return "the network's result was not finite"
        return f"the backend failed: {' '.join(str(error).split())[:200]}"

    def _runner_for(self, scale: int) -> Runner:
        if scale not in self._runners:
            self._runners[scale] = open_runner(self._weights, self._backend, scale, self._live)
        return self._runners[scale]

    def _follow_scale(self) -> bool:
        """With scale "auto", take that of the densest camera. True if it changed."""
        before = self.scale
        if self._auto:
            self._scale = scale_for(self._cameras.density, before)
        return self.scale != before

    def _view_of(self, low: CameraFrame) -> View:
        return View.choose(size_of(low.image), self._roi, self._max_output, self.scale)

    def _remember(self, low: CameraFrame) -> None:
        last = self._history.latest
        if last and low.stamp < last.stamp - RESTART:
            self._forget_lows()
            for camera in self._cameras.values():
                camera.restart(self._count)
        size = size_of(low.image)
        before = size_of(last.image) if last else self._start.low_size if self._start else size
        if size != before:
            self._forget_lows()
            for camera in self._cameras.values():
                camera.resize_low(before, size)
        repeats = last and np.array_equal(low.grey, last.grey)
        self._repeats_since = min(self._repeats_since, low.stamp) if repeats else math.inf
        self._history.add(low)
        self._count += 1

    def _enter(self, view: View, low: CameraFrame) -> None:
        """Keep the frames that the model has seen, for as long as they are of one window."""
        old, self._view, self._runner = self._view, view, self._runner_for(view.scale)
        if view != old:
            self._seen = History()
        if old is None or (view.size, view.scale) != (old.size, old.scale):
            self._past, self._future = Mosaic(view.scale), Mosaic(view.scale)
            self._backdrop = None
        self._seen.add(low)

    def _merge(
        self, references: Sequence[Reference], low: CameraFrame, backdrop: Backdrop | None
    ) -> list[AlignedReference]:
        """One reference from each side in time that has any, the nearer first."""
        prepared = [reference.prepared for reference in references if reference.prepared]
        later = [each for each in prepared if each.stamp > low.stamp + SAME_TIME]
        earlier = [each for each in prepared if each not in later]
        sides = [
            self._past.merge(earlier, low, self._age_limit, backdrop, self._runner.carry_every),
            self._future.merge(later, low),
        ]
        return sorted(filter(None, sides), key=lambda side: abs(side.stamp - low.stamp))
