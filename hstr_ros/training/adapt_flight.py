"""One pass over a bag: held-out frames to learn from, the rig, and a last part to be judged on."""

from __future__ import annotations

import math
import time
from typing import Iterator, cast

import numpy as np
from tqdm import tqdm

from hstr_ros.backends.recorder import Recorder
from hstr_ros.errors import HstrError
from hstr_ros.evaluation.flight.pairing import PairedPicture, ReferencePairing
from hstr_ros.evaluation.flight.streams import HoldOutStream, play
from hstr_ros.fusion.fuser import Fuser
from hstr_ros.fusion.pipeline import Picture
from hstr_ros.fusion.rig import Rig
from hstr_ros.recordings.recording import Recording
from hstr_ros.training.adapt_camera import Reservoir
from hstr_ros.training.adapt_lessons import Lesson
from hstr_ros.training.adapt_rig import steady_rig

LEARNED = 0.75  # of a bag, from its start; the rest judges
MIN_FRAMES = 2  # held out, for learning and for judging
MAX_JUDGED_BYTES = 2**28
_EXCERPT = 24  # references in a row from each camera: enough to tell the clocks' offset


class BagPass:
    """Reads for about `seconds`. Of a bag too long for that, it takes excerpts from all along."""

    def __init__(self, recording: Recording, seconds: float) -> None:
        self._recording, self._seconds, self._start = recording, seconds, time.monotonic()
        self._count = max(recording.bag.counts[recording.low], 1)
        self._pairing = ReferencePairing(1 / recording.rate(), self._count)
        self._steps = self._pairing.steps(self._excerpts())
        self._boundary = math.inf  # the arrival at which the judging part starts
        self._judged: list[PairedPicture] = []
        self.end = 0.0  # seconds into the bag, before which lies all that was learned from
        self.pace = 0.0  # seconds that a low frame took

    def teach(self, fuser: Fuser, lesson: Lesson, end: float = math.inf) -> Rig:
        """Give the lesson each held-out frame of the first part, as the Fuser fed its Recorder."""
        calls, estimates, last = (
            cast(Recorder, fuser.backend).calls,
            Reservoir(np.random.default_rng(0)),
            None,
        )
        exam, frames, seconds = HoldOutStream(fuser), 0, 0.0
        for step, (frame,) in play(self._first_part(lesson, end), [exam]):
            frames, seconds = frames + 1, seconds + exam.seconds
            for truth in step.truths:
                lesson.add(calls, truth, frame.window)
            if step.truths and fuser.rig:
                last = fuser.rig
                estimates.offer(last, 32)
            calls.clear()
        if lesson.frames < MIN_FRAMES or last is None:
            raise self._too_few("first three quarters")
        self.pace = seconds / frames
        return steady_rig(estimates, last)

    def judging_part(self, frames: float) -> list[PairedPicture]:
        """The steps that follow the first part: about `frames` low frames, as memory allows."""
        steps, size, truths = self._judged, 0, sum(bool(each.truths) for each in self._judged)
        for step in self._steps:
            steps.append(step)
            size += step.picture.image.nbytes + sum(2 * each.sharp.nbytes for each in step.truths)
            truths += bool(step.truths)
            if truths > MIN_FRAMES and step.index - steps[0].index > frames:
                break
            if size > MAX_JUDGED_BYTES and truths >= MIN_FRAMES:
                break
            if size > MAX_JUDGED_BYTES:
                steps, size, truths = [], 0, 0
        if truths < MIN_FRAMES:
            raise self._too_few("last quarter")
        return steps

    def _first_part(self, lesson: Lesson, end: float) -> Iterator[PairedPicture]:
        for step in self._steps:
            # A bag can be too long even to skim.
            late = self._spent() > 1.5 and lesson.frames > 2 * MIN_FRAMES
            if late or step.time >= end or (step.picture.arrival or 0) >= self._boundary:
                self._judged, self._boundary = [step], -math.inf
                return
            self.end = step.time
            yield step

    def _excerpts(self) -> Iterator[Picture]:
        lows, run, excerpt = 0, 0, _EXCERPT * len(self._recording.references)
        with tqdm(
            desc="reading", total=self._count, leave=False, disable=None, unit="frame"
        ) as progress:
            for picture in self._recording.pictures():
                share = lows / (LEARNED * self._count)
                if share >= 1:
                    self._boundary = min(self._boundary, picture.arrival or 0)
                if run >= excerpt and (share > self._spent() or self._boundary < math.inf):
                    run = 0
                if run < excerpt:
                    run += picture.camera is not None
                    yield picture
                lows += picture.camera is None
                progress.update(picture.camera is None)

    def _spent(self) -> float:
        return (time.monotonic() - self._start) / self._seconds

    def _too_few(self, part: str) -> HstrError:
        causes = [f"{n} because {why}" for why, n in self._pairing.skipped.report().items()]
        return HstrError(
            f"the bag's {part} has too few references that can be held out"
            + f" (left out: {', '.join(causes)})" * bool(causes)
            + ": record several seconds over textured ground, and try `hstr check` on the bag"
        )
