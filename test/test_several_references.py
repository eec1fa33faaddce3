"""Several reference cameras at once, and one that moves."""

import cv2
import numpy as np
import pytest
from fusion_support import (
    ALIGNED,
    ELSEWHERE,
    GROUND,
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

from hstr_ros.core.homography import translation
from hstr_ros.core.images import bicubic
from hstr_ros.fusion.layers import MAX_TRAIL

pytestmark = pytest.mark.slow

TILES = [(x, y, 214, 136) for x in (0, 170) for y in (0, 104)]
MIDDLE = np.s_[70:170, 110:270]


def cut(image, x, y, width, height):
    return image[y : y + height, x : x + width], ALIGNED @ translation(x, y)


def fuse_with(*references):
    """The second frame, from references of the first, each with its homography or None."""
    fuser = fresh()
    for name, (image, homography) in enumerate(references):
        fuser.add_reference(image, 0, str(name), homography)
    fuse(fuser, 0)
    return fuse(fuser, 1)


def test_four_tiles_are_nearly_as_good_as_one_camera():
    frame, decibels = fuse_with(*(cut(TRUTHS[0], *tile) for tile in TILES))
    assert frame.coverage > 0.95 and decibels > fuse_with((TRUTHS[0], None))[1] - 0.5


def test_turned_tiles_in_a_simulated_rig():
    assert mean_gain(fly(fresh(), layout="tiles")) > mean_gain(fly(fresh(), zoom=0.95)) - 0.5


@pytest.mark.parametrize("misplaced", [0, 1.2])
def test_no_seam_shows_between_cameras_of_other_colours_and_parallax(misplaced):
    (left, to_left), (right, to_right) = (cut(TRUTHS[0], x, 0, 214, 240) for x in (0, 170))
    right = (255 * (right / 255) ** 1.3 * (0.7, 0.9, 1)).astype(np.uint8)
    pair = fuse_with((left, to_left), (right, translation(misplaced, 0) @ to_right))
    errors = [
        np.abs(frame.image - TRUTHS[1].astype(float))[8:-8].mean((0, 2))
        for frame, _ in (pair, fuse_with((TRUTHS[0], ALIGNED)))
    ]
    assert (errors[0] - errors[1])[150:240].max() < 0.7


def test_no_seam_shows_at_the_edge_of_the_overlap():
    dim = (0.7 * TRUTHS[0][:, :200]).astype(np.uint8)
    error = fuse_with((dim, ALIGNED))[0].image - TRUTHS[1].astype(float)
    plain = bicubic(LOWS[1], SIZE) - TRUTHS[1].astype(float)
    edge = np.s_[:, 180:220]
    assert np.abs(cv2.blur(error, (8, 1))[edge].mean((0, 2))).max() < 0.6
    assert (np.square(error[edge]).mean((0, 2)) < np.square(plain[edge]).mean((0, 2))).all()


@pytest.mark.parametrize("order", [1, -1])
def test_the_telephoto_wins_inside_the_wide_lens(order):
    wide, tele = (bicubic(TRUTHS[0], (192, 120)), None), cut(TRUTHS[0], 96, 60, 192, 120)
    both, only_wide, only_tele = (fuse_with(*r)[0] for r in ([wide, tele][::order], [wide], [tele]))
    for alone, where in (only_tele, MIDDLE), (only_wide, np.s_[:50]):
        gains = [gain(frame.image, LOWS[1], TRUTHS[1], where) for frame in (both, alone)]
        assert gains[0] > gains[1] - 0.4


def spoil(image, fault):
    spoiled = {
        "defocus": cv2.GaussianBlur(image, (0, 0), 2),
        "smear": cv2.blur(image, (11, 1)),
        "propeller": np.full_like(image, 70),
        "branch": ELSEWHERE,
    }[fault]
    image = image.copy()
    image[50:190, 90:290] = spoiled[50:190, 90:290]
    return image


@pytest.mark.parametrize("fault", ["defocus", "smear", "propeller", "branch"])
@pytest.mark.parametrize("order", [1, -1])
def test_the_other_camera_wins_where_one_is_blurred_or_hidden(fault, order):
    references = [(spoil(TRUTHS[0], fault), ALIGNED), cut(TRUTHS[0], 60, 30, 260, 180)]
    frame, _ = fuse_with(*references[::order])
    assert gain(frame.image, LOWS[1], TRUTHS[1], MIDDLE) > 7


@pytest.mark.parametrize("fault", ["defocus", "smear", "propeller"])
def test_the_reference_before_wins_where_the_new_one_is_blurred_or_hidden(fault):
    fuser = fresh()
    for index in range(6):
        if index % 4 == 0:
            image = spoil(TRUTHS[index], fault) if index else TRUTHS[0]
            fuser.add_reference(image, index / 30, homography=ALIGNED)
        frame, _ = fuse(fuser, index)
    assert gain(frame.image, LOWS[5], TRUTHS[5], MIDDLE) > 5


@pytest.mark.parametrize("fault", ["defocus", "smear", "propeller", "branch"])
def test_a_lone_reference_does_no_harm_where_it_is_blurred_or_hidden(fault):
    frame, _ = fuse_with((spoil(TRUTHS[0], fault), ALIGNED))
    assert gain(frame.image, LOWS[1], TRUTHS[1], MIDDLE) > 0
    assert gain(frame.image, LOWS[1], TRUTHS[1], np.s_[:40]) > 5


def test_a_reference_that_is_wholly_out_of_focus_is_not_fused():
    frame, decibels = fuse_with((cv2.GaussianBlur(TRUTHS[0], (0, 0), 8), ALIGNED))
    assert frame.coverage < 0.4 and decibels > 0


def test_a_camera_that_shows_another_scene_takes_nothing_from_a_good_one():
    alone = fuse_with((TRUTHS[0], ALIGNED))[1]
    assert fuse_with((ELSEWHERE, ALIGNED), (TRUTHS[0], ALIGNED))[1] > alone - 0.5


def pan(fuser, frames, drone, gimbal):
    """Both move right, by these pixels a frame. Returns the last frame, low frame and truth."""
    for index in range(frames):
        truth = GROUND[70:310, drone * index : drone * index + SIZE[0]]
        if index % 4 == 0:
            image, homography = cut(truth, (20 if gimbal else 240) + gimbal * index, 60, 120, 120)
            fuser.add_reference(image, index / 30, homography=homography)
        low = bicubic(truth, LOW_SIZE)
        frame = fuser.fuse(low, index / 30)
    return frame, low, truth


@pytest.mark.parametrize(("drone", "gimbal"), [(7, 0), (0, 7), (3, 7)])
def test_ground_stays_sharp_after_it_leaves_the_narrow_view(drone, gimbal):
    frame, low, truth = pan(fresh(), 31, drone, gimbal)
    assert gain(frame.image, low, truth, np.s_[70:170, 50:200]) > 7
    assert frame.coverage > 0.35 and frame.reference_age == pytest.approx(2 / 30)


def test_the_trail_is_bounded_and_expires():
    fuser, rng = fresh(max_age=0.5), np.random.default_rng(0)
    for index in range(14):
        image, homography = cut(TRUTHS[0], *rng.integers((320, 176)), 64, 64)
        fuser.add_reference(image, index / 30, homography=homography)
        many = fuse(fuser, 0, index / 30)[0].coverage
    assert 3 * 0.03 < many < (MAX_TRAIL + 1) * 0.05
    fuser.add_reference(image, 0.9, homography=homography)
    fuser.add_reference(image, 1.1, homography=homography)
    assert [fuse(fuser, 0, stamp)[0].coverage for stamp in (0.9, 1.1)][1] < 0.05


def test_an_object_that_has_left_does_not_stay_in_the_trail_or_the_carried_picture():
    fuser, places = fresh(), [np.s_[100:108, 60:72], np.s_[20:28, 300:312]]
    parked = TRUTHS[0].copy()
    for place in places:
        parked[place] = 255 if parked[place].mean() < 128 else 0
    for index, truth in enumerate([parked] * 9 + [TRUTHS[0]]):
        if index % 4 == 0:
            image, homography = cut(truth, 20 + 25 * index, 60, 120, 120)
            fuser.add_reference(image, index / 30, homography=homography)
        frame = fuser.fuse(bicubic(truth, LOW_SIZE), index / 30)
    for place in places:
        shown, gone, there = (image[place].mean() for image in (frame.image, TRUTHS[0], parked))
        assert abs(shown - gone) < 0.1 * abs(there - gone)


def test_a_long_hover_does_not_wear_the_carried_picture_down():
    results = fly(fresh(), frames=[TRUTHS[0]] * 100, every=2, zoom=2.5)
    assert mean_gain(results[-10:]) > mean_gain(results[:1]) - 0.05
