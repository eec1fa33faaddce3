"""The control of effort and size, on a simulated computer and clock."""

import itertools
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hstr_ros.fusion.pacing import MAX_LOAD, Cadence, Pacer, paced
from hstr_ros.fusion.pipeline import Picture

PERIOD = 1 / 30
FUSED, UNFUSED = SimpleNamespace(fused=True), SimpleNamespace(fused=False)


def fly(pacer, frames, cost, resolved=3, effort="auto", frame=FUSED, slope=4):
    """`cost` is the seconds for a 1080p frame at effort 0. A reference makes every sixth slower."""
    log = []
    for index in range(frames):
        size, spent = pacer.output_size, pacer.effort(effort)
        seconds = (
            cost * size[0] * size[1] / (1920 * 1080) * (1 + slope * spent + (index % 6 == 0) / 2)
        )
        pacer.update(frame, resolved, seconds, PERIOD, effort == "auto")
        log.append(SimpleNamespace(size=size, effort=spent, load=seconds / PERIOD))
    return log


def test_an_ordinary_rig_starts_at_its_final_size_and_effort_fills_the_spare_time():
    pacer = Pacer((640, 360), "auto", None)
    log = fly(pacer, 300, 0.014)
    assert {each.size for each in log} == {(1920, 1080)} and pacer.summary == "1920x1080"
    assert max(each.load for each in log) < 1 and 0.55 < np.mean([x.load for x in log[-60:]]) < 0.75
    assert np.ptp([each.effort for each in log[-60:]]) < 0.03


def test_effort_yields_to_other_programs_and_comes_back_while_the_size_stays():
    pacer = Pacer((640, 360), "auto", None)
    idle, busy, again = (fly(pacer, 200, cost) for cost in (0.004, 0.03, 0.004))
    assert idle[-1].effort > 0.9 and busy[15].effort < 0.1 and again[-1].effort > 0.9
    assert {each.size for each in busy} == {(1920, 1080)}


@given(
    window=st.sampled_from([(168, 95), (333, 251), (640, 360), (640, 480), (1280, 720)]),
    cost=st.floats(0.001, 0.3),
    resolved=st.integers(2, 4),
)
def test_the_size_settles_soon_keeps_the_view_and_fits_if_any_can(window, cost, resolved):
    pacer = Pacer(window, "auto", None)
    fly(pacer, 180, cost, resolved)
    assert pacer.settled and pacer.scale == resolved
    log, (width, height) = fly(pacer, 30, cost, resolved), pacer.output_size
    assert {each.size for each in log} == {(width, height)}
    assert window[0] < width <= resolved * window[0]
    assert width / height == pytest.approx(window[0] / window[1], rel=0.03)
    assert log[1].load <= MAX_LOAD or width <= 1.25 * window[0]
    assert ("reduced to" in pacer.summary) == (width < resolved * window[0])


@given(st.lists(st.floats(0, 0.5), min_size=8, max_size=8))
def test_the_size_settles_however_the_load_varies(costs):
    pacer = Pacer((640, 360), "auto", None)
    for cost in costs * 3:
        fly(pacer, 20, cost, 4)
    assert pacer.settled


def test_a_busy_start_does_not_reduce_the_size():
    pacer = Pacer((640, 360), "auto", None)
    log = fly(pacer, 20, 0.1) + fly(pacer, 60, 0.02)
    assert pacer.settled and {each.size for each in log} == {(1920, 1080)}


def test_a_fast_computer_goes_up_to_what_the_reference_resolves():
    pacer = Pacer((1280, 720), "auto", None)
    log = fly(pacer, 100, 0.002)
    assert (log[0].size, log[-1].size) == ((1920, 1080), (3840, 2160))


@pytest.mark.parametrize("scale, effort", [(3, "auto"), ("auto", 0.5)])
def test_a_set_scale_or_effort_keeps_the_full_size(scale, effort):
    assert fly(Pacer((1280, 720), scale, None), 60, 0.1, effort=effort)[-1].size == (3840, 2160)


def test_frames_with_no_reference_neither_settle_the_size_nor_raise_the_effort():
    pacer = Pacer((640, 360), "auto", None)
    fly(pacer, 100, 0.001, frame=UNFUSED)
    assert not pacer.settled
    before = fly(pacer, 200, 0.014)[-1].effort
    assert fly(pacer, 100, 0.001, frame=UNFUSED)[-1].effort == pytest.approx(before, abs=0.01)


def test_max_output_bounds_the_size_and_is_named_if_it_leaves_no_room():
    pacer = Pacer((640, 360), "auto", (1280, 1280))
    assert {each.size for each in fly(pacer, 60, 0.001)} == {(1280, 720)}
    assert pacer.summary == "1280x720" and not pacer.switched_off
    for bound in (640, 360), (1920, 360), (320, 200):
        assert "switches fusion off" in Pacer((640, 360), "auto", bound).switched_off


def test_a_recording_is_paced_to_its_stamps():
    fuser, now = SimpleNamespace(effort=0), 0
    results = ((Picture(None, index * PERIOD, None), FUSED) for index in range(300))
    for _ in paced(results, fuser, lambda: now):  # noqa: B023
        now += 0.01 + 0.05 * fuser.effort
    assert 0.2 < fuser.effort < 0.45 and now < 300 * PERIOD


@given(st.lists(st.floats(-0.1, 0.1), min_size=60, max_size=60), st.sets(st.integers(4, 10)))
def test_missing_frames_are_counted_but_not_jitter_pauses_or_loops(jitter, holes):
    cadence, missing = Cadence(), {5 * hole for hole in holes}
    for count, (start, index) in enumerate(itertools.product([0, 1000, 0], range(60))):
        if index not in missing:
            cadence.add((start + index + jitter[index] / 2) / 30, count / 30)
    assert cadence.missing == 3 * len(missing)


def test_frames_out_of_order_are_not_missing_and_slow_playback_gives_more_time():
    cadence = Cadence()
    for count, index in enumerate([0, 1, 2, 3, 4, 6, 5, 7, 8, 9]):
        cadence.add(index / 30, count / 10)
    assert (cadence.missing, cadence.period, cadence.budget) == pytest.approx((0, PERIOD, 0.1))
