"""The Fuser: low frames and references in, sharp frames out."""

from __future__ import annotations

import logging
import math
from pathlib import Path
from typing import Iterable, Sequence

import numpy as np

from hstr_ros.backends import Backend, open_backend
from hstr_ros.core.frames import SAME_TIME, CameraFrame, History
from hstr_ros.core.images import Size, Window, size_of, without_colour
from hstr_ros.core.match import is_blank
from hstr_ros.core.optics import SCALES
from hstr_ros.core.weights import Weights
from hstr_ros.fusion import arguments
from hstr_ros.fusion.arguments import AUTO, as_low, as_matrix, as_own, as_seconds
from hstr_ros.fusion.cache import Reference
from hstr_ros.fusion.camera_set import CameraSet
from hstr_ros.fusion.frame import Frame
from hstr_ros.fusion.models import find_weights, open_runner
from hstr_ros.fusion.mosaic import Mosaic
from hstr_ros.fusion.rig import Rig
from hstr_ros.fusion.view import View, scale_for
from hstr_ros.kernels.warm_up import warm_up
from hstr_ros.registration.lens import Lens
from hstr_ros.runners.base import BackendFailure, FrameInputs, Result, Runner
from hstr_ros.runners.reference import AlignedReference

RESTART = 0.5  # seconds by which low stamps must go back to count as a new recording
FROZEN = 0.5  # seconds for which the low camera must repeat a picture to be called frozen
TAKEN = 0.1  # the least share of a reference's detail that counts towards coverage
_FADE = 0.2  # the last share of `max_age`, over which a reference's detail fades out


