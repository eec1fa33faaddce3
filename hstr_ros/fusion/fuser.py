"""The Fuser: low frames and references in, sharp frames out."""

from __future__ import annotations

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Iterable

import cv2
import numpy as np

from hstr_ros.backends import Backend
from hstr_ros.errors import HstrError
from hstr_ros.fusion.camera import ReferenceCamera
from hstr_ros.fusion.flow import Flow
from hstr_ros.fusion.history import History, Low
from hstr_ros.fusion.models import open_runner
from hstr_ros.fusion.optics import CELL, SCALES
from hstr_ros.fusion.reference import Reference
from hstr_ros.images import bicubic, check_image, check_size, size_of
from hstr_ros.weights import Weights

MAX_CAMERAS = 16
MAX_SIDE = 32_000  # OpenCV's warps index with 16 bits
MIN_COVERAGE = 0.02
RESTART = 0.5  # seconds by which low stamps must go back to count as a new recording


@dataclass(frozen=True, eq=False)
class Frame:
    image: np.ndarray  # 8-bit BGR, `scale` times the low frame's size
    fused: bool  # False for a single-image upscale
    reference_age: float | None  # seconds since the nearest reference used; negative if it is later
    coverage: float  # the share of the frame that took detail from a reference
    reason: str = ""  # why it is not fused


class Fuser:
    """Fuses each low frame with the cached references nearest to it in time.

    Images are 8-bit BGR arrays, and stamps are seconds. References more than `max_age` seconds
    from a low frame are not used. Call it from one thread at a time.
    """

    def __init__(
        self,
        model: str = "lite",
        weights: str | Path | Weights | None = None,
        backend: str = "auto",
        scale: int = 4,
        max_age: float = 2.5,
    ) -> None:
        if scale not in SCALES:
            raise HstrError(f"scale is {scale!r}: use one of {', '.join(map(str, SCALES))}")
        if not max_age > 0:
            raise HstrError(f"max_age is {max_age}: give a positive number of seconds")
        self.scale, self.max_age = int(scale), max_age
        self._runner = open_runner(model, weights, backend, self.scale)
        self._flow = Flow()
        self.reset()

    @property
    def backend(self) -> Backend:
        return self._runner.backend

    @property
    def backend_note(self) -> str:
        """Which backend is running the model, and why."""
        return self._runner.backend.note

    def reset(self) -> None:
        """Forget all frames, and all that was learned of the cameras."""
        self._cameras: dict[str, ReferenceCamera] = {}
        self._history = History()
        self._count = 0

    def add_reference(
        self,
        image: np.ndarray,
        stamp: float,
        camera: str = "reference",
        homography: np.ndarray | None = None,
    ) -> None:
        """Cache a sharp frame. `homography` maps its pixels to low pixels; None has it found."""
        image, stamp = _own(image, "the reference"), _seconds(stamp)
        matrix = None if homography is None else _matrix(homography)
        latest = self._history.latest
        now = latest.stamp if latest else stamp
        self._camera(camera).add(Reference(image, stamp, self._count), now)
        if matrix is not None:
            self._camera(camera).set_homography(matrix, stamp)

    def set_homography(self, matrix: np.ndarray, stamp: float, camera: str = "reference") -> None:
        """Give the homography of the reference at `stamp`. Others use it for as long as it fits."""
        matrix, stamp = _matrix(matrix), _seconds(stamp)
        self._camera(camera).set_homography(matrix, stamp)

    def fuse(
        self, low: np.ndarray, stamp: float, upcoming: Iterable[tuple[np.ndarray, float]] = ()
    ) -> Frame:
        """The sharp frame for `low`. With no usable reference, a flagged single-image upscale.

        A caller that looks ahead may pass the later low frames it holds, as (image, stamp), in
        `upcoming`. hstrnet works back through them from a later reference.
        """
        frame, stamp = _low(low, stamp), float(stamp)
        self._remember(frame)
        self._history.upcoming = (_low(*later) for later in upcoming)
        references = self._choose(stamp)
        sides = [reference.prepared for reference in references if reference.prepared]
        fault = ""
        if sides:
            try:
                picture, coverage = self._runner.fuse(frame, sides, sides[0].blur, self._history)
            except FloatingPointError:
                coverage, fault = 0.0, "the network's result was not finite"
                for side in sides:  # the fault may lie in these
                    side.tensors = None
            fused = coverage >= MIN_COVERAGE
            for reference in references:
                reference.misses = 0 if fused else reference.misses + 1
            if fused:
                return Frame(picture, True, stamp - references[0].stamp, coverage)
        blur = min((c.blur for c in self._cameras.values() if c.blur is not None), default=0.0)
        try:
            picture, _ = self._runner.fuse(frame, [], blur, self._history)
        except FloatingPointError:
            width, height = size_of(frame.image)
            picture = bicubic(frame.image, (self.scale * width, self.scale * height))
        return Frame(picture, False, None, 0.0, fault or self._reason(stamp))

    def _camera(self, name: str) -> ReferenceCamera:
        if name not in self._cameras:
            if len(self._cameras) == MAX_CAMERAS:
                raise HstrError(f"{name!r} is one camera too many: use at most {MAX_CAMERAS} names")
            self._cameras[name] = ReferenceCamera(self.scale, self._flow)
        return self._cameras[name]

    def _remember(self, low: Low) -> None:
        last = self._history.latest
        if last and low.stamp < last.stamp - RESTART:
            self._history = History()
            for camera in self._cameras.values():
                camera.restart(self._count)
        if last and low.image.shape != last.image.shape:
            self._history = History()
            for camera in self._cameras.values():
                camera.resize_low(size_of(last.image), size_of(low.image))
        self._history.add(low)
        self._count += 1

    def _choose(self, stamp: float) -> list[Reference]:
        """At most two: from the two cameras that see most, or from both sides in time."""
        offers = [c.choose(self._history, stamp, self.max_age) for c in self._cameras.values()]
        offers = sorted(filter(None, offers), key=lambda offer: -offer[0].area)
        return [offer[0] for offer in offers[:2]] if len(offers) > 1 else sum(offers, [])

    def _reason(self, stamp: float) -> str:
        cached = [each for camera in self._cameras.values() for each in camera.references]
        if not cached:
            return "no reference has arrived"
        nearest = min(cached, key=lambda each: abs(each.stamp - stamp))
        age = stamp - nearest.stamp
        if abs(age) > self.max_age:
            return f"the nearest reference is {abs(age):.1f} s {'old' if age > 0 else 'ahead'}"
        if nearest.homography is None:
            return "the reference could not be registered"
        return "the reference does not match the low frame"


