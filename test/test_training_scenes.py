"""The generated scenes that teach a network what a reference cannot be trusted with."""

import numpy as np
import pytest
from dataset_layouts import flight

from hstr_ros.training import scenes


def test_near_layers_hide_other_ground_from_each_camera():
    hidden, uncovered = 0, 0
    for seed in range(8):
        frames = [np.zeros((96, 128, 3), np.uint8) for _ in range(2)]
        texture = np.full((64, 64, 3), 128, np.uint8)
        scenes.add_near_things(np.random.default_rng(seed), frames, [0, 0], texture)
        first, second = (frame.any(2) for frame in frames)
        assert first.any()
        hidden, uncovered = hidden + (first & ~second).mean(), uncovered + (second & ~first).mean()
    assert min(hidden, uncovered) / 8 > 0.005


@pytest.mark.parametrize("seed", range(4))
def test_signs_change_in_the_first_frame_alone_and_within_their_mask(seed):
    frames = [flight(1)[0].copy() for _ in range(3)]
    mask = scenes.change_signs(np.random.default_rng(seed), frames)
    assert np.array_equal(frames[1], frames[2]) and (frames[0] != frames[1])[mask].any()
    assert all(np.array_equal(frame[~mask], flight(1)[0][~mask]) for frame in frames)
