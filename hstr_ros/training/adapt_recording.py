"""One pass over a recording: held-out frames to learn from, the rig, and a part to score on."""

from __future__ import annotations

import math
import time
from typing import Iterator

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
from hstr_ros.training.adapt_rig import steady_rig
from hstr_ros.training.adapt_task import AdaptationTask

LEARNED = 0.75  # of a bag, from its start; the rest is for scoring
MIN_FRAMES = 2  # held out, for learning and for scoring
MAX_SCORED_BYTES = 2**28
_EXCERPT = 24  # references in a row from each camera: enough to tell the clocks' offset


class RecordingPass:
    """Reads for about `seconds`. Of a bag too long for that, it takes excerpts from all along."""

    def __init__(self, recording: Recording, seconds: float) -> None:
        self._recording, self._seconds, self._start = recording, seconds, time.monotonic()
        self._count = max(recording.bag.counts[recording.low], 1)
        self._pairing = ReferencePairing(1 / recording.rate(), self._count)
        self._steps = self._pairing.steps(self._excerpts())
        self._boundary = math.inf  # the arrival at which the scoring part starts
        self._scored: list[PairedPicture] = []
        self.end = 0.0  # seconds into the bag, before which lies all that was learned from
        self.pace = 0.0  # seconds that a low frame took

    def collect(self, fuser: Fuser, task: AdaptationTask, end: float = math.inf) -> Rig:
        """Fuse the first part, up to `end` at most, and give the task each held-out frame."""
        fuser.backend = recorder = Recorder(fuser.backend)
        estimates, last = Reservoir(np.random.default_rng(0)), None
        stream, frames, seconds = HoldOutStream(fuser), 0, 0.0
        for step, (frame,) in play(self._first_part(task, end), [stream]):
            frames, seconds = frames + 1, seconds + stream.seconds
            for truth in step.truths:
                task.add(recorder.calls, truth, frame.window)
            if step.truths and fuser.rig:
                last = fuser.rig
                estimates.offer(last, 32)
            recorder.calls.clear()
        if task.frames < MIN_FRAMES or last is None:
            raise self._too_few("first three quarters")
        self.pace = seconds / frames
        return steady_rig(estimates, last)

    def scoring_part(self, frames: float) -> list[PairedPicture]:
        """The steps that follow the first part: about `frames` low frames, as memory allows."""
        steps, size, truths = self._scored, 0, sum(bool(each.truths) for each in self._scored)
        for step in self._steps:
            steps.append(step)
            size += step.picture.image.nbytes + sum(2 * each.sharp.nbytes for each in step.truths)
            truths += bool(step.truths)
            if truths > MIN_FRAMES and step.index - steps[0].index > frames:
                break
            if size > MAX_SCORED_BYTES and truths >= MIN_FRAMES:
                break
            if size > MAX_SCORED_BYTES:
                steps, size, truths = [], 0, 0
        if truths < MIN_FRAMES:
            raise self._too_few("last quarter")
        return steps

    def _first_part(self, task: AdaptationTask, end: float) -> Iterator[PairedPicture]:
        for step in self._steps:
            # A bag can be too long even to skim.
            late = self._spent() > 1.5 and task.frames > 2 * MIN_FRAMES
            if late or step.time >= end or (step.picture.arrival or 0) >= self._boundary:
                self._scored, self._boundary = [step], -math.inf
                return
            self.end = step.time
            yield step

    def _excerpts(self) -> Iterator[Picture]:
        """After each excerpt, skip ahead until the share read has caught up with the time."""
        lows, run, excerpt = 0, 0, _EXCERPT * len(self._recording.references)
        with tqdm(None, "reading", self._count, leave=False, disable=None, unit="frame") as bar:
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
                bar.update(picture.camera is None)

    def _spent(self) -> float:
        """The share of the time for reading that has passed."""
        return (time.monotonic() - self._start) / self._seconds

    def _too_few(self, part: str) -> HstrError:
        causes = [f"{n} because {why}" for why, n in self._pairing.skipped.report().items()]
        return HstrError(
            f"the bag's {part} has too few references that can be held out"
            + f" (left out: {', '.join(causes)})" * bool(causes)
            + ": record several seconds over textured ground, and try `hstr check` on the bag"
        )
