"""Windows and bounds on the output, its scale, lenses, clocks, and starting from a known rig."""

from itertools import islice

import cv2
import numpy as np
import pytest
from fusion_support import ALIGNED, LOW_SIZE, LOWS, SIZE, TRUTHS, fly, fresh, fuse, gain, mean_gain
from hypothesis import given
from hypothesis import strategies as st

from hstr_ros import Fuser
from hstr_ros.core.images import bicubic, size_of
from hstr_ros.evaluation.metrics import psnr
from hstr_ros.fusion.view import View
from hstr_ros.recordings.flight import Flight
from hstr_ros.recordings.rig import SimulatedRig

pytestmark = pytest.mark.slow

sides, places = st.integers(1, 2000), st.integers(-100, 2100)


@given(
    st.tuples(sides, sides),
    st.none() | st.tuples(places, places, sides, sides),
    st.none() | st.tuples(*[st.integers(16, 5000)] * 2),
    st.sampled_from([2, 3, 4]),
)
def test_a_view_lies_in_the_frame_and_within_the_bound(low, roi, max_output, scale):
    view = View.choose(low, roi, max_output, scale)
    corner, size = np.array(view.window[:2]), np.array(view.window[2:])
    assert (corner >= 0).all() and (corner + size <= low).all()
    assert (size == np.minimum(roi[2:] if roi else low, low)).all()
    assert (view.output_size <= np.array(max_output or scale * size)).all()
    if not max_output or (scale * size <= max_output).all():
        assert (view.output_size == scale * size).all()


@pytest.mark.parametrize("step", [0, 1, 9])
def test_a_window_that_moves_is_as_sharp_as_the_whole_frame(step):
    wholes = [frame.image for frame, _ in fly(fresh(), aligned=True)]
    fuser, losses = fresh(), []
    for index in range(8):
        fuser.roi = x, y, width, height = step * index // 2, 10, 56, 40
        if index % 4 == 0:
            fuser.add_reference(TRUTHS[index], index / 30)
        frame = fuser.fuse(LOWS[index], index / 30)
        assert frame.fused and frame.window == fuser.roi and size_of(frame.image) == (224, 160)
        if index % 4:
            window = np.s_[4 * y : 4 * (y + height), 4 * x : 4 * (x + width)]
            scores = [psnr(i, TRUTHS[index][window]) for i in (wholes.pop(0)[window], frame.image)]
            losses.append(scores[0] - scores[1])
    assert np.mean(losses) < 1


def test_a_window_outside_the_reference_says_so_and_recovers():
    fuser = fresh()
    fuser.add_reference(TRUTHS[0][:, :120], 0, homography=ALIGNED)
    fuser.roi = 56, 0, 40, 40
    assert fuser.fuse(LOWS[0], 0).reason == "the reference lies outside the view"
    fuser.roi = 0, 0, 40, 40
    assert fuser.fuse(LOWS[1], 1 / 30).coverage > 0.6


@pytest.mark.parametrize(
    ("bound", "size"),
    [((300, 300), (288, 180)), ((200, 200), (192, 120)), ((160, 400), (160, 100))],
)
def test_a_bounded_output_still_gains(bound, size):
    fuser = fresh()
    fuser.max_output = bound
    assert gain(fuser.fuse(LOWS[0], -1).image, LOWS[0], bicubic(TRUTHS[0], size)) >= 0
    fuser.add_reference(TRUTHS[0], 0)
    fuser.fuse(LOWS[0], 0)
    frame = fuser.fuse(LOWS[1], 1 / 30)
    assert size_of(frame.image) == size and frame.window == (0, 0, *LOW_SIZE)
    assert frame.fused and gain(frame.image, LOWS[1], bicubic(TRUTHS[1], size)) > 3


def test_an_output_no_larger_than_the_low_frame_is_not_called_fused():
    fuser = fresh()
    fuser.max_output = 48, 48
    fuser.add_reference(TRUTHS[0], 0)
    frame = fuser.fuse(LOWS[0], 0)
    assert not frame.fused and "max_output" in frame.reason and size_of(frame.image) == (48, 28)


def test_the_scale_can_follow_what_the_reference_resolves():
    fuser = Fuser(scale="auto")
    narrow = TRUTHS[0][60:180, 96:288]  # as many pixels as the next, over half the angle
    for reference, scale in (narrow, 4), (bicubic(TRUTHS[0], (192, 120)), 2), (TRUTHS[0], 4):
        fuser.reset()
        fuser.add_reference(reference, 0)
        frame = fuser.fuse(LOWS[0], 0)
        assert frame.fused and fuser.scale == scale == frame.image.shape[1] / LOW_SIZE[0]


@pytest.mark.parametrize(("low", "reference", "least"), [(-0.3, 0.25, 0), (0, -0.3, 2)])
def test_lens_distortion_is_taken_out(low, reference, least):
    rig, gains = SimulatedRig(distortion=low, reference_distortion=reference, zoom=1), []
    for known in False, True:
        fuser = fresh()
        for shot in rig.shots(TRUTHS[:6], 30):
            for camera, lens in shot.lenses.items() if known else ():
                fuser.set_lens(lens, camera)
            if shot.reference is not None:
                fuser.add_reference(shot.reference, shot.stamp)
            frame = fuser.fuse(shot.low, shot.stamp)
        gains.append(gain(frame.image, shot.low, shot.truth))
    assert gains[1] > max(gains[0] + least, 3.5)


def test_a_clock_offset_is_measured_and_allowed_for():
    fuser, frames = fresh(), list(islice(Flight(SIZE, seed=2), 110))
    results = fly(fuser, frames=frames, clock_offset=-0.4, parallax=4)
    assert fuser.clock_offset() == pytest.approx(-0.4, abs=0.02)
    assert min(decibels for _, decibels in results) > 0
    assert 0 < results[-1][0].reference_age < 0.14


def test_a_known_rig_fuses_the_first_frame_without_registering(monkeypatch):
    learner = fresh()
    learned = mean_gain(fly(learner, zoom=1.5, rotation=20, colour=0.2))
    monkeypatch.setattr("hstr_ros.registration.Registrar.update", lambda *_: pytest.fail())
    results = fly(Fuser(rig=learner.rig), frames=TRUTHS[:8], zoom=1.5, rotation=20, colour=0.2)
    assert results[0][0].fused and mean_gain(results) > learned - 0.3


@pytest.mark.parametrize("zoom", [1.1, 2])
@pytest.mark.parametrize("sharpen", [0.5, 1, 2])
def test_a_low_camera_that_sharpens_still_gains(sharpen, zoom):
    results = fly(fresh(), frames=TRUTHS[:4], sharpen=sharpen, zoom=zoom)
    assert min(decibels for _, decibels in results) > 0.3


def test_a_soft_reference_does_not_pass_for_a_low_camera_that_sharpens():
    fuser = fresh()
    fuser.add_reference(cv2.GaussianBlur(TRUTHS[0], (0, 0), 2), 0, homography=ALIGNED)
    assert fuse(fuser, 0)[1] > 0.5 and fuser._cameras.overshoot == 1
