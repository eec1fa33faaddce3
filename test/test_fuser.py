"""The default Fuser, with the shipped weights, on generated flights."""

import subprocess
import sys

import cv2
import numpy as np
import pytest
from fusion_support import (
    ALIGNED,
    ELSEWHERE,
    LOW_SIZE,
    LOWS,
    SIZE,
    TRUTHS,
    fly,
    fresh,
    fuse,
    gain,
    mean_gain,
)
from hypothesis import given, settings
from hypothesis import strategies as st

from hstr_ros import Fuser, HstrError
from hstr_ros.core.homography import translation
from hstr_ros.core.images import bicubic, resize_matrix, size_of
from hstr_ros.fusion import prepare
from hstr_ros.fusion.cache import MAX_REFERENCES

NEGATIVE = 255 - TRUTHS[0]


@pytest.fixture
def fuser():
    return fresh()


def test_aligned_cameras_gain_much(fuser):
    results = fly(fuser, aligned=True)
    assert all(frame.fused and frame.coverage > 0.9 and not frame.reason for frame, _ in results)
    assert min(decibels for _, decibels in results) > 6
    ages = [frame.reference_age for frame, _ in results]
    assert ages == pytest.approx([1 / 30, 2 / 30, 3 / 30] * 3)


def test_looking_ahead_gains_more(fuser):
    live, ahead = fly(fuser, aligned=True), fly(fuser, max_delay=1, aligned=True)
    assert mean_gain(ahead) > mean_gain(live) + 0.8
    assert [frame.reference_age for frame, _ in ahead][2] == pytest.approx(-1 / 30)


@pytest.mark.parametrize("rotation", [1, 37, 90, 180])
def test_an_uncalibrated_rig_fuses_at_any_rotation(fuser, rotation):
    results = fly(fuser, zoom=1.7, rotation=rotation, colour=0.2)
    assert all(frame.fused for frame, _ in results)
    assert all(frame.coverage == pytest.approx(1 / 1.7**2, abs=0.07) for frame, _ in results)
    assert mean_gain(results) > 1.5


@pytest.mark.parametrize("scale", [2, 3])
def test_other_scales(scale):
    results = fly(fresh(scale=scale), aligned=True)
    assert results[0][0].image.shape == TRUTHS[0].shape
    assert mean_gain(results) > 4


@pytest.mark.parametrize("size", [(1536, 960), (500, 240), (288, 180)])
def test_references_of_any_resolution_and_aspect(fuser, size):
    fuser.add_reference(bicubic(TRUTHS[0], size), 0, homography=resize_matrix(size, LOW_SIZE))
    frame, decibels = fuse(fuser, 1)
    assert frame.fused and decibels > 3


def test_a_reference_far_wider_than_the_low_view(fuser):
    wide = np.pad(TRUTHS[0], ((900, 900), (1500, 1500), (0, 0)), "wrap")
    fuser.add_reference(wide, 0, homography=ALIGNED @ translation(-1500, -900))
    assert fuse(fuser, 1)[1] > 6


@settings(max_examples=12)
@given(st.tuples(*[st.sampled_from([1, 2, 7, 33, 83, 700])] * 4), st.booleans())
def test_any_size_gives_a_picture_of_exactly_scale_times_it(sizes, registered):
    fuser, low_size, reference_size = fresh(), sizes[:2], sizes[2:]
    if low_size == (700, 700):
        low_size = (333, 251)
    fuser.reset()
    homography = resize_matrix(reference_size, low_size) if registered else None
    fuser.add_reference(bicubic(TRUTHS[0], reference_size), 0, homography=homography)
    low = bicubic(TRUTHS[0], low_size)
    image = fuser.fuse(low, 0).image
    assert size_of(image) == (4 * low_size[0], 4 * low_size[1]) and image.dtype == np.uint8
    assert abs(image.mean() - low.mean()) < 3


def test_without_a_reference_it_upscales_and_says_so(fuser):
    frame, decibels = fuse(fuser, 0)
    assert (frame.fused, frame.reference_age, frame.coverage) == (False, None, 0)
    assert frame.reason == "no reference has arrived" and decibels > 0.5


@pytest.mark.parametrize("homography", [None, ALIGNED])
@pytest.mark.parametrize("wrong", [ELSEWHERE, np.zeros_like(ELSEWHERE), NEGATIVE])
def test_a_wrong_reference_is_the_same_as_none(fuser, wrong, homography):
    alone = fuser.fuse(LOWS[0], 0).image
    fuser.reset()
    fuser.add_reference(wrong, 0, homography=homography)
    for stamp in range(4):
        frame = fuser.fuse(LOWS[0], stamp / 30)
        assert not frame.fused and frame.reason and np.array_equal(frame.image, alone)


def test_a_cut_falls_back_until_the_next_reference(fuser):
    fuser.add_reference(ELSEWHERE, 0)
    assert fuser.fuse(bicubic(ELSEWHERE, LOW_SIZE), 0).fused
    frame, decibels = fuse(fuser, 1)
    assert not frame.fused and "does not match" in frame.reason and decibels > 0.5
    fuser.add_reference(TRUTHS[2], 2 / 30)
    assert fuse(fuser, 2)[0].fused


