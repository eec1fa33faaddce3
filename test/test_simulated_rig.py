import itertools

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hstr_ros.core.images import bicubic, resize_matrix, size_of
from hstr_ros.errors import HstrError
from hstr_ros.recordings.flight import Flight
from hstr_ros.recordings.rig import SimulatedRig
from hstr_ros.registration.lens import low_to_reference
from hstr_ros.simulation import ground
from hstr_ros.simulation.road import SPEED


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
        {"layout": "five"},
        {"noise": float("nan")},
        {"size": (2, 2)},
        {"size": (10**5,) * 2},
    ],
)
def test_bad_settings_are_refused(options):
    with pytest.raises(HstrError):
        one_shot(np.zeros((8, 8, 3), np.uint8), **options)


SIZE = 192, 108
GRID = np.dstack(np.meshgrid(*map(np.arange, SIZE))).astype(float)
TEXTURE = cv2.resize(
    np.random.default_rng(0).integers(0, 256, (20, 60, 3), np.uint8), (360, 108), None, 0, 0, 2
)


def panned(count=2, **options):
    """Shots of ground that moves left by 6 pixels a frame."""
    frames = [TEXTURE[:, 6 * n : 6 * n + SIZE[0]] for n in range(count)]
    return list(SimulatedRig(aligned=True, **options).shots(frames, 30))


def shift(a, b):
    """How far `b` lies to the right of `a`."""
    errors = [cv2.norm(a[:, 20:-20], b[:, 20 + x : x - 20]) for x in range(-9, 10)]
    return np.argmin(errors) - 9


@given(st.floats(0, 0.2), st.floats(0, 0.2), st.floats(-2, 2))
@settings(max_examples=20)
def test_late_references_keep_their_stamps_and_order(late, jitter, offset):
    shots = panned(24, late=late, jitter=jitter, clock_offset=offset)
    arrived = [(shot.stamp, each) for shot in shots for each in shot.arrived]
    assert len(arrived) >= 3
    for taken, (now, each) in zip(shots[::4], arrived):
        assert each.image is taken.reference and each.stamp == taken.stamp + offset
        assert late - 1e-6 <= each.arrival - taken.stamp <= late + jitter + 1e-6
        assert now - 1 / 30 < each.arrival <= now + 1e-6


def test_an_unsynchronised_shutter_sees_between_frames():
    first, second = panned(phase=0.5)
    assert shift(first.truth, first.reference) == -3
    assert not first.arrived and second.arrived[0].stamp == 1 / 60


def test_a_rolling_shutter_skews_a_pan():
    skewed, still = panned(rolling_shutter=1 / 30)[0].reference, TEXTURE[:, : SIZE[0]]
    rows = np.s_[:8], np.s_[50:58], np.s_[-8:]
    assert [shift(still[each], skewed[each]) for each in rows] == [3, 0, -3]


def test_motion_blur_follows_the_motion_and_spares_the_truth():
    shot, still = panned(exposure=1 / 30)[0], TEXTURE[:, : SIZE[0]]
    smeared = cv2.filter2D(still, -1, np.array([[0.5, 1, 1, 1, 1, 1, 0.5]]) / 6)
    assert np.array_equal(shot.truth, still)
    assert cv2.PSNR(shot.reference, smeared) > cv2.PSNR(shot.reference, still) + 10
    assert cv2.PSNR(shot.low, bicubic(smeared, (48, 27))) > 40


def test_vibration_shakes_all_cameras_alike():
    still = TEXTURE[:, : SIZE[0]]
    shots = list(SimulatedRig(aligned=True, every=1, vibration=2).shots([still] * 12, 30))
    assert all(np.array_equal(shot.truth, shot.reference) for shot in shots)
    assert 0.7 < np.std([shift(still, shot.truth) for shot in shots]) < 3


def test_parallax_differs_over_the_view():
    shot = panned(1, parallax=8)[0]
    middle, edge = np.s_[50:58, 66:126], np.s_[:8, 66:126]
    assert shift(shot.truth[middle], shot.reference[middle]) == -4
    assert shift(shot.truth[edge], shot.reference[edge]) >= 3


@pytest.mark.parametrize(
    ("options", "cameras", "share"),
    [
        ({"layout": "tiles"}, 4, 1),
        ({"layout": "nested"}, 2, 0.75),
        ({"zoom": 3, "sweep": 2}, 1, 0.6),
        ({"distortion": -0.3, "reference_distortion": 0.1}, 1, 0.5),
    ],
)
def test_each_camera_sees_what_its_homography_and_lens_say(options, cameras, share):
    rig = SimulatedRig(scale=1, every=1, colour=0, noise=0, **options)
    lenses, covered, names = rig.lenses(SIZE), False, set()
    for shot in rig.shots([cv2.blur(TEXTURE[:, : SIZE[0]], (5, 5))] * 15, 30):
        for name, stamp, _, image in shot.arrived:
            matrix, size = rig.homography(SIZE, name, stamp), size_of(image)
            places = low_to_reference(GRID, matrix, size, SIZE, (lenses[name], lenses["low"]))
            inside = ((places > 1) & (places < np.subtract(size, 2))).all(-1)
            seen = cv2.remap(image, places, None, cv2.INTER_CUBIC)
            assert cv2.PSNR(seen[inside], shot.truth[inside]) > 36
            covered, names = covered | inside, names | {name}
    assert len(names) == cameras and covered.mean() >= share - 0.01


def test_odd_optics_blur_without_shifting_and_sharpening_overshoots():
    dot = np.zeros((33, 33, 3), np.uint8)
    dot[15:18, 15:18] = 255
    ring, streak = (
        one_shot(dot, scale=1, aligned=True, **{name: 8}).low[..., 0] for name in ("ring", "streak")
    )
    assert ring[16, 16] == 0 < ring[16, 24] and np.array_equal(ring, ring[::-1, ::-1])
    assert streak[18, 19] > 0 == streak[14, 19] and np.array_equal(streak, streak[::-1, ::-1])
    assert one_shot(dot // 2 + 50, scale=1, aligned=True, sharpen=1).low.min() < 40