class Fuser:
    """Fuses each low frame with the cached references nearest to it in time.

    Images are 8-bit BGR arrays, and stamps are seconds. References more than `max_age` seconds
    from a low frame are not used. Call it from one thread at a time.

    The first frame of a size waits while the network is compiled for it, so that two runs give
    equal pictures. With `live`, that is done in the background.
    """

    def __init__(
        self,
        model: str = "lite",
        weights: str | Path | Weights | None = None,
        backend: str | Backend = "auto",
        scale: int | str = 4,
        max_age: float | str = AUTO,
        max_output: Size | None = None,
        roi: Window | None = None,
        rig: Rig | None = None,
        live: bool = False,
        effort: float = 1.0,
    ) -> None:
        self._scale = max(SCALES)
        self.scale, self.effort, self.max_age = scale, effort, max_age
        self.max_output, self.roi, self._start = max_output, roi, rig
        if isinstance(backend, str):
            weights = weights if isinstance(weights, Weights) else find_weights(model, weights)
            backend = open_backend(backend, weights)
        backend.live = live
        warm_up()
        self.backend = backend
        self._lenses: dict[str | None, Lens | None] = {}
        self.reset()
        self._follow_scale()
        self._runner_for(self.scale)

    @property
    def backend(self) -> Backend:
        return self._backend

    @backend.setter
    def backend(self, backend: Backend) -> None:
        self._backend = backend
        self._runners: dict[int, Runner] = {}

    @property
    def backend_note(self) -> str:
        """Which backend is running the model, and why."""
        return self.backend.note

    @property
    def scale(self) -> int:
        """Output pixels across a low pixel. Set to "auto", it follows the densest reference."""
        return self._scale

    @scale.setter
    def scale(self, scale: int | str) -> None:
        fixed = arguments.as_scale(scale)
        self._auto, self._scale = fixed is None, fixed or self._scale

    @property
    def effort(self) -> float:
        """From 0, for the quickest picture, to 1, for the best."""
        return self._effort

    @effort.setter
    def effort(self, effort: float) -> None:
        self._effort = arguments.as_effort(effort)

    @property
    def max_age(self) -> float:
        """Seconds that a reference serves. Set to "auto", it follows a slow camera's period."""
        return self._max_age or self._cameras.natural_age

    @max_age.setter
    def max_age(self, seconds: float | str) -> None:
        self._max_age = arguments.as_max_age(seconds)

    @property
    def roi(self) -> Window | None:
        """The x, y, width and height of the low frame's part that is fused. None for all of it."""
        return self._roi

    @roi.setter
    def roi(self, roi: Window | None) -> None:
        self._roi = arguments.as_roi(roi)

    @property
    def max_output(self) -> Size | None:
        return self._max_output

    @max_output.setter
    def max_output(self, size: Size | None) -> None:
        self._max_output = arguments.as_max_output(size)

    @property
    def rig(self) -> Rig | None:
        """What is known of the cameras by now, for another Fuser to start from."""
        latest = self._history.latest
        return self._cameras.rig(size_of(latest.image)) if latest else None

    def clock_offset(self, camera: str = "reference") -> float:
        """Seconds by which a camera's stamps are ahead of the low camera's, by their pictures."""
        return self._cameras[camera].calibration.clock_offset if camera in self._cameras else 0.0

    def reset(self) -> None:
        """Forget all frames, and all that was learned of the cameras."""
        self._cameras, self._count = CameraSet(self._lenses, self._start), 0
        self._forget_lows()

    def _forget_lows(self) -> None:
        self._history = History()
        self._view: View | None = None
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
        self._view_of(whole)  # refuses a frame that is too large, before anything changes
        self._record(whole)
        self._calibrate()
        view = self._view_of(whole)
        frame = self._enter(view, whole)
        if view.reduction >= view.scale:
            return _plain(view, whole, "max_output leaves no room for more than the low frame has")
        if is_blank(frame.grey):
            return _plain(view, whole, "the low frame is blank")
        references = self._select(view, whole)
        sides = self._composite(references, frame, self._runner_for(view.scale))
        try:
            result = self._infer(view, frame, sides, upcoming)
        except BackendFailure as failure:
            logging.getLogger(__name__).debug("a frame fell back", exc_info=True)
            self._view = None  # drop what the failed run may have spoilt
            return _plain(view, whole, str(failure), failed=True)
        return self._report(result, view, whole, sides, in_view=bool(references))

    def _record(self, low: CameraFrame) -> None:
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

    def _calibrate(self) -> None:
        for camera in self._cameras.values():
            camera.calibrate(self._history, self.max_age)
        self._follow_scale()

    def _enter(self, view: View, whole: CameraFrame) -> CameraFrame:
        """The frame as the model sees it. Such frames are kept while they are of one window."""
        old, self._view = self._view, view
        if view != old:
            self._seen = History()
        if old is None or (view.size, view.scale) != (old.size, old.scale):
            self._past, self._future = Mosaic(view.scale), Mosaic(view.scale)
        self._seen.add(view.of(whole.unsharpened(self._cameras.overshoot)))
        return self._seen.frames[-1]

    def _select(self, view: View, low: CameraFrame) -> list[AlignedReference]:
        blur, references = view.blur_of(self._cameras.blur), []
        for camera in self._cameras.values():
            references += camera.prepare(camera.select(low, self.max_age), view, blur)
        return references

    def _composite(
        self, references: Sequence[AlignedReference], low: CameraFrame, runner: Runner
    ) -> list[AlignedReference]:
        """One reference from each side in time that has any, the nearer first."""
        later = [each for each in references if each.stamp > low.stamp + SAME_TIME]
        earlier = [each for each in references if each not in later]
        sides = self._past.merge(earlier, low, self.max_age, runner), self._future.merge(later, low)
        return sorted(filter(None, sides), key=lambda side: abs(side.stamp - low.stamp))

    def _infer(
        self,
        view: View,
        low: CameraFrame,
        sides: Sequence[AlignedReference],
        upcoming: Iterable[tuple[np.ndarray, float]],
    ) -> Result | None:
        if not sides and view.reduction != 1:  # alone, a model adds nothing to a reduced frame
            return None
        overshoot, blur = self._cameras.overshoot, view.blur_of(self._cameras.blur)
        later = (view.of(as_low(*each).unsharpened(overshoot)) for each in upcoming)
        age = abs(low.stamp - sides[0].stamp) if sides else 0
        strength = min(max((1 - age / self.max_age) / _FADE, 2 * TAKEN), 1)
        inputs = FrameInputs(low, sides, blur, self._seen, later, self.effort, strength)
        result = self._runner_for(view.scale).fuse(inputs)
        return result._replace(picture=without_colour(result.picture)) if low.is_grey else result

    def _report(
        self,
        result: Result | None,
        view: View,
        low: CameraFrame,
        sides: Sequence[AlignedReference],
        in_view: bool,
    ) -> Frame:
        shares = result.confidence if result else None
        coverage = 0.0 if shares is None else np.count_nonzero(shares > TAKEN) / shares.size
        if result and coverage:
            image, age = view.restore(result.picture, low), low.stamp - sides[0].stamp
            return Frame(image, True, age, float(coverage), "", view.window, _shares=shares)
        frozen = low.stamp - self._repeats_since >= FROZEN
        reason = self._cameras.why_unfused(low, self.max_age, in_view, frozen)
        if result and view.reduction == 1:
            return Frame(result.picture, False, None, 0.0, reason, view.window)
        return _plain(view, low, reason)

    def _follow_scale(self) -> None:
        if self._auto:
            self._scale = scale_for(self._cameras.density, self._scale)

    def _view_of(self, low: CameraFrame) -> View:
        return View.choose(size_of(low.image), self._roi, self._max_output, self.scale)

    def _runner_for(self, scale: int) -> Runner:
        if scale not in self._runners:
            self._runners[scale] = open_runner(self.backend, scale)
        return self._runners[scale]


def _plain(view: View, low: CameraFrame, reason: str, failed: bool = False) -> Frame:
    return Frame(view.plain(low), False, None, 0.0, reason, view.window, failed)
