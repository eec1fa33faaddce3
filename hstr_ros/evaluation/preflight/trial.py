"""The checks that need the pictures: they are registered and fused on this computer."""

from __future__ import annotations

import math
import shlex
import time
from collections import Counter
from typing import Callable, Iterator, Sequence

import cv2
import numpy as np

from hstr_ros.core.homography import corners, project, scale_of
from hstr_ros.core.images import size_of
from hstr_ros.errors import HstrError
from hstr_ros.evaluation.preflight.finding import FAIL, OK, SKIP, WARN, Finding
from hstr_ros.evaluation.preflight.observation import Observation, Watch
from hstr_ros.fusion.fuser import Frame, Fuser
from hstr_ros.fusion.pipeline import Picture, fuse_pictures
from hstr_ros.fusion.view import SMALLEST_OUTPUT, View
from hstr_ros.registration import Registrar

BUDGET, LEAST_FRAMES = 20.0, 8  # seconds after which a run stops, once it has so many frames
TIMED_FRAMES = 40
OTHER_CLOCK = 1.0  # seconds; no delivery takes so long
TOLERATED_OFFSET, USUAL_DELAY = 0.05, 0.3  # seconds
PAIRS = 8
MIN_DENSITY, MIN_OVERLAP = 1.2, 0.02
BUSY, AIM = 0.8, 0.6  # of the frame period: that leaves little room; that a suggestion aims for
ONE_CLOCK = "stamp both cameras from one clock, at the time of capture"


class Trial:
    def __init__(self, seen: Observation, make_fuser: Callable[[Sequence[str]], Fuser]) -> None:
        self._seen, self._make_fuser = seen, make_fuser
        self._fuser: Fuser | None = None
        self._reasons: list[str] = []  # one for each low frame; empty where it was fused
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

    def backend(self, path: str | None) -> Iterator[Finding]:
        """`path` is that of the weights, for the command that rebuilds an engine."""
        names = [each.topic for each in self._references]
        try:
            fuser = self._make_fuser(names)
            self._given = {name: fuser.clock_offset(name) for name in names}
            self._reasons = [frame.reason for frame, _ in _run(fuser, self.pictures)]
        except HstrError as error:
            cause, _, fix = str(error).rpartition(": ")
            yield Finding(FAIL, "backend", cause or fix, fix if cause else "use --backend auto")
            return
        self._fuser, note = fuser, fuser.backend_note
        self._found = {name: fuser.clock_offset(name) for name in names}
        faults = [each for each in self._reasons if "backend" in each or "not finite" in each]
        if faults:
            fix = "choose another with the backend parameter, or use the shipped weights"
            yield Finding(FAIL, "backend", f"{note}: {faults[0]}", fix)
        elif fuser.backend.unready:
            view, weights = self._view(fuser), fuser.backend.weights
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
        if not (self._fuser and self._references):
            return
        later = self._reasons[len(self._reasons) // 2 :]  # the first ones wait for a reference
        text = f"{later.count('') / len(later):.0%} of the frames were fused"
        if later.count("") < len(later) / 2:
            reason = Counter(filter(None, later)).most_common(1)[0][0]
            fix = "mend any failure above; check the light, the focus, roi and max_output"
            yield Finding(FAIL, "fusion", f"{text}; for the others, {reason}", fix)
        else:
            yield Finding(OK, "fusion", text)

    def speed(self) -> Iterator[Finding]:
        fuser, low, node = self._fuser, self._seen.cameras[0], self._seen.node
        if not (fuser and low.period):
            yield Finding(SKIP, "time per frame", "it needs the backend, and the low camera's rate")
            return
        period, view = low.period, self._view(fuser)
        # A trial beside the node shares the processor with it, so a node that keeps up decides.
        if float(node.get("rate_hz", 0)) > 0.95 / period and "fuse_median_ms" in node:
            seconds = (float(node["fuse_median_ms"]) + float(node["publish_median_ms"])) / 1000
            seconds, where = min(seconds, period), "in the running node"
        else:
            seconds, where = (
                self._time(fuser),
                "beside the running node" if "rate_hz" in node else "here",
            )
        text = f"{1000 * seconds:.1f} ms {where} of a period of {1000 * period:.1f} ms"
        text += ", for {}x{}".format(*view.output_size)
        if seconds <= BUSY * period:
            yield Finding(OK, "time per frame", text)
        else:
            fixes = [*self._smaller(fuser, view, seconds, period)]
            if not fixes:
                side = math.sqrt(AIM * period / seconds)
                size = "x".join(str(max(int(side * each), 1)) for each in view.size)
                fixes.append(f"try a roi or a low camera of {size} or less (an estimate)")
            fixes.append(f"run the low camera at {BUSY / seconds:.2g} Hz or less")
            fix = ", or ".join(fixes) + ", or use a faster model, backend or computer"
            yield Finding(FAIL if seconds > period else WARN, "time per frame", text, fix)

    def _view(self, fuser: Fuser) -> View:
        return View.choose(size_of(self._lows[-1].image), fuser.roi, fuser.max_output, fuser.scale)

    def _time(self, fuser: Fuser) -> float:
        """Mean seconds for a low frame, with its share of the decoding and of the references."""
        count = min(2 * TIMED_FRAMES, len(self._lows))
        pictures = [
            x for x in self.pictures if (x.arrival or 0) <= (self._lows[count - 1].arrival or 0)
        ]
        for _ in range(1 if count > TIMED_FRAMES else 2):  # a new size is compiled first
            fuser.reset()
            times = [seconds for _, seconds in _run(fuser, pictures, BUDGET / 4)]
        times = sorted(times[len(times) // 2 :])
        times = times[:-1] if len(times) >= LEAST_FRAMES else times  # one hiccup is no overload
        decoding = sum(each.decoding for each in self._seen.cameras)
        return float(np.mean(times)) + decoding / len(self._seen.cameras[0].stamps)

    def _smaller(self, fuser: Fuser, view: View, seconds: float, period: float) -> Iterator[str]:
        """Settings that were tried, and keep up."""
        x, y, width, height = view.window
        roi, max_output = fuser.roi, fuser.max_output
        for name in "max_output", "roi":
            factor, took, end = 1.0, seconds, time.perf_counter() + BUDGET
            while time.perf_counter() < end:
                factor *= math.sqrt(AIM * period / took)
                across, down = (int(factor * side) for side in view.size)
                if view.scale * min(across, down) < SMALLEST_OUTPUT:
                    break
                if name == "roi":
                    value = [x + (width - across) // 2, y + (height - down) // 2, across, down]
                else:
                    value = [view.scale * across, view.scale * down]
                setattr(fuser, name, value)
                tried = self._view(fuser)
                if tried.reduction >= tried.scale:  # no finer than the low frame
                    break
                took = self._time(fuser)
                if took <= BUSY * period:
                    yield f"set {name}:={value} ({1000 * took:.1f} ms)".replace(", ", ",")
                    if name == "roi":
                        yield f"run the low camera at {across}x{down}"
                    break
            fuser.roi, fuser.max_output = roi, max_output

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


def _run(
    fuser: Fuser, pictures: Sequence[Picture], budget: float = BUDGET
) -> Iterator[tuple[Frame, float]]:
    """Each frame, and the seconds since the one before."""
    start = last = time.perf_counter()
    for count, (_, frame) in enumerate(fuse_pictures(pictures, fuser, 0), 1):
        yield frame, time.perf_counter() - last
        last = time.perf_counter()
        if count >= LEAST_FRAMES and last > start + budget:
            return
