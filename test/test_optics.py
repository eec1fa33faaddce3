"""The blur model, the colour match and the cell layout."""

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hstr_ros.core import optics
from hstr_ros.core.colour import ColourMatch
from hstr_ros.core.homography import corners, project
from hstr_ros.core.images import bicubic, resize_matrix, to_unit_square
from hstr_ros.recordings.flight import Flight

GROUND = next(iter(Flight(seed=2)))[100:260, 200:440].copy()
INNER = np.s_[3:-3, 3:-3]
sizes = st.tuples(st.integers(1, 8000), st.integers(1, 8000))


@given(sizes, sizes)
def test_resizing_keeps_the_corners(source, target):
    moved = project(resize_matrix(source, target), corners(source))
    assert moved == pytest.approx(corners(target), abs=1e-6)
    square = [[-1, -1], [1, -1], [1, 1], [-1, 1]]
    assert project(to_unit_square(source), corners(source)) == pytest.approx(np.array(square))


@given(st.floats(0, optics.MAX_BLUR))
def test_blur_is_the_variance_of_the_spread(blur):
    taps = optics.spread(blur)
    assert taps.sum() == pytest.approx(1, abs=1e-3)
    assert taps @ (np.arange(20) - 9.5) ** 2 == pytest.approx(blur, rel=0.05, abs=0.2)


def test_the_ends_of_the_model_are_the_usual_reductions():
    area = cv2.resize(GROUND, (60, 40), interpolation=cv2.INTER_AREA)
    for blur, expected in (0, bicubic(GROUND, (60, 40))), (optics.SENSOR_BLUR, area):
        assert np.abs(optics.reduce(GROUND, blur) - expected)[INNER].max() <= 1.2


@settings(max_examples=10)
@given(st.floats(0, optics.MAX_BLUR))
def test_a_softened_image_samples_to_the_reduced_one(blur):
    sampled = cv2.resize(optics.soften(GROUND, blur), (60, 40), interpolation=cv2.INTER_CUBIC)
    assert (optics.reduce(GROUND, blur) - sampled)[INNER].std() < 0.7


@settings(max_examples=20)
@given(st.tuples(*[st.floats(0.6, 1)] * 3), st.floats(0.7, 1.4))
def test_colour_matching_undoes_gain_and_gamma(gains, gamma):
    other = np.rint(255 * np.multiply(gains, (GROUND / 255) ** gamma)).astype(np.uint8)
    match = ColourMatch.fit(other.reshape(-1, 3), GROUND.reshape(-1, 3))
    assert np.abs(match.apply(other).astype(int) - GROUND).mean() < 1


@pytest.mark.parametrize("image", [GROUND, np.full_like(GROUND, 90)])
def test_equal_cameras_are_left_alone(image):
    pixels = image.reshape(-1, 3)
    assert np.array_equal(ColourMatch.fit(pixels, pixels).apply(GROUND), GROUND)
