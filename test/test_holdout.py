"""Held-out references as the truth, and that nothing of one reaches the frame that it scores."""

import cv2
import numpy as np
import pytest
from flight_support import SIZE, footage, pictures
from hypothesis import given, settings
from hypothesis import strategies as st

from hstr_ros import Frame, Fuser
from hstr_ros.core.images import size_of
from hstr_ros.evaluation.flight.pairing import PairedPicture, ReferencePairing
from hstr_ros.evaluation.flight.streams import HoldOutStream, SparseHoldOutStream, folds, play
from hstr_ros.evaluation.holdout import shown
from hstr_ros.evaluation.metrics import psnr
from hstr_ros.evaluation.tallies import POINTS, Gaps, Series
from hstr_ros.evaluation.validator import HoldOutValidator
from hstr_ros.fusion.pipeline import Picture


def first_pair(**settings):
    reference, low = sorted(pictures(2, **settings)[:2], key=lambda each: each.camera is None)
    return reference, low


@pytest.mark.parametrize(
    "rig",
    [
        {},
        {"zoom": 2, "rotation": 20, "colour": 0.3},
        {"phase": 0.45, "parallax": 3},
        {"distortion": -0.25, "reference_distortion": 0.1},
        {"ring": 2, "sharpen": 1},
    ],
    ids=str,
)
def test_a_reference_becomes_the_truth(rig):
    reference, low = first_pair(**rig)
    truth = HoldOutValidator().truth_for(reference.image, low.image, (reference.lens, low.lens))
    for size, window in (SIZE, (0, 0, 64, 40)), ((96, 48), (16, 12, 32, 16)):
        image, mask = truth.render(size, window)
        true, plain = (shown(x, (64, 40), window, size) for x in (low.origin.truth, low.image))
        assert mask.mean() > 0.15
        assert psnr(image, true, mask) > psnr(plain, true, mask) + 9


def test_what_only_one_camera_shows_is_not_scored():
    reference, low = first_pair()
    low.image[18:22, 30:34] = 255
    _, mask = HoldOutValidator().truth_for(reference.image, low.image).render(SIZE)
    assert not mask[72:88, 120:136].any() and mask.mean() > 0.5


def test_bad_references_are_no_truth():
    flight, validator = pictures(17), HoldOutValidator()
    pairs = [(a.image, b.image) for a, b in zip(flight, flight[1:]) if a.camera]
    assert not any(isinstance(validator.truth_for(*pair), str) for pair in pairs[:3])
    assert "repeats" in validator.truth_for(pairs[2][0], pairs[3][1])
    assert "blurred" in validator.truth_for(cv2.GaussianBlur(pairs[3][0], (0, 0), 2), pairs[3][1])
    assert isinstance(validator.truth_for(pairs[4][0][::-1].copy(), pairs[4][1]), str)
    assert isinstance(HoldOutValidator().truth_for(footage()[0][:1, :1], pairs[4][1]), str)


@pytest.fixture(scope="module")
def fuser():
    return Fuser(backend="onnxruntime")  # OpenVINO changes kernels once a size has lasted


