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
from hstr_ros.backends import openvino, openvino_program
from hstr_ros.core.tiles import cut_in_pairs
from hstr_ros.fusion.rehearsal import pan
from hstr_ros.runners import budget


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


@pytest.mark.slow
@pytest.mark.parametrize(("scale", "area"), [(4, 16_000), (3, 1000)])
def test_tiles_leave_no_seam(scale, area, monkeypatch):
    scene = (111, 67), 0.8, True
    monkeypatch.setattr(budget, "_AREA", area)
    tiles, whole = (Fuser(backend="openvino", scale=scale) for _ in range(2))
    whole.backend.whole_frames = True
    for tiled, wanted in zip(fly(tiles, *scene), fly(whole, *scene)):
        error = np.square(tiled.image - wanted.image.astype(float))
        assert max(error.mean((0, 2)).max(), error.mean((1, 2)).max()) < 2**2
        assert tiled.coverage == pytest.approx(wanted.coverage, abs=0.01)


@pytest.mark.slow
def test_a_failure_on_another_core_is_flagged_and_the_next_frame_is_whole(monkeypatch):
    fuser, lows = Fuser(backend="openvino"), pan((111, 67), 4, 1.0, False, seed=1)[0]
    wanted = fuser.fuse(lows[0], 0).image
    run, calls = openvino.Program.run, []

    def failing(*arguments):
        calls.append(1)
        if len(calls) == 2:
            raise RuntimeError("out of order")
        return run(*arguments)

    monkeypatch.setattr(openvino.Program, "run", failing)
    frame = fuser.fuse(lows[0], 0)
    assert frame.failed and "out of order" in frame.reason
    assert np.array_equal(fuser.fuse(lows[0], 0).image, wanted)


def fuse_one(fuser):
    lows, references, homography = pan((40, 30), 4, 1.0, False, seed=1)
    fuser.reset()
    fuser.add_reference(references[0], 0, homography=homography)
    frame = fuser.fuse(lows[1], 1 / 30)
    assert frame.fused and not frame.failed
    return frame.image


@pytest.mark.slow
def test_a_live_fuser_gives_quick_pictures_until_the_network_is_compiled(monkeypatch):
    # At 0.5 the network has all of so small a frame, and the flow is that of effort 0.
    quick, best = (fuse_one(Fuser(backend="openvino", effort=effort)) for effort in (0, 0.5))
    compile_, allowed = openvino.OpenVino._compile, threading.Event()
    monkeypatch.setattr(openvino.OpenVino, "_compile", lambda *x: allowed.wait(60) and compile_(*x))
    fuser = Fuser(backend="openvino", live=True, effort=0.5)
    try:
        assert all(np.array_equal(fuse_one(fuser), quick) for _ in range(3))
    finally:
        allowed.set()
    fuser.backend.wait()
    assert np.array_equal(fuse_one(fuser), best) and rms(best, quick) > 1


@pytest.mark.slow
@pytest.mark.parametrize("live", [False, True])
def test_after_a_failed_compile_for_one_size_the_general_program_fuses(live, monkeypatch):
    wanted = fuse_one(Fuser(backend="openvino"))
    compile_, attempts = openvino.OpenVino._compile, []

    def failing(self, graph, sizes):
        attempts.append(bool(sizes))
        if sizes:
            raise RuntimeError("out of memory")
        return compile_(self, graph, sizes)

    monkeypatch.setattr(openvino.OpenVino, "_compile", failing)
    fuser = Fuser(backend="openvino", live=live)
    fuse_one(fuser)
    fuser.backend.wait()
    assert all(rms(fuse_one(fuser), wanted) < 0.5 for _ in range(3))
    assert attempts == [True, False]


@pytest.mark.slow
def test_fusers_compile_once_between_them_and_keep_their_own_pictures(monkeypatch):
    compiled, compile_ = [], openvino_program._compile
    lows = pan((113, 61), 4, 1.0, False, seed=1)[0]

    def fused(fuser, low):
        return [fuser.fuse(low, 0).image for _ in range(20)][-1]

    first, second = Fuser(backend="openvino"), Fuser(backend="openvino")
    wanted = [fused(first, low) for low in lows[:2]]
    monkeypatch.setattr(openvino_program, "_compile", lambda *x: compiled.append(x) or compile_(*x))
    with ThreadPoolExecutor(2) as pool:
        pictures = list(pool.map(fused, (first, second), lows))
    assert all(map(np.array_equal, pictures, wanted)) and not compiled


@pytest.mark.slow
def test_other_weights_are_compiled_for_themselves():
    shipped = Fuser(backend="openvino")
    tensors = dict(shipped.backend.weights.tensors)
    tensors["trunk.residual.bias"] = tensors["trunk.residual.bias"] + 1
    other = Fuser(weights=replace(shipped.backend.weights, tensors=tensors), backend="openvino")
    low = pan((40, 30), 4, 1.0, False, seed=1)[0][0]
    inputs = {"low": low[None], "blur": np.zeros(1, np.float32)}
    plain, brighter = (x.backend.run("fuse0_x4", inputs)["image"] for x in (shipped, other))
    assert brighter.mean() > plain.mean() + 20
