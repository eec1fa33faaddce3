"""The network itself: the published checkpoint, the variants and the exported graphs."""

import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from gpu_support import weights_of
from hypothesis import given
from hypothesis import strategies as st

from hstr_ros import HstrError
from hstr_ros.core.images import bicubic
from hstr_ros.fusion.hstrnet_schemes import fuse_gap
from hstr_ros.networks import HSTRNet, hstrnet_graphs
from hstr_ros.networks.hstrnet import VARIANTS
from hstr_ros.networks.hstrnet_published import published_name

SHARED = Path(__file__).resolve().parents[2] / "shared"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="the stored cases are absent")


def tensor(image):
    return torch.from_numpy(image).permute(2, 0, 1)[None] / 255


def save(states, folder):
    for part, state in states.items():
        torch.save(state, folder / f"HSTR_{part}_62.pkl")
    return folder


@pytest.fixture(scope="module")
def network():
    torch.manual_seed(0)
    return HSTRNet().eval()


@pytest.fixture
def states(network):
    states = {}
    for ours, value in network.state_dict().items():
        part, name = published_name(ours)
        states.setdefault(part, {})[name] = value
    return states


@pytest.mark.slow
@needs_shared
@pytest.mark.parametrize("size", ["160x96", "448x256"])
def test_every_stage_matches_the_published_network(size, tmp_path):
    seeded = runpy.run_path(str(SHARED / "hstrnet/seeded.py"))["state_dicts"]()
    network = HSTRNet.from_published(save(seeded, tmp_path))
    case = dict(np.load(SHARED / f"hstrnet/case_{size}.npz"))
    low, reference = tensor(case.pop("low")), tensor(case.pop("reference"))
    with torch.no_grad():
        stages = network.stages(low, [network.encode(reference)])
        found = {"output": network(low, reference), "flow": stages.flows[0]}
    found["fusion"] = stages.fusion
    found.update((f"context{n}", x) for n, x in enumerate(stages.contexts[0]))
    found.update((f"matches{n}", x) for n, x in enumerate(stages.matches))
    for name, expected in case.items():
        assert np.abs(found[name][0].numpy() - expected).max() < 1e-4, name


def test_a_checkpoint_loads_whole(network, states, tmp_path):
    states["attention"]["block00.qkv_prelu.weight"] = torch.zeros(144)  # published, but unused
    loaded = HSTRNet.from_published(save(states, tmp_path)).state_dict()
    assert all(torch.equal(value, loaded[name]) for name, value in network.state_dict().items())


@pytest.mark.parametrize(
    ("spoil", "named"),
    [
        (lambda s: s.pop("attention"), "no file with attention"),
        (lambda s: s.update(unet_old=s["unet"]), "several unet files"),
        (lambda s: s.update(ifnet=torch.nn.PReLU()), "HSTR_ifnet_62.pkl is damaged or not a plain"),
        (lambda s: s["unet"].pop("up2.0.bias"), "unet_62.pkl lacks the tensor up2.0.bias"),
        (lambda s: s["unet"].update({"conv.bias": torch.zeros(5)}), r"conv.bias .* \[5\], not"),
        (lambda s: s["unet"].update({"conv.bias": torch.zeros(4) / 0}), "conv.bias .* not finite"),
        (lambda s: s["ifnet"].update({"block3.weight": torch.zeros(1)}), "has block3.weight"),
    ],
)
def test_a_wrong_checkpoint_is_refused_by_name(states, tmp_path, spoil, named):
    spoil(states)
    with pytest.raises(HstrError, match=named):
        HSTRNet.from_published(save(states, tmp_path))


def test_other_sizes_get_a_centred_zero_pad(network):
    frames = torch.rand(2, 2, 3, 27, 41)
    with torch.no_grad():
        padded = network(*F.pad(frames, (11, 12, 2, 3)))
        assert torch.allclose(network(*frames), padded[..., 2:-3, 11:-12], atol=1e-6)


def test_frames_must_suit_the_variant(network):
    with pytest.raises(HstrError, match="already enlarged"):
        network(torch.zeros(1, 3, 8, 8), torch.zeros(1, 3, 32, 32))
    with pytest.raises(HstrError, match="pass 2 frames"):
        network(*torch.zeros(5, 1, 3, 8, 8))
    with pytest.raises(HstrError, match="no variant 'x'"):
        HSTRNet("x")


@pytest.mark.slow
@pytest.mark.parametrize("variant", VARIANTS)
def test_each_variant_starts_near_the_low_frame_and_learns_from_all_its_input(variant):
    torch.manual_seed(0)
    network = HSTRNet(variant)
    coarse = torch.rand(network.frames, 3, 4, 4)
    frames = F.interpolate(coarse, (32, 32), mode="bilinear")[:, None].requires_grad_()
    with torch.autocast("cpu", torch.bfloat16):
        stages = network.stages(frames[0], [network.encode(frame) for frame in frames[1:]])
    assert stages.flows[0].dtype == stages.output.dtype == torch.float32
    assert stages.flows[0].abs().max() < 0.2
    assert (stages.output - frames[0]).abs().mean() < 0.03
    stages.output.square().mean().backward()
    assert all(gradient.any() for gradient in frames.grad)
    assert [name for name, p in network.named_parameters() if not p.grad.any()] == []


@given(st.integers(1, 12), st.integers(1, 12), st.sampled_from([2, 3, 4]))
def test_the_graphs_enlarge_as_the_protocol_does(width, height, scale):
    image = np.random.default_rng(width).integers(0, 256, (height, width, 3), np.uint8)
    enlarged = hstrnet_graphs.enlarge((255 * tensor(image)).round(), scale)[0].permute(1, 2, 0)
    assert np.abs(enlarged.numpy() - bicubic(image, (scale * width, scale * height))).max() <= 2


@pytest.mark.slow
@needs_shared
def test_the_graphs_keep_to_what_tensorrt_reads():
    known = set((SHARED / "jetson/tensorrt-8.5-operators.txt").read_text().split())
    weights = weights_of("hstrnet")
    for name in weights.graphs:
        graph = weights.graph(name).graph
        constants = {each.name for each in graph.initializer}
        for node in graph.node:
            assert node.op_type in known
            if node.op_type in ("Constant", "Identity") and constants.issuperset(node.input):
                constants.update(node.output)
            if node.op_type in ("Conv", "ConvTranspose"):
                assert constants.issuperset(node.input[1:])
            if node.op_type == "Resize":
                assert [a.s for a in node.attribute if a.name == "mode"] == [b"linear"]


def test_the_scheme_at_four_times_is_the_papers():
    def fuse(low, reference):
        return f"{low}({reference})"

    results = fuse_gap(fuse, "abc", "A", "B", lambda first, second: f"{first}+{second}")
    assert results == ["a(A)", "b(a(A))+b(c(B))", "c(B)"]


@given(st.integers(0, 40))
def test_the_scheme_reaches_each_frame_from_its_nearer_reference(count):
    results = fuse_gap(lambda low, reference: reference + 1, range(count), 0, 100)
    steps = [min(n + 1, count - n) for n in range(count)]
    origins = [50 * (1 + np.sign(2 * n + 1 - count)) for n in range(count)]
    assert results == list(np.add(steps, origins))
