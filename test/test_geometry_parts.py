"""The geometry model's matchers, alignment and losses, each against a plain statement of it."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from hstr_ros.networks import geometry_alignment as alignment
from hstr_ros.networks.geometry_matching import EnhancedMatcher, PatchMatcher, encode, patches
from hstr_ros.networks.hstrnet_stages import sample
from hstr_ros.networks.sampling import pixel_grid, to_cells
from hstr_ros.training import geometry_losses as losses


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.integers(1, 12), st.integers(1, 12), st.integers(0, 99))
def test_each_patch_takes_the_most_similar_valid_one(height, width, seed):
    torch.manual_seed(seed)
    low, view = 8 * torch.rand(2, 2, 3, height, width)
    valid = (torch.rand(2, 1, height, width) < 0.6).float()
    valid[..., 0, 0] = 1
    grid, confidence, _ = PatchMatcher()(low, view, valid)
    ours, theirs = (patches(encode(picture)).flatten(2) for picture in (low, view))
    similarity = (ours.mT @ theirs).masked_fill(valid.flatten(2) == 0, -9)
    index = (grid[:, 1] * width + grid[:, 0]).long().flatten(1)
    best = similarity.amax(2)
    assert torch.allclose(similarity.gather(2, index[..., None])[..., 0], best, atol=1e-5)
    assert torch.allclose(confidence.flatten(1), best.clamp(min=0), atol=1e-5)


def test_a_texture_is_found_far_away_in_other_light_and_flat_ground_is_not_confident():
    low, view = 8 * torch.rand(2, 1, 3, 40, 50)
    low[..., 2:11, 3:12] = 0.6 * view[..., 28:37, 38:47] + 1
    low[..., 20:, :20] = 4
    grid, confidence, _ = PatchMatcher()(low, view, torch.ones(1, 1, 40, 50))
    assert grid[0, :, 6, 7].tolist() == [42, 32] and confidence[0, 0, 6, 7] > 0.98
    assert confidence[0, 0, 30, 10] < 0.01


@torch.no_grad()
def test_dual_alignment_is_one_modulated_deformable_convolution():
    module, count = alignment.DualAlignment(8, 2, deformable=True), alignment.FEATURES
    x, low, confidence = (torch.randn(1, n, 9, 11) for n in (8, 3, 2))
    warped = alignment.WarpedFeatures(
        torch.randn(1, count, 17, 21), low.flip(3), torch.ones(1, 1, 9, 11)
    )
    maps = [2 + 4 * torch.rand(1, 2, 9, 11) for _ in range(2)]
    guides = []
    module.guide.register_forward_hook(lambda *call: guides.append(call[2]))
    result, expected = module(x, low, warped, maps, confidence), 0
    for grid, steer, kernel in zip(maps, guides[0].split(3, 1), module.taps.weight.split(count)):
        for row, column in np.ndindex(3, 3):
            tap = torch.tensor([column - 1, row - 1]).view(1, 2, 1, 1)
            taken = sample(warped.features, 2 * (grid + steer[:, :2].tanh() + tap), "zeros")
            expected += F.conv2d(
                taken * steer[:, 2:].sigmoid(), kernel[..., row, column, None, None]
            )
    assert torch.allclose(result, expected, atol=1e-4)


def test_a_references_features_lie_at_every_half_of_a_low_pixel():
    picture, encoder = torch.randn(1, 3, 26, 34), alignment.DetailEncoder()
    features = encoder(to_cells(picture[..., :24, :32], 4))
    moved = encoder(to_cells(picture[..., 2:, 2:], 4))
    assert features.shape[2:] == (11, 15)
    assert torch.allclose(features[..., 1:, 1:], moved[..., :-1, :-1], atol=1e-5)


def test_without_confidence_the_gate_lets_nothing_in():
    x, aligned = torch.randn(1, 8, 5, 5), torch.randn(1, alignment.FEATURES, 5, 5)
    gate = alignment.Gate(8, 1)
    assert torch.equal(gate(x, aligned, torch.zeros(1, 1, 5, 5)), x)
    assert not torch.allclose(gate(x, aligned, torch.ones(1, 1, 5, 5)), x)


def test_the_triplet_loss_is_the_papers():
    ours, theirs = F.normalize(torch.randn(2, 1, 5, 7, 8), dim=2)
    grid = pixel_grid(ours) + torch.tensor([1.2, -0.9]).view(1, 2, 1, 1)
    matched = torch.rand(1, 1, 7, 8) < 0.7

    def nearest(patch, other, y, x):
        far = (p for p in np.ndindex(7, 8) if max(abs(p[0] - y), abs(p[1] - x)) > losses.NEAR)
        return min((patch - other[0, :, row, column]).square().sum() for row, column in far)

    terms = []
    for y, x in np.ndindex(7, 7):
        if y and matched[0, 0, y, x]:
            a, b = ours[0, :, y, x], theirs[0, :, y - 1, x + 1]
            rival = min(nearest(a, theirs, y - 1, x + 1), nearest(b, ours, y, x))
            terms.append(max(0, losses.MARGIN + (a - b).square().sum() - rival))
    loss = losses.triplet_loss(ours, theirs, grid, matched)
    assert float(loss) == pytest.approx(np.mean(terms), abs=1e-5)


def test_the_enhanced_matcher_learns_a_camera_that_the_fixed_one_cannot_match():
    matcher, valid = EnhancedMatcher(), torch.ones(2, 1, 12, 12)
    optimizer, grid = torch.optim.Adam(matcher.parameters(), 2e-2), pixel_grid(valid)

    def hits(matcher):
        low = 8 * torch.rand(2, 3, 12, 12)
        return (matcher(low, 8 - low, valid).grid == grid).all(1).float().mean()

    for _ in range(60):
        low = 8 * torch.rand(2, 3, 12, 12)
        optimizer.zero_grad()
        described = matcher.describe(low, 8 - low)
        losses.triplet_loss(*described, grid.expand(2, -1, -1, -1), valid).backward()
        optimizer.step()
    assert hits(matcher) > 0.8 and hits(PatchMatcher()) < 0.05


def test_the_contextual_loss_asks_for_texture_and_not_for_place():
    sharp = torch.rand(1, 3, 60, 60)
    part, valid = sharp[..., 31:53, 7:29], torch.ones(1, 1, 60, 60)
    near = losses.contextual(part, sharp)
    assert near < 0.4 * losses.contextual(F.avg_pool2d(part, 3, 1), sharp)
    valid[..., 28:, :] = 0
    assert losses.contextual(part, sharp, valid) > 2 * near
    assert losses.fidelity_loss(part, sharp, 0 * valid) == 0


def test_the_losses_are_least_for_the_truth():
    truth = torch.rand(1, 3, 64, 64)
    low = F.interpolate(truth, scale_factor=0.25, mode="bicubic", antialias=True)
    plain = F.interpolate(low, scale_factor=4, mode="bicubic")
    assert losses.reconstruction_loss(truth, truth) == pytest.approx(0, abs=1e-6)
    assert losses.reconstruction_loss(truth + 0.1, truth) == pytest.approx(0.1, abs=1e-4)
    assert losses.adaptation_loss(truth, low, truth) == pytest.approx(0, abs=1e-5)
    assert losses.adaptation_loss(truth + 0.1, low, truth) == pytest.approx(0.1, abs=1e-4)
    assert losses.adaptation_loss(plain, low, truth) > 0.01
