"""hstrnet behind the Fuser, with seeded weights."""

import subprocess
import sys
from itertools import islice

import cv2
import numpy as np
import pytest
import torch
from gpu_support import only_scale_4, open_fuser, seeded_hstrnet, weights_of, weights_of_variant

from hstr_ros import Fuser, HstrError
from hstr_ros.core.colour import ColourMatch
from hstr_ros.core.images import bicubic, resize_matrix, size_of
from hstr_ros.fusion.hstrnet_schemes import fuse_gap
from hstr_ros.fusion.pipeline import Picture, fuse_pictures
from hstr_ros.networks.hstrnet_published import published_name
from hstr_ros.recordings.flight import Flight

pytestmark = pytest.mark.slow

SIZE, LOW_SIZE = (200, 132), (50, 33)
ALIGNED = resize_matrix(SIZE, LOW_SIZE)
TRUTHS = [bicubic(frame, SIZE) for frame in islice(Flight(), 7)]
LOWS = [bicubic(truth, LOW_SIZE) for truth in TRUTHS]


def published(low, *neighbours, variant="full"):
    size = size_of(neighbours[0])
    frames = [torch.from_numpy(bicubic(image, size)) for image in (low, *neighbours)]
    output = seeded_hstrnet(variant)(*(frame.permute(2, 0, 1)[None] / 255 for frame in frames))
    return (255 * output[0]).round().byte().permute(1, 2, 0).contiguous().numpy()


def agree(a, b, decibels=55):
    return np.mean((a.astype(float) - b) ** 2) < 255**2 / 10 ** (decibels / 10)


def watch(fuser, monkeypatch):
    """The names of the graphs that hstrnet runs from now on."""
    backend, graphs = fuser.backend, []
    run = backend.run
    monkeypatch.setattr(backend, "run", lambda g, *a, **k: graphs.append(g) or run(g, *a, **k))
    return graphs


@pytest.fixture(autouse=True)
def _colours_as_given(monkeypatch):
    monkeypatch.setattr(ColourMatch, "apply", lambda self, image: image)


@pytest.fixture(scope="module")
def _fuser():
    return open_fuser("torch", "hstrnet")


@pytest.fixture
def fuser(_fuser):
    _fuser.reset()
    return _fuser


@pytest.fixture(scope="module")
def upscale():
    return Fuser(backend="torch").fuse(LOWS[0], 0).image


@pytest.mark.parametrize(
    ("backend", "scale"), [("torch", 4), ("openvino", 4), ("openvino", 3), ("onnxruntime", 2)]
)
def test_an_aligned_reference_gives_the_networks_picture(backend, scale):
    pytest.importorskip(backend)
    fuser = open_fuser(backend, "hstrnet", scale)
    for low_size in LOW_SIZE, (91, 40):
        size = scale * low_size[0], scale * low_size[1]
        reference, low = bicubic(TRUTHS[0], size), bicubic(TRUTHS[1], low_size)
        fuser.reset()
        fuser.add_reference(reference, 0, homography=resize_matrix(size, low_size))
        frame = fuser.fuse(low, 0.1)
        assert frame.fused and frame.coverage > 0.9
        assert agree(frame.image, published(low, reference), 45 if backend == "openvino" else 55)


def test_it_registers_by_itself_and_prepares_a_reference_once(fuser, monkeypatch):
    graphs = watch(fuser, monkeypatch)
    fuser.add_reference(TRUTHS[0], 0)
    frames = [fuser.fuse(LOWS[n], n / 30) for n in range(3)]
    assert graphs == ["prepare_x4", "fuse_x4", "fuse_x4", "fuse_x4"]
    assert agree(frames[2].image, published(LOWS[2], TRUTHS[0]))
    fuser.set_homography(np.array([[1, 0, 1.5], [0, 1, 0], [0, 0, 1]]) @ ALIGNED, 0)
    fuser.fuse(LOWS[3], 0.1)
    assert graphs.count("prepare_x4") == 2


@pytest.mark.parametrize("fault", ["absent", "another scene", "wrong homography"])
def test_without_a_usable_reference_it_is_lites_upscale(fuser, upscale, fault):
    if fault == "another scene":
        fuser.add_reference(next(iter(Flight(SIZE, seed=5))), 0, homography=ALIGNED)
    elif fault == "wrong homography":
        turn = np.vstack([cv2.getRotationMatrix2D((25, 16), 150, 1), [0, 0, 1]])
        fuser.add_reference(TRUTHS[0], 0, homography=turn @ ALIGNED)
    frame = fuser.fuse(LOWS[0], 0)
    assert (frame.fused, frame.coverage) == (False, 0) and frame.reason
    assert np.array_equal(frame.image, upscale)