def _low(image: np.ndarray, stamp: float) -> Low:
    image, stamp = _own(image, "the low frame"), _seconds(stamp)
    check_size((CELL * image.shape[1], CELL * image.shape[0]), "the low frame, enlarged,")
    return Low(image, cv2.cvtColor(image, cv2.COLOR_BGR2GRAY), stamp)


def _own(image: np.ndarray, name: str) -> np.ndarray:
    """A copy, since cameras reuse their buffers."""
    check_image(image, name)
    if max(image.shape) > MAX_SIDE:
        raise HstrError(f"{name} is {max(image.shape)} pixels long: use at most {MAX_SIDE}")
    return np.array(image, order="C")


def _seconds(stamp: float) -> float:
    try:
        if math.isfinite(stamp):
            return float(stamp)
    except TypeError:
        pass
    raise HstrError(f"the stamp is {stamp!r}: give a finite number of seconds")


def _matrix(homography: np.ndarray) -> np.ndarray:
    try:
        matrix = np.array(homography, float).reshape(3, 3)
        if np.isfinite(matrix).all() and np.linalg.cond(matrix) < 1e12:
            return matrix
    except (TypeError, ValueError):
        pass
    raise HstrError(
        "the homography is not a finite, invertible 3x3 matrix: "
        "give one from reference pixels to low pixels, or none"
    )
