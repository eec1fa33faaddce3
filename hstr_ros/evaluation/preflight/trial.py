"""The checks that need the pictures: they are registered and fused on this computer."""

from __future__ import annotations

import shlex
from collections import Counter
from typing import Callable, Iterator, Sequence

import cv2
import numpy as np

from hstr_ros.core.homography import corners, project, scale_of
from hstr_ros.core.images import size_of
from hstr_ros.errors import HstrError
from hstr_ros.evaluation.preflight.finding import FAIL, OK, SKIP, WARN, Finding
from hstr_ros.evaluation.preflight.observation import Observation, Watch
from hstr_ros.evaluation.preflight.speed import PacedRun, Settings, Speed
from hstr_ros.fusion.fuser import Fuser
from hstr_ros.fusion.pipeline import Picture
from hstr_ros.fusion.view import View
from hstr_ros.registration import Registrar

OTHER_CLOCK = 1.0  # seconds; no delivery takes so long
TOLERATED_OFFSET, USUAL_DELAY = 0.05, 0.3  # seconds
PAIRS = 8
MIN_DENSITY, MIN_OVERLAP = 1.2, 0.02
ONE_CLOCK = "stamp both cameras from one clock, at the time of capture"


class Trial:
    def __init__(
        self, seen: Observation, make_fuser: Callable[[Sequence[str]], Fuser], settings: Settings
    ) -> None:
        self._seen, self._make_fuser, self._settings = seen, make_fuser, settings
        self._run: PacedRun | None = None
        self._found: dict[str, float] = {}  # the offsets that the pictures show, and the rig file's
        self._given: dict[str, float] = {}
        self._references = [each for each in seen.references if each.forms and each.sampled]
        self._apart = {
            each.topic: _stamp_offset(each, seen.cameras[0]) for each in self._references
        }
        # With a gross offset taken out, the other checks still say something.
        gross = {topic: x for topic, x in self._apart.items() if abs(x) > OTHER_CLOCK}
        pictures = [
            x._replace(stamp=x.stamp - gross.get(x.camera or "", 0)) for x in seen.pictures()
        ]
        self._lows = [each for each in pictures if each.camera is None]
        self.pictures = pictures if self._lows else []

    def backend(self) -> Iterator[Finding]:
        names, path = [each.topic for each in self._references], self._settings.weights
        try:
            fuser = self._make_fuser(names)
            self._given = {name: fuser.clock_offset(name) for name in names}
            self._run = run = PacedRun(fuser, self._settings, self._seen, self.pictures)
        except HstrError as error:
            cause, _, fix = str(error).rpartition(": ")
            yield Finding(FAIL, "backend", cause or fix, fix if cause else "use --backend auto")
            return
        self._found, note = {name: run.offsets.get(name, 0) for name in names}, fuser.backend_note
        if run.failure:
            fix = "choose another with the backend parameter, or use the shipped weights"
            yield Finding(FAIL, "backend", f"{note}: {run.failure}", fix)
        elif fuser.backend.unready:
            weights = fuser.backend.weights
            view = View.choose(run.low_size, fuser.roi, fuser.max_output, fuser.scale)
            fix = f"hstr export --engine --model {weights.model} --scale {view.scale}"
            fix += " --size {}x{} --out engines".format(*view.output_size)
            fix += f" --weights {shlex.quote(path)}" if path else ""
            yield Finding(FAIL, "backend", f"an engine is missing, stale or refused: {note}", fix)
        else:
            yield Finding(OK, "backend", note)

    def clock_offsets(self) -> Iterator[Finding]:
        for topic, apart in self._apart.items():
            found, given = self._found.get(topic, 0), self._given.get(topic, 0)
            text = f"{topic} is stamped {{:+.3f}} s from the low camera, by {{}}".format
            by_arrival = text(apart, "the times of arrival")
            adapt = f"{ONE_CLOCK}; if the offset is the same at each start, `hstr adapt` records it"
            if abs(apart) > OTHER_CLOCK:
                yield Finding(FAIL, "clock offset", by_arrival, ONE_CLOCK)
            elif abs(found - given) > TOLERATED_OFFSET:
                yield Finding(FAIL, "clock offset", text(found, "the pictures"), adapt)
            elif given:
                yield Finding(OK, "clock offset", text(given, "the rig file"))
            elif apart > USUAL_DELAY / 2:  # a slow camera is not delivered first
                yield Finding(FAIL, "clock offset", by_arrival, adapt)
            elif apart < -USUAL_DELAY:
                fix = f"shorten its delivery or, if its clock is behind, {ONE_CLOCK}"
                yield Finding(WARN, "clock offset", by_arrival, fix)
            else:
                shown = f"{found:+.3f} s" if found else "no offset, which takes motion to see"
                yield Finding(OK, "clock offset", f"{by_arrival}; the pictures show {shown}")

    def overlaps(self) -> Iterator[Finding]:
        for camera in self._references:
            share, density = self._overlap(camera.topic)
            text = f"{camera.topic} sees {share:.0%} of the low camera's view"
            if share < MIN_OVERLAP:
                text = text if density else f"{camera.topic} was not found in the low camera's view"
                fix = (
                    "point both cameras the same way, at a lit scene with detail; take off lens "
                    "caps, undo any mirroring, and check the focus"
                )
                yield Finding(FAIL, "overlap", text, fix)
            elif density < MIN_DENSITY:
                fix = "swap the two topics, or raise the reference camera's resolution"
                yield Finding(FAIL, "overlap", f"{text}, but is {density:.1f} times as fine", fix)
            else:
                yield Finding(OK, "overlap", f"{text}, and is {density:.1f} times as fine")

    def fusion(self) -> Iterator[Finding]:
        if not (self._run and self._references):
            return
        reasons = self._run.reasons
        later = reasons[len(reasons) // 2 :]  # the first ones wait for a reference
        text = f"{later.count('') / len(later):.0%} of the frames were fused"
        if switched_off := self._run.pacer.switched_off:
            yield Finding(FAIL, "fusion", *switched_off.split(": "))
        elif later.count("") < len(later) / 2:
            reason = Counter(filter(None, later)).most_common(1)[0][0]
            fix = "mend any failure above; check the light, the focus and roi"
            yield Finding(FAIL, "fusion", f"{text}; for the others, {reason}", fix)
        else:
            yield Finding(OK, "fusion", text)

    def speed(self) -> Iterator[Finding]:
        period = self._seen.cameras[0].period
        if not (self._run and period):
            yield Finding(SKIP, "time per frame", "it needs the backend, and the low camera's rate")
            return
        # A trial beside a running node has only a part of the processor, so the node decides.
        speed = Speed.of_node(self._seen.node, period) or self._run.speed()
        yield speed.finding(period, self._settings)

    def _overlap(self, topic: str) -> tuple[float, float]:
        """The share of the low view that a camera sees, and its pixels across a low pixel."""
        references = [each for each in self.pictures if each.camera == topic]
        registrar = Registrar()
        for reference in references[:: max(len(references) // PAIRS, 1)]:
            taken = reference.stamp - self._found.get(topic, 0)
            low = min(self._lows, key=lambda x: (abs(x.stamp - taken), abs(_between(x, reference))))
            found = registrar.update(reference.image, low.image, lenses=(reference.lens, low.lens))
            if found:
                size, whole = size_of(reference.image), corners(size_of(low.image))
                seen = project(found.homography, corners(size))
                seen, whole = (cv2.convexHull(each.astype(np.float32)) for each in (seen, whole))
                share = cv2.intersectConvexConvex(seen, whole)[0] / cv2.contourArea(whole)
                return share, 1 / max(scale_of(found.homography, size), 1e-3)
        return 0, 0


def _between(a: Picture, b: Picture) -> float:
    return (a.arrival or 0) - (b.arrival or 0)


def _stamp_offset(reference: Watch, low: Watch) -> float:
    """Seconds by which stamps are ahead of the low camera's, less any delay in delivery."""
    if not low.stamps or any(min(x.stamps) == max(x.stamps) == 0 for x in (reference, low)):
        return 0.0
    ahead = [np.median(np.subtract(each.stamps, each.arrivals)) for each in (reference, low)]
    start = min(reference.stamps) - min(low.stamps)
    # A converted bag may have each stamp as its time of arrival.
    disjoint = (
        max(min(x.arrivals) for x in (reference, low))
        > min(max(x.arrivals) for x in (reference, low)) + 10
    )
    return float(start if disjoint else ahead[0] - ahead[1])
