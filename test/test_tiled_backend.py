"""OpenVINO runs `lite` in tiles, one on each core, and compiles it for their size."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from gpu_support import fly, rms
from hypothesis import given, settings
from hypothesis import strategies as st

from hstr_ros import Fuser
from hstr_ros.backends import lanes, openvino, openvino_program
from hstr_ros.backends.base import TUNE_AT
from hstr_ros.core.tiles import cut_in_pairs
from hstr_ros.fusion.rehearsal import pan


@settings(derandomize=True, deadline=None, max_examples=100)
@given(st.integers(12, 2000), st.integers(1, 2000), st.booleans(), st.integers(0, 4))
def test_pairs_of_tiles_have_one_size_and_keep_each_pixel_once(long, short, upright, margin):
    size = (short, long) if upright else (long, short)
    tiles, kept = cut_in_pairs(size, 16_000, margin), np.zeros(size[::-1], np.uint8)
    for tile in tiles:
        tile.kept.of(kept)[...] += 1
    assert (kept == 1).all() and len(tiles) % 2 == 0
    ((width, height),) = {tile.box[2:] for tile in tiles}
    assert (width - 2 * margin - 1) * (height - 2 * margin - 1) <= 16_000


@pytest.mark.parametrize(("scale", "area"), [(4, 16_000), (3, 1500)])
def test_tiles_leave_no_seam(scale, area, monkeypatch):
    scene = (111, 67), 0.8, True
    monkeypatch.setattr(lanes, "_LEAST_TILED", 10**9)
    wholes = fly(Fuser(backend="openvino", scale=scale), *scene)
    monkeypatch.setattr(lanes, "_LEAST_TILED", 1)
    monkeypatch.setattr(lanes, "_TILE_AREA", area)
    fuser = Fuser(backend="openvino", scale=scale)
    for _ in range(TUNE_AT):  # the last time with programs for the tiles' size
        for tiled, whole in zip(fly(fuser, *scene), wholes):
            error = np.square(tiled.image - whole.image.astype(float))
            assert max(error.mean((0, 2)).max(), error.mean((1, 2)).max()) < 2**2
            assert tiled.coverage == pytest.approx(whole.coverage, abs=0.01)


def test_a_failure_on_another_core_is_flagged_and_the_next_frame_is_whole(monkeypatch):
    fuser, lows = Fuser(backend="openvino"), pan((111, 67), 4, 1.0, False, seed=1)[0]
    wanted = [fuser.fuse(lows[0], 0).image for _ in range(TUNE_AT)][-1]
    run, calls = openvino.Program.run, []

    def failing(*arguments):
        calls.append(1)
        if len(calls) == 2:
            raise RuntimeError("out of order")
        return run(*arguments)

    monkeypatch.setattr(openvino.Program, "run", failing)
    assert "out of order" in fuser.fuse(lows[0], 0).reason
    assert np.array_equal(fuser.fuse(lows[0], 0).image, wanted)


def test_a_live_fuser_goes_on_while_the_model_compiles(monkeypatch):
    fuser, lows = Fuser(backend="openvino", live=True), pan((40, 30), 4, 1.0, False, seed=1)[0]
    tune, allowed, done = openvino.OpenVino._tune, threading.Event(), []

    def slowly(*arguments):
        allowed.wait(60)
        done.append(tune(*arguments))
        return done[-1]

    monkeypatch.setattr(openvino.OpenVino, "_tune", slowly)
    before = [fuser.fuse(lows[0], 0).image for _ in range(TUNE_AT + 2)][-1]
    assert not done
    allowed.set()
    fuser.backend.wait()
    assert done and rms(fuser.fuse(lows[0], 0).image, before) < 0.5


def test_fusers_compile_once_between_them_and_keep_their_own_pictures(monkeypatch):
    compiled, compile_ = [], openvino_program._compile
    lows = pan((113, 61), 4, 1.0, False, seed=1)[0]

    def fused(fuser, low):
        return [fuser.fuse(low, 0).image for _ in range(TUNE_AT + 20)][-1]

    first, second = Fuser(backend="openvino"), Fuser(backend="openvino")
    wanted = [fused(first, low) for low in lows[:2]]
    monkeypatch.setattr(openvino_program, "_compile", lambda *x: compiled.append(x) or compile_(*x))
    with ThreadPoolExecutor(2) as pool:
        pictures = list(pool.map(fused, (first, second), lows))
    assert all(map(np.array_equal, pictures, wanted)) and not compiled


def test_other_weights_are_compiled_for_themselves():
    shipped = Fuser(backend="openvino")
    tensors = dict(shipped.backend.weights.tensors)
    tensors["trunk.residual.bias"] = tensors["trunk.residual.bias"] + 1
    other = Fuser(weights=replace(shipped.backend.weights, tensors=tensors), backend="openvino")
    low = pan((40, 30), 4, 1.0, False, seed=1)[0][0]
    assert other.fuse(low, 0).image.mean() > shipped.fuse(low, 0).image.mean() + 20