@pytest.mark.parametrize(
    "rig, max_delay",
    [({}, 0), ({"late": 0.1, "phase": 0.6}, 0), ({"layout": "nested"}, 0), ({}, 0.3)],
    ids=str,
)
@pytest.mark.slow
def test_a_frame_is_the_same_whatever_its_held_out_references_show(fuser, rig, max_delay):
    def fly(flight):
        fuser.reset()
        steps = ReferencePairing(1 / 30, 20).steps(flight)
        results = play(steps, [HoldOutStream(fuser, max_delay)])
        return [(step.pair_number, frame) for step, (frame,) in results]

    def spoil(picture):
        """Other pixels, colours and homography."""
        if picture.camera and 0.25 < picture.stamp < 0.3:
            return picture._replace(image=np.roll(picture.image, 3, 1) // 4 * 3)
        return picture

    flight = pictures(20, **rig)
    clean, spoilt = fly(flight), fly(list(map(spoil, flight)))
    index = [turn for turn, _ in clean].index(2)
    assert clean[index][1].fused and abs(clean[index][1].reference_age) > 0.1
    same = [np.array_equal(a.image, b.image) for (_, a), (_, b) in zip(clean, spoilt)]
    assert all(same[: index + 1]) and not all(same)


class Spy:
    """A Fuser whose picture is the list of references that it has been given."""

    def __init__(self):
        self.given, self.effort = [], 1

    def add_reference(self, image, stamp, camera, copy):
        self.given.append(image)

    def fuse(self, low, stamp, upcoming):
        return Frame(list(self.given), True, 0, 1)

    def clock_offset(self, camera):
        return 0


@settings(max_examples=60)
@given(
    st.lists(st.tuples(st.sampled_from("ab"), st.integers(0, 29), st.floats(-0.2, 0.4))),
    st.sampled_from([0, 0.1, 1]),
)
def test_no_order_of_arrival_leaks_a_reference(references, max_delay):
    def step(camera, index, delay):
        return PairedPicture(
            Picture(camera, index / 30, object()), index, index / 30 + delay, index / 30
        )

    lows, sharp = [step(None, index, 0) for index in range(30)], [step(*r) for r in references]
    for each in sharp:
        each.frame = lows[each.index]
        each.frame.pair_number = sorted({r.index for r in sharp}).index(each.index)
    streams = [HoldOutStream(Spy(), max_delay, fold) for fold in range(folds(max_delay))]
    steps = sorted(lows + sharp, key=lambda each: each.time)
    results = list(play(steps, [*streams, SparseHoldOutStream(Spy())]))
    assert [low for low, _ in results] == lows
    for each in sharp:
        *frames, sparse = results[each.index][1]
        assert (
            each.picture.image
            not in frames[each.frame.pair_number % len(streams)].image + sparse.image
        )
        assert all(each.picture.image in exam.fuser.given for exam in streams)


def test_references_find_their_frames_when_a_bag_loops():
    lap = pictures(12)
    flight = [each._replace(arrival=each.arrival + 0.4 * n) for n in range(3) for each in lap]
    steps = list(ReferencePairing(1 / 30, 36).steps(flight))
    assert [step.picture for step in steps] == flight
    assert [step.frame.index for step in steps if step.picture.camera] == list(range(0, 36, 4))
    assert sum(len(step.truths) for step in steps) == 9


def test_reading_ahead_is_bounded():
    read = []

    def endless(camera):
        image = np.zeros((8, 8, 3), np.uint8)
        while True:
            read.append(camera)
            yield Picture(camera, len(read) / 30, image)

    for camera, most in (None, 50), ("reference", 600):
        read.clear()
        step = next(ReferencePairing(1 / 30, 10**6).steps(endless(camera)))
        assert size_of(step.picture.image) == (8, 8) and len(read) < most


@given(st.sets(st.integers(1, 198), max_size=50), st.floats(5, 120))
def test_gaps_count_the_lost_frames(lost, rate):
    gaps, jitter = Gaps(), np.random.default_rng(0).uniform(-0.08, 0.08, 200)
    for index in sorted(set(range(200)) - lost):
        gaps.add(1e9 + (index + jitter[index]) / rate, index / rate)
    report = gaps.report()
    assert (report["missing"], report["gaps"]) == (len(lost), sum(n - 1 not in lost for n in lost))
    assert report["rate_hz"] == pytest.approx(rate, rel=0.02)


def test_a_long_flight_has_no_more_points_than_a_short_one():
    series = Series(20_000)
    for index in range(20_000):
        series.add(index, index / 30, {("psnr", "lite"): index % 2})
    report = series.report()
    assert len(report["over_time"]) == POINTS and report["psnr"] == {"lite": 0.5}
