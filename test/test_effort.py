"""From the quickest picture to the best."""

import numpy as np
import pytest
from fusion_support import ALIGNED, LOWS, TRUTHS, fly, fresh, fuse, mean_gain
from hypothesis import given, settings
from hypothesis import strategies as st

from hstr_ros import Fuser, HstrError
from hstr_ros.core.frames import CameraFrame
from hstr_ros.core.images import bicubic
from hstr_ros.runners.budget import TileBudget


def at(effort, **options):
    fuser = fresh(**options)
    fuser.effort = effort
    return fuser


@pytest.mark.parametrize("scale", [2, 3, 4])
def test_more_effort_gives_a_better_picture(scale):
    gains = [mean_gain(fly(at(each, scale=scale), frames=TRUTHS[:7])) for each in (0, 0.5, 1)]
    assert 3 < gains[0] < gains[1] < gains[2]


def test_effort_0_runs_no_network(monkeypatch):
    fuser = at(0)
    monkeypatch.setattr(fuser.backend, "run", lambda *_: pytest.fail("it ran"))
    assert fuse(fuser, 0)[1] > 0.2
    fuser.add_reference(TRUTHS[0], 0)
    frame, decibels = fuse(fuser, 1)
    assert frame.fused and decibels > 6


@pytest.mark.parametrize("effort", [0, 0.4])
def test_a_fixed_effort_gives_the_same_pictures(effort):
    first, second = (fly(Fuser(effort=effort), frames=TRUTHS[:7]) for _ in range(2))
    assert all(np.array_equal(a.image, b.image) for (a, _), (b, _) in zip(first, second))


def test_no_seam_shows_between_the_two_pictures():
    """A seam would be a row or a column that is worse than in either picture alone."""
    errors = []
    for effort in 0, 0.5, 1:
        fuser = at(effort)
        fuser.add_reference(TRUTHS[0], 0, homography=ALIGNED)
        errors.append(np.square(fuse(fuser, 2)[0].image - TRUTHS[2].astype(float)))
    for axes in (0, 2), (1, 2):
        quick, mixed, best = (np.sqrt(error.mean(axes)) for error in errors)
        assert (mixed < np.maximum(quick, best) + 0.35).all()


def busy_in(column):
    image = np.full((90, 160, 3), 128, np.uint8)
    image[:, column : column + 30] = LOWS[0][:45, :30].repeat(2, 0)
    return CameraFrame.of(image, 0)


def test_the_network_goes_where_it_gains_most_and_moves_there_gradually():
    budget = TileBudget((160, 90), whole=False)
    masks = []
    for low in [busy_in(5)] + [busy_in(125)] * 10:
        assert len(budget.choose(0.5, low, 0)) <= len(budget.tiles) // 2
        masks.append(budget.mask())
    assert masks[0][20, 10] == pytest.approx(1) == masks[-1][20, 150]
    assert masks[0][20, 150] == 0 == masks[-1][20, 10]
    assert np.abs(np.diff(masks, axis=0)).max() < 0.26


@settings(max_examples=30)
@given(st.tuples(*[st.integers(1, 400)] * 2), st.lists(st.floats(0, 1), min_size=1, max_size=5))
def test_the_mask_lies_within_the_tiles_that_the_effort_pays_for(size, efforts):
    budget, low = TileBudget(size, whole=False), CameraFrame.of(bicubic(TRUTHS[0], size), 0)
    for effort in efforts:
        tiles = budget.choose(effort, low, 0)
        mask = budget.mask()
        for tile in tiles:
            tile.kept.of(mask)[...] = 0
        assert len(tiles) <= budget.count(effort) and np.abs(mask).max() < 1e-6


@pytest.mark.parametrize("effort", [-0.1, 1.5, float("nan"), "auto", None])
def test_a_bad_effort_is_named_and_changes_nothing(effort):
    fuser = at(0.5)
    with pytest.raises(HstrError, match="from 0, the quickest, to 1"):
        fuser.effort = effort
    assert fuser.effort == 0.5
