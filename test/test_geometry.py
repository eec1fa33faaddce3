"""The geometry model in the Fuser, on the backends and in export. It needs no PyTorch to fly."""

import runpy
from functools import lru_cache
from importlib.util import find_spec

import cv2
import numpy as np
import onnx
import pytest
from gpu_support import LOW_SIZE, STANDINS, build_engine, fly, rms, stand_in_gpu
from hypothesis import given, settings
from hypothesis import strategies as st

from hstr_ros import Fuser
from hstr_ros.backends.fixed_size import shape_of
from hstr_ros.cli import main
from hstr_ros.core.homography import translation
from hstr_ros.core.images import bicubic, resize_matrix
from hstr_ros.core.ports import TILE
from hstr_ros.core.tiles import Box
from hstr_ros.evaluation.metrics import psnr
from hstr_ros.fusion.models import find_weights
from hstr_ros.fusion.rehearsal import rehearse
from hstr_ros.recordings.flight import Flight
from hstr_ros.runners import staged as staged_runner
from hstr_ros.runners.geometry_inputs import GeometryInputs

pytestmark = pytest.mark.slow

SIZE, SMALL = (320, 192), (80, 48)
NARROW = np.s_[48:144, 80:240]
HOMOGRAPHY = resize_matrix(SIZE, SMALL) @ translation(80, 48)


@lru_cache(None)
def truths():
    return [frame for frame, _ in zip(Flight(SIZE, 4), range(10))]


@lru_cache(None)
def opened(model, scale):
    return Fuser(model, scale=scale)


def fresh(model="geometry", scale=4):
    opened(model, scale).reset()
    return opened(model, scale)


def graphs_run(fuser, monkeypatch):
    calls, run = [], fuser.backend.run

    def note(graph, inputs, keep=False):
        calls.append((graph, inputs["low"].shape[1:3] if "low" in inputs else None))
        return run(graph, inputs, keep)

    monkeypatch.setattr(fuser.backend, "run", note)
    return calls


@pytest.mark.parametrize(("scale", "margin"), [(4, 0.15), (2, 0)])
def test_it_beats_lite_with_a_narrow_reference(scale, margin):
    scores, size = {}, (scale * SMALL[0], scale * SMALL[1])
    for model in "lite", "geometry":
        fuser, scores[model] = fresh(model, scale), []
        for index, truth in enumerate(truths()):
            if index % 4 == 0:
                fuser.add_reference(truth[NARROW], index / 30, homography=HOMOGRAPHY)
            frame = fuser.fuse(bicubic(truth, SMALL), index / 30)
            assert frame.fused and 0.1 < frame.coverage < 0.6
            scores[model].append(psnr(frame.image, bicubic(truth, size)))
    assert np.mean(scores["geometry"]) > np.mean(scores["lite"]) + margin


@pytest.mark.parametrize("place", [np.s_[90:98, 150:162], np.s_[18:26, 30:42]], ids=["in", "out"])
def test_it_neither_invents_nor_erases_a_small_object(place):
    ground, marked = truths()[0], truths()[0].astype(int)
    marked[place] += 60 if ground[place].mean() < 128 else -60
    marked = marked.clip(0, 255).astype(np.uint8)

    def level(before, now):
        fuser = fresh()
        fuser.add_reference(before[NARROW], 0, homography=HOMOGRAPHY)
        for index, truth in enumerate([before] * 4 + [now]):
            frame = fuser.fuse(bicubic(truth, SMALL), index / 30)
        return frame.image[place].mean()

    without = level(ground, ground)
    assert abs(level(ground, marked) - without) > 42 and abs(level(marked, ground) - without) < 9


def test_another_scene_is_flagged_and_costs_nothing():
    fuser, truth = fresh(), truths()[0]
    low, other = bicubic(truth, SMALL), next(iter(Flight(SIZE, 11)))[::-1]
    fuser.add_reference(other[NARROW], 0)
    frame = fuser.fuse(low, 0)
    assert not frame.fused and psnr(frame.image, truth) > psnr(bicubic(low, SIZE), truth) + 1


def test_a_nested_camera_goes_through_the_third_matcher(monkeypatch):
    fuser, truth = fresh(), truths()[0]
    calls, scores = graphs_run(fuser, monkeypatch), []
    for nested in False, True:
        fuser.reset()
        fuser.add_reference(bicubic(truth, (160, 96)), 0, "wide", resize_matrix((160, 96), SMALL))
        if nested:
            fuser.add_reference(truth[NARROW], 0, "tele", HOMOGRAPHY)
        scores.append(psnr(fuser.fuse(bicubic(truth, SMALL), 0).image[NARROW], truth[NARROW]))
        assert calls[-1][0] == f"refine{1 + nested}"
    assert scores[1] > scores[0] + 2


