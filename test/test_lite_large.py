"""The lite-large model in the Fuser, on the backends and in export. It needs no PyTorch to fly."""

import runpy
from importlib.util import find_spec

import cv2
import numpy as np
import onnx
import pytest
from fusion_support import (
    ALIGNED,
    ELSEWHERE,
    GROUND,
    LOW_SIZE,
    LOWS,
    SIZE,
    TRUTHS,
    fly,
    fresh,
    fuse,
    gain,
    mean_gain,
)
from gpu_support import LOW_SIZE as TINY
from gpu_support import STANDINS, build_engine, open_fuser, rms, stand_in_gpu
from gpu_support import fly as fly_each_way

from hstr_ros.cli import main
from hstr_ros.core import optics
from hstr_ros.core.images import bicubic, resize_matrix, to_unit_square
from hstr_ros.core.ports import CANDIDATES
from hstr_ros.runners import candidates
from hstr_ros.runners.fine_flow import to_grey
from hstr_ros.runners.stage import flip, to_cells

pytestmark = pytest.mark.slow

MODEL = "lite-large"


def large(**settings):
    return fresh(model=MODEL, **settings)


@pytest.mark.parametrize(
    ("rig", "margin"),
    [
        ({"aligned": True}, 0.5),
        ({"aligned": True, "every": 8}, 0.5),
        ({"aligned": True, "max_delay": 1}, 0.2),
        ({}, 0.15),
        ({"zoom": 2}, 0.15),
    ],
    ids=str,
)
def test_it_beats_lite(rig, margin):
    assert mean_gain(fly(large(), **rig)) > mean_gain(fly(fresh(), **rig)) + margin


def test_it_is_no_worse_than_lite_at_another_scale():
    assert mean_gain(fly(large(scale=2), aligned=True)) > mean_gain(
        fly(fresh(scale=2), aligned=True)
    )


def test_another_scene_is_flagged_and_earlier_frames_still_help():
    gains = []
    for fuser in fresh(), large():
        fuser.add_reference(ELSEWHERE, 0, homography=ALIGNED)
        frames = [fuse(fuser, index) for index in range(6)]
        assert not any(frame.fused for frame, _ in frames)
        gains.append(frames[-1][1])
    assert gains[1] > gains[0] + 0.15


def test_the_refiner_finds_a_shift_that_the_coarse_flow_missed():
    blurred = to_grey(optics.soften(TRUTHS[0], 0))
    low = to_grey(bicubic(np.roll(TRUTHS[0], (1, -2), (0, 1)), LOW_SIZE))
    inputs = {
        "low_grey": low[None, None],
        "soft": blurred[None, None],
        "flow": np.zeros((1, *low.shape, 2), np.float32),
        "homography": to_unit_square(LOW_SIZE).astype(np.float32)[None],
    }
    flow = large().backend.run("locate", inputs)["refined"][0, 4:-4, 4:-4]
    assert np.median(np.abs(flow - (0.5, -0.25))) < 0.02


@pytest.mark.parametrize("axes", [(), (0,), (1,), (0, 1)], ids=str)
def test_flipped_cells_are_those_of_the_flipped_picture(axes):
    assert np.array_equal(flip(to_cells(TRUTHS[0]), axes), to_cells(np.flip(TRUTHS[0], axes)))
    assert np.array_equal(flip(LOWS[0][None], axes)[0], np.flip(LOWS[0], axes))


def test_each_candidate_lines_up_with_the_truth(monkeypatch):
    seen, make = [], candidates.Candidates.__call__

    def note(*arguments):
        planes, motion = make(*arguments)
        seen.append(planes)
        return planes, motion

    monkeypatch.setattr(candidates.Candidates, "__call__", note)
    fuser = large()
    for index in range(8):
        if index % 4 == 0:  # on its side, so that the homography must be composed rightly
            upright = ALIGNED @ [[0, -1, TRUTHS[0].shape[1] - 1], [1, 0, 0], [0, 0, 1]]
            fuser.add_reference(np.rot90(TRUTHS[index]), index / 30, homography=upright)
        fuse(fuser, index)
    inner = np.s_[10:-10, 10:-10]

    def error(cells):
        return cv2.norm(cells[inner], to_cells(TRUTHS[7])[inner], cv2.NORM_L1)

    assert (seen[0]["origins"][inner].all((0, 1)) == [True, True, False, False, False]).all()
    assert seen[-1]["origins"][inner].all()
    plain = error(to_cells(bicubic(LOWS[7], SIZE)))
    for number in range(CANDIDATES):
        assert error(seen[-1][f"candidate{number}"]) < 0.7 * plain, number


@pytest.mark.parametrize("place", [np.s_[90:98, 150:162], np.s_[41:49, 263:275]], ids=str)
def test_it_neither_invents_nor_erases_a_small_object(place):
    """The object is in both references and in the last output, or in none of them."""

    def level(before, now):
        fuser = large()
        for index, truth in enumerate(TRUTHS[:7]):
            truth = truth.astype(int)
            truth[place] += step * (now if index == 6 else before)
            truth = truth.clip(0, 255).astype(np.uint8)
            if index % 4 == 0:
                fuser.add_reference(truth, index / 30, homography=ALIGNED)
            frame = fuser.fuse(bicubic(truth, LOW_SIZE), index / 30)
        return frame.image[place].mean()

    step = 60 if TRUTHS[6][place].mean() < 128 else -60
    without = level(False, False)
    assert abs(level(False, True) - without) > 45 and abs(level(True, False) - without) < 6


