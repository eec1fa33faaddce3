import json

import numpy as np
import pytest
import torch
from dataset_layouts import (
    flight,
    write_frames,
    write_pairs,
    write_video,
    write_vimeo,
    write_visdrone,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from hstr_ros.cli import main
from hstr_ros.core.images import bicubic
from hstr_ros.core.weights import Weights
from hstr_ros.evaluation.dataset import select_clips
from hstr_ros.evaluation.metrics import MAX_PSNR, psnr, ssim
from hstr_ros.evaluation.protocols import PROTOCOLS, Sampler
from hstr_ros.networks import HSTRNet

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def evaluate(line):
    assert main(["evaluate", *line.split(), "--out", "report"]) == 0
    with open("report/report.json") as file:  # noqa: PTH123
        return json.load(file)


def groups_of(root, protocol):
    selection = select_clips(root)
    return list(Sampler(PROTOCOLS[protocol], selection.kind, 4).groups(selection.clips[0]))


def numbered(count):
    """Frames whose every pixel is their number, from 1."""
    return [np.full((18, 21, 3), number + 1, np.uint8) for number in range(count)]


@settings(max_examples=25)
@given(st.integers(11, 60), st.integers(11, 60), st.integers(1, 120))
def test_metrics_agree_with_scikit_image(width, height, noise):
    truth = flight(1)[0][:height, :width]
    errors = np.random.default_rng(noise).normal(0, noise, truth.shape)
    image = (truth + errors).clip(0, 255).astype(np.uint8)
    expected = structural_similarity(
        image, truth, channel_axis=2, gaussian_weights=True, use_sample_covariance=False
    )
    assert ssim(image, truth) == pytest.approx(expected, abs=1e-5)
    assert psnr(image, truth) == pytest.approx(peak_signal_noise_ratio(truth, image))
    assert (psnr(truth, truth), ssim(truth, truth)) == (MAX_PSNR, pytest.approx(1))


@pytest.mark.parametrize(
    "length, protocol, expected",
    [
        (3, "single", [([2], [3])]),
        (3, "interp", [([2], [1, 3])]),
        (3, "four-times", []),
        (7, "single", [([4], [5])]),
        (7, "interp", [([4], [3, 5])]),
        (7, "four-times", [([3, 4, 5], [2, 6])]),
        (4, "single", [([1], [2]), ([2], [3]), ([3], [4])]),
        (4, "interp", [([2], [1, 3]), ([3], [2, 4])]),
        (11, "four-times", [([2, 3, 4], [1, 5]), ([7, 8, 9], [6, 10])]),
    ],
)
def test_protocols_take_the_papers_frames(tmp_path, length, protocol, expected):
    if length in (3, 7):
        write_vimeo(tmp_path, length, numbered(length))
    else:
        write_frames(tmp_path / "clip", numbered(length))
    roles = PROTOCOLS[protocol].scored, PROTOCOLS[protocol].references
    taken = [
        tuple([group[index].truth[0, 0, 0] for index in role] for role in roles)
        for group in groups_of(tmp_path, protocol)
    ]
    assert taken == expected


def test_pairs_are_scored_in_512_crops_from_the_real_low_camera(tmp_path):
    frames = np.tile(flight(2), (1, 9, 11, 1))  # 1056x576
    lows = write_pairs(tmp_path / "camera", frames)
    (left, _), (right, reference) = groups_of(tmp_path, "single")
    assert np.array_equal(left.truth, frames[0, 32:544, 16:528])
    assert np.array_equal(reference.truth, frames[1, 32:544, 528:1040])
    assert np.array_equal(right.low, lows[0][8:136, 132:260])
    assert np.array_equal(right.enlarged, bicubic(lows[0], (1056, 576))[32:544, 528:1040])


def test_lite_beats_bicubic_and_the_report_stands_alone(tmp_path):
    write_video(tmp_path / "data/<b>.mp4", flight(5, (160, 96)))
    write_video(tmp_path / "data/short.mp4", flight(2))
    report = evaluate("data --protocol four-times")
    assert (report["frames"], report["short_clips"]) == (3, 1)
    assert report["psnr"]["fused"] > report["psnr"]["bicubic"] + 1
    assert report["ssim"]["fused"] > report["ssim"]["bicubic"]
    assert report["settings"]["protocol"] == "four-times" and report["ms_per_frame"]["fused"] > 0
    page = (tmp_path / "report/report.html").read_text()
    assert f"{report['psnr']['fused']:.2f}" in page
    assert "&lt;b&gt;.mp4" in page and "<b>" not in page
    assert page.count("src=") == page.count('src="data:image/png') == 3


@pytest.mark.parametrize("variant, flags", [("full", ""), ("full", "four-times"), ("interp", "")])
def test_hstrnet_is_scored_bare(tmp_path, monkeypatch, variant, flags):
    write_vimeo(tmp_path / "vimeo", 7)
    torch.manual_seed(0)
    net = HSTRNet(variant).requires_grad_(False)
    net.fusion.last.bias[3:] = 0  # so that the references count
    tensors = {name: value.numpy() for name, value in net.state_dict().items()}
    weights = Weights("hstrnet", net.settings, tensors, {})
    monkeypatch.setattr(Weights, "load", lambda path: weights)  # saves compressing 47 MB
    report = evaluate(f"vimeo --model hstrnet --weights w.npz {flags and '--protocol'} {flags}")

    frames = dict(enumerate(flight(7), 1))
    plain = {n: bicubic(bicubic(frame, (24, 16)), (96, 64)) for n, frame in frames.items()}
    sharp, low = (
        {n: torch.tensor(x).permute(2, 0, 1)[None] / 255 for n, x in images.items()}
        for images in (frames, plain)
    )
    if variant == "interp":
        outputs = {4: net(low[4], sharp[3], sharp[5], low[3], low[5])}
    elif flags:
        outputs = {3: net(low[3], sharp[2]), 5: net(low[5], sharp[6])}
        outputs[4] = (net(low[4], outputs[3]) + net(low[4], outputs[5])) / 2
    else:
        outputs = {4: net(low[4], sharp[5])}
    fused = {n: (255 * x[0]).round().permute(1, 2, 0).byte().numpy() for n, x in outputs.items()}
    for side, images in ("fused", fused), ("bicubic", plain):
        expected = np.mean([peak_signal_noise_ratio(frames[n], images[n]) for n in outputs])
        assert report["psnr"][side] == pytest.approx(expected, abs=1e-3)


def test_visdrone_is_scored_on_its_validation_part(tmp_path):
    write_visdrone(tmp_path / "data/VisDrone2019-VID-train", 1, 2)
    write_visdrone(tmp_path / "data/VisDrone2019-VID-val", 2, 4)
    report = evaluate("data --frames 3 --size 96x64")
    assert [(row["name"], row["frames"]) for row in report["clips"]] == [
        ("VisDrone2019-VID-val/sequences/uav0000002_00000_v", 2)
    ]


@pytest.mark.parametrize(
    "line, cause",
    [
        ("bag", "0.mcap"),
        ("sets/tri --max-delay 1", "is for bags"),
        ("absent", "does not exist"),
        ("stills", "only stills"),
        ("sets", "name one's own folder"),
        ("sets/tri --protocol four-times", "5 frames"),
        ("sets/tri --size 8x8", "too small"),
        ("sets/tri --model hstrnet", "no weights"),
        ("sets/tri --model hstrnet --backend openvino", "float32 PyTorch"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_nothing(tmp_path, capsys, line, cause):
    write_vimeo(tmp_path / "sets/tri", 3)
    write_vimeo(tmp_path / "sets/sep", 7)
    write_frames(tmp_path / "stills", flight(1))
    (tmp_path / "bag").mkdir()
    (tmp_path / "bag/0.mcap").touch()
    assert main(["evaluate", *line.split(), "--out", "report"]) == 1
    (message,) = capsys.readouterr().err.splitlines()
    assert cause in message and not (tmp_path / "report").exists()
