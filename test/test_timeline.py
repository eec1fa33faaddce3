import pytest
from hypothesis import given
from hypothesis import strategies as st

from hstr_ros.fusion.timeline import Timeline

EPOCH = 1.7e9
GOOD = [EPOCH + index / 30 for index in range(40)]
delays = st.sampled_from([0, 0.2, 5])


def play(lows, references=GOOD, max_delay=0, low_first=False, offset=0):
    """Frames arrive at 30 Hz, every fourth with a reference. Items are frame numbers."""
    timeline, entries = Timeline(max_delay), []
    timeline.offsets["sharp"] = offset
    for index, stamp in enumerate(lows):
        frames = [("sharp", references[index])] * (index % 4 == 0) + [(None, stamp)]
        for camera, each in frames[:: -1 if low_first else 1]:
            entries += timeline.add(camera, each, index / 30, index)
    return entries + timeline.flush()


def lows_of(entries):
    return [entry for entry in entries if entry.camera is None]


@given(st.lists(st.tuples(st.booleans(), st.floats(-9, 9) | st.just(0), st.floats(0, 9))), delays)
def test_whatever_the_stamps_each_low_frame_comes_out_once_and_epochs_only_rise(events, max_delay):
    timeline, entries = Timeline(max_delay), []
    for number, (is_low, stamp, arrival) in enumerate(events):
        due = timeline.add(None if is_low else "sharp", stamp, arrival, number)
        assert max_delay or due[-1].item == number
        entries += due
    entries += timeline.flush()
    assert [each.item for each in lows_of(entries)] == [n for n, e in enumerate(events) if e[0]]
    assert [each.epoch for each in entries] == sorted(each.epoch for each in entries)


@given(st.integers(1, 38), st.floats(0.6, 2e9), st.sampled_from([-1, 1]), delays, st.booleans())
def test_one_wild_stamp_costs_one_frame(index, error, sign, max_delay, low_first):
    stamps = [*GOOD[:index], GOOD[index] + sign * error + 1e-3, *GOOD[index + 1 :]]
    lows = lows_of(play(stamps, GOOD, max_delay, low_first))
    assert [each.item for each in lows if each.invalid] == [index]
    assert [each.time for each in lows] == stamps and {each.epoch for each in lows} == {0}


def test_a_wild_first_stamp_is_left_behind():
    entries = play([EPOCH + 3600, *GOOD[1:]])
    assert [(e.camera, e.item) for e in entries if e.epoch == 1][:2] == [("sharp", 0), (None, 2)]


@given(st.sampled_from([8, 20, 40]), delays, st.booleans())
def test_each_pass_of_a_loop_is_like_the_first(length, max_delay, low_first):
    entries = play(GOOD[:length] * 3, GOOD[:length] * 3, max_delay, low_first)
    for epoch in range(3):
        lows = [each for each in lows_of(entries) if each.epoch == epoch]
        assert [(each.time, each.invalid) for each in lows] == [(t, "") for t in GOOD[:length]]
        references = {each.time for each in entries if each.camera and each.epoch == epoch}
        assert references == set(GOOD[:length:4])


@given(st.sampled_from([-3600, -2, 2, 3600]), st.integers(5, 30))
def test_a_jump_of_both_clocks_costs_one_frame(jump, index):
    stamps = [stamp + jump * (n >= index) for n, stamp in enumerate(GOOD)]
    lows = lows_of(play(stamps, stamps))
    assert [each.item for each in lows if each.invalid] == [index]
    assert lows[-1].epoch == (jump < 0) and lows[-1].time == stamps[-1]


@pytest.mark.parametrize(
    "lows, references",
    [([0] * 40, [0] * 40), ([0] * 40, GOOD), (GOOD, [0] * 40), ([5] * 40, [7] * 40)],
)
def test_times_of_arrival_stand_in_for_stamps_that_stand_still(lows, references):
    entries = [each for each in play(lows, references) if each.item >= 4]
    assert [each.time - lows[0] for each in entries] == pytest.approx(
        [each.item / 30 for each in entries], abs=1e-3
    )


def test_after_a_pause_of_simulated_time_the_stamps_count_again():
    stamps = GOOD[:9] + [GOOD[8]] * 30 + GOOD[9:]
    lows = lows_of(play(stamps, stamps))
    assert [each.time for each in lows[39:]] == GOOD[9:] and not any(e.invalid for e in lows)


def test_frames_out_of_order_or_after_a_silence_keep_their_stamps():
    timeline = Timeline()
    for stamp, arrival in (1, 0), (1.1, 0.1), (1.05, 0.1), (1.15, 0.15), (11.2, 10.2):
        assert timeline.add(None, stamp, arrival, None) == [(None, None, stamp, 0, "")]
    assert +timeline.faults == {"out_of_order": 1}


@given(st.sampled_from([-0.4, 0, 0.4, 3600]))
def test_looking_ahead_allows_for_the_clock_offset(offset):
    entries = play(GOOD, [stamp + offset + 1e-4 for stamp in GOOD], 1, offset=offset)
    assert [(each.camera, each.item) for each in entries[:8]] == [
        ("sharp", 0),
        (None, 0),
        ("sharp", 4),
        *[(None, index) for index in range(1, 5)],
        ("sharp", 8),
    ]
