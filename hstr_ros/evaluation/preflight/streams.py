"""The checks that need only a camera's messages."""

from __future__ import annotations

from typing import Iterator

import numpy as np

from hstr_ros.core.camera_info import describes
from hstr_ros.evaluation.preflight.finding import FAIL, OK, WARN, Finding
from hstr_ros.evaluation.preflight.observation import Observation, Watch
from hstr_ros.recordings.cameras import LOW_TOPIC, REFERENCE_TOPIC, TOLERATED_LOSS, info_topic

TOLERATED_BAD = 0.01  # of the messages
SLOW_REFERENCE = 2.5  # seconds between frames
HOLE = 0.9  # seconds without a frame, or three periods if that is longer
LEAP = 1.0  # seconds by which a step of the stamps may exceed that of the arrivals


def topics(seen: Observation) -> Iterator[Finding]:
    if not seen.low:
        cause, _, choice = seen.refusal.partition(". ")
        yield Finding(FAIL, "topics", cause, choice or "start both cameras' drivers")
        return
    silent = [each for each in seen.watches.values() if not (each.stamps or each.bad)]
    for camera in silent:
        if camera in seen.cameras or not seen.references:
            fix = seen.loss_remedy if camera.info_stamps else camera.silence
            yield Finding(FAIL, "topics", f"no frames on {camera.topic}", fix)
    if not seen.references and not silent:
        fix = "start its driver, or name its topic with --reference"
        yield Finding(FAIL, "topics", "there is no reference camera", fix)
    if seen.references and not set(silent).intersection(seen.cameras):
        names = ",".join(each.topic for each in seen.references)
        text = f"low {seen.low.topic}, reference {names}"
        if not seen.node and (seen.low.topic, names) != (LOW_TOPIC, REFERENCE_TOPIC):
            text += f"; launch with low_topic:={seen.low.topic} reference_topic:={names}"
        yield Finding(OK, "topics", text)


def encodings(camera: Watch) -> Iterator[Finding]:
    total = camera.bad + sum(camera.forms.values())
    forms = [f"{size[0]}x{size[1]} {name}" for (size, name), _ in camera.forms.most_common(4)]
    if camera.bad:
        cause, _, fix = (
            camera.fault.rpartition(": ") if ": " in camera.fault else (camera.fault, "", "")
        )
        level = FAIL if camera.bad > TOLERATED_BAD * total else WARN
        text = f"{camera.topic} has {camera.bad} bad frames of {total}; the first: {cause}"
        yield Finding(level, "encoding", text, fix or "check the camera's link and the driver")
    elif len(forms) > 1:
        text = f"{camera.topic} changes between {' and '.join(forms)}"
        yield Finding(WARN, "encoding", text, "hold the camera to one mode, with one driver")
    else:
        yield Finding(OK, "encoding", f"{camera.topic} is {forms[0]}")


def rate(
    camera: Watch, seen: Observation, min_rate: float, max_age: float | str
) -> Iterator[Finding]:
    period, is_low = camera.period, camera is seen.low
    if not period:
        fix = "check that the camera keeps running, or look for longer with --seconds"
        yield Finding(FAIL, "rate", f"{camera.topic} has too few frames to tell", fix)
        return
    text, low_period = f"{camera.topic} runs at {1 / period:.1f} Hz", seen.cameras[0].period or 0
    if is_low and 1 / period < (1 - TOLERATED_LOSS) * min_rate:
        yield Finding(FAIL, "rate", text, f"set it to {min_rate:g} Hz, and shorten its exposure")
    elif not is_low and not isinstance(max_age, str) and period > max_age:
        text += f", so max_age {max_age:g} switches fusion off before each next reference"
        yield Finding(FAIL, "rate", text, "set max_age to auto")
    elif not is_low and period > SLOW_REFERENCE:
        yield Finding(WARN, "rate", text, "set it to 1 Hz or more, since old detail fits less well")
    elif not is_low and 1.2 * period < low_period:
        fix = "swap the two topics, or raise the low camera's rate, which is the output's"
        yield Finding(WARN, "rate", f"{text}, faster than the low camera", fix)
    else:
        yield Finding(OK, "rate", text)