def test_tiles_have_one_size_and_leave_no_seam(monkeypatch):
    fuser, truth = fresh(), truths()[0]
    calls, pictures = graphs_run(fuser, monkeypatch), []
    for tile in TILE, 44:
        monkeypatch.setattr(staged_runner, "TILE", tile)
        fuser.reset()
        calls.clear()
        fuser.add_reference(truth[NARROW], 0, homography=HOMOGRAPHY)
        pictures.append(fuser.fuse(bicubic(truth, SMALL), 0).image)
    assert [size for graph, size in calls if graph == "refine1"] == [(44, 44)] * 6
    assert rms(*pictures) < 0.7


@settings(derandomize=True, deadline=None, max_examples=40)
@given(*[st.integers(0, 30)] * 4, st.integers(1, 30), st.integers(1, 30))
def test_a_tiles_reference_holds_its_overlap_and_the_flow_points_into_it(
    x, y, left, top, wide, high
):
    valid, numbers = np.zeros((50, 50, 1), np.float32), np.arange(2500).reshape(50, 50, 1)
    valid[top : top + high, left : left + wide] = 1
    planes = {"sheet": numbers, "view": numbers, "valid": valid, "flow": np.zeros((50, 50, 2))}
    box = Box(x, y, 20, 20)
    tile = GeometryInputs(planes, 0).crop(box)
    assert tile["valid"].sum() == min(wide, 20, 50 - left) * min(high, 20, 50 - top)
    rows, columns = np.nonzero(box.of(valid)[..., 0])
    dx, dy = tile["flow"][0, 0, 0].astype(int)
    assert (tile["sheet"][0, rows + dy, columns + dx] == box.of(numbers)[rows, columns]).all()


@pytest.mark.parametrize("size", [(1, 1), (3, 2), (37, 5)])
def test_any_size_works(size):
    fuser, large = fresh(), (4 * size[0], 4 * size[1])
    truth = cv2.resize(truths()[0], large)
    fuser.add_reference(truth, 0, homography=resize_matrix(large, size))
    for index in range(2):
        frame = fuser.fuse(bicubic(truth, size), index / 30)
        assert frame.image.shape == truth.shape and "failed" not in frame.reason


def test_nan_in_the_stage_is_flagged(monkeypatch):
    fuser = fresh()
    run = fuser.backend.run
    monkeypatch.setattr(fuser.backend, "run", lambda *a, **k: {**run(*a, **k), "level": np.nan})
    fuser.add_reference(truths()[0][NARROW], 0, homography=HOMOGRAPHY)
    frame = fuser.fuse(bicubic(truths()[0], SMALL), 0)
    assert not frame.fused and "not finite" in frame.reason


@pytest.fixture(scope="module")
def expected():
    pytest.importorskip("torch")
    return fly(Fuser("geometry", backend="torch"), LOW_SIZE, 0.7, True)


@pytest.mark.parametrize("backend", ["openvino", "onnxruntime", "cuda"])
def test_a_backend_gives_the_source_models_pictures(expected, backend, tmp_path):
    if backend != "cuda" and not find_spec(backend):
        pytest.skip(f"{backend} is not installed")
    with stand_in_gpu(tmp_path):
        frames = fly(Fuser("geometry", backend=backend), LOW_SIZE, 0.7, True)
    assert [frame.fused for frame in frames] == [False, True, True]
    assert all(rms(a.image, b.image) < 1.5 for a, b in zip(frames, expected))


def test_an_engine_is_built_and_agrees_with_its_source(tmp_path):
    with stand_in_gpu(tmp_path, in_process=True):
        fuser = Fuser("geometry", backend="tensorrt")
        job = build_engine(fuser.backend, "refine2", LOW_SIZE)
        assert job.engine, job.failure


def test_export_writes_the_stage_for_one_tile_as_tensorrt_8_5_reads_it(tmp_path):
    assert main(["export", "--model", "geometry", "--size", "671x90", "--out", str(tmp_path)]) == 0
    graphs = {path.stem: onnx.load(path) for path in tmp_path.glob("*.onnx")}
    complaints = runpy.run_path(str(STANDINS / "tensorrt_rules.py"))["complaints"]
    assert set(graphs) == {name for n in range(3) for name in (f"fuse{n}_x4", f"refine{n}")}
    assert not [each for graph in graphs.values() for each in complaints(graph)]
    assert shape_of(graphs["fuse1_x4"].graph.output[0]) == (1, 90, 671, 3)
    session = pytest.importorskip("onnxruntime").InferenceSession(str(tmp_path / "refine2.onnx"))
    inputs = rehearse(find_weights("geometry", None), "auto", "refine2", (TILE, 23))[0]
    image, _ = session.run(None, {port.name: inputs[port.name] for port in session.get_inputs()})
    assert rms(image, fresh().backend.run("refine2", inputs)["image"]) < 1