def test_narrow_references_change_only_their_own_views(fuser):
    for camera, left in ("first", 0), ("second", 128):
        shift = np.array([[1, 0, left], [0, 1, 0], [0, 0, 1]])
        fuser.add_reference(TRUTHS[0][:, left : left + 72], 0, camera, ALIGNED @ shift)
    frame = fuser.fuse(LOWS[0], 0)
    assert frame.fused and frame.coverage == pytest.approx(0.68, abs=0.05)
    whole = published(LOWS[0], TRUTHS[0])
    for view in np.s_[:, :48], np.s_[:, -48:]:
        assert agree(frame.image[view], whole[view], 40)
    upscale = fuser.fuse(LOWS[0], 100)  # the references are too old by then
    assert np.array_equal(frame.image[:, 72:128], upscale.image[:, 72:128])


def play(fuser, gap):
    pictures = []
    for n in range(gap + 1):
        if n % gap == 0:
            pictures.append(Picture("reference", n / 30, TRUTHS[n]))
        pictures.append(Picture(None, n / 30, LOWS[n]))
    return [frame.image for _, frame in fuse_pictures(pictures, fuser, max_delay=1)][1:-1]


def mean(first, second):
    return cv2.addWeighted(first, 0.5, second, 0.5, 0)


@pytest.mark.parametrize("gap", [4, 5])
def test_looking_ahead_follows_the_scheme_and_repeats_no_work(fuser, monkeypatch, gap):
    graphs = watch(fuser, monkeypatch)
    expected = fuse_gap(published, LOWS[1:gap], TRUTHS[0], TRUTHS[gap], mean)
    assert agree(np.stack(play(fuser, gap)), np.stack(expected))
    assert graphs.count("fuse_x4") == 6


def test_without_the_upcoming_frames_the_later_reference_stands_in(fuser):
    for n in 0, 4:
        fuser.add_reference(TRUTHS[n], n / 30, homography=ALIGNED)
    first, middle, last = (fuser.fuse(LOWS[n], n / 30).image for n in (1, 2, 3))
    assert agree(first, published(LOWS[1], TRUTHS[0]))
    assert agree(middle, mean(published(LOWS[2], first), published(LOWS[2], TRUTHS[4])))
    assert agree(last, published(LOWS[3], TRUTHS[4]))


def test_after_a_cut_only_the_later_reference_is_used(fuser):
    fuser.add_reference(next(iter(Flight(SIZE, seed=5))), 0, homography=ALIGNED)
    fuser.add_reference(TRUTHS[4], 4 / 30, homography=ALIGNED)
    assert agree(fuser.fuse(LOWS[1], 1 / 30).image, published(LOWS[1], TRUTHS[4]))


def test_interp_reads_both_sides_or_one_side_twice():
    fuser = Fuser("hstrnet", weights_of_variant("interp"), "openvino")
    fuser.add_reference(TRUTHS[0], 0, homography=ALIGNED)
    live = fuser.fuse(LOWS[0], 0).image
    assert agree(live, published(LOWS[0], *[TRUTHS[0]] * 2, *[LOWS[0]] * 2, variant="interp"), 45)
    fuser.add_reference(TRUTHS[6], 0.2, homography=ALIGNED)
    expected = published(LOWS[3], TRUTHS[0], TRUTHS[6], LOWS[0], LOWS[6], variant="interp")
    assert agree(fuser.fuse(LOWS[3], 0.1).image, expected, 45)


def test_a_published_folder_flies(tmp_path):
    states = {}
    for ours, value in seeded_hstrnet("full").state_dict().items():
        part, name = published_name(ours)
        states.setdefault(part, {})[name] = value
    for part, state in states.items():
        torch.save(state, tmp_path / f"{part}.pkl")
    with only_scale_4():
        fuser = Fuser("hstrnet", tmp_path, "torch")
    fuser.add_reference(TRUTHS[0], 0)
    assert agree(fuser.fuse(LOWS[0], 0).image, published(LOWS[0], TRUTHS[0]))


def test_it_never_runs_untrained():
    with pytest.raises(HstrError, match="no weights.*github.com/umutsuluhan/HSTRNet"):
        Fuser("hstrnet")


def test_only_a_published_folder_needs_pytorch(tmp_path):
    run = tmp_path / "run"
    run.mkdir()
    weights_of("hstrnet").save(run / "weights.npz")
    script = """
import sys
sys.modules["torch"] = None
from hstr_ros import Fuser
Fuser("hstrnet", sys.argv[1])
print("opened")
Fuser("hstrnet", sys.argv[2])
"""
    command = [sys.executable, "-c", script, str(run), str(tmp_path)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert "opened" in done.stdout and "needs PyTorch" in done.stderr
