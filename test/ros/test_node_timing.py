"""The nodes' queues, with made-up times."""

from graph import header
from hypothesis import given
from hypothesis import strategies as st

from hstr_ros.fusion.pipeline import Picture
from hstr_ros.nodes.pairing import Pairing
from hstr_ros.nodes.worker import Backlog
from hstr_ros.recordings.decode import stamp_seconds


def picture(index):
    """It carries its frame number in place of an image."""
    return Picture(None, stamp_seconds(header(index)), index, header(index), 0.0)


@given(offset=st.integers(-4, 4), lateness=st.integers(-20, 20), passes=st.integers(1, 3))
def test_a_reference_pairs_with_the_nearest_low_frame_whenever_it_arrives(offset, lateness, passes):
    pairs = []
    pairing = Pairing(30, 0.1, lambda reference, low: pairs.append((reference.image, low.image)))
    moments = range(24, 70, 4)
    for index in list(range(100)) * passes:
        pairing.add_low(picture(index))
        if index - lateness in moments:
            pairing.add_reference(picture(index - lateness + offset / 10))
    assert pairs == [(moment + offset / 10, moment) for moment in moments] * passes
    assert pairing.unpaired == 0


def test_wild_stamps_do_not_block_later_pairs():
    pairs = []
    pairing = Pairing(5, 0.1, lambda reference, low: pairs.append((reference.image, low.image)))
    for index in [-1e11, 1e6] * 10:  # before the epoch, and far ahead
        pairing.add_reference(picture(index))
    for index in -1e11, 1e7, 0, 1:
        pairing.add_low(picture(index))
    pairing.add_reference(picture(1))
    assert pairs == [(1, 1)]


@given(cost=st.integers(1, 300), patience=st.integers(0, 100))
def test_latency_is_bounded_at_any_load_and_every_frame_is_accounted_for(cost, patience):
    backlog, done, free = Backlog(256), [], 0
    arrivals = range(0, 3000, 33)  # milliseconds
    for now in range(4000):
        if now in arrivals:
            backlog.put(now, now + patience)
        if now >= free and (arrival := backlog.take(now)) is not None:
            assert now - arrival <= max(patience, 33) or arrival == arrivals[-1]
            done.append(arrival)
            free = now + cost
    assert done == sorted(done) and done[-1] == arrivals[-1]
    assert len(done) + backlog.dropped == len(arrivals)
    assert cost > 33 or not backlog.dropped


def test_a_full_backlog_drops_the_oldest():
    backlog = Backlog(2)
    for item in "abc":
        backlog.put(item)
    assert (backlog.take_while(), backlog.dropped) == (["b", "c"], 1)