def lost_frames(camera: Watch, seen: Observation) -> Iterator[Finding]:
    period, steps = camera.period, np.diff(camera.stamps)
    if not period:
        return
    steps = steps[(steps > 0) & (steps < np.diff(camera.arrivals) + LEAP + period)]
    # Stamps that jitter make gaps, but leave the total as it is.
    gaps = np.maximum((steps / period + 0.25).astype(int) - 1, 0).sum()
    missing = max(min(gaps, round(steps.sum() / period) - len(steps)), camera.lost)
    share = missing / (missing + len(camera.stamps))
    last = max(each.arrivals[-1] for each in seen.cameras if each.arrivals)
    hole = max(steps.max(initial=0), last - camera.arrivals[-1])
    text = f"{camera.topic} lost {missing} of {missing + len(camera.stamps)} ({share:.0%})"
    # Stamps do not show the loss of every second frame, but the small CameraInfos get through.
    infos = np.array(camera.info_stamps)
    infos = infos[(infos >= min(camera.stamps)) & (infos <= max(camera.stamps))]
    alone = (
        len(np.setdiff1d(infos, camera.stamps)) if np.isin(camera.stamps, infos).mean() > 0.5 else 0
    )
    # A camera that skips frames sends no CameraInfo for them either.
    in_transport = max(camera.lost, alone) > missing / 2
    fix = "check the camera's cable, power and driver, and this computer's load"
    fix = seen.loss_remedy if in_transport else fix
    if hole > max(HOLE, 3 * period):
        yield Finding(FAIL, "lost frames", f"{text}, and was silent for {hole:.1f} s", fix)
    elif share > TOLERATED_LOSS and missing > 1:
        yield Finding(FAIL, "lost frames", text, fix)
    elif alone > 1 + 2 * TOLERATED_LOSS * len(infos):
        text = f"{camera.topic} has no image for {alone} of {len(infos)} CameraInfos"
        yield Finding(WARN, "lost frames", text, f"unless it is throttled on purpose, {fix}")
    else:
        yield Finding(OK, "lost frames", text)


def stamps(camera: Watch) -> Iterator[Finding]:
    times, steps = np.array(camera.stamps), np.diff(camera.stamps)
    zero = (times[1:] == 0).sum()  # a simulation's first frame may be
    stamping = "have the driver stamp each frame with its time of capture"
    one_clock = "set the clock before the driver starts, and let one driver publish, with no loop"
    faults = [
        (zero, "zero", f"{stamping}; with use_sim_time, publish /clock"),
        (((steps == 0) & (times[1:] != 0)).sum(), "repeated", stamping),
        (((steps < 0) & (times[1:] != 0)).sum(), "out of order", one_clock),
        (
            (
                (steps > np.diff(camera.arrivals) + LEAP + (camera.period or 0)) & (times[:-1] != 0)
            ).sum(),
            "far ahead of the one before",
            one_clock,
        ),
    ]
    for count, kind, fix in faults:
        if count:
            level = FAIL if count > TOLERATED_BAD * len(times) or fix is one_clock else WARN
            text = f"{camera.topic} has {count} of {len(times)} stamps that are {kind}"
            yield Finding(level, "stamps", text, fix)
    if not any(count for count, _, _ in faults):
        yield Finding(OK, "stamps", f"{camera.topic} has them in order")


def calibration(camera: Watch) -> Iterator[Finding]:
    info, size, topic = camera.info, camera.size, info_topic(camera.topic)
    if not size:
        return
    fix = "calibrate the camera at {}x{}, and give the file to its driver".format(*size)
    if info is None or not info.k[0]:
        text = f"{topic} is {'absent' if info is None else 'all zero'}"
        yield Finding(WARN, "calibration", f"{text}, so lens distortion is unknown", fix)
    elif not np.isfinite([*info.k, *info.d]).all() or min(info.k[0], info.k[4]) <= 0:
        yield Finding(FAIL, "calibration", f"{topic} has numbers that no camera has", fix)
    elif not describes(info, size):
        text = f"{topic} is for {info.width}x{info.height}, and does not fit the images"
        yield Finding(FAIL, "calibration", text, fix)
    elif info.header.frame_id != camera.frame_id:
        text = f"{topic} has frame_id {info.header.frame_id!r}, the images {camera.frame_id!r}"
        yield Finding(WARN, "calibration", text, "have the driver give both the same header")
    else:
        yield Finding(OK, "calibration", f"{topic} fits the images")
