from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hstr_ros.core.camera_info import describes, scale_camera_info


def info(size=(640, 480), binning=(0, 0), roi=(0, 0, 0, 0), focal=500.0):
    return SimpleNamespace(
        width=size[0],
        height=size[1],
        distortion_model="plumb_bob",
        d=[0.1, -0.2, 0.0, 0.0, 0.0],
        k=[focal, 0, 310, 0, 510, 250, 0, 0, 1],
        r=list(np.eye(3).ravel()),
        p=[focal, 0, 310, -50, 0, 510, 250, 7, 0, 0, 1, 0],
        binning_x=binning[0],
        binning_y=binning[1],
        roi=SimpleNamespace(**dict(zip(("x_offset", "y_offset", "width", "height"), roi))),
    )


def test_scaling_is_about_pixel_centres():
    source = info()
    fields = scale_camera_info(source, (640, 480), (2560, 1920))
    assert fields["k"] == [2000, 0, 1241.5, 0, 2040, 1001.5, 0, 0, 1]
    assert fields["p"] == [2000, 0, 1241.5, -200, 0, 2040, 1001.5, 28, 0, 0, 1, 0]
    assert (fields["width"], fields["height"]) == (2560, 1920)
    assert (fields["d"], fields["r"]) == (source.d, source.r)


@settings(derandomize=True, deadline=None)
@given(
    binning=st.tuples(st.integers(1, 4), st.integers(1, 4)),
    roi=st.tuples(*[st.integers(0, 100)] * 2, *[st.integers(8, 300)] * 2),
    scale=st.integers(1, 4),
)
def test_a_ray_lands_on_the_same_spot(binning, roi, scale):
    source = info(binning=binning, roi=roi)
    size = roi[2] // binning[0], roi[3] // binning[1]
    assert describes(source, size)
    fields = scale_camera_info(source, size, (size[0] * scale, size[1] * scale))
    ray = np.array([0.1, -0.2, 1])
    on_sensor = (np.reshape(source.k, (3, 3)) @ ray)[:2]
    expected = (on_sensor - roi[:2] + 0.5) / binning * scale - 0.5
    assert (np.reshape(fields["k"], (3, 3)) @ ray)[:2] == pytest.approx(expected)
    assert fields["binning_x"] == fields["binning_y"] == 0


@given(
    binning=st.tuples(st.integers(1, 3), st.integers(1, 3)),
    window=st.tuples(*[st.integers(0, 50)] * 2, *[st.integers(4, 100)] * 2),
    output=st.tuples(*[st.integers(16, 500)] * 2),
)
def test_a_ray_lands_on_the_same_spot_of_a_window_at_any_size(binning, window, output):
    source = info(binning=binning, roi=(20, 10, 600, 450))
    fields = scale_camera_info(source, (600 // binning[0], 450 // binning[1]), output, window)
    point = np.array([0.1, -0.2, 2, 1])
    for name, matrix in ("k", np.reshape(source.k, (3, 3))), ("p", np.reshape(source.p, (3, 4))):
        given_point = point[: matrix.shape[1]]
        from_corner = ((matrix @ given_point)[:2] / 2 + 0.5 - (20, 10)) / binning - window[:2]
        found = (np.reshape(fields[name], matrix.shape) @ given_point)[:2] / 2
        assert found == pytest.approx(from_corner / window[2:] * output - 0.5)
    assert (fields["width"], fields["height"], fields["d"]) == (*output, source.d)


def test_another_size_of_the_same_shape_is_the_same_view():
    assert not describes(info(), (160, 120))
    assert scale_camera_info(info(), (160, 120), (640, 480))["k"] == info().k


@pytest.mark.parametrize(
    ("source", "size"), [(None, (160, 120)), (info(focal=0), (160, 120)), (info(), (160, 90))]
)
def test_no_calibration_is_invented(source, size):
    fields = scale_camera_info(source, size, (640, 4 * size[1]))
    assert not any(fields["k"] + fields["p"] + fields["r"] + fields["d"])
    assert (fields["width"], fields["height"]) == (640, 4 * size[1])
