import pytest
from hypothesis import given
from hypothesis import strategies as st

from hstr_ros import HstrError
from hstr_ros.fusion.lookahead import MAX_HELD, LookAhead

events = st.lists(st.tuples(st.booleans(), st.floats(-10, 10)), max_size=60)


@given(events, st.floats(0, 3))
def test_every_frame_comes_out_once_and_in_order(events, max_delay):
    queue, out = LookAhead(max_delay), []
    for number, (is_low, stamp) in enumerate(events):
        queue.add_low(stamp, number) if is_low else queue.add_reference(stamp)
        out += queue.ready()
    assert out + queue.flush() == [n for n, (is_low, _) in enumerate(events) if is_low]


@given(events)
def test_with_no_delay_nothing_waits(events):
    queue = LookAhead(0)
    for is_low, stamp in events:
        queue.add_low(stamp, stamp) if is_low else queue.add_reference(stamp)
        assert queue.ready() == [stamp] * is_low


def test_frames_wait_for_a_later_reference_or_their_deadline():
    queue = LookAhead(2.5)
    for stamp in 1, 2, 3:
        queue.add_low(stamp, stamp)
    assert queue.ready() == []
    queue.add_low(4, 4)
    assert queue.ready() == [1]
    queue.add_reference(3)
    assert queue.ready() == [2, 3]


def test_frames_wait_for_every_camera_that_is_alive():
    queue = LookAhead(1)
    for camera, stamp in ("left", 9), ("right", 9), ("dead", 2):
        queue.add_reference(stamp, camera)
    queue.add_low(9.1, "frame")
    queue.add_reference(9.2, "left")
    assert queue.ready() == []
    queue.add_reference(9.2, "right")
    assert queue.ready() == ["frame"]


def test_stamps_that_stand_still_hold_a_bounded_number():
    queue = LookAhead(1)
    for number in range(MAX_HELD + 5):
        queue.add_low(0, number)
    assert queue.ready() == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("delay", [-1, float("nan"), float("inf")])
def test_a_bad_delay_is_refused(delay):
    with pytest.raises(HstrError, match="max_delay"):
        LookAhead(delay)
