"""Lens distortion, against OpenCV's own projection."""

from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hstr_ros.core.camera_info import pinhole_info
from hstr_ros.core.homography import centre, placement, project
from hstr_ros.core.images import resize_matrix
from hstr_ros.registration.lens import Lens, carry, low_to_reference, raw_homography

SIZE, FOCAL = (640, 480), 450
POINTS = np.dstack(np.meshgrid(np.linspace(0, 639, 17), np.linspace(0, 479, 13)))
BARREL = [-0.3, 0.1, 0.002, -0.001, -0.01]
MODELS = [
    ("plumb_bob", BARREL),
    ("plumb_bob", [0.2, 0.05, 0, 0]),
    ("rational_polynomial", [0.6, 0.05, 0.001, 0.002, 0.01, 0.95, 0.02, 0.01]),
    ("equidistant", [-0.02, 0.01, -0.004, 0.001]),
    ("equidistant", [0, 0, 0, 0]),
]


def info(model="plumb_bob", d=BARREL, window=(0, 0, 0, 0), **changes):
    roi = SimpleNamespace(**dict(zip(("x_offset", "y_offset", "width", "height"), window)))
    fields = {**pinhole_info(SIZE, FOCAL), "distortion_model": model, "d": d, **changes}
    return SimpleNamespace(roi=roi, **fields)


@pytest.mark.parametrize(("model", "d"), MODELS)
def test_agrees_with_opencv_both_ways(model, d):
    lens = Lens.from_info(info(model, d), SIZE)
    ideal = lens.undistort(POINTS)
    rays = np.dstack([(ideal - centre(SIZE)) / FOCAL, np.ones(POINTS.shape[:2])]).reshape(-1, 1, 3)
    module = cv2.fisheye if model == "equidistant" else cv2
    k = np.reshape(info().k, (3, 3))
    raw = module.projectPoints(rays, np.zeros(3), np.zeros(3), k, np.array(d, float))[0]
    assert np.abs(raw.reshape(POINTS.shape) - POINTS).max() < 0.02
    assert np.abs(lens.distort(ideal) - POINTS).max() < 0.02


def test_binned_resized_and_cropped_images_keep_the_lens():
    whole = Lens.from_info(info(), SIZE)
    half = resize_matrix(SIZE, (320, 240))
    crop = np.array([[1, 0, -100], [0, 1, -40], [0, 0, 1]])
    for message, size, matrix in (
        (info(binning_x=2, binning_y=2), (320, 240), half),
        (info(), (320, 240), half),
        (info(window=(100, 40, 540, 440)), (540, 440), crop),
    ):
        moved = Lens.from_info(message, size).undistort(project(matrix, POINTS[2:, 3:]))
        assert moved == pytest.approx(project(matrix, whole.undistort(POINTS[2:, 3:])), abs=0.01)
    assert whole == Lens.from_info(info(), SIZE) != Lens.from_info(info(), (320, 240))
    assert Lens.from_info(info(), (640, 360)) is None  # an unknown crop


@pytest.mark.parametrize(
    "message",
    [
        None,
        info(d=[]),
        info(d=[0] * 5),
        info(k=[0] * 9),
        info(k=[-450, 0, 320, 0, 450, 240, 0, 0, 1]),
        info("unheard_of"),
        info(d=[np.nan, 0, 0, 0, 0]),
        info(d=[-50, 0, 0, 0, 0]),
        info(d=[1e300, 1e300, 0, 0, 0]),
        info(d=[0, 0, 3, 0, 0]),
    ],
)
def test_no_lens_without_a_sound_calibration(message):
    assert Lens.from_info(message, SIZE) is None


@settings(max_examples=40)
@given(st.floats(-0.6, 0.6), st.floats(-0.3, 0.3), st.floats(-0.004, 0.004), st.floats(0, 7))
def test_no_calibration_folds_far_points_back_into_view(k1, k2, p, angle):
    lens = Lens.from_info(info(d=[k1, k2, p, -p, 1e-9]), SIZE)
    ray = centre(SIZE) + np.geomspace(1, 1e5, 200)[:, None] * (np.cos(angle), np.sin(angle))
    assert (np.diff(np.linalg.norm(lens.distort(ray) - centre(SIZE), axis=1)) > 0).all()


@settings(max_examples=30)
@given(st.floats(0.3, 1.1), st.floats(-3, 3), st.floats(-150, 150), st.sampled_from(MODELS))
def test_the_exact_map_comes_back_from_the_raw_homography(scale, angle, x, model):
    lenses = Lens.from_info(info(), SIZE), Lens.from_info(info(*model), SIZE)
    ideal = placement(SIZE, scale, angle, centre(SIZE) + x)
    low, raw = carry(POINTS, ideal, *lenses), raw_homography(ideal, SIZE, lenses)
    assert np.abs(low_to_reference(low, raw, SIZE, SIZE, lenses) - POINTS).max() < 0.1
    half = resize_matrix(SIZE, (320, 240))  # the lenses follow a resized picture
    places = low_to_reference(low, raw @ np.linalg.inv(half), (320, 240), SIZE, lenses)
    assert np.abs(places - project(half, POINTS)).max() < 0.1
