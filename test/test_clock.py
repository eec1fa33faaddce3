"""Estimating the offset between two cameras' clocks."""

import functools

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hstr_ros.core.frames import CameraFrame, History
from hstr_ros.core.homography import translation
from hstr_ros.core.images import bicubic, resize_matrix
from hstr_ros.registration import clock
from hstr_ros.registration.clock import Clock

SHARP, LOW = (192, 112), (96, 56)
few = settings(max_examples=6)


@functools.lru_cache(maxsize=8)
def ground(seed):
    noise = np.random.default_rng(seed).integers(40, 216, (20, 90, 3), np.uint8)
    return cv2.resize(noise, None, None, 8, 8, cv2.INTER_CUBIC)


def steady(time):
    return 200 + 30 * time


def swaying(time):
    return steady(time) + 12 * np.sin(1.9 * time)


def view(x, time, cars, seed=0):
    image = cv2.warpAffine(ground(seed), translation(-x, -20)[:2], SHARP, flags=cv2.INTER_CUBIC)
    for lane in range(cars):
        at = (47 * lane + (-1) ** lane * 60 * time) % SHARP[0], 22 + 17 * lane
        cv2.circle(image, tuple(round(16 * n) for n in at), 80, (255,) * 3, -1, cv2.LINE_AA, 4)
    return image


def fly(pan, offset=0.0, cars=0, phase=0.0, gimbal=lambda time: 0, seed=None, seconds=4):
    """The clock, and each value that it took. A pan's shift goes into the homography."""
    estimate, history, waiting, values = Clock(), History(), [], set()
    for index in range(30 * seconds):
        now = index / 30
        low = cv2.resize(view(pan(now), now, cars), LOW, interpolation=cv2.INTER_AREA)
        history.add(CameraFrame(low, cv2.cvtColor(low, cv2.COLOR_BGR2GRAY), now))
        waiting += [now - phase / 30] if index % 4 == 0 else []
        while waiting and history.has_reached(waiting[0] + offset - estimate.offset):
            time = waiting.pop(0)
            x, paired = pan(time) + gimbal(time), history.nearest(time + offset - estimate.offset)
            homography = resize_matrix(SHARP, LOW) @ translation(x - pan(paired.stamp), 0)
            image = view(x, time, cars, seed(index) if seed else 0)
            estimate.update(image, time + offset, homography, history)
            values.add(estimate.offset)
    return estimate, values


@few
@given(st.floats(0.05, 0.9), st.sampled_from([-1, 1]), st.sampled_from([0, 0.4]))
def test_changes_of_speed_give_the_offset(size, sign, phase):
    assert fly(swaying, sign * size, phase=phase)[0].offset == pytest.approx(sign * size, abs=0.01)


@pytest.mark.parametrize("offset", [0.4, -0.4, 0.02])
def test_moving_objects_give_it_in_a_steady_pan(offset):
    estimate, _ = fly(steady, offset, cars=5)
    assert estimate.offset == pytest.approx(offset, abs=0.005)
    estimate.reset()
    assert estimate.offset == 0


@pytest.mark.parametrize(
    "flight",
    [
        {"pan": swaying, "cars": 5},
        {"pan": swaying, "phase": 0.5},
        {"pan": swaying, "gimbal": lambda time: 15 * np.sin(3 * time)},
        {"pan": swaying, "gimbal": lambda time: steady(time) - swaying(time)},
        {"pan": swaying, "offset": 0.4, "seed": lambda index: 1},
        {"pan": swaying, "offset": 0.4, "seed": lambda index: 1 + index},
        {"pan": steady, "offset": 0.4},
        {"pan": lambda time: 200, "offset": 0.4},
    ],
    ids=[
        "synchronised",
        "free_running",
        "gimbal",
        "stabilised",
        "unrelated",
        "water",
        "steady_pan",
        "still",
    ],
)
def test_it_stays_put_when_it_is_right_or_cannot_tell(flight):
    assert fly(**flight)[1] == {0}


def watch_a_walker(offset, parallax):
    """A still camera, and a near object that the reference sees `parallax` pixels further on."""

    def scene(time, ahead):
        image, x = view(200, time, 0), 20 + 40 * time + ahead
        cv2.circle(image, (round(16 * x), 16 * 56), 16 * 14, (255,) * 3, -1, cv2.LINE_AA, 4)
        return image

    estimate, history = Clock(), History()
    for index in range(110):
        low = cv2.resize(scene(index / 30, 0), LOW, interpolation=cv2.INTER_AREA)
        history.add(CameraFrame(low, cv2.cvtColor(low, cv2.COLOR_BGR2GRAY), index / 30))
        if index % 4 == 0 and index > 12:
            time = index / 30 - 0.4
            reference = scene(time, parallax)
            estimate.update(reference, time + offset, resize_matrix(SHARP, LOW), history)
    return estimate.offset


@pytest.mark.parametrize("parallax", [-1.4, 1.4])
def test_a_near_objects_parallax_is_no_offset(parallax):
    assert watch_a_walker(0, parallax) == 0


def test_a_still_camera_finds_a_real_offset_from_one_moving_object():
    assert watch_a_walker(0.3, 0) == pytest.approx(0.3, abs=0.01)


def test_it_rests_once_it_has_settled(monkeypatch):
    probes, probe = [], clock.Probe
    monkeypatch.setattr(clock, "Probe", lambda *args: probes.append(1) or probe(*args))
    fly(steady, cars=5, seconds=12)
    assert 3 <= len(probes) <= 10


@settings(max_examples=40)
@given(
    st.sampled_from([(1, 1), (7, 300), (56, 96)]),
    st.sampled_from([(1, 1), (9, 5), (56, 96)]),
    st.sampled_from([np.eye(3), np.zeros((3, 3)), translation(90, 0), np.diag([50, 50, 1])]),
    st.sampled_from([0, 1 / 30, -1 / 30, 100]),
)
def test_odd_sizes_homographies_and_stamps_do_no_harm(sharp, low, homography, step):
    rng, estimate, history = np.random.default_rng(0), Clock(0.25), History()
    for index in range(50):
        image = rng.integers(0, 256, (*low, 3), np.uint8)
        history.add(CameraFrame(image, image[..., 0].copy(), step * index))
        reference = bicubic(image, sharp[::-1])
        estimate.update(reference, step * index + 0.25, homography, history)
    assert estimate.offset == 0.25
