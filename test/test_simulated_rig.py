import itertools

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hstr_ros.errors import HstrError
from hstr_ros.images import bicubic, resize_matrix, size_of
from hstr_ros.recordings import ground
from hstr_ros.recordings.flight import SPEED, Flight
from hstr_ros.recordings.rig import SimulatedRig


@pytest.fixture(scope="module")
def flight():
    return Flight()


def one_shot(frame, **options):
    return next(SimulatedRig(**options).shots([frame], 30))


def test_a_seed_fixes_the_flight(flight):
    first, second = itertools.islice(flight, 2)
    assert first.shape == (380, 672, 3) and first.dtype == np.uint8
    assert np.array_equal(second, Flight().frame(1 / 30))
    assert cv2.PSNR(first, Flight(seed=1).frame(0)) < 20


def test_the_flight_moves_between_pixels_and_has_no_seam(flight):
    for time in (0, (ground.WIDTH - 420) / SPEED, 3600):
        before = flight.frame(time - 0.001)
        assert 38 < cv2.PSNR(before, flight.frame(time + 0.001)) < 70
        assert cv2.PSNR(before, flight.frame(time + 0.5)) < 22


def test_cars_move_against_the_ground(flight):
    a, b = (cv2.cvtColor(flight.frame(time), cv2.COLOR_BGR2GRAY) for time in (0, 1 / 15))
    corners = cv2.goodFeaturesToTrack(a, 400, 0.01, 5)
    moved, _, _ = cv2.calcOpticalFlowPyrLK(a, b, corners, None)
    motion, _ = cv2.findHomography(corners, moved, cv2.RANSAC, 0.5)
    difference = cv2.absdiff(cv2.warpPerspective(a, motion, size_of(a)), b)[20:-20, 20:-20]
    assert np.median(difference) <= 2
    assert 0.001 < np.mean(difference > 40) < 0.03


@pytest.mark.parametrize("size", [(1, 1), (333, 251), (90, 400), (1280, 720)])
def test_the_flight_has_any_size(size):
    assert size_of(Flight(size).frame(0)) == size


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    source=st.tuples(st.integers(4, 90), st.integers(4, 90)),
    size=st.none() | st.tuples(st.integers(4, 90), st.integers(4, 90)),
    scale=st.integers(1, 4),
    zoom=st.floats(1, 4),
    aligned=st.booleans(),
)
def test_sizes_agree_for_any_input(source, size, scale, zoom, aligned):
    rig = SimulatedRig(scale=scale, zoom=zoom, size=size, aligned=aligned)
    shot = next(rig.shots([np.zeros((source[1], source[0], 3), np.uint8)], 30))
    assert size_of(shot.low) == tuple(side // scale for side in size or source)
    assert size_of(shot.truth) == tuple(side * scale for side in size_of(shot.low))
    for name, info in rig.camera_infos(size_of(shot.truth)).items():
        assert getattr(shot, name).shape == (info["height"], info["width"], 3)


@pytest.mark.parametrize(
    ("every", "indices"), [(1, list(range(9))), (4, [0, 4, 8]), (2.5, [0, 3, 5, 8])]
)
def test_references_come_at_their_rate(every, indices):
    shots = list(SimulatedRig(every=every).shots([np.zeros((8, 8, 3), np.uint8)] * 9, 10))
    assert [shot.stamp for shot in shots] == [index / 10 for index in range(9)]
    assert [index for index, shot in enumerate(shots) if shot.reference is not None] == indices


@pytest.mark.parametrize(
    ("zoom", "rotation", "size"), [(1.1, 1, None), (2, 90, None), (3, -30, (320, 240))]
)
def test_the_homography_is_true(flight, zoom, rotation, size):
    rig = SimulatedRig(zoom=zoom, rotation=rotation, colour=0, noise=0, size=size)
    shot = next(rig.shots(flight, 30))
    size = size_of(shot.truth)
    to_truth = resize_matrix(size_of(shot.low), size) @ rig.homography(size)
    flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
    seen = cv2.warpPerspective(shot.truth, to_truth, size_of(shot.reference), flags=flags)
    assert cv2.PSNR(seen[8:-8, 8:-8], shot.reference[8:-8, 8:-8]) > 36


def test_an_aligned_rig_is_perfect(flight):
    frame = flight.frame(0)
    shot = one_shot(frame, aligned=True)
    assert np.array_equal(shot.truth, frame) and np.array_equal(shot.reference, frame)
    assert np.array_equal(shot.low, bicubic(frame, (168, 95)))


def test_colour_noise_and_blur(flight):
    grey = np.full((200, 200, 3), 128, np.uint8)
    shot = one_shot(grey, noise=3, colour=0.2)
    assert shot.low.mean() == pytest.approx(128, abs=0.2)
    assert shot.low.std() == pytest.approx(3, abs=0.2)
    blue, _, red = shot.reference.mean((0, 1))
    assert red > blue + 20
    sharp, soft = (one_shot(flight.frame(0), blur=blur).low for blur in (0, 3))
    assert np.diff(soft.astype(int), axis=0).std() < 0.7 * np.diff(sharp.astype(int), axis=0).std()


def test_another_shape_is_cropped_not_stretched():
    frame = cv2.circle(np.zeros((200, 400, 3), np.uint8), (200, 100), 50, (255,) * 3, -1)
    _, _, width, height = cv2.boundingRect(one_shot(frame, size=(100, 100)).truth[..., 0])
    assert width == height


@pytest.mark.parametrize(
    "options",
    [
        {"every": 0},
        {"zoom": 0.5},
        {"noise": float("nan")},
        {"size": (2, 2)},
        {"size": (10**5,) * 2},
    ],
)
def test_bad_settings_are_refused(options):
    with pytest.raises(HstrError):
        one_shot(np.zeros((8, 8, 3), np.uint8), **options)