@pytest.mark.parametrize(("stamp", "reason"), [(10, "10.0 s old"), (-3600, "3600.0 s ahead")])
def test_a_reference_from_another_time_is_not_used(fuser, stamp, reason):
    fuser.add_reference(TRUTHS[0], 0)
    frame, _ = fuse(fuser, 0, stamp)
    assert not frame.fused and reason in frame.reason


def test_late_and_out_of_order_references(fuser):
    for index in range(8):
        fuse(fuser, index)
    fuser.add_reference(TRUTHS[4], 4 / 30)
    fuser.add_reference(TRUTHS[0], 0)
    frame, decibels = fuse(fuser, 8)
    assert frame.reference_age == pytest.approx(4 / 30) and decibels > 5


def test_the_cache_is_bounded_and_each_reference_is_prepared_once(fuser, monkeypatch):
    made, make = [], prepare._make
    monkeypatch.setattr(prepare, "_make", lambda *arguments: made.append(1) or make(*arguments))
    for max_delay in 1, 0:
        made.clear()
        fly(fuser, max_delay, aligned=True)
        assert len(made) == 4
    for index in range(100):
        fuser.add_reference(TRUTHS[0], 1 + index / 30)
    assert len(fuser._cameras["reference"].cache.references) == MAX_REFERENCES
    assert fuse(fuser, 0, 1 + 100 / 30)[0].reference_age == pytest.approx(1 / 30)


def test_each_pass_of_a_looping_recording_scores_like_the_first(fuser):
    passes = []
    for _ in range(3):
        passes.append([])
        for index in range(10):
            if index % 4 == 0:
                fuser.add_reference(TRUTHS[index], index / 10)
            passes[-1].append(fuse(fuser, index, index / 10)[1])
    assert passes[1] == pytest.approx(passes[0], abs=0.02) == passes[2]


def test_a_homography_may_follow_its_reference(fuser):
    mirrored = np.array([[-1, 0, SIZE[0] - 1], [0, 1, 0], [0, 0, 1]])  # which no search would find
    fuser.add_reference(TRUTHS[0][:, ::-1], 0)
    assert fuse(fuser, 0)[1] < 5
    fuser.set_homography(ALIGNED @ mirrored, 0)
    assert fuse(fuser, 1)[1] > 6
    fuser.add_reference(TRUTHS[4][:, ::-1], 4 / 30)
    frame, decibels = fuse(fuser, 5)
    assert frame.reference_age == pytest.approx(1 / 30) and decibels > 6


@pytest.mark.parametrize("factor", [-1, 1e-6, 1e6])
def test_a_homography_holds_at_any_multiple(fuser, factor):
    fuser.add_reference(TRUTHS[0], 0, homography=factor * ALIGNED)
    assert fuse(fuser, 1)[1] > 6


def test_a_knocked_camera_is_found_again(fuser):
    fuser.add_reference(TRUTHS[0][:, :250], 0, homography=ALIGNED)
    fuse(fuser, 0)
    fuser.add_reference(TRUTHS[1][:, 120:370], 1 / 30)
    frame, decibels = fuse(fuser, 1)
    assert frame.reference_age == 0 and decibels > 2.5


def test_the_low_camera_may_change_size(fuser):
    fuser.add_reference(TRUTHS[0], 0, homography=ALIGNED)
    fuse(fuser, 0)
    low, truth = bicubic(TRUTHS[1], (80, 50)), bicubic(TRUTHS[1], (320, 200))
    assert gain(fuser.fuse(low, 1 / 30).image, low, truth) > 3


def test_a_poorly_textured_scene_still_fuses(fuser):
    haze = [(150 + 0.08 * truth).astype(np.uint8) for truth in TRUTHS]
    results = fly(fuser, frames=haze)
    assert all(frame.fused for frame, _ in results) and mean_gain(results) > 0


@pytest.mark.parametrize("level", [0, 37, 128, 255])
def test_a_blank_frame_stays_blank(fuser, level):
    image = fuser.fuse(np.full((30, 40, 3), level, np.uint8), 0).image
    assert (image == level).all()


@pytest.mark.parametrize(("gains", "gamma"), [((0.5, 0.6, 0.7), 1), ((1.1, 1, 0.8), 0.6)])
def test_the_output_has_the_low_cameras_colours(fuser, gains, gamma):
    graded = (255 * np.multiply(gains, (TRUTHS[0] / 255) ** gamma)).clip(0, 255).astype(np.uint8)
    fuser.add_reference(graded, 0)
    fuse(fuser, 0)
    frame, decibels = fuse(fuser, 1)
    assert frame.image.mean((0, 1)) == pytest.approx(TRUTHS[1].mean((0, 1)), abs=0.5)
    assert decibels > 5.5


def test_a_monochrome_low_camera_gives_a_grey_picture(fuser):
    grey = cv2.cvtColor(cv2.cvtColor(TRUTHS[1], cv2.COLOR_BGR2GRAY), cv2.COLOR_GRAY2BGR)
    fuser.add_reference(TRUTHS[0], 0)
    low = bicubic(grey, LOW_SIZE)
    image = fuser.fuse(low, 1 / 30).image
    assert np.ptp(image, axis=2).mean() < 1 and gain(image, low, grey) > 5


