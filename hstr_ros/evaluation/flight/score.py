"""Fuse a recording with each model, with and without its references, and gather the figures."""

from __future__ import annotations

import time
from typing import Any, Callable, Iterator, Mapping

import numpy as np

from hstr_ros.core.images import bicubic, size_of
from hstr_ros.evaluation.flight import BICUBIC, FUSED, NO_REFERENCE, TRUTH
from hstr_ros.evaluation.flight.gallery import ComparisonClip, Gallery
from hstr_ros.evaluation.flight.objects import Objects
from hstr_ros.evaluation.flight.pairing import PairedPicture, ReferencePairing
from hstr_ros.evaluation.flight.quality import Quality
from hstr_ros.evaluation.flight.streams import (
    FusionStream,
    HoldOutStream,
    NoReferenceStream,
    SparseHoldOutStream,
    folds,
    play,
)
from hstr_ros.evaluation.flight.truth_topic import TruthTopic
from hstr_ros.evaluation.holdout import MIN_PIXELS, shown
from hstr_ros.evaluation.metrics import SSIM_WINDOW
from hstr_ros.evaluation.tallies import Reasons, Series, Values
from hstr_ros.fusion.fuser import Frame, Fuser
from hstr_ros.recordings.recording import Recording


class Evaluation:
    """`models` maps each one's name to a maker of Fusers. The verdict is on the first."""

    def __init__(
        self,
        recording: Recording,
        models: Mapping[str, Callable[[], Fuser]],
        max_delay: float,
        objects: Objects | None = None,
        truth: TruthTopic | None = None,
        clip: ComparisonClip | None = None,
    ) -> None:
        self._recording, self._objects, self._truth, self._clip = recording, objects, truth, clip
        self._models, self._model = list(models), next(iter(models))
        count, self._period = recording.frames, 1 / recording.rate()
        self._pairing = ReferencePairing(self._period, count)
        self._flights = {name: FusionStream(new(), max_delay) for name, new in models.items()}
        self._flights[NO_REFERENCE] = NoReferenceStream(models[self._model]())
        self._folds = [
            {name: HoldOutStream(new(), max_delay, fold) for name, new in models.items()}
            for fold in range(folds(max_delay))
        ]
        self._sparse = {name: SparseHoldOutStream(new()) for name, new in models.items()}
        self._held_out, self._aged, self._true, self._at_references = (
            Quality(self._model, self._period, count) for _ in range(4)
        )
        self._flown = Series(count)
        self._fallbacks = {name: Reasons() for name in models}
        self._last_stamp: float | None = None
        self._size = 0, 0

    def run(self) -> Iterator[PairedPicture]:
        """Yields after each low frame."""
        groups: list[Mapping[str, FusionStream]] = [self._flights, self._sparse, *self._folds]
        streams = [stream for group in groups for stream in group.values()]
        for step, frames in play(self._pairing.steps(self._recording.pictures()), streams):
            each = iter(frames)
            flown, aged, *held = ({name: next(each) for name in group} for group in groups)
            self._score_flight(step, flown)
            if step.pair_number is not None:
                self._score_held_out(step, {**flown, **held[step.pair_number % len(held)]}, aged)
            yield step

    def _score_flight(self, step: PairedPicture, frames: Mapping[str, Frame]) -> None:
        first, low = frames[self._model], step.picture.image
        self._size, start = size_of(first.image), time.perf_counter()
        plain = shown(low, size_of(low), first.window, self._size)
        values: Values = {("ms_per_frame", BICUBIC): 1000 * (time.perf_counter() - start)}
        for name, stream in self._flights.items():
            values["ms_per_frame", name] = 1000 * stream.seconds
        for name, reasons in self._fallbacks.items():
            frame = frames[name]
            values["fused", name], values["coverage", name] = frame.fused, frame.coverage
            if not frame.fused:
                reasons.add(frame.reason)
        self._flown.add(step.index, step.time, values)

        if self._clip:
            self._clip.add(step.index, step.stamp, plain, first)
        images = self._images(plain, frames)
        truth = self._truth.of(step.picture) if self._truth else None
        if truth is not None:
            truth = shown(truth, size_of(low), first.window, self._size)
            quality = self._at_references if self._used_its_own(first) else self._true
            quality.add(step, first, images, truth)
            images[TRUTH] = truth
        if self._objects:
            last = step.stamp - self._period if self._last_stamp is None else self._last_stamp
            self._last_stamp = stamp = (
                step.stamp if step.low else last + self._period
            )  # an invalid stamp
            view = np.divide(first.window, 2 * size_of(low))
            self._objects.add(images, stamp, (stamp - last) / self._period, view)

    def _score_held_out(
        self, step: PairedPicture, frames: Mapping[str, Frame], aged: Mapping[str, Frame]
    ) -> None:
        first, low, edge = frames[self._model], step.picture.image, SSIM_WINDOW // 2
        plain = shown(low, size_of(low), first.window, size_of(first.image))
        for truth in step.truths:
            image, mask = truth.render(size_of(plain), first.window)
            if step.pair_number == 0 and not first.fused:
                self._pairing.skipped.add("it is the first, so its frame has no other")
            elif self._used_its_own(first):
                self._pairing.skipped.add("another reference has the same time")
            elif np.count_nonzero(mask[edge:-edge, edge:-edge]) < MIN_PIXELS:
                self._pairing.skipped.add("it lies outside the output's window")
            else:
                values = self._held_out.add(step, first, self._images(plain, frames), image, mask)
                known = {key: value for key, value in values.items() if key[1] not in aged}
                images = self._images(plain, {**frames, **aged})
                self._aged.add(step, aged[self._model], images, image, mask, known)

    def _used_its_own(self, frame: Frame) -> bool:
        return frame.reference_age is not None and abs(frame.reference_age) < self._period / 4

    def _images(self, plain: np.ndarray, frames: Mapping[str, Frame]) -> dict[str, np.ndarray]:
        """Every stream's picture, at one size: a scale that follows the reference may differ."""
        images = {BICUBIC: plain}
        for name in (NO_REFERENCE, *self._models):
            image = frames[name].image
            images[name] = image if image.shape == plain.shape else bicubic(image, size_of(plain))
        return images

    @property
    def gallery(self) -> Gallery:
        """The frames that the verdict rests on."""
        return (self._held_out if self._held_out.gallery.best else self._true).gallery

    def settings(self) -> dict[str, Any]:
        backends = [self._flights[name].fuser.backend_note for name in self._models]
        return {"output_size": self._size, "models": self._models, "backends": backends}

    def report(self) -> dict[str, Any]:
        held_out, truth = self._held_out.report(), self._true.report()
        held_out["by_age"] = self._aged.report().get("by_age", [])
        held_out["skipped"] = self._pairing.skipped.report()
        apart = self._at_references.report()
        truth["at_references"] = {k: apart[k] for k in ("frames", "psnr", "ssim") if k in apart}
        basis = "held_out" if held_out["frames"] else TRUTH if truth["frames"] else None
        main = held_out if basis == "held_out" else truth
        gains = main.get("gain_db", {})
        flown, nothing = self._flown.report(), {FUSED: None, BICUBIC: None}
        times = flown.pop("ms_per_frame")
        return {
            "scored_against": basis,
            "gain_db": gains[FUSED] if basis else None,
            "reference_gain_db": gains[FUSED] - gains[NO_REFERENCE] if basis else None,
            "psnr": main.get("psnr", nothing),
            "ssim": main.get("ssim", nothing),
            "ms_per_frame": {**times, FUSED: times[self._model]},
            "frames": flown.pop("frames"),
            "models": self._models,
            "fallbacks": {name: reasons.report() for name, reasons in self._fallbacks.items()},
            "tracking": self._objects.report() if self._objects else None,
            "gaps": {
                camera or self._recording.low: self._pairing.gaps[camera].report()
                for camera in (None, *self._recording.references)
            },
            "registration": {name: self._registration(name) for name in self._pairing.registration},
            "held_out": held_out,
            "truth": truth if self._truth else None,
            "flown": flown,
        }

    def _registration(self, camera: str) -> dict[str, Any]:
        report = self._pairing.registration[camera].report()
        return {
            **report,
            "registered": round(report["registered"] * report["frames"]),
            "clock_offset_s": self._pairing.clocks[camera].offset,
        }
