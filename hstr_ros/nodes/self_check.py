"""Now and then, score a published frame against a reference that it was fused without."""

from __future__ import annotations

import math
import statistics
from collections import defaultdict, deque
from typing import Callable, Iterable, NamedTuple

import numpy as np
from diagnostic_msgs.msg import DiagnosticStatus

from hstr_ros import Frame, Fuser
from hstr_ros.core.homography import centre, project
from hstr_ros.core.images import Window, size_of
from hstr_ros.evaluation.holdout import shown
from hstr_ros.evaluation.metrics import psnr
from hstr_ros.evaluation.validator import Examiner
from hstr_ros.fusion.pipeline import Picture, Player
from hstr_ros.fusion.timeline import Entry, Timeline
from hstr_ros.nodes.health import OK, WARN, status
from hstr_ros.nodes.worker import Worker

FIRST = 2.0  # seconds until the first check
PATIENCE = 4.0  # seconds for which a check waits for a reference
LONGEST_HOLD = 2.0  # seconds by which a reference may be ahead of the output
NEAR = 0.04  # seconds between a reference and a frame, within which they are of one moment
PART = 168, 96  # the most low pixels that are scored
KEPT_FRAMES, KEPT_BYTES = 24, 2**26  # of output, for a reference that comes late
AVERAGED, ENOUGH = 12, 3  # checks


class Paper(NamedTuple):
    reference: Picture
    low: Picture
    frame: Frame
    homography: np.ndarray | None  # a guess


class SelfCheck:
    """Scores on a thread of its own. `period` gives the seconds between checks, or 0 for none."""

    def __init__(
        self, period: Callable[[], float], create_worker: Callable[[Callable[[], bool]], Worker]
    ) -> None:
        self.period = period
        self._papers: deque[Paper] = deque(maxlen=1)
        self._examiners: dict[str | None, Examiner] = defaultdict(Examiner)
        self._gains: deque[float] = deque(maxlen=AVERAGED)
        self._checks = self._skipped = 0
        self._problem = ""
        self._worker = create_worker(self._step)

    def submit(self, paper: Paper) -> None:
        self._papers.append(paper)
        self._worker.wake()

    def diagnose(self) -> DiagnosticStatus:
        gains = self._gains.copy()
        values: dict[str, float] = {"checks": self._checks, "skipped": self._skipped}
        level, message = OK, "waiting for a reference" if self.period() else "switched off"
        if gains:
            mean = statistics.fmean(gains)
            values.update(gain_db=gains[-1], mean_gain_db=mean)
            message = f"{mean:+.1f} dB over plain upscaling"
            if mean < 0 and len(gains) >= ENOUGH:
                level, message = WARN, f"{message}: record a bag, and run `hstr evaluate` on it"
        if self._problem:
            message += f"; the last reference was not scored, since {self._problem}"
        return status("self_check", level, message, values)

    def _step(self) -> bool:
        if not self._papers:
            return False
        try:
            result = self._score(self._papers.pop())
        except Exception as error:  # a check must not end its thread
            result = f"the check failed: {error!r}"
        if isinstance(result, str):
            self._skipped, self._problem = self._skipped + 1, result
        else:
            self._gains.append(result)
            self._checks, self._problem = self._checks + 1, ""
        return True

    def _score(self, paper: Paper) -> float | str:
        reference, low, frame, guess = paper
        window, output = _part(paper)
        lenses = reference.lens, low.lens
        examiner = self._examiners[reference.camera]
        truth = examiner.examine(reference.image, low.image, lenses, guess, window)
        if isinstance(truth, str):
            return truth
        image, mask = truth.render(size_of(output))
        plain = shown(low.image, size_of(low.image), window, size_of(output))
        return psnr(output, image, mask) - psnr(plain, image, mask)


class CheckedPlayer(Player):
    """When a check is due, the next reference is the truth for the frame at its time.

    That frame has usually gone out by then. If not, the reference waits until it has.
    """

    def __init__(self, fuser: Fuser, timeline: Timeline, check: SelfCheck) -> None:
        super().__init__(fuser, timeline)
        self._check = check
        self._waited = max(check.period() - FIRST, 0)
        self._now = self._step = 0.0  # the last frame's time, and the step to it
        self._frames: deque[tuple[Entry, Frame]] = deque(maxlen=KEPT_FRAMES)
        self._held: list[Entry] = []

    @property
    def checking(self) -> bool:
        """Meanwhile give the Fuser no homography, since it may be the held-out reference's."""
        return bool(self._held) or 0 < self._check.period() <= self._waited

    def enter(self, lap: int) -> None:
        if lap != self.lap:
            self._frames.clear()
            self._held = []
        super().enter(lap)

    def add_reference(self, entry: Entry) -> None:
        self.enter(entry.lap)
        time = self._time(entry)
        if self._held:
            hold = abs(time - self._time(self._held[0])) < NEAR and len(self._held) < 32
        else:
            first = self._frames[0][0].time if self._frames else math.inf
            hold = first - self._step / 2 <= time < self._now + LONGEST_HOLD
        if hold:
            self._held.append(entry)
            self._settle()
        else:
            super().add_reference(entry)

    def fuse(self, entry: Entry, later: Iterable[Entry] = ()) -> Frame:
        frame = super().fuse(entry, later)
        if entry.doubt:
            return frame
        if self.checking:
            self._frames.append((entry, frame))
            while len(self._frames) > max(4, KEPT_BYTES // frame.image.nbytes):
                self._frames.popleft()
        else:
            self._frames.clear()
        step, self._now = entry.time - self._now, entry.time
        self._step = step if 0 < step < 1 else 0
        self._waited += self._step
        if self._waited > self._check.period() + PATIENCE:
            self._waited = 0
        self._settle()
        return frame

    def _time(self, reference: Entry) -> float:
        return reference.time - self.fuser.clock_offset(reference.item.camera)

    def _settle(self) -> None:
        """Once the held reference's frame is out, send the two for scoring, and let it in."""
        time = self._time(self._held[0]) if self._held else math.inf
        if self._now + self._step / 2 < time:
            return
        low, frame = min(self._frames, key=lambda each: abs(each[0].time - time))
        reference, rig, age = self._held[0].item, self.fuser.rig, frame.reference_age
        used_its_own = age is not None and abs(age) < self._step / 4  # from another camera
        if abs(low.time - time) < max(NEAR, self._step / 2) and not used_its_own:
            known = rig.cameras.get(reference.camera) if rig else None
            guess = known.homography if known and known.size == size_of(reference.image) else None
            self._check.submit(Paper(reference, low.item, frame, guess))
        held, self._held, self._waited = self._held, [], 0
        self._frames.clear()
        for entry in held:
            super().add_reference(entry)


def _part(paper: Paper) -> tuple[Window, np.ndarray]:
    """A window about the overlap's middle, on whole pixels of both frames, and the output there."""
    corner, extent = np.reshape(paper.frame.window, (2, 2))
    size = np.array(size_of(paper.frame.image))
    middle = extent / 2
    if paper.homography is not None:
        middle = project(paper.homography, centre(size_of(paper.reference.image))) - corner
    unit = extent // np.gcd(extent, size)
    sides = np.minimum(-(-np.array(PART) // unit) * unit, extent)
    start = np.clip(middle - sides / 2, 0, extent - sides).astype(int) // unit * unit
    (left, top), (right, bottom) = start * size // extent, (start + sides) * size // extent
    x, y, width, height = map(int, (*(corner + start), *sides))
    return (x, y, width, height), np.ascontiguousarray(paper.frame.image[top:bottom, left:right])