@pytest.mark.parametrize("sigma", [0, 1, 2])
def test_the_low_cameras_blur_is_measured(fuser, sigma):
    fly(fuser, blur=sigma)
    assert fuser._cameras["reference"].calibration.blur == pytest.approx(
        1.25 + sigma**2, rel=0.15, abs=0.3
    )


PLACES = [np.s_[y : y + 8, x : x + 12] for y in range(21, 220, 49) for x in range(22, 360, 55)]


def with_objects(image):
    image = image.astype(int)
    for place in PLACES:
        image[place] += 60 if TRUTHS[0][place].mean() < 128 else -60
    return image.clip(0, 255).astype(np.uint8)


def contrasts(image, without):
    return np.abs([image[place].mean() - without[place].mean() for place in PLACES])


def fuse_pair(fuser, reference, truth):
    fuser.reset()
    fuser.add_reference(reference, 0)
    fuser.fuse(bicubic(reference, LOW_SIZE), 0)
    frame = fuser.fuse(bicubic(truth, LOW_SIZE), 2 / 30)
    assert frame.fused
    return frame.image


def test_an_object_that_only_the_low_frame_has_is_kept(fuser):
    truths = with_objects(TRUTHS[2]), TRUTHS[2]
    shown = contrasts(*(fuse_pair(fuser, TRUTHS[0], truth) for truth in truths))
    plain = contrasts(*(bicubic(bicubic(truth, LOW_SIZE), SIZE) for truth in truths))
    assert (shown / plain).min() >= 0.9


def test_an_object_that_only_the_reference_has_is_left_out(fuser):
    references = with_objects(TRUTHS[0]), TRUTHS[0]
    assert contrasts(*(fuse_pair(fuser, each, TRUTHS[2]) for each in references)).max() <= 6


def test_callers_keep_their_buffers_and_their_frames(fuser):
    buffer = TRUTHS[0].copy()
    fuser.add_reference(buffer, 0)
    buffer[:] = 0
    first, decibels = fuse(fuser, 0)
    kept = first.image.copy()
    fuse(fuser, 3)
    assert decibels > 6 and np.array_equal(first.image, kept)


def test_two_runs_give_equal_pictures():
    frames = [*TRUTHS, *TRUTHS[-2::-1]]  # long enough for the backend to tune itself
    first, second = (fly(Fuser(), frames=frames) for _ in range(2))
    assert all(np.array_equal(a.image, b.image) for (a, _), (b, _) in zip(first, second))


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda f: f.fuse(LOWS[0][..., 0], 0), "8-bit BGR"),
        (lambda f: f.fuse(LOWS[0] / 255, 0), "8-bit BGR"),
        (lambda f: f.fuse(None, 0), "NoneType"),
        (lambda f: f.fuse(LOWS[0][:0], 0), "96x0"),
        (lambda f: f.fuse(np.broadcast_to(LOWS[0][0, 0], (4320, 7680, 3)), 0), "megapixels"),
        (lambda f: f.fuse(LOWS[0], float("nan")), "stamp"),
        (lambda f: f.add_reference(TRUTHS[0], "now"), "stamp"),
        (lambda f: f.add_reference(ELSEWHERE, 0, homography=np.zeros((3, 3))), "invertible"),
        (lambda f: f.set_homography(np.eye(2), 0), "3x3"),
        (lambda f: setattr(f, "roi", (0, 0, 0, 9)), "width and height"),
        (lambda f: setattr(f, "roi", "0,0,9,9"), "whole low pixels"),
        (lambda f: setattr(f, "max_output", (1280.5, 720)), "16 pixels or more"),
        (lambda f: Fuser(scale=5), "2, 3, 4"),
        (lambda f: Fuser(model="light"), "lite"),
        (lambda f: Fuser(backend="gpu"), "openvino"),
    ],
)
def test_bad_input_is_named_and_loses_nothing(fuser, call, cause):
    fuser.add_reference(TRUTHS[0], 0)
    with pytest.raises(HstrError, match=cause):
        call(fuser)
    assert fuse(fuser, 1)[1] > 6


@settings(max_examples=40)
@given(st.integers(0, 2**32 - 1), st.sampled_from([1e-3, 1e-2, 0.3, 3, 100]))
def test_no_homography_makes_a_picture_worse_than_bicubic(seed, size):
    fuser = fresh()
    fuser.reset()
    error = size * np.random.default_rng(seed).normal(0, [[1, 1, 50], [1, 1, 50], [0.01, 0.01, 1]])
    fuser.add_reference(TRUTHS[0], 0, homography=(np.eye(3) + error) @ ALIGNED)
    assert fuse(fuser, 1)[1] > 0


def test_it_flies_without_pytorch():
    script = (
        "import sys, numpy; sys.modules['torch'] = None; from hstr_ros import Fuser; "
        "print(Fuser().fuse(numpy.zeros((9, 16, 3), 'uint8'), 0).image.shape)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "(36, 64, 3)\n"
