"""Play one recording through several Fusers at once, and keep references from some of them."""

from __future__ import annotations

import time
from collections import Counter, deque
from typing import Iterable, Iterator, Sequence

from hstr_ros.evaluation.flight.pairing import PairedPicture
from hstr_ros.fusion.fuser import Frame, Fuser
from hstr_ros.fusion.pipeline import FusionPipeline
from hstr_ros.fusion.timeline import Entry

SPARSE = 4  # references to each one that a SparseHoldOutStream gets


class FusionStream:
    """A Fuser fed in the order of recording, as the node would feed it."""

    def __init__(self, fuser: Fuser, max_delay: float = 0) -> None:
        self.fuser = fuser
        self.seconds = 0.0  # that the last frame took, with the references before it
        self._pipeline = FusionPipeline(fuser, max_delay)
        self._preparing = 0.0

    def add(self, step: PairedPicture) -> None:
        self._pipeline.add(step.picture._replace(origin=step, arrival=step.time))

    def flush(self) -> None:
        self._pipeline.flush()

    def advance(self) -> bool:
        """Take in the references that are due. True if a low frame is due after them."""
        start = time.perf_counter()
        due = self._pipeline.advance()
        self._preparing += time.perf_counter() - start
        return due

    def fuse(self) -> tuple[PairedPicture, Frame]:
        start = time.perf_counter()
        low, frame = self._pipeline.fuse()
        self.seconds, self._preparing = time.perf_counter() - start + self._preparing, 0.0
        return low.origin, frame


class NoReferenceStream(FusionStream):
    """The same with no reference camera."""

    def add(self, step: PairedPicture) -> None:
        if step.picture.camera is None:
            super().add(step)


class HoldOutStream(FusionStream):
    """Gets a reference only once the low frame taken with it has been fused.

    So neither its pixels, nor a homography, colour or clock offset learned from them, can reach
    that frame. Where there are several `folds`, each holds out its own share of the references.
    """

    def __init__(self, fuser: Fuser, max_delay: float = 0, fold: int = 0) -> None:
        super().__init__(fuser, max_delay)
        self._fold, self._folds = fold, folds(max_delay)
        self._withheld: dict[PairedPicture, list[PairedPicture]] = {}
        self._fused = -1
        self._coming: deque[PairedPicture] = deque()  # low frames

    def holds_out(self, frame: PairedPicture) -> bool:
        return frame.pair_number is not None and frame.pair_number % self._folds == self._fold

    def add(self, step: PairedPicture) -> None:
        if step.picture.camera is None:
            self._coming.append(step)
        if step.frame and self.holds_out(step.frame) and step.frame.index > self._fused:
            self._withheld.setdefault(step.frame, []).append(step)
        else:
            super().add(step)

    def fuse(self) -> tuple[PairedPicture, Frame]:
        # A frame that is not scored only keeps the calibration and the flow up to date.
        scored, effort = self.holds_out(self._coming.popleft()), self.fuser.effort
        self.fuser.effort = effort if scored or effort < 1 else 0
        step, frame = super().fuse()
        self.fuser.effort = effort
        self._fused, pipeline = step.index, self._pipeline
        for each in self._withheld.pop(step, ()):
            reference = Entry(each.picture, each.picture.camera, each.stamp, pipeline.epoch)
            pipeline.use_reference(reference)
        return step, frame


class SparseHoldOutStream(HoldOutStream):
    """Gets few references, so that those between score frames of several ages."""

    def __init__(self, fuser: Fuser) -> None:
        super().__init__(fuser)
        self._counts: Counter[str | None] = Counter()

    def add(self, step: PairedPicture) -> None:
        camera = step.picture.camera
        if camera is None or self._counts[camera] % SPARSE == 0:
            super().add(step)
        self._counts[camera] += 1


def folds(max_delay: float) -> int:
    """A frame that looks ahead needs the next reference, so another Fuser must hold that out."""
    return 2 if max_delay else 1


def play(
    steps: Iterable[PairedPicture], streams: Sequence[FusionStream]
) -> Iterator[tuple[PairedPicture, list[Frame]]]:
    """Each low frame in turn, as every stream fused it."""

    def due() -> Iterator[tuple[PairedPicture, list[Frame]]]:
        while min(stream.advance() for stream in streams):
            results = [stream.fuse() for stream in streams]
            yield results[0][0], [frame for _, frame in results]

    for step in steps:
        for stream in streams:
            stream.add(step)
        yield from due()
    for stream in streams:
        stream.flush()
    yield from due()
