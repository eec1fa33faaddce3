"""`lite`'s convolutions in 8 bits."""

from dataclasses import replace
from functools import lru_cache

import cv2
import numpy as np
import pytest
from fusion_support import ALIGNED, LOW_SIZE, TRUTHS
from gpu_support import weights_of
from hypothesis import given
from hypothesis import strategies as st

from hstr_ros import Fuser
from hstr_ros.backends import open_backend
from hstr_ros.backends.integers import _round, use_integers
from hstr_ros.core.images import bicubic
from hstr_ros.evaluation.metrics import psnr


@given(st.integers(0, 2**32 - 1), st.sampled_from([1, 3]), st.floats(1e-6, 1e3))
def test_a_rounded_kernel_keeps_each_tap_and_each_sum(seed, side, size):
    kernel = np.random.default_rng(seed).normal(0, size, (5, 4, side, side)).astype(np.float32)
    kernel[0] = 0
    whole, units = _round(kernel)
    errors = whole - kernel / units[:, None, None, None]
    assert np.abs(errors).max() < 1.001 and np.abs(errors.sum((2, 3))).max() < 0.501


def test_only_measured_layers_change():
    weights = weights_of("lite")
    model = weights.graph("fuse2_x4")
    assert not use_integers(model, {}) and model == weights.graph("fuse2_x4")
    assert use_integers(model, weights.ranges)
    assert sum(node.op_type == "QuantizeLinear" for node in model.graph.node) == len(weights.ranges)


LOOKS = {
    "plain": lambda image: image,
    "dark": lambda image: image // 10,
    "black and white": lambda image: 255 * (image > np.median(image)).astype(np.uint8),
    "glaring": lambda image: cv2.convertScaleAbs(image, alpha=2.5),
}


@lru_cache(None)
def opened(in_8_bits):
    weights = weights_of("lite")
    return open_backend("openvino", weights if in_8_bits else replace(weights, ranges={}))


@pytest.mark.slow
@pytest.mark.parametrize("look", LOOKS)
@pytest.mark.parametrize("referenced", [True, False])
def test_integers_cost_next_to_nothing(look, referenced):
    reference, truth = (LOOKS[look](TRUTHS[index]) for index in (0, 2))
    scores = []
    for in_8_bits in True, False:
        fuser = Fuser(backend=opened(in_8_bits))
        if referenced:
            fuser.add_reference(reference, 0, homography=ALIGNED)
        scores.append(psnr(fuser.fuse(bicubic(truth, LOW_SIZE), 2 / 30).image, truth))
    assert scores[0] > min(scores[1], 48) - 0.25


@pytest.mark.slow
def test_training_measures_the_ranges_that_were_shipped():
    pytest.importorskip("torch", "2.9")
    from hstr_ros.training import ranges

    shipped = weights_of("lite")
    measured = ranges.with_ranges(replace(shipped, ranges={})).ranges
    assert measured.keys() == shipped.ranges.keys()
    for name, values in measured.items():
        np.testing.assert_allclose(values, shipped.ranges[name], rtol=0.25)
    assert not ranges.with_ranges(weights_of("lite-large")).ranges
