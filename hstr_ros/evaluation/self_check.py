"""Hold-out validation in flight: score a frame against a reference that it did not use."""

from __future__ import annotations

import math
from collections import defaultdict, deque
from typing import NamedTuple

import numpy as np

from hstr_ros.core.homography import centre, project
from hstr_ros.core.images import size_of
from hstr_ros.evaluation.holdout import shown
from hstr_ros.evaluation.metrics import psnr
from hstr_ros.evaluation.validator import HoldOutValidator
from hstr_ros.fusion.frame import Frame
from hstr_ros.fusion.fuser import Fuser
from hstr_ros.fusion.pipeline import FusionPipeline, Picture
from hstr_ros.fusion.timeline import Entry
from hstr_ros.fusion.view import Window

FIRST = 2.0  # seconds until the first check
PATIENCE = 4.0  # seconds for which a check waits for a reference
LONGEST_HOLD = 2.0  # seconds by which a reference may be ahead of the output
NEAR = 0.04  # seconds between a reference and a frame, within which they show the same moment
PART = 168, 96  # the most low pixels that are scored
KEPT_FRAMES = 24  # for a reference that comes late
AVERAGED = 12  # checks


class Crop(NamedTuple):
    """The part of a fused frame that is scored."""

    window: Window
    image: np.ndarray


class HoldOutSample(NamedTuple):
    reference: Picture
    low: Picture
    crop: Crop  # fused without that reference
    homography: np.ndarray | None  # a guess


class _Kept(NamedTuple):
    low: Entry
    reference_age: float | None
    crops: dict[str | None, Crop]  # for each known camera, and None for any other


class SelfCheck:
    """Scores hold-out samples, and keeps the latest results."""

    def __init__(self) -> None:
        self.gains: deque[float] = deque(maxlen=AVERAGED)  # dB over plain upscaling
        self.checks = self.skipped = 0
        self.problem = ""  # why the last sample was not scored
        self._validators: dict[str | None, HoldOutValidator] = defaultdict(HoldOutValidator)

    def score(self, sample: HoldOutSample) -> None:
        reference, low, (window, output), guess = sample
        lenses = reference.lens, low.lens
        validator = self._validators[reference.camera]
        truth = validator.truth_for(reference.image, low.image, lenses, guess, window)
        if isinstance(truth, str):
            self.skipped, self.problem = self.skipped + 1, truth
            return
        image, mask = truth.render(size_of(output))
        plain = shown(low.image, size_of(low.image), window, size_of(output))
        self.gains.append(psnr(output, image, mask) - psnr(plain, image, mask))
        self.checks, self.problem = self.checks + 1, ""


class HoldOutPipeline(FusionPipeline):
    """Every `period` seconds, pairs the next reference with the frame at its time, in `samples`.

    That frame has usually been fused by then. If not, the reference is held back until it has.
    """

    def __init__(self, fuser: Fuser, period: float, max_delay: float = 0) -> None:
        super().__init__(fuser, max_delay)
        self.period = period  # 0 for never
        self.samples: deque[HoldOutSample] = deque(maxlen=1)
        self._waited = max(period - FIRST, 0)
        self._now = self._step = 0.0  # the last frame's time, and the step to it
        self._frames: deque[_Kept] = deque(maxlen=KEPT_FRAMES)
        self._held: list[Entry] = []
        self._postponed: dict[str, tuple[np.ndarray, float]] = {}  # homographies, by camera

    @property
    def _checking(self) -> bool:
        return bool(self._held) or 0 < self.period <= self._waited

    def set_homography(self, matrix: np.ndarray, stamp: float, camera: str) -> None:
        """During a check it waits, since it may have been found from the held-out reference."""
        if self._checking and camera in self._homographies:
            self._postponed[camera] = matrix, stamp
        else:
            super().set_homography(matrix, stamp, camera)

    def use_reference(self, reference: Entry) -> None:
        time = self._time(reference)
        if self._held:
            hold = abs(time - self._time(self._held[0])) < NEAR and len(self._held) < 32
        else:
            first = self._frames[0].low.time if self._frames else math.inf
            hold = first - self._step / 2 <= time < self._now + LONGEST_HOLD
        if hold:
            self._held.append(reference)
            self._release()
        else:
            super().use_reference(reference)

    def _start_epoch(self, epoch: int) -> None:
        self._frames.clear()
        self._held = []
        super()._start_epoch(epoch)

    def _fuse(self, low: Entry, later: list[Entry]) -> Frame:
        while self._postponed and not self._checking:
            camera, (matrix, stamp) = self._postponed.popitem()
            super().set_homography(matrix, stamp, camera)
        frame = super()._fuse(low, later)
        if self._checking:
            self._frames.append(_Kept(low, frame.reference_age, self._crops(frame)))
        else:
            self._frames.clear()
        step, self._now = low.time - self._now, low.time
        self._step = step if 0 < step < 1 else 0
        self._waited += self._step
        if self._waited > self.period + PATIENCE:
            self._waited = 0
        self._release()
        return frame

    def _crops(self, frame: Frame) -> dict[str | None, Crop]:
        rig = self.fuser.rig
        crops: dict[str | None, Crop] = {None: _crop(frame, None)}
        for name, camera in rig.cameras.items() if rig else ():
            crops[name] = _crop(frame, project(camera.homography, centre(camera.size)))
        return crops

    def _time(self, reference: Entry) -> float:
        return reference.time - self.fuser.clock_offset(reference.item.camera)

    def _release(self) -> None:
        """Once the held reference's frame is fused, make the sample and let the reference in."""
        time = self._time(self._held[0]) if self._held else math.inf
        if self._now + self._step / 2 < time:
            return
        low, age, crops = min(self._frames, key=lambda each: abs(each.low.time - time))
        reference, rig = self._held[0].item, self.fuser.rig
        used_its_own = age is not None and abs(age) < self._step / 4  # from another camera
        if abs(low.time - time) < max(NEAR, self._step / 2) and not used_its_own:
            known = rig.cameras.get(reference.camera) if rig else None
            guess = known.homography if known and known.size == size_of(reference.image) else None
            crop = crops.get(reference.camera, crops[None])
            self.samples.append(HoldOutSample(reference, low.item, crop, guess))
        held, self._held, self._waited = self._held, [], 0
        self._frames.clear()
        for entry in held:
            super().use_reference(entry)


def _crop(frame: Frame, point: np.ndarray | None) -> Crop:
    """About a point in low pixels, or the middle. Its edges lie on whole pixels of both frames."""
    corner, extent = np.reshape(frame.window, (2, 2))
    size = np.array(size_of(frame.image))
    middle = extent / 2 if point is None else point - corner
    unit = extent // np.gcd(extent, size)
    sides = np.minimum(-(-np.array(PART) // unit) * unit, extent)
    start = np.clip(middle - sides / 2, 0, extent - sides).astype(int) // unit * unit
    (left, top), (right, bottom) = start * size // extent, (start + sides) * size // extent
    x, y, width, height = map(int, (*(corner + start), *sides))
    return Crop((x, y, width, height), frame.image[top:bottom, left:right].copy())