@pytest.mark.parametrize(
    ("sway", "every"), [((0, 0), 0), ((0, 0), 16), ((1, 0), 0), ((1, 1), 0), ((2, 2), 0)], ids=str
)
def test_nothing_builds_up_in_a_long_hover(sway, every):
    fuser, gains, rng = large(), [], np.random.default_rng(0)
    for index in range(64):
        x, y = np.multiply(sway, index % 2)
        truth = GROUND[100 + y : 196 + y, 200 + x : 328 + x]
        if every and index % every == 0:
            fuser.add_reference(truth, index / 30, homography=resize_matrix((128, 96), (32, 24)))
        low = bicubic(truth, (32, 24)) + rng.normal(0, 0.5, (24, 32, 3))
        low = low.round().clip(0, 255).astype(np.uint8)
        gains.append(gain(fuser.fuse(low, index / 30).image, low, truth))
    assert np.mean(gains[-16:]) > np.mean(gains[:16]) - 0.3 and min(gains) > 0


def test_a_reset_or_a_cut_leaves_nothing_of_the_past():
    other = bicubic(ELSEWHERE, LOW_SIZE)
    fuser = large()
    alone = fuser.fuse(other, 0).image
    fly(fuser, aligned=True)
    after_cut = fuser.fuse(other, len(TRUTHS) / 30).image
    assert gain(after_cut, other, ELSEWHERE) > gain(alone, other, ELSEWHERE) - 0.2
    fuser.reset()
    assert rms(fuser.fuse(other, len(TRUTHS) / 30).image, alone) < 0.3


def test_a_reference_may_stop_short_of_two_edges():
    fuser = large()
    fuser.add_reference(TRUTHS[0][:238, :380], 0, homography=ALIGNED)
    frame, decibels = fuse(fuser, 0)
    assert frame.fused and decibels > 5


@pytest.mark.parametrize("size", [(1, 1), (3, 2), (37, 5)])
def test_any_size_works(size):
    fuser, full = large(), (4 * size[0], 4 * size[1])
    for index in range(2):
        truth = cv2.resize(TRUTHS[index], full)
        fuser.add_reference(truth, index / 30, homography=resize_matrix(full, size))
        frame = fuser.fuse(bicubic(truth, size), index / 30)
        assert frame.image.shape == truth.shape and "failed" not in frame.reason


@pytest.mark.parametrize("output", ["level", "refined"])
def test_nan_is_flagged_and_is_not_carried_on(output, monkeypatch):
    fuser = large()
    fuser.add_reference(TRUTHS[0], 0, homography=ALIGNED)
    fuse(fuser, 0)
    run = fuser.backend.run

    def spoilt(*args, **options):
        return {n: x * np.nan if n == output else x for n, x in run(*args, **options).items()}

    with monkeypatch.context() as patch:
        patch.setattr(fuser.backend, "run", spoilt)
        frame, _ = fuse(fuser, 1)
    assert not frame.fused and "not finite" in frame.reason
    frame, decibels = fuse(fuser, 2)
    assert frame.fused and decibels > 5


@pytest.fixture(scope="module")
def expected():
    pytest.importorskip("torch")
    return fly_each_way(open_fuser("torch", MODEL), TINY, 0.7, True)


@pytest.mark.parametrize("backend", ["openvino", "onnxruntime", "cuda"])
def test_a_backend_gives_the_source_models_pictures(expected, backend, tmp_path):
    if backend != "cuda" and not find_spec(backend):
        pytest.skip(f"{backend} is not installed")
    with stand_in_gpu(tmp_path):
        frames = fly_each_way(open_fuser(backend, MODEL), TINY, 0.7, True)
    assert [frame.fused for frame in frames] == [False, True, True]
    assert all(rms(a.image, b.image) < 1.5 for a, b in zip(frames, expected))


@pytest.mark.parametrize("graph", ["locate", "refine"])
def test_an_engine_is_built_and_agrees_with_its_source(graph, tmp_path):
    with stand_in_gpu(tmp_path, in_process=True):
        fuser = open_fuser("tensorrt", MODEL)
        job = build_engine(fuser.backend, graph, TINY)
        assert job.engine, job.failure


def test_export_writes_graphs_that_tensorrt_8_5_reads(tmp_path):
    assert main(["export", "--model", MODEL, "--size", "671x90", "--out", str(tmp_path)]) == 0
    graphs = {path.stem: onnx.load(path) for path in tmp_path.glob("*.onnx")}
    complaints = runpy.run_path(str(STANDINS / "tensorrt_rules.py"))["complaints"]
    assert {"locate", "refine", "fuse1_x4"} < set(graphs)
    assert not [each for graph in graphs.values() for each in complaints(graph)]
